-- Reads what users give `lg.plot` into series of plain numbers.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local host = require("luagrad.host")
local lists = require("luagrad.lists")
local terminal = require("luagrad.terminal")

local series = {}

local MOST_SERIES, MOST_BINS = 64, 40

---@class luagrad.Series
---@field name string?
---@field count integer
---@field x any an array of doubles that counts from 0
---@field y any likewise

---@param value number
---@return boolean
function series.is_finite(value)
  return value - value == 0
end

local function read_tensor(t, what)
  local count, longest = t:numel(), math.max(1, 1, unpack(t.shape))
  if count > longest then
    errors.raise("%s must have one dim, but it is %s", what, check.show(t))
  end
  local dtype = t.dtype == "bool" and "uint8" or t.dtype
  local values, array = host.read(t:detach():cast(dtype), dtype, count), host.array("float64", count)
  for i = 0, count - 1 do
    array[i] = host.value(values, i, dtype)
  end
  return array, count
end

local function is_single(value)
  return type(value) == "number" or core.is_tensor(value) and value:numel() == 1
end

local function read_numbers(values, what)
  if core.is_tensor(values) then
    return read_tensor(values, what)
  elseif type(values) ~= "table" then
    errors.raise("%s must be a tensor or a list of numbers, not %s", what, check.show(values))
  end
  local array = host.array("float64", #check.list(values, what))
  for i, value in ipairs(values) do
    if not is_single(value) then
      errors.raise("item %d of %s must be a number, not %s", i, what, check.show(value))
    end
    array[i - 1] = type(value) == "number" and value or read_tensor(value, what)[0]
  end
  return array, #values
end

local function check_count(count)
  return count <= MOST_SERIES and count or errors.raise("there are %d series, and the limit is %d", count, MOST_SERIES)
end

-- A table with one entry for each series, or nil if `data` is itself the only one.
local function split(data)
  if core.is_tensor(data) and data.ndim == 2 and data.shape[1] > 1 and data.shape[2] > 1 then
    check_count(data.shape[2])
    return data:unbind(2)
  end
  return type(data) == "table" and next(data) and not is_single(data[1]) and data or nil
end

local function one_series(values, name, x, x_count)
  local what = name and ("the series %s"):format(check.show(name)) or "the data"
  local y, count = read_numbers(values, what)
  if x and count ~= x_count then
    errors.raise("x has %d values, but %s has %d", x_count, what, count)
  elseif not x then
    x = host.array("float64", count)
    for i = 1, count do
      x[i - 1] = i
    end
  end
  return { name = name and terminal.printable(tostring(name)), count = count, x = x, y = y }
end

---@param data any
---@param x_values? luagrad.Tensor|number[]
---@return luagrad.Series[]
function series.read(data, x_values)
  local parts, x, x_count = split(data), nil, nil
  if type(x_values) ~= "nil" then
    x, x_count = read_numbers(x_values, "x")
  end
  if not parts then
    return { one_series(data, nil, x, x_count) }
  end
  local names = lists.sorted_keys(parts)
  check_count(#names)
  return lists.map(names, function(name)
    return one_series(parts[name], name, x, x_count)
  end)
end

---The extent of the points that can be drawn along `axis`, which is empty if there are none.
---@param list luagrad.Series[]
---@param axis "x"|"y"
---@return number least, number most, integer left_out, boolean are_whole
function series.extent(list, axis)
  local least, most, left_out, are_whole = math.huge, -math.huge, 0, true
  for _, one in ipairs(list) do
    local values = one[axis]
    for i = 0, one.count - 1 do
      if series.is_finite(one.x[i]) and series.is_finite(one.y[i]) then
        least, most, are_whole = math.min(least, values[i]), math.max(most, values[i]), are_whole and values[i] % 1 == 0
      else
        left_out = left_out + 1
      end
    end
  end
  return least, most, left_out, are_whole
end

-- The first edge, width and number of the bins. Whole numbers get bins of a whole width, or some would count double.
local function choose_bins(list, bins)
  local least, most, _, are_whole = series.extent(list, "y")
  if least >= most then
    local middle = least == most and least or 0
    local width = math.max(1, math.abs(middle) * 1e-3)
    return middle - width / 2, width, 1
  elseif not bins and are_whole and most - least < 2 ^ 53 then
    local width = math.ceil((most - least + 1) / MOST_BINS)
    return least - 0.5, width, math.ceil((most - least + 1) / width)
  end
  bins = bins or math.min(MOST_BINS, math.ceil(2 * math.max(list[1].count, 8) ^ (1 / 3)))
  return least, math.max(most / bins - least / bins, 2 ^ -1022), bins
end

---Counts the values of each series in the same bins.
---@param list luagrad.Series[]
---@param bins? integer
---@return luagrad.Series[] counts at the middles of the bins
---@return number width
function series.histogram(list, bins)
  local first, width, count = choose_bins(list, bins)
  return lists.map(list, function(one)
    local x, y = host.array("float64", count), host.array("float64", count)
    for bin = 0, count - 1 do
      x[bin] = 2 * (first / 2 + (bin + 0.5) * (width / 2))
    end
    for i = 0, one.count - 1 do
      if series.is_finite(one.y[i]) then
        local bin = math.min(count - 1, math.floor((one.y[i] / 2 - first / 2) / width * 2))
        y[bin] = y[bin] + 1
      end
    end
    return { name = one.name, count = count, x = x, y = y }
  end),
    width
end

---The least distance between neighbours in x, which a bar may take.
---@param list luagrad.Series[]
---@return number
function series.spacing(list)
  local least = math.huge
  for _, one in ipairs(list) do
    local sorted = {}
    for i = 0, one.count - 1 do
      sorted[#sorted + 1] = series.is_finite(one.x[i]) and one.x[i] or nil
    end
    table.sort(sorted)
    for i = 2, #sorted do
      least = sorted[i] > sorted[i - 1] and math.min(least, sorted[i] - sorted[i - 1]) or least
    end
  end
  return least < math.huge and least or 1
end

return series
