-- The least and the greatest value of a form, by interval arithmetic.

local forms = require("luagrad.sizes.forms")

jit.off(true, true) -- for its loops over `pairs`: see "Compiled Lua" in docs/architecture.md

local function hull(p, q, r, s)
  if p ~= p or q ~= q or r ~= r or s ~= s then
    return -math.huge, math.huge
  end
  return math.min(p, q, r, s), math.max(p, q, r, s)
end

-- For operands in a..b and c..d.
local function of_step(symbol, whole, a, b, c, d)
  if symbol == "+" then
    return hull(a + c, a + c, b + d, b + d)
  elseif symbol == "-" then
    return hull(a - d, a - d, b - c, b - c)
  elseif symbol == "*" then
    return hull(a * c, a * d, b * c, b * d)
  elseif symbol == "/" and c > 0 then
    return hull(a / c, a / d, b / c, b / d)
  elseif symbol == "%" and c > 0 then
    return 0, whole and d - 1 or d
  elseif symbol == "floor" then
    return math.floor(a), math.floor(b)
  end
  return -math.huge, math.huge
end

local bounds

local function of_core(core, known)
  if core.low then
    return core.low, core.high
  elseif core.step then
    local symbol, left, right = unpack(core.step)
    local a, b = bounds(left, known)
    if left == right then
      return of_step(symbol, core.whole, a, b, a, b)
    end
    return of_step(symbol, core.whole, a, b, bounds(right, known))
  end
  local low, high = 0, 0
  for term, factor in pairs(core.terms) do
    low, high = of_step("+", true, low, high, of_step("*", true, factor, factor, bounds(term, known)))
  end
  return low, high
end

---@param form luagrad.Form
---@param known table<luagrad.Form, number[]> what some cores are known to lie between
---@return number low, number high
function bounds(form, known)
  if forms.is_constant(form) then
    return form.constant, form.constant
  end
  local scale, core = forms.core(form)
  local low, high = of_core(core, known)
  if known[core] then
    low, high = math.max(low, known[core][1]), math.min(high, known[core][2])
  end
  return of_step("+", true, form.constant, form.constant, of_step("*", true, scale, scale, low, high))
end

return bounds
