-- Each case gives tensors, which must match the interpreter's. Together they take every branch of the GPU lowering,
-- at sizes that have ragged edges and that a simulator can run.

local case, support = ...
local lg = require("luagrad")
local input, numbers = support.input, support.numbers

local function with_gradients(a, b, fn)
  a.requires_grad, b.requires_grad = true, true
  local y = fn(a, b)
  return { y, unpack(lg.grad((y * input(unpack(y.shape))):sum(), { a, b })) }
end

case("element-wise, with a broadcast and a tail", function()
  return { (input(7, 37) * input(37) + 2):relu(), input(5, 9):t():pad({ { 0, 0 }, { 1, 2 } }):flip(1) * 3 }
end)

case("functions of awkward values", function()
  local x = lg.tensor({ 0, 1e-30, 1e-4, 0.3, -0.5, 1, 2.5, -9, 20, 1e4, 1 / 0, -1 / 0, 0 / 0 })
  return { lg.stack({ x:exp(), x:log(), x:sin(), x:tanh(), x:erf(), x:sqrt(), 1 / x, x:round() }) }
end)

case("integers", function()
  local a, b = numbers({ 19 }, -128, 127, "int8"), numbers({ 19 }, -2 ^ 30, 2 ^ 30, "int64")
  return { a * a - a:idiv(-3), (b * b * b):bitwise_right_shift(33) % 1001 }
end)

case("halves", function()
  local x = lg.tensor({ 0.5, 1.5, -3, 6e-8, 3e-5, 0.1, 2049, 65520, 1 / 0, 0 / 0 })
  local half, brain = x:cast("float16"), x:cast("bfloat16")
  return { half + half, brain * brain, input(9, 21):cast("float16"):matmul(input(21, 10):cast("float16")) }
end)

case("random numbers", function()
  return { lg.rand(70) + lg.randint(1, 9, { 70 }) }
end)

case("teams along rows", function()
  return { input(6, 203):sum(2), input(3, 130):argmax(2) }
end)

case("teams down columns", function()
  return { input(150, 12):sum(1), input(70, 7):max(1) }
end)

case("reductions hoisted out of a row", function()
  return { input(5, 77):softmax(), input(4, 96):layer_norm({ 96 }) }
end)

case("costly values that a row needs twice", function()
  local function normalized(t)
    return t:tanh() / (t:tanh():square():sum(-1, { keepdim = true }) + 1)
  end
  return { normalized(input(9, 8)), normalized(input(8, 13)) }
end)

case("a long sum, cut into runs", function()
  return { input(1100, 2):sum(1) }
end)

case("scans", function()
  return { input(3, 150):cumsum(2), input(9, 5):cumsum(1) }
end)

case("sorts", function()
  return { input(3, 75):argsort(2), numbers({ 300 }, -999, 999):argsort() }
end)

case("gathers and scatters", function()
  local rows = numbers({ 40 }, 1, 6, "int32")
  return { input(6, 8):index_select(1, rows), input(6, 8):index_add(1, rows, input(40, 8)) }
end)

case("a write through a view", function()
  local x = input(6, 11):clone()
  x:narrow(2, 3, 5):assign(input(6, 1))
  return { x }
end)

case("contractions with ragged edges", function()
  return {
    (input(35, 19):matmul(input(19, 37)) + input(37)):relu(),
    input(2, 17, 9):matmul(input(2, 20, 9):transpose(2, 3)),
    input(16, 32):t():matmul(input(16, 32)),
    input(9, 70):matmul(input(70)),
  }
end)

case("a convolution and its gradients", function()
  return with_gradients(input(2, 3, 7, 6), input(9, 3, 3, 3), function(x, w)
    return x:conv2d(w, { padding = 1, stride = { 2, 1 } })
  end)
end)

case("one formula on many tensors", function()
  local scale = input(1)
  return { input(3) * scale - 1, input(70) * scale - 1, input(515) * scale - 1 }
end)

case("more operands than one kernel may take", function()
  local total = input(5)
  for i = 1, 70 do
    total = total + lg.tensor({ i, 1, 2, 3, -i })
  end
  return { total }
end)

case("no elements", function()
  return { lg.zeros(0, 3) + 1, lg.ones(2, 0):sum(2) }
end)
