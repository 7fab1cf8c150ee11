-- Checking numbers: whether they are finite, and whether two tensors agree.

local check = require("luagrad.check")
local core = require("luagrad.core")
local devices = require("luagrad.devices")
local dtypes = require("luagrad.dtypes")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

---@class luagrad.ClosenessOptions
---@field rtol? number 1e-5 by default
---@field atol? number 1e-8 by default
---@field equal_nan? boolean whether two NaNs are close; false by default

local INFINITY, MINUS_INFINITY = operands.INFINITY, operands.MINUS_INFINITY

local replacement_options = options.define({
  nan = { check.number, 0 },
  posinf = { check.number },
  neginf = { check.number },
})

local closeness_options = options.define({
  rtol = { check.non_negative, 1e-5 },
  atol = { check.non_negative, 1e-8 },
  equal_nan = { check.boolean, false },
})

---The mask of NaNs.
---```lua
---lg.tensor({ 1, 0 / 0 }):isnan() --> {false, true}
---```
---@return luagrad.Tensor
function Tensor:isnan()
  return self:ne(self)
end

---The mask of infinities.
---```lua
---lg.tensor({ 1, -1 / 0 }):isinf() --> {false, true}
---```
---@return luagrad.Tensor
function Tensor:isinf()
  return self:eq(INFINITY):logical_or(self:eq(MINUS_INFINITY))
end

---The mask of what is neither infinite nor NaN.
---```lua
---lg.tensor({ 1, 1 / 0, 0 / 0 }):isfinite() --> {true, false, false}
---```
---@return luagrad.Tensor
function Tensor:isfinite()
  return self:lt(INFINITY):logical_and(self:gt(MINUS_INFINITY))
end

---Replaces NaNs and infinities: by default with 0, and with the largest and the least finite numbers of the dtype.
---```lua
---lg.tensor({ 0 / 0, 1 / 0, 2 }):nan_to_num({ posinf = 9 }) --> {0, 9, 2}
---```
---@param opts? { nan: number?, posinf: number?, neginf: number? }
---@return luagrad.Tensor
function Tensor:nan_to_num(opts)
  local given = replacement_options(opts)
  if not dtypes.is_float(self.dtype) then
    return self:clone()
  end
  local largest = dtypes.largest(self.dtype)
  local capped = self:eq(INFINITY):where(given.posinf or largest, self)
  return self:isnan():where(given.nan, self:eq(MINUS_INFINITY):where(given.neginf or -largest, capped))
end

-- The distance between two tensors of one dtype, as floats. Integers subtract exactly, the smaller from the larger.
local function distance(a, b)
  if dtypes.is_float(a.dtype) then
    return (a - b):abs()
  end
  return (a:maximum(b):cast("uint64") - a:minimum(b):cast("uint64")):cast(devices.widest_float[a.device])
end

---The mask of where the distance from `other` is at most `atol + rtol * abs(other)`. Infinities must be equal.
---```lua
---lg.tensor({ 1, 2 }):isclose(lg.tensor({ 1.05, 3 }), { rtol = 0.1 }) --> {true, false}
---```
---@param other luagrad.Operand
---@param opts? luagrad.ClosenessOptions
---@return luagrad.Tensor
function Tensor:isclose(other, opts)
  local given, dtype, device = closeness_options(opts), operands.common(self, other)
  local a = core.convert(self, dtypes.working(dtype))
  local b = core.convert(operands.to_tensor(other, dtype, device), a.dtype)
  local gap = distance(a, b)
  local is_near = gap:le(given.atol + given.rtol * core.convert(b, gap.dtype):abs()):logical_and(gap:isfinite())
  local is_close = is_near:logical_or(a:eq(b))
  return given.equal_nan and is_close:logical_or(a:isnan():logical_and(b:isnan())) or is_close
end

---Whether `isclose` holds everywhere. It reads the tensors, so `lg.jit` refuses it.
---```lua
---lg.tensor({ 0.1, 0.2 }):sum():allclose(0.3) --> true
---```
---@param other luagrad.Operand
---@param opts? luagrad.ClosenessOptions
---@return boolean
function Tensor:allclose(other, opts)
  return self:isclose(other, opts):all():item()
end

---Whether two tensors have the same shape and values. It reads them, so `lg.jit` refuses it.
---```lua
---lg.ones(2):equal(lg.ones(2)), lg.ones(2):equal(lg.ones(1)) --> true, false
---```
---@param other luagrad.Tensor
---@return boolean
function Tensor:equal(other)
  check.same_device(self, check.tensor(other, "the other operand"))
  return shapes.equal(self.shape, other.shape) and self:eq(other):all():item()
end
