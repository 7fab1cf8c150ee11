-- Attention with several heads, between learned projections. In the comments N is the batch, H the heads, L the
-- queries, S the keys, and D the size of a head.

local Linear = require("luagrad.nn.layers.linear").Linear
local check = require("luagrad.check")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local init = require("luagrad.nn.initial")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local module = require("luagrad.nn.module")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local parameters = require("luagrad.nn.parameters")
local sequences = require("luagrad.nn.layers.sequences")
local shapes = require("luagrad.shapes")

---@class luagrad.MultiheadAttentionOptions
---@field batch_first? boolean whether sequences are `{ batch, length, features }`; false by default
---@field dropout? number of the attention weights, in training; 0 by default
---@field bias? boolean whether the projections have one; true by default
---@field kdim? integer the features of a key; `dim` by default
---@field vdim? integer the features of a value; `dim` by default
---@field add_bias_kv? boolean whether to append a learned key and value
---@field add_zero_attn? boolean whether to append a key and a value of zeros

local format = shapes.format

local layer_options = options.define({
  batch_first = { check.boolean, false },
  dropout = { check.fraction, 0 },
  bias = { check.boolean, true },
  kdim = { check.positive_count },
  vdim = { check.positive_count },
  add_bias_kv = { check.boolean, false },
  add_zero_attn = { check.boolean, false },
})

local call_options = options.define({
  attn_mask = { check.tensor },
  key_padding_mask = { check.tensor },
  is_causal = { check.boolean, false },
  need_weights = { check.boolean, true },
  average_attn_weights = { check.boolean, true },
})

local NAMES, SEPARATE = { "the query", "the key", "the value" }, { "q_proj_weight", "k_proj_weight", "v_proj_weight" }

---Attention with several heads. Call it as `layer(query, key, value, opts)`, or as `layer(x, opts)` for self-attention,
---on `{ length, batch, features }` or `{ length, features }`. It returns the output and the attention weights.
---
---In the options, `attn_mask` is `{ queries, keys }` or `{ batch * heads, queries, keys }`, and `key_padding_mask` is
---`{ batch, keys }`. Each is floats to add to the scores, or bools that are true where a query may *not* look.
---`is_causal` hides later keys, and needs no mask. `need_weights = false` leaves the weights out, and
---`average_attn_weights = false` gives them for each head.
---```lua
---local attention = nn.MultiheadAttention(8, 2, { batch_first = true })
---local y, weights = attention(lg.ones(1, 2, 8), { is_causal = true })
---y.shape, weights --> {1, 2, 8}, {{{1, 0}, {0.5, 0.5}}}
---```
local MultiheadAttention = module.layer("MultiheadAttention")

local function projection(rows, columns)
  return init.xavier_uniform(parameters.zeros({ rows, columns }))
end

---@param dim integer the features of a query and of the output
---@param heads integer
---@param opts? luagrad.MultiheadAttentionOptions
function MultiheadAttention:init(dim, heads, opts)
  local given = layer_options(opts)
  self.embed_dim = check.positive_count(dim, "the number of features")
  self.num_heads = check.positive_count(heads, "the number of heads")
  if dim % heads ~= 0 then
    errors.raise("%d features cannot be split into %d heads", dim, heads)
  end
  self._features = { dim, given.kdim or dim, given.vdim or dim }
  if shapes.equal(self._features, { dim, dim, dim }) then
    self.in_proj_weight = projection(3 * dim, dim)
  else
    for i, key in ipairs(SEPARATE) do
      self[key] = projection(dim, self._features[i])
    end
  end
  self.out_proj = Linear(dim, dim, { bias = given.bias })
  if given.bias then
    self.in_proj_bias = parameters.zeros({ 3 * dim })
    init.zeros(self.out_proj.bias)
  end
  if given.add_bias_kv then
    self.bias_k = init.xavier_normal(parameters.zeros({ 1, 1, dim }))
    self.bias_v = init.xavier_normal(parameters.zeros({ 1, 1, dim }))
  end
  self.batch_first, self.dropout, self.add_zero_attn = given.batch_first, given.dropout, given.add_zero_attn
  self._arguments = dim .. ", " .. heads
end

-- The query, the key and the value, each with its batch first.
local function read_inputs(self, given)
  local inputs = lists.map(NAMES, function(name, i)
    sequences.check_features(given[i], 3, self._features[i], name)
    return sequences.arrange(given[i], self.batch_first, 1)
  end)
  local query, key, value = unpack(given)
  local ranks_agree = query.ndim == key.ndim and key.ndim == value.ndim
  if
    not ranks_agree
    or #inputs[1] ~= #inputs[2]
    or #inputs[2] ~= #inputs[3]
    or inputs[2]:size(2) ~= inputs[3]:size(2)
  then
    local message = "query %s, key %s and value %s do not fit together, with batch_first = %s"
    errors.raise(message, format(query.shape), format(key.shape), format(value.shape), self.batch_first)
  end
  return inputs
end

local function project(self, inputs, is_one_input)
  if is_one_input and self.in_proj_weight then
    return inputs[1]:linear(self.in_proj_weight, { bias = self.in_proj_bias }):chunk(3, -1)
  end
  local weights = self.in_proj_weight and self.in_proj_weight:chunk(3, 1) or {}
  local biases = self.in_proj_bias and self.in_proj_bias:chunk(3, 1) or {}
  return lists.map(inputs, function(x, i)
    return x:linear(weights[i] or self[SEPARATE[i]], { bias = biases[i] })
  end)
end

local function with_extra_keys(self, x, learned)
  x = learned and lg.cat({ x, learned:expand(#x, 1, self.embed_dim) }, 2) or x
  return self.add_zero_attn and x:pad({ { 0, 1 }, { 0, 0 } }) or x
end

-- {N, L, H * D} becomes {N, H, L, D}.
local function split_heads(self, x)
  return x:unflatten(3, { self.num_heads, self.embed_dim / self.num_heads }):transpose(2, 3)
end

local function plus_mask(total, mask, what)
  if mask.dtype == "bool" then
    mask = mask:where(operands.MINUS_INFINITY, operands.ZERO)
  elseif not dtypes.is_float(mask.dtype) then
    errors.raise("%s must hold bools or floats, not %s", what, mask.dtype)
  end
  return total and total + mask or mask
end

-- What to add to the scores, {N, H, L, S}, of the user's own keys; or nil.
local function merge_masks(given, q, keys, is_batched, is_causal)
  local batch, heads, queries = unpack(q.shape)
  local total, mask, padding = nil, given.attn_mask, given.key_padding_mask
  if mask then
    check.shaped(mask, mask.ndim == 3 and { batch * heads, queries, keys } or { queries, keys }, "attn_mask")
    total = plus_mask(total, mask.ndim == 3 and mask:unflatten(1, { batch, heads }) or mask, "attn_mask")
  end
  if padding then
    check.shaped(padding, is_batched and { batch, keys } or { keys }, "key_padding_mask")
    total = plus_mask(total, padding:reshape(batch, 1, 1, keys), "key_padding_mask")
  end
  if is_causal then
    total = plus_mask(total, lg.ones({ queries, keys }, { dtype = "bool", device = q.device }):triu(keys - queries + 1))
  end
  return total
end

-- The heads' outputs, {N, H, L, D}, and their weights if those are wanted.
local function attend(self, q, k, v, given, is_batched)
  local keys, dropout = k:size(2), self.training and self.dropout or 0
  q, k = split_heads(self, q), split_heads(self, with_extra_keys(self, k, self.bias_k))
  v = split_heads(self, with_extra_keys(self, v, self.bias_v))
  local extra = k:size(3) - keys
  local masks_future = given.is_causal and (given.need_weights or extra > 0)
  local mask = merge_masks(given, q, keys, is_batched, masks_future)
  mask = mask and mask:pad({ { 0, extra } })
  if not given.need_weights then
    local opts = { attn_mask = mask, is_causal = given.is_causal and not masks_future, dropout_p = dropout }
    return q:scaled_dot_product_attention(k, v, opts)
  end
  local scores = operands.as_floats(q):matmul(k:transpose(3, 4)) * q:size(4) ^ -0.5
  local weights = (mask and scores + mask or scores):softmax():dropout(dropout):cast(v.dtype)
  return weights:matmul(v), weights
end

function MultiheadAttention:forward(query, key, value, opts)
  if not lg.is_tensor(key) and not value and not opts then
    key, value, opts = query, query, key
  end
  local given, inputs = call_options(opts), read_inputs(self, { query, key, value })
  local q, k, v = unpack(project(self, inputs, rawequal(query, key) and rawequal(key, value)))
  local heads, weights = attend(self, q, k, v, given, query.ndim == 3)
  local y = sequences.restore(self.out_proj(heads:transpose(2, 3):flatten(3)), query, self.batch_first, 1)
  if not weights then
    return y
  end
  weights = given.average_attn_weights and weights:mean(2) or weights
  return y, query.ndim == 2 and weights:squeeze(1) or weights
end

return { MultiheadAttention = MultiheadAttention }
