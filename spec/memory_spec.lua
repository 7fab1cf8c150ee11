-- Work and memory at sizes where lazy libraries tend to fail.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

describe("large work", function()
  it("stacks 10,000 tensors", function()
    local parts = {}
    for k = 1, 10000 do
      parts[k] = lg.tensor({ k }, { dtype = "int32" })
    end
    assert.are.equal(50005000, lg.stack(parts):sum():item())
  end)

  it("takes 200,000 unread steps", function()
    local s = lg.zeros(1)
    for _ = 1, 200000 do
      s = s + 1
    end
    assert.are.equal(200000, s:item())
  end)

  it("keeps a long float sum accurate #kernels", function()
    expect.close(lg.full({ 2 ^ 25 }, 0.1):realize():mean(), 0.1, 1e-6)
  end)
end)

describe("free", function()
  it("makes the tensor and all views of it unusable, but not what it is a view of", function()
    local base = lg.ones(2, 2)
    local row = base[1]
    local element = row[2]
    row:free()
    expect.raises(function()
      element:item()
    end, "freed")
    expect.same(base:sum(), 4)
  end)
end)

describe("compiled Lua keeps no model", function()
  local path = system.scratch()

  for work in ("training replaying differentiating casting saving resuming slicing"):gmatch("%a+") do
    it("after " .. work, function()
      local command = "LUAGRAD_DEVICE=interp %s spec/support/dropped.lua %s 40 %s"
      expect.nothing_kept(1, system.run, command:format(system.LUAGRAD, work, path()))
    end)
  end
end)

describe("memory stays bounded", function()
  -- Takes 300 steps that each bring a megabyte.
  local function most_megabytes(step)
    collectgarbage()
    local before, most = lg.stats().bytes, 0
    for i = 1, 300 do
      step(lg.from_string(("\0"):rep(2 ^ 20), { 2 ^ 18 }), i)
      most = math.max(most, lg.stats().bytes - before)
    end
    return most / 2 ^ 20
  end

  it("under a running total that is never read", function()
    local total = lg.zeros(1)
    assert.is_true(most_megabytes(function(batch)
      total = total + batch[1] + 1
    end) < 150)
    expect.same(total, { 300 })
  end)

  it("when detached losses are kept", function()
    local w, losses = lg.ones({ 1 }, { requires_grad = true }), {}
    assert.is_true(most_megabytes(function(batch, i)
      local loss = (w * batch[1] + w * i):reshape({})
      loss:backward()
      losses[i] = loss:detach()
    end) < 150)
    expect.same(losses[7], 7)
  end)
end)

describe("the collector", function()
  -- The most that is held while 400 MB of results are dropped.
  local function peak_megabytes(before, environment)
    local output = system.run_lua(before .. [[
      local x = lg.rand(2 ^ 18):realize()
      for _ = 1, 400 do lg.realize(x * 2) end
      io.write(lg.stats().peak_bytes / 2 ^ 20, " ", tostring(collectgarbage("isrunning")))
    ]], environment)
    return assert(tonumber(output:match("^%S+")), output), output:match("%S+$")
  end

  it("is driven by native memory, however large Lua's own heap", function()
    assert.is_true(peak_megabytes("local heap = {} for i = 1, 2e5 do heap[i] = { i } end ") < 100)
  end)

  it("is not stepped for results that are freed by hand, but is for the rest", function()
    local code = [[
      local x, steps, collect = lg.rand(2 ^ 18):realize(), 0, collectgarbage
      function collectgarbage(what, ...)
        steps = steps + (what == "step" and 1 or 0)
        return collect(what, ...)
      end
      for _ = 1, 100 do (x * 2):realize():free() end
      local by_hand = steps
      for _ = 1, 400 do (x * 2):realize():free() lg.realize(x * 3) end
      io.write(by_hand, " ", lg.stats().peak_bytes / 2 ^ 20)
    ]]
    local output = system.run_lua(code)
    local steps, megabytes = output:match("^(%d+) (%S+)$")
    assert.is_true(tonumber(steps) < 10 and tonumber(megabytes) < 100, output)
  end)

  it("has no say in which kernels run", function()
    local function kernels(pause)
      local w = lg.ones({ 3, 3 }, { requires_grad = true })
      local loss = lg.ones({ 2, 3 }, { requires_grad = true }):matmul(w):tanh():sum()
      pause()
      return expect.kernels_in(function()
        loss:backward()
      end)
    end
    collectgarbage("stop")
    local undisturbed = kernels(os.clock)
    collectgarbage("restart")
    assert.are.equal(undisturbed, kernels(collectgarbage))
  end)

  it("stays stopped if it was stopped", function()
    local megabytes, running = peak_megabytes('collectgarbage("stop") ')
    assert.is_true(megabytes >= 400 and running == "false")
  end)

  it("is left alone when the setting is manual", function()
    assert.is_true(peak_megabytes('collectgarbage("setpause", 1e5) collectgarbage() ', "LUAGRAD_GC=manual") >= 400)
  end)
end)
