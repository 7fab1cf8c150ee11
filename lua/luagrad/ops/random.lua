-- Random tensors, all made from the core's one stream of 64-bit words.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local making = require("luagrad.making")
local operands = require("luagrad.operands")
local options = require("luagrad.options")

---@class luagrad
local lg = require("luagrad.namespace")
---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local constant, ZERO, ONE = operands.constant, operands.ZERO, operands.ONE
local MINUS_TWO, TURN = constant(-2), constant(2 * math.pi)

-- The top bits of each word as a fraction in [0, 1). Taking no more than `dtype` holds keeps it from rounding to 1.
local function fraction(words, dtype)
  local bits = dtypes.by_name[dtype].precision or errors.raise("the dtype must be a float type, not %s", dtype)
  local whole = words:bitwise_right_shift(constant(64 - bits)):cast(bits < 32 and "int32" or "int64")
  return whole:cast(dtype) * constant(2 ^ -bits)
end

local function uniform(shape, dtype, device)
  return fraction(core.random_bits(shape, device), dtype)
end

-- Box and Muller's transform. One word has enough bits for both fractions, except in float64.
local function normal(shape, dtype, device)
  local working, words = dtypes.working(dtype), core.random_bits(shape, device)
  local more = working == "float64" and core.random_bits(shape, device) or words:bitwise_left_shift(constant(32))
  local radius = (MINUS_TWO * (ONE - fraction(words, working)):log()):sqrt()
  return core.convert(radius * (TURN * fraction(more, working)):cos(), dtype)
end

local function draw(distribution, shape, opts, default_dtype, default_device)
  return making.tensor(opts, default_dtype or "float32", function(dtype, device)
    return distribution(shape, dtype, device)
  end, default_device)
end

---Restarts the stream of random numbers. The same seed gives the same numbers.
---```lua
---lg.seed(1)
---local first = lg.rand(1)
---lg.seed(1)
---lg.rand(1) == first --> true
---```
---@param seed integer
function lg.seed(seed)
  core.seed(check.integer(seed, "the seed"))
end

---Uniform random numbers from 0 up to, but not including, 1.
---```lua
---lg.rand(2, 3):lt(1):all() --> true
---```
---@param ... integer|integer[]|luagrad.TensorOptions the sizes or a list of them, then any options
---@return luagrad.Tensor
function lg.rand(...)
  return draw(uniform, making.shape_and_options(...))
end

---Normal random numbers with mean 0 and variance 1.
---```lua
---lg.randn(2, 3).shape --> {2, 3}
---```
---@param ... integer|integer[]|luagrad.TensorOptions the sizes or a list of them, then any options
---@return luagrad.Tensor
function lg.randn(...)
  return draw(normal, making.shape_and_options(...))
end

---`lg.rand` in this tensor's shape, dtype and device.
---```lua
---lg.zeros(4):rand_like().shape --> {4}
---```
---@param opts? luagrad.TensorOptions
---@return luagrad.Tensor
function Tensor:rand_like(opts)
  return draw(uniform, self.shape, opts, self.dtype, self.device)
end

---`lg.randn` in this tensor's shape, dtype and device.
---```lua
---lg.zeros(4):randn_like().shape --> {4}
---```
---@param opts? luagrad.TensorOptions
---@return luagrad.Tensor
function Tensor:randn_like(opts)
  return draw(normal, self.shape, opts, self.dtype, self.device)
end

---Uniform whole numbers from `low` to `high`, both included.
---```lua
---lg.randint(3, 3, { 2 }) --> {3, 3}
---```
---@param low integer
---@param high integer
---@param shape integer[]
---@param opts? luagrad.TensorOptions int32 by default
---@return luagrad.Tensor
function lg.randint(low, high, shape, opts)
  if check.integer(low, "low") > check.integer(high, "high") then
    errors.raise("the range %d..%d is empty", low, high)
  end
  shape = check.shape(shape)
  return making.tensor(opts, dtypes.position(math.max(high, -low - 1)), function(dtype, device)
    check.element(low, dtype, "low")
    check.element(high, dtype, "high")
    return ((core.random_bits(shape, device) % (high - low + 1)):cast("int64") + low):cast(dtype)
  end)
end

---The numbers 1 to `count` in random order.
---```lua
---(lg.randperm(3):sort()) --> {1, 2, 3}
---```
---@param count integer
---@param opts? luagrad.TensorOptions int32 by default
---@return luagrad.Tensor
function lg.randperm(count, opts)
  check.count(count, "the count")
  return making.tensor(opts, "int32", function(dtype, device)
    check.element(count, dtype, "the count")
    return core.random_bits({ count }, device):argsort():cast(dtype)
  end)
end

local function check_weights(weights, least_positive)
  local valid = weights:ge(ZERO):logical_and(weights:isfinite())
  core.require(valid, weights, "a probability must be finite and at least 0, not %s")
  local positive = weights:gt(ZERO):sum(-1)
  core.require(
    positive:ge(least_positive),
    positive,
    "a row has %s positive probabilities, and needs " .. least_positive
  )
end

-- Each draw is the first position whose running total is over a uniform share of the whole.
local function draw_with_replacement(weights, count)
  local totals = weights:cumsum(-1)
  local shares = uniform(lists.with(weights.shape, weights.ndim, count), weights.dtype, weights.device)
  local marks = shares * totals:max(-1, { keepdim = true })
  return totals:unsqueeze(-2):le(marks:unsqueeze(-1)):sum(-1):cast("int32") + ONE
end

-- The winners of a race in which each position takes an exponential time, at its own rate.
local function draw_without_replacement(weights, count)
  local times = (ONE - weights:rand_like()):log():abs()
  local _, positions = weights:gt(ZERO):where(weights / times, -1):topk(count)
  return positions
end

local multinomial_options = options.define({ replacement = { check.boolean, false } })

---Draws `count` positions from each row of probabilities, which need not sum to one.
---```lua
---lg.tensor({ 0, 0, 5 }):multinomial(1) --> {3}
---```
---@param count integer
---@param opts? { replacement: boolean? } whether a position can be drawn again; false by default
---@return luagrad.Tensor
function Tensor:multinomial(count, opts)
  check.rank(self, 1, nil, "the probabilities")
  check.positive_count(count, "the count")
  local weights, replacement = operands.as_floats(self:detach()), multinomial_options(opts).replacement
  check_weights(weights, replacement and 1 or count)
  return (replacement and draw_with_replacement or draw_without_replacement)(weights, count)
end

local dropout_options = options.define({ training = { check.boolean, true } })

---Zeroes each element with probability `p`, and scales up the rest to keep the mean.
---```lua
---lg.ones(100):dropout(0.5):max() --> 2
---```
---@param p? number 0.5 by default
---@param opts? { training: boolean? } if false, nothing is dropped
---@return luagrad.Tensor
function Tensor:dropout(p, opts)
  p, opts = options.after(p, opts)
  p = check.fraction(p or 0.5, "p")
  if not dropout_options(opts).training or p == 0 then
    return self:clone()
  end
  return uniform(self.shape, "float32", self.device):ge(p):where(self * (p < 1 and 1 / (1 - p) or 0), ZERO)
end
