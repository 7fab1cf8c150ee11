-- What the factorizations have in common. Each works on the matrices in the last two dims, in steps that keep every
-- shape the same: masks say which rows are left, and the step's number is data. So all steps share a few kernels.

local core = require("luagrad.core")
local host = require("luagrad.host")
local lg = require("luagrad.namespace")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local positions = require("luagrad.positions")
local view = require("luagrad.view")

local matrices = {}

local KEEP, ZERO, ONE = { keepdim = true }, operands.ZERO, operands.ONE

---The numbers 0 to `count - 1`, as 0-d tensors. A recording would compile a Lua number into kernels of its own.
---@return luagrad.Tensor[]
function matrices.steps(count, device)
  return lists.map(lists.range(0, count - 1), function(offset)
    return host.to_tensor(offset, "int32", device)
  end)
end

---The offsets of the rows as a column, and of the columns as a row.
---@return luagrad.Tensor, luagrad.Tensor
function matrices.grid(a)
  return positions.along(2, 1, a:size(-2), a.device), positions.along(2, 2, a:size(-1), a.device)
end

local function take(a, dim, offsets)
  offsets = view.lift(offsets, a.ndim)
  return core.gather(a, dim, core.expand(offsets, lists.with(a.shape, dim, offsets:size(dim))))
end

---The rows at a 0-d offset, or at a column of offsets.
---@return luagrad.Tensor
function matrices.rows(a, offsets)
  return take(a, a.ndim - 1, offsets)
end

---The columns at a 0-d offset, or at a row of offsets.
---@return luagrad.Tensor
function matrices.columns(a, offsets)
  return take(a, a.ndim, offsets)
end

---@return luagrad.Tensor
function matrices.transpose(a)
  return a:transpose(-2, -1)
end

---An identity matrix for each matrix of `a`, with as many rows.
---@param width? integer as many as the rows by default
---@return luagrad.Tensor
function matrices.identity(a, width)
  local shape = lists.with(a.shape, a.ndim, width or a:size(-2))
  return view.broadcast(lg.eye(a:size(-2), shape[#shape], { dtype = a.dtype, device = a.device }), shape)
end

---The largest magnitude along the dims, which stay, or 1 where all is zero.
---@return luagrad.Tensor
function matrices.scale(a, dims)
  local largest = core.reduce("max", a:abs(), dims)
  return largest:gt(ZERO):where(largest, ONE)
end

---The lengths of the columns, as a row, without overflow or underflow.
---@return luagrad.Tensor
function matrices.lengths(a)
  local scale = matrices.scale(a, { a.ndim - 1 })
  return (a / scale):square():sum(-2, KEEP):sqrt() * scale
end

return matrices
