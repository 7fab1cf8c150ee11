-- Words an error for the REPL: its message, and the user's own functions that it came through.

local errors = require("luagrad.errors")
local show = require("luagrad.repl.show")

local ONE_LINE = 3 -- where the function for an entry of one line ends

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
  return errors.with_callers(text, function(frame)
    return frame.func == entry and frame.lastlinedefined <= ONE_LINE
  end)
end
