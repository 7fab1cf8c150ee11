-- Schedules: plain functions from the number of a step, counting from 1, to its learning rate.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local options = require("luagrad.options")

local schedules = {}

---@alias luagrad.Schedule fun(step: integer): number

local function check_step(step)
  check.positive_count(step, "the step")
end

local function schedule(name, rate_at)
  return errors.named(name, rate_at, check_step)
end

local function along_line(from, to, progress)
  return from * (1 - progress) + to * progress
end

local function along_cosine(from, to, progress)
  return along_line(from, to, (1 - math.cos(math.pi * progress)) / 2)
end

local decay_options = options.define({ warmup = { check.count, 0 }, final = { check.non_negative, 0 } })

local function warm_up_and_decay(curve, peak, steps, opts)
  local given = decay_options(opts)
  check.non_negative(peak, "the peak")
  if check.positive_count(steps, "the number of steps") <= given.warmup then
    errors.raise("a warm-up of %d leaves none of the %d steps", given.warmup, steps)
  end
  return function(step)
    if step <= given.warmup then
      return peak * step / given.warmup
    end
    return curve(peak, given.final, math.min(1, (step - 1 - given.warmup) / (steps - given.warmup)))
  end
end

---A rate that climbs in a line to `peak` over the warm-up, then falls along half a cosine to reach `final` just after
---the last of the steps, and stays there.
---```lua
---local rate = optim.cosine(1, 6, { warmup = 2 })
---rate(1), rate(3), rate(5), rate(7) --> 0.5, 1, 0.5, 0
---```
---@param peak number
---@param steps integer in all, the warm-up included
---@param opts? { warmup: integer?, final: number? } both 0 by default
---@return luagrad.Schedule
function schedules.cosine(peak, steps, opts)
  return schedule("cosine", warm_up_and_decay(along_cosine, peak, steps, opts))
end

---A rate that climbs in a line to `peak` over the warm-up, then falls in a line to reach `final` just after the last of
---the steps, and stays there.
---```lua
---local rate = optim.linear(1, 6, { warmup = 2 })
---rate(1), rate(3), rate(4), rate(7) --> 0.5, 1, 0.75, 0
---```
---@param peak number
---@param steps integer in all, the warm-up included
---@param opts? { warmup: integer?, final: number? } both 0 by default
---@return luagrad.Schedule
function schedules.linear(peak, steps, opts)
  return schedule("linear", warm_up_and_decay(along_line, peak, steps, opts))
end

---A rate that starts at `first`, and is multiplied by `gamma` after each step.
---```lua
---local rate = optim.exponential(1, 0.5)
---rate(1), rate(2), rate(3) --> 1, 0.5, 0.25
---```
---@param first number
---@param gamma number
---@return luagrad.Schedule
function schedules.exponential(first, gamma)
  check.non_negative(first, "the first rate")
  check.non_negative(gamma, "gamma")
  return schedule("exponential", function(step)
    return first * gamma ^ (step - 1)
  end)
end

local drop_options = options.define({ gamma = { check.non_negative, 0.1 } })

---A rate that starts at `first`, and is multiplied by `gamma` after every `period` steps.
---```lua
---local rate = optim.step(1, 2)
---rate(1), rate(2), rate(3), rate(5) --> 1, 1, 0.1, 0.01
---```
---@param first number
---@param period integer
---@param opts? { gamma: number? } 0.1 by default
---@return luagrad.Schedule
function schedules.step(first, period, opts)
  local gamma = drop_options(opts).gamma
  check.non_negative(first, "the first rate")
  check.positive_count(period, "the period")
  return schedule("step", function(step)
    return first * gamma ^ math.floor((step - 1) / period)
  end)
end

---A rate that starts at `first`, and is multiplied by `gamma` after each of the listed steps.
---```lua
---local rate = optim.multi_step(1, { 2, 10 })
---rate(2), rate(3), rate(10), rate(11) --> 1, 0.1, 0.1, 0.01
---```
---@param first number
---@param milestones integer[]
---@param opts? { gamma: number? } 0.1 by default
---@return luagrad.Schedule
function schedules.multi_step(first, milestones, opts)
  local gamma = drop_options(opts).gamma
  check.non_negative(first, "the first rate")
  milestones = lists.map(check.list(milestones, "the milestones"), function(milestone)
    return check.count(milestone, "a milestone")
  end)
  return schedule("multi_step", function(step)
    local rate = first
    for _, milestone in ipairs(milestones) do
      rate = step > milestone and rate * gamma or rate
    end
    return rate
  end)
end

local cycle_options = options.define({
  pct_start = { check.fraction, 0.3 },
  div_factor = { check.positive, 25 },
  final_div_factor = { check.positive, 1e4 },
  anneal_strategy = { check.one_of({ "cos", "linear" }), "cos" },
})

---@class luagrad.OneCycleOptions
---@field pct_start? number the share of the steps that the climb takes; 0.3 by default
---@field div_factor? number the peak over the first rate; 25 by default
---@field final_div_factor? number the first rate over the last; 1e4 by default
---@field anneal_strategy? "cos"|"linear" the curve of both the climb and the fall; "cos" by default

---A rate that climbs from a fraction of `peak` up to it, falls to nearly nothing at the last step, and stays there.
---```lua
---local rate = optim.one_cycle(1, 10)
---rate(1), rate(3), rate(10) --> 0.04, 1, 4e-06
---```
---@param peak number
---@param steps integer
---@param opts? luagrad.OneCycleOptions
---@return luagrad.Schedule
function schedules.one_cycle(peak, steps, opts)
  local given = cycle_options(opts)
  local curve = given.anneal_strategy == "cos" and along_cosine or along_line
  local first = check.non_negative(peak, "the peak") / given.div_factor
  local summit = check.positive_count(steps, "the number of steps") * given.pct_start
  return schedule("one_cycle", function(step)
    if step < summit then
      return curve(first, peak, (step - 1) / (summit - 1))
    end
    return curve(peak, first / given.final_div_factor, step < steps and (step - summit) / (steps - summit) or 1)
  end)
end

return schedules
