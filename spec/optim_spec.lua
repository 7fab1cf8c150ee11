-- Optimizers, schedules and clipping against PyTorch's, and what the optimizers have in common.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local recorded = require("spec.support.recorded")

local nn, optim, same, raises, wave = lg.nn, lg.optim, expect.same, expect.raises, recorded.wave

local GRADIENTS = { 0.5, -2, 0.01, 3, -0.7 }

local function leaf(value)
  return lg.tensor({ value }, { dtype = "float64", device = "interp", requires_grad = true })
end

local function step_with(opt, parameter, gradient)
  opt:zero_grad()
  lg.sum(parameter * gradient):backward()
  opt:step()
end

local function after_steps(make, opts)
  local w = leaf(1)
  local opt = make({ w }, opts)
  for _, gradient in ipairs(GRADIENTS) do
    step_with(opt, w, gradient)
  end
  return w
end

local SHAPES = { { 2, 3 }, { 4, 2 }, { 1, 3 } }

local function weights_on(device)
  return lists.map(SHAPES, function(shape, i)
    return nn.parameter(wave(i, shape, device) * (i < 3 and 1 or 0))
  end)
end

local function take_step(opt)
  opt:step()
end

-- The third weight sits out the second step, and the rate is halved before the fourth.
local function train(opt, weights, first, last, step_fn)
  for step = first, last do
    for i, w in ipairs(weights) do
      w.grad = (step ~= 2 or i ~= 3) and wave(10 * step + i, w.shape, w.device) or nil
    end
    opt.lr = step == 4 and 0.05 or opt.lr
    step_fn(opt)
  end
  return weights
end

local function bytes_of(tensors)
  return table.concat(lists.map(tensors, lg.bytes))
end

for _, way in ipairs(recorded.WAYS) do
  describe("as in PyTorch or the paper, " .. way.name .. ",", function()
    for i, case in ipairs(recorded.cases("optimizers")) do
      it(("five steps of %s (case %d)"):format(case.name, i), function()
        local weights = weights_on(way.device)
        train(optim[case.name](weights, case.opts), weights, 1, 5, way.wrap(take_step))
        expect.close(weights, case.weights, 1e-6)
      end)
    end

    for _, case in ipairs(recorded.cases("clipping")) do
      it(("clipping the %s-norm to %s"):format(case.norm_type, case.max), function()
        local weights, clip = weights_on(way.device), way.wrap(optim.clip_grad_norm)
        for _ = 1, 2 do
          for i, w in ipairs(weights) do
            w.grad = wave(i, w.shape, w.device)
          end
          expect.close(clip(weights, case.max, { norm_type = case.norm_type }), case.norm, 1e-6)
          expect.close({ weights[1].grad, weights[2].grad, weights[3].grad }, case.grads, 1e-6)
        end
      end)
    end
  end)

  describe("a run that is resumed from state dicts, " .. way.name .. ",", function()
    for i, case in ipairs(recorded.cases("optimizers")) do
      it(("is the same bit for bit with %s (case %d)"):format(case.name, i), function()
        local make, step = optim[case.name], way.wrap(take_step)
        local weights, resumed = weights_on("interp"), weights_on("interp")
        local opt, later = make(weights, case.opts), make(resumed, case.opts)
        train(opt, weights, 1, 8, step)
        train(later, resumed, 1, 1, step) -- so that the load has a recording to get past
        local saved_weights, saved = nn.state_dict(weights), opt:state_dict()
        train(opt, weights, 9, 13, step)
        nn.load_state_dict(resumed, saved_weights)
        later:load_state_dict(saved)
        assert.are.equal(bytes_of(weights), bytes_of(train(later, resumed, 9, 13, step)))
      end)
    end
  end)
end

describe("a step over 60 parameters", function()
  local function kernels_of(name, opts, wrap)
    local weights = lists.map(lists.range(1, 60), function(i)
      return nn.parameter(lg.rand({ 2, i + 1 }, { device = "interp" }))
    end)
    local opt, step = optim[name](weights, opts), wrap(take_step)
    for _, w in ipairs(weights) do
      w.grad = w:rand_like():realize()
    end
    step(opt)
    return expect.kernels_in(function()
      step(opt)
    end)
  end

  for _, way in ipairs(recorded.WAYS) do
    it("launches a handful of kernels " .. way.name, function()
      for _, name in ipairs({ "SGD", "Adam", "AdamW", "RMSprop" }) do
        for _, opts in ipairs({ {}, { weight_decay = 0.1, momentum = not name:find("Adam") and 0.9 or nil } }) do
          local count = kernels_of(name, opts, way.wrap)
          assert.is_true(count <= 4, ("%s launched %d"):format(name, count))
        end
      end
    end)
  end
end)

describe("a long run without lg.jit, whose steps the optimizer replays,", function()
  it("follows Adam's formula whichever parameters have gradients", function()
    local weights = lists.map(lists.range(1, 5), leaf)
    local opt, plain = optim.Adam(weights), {}
    for i = 1, 5 do
      plain[i] = { w = i, mean = 0, square = 0, steps = 0 }
    end
    for step = 1, 64 do
      local rate, before = 1 / step, weights[1] * 1
      opt.lr = rate
      for i, p in ipairs(plain) do
        local g = bit.band(step, 2 ^ (i - 1)) > 0 and math.sin(step + i) or nil
        weights[i].grad = g and leaf(g):detach()
        if g then
          p.mean, p.square, p.steps = 0.9 * p.mean + 0.1 * g, 0.999 * p.square + 0.001 * g * g, p.steps + 1
          p.last = p.w
          p.w = p.w - rate * p.mean / (1 - 0.9 ^ p.steps) / (math.sqrt(p.square / (1 - 0.999 ^ p.steps)) + 1e-8)
        end
      end
      opt:step()
      expect.close(before, step % 2 == 1 and plain[1].last or plain[1].w, 1e-12)
    end
    for i, p in ipairs(plain) do
      expect.close(weights[i], p.w, 1e-12)
    end
  end)

  it("rounds LAMB's norms alike, whatever the process has compiled before", function()
    local function trained()
      local w = nn.parameter(wave(1, { 37, 29 }, DEVICE))
      return bytes_of(train(optim.LAMB({ w }, { lr = 0.1 }), { w }, 1, 12, take_step))
    end
    assert.is_true(trained() == trained())
  end)

  it("sees a parameter frozen and thawed", function()
    local w = leaf(0)
    local opt = optim.SGD({ w }, { lr = 1 })
    w.grad = leaf(1):detach()
    for step = 1, 30 do
      w.requires_grad = step < 15 or step > 20
      opt:step()
    end
    same(w, { -24 })
  end)
end)

describe("an optimizer", function()
  it("steps a tied weight once, and a frozen one never", function()
    local w, frozen = leaf(1), leaf(1)
    local opt = optim.SGD({ encoder = { weight = w }, decoder = { weight = w }, frozen }, { lr = 0.1 })
    lg.sum(2 * w + 3 * w + frozen):backward()
    frozen.requires_grad = false
    opt:step()
    same({ w, frozen }, { { 0.5 }, { 1 } })
  end)

  it("counts for each parameter only the steps in which it had a gradient, jitted or not", function()
    for _, step in ipairs({ step_with, lg.jit(step_with) }) do
      local w, other = leaf(1), leaf(1)
      local opt = optim.Adam({ w, other }, { lr = 0.1 })
      for _, gradient in ipairs(GRADIENTS) do
        step(opt, w, leaf(gradient):detach())
        step(opt, other, leaf(1):detach())
      end
      expect.close(w, after_steps(optim.Adam, { lr = 0.1 }), 1e-12)
    end
  end)

  it("gives each group its own rate and decay", function()
    local a, b, c = leaf(1), leaf(1), leaf(1)
    local groups = { { params = a, lr_scale = 0.1 }, { params = { b }, weight_decay = 0 }, c }
    local opt = optim.SGD(groups, { lr = 1, weight_decay = 0.5 })
    step_with(opt, a + b + c, 1)
    same({ a, b, c }, { { 0.85 }, { 0 }, { -0.5 } })
    raises(function()
      optim.SGD({ { params = a }, { params = a } })
    end, "group 1 and group 2")
  end)

  it("accumulates the gradients of small batches into the step of a large one, jitted or not", function()
    for _, way in ipairs(recorded.WAYS) do
      local x, whole, parts = wave(1, { 4, 3 }, "interp"), nn.Linear(3, 2):to("interp"), nn.Linear(3, 2):to("interp")
      nn.load_state_dict(parts, nn.state_dict(whole))
      local accumulate = way.wrap(function(model, batch)
        lg.sum(model(batch):square()):backward()
      end)
      for model, batches in pairs({ [whole] = { x }, [parts] = x:split(1) }) do
        local opt = optim.SGD(model, { lr = 0.1, momentum = 0.9 })
        for _ = 1, 3 do
          for _, batch in ipairs(batches) do
            accumulate(model, batch)
          end
          opt:step()
          opt:zero_grad()
        end
      end
      expect.close(nn.parameters(parts), nn.parameters(whole), 1e-5)
    end
  end)

  it("refuses to step parameters that the model has since replaced", function()
    local model = nn.Linear(1, 1)
    local opt = optim.SGD(model)
    model:to("interp")
    raises(function()
      opt:step()
    end, "optim_spec.lua:", "step:", "make the optimizer after")
  end)

  it("refuses bad settings", function()
    raises(function()
      optim.Adam({ lg.ones(1) })
    end, "Adam:", "no parameters")
    raises(function()
      optim.Adam({ leaf(1) }, { betas = { 0.9, 1 } })
    end, "betas", "less than 1")
    raises(function()
      optim.Adam({ leaf(1) }).lr = -1
    end, "lr:", "-1")
    raises(function()
      optim.Adam({ leaf(1) }).rate = 1
    end, '"rate"')
    raises(function()
      optim.Adam({ leaf(1) }).lr = lg.ones(2)
    end, "lr:", "{2}")
    raises(function()
      optim.Muon(nn.Linear(2, 2))
    end, "Muon:", "only matrices", "{2}")
    raises(function()
      optim.SGD({ { params = leaf(1), lr = 0.1 } })
    end, '"lr"', "lr_scale")
    raises(function()
      optim.SGD({ params = { leaf(1) }, lr = 0.1 })
    end, '"lr"', "lr_scale")
    raises(function()
      optim.SGD({ leaf(1) }).load_state_dict({})
    end, "colon")
  end)
end)

describe("a schedule", function()
  for _, case in ipairs(recorded.cases("schedules")) do
    it("is PyTorch's: " .. case.schedule, function()
      expect.close(lists.map(lists.range(1, 10), recorded.evaluate(case.schedule)), case.rates, 1e-6)
    end)
  end

  it("warms up to the peak, and stays at the final rate", function()
    local rate = optim.cosine(3, 6, { warmup = 2, final = 1 })
    same({ rate(1), rate(2), rate(3), rate(5), rate(7), rate(99) }, { 1.5, 3, 3, 2, 1, 1 })
  end)
end)
