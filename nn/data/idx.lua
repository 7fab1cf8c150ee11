-- Reads IDX files of bytes, as MNIST and its kin come in: two zeros, a type code, the number of dims, each size in four
-- big-endian bytes, and then the elements in row-major order.

local core = require("luagrad.core")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local gzip = require("luagrad.data.gzip")
local settings = require("luagrad.settings")
local shapes = require("luagrad.shapes")

ffi.cdef([[
  void *luagrad_malloc(size_t) asm("malloc");
  void luagrad_free(void *) asm("free");
]])

local idx = {}

local UNSIGNED_BYTES = 8

local function read_word(read, path)
  local bytes = ffi.new("uint8_t[4]")
  if read(bytes, 4) < 4 then
    errors.raise("%s is truncated: it ends within its header", path)
  end
  return ((bytes[0] * 256 + bytes[1]) * 256 + bytes[2]) * 256 + bytes[3]
end

local function read_shape(read, path, ndim)
  if read_word(read, path) ~= UNSIGNED_BYTES * 256 + ndim then
    errors.raise("%s is corrupt, or not an IDX file of bytes with %d dim(s)", path, ndim)
  end
  local shape = {}
  for dim = 1, ndim do
    shape[dim] = read_word(read, path)
  end
  return shape
end

-- The buffer is not on Lua's heap, so that it can go as soon as the tensor has its copy.
local function read_elements(read, path, shape)
  local count = shapes.count(shape)
  local buffer = ffi.C.luagrad_malloc(math.min(count + 1, 2 ^ 62)) --[[@as any]]
  if buffer == nil then
    errors.raise("%s is corrupt, or too large for memory: its header says %s", path, shapes.format(shape))
  end
  ffi.gc(buffer, ffi.C.luagrad_free)
  local got = read(buffer, count + 1)
  if got < count then
    errors.raise("%s is truncated: it has %d of the %d bytes of %s", path, got, count, shapes.format(shape))
  elseif got > count then
    errors.raise("%s is corrupt: it goes on after the %d bytes of %s", path, count, shapes.format(shape))
  end
  local t = core.from_host(buffer, shape, "uint8", settings.default_device())
  ffi.C.luagrad_free(ffi.gc(buffer, nil --[[@as any]]))
  return t
end

---The uint8 tensor in a plain or gzipped file, which must have `ndim` dims.
---@param path string
---@param ndim integer
---@return luagrad.Tensor
function idx.read(path, ndim)
  return gzip.with_file(path, function(read)
    return read_elements(read, path, read_shape(read, path, ndim))
  end)
end

return idx
