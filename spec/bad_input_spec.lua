-- Each kind of bad input or surroundings gives an error that `pcall` catches and that names the cause, or else a
-- fallback that works. Either way the library works afterwards.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local T, raises = lg.tensor, expect.raises

describe("an error", function()
  it("gives the user's line, then the operation that the user called", function()
    local line = debug.getinfo(1, "l").currentline + 2
    local message = raises(function()
      lg.ones(2):lerp(lg.ones(3), 0.5)
    end)
    assert.are.equal(("spec/bad_input_spec.lua:%d: lerp: shapes {2} and {3} do not broadcast"):format(line), message)
  end)

  it("keeps the operation when a tail call has taken the line", function()
    raises(function()
      return lg.ones(2, 3):matmul(lg.ones(4, 5))
    end, "expect.lua:", "matmul: inner sizes differ")
  end)

  it("for shapes that do not match gives both", function()
    raises(function()
      return lg.ones(2, 3) + lg.ones(4)
    end, "add:", "{2, 3}", "{4}")
    raises(function()
      lg.ones(2, 3):reshape(4, -1)
    end, "reshape:", "{2, 3}", "{4, -1}")
    raises(function()
      lg.cat({ lg.ones(2, 3), lg.ones(2, 4) })
    end, "cat:", "{2, 3}", "{2, 4}")
    raises(function()
      lg.ones(1, 3, 8, 8):conv2d(lg.ones(4, 2, 3, 3))
    end, "conv2d:", "{1, 3, 8, 8}", "{4, 2, 3, 3}")
    raises(function()
      lg.ones(1, 1, 2, 2):conv2d(lg.ones(1, 1, 3, 3))
    end, "larger", "{1, 1, 2, 2}")
    raises(function()
      lg.ones(4, 1):mse_loss(lg.ones(4))
    end, "mse_loss:", "{4, 1}", "{4}")
    raises(function()
      lg.ones(4, 3):cross_entropy({ 1, 2 })
    end, "cross_entropy:", "{4, 3}", "{2}")
  end)

  it("for a position out of range gives it and the range", function()
    local x = T({ 5, 6, 7 })
    raises(function()
      return x[0]
    end, "position 0", "1..3")
    raises(function()
      return x[4]
    end, "position 4", "1..3")
    raises(function()
      return x[{ { 2, 5 } }]
    end, "position 5", "1..3")
    raises(function()
      x:sum(2)
    end, "dim 2", "1..1")
    raises(function()
      x[lg.range(2, 9, 7)]:totable()
    end, "position 9", "1..3")
    raises(function()
      x[T({ 1.5 })]:totable()
    end, "1.5", "whole")
    raises(function()
      x[T({ -1 })] = 0
    end, "-1", "1..3")
    raises(function()
      lg.zeros(1, 3):cross_entropy(lg.range(0, 0)):item()
    end, "label 0 is outside 1..3", "add 1")
    expect.same(x, { 5, 6, 7 })
  end)

  it("for an unknown option suggests the nearest", function()
    raises(function()
      lg.ones(2):sum(1, { keepdims = true })
    end, 'sum: unknown option "keepdims"', 'mean "keepdim"')
    raises(function()
      lg.zeros({ 2 }, { dtpye = "int32" })
    end, 'mean "dtype"')
    raises(function()
      lg.configure({ thread = 1 })
    end, 'mean "threads"')
    raises(function()
      lg.zeros({ 2 }, { dtype = "float" })
    end, '"float32"', 'not "float"')
    raises(function()
      lg.configure({ beam = -1 })
    end, "beam", "0 to 64")
  end)

  it("for an absurd size comes at once", function()
    for _, size in ipairs({ 2.5, -1, 0 / 0, 1 / 0, "2" }) do
      raises(function()
        lg.zeros(size)
      end, "zeros: a size must be", tostring(size))
    end
    raises(function()
      lg.rand(2 ^ 31, 2 ^ 31, 2 ^ 31)
    end, "too large")
    raises(function()
      lg.zeros(lg.ones(17):totable())
    end, "17 dims")
  end)

  it("for exhausted memory says so", function()
    raises(function()
      lg.rand(2 ^ 45):realize()
    end, "realize:", "memory")
    raises(function()
      lg.rand(2 ^ 42):bytes()
    end, "memory")
  end)

  it("for any one spoiled argument of any public function is clear, and at the caller's line", function()
    local command = "LUAGRAD_DEVICE=interp timeout 600 %s spec/support/sweep.lua 2>/dev/null"
    local output, status = system.run(command:format(system.LUAGRAD))
    assert.are.equal(0, status, output)
    assert.is_true(tonumber((assert(output:match("^(%d+) calls\n$"), output))) > 20000)
  end)
end)

describe("trouble with the compiler or the cache", function()
  local scratch = system.scratch()

  -- Prints the outcome of compiling a kernel, then of the same work after the settings in `remedy`.
  local function attempt(environment, remedy)
    local code = [[
      local function work() return (lg.range(1, 4) * 2):sum():item() end
      print(pcall(work))
      lg.configure(%s)
      print("afterwards", work())
    ]]
    local prefix = ("export LUAGRAD_EAGER_COMPILE=1 LUAGRAD_CACHE_DIR=%s/cache; %s"):format(scratch(), environment)
    local output, status = system.run_lua(code:format(remedy or "{}"), prefix)
    assert.are.equal(0, status, output)
    assert.matches("afterwards\t20\n$", output)
    return output
  end

  it("falls back to the interpreter, with one warning, when there is no compiler", function()
    assert.matches("^[^\n]*no C compiler[^\n]*\ntrue\t20\nafterwards", attempt("LUAGRAD_CC= PATH=" .. scratch()))
  end)

  it("names a chosen compiler that is missing", function()
    assert.matches("^false\t.*no%-such%-cc", attempt("LUAGRAD_CC=no-such-cc", '{ cc = "" }'))
  end)

  it("quotes a compiler that fails", function()
    system.write(scratch("cc"), "#!/bin/sh\necho 'internal compiler error' >&2\nexit 1\n")
    system.run("chmod +x " .. scratch("cc"))
    assert.matches("^false\t.*internal compiler error", attempt("LUAGRAD_CC=" .. scratch("cc"), '{ cc = "" }'))
  end)

  it("does without a cache folder that cannot be written", function()
    system.write(scratch("cache"), "a file in the way, which stops even root")
    assert.matches("^[^\n]*warning[^\n]*cache[^\n]*\ntrue\t20\nafterwards", attempt(""))
  end)

  it("says so when no file can grow, as on a full disk", function()
    local output = attempt("trap '' XFSZ; ulimit -f 0;", '{ device = "interp" }')
    assert.matches("false\t.*cannot write kernels", output)
  end)
end)

-- AddressSanitizer cannot start under a limit on address space.
describe("memory that garbage holds #unsanitized", function()
  it("is collected before an allocation is given up on", function()
    local output = system.run_lua(
      [[
      collectgarbage("stop")
      for _ = 1, 12 do lg.ones(2 ^ 24):add(1):realize() end
      print(collectgarbage("isrunning"))
    ]],
      "ulimit -v 500000; LUAGRAD_DEVICE=interp"
    )
    assert.are.equal("false\n", output)
  end)

  it("is too if compiled code keeps it through a closure", function()
    local output = system.run_lua(
      [[
      local function heat(held)
        local function count() return #held end
        for _ = 1, 1000 do count() end
      end
      heat({ lg.ones(2 ^ 26):realize() })
      print(lg.zeros(2 ^ 26):realize()[1]:item())
    ]],
      "ulimit -v 500000; LUAGRAD_DEVICE=interp"
    )
    assert.are.equal("0\n", output)
  end)
end)
