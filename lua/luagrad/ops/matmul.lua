-- Matrix products. All are the dot products of the rows of one tensor with the rows of another.

local check = require("luagrad.check")
local contraction = require("luagrad.contraction")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")
local view = require("luagrad.view")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local format = shapes.format

-- {..., K} and {N, K} give {..., N}. The leading dims become one, for a single large product.
local function dot_rows(a, b)
  local shape, columns = a.shape, b:size(1)
  local rows, depth = shapes.count(shape, 1, #shape - 1), shape[#shape]
  local sums = contraction.sum(core.reshape(a, { rows, 1, depth }), core.reshape(b, { 1, columns, depth }), { 3 })
  return core.reshape(sums, lists.with(shape, #shape, columns))
end

-- {..., M, K} and {..., N, K} give {..., M, N}.
local function dot_rows_in_batches(a, b)
  local ndim = math.max(a.ndim, b.ndim)
  return contraction.sum(view.lift(a, ndim):unsqueeze(-2), view.lift(b, ndim):unsqueeze(-3), { ndim + 1 }):squeeze(-1)
end

local function check_shapes(a, b)
  if a[#a] ~= b[math.max(1, #b - 1)] then
    errors.raise("inner sizes differ: %s and %s", format(a), format(b))
  elseif not shapes.common(lists.slice(a, 1, #a - 2), lists.slice(b, 1, #b - 2)) then
    errors.raise("the batch dims do not broadcast: %s and %s", format(a), format(b))
  end
end

---The matrix product. Dims before the last two broadcast. A vector is a row on the left, and a column on the right.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):matmul(lg.tensor({ 1, 10 })) --> {21, 43}
---```
---@param other luagrad.Tensor
---@return luagrad.Tensor
function Tensor:matmul(other)
  check_shapes(check.rank(self, 1, nil, "the left operand"), check.rank(other, 1, nil, "the right operand"))
  local a, b, dtype = contraction.factors(self, other)
  local product
  if b.ndim == 1 then
    product = dot_rows(a, b:unsqueeze(1)):squeeze(-1)
  elseif b.ndim == 2 then
    product = dot_rows(a, b:t())
  else
    product = dot_rows_in_batches(a, b:transpose(-2, -1))
    product = a.ndim == 1 and product:squeeze(-2) or product
  end
  return core.convert(product, dtype)
end

local function check_vectors(a, b)
  check.rank(a, 1, 1, "the left operand")
  check.rank(b, 1, 1, "the right operand")
end

---The sum of the products of two vectors' elements.
---```lua
---lg.tensor({ 1, 2 }):dot(lg.tensor({ 1, 10 })) --> 21
---```
---@param other luagrad.Tensor
---@return luagrad.Tensor
function Tensor:dot(other)
  check_vectors(self, other)
  return self:matmul(other)
end

---The product of each element of this vector with each of another.
---```lua
---lg.tensor({ 1, 2 }):outer(lg.tensor({ 1, 10 })) --> {{1, 10}, {2, 20}}
---```
---@param other luagrad.Tensor
---@return luagrad.Tensor
function Tensor:outer(other)
  check_vectors(self, other)
  return self:unsqueeze(2) * other
end

local linear_options = options.define({ bias = { check.tensor } })

---`self:matmul(weight:t()) + bias`.
---```lua
---lg.tensor({ 1, 2 }):linear(lg.ones(3, 2), { bias = lg.range(1, 3) }) --> {4, 5, 6}
---```
---@param weight luagrad.Tensor `{ outputs, inputs }`
---@param opts? { bias: luagrad.Tensor? }
---@return luagrad.Tensor
function Tensor:linear(weight, opts)
  local bias = linear_options(opts).bias
  local shape, weight_shape = check.rank(self, 1, nil, "the input"), check.rank(weight, 2, 2, "the weight")
  if shape[#shape] ~= weight_shape[2] then
    local message = "the input %s has %d features, but the weight %s takes %d"
    errors.raise(message, format(shape), shape[#shape], format(weight_shape), weight_shape[2])
  end
  local x, w, dtype = contraction.factors(self, weight)
  local product = dot_rows(x, w)
  return core.convert(bias and product + check.shaped(bias, { weight_shape[1] }, "the bias") or product, dtype)
end
