-- The values that parameters start with, which are PyTorch's.

local lg = require("luagrad")

local initial = {}

---A leaf that is uniform within one over the square root of `fan_in`, the number of inputs to each output.
---@param shape integer[]
---@param fan_in integer
---@return luagrad.Tensor
function initial.uniform(shape, fan_in)
  local bound = fan_in > 0 and fan_in ^ -0.5 or 0
  local leaf = lg.rand(shape) * (2 * bound) - bound
  leaf.requires_grad = true
  return leaf
end

return initial
