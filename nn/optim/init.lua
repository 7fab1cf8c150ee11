-- `lg.optim`: optimizers, learning-rate schedules, and the clipping and scaling of gradients.

local adam = require("luagrad.optim.adam")
local clipping = require("luagrad.optim.clipping")
local layerwise = require("luagrad.optim.layerwise")
local named = require("luagrad.errors").named
local scaling = require("luagrad.optim.scaling")
local schedules = require("luagrad.optim.schedules")

---@class luagrad.optim
local optim = {
  Adam = named("Adam", adam.Adam),
  AdamW = named("AdamW", adam.AdamW),
  LAMB = named("LAMB", layerwise.LAMB),
  LARS = named("LARS", layerwise.LARS),
  Muon = named("Muon", (require("luagrad.optim.muon"))),
  RMSprop = named("RMSprop", (require("luagrad.optim.rmsprop"))),
  SGD = named("SGD", (require("luagrad.optim.sgd"))),

  cosine = named("cosine", schedules.cosine),
  exponential = named("exponential", schedules.exponential),
  linear = named("linear", schedules.linear),
  multi_step = named("multi_step", schedules.multi_step),
  one_cycle = named("one_cycle", schedules.one_cycle),
  step = named("step", schedules.step),

  LossScaler = named("LossScaler", scaling.LossScaler),
  clip_grad_norm = named("clip_grad_norm", clipping.clip_grad_norm),
  clip_grad_value = named("clip_grad_value", clipping.clip_grad_value),
}

return optim
