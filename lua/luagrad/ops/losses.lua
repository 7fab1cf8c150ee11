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

local ZERO, ONE, format = operands.ZERO, operands.ONE, shapes.format
local LEAST_LOGARITHM, LEAST_SPREAD = operands.constant(-100), operands.constant(1e-12)
local REDUCTION = { check.one_of({ "mean", "sum", "none" }), "mean" }
local LABEL_ADVICE = " (Lua counts from 1: add 1 to labels from a 0-based file)"

local reduction_options = options.define({ reduction = REDUCTION })
local smooth_l1_options = options.define({ reduction = REDUCTION, beta = { check.non_negative, 1 } })
local huber_options = options.define({ reduction = REDUCTION, delta = { check.positive, 1 } })
local binary_options = options.define({ reduction = REDUCTION, weight = { check.tensor } })
local logits_options =
  options.define({ reduction = REDUCTION, weight = { check.tensor }, pos_weight = { check.tensor } })

local divergence_options = options.define({
  reduction = { check.one_of({ "mean", "batchmean", "sum", "none" }), "mean" },
  log_target = { check.boolean, false },
})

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
  elseif reduction == "batchmean" then
    return losses:sum() / (losses.shape[1] or 1)
  end
  return reduction == "sum" and losses:sum() or losses:sum() / (total_weight or losses:numel())
end

local function class_dim(scores)
  return math.min(2, #check.rank(scores, 1, nil, "the input"))
end

local function class_weights(weight, scores, dim)
  local classes = scores:size(dim)
  weight = weight and operands.as_floats(check.shaped(weight, { classes }, "the weight")) -- their total is a long sum
  return weight and weight:reshape(shapes.along(scores.ndim, dim, classes))
end

-- A mask like `scores` that is true at each label's class, and with `ignore_index` the mask of the labels that count.
local function read_labels(labels, scores, dim, ignore_index)
  local classes, expected = scores:size(dim), lists.without(scores.shape, { dim })
  if not shapes.equal(labels.shape, expected) then
    local message = "the input %s needs labels of shape %s, not %s"
    errors.raise(message, format(scores.shape), format(expected), format(labels.shape))
  end
  local counts, valid = ignore_index and labels:ne(ignore_index), positions.are_within(labels, classes)
  local message = positions.complaint(labels, classes, "label") .. LABEL_ADVICE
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
  local terms = log_probabilities * (operands.as_floats(target) * (1 - smoothing) + smoothing / target:size(dim))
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

-- Reduces `formula(x, target, opts)`. Broadcasting {n, 1} against {n} would give a loss that is wrong and looks right.
local function elementwise_loss(formula, input, target, opts)
  if not shapes.equal(input.shape, check.tensor(target, "the target").shape) then
    errors.raise("the input and the target differ in shape: %s and %s", format(input.shape), format(target.shape))
  end
  return operands.evaluate(core.convert(input, (operands.common(input, target))), function(x)
    return reduce(formula(x, core.convert(target, x.dtype), opts), opts.reduction)
  end)
end

local function squared_error(x, target)
  return (x - target):square()
end

local function absolute_error(x, target)
  return (x - target):abs()
end

local function smooth_absolute_error(x, target, width)
  local distance = absolute_error(x, target)
  if width == 0 then
    return distance
  end
  local is_near = distance:lt(width)
  return is_near:where(is_near:where(x - target, ZERO):square() / (2 * width), distance - width / 2)
end

local function weight_for(x, weight, what)
  if not shapes.fits(weight.shape, x.shape) then
    errors.raise("%s, of shape %s, does not fit the input %s", what, format(weight.shape), format(x.shape))
  end
  return weight
end

local function apply_weight(losses, weight)
  return weight and losses * weight_for(losses, weight, "the weight") or losses
end

local function require_probabilities(t, what)
  core.require(t:ge(ZERO):logical_and(t:le(ONE)), t, what .. " must be from 0 to 1, not %s")
end

-- The logarithms and their slopes are both bounded, so that a certain and wrong answer is a finite loss that can learn.
local function binary_entropy(p, target, opts)
  require_probabilities(p, "the input")
  require_probabilities(target, "the target")
  local spread = (p * (ONE - p)):clamp(LEAST_SPREAD)
  local log_yes = core.with_slope(p:log():clamp(LEAST_LOGARITHM), p, (ONE - p) / spread)
  local log_no = core.with_slope(p:neg():log1p():clamp(LEAST_LOGARITHM), p, -p / spread)
  return apply_weight(-(target * log_yes + (ONE - target) * log_no), opts.weight)
end

local function binary_entropy_of_logits(x, target, opts)
  local yes = opts.pos_weight and target * weight_for(x, opts.pos_weight, "pos_weight") or target
  return apply_weight(-(yes * x:logsigmoid() + (ONE - target) * x:neg():logsigmoid()), opts.weight)
end

local function divergence(x, target, opts)
  if opts.log_target then
    return target:exp() * (target - x)
  end
  return target * (target:eq(ZERO):where(ONE, target):log() - x)
end

---The squared difference from a target of the same shape.
---```lua
---lg.tensor({ 1, 3 }):mse_loss(lg.zeros(2)) --> 5
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction? } the mean by default
---@return luagrad.Tensor
function Tensor:mse_loss(target, opts)
  return elementwise_loss(squared_error, self, target, reduction_options(opts))
end

---The absolute difference from a target of the same shape.
---```lua
---lg.tensor({ 1, -3 }):l1_loss(lg.zeros(2)) --> 2
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction? } the mean by default
---@return luagrad.Tensor
function Tensor:l1_loss(target, opts)
  return elementwise_loss(absolute_error, self, target, reduction_options(opts))
end

---`l1_loss`, rounded off by a parabola within `beta` of the target.
---```lua
---lg.tensor({ 1, 5 }):smooth_l1_loss(lg.zeros(2), { beta = 2, reduction = "none" }) --> {0.25, 4}
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction?, beta: number? } the mean and 1 by default
---@return luagrad.Tensor
function Tensor:smooth_l1_loss(target, opts)
  return elementwise_loss(function(x, y, given)
    return smooth_absolute_error(x, y, given.beta)
  end, self, target, smooth_l1_options(opts))
end

---Half the squared difference within `delta` of the target, and a straight line beyond.
---```lua
---lg.tensor({ 1, 5 }):huber_loss(lg.zeros(2), { delta = 2, reduction = "none" }) --> {0.5, 8}
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction?, delta: number? } the mean and 1 by default
---@return luagrad.Tensor
function Tensor:huber_loss(target, opts)
  return elementwise_loss(function(x, y, given)
    return given.delta * smooth_absolute_error(x, y, given.delta)
  end, self, target, huber_options(opts))
end

---The cross-entropy of these probabilities of yes with a target's. Each logarithm counts as at least -100.
---```lua
---lg.tensor({ 0.5, 1 }):binary_cross_entropy(lg.zeros(2), { reduction = "none" }) --> {0.6931, 100}
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction?, weight: luagrad.Tensor? } the weight broadcasts to the input
---@return luagrad.Tensor
function Tensor:binary_cross_entropy(target, opts)
  return elementwise_loss(binary_entropy, self, target, binary_options(opts))
end

---`binary_cross_entropy` of the sigmoid of these logits, without underflow.
---```lua
---lg.tensor({ 0, 500 }):binary_cross_entropy_with_logits(lg.zeros(2), { reduction = "none" }) --> {0.6931, 500}
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction?, weight: luagrad.Tensor?, pos_weight: luagrad.Tensor? } both weights
---broadcast to the input; `pos_weight` is for the yeses alone
---@return luagrad.Tensor
function Tensor:binary_cross_entropy_with_logits(target, opts)
  return elementwise_loss(binary_entropy_of_logits, self, target, logits_options(opts))
end

---The Kullback-Leibler divergence of a target's probabilities from these log-probabilities. The reduction "batchmean",
---the sum divided by the first size, is the mean divergence of a batch.
---```lua
---lg.tensor({ { 0.5, 0.5 } }):log():kl_div(lg.tensor({ { 1, 0 } }), { reduction = "batchmean" }) --> 0.6931
---```
---@param target luagrad.Tensor
---@param opts? { reduction: luagrad.Reduction|"batchmean"?, log_target: boolean? } the mean of all terms by default
---@return luagrad.Tensor
function Tensor:kl_div(target, opts)
  return elementwise_loss(divergence, self, target, divergence_options(opts))
end
