-- `lg.scan`, mostly against the plain loop that it stands for.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local exported = require("spec.support.exported")
local lg = require("luagrad")
local system = require("spec.support.system")
local tree = require("luagrad.jit.tree")

local nn = lg.nn

local TOLERANCE = 2e-5
local LEAF = { requires_grad = true }
local GROUP = { "cpu:1", "cpu:2" }

local function stack_all(rows)
  if type(rows[1]) ~= "table" then
    return rows[1] and lg.stack(rows)
  end
  local stacks = {}
  for key in pairs(rows[1]) do
    local column = {}
    for i, row in ipairs(rows) do
      column[i] = row[key]
    end
    stacks[key] = stack_all(column)
  end
  return stacks
end

local function loop(fn, carry, xs)
  local rows, steps = {}, 0
  tree.map({ xs }, function(t)
    steps = #t
    return t
  end)
  for i = 1, steps do
    local x = tree.map({ xs }, function(t)
      return t[i]:clone()
    end)[1]
    carry, rows[i] = fn(tree.map({ carry }, lg.clone)[1], x)
  end
  return carry, stack_all(rows)
end

-- `program(scan)` returns tensors, which have to be those of a plain loop, as it is and under `lg.jit`.
local function agrees_with_loop(program, tolerance)
  local function run(fn, scan)
    lg.seed(1)
    return { lg.rand(2), fn(scan) }, lg.rand(2)
  end
  local wanted, wanted_after = run(program, loop)
  assert.is_true(#wanted > 1)
  for way, fn in pairs({ plain = program, jitted = lg.jit(program) }) do
    local found, after = run(fn, lg.scan)
    for i, want in ipairs(wanted) do
      expect.close(found[i], want, tolerance or TOLERANCE, ("%s result %d"):format(way, i - 1))
    end
    expect.same(after, wanted_after)
  end
end

local function with_gradients(y, ...)
  return y, unpack(lg.grad(y:sin():sum(), { ... }))
end

local function leaf(...)
  local t = 0.5 * lg.randn(...)
  t.requires_grad = true
  return t
end

local function recurrent(w)
  return function(h, x)
    h = (h:matmul(w) + x):tanh()
    return h, h
  end
end

local function add(total, x)
  return total + x, total
end

describe("lg.scan", function()
  it("returns the last carry and the stacked ys", function()
    local last, before = lg.scan(add, lg.tensor(0), lg.tensor({ 1, 2, 3 }))
    expect.same(last, lg.tensor(6))
    expect.same(before, lg.tensor({ 0, 1, 3 }))
  end)

  it("takes tables of tensors of any dtypes, and carries that trade places", function()
    agrees_with_loop(function(scan)
      local first = { pair = { lg.tensor(0), lg.tensor(1) }, count = lg.tensor(0, { dtype = "int32" }) }
      local last, ys = scan(function(state, x)
        local a, b = unpack(state.pair)
        local is_up = x.row:sum():gt(0)
        return { pair = { b, a + b * x[1] }, count = state.count + is_up }, { a, is_up = is_up, same = lg.ones(2) }
      end, first, { lg.rand(7), row = lg.randn(7, 3) })
      return last.pair[1], last.pair[2], last.count, ys[1], ys.is_up:cast("int32"), ys.same
    end)
  end)

  it("gives the last value of a carry that no step reads", function()
    agrees_with_loop(function(scan)
      local xs = lg.randn(2, 2)
      return unpack((scan(function(state, x)
        return { state[1] + x, x }
      end, { xs[1], lg.zeros(2) }, xs)))
    end)
  end)

  it("does without a carry, or without ys", function()
    local none, squares = lg.scan(function(_, x)
      return nil, x * x
    end, nil, lg.tensor({ 1, 2, 3 }))
    local product, nothing = lg.scan(lg.mul, lg.tensor(1), squares)
    assert.same({ nil, 36, nil }, { none, product:item(), nothing })
    assert.same({}, { lg.scan(function() end, nil, lg.ones({ 3 }, LEAF)) })
  end)

  it("takes no step, one, or an even number, and empty tensors", function()
    local w, first = lg.tensor(2, LEAF), lg.tensor({ 1, 2 }, LEAF)
    local last, ys = lg.scan(function(h, x)
      return h * w + x, h
    end, first, lg.zeros(0, 2))
    assert.same({ { 1, 2 }, { 0, 2 } }, { last:totable(), ys.shape })
    assert.equal("{0, {1, 1}}", expect.show(lg.grad(last:sum(), { w, first })))
    for _, steps in ipairs({ 1, 2 }) do
      agrees_with_loop(function(scan)
        local weight, h, xs = leaf(3, 3), leaf(2, 3), leaf(steps, 2, 3)
        local after, all = scan(function(state, x)
          return { recurrent(weight)(state[1], x[1]), state[2] + x[2] }, state[1] + x[2]:sum()
        end, { h, lg.zeros(0) }, { xs, lg.zeros(steps, 0) })
        return with_gradients(all + after[1], weight, h, xs)
      end)
    end
  end)

  it("lets the function write to its own tensors, and to no effect on what it was given", function()
    agrees_with_loop(function(scan)
      local first, xs = leaf(4, 2), leaf(5, 2)
      local last, ys = scan(function(memory, x)
        x[1][1] = x[1][2] * memory[1][1]
        memory:narrow(1, x[2], 1):assign(x[1] + memory[2])
        return memory, memory:sum(1)
      end, first, { xs, lg.tensor({ 2, 1, 4, 2, 3 }, { dtype = "int32" }) })
      return first, xs, with_gradients(last:sum() + ys, first, xs)
    end)
  end)

  it("draws the random numbers of a plain loop, and the same ones for its gradients", function()
    agrees_with_loop(function(scan)
      local w, xs = leaf(8), leaf(3, 4, 8)
      local _, ys = scan(function(h, rows)
        local last = scan(function(inner, x)
          return (inner * w + x):dropout(0.5):sin()
        end, h + lg.rand(8), rows)
        return last, last * lg.rand(1)
      end, lg.zeros(8), xs)
      local y, slope = with_gradients(ys, w)
      return y, with_gradients(slope, w, xs)
    end)
  end)

  it("calls modules and jitted functions, and holds attention by blocks", function()
    expect.same(lg.scan(lg.jit(add), lg.tensor(0), lg.tensor({ 1, 2 })), lg.tensor(3))
    local norm, attend = nn.LayerNorm(16), lg.scaled_dot_product_attention
    agrees_with_loop(function(scan)
      local keys, xs = leaf(4, 192, 16), leaf(3, 4, 192, 16)
      local last = scan(function(h, x)
        return norm(attend(h + x, keys, keys) + attend(keys, keys, h))
      end, lg.zeros(4, 192, 16), xs)
      return with_gradients(last, keys, xs)
    end, 1e-3)
  end)

  it("calls a user's own kernels", function()
    local own = require("spec.support.own_kernels")
    agrees_with_loop(function(scan)
      return scan(function(h, x)
        local sum = h + x
        return (own.softmax(sum)), sum
      end, lg.zeros(2, 8), lg.randn(3, 2, 8))
    end)
  end)

  describe("gradients", function()
    it("reach the carry, the xs and what is captured, through views and earlier work", function()
      agrees_with_loop(function(scan)
        local w, first, xs, table_ = leaf(3, 3), leaf(2, 3), leaf(5, 2, 3), leaf(4, 3)
        local turned, doubled = w:t(), 2 * w
        local last, ys = scan(function(h, x)
          h = (h:matmul(turned) + x[1]:matmul(doubled) + w[2] + table_:index_select(1, x[2])):tanh()
          return h, h:detach() * h:max()
        end, first, { xs, lg.randint(1, 4, { 5, 2 }) })
        return with_gradients(ys + last, w, turned, doubled, first, xs, table_)
      end)
    end)

    it("add into grads with backward, also after the results were read and the weights written", function()
      local function grads(scan)
        lg.seed(1)
        local w, xs = leaf(3, 3), leaf(5, 2, 3)
        local last, ys = scan(recurrent(w), lg.zeros(2, 3), xs)
        ys:totable()
        w:assign(w + 1)
        last:sum():backward()
        ys:square():sum():backward()
        return lg.cat({ w.grad:flatten(), xs.grad:flatten() })
      end
      expect.close(grads(lg.scan), grads(loop), TOLERANCE)
    end)

    it("have gradients, which have theirs", function()
      agrees_with_loop(function(scan)
        local w, first, xs = leaf(3, 3), leaf(2, 3), leaf(4, 2, 3)
        local _, slope, start = with_gradients(select(2, scan(recurrent(w), first, xs)), w, first)
        local _, bend, across = with_gradients(slope:sum() + start, w, xs)
        return bend, with_gradients(across + bend:sum(), w, first, xs)
      end, 1e-3)
    end)

    it("go through nested scans", function()
      agrees_with_loop(function(scan)
        local w, xs = leaf(3, 3), leaf(3, 5, 2, 3)
        local _, ys = scan(function(h, rows)
          local last, all = scan(recurrent(w * h:mean():cos()), h, rows)
          return last:matmul(w), all + scan(recurrent(w), lg.ones(2, 3), xs[1])
        end, lg.zeros(2, 3), xs)
        local y, slope, rows = with_gradients(ys, w, xs)
        return y, rows, with_gradients(slope, w, xs)
      end, 1e-3)
    end)

    it("can be taken inside the function, as an inner optimizer does", function()
      agrees_with_loop(function(scan)
        local rate, first, targets = leaf(1), leaf(3), leaf(4, 3)
        local last = scan(function(w, target)
          return w - rate * lg.grad((w - target):cosh():sum(), { w })[1]
        end, first, targets)
        return with_gradients(last, rate, first, targets)
      end)
    end)

    local square = lg.custom_grad(lg.square, function(gradient, result, x)
      return gradient * (x + result / x)
    end)
    local outside = {
      operations = function(w)
        return w:sin():exp() * w
      end,
      ["a checkpoint"] = function(w)
        return lg.checkpoint(lg.softmax, w:tanh())
      end,
      ["an own backward"] = function(w)
        return square(w:exp())
      end,
      vmaps = function(w)
        return lg.vmap(function(a)
          return lg.vmap(function(b)
            return square((a * b):exp()) * w:sum():sin()
          end)(w[{ { 1, 2 } }]):sum()
        end)(w)
      end,
      ["another scan"] = function(w, scan)
        return (scan(function(h, x)
          return (h * w + x):tanh()
        end, w:cos(), w))
      end,
    }
    for name, work in pairs(outside) do
      it(("that the function takes through %s outside it have their own"):format(name), function()
        agrees_with_loop(function(scan)
          local w = leaf(3)
          local y = work(w, scan)
          local function row_of_jacobian(_, row)
            return nil, lg.grad(y, { w }, { gradient = row })[1]
          end
          local _, jacobian = scan(row_of_jacobian, nil, lg.eye(3))
          local nested = scan(function(total, rows)
            return total + select(2, scan(row_of_jacobian, nil, rows * total))
          end, lg.ones(2, 3), 0.1 * lg.randn(2, 2, 3))
          return lg.grad(nested:sum(), { w })[1], with_gradients(jacobian, w)
        end)
      end)
    end

    it("reach a parameter that the function makes on first use", function()
      agrees_with_loop(function(scan)
        local made, first = {}, leaf(2)
        local last = scan(function(h, rows)
          return (
            scan(function(inner, x)
              made.w = made.w or lg.tensor({ 0.5, -1 }, LEAF)
              return (inner * made.w + made.w[1] * x):tanh()
            end, h, rows)
          )
        end, first, lg.randn(3, 2, 2))
        return with_gradients(last, first, made.w)
      end)
    end)

    it("leave out a carry that the result does not depend on", function()
      local w = lg.tensor(0, LEAF)
      local last = lg.scan(function(state, x)
        return { state[1] + w * x, (state[2] * w):sqrt() }
      end, { lg.tensor(0), lg.tensor(0) }, lg.tensor({ 1, 2 }))
      assert.equal(3, lg.grad(last[1], { w })[1]:item())
    end)

    it("are not recorded under no_grad, or where nothing needs one", function()
      local w = lg.ones({ 2, 2 }, LEAF)
      assert.is_false(lg.no_grad(lg.scan, recurrent(w), lg.ones(1, 2), lg.ones(3, 1, 2)).requires_grad)
      assert.is_false(lg.scan(recurrent(w:detach()), lg.ones(1, 2), lg.ones(3, 1, 2)).requires_grad)
    end)

    it("go through checkpoints and own backwards, inside and around", function()
      local halved = lg.custom_grad(lg.sin, function(gradient, _, x)
        return gradient * x:cos() / 2
      end)
      agrees_with_loop(function(scan)
        local w, xs = leaf(3, 3), leaf(5, 2, 3)
        local ys = lg.checkpoint(function()
          local scaled = 2 * w
          return select(
            2,
            scan(function(h, x)
              return lg.checkpoint(recurrent(scaled), halved(h:matmul(w)):dropout(0.25), x)
            end, lg.ones(2, 3), xs:cos())
          )
        end)
        return with_gradients(ys, w, xs)
      end)
    end)

    it("of a half are added up in float32", function()
      local w = lg.tensor(1, { dtype = "bfloat16", requires_grad = true })
      local _, ys = lg.scan(function(_, x)
        return nil, w * x
      end, nil, lg.ones({ 1024 }, { dtype = "bfloat16" }))
      assert.equal(1024, lg.grad(ys:sum(), { w })[1]:item())
    end)
  end)

  describe("with lg.vmap", function()
    it("runs inside it, with each example's gradients and their sum", function()
      agrees_with_loop(function(scan)
        local w, xs = leaf(3, 3), leaf(4, 5, 2, 3)
        local ys, own = lg.vmap(function(sequence)
          local last, all = scan(recurrent(w), lg.zeros(2, 3), sequence)
          local shared = scan(recurrent(w * last:mean()), lg.ones(2, 3), xs[1]):dropout(0.5)
          return with_gradients(all + shared, w)
        end)(xs)
        return own, with_gradients(ys + own:sum(), w, xs)
      end, 1e-3)
    end)

    it("holds one, and gives Jacobians by one", function()
      agrees_with_loop(function(scan)
        local w, first, xs = leaf(3, 3), leaf(2, 3), leaf(5, 2, 3)
        local last = scan(function(h, x)
          return lg.vmap(function(row, input)
            return (w:matmul(row) + input):tanh():dropout(0.25)
          end)(h, x)
        end, first, xs)
        return lg.vmap(function(seed)
          return unpack(lg.grad(last, { w, first, xs }, { gradient = seed:reshape(2, 3) }))
        end)(lg.eye(6))
      end)
    end)
  end)

  describe("under lg.jit", function()
    it("trains, replay after replay", function()
      local function trained(scan, wrap)
        lg.seed(1)
        local w = leaf(3, 3)
        local optimizer = lg.optim.SGD({ w }, { lr = 0.1 })
        local step = wrap(function(xs)
          optimizer:zero_grad()
          select(2, scan(recurrent(w), lg.zeros(2, 3), xs:dropout(0.25))):square():mean():backward()
          optimizer:step()
        end)
        for _ = 1, 3 do
          step(lg.randn(5, 2, 3))
        end
        return w
      end
      expect.close(trained(lg.scan, lg.jit), trained(loop, assert), TOLERANCE)
    end)

    it("sees new weights, and writes its last carry to where the first came from", function()
      local w, state, xs = lg.randn(32, 32) / 8, lg.zeros(2, 32), lg.randn(3, 2, 32)
      local advance = lg.jit(function()
        state:assign((lg.scan(recurrent(w), state, xs)))
      end)
      local read = lg.jit(function()
        return (lg.scan(recurrent(w), state, xs))
      end)
      for _ = 1, 3 do
        local wanted = loop(recurrent(w), state, xs)
        expect.close(read(), wanted, TOLERANCE)
        advance()
        expect.close(state, wanted, TOLERANCE)
        w:assign(w:t():clone())
      end
    end)

    it("takes a number of steps that changes, with one recording", function()
      local length, w, xs, recordings = lg.variable("length", 0, 6), leaf(3, 3), leaf(6, 2, 3), {}
      local function program(scan, steps)
        local last, ys = scan(function(h, x)
          return recurrent(w)(h:dropout(0.25), x)
        end, lg.ones(2, 3), xs:narrow(1, 1, steps))
        return ys, lg.grad(last:sum() + ys:sum(), { w })[1], lg.rand(1)
      end
      local fast = lg.jit(function(steps)
        table.insert(recordings, true)
        return program(lg.scan, steps)
      end)
      for _, steps in ipairs({ 4, 6, 1, 3 }) do
        lg.seed(steps)
        local found = { fast(length:bind(steps)) }
        lg.seed(steps)
        for i, wanted in ipairs({ program(loop, steps) }) do
          expect.close(found[i], wanted, TOLERANCE)
        end
      end
      assert.equal(1, #recordings)
    end)

    it("sees the function's upvalues change", function()
      local rate, offset, length = 1, lg.tensor(0), lg.variable("length", 1, 8)
      local function step(total, x)
        return total + rate * x + offset
      end
      local fast = lg.jit(function(xs)
        return (lg.scan(step, lg.tensor(0), xs))
      end)
      local function result()
        return fast(lg.ones(3)):item()
      end
      assert.equal(3, result())
      rate = 2
      assert.equal(6, result())
      offset = lg.tensor(10)
      assert.equal(36, result())
      for value = 3, 4 do
        rate = length:bind(value)
        assert.equal(30 + 3 * value, result())
      end
    end)

    it("records once though locals change after a scan or a vmap has used them", function()
      local first, count = lg.tensor(2), { runs = 0 }
      local fast = lg.jit(function(xs)
        local scale, rate = first, 1
        count.runs = count.runs + 1
        for _ = 1, 2 do
          scale = lg.scan(function(total, x)
            return total + rate * scale * x
          end, lg.tensor(0), xs)
          scale = lg.vmap(function(x)
            return rate * scale * x
          end)(xs):sum()
          rate = rate * 2
        end
        return scale
      end)
      assert.same({ 128, 128, 1 }, { fast(lg.ones(2)):item(), fast(lg.ones(2)):item(), count.runs })
    end)

    it("lets a local that the function has used be set again", function()
      local fast = lg.jit(function(xs)
        local scale = xs:sum()
        scale = lg.scan(function(total, x)
          return total + scale * x
        end, lg.tensor(0), xs)
        return scale
      end)
      assert.equal(9, fast(lg.tensor({ 1, 2 })):item())
    end)

    it("runs as a background job", function()
      local job = lg.background(function(xs)
        return lg.scan(add, lg.tensor(0), xs)
      end, lg.tensor({ 1, 2, 3 }))
      assert.equal("{6, {0, 1, 3}}", expect.show({ job:wait() }))
    end)
  end)

  describe("costs", function()
    local function gradient_over(w, calls)
      return function(xs)
        local last = lg.scan(function(h, x)
          calls.count = calls.count + 1
          return (h:matmul(w) + x):tanh()
        end, lg.zeros(2, 4), xs)
        return lg.grad(last:sum(), { w })[1]:realize()
      end
    end

    it("one call and one compile for 10,000 steps and their gradient, and a few kernels a step", function()
      local calls, xs = { count = 0 }, lg.randn(10000, 2, 4):realize()
      local fast, before = lg.jit(gradient_over(leaf(4, 4):realize(), calls)), lg.stats()
      fast:compile(xs)
      assert.is_true(lg.stats().compiles - before.compiles <= 1)
      assert.is_true(expect.kernels_in(function()
        fast(xs)
      end) <= 5 * 10000 + 10)
      assert.equal(1, calls.count)
    end)

    it("no copy of a weight for each step, even for a gradient that has a history", function()
      local w, xs = leaf(64, 64):realize(), lg.randn(200):realize()
      assert.is_true(expect.peak_bytes_in(function()
        local last = lg.scan(function(h, x)
          return (h:matmul(w) + x + w:sin():sum()):tanh()
        end, lg.ones(2, 64), xs)
        lg.grad(last:sum(), { w })[1]:realize()
      end) < 200 * 64 * 64)
    end)

    it("no memory for each step, without ys or a gradient", function()
      local w, xs = lg.randn(64, 64):realize(), lg.randn(500):realize()
      local function run()
        return lg.scan(recurrent(w), lg.ones(8, 64), xs):sum()
      end
      local fast = lg.jit(run)
      fast:compile()
      assert.is_true(expect.peak_bytes_in(fast) < 64 * 1024)
      assert.is_true(expect.peak_bytes_in(function()
        lg.scan(function(h, x)
          return (recurrent(w)(h, x))
        end, lg.ones(8, 64), xs):realize()
      end) < 64 * 1024)
    end)
  end)

  describe("refuses", function()
    local function over(fn, carry)
      return function()
        return lg.scan(fn, carry or lg.zeros(2), lg.ones(3, 2))
      end
    end

    it("a bad position at any step, before anything is written", function()
      local rows, total = lg.randn(4, 2), lg.zeros(2)
      local function look_up(positions)
        total:assign((lg.scan(function(sum, row)
          return (lg.scan(function(inner, position)
            return inner + rows[position]
          end, sum, row))
        end, total, positions)))
      end
      for _, fn in ipairs({ look_up, lg.jit(look_up) }) do
        expect.raises(function()
          fn(lg.tensor({ { 1, 2 }, { 5, 1 }, { 3, 4 } }, { dtype = "int32" }))
        end, "5", "1..4")
        expect.same(total, lg.zeros(2))
      end
    end)

    it("a bad position that all steps share, by the name of its operation", function()
      local message = expect.raises(
        over(function(h)
          return h:index_select(1, lg.tensor({ 1, 3 }))
        end),
        "index_select: "
      )
      assert.is_nil(message:find("index_select.*index_select"))
    end)

    it("a carry that changes, and xs that do not line up", function()
      local function returning(value)
        return over(function()
          return value
        end, { h = lg.zeros(2) })
      end
      expect.each_raises({
        { "carry.h changes its shape from {2} to {3}", returning({ h = lg.zeros(3) }) },
        { "carry.h changes its dtype from float32 to bool", returning({ h = lg.zeros(2):gt(0) }) },
        { "it gets (carry.h), and returns (carry[1])", returning({ lg.zeros(2) }) },
        { "it gets (carry.h), and returns no carry", returning(nil) },
        { "carry must be a tensor or a table of tensors, not 0", over(add, 0) },
        { "the lengths differ: xs[1] is {3} and xs.b is {4, 2}", lg.scan, add, nil, { lg.ones(3), b = lg.ones(4, 2) } },
        { "xs has no dims", lg.scan, add, nil, lg.tensor(1) },
        { "lg.range(1, steps)", lg.scan, add, lg.tensor(1), {} },
      })
    end)

    it("a state that is kept in an upvalue, which stays as it was", function()
      local total = lg.tensor(1)
      local function step(_, x)
        total = total + x
        return nil, total
      end
      expect.each_raises({
        { "rebinds its upvalue 'total'", lg.scan, step, nil, lg.ones(3) },
        {
          "rebinds its upvalue 'total'",
          lg.jit(function(xs)
            return lg.scan(step, nil, xs)
          end),
          lg.ones(3),
        },
      })
      assert.equal(1, total:item())
    end)

    it("a fourth argument, which it would otherwise pass over", function()
      expect.each_raises({ { "takes no options", lg.scan, add, lg.tensor(0), lg.ones(3), { reverse = true } } })
    end)

    it("reads, writes to what is captured, yields, and values that are smuggled out", function()
      local outside, w, smuggled = lg.zeros(2), lg.ones({ 2 }, LEAF), nil
      local function doing(action)
        return over(function(h, x)
          action(h + x)
          return h
        end)
      end
      doing(function(t)
        smuggled = t
      end)()
      expect.each_raises({
        { "cannot be read inside lg.scan", doing(lg.totable) },
        { "cannot write to a tensor from outside", doing(function(t)
          outside[1] = t[1]
        end) },
        {
          "cannot write to a tensor from outside",
          doing(function()
            outside:assign(outside + 1)
          end),
        },
        { "the grad of a tensor from outside", doing(function(t)
          (t * w):sum():backward()
        end) },
        { "seed cannot be set inside lg.scan", doing(function()
          lg.seed(1)
        end) },
        { "cannot yield", coroutine.wrap(doing(coroutine.yield)) },
        { "one step's from inside lg.scan", lg.totable, smuggled },
        { "one step's from inside lg.scan", over(function(h)
          return h + smuggled
        end) },
      })
      assert.same({ { 0, 0 } }, { outside:totable(), w.grad })
    end)
  end)

  describe("in the recurrent layers", function()
    local scratch = system.scratch()

    it("takes sequences of any length with one recording", function()
      local lstm, x, length = nn.LSTM(3, 4, { bidirectional = true }), lg.randn(9, 2, 3), lg.variable("length", 1, 9)
      local function run(steps)
        local y, state = lstm(x:narrow(1, 1, steps))
        return y, lg.grad(y:sum() + state[2]:sum(), { lstm.weight_hh_l0_reverse })[1]
      end
      local recordings = {}
      local fast = lg.jit(function(steps)
        table.insert(recordings, true)
        return run(steps)
      end)
      for _, steps in ipairs({ 4, 9, 1 }) do
        local found, wanted = { fast(length:bind(steps)) }, { run(steps) }
        expect.close(found[1], wanted[1], TOLERANCE)
        expect.close(found[2], wanted[2], TOLERANCE)
      end
      assert.equal(1, #recordings)
    end)

    it("is exported as a loop, with its gradient and its checks", function()
      local embed, gru = nn.Embedding(5, 3), nn.GRU(3, 4)
      local model = exported.new(scratch(), function(tokens)
        local _, x = lg.scan(function(_, token)
          return nil, embed(token)
        end, nil, tokens)
        local y = gru(x)
        return y, lg.grad(y:mean(), { gru.weight_hh_l0 })[1]
      end, { lg.randint(1, 5, { 301, 2 }) })
      local outputs = model:build(exported.SANITIZED):run()
      expect.close(outputs[1], model.wanted[1], TOLERANCE)
      expect.close(outputs[2], model.wanted[2], TOLERANCE)
      assert.equal(1, select(2, model:run({ lg.randint(1, 9, { 301, 2 }) })))
    end)

    it("takes a batch that is split over devices", function()
      local lstm, x = nn.LSTM(3, 4), lg.randn(5, 4, 3)
      local wanted = lstm(x)
      local y = lstm:shard(GROUP)(x:shard(GROUP, 2))
      expect.close(y:to(DEVICE), wanted, TOLERANCE)
    end)
  end)

  it("runs on a group of devices", function()
    local w, xs = lg.randn(3, 3), lg.randn(5, 4, 3)
    assert.equal(
      2 * 16,
      lg.scan(function(h)
        return 2 * h
      end, lg.ones(2):shard(GROUP, 1), lg.range(1, 4))
        :sum()
        :item()
    )
    local _, ys = lg.scan(recurrent(w:shard(GROUP)), lg.zeros(4, 3):shard(GROUP, 1), xs:shard(GROUP, 2))
    expect.close(ys:to(DEVICE), select(2, loop(recurrent(w), lg.zeros(4, 3), xs)), TOLERANCE)
  end)
end)
