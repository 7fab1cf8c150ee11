-- How many rows of the batch this rank's loss is a mean of, and so its weight among the ranks'. Shared batches know the
-- rows while each is trained on before the next is taken. Otherwise they come from the shape of the model's input, and
-- the ranks compare what else they can see, so that a wrong guess is an error.

local context = require("luagrad.context")
local core = require("luagrad.core")
local devices = require("luagrad.devices")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local shapes = require("luagrad.shapes")
local sharing = require("luagrad.dist.sharing")
local sizes = require("luagrad.sizes")
local walk = require("luagrad.nn.walk")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local weighing = {}

local PURPOSE = "backward's count of rows"
local UNSURE = "cannot tell how many rows of the batch each rank has, since %s: give distribute %s"
local REMEDIES = "the option batch_dim, or batches, and train on each of those before taking the next"

---@class luagrad.Inputs what a distributed model has been called on, while gradients were on
---@field shape integer[]? the latest
---@field shares table<string, integer> by shape, the rows of the share that it came with

---@return luagrad.Inputs
function weighing.watch_inputs(model)
  local inputs = { shares = {} }
  if walk.is_module(model) then
    model._note_input = function(x)
      native.update_grad_mode()
      if not context.state.no_grad then
        inputs.shape = core.is_tensor(x) and x.ndim > 0 and x.shape or nil
      end
    end
  end
  return inputs
end

local function has_variables(shape)
  return lists.set(lists.map(shape, sizes.is_size))[true]
end

local function rows_along(dim, shape)
  if not shape or dim > #shape then
    local given = shape and "its input has the shape " .. shapes.format(shape) or "it has not been called on a tensor"
    errors.raise("the model was distributed with batch_dim = %d, but %s", dim, given)
  end
  return shape[dim]
end

-- A share that was kept for later goes by whatever share was taken last, unless its shape gives it away.
local function refuse_earlier_share(inputs, rows)
  local shape = inputs.shape or {}
  if has_variables(shape) then
    return
  end
  local key = shapes.format(shape)
  inputs.shares[key] = inputs.shares[key] or lists.set(shape)[rows] and rows
  if inputs.shares[key] and inputs.shares[key] ~= rows then
    local cause = "the latest share has %d, but the input's shape, %s, is that of an earlier one with %d"
    errors.raise(UNSURE, cause:format(rows, key, inputs.shares[key]), "the option batch_dim")
  end
end

-- Gives nothing if they have to be guessed.
local function known_rows(replicas)
  for _, replica in ipairs(replicas) do
    if replica.given.batch_dim then
      return rows_along(replica.given.batch_dim, replica.inputs.shape)
    end
  end
  for _, replica in ipairs(replicas) do
    local rows = replica.given.batches and sharing.rows()
    if rows then
      refuse_earlier_share(replica.inputs, rows)
      return rows
    end
  end
end

-- The oldest model is the likeliest to have been given the batch.
local function oldest_input(replicas)
  local shape
  for _, replica in ipairs(replicas) do
    shape = replica.inputs.shape or shape
  end
  return shape
end

-- Every rank's numbers, as a list of tensors with an element for each rank.
local function gather(numbers, like, digest)
  local own = lg.stack(lists.map(numbers, function(number)
    return lg.full({ 1 }, number, like)
  end))
  local place = lg.tensor(lists.with(lists.filled(context.state.ranks, 0), context.state.rank + 1, 1), like)
  local all = core.collective(own * place, PURPOSE, digest + 1)
  return unpack(lists.map(numbers, function(_, i)
    return all[i]
  end))
end

-- For each pair of ranks.
local function agree(values)
  return values:unsqueeze(2):eq(values)
end

local function require_of_pairs(applies, holds, cause)
  local ok = holds:logical_or(applies:logical_not())
  core.require(ok, ok, UNSURE:format(cause, REMEDIES))
end

-- The rows have to go with the elements that the loss takes in, wherever two ranks' losses have equally many terms.
local function guess_rows(y, shape, like, digest)
  local rows, own_terms, own_elements = shape and shape[1] or 1, 0, 0
  if not has_variables(shape or {}) then
    own_terms, own_elements = core.last_reductions(y)
  end
  local counts, widths, terms, elements =
    gather({ rows, shape and shapes.count(shape, 2) or -1, own_terms, own_elements }, like, digest)
  local have_rows = counts:unsqueeze(2):minimum(counts):gt(0)
  require_of_pairs(have_rows, agree(widths), "the model's inputs differ in more than their first dim")
  local comparable = agree(terms):logical_and(terms:gt(0))
  require_of_pairs(
    comparable,
    agree(counts):eq(agree(elements)),
    "no first dim of an input goes with the losses' sizes"
  )
  return rows, counts:sum()
end

---This rank's rows, and their share of all the ranks' as a tensor on `y`'s device.
---@param replicas luagrad.Replica[] those that a backward pass from `y` reaches, the newest first
---@param digest integer which the ranks have to agree on
---@return integer, luagrad.Tensor
function weighing.weigh(y, replicas, digest)
  local like = { dtype = devices.widest_float[y.device], device = y.device }
  local rows = known_rows(replicas)
  local total = rows and core.collective(lg.full({}, rows, like), PURPOSE, digest + 1)
  if not rows then
    rows, total = guess_rows(y, oldest_input(replicas), like, digest)
  end
  sharing.note_training(y.device)
  return rows, lg.full({}, rows, like) / total:clamp(1)
end

return weighing
