-- Sends many tensors in few collectives, each on a bucket: a vector of neighbours that have one dtype and device.

local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local lists = require("luagrad.lists")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local buckets = {}

-- A large bucket spreads a collective's fixed cost, but starts late. So a small model gets small ones.
local LEAST_BYTES, MOST_BYTES, WANTED = 2 ^ 16, 2 ^ 24, 8

local function bytes_of(t)
  return t:numel() * dtypes.by_name[t.dtype].bytes
end

---The positions in `tensors`, in order, cut into buckets.
---@param tensors luagrad.Tensor[]
---@return integer[][]
function buckets.plan(tensors)
  local total = 0
  for _, t in ipairs(tensors) do
    total = total + bytes_of(t)
  end
  local enough, planned, filling = math.min(math.max(total / WANTED, LEAST_BYTES), MOST_BYTES), {}, {}
  for i, t in ipairs(tensors) do
    local kind = t.dtype .. " " .. t.device
    if not filling[kind] or filling[kind].bytes >= enough then
      filling[kind] = { bytes = 0 }
      planned[#planned + 1] = filling[kind]
    end
    table.insert(filling[kind], i)
    filling[kind].bytes = filling[kind].bytes + bytes_of(t)
  end
  return planned
end

---One collective on all of the parts, which gives each in its own shape.
---@param parts luagrad.Tensor[]
---@param purpose string
---@param root? integer
---@return luagrad.Tensor[]
function buckets.exchange(parts, purpose, root)
  local flat = lists.map(parts, function(part)
    return core.reshape(part, { part:numel() })
  end)
  local whole, first = core.collective(#flat > 1 and core.concatenate(flat, 1) or flat[1], purpose, root), 1
  return lists.map(parts, function(part)
    local own = core.shrink(whole, { first }, { part:numel() })
    first = first + part:numel()
    return core.reshape(own, part.shape):clone()
  end)
end

---Gives `take` the position of each tensor, and its value on the rank `root`.
---@param tensors luagrad.Tensor[]
---@param purpose string
---@param root integer
---@param take fun(i: integer, value: luagrad.Tensor): luagrad.Tensor? gives a tensor to compute before the next bucket
function buckets.broadcast(tensors, purpose, root, take)
  for _, bucket in ipairs(buckets.plan(tensors)) do
    local parts, taken = lists.map(bucket, function(i)
      return tensors[i]:detach()
    end), {}
    for j, value in ipairs(buckets.exchange(parts, purpose, root)) do
      taken[#taken + 1] = take(bucket[j], value)
    end
    core.realize(taken)
  end
end

---Gives each of the tensors the value that it has on the rank `root`.
---@param tensors luagrad.Tensor[]
---@param purpose string
---@param root integer
---@param rank integer this process's
function buckets.copy_from(tensors, purpose, root, rank)
  buckets.broadcast(tensors, purpose, root, function(i, value)
    return rank ~= root and tensors[i]:assign(value) or nil
  end)
end

return buckets
