-- Calls into the core: keeps the collector in pace, tells the core whether this coroutine records gradients, and turns
-- a failure into a Lua error.

local collector = require("luagrad.collector")
local context = require("luagrad.context")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local persistent = require("luagrad.persistent")

local native = {}

local C, pointer, state, Handle = context.C, context.pointer, context.state, context.Handle
local OK, FAILED, NO_MEMORY = C.LG_OK, C.LG_FAILED, C.LG_NO_MEMORY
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

---Calls `fn` with the recording of gradients off, for this coroutine alone.
---@param fn function
---@param ... any
---@return any ...
function native.without_grad(fn, ...)
  local thread = this_coroutine()
  local before = without_grad[thread]
  without_grad[thread] = true
  persistent.no_grad_blocks = persistent.no_grad_blocks + 1
  return leave_no_grad(thread, before, pcall(fn, ...))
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

---Calls `fn(context, ...)`.
---@return integer status any but a failure
function native.call(fn, ...)
  collector.keep_pace()
  native.update_grad_mode()
  local status = fn(pointer, ...)
  if status ~= OK then
    if native.may_retry(status) then
      status = fn(pointer, ...)
    end
    if status == FAILED or status == NO_MEMORY then
      native.fail()
    end
  end
  return status
end

---Calls `fn(context, out, ...)` and returns `out`.
---@return luagrad.Tensor
function native.make(fn, ...)
  local out = Handle()
  native.call(fn, out, ...)
  return out
end

---@param count integer
---@return luagrad.Tensor[] handles empty ones, for the core to fill
function native.empty_handles(count)
  local handles = {}
  for i = 1, count do
    handles[i] = Handle()
  end
  return handles
end

local Inputs, Outputs = ffi.typeof("const lg_handle *[?]"), ffi.typeof("lg_handle *[?]")

local function point_to(handles, array)
  for i = 1, #handles do
    array[i - 1] = handles[i]
  end
  return array
end

---An array of pointers to handles for the core to read. It does not keep them alive: see `keep_alive`.
---@param handles luagrad.Tensor[]
---@param array? ffi.cdata* one to fill again
---@return ffi.cdata*
function native.inputs(handles, array)
  return point_to(handles, array or Inputs(#handles))
end

---Likewise, to handles for the core to fill.
---@param handles luagrad.Tensor[]
---@param array? ffi.cdata*
---@return ffi.cdata*
function native.outputs(handles, array)
  return point_to(handles, array or Outputs(#handles))
end

---Counts as a use of its arguments, so that they cannot be collected before this point.
function native.keep_alive(...)
  return ...
end

return native
