-- What the sections of run.lua share: the programs that they run, and how they report.
local measure = require("measure")

local driver = { LUAGRAD = arg[-1], PYTHON = os.getenv("PYTHON") or "python3" }
driver.BUILD = driver.LUAGRAD:match("^(.*)/bin/luagrad$") or "build"
driver.ROUNDS = assert(tonumber(os.getenv("ROUNDS") or 3), "ROUNDS has to be a number")

---The output of a program, which has to succeed.
---@param words string[]
---@return string
function driver.run(words)
  return (assert(measure.run(words)))
end

---@param what string
---@param format string
function driver.report(what, format, ...)
  print(("%-44s " .. format):format(what, ...))
  io.stdout:flush()
end

---Whether Python has a package. If not, it says so.
---@param package string
---@return boolean
function driver.has_peer(package)
  local is_there = measure.run({ driver.PYTHON, "-c", "import " .. package }) ~= nil
  if not is_there then
    print(("%s has no %s to compare with: set PYTHON to one that has"):format(driver.PYTHON, package))
  end
  return is_there
end

---How many threads luagrad uses here.
---@return integer
function driver.threads()
  local output =
    driver.run({ "env", "LUAGRAD_DEBUG=1", driver.LUAGRAD, "-e", 'require("luagrad").rand(2):sum():item()' })
  return assert(tonumber(output:match("cpu: (%d+) thread")), "this section is only for the cpu device")
end

---One command line from several lists of words.
---@param ... string[]
---@return string[]
function driver.join(...)
  local words = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #words + 1, words)
  end
  return words
end

---Runs a script that prints as harness.lua does, and keeps each case's best median in `best`, whose list part has
---their names.
---@param words string[]
---@param best? table
---@return table best
function driver.time_cases(words, best)
  best = best or {}
  for name, seconds in driver.run(words):gmatch("(%S+)\t(%S+)\t%S+\n") do
    best[#best + 1] = not best[name] and name or nil
    best[name] = math.min(best[name] or math.huge, tonumber(seconds))
  end
  return best
end

return driver
