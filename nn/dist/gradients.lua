-- The backward pass of a distributed model. Each rank's loss is taken for a mean over its own rows, so it is weighed by
-- their share of all the rows, and the gradients are summed. The weight goes in at the start of the pass, since a
-- BatchNorm mixes the ranks' gradients on the way.

local buckets = require("luagrad.dist.buckets")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local persistent = require("luagrad.persistent")
local ranks = require("luagrad.ranks")
local shapes = require("luagrad.shapes")
local state = require("luagrad.nn.state")
local weighing = require("luagrad.dist.weighing")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local gradients = {}

---@class luagrad.Replica one rank's copy of a distributed model
---@field model table
---@field given { batches: luagrad.Batches?, batch_dim: integer?, optimizers: luagrad.Optimizer[] }
---@field parameters luagrad.Tensor[] in the order in which a backward pass is likely to reach them, on every rank
---@field uses luagrad.Tensor[] for each, the bool that `ranks.use_of` may come to give
---@field inputs luagrad.Inputs

---@class luagrad.Trainee
---@field parameter luagrad.Tensor
---@field use luagrad.Tensor
---@field model_number integer
---@field number integer among its model's parameters
---@field is_reached boolean
---@field earlier luagrad.Tensor? its grad before the pass

-- The parameters that are not frozen, of each model that the pass reaches, and those models.
local function find_trainees(y)
  local trainees, replicas, seen = {}, {}, {}
  for model_number, replica in ipairs(persistent.replicas) do
    local reached = core.reaches(y, replica.parameters)
    local takes_part = lists.set(reached)[true]
    replicas[#replicas + 1] = takes_part and replica or nil
    for i, parameter in ipairs(takes_part and replica.parameters or {}) do
      local id = core.describe(parameter).id
      if parameter.requires_grad and not seen[id] then
        seen[id] = true
        trainees[#trainees + 1] = {
          parameter = parameter,
          use = replica.uses[i],
          is_reached = reached[i],
          model_number = model_number,
          number = i,
        }
      end
    end
  end
  return trainees, replicas
end

local function refuse_replaced()
  for _, replica in ipairs(persistent.replicas) do
    for _, parameter in ipairs(replica.parameters) do
      if state.replaced[parameter] then
        errors.raise("the model's :to or :cast has replaced the parameters that were distributed: distribute it again")
      end
    end
  end
end

-- Each rank would train its own copy of these on its own rows, and the models would drift apart.
local function refuse_left_out(y, trainees)
  local seen, left_out = {}, {}
  for _, trainee in ipairs(trainees) do
    seen[core.describe(trainee.parameter).id] = true
  end
  local function consider(parameter)
    left_out[#left_out + 1] = not seen[core.describe(parameter).id] and parameter.requires_grad and parameter or nil
  end
  for _, replica in ipairs(persistent.replicas) do
    for _, parameter in ipairs(state.parameters(replica.model)) do
      consider(parameter)
    end
    for _, opt in ipairs(replica.given.optimizers) do
      for _, member in ipairs(opt._members) do
        consider(member.parameter)
      end
    end
  end
  for i, is_reached in ipairs(core.reaches(y, left_out)) do
    if is_reached then
      errors.raise(
        "a parameter of shape %s in a distributed model or optimizer has not been distributed: "
          .. "call distribute on a model that has it",
        shapes.format(left_out[i].shape)
      )
    end
  end
end

-- Ranks that train different parameters of one shape would add up each other's gradients, so they compare this.
local function digest_of(trainees)
  local PRIME, digest = 2 ^ 31 - 1, 0
  for _, trainee in ipairs(trainees) do
    digest = ((digest * 65599 + trainee.model_number) % PRIME * 65599 + trainee.number) % PRIME
  end
  return digest
end

-- Recordings watch the table, and so it is replaced rather than changed.
local function start_to_track(trainee)
  local uses = { [core.describe(trainee.parameter).id] = trainee.use }
  for id, use in pairs(persistent.uses or {}) do
    uses[id] = use
  end
  persistent.uses = uses
end

local function note_use(trainee, users)
  if not trainee.is_reached and not ranks.use_of(trainee.parameter) then
    start_to_track(trainee)
  end
  local use = ranks.use_of(trainee.parameter)
  if use then
    use:assign(trainee.earlier and use:logical_or(users:gt(0)) or users:gt(0))
  end
  return use
end

-- A rank without rows has a loss of NaN, which a gradient may have been multiplied by.
local function own_gradient(trainee, rows)
  local parameter = trainee.parameter
  local dtype = core.describe(parameter).has_wide_grad and "float32" or parameter.dtype
  return rows > 0 and parameter.grad or parameter:zeros_like({ dtype = dtype })
end

-- After the gradients in a bucket comes a count for each, of the ranks that have used its parameter.
local function combine_bucket(trainees, parts)
  local like = { dtype = parts[1].dtype, device = parts[1].device }
  local reached = lists.map(trainees, function(trainee)
    return trainee.is_reached and 1 or 0
  end)
  local sums = buckets.exchange(lists.join(parts, { lg.tensor(reached, like) }), "backward's gradients")
  local written = {}
  for i, trainee in ipairs(trainees) do
    local earlier = trainee.earlier
    trainee.combined = earlier and earlier:assign(earlier + sums[i]) or sums[i]
    written[#written + 1] = trainee.combined
    written[#written + 1] = note_use(trainee, sums[#sums][i])
  end
  return written
end

local function combine(trainees, rows)
  local parts, written = lists.map(trainees, function(trainee)
    return own_gradient(trainee, rows)
  end), {}
  for _, bucket in ipairs(buckets.plan(parts)) do
    local function pick(list)
      return lists.map(bucket, function(i)
        return list[i]
      end)
    end
    written = lists.join(written, combine_bucket(pick(trainees), pick(parts)))
  end
  core.realize(written)
end

local function pass(y, seed, scale, trainees, replicas)
  local rows, weight = weighing.weigh(y, replicas, digest_of(trainees))
  core.backward(y, core.convert(seed and seed * weight or weight:expand(y.shape), y.dtype), scale)
  combine(trainees, rows)
end

---Takes the place of `core.backward`. Only this pass's gradients are sent, so those of earlier passes stand aside.
function gradients.backward(y, seed, scale)
  refuse_replaced()
  local trainees, replicas = find_trainees(y)
  refuse_left_out(y, trainees)
  if #replicas == 0 then
    return core.backward(y, seed, scale)
  end
  for _, trainee in ipairs(trainees) do
    trainee.earlier = trainee.parameter.grad
    core.set_grad(trainee.parameter, nil)
  end
  local ok, problem = pcall(native.without_grad, pass, y, seed, scale, trainees, replicas)
  for _, trainee in ipairs(trainees) do
    core.set_grad(trainee.parameter, trainee.combined or trainee.earlier)
  end
  if not ok then
    error(problem, 0)
  end
end

return gradients
