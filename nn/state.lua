-- Parameters and state dicts of a module, or of any table of tensors.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")
local walk = require("luagrad.nn.walk")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local state = {}

---The tensors that a module has swapped for copies, and that an optimizer would train in vain.
---@type table<luagrad.Tensor, boolean>
state.replaced = setmetatable({}, { __mode = "k" })

---A new leaf with the values of `t`, for a module to learn.
---```lua
---nn.parameter(lg.ones(3)).requires_grad --> true
---```
---@param t luagrad.Tensor
---@return luagrad.Tensor
function state.parameter(t)
  local leaf = check.tensor(t, "the argument"):detach():clone()
  leaf.requires_grad = true
  return leaf
end

---The tensors within a module or table that have ever been leaves, frozen or not. A tied weight is listed once.
---```lua
---#nn.parameters({ nn.Linear(2, 3), nn.BatchNorm2d(3) }) --> 4
---```
---@param model table
---@return luagrad.Tensor[]
function state.parameters(model)
  return walk.list_tensors(check.table(model, "the model"), function(info)
    return info.was_leaf
  end)
end

---A flat snapshot of every tensor within a module or table, under PyTorch's keys. Later writes do not change it.
---```lua
---nn.state_dict(nn.Sequential({ lg.relu, nn.Linear(2, 3) }))["1.weight"].shape --> {3, 2}
---```
---@param model table
---@return table<string, luagrad.Tensor>
function state.state_dict(model)
  local tensors = {}
  walk.tensors(check.table(model, "the model"), function(t, path)
    tensors[path] = t:detach():clone()
  end)
  return tensors
end

-- It is narrowed first, since the target's device may have no float64.
local function moved_to(target, value)
  return (value.dtype == "float64" and value:cast(target.dtype) or value):to(target.device)
end

local function has_values(target, value)
  value = moved_to(target, value):cast(target.dtype)
  return value:ne(value):where(target:ne(target), target:eq(value)):all():item()
end

-- The keys that stand in the way of a load into `targets`.
local function faults_of(targets, tensors, prefix)
  local missing, misshapen, extra, read_only = {}, {}, {}, {}
  for _, path in ipairs(lists.sorted_keys(targets)) do
    local key, shape = prefix .. path, targets[path].shape
    if not tensors[key] then
      missing[#missing + 1] = key
    elseif not (core.is_tensor(tensors[key]) and shapes.equal(tensors[key].shape, shape)) then
      misshapen[#misshapen + 1] = ("%s is %s, not %s"):format(key, check.show(tensors[key]), shapes.format(shape))
    elseif core.is_read_only(targets[path]) and not has_values(targets[path], tensors[key]) then
      read_only[#read_only + 1] = key
    end
  end
  for _, key in ipairs(lists.sorted_keys(tensors)) do
    if
      check.string(key, "each key of the state dict"):sub(1, #prefix) == prefix and not targets[key:sub(#prefix + 1)]
    then
      extra[#extra + 1] = key
    end
  end
  return missing, extra, misshapen, read_only
end

local function section(title, keys)
  return #keys > 0 and ("\n  %s: %s"):format(title, table.concat(keys, "; ")) or ""
end

---Fails with the complaint and every key at fault, unless `tensors` can be written to the targets of the same names.
---@param targets table<string, luagrad.Tensor>
---@param tensors table<string, luagrad.Tensor>
---@param opts { strict: boolean, prefix: string }
---@param complaint string
---@return string[] missing, string[] extra
function state.require_fit(targets, tensors, opts, complaint)
  local missing, extra, misshapen, read_only = faults_of(targets, tensors, opts.prefix)
  local faults = opts.strict and section("missing", missing) .. section("extra", extra) or ""
  faults = faults .. section("misshapen", misshapen) .. section("different, but packed or expanded", read_only)
  if faults ~= "" then
    errors.raise("%s:%s", complaint, faults)
  end
  return missing, extra
end

-- All are read before any is written, as they may be each other's targets.
local function write_all(targets, tensors, prefix)
  local paths, values = {}, {}
  for _, path in ipairs(lists.sorted_keys(targets)) do
    local value, target = tensors[prefix .. path], targets[path]
    if value and not core.is_read_only(target) then
      paths[#paths + 1], values[path] = path, moved_to(target, value)
    end
  end
  core.realize(lists.map(paths, function(path)
    return targets[path]:assign(values[path])
  end))
end

---Makes the writes that `require_fit` has passed.
---@param targets table<string, luagrad.Tensor>
---@param tensors table<string, luagrad.Tensor>
---@param prefix string
function state.write_named(targets, tensors, prefix)
  native.without_grad(write_all, targets, tensors, prefix)
end

local load_options = options.define({ strict = { check.boolean, true }, prefix = { check.string, "" } })

---Writes a state dict into the tensors of a module or table. Only the keys that start with `prefix` count. Unless
---`strict` is false, none may be missing or extra. A failure lists every key at fault and changes nothing.
---```lua
---local layer = nn.Linear(1, 1)
---nn.load_state_dict(layer, { weight = lg.full({ 1, 1 }, 2), bias = lg.ones(1) })
---layer(lg.tensor({ 3 })) --> {7}
---```
---@param model table
---@param tensors table<string, luagrad.Tensor>
---@param opts? { strict: boolean?, prefix: string? }
---@return string[] missing, string[] extra
function state.load_state_dict(model, tensors, opts)
  local given, targets = load_options(opts), {}
  walk.tensors(check.table(model, "the model"), function(t, path)
    targets[path] = t
  end)
  check.table(tensors, "the state dict")
  local missing, extra = state.require_fit(targets, tensors, given, "the state dict does not fit")
  state.write_named(targets, tensors, given.prefix)
  return missing, extra
end

return state
