-- Loops over lists of tensors, and their gradients. A step is traced once, in a body that the core keeps open for the
-- while. Its backward is another such loop, from the other end, over the gradients of that one step.

local context = require("luagrad.context")
local core = require("luagrad.core")
local custom = require("luagrad.custom")
local dtypes = require("luagrad.dtypes")
local ffi = require("ffi")
local handles = require("luagrad.handles")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local unyielding = require("luagrad.unyielding")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local loop = {}

---One step. It has stand-ins for `carries` and `xs`, and makes `nexts`, `ys` and `terms` from them.
---@class luagrad.Step
---@field body ffi.cdata*
---@field carries luagrad.Tensor[]
---@field xs luagrad.Tensor[]
---@field nexts luagrad.Tensor[]
---@field ys luagrad.Tensor[]
---@field terms luagrad.Tensor[] which are added up over the steps
---@field captured luagrad.Tensor[] through which it reaches the histories of tensors from outside
---@field kept luagrad.Tensor[] values that its backward takes as they were
---@field is_reversed boolean

local function listed_by_core(is_kept)
  local tensors = {}
  while true do
    local t = native.make.lg_body_tensor(is_kept, #tensors) --[[@as any]]
    if t.tensor == nil then
      return tensors
    end
    tensors[#tensors + 1] = t
  end
end

-- Any float carry may come to depend on something that needs a gradient.
local function stand_in(operand, is_carry)
  local t = native.make.lg_body_stand_in(operand, is_carry)
  core.set_requires_grad(t, is_carry and dtypes.is_float(t.dtype) or core.is_tracked(operand))
  return t
end

-- The last carries, all the rows of each of `ys`, and the totals of the terms.
local function recur(step, operands, ys)
  local stand_ins, results = lists.join(step.carries, step.xs), lists.join(step.nexts, ys, step.terms)
  local outs = native.empty_handles(#results)
  local arrays = lists.map({ stand_ins, operands, results }, function(list)
    return native.inputs(list)
  end)
  local how = ffi.new("lg_recurrence", #step.carries, #step.xs, #ys, #step.terms, step.is_reversed, unpack(arrays))
  native.call.lg_recur(native.outputs(outs), how)
  native.adopt_all(outs)
  native.keep_alive({ arrays, stand_ins, operands, results })
  return outs
end

-- A backward pass needs the carries that each step began with, and what is kept. So those are results too.
local function trace_and_recur(step, trace)
  local operands = trace(step)
  step.nexts, step.ys = lists.map(step.nexts, core.copy), lists.map(step.ys, core.copy)
  step.captured = lists.join(step.captured, listed_by_core(false))
  local arguments = lists.join(operands, step.captured)
  if not core.any_is_tracked(arguments) then
    return recur(step, operands, step.ys)
  end
  local results = lists.join(step.nexts, step.ys, step.terms)
  native.call.lg_body_keep(#results, native.inputs(results))
  step.kept = listed_by_core(true)
  return recur(step, operands, lists.join(step.ys, step.carries, step.kept)), arguments
end

local backward_of

---Makes and runs a loop. `trace` fills in the step, and returns the operands for its carries and xs.
---@param earlier luagrad.Step? the step that this one takes gradients of
---@param trace fun(step: luagrad.Step): luagrad.Tensor[]
---@return luagrad.Tensor[] results the last carries, the ys and the totals
local function run(earlier, trace)
  local step = { body = handles.reference(), terms = {}, captured = earlier and earlier.captured or {} }
  step.is_reversed = earlier ~= nil and not earlier.is_reversed
  native.call.lg_body_begin(step.body, earlier and earlier.body)
  local ok, results, arguments = unyielding.pcall(trace_and_recur, step, trace)
  context.C.lg_body_end(context.pointer)
  if not ok then
    unyielding.raise_again(results, "the function cannot yield")
  end
  if arguments and #results > 0 then
    results = custom.attach(arguments, results, backward_of(step))
  end
  return lists.splice(results, #step.nexts + #step.ys + 1, #results - #step.terms, {})
end

-- Gradients

-- One number, whose gradient at each value is that value's seed. Nil if none of those has a history.
local function weighted_total(values, seeds)
  local total
  for i, value in ipairs(values) do
    if seeds[i] and value.requires_grad then
      local term = (value * seeds[i]):sum():cast("float32")
      total = total and total + term or term
    end
  end
  return total
end

-- The carries that have no gradient stay out of it, since zeros would turn an infinite slope into NaN.
local function seed_carries(step, outputs, seeds, gradients, seed_with)
  for i = 1, #step.carries do
    seeds[i] = gradients[i] and seed_with(gradients[i], i)
  end
  while true do
    local total, has_grown = native.with_grad(weighted_total, outputs, seeds), false
    for i, is_reached in ipairs(total and core.reaches(total, step.carries) or {}) do
      if is_reached and not seeds[i] then
        seeds[i], has_grown = seed_with(step.carries[i]:zeros_like(), i), true
      end
    end
    if not has_grown then
      return total
    end
  end
end

-- The forward step's own stand-ins serve again, each now for a row of what it stood for at every step.
local function rows_of_forward(forward, results, arguments)
  local carries, first_stack = #forward.carries, #forward.carries + #forward.ys + 1
  local kept = lists.map(lists.slice(results, first_stack + carries, #results - #forward.terms), core.detach)
  return lists.join(forward.xs, forward.carries, forward.kept),
    lists.join(
      lists.slice(arguments, carries + 1, carries + #forward.xs),
      lists.slice(results, first_stack, first_stack + carries - 1),
      kept
    )
end

local function at_each_step(t, steps)
  return t:unsqueeze(1):expand(lists.join({ steps }, t.shape))
end

local function append(list, item)
  list[#list + 1] = item
  return item
end

-- The gradients of the outputs other than the carries become xs of `step`, with `xs` as their operands.
local function seed_rows(step, xs, forward, outputs, gradients)
  local seeds = {}
  for i = #forward.carries + 1, #outputs do
    if gradients[i] then
      local rows = i > #outputs - #forward.terms and at_each_step(gradients[i], xs[1]:size(1)) or gradients[i]
      seeds[i] = append(step.xs, stand_in(append(xs, rows), false))
    end
  end
  return seeds
end

-- Makes `parts`, one step's gradient for each argument, the results of `step`.
local function hand_on(step, forward, parts, owners)
  for i, argument in ipairs(owners) do
    step.nexts[i] = parts[argument] or forward.carries[argument]:zeros_like()
  end
  for i = #forward.carries + 1, #parts do
    if parts[i] and i <= #forward.carries + #forward.xs then
      append(step.ys, parts[i])
    elseif parts[i] then
      append(step.terms, core.cast(parts[i], dtypes.working(parts[i].dtype)))
    end
    owners[#owners + 1] = parts[i] and i or nil
  end
end

-- Fills in `step` as the backward of `forward`. `owners` gets the argument that each of its results is the gradient of.
local function trace_backward(step, forward, gradients, results, arguments, owners)
  local outputs = lists.join(forward.nexts, forward.ys, forward.carries, forward.kept, forward.terms)
  local firsts, rebound, xs = {}, rows_of_forward(forward, results, arguments)
  step.carries, step.xs, step.nexts, step.ys = {}, rebound, {}, {}
  local seeds = seed_rows(step, xs, forward, outputs, gradients)
  local total = seed_carries(forward, outputs, seeds, gradients, function(first, argument)
    append(owners, argument)
    return append(step.carries, stand_in(append(firsts, first), true))
  end)
  local inputs = lists.join(forward.carries, forward.xs, forward.captured)
  hand_on(step, forward, total and core.grad(total, nil, inputs) or {}, owners)
  return lists.join(firsts, xs)
end

local function backward(forward, gradients, results, arguments)
  local owners, answers = {}, {}
  local found = run(forward, function(step)
    return trace_backward(step, forward, gradients, results, arguments, owners)
  end)
  for i, argument in ipairs(owners) do
    answers[argument] = core.convert(found[i], arguments[argument].dtype)
  end
  return answers
end

---@param forward luagrad.Step
---@return luagrad.Backward
function backward_of(forward)
  return function(gradients, results, arguments, is_kept)
    if is_kept then
      return backward(forward, gradients, results, arguments)
    end
    return native.without_grad(backward, forward, gradients, results, arguments)
  end
end

---Calls `fn` once, and does what it did for each row of `xs`.
---@param fn fun(carries: luagrad.Tensor[], xs: luagrad.Tensor[]): luagrad.Tensor[], luagrad.Tensor[]
---@param carries luagrad.Tensor[]
---@param xs luagrad.Tensor[]
---@return luagrad.Tensor[] carries, luagrad.Tensor[] ys
function loop.run(fn, carries, xs)
  local results = run(nil, function(step)
    step.carries = lists.map(carries, function(carry)
      return stand_in(carry, true)
    end)
    step.xs = lists.map(xs, function(x)
      return stand_in(x, false)
    end)
    step.nexts, step.ys = fn(lists.map(step.carries, core.copy), lists.map(step.xs, core.copy))
    return lists.join(carries, xs)
  end)
  return lists.slice(results, 1, #carries), lists.slice(results, #carries + 1)
end

return loop
