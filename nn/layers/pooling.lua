-- Layers that reduce each window of an image to one value.

local check = require("luagrad.check")
local lg = require("luagrad")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local sizes = require("luagrad.nn.layers.sizes")

local function pair_of(each)
  return function(value, what)
    return check.per_dim(value, 2, what, each)
  end
end

local positive_pair, count_pair = pair_of(check.positive_count), pair_of(check.count)

local max_options = options.define({
  stride = { positive_pair },
  padding = { count_pair },
  dilation = { positive_pair },
  ceil_mode = { check.boolean },
})

local average_options = options.define({
  stride = { positive_pair },
  padding = { count_pair },
  ceil_mode = { check.boolean },
  count_include_pad = { check.boolean },
  divisor_override = { check.positive_count },
})

---Keeps the largest value in each window of `{ batch, channels, height, width }`.
---```lua
---nn.MaxPool2d(2)(lg.ones(1, 3, 6, 6)).shape --> {1, 3, 3, 3}
---```
local MaxPool2d = module.layer("MaxPool2d")

---@param size integer|integer[] of a window
---@param opts? luagrad.PoolOptions
function MaxPool2d:init(size, opts)
  self.kernel_size, self._options = positive_pair(size, "the window's size"), max_options(opts)
  self._arguments = sizes.show(self.kernel_size)
end

function MaxPool2d:forward(x)
  return lg.max_pool2d(x, self.kernel_size, self._options)
end

---Takes the mean of each window of `{ batch, channels, height, width }`.
---```lua
---nn.AvgPool2d(2)(lg.tensor({ { { 1, 2 }, { 3, 6 } } })) --> {{{3}}}
---```
local AvgPool2d = module.layer("AvgPool2d")

---@param size integer|integer[] of a window
---@param opts? luagrad.AvgPoolOptions
function AvgPool2d:init(size, opts)
  self.kernel_size, self._options = positive_pair(size, "the window's size"), average_options(opts)
  self._arguments = sizes.show(self.kernel_size)
end

function AvgPool2d:forward(x)
  return lg.avg_pool2d(x, self.kernel_size, self._options)
end

---Takes the means of windows that cover `{ batch, channels, height, width }`, sized to give the wanted output.
---```lua
---nn.AdaptiveAvgPool2d(1)(lg.ones(2, 3, 7, 5)).shape --> {2, 3, 1, 1}
---```
local AdaptiveAvgPool2d = module.layer("AdaptiveAvgPool2d")

---@param size integer|integer[] the output's height and width
function AdaptiveAvgPool2d:init(size)
  self.output_size = positive_pair(size, "the output's size")
  self._arguments = sizes.show(self.output_size)
end

function AdaptiveAvgPool2d:forward(x)
  return lg.adaptive_avg_pool2d(x, self.output_size)
end

return { MaxPool2d = MaxPool2d, AvgPool2d = AvgPool2d, AdaptiveAvgPool2d = AdaptiveAvgPool2d }
