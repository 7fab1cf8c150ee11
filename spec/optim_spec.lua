-- Optimizers against their formulas in plain Lua, and what they have in common.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local optim, same, raises = lg.optim, expect.same, expect.raises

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

describe("five steps", function()
  it("of Adam follow its formula", function()
    local w, m, v = 1, 0, 0
    for t, gradient in ipairs(GRADIENTS) do
      local g = gradient + 0.2 * w
      m, v = 0.8 * m + 0.2 * g, 0.99 * v + 0.01 * g * g
      w = w - 0.1 * (m / (1 - 0.8 ^ t)) / (math.sqrt(v / (1 - 0.99 ^ t)) + 1e-3)
    end
    expect.close(after_steps(optim.Adam, { lr = 0.1, betas = { 0.8, 0.99 }, eps = 1e-3, weight_decay = 0.2 }), w, 1e-12)
  end)

  it("of SGD follow its formula", function()
    for _, opts in ipairs({
      { lr = 0.1, momentum = 0.9, dampening = 0.3 },
      { lr = 0.1, momentum = 0.9, nesterov = true },
    }) do
      local w, buffer = 1, nil
      for _, g in ipairs(GRADIENTS) do
        buffer = buffer and 0.9 * buffer + (1 - (opts.dampening or 0)) * g or g
        w = w - 0.1 * (opts.nesterov and g + 0.9 * buffer or buffer)
      end
      expect.close(after_steps(optim.SGD, opts), w, 1e-12)
    end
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

  it("carries on from its state dict", function()
    local w = leaf(1)
    local opt = optim.Adam({ w }, { lr = 0.1 })
    for _, gradient in ipairs(GRADIENTS) do
      step_with(opt, w, gradient)
      local saved = opt:state_dict()
      opt = optim.Adam({ w })
      opt:load_state_dict(saved)
    end
    expect.close(w, after_steps(optim.Adam, { lr = 0.1 }), 0)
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
  end)
end)

describe("the cosine schedule", function()
  it("starts at the peak, and ends at the final rate", function()
    local rate = optim.cosine(3, 4, { final = 1 })
    same({ rate(1), rate(3), rate(5), rate(99) }, { 3, 2, 1, 1 })
  end)
end)
