-- Layers that normalize to zero mean and unit variance, then apply a learned scale and shift.

local check = require("luagrad.check")
local lg = require("luagrad")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")

local LEAF = { requires_grad = true }

local batch_norm_options = options.define({
  eps = { check.non_negative, 1e-5 },
  momentum = { check.fraction, 0.1 },
  affine = { check.boolean, true },
  track_running_stats = { check.boolean, true },
})

local layer_norm_options = options.define({
  eps = { check.non_negative, 1e-5 },
  elementwise_affine = { check.boolean, true },
  bias = { check.boolean, true },
})

---Normalizes each channel of `{ batch, channels, height, width }`. In training it uses the batch's mean and variance,
---and keeps running averages of them, which it uses in evaluation. By default eps is 1e-5 and the momentum 0.1.
---```lua
---local norm = nn.BatchNorm2d(1)
---norm(lg.tensor({ { { { 10, 30 } } } })), norm.running_mean --> {{{{-1, 1}}}}, {2}
---```
local BatchNorm2d = module.define("BatchNorm2d")

---@param channels integer
---@param opts? { eps: number?, momentum: number?, affine: boolean?, track_running_stats: boolean? }
function BatchNorm2d:init(channels, opts)
  local given, shape = batch_norm_options(opts), { check.positive_count(channels, "the number of channels") }
  self.eps, self.momentum, self._arguments = given.eps, given.momentum, tostring(channels)
  if given.affine then
    self.weight, self.bias = lg.ones(shape, LEAF), lg.zeros(shape, LEAF)
  end
  if given.track_running_stats then
    self.running_mean, self.running_var = lg.zeros(shape), lg.ones(shape)
    self.num_batches_tracked = lg.zeros({}, { dtype = "int64" })
  end
end

function BatchNorm2d:forward(x)
  check.rank(x, 4, 4, "the input of BatchNorm2d")
  local y = x:batch_norm(self.running_mean, self.running_var, {
    weight = self.weight,
    bias = self.bias,
    training = self.training or not self.running_mean,
    momentum = self.momentum,
    eps = self.eps,
  })
  if self.training and self.num_batches_tracked then
    self.num_batches_tracked:assign(self.num_batches_tracked + 1)
  end
  return y
end

---Normalizes over the last dims.
---```lua
---nn.LayerNorm(2)(lg.tensor({ 10, 30 })) --> {-1, 1}
---```
local LayerNorm = module.define("LayerNorm")

---@param shape integer|integer[] the sizes of those dims
---@param opts? { eps: number?, elementwise_affine: boolean?, bias: boolean? } 1e-5, true and true by default
function LayerNorm:init(shape, opts)
  local given = layer_norm_options(opts)
  self.shape, self.eps = check.shape(check.integers("a size", shape)), given.eps
  if given.elementwise_affine then
    self.weight, self.bias = lg.ones(self.shape, LEAF), given.bias and lg.zeros(self.shape, LEAF) or nil
  end
  self._arguments = table.concat(self.shape, ", ")
end

function LayerNorm:forward(x)
  return lg.layer_norm(x, self.shape, { weight = self.weight, bias = self.bias, eps = self.eps })
end

return { BatchNorm2d = BatchNorm2d, LayerNorm = LayerNorm }
