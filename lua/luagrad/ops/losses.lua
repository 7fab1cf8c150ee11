-- Loss functions. Each gives the mean of its elements' losses, or their sum, or all of them.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local positions = require("luagrad.positions")
local shapes = require("luagrad.shapes")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

---@alias luagrad.Reduction "mean"|"sum"|"none"

---@class luagrad.ClassLossOptions
---@field reduction? luagrad.Reduction the mean by default
---@field weight? luagrad.Tensor one for each class
---@field ignore_index? integer a label that counts for nothing, in range or not

---@class luagrad.CrossEntropyOptions: luagrad.ClassLossOptions
---@field label_smoothing? number the share of each target that is spread evenly over the classes

local ZERO, format = operands.ZERO, shapes.format
local REDUCTION = { check.one_of({ "mean", "sum", "none" }), "mean" }
local BAD_LABEL = "label %%s is %s 1..%d (Lua counts from 1: add 1 to labels from a 0-based file)"

local reduction_options = options.define({ reduction = REDUCTION })

local nll_options = options.define({
  reduction = REDUCTION,
  weight = { check.tensor },
  ignore_index = { check.integer },
})

local cross_entropy_options = options.define({
  reduction = REDUCTION,
  weight = { check.tensor },
  ignore_index = { check.integer },
  label_smoothing = { check.fraction, 0 },
})

-- The mean is by `total_weight` if there is one, and otherwise by the count.
local function reduce(losses, reduction, total_weight)
  if reduction == "none" then
    return losses
  end
  return reduction == "sum" and losses:sum() or losses:sum() / (total_weight or losses:numel())
end

local function class_dim(scores)
  return math.min(2, #check.rank(scores, 1, nil, "the input"))
end

local function class_weights(weight, scores, dim)
  local classes = scores:size(dim)
  return weight and check.shaped(weight, { classes }, "the weight"):reshape(shapes.along(scores.ndim, dim, classes))
end

-- A mask like `scores` that is true at each label's class, and with `ignore_index` the mask of the labels that count.
local function read_labels(labels, scores, dim, ignore_index)
  local classes, expected = scores:size(dim), lists.without(scores.shape, { dim })
  if not shapes.equal(labels.shape, expected) then
    local message = "the input %s needs labels of shape %s, not %s"
    errors.raise(message, format(scores.shape), format(expected), format(labels.shape))
  end
  local counts, valid = ignore_index and labels:ne(ignore_index), positions.are_within(labels, classes)
  local message = BAD_LABEL:format(dtypes.is_float(labels.dtype) and "not a whole number in" or "outside", classes)
  core.require(counts and valid:logical_or(counts:logical_not()) or valid, labels, message)
  local offsets = positions.to_offsets(labels, classes):unsqueeze(dim)
  local is_label = offsets:eq(positions.along(scores.ndim, dim, classes, scores.device))
  return counts and is_label:logical_and(counts:unsqueeze(dim)) or is_label, counts
end

-- Picking by a mask costs no more than the softmax did, and unlike a gather it fuses with it in both directions.
local function label_loss(log_probabilities, target, opts)
  local dim, smoothing = class_dim(log_probabilities), opts.label_smoothing or 0
  local labels = positions.tensor(target, log_probabilities)
  local is_label, counts = read_labels(labels, log_probabilities, dim, opts.ignore_index)
  local weights = class_weights(opts.weight, log_probabilities, dim)
  local weighted = weights and log_probabilities * weights or log_probabilities
  local losses = -is_label:where(weighted, ZERO):sum(dim)
  if smoothing > 0 then
    local spread = -weighted:mean(dim)
    losses = (1 - smoothing) * losses + smoothing * (counts and counts:where(spread, ZERO) or spread)
  end
  return reduce(losses, opts.reduction, weights and is_label:where(weights, ZERO):sum() or counts and counts:sum())
end

local function distribution_loss(log_probabilities, target, opts)
  if opts.ignore_index then
    errors.raise("ignore_index goes with labels, not with probabilities")
  end
  local dim, smoothing = class_dim(log_probabilities), opts.label_smoothing
  local weights = class_weights(opts.weight, log_probabilities, dim)
  local terms = log_probabilities * (target * (1 - smoothing) + smoothing / target:size(dim))
  return reduce(-(weights and terms * weights or terms):sum(dim), opts.reduction)
end

---How far these logits, `{ batch, classes, ... }` or `{ classes }`, are from the target: the negative logarithm of the
---probability that their softmax gives it.
---```lua
---lg.zeros(2, 4):cross_entropy({ 1, 3 }) --> 1.386
---```
---@param target luagrad.Positions labels, in the input's shape less its classes; or probabilities, in its whole shape
---@param opts? luagrad.CrossEntropyOptions
---@return luagrad.Tensor
function Tensor:cross_entropy(target, opts)
  local given = cross_entropy_options(opts)
  local is_float = core.is_tensor(target) and dtypes.is_float(target.dtype)
  local loss = is_float and shapes.equal(target.shape, self.shape) and distribution_loss or label_loss
  return operands.evaluate(self, function(logits)
    return loss(logits:log_softmax(class_dim(logits)), target, given)
  end)
end

---The negative of these log-probabilities, `{ batch, classes, ... }` or `{ classes }`, at the labels.
---```lua
---lg.tensor({ { -1, -2 }, { -3, -4 } }):nll_loss({ 1, 2 }) --> 2.5
---```
---@param labels luagrad.Positions in the input's shape less its classes
---@param opts? luagrad.ClassLossOptions
---@return luagrad.Tensor
function Tensor:nll_loss(labels, opts)
  return operands.evaluate(self, label_loss, labels, nll_options(opts))
end

-- Broadcasting {n, 1} against {n} would give a loss that is wrong and looks right.
local function check_same_shape(input, target)
  if not shapes.equal(input.shape, check.tensor(target, "the target").shape) then
    errors.raise("the input and the target differ in shape: %s and %s", format(input.shape), format(target.shape))
  end
end

---The squared difference from a target of the same shape.
---```lua
---lg.tensor({ 1, 3 }):mse_loss(lg.zeros(2)) --> 5
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction? } the mean by default
---@return luagrad.Tensor
function Tensor:mse_loss(target, opts)
  check_same_shape(self, target)
  return operands.evaluate(self, function(x)
    return reduce((x - target):square(), reduction_options(opts).reduction)
  end)
end
