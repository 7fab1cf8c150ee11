-- Walks a module, or any table, in a fixed order: list items first, then sorted keys, skipping those that start with
-- an underscore. Paths are PyTorch's, so list items count from 0 in them: `layers.0.weight`.

local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local walk = {}

---@return boolean
function walk.is_module(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(metatable) == "table" and metatable.module_name ~= nil
end

---The keys to visit in a table.
---@param with_private? boolean
---@return any[]
function walk.keys(node, with_private)
  local keys = {}
  for _, key in ipairs(lists.sorted_keys(node)) do
    if type(key) == "number" or type(key) == "string" and (with_private or key:sub(1, 1) ~= "_") then
      keys[#keys + 1] = key
    end
  end
  return keys
end

---All the keys that say what a table is. A module's own note of its first call does not.
---@return any[]
function walk.settings(node)
  local keys = {}
  for _, key in ipairs(walk.keys(node, true)) do
    keys[#keys + 1] = key ~= "_realized" and key or nil
  end
  return keys
end

local MOST_NESTING = 100

-- `closed` holds the tables not to enter: those on the way down, and unless `every_path` is set, all that were seen.
local function descend(node, prefix, depth, visitor, closed)
  if depth > MOST_NESTING then
    errors.raise("tables are nested more than %d deep, which is the limit", MOST_NESTING)
  end
  closed[node] = true
  visitor.on_table(node)
  local with_private = visitor.with_private and (walk.is_module(node) or not getmetatable(node))
  for _, key in ipairs(walk.keys(node, with_private)) do
    local child, name = node[key], type(key) == "number" and key - 1 or key
    local is_taken = visitor.take and visitor.take(child, prefix .. name)
    if core.is_tensor(child) then
      visitor.on_tensor(child, prefix .. name, node, key)
    elseif type(child) == "table" and not closed[child] and not is_taken then
      descend(child, prefix .. name .. ".", depth + 1, visitor, closed)
    end
  end
  closed[node] = not visitor.every_path
end

local function ignore() end

---Visits each table within `root` once, and each place in those that holds a tensor. This walk alone takes the keys
---that start with an underscore too, in modules and plain tables: what is not saved still has a mode and a device.
---@param on_table fun(node: table)
---@param on_tensor? fun(t: luagrad.Tensor, path: string, owner: table, key: any)
function walk.everything(root, on_table, on_tensor)
  descend(root, "", 1, { on_table = on_table, on_tensor = on_tensor or ignore, with_private = true }, {})
end

---Calls `visit` for each path to a tensor, so twice for a tied weight.
---@param visit fun(t: luagrad.Tensor, path: string)
---@param take? fun(value: any, path: string): boolean is offered each value, and a table that it takes is not entered
function walk.tensors(root, visit, take)
  descend(root, "", 1, { on_table = ignore, on_tensor = visit, take = take, every_path = true }, {})
end

---Each tensor once, in order.
---@param accept? fun(info: any): boolean chooses by the tensor's description
---@return luagrad.Tensor[]
function walk.list_tensors(root, accept)
  local tensors, seen = {}, {}
  local function on_tensor(t)
    local info = core.describe(t)
    if not seen[info.id] and (not accept or accept(info)) then
      seen[info.id], tensors[#tensors + 1] = true, t
    end
  end
  descend(root, "", 1, { on_table = ignore, on_tensor = on_tensor }, {})
  return tensors
end

return walk
