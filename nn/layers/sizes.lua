-- The sizes of kernels and windows, as `print(model)` shows them.

local shapes = require("luagrad.shapes")

local sizes = {}

---One number if they are all the same, and otherwise the list.
---@param list integer[]
---@return string
function sizes.show(list)
  return math.min(unpack(list)) == math.max(unpack(list)) and tostring(list[1]) or shapes.format(list)
end

return sizes
