-- Packs of kernels, which `luagrad cache pack` makes for a program to ship.

local check = require("luagrad.check")
local context = require("luagrad.context")
local ffi = require("ffi")
local native = require("luagrad.native")

---@class luagrad
local lg = require("luagrad.namespace")

local packs = {}

local SIGNATURE = "luagrad pack "

---Reads a file that starts as a pack does, and none of any other.
---@param path string
---@return string? contents, string? problem
function packs.read(path)
  local file, problem = io.open(path, "rb")
  if not file then
    return nil, problem
  end
  local start, cause = file:read(#SIGNATURE)
  local contents = start == SIGNATURE and start .. (file:read("*a") or "") or nil
  file:close()
  return contents, not contents and ("%s: %s"):format(path, cause or "it is not a pack of kernels") or nil
end

---Calls the core. A failure is an answer here rather than an error, since a program can do without its pack.
---@param name string
---@param ... any
---@return integer? status, string? problem
function packs.try(name, ...)
  native.refuse_if_closed()
  local status = context.C[name](context.pointer, ...)
  if status == context.C.LG_FAILED or status == context.C.LG_NO_MEMORY then
    return nil, ffi.string(context.C.lg_message(context.pointer))
  end
  return status
end

---Takes compiled kernels from a pack, given its path or its contents, so that they need no compiler. Call it before
---any tensor work. It returns the level of processor that it chose, such as `"x86-64-v3"`. If the pack is missing,
---damaged or for other processors, it returns nil and the reason, and everything still runs.
---```lua
---lg.load_kernels("absent.pack") --> nil, "absent.pack: No such file or directory"
---```
---@param pack string
---@return string? level, string? problem
function lg.load_kernels(pack)
  local contents, problem = check.string(pack, "the pack"), nil
  if not pack:find("%z") then -- every pack has a zero byte, and no path does
    contents, problem = packs.read(pack)
  end
  if not contents then
    return nil, problem
  end
  local level = ffi.new("const char *[1]")
  local loaded, cause = packs.try("lg_pack_load", contents, #contents, level)
  if not loaded then
    return nil, cause
  end
  return ffi.string(level[0])
end

return packs
