-- Layers whose weight is a matrix: Linear multiplies by it, and Embedding looks up its rows.

local check = require("luagrad.check")
local initial = require("luagrad.nn.initial")
local lg = require("luagrad")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local positions = require("luagrad.positions")

local linear_options = options.define({ bias = { check.boolean, true } })

---Multiplies the last dim by a learned matrix, and adds a learned bias.
---```lua
---nn.Linear(4, 2)(lg.ones(5, 4)).shape --> {5, 2}
---```
local Linear = module.define("Linear")

---@param inputs integer
---@param outputs integer
---@param opts? { bias: boolean? } true by default
function Linear:init(inputs, outputs, opts)
  check.count(inputs, "the number of inputs")
  check.count(outputs, "the number of outputs")
  self.weight = initial.uniform({ outputs, inputs }, inputs)
  self.bias = linear_options(opts).bias and initial.uniform({ outputs }, inputs) or nil
  self._arguments = inputs .. ", " .. outputs
end

function Linear:forward(x)
  return lg.linear(x, self.weight, { bias = self.bias })
end

---Looks up a learned vector for each position, which counts from 1.
---```lua
---nn.Embedding(100, 8)(lg.tensor({ 1, 100 })).shape --> {2, 8}
---```
local Embedding = module.define("Embedding")

---@param rows integer
---@param dim integer
function Embedding:init(rows, dim)
  local shape = { check.count(rows, "the number of rows"), check.count(dim, "the size of a row") }
  self.weight = lg.randn(shape, { requires_grad = true })
  self._arguments = rows .. ", " .. dim
end

function Embedding:forward(ids)
  return lg.embedding(positions.tensor(ids, self.weight), self.weight)
end

return { Linear = Linear, Embedding = Embedding }
