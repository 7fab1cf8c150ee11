-- What the scripts that time a list of cases share: their command line, their timing and the line that they print.
-- tools/peers/harness.py does the same for the peers.
local measure = require("measure")

local harness = {}

local WARMUP_CALLS, FEWEST_CALLS = 3, 5

---Takes the leading `--name` and `--name=value` words off a command line.
---@param words string[]
---@return table<string, string>
function harness.take_flags(words)
  local flags = {}
  while words[1] and words[1]:find("^%-%-") do
    local name, value = table.remove(words, 1):match("^%-%-([^=]*)=?(.*)$")
    flags[name] = value
  end
  return flags
end

---The names that the patterns match, or all of them if there is no pattern.
---@param names string[]
---@param patterns string[] in which `*` stands for any text
---@return string[]
function harness.choose(names, patterns)
  local chosen = {}
  for _, pattern in ipairs(#patterns > 0 and patterns or { "*" }) do
    local whole, before = "^" .. pattern:gsub("[^%w*]", "%%%0"):gsub("%*", ".*") .. "$", #chosen
    for _, name in ipairs(names) do
      chosen[#chosen + 1] = name:match(whole)
    end
    assert(#chosen > before, ("nothing is named %s: there are %s"):format(pattern, table.concat(names, ", ")))
  end
  return chosen
end

local function median_seconds(run, budget)
  for _ = 2, WARMUP_CALLS do
    run()
  end
  local times, deadline = {}, measure.now() + budget
  while #times < FEWEST_CALLS or measure.now() < deadline do
    times[#times + 1] = measure.seconds(run)
  end
  return measure.median(times)
end

---Prints 'name<TAB>median seconds a call<TAB>seconds for the first call'.
---@param name string
---@param run function
---@param budget? number the seconds to spend on calls; without it, only the first is made
function harness.time(name, run, budget)
  local first = measure.seconds(run)
  print(("%s\t%.6g\t%.3g"):format(name, budget and median_seconds(run, budget) or first, first))
  io.stdout:flush()
end

return harness
