-- Words an error for the REPL: its message, and the user's own functions that it came through.

local show = require("luagrad.repl.show")

local MOST_FRAMES = 8
local ONE_LINE = 3 -- where the function for an entry of one line ends

local function user_frames(entry, message)
  local frames = {}
  for level = 3, 200 do
    local frame = debug.getinfo(level, "Slf")
    if not frame or frame.func == entry and frame.lastlinedefined <= ONE_LINE then
      break
    elseif frame.currentline > 0 and not frame.source:find("^@luagrad/") then
      local place = frame.short_src .. ":" .. frame.currentline
      local is_said = not frames[1] and message:sub(1, #place + 1) == place .. ":"
      frames[#frames + 1] = not is_said and "\n  called from " .. place or nil
    end
  end
  frames[MOST_FRAMES + 1] = frames[MOST_FRAMES + 1] and "\n  ..."
  return table.concat(frames, "", 1, math.min(#frames, MOST_FRAMES + 1))
end

---Call it from the message handler, while the stack stands.
---@param problem any
---@param entry? function the compiled entry
---@return string
return function(problem, entry)
  local ok, text = true, problem
  if type(problem) ~= "string" then
    ok, text = pcall(show, problem)
  end
  text = ok and text:gsub("^luagrad/[%w_/]+%.lua:%d+: ", "") or "an error that cannot be shown"
  return text .. user_frames(entry, text)
end
