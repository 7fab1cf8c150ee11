-- The functions of luagrad.h that pass floats in and out.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local lg = require("luagrad")

local floats = {}

local Sizes = ffi.typeof("const int64_t *")

local function shape_at(address, ndim)
  local sizes = ffi.cast(Sizes, address) --[[@as any]]
  local shape = {}
  if ndim < 0 or ndim > core.MAX_DIMS then
    errors.raise("a tensor has 0 to %d dims, not %d", core.MAX_DIMS, ndim)
  elseif ndim > 0 and sizes == nil then
    errors.raise("the shape is NULL")
  end
  for dim = 1, ndim do
    shape[dim] = tonumber(sizes[dim - 1])
  end
  return shape
end

floats.push_floats = errors.named("luagrad_push_floats", function(sizes, data, ndim)
  return lg.from_pointer(data, shape_at(sizes, ndim))
end)

floats.borrow_floats = errors.named("luagrad_borrow_floats", function(sizes, data, ndim)
  return lg.from_pointer(data, shape_at(sizes, ndim), { borrow = data })
end)

floats.read_floats = errors.named("luagrad_read_floats", function(t, data, count)
  if check.tensor(t, "the value"):numel() ~= count then
    errors.raise("the tensor has %.0f elements, not %.0f", t:numel(), count)
  end
  core.convert(t, "float32"):copy_to(data, 4 * count)
end)

return floats
