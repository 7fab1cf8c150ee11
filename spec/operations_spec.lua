-- Results and gradients against PyTorch's, from the cases in `spec/pytorch/operations/`. All are interpreted. To save
-- compile time only two dtypes of the edges are compiled, unless LUAGRAD_SPEC_ROUNDS asks for a long run.

local DEVICE = require("spec.support.device")
local cases = require("spec.support.pytorch_cases")
local expect = require("spec.support.expect")
local lg = require("luagrad")

local IS_LONG_RUN = (tonumber(os.getenv("LUAGRAD_SPEC_ROUNDS")) or 1) > 1

local function assert_agrees(case, found)
  assert.are.equal("", table.concat(cases.differences(case, found), "\n"), case.name)
end

local function evaluate_all(list)
  local found = {}
  for i, case in ipairs(list) do
    found[i] = cases.evaluate(case, 1)
  end
  return found
end

-- All the results share one compile.
local function realized_together(list)
  local found, all = evaluate_all(list), {}
  for _, tensors in ipairs(found) do
    for _, t in ipairs(tensors) do
      all[#all + 1] = t
    end
  end
  expect.compiled(lg.realize, unpack(all))
  return found
end

-- A factorization realizes each of its steps, except in a recording.
local function recorded_together(list)
  return lg.jit(function()
    return evaluate_all(list)
  end)()
end

local function describe_cases(name, compile, compiled_dtypes)
  describe(("of the %s cases, PyTorch agrees"):format(name), function()
    local chosen = {}
    for _, case in ipairs(cases.read(("spec/pytorch/operations/%s.txt"):format(name))) do
      chosen[#chosen + 1] = (IS_LONG_RUN or not compiled_dtypes or compiled_dtypes[case.awkward]) and case or nil
      it("on " .. case.name, function()
        finally(function()
          lg.configure({ device = DEVICE })
        end)
        lg.configure({ device = "interp" })
        assert_agrees(case, cases.evaluate(case, 2))
      end)
    end

    it("when they are compiled #kernels", function()
      for i, found in ipairs(compile(chosen)) do
        assert_agrees(chosen[i], found)
      end
    end)
  end)
end

describe_cases("typical", realized_together)
describe_cases("linalg", recorded_together)
describe_cases("edges", realized_together, { float32 = true, int64 = true })
