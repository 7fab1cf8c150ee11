-- Activation functions that are composed of others. relu, sigmoid and tanh are primitives, in `math.lua`.
--
-- The branch that `where` does not take is still differentiated, so its input is kept where it cannot overflow.

local check = require("luagrad.check")
local core = require("luagrad.core")
local operands = require("luagrad.operands")
local options = require("luagrad.options")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local constant, evaluate = operands.constant, operands.evaluate
local ZERO, ONE = operands.ZERO, operands.ONE
local HALF, THREE, SIX = constant(0.5), constant(3), constant(6)
local SQRT_HALF, SQRT_8_OVER_PI = constant(0.5 ^ 0.5), (8 / math.pi) ^ 0.5
local GELU_LINEAR, GELU_CUBIC = constant(SQRT_8_OVER_PI), constant(SQRT_8_OVER_PI * 0.044715)
local SELU_ALPHA, SELU_SCALE = constant(1.6732632423543772), constant(1.0507009873554805)
local SOFTPLUS_THRESHOLD = 20

local GELU = {}

function GELU.none(x)
  return HALF * x * (ONE + (x * SQRT_HALF):erf())
end

-- (1 + tanh(u)) / 2 is sigmoid(2 * u), which is quicker and does not cancel.
function GELU.tanh(x)
  return x * (x * (GELU_LINEAR + GELU_CUBIC * (x * x))):sigmoid()
end

local function exponential_linear(x, alpha, width)
  local positive = x:gt(ZERO)
  return positive:where(x, alpha * (positive:where(ZERO, x) / width):expm1())
end

local function softplus(x, beta, threshold)
  local scaled = x * beta
  local linear = scaled:gt(threshold)
  return linear:where(x, linear:where(ZERO, scaled):exp():log1p() / beta)
end

-- Unlike clamp, this has no gradient at the bounds.
local function saturate(x, low, high)
  return x:le(low):where(low, x:ge(high):where(high, x))
end

local function hardsigmoid(x)
  return saturate(x + THREE, ZERO, SIX) / SIX
end

local gelu_options = options.define({ approximate = { check.one_of({ "none", "tanh" }), "none" } })
local alpha_options = options.define({ alpha = { check.finite, 1 } })
local softplus_options =
  options.define({ beta = { check.finite, 1 }, threshold = { check.number, SOFTPLUS_THRESHOLD } })
local hardtanh_options = options.define({ min_val = { check.number, -1 }, max_val = { check.number, 1 } })
local leaky_options = options.define({ negative_slope = { check.finite, 0.01 } })

---`x` times the standard normal distribution function at `x`.
---```lua
---lg.tensor({ -1, 1 }):gelu() --> {-0.1587, 0.8413}
---```
---@param opts? { approximate: "none"|"tanh"? }
---@return luagrad.Tensor
function Tensor:gelu(opts)
  return evaluate(self, GELU[gelu_options(opts).approximate])
end

---`x * sigmoid(x)`.
---```lua
---lg.tensor({ -1, 1 }):silu() --> {-0.2689, 0.7311}
---```
---@return luagrad.Tensor
function Tensor:silu()
  return evaluate(self, function(x)
    return x * x:sigmoid()
  end)
end

---`x` where it is positive, else `alpha * (exp(x) - 1)`.
---```lua
---lg.tensor({ -1, 1 }):elu() --> {-0.6321, 1}
---```
---@param opts? { alpha: number? } 1 by default
---@return luagrad.Tensor
function Tensor:elu(opts)
  return evaluate(self, exponential_linear, alpha_options(opts).alpha, ONE)
end

---`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`.
---```lua
---lg.tensor({ -1, 1 }):celu({ alpha = 2 }) --> {-0.7869, 1}
---```
---@param opts? { alpha: number? } 1 by default
---@return luagrad.Tensor
function Tensor:celu(opts)
  local alpha = alpha_options(opts).alpha
  return evaluate(self, exponential_linear, alpha, alpha)
end

---The self-normalizing form of `elu`.
---```lua
---lg.tensor({ -1, 1 }):selu() --> {-1.111, 1.051}
---```
---@return luagrad.Tensor
function Tensor:selu()
  return evaluate(self, function(x)
    return SELU_SCALE * exponential_linear(x, SELU_ALPHA, ONE)
  end)
end

---`log(1 + exp(beta * x)) / beta`, and just `x` where `beta * x` is over the threshold.
---```lua
---lg.tensor({ 0, 100 }):softplus() --> {0.6931, 100}
---```
---@param opts? { beta: number?, threshold: number? } 1 and 20 by default
---@return luagrad.Tensor
function Tensor:softplus(opts)
  local given = softplus_options(opts)
  return evaluate(self, softplus, given.beta, given.threshold)
end

---`x * tanh(softplus(x))`.
---```lua
---lg.tensor({ -1, 1 }):mish() --> {-0.3034, 0.8651}
---```
---@return luagrad.Tensor
function Tensor:mish()
  return evaluate(self, function(x)
    return x * softplus(x, ONE, constant(SOFTPLUS_THRESHOLD)):tanh()
  end)
end

---`x / (1 + abs(x))`.
---```lua
---lg.tensor({ -1, 3 }):softsign() --> {-0.5, 0.75}
---```
---@return luagrad.Tensor
function Tensor:softsign()
  return evaluate(self, function(x)
    return x / (ONE + x:abs())
  end)
end

---`log(sigmoid(x))`, without underflow.
---```lua
---lg.tensor({ -200, 0 }):logsigmoid() --> {-200, -0.6931}
---```
---@return luagrad.Tensor
function Tensor:logsigmoid()
  return evaluate(self, function(x)
    local is_negative = x:lt(ZERO) -- with `minimum` and `abs`, the second derivative at 0 would be lost
    return is_negative:where(x, ZERO) - is_negative:where(x, -x):exp():log1p()
  end)
end

---A straight line from 0 at -3 to 1 at 3, and level beyond.
---```lua
---lg.tensor({ -4, 0, 4 }):hardsigmoid() --> {0, 0.5, 1}
---```
---@return luagrad.Tensor
function Tensor:hardsigmoid()
  return evaluate(self, hardsigmoid)
end

---`x * hardsigmoid(x)`.
---```lua
---lg.tensor({ 1, 4 }):hardswish() --> {0.6667, 4}
---```
---@return luagrad.Tensor
function Tensor:hardswish()
  return evaluate(self, function(x)
    return x * hardsigmoid(x)
  end)
end

---Limits the values to `min_val..max_val`.
---```lua
---lg.tensor({ -2, 0.5, 2 }):hardtanh() --> {-1, 0.5, 1}
---```
---@param opts? { min_val: number?, max_val: number? } -1 and 1 by default
---@return luagrad.Tensor
function Tensor:hardtanh(opts)
  local given = hardtanh_options(opts)
  return saturate(self, given.min_val, given.max_val)
end

---Limits the values to `0..6`.
---```lua
---lg.tensor({ -1, 2, 9 }):relu6() --> {0, 2, 6}
---```
---@return luagrad.Tensor
function Tensor:relu6()
  return saturate(self, ZERO, SIX)
end

---`x` where it is positive, else `negative_slope * x`.
---```lua
---lg.tensor({ -2, 2 }):leaky_relu({ negative_slope = 0.1 }) --> {-0.2, 2}
---```
---@param opts? { negative_slope: number? } 0.01 by default
---@return luagrad.Tensor
function Tensor:leaky_relu(opts)
  return self:gt(ZERO):where(self, self * leaky_options(opts).negative_slope)
end

-- The values less the largest along `dim`, so that none overflows in `exp`, and the dims to sum over.
local function shifted(x, dim)
  local dim_number = check.dim(dim or -1, math.max(x.ndim, 1))
  local dims = x.ndim > 0 and { dim_number } or {}
  return x - core.reduce("max", x:detach(), dims), dims
end

---Normalizes along `dim` to positive values that sum to one.
---```lua
---lg.tensor({ 0, math.log(3) }):softmax() --> {0.25, 0.75}
---```
---@param dim? integer the last by default
---@return luagrad.Tensor
function Tensor:softmax(dim)
  return evaluate(self, function(x)
    local logits, dims = shifted(x, dim)
    local weights = logits:exp()
    return weights * core.reduce("add", weights, dims):reciprocal() -- a division would take as long as `exp`
  end)
end

---The logarithm of `softmax`, without underflow.
---```lua
---lg.tensor({ 0, 200 }):log_softmax() --> {-200, 0}
---```
---@param dim? integer the last by default
---@return luagrad.Tensor
function Tensor:log_softmax(dim)
  return evaluate(self, function(x)
    local logits, dims = shifted(x, dim)
    return logits - core.reduce("add", logits:exp(), dims):log()
  end)
end
