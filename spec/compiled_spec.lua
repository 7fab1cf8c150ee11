-- Compiled kernels against the interpreter, on seeded random programs and on every dtype. The results of a test are
-- realized together, so that they cost one compile. LUAGRAD_SPEC_ROUNDS=n runs n times as many programs.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local programs = require("spec.support.programs")

local ROUNDS = tonumber(os.getenv("LUAGRAD_SPEC_ROUNDS")) or 1

-- `build(case, device)` returns a list of results and a description.
local function compare(cases, build, tolerance)
  local found, all = {}, {}
  for i, case in ipairs(cases) do
    found[i] = build(case, DEVICE)
    for _, result in ipairs(found[i]) do
      all[#all + 1] = result
    end
  end
  expect.compiled(lg.realize, unpack(all))
  for i, case in ipairs(cases) do
    local wanted, description = build(case, "interp")
    for j, result in ipairs(found[i]) do
      expect.close(result, wanted[j], tolerance, ("result %d of %s (%s)"):format(j, case, description))
    end
  end
end

describe("compiled kernels agree with the interpreter #kernels", function()
  for _, family in ipairs({
    { "chain", 120 },
    { "matmul", 12 },
    { "conv", 12 },
    { "large_conv", 8 },
    { "transposes", 10 },
  }) do
    local name, count = unpack(family)
    for round = 1, ROUNDS do
      it(("on random programs of the kind %s, round %d"):format(name, round), function()
        compare(lg.range((round - 1) * count + 1, round * count):totable(), programs[name], 1e-5)
      end)
    end
  end

  it("on results that are stored past the caches", function()
    local ROWS, COLUMNS = 2080, 2064
    local function results(rows, device)
      local column = (lg.range(1, ROWS, { device = device }):index_select(1, rows:to(device)) % 97):cast("float32")
      local row = (lg.range(1, COLUMNS, { device = device }) % 89):cast("float32")
      local a, b = lg.stack({ column, column * 0 + 1 }, 2):realize(), lg.stack({ row, -row }):realize()
      local turned = (row:unsqueeze(2) - column):realize()
      return { a:matmul(b), column:unsqueeze(2) + row, turned:t() * 2 }
    end
    local some = lg.tensor({ 1, 2, 17, 1000, ROWS - 1, ROWS }, { dtype = "int64", device = DEVICE })
    local found = results(lg.range(1, ROWS), DEVICE)
    expect.compiled(lg.realize, unpack(found))
    for i, wanted in ipairs(results(some, "interp")) do
      expect.close(found[i]:index_select(1, some), wanted, 0)
    end
  end)

  it("on integers of every width", function()
    compare({ "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64" }, function(dtype, device)
      local a = (lg.range(-18, 18, { device = device }) * 37):cast(dtype):realize()
      local b = (lg.range(1, 37, { device = device }) % 7 * 2 - 5):cast(dtype):realize()
      local bits = a:bitwise_xor(b):bitwise_right_shift(2):bitwise_not()
      return { lg.stack({ a * b - a, a:idiv(b), a % b, a:maximum(b), bits, a:lt(b):where(a, b) }), a:sum() }, "integers"
    end, 0)
  end)

  it("on the rounding of half floats", function()
    compare({ "float16", "bfloat16" }, function(dtype, device)
      local x = lg.tensor(
        { 0, 1e-8, 6e-8, 3e-5, 0.1, 1.0009765, 2049, 65504, 65520, 1e30, 1 / 0, 0 / 0 },
        { device = device }
      )
      local half = lg.cat({ x, -x }):cast(dtype)
      return { half, half * half, half:cast("float32") }, "halves"
    end, 0)
  end)

  it("on functions of awkward values", function()
    local names = "sqrt exp exp2 expm1 log log2 log1p sin cos atan tanh asinh erf sigmoid floor ceil round trunc relu"
    compare({ "float32", "float64" }, function(dtype, device)
      local values = { 0, 1e-30, 1e-4, 0.3, 0.5, 1, 1.5, 2.5, 9, 20, 80, 200, 1e4, 1e9, 1 / 0, 0 / 0 }
      local x, results = lg.tensor(values, { dtype = dtype, device = device }), {}
      for name in names:gmatch("%S+") do
        -- Large results would hide the errors of small ones, so they are compared by their logarithms.
        results[#results + 1] = lg[name](lg.cat({ x, -x })):asinh()
      end
      return results, names
    end, 1e-6)
  end)
end)
