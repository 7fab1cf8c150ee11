-- Runs the conformance suite on each device that needs no GPU, or else on the one that LUAGRAD_DEVICE names.

local system = require("spec.support.system")

local CHOSEN = os.getenv("LUAGRAD_DEVICE")

-- It reports on stderr, so any output besides the count is a fault. Optimized code has reads that are never used.
local OCLGRIND = "LUAGRAD_DEVICE=cl OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so LUAGRAD_GUARD=0"
  .. " OCLGRIND_DATA_RACES=1 OCLGRIND_UNINITIALIZED=1 OCLGRIND_CHECK_API=1"
  .. " OCLGRIND_MAX_ERRORS=3 OCLGRIND_BUILD_OPTIONS=-cl-opt-disable"

local function passes(title, variables, words)
  it(title, function()
    local output = system.run(("%s %s spec/conformance/run.lua %s"):format(variables, system.LUAGRAD, words or ""))
    assert.is_truthy(output:find("^[%w:]+: %d+ passed, 0 failed\n$"), output)
  end)
end

describe("the conformance suite passes", function()
  if CHOSEN then
    return passes("on " .. CHOSEN, "")
  end
  passes("on cpu #kernels", "LUAGRAD_DEVICE=cpu")
  passes("on interp", "LUAGRAD_DEVICE=interp")
  passes("on cl #unsanitized", "LUAGRAD_DEVICE=cl")
  passes("on cl as a GPU without float64 #unsanitized", "LUAGRAD_DEVICE=cl LUAGRAD_CL_AS=gpu,no-float64")
  passes("under Oclgrind #unsanitized", OCLGRIND .. " OCLGRIND_COMPUTE_UNITS=4", "kernels:")
  passes(
    "under Oclgrind with small limits #unsanitized",
    OCLGRIND .. " OCLGRIND_MAX_WGSIZE=16 OCLGRIND_LOCAL_MEM_SIZE=1024",
    "kernels:"
  )
end)
