-- `make bench`: measures every figure in docs/performance.md, each in a process of its own.
-- usage: luagrad bench/run.lua [SECTION ...], from the project's folder
-- Where $PYTHON (by default python3) has PyTorch, the workloads are also timed on it.
local measure = dofile("bench/measure.lua")

local LUAGRAD, PYTHON = arg[-1], os.getenv("PYTHON") or "python3"
local ROUNDS = 3

local function run(words)
  return (assert(measure.run(words)))
end

local function report(what, format, ...)
  print(("%-44s " .. format):format(what, ...))
end

-- Keeps each workload's best median in `best`, whose list part has their names.
local function time_workloads(best, words)
  for name, seconds in run(words):gmatch("(%S+)\t(%S+)\t%S+\n") do
    best[#best + 1] = not best[name] and name or nil
    best[name] = math.min(best[name] or math.huge, tonumber(seconds))
  end
end

local sections = { "workloads", "startup", "first_step", "demo" }

-- The two sides take turns, so that a noisy spell does not fall on one alone.
function sections.workloads()
  local has_peer, ours, theirs, log_sum = measure.run({ PYTHON, "-c", "import torch" }), {}, {}, 0
  for _ = 1, ROUNDS do
    time_workloads(ours, { LUAGRAD, "bench/workloads.lua" })
    if has_peer then
      time_workloads(theirs, { PYTHON, "tools/peers/workloads.py", "torch" })
    end
  end
  for _, name in ipairs(ours) do
    local ratio = (theirs[name] or ours[name]) / ours[name]
    local beside = has_peer and ("   PyTorch %9.4f ms   %5.2f times its speed"):format(theirs[name] * 1e3, ratio) or ""
    report(name, "%9.4f ms%s", ours[name] * 1e3, beside)
    log_sum = log_sum + math.log(ratio)
  end
  if has_peer then
    report("geometric mean", "%9.2f times PyTorch's speed", math.exp(log_sum / #ours))
  else
    print(("%s has no PyTorch to compare with: set PYTHON to one that has"):format(PYTHON))
  end
end

function sections.startup()
  local times = {}
  for i = 1, 21 do
    times[i] = measure.seconds(function()
      run({ LUAGRAD, "-e", 'print(require("luagrad").tensor({ 1, 2, 3 }):sum())' })
    end)
  end
  report("luagrad -e printing a small sum", "%9.1f ms", measure.median(times) * 1e3)
end

function sections.first_step()
  local cache = run({ "mktemp", "-d" }):gsub("\n$", "")
  for _, state in ipairs({ "cold", "warm" }) do
    local output = run({ "env", "LUAGRAD_CACHE_DIR=" .. cache, LUAGRAD, "bench/workloads.lua", "convnet_step" })
    report(("first convnet_step, %s kernel cache"):format(state), "%9.2f s", output:match("(%S+)\n$"))
  end
  run({ "rm", "-r", cache })
end

function sections.demo()
  local code = 'dofile("examples/fashion_mnist.lua") print(dofile("bench/measure.lua").megabytes("VmHWM"))'
  local start, output = measure.now(), run({ LUAGRAD, "-e", code })
  local accuracy, megabytes = output:match("test accuracy: (%S+)\n(%S+)\n$")
  report("the demo", "%9.1f s, %.0f MB at its peak, %s right", measure.now() - start, megabytes, accuracy)
end

for _, name in ipairs(#arg > 0 and arg or sections) do
  assert(sections[name], "the sections are " .. table.concat(sections, ", "))()
end
