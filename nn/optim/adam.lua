-- Adam: each step is a running mean of the gradient, divided by the root of a running mean of its square.

local check = require("luagrad.check")
local optimizer = require("luagrad.optim.optimizer")
local options = require("luagrad.options")

local decay_rate = check.that("at least 0 and less than 1", function(value)
  return type(value) == "number" and value >= 0 and value < 1
end)

local function betas(value, what)
  return check.per_dim(check.table(value, what), 2, "each of the betas", decay_rate)
end

local adam_options = options.define({
  lr = { check.non_negative, 1e-3 },
  betas = { betas, { 0.9, 0.999 } },
  eps = { check.non_negative, 1e-8 },
  weight_decay = { check.non_negative, 0 },
})

local rule = {}

function rule.new_state(parameter)
  return { exp_avg = parameter:zeros_like(), exp_avg_sq = parameter:zeros_like() }
end

-- Both means start at zero, and these factors make up for that.
function rule.scalars(lr, step, opts)
  return { step_size = lr / (1 - opts.betas[1] ^ step), root_scale = (1 - opts.betas[2] ^ step):rsqrt() }
end

function rule.update(parameter, grad, state, scalars, opts)
  local mean = state.exp_avg:assign(state.exp_avg:lerp(grad, 1 - opts.betas[1]))
  local square = state.exp_avg_sq:assign(state.exp_avg_sq:lerp(grad:square(), 1 - opts.betas[2]))
  parameter:assign(parameter - scalars.step_size * mean / (square:sqrt() * scalars.root_scale + opts.eps))
end

---@class luagrad.AdamOptions
---@field lr? number 1e-3 by default
---@field betas? number[] how slowly the two means forget; `{ 0.9, 0.999 }` by default
---@field eps? number 1e-8 by default
---@field weight_decay? number the share of the parameter that is added to its gradient; 0 by default

---Makes an Adam optimizer.
---```lua
---local w = lg.zeros({ 2 }, { requires_grad = true })
---local opt = optim.Adam({ w }, { lr = 0.1 })
---w:matmul(lg.tensor({ 5, -0.01 })):backward()
---opt:step()
---w --> {-0.1, 0.1}
---```
---@param model table a module, any table of parameters, or a list with `luagrad.ParameterGroup`s in it
---@param opts? luagrad.AdamOptions
---@return luagrad.Optimizer
local function Adam(model, opts)
  return optimizer.new(rule, model, adam_options(opts))
end

return Adam
