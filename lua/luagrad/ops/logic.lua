-- Masks and bits: choosing by a mask, and the logical and bitwise operations.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local operands = require("luagrad.operands")
local shapes = require("luagrad.shapes")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local function logical(op, a, b)
  local _, device = operands.common(a, b)
  return operands.apply(op, a, b, "bool", device)
end

local function bitwise(op, a, b, allows_bools)
  local dtype, device = operands.common(a, b)
  if not (dtypes.is_integer(dtype) or allows_bools and dtype == "bool") then
    errors.raise("needs integers, not %s", dtype)
  end
  return operands.apply(op, a, b, dtype, device)
end

---`a` where this mask is true, and `b` elsewhere.
---```lua
---lg.tensor({ true, false }):where(lg.tensor({ 1, 2 }), -1) --> {1, -1}
---```
---@param a luagrad.Operand
---@param b luagrad.Operand
---@return luagrad.Tensor
function Tensor:where(a, b)
  check.mask(self)
  local dtype = operands.common(a, b)
  local _, device = operands.common(self, a)
  operands.common(self, b)
  return core.where(self, operands.to_tensor(a, dtype, device), operands.to_tensor(b, dtype, device))
end

---A copy with `value` where the mask is true.
---```lua
---lg.tensor({ 1, 2 }):masked_fill(lg.tensor({ true, false }), 0) --> {0, 2}
---```
---@param mask luagrad.Tensor broadcasts to this tensor's shape
---@param value luagrad.Operand
---@return luagrad.Tensor
function Tensor:masked_fill(mask, value)
  check.mask(mask)
  if not shapes.fits(mask.shape, self.shape) then
    errors.raise("a mask of shape %s does not fit the shape %s", shapes.format(mask.shape), shapes.format(self.shape))
  elseif not core.is_tensor(value) then
    value = check.element(value, self.dtype, "the value")
  elseif value.ndim > 0 then
    errors.raise("the value must be a number or a 0-d tensor, not %s: use mask:where", check.show(value))
  end
  return mask:where(operands.to_tensor(value, self.dtype, self.device), self)
end

---True where both are true or nonzero.
---```lua
---lg.tensor({ true, false }):logical_and(true) --> {true, false}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:logical_and(other)
  return logical("and", self, other)
end

---True where either is true or nonzero.
---```lua
---lg.tensor({ 2, 0 }):logical_or(false) --> {true, false}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:logical_or(other)
  return logical("or", self, other)
end

---True where just one is true or nonzero.
---```lua
---lg.tensor({ true, false }):logical_xor(true) --> {false, true}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:logical_xor(other)
  return logical("xor", self, other)
end

---The bits set in both.
---```lua
---lg.range(5, 6):bitwise_and(3) --> {1, 2}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:bitwise_and(other)
  return bitwise("and", self, other, true)
end

---The bits set in either.
---```lua
---lg.range(4, 5):bitwise_or(2) --> {6, 7}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:bitwise_or(other)
  return bitwise("or", self, other, true)
end

---The bits set in just one.
---```lua
---lg.range(5, 6):bitwise_xor(3) --> {6, 5}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:bitwise_xor(other)
  return bitwise("xor", self, other, true)
end

---Shifts the bits left by `other` places.
---```lua
---lg.range(1, 2):bitwise_left_shift(3) --> {8, 16}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:bitwise_left_shift(other)
  return bitwise("shl", self, other)
end

---Shifts the bits right by `other` places, keeping the sign.
---```lua
---lg.range(-8, 8, 16):bitwise_right_shift(2) --> {-2, 2}
---```
---@param other luagrad.Operand
---@return luagrad.Tensor
function Tensor:bitwise_right_shift(other)
  return bitwise("shr", self, other)
end

---True where this is false or zero.
---```lua
---lg.tensor({ 0, 2 }):logical_not() --> {true, false}
---```
---@return luagrad.Tensor
function Tensor:logical_not()
  return core.unary("not", core.convert(self, "bool"))
end

---Flips every bit.
---```lua
---lg.range(0, 1):bitwise_not() --> {-1, -2}
---```
---@return luagrad.Tensor
function Tensor:bitwise_not()
  if dtypes.is_float(self.dtype) then
    errors.raise("needs integers, not %s", self.dtype)
  end
  return core.unary("not", self)
end
