-- Walks a module, or any table, in a fixed order: list items first, then sorted keys, skipping those that start with
-- an underscore. Paths are PyTorch's, so list items count from 0 in them: `layers.0.weight`.

local core = require("luagrad.core")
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

-- `open` holds the tables on the way down, so that a reference back to one ends there.
local function descend(node, prefix, open, on_table, on_tensor)
  open[node] = true
  on_table(node)
  for _, key in ipairs(walk.keys(node)) do
    local child, path = node[key], prefix .. (type(key) == "number" and key - 1 or key)
    if core.is_tensor(child) then
      on_tensor(child, path, node, key)
    elseif type(child) == "table" and not open[child] then
      descend(child, path .. ".", open, on_table, on_tensor)
    end
  end
  open[node] = nil
end

local function ignore() end

---Calls `visit` on `root` and on each table within it.
---@param visit fun(node: table)
function walk.tables(root, visit)
  descend(root, "", {}, visit, ignore)
end

---Calls `visit` for each path to a tensor, so twice for a tied weight.
---@param visit fun(t: luagrad.Tensor, path: string, owner: table, key: any)
function walk.tensors(root, visit)
  descend(root, "", {}, ignore, visit)
end

---Each tensor once, in order.
---@param accept? fun(info: any): boolean chooses by the tensor's description
---@return luagrad.Tensor[]
function walk.list_tensors(root, accept)
  local tensors, seen = {}, {}
  walk.tensors(root, function(t)
    local info = core.describe(t)
    if not seen[info.id] and (not accept or accept(info)) then
      seen[info.id], tensors[#tensors + 1] = true, t
    end
  end)
  return tensors
end

return walk
