-- Calls into the core: keeps the collector in pace, tells the core whether this coroutine records gradients, and turns
-- a failure into a Lua error.

local code = require("luagrad.code")
local collector = require("luagrad.collector")
local context = require("luagrad.context")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local handles = require("luagrad.handles")
local persistent = require("luagrad.persistent")

local native = {}

local C, pointer, state, Handle = context.C, context.pointer, context.state, context.Handle
local FAILED, NO_MEMORY = C.LG_FAILED, C.LG_NO_MEMORY
local without_grad = persistent.without_grad

local function this_coroutine()
  return coroutine.running() or "main"
end

---Brings the core's flag in line with the running coroutine.
function native.update_grad_mode()
  state.no_grad = persistent.no_grad_blocks > 0 and without_grad[this_coroutine()] == true
end

local function leave_no_grad(thread, before, ok, ...)
  without_grad[thread] = before
  persistent.no_grad_blocks = persistent.no_grad_blocks - 1
  if not ok then
    error((...), 0)
  end
  return ...
end

local function in_grad_mode(is_off, fn, ...)
  local thread = this_coroutine()
  local before = without_grad[thread]
  without_grad[thread] = is_off
  persistent.no_grad_blocks = persistent.no_grad_blocks + 1
  return leave_no_grad(thread, before, errors.pcall(fn, ...))
end

---Calls `fn` with the recording of gradients off, for this coroutine alone.
---@param fn function
---@param ... any
---@return any ...
function native.without_grad(fn, ...)
  return in_grad_mode(true, fn, ...)
end

---Likewise, with it on.
---@param fn function
---@param ... any
---@return any ...
function native.with_grad(fn, ...)
  return in_grad_mode(nil, fn, ...)
end

---Raises the core's message.
---@return any never
function native.fail()
  errors.raise("%s", ffi.string(C.lg_message(pointer)))
end

---Whether a call that returned `status` deserves another try, now that garbage has been collected.
function native.may_retry(status)
  return status == NO_MEMORY and collector.collect()
end

function native.refuse_if_closed()
  if context.closed then
    errors.raise("luagrad has been closed along with its Lua state")
  end
end

---Raises a pending Ctrl-C, for a loop in Lua that spends its time in another library.
function native.stop_if_interrupted()
  if C.lg_interrupt(pointer, false) then
    errors.raise("interrupted!")
  end
end

local before_call

---From now on, `fn` runs before each call into the core that can fail. It must make none itself.
---@param fn function?
function native.before_each_call(fn)
  before_call = fn
end

---For a call that makes tensors or plans, but not through `native.call`.
function native.announce_call()
  if before_call then
    before_call()
  end
end

local function prepare()
  native.refuse_if_closed()
  collector.keep_pace()
  native.update_grad_mode()
  native.announce_call()
end

local function recover(status, fn, ...)
  if native.may_retry(status) then
    status = fn(pointer, ...)
  end
  if status == FAILED or status == NO_MEMORY then
    native.fail()
  end
  return status
end

-- LuaJIT cannot start compiling at a function that takes `...`, and an FFI call that it has not compiled takes ten
-- times as long. So each function of the core gets a wrapper of its own, written out with its exact parameters.
local WRAPPER = [[
  local fn, pointer, prepare, recover, Handle, adopt = ...
  local function call(ALL)
    prepare()
    local status = fn(pointer COMMA ALL)
    return status == 0 and status or recover(status, fn COMMA ALL)
  end
  return call, function(REST)
    local a1 = Handle()
    call(ALL)
    return adopt(a1)
  end
]]

local function wrap(name)
  local _, count = require("luagrad.cdef"):match(" " .. name .. "(%b())"):gsub(",", "")
  local words = { ALL = code.each("a#", 1, count), REST = code.each("a#", 2, count), COMMA = count > 0 and "," or "" }
  return code.run(WRAPPER, words, C[name], pointer, prepare, recover, Handle, handles.adopt)
end

local function wrappers(which)
  return setmetatable({}, {
    __index = function(made, name)
      made[name] = select(which, wrap(name))
      return made[name]
    end,
  })
end

---`call.lg_x(...)` calls `lg_x(context, ...)`, and returns any status but a failure.
---@type table<string, fun(...): integer>
native.call = wrappers(1)

---`make.lg_x(...)` calls `lg_x(context, out, ...)`, and returns `out`.
---@type table<string, fun(...): luagrad.Tensor>
native.make = wrappers(2)

---@param count integer
---@return luagrad.Tensor[] handles empty ones, for the core to fill and `adopt_all` to follow
function native.empty_handles(count)
  local list = {}
  for i = 1, count do
    list[i] = Handle()
  end
  return list
end

---@param list luagrad.Tensor[]
function native.adopt_all(list)
  for i = 1, #list do
    handles.adopt(list[i])
  end
end

local Inputs, Outputs = ffi.typeof("const lg_handle *[?]"), ffi.typeof("lg_handle *[?]")

local function point_to(list, array)
  for i = 1, #list do
    array[i - 1] = list[i]
  end
  return array
end

---An array of pointers to handles for the core to read. It does not keep them alive: see `keep_alive`.
---@param list luagrad.Tensor[]
---@param array? ffi.cdata* one to fill again
---@return ffi.cdata*
function native.inputs(list, array)
  return point_to(list, array or Inputs(#list))
end

---Likewise, to handles for the core to fill.
---@param list luagrad.Tensor[]
---@param array? ffi.cdata*
---@return ffi.cdata*
function native.outputs(list, array)
  return point_to(list, array or Outputs(#list))
end

---Counts as a use of its argument, so that it cannot be collected before this point.
function native.keep_alive(value)
  return value
end

return native
