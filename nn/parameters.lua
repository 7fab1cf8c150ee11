-- New parameters for the library's layers, with the values that PyTorch starts them with.

local lg = require("luagrad")

local parameters = {}

local LEAF = { requires_grad = true }

---Uniform within one over the square root of `fan_in`, the number of inputs to each output.
---@param shape integer[]
---@param fan_in number
---@return luagrad.Tensor
function parameters.uniform(shape, fan_in)
  local bound = fan_in > 0 and fan_in ^ -0.5 or 0
  local leaf = lg.rand(shape) * (2 * bound) - bound
  leaf.requires_grad = true
  return leaf
end

---@param shape integer[]
---@return luagrad.Tensor
function parameters.zeros(shape)
  return lg.zeros(shape, LEAF)
end

---@param shape integer[]
---@return luagrad.Tensor
function parameters.ones(shape)
  return lg.ones(shape, LEAF)
end

return parameters
