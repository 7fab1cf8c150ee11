-- Modules, their state, and the layers.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local nn = lg.nn
local T, same, raises = lg.tensor, expect.same, expect.raises

local function keys_of(tensors)
  local keys = {}
  for key in pairs(tensors) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return table.concat(keys, " ")
end

describe("a module", function()
  local Block = nn.module("Block")

  function Block:init(dim)
    self.layers = { nn.Linear(dim, dim, { bias = false }), lg.relu, nn.Dropout() }
    self.gain, self._cache, self.owner = nn.parameter(lg.ones(dim)), lg.zeros(1), self
  end

  it("passes its mode to all within it", function()
    local block = Block(2)
    same({ block.layers[3].training, block:eval().layers[3].training, block:train().training }, { true, false, true })
  end)

  it("has PyTorch's keys, less those that start with an underscore", function()
    local model = nn.Sequential({ lg.relu, Block(2), nn.BatchNorm2d(2) })
    local keys = "1.gain 1.layers.0.weight 2.bias 2.num_batches_tracked 2.running_mean 2.running_var 2.weight"
    assert.are.equal(keys, keys_of(nn.state_dict(model)))
  end)

  it("lists each parameter once, list items first, frozen or not", function()
    local a, b, c = nn.parameter(T(1)), nn.parameter(T(2)), nn.parameter(T(3))
    b.requires_grad = false
    same(nn.parameters({ c, z = a, buffer = T(0), m = b, tied = c }), { 3, 2, 1 })
  end)

  it("keeps ties and frozen parameters when it moves", function()
    local model = nn.Sequential({ nn.Linear(2, 2), nn.Linear(2, 2) })
    model[2].weight, model[1].bias.requires_grad = model[1].weight, false
    model:to("interp")
    same({ #nn.parameters(model), model[1].bias.requires_grad, model[2].weight.device }, { 3, false, "interp" })
  end)

  it("passes its mode and its device to what it does not save", function()
    local block = Block(2)
    block._hidden, block._opt = { nn.Dropout() }, lg.optim.SGD(block)
    block:eval():to("interp")
    same(
      { block._hidden[1].training, block._cache.device, block._opt:state_dict().lr.device },
      { false, "interp", "cpu" }
    )
  end)

  it("is recorded again by lg.jit once it has moved or been cast", function()
    local model = nn.Sequential({ nn.Embedding(1, 1), nn.BatchNorm1d(1) }):to("interp"):eval()
    local run = lg.jit(function()
      return model({ 1 })
    end)
    same({ run().dtype, model:cast("float64") and run().dtype }, { "float32", "float64" })
    same({ model:to("cpu") and run().device, model[2].num_batches_tracked.dtype }, { "cpu", "int64" })
  end)

  it("refuses tables that are nested without end, and is not slowed by shared ones", function()
    local deep, shared = {}, { nn.parameter(T(1)) }
    for i = 1, 200 do
      deep, shared = { deep }, i < 90 and { shared, shared } or shared
    end
    same(nn.parameters(shared), { 1 })
    raises(function()
      nn.parameters(deep)
    end, "parameters:", "100 deep")
  end)

  it("prints as a tree with parameter counts", function()
    assert.are.equal(
      table.concat({
        "Sequential()  1,640 parameters",
        "  1: Block()  1,640 parameters",
        "    layers: {}  1,600 parameters",
        "      1: Linear(40, 40)  1,600 parameters",
        "      2: relu",
        "      3: Dropout(0.5)",
      }, "\n"),
      tostring(nn.Sequential({ Block(40) }))
    )
  end)

  it("says what is wrong with how it was made or called", function()
    raises(function()
      nn.Linear(2, 2, { bais = false })
    end, "nn_spec.lua:", "Linear:", 'did you mean "bias"')
    raises(function()
      nn.Conv2d(3, 4, 3, { groups = 2 })
    end, "Conv2d:", "2 groups")
    raises(function()
      nn.Sequential(nn.Flatten(), lg.relu)
    end, "one list")
    raises(function()
      nn.Linear(3, 2)(lg.ones(4, 5))
    end, "{4, 5}", "{2, 3}")
    raises(function()
      nn.BatchNorm2d(3)(lg.ones(2, 4, 2, 2))
    end, "4 channels", "{3}")
    raises(function()
      Block(2)(lg.ones(2))
    end, "Block", "forward")
  end)
end)

describe("a state dict", function()
  it("is a snapshot, which can be loaded back", function()
    local layer = nn.Linear(2, 1)
    local saved, before = nn.state_dict({ head = layer }), layer.weight:totable()
    layer.weight:assign(0)
    nn.load_state_dict(layer, saved, { prefix = "head." })
    same({ layer.weight, layer.weight.requires_grad }, { before, true })
  end)

  it("that does not fit lists every fault, and changes nothing", function()
    local model = { a = T({ 1 }), b = T({ 2 }), c = T({ 3 }) }
    local tensors = { a = T({ 9 }), b = T({ 9, 9 }), d = T(9) }
    raises(function()
      nn.load_state_dict(model, tensors)
    end, "missing: c", "extra: d", "misshapen: b", "{2}", "{1}")
    same(model.a, { 1 })
    tensors.b = nil
    same({ nn.load_state_dict(model, tensors, { strict = false }) }, { { "b", "c" }, { "d" } })
    same(model.a, { 9 })
  end)
end)

describe("the layer", function()
  it("BatchNorm2d keeps a running mean and unbiased variance, for evaluation", function()
    local norm, x = nn.BatchNorm2d(1, { eps = 0, momentum = 0.5 }), T({ 1, 3, 5, 7 }):reshape(2, 1, 1, 2)
    same(norm(x):flatten() * 5 ^ 0.5, { -3, -1, 1, 3 })
    same({ norm.running_mean, norm.running_var, norm.running_var.requires_grad }, { { 2 }, { 23 / 6 }, false })
    same(norm:eval()(x):flatten() * (23 / 6) ^ 0.5, { -1, 1, 3, 5 })
    same({ norm.running_mean, norm.num_batches_tracked }, { { 2 }, 1 })
  end)

  it("Embedding sends gradients to the rows that it read", function()
    local embedding = nn.Embedding(3, 1)
    embedding({ 3, 1, 3 }):sum():backward()
    same(embedding.weight.grad, { { 1 }, { 0 }, { 2 } })
    raises(function()
      embedding({ 0 })
    end, "row 0", "1..3")
  end)

  it("Embedding starts its padding row as zeros", function()
    same(nn.Embedding(3, 2, { padding_idx = 1 }).weight:eq(0):all(2), { true, false, false })
  end)

  it("MultiheadAttention drops weights in training only, and returns those that it used", function()
    local attention, x = nn.MultiheadAttention(1, 1, { dropout = 0.5, bias = false }), lg.ones(20, 1)
    nn.load_state_dict(attention, { in_proj_weight = lg.ones(3, 1), ["out_proj.weight"] = lg.ones(1, 1) })
    local y, weights = attention(x)
    same({ weights:min(), weights:max() }, { 0, 0.1 })
    expect.close(y:flatten(), weights:sum(2), 1e-6)
    assert.is_true(attention(x, { need_weights = false }):std():item() > 0)
    expect.close(attention:eval()(x), x, 1e-6)
  end)

  it("MultiheadAttention aligns the last query with the last key when it is causal", function()
    local attention, x = nn.MultiheadAttention(4, 2), lg.randn(5, 4)
    local wanted = attention(x, { is_causal = true }):narrow(1, 4, 2)
    for _, need_weights in ipairs({ true, false }) do
      expect.close(attention(x:narrow(1, 4, 2), x, x, { is_causal = true, need_weights = need_weights }), wanted, 1e-6)
    end
  end)

  it("LSTM carries on from the state that it returned", function()
    local lstm, x = nn.LSTM(2, 3, { num_layers = 2 }), lg.randn(5, 2, 2)
    local _, state = lstm(x:narrow(1, 1, 3))
    expect.close(lstm(x:narrow(1, 4, 2), state), lstm(x):narrow(1, 4, 2), 1e-6)
  end)

  for code, words in pairs({
    ["nn.Conv2d(1, 1, 3, 2)"] = "Conv2d: the options must be a table",
    ["nn.Conv1d(1, 1, { 3, 3 })"] = "a list of 1",
    ["nn.Conv2d(1, 1, 3, { padding = 'same', stride = 2 })"] = "a stride of 1",
    ["nn.Conv3d(1, 1, 1)(lg.ones(2, 2))"] = "Conv3d: the input must have 4 or 5",
    ["nn.AdaptiveAvgPool2d(2, 3)"] = "takes at most 1",
    ["nn.Embedding(3, 2, { padding_idx = 0 })"] = "padding_idx 0 is outside 1..3",
    ["nn.ReLU()"] = "use the function lg.relu",
    ["nn.GroupNorm(2, 3)"] = "3 channels cannot be split into 2",
    ["nn.BatchNorm1d(2)(lg.ones(1, 2))"] = "BatchNorm1d: training needs more than one value",
    ["nn.InstanceNorm2d(2)(lg.ones(3, 2, 2))"] = "has 3 channels, not 2",
    ["nn.Sequential({ nn.Linear(2, 2) })('x')"] = "Linear: ",
    ["nn.MultiheadAttention(4, 3)"] = "4 features cannot be split into 3",
    ["nn.MultiheadAttention(2, 1)(lg.ones(3, 1, 2), lg.ones(3, 2, 2), lg.ones(3, 2, 2))"] = "do not fit together",
    ["nn.MultiheadAttention(2, 1)(lg.ones(3, 2), { attn_mask = lg.ones(3, 2) })"] = "{3, 3}, not {3, 2}",
    ["nn.MultiheadAttention(2, 1)(lg.ones(3, 2), lg.ones(3, 2))"] = "the value must be a tensor",
    ["nn.LSTM(2, 3)(lg.ones(4, 1, 2), lg.ones(1, 1, 3))"] = "LSTM: the state must be a list of two",
    ["nn.LSTM(2, 3)(lg.ones(0, 1, 2))"] = "no steps",
    ["nn.GRU(2, 3)(lg.ones(4, 1, 2), lg.ones(1, 3))"] = "{1, 1, 3}, not {1, 3}",
    ["nn.GRU(2, 3, { proj_size = 1 })"] = "unknown option",
    ["nn.GRUCell(2, 3)(lg.ones(4, 5))"] = "has 5 features, not 2",
    ["nn.Linear(2, 2):cast('int32')"] = "a float type",
    ["nn.init.xavier_normal(lg.ones(3))"] = "xavier_normal: the tensor must have at least 2",
    ["nn.init.normal(lg.range(1, 3))"] = "must hold floats",
    ["nn.init.zeros(nil)"] = "zeros: ",
    ["nn.init.trunc_normal(lg.ones(1), { mean = 50 })"] = "no spread",
  }) do
    it("refuses " .. code, function()
      local run = assert(loadstring("local lg, nn = ... local _ = " .. code, "@user.lua"))
      raises(function()
        run(lg, nn)
      end, "user.lua:1: ", words)
    end)
  end
end)

describe("nn.init", function()
  -- For a weight of {200, 25, 4}, whose fan-in is 100 and fan-out 800: the mean, the deviation and any bound.
  for _, case in ipairs({
    { "uniform", { 1, 4 }, 2.5, 3 / 12 ^ 0.5, 4 },
    { "normal", { { mean = 2, std = 3 } }, 2, 3 },
    { "trunc_normal", {}, 0, 0.87963, 2 },
    { "trunc_normal", { { std = 0.02 } }, 0, 0.02 },
    { "trunc_normal", { { a = 0, b = math.huge } }, (2 / math.pi) ^ 0.5, (1 - 2 / math.pi) ^ 0.5 },
    { "xavier_uniform", {}, 0, (2 / 900) ^ 0.5, (6 / 900) ^ 0.5 },
    { "xavier_normal", { { gain = nn.init.calculate_gain("tanh") } }, 0, 5 / 3 * (2 / 900) ^ 0.5 },
    { "kaiming_uniform", { { a = 5 ^ 0.5 } }, 0, 0.1 / 3 ^ 0.5, 0.1 },
    { "kaiming_normal", { { mode = "fan_out", nonlinearity = "relu" } }, 0, 0.05 },
  }) do
    local name, arguments, mean, deviation, bound = unpack(case)
    it(name .. " has the right spread, and leaves a leaf", function()
      lg.seed(1)
      local w = nn.parameter(lg.zeros(200, 25, 4))
      nn.init[name](w, unpack(arguments))
      expect.close({ (w:mean() - mean) / deviation, w:std() / deviation }, { 0, 1 }, 0.02)
      expect.close(bound and w:abs():max() / bound or 1, 1, 2e-3)
      w:sum():backward()
      same(w.grad:min(), 1)
    end)
  end

  it("orthogonal gives orthonormal rows or columns, whichever are fewer", function()
    local wide, tall =
      nn.init.orthogonal(lg.empty(3, 2, 4)):flatten(2), nn.init.orthogonal(lg.empty(5, 2), { gain = 2 })
    expect.close({ wide:matmul(wide:t()), tall:t():matmul(tall) }, { lg.eye(3), lg.eye(2) * 4 }, 1e-5)
  end)

  it("writes through a view of a parameter", function()
    local w = nn.parameter(lg.zeros(3))
    nn.init.ones(w:narrow(1, 2, 1))
    same({ w, w.requires_grad }, { { 0, 1, 0 }, true })
  end)
end)
