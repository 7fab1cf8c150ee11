-- Layers that slide a window over images: convolution and pooling.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local initial = require("luagrad.nn.initial")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")

local function pair_of(each)
  return function(value, what)
    return check.per_dim(value, 2, what, each)
  end
end

local positive_pair, count_pair = pair_of(check.positive_count), pair_of(check.count)

local function conv_padding(value, what)
  return (type(value) == "string" and check.one_of({ "same", "valid" }) or count_pair)(value, what)
end

local conv_options = options.define({
  bias = { check.boolean, true },
  stride = { positive_pair },
  padding = { conv_padding },
  dilation = { positive_pair },
  groups = { check.positive_count, 1 },
})

local pool_options = options.define({
  stride = { positive_pair },
  padding = { count_pair },
  dilation = { positive_pair },
  ceil_mode = { check.boolean },
})

local function show_size(size)
  return size[1] == size[2] and tostring(size[1]) or shapes.format(size)
end

---Convolves `{ batch, channels, height, width }` with learned kernels, and adds a learned bias.
---```lua
---nn.Conv2d(3, 8, 3, { padding = "same" })(lg.ones(1, 3, 5, 5)).shape --> {1, 8, 5, 5}
---```
local Conv2d = module.define("Conv2d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? table as for `conv2d`, but `bias` is a boolean, true by default
function Conv2d:init(inputs, outputs, size, opts)
  local given, taps = conv_options(opts), positive_pair(size, "the kernel's size")
  check.positive_count(inputs, "the number of input channels")
  check.positive_count(outputs, "the number of output channels")
  if inputs % given.groups ~= 0 or outputs % given.groups ~= 0 then
    errors.raise("%d and %d channels cannot both be split into %d groups", inputs, outputs, given.groups)
  end
  local shape = lists.join({ outputs, inputs / given.groups }, taps)
  self.weight = initial.uniform(shape, shapes.count(shape, 2))
  self.bias = given.bias and initial.uniform({ outputs }, shapes.count(shape, 2)) or nil
  self.stride, self.padding, self.dilation, self.groups = given.stride, given.padding, given.dilation, given.groups
  self._arguments = ("%d, %d, %s"):format(inputs, outputs, show_size(taps))
end

function Conv2d:forward(x)
  return lg.conv2d(x, self.weight, {
    bias = self.bias,
    stride = self.stride,
    padding = self.padding,
    dilation = self.dilation,
    groups = self.groups,
  })
end

---Keeps the largest value in each window of `{ batch, channels, height, width }`.
---```lua
---nn.MaxPool2d(2)(lg.ones(1, 3, 6, 6)).shape --> {1, 3, 3, 3}
---```
local MaxPool2d = module.define("MaxPool2d")

---@param size integer|integer[] of a window
---@param opts? luagrad.PoolOptions
function MaxPool2d:init(size, opts)
  self.size, self._options = positive_pair(size, "the window's size"), pool_options(opts)
  self._arguments = show_size(self.size)
end

function MaxPool2d:forward(x)
  return lg.max_pool2d(x, self.size, self._options)
end

return { Conv2d = Conv2d, MaxPool2d = MaxPool2d }
