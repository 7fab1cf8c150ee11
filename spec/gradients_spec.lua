-- Gradients against central differences. The differences are taken in float64 on `interp`, and are the reference for
-- the gradients in float64 and float32, interpreted and compiled.

local DEVICE = require("spec.support.device")
local Random = require("spec.support.random")
local expect = require("spec.support.expect")
local lg = require("luagrad")

local STEP = 1e-6
local TOLERANCE = { float64 = 1e-7, float32 = 2e-5 }

-- Each case is an expression of a, b and c, then their shapes.
local CASES = {
  { "a * b - a / (b:abs() + 1) + a % 0.75", { 2, 1, 3 }, { 4, 3 } },
  { "(a:abs() + 0.5) ^ b + 2 ^ a + a ^ 3", { 5 }, { 5 } },
  { "a:maximum(b) + a:minimum(b):atan2(b) + a:logaddexp(b) + a:clamp(-1, 1)", { 7 }, { 7 } },
  { "a:exp() + a:exp2() + a:expm1() + a:sin() + a:cos() + a:atan() + a:erf() + a:sigmoid() + a:relu()", { 7 } },
  { "a:sinh() + a:cosh() + a:tanh() + a:asinh() + (a:abs() + 1.5):acosh() + a:floor() + a:sign()", { 7 } },
  { "a:abs():log() + a:abs():log2() + a:abs():log10() + a:abs():log1p() + a:abs():sqrt() + a:abs():rsqrt()", { 7 } },
  { "(a / 3):tan() + (a / 3):asin() + (a / 3):acos() * 2 + (a / 3):atanh()", { 7 } },
  { "a:gelu() + a:gelu({ approximate = 'tanh' }) + a:silu() + a:elu() + a:selu() + a:celu({ alpha = 2 })", { 9 } },
  { "a:mish() + a:softplus() + a:softsign() + a:logsigmoid() + (2 * a):hardswish() + a:leaky_relu()", { 9 } },
  { "a:softmax(1) + a:log_softmax() + a:logsumexp(1)", { 3, 5 } },
  { "a:sum(1) + a:mean(1) + a:max(1) + a:min(1) + a:prod(1) + a:var(1) + a:std(1) + a:norm(1, { p = 3 })", { 4, 3 } },
  { "a:cumsum(2) + a:cumprod(2) + a:sort(2)", { 2, 5 } },
  { "a:permute(3, 1, 2):reshape(6, 4):flip(1):roll(1, 2)[{ { 2, 6, step = 2 } }]:tile(1, 2)", { 2, 3, 4 } },
  { "lg.cat({ a, b }, 2):pad({ { 1, 0 }, { 2, 1 } }, { mode = 'reflect' }):unfold(2, 3, 2)", { 2, 3 }, { 2, 1 } },
  { "a:triu() + a:diagonal():diag() + a:gt(0):where(a, b)", { 3, 3 }, { 3 } },
  { "a:index_select(1, { 3, 1, 3 }):scatter_add(2, { { 2, 2 } }, b):gather(2, { { 2, 1, 2 } })", { 3, 2 }, { 1, 2 } },
  { "a:matmul(b)", { 2, 1, 3, 5 }, { 2, 5, 2 } },
  { "a:linear(b, { bias = c }):tanh()", { 2, 3, 5 }, { 4, 5 }, { 4 } },
  { "a:conv1d(b, { stride = 3, padding = 2 })", { 2, 2, 8 }, { 3, 2, 2 } },
  { "a:conv2d(b, { bias = c })", { 2, 2, 5, 4 }, { 3, 2, 3, 2 }, { 3 } },
  { "a:conv2d(b, { stride = { 2, 1 }, padding = { 1, 2 }, dilation = 2 })", { 1, 2, 6, 5 }, { 2, 2, 3, 3 } },
  { "a:conv2d(b, { groups = 2, padding = 'same' })", { 1, 4, 4, 3 }, { 6, 2, 2, 3 } },
  { "a:conv2d(b, { groups = 3, stride = 2, padding = 1 })", { 2, 3, 5, 4 }, { 3, 1, 3, 3 } },
  { "a:conv_transpose2d(b, { stride = 2, padding = 1, output_padding = 1 })", { 1, 2, 3, 2 }, { 2, 3, 3, 3 } },
  { "a:max_pool2d(2)", { 2, 2, 5, 4 } },
  { "a:max_pool2d(3, { stride = 2, padding = 1, ceil_mode = true })", { 1, 2, 6, 5 } },
  { "a:batch_norm(nil, nil, { weight = b, bias = c, training = true })", { 3, 2, 2, 3 }, { 2 }, { 2 } },
  { "a:layer_norm({ 5 }, { weight = b, bias = c })", { 3, 5 }, { 5 }, { 5 } },
  { "a:scaled_dot_product_attention(b, c, { is_causal = true })", { 2, 3, 4 }, { 2, 5, 4 }, { 2, 5, 2 } },
  { "a:cross_entropy({ 1, 4, 2 })", { 3, 4 } },
  { "a:cross_entropy({ 1, 9, 2 }, { ignore_index = 9, label_smoothing = 0.1, weight = b:abs() })", { 3, 4 }, { 4 } },
  { "a:cross_entropy(b:softmax()) + a:mse_loss(b)", { 3, 4 }, { 3, 4 } },
  { "lg.grad((a:matmul(b):tanh() * a):sum(), { a })[1]", { 2, 3 }, { 3, 3 } },
}

-- Weights that differ, so that gradients cannot cancel as a plain sum of a softmax would make them.
local function loss_of(case, inputs)
  case.fn = case.fn or assert(loadstring("local lg, a, b, c = ... return " .. case[1]))
  local y = case.fn(lg, unpack(inputs))
  return (y * lg.range(1, y:numel(), { dtype = y.dtype, device = y.device }):cos():reshape(y.shape)):sum()
end

local function leaves_for(case, dtype, device)
  local random, leaves = Random.new(#case[1]), {}
  for i = 2, #case do
    leaves[i - 1] =
      lg.tensor(random:tensor(case[i]):totable(), { dtype = dtype, device = device, requires_grad = true })
  end
  return leaves
end

local function differences(case)
  local inputs, slopes = leaves_for(case, "float64", "interp"), {}
  for i, input in ipairs(inputs) do
    local elements = input:detach():flatten()
    slopes[i] = {}
    for position, value in ipairs(elements:totable()) do
      local function loss_at(moved)
        elements[position] = moved
        return loss_of(case, inputs):item()
      end
      slopes[i][position] = (loss_at(value + STEP) - loss_at(value - STEP)) / (2 * STEP)
      elements[position] = value
    end
  end
  return slopes
end

local function interpreted_gradients(case, dtype)
  local leaves = leaves_for(case, dtype, "interp")
  loss_of(case, leaves):backward()
  for i, leaf in ipairs(leaves) do
    leaves[i] = leaf.grad
  end
  return leaves
end

local function compare(case, found, dtype)
  case.slopes = case.slopes or differences(case)
  for i, gradient in ipairs(found) do
    expect.close(gradient, case.slopes[i], TOLERANCE[dtype], ("%s gradient %d of %s"):format(dtype, i, case[1]))
  end
end

describe("the gradient", function()
  for _, case in ipairs(CASES) do
    it("of " .. case[1], function()
      compare(case, interpreted_gradients(case, "float64"), "float64")
      compare(case, interpreted_gradients(case, "float32"), "float32")
    end)
  end

  for _, dtype in ipairs({ "float32", "float64" }) do
    it("of every case, compiled in " .. dtype .. " #kernels", function()
      local found, all = {}, {}
      for i, case in ipairs(CASES) do
        local leaves = leaves_for(case, dtype, DEVICE)
        found[i] = lg.grad(loss_of(case, leaves), leaves) -- lazy, unlike backward, so that all compile together
        for _, gradient in ipairs(found[i]) do
          all[#all + 1] = gradient
        end
      end
      expect.compiled(lg.realize, unpack(all))
      for i, case in ipairs(CASES) do
        compare(case, found[i], dtype)
      end
    end)
  end

  it("of a pooling window with ties goes to the first", function()
    local x = lg.ones({ 1, 2, 2 }, { requires_grad = true })
    x:max_pool2d(2):sum():backward()
    expect.same(x.grad, { { { 1, 0 }, { 0, 0 } } })
  end)

  it("of clamp is whole on a bound", function()
    local x = lg.tensor({ -2, -1, 1, 2 }, { requires_grad = true })
    expect.same(lg.grad(x:clamp(-1, 1):sum(), { x }), { { 0, 1, 1, 0 } })
  end)

  it("stays finite where the formula's parts overflow or meet zero", function()
    local far, zero = lg.tensor({ -300, 300 }, { requires_grad = true }), lg.zeros({ 2 }, { requires_grad = true })
    lg.sum(far:elu() + far:softplus() + far:logsigmoid() + far:silu() + zero:norm() + zero:std()):backward()
    expect.same({ far.grad, zero.grad }, { { 1, 3 }, { 0, 0 } })
  end)
end)
