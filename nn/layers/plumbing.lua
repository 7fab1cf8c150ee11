-- Layers with no parameters of their own, which go between and around the others.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local module = require("luagrad.nn.module")

---Passes its input through modules and plain functions in turn. They are its list items: `model[1]`, `#model`.
---```lua
---nn.Sequential({ lg.neg, lg.relu })(lg.tensor({ -2, 3 })) --> {2, 0}
---```
local Sequential = module.define("Sequential")

---@param layers (luagrad.Module|function)[]
function Sequential:init(layers, ...)
  if type(layers) ~= "table" or getmetatable(layers) or select("#", ...) > 0 then
    errors.raise("give the layers as one list: Sequential({ a, b })")
  end
  for i = 1, #check.list(layers, "the layers") do
    self[i] = check.callable(layers[i], "layer " .. i)
  end
end

function Sequential:forward(x)
  for _, layer in ipairs(self) do
    x = layer(x)
  end
  return x
end

---Joins dims into one, by default all but the batch.
---```lua
---nn.Flatten()(lg.zeros(5, 3, 2)).shape --> {5, 6}
---```
local Flatten = module.layer("Flatten")

---@param first? integer 2 by default
---@param last? integer -1 by default
function Flatten:init(first, last)
  self.first, self.last = check.integer(first or 2, "the first dim"), check.integer(last or -1, "the last dim")
end

function Flatten:forward(x)
  return lg.flatten(x, self.first, self.last)
end

---In training, zeroes each element with probability `p` and scales up the rest. In evaluation, does nothing.
---```lua
---nn.Dropout(0.75)(lg.ones(100)):max() --> 4
---```
local Dropout = module.layer("Dropout")

---@param p? number 0.5 by default
function Dropout:init(p)
  self.p = check.fraction(p or 0.5, "p")
  self._arguments = tostring(self.p)
end

function Dropout:forward(x)
  return lg.dropout(x, self.p, { training = self.training })
end

---Returns its input. It stands in for a layer that is not wanted.
---```lua
---nn.Identity()(lg.ones(2)) --> {1, 1}
---```
local Identity = module.layer("Identity")

function Identity:forward(x)
  return x
end

return { Identity = Identity, Sequential = Sequential, Flatten = Flatten, Dropout = Dropout }
