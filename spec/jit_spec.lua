-- The contract of `lg.jit`. It holds on any device, so most of it is checked on `interp`, which compiles nothing.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local nn, optim = lg.nn, lg.optim
local T, same, raises = lg.tensor, expect.same, expect.raises

local function leaf(data)
  return T(data, { requires_grad = true })
end

-- A jitted `fn`, and a table that counts its recordings.
local function counted(fn)
  local count = { recordings = 0 }
  return lg.jit(function(...)
    count.recordings = count.recordings + 1
    return fn(...)
  end), count
end

describe("lg.jit", function()
  setup(function()
    lg.configure({ device = "interp" })
  end)
  teardown(function()
    lg.configure({ device = DEVICE })
  end)

  describe("records", function()
    it("once for each shape, dtype and plain value, and remembers them", function()
      local scale, count = counted(function(x, opts)
        return x * opts.by
      end)
      for _ = 1, 2 do
        same(scale(T({ 1 }), { by = 2 }), { 2 })
        same(scale(T({ 1, 2 }), { by = 2 }), { 2, 4 })
        same(scale(lg.range(1, 1), { by = 2 }).dtype, "int32")
        same(scale(T({ 1 }), { by = 3 }), { 3 })
        same(scale(T({ 1 }), { by = 0 / 0 }):isnan(), { true })
      end
      assert.are.equal(5, count.recordings)
    end)

    it("again for a new upvalue, its own or that of a jitted function within", function()
      local offset, factor, x = 0, 1, T({ 1 })
      local inner = lg.jit(function(t)
        return t * factor
      end)
      local outer = lg.jit(function(t, n)
        return inner(t) * n + offset
      end)
      for n = 1, 5 do
        x = outer(x, n)
      end
      offset = 1
      same(outer(x, 5), { 601 })
      factor = 2
      same(outer(x, 5), { 1201 })
    end)

    it("again for a new mode of a module that it ran", function()
      local dropout = nn.Dropout(0.5)
      local kept, count = counted(function(x)
        return dropout(x):ne(0):sum()
      end)
      for _ = 1, 2 do
        assert.is_true(kept(lg.ones(200)) < 200)
        dropout:eval()
        same(kept(lg.ones(200)), 200)
        dropout:train()
      end
      assert.are.equal(2, count.recordings)
    end)

    it("once for a function that sets a mode and restores it", function()
      local dropout = nn.Dropout(0.5)
      local evaluate, count = counted(function(x)
        return dropout:eval()(x), dropout:train()
      end)
      same({ (evaluate(T({ 1 }))), (evaluate(T({ 2 }))), count.recordings }, { { 1 }, { 2 }, 1 })
    end)

    it("again when arguments come to share memory", function()
      local bump = lg.jit(function(a, b)
        a:assign(a + 1)
        return b * 1
      end)
      local x, y = T({ 1 }), T({ 10 })
      same({ bump(x, y), bump(x, x), bump(x, x:reshape(1)), bump(y, x) }, { { 10 }, { 3 }, { 4 }, { 4 } })
    end)

    it("again when an argument is a tensor that it writes by itself", function()
      local total = T({ 1 })
      local bump = lg.jit(function(x)
        total:assign(total + 1)
        return x * 1
      end)
      same({ bump(total), bump(T({ 10 })), bump(total) }, { { 2 }, { 10 }, { 4 } })
    end)

    it("as if once, when it has to start again for an argument that it writes", function()
      local calls, total = 0, T({ 1 })
      local bump = lg.jit(function(x)
        calls = calls + 1
        total:assign(total + 1)
        return x * calls
      end)
      same({ bump(total), calls }, { { 2 }, 1 })
    end)

    it("again for a new upvalue of a callable table", function()
      local factor = 1
      local scale = lg.jit(setmetatable({}, {
        __call = function(_, x)
          return x * factor
        end,
      }))
      same(scale(T(3)), 3)
      factor = 2
      same(scale(T(3)), 6)
    end)

    it("a function that freezes a leaf and then uses an older view of it", function()
      local w = leaf({ 1, 2 })
      local last = w[2]
      local doubled = lg.jit(function()
        w.requires_grad = false
        return last * 2
      end)()
      same({ doubled, doubled.requires_grad, w.requires_grad }, { 4, false, false })
    end)

    it("a function that works only because its arguments are leaves that it reaches by itself", function()
      local v, w = leaf({ 1 }), leaf({ 3 })
      local descend = lg.jit(function(a, b)
        lg.sum(a + b):backward()
        v:assign(v - v.grad)
        w:assign(w - w.grad)
      end)
      descend(v, w)
      descend(v, w)
      same({ v, w }, { { -2 }, { 0 } })
    end)

    it("ahead of time, without running", function()
      local total = lg.zeros(1)
      local add, count = counted(function(x)
        total:assign(total + x)
      end)
      add:compile(T({ 5 }))
      add:compile(T({ 6 }))
      same(total, { 0 })
      add(T({ 7 }))
      same({ total, count.recordings }, { { 7 }, 1 })
    end)

    it("a bounded number of times, and warns once of the value to make a tensor", function()
      local output = system.run_lua(
        [[
        local rate, seen = 0, { count = 0 }
        local scale = lg.jit(function(x) seen.count = seen.count + 1 return x * rate end)
        for i = 0, 100 do rate = i % 100 scale(lg.ones(1)) end
        print(seen.count)
      ]],
        "LUAGRAD_DEVICE=interp"
      )
      assert.matches("^[^\n]*warning: [^\n]*upvalue 'rate'[^\n]*make it a tensor[^\n]*\n101\n$", output)
    end)

    it("with other advice for an upvalue that is a tensor already", function()
      local code = "local x local f = lg.jit(function() return -x end) for i = 1, 20 do x = lg.tensor(i) f() end"
      assert.matches("upvalue 'x'.*pass it as an argument", (system.run_lua(code, "LUAGRAD_DEVICE=interp")))
    end)
  end)

  describe("gives results", function()
    it("that belong to the caller", function()
      local double, results = lg.jit(function(x)
        return 2 * x
      end), {}
      for k = 1, 5 do
        results[k] = double(T({ k }))
      end
      same(results, { { 2 }, { 4 }, { 6 }, { 8 }, { 10 } })
    end)

    it("that belong to the caller within another jitted function too", function()
      local count = T(0)
      local next_count = lg.jit(function()
        return count:assign(count + 1)
      end)
      local two_counts = lg.jit(function()
        return next_count(), next_count()
      end)
      same({ { two_counts() }, { two_counts() } }, { { 1, 2 }, { 3, 4 } })
    end)

    it("that lg.grad refuses, rather than giving zeros", function()
      local double = lg.jit(function(x)
        return 2 * x
      end)
      for _, input in ipairs({ leaf(1), leaf({ 1 })[1], leaf(1) * 3 }) do
        raises(function()
          lg.grad(double(input) + 1, { input })
        end, "does not cross lg.jit")
        raises(function()
          lg.jit(lg.grad)(input * 2, { input })
        end, "does not cross lg.jit")
      end
      local later = leaf(5)
      same(
        lg.jit(function(x)
          return lg.grad(x * x, { x })
        end)(later * 1),
        { 10 }
      )
    end)

    it("in tables and among plain values", function()
      local spread = lg.jit(function(pair)
        return { sum = pair[1] + pair.b, { pair.b } }, nil, "done"
      end)
      for k = 1, 2 do
        local result, nothing, word = spread({ T(k), b = T(10) })
        same({ result.sum, result[1][1], word, nothing }, { 10 + k, 10, "done" })
      end
    end)

    it("that can be fed back in", function()
      for _, half in ipairs({ 2, 2 ^ 19 }) do
        local slide = lg.jit(function(w, new)
          return lg.cat({ w[{ { half + 1, -1 } }], new })
        end)
        local window = lg.zeros(2 * half)
        for k = 1, 5 do
          window = slide(window, lg.full({ half }, k))
        end
        same({ window[{ { 1, half } }]:mean(), window[{ { half + 1, -1 } }]:mean() }, { 4, 5 })
      end
    end)

    it("that backward refuses, unless they were detached", function()
      local w = leaf({ 2 })
      local square = lg.jit(function()
        return w * w
      end)
      raises(function()
        lg.sum(square() * w):backward()
      end, "jit")
      lg.sum(square():detach() * w):backward()
      same(w.grad, { 4 })
    end)
  end)

  describe("replays", function()
    it("random numbers in the plain sequence", function()
      local function draws(fn)
        lg.seed(7)
        return { fn(), fn(), fn(), fn() }
      end
      local function draw()
        return lg.rand(3)
      end
      local plain = draws(draw)
      same(draws(lg.jit(draw)), plain)
      assert.are_not.same(plain[3]:totable(), plain[4]:totable())
    end)

    it("a step with the rate of the moment", function()
      local w = leaf({ 0 })
      local opt = optim.SGD({ w }, { lr = 1 })
      local step, count = counted(function()
        opt:zero_grad()
        w:sum():backward()
        opt:step()
      end)
      for _, rate in ipairs({ 1, 1, 1, 10 }) do
        opt.lr = rate
        step()
      end
      same({ w, count.recordings }, { { -13 }, 1 })
    end)

    it("gradients that add up, while a pending reader keeps the old weights", function()
      local w = leaf({ 1 })
      local opt = optim.SGD({ w }, { lr = 1 })
      local accumulate = lg.jit(function(x)
        lg.sum(w * x):backward()
      end)
      local step = lg.jit(function()
        opt:step()
      end)
      for k = 1, 4 do
        accumulate(T({ k }))
      end
      step()
      local earlier = w * 2
      step()
      same({ w.grad, earlier, w }, { { 10 }, { -18 }, { -19 } })
    end)

    it("a write under no_grad, which leaves the history as it was", function()
      local w = leaf({ 3 })
      local y = w * 2
      local bump = lg.jit(function(t)
        lg.no_grad(lg.assign, t, 1)
      end)
      bump(y)
      bump(y)
      y:sum():backward()
      same({ y, w.grad }, { { 1 }, { 2 } })
    end)

    it("a function that frees the gradient that it made", function()
      local w = leaf({ 3 })
      lg.jit(function()
        w:sum():backward()
        w.grad:free()
      end)()
      assert.is_nil(w.grad)
    end)

    it("a masked write, and a narrow from a start that changes", function()
      local x = T({ 1, -2, 3, -4 })
      local pair = lg.jit(function(start)
        x[x:lt(0)] = 0
        return x:narrow(1, start, 2)
      end)
      same({ pair(T(1)), pair(T(3)) }, { { 1, 0 }, { 3, 0 } })
      raises(function()
        return pair(T(4)):totable()
      end, "narrow: start 4", "1..3")
    end)
  end)

  describe("refuses", function()
    it("a bad label before it reaches the weights", function()
      local w = leaf({ { 0, 0 } })
      local opt = optim.SGD({ w }, { lr = 1 })
      local step = lg.jit(function(label)
        opt:zero_grad()
        local loss = w:cross_entropy(label)
        loss:backward()
        opt:step()
        return loss
      end)
      step(T({ 1 })):item()
      raises(function()
        step(T({ 3 })):item()
      end, "jit_spec.lua:", "cross_entropy: label 3", "1..2")
      same(w, { { 0.5, -0.5 } })
    end)

    it("a tensor or a view that has been freed since", function()
      for _, t in ipairs({ T({ 1 }), T({ 1 })[1] }) do
        local double = lg.jit(function()
          return t * 2
        end)
        double()
        t:free()
        raises(double, "mul: the tensor has been freed")
      end
    end)

    it("to read a value", function()
      for _, read in ipairs({
        lg.item,
        lg.nonzero,
        tostring,
        function(x)
          return x[x:gt(0)]
        end,
      }) do
        raises(function()
          lg.jit(read)(T({ 1 }))
        end, "jit_spec.lua:", "lg.jit cannot read")
      end
    end)

    it("to rebind an upvalue or a field of an argument to a tensor", function()
      local total = T({ 1 })
      raises(function()
        lg.jit(function()
          total = total + 1
        end)()
      end, "upvalue 'total'", ":assign")
      same(total, { 1 })
      raises(function()
        lg.jit(function(state)
          state.x = state.x + 1
        end)({ x = total })
      end, "table argument", ":assign")
    end)

    it("a yield, and forgets the writes of a recording that failed", function()
      local x = T({ 1 })
      local function write_then(interrupt)
        x:assign(5)
        interrupt("stop")
      end
      raises(
        coroutine.wrap(function()
          lg.jit(write_then)(coroutine.yield)
        end),
        "cannot yield"
      )
      raises(function()
        lg.jit(write_then)(error)
      end, "stop")
      same(x, { 1 })
    end)
  end)
end)

describe("a jitted training step #kernels", function()
  local function train(device, wrap)
    lg.seed(5)
    local model = nn.Sequential({
      nn.Conv2d(1, 5, 3),
      lg.relu,
      nn.BatchNorm2d(5),
      nn.MaxPool2d(2),
      nn.Flatten(),
      nn.Dropout(0.25),
      nn.Linear(45, 3),
    }):to(device)
    local opt, losses, compiles = optim.SGD(model, { lr = 0.02, momentum = 0.9 }), {}, {}
    local images, labels = lg.realize(lg.randn(6, 1, 9, 8):to(device), lg.randint(1, 3, { 6 }):to(device))
    local step = wrap(function()
      opt:zero_grad()
      local loss = model(images):cross_entropy(labels)
      loss:backward()
      opt:step()
      return loss
    end)
    for i = 1, 8 do
      losses[i], compiles[i] = step():item(), lg.stats().compiles
    end
    return losses, nn.state_dict(model), compiles[8] - compiles[1]
  end

  it("learns as the plain one does in the interpreter, and never compiles again", function()
    local losses, state, later_compiles = train(DEVICE, lg.jit)
    local plain_losses, plain_state = train("interp", function(fn)
      return fn
    end)
    expect.close(losses, plain_losses, 1e-5)
    for key, tensor in pairs(plain_state) do
      expect.close(state[key], tensor, 1e-5, key)
    end
    assert.is_true(losses[8] < losses[1] / 2)
    assert.are.equal(0, later_compiles)
  end)
end)
