-- Walks a module, or any table, in a fixed order: list items first, then sorted keys, skipping those that start with
-- an underscore. Paths are PyTorch's, so list items count from 0 in them: `layers.0.weight`.

local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")

local walk = {}

---The keys to visit in a table.
---@return any[]
function walk.keys(node)
  local keys = {}
  for _, key in ipairs(lists.sorted_keys(node)) do
    if type(key) == "number" or type(key) == "string" and key:sub(1, 1) ~= "_" then
      keys[#keys + 1] = key
    end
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
  for _, key in ipairs(walk.keys(node)) do
    local child, name = node[key], type(key) == "number" and key - 1 or key
    if core.is_tensor(child) then
      visitor.on_tensor(child, prefix .. name, node, key)
    elseif type(child) == "table" and not closed[child] then
      descend(child, prefix .. name .. ".", depth + 1, visitor, closed)
    end
  end
  closed[node] = not visitor.every_path
end

local function ignore() end

---Calls `visit` once on `root` and on each table within it.
---@param visit fun(node: table)
function walk.tables(root, visit)
  descend(root, "", 1, { on_table = visit, on_tensor = ignore }, {})
end

---Calls `visit` for each path to a tensor, so twice for a tied weight.
---@param visit fun(t: luagrad.Tensor, path: string, owner: table, key: any)
function walk.tensors(root, visit)
  descend(root, "", 1, { on_table = ignore, on_tensor = visit, every_path = true }, {})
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
