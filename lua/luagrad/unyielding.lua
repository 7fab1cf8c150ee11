-- Calls a function while the core has a recording or a checkpoint open, inside which a yield would let other code run.
-- Lua refuses one under a C function, which unlike a coroutine of our own leaves the caller's stack in view of errors.

local errors = require("luagrad.errors")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local unyielding = {}

---As `errors.pcall`, for at most two results.
---@param fn function
---@return boolean ok, any first_result_or_problem, any second_result
function unyielding.pcall(fn, ...)
  local arguments, count, outcome = { ... }, select("#", ...), {}
  local _ = ("."):gsub(".", function()
    outcome = { errors.pcall(fn, unpack(arguments, 1, count)) }
  end)
  return outcome[1], outcome[2], outcome[3]
end

---Raises the problem that `unyielding.pcall` gave, or `complaint` if that was a yield.
---@param complaint string
function unyielding.raise_again(problem, complaint)
  if type(problem) == "string" and problem:find("attempt to yield across", 1, true) then
    errors.raise("%s", complaint)
  end
  error(problem, 0)
end

return unyielding
