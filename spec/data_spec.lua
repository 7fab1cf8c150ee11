-- Datasets, on tiny IDX files made here, then batches and the progress bar.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local same, raises = expect.same, expect.raises

local function idx(shape, elements)
  local header = string.char(0, 0, 8, #shape)
  for _, size in ipairs(shape) do
    header = header .. string.char(0, 0, math.floor(size / 256), size % 256)
  end
  return header .. elements
end

describe("lg.data.fashion_mnist", function()
  local folder, images_path, labels_path

  local function load()
    return lg.data.fashion_mnist({ folder = folder })
  end

  local function gzip(path)
    assert.are.equal(0, select(2, system.run("gzip " .. system.quote(path))))
    return system.read(path .. ".gz")
  end

  before_each(function()
    folder = system.make_folder()
    for _, split in ipairs({ "t10k", "train" }) do
      images_path, labels_path =
        folder .. "/" .. split .. "-images-idx3-ubyte", folder .. "/" .. split .. "-labels-idx1-ubyte"
      system.write(images_path, idx({ 2, 1, 3 }, "\0\1\2\253\254\255"))
      system.write(labels_path, idx({ 2 }, "\0\9"))
    end
  end)

  after_each(function()
    system.remove_folder(folder)
  end)

  it("reads plain and gzipped files as NCHW bytes, with labels from 1", function()
    gzip(images_path)
    for _, split in ipairs({ load() }) do
      same({ split.images, split.labels }, { { { { { 0, 1, 2 } } }, { { { 253, 254, 255 } } } }, { 1, 10 } })
      same({ split.images.dtype, split.labels.dtype, split.classes[10] }, { "uint8", "int32", "Ankle boot" })
    end
  end)

  it("says how to get files that are missing", function()
    os.remove(labels_path)
    raises(load, "fashion_mnist:", labels_path, "apt-get install dataset-fashion-mnist", "folder")
  end)

  it("refuses a file that is cut short anywhere", function()
    local plain = system.read(images_path)
    for _, file in ipairs({ { images_path, plain }, { images_path .. ".gz", gzip(images_path) } }) do
      local path, whole = unpack(file)
      os.remove(images_path .. ".gz")
      for length = 0, #whole - 1 do
        system.write(path, whole:sub(1, length))
        raises(load, path, "truncated")
      end
    end
  end)

  it("refuses a file with a bad checksum", function()
    local whole = gzip(images_path)
    system.write(images_path .. ".gz", whole:sub(1, -9) .. "\0\0\0\0" .. whole:sub(-4))
    raises(load, images_path, "corrupt")
  end)

  it("refuses contents that make no sense", function()
    for contents, words in pairs({
      ["<html>not found</html>"] = "not an IDX file",
      [idx({ 2 }, "\0\10")] = "outside 0..9",
      [idx({ 2 }, "\0\1\2")] = "goes on after",
      [idx({ 3 }, "\0\1\2")] = "3 labels",
    }) do
      system.write(labels_path, contents)
      raises(load, labels_path, words)
    end
    system.write(images_path, "\0\0\8\3" .. ("\255"):rep(12))
    raises(load, images_path, "too large")
  end)
end)

describe("lg.data.batches", function()
  local function pass(batches)
    local xs, ys = {}, {}
    for x, y in batches() do
      xs[#xs + 1], ys[#ys + 1] = x, y
    end
    return xs, ys
  end

  it("keeps a short last batch unless told to drop it", function()
    local rows = { lg.range(1, 5) }
    local kept, dropped = lg.data.batches(rows, { size = 2 }), lg.data.batches(rows, { size = 2, drop_last = true })
    same({ #kept, (pass(kept)) }, { 3, { { 1, 2 }, { 3, 4 }, { 5 } } })
    same({ #dropped, (pass(dropped)) }, { 2, { { 1, 2 }, { 3, 4 } } })
  end)

  it("shuffles all tensors alike, and anew for each pass", function()
    local batches = lg.data.batches({ lg.range(1, 50), -lg.range(1, 50):unsqueeze(2) }, { size = 16, shuffle = true })
    local xs, ys = pass(batches)
    same({ (lg.cat(xs):sort()), -lg.cat(ys):flatten() }, { lg.range(1, 50), lg.cat(xs) })
    assert.are_not.same(xs[1]:totable(), pass(batches)[1]:totable())
  end)

  it("refuses tensors of unequal length", function()
    raises(function()
      lg.data.batches({ lg.ones(3), lg.ones(4) })
    end, "3 rows", "4")
  end)
end)

describe("lg.progress", function()
  local function log_of(total, steps)
    local file = io.tmpfile()
    local bar = lg.progress(total, { label = "epoch", file = file })
    for i = 1, steps do
      bar:step({ loss = lg.tensor(1 / i), seen = i })
    end
    bar:finish()
    file:seek("set")
    return file:read("*a")
  end

  it("writes ten plain lines to a log", function()
    local log = log_of(200, 200)
    assert.are.equal(10, select(2, log:gsub("\n", "")))
    assert.matches("^epoch   10%%   20/200  %d+:%d%d left  loss 0.05  seen 20\n", log)
    assert.matches("\nepoch  100%%  200/200  %d+:%d%d  loss 0.005  seen 200\n$", log)
    assert.is_nil(log:find("[\r\27]"))
  end)

  it("redraws one line on a terminal", function()
    local code = [[local bar = require("luagrad").progress(3) for i = 1, 3 do bar:step({ loss = i }) end]]
    local command = system.LUAGRAD .. " -e " .. system.quote(code)
    local output = system.run("TERM=xterm script -qc " .. system.quote(command) .. " /dev/null </dev/null")
    assert.matches("^\r[^\n]*  0%%[^\n]*\r[^\n]*100%%  %[=+%]  3/3[^\n]*loss 3[^\n]*\n$", output)
  end)

  it("can end early, or have nothing to do", function()
    assert.matches("^epoch    2%%    2/100  [^\n]*\n$", log_of(100, 2))
    assert.matches("^epoch  100%%  0/0", log_of(0, 0))
  end)
end)
