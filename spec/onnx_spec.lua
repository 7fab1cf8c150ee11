-- lg.onnx as a user meets it: loading, errors, folding, replays, export and fine-tuning. onnx_cases_spec.lua checks the
-- operators' values, and onnx_file_spec.lua the reader.

local expect = require("spec.support.expect")
local exported = require("spec.support.exported")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local onnx = require("spec.support.onnx")
local system = require("spec.support.system")

local nn, close, raises, same = lg.nn, expect.close, expect.raises, expect.same

local function load(description, opts)
  return lg.onnx.load_string(onnx.bytes(description), opts)
end

local function longs(values)
  return lg.tensor(values, { dtype = "int64" })
end

-- Flattens all but the batch as PyTorch's exporter has it, and then runs a layer, a batch norm and a head.
local function classifier()
  lg.seed(1)
  local w = { first = lg.randn(4, 6), _gain = lg.rand(4), shift = lg.rand(4), mean = lg.rand(4), var = lg.rand(4) + 1 }
  w.head, w.bias, w.half, w.most = lg.randn(4, 1), lg.randn(1), lg.tensor({ 0.5 }), lg.tensor({ 6 })
  w.zero, w.rest = longs({ 0 }), longs({ -1 })
  local function formula(x)
    local hidden = (x:flatten(2):matmul(w.first:t()) - w.mean) / (w.var + 1e-5):sqrt() * w._gain + w.shift
    return (hidden:minimum(6):matmul(w.head) + w.bias) * 0.5
  end
  return {
    inputs = { { "x", "float32", { "batch", 2, 3 } } },
    initializers = w,
    nodes = {
      { "Shape", { "x" }, { "shape" } },
      { "Gather", { "shape", "zero" }, { "batch" } },
      { "Concat", { "batch", "rest" }, { "flat_shape" }, { axis = 0 } },
      { "Reshape", { "x", "flat_shape" }, { "flat" } },
      { "Transpose", { "first" }, { "turned" } },
      { "MatMul", { "flat", "turned" }, { "hidden" } },
      { "Identity", { "var" }, { "shared_var" } },
      { "BatchNormalization", { "hidden", "_gain", "shift", "mean", "shared_var" }, { "normal" } },
      { "Clip", { "normal", "", "most" }, { "clipped" } },
      { "MatMul", { "clipped", "head" }, { "product" } },
      { "Add", { "product", "bias" }, { "score" } },
      { "Mul", { "score", "half" }, { "y" } },
    },
    outputs = { "y" },
  },
    formula
end

local function doubling_loop(count)
  local body = { inputs = { "i", "go", "v" }, outputs = { "go", "w" }, nodes = { { "Add", { "v", "v" }, { "w" } } } }
  return {
    inputs = { "x", not count and "count" or nil },
    initializers = { count = count and longs(count), yes = lg.tensor(true) },
    nodes = { { "Loop", { "count", "yes", "x" }, { "y" }, { body = body }, name = "doubling" } },
    outputs = { "y" },
  }
end

local LOOKUP = {
  inputs = { "at" },
  initializers = { rows = lg.tensor({ 10, 20, 30 }) },
  nodes = { { "Gather", { "rows", "at" }, { "y" }, name = "lookup" } },
  outputs = { "y" },
}

local at = system.scratch()

describe("lg.onnx.load", function()
  it("names the inputs and outputs, and takes an initializer as a default", function()
    local nodes = { { "Sub", { "b", "a" }, { "y" } }, { "Neg", { "y" }, { "x" } } }
    local net =
      load({ inputs = { "b", "a" }, initializers = { a = lg.tensor(1) }, nodes = nodes, outputs = { "y", "x" } })
    assert.are.same({ { "b" }, { "y", "x" } }, { net.inputs, net.outputs })
    for _ = 1, 3 do
      assert.are.equal(4, net({ b = lg.tensor(5) }).y:item())
      assert.are.equal(-2, net({ b = lg.tensor(5), a = lg.tensor(3) }).x:item())
    end
  end)

  it("gives a network that lg.vmap can map, also once it has been replayed", function()
    local description, formula = classifier()
    local net, xs = load(description), lg.randn(4, 5, 2, 3)
    for _ = 1, 3 do
      lg.no_grad(net, { x = xs[1] })
    end
    expect.close(lg.no_grad(lg.vmap(net), { x = xs }).y, lg.vmap(formula)(xs), 1e-5)
  end)

  it("lists all that is unsupported, in subgraphs and functions too", function()
    local branch = { nodes = { { "Frobnicate", { "x" }, { "z" } } }, outputs = { "z" } }
    raises(function()
      load({
        inputs = { "x", { "words", "string" } },
        nodes = {
          { "If", { "x" }, { "a" }, { then_branch = branch, else_branch = branch } },
          { "mine.F", { "a" }, { "b" } },
          { "Cast", { "b" }, { "y" }, { to = 17 } },
        },
        outputs = { "y" },
        functions = {
          {
            name = "F",
            domain = "mine",
            inputs = { "p" },
            outputs = { "q" },
            nodes = { { "mine.G", { "p" }, { "q" } } },
          },
        },
      })
    end, "the string needs what luagrad does not support: Frobnicate, float8e4m3fn tensors, mine.G, string tensors")
  end)

  it("refuses an operator of an opset in which it may mean something else", function()
    for _, opset in ipairs({ 6, 99 }) do
      raises(function()
        onnx.run("Add", { lg.ones(1), lg.ones(1) }, {}, opset)
      end, "Add of opset " .. opset)
    end
    assert.is_false(onnx.run("Not", { lg.tensor(true) }, {}, 1):item())
  end)

  it("takes weights of four bits where they are only widened", function()
    local function with(node)
      local initializers = { w = { type = "int4", shape = { 2 }, raw = "\xE3" }, scale = lg.tensor(0.5) }
      return load({ initializers = initializers, nodes = { node }, outputs = { "y" } })({}).y
    end
    same(with({ "DequantizeLinear", { "w", "scale" }, { "y" } }), lg.tensor({ 1.5, -1 }))
    raises(function()
      with({ "Neg", { "w" }, { "y" } })
    end, "int4 tensors")
  end)

  it("leaves weights in their file, even those that are transposed", function()
    local weight = lg.range(1, 2 ^ 19, 1, { dtype = "float32" }):reshape(512, 1024)
    system.write(at("weights.bin"), weight:bytes())
    local stored = { type = "float32", shape = weight.shape, external = { location = "weights.bin" } }
    local nodes = { { "Transpose", { "w" }, { "turned" } }, { "Gather", { "turned", "at" }, { "y" } } }
    system.write(
      at("model.onnx"),
      onnx.bytes({ inputs = { "at" }, initializers = { w = stored }, nodes = nodes, outputs = { "y" } })
    )
    local row
    local bytes = expect.peak_bytes_in(function()
      row = lg.onnx.load(at("model.onnx"), { device = "cpu" })({ at = longs(2):to("cpu") }).y:realize()
    end)
    assert.is_true(bytes < 2 ^ 16)
    assert.are.same(weight[{ {}, 3 }]:totable(), row:totable())
  end)

  it("serves the example", function()
    system.write(at("model.onnx"), onnx.bytes((classifier())))
    local output =
      system.run(("%s examples/onnx_to_c.lua %s %s x=5x2x3"):format(system.LUAGRAD, at("model.onnx"), at("c")))
    assert.matches("y: float32 {5, 1}", output, 1, true)
    assert.matches("{5, 2, 3}", system.read(at("c/model.h")), 1, true)
  end)

  it("says how to name a file on the hub", function()
    raises(function()
      lg.onnx.load("owner/model")
    end, "add its name, as in owner/model/onnx/model.onnx")
  end)
end)

describe("an ONNX network", function()
  it("says what the graph expects of its inputs", function()
    local inputs = { { "a", "float32", { "n", 2 } }, { "b", "int64", { "n", false } } }
    local net = load({ inputs = inputs, nodes = { { "CastLike", { "a", "b" }, { "y" } } }, outputs = { "y" } })
    local a, b = lg.ones(1, 2), longs({ { 1 } })
    for words, given in pairs({
      ['no input "c": it expects "a" as float32 {n, 2}, "b" as int64 {n, ?}'] = { a = a, b = b, c = a },
      ["takes a table of inputs by name, not a tensor"] = a,
      ['the input "b" is missing: the graph expects int64 {n, ?}'] = { a = a },
      ['"a" is a tensor (float32 {1, 3}), but the graph expects float32 {n, 2}'] = { a = lg.ones(1, 3), b = b },
      ['"a" is a tensor (float32 {2}), but'] = { a = lg.ones(2), b = b },
      ['"b" is a tensor (int32 {1, 1}), but the graph expects int64'] = { a = a, b = b:cast("int32") },
      ['"b" is 7, but'] = { a = a, b = 7 },
      ['the size "n" is 3 in the input "a", but 1 in the input "b"'] = { a = lg.ones(3, 2), b = b },
      ['"a" is on null'] = { a = a:to("null"), b = b },
    }) do
      net({ a = a, b = b })
      raises(function()
        net(given)
      end, words)
    end
  end)

  it("names the node that fails, in a replay too", function()
    local net = load(LOOKUP)
    for _ = 1, 3 do
      raises(function()
        net({ at = longs(3) })
      end, 'node "lookup" (Gather): ')
      assert.are.equal(30, net({ at = longs(2) }).y:item())
    end
    raises(function()
      onnx.run("Concat", { lg.ones(1) })
    end, 'node "output1" (Concat): the attribute axis is missing')
    raises(function()
      onnx.run("Transpose", {})
    end, "an input or an attribute is missing")
  end)

  it("cuts a sequence as PyTorch exports unbind", function()
    local x = lg.randn(4, 3)
    for length, piece in pairs({ x[1], x:narrow(1, 1, 2) }) do
      same(onnx.run("SplitToSequence", { x, longs(length) }, { keepdims = 0 })[1], piece)
    end
  end)

  it("takes and returns sequences as lists, and optionals as nil", function()
    local net = load({
      inputs = { { "list", "sequence", "float32" }, { "maybe", "optional", "float32" } },
      nodes = { { "SequenceErase", { "list" }, { "fewer" } }, { "Identity", { "maybe" }, { "same" } } },
      outputs = { "same", "fewer" },
    })
    for _ = 1, 3 do
      local results = net({ list = { lg.tensor(1), lg.tensor(2) } })
      assert.are.same({ 1, 1, "nil" }, { #results.fewer, results.fewer[1]:item(), type(results.same) })
      assert.are.equal(3, net({ list = { lg.tensor(1) }, maybe = lg.tensor(3) }).same:item())
    end
  end)

  it("calls the overload that a node names", function()
    local function overload(op)
      return {
        name = "F",
        domain = "mine",
        overload = op,
        inputs = { "a" },
        outputs = { "b" },
        nodes = { { op, { "a" }, { "b" } } },
      }
    end
    local nodes =
      { { "mine.F", { "x" }, { "y" }, overload = "Neg" }, { "mine.F", { "x" }, { "z" }, overload = "Sqrt" } }
    local functions = { overload("Sqrt"), overload("Neg") }
    local results =
      load({ inputs = { "x" }, nodes = nodes, outputs = { "y", "z" }, functions = functions })({ x = lg.tensor(4) })
    assert.are.same({ -4, 2 }, { results.y:item(), results.z:item() })
  end)

  it("reflects as often as a pad needs", function()
    local padded = onnx.run("Pad", { lg.tensor({ 1, 2, 3 }) }, { pads = { 5, 3 }, mode = "reflect" }, 10)
    same(padded, lg.tensor({ 2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2 }))
  end)

  it("gives results that share nothing with its weights or inputs", function()
    local net, x = load({ inputs = { "x" }, initializers = { w = lg.ones(2) }, outputs = { "w", "x" } }), lg.ones(2)
    for _, result in pairs(net({ x = x })) do
      result:assign(0)
    end
    assert.are.same({ { 1, 1 }, { 1, 1 } }, { net.weights.w:totable(), x:totable() })
  end)

  it("draws new random numbers in each call", function()
    local net = load({ nodes = { { "RandomUniform", {}, { "y" }, { shape = { 2 } } } }, outputs = { "y" } })
    local seen = {}
    for _ = 1, 4 do
      seen[net({}).y:bytes()] = true
    end
    assert.are.equal(4, #lists.sorted_keys(seen))
  end)
end)

describe("folding", function()
  it("lets a network run under lg.jit, with shapes and with variables that change", function()
    local description, formula = classifier()
    local net, rows = load(description), lg.variable("rows", 1, 3)
    local fast, x = lg.jit(net), lg.randn(3, 2, 3)
    for _, count in ipairs({ 2, 3, rows:bind(2), rows:bind(3) }) do
      local part = x:narrow(1, 1, count)
      close(fast({ x = part }).y, formula(part), 1e-5)
    end
  end)

  it("lets one be exported", function()
    local description, formula = classifier()
    local x, folder = lg.randn(2, 2, 3), at()
    local model = exported.new(folder, load(description), { { x = lg.zeros(2, 2, 3) } }):build("cc " .. exported.STRICT)
    close(model:run({ x })[1], formula(x), 1e-5)
  end)

  it("goes through floats, and through operators that read", function()
    local net = load({
      inputs = { "x" },
      initializers = { scale = lg.tensor({ 0.5, 2 }), mask = lg.tensor({ false, true }) },
      nodes = {
        { "Shape", { "x" }, { "shape" } },
        { "Cast", { "shape" }, { "floats" }, { to = 1 } },
        { "Mul", { "floats", "scale" }, { "scaled" } },
        { "Cast", { "scaled" }, { "new_shape" }, { to = 7 } },
        { "Reshape", { "x", "new_shape" }, { "wide" } },
        { "NonZero", { "mask" }, { "second" } },
        { "Gather", { "wide", "second" }, { "y" } },
      },
      outputs = { "y" },
    })
    same(lg.jit(net)({ x = lg.range(1, 4):reshape(4, 1) }).y, lg.tensor({ { { 3, 4 } } }, { dtype = "int32" }))
  end)

  it("goes through sequences", function()
    local nodes = {
      { "Shape", { "x" }, { "shape" } },
      { "SplitToSequence", { "shape" }, { "sizes" } },
      { "SequenceErase", { "sizes" }, { "fewer" } },
      { "ConcatFromSequence", { "fewer" }, { "new_shape" }, { axis = 0 } },
      { "Reshape", { "x", "new_shape" }, { "y" } },
    }
    local net = load({ inputs = { "x" }, nodes = nodes, outputs = { "y" } })
    assert.are.same({ 2, 3 }, lg.jit(net)({ x = lg.ones(2, 3, 1) }).y.shape)
  end)

  it("leaves the lazy work around it in one kernel", function()
    local nodes = { { "Neg", { "x" }, { "a" } }, { "Size", { "a" }, { "n" } }, { "Neg", { "n" }, { "m" } } }
    nodes[4], nodes[5] = { "CastLike", { "m", "a" }, { "f" } }, { "Mul", { "a", "f" }, { "y" } }
    local y = load({ inputs = { "x" }, nodes = nodes, outputs = { "y" } })({ x = lg.tensor({ 1, 2 }) }).y
    assert.are.equal(
      1,
      expect.kernels_in(function()
        y:realize()
      end)
    )
    same(y, lg.tensor({ 2, 4 }))
  end)

  it("unrolls a loop with a constant count, up to a limit", function()
    assert.are.equal(8, lg.jit(load(doubling_loop(3)))({ x = lg.tensor(1) }).y:item())
    raises(function()
      lg.jit(load(doubling_loop(3000)))({ x = lg.tensor(0) })
    end, "more than 2048 trips")
  end)

  it("records a Scan's body once, unless its state changes shape", function()
    local function scanning(op, attributes)
      local nodes = { { op, { "before", "row" }, { "after" }, attributes }, { "Neg", { "row" }, { "out" } } }
      local body = { inputs = { "before", "row" }, outputs = { "after", "out" }, nodes = nodes }
      local scan = { "Scan", { "first", "x" }, { "last", "y" }, { body = body, num_scan_inputs = 1 } }
      return lg.jit(load({ inputs = { "first", "x" }, nodes = { scan }, outputs = { "last", "y" } }))
    end
    local summed = scanning("Add")({ first = lg.zeros(1), x = lg.ones(3000, 1) })
    assert.are.same({ 3000, -3000 }, { summed.last:item(), summed.y:sum():item() })
    local joined = scanning("Concat", { axis = 0 })({ first = lg.zeros(1), x = lg.tensor({ { 1 }, { 2 } }) })
    same(joined.last, lg.tensor({ 0, 1, 2 }))
  end)

  it("runs a Scan by trips if its body reads its data, and for no other error", function()
    local function scanning(nodes, first, x)
      local body = { inputs = { "before", "row" }, outputs = { "after" }, nodes = nodes }
      local scan = { "Scan", { "first", "x" }, { "last" }, { body = body, num_scan_inputs = 1 } }
      local net = load({ inputs = { "x" }, initializers = { first = first }, nodes = { scan }, outputs = { "last" } })
      return function()
        return net({ x = x }).last
      end
    end
    local tiled = { { "Tile", { "row", "before" }, { "long" } }, { "Shape", { "long" }, { "after" } } }
    local doubling = scanning(tiled, longs({ 1 }), lg.ones(3, 2))
    same({ doubling(), lg.jit(doubling)() }, { { 8 }, { 8 } })
    raises(
      scanning({ { "Cast", { "row" }, { "after" }, { to = 1 } } }, longs({ 1 }), lg.ones(3, 1)),
      "changes its dtype"
    )
  end)

  it("says which node has to read under lg.jit", function()
    raises(function()
      lg.jit(load(doubling_loop()))({ x = lg.tensor(1), count = longs(2) })
    end, 'node "doubling" (Loop): what it does depends on the data')
    for op, inputs in pairs({ NonZero = { "x" }, Unique = { "x" }, NonMaxSuppression = { "x", "x" } }) do
      local net = load({ inputs = { "x" }, nodes = { { op, inputs, { "y" } } }, outputs = { "y" } })
      raises(function()
        lg.jit(net)({ x = lg.ones(1, 4, 4) })
      end, ("(%s): what it does depends on the data"):format(op))
    end
  end)
end)

describe("a plain call", function()
  local function runs_graph(net, inputs)
    local running = spy.on(require("luagrad.onnx.running"), "run")
    net(inputs)
    running:revert()
    return #running.calls > 0
  end

  it("replays once shapes repeat, and sees weights that are written or replaced", function()
    local net, inputs = load(LOOKUP), { at = longs(1) }
    assert.are.same(
      { true, true, false },
      { runs_graph(net, inputs), runs_graph(net, inputs), runs_graph(net, inputs) }
    )
    nn.load_state_dict(net, { ["weights.rows"] = lg.tensor({ 1, 2, 3 }) })
    assert.are.equal(2, net(inputs).y:item())
    net.weights.rows = lg.tensor({ 4, 5, 6 })
    assert.are.equal(5, net(inputs).y:item())
  end)

  it("rations its recordings", function()
    local net, replayed = load({ inputs = { "x" }, outputs = { "x" } }, { device = "interp" }), 0
    for length = 1, 30 do
      local inputs = { x = lg.ones({ length }, { device = "interp" }) }
      net(inputs)
      net(inputs)
      replayed = replayed + (runs_graph(net, inputs) and 0 or 1)
    end
    assert.are.equal(17, replayed)
  end)

  it("goes on working for a graph that reads its data", function()
    local net = load(doubling_loop())
    for count = 1, 4 do
      assert.are.equal(2 ^ count, net({ x = lg.tensor(1), count = longs(count) }).y:item())
    end
  end)

  it("has gradients when they are wanted, after replays too", function()
    local description, formula = classifier()
    local net, x = load(description), lg.randn(2, 2, 3)
    for _ = 1, 3 do
      net({ x = x })
    end
    x.requires_grad = true
    for _ = 1, 3 do
      close(lg.grad(net({ x = x }).y:sum(), { x })[1], lg.grad(formula(x):sum(), { x })[1], 1e-5)
    end
  end)
end)

describe("trainable weights", function()
  it("are neither running statistics nor settings", function()
    local net, trained = load((classifier()), { trainable = true }), {}
    for name, weight in pairs(net.weights) do
      trained[name] = weight.requires_grad
    end
    local expected =
      { first = true, ["onnx:_gain"] = true, shift = true, head = true, bias = true, mean = false, var = false }
    assert.are.same(expected, trained)
    assert.are.equal(5, #nn.parameters(net))
    assert.are.equal(0, #nn.parameters(load((classifier()))))
  end)

  it("learn under lg.jit, and go into another network by a state dict", function()
    local net, x = load((classifier()), { trainable = true }), lg.randn(16, 2, 3)
    local target, opt = x:sum({ 2, 3 }):unsqueeze(2), lg.optim.Adam(net, { lr = 0.05 })
    local step = lg.jit(function()
      opt:zero_grad()
      local loss = net({ x = x }).y:mse_loss(target)
      loss:backward()
      opt:step()
      return loss
    end)
    local first = step():item()
    for _ = 1, 150 do
      step()
    end
    local other = load((classifier()))
    nn.load_state_dict(other, nn.state_dict(net))
    assert.is_true(other({ x = x }).y:mse_loss(target):item() < first / 100)
  end)

  it("move with the network", function()
    local description, formula = classifier()
    local net, x = load(description, { trainable = true }):to("interp"), lg.randn(2, 2, 3)
    local y = net({ x = x:to("interp") }).y
    assert.are.same({ "interp", true }, { y.device, y.requires_grad })
    close(y:to(x.device), formula(x), 1e-5)
  end)
end)
