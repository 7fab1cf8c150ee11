-- Prints the seconds that it takes to build and schedule a training step of some size, on a device that does not
-- compile. The tensors are tiny, so that running them takes next to nothing.
-- usage: luagrad bench/scheduling.lua deep|wide SIZE
local lg = require("luagrad")
local measure = dofile("bench/measure.lua")

lg.configure({ device = "interp" })

local is_deep, weights = arg[1] == "deep", {}
for i = 1, tonumber(arg[2]) do
  weights[i] = lg.nn.parameter(lg.randn(4, 4)):realize()
end

local step = lg.jit(function(x)
  local y = x
  for _, w in ipairs(weights) do
    y = y + (is_deep and y or x):matmul(w):tanh()
  end
  y:sum():backward()
end)

local x = lg.randn(4, 4):realize()
print(measure.seconds(function()
  step:compile(x)
end))
