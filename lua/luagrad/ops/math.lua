-- Functions of one element. Those that need floats take integers and bools as float32.

local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local operands = require("luagrad.operands")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local ZERO, ONE = operands.ZERO, operands.ONE
local LOG10_OF_2 = operands.constant(math.log10(2))

local function on_floats(op, t)
  return core.unary(op, core.convert(t, dtypes.floating(t.dtype)))
end

local function on_numbers(op, t)
  if t.dtype == "bool" then
    errors.raise("not defined for bools: cast them to a number type, or use logical_not")
  end
  return core.unary(op, t)
end

local function rounding(op, t)
  return dtypes.is_float(t.dtype) and core.unary(op, t) or t:clone()
end

---`-self`.
---```lua
---lg.tensor({ 1, -2 }):neg() --> {-1, 2}
---```
---@return luagrad.Tensor
function Tensor:neg()
  return on_numbers("neg", self)
end

---The absolute value.
---```lua
---lg.tensor({ 1, -2 }):abs() --> {1, 2}
---```
---@return luagrad.Tensor
function Tensor:abs()
  return on_numbers("abs", self)
end

---The positive part, `max(x, 0)`.
---```lua
---lg.tensor({ -1, 2 }):relu() --> {0, 2}
---```
---@return luagrad.Tensor
function Tensor:relu()
  return on_numbers("relu", self)
end

---`self * self`.
---```lua
---lg.tensor({ -3, 2 }):square() --> {9, 4}
---```
---@return luagrad.Tensor
function Tensor:square()
  local x = self.dtype == "bool" and self:cast("int64") or self
  return x * x
end

---`1 / self`.
---```lua
---lg.tensor({ 2, 4 }):reciprocal() --> {0.5, 0.25}
---```
---@return luagrad.Tensor
function Tensor:reciprocal()
  return ONE / self
end

---The square root.
---```lua
---lg.tensor({ 4, 9 }):sqrt() --> {2, 3}
---```
---@return luagrad.Tensor
function Tensor:sqrt()
  return on_floats("sqrt", self)
end

---The reciprocal of the square root.
---```lua
---lg.tensor({ 4, 16 }):rsqrt() --> {0.5, 0.25}
---```
---@return luagrad.Tensor
function Tensor:rsqrt()
  return operands.evaluate(self, function(x)
    return ONE / x:sqrt()
  end)
end

---e to this power.
---```lua
---lg.tensor({ 0, 1 }):exp() --> {1, 2.718}
---```
---@return luagrad.Tensor
function Tensor:exp()
  return on_floats("exp", self)
end

---2 to this power.
---```lua
---lg.tensor({ -1, 3 }):exp2() --> {0.5, 8}
---```
---@return luagrad.Tensor
function Tensor:exp2()
  return on_floats("exp2", self)
end

---`exp(x) - 1`, accurate near 0.
---```lua
---lg.tensor(1e-10):expm1() --> 1e-10
---```
---@return luagrad.Tensor
function Tensor:expm1()
  return on_floats("expm1", self)
end

---The natural logarithm.
---```lua
---lg.tensor({ 1, 2 }):log() --> {0, 0.6931}
---```
---@return luagrad.Tensor
function Tensor:log()
  return on_floats("log", self)
end

---The logarithm to base 2.
---```lua
---lg.tensor({ 1, 8 }):log2() --> {0, 3}
---```
---@return luagrad.Tensor
function Tensor:log2()
  return on_floats("log2", self)
end

---The logarithm to base 10.
---```lua
---lg.tensor({ 1, 1000 }):log10() --> {0, 3}
---```
---@return luagrad.Tensor
function Tensor:log10()
  return operands.evaluate(self, function(x)
    return x:log2() * LOG10_OF_2
  end)
end

---`log(1 + x)`, accurate near 0.
---```lua
---lg.tensor(1e-10):log1p() --> 1e-10
---```
---@return luagrad.Tensor
function Tensor:log1p()
  return on_floats("log1p", self)
end

---The sine of an angle in radians.
---```lua
---lg.tensor({ 0, 1 }):sin() --> {0, 0.8415}
---```
---@return luagrad.Tensor
function Tensor:sin()
  return on_floats("sin", self)
end

---The cosine of an angle in radians.
---```lua
---lg.tensor({ 0, 1 }):cos() --> {1, 0.5403}
---```
---@return luagrad.Tensor
function Tensor:cos()
  return on_floats("cos", self)
end

---The tangent of an angle in radians.
---```lua
---lg.tensor({ 0, 1 }):tan() --> {0, 1.557}
---```
---@return luagrad.Tensor
function Tensor:tan()
  return on_floats("tan", self)
end

---The inverse sine.
---```lua
---lg.tensor({ 0, 1 }):asin() --> {0, 1.571}
---```
---@return luagrad.Tensor
function Tensor:asin()
  return on_floats("asin", self)
end

---The inverse cosine.
---```lua
---lg.tensor({ 0, 1 }):acos() --> {1.571, 0}
---```
---@return luagrad.Tensor
function Tensor:acos()
  return on_floats("acos", self)
end

---The inverse tangent.
---```lua
---lg.tensor({ 0, 1 }):atan() --> {0, 0.7854}
---```
---@return luagrad.Tensor
function Tensor:atan()
  return on_floats("atan", self)
end

---The hyperbolic sine.
---```lua
---lg.tensor({ 0, 1 }):sinh() --> {0, 1.175}
---```
---@return luagrad.Tensor
function Tensor:sinh()
  return on_floats("sinh", self)
end

---The hyperbolic cosine.
---```lua
---lg.tensor({ 0, 1 }):cosh() --> {1, 1.543}
---```
---@return luagrad.Tensor
function Tensor:cosh()
  return on_floats("cosh", self)
end

---The hyperbolic tangent.
---```lua
---lg.tensor({ 0, 1 }):tanh() --> {0, 0.7616}
---```
---@return luagrad.Tensor
function Tensor:tanh()
  return on_floats("tanh", self)
end

---The inverse hyperbolic sine.
---```lua
---lg.tensor({ 0, 1 }):asinh() --> {0, 0.8814}
---```
---@return luagrad.Tensor
function Tensor:asinh()
  return on_floats("asinh", self)
end

---The inverse hyperbolic cosine.
---```lua
---lg.tensor({ 1, 2 }):acosh() --> {0, 1.317}
---```
---@return luagrad.Tensor
function Tensor:acosh()
  return on_floats("acosh", self)
end

---The inverse hyperbolic tangent.
---```lua
---lg.tensor({ 0, 0.5 }):atanh() --> {0, 0.5493}
---```
---@return luagrad.Tensor
function Tensor:atanh()
  return on_floats("atanh", self)
end

---The error function.
---```lua
---lg.tensor({ 0, 1 }):erf() --> {0, 0.8427}
---```
---@return luagrad.Tensor
function Tensor:erf()
  return on_floats("erf", self)
end

---The logistic function, `1 / (1 + exp(-x))`.
---```lua
---lg.tensor({ 0, 1 }):sigmoid() --> {0.5, 0.7311}
---```
---@return luagrad.Tensor
function Tensor:sigmoid()
  return on_floats("sigmoid", self)
end

---Rounds down.
---```lua
---lg.tensor({ -1.5, 1.5 }):floor() --> {-2, 1}
---```
---@return luagrad.Tensor
function Tensor:floor()
  return rounding("floor", self)
end

---Rounds up.
---```lua
---lg.tensor({ -1.5, 1.5 }):ceil() --> {-1, 2}
---```
---@return luagrad.Tensor
function Tensor:ceil()
  return rounding("ceil", self)
end

---Rounds to the nearest whole number, and halves to the even one.
---```lua
---lg.tensor({ 1.5, 2.5 }):round() --> {2, 2}
---```
---@return luagrad.Tensor
function Tensor:round()
  return rounding("round", self)
end

---Rounds toward zero.
---```lua
---lg.tensor({ -1.5, 1.5 }):trunc() --> {-1, 1}
---```
---@return luagrad.Tensor
function Tensor:trunc()
  return rounding("trunc", self)
end

---1 for what is positive, -1 for what is negative, and otherwise 0.
---```lua
---lg.tensor({ -3, 0, 2 }):sign() --> {-1, 0, 1}
---```
---@return luagrad.Tensor
function Tensor:sign()
  if self.dtype == "bool" then
    return self:clone()
  end
  local sign = self:gt(ZERO):cast(self.dtype) - self:lt(ZERO):cast(self.dtype)
  return core.is_tracked(self) and core.with_slope(sign, self, self:zeros_like()) or sign
end
