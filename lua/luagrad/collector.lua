-- Drives Lua's collector, which sees a tensor as 16 bytes whatever it holds. As native memory grows the collector is
-- stepped in proportion, so that garbage stays a fraction of what is in use without the pause of a full collection.

local context = require("luagrad.context")
local handles = require("luagrad.handles")
local loans = require("luagrad.loans")
local persistent = require("luagrad.persistent")

local collector = {}

local STEP_BYTES = 2 ^ 16 -- growth that is worth a step, which beside a large heap marks about twice as much
local LEAST_ALLOWANCE, MOST_ALLOWANCE = 2 ^ 25, 2 ^ 27
local TIME_SHARE = 1 / 32 -- that stepping should take
local MOST_CREDIT = 2 ^ 27

local C, state = context.C, context.state
local baseline = 0 -- the least held since the last step
local credit = 0 -- what has been freed by hand, and so can be used again without making garbage
local allowance = LEAST_ALLOWANCE -- growth that is worth a whole cycle, however little is held
local lately = { since = C.lg_seconds(), seconds = 0, growth = 0 } -- the steps since the allowance was set

local function held()
  return state.bytes + state.host_bytes
end

local function is_automatic()
  return not persistent.settings or persistent.settings.gc == "auto"
end

---Releases what Lua has collected, or as much of it as so many batches of handles cover.
---@param most_batches? number
function collector.release(most_batches)
  handles.sweep(most_batches or math.huge)
  C.lg_sweep(context.pointer)
  if not handles.are_due() then
    loans.settle()
  end
end

-- A cycle takes as long as a kernel needs to write several megabytes. So more results may wait where they come quickly.
local function adapt(started, growth)
  local now = C.lg_seconds()
  lately.seconds, lately.growth = lately.seconds + now - started, lately.growth + growth
  if lately.growth >= allowance and now > lately.since then
    local wanted = allowance * lately.seconds / (now - lately.since) / TIME_SHARE
    allowance = math.max(LEAST_ALLOWANCE, math.min(wanted, MOST_ALLOWANCE))
    lately.since, lately.seconds, lately.growth = now, 0, 0
  end
end

-- Asking for as many kilobytes as Lua's heap holds takes the collector through at least one cycle.
local function step(growth)
  local started, heap_kilobytes = C.lg_seconds(), collectgarbage("count")
  local cycle_bytes = math.max(allowance, held() / 4, heap_kilobytes * 1024)
  collectgarbage("step", math.ceil(heap_kilobytes * math.min(1, growth / cycle_bytes)))
  if handles.are_due() then
    collector.release(growth / STEP_BYTES)
  end
  adapt(started, growth)
end

---Called before each native call that may allocate.
function collector.keep_pace()
  if handles.are_due() then
    collector.release(1)
  end
  local growth = held() - baseline
  if growth > STEP_BYTES then
    local unpaid = growth - credit
    credit = math.max(0, -unpaid)
    if unpaid > STEP_BYTES and is_automatic() and handles.is_collecting() then
      step(unpaid)
    end
  end
  if growth < 0 or growth > STEP_BYTES then
    baseline = held()
  end
end

---Calls `free(t)`, and lets memory grow by as much as that gives back before the next step.
---@param free fun(t: luagrad.Tensor)
---@param t luagrad.Tensor
function collector.free_by_hand(free, t)
  collector.keep_pace()
  local before = held()
  free(t)
  credit = math.min(MOST_CREDIT, credit + math.max(0, before - held()))
end

---Collects everything, as the last resort when memory has run out.
---@return boolean collected false if the settings forbid it
function collector.collect()
  if not is_automatic() then
    return false
  end
  local was_running = handles.is_collecting()
  pcall(jit.flush) -- compiled code may keep tensors through a closure; LuaJIT refuses this in a finalizer
  collectgarbage()
  collectgarbage() -- for what only the finalizers of the first pass let go
  collector.release()
  if not was_running then
    collectgarbage("stop")
  end
  return true
end

return collector
