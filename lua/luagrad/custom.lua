-- Backwards that are written in Lua. The tape keeps the tensors of each call and a number, and this keeps the function
-- of that number for as long as the tape needs it.

local check = require("luagrad.check")
local context = require("luagrad.context")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local handles = require("luagrad.handles")
local lists = require("luagrad.lists")
local loans = require("luagrad.loans")
local native = require("luagrad.native")
local persistent = require("luagrad.persistent")
local shapes = require("luagrad.shapes")
local trace = require("luagrad.jit.trace")
local unyielding = require("luagrad.unyielding")

local custom = {}

persistent.backwards = persistent.backwards or setmetatable({ count = 0 }, { __mode = "v" })
local backwards = persistent.backwards

---A result that nothing has used has the gradient false. `is_kept` says whether the pass keeps the answers' histories.
---@alias luagrad.Backward fun(gradients: table, results: table, arguments: table, is_kept: boolean): table

---The values of `results`, with a history that leads to `arguments` through `backward`. That returns each argument's
---gradient or nil. It must not capture the results, which would then never be freed.
---@param arguments luagrad.Tensor[]
---@param results luagrad.Tensor[]
---@param backward luagrad.Backward
---@return luagrad.Tensor[]
function custom.attach(arguments, results, backward)
  local number, loan = backwards.count + 1, handles.reference()
  local tensors, outs = lists.join(arguments, results), native.empty_handles(#results)
  local entry = { backward = backward, arguments = #arguments, results = #results }
  backwards.count, backwards[number] = number, entry
  native.call.lg_with_backward(native.outputs(outs), loan, number, #tensors, native.inputs(tensors), #arguments)
  native.adopt_all(outs)
  native.keep_alive(tensors)
  loans.keep(loan, entry)
  return outs
end

local function answer(pause, is_kept)
  local entry = backwards[context.C.lg_question_number(pause)]
  local count = entry.results
  local given = native.empty_handles(2 * count + entry.arguments) --[[@as any[] ]]
  native.call.lg_question_read(native.outputs(given), pause)
  native.adopt_all(given)
  local results = lists.slice(given, count + 1, 2 * count)
  local gradients = {}
  for i = 1, count do
    gradients[i] = given[i].tensor ~= nil and given[i]
  end
  local answers = entry.backward(gradients, results, lists.slice(given, 2 * count + 1), is_kept)
  for i = 1, entry.arguments do
    if answers[i] then
      native.call.lg_question_answer(pause, i - 1, answers[i])
    end
  end
end

---Runs the backward that a pass has paused for.
---@param pause ffi.cdata*
---@param is_kept boolean
function custom.answer(pause, is_kept)
  local was_mapped = context.C.lg_question_swap_vmaps(context.pointer, pause)
  local ok, problem = (was_mapped and unyielding.pcall or errors.pcall)(answer, pause, is_kept)
  if was_mapped then
    context.C.lg_question_swap_vmaps(context.pointer, pause)
  end
  if not ok then
    handles.drop(pause)
    unyielding.raise_again(problem, "the backward cannot yield here")
  end
end

local function check_gradient(gradient, argument, position)
  local what = ("the gradient that the backward returned for argument %d"):format(position)
  if not core.is_tensor(argument) then
    errors.raise("%s must be nil, since that is not a tensor", what)
  end
  check.shaped(gradient, argument.shape, what)
  for _, key in ipairs({ "dtype", "device" }) do
    if gradient[key] ~= argument[key] then
      errors.raise("%s must have the %s %s, not %s", what, key, argument[key], gradient[key])
    end
  end
end

-- `plain` has the call's arguments, without the tensors that were at `positions`.
local function backward_of_call(backward, plain, positions)
  return function(gradients, results, tensors)
    local arguments = { unpack(plain, 1, plain.count) }
    for i, position in ipairs(positions) do
      arguments[position] = tensors[i]
    end
    for i, result in ipairs(results) do
      gradients[i] = gradients[i] or result:zeros_like()
    end
    local gradient, result = #results > 1 and gradients or gradients[1], #results > 1 and results or results[1]
    local returned, last =
      lists.pack(backward(gradient, result, unpack(arguments, 1, plain.count))), positions[#positions]
    if returned.count < last or returned.count > plain.count then
      errors.raise(
        "the backward must return a gradient or nil for each of %d argument(s), not %d",
        last,
        returned.count
      )
    end
    for position = 1, returned.count do
      if type(returned[position]) ~= "nil" then
        check_gradient(returned[position], arguments[position], position)
      end
    end
    local answers = {}
    for i, position in ipairs(positions) do
      answers[i] = returned[position]
    end
    return answers
  end
end

local function check_results(results)
  if results.count == 0 then
    errors.raise("the forward function must return at least one tensor")
  end
  for i = 1, results.count do
    if core.is_tracked(check.tensor(results[i], ("result %d of the forward function"):format(i))) then
      errors.raise(
        "result %d, of shape %s, depends on a tensor that needs a gradient and is not itself an argument: "
          .. "pass it as one, or detach it",
        i,
        shapes.format(results[i].shape)
      )
    end
  end
  return results
end

-- When a tensor that has a history was last written to. A leaf's writes never have a gradient.
local function last_write(t)
  local info = core.is_tracked(t) and core.describe(t)
  return info and not info.was_leaf and info.written
end

---One call of a function that `lg.custom_grad` has made. `forward` sees no histories, so a result that has one even so
---has found a tensor to which `backward` could give nothing.
function custom.call(forward, backward, ...)
  trace.watch_upvalues(forward)
  trace.watch_upvalues(backward)
  local arguments, plain, positions, is_tracked = lists.pack(...), lists.pack(...), {}, false
  for i = 1, arguments.count do
    if core.is_tensor(arguments[i]) then
      positions[#positions + 1], plain[i] = i, nil
      is_tracked = is_tracked or core.is_tracked(arguments[i])
    end
  end
  local before, writes = {}, {} -- as they are now, since `forward` may write to them
  for i, position in ipairs(is_tracked and positions or {}) do
    local t = arguments[position]
    writes[position] = last_write(t) or nil
    before[i], arguments[position] = t:clone(), core.is_tracked(t) and t:detach() or t
  end
  local results = check_results(lists.pack(forward(unpack(arguments, 1, arguments.count))))
  for position, written in pairs(writes) do
    if core.describe(arguments[position]).written ~= written then
      errors.raise(
        "the forward function writes to argument %d, whose gradient would miss that: clone it first",
        position
      )
    end
  end
  return unpack(is_tracked and custom.attach(before, results, backward_of_call(backward, plain, positions)) or results)
end

return custom
