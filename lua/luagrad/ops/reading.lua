-- Asking a tensor about itself, and reading its values into Lua. A read runs whatever work the values need.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local host = require("luagrad.host")
local shapes = require("luagrad.shapes")

---@class luagrad
local lg = require("luagrad.namespace")
---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

---Whether a value is a tensor.
---```lua
---lg.is_tensor(lg.ones(1)), lg.is_tensor({ 1 }) --> true, false
---```
---@param value any
---@return boolean
function lg.is_tensor(value)
  return core.is_tensor(value)
end

---The size of one dim, or with no dim the shape.
---```lua
---lg.zeros(2, 3):size(-1) --> 3
---```
---@param dim integer
---@return integer
---@overload fun(self: luagrad.Tensor): integer[]
function Tensor:size(dim)
  local shape = core.shape(self)
  return dim and shape[check.dim(dim, #shape)] or shape --[[@as any]]
end

---The number of elements.
---```lua
---lg.zeros(2, 3):numel() --> 6
---```
---@return integer
function Tensor:numel()
  return shapes.count(core.shape(self))
end

---The value of a tensor of one element, as a number or a boolean. A Lua number rounds an integer past 2^53, where
---`tostring` and `bytes` are exact.
---```lua
---lg.tensor({ 1, 2 }):sum():item() --> 3
---```
---@return any
function Tensor:item()
  local value = core.item(self)
  if value == nil then
    errors.raise("needs one element, but the shape is %s: use :totable", shapes.format(self.shape))
  end
  return value
end

---The values as nested lists. A 0-d tensor gives its value.
---```lua
---lg.eye(2):totable()[2] --> {0, 1}
---```
---@return any
function Tensor:totable()
  return host.to_lists(self)
end

---The row-major elements as a string, in this machine's byte order.
---```lua
---lg.tensor({ 104, 105 }, { dtype = "uint8" }):bytes() --> "hi"
---```
---@return string
function Tensor:bytes()
  local byte_count = self:numel() * dtypes.by_name[self.dtype].bytes
  local array = host.array("uint8", byte_count)
  core.read(self, array, byte_count)
  return ffi.string(array, byte_count)
end
