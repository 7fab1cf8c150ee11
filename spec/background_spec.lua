local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local ffi = require("ffi")
local lg = require("luagrad")
local system = require("spec.support.system")
local nn, optim = lg.nn, lg.optim

local function trainer(device)
  lg.configure({ device = device })
  lg.seed(3)
  local model = nn.Sequential({ nn.Linear(5, 70), nn.BatchNorm1d(70), lg.tanh, nn.Dropout(0.2), nn.Linear(70, 3) })
  local x, y = lg.realize(lg.randn(9, 5), lg.randint(1, 3, { 9 }))
  lg.realize(unpack(nn.parameters(model)))
  local opt = optim.Adam(model, { lr = 0.05 })
  local step = lg.jit(function(inputs, labels)
    opt:zero_grad()
    local loss = model(inputs):cross_entropy(labels)
    loss:backward()
    opt:step()
    return loss
  end)
  return model, step, x, y
end

local function bytes_of(model)
  local bytes = {}
  for name, t in pairs(nn.state_dict(model)) do
    bytes[name] = t:bytes()
  end
  return bytes
end

-- Runs code in a session of its own, with a compiler that waits to be let through. Returns its output, and the files
-- that are left once that compiler has had the chance to go on.
local function run_with_held_compiler(code)
  local folder = system.make_folder()
  local function placed(text)
    return (text:gsub("FOLDER", folder))
  end
  system.write(
    folder .. "/cc",
    placed([[#!/bin/sh
      (touch FOLDER/started; until [ -e FOLDER/go ]; do sleep 0.01; done; touch FOLDER/went) && exec cc "$@"
    ]])
  )
  local output, status = system.run_lua(
    placed([[
      local function let_through() io.open("FOLDER/go", "w"):close() end
      local function wait_for_compiler() repeat until io.open("FOLDER/started") end
    ]]) .. code,
    placed([[chmod +x FOLDER/cc; export TMPDIR=FOLDER LUAGRAD_CC=FOLDER/cc LUAGRAD_CACHE_DIR=FOLDER/cache
      LUAGRAD_DEVICE=cpu LUAGRAD_EAGER_COMPILE=0 timeout -s KILL 30 setsid -w]])
  )
  local left = system.run(placed("touch FOLDER/go; sleep 0.1; ls FOLDER | grep -vx go"))
  system.remove_folder(folder)
  assert.are.equal(0, status, output)
  return output, left
end

describe("lg.background", function()
  after_each(function()
    lg.configure({ device = DEVICE })
  end)

  for _, device in ipairs({ DEVICE, "interp" }) do
    it("trains to the very bits of plain calls, mixed with them in any order, on " .. device .. " #kernels", function()
      local function train(pattern)
        local model, step, x, y = trainer(device)
        local losses = {}
        for where in pattern:gmatch(".") do
          losses[#losses + 1] = (where == "b" and lg.background(step, x, y):wait() or step(x, y)):item()
        end
        return { losses, bytes_of(model), model[1].weight.grad:bytes() }
      end
      local plain = train("ffff")
      assert.is_true(plain[1][4] < plain[1][1])
      for _, pattern in ipairs({ "bbbb", "bfbf", "fbbf" }) do
        assert.are.same(plain, train(pattern))
      end
    end)
  end

  it("sees tensors as they were at the start, and writes only in wait", function()
    local x, total = lg.tensor({ 1, 2 }), lg.zeros(2)
    local job = lg.background(function()
      total:assign(total + x)
      return x * 10
    end)
    x:assign(x + 100)
    x:realize()
    repeat
    until job:done()
    expect.same(total, { 0, 0 })
    expect.same(job:wait(), { 10, 20 })
    expect.same(total, { 1, 2 })
    expect.same(job:wait(), { 10, 20 })
    expect.same(total, { 1, 2 })
  end)

  it("leaves lazy arguments to the background too, and keeps their values", function()
    local lazy, job = lg.range(1, 4) * 2 + 1, nil
    local kernels = expect.kernels_in(function()
      job = lg.background(function(whole, part)
        return whole:sum() + part
      end, lazy, lazy[{ { 2, 3 } }])
    end)
    assert.is_true(kernels == 0 or job:done())
    expect.same(job:wait(), { 29, 31 })
    assert.are.equal(
      0,
      expect.kernels_in(function()
        lazy:realize()
      end)
    )
    expect.same(lazy, { 3, 5, 7, 9 })
  end)

  it("returns tables, plain values, constants, its own arguments, empty tensors and nothing", function()
    local x = lg.tensor({ 1, 2 })
    local results, word, none = lg.background(function(t)
      local doubled = t * 2
      return { t, t, doubled, doubled, lg.tensor({ 7 }), t:narrow(1, 1, 0) }, "word"
    end, x):wait()
    expect.same(results, { { 1, 2 }, { 1, 2 }, { 2, 4 }, { 2, 4 }, { 7 }, {} })
    assert.are.same({ "word" }, { word, none })
    results[1][1] = 9
    expect.same({ x, results[2] }, { { 1, 2 }, { 1, 2 } })
    assert.are.equal(0, select("#", lg.background(function() end):wait()))
  end)

  it("compiles without running, so that the first call compiles nothing #kernels", function()
    local calls = lg.zeros(1)
    local fast = lg.jit(function(x)
      calls:assign(calls + 1)
      return x:matmul(x) * 1.625 + lg.tensor({ 1, 2, 3 })
    end)
    local x, before = lg.realize(lg.eye(3), calls), lg.stats().compiles
    assert.are.equal(0, select("#", lg.background(fast.compile, fast, x):wait()))
    assert.are.equal(before + 1, lg.stats().compiles)
    expect.same(fast(x)[1], { 2.625, 2, 3 })
    assert.are.equal(before + 1, lg.stats().compiles)
    expect.same(calls, { 1 })
  end)

  it("lets the function be called while its job is still compiling it", function()
    local fast = lg.jit(function(x)
      return x * 2.375
    end)
    local jobs = { lg.background(fast, lg.ones(1)), lg.background(fast, lg.ones(1) * 2) }
    expect.same({ fast(lg.ones(1) * 4), jobs[2]:wait(), jobs[1]:wait() }, { { 9.5 }, { 4.75 }, { 2.375 } })
  end)

  it("yields in a coroutine until the job is done", function()
    local output = run_with_held_compiler([[
      local resume = coroutine.wrap(function() return lg.background(lg.sum, lg.ones(3)):wait():item() end)
      print(resume(), resume(), (lg.ones(2) + 1):sum():item())
      let_through()
      local result repeat result = resume() until result
      print(result)
    ]])
    assert.are.equal("nil\tnil\t4\n3\n", output)
  end)

  it("goes on compiling after Ctrl-C, which a terminal sends to the whole process group", function()
    local output = run_with_held_compiler([[
      local ffi = require("ffi")
      ffi.cdef("int kill(int, int);")
      local job = lg.background(lg.sum, lg.ones(3))
      wait_for_compiler()
      print((pcall(function() ffi.C.kill(0, 2) while true do end end)))
      let_through()
      print(job:wait():item())
    ]])
    assert.are.equal("false\n3\n", output)
  end)

  it("leaves a plain call's compile to be stopped by Ctrl-C, and started again", function()
    local output = run_with_held_compiler([[
      local fast = lg.jit(lg.sum)
      os.execute("(until [ -e $TMPDIR/started ]; do sleep 0.01; done; kill -INT $PPID) &")
      print(select(2, pcall(fast, lg.ones(3))):match("interrupted!$"))
      let_through()
      print(fast(lg.ones(3)):item())
    ]])
    assert.are.equal("interrupted!\n3\n", output)
  end)

  it("ends a running compiler, and all that it has started, along with the Lua state", function()
    local output, left = run_with_held_compiler('lg.background(lg.sum, lg.ones(3)) wait_for_compiler() print("ends")')
    assert.are.same({ "ends\n", "cache\ncc\nstarted\n" }, { output, left })
  end)

  it("raises the work's error in wait, with nothing changed", function()
    local model, step, x, y = trainer("interp")
    local before = bytes_of(model)
    local job = lg.background(step, x, y * 0 + 7)
    expect.raises(function()
      job:wait()
    end, "label 7", "background_spec.lua")
    assert.are.same(before, bytes_of(model))
    assert.is_true(lg.background(step, x, y):wait() > 0)
  end)

  it("refuses to undo a write that came after its start", function()
    local model, step, x, y = trainer("interp")
    local first, second = lg.background(step, x, y), lg.background(step, x, y)
    first:wait()
    local after_first = bytes_of(model)
    expect.raises(function()
      second:wait()
    end, "written since it started")
    assert.are.same(after_first, bytes_of(model))

    local w = lg.ones({ 1 }, { requires_grad = true })
    local function add_gradient()
      (w * 2):sum():backward()
    end
    local job = lg.background(add_gradient)
    add_gradient()
    expect.raises(function()
      job:wait()
    end, "written since it started")
  end)

  it("refuses to undo the host's write to borrowed memory", function()
    local array = ffi.new("float[2]")
    local shared = lg.from_pointer(array, { 2 }, { borrow = array, device = "cpu" })
    local function count()
      shared[1] = shared[1] + 1
    end
    lg.background(count):wait()
    local job = lg.background(count)
    array[1] = 7
    expect.raises(function()
      job:wait()
    end, "has been written since it started")
    expect.same(shared, { 1, 7 })
  end)

  it("is not troubled by inputs that are freed or changed by their lender", function()
    local array = ffi.new("float[2]", 1, 2)
    local x, shared = lg.ones(2):realize(), lg.from_pointer(array, { 2 }, { borrow = array })
    local job = lg.background(lg.add, x, shared)
    x:free()
    array[0] = 50
    expect.same(job:wait(), { 2, 3 })
  end)

  it("cannot be started or waited for under lg.jit", function()
    local job = lg.background(lg.neg, lg.ones(1))
    expect.raises(
      lg.jit(function()
        lg.background(lg.neg, lg.ones(1))
      end),
      "being recorded"
    )
    expect.raises(
      lg.jit(function()
        job:wait()
      end),
      "cannot wait"
    )
    expect.same(job:wait(), { -1 })
  end)

  it("is stopped by the end of the Lua state", function()
    local output, status = system.run_lua(
      [[
      local x = lg.ones({ 8000, 8000 }, { device = "interp" })
      for _ = 1, 3 do lg.background(lg.matmul, x, x + lg.range(1, 8000):to("interp")) end
      io.write("started")
    ]],
      "timeout 60"
    )
    assert.are.same({ "started", 0 }, { output, status })
  end)
end)
