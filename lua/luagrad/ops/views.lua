-- Views: the same elements in another shape or order. They copy nothing, and a write to one is a write to its base.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local positions = require("luagrad.positions")
local shapes = require("luagrad.shapes")
local view = require("luagrad.view")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local floor, format = require("luagrad.sizes").floor, shapes.format

-- The sizes that hold as many elements as `shape`, with a -1 among them worked out.
local function complete(sizes, shape)
  local count, known, unknown = shapes.count(shape), 1, nil
  for dim, size in ipairs(sizes) do
    if size == -1 and not unknown then
      unknown = dim
    else
      known = known * check.count(size, "a size, apart from one -1,")
    end
  end
  if unknown and (known == 0 or count % known ~= 0) or not unknown and known ~= count then
    errors.raise("the %d elements of %s cannot take the shape %s", count, format(shape), format(sizes))
  end
  return check.shape(unknown and lists.with(sizes, unknown, floor(count / known)) or sizes)
end

---The same elements, in row-major order, in another shape. One size may be -1, for whatever is left.
---```lua
---lg.range(1, 4):reshape(2, -1) --> {{1, 2}, {3, 4}}
---```
---@param ... integer|integer[] the sizes, or a list of them
---@return luagrad.Tensor
function Tensor:reshape(...)
  return core.reshape(self, complete(check.integers("a size", ...), self.shape))
end

---Joins the dims from `first` to `last` into one.
---```lua
---lg.zeros(2, 3, 4):flatten(2).shape --> {2, 12}
---```
---@param first? integer 1 by default
---@param last? integer -1 by default
---@return luagrad.Tensor
function Tensor:flatten(first, last)
  local shape = shapes.lift(self.shape, 1)
  first, last = check.dim(first or 1, #shape), check.dim(last or -1, #shape)
  if first > last then
    errors.raise("the first dim, %d, comes after the last, %d", first, last)
  end
  return core.reshape(self, lists.splice(shape, first, last, { shapes.count(shape, first, last) }))
end

---Splits `dim` into several. One size may be -1.
---```lua
---lg.zeros(2, 6):unflatten(2, { 3, -1 }).shape --> {2, 3, 2}
---```
---@param dim integer
---@param sizes integer[]
---@return luagrad.Tensor
function Tensor:unflatten(dim, sizes)
  local shape = self.shape
  dim = check.dim(dim, #shape)
  return core.reshape(self, lists.splice(shape, dim, dim, complete(check.integers("a size", sizes), { shape[dim] })))
end

---Drops those of the given dims, by default all, whose size is 1.
---```lua
---lg.zeros(1, 3, 1):squeeze().shape --> {3}
---```
---@param dims? integer|integer[]
---@return luagrad.Tensor
function Tensor:squeeze(dims)
  local shape, dropped = self.shape, {}
  for _, dim in ipairs(check.dims(dims or lists.range(1, #shape), math.max(#shape, 1))) do
    dropped[#dropped + 1] = shape[dim] == 1 and dim or nil
  end
  return core.reshape(self, lists.without(shape, dropped))
end

---Adds a dim of size 1, which becomes `dim` of the result.
---```lua
---lg.zeros(3):unsqueeze(1).shape, lg.zeros(3):unsqueeze(-1).shape --> {1, 3}, {3, 1}
---```
---@param dim integer
---@return luagrad.Tensor
function Tensor:unsqueeze(dim)
  local shape = self.shape
  table.insert(shape, check.dim(dim, #shape + 1), 1)
  return core.reshape(self, shape)
end

---Puts the dims in the given order.
---```lua
---lg.zeros(2, 3, 4):permute(3, 1, 2).shape --> {4, 2, 3}
---```
---@param ... integer|integer[] every dim once, or a list of them
---@return luagrad.Tensor
function Tensor:permute(...)
  local order = check.dims(check.integers("a dim", ...), self.ndim)
  if #order ~= self.ndim then
    errors.raise("the order %s does not name every dim of the shape %s", format(order), format(self.shape))
  end
  return core.permute(self, order)
end

---Swaps two dims.
---```lua
---lg.zeros(2, 3, 4):transpose(1, -1).shape --> {4, 3, 2}
---```
---@param a integer
---@param b integer
---@return luagrad.Tensor
function Tensor:transpose(a, b)
  local order = lists.range(1, math.max(1, self.ndim))
  a, b = check.dim(a, #order), check.dim(b, #order)
  order[a], order[b] = b, a
  return core.permute(self, order)
end

---Takes dim `from` out, and puts it back as dim `to`.
---```lua
---lg.zeros(2, 3, 4):movedim(1, -1).shape --> {3, 4, 2}
---```
---@param from integer
---@param to integer
---@return luagrad.Tensor
function Tensor:movedim(from, to)
  local ndim = math.max(1, self.ndim)
  return view.move_dim(self:reshape(self.shape), check.dim(from, ndim), check.dim(to, ndim))
end

---The transpose of a matrix. A vector or a 0-d tensor stays as it is.
---```lua
---lg.tensor({ { 1, 2 } }):t() --> {{1}, {2}}
---```
---@return luagrad.Tensor
function Tensor:t()
  if self.ndim > 2 then
    errors.raise("the shape %s has more than 2 dims: use :transpose", format(self.shape))
  end
  return self.ndim == 2 and self:transpose(1, 2) or self:reshape(self.shape)
end

---Repeats dims of size 1, and adds dims in front, without copying. -1 keeps a size. The result cannot be written to.
---```lua
---lg.tensor({ 1, 2 }):expand(2, -1) --> {{1, 2}, {1, 2}}
---```
---@param ... integer|integer[] the sizes, or a list of them
---@return luagrad.Tensor
function Tensor:expand(...)
  local shape, sizes = self.shape, check.integers("a size", ...)
  local target = check.shape(lists.map(sizes, function(size, dim)
    return size == -1 and shape[dim - #sizes + #shape] or size
  end))
  if not shapes.fits(shape, target) then
    errors.raise("the shape %s does not expand to %s", format(shape), format(sizes))
  end
  return view.broadcast(self, target)
end

---`length` slices along `dim`, from position `start`. Under `lg.jit` a start that is a tensor can change from call to
---call.
---```lua
---lg.range(1, 5):narrow(1, 2, 3) --> {2, 3, 4}
---```
---@param dim integer
---@param start integer|luagrad.Tensor a number or a 0-d tensor
---@param length integer
---@return luagrad.Tensor
function Tensor:narrow(dim, start, length)
  dim, length = check.dim(dim, self.ndim), check.count(length, "the length")
  local size = self:size(dim)
  if length > size then
    errors.raise("the length is %d, but dim %d has only %d elements", length, dim, size)
  elseif core.is_tensor(start) then
    return positions.narrow(self, dim, check.shaped(start, {}, "the start"), length, "start")
  elseif length > 0 or start ~= size + 1 then
    start = check.position(start, size, "start")
  end
  if start + length - 1 > size then
    errors.raise("positions %d..%d are outside 1..%d", start, start + length - 1, size)
  end
  return view.narrow(self, dim, start, length)
end

---Windows of `size` slices along `dim`, `step` apart. `dim` comes to count the windows, and a new last dim holds them.
---```lua
---lg.range(1, 5):unfold(1, 3, 2) --> {{1, 2, 3}, {3, 4, 5}}
---```
---@param dim integer
---@param size integer
---@param step integer
---@return luagrad.Tensor
function Tensor:unfold(dim, size, step)
  dim = check.dim(dim, self.ndim)
  if check.positive_count(size, "the size") > self:size(dim) then
    errors.raise("a window of %d does not fit in dim %d of %s", size, dim, format(self.shape))
  end
  return view.windows(self, dim, size, check.positive_count(step, "the step"))
end

local function lengths_of(length, size)
  local lengths = lists.filled(math.floor(size / length), length)
  if size % length > 0 or size == 0 then
    lengths[#lengths + 1] = size % length
  end
  return lengths
end

---Cuts `dim` into pieces of one length, of which the last may be shorter, or of the listed lengths.
---```lua
---lg.range(1, 5):split(2) --> {{1, 2}, {3, 4}, {5}}
---```
---@param lengths integer|integer[]
---@param dim? integer 1 by default
---@return luagrad.Tensor[]
function Tensor:split(lengths, dim)
  dim = check.dim(dim or 1, self.ndim)
  local size, total = self:size(dim), 0
  if type(lengths) ~= "table" then
    lengths = lengths_of(check.positive_count(lengths, "the length"), size)
  end
  local firsts = lists.map(check.list(lengths, "the lengths"), function(length)
    total = total + check.count(length, "a length")
    return total - length + 1
  end)
  if total ~= size then
    errors.raise("the lengths %s add up to %d, but dim %d has %d", format(lengths), total, dim, size)
  end
  local pieces = {}
  for i, first in ipairs(firsts) do
    pieces[i] = view.narrow(self, dim, first, lengths[i])
  end
  return pieces
end

---Cuts `dim` into at most `count` pieces of one length, of which the last may be shorter.
---```lua
---lg.range(1, 5):chunk(2) --> {{1, 2, 3}, {4, 5}}
---```
---@param count integer
---@param dim? integer 1 by default
---@return luagrad.Tensor[]
function Tensor:chunk(count, dim)
  local size = self:size(dim or 1)
  check.positive_count(count, "the count")
  return self:split(size > 0 and math.ceil(size / count) or lists.filled(count, 0), dim)
end

---The slices along `dim`, each without that dim.
---```lua
---lg.range(1, 4):reshape(2, 2):unbind(2) --> {{1, 3}, {2, 4}}
---```
---@param dim? integer 1 by default
---@return luagrad.Tensor[]
function Tensor:unbind(dim)
  dim = check.dim(dim or 1, self.ndim)
  local slices = {}
  for position = 1, self:size(dim) do
    slices[position] = view.narrow(self, dim, position, 1):squeeze(dim)
  end
  return slices
end
