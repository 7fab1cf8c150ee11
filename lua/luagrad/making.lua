-- What the functions that make tensors have in common: their options, and the two ways to give a shape.

local autograd = require("luagrad.autograd")
local check = require("luagrad.check")
local options = require("luagrad.options")
local settings = require("luagrad.settings")

local making = {}

---@class luagrad.TensorOptions
---@field dtype? luagrad.DType
---@field device? luagrad.Device by default, that of the settings
---@field requires_grad? boolean

local parse = options.define({
  dtype = { check.dtype },
  device = { check.device },
  requires_grad = { check.boolean, false },
})

---Makes a tensor with `build(dtype, device)`, as the options say.
---@param opts luagrad.TensorOptions?
---@param default_dtype luagrad.DType? nil leaves the choice to `build`
---@param build fun(dtype: any, device: luagrad.Device): luagrad.Tensor
---@param default_device luagrad.Device?
---@return luagrad.Tensor
function making.tensor(opts, default_dtype, build, default_device)
  local given = parse(opts)
  local t = build(given.dtype or default_dtype, given.device or default_device or settings.default_device())
  if given.requires_grad then
    autograd.set_requires_grad(t, true)
  end
  return t
end

---Reads `(2, 3)`, `(2, 3, opts)` or `({ 2, 3 }, opts)`.
---@return integer[] shape, luagrad.TensorOptions? opts
function making.shape_and_options(...)
  local arguments, count = { ... }, select("#", ...)
  if type(arguments[1]) == "table" then
    return check.shape(arguments[1]), arguments[2]
  end
  local opts = type(arguments[count]) == "table" and arguments[count] or nil
  return check.shape(check.integers("a size", unpack(arguments, 1, opts and count - 1 or count))), opts
end

return making
