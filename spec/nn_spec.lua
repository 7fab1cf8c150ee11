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
  it("Conv2d starts uniform within one over the root of its fan-in, as Linear does", function()
    lg.seed(1)
    for _, layer in ipairs({ nn.Conv2d(8, 50, 5, { groups = 2 }), nn.Linear(100, 50) }) do
      expect.close({ layer.weight:min(), layer.weight:max(), layer.weight:std() }, { -0.1, 0.1, 0.1 / 3 ^ 0.5 }, 1e-3)
    end
  end)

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
end)
