-- Sums of products, in the one form that the compiler turns into a tiled kernel: a sum directly over the product of
-- two operands of equal rank that broadcast against each other.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")

local contraction = {}

---Two tensors in the dtype to multiply them in, and the dtype of the result. Take views of them after this.
---@return luagrad.Tensor, luagrad.Tensor, luagrad.DType
function contraction.factors(a, b)
  check.same_device(a, b)
  local dtype = dtypes.promote(a.dtype, b.dtype)
  if dtype == "bool" then
    errors.raise("not defined for bools: cast them to a number type")
  end
  return core.convert(a, dtypes.working(dtype)), core.convert(b, dtypes.working(dtype)), dtype
end

---The sum of `a * b` over `dims`, which stay with size 1.
---@return luagrad.Tensor
function contraction.sum(a, b, dims)
  return core.reduce("add", core.binary("mul", a, b), dims)
end

return contraction
