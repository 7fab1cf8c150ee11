-- Releases the tensors that Lua has collected. A finalizer on each would do, but LuaJIT keeps those in one hash table,
-- whose growth stalls a frame for milliseconds, and calls them outside compiled code. So each handle is noted in a small
-- weak list, beside a copy of itself; after a cycle of the collector, the copies of those that have gone are dropped.

local context = require("luagrad.context")
local ffi = require("ffi")
local persistent = require("luagrad.persistent")

if persistent.handles then
  return persistent.handles
end

local handles = {}

local BATCH, MOST_SPARE = 128, 256
local WEAK = { __mode = "v" }

local C, Copies = context.C, ffi.typeof("lg_handle[?]")

---@alias luagrad.Batch { alive: table, copies: any, count: integer }

---@type luagrad.Batch[], luagrad.Batch[], luagrad.Batch[]
local young, ripe, spare = {}, {}, {} -- a cycle has ended since the ripe ones were filled
local canary = setmetatable({ {} }, WEAK)

local function empty_batch()
  return table.remove(spare) or { alive = setmetatable({}, WEAK), copies = Copies(BATCH), count = 0 }
end

local open = empty_batch()

local function close_batch()
  local fresh = empty_batch()
  young[#young + 1], open = open, fresh
end

---Takes charge of a handle that the core has just filled, or left empty.
---@generic T
---@param handle T
---@return T
function handles.adopt(handle)
  if open.count == BATCH then
    close_batch()
  end
  local count = open.count
  open.copies[count], open.alive[count + 1], open.count = handle, handle, count + 1
  return handle
end

local function sweep_batch(batch)
  local alive, copies = batch.alive, batch.copies
  for i = 1, batch.count do
    local survivor = alive[i]
    if survivor then
      alive[i], copies[i - 1].tensor = nil, nil
      handles.adopt(survivor)
    end
  end
  C.lg_drop_all(context.pointer, batch.count, copies)
  batch.count = 0
  spare[#spare + 1] = #spare < MOST_SPARE and batch or nil
end

---Looks through at most so many batches for collected tensors, of which there are none until a cycle ends.
---@param most number
function handles.sweep(most)
  if not canary[1] then
    canary[1] = {}
    close_batch()
    -- The newest go first, since old survivors would only hold up the garbage.
    for _, batch in ipairs(young) do
      ripe[#ripe + 1] = batch
    end
    young = {}
  end
  for _ = 1, math.min(most, #ripe) do
    sweep_batch(table.remove(ripe))
  end
end

---Whether `sweep` has anything to do.
function handles.are_due()
  return not canary[1] or ripe[1] ~= nil
end

-- When the Lua state closes, other finalizers may still come to use a tensor, and must get an error.
ffi.gc(context.pointer, function(pointer)
  context.closed = true
  for _, batches in ipairs({ young, ripe, { open } }) do
    for _, batch in ipairs(batches) do
      C.lg_drop_all(pointer, batch.count, batch.copies)
    end
  end
  C.lg_close(pointer)
end)

persistent.handles = handles

return handles
