-- Clocks, memory and child processes, for the benchmarks.
local ffi = require("ffi")

local measure = {}

ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } bench_time;
  int bench_clock(int, bench_time *) asm("clock_gettime");
  int bench_trim(size_t) asm("malloc_trim");
]])
local MONOTONIC, time = 1, ffi.new("bench_time")

---@return number seconds
function measure.now()
  ffi.C.bench_clock(MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) * 1e-9
end

---@param run function
---@return number
function measure.seconds(run)
  local start = measure.now()
  run()
  return measure.now() - start
end

---@generic T
---@param values T[] sorted in place
---@param is_before? fun(a: T, b: T): boolean
---@return T
function measure.median(values, is_before)
  table.sort(values, is_before)
  return values[math.ceil(#values / 2)]
end

---This process's resident memory in megabytes.
---@param field "VmRSS"|"VmHWM"|"RssFile" now, at its peak, or the part that maps files
---@return number
function measure.megabytes(field)
  local file = assert(io.open("/proc/self/status"))
  local kilobytes = file:read("*a"):match(field .. ":%s*(%d+)")
  file:close()
  return kilobytes / 1024
end

---Gives free memory back to the system, where its reuse will show, and starts the peak afresh.
function measure.reset_peak()
  collectgarbage()
  ffi.C.bench_trim(0)
  local file = assert(io.open("/proc/self/clear_refs", "w"))
  file:write("5")
  assert(file:close())
end

---Runs a program.
---@param words string[]
---@return string? output nil if it failed
---@return string output in either case
function measure.run(words)
  local quoted = {}
  for i, word in ipairs(words) do
    quoted[i] = "'" .. word:gsub("'", "'\\''") .. "'"
  end
  local pipe = assert(io.popen(table.concat(quoted, " ") .. " 2>&1; echo $?"))
  local output, status = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  return status == "0" and output or nil, output
end

return measure
