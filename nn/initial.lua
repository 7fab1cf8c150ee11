-- `nn.init`: functions that overwrite a tensor with starting values, and return it. The write is never differentiated.

local check = require("luagrad.check")
local devices = require("luagrad.devices")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")

---@class luagrad.nn.init
local init = errors.namespace()

local function write(t, values)
  return native.without_grad(lg.assign, check.tensor(t, "the first argument"), values)
end

local function working(t)
  if not dtypes.is_float(check.tensor(t, "the first argument").dtype) then
    errors.raise("the tensor must hold floats, not %s", t.dtype)
  end
  return { dtype = dtypes.working(t.dtype), device = t.device }
end

local function check_order(low, high)
  if low > high then
    errors.raise("the range %s..%s is empty", low, high)
  end
end

---Fills a tensor with one number.
---```lua
---nn.init.constant(nn.Linear(3, 2).bias, 0.5) --> {0.5, 0.5}
---```
---@param t luagrad.Tensor
---@param value number
---@return luagrad.Tensor
function init.constant(t, value)
  return write(t, check.number(value, "the value"))
end

---Fills a tensor with zeros.
---```lua
---nn.init.zeros(nn.Linear(3, 2).bias) --> {0, 0}
---```
---@param t luagrad.Tensor
---@return luagrad.Tensor
function init.zeros(t)
  return write(t, 0)
end

---Fills a tensor with ones.
---```lua
---nn.init.ones(nn.Linear(3, 2).bias) --> {1, 1}
---```
---@param t luagrad.Tensor
---@return luagrad.Tensor
function init.ones(t)
  return write(t, 1)
end

---Fills a matrix with ones on its diagonal, and zeros elsewhere.
---```lua
---nn.init.eye(nn.Linear(3, 2).weight) --> {{1, 0, 0}, {0, 1, 0}}
---```
---@param t luagrad.Tensor
---@return luagrad.Tensor
function init.eye(t)
  local shape = check.rank(t, 2, 2, "the tensor")
  return write(t, lg.eye(shape[1], shape[2], working(t)))
end

---Fills a tensor with numbers drawn evenly from `low` to `high`.
---```lua
---nn.init.uniform(lg.empty(100), 2, 3):floor():mean() --> 2
---```
---@param t luagrad.Tensor
---@param low? number 0 by default
---@param high? number 1 by default
---@return luagrad.Tensor
function init.uniform(t, low, high)
  low, high = check.finite(low or 0, "low"), check.finite(high or 1, "high")
  check_order(low, high)
  return write(t, lg.rand_like(t, working(t)) * (high - low) + low)
end

local normal_options = options.define({ mean = { check.finite, 0 }, std = { check.non_negative, 1 } })

---Fills a tensor with numbers from a normal distribution.
---```lua
---nn.init.normal(lg.empty(10000), { std = 3 }):std():round() --> 3
---```
---@param t luagrad.Tensor
---@param opts? { mean: number?, std: number? } 0 and 1 by default
---@return luagrad.Tensor
function init.normal(t, opts)
  local given = normal_options(opts)
  return write(t, lg.randn_like(t, working(t)) * given.std + given.mean)
end

local bound = check.that("a number", function(value)
  return type(value) == "number" and value == value
end)

local truncated_options = options.define({
  mean = { check.finite, 0 },
  std = { check.non_negative, 1 },
  a = { bound, -2 },
  b = { bound, 2 },
})

local REACH, NEWTON_ROUNDS = 6, 3 -- in deviations, beyond which the normal's mass is lost to rounding

-- Winitzki's closed form is good to three digits, and each of Newton's rounds doubles that.
local function inverse_erf(y)
  local log = (1 - y:square()):log()
  local middle = 2 / (math.pi * 0.147) + log / 2
  local x = y:sign() * ((middle:square() - log / 0.147):sqrt() - middle):relu():sqrt()
  for _ = 1, NEWTON_ROUNDS do
    x = x - (x:erf() - y) * x:square():exp() * (math.sqrt(math.pi) / 2)
  end
  return x
end

---Fills a tensor with numbers from the part of a normal distribution that is between `a` and `b`.
---```lua
---nn.init.trunc_normal(lg.empty(1000), { a = -1, b = 1 }):abs():max():le(1) --> true
---```
---@param t luagrad.Tensor
---@param opts? { mean: number?, std: number?, a: number?, b: number? } 0, 1, -2 and 2 by default
---@return luagrad.Tensor
function init.trunc_normal(t, opts)
  local given, device = truncated_options(opts), working(t).device
  -- The tails need float64.
  local exact = { dtype = "float64", device = devices.widest_float[device] == "float64" and device or "cpu" }
  local mean, std = given.mean, given.std
  check_order(given.a, given.b)
  local low, high = math.max(given.a, mean - REACH * std), math.min(given.b, mean + REACH * std)
  if std == 0 or low > high then
    errors.raise("a mean of %s and a std of %s leave no spread of values in %s..%s", mean, std, given.a, given.b)
  end
  local offsets = { low - mean, high - mean }
  local ends = lg.tensor(offsets, exact):div(std * math.sqrt(2)):erf()
  local values = inverse_erf(ends[1]:lerp(ends[2], lg.rand(t.shape, exact))) * (std * math.sqrt(2)) + mean
  values = values:clamp(low, high)
  return write(t, exact.device == device and values or values:cast(working(t).dtype):to(device))
end

-- How many inputs each output has, and the other way round.
local function fans(t)
  local shape = check.rank(t, 2, nil, "the tensor")
  local taps = shapes.count(shape, 3)
  return { fan_in = math.max(1, shape[2] * taps), fan_out = math.max(1, shape[1] * taps) }
end

local function uniform_with(t, std)
  return init.uniform(t, -math.sqrt(3) * std, math.sqrt(3) * std)
end

local gain_options = options.define({ gain = { check.non_negative, 1 } })

local function xavier_std(t, opts)
  local fan = fans(t)
  return gain_options(opts).gain * math.sqrt(2 / (fan.fan_in + fan.fan_out))
end

---Fills a weight with uniform numbers whose variance is `gain ^ 2` over the mean of its fan-in and fan-out.
---```lua
---nn.init.xavier_uniform(lg.empty(100, 100), { gain = 20 }):std():round() --> 2
---```
---@param t luagrad.Tensor
---@param opts? { gain: number? } 1 by default
---@return luagrad.Tensor
function init.xavier_uniform(t, opts)
  return uniform_with(t, xavier_std(t, opts))
end

---Fills a weight with normal numbers whose variance is `gain ^ 2` over the mean of its fan-in and fan-out.
---```lua
---nn.init.xavier_normal(lg.empty(100, 100), { gain = 20 }):std():round() --> 2
---```
---@param t luagrad.Tensor
---@param opts? { gain: number? } 1 by default
---@return luagrad.Tensor
function init.xavier_normal(t, opts)
  return init.normal(t, { std = xavier_std(t, opts) })
end

local GAINS = { relu = math.sqrt(2), leaky_relu = math.sqrt(2), tanh = 5 / 3, selu = 3 / 4, sigmoid = 1, linear = 1 }
local nonlinearity = check.one_of(lists.sorted_keys(GAINS))

local function gain_of(name, slope)
  return GAINS[name] / (name == "leaky_relu" and math.sqrt(1 + slope ^ 2) or 1)
end

---@alias luagrad.Nonlinearity "linear"|"relu"|"leaky_relu"|"selu"|"sigmoid"|"tanh"

---@class luagrad.KaimingOptions
---@field mode? "fan_in"|"fan_out" whether to keep the variance of the outputs, the default, or of the gradients
---@field nonlinearity? luagrad.Nonlinearity the one that follows the layer; "leaky_relu" by default
---@field a? number the slope of "leaky_relu" below zero; 0 by default

local kaiming_options = options.define({
  mode = { check.one_of({ "fan_in", "fan_out" }), "fan_in" },
  nonlinearity = { nonlinearity, "leaky_relu" },
  a = { check.finite, 0 },
})

local function kaiming_std(t, opts)
  local given = kaiming_options(opts)
  return gain_of(given.nonlinearity, given.a) / math.sqrt(fans(t)[given.mode])
end

---Fills a weight with uniform numbers whose variance is the square of the nonlinearity's gain, over the fan-in.
---```lua
---nn.init.kaiming_uniform(lg.empty(5000, 2)):std():round() --> 1
---```
---@param t luagrad.Tensor
---@param opts? luagrad.KaimingOptions
---@return luagrad.Tensor
function init.kaiming_uniform(t, opts)
  return uniform_with(t, kaiming_std(t, opts))
end

---Fills a weight with normal numbers whose variance is the square of the nonlinearity's gain, over the fan-in.
---```lua
---nn.init.kaiming_normal(lg.empty(2, 5000), { mode = "fan_out" }):std():round() --> 1
---```
---@param t luagrad.Tensor
---@param opts? luagrad.KaimingOptions
---@return luagrad.Tensor
function init.kaiming_normal(t, opts)
  return init.normal(t, { std = kaiming_std(t, opts) })
end

---Fills a weight, seen as a matrix with a row for each output, with random orthonormal rows, or columns if those are
---fewer, times `gain`.
---```lua
---nn.init.orthogonal(lg.empty(2, 5), { gain = 3 }):norm(2) --> {3, 3}
---```
---@param t luagrad.Tensor
---@param opts? { gain: number? } 1 by default
---@return luagrad.Tensor
function init.orthogonal(t, opts)
  local shape, gain = check.rank(t, 2, nil, "the tensor"), gain_options(opts).gain
  local rows, columns = shape[1], shapes.count(shape, 2)
  local q, r = lg.randn({ math.max(rows, columns), math.min(rows, columns) }, working(t)):qr()
  q = r:diagonal():lt(0):where(-q, q) -- the factorization's own choice of signs would favour some directions
  return write(t, (rows < columns and q:t() or q):reshape(shape) * gain)
end

---The factor on a weight's deviation that makes up for the nonlinearity after it.
---```lua
---nn.init.calculate_gain("leaky_relu", 1) --> 1
---```
---@param name luagrad.Nonlinearity
---@param slope? number of "leaky_relu" below zero; 0.01 by default
---@return number
function init.calculate_gain(name, slope)
  return gain_of(nonlinearity(name, "the nonlinearity"), check.finite(slope or 0.01, "the slope"))
end

return init
