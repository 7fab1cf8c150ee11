-- Times 100,000 calls of a small policy beside a large Lua heap, as a game would make them. Each call comes with some
-- garbage of the game's own, so the collector works in either case.
-- usage: luagrad bench/latency.lua with|without
-- Prints the slowest call and the 99.9th percentile, in seconds.
local ffi = require("ffi")
local lg = require("luagrad")
local measure = dofile("bench/measure.lua")
local nn = lg.nn

local CALLS, HEAP_KILOBYTES = 100000, 200 * 1024

local model = nn.Sequential({ nn.Linear(32, 64), lg.tanh, nn.Linear(64, 64), lg.tanh, nn.Linear(64, 1) })
local policy, observation = lg.jit(model), lg.randn(1, 32)
policy(observation):item()

local world = {}
while collectgarbage("count") < HEAP_KILOBYTES do
  local region = {}
  for i = 1, 1000 do
    region[i] = { x = i, y = #world, name = "entity " .. i }
  end
  world[#world + 1] = region
end
collectgarbage()

local uses_policy, times = arg[1] == "with", ffi.new("double[?]", CALLS)
for i = 0, CALLS - 1 do
  local start = measure.now()
  world.last = { action = uses_policy and policy(observation):item() or i }
  times[i] = measure.now() - start
end

local sorted = {}
for i = 1, CALLS do
  sorted[i] = times[i - 1]
end
table.sort(sorted)
print(sorted[CALLS], sorted[CALLS * 0.999])
