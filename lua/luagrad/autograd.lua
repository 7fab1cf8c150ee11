-- Gradients: leaves, `backward`, `lg.grad`, `lg.no_grad` and `lg.checkpoint`. The core keeps the tape and builds the
-- derivatives.

local check = require("luagrad.check")
local context = require("luagrad.context")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local options = require("luagrad.options")
local ranks = require("luagrad.ranks")
local shapes = require("luagrad.shapes")
local unyielding = require("luagrad.unyielding")

---@class luagrad
local lg = require("luagrad.namespace")
---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local autograd = {}

function autograd.set_requires_grad(t, requires_grad)
  if check.boolean(requires_grad, "the value") and not dtypes.is_float(t.dtype) then
    errors.raise("only floats have gradients, not %s", t.dtype)
  end
  core.set_requires_grad(t, requires_grad)
end

local function as_gradient_of(t, gradient, dtype)
  check.same_device(t, check.shaped(gradient, t.shape, "the gradient"))
  return core.convert(gradient, dtype)
end

function autograd.set_grad(t, grad)
  if type(grad) == "nil" then
    core.set_grad(t, nil)
  else
    core.set_grad(t, as_gradient_of(t, grad, core.describe(t).has_wide_grad and "float32" or t.dtype))
  end
end

local gradient_options = options.define({ gradient = { check.tensor } })

local function seed_for(y, opts)
  local gradient = gradient_options(opts).gradient
  if not gradient and y:numel() ~= 1 then
    errors.raise("the shape is %s, not one element: sum it first, or give { gradient = t }", shapes.format(y.shape))
  end
  return gradient and as_gradient_of(y, gradient, y.dtype)
end

---Adds the gradient of this tensor into `.grad` of every leaf that it reaches.
---```lua
---local w = lg.tensor({ 1, 2 }, { requires_grad = true })
---w:square():sum():backward()
---w.grad --> {2, 4}
---```
---@param opts? { gradient: luagrad.Tensor? } this tensor's own gradient, needed if it has several elements
function Tensor:backward(opts)
  ranks.backward(self, seed_for(self, opts))
end

---The gradients of `y` for each input, which can be differentiated again. No `.grad` changes. An input that `y` does
---not depend on gets zeros.
---```lua
---local x = lg.tensor(2, { requires_grad = true })
---local slope = lg.grad(x ^ 3, { x })[1]
---slope, lg.grad(slope, { x })[1] --> 12, 12
---```
---@param y luagrad.Tensor
---@param inputs luagrad.Tensor[]
---@param opts? { gradient: luagrad.Tensor? } y's own gradient, needed if it has several elements
---@return luagrad.Tensor[]
function lg.grad(y, inputs, opts)
  local seed = seed_for(check.tensor(y, "y"), opts)
  for i, input in ipairs(check.tensors(inputs, "the inputs")) do
    if not input.requires_grad then
      errors.raise("input %d has no gradient: set requires_grad on it before computing y", i)
    end
  end
  local gradients = core.grad(y, seed, inputs)
  for i, gradient in ipairs(gradients) do
    gradients[i] = gradient or inputs[i]:zeros_like()
  end
  return gradients
end

---Returns the results of `fn(...)`, which records no gradients. Other coroutines are not affected.
---```lua
---local w = lg.ones({ 2 }, { requires_grad = true })
---lg.no_grad(lg.exp, w).requires_grad --> false
---```
---@param fn function|table
---@param ... any
---@return any ...
function lg.no_grad(fn, ...)
  return native.without_grad(check.callable(fn, "the first argument"), ...)
end

-- The tensors in a value and in the plain tables within it, in a fixed order.
local function find_tensors(value, found, seen)
  if core.is_tensor(value) then
    found[#found + 1] = value
  elseif type(value) == "table" and not getmetatable(value) and not seen[value] then
    seen[value] = true
    for _, key in ipairs(lists.sorted_keys(value)) do
      find_tensors(value[key], found, seen)
    end
  end
  return found
end

local function call_and_keep(fn, ...)
  local results = lists.pack(fn(...))
  local tensors = find_tensors(results, {}, {})
  native.call.lg_checkpoint_keep(#tensors, native.inputs(tensors))
  native.keep_alive(tensors)
  return results
end

---Returns the results of `fn(...)`, but keeps none of the values on the way to them: a backward pass computes those
---again when it needs them, which trades about one more forward pass for their memory. `fn` itself runs only once, so
---its random numbers and its writes are those of a plain call. It cannot yield.
---```lua
---local w = lg.tensor({ 1, 2 }, { requires_grad = true })
---local y = lg.checkpoint(function(x) return (w * x):square() end, lg.tensor(3))
---y:sum():backward()
---y, w.grad --> {9, 36}, {18, 36}
---```
---@param fn function|table such as a module
---@param ... any
---@return any ...
function lg.checkpoint(fn, ...)
  check.callable(fn, "the first argument")
  native.call.lg_checkpoint_begin()
  local ok, outcome = unyielding.pcall(call_and_keep, fn, ...)
  context.C.lg_checkpoint_end(context.pointer)
  if not ok then
    unyielding.raise_again(outcome, "the function cannot yield")
  end
  return unpack(outcome, 1, outcome.count)
end

---Returns a function with the results of `forward`, whose gradients come from `backward(gradient, result, ...)`. That
---gets the result's gradient, the result and the arguments, and returns a gradient or nil for each argument up to the
---last tensor. Where `forward` returns several tensors, `gradient` and `result` are lists. See
---[own kernels and gradients](../own-kernels.md).
---```lua
---local round_through = lg.custom_grad(lg.round, function(gradient) return gradient end)
---local x = lg.tensor({ 0.25, 1.75 }, { requires_grad = true })
---local y = round_through(x)
---y, lg.grad(y:square():sum(), { x })[1] --> {0, 2}, {0, 4}
---```
---@param forward function|table
---@param backward function|table
---@return function
function lg.custom_grad(forward, backward)
  check.callable(forward, "the forward function")
  check.callable(backward, "the backward function")
  return errors.named("custom_grad", function(...)
    return require("luagrad.custom").call(forward, backward, ...)
  end)
end

return autograd
