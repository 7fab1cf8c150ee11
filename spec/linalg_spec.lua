-- Linear algebra on hard matrices, where what matters is that the defining equations hold. `operations_spec.lua`
-- compares ordinary ones with PyTorch.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local T, same, close, raises = lg.tensor, expect.same, expect.close, expect.raises

local function transpose(a)
  return a:transpose(-2, -1)
end

local function hilbert(size, dtype)
  local numbers = lg.range(1, size, { dtype = dtype })
  return 1 / (numbers:unsqueeze(1) + numbers:unsqueeze(2) - 1)
end

local function assert_orthonormal_columns(q)
  local products = transpose(q):matmul(q)
  close(products, lg.eye(q:size(-1)):expand(products.shape), 2e-6)
end

local function assert_restores(a, product)
  local scale = a:abs():max():clamp(1e-37)
  close(product / scale, a / scale, 4e-6)
end

local HARD_MATRICES = {
  zeros = "lg.zeros(4, 3)",
  ones = "lg.ones(9, 9)",
  ["a Hilbert matrix"] = "hilbert(12)",
  ["a low rank"] = "lg.randn(11, 2):matmul(lg.randn(2, 13))",
  ["equal singular values"] = "(lg.randn(10, 10):qr())",
  ["values whose squares overflow"] = "lg.randn(6, 6) * 1e37",
  ["values whose squares underflow"] = "lg.randn(6, 6) * 1e-36",
  ["columns of very different sizes"] = "lg.randn(12, 12) * 30 ^ -lg.range(0, 11)",
  ["a batch of all kinds"] = "lg.randint(-1, 1, { 60, 3, 3 }):cast('float32')",
}

describe("qr and svd are accurate for", function()
  for name, code in pairs(HARD_MATRICES) do
    it(name, function()
      lg.seed(1)
      local a = assert(loadstring("local lg, hilbert = ... return " .. code))(lg, hilbert):to("interp")
      local q, r = a:qr()
      local u, s, vh = a:svd({ full_matrices = false })
      assert_restores(a, q:matmul(r))
      assert_restores(a, (u * s:unsqueeze(-2)):matmul(vh))
      for _, columns in ipairs({ q, u, transpose(vh), (a:svd()) }) do
        assert_orthonormal_columns(columns:to("cpu"))
      end
      same({ r:equal(r:triu()), s:equal((s:abs():sort({ descending = true }))) }, { true, true })
    end)
  end
end)

describe("elimination", function()
  it("pivots, and leaves a tiny residual however ill-conditioned the matrix", function()
    same(T({ { 1e-20, 1 }, { 1, 1 } }):solve(T({ 1, 2 })), { 1, 1 })
    local a = hilbert(12, "float64")
    close(a:matmul(a:solve(a:sum(2))), a:sum(2), 1e-15)
  end)

  it("refuses a batch with a singular matrix, under lg.jit too", function()
    local good, singular = lg.eye(2):expand(2, 2, 2), lg.stack({ lg.eye(2), T({ { 1, 2 }, { 2, 4 } }) })
    for _, inverse in ipairs({ lg.inverse, lg.jit(lg.inverse) }) do
      same(inverse(good), good)
      raises(function()
        return inverse(singular)
      end, "inverse: the matrix is singular: pivot 2 is zero")
    end
    same({ singular:det(), singular:slogdet() }, { { 1, 0 }, { 1, 0 }, { 0, -1 / 0 } })
  end)

  it("gives a singular matrix's determinant its cofactors as a gradient", function()
    local a = T({ { 0, 1, 2 }, { 0, 3, 4 }, { 0, 5, 7 } }, { requires_grad = true })
    close(lg.grad(a:det(), { a }), { 1, 0, 0, 3, 0, 0, -2, 0, 0 }, 1e-5)
  end)
end)

describe("a factorization", function()
  it("says what is wrong with the matrix", function()
    for _, case in ipairs({
      { lg.cholesky, T({ { 1, 2 }, { 2, 1 } }), "not positive-definite", "order 2" },
      { lg.svd, T({ { 1, 0 / 0 } }), "must be finite" },
      { lg.det, lg.ones(2, 3), "square", "{2, 3}" },
      { lg.qr, lg.ones(3), "at least 2 dim" },
    }) do
      raises(function()
        return case[1](case[2])
      end, unpack(case, 3))
    end
  end)

  it("compiles as little for a hundred steps as for a few #kernels", function()
    local a, before = lg.randn(100, 100) + 20 * lg.eye(100), lg.stats().compiles
    close(a:matmul(a:inverse()), lg.eye(100), 1e-5)
    assert.is_true(lg.stats().compiles - before <= 6)
  end)
end)
