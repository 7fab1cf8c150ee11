-- Times CLBlast on the `matmul` workload, on the first OpenCL device, and prints as bench/workloads.lua does.
local ffi = require("ffi")
local measure = dofile("bench/measure.lua")

local SIZE, CALLS = 1024, 9
local ALL_DEVICES, READ_WRITE_FROM_HOST, ROW_MAJOR, AS_IT_IS = 0xFFFFFFFF, 1 + 32, 101, 111

ffi.cdef([[
  int clGetPlatformIDs(unsigned, void **, unsigned *);
  int clGetDeviceIDs(void *, uint64_t, unsigned, void **, unsigned *);
  void *clCreateContext(void *, unsigned, void **, void *, void *, int *);
  void *clCreateCommandQueue(void *, void *, uint64_t, int *);
  void *clCreateBuffer(void *, uint64_t, size_t, void *, int *);
  int clFinish(void *);
  int CLBlastSgemm(int, int, int, size_t, size_t, size_t, float, void *, size_t, size_t, void *, size_t, size_t,
                   float, void *, size_t, size_t, void **, void **);
]])
local cl, blast = ffi.load("libOpenCL.so.1"), ffi.load("libclblast.so.1")

local platform, device = ffi.new("void *[1]"), ffi.new("void *[1]")
assert(cl.clGetPlatformIDs(1, platform, nil) == 0 and cl.clGetDeviceIDs(platform[0], ALL_DEVICES, 1, device, nil) == 0)
local context = cl.clCreateContext(nil, 1, device, nil, nil, nil)
local queue = ffi.new("void *[1]", cl.clCreateCommandQueue(context, device[0], 0, nil))

local function matrix()
  local values = ffi.new("float[?]", SIZE * SIZE)
  for i = 0, SIZE * SIZE - 1 do
    values[i] = math.random() - 0.5
  end
  return cl.clCreateBuffer(context, READ_WRITE_FROM_HOST, ffi.sizeof(values), values, nil)
end

local a, b, c = matrix(), matrix(), matrix()
local function multiply()
  local n = SIZE
  assert(blast.CLBlastSgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, n, n, n, 1, a, 0, n, b, 0, n, 0, c, 0, n, queue, nil) == 0)
  assert(cl.clFinish(queue[0]) == 0)
end

local first, times = measure.seconds(multiply), {}
for i = 1, CALLS do
  times[i] = measure.seconds(multiply)
end
print(("matmul\t%.6g\t%.3g"):format(measure.median(times), first))
