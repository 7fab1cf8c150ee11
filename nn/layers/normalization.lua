-- Layers that normalize each sample by its own statistics, then apply a learned scale and shift.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local parameters = require("luagrad.nn.parameters")

local layer_norm_options = options.define({
  eps = { check.non_negative, 1e-5 },
  elementwise_affine = { check.boolean, true },
  bias = { check.boolean, true },
})

local rms_norm_options = options.define({ eps = { check.non_negative }, elementwise_affine = { check.boolean, true } })
local group_norm_options = options.define({ eps = { check.non_negative, 1e-5 }, affine = { check.boolean, true } })

local function set_up_last_dims(self, shape, given)
  self.normalized_shape, self.eps = check.shape(check.integers("a size", shape)), given.eps
  if #self.normalized_shape == 0 then
    errors.raise("the shape must have at least one size")
  elseif given.elementwise_affine then
    self.weight = parameters.ones(self.normalized_shape)
    self.bias = given.bias and parameters.zeros(self.normalized_shape) or nil
  end
  self._arguments = table.concat(self.normalized_shape, ", ")
end

---Normalizes over the last dims to zero mean and unit variance.
---```lua
---nn.LayerNorm(2)(lg.tensor({ 10, 30 })) --> {-1, 1}
---```
local LayerNorm = module.layer("LayerNorm")

---@param shape integer|integer[] the sizes of those dims
---@param opts? { eps: number?, elementwise_affine: boolean?, bias: boolean? } 1e-5, true and true by default
function LayerNorm:init(shape, opts)
  set_up_last_dims(self, shape, layer_norm_options(opts))
end

function LayerNorm:forward(x)
  return lg.layer_norm(x, self.normalized_shape, { weight = self.weight, bias = self.bias, eps = self.eps })
end

---Divides by the root mean square of the last dims, and multiplies by a learned scale.
---```lua
---nn.RMSNorm(2)(lg.tensor({ 1, 7 })) --> {0.2, 1.4}
---```
local RMSNorm = module.layer("RMSNorm")

---@param shape integer|integer[] the sizes of those dims
---@param opts? { eps: number?, elementwise_affine: boolean? } that of the input's dtype, and true, by default
function RMSNorm:init(shape, opts)
  set_up_last_dims(self, shape, rms_norm_options(opts))
end

function RMSNorm:forward(x)
  return lg.rms_norm(x, self.normalized_shape, { weight = self.weight, eps = self.eps })
end

---Normalizes each group of channels of `{ batch, channels, ... }` to zero mean and unit variance.
---```lua
---nn.GroupNorm(2, 4)(lg.tensor({ { 10, 30, 50, 10 } })) --> {{-1, 1, 1, -1}}
---```
local GroupNorm = module.layer("GroupNorm")

---@param groups integer
---@param channels integer
---@param opts? { eps: number?, affine: boolean? } 1e-5 and true by default
function GroupNorm:init(groups, channels, opts)
  local given = group_norm_options(opts)
  self.num_groups = check.positive_count(groups, "the number of groups")
  self.num_channels = check.positive_count(channels, "the number of channels")
  if channels % groups ~= 0 then
    errors.raise("%d channels cannot be split into %d groups", channels, groups)
  elseif given.affine then
    self.weight, self.bias = parameters.ones({ channels }), parameters.zeros({ channels })
  end
  self.eps, self._arguments = given.eps, groups .. ", " .. channels
end

function GroupNorm:forward(x)
  return lg.group_norm(x, self.num_groups, { weight = self.weight, bias = self.bias, eps = self.eps })
end

return { LayerNorm = LayerNorm, RMSNorm = RMSNorm, GroupNorm = GroupNorm }
