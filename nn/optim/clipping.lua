-- Limits on gradients, for between `backward` and a step. Nothing is read, so they work under `lg.jit`.

local check = require("luagrad.check")
local core = require("luagrad.core")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local state = require("luagrad.nn.state")

local clipping = {}

local limit = check.that("a number of at least 0", function(value)
  return type(value) == "number" and value >= 0
end)

local order = check.that("a number above 0", function(value)
  return type(value) == "number" and value > 0
end)

local parameter_source = check.that("a module, a table or a tensor", function(value)
  return type(value) == "table" or core.is_tensor(value)
end)

local function gradients_of(params)
  local gradients = {}
  for _, parameter in ipairs(state.parameters({ parameter_source(params, "the parameters") })) do
    gradients[#gradients + 1] = parameter.grad
  end
  return gradients
end

-- In float32 at least: the norm of half floats may not fit in one.
local function total_norm(gradients, p)
  local norms = lists.map(gradients, function(grad)
    return operands.as_floats(grad):norm({ p = p })
  end)
  return lg.stack(norms):norm({ p = p })
end

local function scale_down(gradients, max, opts)
  local norm = total_norm(gradients, opts.norm_type)
  if opts.error_if_nonfinite then
    core.require(norm:isfinite(), norm, "the norm of the gradients is %s")
  end
  local scale = (max / (norm + 1e-6)):clamp(nil, 1)
  for _, grad in ipairs(gradients) do
    grad:assign(operands.as_floats(grad) * scale)
  end
  return norm
end

local norm_options = options.define({ norm_type = { order, 2 }, error_if_nonfinite = { check.boolean, false } })

---Scales all the gradients by one factor, so that their norm as a single vector is at most `max`. Returns the norm that
---they had.
---```lua
---local w = lg.zeros({ 2 }, { requires_grad = true })
---w.grad = lg.tensor({ 3, 4 })
---optim.clip_grad_norm({ w }, 1), w.grad --> 5, {0.6, 0.8}
---```
---@param params table|luagrad.Tensor a module, any table of parameters, or one parameter
---@param max number
---@param opts? { norm_type: number?, error_if_nonfinite: boolean? } its p is 2 by default, and may be `math.huge`
---@return luagrad.Tensor
function clipping.clip_grad_norm(params, max, opts)
  local gradients, given = gradients_of(params), norm_options(opts)
  limit(max, "the largest norm")
  return #gradients > 0 and native.without_grad(scale_down, gradients, max, given) or lg.zeros({})
end

---Limits each element of the gradients to `-max..max`.
---```lua
---local w = lg.zeros({ 3 }, { requires_grad = true })
---w.grad = lg.tensor({ -3, 0.5, 4 })
---optim.clip_grad_value({ w }, 1)
---w.grad --> {-1, 0.5, 1}
---```
---@param params table|luagrad.Tensor a module, any table of parameters, or one parameter
---@param max number
function clipping.clip_grad_value(params, max)
  limit(max, "the largest value")
  for _, grad in ipairs(gradients_of(params)) do
    grad:assign(grad:detach():clamp(-max, max))
  end
end

return clipping
