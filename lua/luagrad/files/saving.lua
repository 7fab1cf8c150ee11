-- Takes a user's nested tables apart into what a file can hold, and writes that.

local check = require("luagrad.check")
local core = require("luagrad.core")
local drafts = require("luagrad.files.drafts")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local metatable_of = require("luagrad.metatable_of")
local ranks = require("luagrad.ranks")
local recording = require("luagrad.recording")
local safetensors = require("luagrad.files.safetensors")
local scalars = require("luagrad.files.scalars")
local sources = require("luagrad.files.sources")
local walk = require("luagrad.nn.walk")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local saving = {}

---Every saved file has the version of its layout under this key of its metadata.
saving.VERSION_KEY, saving.VERSION = "luagrad_format_version", 1

local MOST_NESTING = 50
local PLAIN = lists.set({ "number", "string", "boolean" })

---@class luagrad.Parts
---@field tensors table<string, luagrad.Tensor> by dotted name
---@field keepers { keeper: any, prefix: string, snapshot: table }[] such as optimizers, which have a `state_dict`
---@field values table the numbers, strings and booleans, in a copy of the tables that hold them
---@field first_value string? the name of one of those
---@field holders table<table, boolean> the tables that hold more than such values
---@field is_run boolean whether the keepers inside modules count, which a module's state dict leaves out

local function keeps_state(value)
  local has_fields = type(value) == "table" or type(value) == "userdata" and (metatable_of(value) or {}).__index
  return has_fields and type(value.state_dict) == "function"
end

-- A function, or a jitted one. Any other table that can be called may be a model.
local function is_code(value)
  return type(value) == "function" or type(value) == "table" and rawget(value, "_traces") ~= nil
end

-- Lists count from 0 in names, as in a state dict.
local function name_of(key, prefix)
  if type(key) ~= "string" and type(key) ~= "number" then
    errors.raise("each key must be a string or a number, not %s", check.show(key))
  end
  return prefix .. (type(key) == "number" and scalars.to_text(key - 1) or key)
end

---@param parts luagrad.Parts
---@param name string
---@param t luagrad.Tensor
function saving.add_tensor(parts, name, t)
  if parts.tensors[name] then
    errors.raise("two tensors would be named %s", sources.quote(name))
  end
  parts.tensors[name] = check.tensor(t, sources.quote(name))
end

-- Returns whether the value is a keeper.
local function add_keeper(parts, value, prefix)
  if walk.is_module(value) or not keeps_state(value) then
    return false
  end
  local snapshot = check.table(value:state_dict(), "a state dict")
  table.insert(parts.keepers, { keeper = value, prefix = prefix, snapshot = snapshot })
  for key, t in pairs(snapshot) do
    saving.add_tensor(parts, prefix .. check.string(key, "each key of a state dict"), t)
  end
  return true
end

-- Returns whether the value is a module or a keeper.
local function add_state(parts, value, prefix)
  if not walk.is_module(value) then
    return add_keeper(parts, value, prefix)
  end
  walk.tensors(value, function(t, path)
    saving.add_tensor(parts, prefix .. path, t)
  end, function(child, path)
    return parts.is_run and add_keeper(parts, child, prefix .. path .. ".")
  end)
  return true
end

local add_table

-- Returns what is plain of the value, and whether that is all of it.
local function add_value(parts, value, name, depth)
  if PLAIN[type(value)] then
    parts.first_value = parts.first_value or name
    return value, true
  elseif core.is_tensor(value) then
    saving.add_tensor(parts, name, value)
  elseif not add_state(parts, value, name .. ".") and not is_code(value) then
    if type(value) ~= "table" then
      errors.raise("%s is %s, which cannot be saved", sources.quote(name), check.show(value))
    end
    local values = add_table(parts, value, name .. ".", depth + 1)
    return (next(values) ~= nil or not parts.holders[value]) and values or nil, not parts.holders[value]
  end
end

function add_table(parts, node, prefix, depth)
  if depth > MOST_NESTING then
    errors.raise("the tables contain themselves, or are nested more than %d deep, which is the limit", MOST_NESTING)
  end
  local values = {}
  parts.holders[node] = not lists.is_plain(node)
  for _, key in ipairs(lists.sorted_keys(node)) do
    local value, is_plain
    if key ~= "__index" then -- a class's is the class itself
      value, is_plain = add_value(parts, node[key], name_of(key, prefix), depth)
    end
    values[key], parts.holders[node] = value, parts.holders[node] or not is_plain
  end
  return values
end

---Functions are passed over.
---@param root any
---@param root_is "the run"|"the tensors"
---@return luagrad.Parts
function saving.take_apart(root, root_is)
  if recording.is_active() then
    errors.raise("it cannot be called inside lg.jit, which records the work without running it")
  end
  local parts = { tensors = {}, keepers = {}, holders = {}, values = {}, is_run = root_is == "the run" }
  if not add_state(parts, root, "") then
    parts.values = add_table(parts, check.table(root, root_is), "", 1)
  end
  return parts
end

local function as_text(value, key)
  if not PLAIN[type(value)] then
    local wrong = "the metadata %s must be a string, a number or a boolean, not %s"
    errors.raise(wrong, sources.quote(key), check.show(value))
  end
  return type(value) == "number" and scalars.to_text(value) or tostring(value)
end

---@param path string
---@param tensors table<string, luagrad.Tensor>
---@param metadata table
function saving.write(path, tensors, metadata)
  local texts = { format = "pt" } -- transformers refuses metadata without it
  for key, value in pairs(metadata) do
    texts[check.string(key, "each key of the metadata")] = as_text(value, key)
  end
  texts[saving.VERSION_KEY] = tostring(saving.VERSION)
  if ranks.is_silent() then
    return
  end
  drafts.write(path, function(draft)
    safetensors.write(draft, tensors, texts)
  end)
end

---@param path string
---@param tensors any
---@param metadata table
function saving.save(path, tensors, metadata)
  local parts = saving.take_apart(tensors, "the tensors")
  if parts.first_value then
    errors.raise(
      "%s is not a tensor: put it in the metadata, or use lg.save_checkpoint",
      sources.quote(parts.first_value)
    )
  end
  saving.write(path, parts.tensors, metadata)
end

return saving
