-- Ctrl-C in the middle of kernels and of the library's own Lua. spec/support/interrupted.lua has the cases.

local system = require("spec.support.system")

local function check(case, device)
  local line = "LUAGRAD_DEVICE=%s timeout -s KILL 60 %s spec/support/interrupted.lua %s"
  assert.are.same({ "right\n", 0 }, { system.run(line:format(device, system.LUAGRAD, case)) })
end

describe("an interrupt", function()
  for _, device in ipairs({ "cpu", "interp" }) do
    it("stops a kernel, a replay and the wait for a job on " .. device, function()
      check("long_kernel", device)
    end)

    it("leaves a product to be computed again on " .. device, function()
      check("matmul", device)
    end)

    it("lets a replay make all of its writes or none on " .. device, function()
      check("replay", device)
    end)
  end

  it("stops a scan between its steps", function()
    check("scan", "interp")
  end)

  it("stops a long loop in the library", function()
    check("long_loop_in_the_library", "interp")
  end)

  it("that is repeated ends a loop that never leaves compiled code", function()
    local line = "%s -e 'while true do end' & for _ in $(seq 600); do sleep 0.1; kill -INT $! || exit 0; done; %s"
    local output, status = system.run(line:format(system.LUAGRAD, "kill -KILL $!; exit 1"))
    assert.are.equal(0, status, output)
  end)

  it("spoils no recording, no_grad block, optimizer's step or handle, wherever it lands", function()
    check("bookkeeping", "interp")
  end)
end)
