-- Reads files through zlib, which inflates gzipped ones and passes others as they are. It is loaded on first use.

local errors = require("luagrad.errors")
local ffi = require("ffi")

ffi.cdef([[
  void *luagrad_gzopen(const char *, const char *) asm("gzopen");
  int luagrad_gzread(void *, void *, unsigned) asm("gzread");
  const char *luagrad_gzerror(void *, int *) asm("gzerror");
  int luagrad_gzclose(void *) asm("gzclose");
  char *luagrad_strerror(int) asm("strerror");
]])

local gzip = {}

local LIBRARY = ffi.os == "OSX" and "libz.1.dylib" or "libz.so.1"
local MOST_AT_ONCE = 2 ^ 30 -- zlib counts in ints

local zlib

local function load_zlib()
  local ok, library = pcall(ffi.load, LIBRARY)
  return ok and library or errors.raise("cannot load %s: install zlib (on Debian, the package zlib1g)", LIBRARY)
end

local function check_stream(file, path)
  local code = ffi.new("int[1]")
  local message = ffi.string(zlib.luagrad_gzerror(file, code))
  if code[0] ~= 0 then
    errors.raise("%s is truncated or corrupt: %s", path, message:match(".*: (.*)") or message)
  end
end

local function reader(file, path)
  return function(buffer, count)
    local bytes, done = ffi.cast("uint8_t *", buffer), 0
    repeat
      local got = zlib.luagrad_gzread(file, bytes + done, math.min(count - done, MOST_AT_ONCE))
      check_stream(file, path)
      done = done + got
    until got <= 0 or done == count
    return done
  end
end

---Returns `use(read)`, and closes the file whatever happens. `read(buffer, count)` returns how many bytes there were.
---The checksum is tested when the end is reached.
---@param path string
---@param use fun(read: fun(buffer: ffi.cdata*, count: integer): integer): any
---@return any
function gzip.with_file(path, use)
  zlib = zlib or load_zlib()
  local file = zlib.luagrad_gzopen(path, "rb")
  if file == nil then
    errors.raise("cannot open %s: %s", path, ffi.string(ffi.C.luagrad_strerror(ffi.errno())))
  end
  local ok, result = pcall(use, reader(file, path))
  zlib.luagrad_gzclose(file)
  return ok and result or error(result, 0)
end

return gzip
