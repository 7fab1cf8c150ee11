-- `lg.optim`: optimizers and learning-rate schedules.

local named = require("luagrad.errors").named
local schedules = require("luagrad.optim.schedules")

---@class luagrad.optim
local optim = {
  Adam = named("Adam", (require("luagrad.optim.adam"))),
  SGD = named("SGD", (require("luagrad.optim.sgd"))),
  cosine = named("cosine", schedules.cosine),
}

return optim
