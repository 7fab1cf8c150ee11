-- Trains a small convolutional network to tell ten kinds of clothing apart, in one pass over Fashion-MNIST.
-- Run it with `make demo`, or with `luagrad examples/fashion_mnist.lua`.

local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim

lg.seed(1)

-- Images are bytes of shape {count, 1, 28, 28}. Labels count from 1, like everything in Lua.
local train, test = lg.data.fashion_mnist()

-- A model is a list of layers and plain functions.
-- stylua: ignore
local model = nn.Sequential({
  nn.Conv2d(1, 32, 5), lg.relu,
  nn.Conv2d(32, 32, 5), lg.relu,
  nn.BatchNorm2d(32), nn.MaxPool2d(2),
  nn.Conv2d(32, 64, 3), lg.relu,
  nn.Conv2d(64, 64, 3), lg.relu,
  nn.BatchNorm2d(64), nn.MaxPool2d(2),
  nn.Flatten(), nn.Linear(576, 10),
})
local opt = optim.Adam(model)

-- lg.jit compiles the whole step on its first call. Later calls replay the kernels, with no Lua between them.
local train_step = lg.jit(function(images, labels)
  opt:zero_grad()
  local loss = model(images / 255):cross_entropy(labels)
  loss:backward()
  opt:step()
  return loss
end)

-- Dropping the short last batch leaves one shape, and so one thing to compile.
local batches = lg.data.batches({ train.images, train.labels }, { size = 128, shuffle = true, drop_last = true })
local schedule = optim.cosine(3e-3, #batches)
local bar = lg.progress(#batches)

local step = 0
for images, labels in batches() do
  step = step + 1
  opt.lr = schedule(step)
  bar:step({ loss = train_step(images, labels):item() })
end

-- In evaluation mode, batch norm uses the statistics that it gathered in training.
model:eval()

local count_correct = lg.jit(function(images, labels)
  return model(images / 255):argmax(2):eq(labels):sum()
end)

local correct = 0
for images, labels in lg.data.batches({ test.images, test.labels }, { size = 100 })() do
  correct = correct + count_correct(images, labels):item()
end
print(("test accuracy: %.2f%%"):format(100 * correct / #test.labels))
