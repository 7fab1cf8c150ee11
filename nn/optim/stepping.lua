-- One step of an optimizer: its rule applied to each parameter that has a gradient.
--
-- As in PyTorch, a parameter counts only the steps in which it had a gradient. Nearly always that is all of them, so
-- parameters share one count and one set of scalars until they first sit out a step.

local core = require("luagrad.core")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local ranks = require("luagrad.ranks")
local recording = require("luagrad.recording")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local stepping = {}

-- They are worked out in float64, where the device has it.
local function derive_scalars(self, member, step)
  local lr, scalars = self._tensors.lr, {}
  local derived = self._rule.scalars(lr * member.group.lr_scale, step, member.group.options)
  for _, name in ipairs(lists.sorted_keys(derived)) do
    scalars[name] = derived[name] and operands.to_tensor(derived[name], member.dtype, lr.device) or nil
  end
  return scalars
end

local function scalars_for(self, i, shared)
  local tensors, member = self._tensors, self._members[i]
  if recording.watch(member, "has_skipped") then
    return derive_scalars(self, member, tensors.step - tensors.skipped[i])
  end
  shared[member.sharing] = shared[member.sharing] or derive_scalars(self, member, tensors.step)
  return shared[member.sharing]
end

-- Gives a function that makes a step's writes, and lists the tensors that it has written to. A step that is not
-- `allowed` writes their own values back. Later terms read what was written, so they all stay in one kernel.
local function writer(allowed, written)
  return function(target, value)
    value = core.convert(value, target.dtype)
    written[#written + 1] = target:assign(allowed and allowed:where(value, target) or value)
    return target
  end
end

-- An element that is not its master copy rounded has been written to since the last step, and that write counts.
local function weight_of(parameter, master)
  return master and master:cast(parameter.dtype):eq(parameter):where(master, parameter) or parameter
end

local function update(self, i, grad, scalars, write)
  local member, tensors = self._members[i], self._tensors.state[i]
  local parameter, master, opts = member.parameter, tensors.master, member.group.options
  local kept = setmetatable({}, {
    __index = tensors,
    __newindex = function(_, name, value)
      write(tensors[name], value)
    end,
  })
  local slope = core.convert(grad, member.dtype)
  local weight = self._rule.update(weight_of(parameter, master), opts.maximize and -slope or slope, kept, scalars, opts)
  write(parameter, master and write(master, weight) or weight)
end

---@return luagrad.Tensor? grad nil for a frozen parameter
function stepping.grad_of(member)
  return member.parameter.requires_grad and member.parameter.grad or nil
end

-- Whether any rank has used a parameter is known only as the step runs.
local function update_if_used(self, i, used, allowed, written)
  local member, skipped = self._members[i], self._tensors.skipped[i]
  member.has_skipped = true
  if not member.is_elsewhere then
    local write = writer(allowed and allowed:logical_and(used) or used, written)
    update(self, i, stepping.grad_of(member), scalars_for(self, i, {}), write)
  end
  writer(allowed, written)(skipped, skipped + used:logical_not())
end

---@param self luagrad.Optimizer
---@param allowed? luagrad.Tensor a bool, which is false for a step that changes nothing
function stepping.update_all(self, allowed)
  local tensors, shared, skips, has_skips = self._tensors, {}, lists.filled(#self._members, 0), false
  local written, stepped, sharding = {}, {}, recording.watch(self, "_sharding")
  local write = writer(allowed, written)
  write(tensors.step, tensors.step + 1)
  for i, member in ipairs(self._members) do
    local grad, used = stepping.grad_of(member), ranks.use_of(member.parameter)
    stepped[#stepped + 1] = grad and member or nil
    if not grad then
      member.has_skipped, skips[i], has_skips = true, 1, true
    elseif used then
      update_if_used(self, i, used, allowed, written)
    elseif not member.is_elsewhere then
      update(self, i, grad, scalars_for(self, i, shared), write)
    end
  end
  if has_skips then
    write(tensors.skipped, tensors.skipped + lg.tensor(skips, { device = tensors.step.device }))
  end
  core.realize(written)
  if sharding then
    sharding.share_weights(stepped)
  end
end

return stepping
