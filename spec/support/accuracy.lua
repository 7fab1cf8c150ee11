-- Prints the worst error of each float32 function against float64 on the default device, in units in the last place,
-- and fails if one is beyond the bound. LUAGRAD_SPEC_ROUNDS takes more samples, and words choose functions.
--
--   luagrad spec/support/accuracy.lua [NAME...]

local lg = require("luagrad")

local BOUND = 4
local COUNT = 2 ^ 15
local ROUNDS = tonumber(os.getenv("LUAGRAD_SPEC_ROUNDS")) or 1
-- stylua: ignore
local AWKWARD = {
  0, 1e-45, 1e-39, 2 ^ -126, 1e-20, 0.5, 1 - 2 ^ -24, 1, 1 + 2 ^ -23, 1.5, 2, 3, 88.72, 88.73, 89.41, 89.42, 103.9, 104,
  127.99999, 128, 149, 150, 2 ^ 23 + 1, 2 ^ 24, 1e20, 3.4028235e38, 1 / 0, 0 / 0,
}

local function between(low, high)
  return lg.rand(COUNT) * (high - low) + low
end

local function any_bits()
  return lg.randint(0, 2 ^ 32 - 1, { COUNT }):cast("uint32"):bitcast("float32")
end

local function signed(x)
  return lg.cat({ x, -x })
end

-- The floats nearest to whole quarter turns are where a reduction loses most.
local function arguments()
  local quarter_turns = (lg.range(1, COUNT):cast("float64") * (math.pi / 2)):cast("float32")
  local all = { any_bits(), between(0, 1), between(0, 4), between(0, 160), between(0, 6e4), between(-30, 0):exp2() }
  return signed(lg.cat({ lg.tensor(AWKWARD), quarter_turns, unpack(all) }))
end

-- Powers lose most where they are nearly out of range.
local function pairs_of_arguments()
  local awkward, base = signed(lg.tensor(AWKWARD)), lg.cat({ between(0.5, 2), any_bits():abs() })
  local n, exponent = #awkward, lg.cat({ between(-104, 89), between(-104, 89) }) / base:log()
  local each, every = awkward:reshape(n, 1):expand(n, n):flatten(), awkward:reshape(1, n):expand(n, n):flatten()
  return lg.cat({ each, base, any_bits(), between(-4, 4), between(-4, 4) }),
    lg.cat({ every, exponent, any_bits(), between(-4, 4), between(-30, 30):round() })
end

-- Infinite unless the sign is right, and a NaN is just where it should be.
local function units_off(got, exact)
  local function finite(x)
    return x:clamp(-2 ^ 128, 2 ^ 128)
  end
  local binade = finite(exact):abs():clamp(2 ^ -126, 2 ^ 127):log2():floor()
  local off = (finite(got) - finite(exact)):abs() / (binade - 23):exp2()
  local same_sign = got:bitcast("int64"):lt(0):eq(exact:bitcast("int64"):lt(0))
  local wrong = lg.where(got:isnan():eq(exact:isnan()), 0, math.huge):cast("float64")
  return lg.where(got:isnan():logical_or(exact:isnan()), wrong, lg.where(same_sign, off, math.huge))
end

local UNARY = "exp exp2 expm1 log log2 log1p sigmoid erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
local names, BINARY = {}, { pow = true, atan2 = true }
for name in (#arg > 0 and table.concat(arg, " ") or UNARY .. " pow atan2"):gmatch("%S+") do
  names[#names + 1] = name
end

local DEVICE, worst = lg.zeros(0).device, {}
lg.configure({ eager_compile = true, device = "cpu" })
lg.seed(1)
for _ = 1, ROUNDS do
  local one, two, operands, got, exact = { arguments() }, { pairs_of_arguments() }, {}, {}, {}
  lg.realize(one[1], unpack(two))
  for i, name in ipairs(names) do
    operands[i] = BINARY[name] and two or one
    local x, y = unpack(operands[i])
    got[i] = x[name](x:to(DEVICE), y and y:to(DEVICE))
    exact[i] = x[name](x:cast("float64"), y and y:cast("float64"))
  end
  lg.realize(unpack(got))
  lg.realize(unpack(exact))
  for i, name in ipairs(names) do
    local off = units_off(got[i]:to("cpu"):cast("float64"), exact[i]):realize()
    local at = off:argmax():item()
    if not worst[name] or off[at]:item() > worst[name].off then
      worst[name] = { off = off[at]:item() }
      for j, x in ipairs(operands[i]) do
        worst[name][j] = ("%.9g"):format(x[at]:item())
      end
    end
  end
end

local within = true
for _, name in ipairs(names) do
  print(("%-8s%.2f at %s"):format(name, worst[name].off, table.concat(worst[name], ", ")))
  within = within and worst[name].off <= BOUND
end
os.exit(within and 0 or 1, true)
