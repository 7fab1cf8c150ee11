-- Layers whose weight is a matrix: Linear multiplies by it, and Embedding looks up its rows.

local check = require("luagrad.check")
local lg = require("luagrad")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local parameters = require("luagrad.nn.parameters")
local positions = require("luagrad.positions")
local state = require("luagrad.nn.state")

local linear_options = options.define({ bias = { check.boolean, true } })
local embedding_options = options.define({ padding_idx = { check.integer } })

---Multiplies the last dim by a learned matrix, and adds a learned bias.
---```lua
---nn.Linear(4, 2)(lg.ones(5, 4)).shape --> {5, 2}
---```
local Linear = module.layer("Linear")

---@param inputs integer
---@param outputs integer
---@param opts? { bias: boolean? } true by default
function Linear:init(inputs, outputs, opts)
  check.count(inputs, "the number of inputs")
  check.count(outputs, "the number of outputs")
  self.weight = parameters.uniform({ outputs, inputs }, inputs)
  self.bias = linear_options(opts).bias and parameters.uniform({ outputs }, inputs) or nil
  self._arguments = inputs .. ", " .. outputs
end

function Linear:forward(x)
  return lg.linear(x, self.weight, { bias = self.bias })
end

---Looks up a learned vector for each position, which counts from 1.
---```lua
---nn.Embedding(100, 8)(lg.tensor({ 1, 100 })).shape --> {2, 8}
---```
local Embedding = module.layer("Embedding")

---@param rows integer
---@param dim integer
---@param opts? { padding_idx: integer? } a row that starts as zeros and gets no gradient
function Embedding:init(rows, dim, opts)
  local weight = lg.randn({ check.count(rows, "the number of rows"), check.count(dim, "the size of a row") })
  local padding_idx = embedding_options(opts).padding_idx
  if padding_idx then
    self.padding_idx = check.position(padding_idx, rows, "padding_idx")
    weight[self.padding_idx] = 0
  end
  self.weight, self._arguments = state.parameter(weight), rows .. ", " .. dim
end

function Embedding:forward(ids)
  ids = positions.tensor(ids, self.weight)
  local vectors = lg.embedding(ids, self.weight)
  return self.padding_idx and ids:eq(self.padding_idx):unsqueeze(-1):where(vectors:detach(), vectors) or vectors
end

return { Linear = Linear, Embedding = Embedding }
