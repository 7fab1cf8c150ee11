-- What one try at a recording makes of its variables. A comparison that their bounds cannot settle goes by their
-- present values and leaves a guard, which every replay checks first. Work that needs a plain number fixes the
-- variables in it, and the function is then recorded again with Lua numbers in their place.

local bounds = require("luagrad.sizes.bounds")
local code = require("luagrad.code")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local forms = require("luagrad.sizes.forms")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local variables = require("luagrad.sizes.variables")

jit.off(true, true) -- for its loops over `pairs`: see "Compiled Lua" in docs/architecture.md

local tracing = {}

local LARGEST = 2 ^ 53

---@class luagrad.Tracing
---@field values table<integer, integer> of the variables that the call has brought
---@field fixed table<integer, boolean> shared by all the tries
---@field reason string? why this try has fixed more, and so is of no use
---@field package suspects table<integer, boolean> those that a comparison has found equal to something
---@field package ranges table<luagrad.Form, number[]> guards: what a core has to lie between
---@field package tests table<string, luagrad.Condition> the other guards
---@field package numbers luagrad.Form[] what a replay gives the core
---@field package sizes luagrad.Form[] by the core's code, negated
---@field package codes table<any, any> what the core has been told already
local Tracing = {}
Tracing.__index = Tracing

---@type luagrad.Tracing?
tracing.current = nil

---@return luagrad.Tracing
function tracing.new(values, fixed)
  local self =
    { values = values, fixed = fixed, suspects = {}, ranges = {}, tests = {}, numbers = {}, sizes = {}, codes = {} }
  return setmetatable(self, Tracing)
end

local function add_variables(set, form)
  for number in forms.variables(form) do
    set[number] = true
  end
  return set
end

function Tracing:fix_all(numbers, reason)
  for number in pairs(numbers) do
    if not (self.fixed[number] or variables.is_hidden(number)) then
      self.fixed[number], self.reason = true, self.reason or reason
    end
  end
end

---Gives up this try, for one in which the form is a plain number.
---@return any never
function Tracing:fix(form)
  self:fix_all(add_variables({}, form), errors.attribute("it needs a plain number"))
  errors.raise("needs a plain number")
end

---Whether the form is a plain number in this try.
function Tracing:is_fixed(form)
  for number in forms.variables(form) do
    if self.fixed[number] then
      self:fix_all(add_variables({}, form), "it is in a formula with a plain number")
      return true
    end
  end
  return false
end

---After an error, fixes the variables that are likeliest to have caused it, and failing those all.
function Tracing:blame(problem)
  local reason = problem:match("[^\n]*") -- without its callers
  self:fix_all(self.reason and {} or self.suspects, reason)
  self:fix_all(self.reason and {} or self.values, reason)
end

-- Guards

---@alias luagrad.Condition { left: luagrad.Form, symbol: string, right: luagrad.Form, outcome: boolean }

local function code_of(condition)
  return (condition.outcome and "(" or "not (")
    .. condition.left.code
    .. condition.symbol
    .. condition.right.code
    .. ")"
end

-- For a form that is whole, or has a guard to say so.
function Tracing:confine(form, low, high)
  local scale, core = forms.core(form)
  local known = self.ranges[core] or { -math.huge, math.huge }
  local a, b = (low - form.constant) / scale, (high - form.constant) / scale
  self.ranges[core] = { math.ceil(math.max(known[1], math.min(a, b))), math.floor(math.min(known[2], math.max(a, b))) }
end

---Makes the recording depend on `a symbol b` having this outcome, where the symbol is <, <= or ==.
function Tracing:guard(symbol, a, b, outcome)
  local difference = forms.apply("-", a, b)
  local low, high = bounds(difference, self.ranges)
  if difference.whole and (low == high or low > 0 or high < 0) then
    return
  elseif not difference.whole or symbol == "==" and not outcome then
    local condition = { left = a, symbol = symbol, right = b, outcome = outcome }
    self.tests[code_of(condition)] = condition
  elseif symbol == "==" then
    self:confine(difference, 0, 0)
    add_variables(self.suspects, difference)
  else
    local last = symbol == "<" and -1 or 0
    self:confine(difference, outcome and -math.huge or last + 1, outcome and last or math.huge)
  end
end

-- Telling the core

function Tracing:declare(form, entry_point, a, b)
  native.call[entry_point](a, b)
  self.sizes[#self.sizes + 1] = form
  return -#self.sizes
end

-- A parameter keeps the bounds that it was first given.
function Tracing:parameter(form, least)
  local key, value = least .. form.code, forms.evaluate(form, self.values)
  if not self.codes[key] then
    if value < least or value % 1 ~= 0 or select(2, bounds(form, self.ranges)) > LARGEST then
      self:fix(form)
    end
    self:guard("==", forms.apply("%", form, forms.constant(1)), forms.constant(0), true)
    self:confine(form, least, math.huge)
    local low, high = bounds(form, self.ranges)
    self.codes[key] = low == high and low or self:declare(form, "lg_record_size", low, high)
    self.numbers[#self.numbers + 1] = low < high and form or nil
  end
  return self.codes[key]
end

---What stands for the form as an offset in the core.
---@return integer
function Tracing:offset(form)
  return self:parameter(form, 0)
end

---Likewise as a size, which is a product of parameters so that the scheduler can see through a reshape. None is ever 0.
---@return integer
function Tracing:size(form)
  if not self.codes[form] then
    local scale, factors = forms.factors(form)
    local so_far, given = factors[1], self:parameter(factors[1], 1)
    for i = 2, #factors + (scale > 1 and 1 or 0) do
      local factor = factors[i] and self:parameter(factors[i], 1) or scale
      so_far = forms.apply("*", so_far, factors[i] or forms.constant(scale))
      given = given > 0 and factor > 0 and given * factor or self:declare(so_far, "lg_record_product", given, factor)
    end
    self.codes[form] = given
  end
  return self.codes[form]
end

---@return luagrad.Form
function Tracing:form_of_size(given)
  return self.sizes[-given]
end

---A 0-d tensor that holds the form's value, which is not to be written to.
---@return luagrad.Tensor
function Tracing:element(form, device_code, dtype_code)
  local key = ("%d %d %s"):format(device_code, dtype_code, form.code)
  if not self.codes[key] then
    self.codes[key] = native.make.lg_record_element(device_code, dtype_code)
    self.numbers[#self.numbers + 1] = form
  end
  return self.codes[key]
end

---@class luagrad.Needs what a recording asks of a call's variables
---@field variables integer[] the numbers of those that it has to bring
---@field conditions luagrad.Condition[]
---@field numbers luagrad.Form[] what a replay gives the core

---@return luagrad.Needs
function Tracing:finish()
  local needs = { variables = lists.sorted_keys(self.values), conditions = {}, numbers = self.numbers }
  local function need(left, symbol, right)
    table.insert(needs.conditions, { left = left, symbol = symbol, right = right, outcome = true })
  end
  for _, number in ipairs(needs.variables) do
    if self.fixed[number] then
      need(variables.form_of(number), "==", forms.constant(self.values[number]))
    end
  end
  for _, core in ipairs(forms.sorted_terms(self.ranges)) do
    local low, high = unpack(self.ranges[core])
    if low > -math.huge then
      need(forms.constant(low), "<=", core)
    end
    if high < math.huge then
      need(core, "<=", forms.constant(high))
    end
  end
  for _, key in ipairs(lists.sorted_keys(self.tests)) do
    table.insert(needs.conditions, self.tests[key])
  end
  return needs
end

local NUMBERS = [[
  local floor, Numbers, count = math.floor, ...
  return function(v)
    GUARDS
    local numbers = Numbers(count)
    FILL
    return numbers
  end
]]

---A function from a call's values to the numbers that the core needs for it, or to nil if a guard fails.
---@param needs luagrad.Needs
---@return fun(values: table<integer, integer>): ffi.cdata*?
function tracing.numbers_for(needs)
  local guards, fill = {}, {}
  for _, number in ipairs(needs.variables) do
    table.insert(guards, ("if not v[%d] then return end"):format(number))
  end
  for _, condition in ipairs(needs.conditions) do
    table.insert(guards, ("if not (%s) then return end"):format(code_of(condition)))
  end
  for i, form in ipairs(needs.numbers) do
    fill[i] = ("numbers[%d] = %s;"):format(i - 1, form.code)
  end
  local words = { GUARDS = table.concat(guards, "\n"), FILL = table.concat(fill, "\n") }
  return code.run(NUMBERS, words, ffi.typeof("double[?]"), #fill)
end

return tracing
