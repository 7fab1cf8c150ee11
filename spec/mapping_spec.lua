-- Tensors that are read from their file where they lie.

local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local same, raises = expect.same, expect.raises

describe("a large file", function()
  local at = system.scratch()
  local weight = (lg.range(1, 512 * 512) % 7):cast("float32"):reshape(512, 512):realize()
  local x = lg.ones(4, 512)

  local function load(opts)
    lg.save(at("a"), { weight = weight, bias = lg.range(1, 512):cast("float64") })
    return lg.load(at("a"), opts)
  end

  local function is_mapped()
    collect()
    return system.read("/proc/self/maps"):find(at("a"), 1, true) ~= nil
  end

  it("is not copied by loading it or by computing with it", function()
    load()
    local product
    local peak = expect.peak_bytes_in(function()
      product = lg.jit(lg.matmul)(x, lg.load(at("a")).weight)
    end)
    assert.is_true(peak < 2 ^ 16, peak)
    same(product:eq(x:matmul(weight)):all(), true)
  end)

  it("may have its elements at any alignment", function()
    load()
    local bytes = system.read(at("a"))
    local size = bytes:byte(1) + 256 * bytes:byte(2)
    system.write(at("b"), string.char(bytes:byte(1) + 1) .. bytes:sub(2, 8 + size) .. " " .. bytes:sub(9 + size))
    local function compare()
      local t = lg.load(at("b"))
      same({ t.bias[3], (t.bias * 2):sum(), x:matmul(t.weight):eq(x:matmul(weight)):all() }, { 3, 512 * 513, true })
    end
    compare()
    expect.compiled(compare)
  end)

  it("is not changed by writes to its tensors, or by training them", function()
    local t = load()
    local before = system.read(at("a"))
    t.bias[1], t.weight.requires_grad = -1, true
    local opt = lg.optim.SGD({ t.weight }, { lr = 1 })
    lg.jit(function()
      t.weight:sum():backward()
      opt:step()
    end)()
    same({ t.bias[{ { 1, 2 } }], (weight - t.weight):mean() }, { { -1, 2 }, 1 })
    assert.is_true(before == system.read(at("a")))
  end)

  it("keeps its values when it is saved over or removed", function()
    local t = load()
    lg.save(at("a"), { weight = t.weight + 1 })
    local later = lg.load(at("a"))
    os.remove(at("a"))
    same({ t.weight:eq(weight):all(), (later.weight - weight):mean() }, { true, 1 })
  end)

  it("is read whole as it was if it is saved over just as it is opened", function()
    lg.save(at("a"), { weight = weight }, { metadata = { epoch = 1 } })
    lg.save(at("b"), { weight = weight + 1 }, { metadata = { epoch = 2 } })
    local open = io.open
    local racing = stub(io, "open", function(...)
      return open(...), assert(os.rename(at("b"), at("a")))
    end)
    finally(function()
      racing:revert()
    end)
    local t, metadata = lg.load(at("a"), { metadata = true })
    racing:revert()
    assert.are.equal("1", metadata and metadata.epoch)
    same(t.weight:eq(weight):all(), true)
  end)

  it("gives an error, and no crash, after something else has written into it", function()
    local t = load()
    local model, copy, pending = lg.nn.Linear(512, 512), t.bias:clone(), t.bias + 1
    lg.nn.load_state_dict(model, t)
    local replay = lg.jit(function()
      return t.weight:sum()
    end)
    replay()
    system.write(at("a"), "")
    for _, read in ipairs({
      replay,
      function()
        return t.weight:bytes()
      end,
      function()
        return t.weight[2]:totable()
      end,
      function()
        return t.weight:clone()
      end,
      function()
        return t.weight:to("interp")
      end,
      function()
        return pending:totable()
      end,
      function()
        return lg.background(lg.sum, t.weight):wait()
      end,
      function()
        return lg.save(at("b"), t)
      end,
    }) do
      raises(read, at("a"), "has been written to since it was loaded")
    end
    same({ model.weight:eq(weight):all(), copy[5] }, { true, 5 })
  end)

  it("is not needed by a realized clone of a view, or by a model that a view was loaded into", function()
    local t, model = load().weight, { part = lg.zeros(2, 512), turned = lg.zeros(512, 512), flat = lg.zeros(512 * 512) }
    local views = { part = t:narrow(1, 2, 2), turned = t:transpose(1, 2), flat = t:flatten() }
    local sums, clones = {}, {}
    lg.nn.load_state_dict(model, views)
    for name, view in pairs(views) do
      sums[name], clones[name] = view:sum():item(), view:clone():realize()
    end
    system.write(at("a"), "")
    for name, sum in pairs(sums) do
      same({ clones[name]:sum(), model[name]:sum() }, { sum, sum })
    end
  end)

  it("serves a job in the background and another device", function()
    same(lg.background(lg.sum, load().weight):wait(), weight:sum())
    for _, device in ipairs({ "interp", "null" }) do
      same(load({ device = device }).weight:sum().device, device)
    end
  end)

  it("can be held only so many times, and collects garbage before it says so", function()
    lg.save(at("a"), { weight = weight })
    local script = [[
      local lg, held = require("luagrad"), {}
      print(pcall(function() for i = 1, 70000 do held[i] = lg.load(%q) end end))
      held = nil
      print(lg.load(%q).weight:size(1))
    ]]
    system.write(at("many.lua"), script:format(at("a"), at("a")))
    local output = system.run(system.LUAGRAD .. " " .. at("many.lua"))
    assert.matches("the tensors of 32768 files are held, which is the limit\n512\n$", output)
  end)

  it("is let go of with its last tensor", function()
    local held = { load().weight[1] }
    assert.is_true(is_mapped())
    held[1] = nil
    assert.is_false(is_mapped())
    assert.are.equal(0, #held)
  end)
end)
