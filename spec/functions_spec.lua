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
