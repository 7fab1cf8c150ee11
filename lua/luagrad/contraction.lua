-- Sums of products, in the one form that the compiler turns into a tiled kernel: a sum directly over the product of
-- two operands of equal rank that broadcast against each other.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")

local contraction = {}

---The dtype of a product of the tensors.
---@return luagrad.DType
function contraction.dtype(tensors)
  local dtype = tensors[1].dtype
  for i = 2, #tensors do
    check.same_device(tensors[1], tensors[i])
    dtype = dtypes.promote(dtype, tensors[i].dtype)
  end
  return dtype ~= "bool" and dtype or errors.raise("not defined for bools: cast them to a number type")
end

---Two tensors in the dtype to multiply them in, and the dtype of the result. Take views of them after this.
---@return luagrad.Tensor, luagrad.Tensor, luagrad.DType
function contraction.factors(a, b)
  local dtype = contraction.dtype({ a, b })
  return core.convert(a, dtypes.working(dtype)), core.convert(b, dtypes.working(dtype)), dtype
end

---The sum of `a * b` over `dims`, which stay with size 1.
---@return luagrad.Tensor
function contraction.sum(a, b, dims)
  return core.reduce("add", core.binary("mul", a, b), dims)
end

return contraction
