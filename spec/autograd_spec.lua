-- What is recorded and where gradients go. `gradients_spec.lua` checks their values.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local T, same, raises = lg.tensor, expect.same, expect.raises

local function leaf(data)
  return T(data, { requires_grad = true })
end

describe("gradients", function()
  it("of equal parameters are their own", function()
    local p, q = leaf({ 1 }), leaf({ 1 })
    lg.sum(2 * p + 5 * q):backward()
    same({ p.grad, q.grad }, { { 2 }, { 5 } })
  end)

  it("of equal expressions are their own", function()
    local x = leaf({ 1 })
    local a, b = x * 2, x * 2
    same(lg.grad((a + 3 * b):sum(), { a }), { { 1 } })
  end)

  it("add up, whether or not the loss was read", function()
    local w = leaf({ 3 })
    for _ = 1, 2 do
      local loss = (w * w):sum()
      same(loss:item(), 9)
      loss:backward()
    end
    same(w.grad, { 12 })
  end)

  it("can be set, cleared and seeded", function()
    local w = leaf({ 1, 2 })
    w.grad = T({ 10, 10 })
    w:square():backward({ gradient = T({ 1, -1 }) })
    same(w.grad, { 12, 6 })
    w.grad = nil
    assert.is_nil(w.grad)
    raises(function()
      w.grad = lg.ones(3)
    end, "{2}", "{3}")
    raises(function()
      w:square():backward()
    end, "{2}", "sum")
  end)

  it("flow through a write to a result, but not through one to a leaf", function()
    local a, w, c = leaf({ 3 }), leaf({ 1 }), lg.zeros(2)
    c[{ { 2, 2 } }] = a * a
    w:assign(a * 100)
    lg.sum(c:sum() + w):backward()
    same({ a.grad, w.grad }, { { 6 }, { 1 } })
  end)

  it("flow through a write to a detached view, whose base gets the values alone", function()
    local a, base = leaf({ 3 }), lg.zeros(2)
    local c = base:detach()
    c[{ { 2, 2 } }] = a * a
    c:sum():backward()
    same({ a.grad, base, base.requires_grad }, { { 6 }, { 0, 9 }, false })
  end)

  it("do not flow through a write to a frozen leaf, such as a target network's weight", function()
    local function follow(target, online)
      target:assign(0.5 * target + 0.5 * online)
      return target.requires_grad
    end
    for _, fn in ipairs({ follow, lg.jit(follow) }) do
      local online, target = leaf({ 4 }), leaf({ 2 })
      target.requires_grad = false
      same({ fn(T({ 2 }), online), fn(target, online) }, { true, false })
      lg.sum(online * target):backward()
      same({ target, online.grad }, { { 3 }, { 3 } })
    end
  end)

  it("stop at a result that has been made a leaf", function()
    local w = leaf({ 2 })
    local y = w * 3
    local earlier = y:sum()
    y.requires_grad = true
    y:square():sum():backward()
    same({ y.grad, w.grad }, { { 12 } })
    earlier:backward()
    same({ y.grad, w.grad }, { { 12 }, { 3 } })
  end)

  it("are for floats that have a history", function()
    raises(function()
      lg.range(1, 2).requires_grad = true
    end, "int32")
    raises(function()
      lg.ones(1):sum():backward()
    end, "backward", "grad")
    raises(function()
      return lg.grad(leaf(1) * 2, { T(1) })
    end, "input 1")
    same(lg.grad(leaf(1) * 2, { leaf({ 5, 5 }) }), { { 0, 0 } })
  end)

  it("go through 2,000 steps", function()
    local w, h = leaf({ 1 }), lg.zeros(1)
    for _ = 1, 2000 do
      h = h:relu() + w
    end
    h:sum():backward()
    same({ h, w.grad }, { { 2000 }, { 2000 } })
  end)
end)

describe("lg.no_grad", function()
  local function is_recording()
    return (leaf(1) * 2).requires_grad
  end

  it("passes arguments and results, and nests", function()
    same(
      { lg.no_grad(function(a, b)
        return b, a, lg.no_grad(is_recording), is_recording()
      end, 1, 2) },
      { 2, 1, false, false }
    )
    assert.is_true(is_recording())
  end)

  it("ends on an error, which keeps its own operation's name", function()
    raises(function()
      lg.no_grad(lg.matmul, lg.ones(2), lg.ones(3))
    end, "matmul: inner sizes differ")
    assert.is_true(is_recording())
  end)

  it("affects only its own coroutine", function()
    local inside = coroutine.wrap(function()
      lg.no_grad(function()
        coroutine.yield(is_recording())
        coroutine.yield(is_recording())
      end)
      return is_recording()
    end)
    same({ inside(), is_recording(), inside(), inside() }, { false, true, false, true })
    assert.is_true(lg.no_grad(coroutine.wrap(is_recording)))
  end)
end)
