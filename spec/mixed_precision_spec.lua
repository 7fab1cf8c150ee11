-- Training in half floats: master weights, loss scaling, and what each of them saves.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local recorded = require("spec.support.recorded")

local nn, optim, same, close, raises, wave = lg.nn, lg.optim, expect.same, expect.close, expect.raises, recorded.wave

local HALVES = { "float16", "bfloat16" }

local OPTIMIZERS = {
  Adam = { amsgrad = true, weight_decay = 0.1 },
  AdamW = {},
  LAMB = {},
  LARS = { lr = 0.1 },
  Muon = {},
  RMSprop = { lr = 1e-4, centered = true, momentum = 0.5 },
  SGD = { momentum = 0.9, dampening = 0.5 },
}

local function bytes_of(...)
  local parts = {}
  for _, tensors in ipairs({ ... }) do
    for _, key in ipairs(lists.sorted_keys(tensors)) do
      parts[#parts + 1] = tensors[key]:bytes()
    end
  end
  return table.concat(parts)
end

local function take_step(stepper)
  return stepper:step()
end

local function leaf(values, dtype, device)
  return lg.tensor(values, { dtype = dtype, device = device or DEVICE, requires_grad = true })
end

for _, way in ipairs(recorded.WAYS) do
  local function new_run(name, half, dtype)
    local weights = lists.map({ { 2, 3 }, { 4, 2 } }, function(shape, i)
      return nn.parameter(wave(i, shape, "interp"):cast(half):cast(dtype or half))
    end)
    return { weights = weights, opt = optim[name](weights, OPTIMIZERS[name]), step = way.wrap(take_step) }
  end

  -- The second weight sits out every third step.
  local function set_grads(run, step)
    for i, w in ipairs(run.weights) do
      w.grad = (i == 1 or step % 3 > 0) and wave(10 * step + i, w.shape, w.device) or nil
    end
  end

  local function train(run, first, last)
    for step = first, last do
      set_grads(run, step)
      run.step(run.scaler or run.opt)
    end
    return run
  end

  describe("master weights, " .. way.name .. ",", function()
    for i, name in ipairs(lists.sorted_keys(OPTIMIZERS)) do
      local half = HALVES[i % 2 + 1]

      it(("give %s in %s the very steps of float32, and resume bit for bit"):format(name, half), function()
        local run, later = train(new_run(name, half), 1, 7), train(new_run(name, half), 20, 20)
        later.opt:load_state_dict(run.opt:state_dict())
        nn.load_state_dict(later.weights, nn.state_dict(run.weights))
        local kept, full = train(run, 8, 14).opt:state_dict(), train(new_run(name, half, "float32"), 1, 14)
        assert.are.equal(bytes_of(full.weights), bytes_of({ kept["state.0.master"], kept["state.1.master"] }))
        assert.are.equal(full.weights[1]:cast(half):bytes(), run.weights[1]:bytes())
        assert.are.equal(bytes_of(run.weights, kept), bytes_of(train(later, 8, 14).weights, later.opt:state_dict()))
      end)
    end

    it("give way to each kind of write, and only where it falls", function()
      local w = leaf({ 1, 1, 1, 1 }, "bfloat16", way.device)
      local opt, step = optim.SGD({ w }, { lr = 2 ^ -12 }), way.wrap(take_step)
      local function lost_after(steps)
        for _ = 1, steps do
          w.grad = w:ones_like()
          step(opt)
        end
        return (w:detach():cast("float32"):round() - opt:state_dict()["state.0.master"]) * 2 ^ 12
      end
      same(lost_after(12), { 12, 12, 12, 12 })
      w[1] = 2
      w:detach():reshape(2, 2)[2][1] = 3
      way.wrap(function()
        w[4] = 4
      end)()
      same({ lost_after(1), w:round() }, { { 1, 13, 1, 1 }, { 2, 1, 3, 4 } })
      nn.load_state_dict({ w = w }, { w = lg.tensor({ 5, 6, 7, 8 }) })
      same({ lost_after(2), w }, { { 2, 2, 2, 2 }, { 5, 6, 7, 8 } })
    end)

    it("leave a step over 60 parameters a handful of launches, whether it may be skipped or not", function()
      for _, name in ipairs({ "SGD", "Adam", "AdamW", "RMSprop" }) do
        local weights = lists.map(lists.range(1, 60), function(i)
          return nn.parameter(lg.zeros({ 2, i + 1 }, { dtype = "float16", device = "null" }))
        end)
        local opt, step = optim[name](weights, OPTIMIZERS[name]), way.wrap(take_step)
        for _, w in ipairs(weights) do
          w.grad = w:rand_like({ dtype = "float32" }):realize()
        end
        local counts = lists.map({ opt, optim.LossScaler(opt) }, function(stepper)
          step(stepper)
          return expect.kernels_in(function()
            step(stepper)
          end)
        end)
        -- To look for an overflow is one sum for each gradient.
        assert.is_true(counts[1] <= 4 and counts[2] <= 64, ("%s launched %d and %d"):format(name, unpack(counts)))
      end
    end)
  end)

  describe("a loss scaler, " .. way.name .. ",", function()
    for _, name in ipairs(lists.sorted_keys(OPTIMIZERS)) do
      it("leaves no trace in " .. name .. " of a step that it skips", function()
        local run = new_run(name, "float16")
        run.scaler = optim.LossScaler(run.opt)
        for step, bad in ipairs({ 0 / 0, 1 / 0, -1 / 0 }) do
          local before = bytes_of(run.weights, run.opt:state_dict())
          set_grads(run, step)
          run.weights[1].grad[{ 2, step }] = bad
          same(run.step(run.scaler), false)
          assert.are.equal(before, bytes_of(run.weights, run.opt:state_dict()))
          train(run, 4 * step - 3, 4 * step)
        end
        local plain = train(new_run(name, "float16"), 1, 12)
        assert.are.equal(bytes_of(plain.weights, plain.opt:state_dict()), bytes_of(run.weights, run.opt:state_dict()))
      end)
    end

    -- The gradient of `w` is `slope`, which overflows once the scale makes it more than 65504.
    local function scaled_run(opts, between)
      local w = leaf({ 0 }, "float16", way.device)
      local opt = optim.SGD({ w }, { lr = 1 })
      local scaler = optim.LossScaler(opt, opts)
      local step = way.wrap(function(slope)
        opt:zero_grad()
        scaler:backward(w:cast("float32") * slope)
        if between then
          between(w)
        end
        return scaler:step()
      end)
      return w, scaler, function(slope)
        return step(lg.tensor(slope, { device = way.device })):item()
      end
    end

    it("grows, backs off and resumes", function()
      local opts = { init_scale = 1024, growth_factor = 4, backoff_factor = 0.25, growth_interval = 3 }
      local w, scaler, step = scaled_run(opts)
      local scales = lists.map({ 1, 1, 1, 1, 16, 1, 1, 1, 16, 64, 1 }, function(slope)
        return (step(slope) and 1 or -1) * scaler.scale:item()
      end)
      same({ scales, w }, { { 1024, 1024, 4096, 4096, -1024, 1024, 1024, 4096, -1024, -256, 256 }, { -8 } })
      local _, later, later_step = scaled_run(opts)
      later_step(0)
      later:load_state_dict(scaler:state_dict())
      same({ later_step(1), later.scale:item(), later_step(1), later.scale:item() }, { true, 256, true, 1024 })
    end)

    it("keeps its scale above zero and below infinity", function()
      local _, scaler, step = scaled_run({ backoff_factor = 0, growth_factor = 1e30, growth_interval = 1 })
      same({ step(0 / 0), scaler.scale:item(), step(1) }, { false, 2 ^ -14, true })
      same({ step(0), scaler.scale:item() }, { true, 2 ^ 127 })
    end)

    it("lets either clipping see true gradients, and hide no overflow", function()
      for _, clip in ipairs({ optim.clip_grad_norm, optim.clip_grad_value }) do
        local w, _, step = scaled_run({ init_scale = 1024 }, function(parameter)
          clip(parameter, 2)
        end)
        same({ step(1), step(8), step(100), w }, { true, true, false, { -3 } })
      end
    end)

    it("adds up batches, for several optimizers and for leaves that have none", function()
      local a, b = leaf({ 0 }, "float16", way.device), leaf({ 0 }, "float32", way.device)
      local free, x = leaf({ 0 }, "float16", way.device), lg.tensor(1, { dtype = "float16", device = way.device })
      local scaler = optim.LossScaler(
        { optim.SGD({ a }, { lr = 1 }), optim.SGD({ b }, { lr = 1 }) },
        { init_scale = 3 }
      )
      local add, step =
        way.wrap(function(slope)
          scaler:backward((a + free) * slope + b)
        end), way.wrap(take_step)
      add(x)
      add(2 * x)
      same({ step(scaler), a, b, free.grad }, { true, { -3 }, { -2 }, { 3 } })
      add(30000 * x)
      same({ step(scaler), a, b }, { false, { -3 }, { -2 } })
    end)
  end)
end

describe("a loss scaler", function()
  it("refuses bad input", function()
    local w = leaf({ 1, 2 }, "float16")
    local opt = optim.SGD({ w })
    local names = { w = w, opt = opt, scaler = optim.LossScaler(opt), far = optim.SGD(nn.Linear(1, 1):to("null")) }
    for code, words in pairs({
      ["optim.LossScaler()"] = "LossScaler: expected an optimizer",
      ["optim.LossScaler(nn.Linear(1, 1))"] = "expected an optimizer",
      ["optim.LossScaler({ opt, w })"] = "item 2",
      ["optim.LossScaler({ opt, opt })"] = "the same optimizer",
      ["optim.LossScaler({ opt, far })"] = "and null",
      ["optim.LossScaler(opt, { init_scale = 0 })"] = "init_scale",
      ["optim.LossScaler(opt, { growth_factor = 0.5 })"] = "at least 1",
      ["scaler:backward(w)"] = "backward: the shape is {2}",
      ["scaler:backward(w:detach():sum())"] = "no history",
      ["scaler.step()"] = "colon",
      ["scaler:step(far)"] = "takes no arguments",
      ["scaler:load_state_dict({})"] = "missing: clean_steps; scale",
      ["(function() scaler.scale = 1 end)()"] = ":assign",
    }) do
      raises(function()
        recorded.evaluate(code, names)
      end, words)
    end
  end)
end)

describe("a small model #kernels", function()
  local STEPS = 300

  local function by_optimizer(model, lr)
    local opt = optim.SGD(model, { lr = lr })
    return function(loss)
      opt:zero_grad()
      loss:backward()
      opt:step()
    end
  end

  local function by_scaler(model, lr, opts)
    local opt = optim.SGD(model, { lr = lr })
    local scaler = optim.LossScaler(opt, opts)
    return function(loss)
      opt:zero_grad()
      scaler:backward(loss)
      scaler:step()
    end, scaler
  end

  local function without_masters(model, lr)
    return function(loss)
      for i, gradient in ipairs(lg.grad(loss, nn.parameters(model))) do
        local w = nn.parameters(model)[i]
        w:assign(w:cast("float32") - lr * gradient:cast("float32"))
      end
    end
  end

  -- How far the loss falls. Its `weight` is made up for in the rate, and so in float32 changes nothing.
  local function progress(dtype, make_update, lr, weight, wrap)
    lg.seed(1)
    local model = nn.Sequential({ nn.Linear(4, 16), lg.tanh, nn.Linear(16, 3) }):to(DEVICE):cast("bfloat16"):cast(dtype)
    local x = lg.randn({ 32, 4 }, { device = DEVICE }):cast("bfloat16"):cast(dtype):realize()
    local labels, update = x[{ {}, { 1, 3 } }]:argmax(2):realize(), make_update(model, lr / weight)
    local step = (wrap or lg.jit)(function()
      local loss = model(x):cast("float32"):cross_entropy(labels)
      update(loss * weight)
      return loss
    end)
    local losses = lists.map(lists.range(1, STEPS), function()
      return step():item()
    end)
    return losses[1] - losses[STEPS], losses[STEPS]
  end

  local function assert_near(got, want)
    assert.is_true(math.abs(got / want - 1) < 0.05, ("%g is not near %g"):format(got, want))
  end

  it("trains in either half to float32's loss", function()
    local fall, loss = progress("float32", by_optimizer, 0.2, 1)
    assert.is_true(loss < fall / 10)
    assert_near(select(2, progress("bfloat16", by_optimizer, 0.2, 1)), loss)
    assert_near(select(2, progress("float16", by_scaler, 0.2, 1)), loss)
  end)

  it("loses most of its small updates without master weights", function()
    local fall = progress("float32", by_optimizer, 1e-4, 1)
    for _, half in ipairs(HALVES) do
      assert_near(progress(half, by_optimizer, 1e-4, 1), fall)
      assert.is_true(progress(half, without_masters, 1e-4, 1) < fall / 5)
    end
  end)

  it("loses its small gradients in float16 without a scaler", function()
    assert_near(progress("float16", by_scaler, 0.2, 2 ^ -22), (progress("float32", by_optimizer, 0.2, 2 ^ -22)))
    assert.are.equal(0, (progress("float16", by_optimizer, 0.2, 2 ^ -22)))
  end)

  it("takes and skips the same steps with and without lg.jit", function()
    local function run(wrap)
      local scaler
      local _, loss = progress("float16", function(model, lr)
        local update
        update, scaler = by_scaler(model, lr, { init_scale = 2 ^ 24, growth_interval = 20 })
        return update
      end, 0.2, 1, wrap)
      return loss, scaler:state_dict()
    end
    local loss, kept = run(recorded.WAYS[1].wrap)
    local jitted_loss, jitted_kept = run(lg.jit)
    close(loss, jitted_loss, 1e-4)
    assert.are.equal(bytes_of(kept), bytes_of(jitted_kept))
    assert.is_true(kept.scale < 2 ^ 24)
  end)
end)
