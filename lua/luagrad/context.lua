-- Opens the one native context of this Lua state, and gives its handles their metatypes. A Tensor is an `lg_handle`.

local ffi = require("ffi")
local persistent = require("luagrad.persistent")

local EVENTS = [[
__index __newindex __len __ipairs __tostring __concat __eq __lt __le __add __sub __mul __div __mod __pow __unm]]

-- A metatype cannot be replaced, so it only forwards to a table that a reload can fill again.
local function tensor_metatable()
  local metatable, metamethods = {}, persistent.metamethods
  for event in EVENTS:gmatch("%S+") do
    metatable[event] = function(a, b, c)
      return metamethods[event](a, b, c)
    end
  end
  return metatable
end

local function open()
  if not persistent.declared then
    ffi.cdef((require("luagrad.cdef")))
    persistent.declared = true
  end
  local C, open_context = require("luagrad.library").load()
  local pointer = open_context()
  if pointer == nil then
    error("luagrad: out of memory", 0)
  end
  local executable = package.loaded["luagrad.executable"]
  if executable then
    executable.watch(pointer)
  end
  return {
    C = C,
    pointer = pointer, -- handles.lua closes it
    state = C.lg_state_of(pointer),
    Handle = ffi.metatype("lg_handle", tensor_metatable()),
  }
end

persistent.context = persistent.context or open()

---@type { C: any, pointer: any, state: any, Handle: any, closed: boolean? }
local context = persistent.context

return context
