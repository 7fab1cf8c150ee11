-- Fashion-MNIST: 60,000 training and 10,000 test pictures of clothes, 28 by 28 in grey, in ten classes.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local idx = require("luagrad.data.idx")
local lists = require("luagrad.lists")
local options = require("luagrad.options")

local CLASSES =
  { "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot" }

local MISSING = [[
cannot read %s, with or without .gz. To get the data, either
  install it: sudo apt-get install dataset-fashion-mnist, or
  download the four *-ubyte.gz files from https://github.com/zalandoresearch/fashion-mnist and pass { folder = ... }]]

local dataset_options = options.define({ folder = { check.string, "/usr/share/datasets/fashion-mnist" } })

local function find(folder, name)
  local path = folder .. "/" .. name
  for _, candidate in ipairs({ path .. ".gz", path }) do
    local file = io.open(candidate, "rb")
    if file then
      file:close()
      return candidate
    end
  end
  return errors.raise(MISSING, path)
end

local function check_labels(labels, path)
  local bytes = labels.device == "null" and "" or labels:bytes()
  for i = 1, #bytes do
    if bytes:byte(i) >= #CLASSES then
      errors.raise("%s is corrupt: label %d is stored as %d, outside 0..%d", path, i, bytes:byte(i), #CLASSES - 1)
    end
  end
end

local function read_split(folder, split)
  local images_path = find(folder, split .. "-images-idx3-ubyte")
  local labels_path = find(folder, split .. "-labels-idx1-ubyte")
  local images, labels = idx.read(images_path, 3), idx.read(labels_path, 1)
  if #images ~= #labels then
    errors.raise("%s has %d images, but %s has %d labels", images_path, #images, labels_path, #labels)
  end
  check_labels(labels, labels_path)
  return { images = images:unsqueeze(2), labels = labels + 1, classes = lists.slice(CLASSES) }
end

---@class luagrad.Dataset
---@field images luagrad.Tensor uint8, `{ count, channels, height, width }`
---@field labels luagrad.Tensor int32, counting from 1
---@field classes string[] the name of each label

---Reads Fashion-MNIST, by default from where Debian's package `dataset-fashion-mnist` puts it.
---```lua
---local train, test = lg.data.fashion_mnist()
---train.images[1].shape, test.classes[test.labels[1]:item()] --> {1, 28, 28}, "Ankle boot"
---```
---@param opts? { folder: string? } a folder with the four IDX files, gzipped or not
---@return luagrad.Dataset train, luagrad.Dataset test
local function fashion_mnist(opts)
  local folder = dataset_options(opts).folder
  return read_split(folder, "train"), read_split(folder, "t10k")
end

return fashion_mnist
