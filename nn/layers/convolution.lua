-- Layers that slide learned kernels over one, two or three dims, and their adjoints.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local parameters = require("luagrad.nn.parameters")
local shapes = require("luagrad.shapes")
local sizes = require("luagrad.nn.layers.sizes")

---@class luagrad.ConvLayerOptions
---@field bias? boolean true by default
---@field stride? integer|integer[] 1 by default
---@field padding? integer|integer[]|"same"|"valid" on both sides; 0 by default
---@field padding_mode? "zeros"|"reflect"|"replicate"|"circular" "zeros" by default
---@field dilation? integer|integer[] 1 by default
---@field groups? integer 1 by default

---@class luagrad.ConvTransposeLayerOptions
---@field bias? boolean true by default
---@field stride? integer|integer[] 1 by default
---@field padding? integer|integer[] what to cut from both sides of the output; 0 by default
---@field output_padding? integer|integer[] what to give back at the far side; 0 by default
---@field dilation? integer|integer[] 1 by default
---@field groups? integer 1 by default

local function options_with(name, option)
  return options.define({
    bias = { check.boolean, true },
    stride = { options.any, 1 },
    padding = { options.any, 0 },
    dilation = { options.any, 1 },
    groups = { check.positive_count, 1 },
    [name] = option,
  })
end

local direct_options =
  options_with("padding_mode", { check.one_of({ "zeros", "reflect", "replicate", "circular" }), "zeros" })
local transposed_options = options_with("output_padding", { options.any, 0 })
local named_padding = check.one_of({ "same", "valid" })

local function set_up(self, rank, inputs, outputs, size, given)
  check.positive_count(inputs, "the number of input channels")
  check.positive_count(outputs, "the number of output channels")
  if inputs % given.groups ~= 0 or outputs % given.groups ~= 0 then
    errors.raise("%d and %d channels cannot both be split into %d groups", inputs, outputs, given.groups)
  end
  self.kernel_size, self.groups = check.per_dim(size, rank, "the kernel's size", check.positive_count), given.groups
  self.stride = check.per_dim(given.stride, rank, "the stride", check.positive_count)
  self.dilation = check.per_dim(given.dilation, rank, "the dilation", check.positive_count)
  self._arguments = ("%d, %d, %s"):format(inputs, outputs, sizes.show(self.kernel_size))
end

-- PyTorch takes the fan-in from the weight's second dim, in a transposed layer too.
local function add_parameters(self, first, second, bias_size)
  local shape = lists.join({ first, second / self.groups }, self.kernel_size)
  local fan_in = shapes.count(shape, 2)
  self.weight = parameters.uniform(shape, fan_in)
  self.bias = bias_size and parameters.uniform({ bias_size }, fan_in) or nil
end

local function read_padding(self, given)
  if type(given) == "string" and named_padding(given, "the padding") == "same" then
    return shapes.count(self.stride) == 1 and given or errors.raise('the padding "same" needs a stride of 1')
  end
  return check.per_dim(given == "valid" and 0 or given, #self.stride, "the padding", check.count)
end

local function set_up_direct(self, rank, inputs, outputs, size, opts)
  local given = direct_options(opts)
  set_up(self, rank, inputs, outputs, size, given)
  self.padding, self.padding_mode = read_padding(self, given.padding), given.padding_mode
  add_parameters(self, outputs, inputs, given.bias and outputs)
end

local function set_up_transposed(self, rank, inputs, outputs, size, opts)
  local given = transposed_options(opts)
  set_up(self, rank, inputs, outputs, size, given)
  self.padding = check.per_dim(given.padding, rank, "the padding", check.count)
  self.output_padding = check.per_dim(given.output_padding, rank, "the output padding", check.count)
  add_parameters(self, inputs, outputs, given.bias and outputs)
end

local function padded(self, x)
  check.rank(x, #self.stride + 1, #self.stride + 2, "the input")
  local widths = lists.map(self.kernel_size, function(taps, i)
    local total = self.padding == "same" and (taps - 1) * self.dilation[i] or 2 * self.padding[i]
    return { math.floor(total / 2), math.ceil(total / 2) }
  end)
  return x:pad(widths, { mode = self.padding_mode })
end

local function convolve(self, operation, x)
  local pads_itself = self.padding_mode and self.padding_mode ~= "zeros"
  return operation(pads_itself and padded(self, x) or x, self.weight, {
    bias = self.bias,
    stride = self.stride,
    padding = pads_itself and 0 or self.padding,
    output_padding = self.output_padding,
    dilation = self.dilation,
    groups = self.groups,
  })
end

---Convolves `{ batch, channels, length }` with learned kernels, and adds a learned bias.
---```lua
---nn.Conv1d(3, 8, 3, { stride = 2 })(lg.ones(1, 3, 9)).shape --> {1, 8, 4}
---```
local Conv1d = module.layer("Conv1d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? luagrad.ConvLayerOptions
function Conv1d:init(inputs, outputs, size, opts)
  set_up_direct(self, 1, inputs, outputs, size, opts)
end

function Conv1d:forward(x)
  return convolve(self, lg.conv1d, x)
end

---Convolves `{ batch, channels, height, width }` with learned kernels, and adds a learned bias.
---```lua
---nn.Conv2d(3, 8, 3, { padding = "same" })(lg.ones(1, 3, 5, 5)).shape --> {1, 8, 5, 5}
---```
local Conv2d = module.layer("Conv2d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? luagrad.ConvLayerOptions
function Conv2d:init(inputs, outputs, size, opts)
  set_up_direct(self, 2, inputs, outputs, size, opts)
end

function Conv2d:forward(x)
  return convolve(self, lg.conv2d, x)
end

---Convolves `{ batch, channels, depth, height, width }` with learned kernels, and adds a learned bias.
---```lua
---nn.Conv3d(1, 2, { 1, 3, 3 })(lg.ones(1, 1, 4, 4, 4)).shape --> {1, 2, 4, 2, 2}
---```
local Conv3d = module.layer("Conv3d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? luagrad.ConvLayerOptions
function Conv3d:init(inputs, outputs, size, opts)
  set_up_direct(self, 3, inputs, outputs, size, opts)
end

function Conv3d:forward(x)
  return convolve(self, lg.conv3d, x)
end

---Spreads each element of `{ batch, channels, length }` over a learned window, and adds a learned bias.
---```lua
---nn.ConvTranspose1d(3, 8, 2, { stride = 2 })(lg.ones(1, 3, 5)).shape --> {1, 8, 10}
---```
local ConvTranspose1d = module.layer("ConvTranspose1d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? luagrad.ConvTransposeLayerOptions
function ConvTranspose1d:init(inputs, outputs, size, opts)
  set_up_transposed(self, 1, inputs, outputs, size, opts)
end

function ConvTranspose1d:forward(x)
  return convolve(self, lg.conv_transpose1d, x)
end

---Spreads each element of `{ batch, channels, height, width }` over a learned window, and adds a learned bias.
---```lua
---nn.ConvTranspose2d(3, 8, 4, { stride = 2, padding = 1 })(lg.ones(1, 3, 5, 5)).shape --> {1, 8, 10, 10}
---```
local ConvTranspose2d = module.layer("ConvTranspose2d")

---@param inputs integer channels
---@param outputs integer channels
---@param size integer|integer[] of a kernel
---@param opts? luagrad.ConvTransposeLayerOptions
function ConvTranspose2d:init(inputs, outputs, size, opts)
  set_up_transposed(self, 2, inputs, outputs, size, opts)
end

function ConvTranspose2d:forward(x)
  return convolve(self, lg.conv_transpose2d, x)
end

return {
  Conv1d = Conv1d,
  Conv2d = Conv2d,
  Conv3d = Conv3d,
  ConvTranspose1d = ConvTranspose1d,
  ConvTranspose2d = ConvTranspose2d,
}
