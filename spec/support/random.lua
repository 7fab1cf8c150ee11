-- A seeded generator that is independent of the library's, for the inputs and choices of tests.

local lg = require("luagrad")

local MODULUS = 2147483647

local Random = {}
Random.__index = Random

function Random.new(seed)
  return setmetatable({ state = (seed * 7919 + 1) * 48271 % MODULUS }, Random)
end

function Random:number(low, high)
  self.state = self.state * 48271 % MODULUS
  return low + (high - low) * self.state / MODULUS
end

function Random:integer(low, high)
  return math.floor(self:number(low, high + 1))
end

function Random:choice(list)
  return list[self:integer(1, #list)]
end

function Random:shuffled(list)
  for i = #list, 2, -1 do
    local j = self:integer(1, i)
    list[i], list[j] = list[j], list[i]
  end
  return list
end

---Values from -2 to 2.
function Random:tensor(shape, opts)
  local count, values = 1, {}
  for _, size in ipairs(shape) do
    count = count * size
  end
  for i = 1, count do
    values[i] = self:number(-2, 2)
  end
  return lg.tensor(values, opts):reshape(shape):clone()
end

return Random
