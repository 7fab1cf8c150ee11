-- What a jitted function keeps of the weights that it captures. The same code without lg.jit keeps nothing, and with
-- whole numbers the two agree exactly.

local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local ffi = require("ffi")
local lg = require("luagrad")
local system = require("spec.support.system")

local function whole(...)
  return lg.randint(-4, 4, { ... }):cast("float32"):realize()
end

local function agrees(fast, fn, x)
  expect.close(fast(x), fn(x), 0)
end

describe("captured weights give the right results in", function()
  for _, case in ipairs({
    { { 5, 40 }, { 64, 40 }, "x:linear(w)" },
    { { 33, 40 }, { 40, 1000 }, "x:matmul(w):relu()" },
    { { 13, 300 }, { 150, 300 }, "x:linear(w) + 1" },
    { { 2, 7 }, { 3, 7 }, "x:linear(w * 2 + 1)" },
    { { 20, 2500 }, { 24, 2500 }, "x:linear(w)" },
    { { 40, 50 }, { 70, 50 }, "w:matmul(x:t())" },
    { { 9, 20 }, { 96, 20 }, "x:linear(w):reshape({ 9, 4, 24 }):permute({ 2, 1, 3 }) + 1" },
    { { 9, 20 }, { 64, 20 }, "x:linear(w):reshape({ 9, 16, 4 }):permute({ 1, 3, 2 }) + 1" },
    { { 9, 20 }, { 64, 20 }, "x:linear(w):narrow(2, 6, 32) + 1" },
    { { 9, 20 }, { 60, 20 }, "x:linear(w):narrow(2, 17, 40):flip(2) + 1" },
    { { 9, 20 }, { 60, 20 }, "x:linear(w):narrow(2, 49, 12) + 1" },
    { { 9, 20 }, { 20, 20 }, "x:linear(w):matmul(w) + w:sum(1)" },
    { { 9, 20 }, { 21, 20 }, "x:cast('float64'):linear(w:cast('float64'))" },
    { { 9, 20 }, { 24, 20 }, "x:linear(lg.cat({ w:narrow(1, 9, 16), w:narrow(1, 1, 8) }))" },
    { { 20 }, { 24, 20 }, "x:linear(lg.cat({ w, w:flip(1), w })) + x:linear(lg.cat({ w, w })):sum()" },
    { { 1, 20 }, { 24, 20 }, "w:index_select(1, { 3, 1, 3 }):index_add(1, { 2 }, x) * 2" },
    { { 3, 9, 20 }, { 3, 20, 17 }, "x:matmul(w)" },
    { { 1, 3, 20, 21 }, { 24, 3, 7, 7 }, "x:conv2d(w, { stride = 2, padding = 3 })" },
    { { 2, 40, 7, 7 }, { 40, 40, 3, 3 }, "x:conv2d(w, { padding = 1 }):relu():conv2d(w)" },
    { { 1, 32, 30, 31 }, { 35, 32, 3, 3 }, "x:conv2d(w, { padding = 1 })" },
    { { 1, 12, 9, 9 }, { 18, 4, 3, 3 }, "x:conv2d(w, { groups = 3 })" },
    { { 1, 20, 9, 9 }, { 20, 1, 3, 3 }, "x:conv2d(w, { groups = 20, padding = 1 })" },
    { { 1, 20, 9, 9 }, { 40, 1, 5, 5 }, "x:conv2d(w, { groups = 20, stride = 2 })" },
    { { 2, 6, 5, 5 }, { 6, 20, 3, 3 }, "x:conv_transpose2d(w, { stride = 2 })" },
  }) do
    it(case[3], function()
      lg.seed(1)
      local formula = assert(loadstring("local lg, x, w = ... return " .. case[3]))
      local x, w = whole(unpack(case[1])), whole(unpack(case[2]))
      local want = formula(lg, x:cast("float64"), w:cast("float64"))
      for _, device in ipairs({ "cpu", "interp" }) do
        local captured = w:to(device):realize()
        local fast = lg.jit(function(input)
          return formula(lg, input, captured)
        end)
        expect.close(fast(x:to(device)), want, 0, device)
        expect.close(fast(x:to(device)), want, 0, device)
      end
    end)
  end
end)

describe("a jitted function", function()
  local scratch = system.scratch()
  local x, w, other, fn, fast

  before_each(function()
    x, w, other = whole(4, 256), whole(256, 256), whole(32, 256)
    fn = function(input)
      return input:linear(w):relu():linear(other)
    end
    fast = lg.jit(fn)
  end)

  local function launches(input)
    return expect.kernels_in(function()
      fast(input or x)
    end)
  end

  it("packs each weight once, and again only when that one changes", function()
    assert.are.same({ 4, 2, 2 }, { launches(), launches(), launches() })
    other:assign(whole(32, 256)):realize()
    assert.are.same({ 3, 2 }, { launches(), launches() })
  end)

  it("works out a batch norm's scale once", function()
    local norm, kernel = lg.nn.BatchNorm2d(8):eval(), whole(8, 8, 1, 1)
    fast = lg.jit(function(images)
      return norm(images:conv2d(kernel)):relu()
    end)
    local images = whole(1, 8, 12, 12)
    fast(images)
    assert.are.equal(1, launches(images))
  end)

  it("joins weights once", function()
    fn = function(input)
      return input:linear(lg.cat({ other, w }))
    end
    fast, x = lg.jit(fn), whole(256)
    agrees(fast, fn, x)
    assert.are.equal(1, launches())
    other:assign(other + 1):realize()
    agrees(fast, fn, x)
  end)

  it("packs once for a number of rows that changes", function()
    local rows, all = lg.variable("rows", 1, 700), whole(700, 256)
    fast = lg.jit(function(input, n)
      return fn(input:narrow(1, 1, n))
    end)
    for i, n in ipairs({ 3, 700, 1, 20 }) do
      local result
      local kernels = expect.kernels_in(function()
        result = fast(all, rows:bind(n))
      end)
      assert.are.equal(i == 1 and 4 or 2, kernels)
      expect.close(result, fn(all:narrow(1, 1, n)), 0)
    end
  end)

  it("sees every kind of change to a weight", function()
    local double = lg.jit(function()
      w:assign(w * 2)
    end)
    for _, change in ipairs({
      function()
        w:assign(w + 1):realize() -- in the same memory
      end,
      function()
        w[3][5] = 7
      end,
      function()
        w:assign(whole(256, 256))
      end,
      double,
      double,
    }) do
      agrees(fast, fn, x)
      change()
      agrees(fast, fn, x)
    end
  end)

  it("sees changes in the background too, where it also packs once", function()
    local function job()
      local result
      local kernels = expect.kernels_in(function()
        result = lg.background(fast, x):wait()
      end)
      expect.close(result, fn(x), 0)
      return kernels
    end
    assert.are.same({ 4, 2 }, { job(), job() })
    w:assign(w + 1):realize()
    assert.are.same({ 3, 2 }, { job(), job() })
    agrees(fast, fn, x)
  end)

  it("sees the host's changes to borrowed weights", function()
    local array = ffi.new("float[?]", 256 * 256, 1)
    w = lg.from_pointer(array, { 256, 256 }, { borrow = array })
    agrees(fast, fn, x)
    array[0], array[300] = 5, -3
    agrees(fast, fn, x)
  end)

  it("shares one copy between sizes and functions, and frees it with the last", function()
    local before = collect()
    fast(x)
    local with_one = collect()
    assert.is_true(with_one - before >= 256 * 256 * 4)
    local second = lg.jit(fn)
    second(x)
    agrees(fast, fn, whole(9, 256))
    assert.are.equal(with_one, collect())
    fast = nil
    agrees(second, fn, x)
    second = nil -- luacheck: ignore 311
    assert.are.equal(before, collect())
  end)

  it("keeps nothing if that would be many times its weights", function()
    local large = lg.rand({ 1024, 1024 }, { device = "null" }):realize()
    local before = collect()
    fast = lg.jit(function(rows)
      for i = 1, 40 do
        rows = rows:matmul(large + i)
      end
      return rows
    end)
    local peak = expect.peak_bytes_in(function()
      fast(lg.ones({ 4, 1024 }, { device = "null" })):free()
    end)
    assert.is_true(peak < 3 * 4 * large:numel())
    assert.are.equal(before, collect())
  end)

  it("keeps nothing while it trains", function()
    w = lg.nn.parameter(w)
    local step = lg.jit(function(input)
      w.grad = nil
      fn(input):sum():backward()
    end)
    fn(x):sum():backward()
    w.grad:realize()
    local before = collect()
    local slope = lg.jit(function(input)
      return lg.grad(fn(input):sum(), { w })[1]:detach()
    end)
    step(x)
    slope(x)
    assert.are.equal(before, collect())
  end)

  it("can still read weights from a file once it has packed them", function()
    local saved = w
    lg.save(scratch("weights.safetensors"), { w = saved })
    w = lg.load(scratch("weights.safetensors")).w
    agrees(fast, fn, x)
    assert.is_true(w:equal(saved))
  end)
end)
