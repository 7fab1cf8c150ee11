-- Reading and placing elements by tensors of positions.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local host = require("luagrad.host")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local positions = require("luagrad.positions")
local shapes = require("luagrad.shapes")
local view = require("luagrad.view")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local index_add_options = options.define({ alpha = { check.finite } })

-- The part of `t` that an index of the given shape covers: its first corner, and all of `whole_dim` if there is one.
local function covered(t, index_shape, whole_dim, what)
  local shape = t.shape
  local wanted = whole_dim and lists.with(index_shape, whole_dim, shape[whole_dim]) or index_shape
  for dim = 1, math.max(#shape, #index_shape) do
    if #shape ~= #index_shape or wanted[dim] > shape[dim] then
      local message = "positions of shape %s do not fit %s, of shape %s"
      errors.raise(message, shapes.format(index_shape), what, shapes.format(shape))
    end
  end
  return shapes.equal(wanted, shape) and t or core.shrink(t, lists.filled(#shape, 1), wanted)
end

local function at_least_vector(t)
  return view.lift(t, math.max(1, t.ndim))
end

local function offsets_along(t, dim, index)
  return positions.offsets(index, t, t:size(dim))
end

local function slice_offsets(t, dim, index)
  local offsets = offsets_along(t, dim, index)
  check.rank(offsets, 0, 1, "the positions")
  return at_least_vector(offsets)
end

---The slices along `dim` at the listed positions.
---```lua
---lg.tensor({ 10, 20, 30 }):index_select(1, { 3, 1, 3 }) --> {30, 10, 30}
---```
---@param dim integer
---@param index luagrad.Positions of one dim
---@return luagrad.Tensor
function Tensor:index_select(dim, index)
  return (
    view.along(self, dim, function(x, along)
      return positions.take(x, along, slice_offsets(x, along, index))
    end)
  )
end

---One element for each position: along dim 2, `result[i][j] = self[i][index[i][j]]`.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):gather(2, { { 2 }, { 1 } }) --> {{2}, {3}}
---```
---@param dim integer
---@param index luagrad.Positions with as many dims as this tensor
---@return luagrad.Tensor
function Tensor:gather(dim, index)
  local x = at_least_vector(self)
  dim = check.dim(dim, x.ndim)
  local offsets = offsets_along(x, dim, index)
  local lifted = at_least_vector(offsets)
  return core.reshape(core.gather(covered(x, lifted.shape, dim, "the tensor"), dim, lifted), offsets.shape)
end

local function values_to_place(t, values, shape)
  if not core.is_tensor(values) then
    return view.broadcast(operands.to_tensor(check.element(values, t.dtype, "the value"), t.dtype, t.device), shape)
  end
  check.same_device(t, values)
  return core.convert(covered(at_least_vector(values), shape, nil, "the values"), t.dtype)
end

local function scatter_along(t, along, index, values, add)
  local offsets = at_least_vector(offsets_along(t, along, index))
  local part = covered(t, offsets.shape, along, "the tensor")
  local placed = positions.scatter(part, along, offsets, values_to_place(t, values, offsets.shape), add)
  if rawequal(part, t) then
    return placed
  end
  local result = t:clone()
  core.assign(covered(result, offsets.shape, along), placed)
  return result
end

local function scatter(t, dim, index, values, add)
  return (view.along(t, dim, function(x, along)
    return scatter_along(x, along, index, values, add)
  end))
end

---A copy with the values put where `gather` would read. Of equal positions, the last wins.
---```lua
---lg.zeros(3):scatter(1, { 3, 1 }, lg.tensor({ 7, 8 })) --> {8, 0, 7}
---```
---@param dim integer
---@param index luagrad.Positions with as many dims as this tensor
---@param values luagrad.Operand
---@return luagrad.Tensor
function Tensor:scatter(dim, index, values)
  return scatter(self, dim, index, values, false)
end

---A copy with the values added where `gather` would read.
---```lua
---lg.zeros(3):scatter_add(1, { 3, 1, 3 }, 1) --> {1, 0, 2}
---```
---@param dim integer
---@param index luagrad.Positions with as many dims as this tensor
---@param values luagrad.Operand
---@return luagrad.Tensor
function Tensor:scatter_add(dim, index, values)
  return scatter(self, dim, index, values, true)
end

---A copy with each slice of `source` along `dim` added to the slice at its position.
---```lua
---lg.zeros(3):index_add(1, { 3, 1, 3 }, lg.tensor({ 1, 2, 4 })) --> {2, 0, 5}
---```
---@param dim integer
---@param index luagrad.Positions of one dim
---@param source luagrad.Tensor in the shape that `index_select` would give
---@param opts? { alpha: number? } what to multiply the source by
---@return luagrad.Tensor
function Tensor:index_add(dim, index, source, opts)
  local alpha, along = index_add_options(opts).alpha, check.dim(dim, self.ndim)
  local offsets = slice_offsets(self, along, index)
  check.same_device(self, check.shaped(source, positions.taken_shape(self, along, offsets), "the source"))
  return positions.put(self, along, offsets, core.convert(alpha and source * alpha or source, self.dtype), true)
end

---The elements where the mask is true, as a vector. The two broadcast. It reads the mask, so `lg.jit` refuses it.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):masked_select(lg.tensor({ false, true })) --> {2, 4}
---```
---@param mask luagrad.Tensor
---@return luagrad.Tensor
function Tensor:masked_select(mask)
  local shape = shapes.broadcast(self.shape, check.mask(mask).shape)
  return view.broadcast(self, shape):flatten()[view.broadcast(mask, shape):flatten()]
end

---Looks up a row of `weight` for each of these positions.
---```lua
---lg.tensor({ 2, 2 }):embedding(lg.eye(2)) --> {{0, 1}, {0, 1}}
---```
---@param weight luagrad.Tensor `{ rows, dim }`
---@return luagrad.Tensor
function Tensor:embedding(weight)
  local rows = check.rank(weight, 2, 2, "the weight")[1]
  return positions.take(weight, 1, positions.offsets(self, weight, rows, "row"))
end

---For each class number, a float32 row of zeros with a one at that position.
---```lua
---lg.tensor({ 1, 3 }):one_hot(3) --> {{1, 0, 0}, {0, 0, 1}}
---```
---@param classes integer
---@return luagrad.Tensor
function Tensor:one_hot(classes)
  local offsets = positions.offsets(self, self, check.positive_count(classes, "the number of classes"), "class")
  return offsets:unsqueeze(-1):eq(positions.along(1, 1, classes, self.device)):cast("float32")
end

---The positions of the elements that are true or nonzero, one row each. It reads the tensor, so `lg.jit` refuses it.
---```lua
---lg.tensor({ { 0, 5 }, { 7, 0 } }):nonzero() --> {{1, 2}, {2, 1}}
---```
---@return luagrad.Tensor
function Tensor:nonzero()
  local shape, count, found = self.shape, self:numel(), 0
  local mask = host.read(core.convert(self, "bool"), "bool", count)
  for offset = 0, count - 1 do
    found = found + mask[offset]
  end
  local dtype = dtypes.position(math.max(0, unpack(shape)))
  local rows, row = host.array(dtype, found * #shape), 0
  for offset = 0, count - 1 do
    if mask[offset] ~= 0 then
      local rest = offset
      for dim = #shape, 1, -1 do
        rows[row * #shape + dim - 1], rest = rest % shape[dim] + 1, math.floor(rest / shape[dim])
      end
      row = row + 1
    end
  end
  return core.from_host(rows, { found, #shape }, dtype, self.device)
end
