-- Tables of options. A function declares its options once, each with a check and a default, and gets a parser that
-- fills in the defaults and refuses any other key, suggesting the nearest.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")

local options = {}

local function edit_distance(a, b)
  local row = lists.range(0, #b)
  for i = 1, #a do
    local diagonal = row[1]
    row[1] = i
    for j = 1, #b do
      local replace = diagonal + (a:byte(i) == b:byte(j) and 0 or 1)
      diagonal, row[j + 1] = row[j + 1], math.min(replace, row[j] + 1, row[j + 1] + 1)
    end
  end
  return row[#b + 1]
end

local function refuse(key, declared)
  local names = lists.sorted_keys(declared)
  local nearest, least = nil, math.huge
  for _, name in ipairs(names) do
    local distance = edit_distance(type(key) == "string" and key:sub(1, 40) or "", name)
    if distance < least then
      nearest, least = name, distance
    end
  end
  local all = table.concat(names, ", ")
  errors.raise('unknown option %s; did you mean "%s"? The options are: %s', check.show(key), nearest, all)
end

---The check for an option whose function checks it later, when it knows more.
function options.any(value)
  return value
end

---@param declared table<string, any[]> for each name, `{ check, default }`
---@return fun(given: table?): table parse its result must not be changed
function options.define(declared)
  local defaults = {}
  for name, option in pairs(declared) do
    defaults[name] = option[2]
  end
  local with_defaults = { __index = defaults }

  return function(given)
    if type(given) == "nil" then
      return defaults
    end
    local parsed = {}
    for key, value in pairs(check.table(given, "the options")) do
      local option = declared[key] or refuse(key, declared)
      parsed[key] = option[1](value, key)
    end
    return setmetatable(parsed, with_defaults)
  end
end

---Sorts out an optional argument from the options after it, as in `t:sum({ keepdim = true })`.
---@return any argument, table? opts
function options.after(argument, opts)
  if type(argument) == "table" and type(argument[1]) == "nil" and not opts then
    return nil, argument
  end
  return argument, opts
end

return options
