-- Schedules: plain functions from the number of a step, counting from 1, to its learning rate.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local options = require("luagrad.options")

local schedules = {}

local cosine_options = options.define({ warmup = { check.count, 0 }, final = { check.non_negative, 0 } })

---A rate that climbs in a line to `peak` over the warm-up, then falls along half a cosine to reach `final` just after
---the last of the steps, and stays there.
---```lua
---local rate = optim.cosine(1, 6, { warmup = 2 })
---rate(1), rate(3), rate(5), rate(7) --> 0.5, 1, 0.5, 0
---```
---@param peak number
---@param steps integer in all, the warm-up included
---@param opts? { warmup: integer?, final: number? } both 0 by default
---@return fun(step: integer): number
function schedules.cosine(peak, steps, opts)
  local given = cosine_options(opts)
  check.non_negative(peak, "the peak")
  if check.positive_count(steps, "the number of steps") <= given.warmup then
    errors.raise("a warm-up of %d leaves none of the %d steps", given.warmup, steps)
  end
  return errors.named("cosine", function(step)
    if check.positive_count(step, "the step") <= given.warmup then
      return peak * step / given.warmup
    end
    local progress = math.min(1, (step - 1 - given.warmup) / (steps - given.warmup))
    return given.final + (peak - given.final) * (1 + math.cos(math.pi * progress)) / 2
  end)
end

return schedules
