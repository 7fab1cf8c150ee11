-- Formulas of variables. Whole ones are kept as a constant plus multiples of terms, and a product keeps its factors, so
-- equal sizes nearly always come out as the very same form. Any other step makes a term that is not looked into.

local code = require("luagrad.code")
local lists = require("luagrad.lists")
local metatable_of = require("luagrad.metatable_of")

jit.off(true, true) -- for its loops over `pairs`: see "Compiled Lua" in docs/architecture.md

local forms = {}

---@class luagrad.Form
---@field code string Lua that works it out from `v`, the values of the variables by number
---@field low number? of a variable
---@field high number?
---@field whole boolean? false or nil if it may have a fraction
---@field constant number
---@field terms table<luagrad.Form, integer> the factor of each
---@field factors luagrad.Form[]? of a product
---@field step any[]? for any other term: its operator and its operands
---@field compiled function?
local Form = {}

local EVALUATE = "local floor = math.floor return function(v) return CODE end"

local by_code = setmetatable({}, { __mode = "v" })

local function intern(form)
  by_code[form.code] = by_code[form.code] or setmetatable(form, Form)
  return by_code[form.code]
end

local function term(form)
  form.constant, form.terms = 0, { [form] = 1 }
  return intern(form)
end

local function comes_first(a, b)
  return a.code < b.code
end

local function sorted_terms(terms)
  local list = {}
  for each in pairs(terms) do
    list[#list + 1] = each
  end
  table.sort(list, comes_first)
  return list
end

forms.sorted_terms = sorted_terms

local function gcd(a, b)
  return (b == 0 or b ~= b) and math.abs(a) or gcd(b, a % b)
end

---@return string
function forms.literal(number)
  return number * 0 == 0 and ("(%.17g)"):format(number)
    or number ~= number and "(0/0)"
    or ("(%d/0)"):format(number > 0 and 1 or -1)
end

local function linear(terms, constant)
  local list, parts = sorted_terms(terms), {}
  if #list == 1 and terms[list[1]] == 1 and constant == 0 then
    return list[1]
  end
  for i, each in ipairs(list) do
    parts[i] = forms.literal(terms[each]) .. "*" .. each.code
  end
  parts[#parts + 1] = forms.literal(constant)
  local text = "(" .. table.concat(parts, "+") .. ")"
  return intern({ code = text, whole = constant % 1 == 0, constant = constant, terms = terms })
end

-- (a * form + b * other) / divisor, where that is whole.
local function combine(a, form, b, other, divisor)
  local terms = {}
  for _, source in ipairs({ form, other }) do
    for each in pairs(source.terms) do
      local factor = (a * (form.terms[each] or 0) + b * (other.terms[each] or 0)) / divisor
      terms[each] = factor ~= 0 and factor or nil
    end
  end
  return linear(terms, (a * form.constant + b * other.constant) / divisor + 0)
end

---@return boolean
function forms.is_form(value)
  return metatable_of(value) == Form
end

---@return luagrad.Form
function forms.constant(number)
  return linear({}, number)
end

local ONE = forms.constant(1)

---@return boolean
function forms.is_constant(form)
  return not next(form.terms)
end

---@return luagrad.Form
function forms.variable(number, low, high)
  return term({ code = ("v[%d]"):format(number), low = low, high = high, whole = true })
end

---An iterator over the numbers of the form's variables, which may repeat.
---@return fun(): integer?
function forms.variables(form)
  local next_digits = form.code:gmatch("%[(%d+)")
  return function()
    return tonumber(next_digits() or "")
  end
end

---@param values table<integer, integer>
---@return number
function forms.evaluate(form, values)
  form.compiled = form.compiled or code.run(EVALUATE, { CODE = form.code })
  return form.compiled(values)
end

---The form as `scale * core + form.constant`, where all forms that rise and fall together have one core.
---@return integer scale, luagrad.Form core
function forms.core(form)
  if form.terms[form] then
    return 1, form
  end
  local scale = 0
  for _, factor in pairs(form.terms) do
    scale = gcd(scale, factor)
  end
  scale = form.terms[sorted_terms(form.terms)[1]] < 0 and -scale or scale
  return scale, combine(1, form, -form.constant, ONE, scale)
end

---The form as a positive number times other forms.
---@return integer scale, luagrad.Form[] factors
function forms.factors(form)
  local scale = form.constant
  for _, factor in pairs(form.terms) do
    scale = gcd(scale, factor)
  end
  local rest = combine(1, form, 0, ONE, scale)
  return scale, rest.factors or { rest }
end

local function product(scale, factors)
  table.sort(factors, comes_first)
  local all = factors[1] or ONE
  for i = 2, #factors do
    local text = "(" .. all.code .. "*" .. factors[i].code .. ")"
    all = term({ code = text, whole = true, factors = lists.slice(factors, 1, i), step = { "*", all, factors[i] } })
  end
  return combine(scale, all, 0, ONE, 1)
end

local function factors_or_value(form)
  if forms.is_constant(form) then
    return form.constant, {}
  end
  return forms.factors(form)
end

-- For whole operands. Those that divide give nil unless `b` is known to divide `a`.
local exact = {}

exact["+"] = function(a, b)
  return combine(1, a, 1, b, 1)
end

exact["-"] = function(a, b)
  return combine(1, a, -1, b, 1)
end

exact["*"] = function(a, b)
  local a_scale, a_factors = factors_or_value(a)
  local b_scale, b_factors = factors_or_value(b)
  return product(a_scale * b_scale, lists.join(a_factors, b_factors))
end

exact["/"] = function(a, b)
  local a_scale, a_factors = factors_or_value(a)
  local b_scale, b_factors = factors_or_value(b)
  local left = lists.slice(a_factors)
  for _, factor in ipairs(b_factors) do
    local at = #left
    while left[at] and left[at] ~= factor do
      at = at - 1
    end
    if at == 0 then
      return nil
    end
    table.remove(left, at)
  end
  return a_scale % b_scale == 0 and product(a_scale / b_scale, left) or nil
end

exact["%"] = function(a, b)
  return exact["/"](a, b) and forms.constant(0)
end

-- How far from 0 a sum or a product on the way to the form can be. A term that is not looked into counts as 1.
local function reach(form)
  if form.low then
    return math.max(-form.low, form.high, 1)
  elseif form.step then
    return form.factors and reach(form.step[2]) * reach(form.step[3]) or 1
  end
  local total = math.abs(form.constant)
  for each, factor in pairs(form.terms) do
    total = total + math.abs(factor) * reach(each)
  end
  return total
end

-- Beyond 2^53 Lua rounds, so the steps have to stay as they were written.
local function may_round(symbol, a, b)
  return (symbol == "*" and reach(a) * reach(b) or reach(a) + reach(b)) > 2 ^ 53
end

---`a symbol b`, for one of Lua's arithmetic operators. It takes for granted that a divisor is not 0.
---@return luagrad.Form
function forms.apply(symbol, a, b)
  local whole = a.whole and b.whole
  local form = whole and exact[symbol] and not may_round(symbol, a, b) and exact[symbol](a, b)
  if form then
    return form
  end
  local text = "(" .. a.code .. symbol .. b.code .. ")"
  return term({ code = text, whole = whole and symbol == "%", step = { symbol, a, b } })
end

---@return luagrad.Form
function forms.floor(a)
  return a.whole and a or term({ code = "floor(" .. a.code .. ")", whole = true, step = { "floor", a, a } })
end

return forms
