-- The variables that have been declared. A name and its bounds make one variable, however often they are declared.
-- Forms know a variable by its number, and a call keeps its values in a table by those numbers.

local errors = require("luagrad.errors")
local forms = require("luagrad.sizes.forms")

jit.off(true, true) -- for its loops over `pairs`: see "Compiled Lua" in docs/architecture.md

local variables = {}

local numbers, names, declared = {}, {}, {}

local function declare(key, name, low, high)
  if not numbers[key] then
    names[#names + 1] = name
    numbers[key], declared[#names] = #names, forms.variable(#names, low, high)
  end
  return numbers[key], declared[numbers[key]]
end

---@return integer number, luagrad.Form
function variables.declare(name, low, high)
  return declare(("%.0f %.0f %s"):format(low, high, name), name, low, high)
end

---A variable for a position, which users never see.
---@return integer number, luagrad.Form
function variables.declare_hidden(key)
  return declare("hidden " .. key, false, 1, 2 ^ 52)
end

---@return boolean
function variables.is_hidden(number)
  return not names[number]
end

---@return string? name nil if it is hidden
function variables.name_of(number)
  return names[number] or nil
end

---@return luagrad.Form
function variables.form_of(number)
  return declared[number]
end

---The name of the first variable in a table whose keys are their numbers, if there is one.
---@return string?
function variables.first_name(by_number)
  local least = math.huge
  for number in pairs(by_number) do
    least = names[number] and math.min(least, number) or least
  end
  return names[least]
end

---The number of a variable that has different values in the two, if there is one.
---@return integer?
function variables.clash(values, others)
  for number, value in pairs(others) do
    if (values[number] or value) ~= value then
      return number
    end
  end
end

---Adds `others` to the values of one call.
---@return table<integer, integer> values
function variables.gather(values, others)
  local clash = variables.clash(values, others)
  if clash then
    local message = "jit: the variable '%s' is bound to both %d and %d in one call: use two variables"
    errors.raise(message, names[clash], values[clash], others[clash])
  end
  for number, value in pairs(others) do
    values[number] = value
  end
  return values
end

return variables
