-- Records a function for export, and has the core translate the recording.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local handles = require("luagrad.handles")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local recording = require("luagrad.recording")
local trace = require("luagrad.jit.trace")
local tree = require("luagrad.jit.tree")
local variables = require("luagrad.sizes.variables")

local program = {}

---A tensor that goes in or comes out. `path` says where it is among the arguments or results.
---@alias luagrad.Port { path: string, dtype: string, shape: integer[] }

---@class luagrad.Program
---@field inputs luagrad.Port[]
---@field outputs luagrad.Port[]
---@field exported any an lg_exported
---@field reference ffi.cdata* keeps that valid

local function key_text(key)
  return type(key) == "string" and "." .. key or ("[%s]"):format(check.show(key))
end

-- In the order of `tree.flatten`, which has already refused tables that contain themselves.
local function add_ports(ports, value, path, advice)
  if core.is_tensor(value) then
    ports[#ports + 1] = { path = path, dtype = core.dtype(value), shape = core.shape(value) }
  elseif type(value) == "table" and not getmetatable(value) then
    for _, key in ipairs(lists.sorted_keys(value)) do
      add_ports(ports, value[key], path .. key_text(key), advice)
    end
  elseif type(value) ~= "nil" then
    errors.raise("%s must be a tensor, not %s: %s", path, check.show(value), advice)
  end
end

local function ports_of(noun, advice, ...)
  local ports = {}
  for i = 1, select("#", ...) do
    add_ports(ports, (select(i, ...)), noun .. " " .. i, advice)
  end
  return ports
end

local function check_examples(examples)
  if type(examples) ~= "table" or getmetatable(examples) then
    errors.raise("the examples must be a list, with one for each argument, not %s", check.show(examples))
  end
  return check.list(examples, "the examples")
end

-- An example may be another one, or a weight, but the input that it stands for is neither.
local function apart(example)
  local input = core.cast(core.detach(example), core.dtype(example))
  input.requires_grad = example.requires_grad
  return input
end

local function refuse_variables(values)
  if next(values or {}) then
    errors.raise("exported code has fixed sizes, so it cannot take the variable '%s'", variables.first_name(values))
  end
end

local function record(fn, layout, inputs)
  local outputs = {}
  local function described(...)
    outputs = ports_of("result", "exported code can only fill tensors", ...)
    return ...
  end
  local ok, recorded = pcall(trace.record, function(...)
    return described(trace.inline(fn, ...))
  end, layout, inputs, true)
  if not ok then
    local speaks_of_jit = type(recorded) == "string" and (recorded:find(" lg%.jit") or recorded:find(" jit: "))
    local first_line_noted = "%0 (lg.export records its function as lg.jit does)"
    error(speaks_of_jit and tostring(recorded):gsub("^[^\n]*", first_line_noted) or recorded, 0)
  elseif #outputs == 0 then
    errors.raise("the function returns no tensor")
  end
  return recorded, outputs
end

---@param fn function|table
---@param examples any
---@return luagrad.Program
function program.translate(fn, examples)
  if recording.is_active() then
    errors.raise("cannot be used inside a function that is being recorded")
  end
  local layout, tensors = tree.flatten(check_examples(examples), #examples)
  refuse_variables(layout.values)
  local inputs = ports_of("argument", "give the function its constants by a closure", unpack(examples))
  tensors = lists.map(tensors, apart)
  local recorded, outputs = record(fn, layout, tensors)
  refuse_variables(recorded.values)
  local reference, exported = handles.reference(), ffi.new("lg_exported")
  native.call.lg_export(reference, exported, recorded.reference, native.inputs(tensors))
  native.keep_alive({ tensors, recorded })
  return { inputs = inputs, outputs = outputs, exported = exported, reference = reference }
end

return program
