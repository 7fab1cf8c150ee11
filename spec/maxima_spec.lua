-- A maximum's gradient looks for it among the values that it was taken from, so those must keep their last bits.

local expect = require("spec.support.expect")
local lg = require("luagrad")

describe("a maximum that has been read is found again, by another tier,", function()
  after_each(function()
    lg.configure({ eager_compile = false })
  end)

  for name, case in pairs({
    ["Winograd's convolution"] = { "conv2d", { 1, 32, 24, 32 }, { 32, 32, 3, 3 }, { padding = 1 } },
    ["a transposed convolution"] = { "conv_transpose2d", { 2, 40, 6, 6 }, { 40, 5, 4, 4 }, { stride = 2 } },
    ["a dilated one"] = { "conv_transpose2d", { 2, 40, 6, 6 }, { 40, 5, 4, 4 }, { stride = 2, dilation = 2 } },
  }) do
    it("among the results of " .. name, function()
      lg.seed(1)
      local x, w = lg.realize(lg.randn(case[2]), lg.randn(case[3]))
      local y = x[case[1]](lg.nn.parameter(x), w, case[4])
      local largest = y:max(2):realize()
      lg.configure({ eager_compile = true })
      expect.close(lg.grad(largest:sum(), { y })[1]:sum(2), largest:ones_like(), 1e-6)
    end)
  end
end)

describe("attention by blocks", function()
  it("finds the minima that were taken ahead of it among its biases", function()
    lg.seed(1)
    local q, a, b = lg.realize(lg.randn(3, 220, 4), lg.randn(3, 220, 1, 20), lg.randn(3, 20, 1, 220))
    local function row_sums()
      local distances = (a - b:permute(1, 3, 4, 2)):square():sum(4)
      local is_nearest = distances:eq(distances:min(3, { keepdim = true }))
      return (q:matmul(q:transpose(2, 3)):softmax() + is_nearest:where(1, 0)):sum(3)
    end
    expect.close(lg.jit(row_sums)(), lg.full({ 3, 220 }, 2), 1e-5)
  end)
end)
