-- The table that `require("luagrad")` returns. Each family of operations adds its own functions.

---@class luagrad: luagrad.Tensor
---@field nn luagrad.nn
---@field optim luagrad.optim
---@field data luagrad.data
local lg = require("luagrad.errors").namespace()

return lg
