-- The three layouts of sequences: `{ length, batch, features }`, the same with the batch first, and one with no batch.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local shapes = require("luagrad.shapes")

local sequences = {}

---The shape of a tensor of `rank` dims, or of one fewer if it has no batch, whose last size is `features`.
---@return integer[]
function sequences.check_features(x, rank, features, what)
  local shape = check.rank(x, rank - 1, rank, what)
  if shape[#shape] ~= features then
    errors.raise("%s %s has %d features, not %d", what, shapes.format(shape), shape[#shape], features)
  end
  return shape
end

---A user's sequences with three dims, of which `batch_dim`, 1 or 2, is the batch.
---@return luagrad.Tensor
function sequences.arrange(x, batch_first, batch_dim)
  if x.ndim == 2 then
    return x:unsqueeze(batch_dim)
  end
  return batch_first == (batch_dim == 1) and x or x:transpose(1, 2)
end

---The inverse of `arrange`, for a result that is to be laid out as `input` is.
---@return luagrad.Tensor
function sequences.restore(y, input, batch_first, batch_dim)
  return input.ndim == 2 and y:squeeze(batch_dim) or sequences.arrange(y, batch_first, batch_dim)
end

return sequences
