-- Releases the tensors that Lua has collected. A finalizer on each would do, but LuaJIT keeps those in one hash table,
-- whose growth stalls a frame for milliseconds, and calls them outside compiled code. So each handle is noted in a
-- small weak list, beside a copy of itself; after a cycle of the collector, the copies of those that have gone are
-- dropped. LuaJIT may run a finalizer of the user's between any two instructions here, and that may come back in.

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

---Whether Lua's collector is running.
---@return boolean
function handles.is_collecting()
  ---@diagnostic disable-next-line: param-type-mismatch -- LuaJIT 2.1 has this option of Lua 5.2
  return collectgarbage("isrunning") --[[@as boolean]]
end

local is_busy = false -- the lists are being changed
local waiting = {} -- for each thing that a finalizer made meanwhile, the function that lists it

-- The collector rests while a finalizer runs. If it does not, the flag was left by an error, such as Ctrl-C's.
local function is_interrupting()
  return is_busy and not handles.is_collecting()
end

local function enlist(list, item)
  if is_interrupting() then
    waiting[item] = list
  else
    is_busy = true
    list(item)
    is_busy = false
  end
end

local function list_waiting()
  local item, list = next(waiting)
  while item and list do
    waiting[item] = nil
    list(item)
    item, list = next(waiting)
  end
end

local function list_handle(handle)
  if open.count == BATCH then
    close_batch()
  end
  local count = open.count
  open.copies[count], open.alive[count + 1], open.count = handle, handle, count + 1
end

---Takes charge of a handle that the core has just filled, or left empty.
---@generic T
---@param handle T
---@return T
function handles.adopt(handle)
  enlist(list_handle, handle)
  return handle
end

local Cell, Reference = ffi.typeof("lg_reference[1]"), ffi.typeof("lg_reference *")
local cells, reference_to = {}, setmetatable({}, WEAK)

local function list_cell(cell)
  cells[#cells + 1] = cell
end

---An empty reference for the core to fill, which is dropped once Lua has collected it.
---@return ffi.cdata*
function handles.reference()
  local cell = Cell()
  local reference = ffi.cast(Reference, cell)
  reference_to[cell] = reference
  enlist(list_cell, cell)
  return reference
end

---Drops a reference now, and frees what it held.
---@param reference ffi.cdata*
function handles.drop(reference)
  C.lg_drop_reference(reference)
  C.lg_sweep(context.pointer)
end

local function sweep_references()
  for i = #cells, 1, -1 do
    if not reference_to[cells[i]] then
      C.lg_drop_reference(cells[i])
      cells[i] = cells[#cells]
      cells[#cells] = nil
    end
  end
end

local function sweep_batch(batch)
  local alive, copies = batch.alive, batch.copies
  for i = 1, batch.count do
    local survivor = alive[i]
    if survivor then
      alive[i], copies[i - 1].tensor = nil, nil
      list_handle(survivor)
    end
  end
  C.lg_drop_all(context.pointer, batch.count, copies)
  batch.count = 0
  spare[#spare + 1] = #spare < MOST_SPARE and batch or nil
end

---Looks through at most so many batches for collected tensors, of which there are none until a cycle ends.
---@param most number
function handles.sweep(most)
  if is_interrupting() then
    return
  end
  is_busy = true
  if not canary[1] then
    canary[1] = {}
    list_waiting()
    close_batch()
    sweep_references()
    -- The newest go first, since old survivors would only hold up the garbage.
    for i = 1, #young do
      ripe[#ripe + 1], young[i] = young[i], nil
    end
  end
  while most >= 1 and ripe[1] do
    most = most - 1
    sweep_batch(table.remove(ripe))
  end
  is_busy = false
end

---Whether `sweep` has anything to do.
function handles.are_due()
  return not canary[1] or ripe[1] ~= nil
end

local function close()
  context.closed = true
  list_waiting()
  for _, batches in ipairs({ young, ripe, { open } }) do
    for _, batch in ipairs(batches) do
      C.lg_drop_all(context.pointer, batch.count, batch.copies)
    end
  end
  for _, cell in ipairs(cells) do
    C.lg_drop_reference(cell)
  end
  C.lg_close(context.pointer)
end

local newproxy = newproxy

local function finalized_by(finalizer)
  local proxy = newproxy(true)
  getmetatable(proxy).__gc = finalizer
  return proxy
end

-- A closing state runs all its finalizers, in no useful order, and then those that they made. Closing in that second
-- round lets the first use tensors.
handles.closer = finalized_by(function()
  handles.closer = finalized_by(close)
end)

persistent.handles = handles

return handles
