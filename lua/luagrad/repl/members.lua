-- The names that can follow a value and a dot or a colon.

local Tensor = require("luagrad.tensor")
local core = require("luagrad.core")
local lg = require("luagrad")
local lists = require("luagrad.lists")

local TENSOR_FIELDS = { "device", "dtype", "grad", "ndim", "requires_grad", "shape" }

local function is_callable(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(value) == "function" or type(metatable) == "table" and rawget(metatable, "__call") ~= nil
end

-- The tables in which a field of `value` may be found. Where `__index` is a function, `class` leads on.
local function tables_behind(value)
  local tables, seen = {}, {}
  while value and not seen[value] do
    seen[value] = true
    tables[#tables + 1] = type(value) == "table" and value or nil
    local metatable = debug.getmetatable(value) or {}
    value = type(metatable.__index) == "table" and metatable.__index or metatable.class
  end
  return tables
end

---@param value any
---@param only_methods boolean
---@return table # with the names as its keys
return function(value, only_methods)
  if core.is_tensor(value) then
    return only_methods and Tensor or lists.set(TENSOR_FIELDS)
  end
  local names = rawequal(value, lg) and lists.set(lists.sorted_keys(getmetatable(lg).lazy)) or {}
  for _, source in ipairs(tables_behind(value)) do
    for key, field in next, source do
      names[key] = not only_methods or is_callable(field) or nil
    end
  end
  return names
end
