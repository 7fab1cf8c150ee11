-- What a kernel sees of a tensor. Indexing one loads or stores a tile. A position that its bounds do not keep in range
-- is tested before memory is touched, and unless the buffer is padded, a bad one is noted for the caller to raise.

local bounds = require("luagrad.kernel.bounds")
local check = require("luagrad.check")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local metatable_of = require("luagrad.metatable_of")
local shapes = require("luagrad.shapes")
local tiles = require("luagrad.kernel.tiles")

local buffers = {}

---@class luagrad.Memory
---@field shape integer[]
---@field dtype luagrad.DType
---@field name string for errors
---@field tensor luagrad.Tensor? of an input
---@field id integer? among the kernel's buffers
---@field is_loaded boolean?
---@field is_covered boolean? whether every element is certain to be stored

---@class luagrad.Buffer
---@field shape integer[]
---@field dtype luagrad.DType
---@field device luagrad.Device
---@field ndim integer
---@field size fun(self: luagrad.Buffer, dim: integer): integer
---@field numel fun(self: luagrad.Buffer): integer
---@field padded fun(self: luagrad.Buffer, fill?: number|boolean): luagrad.Buffer
---@field [any] any

-- A buffer is userdata, since `#` of a table would be 0 without a word. Its fields are its environment.
local prototype = newproxy(true)
local meta, methods = getmetatable(prototype), {}

---@type fun(buffer: any): table
local fields_of = debug.getfenv

---@param trace luagrad.KernelTrace
---@param memory luagrad.Memory
---@param fill? number|boolean
---@return luagrad.Buffer
function buffers.new(trace, memory, fill)
  local fields =
    { shape = lists.slice(memory.shape), ndim = #memory.shape, dtype = memory.dtype, device = trace.device }
  local own = { trace = trace, memory = memory, fill = fill, fields = fields }
  return (debug.setfenv(newproxy(prototype), own)) --[[@as any]]
end

---@return luagrad.Memory? memory nil unless the value is a buffer of this kernel
function buffers.memory_of(trace, value)
  local own = metatable_of(value) == meta and fields_of(value)
  return own and own.trace == trace and own.memory or nil
end

local function own_of(buffer)
  return metatable_of(buffer) == meta and fields_of(buffer) or errors.raise("call a buffer's methods with a colon")
end

function methods:padded(fill)
  local own = own_of(self)
  return buffers.new(own.trace, own.memory, check.element(fill or 0, own.memory.dtype, "the padding"))
end

function methods:size(dim)
  local shape = own_of(self).memory.shape
  return shape[check.dim(dim, #shape)]
end

function methods:numel()
  return shapes.count(own_of(self).memory.shape)
end

function meta.__len(buffer)
  return methods.size(buffer, 1)
end

function meta.__describe(buffer)
  return ("a buffer (%s %s), which has to be indexed"):format(buffer.dtype, shapes.format(buffer.shape))
end

for _, event in ipairs({ "__add", "__sub", "__mul", "__div", "__mod", "__pow", "__unm", "__lt", "__le" }) do
  meta[event] = function()
    errors.raise("a buffer has to be indexed before it is computed with: x[i] loads a part, and x[{}] all of it")
  end
end

-- Positions

local function plain_position(own, position, size)
  return own.fill and check.integer(position, "a position") or check.position(position, size, "position")
end

local function positions_of(own, entry, size)
  if tiles.is_tile(entry) then
    return dtypes.is_integer(entry.dtype) and entry
      or errors.raise("a position must be an integer, not %s: use :idiv, or :cast it", entry.dtype)
  elseif type(entry) ~= "table" then
    return tiles.constant(own.trace, plain_position(own, tiles.operand(entry, "a position"), size), "index")
  elseif #check.list(entry, "a range") == 0 then
    return tiles.iota(own.trace, size)
  elseif #entry ~= 2 then
    errors.raise("a range must be {} or { first, last }")
  elseif tiles.is_tile(entry[1]) or tiles.is_tile(entry[2]) then
    errors.raise("the ends of a range must be Lua numbers: for one that moves, add to k.tile(1, size)")
  end
  local first, last = plain_position(own, entry[1], size), plain_position(own, entry[2], size)
  return tiles.iota(own.trace, last - first + 1) + (first - 1)
end

-- The caller raises it from `faults`, where 0 means that all was well, and so what is below 1 is one less.
local function note_if_outside(own, positions, is_inside, dim)
  local trace, memory = own.trace, own.memory
  local line = select(2, pcall(errors.raise, "")):match("^(.-:%d+):") or "an unknown line"
  local message = "position %%s is outside 1..%d in dim %d of %s, at %s"
  table.insert(trace.checks, message:format(memory.shape[dim], dim, memory.name, line))
  local wide = positions:cast("int64")
  local place = tiles.constant(trace, #trace.checks - 1, "index")
  buffers.add_store(
    trace,
    trace.faults,
    positions.shape,
    place,
    wide:lt(1):where(wide - 1, wide),
    is_inside:logical_not()
  )
end

-- As an index, which is small enough to be multiplied by a stride.
local function tamed(trace, positions, size)
  local MARGIN = 4096
  if positions.low < -MARGIN or positions.high > size + MARGIN then
    positions = positions:cast("int64"):maximum(0):minimum(size + 1)
  end
  return tiles.as(trace, positions, "index")
end

local function entries_of(own, key)
  local given, shape = type(key) == "table" and key or { tiles.operand(key, "a position") }, own.memory.shape
  if #check.list(given, "the positions") > #shape then
    errors.raise("%d positions were given for %s, of shape %s", #given, own.memory.name, shapes.format(shape))
  end
  return lists.map(shape, function(size, dim)
    return positions_of(own, type(given[dim]) == "nil" and {} or given[dim], size)
  end)
end

-- The tile's shape is those of the entries, end to end.
local function locate(own, entries)
  local trace, sizes = own.trace, own.memory.shape
  local shape = lists.join(unpack(lists.map(entries, function(entry)
    return entry.shape
  end)))
  local offset, gate, dims = tiles.constant(trace, 0, "index"), nil, 0
  for dim, given in ipairs(entries) do
    local index = tamed(trace, given, sizes[dim])
    if #given.shape > 0 then
      index = tiles.view(index, #shape, lists.range(dims + 1, dims + #given.shape))
    end
    offset, dims = offset * sizes[dim] + (index - 1), dims + #given.shape
    if index.low < 1 or index.high > sizes[dim] then
      local is_inside = index:ge(1):logical_and(index:le(sizes[dim]))
      gate = gate and gate:logical_and(is_inside) or is_inside
      if not own.fill and not bounds.is_within(given, sizes[dim], trace.block) then
        local wide = given:cast("int64")
        note_if_outside(own, given, wide:ge(1):logical_and(wide:le(sizes[dim])), dim)
      end
    end
  end
  return shape, tiles.as(trace, offset, "index"), gate
end

-- Loads and stores

function meta.__index(buffer, key)
  local own = fields_of(buffer)
  if type(key) == "string" then
    return own.fields[key] or methods[key] or errors.raise("a buffer has no %s: index it to get a tile", key)
  end
  local trace, memory = own.trace, own.memory
  local shape, offset, gate = locate(own, entries_of(own, key))
  memory.is_loaded = true
  local loaded = tiles.new(trace, {
    op = "load",
    type = dtypes.working(memory.dtype),
    shape = shape,
    operands = { offset, gate },
    memory = memory,
    is_stored = not memory.tensor, -- a later store could change it
  })
  return gate and own.fill and gate:where(loaded, tiles.constant(trace, own.fill, loaded.type)) or loaded
end

---@param gate luagrad.Tile? which elements are stored
function buffers.add_store(trace, memory, shape, offset, value, gate)
  local store = { op = "store", memory = memory, shape = shape, offset = offset, value = value, gate = gate }
  for _, tile in ipairs({ offset, value, gate }) do
    tiles.use(trace, tile)
    store.varies = store.varies or tile.varies
  end
  table.insert(tiles.open_block(trace), store)
end

-- Whether the tasks between them store every element, in which case it need not be zeroed first.
local function covers(trace, memory, entries)
  local seen = {}
  for dim, entry in ipairs(entries) do
    local by = entry.op == "iota" and entry or entry.spread_by
    if not by or seen[by] or entry.high < memory.shape[dim] then
      return false
    end
    seen[by] = true
  end
  return trace.block.depth == 0
end

function meta.__newindex(buffer, key, value)
  local own = fields_of(buffer)
  local trace, memory = own.trace, own.memory
  if memory.tensor then
    errors.raise("cannot store to %s: a kernel writes only to what k.output has made", memory.name)
  end
  trace.has_stores, trace.has_loose_stores = true, trace.has_loose_stores or not trace.is_in_task
  local entries = entries_of(own, key)
  local shape, offset, gate = locate(own, entries)
  value = tiles.as(trace, tiles.operand(value, "what is stored"), memory.dtype)
  tiles.check_fit(value, shape, "what is stored")
  buffers.add_store(trace, memory, shape, offset, value, gate)
  memory.is_covered = memory.is_covered or not memory.is_loaded and covers(trace, memory, entries)
end

return buffers
