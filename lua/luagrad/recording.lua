-- The Lua side of a recording in progress: the Lua values that it depends on. Code that branches on a field, as Dropout
-- does on its mode, watches it, and the recording is then replayed only while the field has the same value.

local persistent = require("luagrad.persistent")

local recording = {}

---@alias luagrad.Watch { owner: table|function, key: any, value: any }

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

---The value now of a table's field, or of a function's upvalue by its number.
function recording.read(owner, key)
  if type(owner) == "function" then
    local _, value = debug.getupvalue(owner, key)
    return value
  end
  return rawget(owner, key)
end

---Gives back the values that a recording first saw, so that a second try starts where the first did.
---@param watches luagrad.Watch[]
function recording.rewind(watches)
  for _, watch in ipairs(watches) do
    local set = type(watch.owner) == "function" and debug.setupvalue or rawset
    set(watch.owner --[[@as any]], watch.key, watch.value)
  end
end

---Reads a field or upvalue. If a recording is in progress, it comes to depend on the value that it first saw there.
function recording.watch(owner, key)
  local value, watches, watched = recording.read(owner, key), persistent.watches, persistent.watched
  if watches then
    watched[owner] = watched[owner] or {}
    if not watched[owner][key] then
      watched[owner][key] = true
      watches[#watches + 1] = { owner = owner, key = key, value = value }
    end
  end
  return value
end

return recording
