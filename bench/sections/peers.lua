-- Speed and memory beside other libraries. Each section takes the names of the cases to measure, or none for its own.
local driver = require("driver")
local harness = require("harness")
local measure = require("measure")

local LUAGRAD, PYTHON, join, report = driver.LUAGRAD, driver.PYTHON, driver.join, driver.report
local OURS, THEIRS = { LUAGRAD, "bench/workloads.lua" }, { PYTHON, "tools/peers/workloads.py" }
local TORCH = join(THEIRS, { "torch" })

local sections = {}

-- The two sides take turns, so that a noisy spell does not fall on one alone.
local function race(our_words, their_words, variable)
  local has_peer, ours, theirs = driver.has_peer("torch"), {}, {}
  local environment = { "env", variable or "LUAGRAD_TF32=0" }
  for _ = 1, driver.ROUNDS do
    driver.time_cases(join(environment, our_words), ours)
    if has_peer then
      driver.time_cases(join(environment, their_words), theirs)
    end
  end
  return ours, { { name = "PyTorch", times = theirs } }
end

local function report_cases(suffix, ours, peers)
  for _, name in ipairs(ours) do
    local beside = ""
    for _, peer in ipairs(peers) do
      local theirs = peer.times[name]
      if theirs then
        beside = beside
          .. ("   %s %9.4f ms   %5.2f times its speed"):format(peer.name, theirs * 1e3, theirs / ours[name])
      end
    end
    report(name .. suffix, "%9.4f ms%s", ours[name] * 1e3, beside)
  end
end

local function report_summary(suffix, ours, peer)
  local lowest, worst, log_sum = math.huge, nil, 0
  for _, name in ipairs(peer.times) do
    local ratio = peer.times[name] / ours[name]
    log_sum = log_sum + math.log(ratio)
    if ratio < lowest then
      lowest, worst = ratio, name
    end
  end
  if worst then
    local mean = math.exp(log_sum / #peer.times)
    report("lowest" .. suffix, "%9.2f times %s's speed, on %s", lowest, peer.name, worst)
    report("geometric mean" .. suffix, "%9.2f times %s's speed, over %d", mean, peer.name, #peer.times)
  end
end

local function report_all(suffix, ours, peers)
  report_cases(suffix, ours, peers)
  for _, peer in ipairs(peers) do
    report_summary(suffix, ours, peer)
  end
end

function sections.workloads(cases)
  report_all("", race(join(OURS, cases), join(TORCH, cases)))
end

function sections.sweep(cases)
  report_all("", race(join({ LUAGRAD, "bench/sweep.lua" }, cases), join({ PYTHON, "tools/peers/sweep.py" }, cases)))
end

function sections.without_jit(cases)
  cases = #cases > 0 and cases or { "mlp_step" }
  report_cases(" without lg.jit", race(join(OURS, { "--no-jit" }, cases), join(TORCH, cases)))
end

-- The start of a command line that runs the rest beside busy processes, which end when it does.
local function beside_busy(count)
  local spin = "while kill -0 $$; do :; done >/dev/null 2>&1 & "
  return { "sh", "-c", spin:rep(count) .. 'exec "$@"', "sh" }
end

-- A fair share of the cores is half of the speed alone. A short call seldom meets a busy process, so these are means.
function sections.shared_cores(cases)
  local busy, words, alone = beside_busy(driver.threads()), join({ "--mean" }, cases), {}
  local ours, peers = race(join(busy, OURS, words), join(busy, TORCH, words))
  for _ = 1, driver.ROUNDS do
    driver.time_cases(join(OURS, words), alone)
  end
  peers[#peers + 1] = { name = "unshared luagrad", times = alone }
  report_all(", cores shared", ours, peers)
end

local function megabytes(words, name)
  return tonumber(driver.run(join(words, { "--memory", name })):match("\t(%S+)\n"))
end

function sections.step_memory(cases)
  local has_peer = driver.has_peer("torch")
  for _, name in ipairs(harness.choose({ "mlp_step", "convnet_step", "gpt_step" }, cases)) do
    local ours, theirs = megabytes(OURS, name), has_peer and megabytes(TORCH, name)
    local beside = theirs and ("   PyTorch %9.1f MB   %5.2f of it"):format(theirs, ours / theirs) or ""
    report(name .. "'s peak memory above idle", "%9.1f MB%s", ours, beside)
  end
end

-- Only `make gpu` asks for it.
function sections.tensor_cores(cases)
  cases = #cases > 0 and cases or { "matmul", "matmul_odd", "conv3x3" }
  for _, dtype in ipairs({ "float16", "bfloat16", "float32" }) do
    local words, is_tf32 = join({ "--dtype=" .. dtype }, cases), dtype == "float32"
    local ours, peers = race(join(OURS, words), join(TORCH, words), is_tf32 and "LUAGRAD_TF32=1" or nil)
    report_cases(" in " .. (is_tf32 and "TF32" or dtype), ours, peers)
  end
end

-- One round, since both take minutes to compile.
function sections.compilers(cases)
  local ours, peers = driver.time_cases(join(OURS, cases)), {}
  for _, peer in ipairs({ { "torch", "torch-compile", "torch.compile" }, { "tinygrad", "tinygrad", "tinygrad" } }) do
    local package, word, name = unpack(peer)
    if driver.has_peer(package) then
      peers[#peers + 1] = { name = name, times = driver.time_cases(join(THEIRS, { word }, cases)) }
    end
  end
  report_all("", ours, peers)
end

-- One round, since tinygrad takes minutes over it.
function sections.opencl(cases)
  local on_cl = { "env", "LUAGRAD_DEVICE=cl" }
  if not measure.run(join(on_cl, { LUAGRAD, "-e", 'require("luagrad").ones(1):item()' })) then
    return print("there is no OpenCL device")
  end
  local ours, peers = driver.time_cases(join(on_cl, OURS, cases)), {}
  if driver.has_peer("tinygrad") then
    peers[#peers + 1] = { name = "tinygrad", times = driver.time_cases(join(on_cl, THEIRS, { "tinygrad" }, cases)) }
  end
  if ours.matmul and pcall(require("ffi").load, "libclblast.so.1") then
    peers[#peers + 1] = { name = "CLBlast", times = driver.time_cases({ LUAGRAD, "bench/clblast.lua" }) }
  end
  report_cases(" on cl", ours, peers)
end

return sections
