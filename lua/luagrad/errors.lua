-- Raises errors as `train.lua:12: matmul: inner sizes differ`. Both the line and the operation are read off the stack
-- when something fails, so helpers pass no names around and a composed operation answers for its parts.

local code = require("luagrad.code")
local names = require("luagrad.persistent").names

local errors = {}

local ROOT = debug.getinfo(1, "S").source:match("^(.*)errors%.lua$") or "@luagrad/"

-- A prefix alone would mistake a user's `luagrad/examples/x.lua` for one of ours.
local function is_library(source)
  if source:sub(1, #ROOT) ~= ROOT then
    return false
  end
  local path = "luagrad/" .. source:sub(#ROOT + 1)
  local module = path:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  return package.loaded[module] ~= nil
end

---Whether it is a function of the library's own.
---@param fn any
---@return boolean
function errors.is_ours(fn)
  return type(fn) == "function" and is_library(debug.getinfo(fn, "S").source)
end

---Whether an error came from Ctrl-C.
---@param problem any
---@return boolean
function errors.is_interrupt(problem)
  return type(problem) == "string" and problem:find("interrupted!$") ~= nil
end

---The user's nearest line, and the public function that was called from it.
---@return debuginfo? frame, string? name
function errors.caller()
  local name, settled
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Slf")
    if not frame then
      break
    elseif frame.currentline > 0 and not is_library(frame.source) then
      return frame, name
    end
    -- The library calls the user's functions in protected mode, and a tail call may have erased their frames.
    settled = settled or (name and (frame.func == pcall or frame.func == xpcall))
    name = not settled and names[frame.func] or name
  end
  return nil, name
end

local function locate()
  local frame, name = errors.caller()
  return frame and ("%s:%d: "):format(frame.short_src, frame.currentline) or "", name
end

---Puts the name of the running operation before `message`.
---@param message string
---@return string
function errors.attribute(message)
  local _, name = locate()
  return name and name .. ": " .. message or message
end

-- `string.format` takes no bound variable for a number.
local function formatted(format, ...)
  local values, count = { ... }, select("#", ...)
  for i = 1, count do
    values[i] = require("luagrad.sizes").present(values[i])
  end
  return format:format(unpack(values, 1, count))
end

---@param format string
---@param ... any
---@return any never
function errors.raise(format, ...)
  local place, name = locate()
  error(place .. (name and name .. ": " or "") .. formatted(format, ...), 0)
end

local MOST_CALLERS, MOST_LEVELS = 8, 200

---For a message handler: adds a line to `message` for each of the user's functions that it came through.
---@param message string
---@param is_outside fun(frame: debuginfo): boolean says where to stop
---@return string
function errors.with_callers(message, is_outside)
  local lines = {}
  for level = 2, MOST_LEVELS do
    local frame = debug.getinfo(level, "Slf")
    if not frame or is_outside(frame) then
      break
    elseif frame.currentline > 0 and not is_library(frame.source) then
      local place = frame.short_src .. ":" .. frame.currentline
      local is_said = not lines[1] and message:sub(1, #place + 1) == place .. ":"
      lines[#lines + 1] = not is_said and "\n  called from " .. place or nil
    end
  end
  lines[MOST_CALLERS + 1] = lines[MOST_CALLERS + 1] and "\n  ..."
  return message .. table.concat(lines, "", 1, math.min(#lines, MOST_CALLERS + 1))
end

local function is_protected_call(frame)
  return frame.func == xpcall
end

-- An error with no place may be a value that someone will compare.
local function note_callers(problem)
  local has_place = type(problem) == "string" and problem:find("^[^\n]-:%d+: ") and not errors.is_interrupt(problem)
  return has_place and errors.with_callers(problem, is_protected_call) or problem
end

---As `pcall`, for a function of the user's whose error will be raised again. No traceback can show its frames by
---then, so the message lists them.
---@param fn function
---@return boolean ok, any ...
function errors.pcall(fn, ...)
  return xpcall(fn, note_callers, ...)
end

---Writes to the host's log, which is stderr unless luagrad.h set another.
---@param format string
---@param ... any
function errors.warn(format, ...)
  local context = require("luagrad.context")
  context.C.lg_log(context.pointer, locate() .. "warning: " .. format:format(...))
end

local function pass(...)
  return ...
end

local filter

---From now on, each public function gets what `fn` makes of its name and its arguments.
---@param fn fun(name: string, ...): ...
function errors.filter_arguments(fn)
  filter = fn
end

---Wraps a public function so that errors under it carry `name`. The wrapper makes no tail call to it, and so stays on
---the stack whatever `fn` does.
---@generic F: function
---@param name string
---@param fn F
---@param check_first? fun(value: any) vets the first argument
---@return F
function errors.named(name, fn, check_first)
  local function wrapper(...)
    if check_first then
      check_first((...))
    end
    if filter then
      return pass(fn(filter(name, ...)))
    end
    return pass(fn(...))
  end
  names[wrapper] = name
  return wrapper
end

local UNARY_WRAPPER = [[
  local fn, check_first = ...
  return function(argument)
    if check_first then check_first(argument) end
    local result = fn(argument)
    if result ~= nil then return result end
  end
]]

-- Likewise for at most one argument and one result. Without `...`, and with code of its own, LuaJIT compiles it whole.
local function named_for_speed(name, fn, check_first)
  local wrapper = code.run(UNARY_WRAPPER, {}, fn, check_first)
  names[wrapper] = name
  return wrapper
end

-- Those that come with every replay.
local HOT = { item = true, realize = true, synchronize = true }

---The name of a public function, or nil for any other.
---@param fn function
---@return string?
function errors.name_of(fn)
  return names[fn]
end

---Makes a table that names each function as it is defined in it.
---@param check_first? fun(value: any)
---@return table
function errors.namespace(check_first)
  return setmetatable({}, {
    __newindex = function(namespace, name, value)
      local wrap = HOT[name] and not debug.getinfo(value, "u").isvararg and named_for_speed or errors.named
      rawset(namespace, name, type(value) == "function" and wrap(name, value, check_first) or value)
    end,
  })
end

return errors
