-- `make bench`: measures every figure in docs/performance.md, each in a process of its own.
-- usage: luagrad bench/run.lua [SECTION ...], from the project's folder
-- Where $PYTHON (by default python3) has PyTorch, the workloads are also timed on it.
local measure = dofile("bench/measure.lua")

local LUAGRAD, PYTHON = arg[-1], os.getenv("PYTHON") or "python3"
local BUILD = LUAGRAD:match("^(.*)/bin/luagrad$") or "build"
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

local sections = {
  "workloads",
  "without_jit",
  "latency",
  "allocations",
  "startup",
  "footprint",
  "first_step",
  "demo",
  "steady_memory",
  "scheduling",
  "opencl",
}

-- The two sides take turns, so that a noisy spell does not fall on one alone.
local function compare(our_arguments, their_arguments, suffix, variable)
  variable = variable or "LUAGRAD_TF32=0"
  local has_peer, ours, theirs, log_sum = measure.run({ PYTHON, "-c", "import torch" }), {}, {}, 0
  for _ = 1, ROUNDS do
    time_workloads(ours, { "env", variable, LUAGRAD, "bench/workloads.lua", unpack(our_arguments) })
    if has_peer then
      time_workloads(theirs, { "env", variable, PYTHON, "tools/peers/workloads.py", "torch", unpack(their_arguments) })
    end
  end
  for _, name in ipairs(ours) do
    local ratio = (theirs[name] or ours[name]) / ours[name]
    local beside = has_peer and ("   PyTorch %9.4f ms   %5.2f times its speed"):format(theirs[name] * 1e3, ratio) or ""
    report(name .. suffix, "%9.4f ms%s", ours[name] * 1e3, beside)
    log_sum = log_sum + math.log(ratio)
  end
  return has_peer and math.exp(log_sum / #ours)
end

function sections.workloads()
  local mean = compare({}, {}, "")
  if mean then
    report("geometric mean", "%9.2f times PyTorch's speed", mean)
  else
    print(("%s has no PyTorch to compare with: set PYTHON to one that has"):format(PYTHON))
  end
end

-- One round, since tinygrad takes minutes over it.
function sections.opencl()
  local function on_cl(...)
    return { "env", "LUAGRAD_DEVICE=cl", ... }
  end
  if not measure.run(on_cl(LUAGRAD, "-e", 'require("luagrad").ones(1):item()')) then
    return print("there is no OpenCL device")
  end
  local ours, peers = {}, { tinygrad = {}, CLBlast = {} }
  time_workloads(ours, on_cl(LUAGRAD, "bench/workloads.lua"))
  if measure.run({ PYTHON, "-c", "import tinygrad" }) then
    time_workloads(peers.tinygrad, on_cl(PYTHON, "tools/peers/workloads.py", "tinygrad"))
  end
  if pcall(require("ffi").load, "libclblast.so.1") then
    time_workloads(peers.CLBlast, { LUAGRAD, "bench/clblast.lua" })
  end
  for _, name in ipairs(ours) do
    local beside = ""
    for _, peer in ipairs({ "tinygrad", "CLBlast" }) do
      local theirs = peers[peer][name]
      beside = beside
        .. (theirs and ("   %s %9.3f ms, %.2f times its speed"):format(peer, theirs * 1e3, theirs / ours[name]) or "")
    end
    report(name .. " on cl", "%9.3f ms%s", ours[name] * 1e3, beside)
  end
end

-- Only `make gpu` asks for it.
function sections.tensor_cores()
  for _, dtype in ipairs({ "float16", "bfloat16", "float32" }) do
    local arguments, is_tf32 = { "--dtype=" .. dtype, "matmul", "matmul_odd", "conv3x3" }, dtype == "float32"
    compare(arguments, arguments, " in " .. (is_tf32 and "TF32" or dtype), is_tf32 and "LUAGRAD_TF32=1" or nil)
  end
end

function sections.without_jit()
  compare({ "--no-jit", "mlp_step" }, { "mlp_step" }, " without lg.jit")
end

-- The system can stall any one run, so each side keeps its best.
function sections.latency()
  for _, side in ipairs({ "with", "without" }) do
    local slowest, rare = math.huge, math.huge
    for _ = 1, ROUNDS do
      local worst, percentile = run({ LUAGRAD, "bench/latency.lua", side }):match("(%S+)\t(%S+)")
      slowest, rare = math.min(slowest, tonumber(worst)), math.min(rare, tonumber(percentile))
    end
    local what = ("100,000 frames by 200 MB, %s policy_call"):format(side)
    report(what, "%9.3f ms at worst, %.3f ms at the 99.9th percentile", slowest * 1e3, rare * 1e3)
  end
end

function sections.allocations()
  local _, output = measure.run({ BUILD .. "/bin/allocations" })
  local count, before = assert(output:match("^(%d+)\t"), output), output:match("\t(%d+)")
  report("allocator calls in 100,000 of policy_call", "%9d, after %d calls", count, before)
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

function sections.footprint()
  local lua_path, times, added, whole = ("LUA_PATH=%s/lua/?.lua;%s/lua/?/init.lua"):format(BUILD, BUILD), {}, 0, 0
  for i = 1, 21 do
    local seconds
    seconds, added, whole = run({ "env", lua_path, "luajit", "bench/require.lua" }):match("(%S+)\t(%S+)\t(%S+)")
    times[i] = tonumber(seconds)
  end
  local format = "%9.1f ms and %.1f MB, of the process's %.1f MB"
  report('require("luagrad") in luajit', format, measure.median(times) * 1e3, added, whole)

  local stripped = os.tmpname()
  run({ "strip", "-o", stripped, BUILD .. "/lib/libluagrad.so" })
  local library = #run({ "cat", stripped }) / 2 ^ 20
  local modules = #run({ "find", BUILD .. "/lua/luagrad", "-name", "*.lua", "-exec", "cat", "{}", "+" }) / 2 ^ 20
  os.remove(stripped)
  report(
    "the stripped library, its Lua inside",
    "%9.2f MB, or %.2f MB with the Lua files too",
    library,
    library + modules
  )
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

function sections.steady_memory()
  for _, mode in ipairs({ "jit", "plain" }) do
    local early, late = run({ LUAGRAD, "bench/training.lua", mode, "100000" }):match("(%S+)\n(%S+)\n$")
    local what = ("100,000 training steps, %s"):format(mode)
    report(what, "%9.1f MB at the end, %+.1f%% on step 1,000", late, 100 * (late / early - 1))
  end
end

function sections.scheduling()
  for _, shape in ipairs({ "deep", "wide" }) do
    local best = { math.huge, math.huge }
    for _ = 1, ROUNDS do
      for i, layers in ipairs({ "500", "5000" }) do
        best[i] = math.min(best[i], tonumber(run({ LUAGRAD, "bench/scheduling.lua", shape, layers })))
      end
    end
    report(("scheduling 5,000 layers, %s"):format(shape), "%9.2f s, %.1f times 500", best[2], best[2] / best[1])
  end
end

for _, name in ipairs(#arg > 0 and arg or sections) do
  assert(sections[name], "the sections are " .. table.concat(sections, ", "))()
end
