-- Making, asking, reading and printing tensors, and the dtypes that operations give.

local expect = require("spec.support.expect")
local ffi = require("ffi")
local lg = require("luagrad")

local T, same, raises = lg.tensor, expect.same, expect.raises

local DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"

local function of(dtype, data)
  return T(data or { 1 }, { dtype = dtype })
end

describe("a tensor", function()
  it("tells its shape, dtype and device", function()
    local t = lg.zeros({ 2, 3 }, { dtype = "int16", device = "interp" })
    same({ t.shape, t.ndim, t.dtype, t.device, #t, t:size(-1), t:numel() }, { { 2, 3 }, 2, "int16", "interp", 2, 3, 6 })
    same({ T(5).shape, T({}).shape, T({ {}, {} }).shape, T(true).dtype }, { {}, { 0 }, { 2, 0 }, "bool" })
  end)

  it("carries every dtype through lists and bytes", function()
    for dtype in DTYPES:gmatch("%S+") do
      local t, want = of(dtype, { { 0, 1 }, { 1, 0 } }), { { 0, 1 }, { 1, 0 } }
      want = dtype == "bool" and { { false, true }, { true, false } } or want
      assert.are.same(want, t:totable(), dtype)
      assert.are.same(want, lg.from_string(t:bytes(), { 2, 2 }, { dtype = dtype }):totable(), dtype)
    end
  end)

  it("is bool only if all its data is", function()
    same({ T({ true, false }).dtype, T({ true, 2 }) }, { "bool", { 1, 2 } })
  end)

  it("keeps all 64 bits of an integer", function()
    local t = of("int64", { ffi.new("int64_t", 2 ^ 62) + 1 })
    assert.matches("4611686018427387906", tostring(t + 1))
  end)

  it("reads a NaN of any bit pattern", function()
    local value = lg.from_string(("\255"):rep(8), {}, { dtype = "float64" }):item()
    assert.is_true(type(value) == "number" and value ~= value)
  end)

  it("lists such NaNs among other numbers, also once the loop is compiled", function()
    for dtype, width in pairs({ float32 = 4, float64 = 8 }) do
      local is_nan = lg.range(1, 600):square():remainder(7):gt(1)
      local odd = lg.from_string(("\255"):rep(width), {}, { dtype = dtype })
      local mixed, wanted = is_nan:where(odd, 1):reshape(20, 30), is_nan:reshape(20, 30):totable()
      require("jit").flush()
      for i, row in ipairs(mixed:totable()) do
        for j = 1, 30 do
          assert(wanted[i][j] and row[j] ~= row[j] or not wanted[i][j] and row[j] == 1, dtype)
        end
      end
    end
  end)

  it("refuses data that is ragged, cyclic, of the wrong type or out of range", function()
    local cyclic = {}
    cyclic[1] = cyclic
    raises(function()
      return T({ { 1, 2 }, { 3 } })
    end, "ragged")
    raises(function()
      return T({ 1, { 2 } })
    end, "ragged")
    raises(function()
      return T(cyclic)
    end, "nested")
    raises(function()
      return T({ "1" })
    end, 'must be a number, not "1"')
    raises(function()
      return T({ T(1) })
    end, "lg.stack")
    raises(function()
      return of("uint8", { 256 })
    end, "256", "uint8")
    raises(function()
      return lg.from_string("abc", { 1 })
    end, "4 bytes", "3")
  end)

  it("compares as one boolean only when it has one element", function()
    local x = T({ 1.5, 5, 2 })
    assert.is_true(x[2] == 5 and x[1] < 2 and 2 <= x[3] and x:argmax() == x[3])
    assert.is_true(x ~= nil and x ~= "x" and x ~= {})
    raises(function()
      return x < 2
    end, ":lt", "{3}")
    raises(function()
      return x == x
    end, ":eq")
    raises(function()
      return x:item()
    end, "{3}")
  end)

  it("cannot be used once freed, nor can its views", function()
    local t = lg.rand(1000):realize()
    local view, held = t[1], lg.stats().bytes
    t:free()
    assert.is_true(lg.stats().bytes <= held - 4000)
    raises(function()
      return t + 1
    end, "free")
    raises(function()
      return view:item()
    end, "free")
  end)

  it("moves between devices only when told to", function()
    local here, there = T({ 1 }, { device = "cpu" }), T({ 2 }, { device = "interp" })
    raises(function()
      return here + there
    end, "cpu", "interp")
    same(here:to("interp") + there, { 3 })
  end)

  it("refuses a range that its dtype cannot hold", function()
    same(lg.range(250, 256, 5, { dtype = "uint8" }), { 250, 255 })
    for _, spaced in ipairs({ lg.range, lg.linspace }) do
      raises(function()
        spaced(0, 300, 4, { dtype = "uint8" })
      end, "300 does not fit in uint8")
    end
  end)

  it("gives its slices to ipairs", function()
    local rows = {}
    for i, row in ipairs(lg.eye(2, 3)) do
      rows[i] = row
    end
    same(rows, { { 1, 0, 0 }, { 0, 1, 0 } })
  end)

  it("answers a habit from PyTorch with the spelling here", function()
    local t = lg.ones(2, 2)
    for key, advice in pairs({ T = ":t()", view = ":reshape", long = '"int64"', add_ = "t:assign(t:add(...))" }) do
      raises(function()
        return t[key]
      end, advice)
    end
    raises(function()
      return "loss " .. t
    end, ":item()")
    assert.is_nil(t.anything_else)
  end)

  it("compares whole with equal and allclose", function()
    local t = T({ 1, 1 / 0, 0 / 0 })
    same(
      { t:equal(t), t[{ { 1, 2 } }]:equal(T({ 1, 1 / 0 })), lg.ones(2):equal(lg.ones(1, 2)) },
      { false, true, false }
    )
    same({ t:allclose(t), t:allclose(t + 1e-6, { equal_nan = true }), T({}):allclose(1) }, { false, true, true })
  end)

  it("keeps its value as an operand while a later operand's waiting work is run", function()
    local x = T({ { 1, 2 }, { 3, 4 } })
    local waiting = x[2]:clone()
    same(x + 1, { { 2, 3 }, { 4, 5 } })
    same(lg.stack({ x[2]:clone(), waiting, x[1] }), { { 3, 4 }, { 3, 4 }, { 1, 2 } })
  end)

  it("has each method as a function too", function()
    same({ lg.relu(T({ -1, 2 })), lg.sum(T({ 1, 2 })) }, { { 0, 2 }, 3 })
    raises(function()
      return lg.relu({ 1 })
    end, "relu: expected a tensor, not a table")
  end)
end)

describe("printing", function()
  it("aligns the values, then gives the dtype, shape and device", function()
    local opts = { device = "interp" }
    assert.are.equal(
      "{{  1.50, -20.00},\n {  0.25,   3.00}}\nfloat32 {2, 2} on interp",
      tostring(T({ { 1.5, -20 }, { 0.25, 3 } }, opts))
    )
    assert.are.equal("{ true, false}  bool {2} on interp", tostring(T({ true, false }, opts)))
    assert.are.equal("1.0000e-07  float32 {} on interp", tostring(T(1e-7, opts)))
    assert.are.equal("{}  float32 {0, 3} on interp", tostring(lg.zeros({ 0, 3 }, opts)))
  end)

  it("elides the middle of a large tensor", function()
    assert.matches("{   1,    2,    3, ..., 1998, 1999, 2000}", tostring(lg.range(1, 2000)), 1, true)
    assert.is_true(#tostring(lg.zeros(2 ^ 20, 2 ^ 20)) < 400)
  end)
end)

describe("promotion", function()
  it("of two tensors is PyTorch's", function()
    for _, row in ipairs({
      { "bool", "uint8", "uint8" },
      { "uint8", "int8", "int16" },
      { "int32", "int64", "int64" },
      { "int64", "float16", "float16" },
      { "float16", "bfloat16", "float32" },
      { "float32", "float64", "float64" },
    }) do
      same({ (of(row[1]) + of(row[2])).dtype, (of(row[2]) * of(row[1])).dtype }, { row[3], row[3] })
    end
  end)

  it("counts a 0-d tensor or a number only by its kind", function()
    same({ (of("float16") * of("float64", 2)).dtype, (of("int8") * of("float64", 2)).dtype }, { "float16", "float64" })
    same(
      { (of("int64") * 2).dtype, (of("int64") * 0.5).dtype, (of("bool") * 2).dtype },
      { "int64", "float32", "int64" }
    )
  end)

  it("never wraps a Lua number", function()
    local image = of("uint8", { 0, 255 })
    same(
      { image - 128, (image + 1).dtype, image:lt(300), image:eq(-1) },
      { { -128, 127 }, "int32", { true, true }, { false, false } }
    )
    assert.are.equal(2 ^ 40, (of("int32") * 2 ^ 40):item())
    expect.close(of("float16", { 60000 }) * 1e-9 * 1e4, { 0.6 }, 1e-3)
  end)

  it("gives floats for quotients, powers and means, and int64 for sums", function()
    local i = of("int16", { 1, 2 })
    same({ (i / i).dtype, (i ^ 2).dtype, i:mean().dtype, i:sum().dtype }, { "float32", "float32", "float32", "int64" })
    same({ i:max().dtype, i:argmax().dtype, i:gt(1):sum().dtype }, { "int16", "int32", "int64" })
  end)

  it("refuses to divide an integer by zero, and leaves floats to give infinity or NaN", function()
    local a, total = lg.range(1, 2), lg.zeros(2)
    local add_remainder = lg.jit(function(b)
      total:assign(total + a % b)
    end)
    for _, divide in ipairs({ a.idiv, a.remainder }) do
      raises(function()
        return divide(a, 0)
      end, "divided by zero")
      raises(function()
        return divide(a, a - 1)
      end, "divided by zero")
    end
    add_remainder(a + 1)
    raises(function()
      add_remainder(a - 1)
    end, "mod: an integer cannot be divided by zero")
    same({ total, T(1):idiv(0), (T(1) % 0):isnan() }, { { 1, 2 }, 1 / 0, true })
  end)

  it("rounds % and idiv down, as Lua does", function()
    for _, dtype in ipairs({ "int32", "float32" }) do
      local a, b = of(dtype, { -7, 7, -7 }), of(dtype, { 2, -2, -2 })
      same({ a % b, a:idiv(b) }, { { 1, -1, -1 }, { -4, -4, 3 } })
    end
  end)
end)

describe("a reduction", function()
  it("takes no dim, one or several, and options with or without them", function()
    local t = lg.range(1, 24):reshape(2, 3, 4)
    same({ t:sum(), t:sum({ 1, -1 }), t:sum({ keepdim = true }) }, { 300, { 68, 100, 132 }, { { { 300 } } } })
    same({ t:max(2, { keepdim = true }).shape, T(3):sum(1) }, { { 2, 1, 4 }, 3 })
    raises(function()
      return t:sum({ 1, -3 })
    end, "dim 1 is given twice")
    raises(function()
      return t:sum({ 1, keepdim = true })
    end, "must be a list", "keepdim")
  end)

  it("of nothing gives the identity, where there is one", function()
    local none = lg.zeros(0, 2)
    same({ none:sum(1), none:prod(), none:any(), none:all(), none:max(2).shape }, { { 0, 0 }, 1, false, true, { 0 } })
    raises(function()
      return none:max(1)
    end, "no elements", "{0, 2}")
  end)

  it("lets NaN win", function()
    local t = T({ 1, 0 / 0, 3, 0 / 0 })
    same(
      { t:max():isnan(), t:min():isnan(), t:argmax(), t:argmin(), t:argsort() },
      { true, true, 2, 2, { 1, 3, 2, 4 } }
    )
  end)
end)

describe("random numbers", function()
  it("have the right range, mean and spread", function()
    lg.seed(1)
    for _, dtype in ipairs({ "float16", "float32", "float64" }) do
      local uniform, normal = lg.rand({ 20000 }, { dtype = dtype }), lg.randn({ 20000 }, { dtype = dtype })
      assert.is_true(uniform:min() >= 0 and uniform:max() < 1)
      expect.close({ uniform:mean(), uniform:var(), normal:mean(), normal:std() }, { 1 / 2, 1 / 12, 0, 1 }, 0.02)
    end
  end)

  it("reach both ends of an integer range", function()
    local t = lg.randint(-2, 3, { 500 })
    same({ t:min(), t:max(), t.dtype }, { -2, 3, "int32" })
  end)

  it("are fixed when they are asked for, not when they are read", function()
    lg.seed(2)
    local first, second = lg.rand(3), lg.rand(3)
    local read_backwards = { second:totable(), first:totable() }
    lg.seed(2)
    assert.are.same({ read_backwards[2], read_backwards[1] }, { lg.rand(3):totable(), lg.rand(3):totable() })
    assert.are_not.same(read_backwards[1], read_backwards[2])
  end)

  it("follow the probabilities of multinomial", function()
    lg.seed(3)
    local weights = T({ 1, 0, 3 })
    expect.close(weights:multinomial(5000, { replacement = true }):one_hot(3):mean(1), { 0.25, 0, 0.75 }, 0.02)
    expect.close(weights:expand(5000, 3):multinomial(1):one_hot(3):mean(1), { 0.25, 0, 0.75 }, 0.02)
    raises(function()
      return weights:multinomial(3)
    end, "2 positive")
    raises(function()
      return T({ 1, -1 }):multinomial(1)
    end, "-1")
  end)
end)
