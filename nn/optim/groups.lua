-- Reads what an optimizer is to train: a model, or a list of models, tensors and groups with settings of their own.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local options = require("luagrad.options")
local state = require("luagrad.nn.state")

local groups = {}

---@class luagrad.ParameterGroup
---@field params table|luagrad.Tensor
---@field lr_scale? number multiplies the optimizer's rate; 1 by default
---@field weight_decay? number the optimizer's by default

local group_options = options.define({
  params = { options.any },
  lr_scale = { check.non_negative, 1 },
  weight_decay = { check.non_negative },
})

local function is_plain(value)
  return type(value) == "table" and not getmetatable(value)
end

local function is_group(value)
  return is_plain(value) and value.params
end

-- What tells a lone group from a model that has a field called `params`.
local function has_settings(group)
  return group.lr_scale or group.weight_decay or group.lr
end

local function as_groups(model)
  if is_group(model) and has_settings(model) then
    return { model }
  end
  local listed, has_groups = {}, false
  for i, item in ipairs(is_plain(model) and model or {}) do
    listed[i], has_groups = is_group(item) and item or { params = item }, has_groups or is_group(item)
  end
  return has_groups and check.list(model, "a list with groups in it") and listed or { { params = model } }
end

---Each parameter once, with its group: its `number`, its `lr_scale`, and the optimizer's `options` as it amends them.
---@return table[]
function groups.assign(model, opts)
  local members, group_of = {}, {}
  for number, listed in ipairs(as_groups(model)) do
    local given = group_options(listed)
    local amended = setmetatable({ weight_decay = given.weight_decay }, { __index = opts })
    local group = { number = number, lr_scale = given.lr_scale, options = amended }
    for _, parameter in ipairs(state.parameters({ given.params })) do
      local id = core.describe(parameter).id
      if group_of[id] then
        errors.raise("a parameter is in both group %d and group %d", group_of[id], number)
      end
      group_of[id], members[#members + 1] = number, { parameter = parameter, group = group }
    end
  end
  if #members == 0 then
    errors.raise("there are no parameters to train in %s: make them with nn.parameter", check.show(model))
  end
  return members
end

return groups
