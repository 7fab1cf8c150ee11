-- One recording of a function: making it, asking whether it suits a call, and replaying it. The core answers for the
-- tensors; this file answers for the Lua values, which are the layout of the arguments and the watched fields.

local context = require("luagrad.context")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local handles = require("luagrad.handles")
local native = require("luagrad.native")
local recording = require("luagrad.recording")
local shortcut = require("luagrad.jit.shortcut")
local tree = require("luagrad.jit.tree")
local unyielding = require("luagrad.unyielding")

local trace = {}

local C = context.C
local MISMATCH, ALIASED = C.LG_MISMATCH, C.LG_ALIASED
local MOST_TRIES = 32

---@class luagrad.Trace
---@field reference ffi.cdata*
---@field watches luagrad.Watch[]
---@field arguments luagrad.Layout
---@field results luagrad.Layout
---@field result_count integer tensors among the results
---@field pointers? { inputs: ffi.cdata*, outputs: ffi.cdata* } arrays to fill again
---@field shortcut function?

-- Makes the recording in progress depend on the upvalues of `fn`, or of its `__call`.
local function watch_upvalues(fn)
  fn = type(fn) == "function" and fn or getmetatable(fn).__call
  if type(fn) == "function" and debug.getinfo(fn, "S").what ~= "C" then
    for number = 1, debug.getinfo(fn, "u").nups do
      recording.watch(fn, number)
    end
  end
end

-- A tensor from inside a recording is of no use outside, so such an upvalue gets its old value back.
local function restore_rebound_upvalues(watches)
  local name
  for _, watch in ipairs(watches) do
    local value = watch.read()
    if type(watch.owner) == "function" and core.is_tensor(value) and not rawequal(value, watch.value) then
      name = debug.setupvalue(watch.owner --[[@as function]], watch.key, watch.value)
    end
  end
  return name
end

local function pack(...)
  return { ... }, select("#", ...)
end

---Calls `fn` as a part of the recording in progress. As after a replay, its results share nothing with other tensors.
---@return any ...
function trace.inline(fn, ...)
  watch_upvalues(fn)
  local layout, results = tree.flatten(pack(fn(...)))
  local copies = lists.map(results, function(result)
    return core.cast(result, core.dtype(result))
  end)
  return unpack(tree.build(layout, copies), 1, layout.count)
end

local function declare_argument(tensor)
  return native.make.lg_record_argument(tensor)
end

local function run(fn, layout, tensors)
  watch_upvalues(fn)
  local stand_ins = lists.map(tensors, declare_argument)
  local arguments = tree.build(layout, stand_ins)
  local result_layout, results = tree.flatten(pack(fn(unpack(arguments, 1, layout.count))))
  local _, afterwards = tree.flatten(arguments, layout.count)
  for i = 1, #afterwards do
    if not rawequal(afterwards[i], stand_ins[i]) then
      errors.raise("jit: the function stores a tensor in a table argument, which is not replayed: use :assign")
    end
  end
  return result_layout, results
end

local function finish(layout, result_layout, results, watches, defer)
  local reference = handles.reference()
  local status = C.lg_record_end(context.pointer, reference, #results, native.inputs(results), defer)
  return status,
    {
      reference = reference,
      watches = watches,
      arguments = layout,
      results = result_layout,
      result_count = #results,
    }
end

-- An argument may turn out to be a tensor that `fn` also reaches by itself, which only another try knows from the
-- start. Until then, what `fn` does is not to be trusted, its errors included.
local function try_recording(fn, layout, tensors, tries, defer)
  local may_retry = tries < MOST_TRIES
  native.call.lg_record_begin()
  recording.start()
  local ok, outcome, results = unyielding.pcall(run, fn, layout, tensors)
  local watches = recording.stop()
  local rebound = restore_rebound_upvalues(watches)
  if ok and rebound then
    C.lg_record_cancel(context.pointer)
    errors.raise("jit: the function rebinds its upvalue '%s' to a tensor, which is not replayed: use :assign", rebound)
  elseif ok then
    local status, recorded = finish(layout, outcome, results, watches, defer)
    if status == C.LG_OK then
      return recorded
    elseif not (may_retry and (status == ALIASED or tries == 1 and native.may_retry(status))) then
      native.fail()
    end
  elseif C.lg_record_abandon(context.pointer) ~= ALIASED or not may_retry then
    unyielding.raise_again(outcome, "jit: the function cannot yield")
  end
  recording.rewind(watches)
end

---Records `fn` for these arguments. Nothing runs, and no tensor changes.
---@param defer? boolean whether to leave the compiling to the first job or replay
---@return luagrad.Trace
function trace.record(fn, layout, tensors, defer)
  local recorded, tries = nil, 0
  while not recorded do
    tries = tries + 1
    recorded = try_recording(fn, layout, tensors, tries, defer or false)
  end
  recorded.shortcut = shortcut.for_trace(recorded)
  return recorded
end

---Compiles a recording that was left for later, if nothing has yet.
---@param recorded luagrad.Trace
function trace.compile(recorded)
  native.call.lg_replay_compile(recorded.reference)
end

---The first watched value that has changed since the recording, if any.
---@param recorded luagrad.Trace
---@return luagrad.Watch?
function trace.changed_watch(recorded)
  local watches = recorded.watches
  for i = 1, #watches do
    local watch = watches[i]
    if not tree.same(watch.read(), watch.value) then
      return watch
    end
  end
end

local function suits_lua_values(recorded, layout)
  return not tree.first_difference(recorded.arguments, layout) and not trace.changed_watch(recorded)
end

---Whether `replay` would run.
---@param recorded luagrad.Trace
function trace.suits(recorded, layout, tensors)
  native.update_grad_mode()
  local inputs = native.inputs(tensors)
  native.refuse_if_closed()
  return suits_lua_values(recorded, layout) and C.lg_replay_fits(context.pointer, recorded.reference, inputs)
end

-- A replay takes the arrays of pointers away while it runs, since a finalizer may start another.
local function replay(recorded, tensors)
  local results, pointers = native.empty_handles(recorded.result_count), recorded.pointers or {}
  recorded.pointers = nil
  pointers.inputs, pointers.outputs = native.inputs(tensors, pointers.inputs), native.outputs(results, pointers.outputs)
  local status = native.call.lg_replay(recorded.reference, pointers.inputs, pointers.outputs)
  recorded.pointers = pointers
  native.adopt_all(results)
  native.keep_alive(tensors)
  return status ~= MISMATCH and tree.build(recorded.results, results) or nil
end

---Runs the recording, if it suits the call.
---@param recorded luagrad.Trace
---@return any[]? results
function trace.replay(recorded, layout, tensors)
  return suits_lua_values(recorded, layout) and replay(recorded, tensors) or nil
end

---Runs a recording for the call that made it, whose function may since have changed what is watched.
---@param recorded luagrad.Trace
---@return any[] results
function trace.replay_at_once(recorded, tensors)
  return replay(recorded, tensors) or errors.raise("jit: the recording does not fit the call that made it")
end

return trace
