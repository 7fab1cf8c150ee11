-- Prints the seconds and the megabytes that require("luagrad") takes, and the megabytes of the whole process.
-- usage: luajit bench/require.lua, with the modules on LUA_PATH
local measure = dofile("bench/measure.lua")

local before = measure.megabytes("VmRSS")
local seconds = measure.seconds(function()
  require("luagrad")
end)
local after = measure.megabytes("VmRSS")
print(seconds, after - before, after)
