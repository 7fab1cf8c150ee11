-- Checks contractions on the default device against the interpreter, for each way that tensor cores can get their
-- operands. It runs on the stand-in and on real GPUs. The inputs are small whole numbers, so every sum is exact.

local lg = require("luagrad")
local support = dofile((arg[0]:gsub("[^/]*$", "../conformance/support.lua", 1)))

local device = lg.zeros(0).device

local function products(dtype)
  local function input(...)
    return support.numbers({ ... }, -4, 4, dtype)
  end
  local x, w = input(2, 8, 6, 6), input(12, 8, 3, 3)
  x.requires_grad, w.requires_grad = true, true
  local y = x:conv2d(w, { padding = 1 })
  return {
    input(128, 72):matmul(input(72, 128)),
    input(37, 45):t():matmul(input(19, 37):t()) + input(19),
    input(3, 20, 8):matmul(input(3, 24, 8):transpose(2, 3)),
    input(40, 44):t():matmul(input(40, 52)),
    y,
    unpack(lg.grad((y * input(unpack(y.shape))):sum(), { x, w })),
  }
end

local function check(dtype)
  lg.configure({ device = "interp" })
  local wanted = products(dtype)
  lg.configure({ device = device })
  local found = products(dtype)
  lg.realize(unpack(found))
  for i, result in ipairs(found) do
    support.close(result, wanted[i], ("%s product %d"):format(dtype, i))
  end
end

for _, kind in ipairs(#arg > 0 and arg or { "float16", "bfloat16", "tf32", "float32" }) do
  lg.configure({ tf32 = kind == "tf32" })
  check(kind == "tf32" and "float32" or kind)
end
print("contractions: right")
