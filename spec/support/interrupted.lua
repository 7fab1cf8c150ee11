-- A script that interrupts itself in the middle of work, and checks what is left. A timer stands in for the key: its
-- signal gets the executable's handler for Ctrl-C.
--
--   luagrad spec/support/interrupted.lua CASE

local collect = require("spec.support.collect")
local ffi = require("ffi")
local lg = require("luagrad")

ffi.cdef("int sigaction(int, const void *, void *); unsigned ualarm(unsigned, unsigned);")

local SIGINT, SIGALRM = 2, 14

local action = ffi.new("int64_t[64]")
ffi.C.sigaction(SIGINT, nil, action)
ffi.C.sigaction(SIGALRM, action, nil)

-- Calls `fn` over and over until it is interrupted.
local function interrupt(microseconds, fn)
  local _, problem = pcall(function()
    ffi.C.ualarm(microseconds, 0)
    while true do
      fn()
    end
  end)
  assert(tostring(problem):find("interrupted!$"), problem)
end

-- Many seconds of work in one kernel.
local function long(x)
  return (x:reshape(-1, 1) * x):tanh():sum(2)
end

local cases = {}

function cases.long_kernel()
  local x = lg.linspace(0, 1, 2 ^ 17):realize()
  local fast = lg.jit(long)
  fast:compile(x)
  local kernels = lg.stats().kernels
  interrupt(100000, function()
    fast(x)
  end)
  interrupt(300000, function()
    long(x):realize()
  end)
  assert(lg.stats().kernels == kernels, "a kernel ran to its end")
  local job = lg.background(fast, x)
  interrupt(10000, function()
    job:wait()
  end)
  assert(not job:done() and x[-1]:item() == 1)
end

function cases.scan()
  local total, xs = lg.zeros(2), lg.ones(2 ^ 31)
  local function count()
    total:assign((lg.scan(lg.add, total, xs)))
  end
  local fast = lg.jit(count)
  fast:compile()
  interrupt(100000, fast)
  interrupt(300000, count)
  assert(total:sum():item() == 0 and lg.scan(lg.add, total, xs:narrow(1, 1, 3)):sum():item() == 6)
end

function cases.matmul()
  local size = lg.zeros(0).device == "cpu" and 1024 or 192
  local a, b = lg.randint(0, 3, { size, size }):cast("float32"):realize(), lg.eye(size):flip(1):realize()
  for round = 1, 4 do
    (a + round):matmul(b):realize() -- which compiles it
    local product = (a + round):matmul(b)
    interrupt(3000 * round, function()
      product = (a + round):matmul(b)
      product:realize()
    end)
    assert(product:equal(a:flip(2) + round))
  end
end

function cases.replay()
  local size = lg.zeros(0).device == "cpu" and 512 or 128
  local steps, total, ones = lg.zeros(1), lg.zeros(size, size), lg.ones(size, size):clone():realize()
  local step = lg.jit(function()
    steps:assign(steps + 1)
    total:assign(total + ones:matmul(ones):matmul(ones) / size ^ 2)
  end)
  step()
  for round = 1, 8 do
    interrupt(1500 * round, step)
    assert(total:eq(steps):all():item())
  end
end

function cases.long_loop_in_the_library()
  local list = {}
  for i = 1, 1e4 do
    list[i] = i
  end
  local rows = require("luagrad.lists").filled(1e4, list)
  interrupt(1000, function()
    lg.tensor(rows, { dtype = "int32" })
    error("it was not stopped")
  end)
end

function cases.bookkeeping()
  local a, b = lg.nn.parameter(lg.zeros(3)), lg.nn.parameter(lg.zeros(3))
  local opt, kept = lg.optim.SGD({ a, b }, { lr = 1 }), {}
  local function work()
    for i = 1, 40 do
      kept[i] = lg.no_grad(function()
        return (lg.full({ 2 }, i) + a:detach():narrow(1, 1, 2) * 0):realize()
      end)
    end
    collectgarbage("step", 100)
    lg.jit(function(x)
      return x + 1
    end):compile(kept[1])
    opt:zero_grad();
    (a + b):sum():backward()
    opt:step()
  end
  local function held()
    opt:zero_grad()
    lg.realize(a, b)
    return collect()
  end
  for _ = 1, 30 do -- until the optimizer's lazy state has been computed
    work()
  end
  local before = held()
  for _ = 1, 300 do
    interrupt(math.random(4000), work)
    assert((a * 2).requires_grad and a:equal(b))
    for i = 1, #kept, 13 do
      assert(kept[i][1]:item() == i)
    end
  end
  work()
  local after = held()
  assert(after == before, ("%d bytes are held, and were %d"):format(after, before))
end

cases[arg[1]]()
print("right")
