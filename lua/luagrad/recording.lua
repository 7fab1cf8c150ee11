-- The Lua side of a recording in progress: the Lua values that it depends on. Code that branches on a field, as Dropout
-- does on its mode, watches it, and the recording is then replayed only while the field has the same value.

local persistent = require("luagrad.persistent")

local recording = {}

---@alias luagrad.Watch { owner: table|function, key: any, value: any, read: fun(): any }

---@return boolean
function recording.is_active()
  return persistent.watches ~= nil
end

function recording.start()
  persistent.watches, persistent.watched = {}, {}
end

---@return luagrad.Watch[]
function recording.stop()
  local watches = persistent.watches
  persistent.watches, persistent.watched = nil, nil
  return watches
end

-- A closure that shares the upvalue reads it in compiled code, where `debug.getupvalue` would not.
local function upvalue_reader(fn, number)
  local shared = nil
  local function read()
    return shared
  end
  debug.upvaluejoin(read, 1, fn, number)
  return read
end

local function field_reader(owner, key)
  return function()
    return rawget(owner, key)
  end
end

---Gives back the values that a recording first saw, so that a second try starts where the first did.
---@param watches luagrad.Watch[]
function recording.rewind(watches)
  for _, watch in ipairs(watches) do
    local set = type(watch.owner) == "function" and debug.setupvalue or rawset
    set(watch.owner --[[@as any]], watch.key, watch.value)
  end
end

---Reads a table's field, or a Lua function's upvalue by its number. If a recording is in progress, it comes to depend
---on the value that it first saw there.
function recording.watch(owner, key)
  local is_upvalue, watches, watched = type(owner) == "function", persistent.watches, persistent.watched
  if watches and not (watched[owner] and watched[owner][key]) then
    watched[owner] = watched[owner] or {}
    watched[owner][key] = true
    local read = (is_upvalue and upvalue_reader or field_reader)(owner, key)
    watches[#watches + 1] = { owner = owner, key = key, value = read(), read = read }
  end
  if is_upvalue then
    return (select(2, debug.getupvalue(owner, key)))
  end
  return rawget(owner, key)
end

return recording
