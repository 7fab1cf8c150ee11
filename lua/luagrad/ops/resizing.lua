-- Resizing signals, images and volumes, one dim at a time. Each output is a weighted sum of the inputs around the place
-- that it maps to. Gathering clamps its offsets, which is what repeats the edge.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local positions = require("luagrad.positions")
local shapes = require("luagrad.shapes")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

---@class luagrad.InterpolateOptions
---@field mode? "nearest"|"nearest-exact"|"linear"|"bilinear"|"trilinear"|"bicubic" nearest by default
---@field scale_factor? number|number[] in place of the size
---@field align_corners? boolean maps the centres of the corner elements to each other, not their outer edges

local CUBIC_SLOPE = -0.75

-- Each mode resizes `axis.dim` to `axis.size`, where one output spans `axis.ratio` inputs.

local function nearest_at(x, axis, shift)
  local places = (core.iota(axis.size, "float32", x.device) + shift) * axis.ratio
  return positions.take(x, axis.dim, places:cast("int32"))
end

local function nearest(x, axis)
  local times = axis.size / x:size(axis.dim)
  return times % 1 == 0 and axis.ratio == 1 / times and x:repeat_interleave(times, axis.dim) or nearest_at(x, axis, 0)
end

local function nearest_exact(x, axis)
  return nearest_at(x, axis, 0.5)
end

local function places_of(x, axis)
  local outputs = core.iota(axis.size, x.dtype, x.device)
  if axis.align_corners then
    return outputs * ((x:size(axis.dim) - 1) / math.max(1, axis.size - 1))
  end
  return (outputs + 0.5) * axis.ratio - 0.5
end

-- The sum of the inputs within `radius` of each place, each weighted by a function of its distance.
local function blend(x, dim, places, radius, weight_at)
  local sum
  for step = 1 - radius, radius do
    local neighbours = places:floor() + step
    local weights = weight_at((places - neighbours):abs()):reshape(shapes.along(x.ndim, dim, #places))
    local term = positions.take(x, dim, neighbours:cast("int32")) * weights
    sum = sum and sum + term or term
  end
  return sum
end

local function linear(x, axis)
  if axis.size == x:size(axis.dim) then
    return x:clone() -- as in PyTorch, whatever the scale factor
  end
  return blend(x, axis.dim, places_of(x, axis):relu(), 1, function(d)
    return 1 - d
  end)
end

local function cubic(x, axis)
  return blend(x, axis.dim, places_of(x, axis), 2, function(d)
    local near = ((CUBIC_SLOPE + 2) * d - (CUBIC_SLOPE + 3)) * d * d + 1
    return d:le(1):where(near, CUBIC_SLOPE * (d - 1) * (d - 2):square())
  end)
end

-- Those that blend are each for one number of spatial dims.
local MODES = {
  nearest = { resize = nearest },
  ["nearest-exact"] = { resize = nearest_exact },
  linear = { resize = linear, rank = 1 },
  bilinear = { resize = linear, rank = 2 },
  trilinear = { resize = linear, rank = 3 },
  bicubic = { resize = cubic, rank = 2 },
}

local interpolate_options = options.define({
  mode = { check.one_of(lists.sorted_keys(MODES)), "nearest" },
  scale_factor = { options.any },
  align_corners = { check.boolean, false },
})

local function read_axes(shape, size, opts)
  if (type(size) == "nil") == (type(opts.scale_factor) == "nil") then
    errors.raise("give either a size or a scale_factor")
  elseif shapes.count(shape, 3) == 0 then
    errors.raise("the input %s has nothing to resize", shapes.format(shape))
  end
  local factors = opts.scale_factor and check.per_dim(opts.scale_factor, #shape - 2, "scale_factor", check.non_negative)
  local sizes = factors or check.per_dim(size, #shape - 2, "the size", check.positive_count)
  return lists.map(sizes, function(given, i)
    local inputs = shape[i + 2]
    return {
      dim = i + 2,
      size = factors and check.positive_count(math.floor(inputs * given), "the scaled size") or given,
      ratio = (factors and 1 or inputs) / given,
      align_corners = opts.align_corners,
    }
  end)
end

---Resizes the dims after `{ batch, channels }`.
---```lua
---lg.tensor({ { { 0, 4 } } }):interpolate(4, { mode = "linear" }) --> {{{0, 1, 3, 4}}}
---lg.tensor({ { { 0, 4 } } }):interpolate({ scale_factor = 2 }) --> {{{0, 0, 4, 4}}}
---```
---@param size? integer|integer[]|table
---@param opts? luagrad.InterpolateOptions
---@return luagrad.Tensor
function Tensor:interpolate(size, opts)
  size, opts = options.after(size, opts)
  local given = interpolate_options(opts)
  local mode = MODES[given.mode]
  local shape = check.rank(self, (mode.rank or 1) + 2, mode.rank and mode.rank + 2, "the input")
  if given.align_corners and not mode.rank then
    errors.raise('align_corners does not go with the mode "%s"', given.mode)
  end
  local function resize(x)
    for _, axis in ipairs(read_axes(shape, size, given)) do
      x = mode.resize(x, axis)
    end
    return x
  end
  return mode.rank and operands.evaluate(self, resize) or resize(self)
end
