-- Finds the native library. Hosts differ in where they can keep one: LÖVE cannot load it from its archive and Neovim
-- does not extend `package.cpath`. So several places are tried, and a failure lists them all.

local ffi = require("ffi")

local library = {}

local FILE = ffi.os == "OSX" and "libluagrad.dylib" or "libluagrad.so"
local PROCESS = "the process itself"

local function executable_path()
  ffi.cdef('long luagrad_readlink(const char *, char *, size_t) asm("readlink");')
  local path = ffi.new("char[4096]")
  local length = tonumber(ffi.C.luagrad_readlink("/proc/self/exe", path, 4096))
  return length > 0 and ffi.string(path, length) or ""
end

local function other_places()
  local places = {}
  local function add(folder, subfolder)
    if folder then
      places[#places + 1] = folder .. (subfolder or "") .. FILE
    end
  end
  add(debug.getinfo(1, "S").source:match("^@(.*/)"))
  for template in package.cpath:gmatch("[^;]+") do
    local folder = template:match("^([^?]*/)%?")
    add(folder, "luagrad/")
    add(folder)
  end
  local love_files = package.loaded["love.filesystem"]
  if love_files then
    add(love_files.getSource(), "/luagrad/")
    add(love_files.getSourceBaseDirectory(), "/")
  end
  add(executable_path():match("^.*/"))
  add("")
  return places
end

-- Looking up every function turns away a library of another version. It also keeps them usable by the finalizers that
-- a closing state runs after the namespace's own.
local function open(place)
  local C = place == PROCESS and ffi.C or ffi.load(place)
  for name in require("luagrad.cdef"):gmatch("[ *](lg_[%w_]+)%(") do
    assert(C[name])
  end
  return C
end

local function first_that_opens(places, failures)
  for _, place in ipairs(places) do
    local ok, result = pcall(open, place)
    if ok then
      return result
    end
    local cause = tostring(result):match("undefined symbol.*") or tostring(result):match("[^:]*$"):sub(2)
    failures[#failures + 1] = ("  %s (%s)"):format(place, cause)
  end
end

-- Stands in for an FFI namespace. A function gets its type from its declaration, and the rest are constants.
local function namespace_of(addresses)
  return setmetatable({}, {
    __index = function(C, name)
      if addresses[name] then
        local result, parameters = require("luagrad.cdef"):match("\n([%w_ ]+[ *]+)" .. name .. "(%b())")
        C[name] = ffi.cast(result .. "(*)" .. parameters, addresses[name])
      else
        C[name] = ffi.C[name]
      end
      return C[name]
    end,
  })
end

---Finds the core's functions, which must already be declared.
---@return any namespace, fun(): ffi.cdata* open_context
function library.load()
  local registered = package.preload["luagrad.embedded"]
  if registered then -- through luagrad.h, along with these modules, which no other copy is sure to match
    local embedded = registered()
    return namespace_of(embedded.addresses), embedded.open
  end
  local override, failures = os.getenv("LUAGRAD_LIBRARY"), {}
  local C
  if override and override ~= "" then
    C = first_that_opens({ override }, failures)
  else
    -- A process that already has the core should not get a second one.
    C = first_that_opens({ PROCESS }, failures) or first_that_opens(other_places(), failures)
  end
  if not C then
    local advice = "luagrad: cannot load %s; set LUAGRAD_LIBRARY to its path. Tried:\n%s"
    error(advice:format(FILE, table.concat(failures, "\n")), 0)
  end
  return C, C.lg_open
end

return library
