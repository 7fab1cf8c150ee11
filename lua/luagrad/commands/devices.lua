-- `luagrad devices`: lists this machine's devices, and says why a kind has none.

local devices = require("luagrad.devices")

local function list(kind)
  local number, name = 1, kind
  while devices.is_name(name) do
    local exists, about = devices.describe(name)
    if exists or number == 1 then
      io.write(("%-8s %s%s\n"):format(name, exists and "" or "none: ", about))
    end
    if not exists then
      return
    end
    number = number + 1
    name = kind .. ":" .. number
  end
end

return function(arguments)
  if #arguments > 0 then
    io.stderr:write("usage: luagrad devices\n")
    return 2
  end
  for _, kind in ipairs(devices.KINDS) do
    list(kind)
  end
  return 0
end
