-- Pooling: a reduction over windows of the last dims.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local padding = require("luagrad.ops.padding")
local shapes = require("luagrad.shapes")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

---@class luagrad.PoolOptions
---@field stride? integer|integer[] the window's size by default
---@field padding? integer|integer[] on both sides, and at most half the window; 0 by default
---@field dilation? integer|integer[] 1 by default
---@field ceil_mode? boolean whether a last window may hang over the edge

local pool_options = options.define({
  stride = { options.any },
  padding = { options.any, 0 },
  dilation = { options.any, 1 },
  ceil_mode = { check.boolean, false },
})

-- The padding after a dim. In ceil mode it has room for one more window, if that starts before the padding.
local function trailing_padding(size, reach, stride, width, ceil_mode)
  local last_start = math.ceil((size + 2 * width - reach) / stride) * stride
  if not ceil_mode or last_start >= size + width then
    return width
  end
  return math.max(width, last_start + reach - size - width)
end

-- {..., S...} becomes {..., O..., K...}, padded with `filler`. Also returns the dims of the taps, K.
local function windows_of(t, rank, size, opts, filler)
  local shape = check.rank(t, rank + 1, rank + 2, "the input")
  local taps = check.per_dim(size, rank, "the window's size", check.positive_count)
  local stride = check.per_dim(opts.stride or taps, rank, "the stride", check.positive_count)
  local dilation = check.per_dim(opts.dilation, rank, "the dilation", check.positive_count)
  local before, after = check.per_dim(opts.padding, rank, "the padding", check.count), {}
  for i = 1, rank do
    local extent, reach = shape[#shape - rank + i], (taps[i] - 1) * dilation[i] + 1
    after[i] = trailing_padding(extent, reach, stride[i], before[i], opts.ceil_mode)
    if before[i] > taps[i] / 2 then
      errors.raise("the padding %s is more than half the window %s", shapes.format(before), shapes.format(taps))
    elseif extent == 0 or reach > before[i] + extent + after[i] then
      errors.raise("the window %s is larger than the padded input %s", shapes.format(taps), shapes.format(shape))
    end
  end
  local windows = core.window(padding.constant(t, before, after, filler), taps, stride, dilation)
  return windows, lists.range(#shape + 1, #shape + rank)
end

-- The largest of each window, whose gradient goes to the first tap that holds it. The backward pass then needs only
-- the number of that tap.
local function largest_by_position(windows, tap_dims)
  local values, taps = windows:detach(), lists.slice(windows.shape, tap_dims[1])
  local largest, count = core.reduce("max", values, tap_dims), shapes.count(taps)
  if not core.is_tracked(windows) then
    return largest
  end
  local numbers = core.reshape(core.iota(count, "int32", windows.device), taps)
  local holds_largest = values:eq(largest):logical_or(values:isnan())
  local first = core.reduce("min", holds_largest:where(numbers, operands.constant(count)), tap_dims)
  return core.with_history(largest, core.reduce("add", numbers:eq(first):where(windows, operands.ZERO), tap_dims))
end

local function max_pool(t, rank, size, opts)
  local lowest = operands.constant(dtypes.lowest(t.dtype))
  local windows, tap_dims = windows_of(t, rank, size, pool_options(opts), lowest)
  return largest_by_position(windows, tap_dims):squeeze(tap_dims)
end

---The largest value in each window of `{ batch, channels, height, width }`. The batch dim may be left out.
---```lua
---lg.range(1, 8):reshape(1, 2, 4):max_pool2d(2) --> {{{6, 8}}}
---```
---@param size integer|integer[]
---@param opts? luagrad.PoolOptions
---@return luagrad.Tensor
function Tensor:max_pool2d(size, opts)
  return max_pool(self, 2, size, opts)
end
