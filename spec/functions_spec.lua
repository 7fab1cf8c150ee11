local lg = require("luagrad")
local system = require("spec.support.system")

describe("the float32 functions are within their bound", function()
  for _, device in ipairs({ "cpu #kernels", "cl #unsanitized" }) do
    it("on " .. device, function()
      local output, status =
        system.run(("LUAGRAD_DEVICE=%s %s spec/support/accuracy.lua"):format(device:match("%a+"), system.LUAGRAD))
      assert.are.equal(0, status, output)
    end)
  end
end)

describe("a float32 function #kernels", function()
  it("has the same bits for one element as in a vector", function()
    local names =
      "exp exp2 expm1 log log2 log1p sigmoid erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    local all = lg.jit(function(x, y)
      local results = { x:pow(y), x:atan2(y), x:maximum(y), x:cast("float16"):cast("float32") }
      for name in names:gmatch("%S+") do
        results[#results + 1] = x[name](x)
      end
      return results
    end)
    local function bits(t)
      return t:item() ~= t:item() and "NaN" or t:bytes()
    end
    lg.seed(1)
    local x, y = lg.cat({ lg.randn(24), lg.randn(8) * 60, lg.randn(8) * 1e5, lg.randn(3) * 1e-39 }), lg.randn(43)
    local together = all(x, y)
    for i = 1, #x do
      for j, alone in ipairs(all(x:narrow(1, i, 1):clone(), y:narrow(1, i, 1):clone())) do
        assert.are.equal(bits(together[j][i]), bits(alone), ("result %d of %.9g"):format(j, x[i]:item()))
      end
    end
  end)
end)
