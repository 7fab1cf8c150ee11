-- Times exported models, built with `$CC -O2`, beside lg.jit on one thread. Each is one call's processor time.
-- usage: luagrad export.lua
local ffi = require("ffi")
local lg = require("luagrad")
local measure = dofile((arg[0]:gsub("[^/]*$", "measure.lua", 1)))
local nn = lg.nn

local BUDGET_S, CALLS_PER_READING = 0.3, 50

local Block = nn.module("Block")

function Block:init(dim)
  self.norm, self.attention = nn.LayerNorm(dim), nn.MultiheadAttention(dim, 4, { batch_first = true })
  self.mlp = nn.Sequential({ nn.LayerNorm(dim), nn.Linear(dim, 4 * dim), lg.gelu, nn.Linear(4 * dim, dim) })
end

function Block:forward(x)
  x = x + self.attention(self.norm(x), { is_causal = true, need_weights = false })
  return x + self.mlp(x)
end

-- stylua: ignore
local MODELS = {
  { "policy", lg.randn(1, 8), { nn.Linear(8, 64), lg.tanh, nn.Linear(64, 64), lg.tanh, nn.Linear(64, 4) } },
  { "mlp", lg.randn(1, 784), { nn.Linear(784, 128), lg.relu, nn.Linear(128, 10) } },
  { "mlp_batch", lg.randn(64, 784), { nn.Linear(784, 128), lg.relu, nn.Linear(128, 10) } },
  { "convnet", lg.randn(1, 1, 28, 28), {
    nn.Conv2d(1, 32, 5), lg.relu, nn.Conv2d(32, 32, 5), lg.relu, nn.BatchNorm2d(32), nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3), lg.relu, nn.Conv2d(64, 64, 3), lg.relu, nn.BatchNorm2d(64), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(576, 10) } },
  { "transformer", lg.range(1, 64):reshape(1, 64), {
    nn.Embedding(256, 128), Block(128), Block(128), nn.LayerNorm(128), nn.Linear(128, 256) } },
  { "wide", lg.randn(1, 2048), { nn.Linear(2048, 2048), lg.relu, nn.Linear(2048, 2048) } },
}

local function microseconds(run)
  local calls, start = 0, os.clock()
  repeat
    for _ = 1, CALLS_PER_READING do
      run()
    end
    calls = calls + CALLS_PER_READING
  until os.clock() - start > BUDGET_S
  return 1e6 * (os.clock() - start) / calls
end

local function compare(folder, name, x, layers)
  local model, library = nn.Sequential(layers):eval(), ("%s/%s.so"):format(folder, name)
  local source, header = lg.export(model, { x }, { name = name, dir = folder })
  local compiling = measure.seconds(function()
    assert(measure.run({ os.getenv("CC") or "cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm" }))
  end)
  ffi.cdef(("int %s_run_with(void *, const void *, void *);"):format(name))
  local loaded, fast = ffi.load(library), lg.jit(model)
  local bytes = tonumber(assert(io.open(header)):read("*a"):match("#define %S+_BYTES (%d+)"))
  local workspace, input, output = ffi.new("char[?]", bytes), x:bytes(), ffi.new("float[?]", fast(x):numel())
  local symbol = name .. "_run_with"
  local exported = microseconds(function()
    assert(loaded[symbol](workspace, input, output) == 0)
  end)
  local jitted = microseconds(function()
    fast(x)
  end)
  print(("%-12s %10.1f %10.1f %13.1f %10.1f"):format(name, exported, jitted, bytes / 1024, compiling))
end

lg.configure({ threads = 1 })
local folder = assert(measure.run({ "mktemp", "-d" })):gsub("\n$", "")
print("model         export us     jit us  workspace KB  compile s")
for _, entry in ipairs(MODELS) do
  compare(folder, unpack(entry))
end
measure.run({ "rm", "-r", folder })
