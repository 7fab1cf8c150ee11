-- What all optimizers share. Each supplies a rule: the tensors that it keeps for a parameter, the scalars that it
-- derives from the rate and the step count, and the update. All of that is tensors, so a step can be replayed.
--
-- As in PyTorch, a parameter counts only the steps in which it had a gradient. Nearly always that is all of them, so
-- parameters share one count and one set of scalars until they first sit out a step.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local groups = require("luagrad.optim.groups")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local recording = require("luagrad.recording")
local state = require("luagrad.nn.state")
local walk = require("luagrad.nn.walk")

local optimizer = {}

---@class luagrad.OptimizerRule
---@field new_state fun(parameter: luagrad.Tensor, opts: table): table<string, luagrad.Tensor>
---@field scalars fun(lr: luagrad.Tensor, step: luagrad.Tensor, opts: table): table
---@field update fun(parameter: luagrad.Tensor, grad: luagrad.Tensor, state: table, scalars: table, opts: table)

---@class luagrad.Optimizer
---@field lr number the learning rate; settable, to a number or a tensor, without a new recording
---@field package _rule luagrad.OptimizerRule
---@field package _options table
---@field package _members table[]
---@field package _tensors { lr: luagrad.Tensor, step: luagrad.Tensor, skipped: luagrad.Tensor, state: table[] }
local Optimizer = errors.namespace(check.receiver)

---Forgets the parameters' gradients, which `backward` would otherwise add to.
---```lua
---local w = lg.ones({ 1 }, { requires_grad = true })
---w:sum():backward()
---optim.SGD({ w }):zero_grad()
---w.grad --> nil
---```
function Optimizer:zero_grad()
  for _, member in ipairs(self._members) do
    core.set_grad(member.parameter, nil)
  end
end

local function scalars_for(self, i, shared)
  local tensors, member = self._tensors, self._members[i]
  local function derive(step)
    return self._rule.scalars(tensors.lr * member.group.lr_scale, step, self._options)
  end
  if recording.watch(member, "has_skipped") then
    return derive(tensors.step - tensors.skipped[i])
  end
  shared[member.group] = shared[member.group] or derive(tensors.step)
  return shared[member.group]
end

local function update_all(self)
  local tensors, shared, skips = self._tensors, {}, lists.filled(#self._members, 0)
  local written = { tensors.step:assign(tensors.step + 1) }
  for i, member in ipairs(self._members) do
    local parameter, decay = member.parameter, member.group.weight_decay
    local grad = parameter.requires_grad and parameter.grad
    if grad then
      grad = decay > 0 and grad + decay * parameter or grad
      self._rule.update(parameter, grad, tensors.state[i], scalars_for(self, i, shared), self._options)
      written[#written + 1] = parameter
      for _, name in ipairs(member.state_names) do
        written[#written + 1] = tensors.state[i][name]
      end
    else
      member.has_skipped, skips[i], skips.any = true, 1, true
    end
  end
  if skips.any then
    written[#written + 1] = tensors.skipped:assign(tensors.skipped + lg.tensor(skips, { device = tensors.step.device }))
  end
  core.realize(written)
end

---Updates each parameter that has a gradient and is not frozen.
---```lua
---local w = lg.ones({ 1 }, { requires_grad = true })
---w:sum():backward()
---optim.SGD({ w }, { lr = 0.25 }):step()
---w --> {0.75}
---```
function Optimizer:step()
  native.without_grad(update_all, self)
end

---A flat snapshot of the rate, the step count and what is kept for each parameter.
---```lua
---optim.Adam(nn.Linear(3, 2)):state_dict()["state.1.exp_avg"].shape --> {2, 3}
---```
---@return table<string, luagrad.Tensor>
function Optimizer:state_dict()
  return state.state_dict(self._tensors)
end

---Carries on from a snapshot of an optimizer like this one.
---```lua
---local model = nn.Linear(3, 2)
---local opt = optim.Adam(model)
---opt:load_state_dict(optim.Adam(model, { lr = 0.5 }):state_dict())
---opt.lr --> 0.5
---```
---@param tensors table<string, luagrad.Tensor>
---@param opts? { strict: boolean?, prefix: string? } as for `nn.load_state_dict`
function Optimizer:load_state_dict(tensors, opts)
  state.load_state_dict(self._tensors, tensors, opts)
  for i, skipped in ipairs(self._tensors.skipped:totable()) do
    self._members[i].has_skipped = self._members[i].has_skipped or skipped > 0 or nil
  end
end

local set_rate = errors.named("lr", function(self, rate)
  self._tensors.lr:assign(core.is_tensor(rate) and rate:detach() or check.non_negative(rate, "the rate"))
end)

local metatable = {}

function metatable.__index(self, key)
  return key == "lr" and self._tensors.lr:item() or Optimizer[key]
end

function metatable.__newindex(self, key, value)
  if key ~= "lr" then
    errors.raise("cannot set %s on an optimizer: only lr can be set", check.show(key))
  end
  set_rate(self, value)
end

---@param rule luagrad.OptimizerRule
---@param model table
---@param opts table checked options, with `lr` and `weight_decay`
---@return luagrad.Optimizer
function optimizer.new(rule, model, opts)
  local members = groups.assign(model, opts.weight_decay)
  local scalar = { dtype = "float64", device = members[1].parameter.device }
  local tensors =
    { lr = lg.full({}, opts.lr, scalar), step = lg.zeros({}, scalar), skipped = lg.zeros({ #members }, scalar) }
  tensors.state = lists.map(members, function(member)
    local kept = rule.new_state(member.parameter, opts)
    member.state_names = walk.keys(kept)
    return kept
  end)
  return setmetatable({ _rule = rule, _options = opts, _members = members, _tensors = tensors }, metatable)
end

return optimizer
