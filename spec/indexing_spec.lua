-- Indexing, views and writes. Laziness must not show: results are those of running each line at once.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local T, same, raises = lg.tensor, expect.same, expect.raises

local function grid()
  return lg.range(1, 12):reshape(3, 4):clone()
end

describe("an index", function()
  it("takes numbers and ranges, which count from 1 or from the end", function()
    local m = grid()
    same(
      { m[2], m[-1][-2], m[{ {}, 2 }], m[{ { 2, -1 }, { 1, 4, step = 3 } }] },
      { { 5, 6, 7, 8 }, 11, { 2, 6, 10 }, { { 5, 8 }, { 9, 12 } } }
    )
    same({ m[{ { 3, 2 } }].shape, m[{ { 1, 0 } }].shape, m[{ { 4, 3 } }].shape }, { { 0, 4 }, { 0, 4 }, { 0, 4 } })
  end)

  it("takes tensors of positions, which broadcast", function()
    local m = grid()
    same(m[T({ 3, 1 })][{ {}, 1 }], { 9, 1 })
    same(m[{ T({ { 1 }, { 3 } }), T({ 2, 4 }) }], { { 2, 4 }, { 10, 12 } })
    same(lg.zeros(2, 3, 4, 5)[{ {}, T({ 1 }), T({ 1 }) }].shape, { 2, 1, 5 })
    same(lg.zeros(2, 3, 4, 5)[{ {}, T({ 1 }), {}, T({ 1 }) }].shape, { 1, 2, 4 })
  end)

  it("takes masks", function()
    local m = grid()
    same({ m[m:gt(10)], m[T({ false, true, false })], m[m:gt(99)].shape }, { { 11, 12 }, { { 5, 6, 7, 8 } }, { 0 } })
    same(m[{ 1, T({ true, false, false, true }) }], { 1, 4 })
    raises(function()
      return m[T({ true, false })]
    end, "{2}", "{3, 4}")
  end)

  it("cannot be nil, nor have a gap", function()
    raises(function()
      return grid()[nil]
    end, "not nil")
    raises(function()
      return grid()[{ nil, 1 }]
    end, "index:", "nil")
  end)

  it("that is a list of positions points to index_select", function()
    raises(function()
      return grid()[{ {}, { 2, 3, 4 } }]
    end, "index_select")
    raises(function()
      return grid()[{ 1, 2, 3 }]
    end, "index_select")
  end)
end)

describe("a write", function()
  it("goes through every kind of index", function()
    local m = lg.zeros(3, 4)
    m[1] = { 1, 2, 3, 4 }
    m[{ { 2, 3 }, { 1, 4, step = 2 } }] = T({ { 5 }, { 6 } })
    m[{ T({ 2, 3 }), T({ 4, 2 }) }] = T({ 7, 8 })
    m[m:eq(0)] = -1
    m[m:gt(6)] = T({ 70, 80 })
    same(m, { { 1, 2, 3, 4 }, { 5, -1, 5, 70 }, { 6, 80, 6, -1 } })
  end)

  it("to any view reaches its base", function()
    for name, view_of in pairs({
      reshape = function(m)
        return m:reshape(4)[2]
      end,
      permute = function(m)
        return m:permute(2, 1):flatten()[3]
      end,
      narrow = function(m)
        return m:narrow(2, T(2), 1):squeeze():unsqueeze(1)[1][1]
      end,
      chunk = function(m)
        return m:chunk(2, 2)[2]:detach()[1]
      end,
      diagonal = function(m)
        return m:diagonal(1)
      end,
    }) do
      local m = lg.zeros(2, 2)
      view_of(m):assign(9)
      same({ name, m }, { name, { { 0, 9 }, { 0, 0 } } })
    end
  end)

  it("to a result does not reach the operand, even where nothing was to be done", function()
    local x = lg.zeros(1, 2)
    for _, result in ipairs({
      x:cast("float32"),
      x:to(x.device),
      x:flip(1),
      x:tile(1),
      x:pad({}),
      x:dropout(0),
      x:sum(1),
      x:roll(0),
      lg.cat({ x }),
      T(x),
    }) do
      result:assign(1)
    end
    same(x, { { 0, 0 } })
  end)

  it("to a narrow from a tensor reaches its base, under lg.jit too", function()
    local function run(wrap)
      local cache, w = lg.zeros(2, 5), T({ 1, 2 }, { requires_grad = true })
      local write = wrap(function(start, value)
        local slot = cache:narrow(2, start, 2)
        cache[1] = cache[1] + 1
        local seen = slot:clone()
        slot[2] = value
        start:assign(1)
        local y = lg.ones(5)
        y:narrow(1, start + 1, 2):assign(w * w)
        return seen, slot, lg.grad(y:cumsum(1):sum(), { w })[1]
      end)
      return { { write(T(1), T({ 7, 8 })) }, { write(T(2), T({ 5, 6 })) }, cache }
    end
    local first = { { { 1, 1 }, { 0, 0 } }, { { 1, 1 }, { 7, 8 } }, { 8, 12 } }
    local second = { { { 2, 2 }, { 8, 0 } }, { { 2, 2 }, { 5, 6 } }, { 8, 12 } }
    local cache = { { 2, 2, 2, 2, 2 }, { 7, 5, 6, 0, 0 } }
    same(run(lg.jit), { first, second, cache })
    local plain = run(assert)
    same({ plain[1][1], plain[2], plain[3] }, { first[1], second, cache })
  end)

  it("to the slice at a 0-d tensor reaches its base, as with a number", function()
    local function mark_best_row(m)
      local best = m:sum(2):argmax()
      m[best][1] = 0
      m[{ best, best }] = -1
    end
    for _, mark in ipairs({ mark_best_row, lg.jit(mark_best_row) }) do
      local m = grid()
      mark(m)
      mark(m)
      same(m, { { 1, 2, 3, 4 }, { 0, -1, 7, 8 }, { 0, 10, -1, 12 } })
    end
  end)

  it("to an expanded view is refused", function()
    raises(function()
      lg.zeros(1):expand(3)[1] = 5
    end, "expand")
  end)

  it("of the wrong shape is refused", function()
    raises(function()
      grid()[1] = lg.ones(3)
    end, "{3}", "{4}")
  end)

  it("leaves an earlier expression with the old values", function()
    local x = T({ 3, 4 }):realize()
    local y = x * 2
    x[1] = 7
    same({ x, y }, { { 7, 4 }, { 6, 8 } })
  end)

  it("does not reach an equal tensor", function()
    local a, b = lg.zeros(2), lg.zeros(2)
    a[2] = 5
    same({ a, b }, { { 0, 5 }, { 0, 0 } })
  end)

  it("through chained indices does not compile for each element", function()
    local m, before = lg.zeros(20, 20), lg.stats().compiles
    for i = 1, 20 do
      for j = 1, 20 do
        m[i][j] = m[i][j] + 100 * i + j
      end
    end
    same({ m[1][2], m[20][19] }, { 102, 2019 })
    assert.is_true(lg.stats().compiles - before <= 4)
  end)

  it("lands in a view of a result that was never computed", function()
    local c = T({ { 1, 2 }, { 3, 4 } }) + 10
    c:t()[1] = T({ 0, -1 })
    same(c, { { 0, 12 }, { -1, 14 } })
  end)

  it("can swap halves and shift with overlap", function()
    local x = T({ 1, 2, 3, 4 }):realize()
    local left = x[{ { 1, 2 } }]:clone()
    x[{ { 1, 2 } }] = x[{ { 3, 4 } }]
    x[{ { 3, 4 } }] = left
    same(x, { 3, 4, 1, 2 })
    x[{ { 2, 4 } }] = x[{ { 1, 3 } }]
    same(x, { 3, 3, 4, 1 })
  end)
end)

describe("a contiguous part of a stored tensor", function()
  it("is read, and passed to a replay, with no kernel", function()
    local x, negate = lg.range(1, 24):reshape({ 2, 3, 4 }):clone():realize(), lg.jit(lg.neg)
    negate(x[1][1])
    local kernels = expect.kernels_in(function()
      expect.same(
        { x[2][3][2], x[2][{ { 2, 3 } }][1], x:flatten()[{ { 6, 8 } }] },
        { 22, { 17, 18, 19, 20 }, { 6, 7, 8 } }
      )
      expect.same(negate(x[2][1]), { -13, -14, -15, -16 })
    end)
    assert.are.equal(1, kernels)
    expect.same({ x[{ {}, 2, 3 }], x[{ 2, {}, { 1, 2 } }] }, { { 7, 19 }, { { 13, 14 }, { 17, 18 }, { 21, 22 } } })
  end)
end)
