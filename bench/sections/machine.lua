-- How near the workloads come to what the machine can do, as peak.c measures it.
local driver = require("driver")
local measure = require("measure")

local run, report = driver.run, driver.report
local WORKLOADS = { driver.LUAGRAD, "bench/workloads.lua" }
local HEAVY = 0.05 -- the share of a call's time from which a kernel is listed

local sections = {}

local function measure_peak(threads)
  local gflops, gbps = run({ driver.BUILD .. "/bin/peak", tostring(threads) }):match("(%S+)\t(%S+)")
  return { gflops = tonumber(gflops), gbps = tonumber(gbps) }
end

-- Adds up the launches of each kernel in the debug lines of one call.
local function read_call(lines)
  local kernels = {}
  for name, microseconds, gflops, gbps in lines:gmatch("luagrad: %S+ +([^\n]-) +(%S+) us +(%S+) GFLOPS +(%S+) GB/s") do
    local kernel = kernels[name] or { name = name, launches = 0, seconds = 0, gflop = 0, gb = 0 }
    local seconds = microseconds * 1e-6
    kernels[name], kernel.launches, kernel.seconds = kernel, kernel.launches + 1, kernel.seconds + seconds
    kernel.gflop, kernel.gb = kernel.gflop + gflops * seconds, kernel.gb + gbps * seconds
  end
  return kernels
end

local function is_slower(a, b)
  return a.seconds > b.seconds
end

-- Each kernel as it ran in the call where it took its median time, the slowest first, and their total seconds.
local function profile(workload)
  local samples, kernels, total = {}, {}, 0
  for lines in run(driver.join(WORKLOADS, { "--kernels", workload })):gmatch("(.-)end of call\n") do
    for name, kernel in pairs(read_call(lines)) do
      samples[name] = samples[name] or {}
      table.insert(samples[name], kernel)
    end
  end
  for _, calls in pairs(samples) do
    local kernel = measure.median(calls, is_slower)
    kernels[#kernels + 1], total = kernel, total + kernel.seconds
  end
  assert(#kernels > 0, "no kernel's time was printed for " .. workload)
  table.sort(kernels, is_slower)
  return kernels, total
end

-- A kernel whose tensors stay in the caches can pass 100% of the bandwidth.
local function report_kernel(kernel, total, peak)
  local gflops, gbps = kernel.gflop / kernel.seconds, kernel.gb / kernel.seconds
  local what = ("  %s%s"):format(kernel.name, kernel.launches > 1 and (", %d times"):format(kernel.launches) or "")
  local format = "%9.4f ms, %3.0f%% of the call   %6.1f GFLOPS, %3.0f%% of the peak   %6.1f GB/s, %3.0f%%"
  local milliseconds, share = kernel.seconds * 1e3, 100 * kernel.seconds / total
  report(what, format, milliseconds, share, gflops, 100 * gflops / peak.gflops, gbps, 100 * gbps / peak.gbps)
end

local function report_workload(name, seconds, flops, peak)
  local gflops = flops and flops / seconds * 1e-9
  local rate = gflops and (", sustaining %.1f GFLOPS, %.0f%% of the peak"):format(gflops, 100 * gflops / peak.gflops)
  report(name, "%9.4f ms%s", seconds * 1e3, rate or "")
  local kernels, total = profile(name)
  for _, kernel in ipairs(kernels) do
    if kernel.seconds >= HEAVY * total and total > 0 then
      report_kernel(kernel, total, peak)
    end
  end
end

function sections.peak(cases)
  local threads, times, flops = driver.threads(), {}, {}
  local peak = measure_peak(threads)
  report("the machine's peak", "%9.1f GFLOPS and %.1f GB/s read, with threads = %d", peak.gflops, peak.gbps, threads)
  for _ = 1, driver.ROUNDS do
    driver.time_cases(driver.join(WORKLOADS, cases), times)
  end
  for name, count in run(driver.join(WORKLOADS, { "--flops" }, cases)):gmatch("(%S+)\t(%d+)\n") do
    flops[name] = tonumber(count)
  end
  for _, name in ipairs(times) do
    report_workload(name, times[name], flops[name], peak)
  end
end

return sections
