-- `lg.data`: datasets, and batches of them.

local named = require("luagrad.errors").named

---@class luagrad.data
local data = {
  batches = named("batches", (require("luagrad.data.batches"))),
  fashion_mnist = named("fashion_mnist", (require("luagrad.data.fashion_mnist"))),
}

return data
