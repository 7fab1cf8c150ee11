local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local ffi = require("ffi")
local lg = require("luagrad")

local function borrowed(values, opts)
  local array = ffi.new("float[?]", #values, values)
  opts = opts or {}
  opts.borrow = array
  return lg.from_pointer(array, { #values }, opts), array
end

describe("pointers", function()
  it("carry every dtype in and out", function()
    for dtype in
      ("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"):gmatch("%S+")
    do
      local t = lg.tensor({ { 1, 0, 1 }, { 0, 1, 1 } }):cast(dtype):transpose(1, 2)
      local size = #t:bytes()
      local array = ffi.new("uint64_t[6]")
      t:copy_to(array, size)
      assert.are.equal(t:bytes(), ffi.string(array, size))
      assert.are.equal(t:bytes(), lg.from_pointer(array, { 3, 2 }, { dtype = dtype }):bytes())
      assert.are.equal(t:bytes(), lg.from_pointer(array, { 3, 2 }, { dtype = dtype, borrow = array }):clone():bytes())
      local back = lg.from_dlpack(t:to_dlpack())
      assert.are.same({ t:bytes(), dtype, { 3, 2 } }, { back:bytes(), back.dtype, back.shape })
    end
  end)

  it("are copied at once by default", function()
    local array = ffi.new("uint8_t[2]", 0, 200)
    local t = lg.from_pointer(array, { 2 }, { dtype = "bool" })
    array[0] = 1
    assert.are.equal("\0\1", t:bytes())
  end)

  it("are read as floats by default where they point to floats, bytes or structs", function()
    local points = ffi.new("struct { float x, y; }[1]", { { 1, 2 } })
    for _, pointer in ipairs({ points, points[0], ffi.cast("uint8_t *", points), ffi.cast("void *", points) }) do
      expect.same(lg.from_pointer(pointer, { 2 }), { 1, 2 })
    end
  end)

  it("are checked as far as they can be", function()
    local array = ffi.new("float[4]")
    expect.each_raises({
      { "NULL", lg.from_pointer, ffi.cast("float *", nil), { 1 } },
      { "has 16 bytes, and this needs 20", lg.from_pointer, array, { 5 } },
      { "has 8 bytes", lg.copy_to, lg.ones(3), ffi.new("float[?]", 2), 12 },
      { "struct has 8 bytes", lg.copy_to, lg.ones(3), ffi.new("struct { float x, y; }"), 12 },
      { "holds double, not the default", lg.from_pointer, ffi.new("double[2]"), { 2 } },
      { "holds unsigned short,", lg.from_pointer, ffi.cast("const uint16_t *", array), { 2 } },
      { "holds int64_t,", lg.from_pointer, ffi.new("int64_t[2][2]")[1], { 2 } },
      { ":getFFIPointer()", lg.from_pointer, setmetatable({}, { getFFIPointer = print }), { 1 } },
      { "takes 12 bytes, not 16", lg.copy_to, lg.ones(3), array, 16 },
      { "not aligned", lg.from_pointer, ffi.cast("char *", array) + 1, { 1 }, { borrow = array } },
      { "FFI pointer", lg.from_pointer, "text", { 1 } },
      { "FFI pointer", lg.from_pointer, 12345, { 1 } },
      { "FFI pointer", lg.from_pointer, ffi.new("int64_t", 12345), { 1 } },
      { "FFI pointer", lg.from_pointer, io.stdout, { 1 } },
      { "FFI pointer", lg.from_dlpack, lg.ones(1) },
    })
  end)
end)

describe("borrowed memory", function()
  it("shows the host's changes, in plain calls and in replays", function()
    local t, array = borrowed({ 1, 2 })
    local fast = lg.jit(function()
      return t * 2, t
    end)
    local doubled, same = fast()
    expect.same(t + 1, { 2, 3 })
    array[0] = 10
    expect.same({ t + 1, t[1], (fast()), doubled, same }, { { 11, 3 }, 10, { 20, 4 }, { 2, 4 }, { 1, 2 } })
  end)

  it("is shared by no result, and overwritten by no kernel", function()
    local t, array = borrowed({ 1, 2 })
    local other = lg.zeros(2)
    other:assign(t)
    local results = { lg.realize(t:clone(), t * 1, t:reshape({ 1, 2 }):reshape({ 2 }):clone(), other) }
    array[0] = 10
    expect.same(results, { { 1, 2 }, { 1, 2 }, { 1, 2 }, { 1, 2 } })
    local negated = -t
    t:free()
    expect.same(negated, { -10, -2 })
    assert.are.equal(10, array[0])
  end)

  it("gets each write at once, while earlier expressions keep their values", function()
    local t, array = borrowed({ 1, 2, 3 })
    local before = t + 0.5
    t[2] = 20
    assert.are.same({ 1, 20, 3 }, { array[0], array[1], array[2] })
    t:assign(t:flip(1))
    assert.are.same({ 3, 20, 1 }, { array[0], array[1], array[2] })
    local increment = lg.jit(function(part)
      part:assign(part + 1)
    end)
    increment(t)
    increment(t[{ { 1, 2 } }])
    lg.background(increment, t):wait()
    assert.are.same({ 6, 23, 3 }, { array[0], array[1], array[2] })
    expect.same({ before, t }, { { 1.5, 2.5, 3.5 }, { 6, 23, 3 } })
  end)

  it("can be trained, and can be a gradient", function()
    local w, weights = borrowed({ 1, 2 }, { requires_grad = true })
    local grad, gradients = borrowed({ 0, 0 })
    w.grad = grad;
    (w * w):sum():backward()
    lg.optim.SGD({ w }, { lr = 0.25 }):step()
    assert.are.same({ 0.5, 1, 2, 4 }, { weights[0], weights[1], gradients[0], gradients[1] })
  end)

  it("keeps its owner for just as long as something can read it", function()
    local owners = setmetatable({}, { __mode = "v" })
    local function lazy_reader()
      local t, array = borrowed({ 1, 2 })
      owners[1] = array
      return t * 3
    end
    local reader = lazy_reader()
    collect()
    assert.is_true(owners[1] ~= nil)
    expect.same(reader, { 3, 6 })
    collect()
    assert.is_nil(owners[1])
  end)
end)

describe("DLPack", function()
  ffi.cdef([[
    typedef struct spec_managed {
      void *data; int device_type, device_id, ndim; uint8_t code, bits; uint16_t lanes;
      int64_t *shape, *strides; uint64_t byte_offset; void *manager; void (*deleter)(struct spec_managed *);
    } spec_managed;
    int spec_zero(void *) asm("sigemptyset");
  ]])
  local elements, kept = ffi.new("float[7]", 0, 1, 2, 3, 4, 5, 6), {}

  -- Its deleter zeroes it, by way of a C function that zeroes the start of what it is given.
  local function managed(shape, strides, offset)
    local m = ffi.new("struct { spec_managed m; char room[128]; }")
    kept[m] = { ffi.new("int64_t[?]", #shape, shape), strides and ffi.new("int64_t[?]", #shape, strides) }
    m.m = { elements, 1, 0, #shape, 2, 32, 1, kept[m][1] }
    m.m.strides, m.m.byte_offset = kept[m][2], 4 * (offset or 0)
    m.m.deleter = ffi.cast("void (*)(spec_managed *)", ffi.C.spec_zero)
    return ffi.cast("spec_managed *", m)
  end

  it("describes an export as the header says", function()
    local m = ffi.cast("spec_managed *", lg.range(1, 6):reshape({ 2, 3 }):to_dlpack())
    assert.are.same({ 1, 2, 0, 32, 1 }, { m.device_type, m.ndim, m.code, m.bits, m.lanes })
    assert.is_true(m.shape[0] == 2 and m.shape[1] == 3 and m.strides[0] == 3 and m.strides[1] == 1)
    assert.is_true(ffi.cast("int32_t *", m.data)[5] == 6 and ffi.cast("uintptr_t", m.data) % 256 == 0)
    m.deleter(m)
  end)

  it("reads any strides and offset", function()
    expect.same(lg.from_dlpack(managed({ 2, 3 }, nil, 1)), { { 1, 2, 3 }, { 4, 5, 6 } })
    expect.same(lg.from_dlpack(managed({ 2, 3 }, { 1, 2 }, 1)), { { 1, 3, 5 }, { 2, 4, 6 } })
    expect.same(lg.from_dlpack(managed({ 2, 2 }, { 0, -3 }, 5)), { { 5, 2 }, { 5, 2 } })
    expect.same(lg.from_dlpack(managed({}, nil, 4)), 4)
    assert.are.same({ 0, 2 }, lg.from_dlpack(managed({ 0, 2 }, { 5, 5 })).shape)
  end)

  it("calls the deleter when the memory is no longer needed, and never after an error", function()
    local copied, lent, refused = managed({ 2 }), managed({ 2 }), managed({ 2 }, { 2 })
    lg.from_dlpack(copied)
    local t = lg.from_dlpack(lent, { borrow = true })
    expect.raises(function()
      lg.from_dlpack(refused, { borrow = true })
    end, "row-major")
    collect()
    assert.is_true(copied.data == nil and lent.data ~= nil and refused.data ~= nil)
    t:free()
    collect()
    assert.is_true(lent.data == nil)
  end)

  it("refuses to take its own export twice", function()
    local exported = lg.ones(1):to_dlpack()
    expect.same(lg.from_dlpack(exported), { 1 })
    expect.raises(function()
      lg.from_dlpack(exported)
    end, "already been taken")
  end)

  it("refuses other devices and types by name", function()
    local on_gpu, complex = managed({ 1 }), managed({ 1 })
    on_gpu.device_type, complex.code = 2, 5
    expect.raises(function()
      lg.from_dlpack(on_gpu)
    end, "device type 2")
    expect.raises(function()
      lg.from_dlpack(complex)
    end, "code 5")
  end)
end)
