-- Functions with a backward of their own.

local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local lg = require("luagrad")

local function leaf(values)
  return lg.tensor(values, { requires_grad = true })
end

local exp = lg.custom_grad(lg.exp, function(gradient, y)
  return gradient * y
end)

local function scaled_gradient(factor)
  return lg.custom_grad(lg.clone, function(gradient)
    return gradient * factor
  end)
end

describe("lg.custom_grad", function()
  it("uses the backward in place of the forward's own, once for all uses of a result", function()
    local calls = 0
    local reversed = lg.custom_grad(lg.square, function(gradient, y, x)
      calls = calls + 1
      return -gradient * (y + x)
    end)
    local x = leaf({ 1, 2 })
    local y = reversed(x * 2)
    local loss = (y * 3 + y + x):sum()
    assert.are.equal(0, calls)
    loss:backward()
    expect.same(y, { 4, 16 })
    expect.same(x.grad, { 1 - 8 * 6, 1 - 8 * 20 })
    assert.are.equal(1, calls)
  end)

  it("takes plain arguments, integers and several results", function()
    local split = lg.custom_grad(function(factor, x, shift)
      return x * factor, x + shift, shift * 2
    end, function(gradients, results, factor, x, shift)
      assert.are.same({ true, false, 3 }, { x.requires_grad, shift.requires_grad, #results })
      return nil, gradients[1] * factor + gradients[2] * 100, nil
    end)
    local x = leaf({ 1, 2 })
    local a, b, c = split(5, x, lg.range(1, 2))
    assert.is_false(c.requires_grad)
    expect.same(lg.grad(a:sum(), { x })[1], { 5, 5 })
    expect.same(lg.grad((a + b):sum(), { x })[1], { 105, 105 })
    expect.same(lg.grad((a * b):sum(), { a })[1], { 2, 4 })
  end)

  it("has gradients of gradients, through results, arguments and its own calls", function()
    local sin
    sin = lg.custom_grad(lg.sin, function(gradient, _, x)
      return gradient * sin(x + math.pi / 2)
    end)
    local x = leaf({ 0.5, -1 })
    local got, want = exp(sin(x) * x), (x:sin() * x):exp()
    for _ = 1, 3 do
      got, want = lg.grad(got:square():sum(), { x })[1], lg.grad(want:square():sum(), { x })[1]
      expect.close(got, want, 1e-5)
    end
  end)

  it("lets the backward read values, and take gradients for each argument alone", function()
    local product = lg.custom_grad(lg.mul, function(gradient, _, a, b)
      expect.same(gradient, { 1 })
      return unpack(lg.grad(a * b, { a, b }, { gradient = gradient }))
    end)
    local x = leaf({ 3 })
    product(x, x):sum():backward()
    expect.same(x.grad, { 6 })
  end)

  it("gives the backward the values that the call had", function()
    local square = lg.custom_grad(lg.square, function(gradient, y, x)
      return gradient * 2 * y / x
    end)
    local x = leaf({ 3 })
    local y = square(x)
    x:assign(100)
    y:sum():backward()
    expect.same(x.grad, { 6 })
  end)

  it("lets the forward function write to an argument, unless that has a history", function()
    local clip = lg.custom_grad(function(x)
      x:assign(x:clamp(-1, 1))
      return 2 * x
    end, function(gradient)
      return 2 * gradient
    end)
    local w, plain = leaf({ 3 }), lg.tensor({ -3 })
    local y = clip(w) + clip(plain)
    y:sum():backward()
    expect.same({ w, plain, w.grad }, { { 1 }, { -1 }, { 2 } })
    expect.raises(function()
      clip(w * 3)
    end, "writes to argument 1, whose gradient would miss that")
  end)

  it("is recorded again when an upvalue of either function changes", function()
    local gain, strength = 1, 1
    local reversed = lg.custom_grad(function(x)
      return gain * x
    end, function(gradient)
      return -strength * gradient
    end)
    local w = leaf({ 1 })
    local step = lg.jit(function()
      local y = reversed(w)
      return lg.cat({ y:detach(), lg.grad(y:sum(), { w })[1]:detach() })
    end)
    expect.same(step(), { 1, -1 })
    strength = 2
    expect.same(step(), { 1, -2 })
    gain = 3
    expect.same(step(), { 3, -2 })
  end)

  it("works inside lg.jit and lg.checkpoint", function()
    local w, halve = leaf({ 1, 2 }), scaled_gradient(0.5)
    local function step(x)
      w.grad = nil
      local y = lg.checkpoint(function()
        return exp(halve(w * x):sin()) * w
      end)
      halve(y):sum():backward()
      return w.grad
    end
    local fast = lg.jit(step)
    for _, x in ipairs({ 0.5, 2 }) do
      local u = w:detach() * x
      local want = 0.5 * u:sin():exp() * (1 + 0.5 * u * u:cos())
      expect.close(step(lg.tensor(x)), want, 1e-6)
      expect.close(fast(lg.tensor(x)), want, 1e-6)
    end
  end)

  it("frees a call's tensors and plain arguments with its history", function()
    local alive = setmetatable({}, { __mode = "k" })
    local double = lg.custom_grad(lg.clone, function(gradient)
      return 2 * gradient
    end)
    local function run()
      local x, token = lg.ones({ 1000 }, { requires_grad = true }), {}
      alive[token] = true
      local y = x:realize()
      for _ = 1, 50 do
        y = double(y, token) / 2
      end
      collect()
      y:sum():backward()
      expect.same(x.grad:sum(), 1000)
    end
    local before = collect()
    run()
    collect()
    assert.is_true(collect() <= before)
    assert.is_nil(next(alive))
  end)

  it("refuses gradients that do not fit, and leaves every grad alone", function()
    local x = leaf({ 1, 2 })
    local function returning(...)
      local count, gradients = select("#", ...), { ... }
      local add = lg.custom_grad(lg.add, function()
        return unpack(gradients, 1, count)
      end)
      return (add(x, x) + x):sum():backward()
    end
    local good = lg.ones(2)
    expect.each_raises({
      { "for each of 2 argument(s), not 1", returning, good },
      { "for each of 2 argument(s), not 3", returning, good, good, good },
      { "for argument 2 must have the shape {2}, not {1}", returning, good, lg.ones(1) },
      { "for argument 1 must have the dtype float32, not float64", returning, good:cast("float64"), good },
      { "for argument 2 must have the device", returning, good, good:to("null") },
      { "for argument 1 must be a tensor, not 1", returning, 1, good },
    })
    assert.is_nil(x.grad)
  end)

  it("refuses a forward function that would lose a gradient, or returns no tensor", function()
    local w, x = leaf({ 1 }), leaf({ 2 })
    local function call(forward)
      return lg.custom_grad(forward, lg.clone)(x)
    end
    local function captures(t)
      return t * w
    end
    expect.each_raises({
      { "needs a gradient and is not itself an argument", call, captures },
      { "result 1 of the forward function must be a tensor", call, lg.numel },
      { "at least one tensor", call, function() end },
    })
  end)
end)
