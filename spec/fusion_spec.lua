-- How many kernels work takes. The schedule is the same on every device, so these run on `interp`.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local function input(...)
  return lg.rand({ ... }, { device = "interp" }):realize()
end

describe("one kernel computes", function()
  local a, b, bias = input(64, 64), input(64, 64), input(64)
  local images, kernels = input(2, 3, 9, 9), input(64, 3, 3, 3)

  for _, code in ipairs({
    "((a * b + 1):tanh() * a:t()):sum(2)",
    "(a:matmul(b) + bias):relu()",
    "a:softmax()",
    "a:log_softmax()",
    "a:layer_norm({ 64 }, { weight = bias, bias = bias })",
    "a:flip(1):pad({ { 1, 2 } }):t()[{ { 1, -1, step = 2 } }]:exp()",
    "images:conv2d(kernels, { bias = bias, dilation = 2, stride = 2 }):relu()",
    "images:relu():max_pool2d(2)",
  }) do
    it(code, function()
      local result =
        assert(loadstring("local a, b, bias, images, kernels = ... return " .. code))(a, b, bias, images, kernels)
      assert.are.equal(
        1,
        expect.kernels_in(function()
          result:realize()
        end)
      )
    end)
  end

  it("Adam's three writes to a parameter", function()
    local function kernels_for(count)
      local parameters = {}
      for i = 1, count do
        parameters[i] = lg.nn.parameter(input(8, 8 + i)):realize()
      end
      local opt = lg.optim.Adam(parameters)
      for _, parameter in ipairs(parameters) do
        parameter.grad = input(unpack(parameter.shape))
      end
      opt:step()
      return expect.kernels_in(function()
        opt:step()
      end)
    end
    assert.is_true(kernels_for(5) - kernels_for(2) <= 3)
  end)
end)

describe("two kernels compute", function()
  it("a padded convolution, whose input is padded once rather than at every tap", function()
    local result = input(2, 3, 9, 9):conv2d(input(64, 3, 3, 3), { padding = 1 }):relu()
    assert.are.equal(
      2,
      expect.kernels_in(function()
        result:realize()
      end)
    )
  end)
end)

describe("no kernel is needed", function()
  it("to build an expression, or to realize a result again", function()
    local done = (input(8) * 2):realize()
    assert.are.equal(
      0,
      expect.kernels_in(function()
        local _ = done:softmax():matmul(done)
        done:realize()
      end)
    )
  end)
end)

describe("a changing number or offset #kernels", function()
  it("compiles nothing new", function()
    local x, compiles = lg.range(1, 100, { dtype = "float32", device = "cpu" }):realize(), {}
    expect.compiled(function()
      for k = 3, 6 do
        expect.same((x:narrow(1, k, 37) * (k + 0.5)):sum(), (37 * k + 666) * (k + 0.5))
        compiles[k] = lg.stats().compiles
      end
    end)
    assert.are.equal(compiles[3], compiles[6])
  end)
end)

describe("a recording of layers with large activations", function()
  local function gradients(x, up, down)
    up, down = lg.nn.parameter(up), lg.nn.parameter(down)
    local hidden = x:matmul(up)
    local normed = hidden:layer_norm({ 251 }, { weight = up[1], bias = up[2] })
    local found =
      lg.grad((hidden:gelu({ approximate = "tanh" }):matmul(down) * normed:matmul(down)):sum(), { up, down })
    return found[1]:detach(), found[2]:detach()
  end

  it("gives the same gradients for working an activation and a norm out again", function()
    local x, up, down = lg.realize(lg.randn(1100, 9), lg.randn(9, 251), lg.randn(251, 7))
    local got, want =
      { lg.jit(gradients)(x, up, down) }, { gradients(x:cast("float64"), up:cast("float64"), down:cast("float64")) }
    expect.close(got, want, 1e-5)
  end)

  it("keeps only each activation's input", function()
    local output = system.run_lua([[
      lg.configure({ device = "null" })
      local layers = {}
      for i = 1, 20 do
        layers[i] = lg.nn.Sequential({ lg.nn.Linear(8, 1024), lg.silu, lg.nn.Linear(1024, 8) })
      end
      local model = lg.nn.Sequential(layers)
      lg.jit(function(x)
        model(x):sum():backward()
      end)(lg.ones(4096, 8):realize())
      io.write(lg.stats().peak_bytes / (4096 * 1024 * 4))
    ]])
    assert.is_true(tonumber(output) < 24, output)
  end)
end)
