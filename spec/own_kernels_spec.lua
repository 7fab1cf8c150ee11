-- Kernels that users write in Lua or hand in as source. spec/support/own_kernels.lua has the cases that every device
-- has to get right.

local check_random_kernel = require("spec.support.random_kernels")
local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local own = require("spec.support.own_kernels")
local system = require("spec.support.system")

local T = lg.tensor

local function run_elsewhere(environment, script)
  local output, status = system.run(("%s %s %s"):format(environment, system.LUAGRAD, script))
  assert.are.equal(0, status, output)
  return output
end

describe("a kernel", function()
  local scratch = system.scratch()

  for _, case in ipairs(own.cases) do
    it(case.name .. " on interp", function()
      case.run("interp")
    end)

    it(case.name .. " compiled for cpu #kernels", function()
      expect.compiled(case.run, "cpu")
    end)
  end

  it("that is made at random gives what plain Lua does, or is refused where that strays #kernels", function()
    local results = 0
    for seed = 1, 200 do
      results = results + (check_random_kernel(seed, "interp") and 1 or 0)
    end
    assert.is_true(results > 100 and results < 200, results)
    for seed = 1, 6 do
      expect.compiled(check_random_kernel, seed, "cpu")
    end
  end)

  it("that is given as C runs on cpu, and has its compiler's errors raised #kernels", function()
    own.check_source("cpu")
  end)

  it("of either kind is saved with its recording #kernels", function()
    own.check_saving("cpu", scratch("saved.safetensors"))
  end)

  local function every_case()
    return ([[-e 'require("spec.support.own_kernels").check_all("%s")']]):format(scratch("saved.safetensors"))
  end

  local STAND_IN = system.BUILD .. "/spec/cuda/lib"

  it("does all that on cl #unsanitized", function()
    run_elsewhere("OCL_ICD_VENDORS=pocl.icd LUAGRAD_DEVICE=cl", every_case())
  end)

  it("has no race between a group's threads under Oclgrind #unsanitized", function()
    local environment = "OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so OCLGRIND_DATA_RACES=1"
      .. " OCLGRIND_BUILD_OPTIONS=-cl-opt-disable"
    local script = [[-e 'for _, case in ipairs(require("spec.support.own_kernels").cases) do case.run("cl") end']]
    -- Its compiler counts warnings aloud, even when told not to give any.
    assert.are.equal("", (run_elsewhere(environment, script):gsub("%d+ warnings? generated%.\n", "")))
  end)

  if select(2, system.run(("test -e %s/libcuda.so.1"):format(STAND_IN))) == 0 then
    it("does all that on cuda's stand-in #unsanitized", function()
      local folder = scratch()
      local environment = ("LD_LIBRARY_PATH=%s LUAGRAD_DEVICE=cuda LUAGRAD_CACHE_DIR=%s"):format(STAND_IN, folder)
      run_elsewhere(environment, every_case())
      run_elsewhere(environment, "examples/tiled_attention.lua")
    end)
  else
    pending("does all that on cuda's stand-in (no CUDA headers to build it with)")
  end

  for _, device in ipairs({ "interp", "cpu", "cl" }) do
    it(("for tiled attention agrees with the library on %s #unsanitized"):format(device), function()
      local environment = "OCL_ICD_VENDORS=pocl.icd LUAGRAD_EAGER_COMPILE=1 LUAGRAD_DEVICE=" .. device
      assert.is_truthy(run_elsewhere(environment, "examples/tiled_attention.lua"):find("causal on " .. device))
    end)
  end

  it("is lazy, and one launch gives all its outputs", function()
    for _, device in ipairs({ "cpu", "null" }) do
      local x, y, top = lg.ones({ 3, 4 }, { device = device }):realize(), nil, nil
      local counts = {
        expect.kernels_in(function()
          y, top = own.softmax(x)
        end),
        expect.kernels_in(function()
          top:realize()
        end),
        expect.kernels_in(function()
          y:realize()
        end),
      }
      assert.are.same({ 0, 1, 0 }, counts)
    end
  end)

  it("is compiled once, and found on disk by the next process #kernels", function()
    local folder = scratch()
    local script = [[-e 'local lg, own = require("luagrad"), require("spec.support.own_kernels")
      for i = 1, 3 do local x = lg.tensor({ { i, 2 } }); own.softmax(x):realize(); own.scale(x, 2):realize() end
      print("batches: " .. lg.stats().compiles)']]
    local environment = "LUAGRAD_DEVICE=cpu LUAGRAD_DEBUG=1 LUAGRAD_EAGER_COMPILE=1 LUAGRAD_CACHE_DIR=" .. folder
    local first, second = run_elsewhere(environment, script), run_elsewhere(environment, script)
    assert.is_truthy(first:find("batches: 3") and first:find("compiled 1 kernel"), first)
    assert.is_truthy(second:find("batches: 3") and not second:find("compiled"), second)
  end)

  it("of single values is cut into tasks and runs in vectors #kernels", function()
    local script =
      [[-e 'require("spec.support.own_kernels").steps(require("luagrad").ones(2 ^ 18):realize()):realize()']]
    local output = run_elsewhere("LUAGRAD_DEVICE=cpu LUAGRAD_DEBUG=3 LUAGRAD_EAGER_COMPILE=1", script)
    assert.is_truthy(output:match("own %d+ #.*"):find("lanes.*; %d%d tasks"), output)
  end)

  it("works inside lg.jit, where a bad position stops a replay before it writes", function()
    local total = lg.zeros(2)
    local step = lg.jit(function(x, positions)
      local y, top = own.softmax(x:transpose(1, 2) * 2)
      total:assign(total + own.take(top, positions))
      return y
    end)
    local function positions(...)
      return T({ ... }, { dtype = "int32" })
    end
    for i = 1, 2 do
      local x = T({ { 1, 2, 3 }, { 4, 0, i } })
      expect.close(step(x, positions(3, 1)), (x:transpose(1, 2) * 2):softmax(), 1e-6)
    end
    expect.raises(function()
      step(lg.ones(2, 3), positions(1, 4))
    end, "position 4 is outside 1..3 in dim 1 of argument 1, at ", "own_kernels.lua:")
    expect.same(total, { 12, 16 })
  end)

  it("is recorded again when an upvalue of its description changes", function()
    local factor = 2
    local scale = lg.jit(lg.kernel(function(k, x)
      local y = k.output(x.shape)
      y[{}] = x[{}] * factor
      return y
    end))
    expect.same(scale(T(1)), 2)
    factor = 3
    expect.same(scale(T(1)), 3)
  end)

  it("takes a condition whose parts are shared many times over", function()
    local shifted = lg.kernel(function(k, x)
      local y = k.output(x.shape)
      k.parallel(#x, function(i)
        local has_next = i:lt(#x)
        for _ = 1, 60 do
          has_next = has_next:logical_and(has_next)
        end
        k.when(has_next, function()
          y[i] = x[i + 1]
        end)
      end)
      return y
    end)
    expect.same(shifted(T({ 1, 2, 3 })), { 2, 3, 0 })
  end)

  it("takes sizes that change, jobs and checkpoints", function()
    local x, rows = lg.randn(5, 4), lg.variable("rows", 1, 5)
    local fast = lg.jit(function(t, count)
      return (own.softmax(t:narrow(1, 1, count)))
    end)
    for count = 2, 3 do
      expect.close(fast(x, rows:bind(count)), x:narrow(1, 1, count):softmax(), 1e-6)
    end
    expect.close(lg.background(lg.jit(own.softmax), x):wait(), x:softmax(), 1e-6)
    local softmax = lg.custom_grad(own.softmax, function(gradients, results)
      local product = gradients[1] * results[1]
      return product - results[1] * product:sum(2, { keepdim = true })
    end)
    x.requires_grad = true
    local y = lg.checkpoint(function()
      return softmax(x * 3):square()
    end)
    expect.close(lg.grad(y:sum(), { x })[1], lg.grad((x * 3):softmax():square():sum(), { x })[1], 1e-5)
  end)

  it("has per-example gradients, once it has a backward", function()
    local softmax = lg.custom_grad(own.softmax, function(gradients, results)
      return results[1] * (gradients[1] - (gradients[1] * results[1]):sum(2, { keepdim = true }))
    end)
    local w, xs = lg.randn({ 2, 3 }, { requires_grad = true }), lg.randn(4, 2, 3)
    local function gradients_by(fn)
      return lg.jit(lg.vmap(function(x)
        return lg.grad(fn(x * w):square():sum(), { w })[1]
      end))(xs)
    end
    expect.close(gradients_by(softmax), gradients_by(lg.softmax), 1e-5)
  end)

  it("of either kind runs in the body of lg.scan, forward and backward #kernels", function()
    local double = lg.custom_grad(own.scale, function(gradients)
      return (own.scale(gradients[1], 1))
    end)
    local first, xs = lg.randn({ 2, 3 }, { requires_grad = true }), lg.randn(4, 2, 3)
    local function run(softmax, twice)
      local last, tops = lg.scan(function(carry, x)
        local weights, top = softmax(x + carry:detach())
        return twice(carry * weights, 1) + 1, top
      end, first, xs)
      return lg.cat({ last:flatten(), tops:flatten(), lg.grad(last:square():sum(), { first })[1]:flatten() })
    end
    local want = run(function(x)
      return x:softmax(), x:max(2)
    end, function(x)
      return 2 * x
    end)
    expect.close(run(own.softmax, double), want, 1e-5)
    expect.close(lg.jit(run)(own.softmax, double), want, 1e-5)
    local function take_each(positions)
      return lg.scan(function(total, at)
        return total + own.take(T({ 5, 6 }), at)
      end, lg.zeros(1), T(positions, { dtype = "int32" }))
    end
    expect.same(take_each({ { 1 }, { 2 }, { 2 } }), { 17 })
    expect.raises(function()
      take_each({ { 1 }, { 3 }, { 2 } }):realize()
    end, "position 3 is outside 1..2")
  end)

  it("has no gradient until it is given one", function()
    local x, w = lg.ones({ 1, 2 }, { requires_grad = true }), T(2, { requires_grad = true })
    local loss = (own.softmax(x) * w):sum()
    expect.raises(function()
      loss:backward()
    end, "a kernel that has no backward", "lg.custom_grad")
    assert.is_nil(w.grad)
    expect.same(lg.grad(loss, { w })[1], 1)
  end)

  it("is exported if it is in Lua, and refused if it is source #kernels", function()
    local folder = scratch()
    lg.export(own.softmax, { lg.ones(2, 3) }, { name = "soft", dir = folder })
    local main = [[
      #include "soft.c"
      #include <stdio.h>
      int main(void) {
        float x[] = {1, 1, 1, 0, 5, 5}, y[6], top[2];
        soft_run(x, y, top);
        printf("%.3f %.3f %g %g", y[0], y[3], top[0], top[1]);
      }]]
    system.write(scratch("main.c"), main)
    local output = system.run(("cd %s && cc main.c -lm -o main && ./main"):format(folder))
    expect.raises(function()
      lg.export(function(x)
        return own.scale(x, 2)
      end, { lg.ones(2) }, { name = "scale", dir = folder })
    end, "given as source cannot be exported")
    assert.are.equal("0.333 0.003 1 5", output)
  end)

  it("that is given as source has its numbers in the types that it states", function()
    local divided = lg.kernel(function(k)
      local y = k.output({ 4 }, { dtype = "float64" })
      local names = { y = y, ["int a"] = 2, ["long b"] = 2 ^ 40, ["float c"] = 2, ["double d"] = 3 }
      k.source(1, names, { c = "y[0] = 3 / a; y[1] = (b + 1) / 2; y[2] = 3 / c; y[3] = 1 / d;" })
      return y
    end)
    assert.are.same({ 1, 2 ^ 39, 1.5, 1 / 3 }, divided(lg.ones({ 1 }, { device = "cpu" })):totable())
  end)

  it("that is given as source is refused where it has none", function()
    local only_cl = lg.kernel(function(k, x)
      local y = k.output(x.shape)
      k.source(1, { y = y }, { cl = "y[i] = 1;" })
      return y
    end)
    expect.each_raises({
      { 'no source for cpu: add one as "c"', only_cl, lg.ones({ 1 }, { device = "cpu" }) },
      { "no source for interp", own.scale, lg.ones({ 1 }, { device = "interp" }), 2 },
      { "cannot be used inside lg.vmap", lg.vmap(own.scale), lg.ones(2, 2), 2 },
      { "runs on one device", own.scale, lg.ones(2, 2):shard({ "cpu", "cpu:2" }, 1), 2 },
    })
    only_cl(lg.ones({ 1 }, { device = "null" })):realize()
  end)

  it("leaves no tile or buffer that another can use, and keeps none alive", function()
    local kept, alive = nil, setmetatable({}, { __mode = "k" })
    lg.kernel(function(k)
      local y = k.output({ 4 })
      kept, alive[y], alive[k.tile(2, 2)] = k.tile(1, 4), true, true
      return y
    end)()
    collect()
    assert.is_nil(next(alive))
    expect.raises(function()
      return kept + 1
    end, "described already")
  end)

  it("that is badly described is refused with the cause", function()
    local cases = {
      ["x[1] = 0"] = "cannot store to argument 1",
      ["y[5] = 0"] = "position 5 is outside 1..4",
      ["y[{ 1, 1 }] = 0"] = "2 positions were given for output 1",
      ["y[x[1]] = 0"] = "a position must be an integer",
      ["y[1] = x[{}]"] = "has the shape {4}, which does not fit {}",
      ["y[{}] = x[nil]"] = "a position must be a tile or a number, not nil",
      ["y[1] = x[{}][1]"] = "a tile cannot be indexed",
      ["y[{}] = 2 * x"] = "x[{}] all of it",
      ["y[1] = x"] = "has to be indexed",
      ["y[1] = x[1] + lg.ones(1)"] = "pass it to the kernel as an argument",
      ["y[{}] = x[{}] + k.tile(1, 3)"] = "do not broadcast",
      ["y[{}] = x[{}]:matmul(x[{}])"] = "matmul takes tiles",
      ["if x[1] < x[2] then y[1] = 1 end"] = "Lua cannot compare",
      ["if x[1] == x[2] then y[1] = 1 end"] = "Lua cannot compare",
      ["k.parallel(4, function(i) if i == 1 then y[i] = 1 end end)"] = "Lua cannot compare",
      ["if 0 ~= x[1] then y[1] = 1 end"] = "Lua cannot compare",
      ["if x[1]:gt(0) == true then y[1] = 1 end"] = "Lua cannot compare",
      ["if x[1] ~= nil and x[1] ~= 'all' then error('of rank ' .. x[{}].ndim) end"] = "of rank 1",
      ["k.parallel(4, function(i) return x[i] end)"] = "store its results to an output",
      ["k.parallel(3, function(i) y[i] = x[{ { i, i + 1 } }]:sum() end)"] = "add to k.tile(1, size)",
      ["k.parallel(4, function(i) k.tile(1, i) end)"] = "not a tile (int64 {})",
      ["k.when(x[{}]:gt(0), function() end)"] = "must be one bool",
      ["k.when(true, function() return 1 end)"] = "returns nothing",
      ["local v; k.loop(2, function(j) v = x[j] end); y[1] = v"] = "used outside the loop",
      ["k.loop(2, { 0 }, function() end)"] = "carries 1 value(s), but its body returned 0",
      ["k.loop(2, { 0 }, function() return x[{}] end)"] = "does not fit {}",
      ["k.loop(2, { k.tile(1, 2) }, function(_, v) return v / 2 end)"] = "starts as int64, and cannot become float32",
      ["k.loop(x[1], function() end)"] = "must be one integer",
      ["pcall(k.loop, 2, error)"] = "not whole",
      ["k.parallel(2, function() k.parallel(2, function() end) end)"] = "one k.parallel",
      ["y[1] = 1; k.parallel(2, function() end)"] = "can store only inside it",
      ["k:output({ 1 })"] = "call it with a dot",
      ["k.output({ 1 }, { dtpye = 'int8' })"] = 'did you mean "dtype"',
      ["k.full({ 2 ^ 25 }, 0)"] = "2^24 elements",
      ["y = x"] = "result 1 must be a buffer from k.output",
      ["k.source(1, { ['a; b'] = y }, { c = '' })"] = "cannot be a name in C",
      ["k.source(1, { b1 = y }, { c = '' })"] = "is taken",
      ["k.source(1, { n = 2 }, { c = '' })"] = 'a number needs its type, as in ["int n"] or ["float n"]',
      ["k.source(1, { ['float n'] = 'text' }, { c = '' })"] = "n must be a finite number",
      ["k.source(1, { ['int n'] = 1.5 }, { c = '' })"] = "n must be a whole number",
      ["k.source(1, { ['int n'] = 2 ^ 31 }, { c = '' })"] = "n must be a whole number",
      ["k.source(1, { ['short n'] = 1 }, { c = '' })"] = "must be int, long, float or double",
      ["y[1] = 1; k.source(1, {}, { c = '' })"] = "no loops, loads or stores in Lua",
    }
    for text, words in pairs(cases) do
      local describe = assert(load(("local k, x, lg = ...; local y = k.output({ 4 }); %s; return y"):format(text)))
      expect.raises(function()
        lg.kernel(describe)(lg.ones({ 4 }, { device = "cpu" }), lg)
      end, words)
    end
  end)
end)
