-- `lg.nn`: modules, their parameters and state, and the layers.

local linear = require("luagrad.nn.layers.linear")
local module = require("luagrad.nn.module")
local named = require("luagrad.errors").named
local normalization = require("luagrad.nn.layers.normalization")
local plumbing = require("luagrad.nn.layers.plumbing")
local spatial = require("luagrad.nn.layers.spatial")
local state = require("luagrad.nn.state")

---@class luagrad.nn
local nn = {
  module = named("module", module.define),
  parameter = named("parameter", state.parameter),
  parameters = named("parameters", state.parameters),
  state_dict = named("state_dict", state.state_dict),
  load_state_dict = named("load_state_dict", state.load_state_dict),

  BatchNorm2d = normalization.BatchNorm2d,
  Conv2d = spatial.Conv2d,
  Dropout = plumbing.Dropout,
  Embedding = linear.Embedding,
  Flatten = plumbing.Flatten,
  LayerNorm = normalization.LayerNorm,
  Linear = linear.Linear,
  MaxPool2d = spatial.MaxPool2d,
  Sequential = plumbing.Sequential,
}

return nn
