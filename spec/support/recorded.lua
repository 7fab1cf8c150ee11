-- Reads what tools/peers/layers.py and optimizers.py recorded, and makes the inputs that they had.

local DEVICE = require("spec.support.device")
local lg = require("luagrad")

local recorded = {}

---The values of a list of Lua expressions, which may use the given names, `nn` and `optim`.
function recorded.evaluate(text, names)
  local scope = setmetatable({ nn = lg.nn, optim = lg.optim }, { __index = names })
  return setfenv(assert(loadstring("return " .. text)), scope)()
end

---The cases in spec/pytorch/NAME.txt.
function recorded.cases(name)
  local cases = {}
  for line in io.lines(("spec/pytorch/%s.txt"):format(name)) do
    cases[#cases + 1] = recorded.evaluate(line)
  end
  assert(#cases > 0, name .. " has no cases")
  return cases
end

---Numbers in -1..1 with no pattern that matters.
function recorded.wave(seed, shape, device)
  local values, count = {}, 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  for i = 1, count do
    values[i] = math.sin(0.37 * i * i + 1.3 * seed * i + seed)
  end
  return lg.tensor(values, { device = device }):reshape(shape):clone()
end

local function as_it_is(fn)
  return fn
end

---The ways to run a case. Recordings are for `interp`, since compiling all of them would take a minute.
recorded.WAYS = {
  { name = "plainly", device = DEVICE, wrap = as_it_is },
  { name = "under lg.jit", device = os.getenv("LUAGRAD_EAGER_COMPILE") == "1" and DEVICE or "interp", wrap = lg.jit },
}

return recorded
