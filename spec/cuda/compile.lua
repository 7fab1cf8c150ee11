-- Compiles the sources that the stand-in has kept, with the real NVRTC.
-- usage: luagrad compile.lua ARCH FILE ...
-- Prints a line for each kernel: the architecture, its name, whether it is a contraction, its registers and its spills.

local ffi = require("ffi")

ffi.cdef([[
  int nvrtcCreateProgram(void **, const char *, const char *, int, const char **, const char **);
  int nvrtcCompileProgram(void *, int, const char **);
  int nvrtcGetProgramLogSize(void *, size_t *);
  int nvrtcGetProgramLog(void *, char *);
  int nvrtcDestroyProgram(void **);
]])

local nvrtc, arch = ffi.load("nvrtc"), table.remove(arg, 1)

local function compile(source, options)
  local program, size = ffi.new("void *[1]"), ffi.new("size_t[1]")
  assert(nvrtc.nvrtcCreateProgram(program, source, "kernels.cu", 0, nil, nil) == 0)
  local status = nvrtc.nvrtcCompileProgram(program[0], #options, ffi.new("const char *[?]", #options, options))
  nvrtc.nvrtcGetProgramLogSize(program[0], size)
  local log = ffi.new("char[?]", size[0])
  nvrtc.nvrtcGetProgramLog(program[0], log)
  nvrtc.nvrtcDestroyProgram(program)
  assert(status == 0, ffi.string(log))
  return ffi.string(log)
end

-- All become one source, since starting the compiler takes longer than most kernels do.
local prelude, names, bodies, options = nil, {}, {}, { "-arch=" .. arch, "--ptxas-options=-v" }
for _, path in ipairs(arg) do
  local file = assert(io.open(path))
  local first_line, source = file:read("*l", "*a")
  file:close()
  for option in (prelude and "" or first_line):gmatch("%-%S+") do
    options[#options + 1] = option
  end
  prelude = prelude or source:match("^(.-)#define KERNEL")
  for body, name in source:gmatch("(#define KERNEL (%S+).-#undef KERNEL\n)") do
    names[#names + 1] = not bodies[name] and name or nil
    bodies[name] = body
  end
end

local BATCH = 50
for first = 1, #names, BATCH do
  local batch, parts = { unpack(names, first, math.min(first + BATCH - 1, #names)) }, { prelude }
  for i, name in ipairs(batch) do
    parts[i + 1] = bodies[name]
  end
  local log = compile(table.concat(parts), options)
  for _, name in ipairs(batch) do
    local spills, registers = log:match("properties for " .. name .. ".-(%d+) bytes spill stores.-Used (%d+) reg")
    local body = bodies[name]
    local contracts = body:find("mma_") or body:find("BARRIER;.*VFMA")
    print(arch, name, contracts and "contraction" or "other", assert(registers, log), spills)
  end
end
