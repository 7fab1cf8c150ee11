-- Half floats are only storage: each operation, its gradients and whole models against float32 on the same values.

local DEVICE = require("spec.support.device")
local dtypes = require("luagrad.dtypes")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local recorded = require("spec.support.recorded")

local nn, optim, same, wave = lg.nn, lg.optim, expect.same, recorded.wave

-- The inputs are long enough that a sum in halves would stall, and large enough that one in float16 would overflow.
-- `p(scale, ...)` has that shape and is in 0..scale, `s` is in -scale..scale, and `ids(count, most)` holds positions.
local OPERATIONS = [[
p(1, 5000):sum()
p(100, 5000):mean()
s(1000, 5000):std()
s(300, 5000):norm()
p(1, 5000):cumsum(1)
s(1, 5000):logsumexp(1)
p(1, 3000, 2) * p(1, 2)
p(1, 2):tile(3000)
p(1, 5, 3000):matmul(p(1, 3000, 7))
p(1, 3000, 5):linear(p(1, 4, 5), { bias = p(1, 4) })
lg.einsum("ij,jk,kl->il", p(10, 2, 70), p(1000, 70, 70), p(0.001, 70, 2):detach())
p(1, 1, 16, 20, 20):conv2d(p(1, 2, 16, 3, 3), { bias = p(1, 2), padding = 1 })
p(1, 1, 16, 8, 8):conv_transpose2d(p(1, 16, 2, 5, 5), { bias = p(1, 2) })
p(200, 1, 1, 40, 40):avg_pool2d(32, { stride = 2 })
p(400, 1, 1, 70, 70):adaptive_avg_pool2d(3)
p(1, 1, 1, 2, 2):interpolate({ 70, 70 }, { mode = "bilinear" })
s(500, 10, 500):layer_norm(500, { weight = p(1, 500), bias = p(1, 500) })
s(500, 10, 500):rms_norm(500, { weight = p(1, 500) })
s(500, 3, 4, 500):group_norm(2, { weight = p(1, 4), bias = p(1, 4) })
s(500, 3000, 2):batch_norm(nil, nil, { weight = p(1, 2), bias = p(1, 2), training = true })
s(0.01, 300, 4):batch_norm(s(0.01, 4):detach(), p(1e-5, 4):detach(), { weight = p(1, 4) })
s(300, 2, 3000):normalize(2)
s(3, 2, 3000):softmax()
s(3, 2, 3000):log_softmax()
s(1, 4, 4):scaled_dot_product_attention(s(1, 2000, 4), p(1, 2000, 2))
s(100, 2000, 4):cross_entropy(ids(2000, 4))
s(3, 2000, 4):cross_entropy(ids(2000, 4), { weight = p(100, 4), label_smoothing = 0.1 })
s(3, 200, 4):cross_entropy(p(1, 200, 4), { label_smoothing = 0.1 })
s(3, 2000, 4):nll_loss(ids(2000, 4), { weight = p(100, 4) })
s(300, 3000):mse_loss(s(1, 3000))
s(100, 3000):huber_loss(s(1, 3000))
s(100, 3000):binary_cross_entropy_with_logits(p(1, 3000))
s(1, 3000):kl_div(p(1, 3000))
lg.embedding(ids(3000, 2), s(1, 2, 2))
s(1, 2, 2):index_add(1, ids(3000, 2), p(1, 3000, 2))
]]

-- The largest error, in roundings to `half` of the largest element.
local function roundings(got, want, half)
  assert.are.same(want.shape, got.shape)
  return ((got:cast("float32") - want):abs():max() / want:abs():max()):item() / (dtypes.epsilon(half) / 2)
end

-- The result and its gradients, from values that `half` holds exactly.
local function evaluate(code, half, dtype)
  local leaves, names = {}, { lg = lg }
  local function leaf(values)
    leaves[#leaves + 1] = nn.parameter(values:cast(half):cast(dtype))
    return leaves[#leaves]
  end
  function names.p(scale, ...)
    return leaf(lg.rand({ ... }, { device = DEVICE }) * scale)
  end
  function names.s(scale, ...)
    return leaf((2 * lg.rand({ ... }, { device = DEVICE }) - 1) * scale)
  end
  function names.ids(count, most)
    return lg.randint(1, most, { count }, { device = DEVICE })
  end
  lg.seed(1)
  local y = recorded.evaluate(code, names)
  return lists.join({ y }, lg.grad(y, leaves, { gradient = (y:rand_like({ dtype = "float32" }) + 0.5):cast(half) }))
end

local MODELS = {
  convnet = function()
    local layers = { nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), lg.silu, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 3) }
    return nn.Sequential(layers), { 8, 2, 6, 6 }
  end,
  transformer = function()
    local attention = nn.MultiheadAttention(8, 2, { batch_first = true })
    return nn.Sequential({ nn.LayerNorm(8), attention, nn.Linear(8, 8), lg.gelu, nn.RMSNorm(8) }), { 4, 6, 8 }
  end,
  lstm = function()
    return nn.Sequential({ nn.LSTM(3, 4), nn.Linear(4, 2) }), { 12, 2, 3 }
  end,
}

for _, half in ipairs({ "float16", "bfloat16" }) do
  describe(half, function()
    for code in OPERATIONS:gmatch("[^\n]+") do
      it("is rounded once in " .. code, function()
        local got, want = evaluate(code, half, half), evaluate(code, half, "float32")
        for i, t in ipairs(got) do
          assert.are.equal(half, t.dtype)
          assert.is_true(want[i]:abs():max() == 0 or roundings(t, want[i], half) <= 1, "tensor " .. i)
        end
      end)
    end

    for _, name in ipairs(lists.sorted_keys(MODELS)) do
      it("keeps a whole " .. name .. " and its gradients within ten roundings", function()
        local function run(dtype)
          lg.seed(1)
          local model, shape = MODELS[name]()
          local y = model:to(DEVICE):cast(half):cast(dtype)(wave(1, shape, DEVICE):cast(half):cast(dtype))
          local gradients = lg.grad(y, nn.parameters(model), { gradient = wave(2, y.shape, DEVICE):cast(half) })
          return y, lg.cat(lists.map(gradients, function(gradient)
            return gradient:flatten()
          end))
        end
        local got, want = { run(half) }, { run("float32") }
        for i, t in ipairs(got) do
          assert.are.equal(half, t.dtype)
          assert.is_true(roundings(t, want[i], half) <= 10, "tensor " .. i)
        end
      end)
    end

    local function one()
      return lg.ones({ 1 }, { dtype = half, device = DEVICE, requires_grad = true })
    end

    it("adds up in float32 the gradients of a tensor's many uses", function()
      local w = one()
      local total = lg.zeros({ 1 }, { device = DEVICE })
      for i = 1, 33 do
        total = total + w:cast("float32") * (i == 33 and 1 or dtypes.epsilon(half) / 4)
      end
      total:backward()
      assert.are.same({ 1 + 8 * dtypes.epsilon(half), half }, { w.grad:item(), w.grad.dtype })
    end)

    for _, way in ipairs(recorded.WAYS) do
      it("keeps about half of float32's bytes for the backward pass of a deep model, " .. way.name, function()
        local function peak(dtype)
          local model = nn.Sequential(lists.map(lists.range(1, 16), function(i)
            return nn.Sequential({ nn.Linear(32, 32), i % 2 == 0 and lg.relu or lg.tanh })
          end))
          local x = lg.zeros({ 4096, 32 }, { dtype = dtype, device = "null" }):realize()
          model:to("null"):cast(dtype)
          return expect.peak_bytes_in(way.wrap(function()
            model(x):sum():backward()
          end))
        end
        local share = peak(half) / peak("float32")
        assert.is_true(share < 0.6, tostring(share))
      end)

      it("adds up in float32 the batches of a parameter that has an optimizer, " .. way.name, function()
        local w = nn.parameter(one():to(way.device))
        local add = way.wrap(function(x)
          lg.sum(w * x):backward()
        end)
        add(w:ones_like()) -- so that the optimizer has a recording to get past
        optim.SGD({ w }):zero_grad()
        for i = 1, 34 do
          add(w:ones_like() * (i == 1 and 1 or dtypes.epsilon(half) / 4))
        end
        assert.are.same({ 1 + 33 * dtypes.epsilon(half) / 4, "float32" }, { w.grad:item(), w.grad.dtype })
      end)
    end

    it("leaves running statistics in float32, where their small steps count", function()
      local opts = { momentum = 1e-4, track_running_stats = true }
      for _, norm in ipairs({ nn.BatchNorm2d(1, opts), nn.InstanceNorm2d(1, opts) }) do
        local x = lg.tensor({ { { { -400, 400 } } } }, { dtype = half, device = DEVICE })
        norm:to(DEVICE):cast(half).running_mean:assign(1)
        same({ norm(x).dtype, norm:eval()(x).dtype }, { half, half })
        expect.close({ norm.running_mean, norm.running_var / 33 }, { 0.9999, 32.9999 / 33 }, 1e-6)
      end
      same(nn.BatchNorm1d(1):cast(half):cast("float64").running_var.dtype, "float64")
    end)
  end)
end
