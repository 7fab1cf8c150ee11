-- An axis: its range, and ticks at round numbers.

local axis = {}

local LARGEST, LEAST_SPAN = 1.7976931348623157e308, 1e-300

---@class luagrad.Axis
---@field least number
---@field most number
---@field ticks { value: number, label: string }[]

local function bounded(value)
  return math.max(-LARGEST, math.min(LARGEST, value))
end

-- A range with no values, or with too few digits between its ends, is opened up.
local function drawable(least, most, is_whole)
  if least > most then
    return 0, 1
  end
  local size = bounded(math.max(math.abs(least), math.abs(most)))
  if most - least <= math.max(size * 1e-13, LEAST_SPAN) then
    local margin = size > LEAST_SPAN * 1e3 and math.max(size / 10, is_whole and 1 or 0) or 1
    least, most = least - margin, most + margin
  end
  return bounded(least), bounded(most)
end

-- The least of 1, 2 or 5 times a power of ten that is at least `rough`, and that power.
local function round_step(rough)
  local power = math.floor(math.log10(rough))
  for _, digit in ipairs({ 1, 2, 5 }) do
    if digit * 10 ^ power >= rough * (1 - 1e-9) then
      return digit * 10 ^ power, power
    end
  end
  return 10 ^ (power + 1), power + 1
end

local function label(value, power, size)
  local magnitude = math.floor(math.log10(size))
  if magnitude < 7 and magnitude > -5 then
    return ("%%.%df"):format(math.max(0, -power)):format(value)
  end
  local text = ("%%.%de"):format(math.max(0, magnitude - power)):format(value)
  return value == 0 and "0" or (text:gsub("e%+?(%-?)0*(%d)", "e%1%2"))
end

---@param range { least: number, most: number, is_whole: boolean? }
---@param intervals integer about the most that there is room for
---@param ends_at_ticks? boolean whether to widen the range so far
---@return luagrad.Axis
function axis.new(range, intervals, ends_at_ticks)
  local least, most = drawable(range.least, range.most, range.is_whole)
  local step, power = round_step(math.max(most / intervals - least / intervals, range.is_whole and 1 or 0))
  local first, last = math.ceil(least / step - 1e-9), math.floor(most / step + 1e-9)
  if ends_at_ticks then
    first, last = math.floor(least / step + 1e-9), math.ceil(most / step - 1e-9)
    least, most = bounded(first * step), bounded(last * step)
  end
  local ticks, size = {}, math.max(math.abs(least), math.abs(most))
  for multiple = first, last do
    local value = multiple == 0 and 0 or multiple * step
    ticks[#ticks + 1] = math.abs(value) <= LARGEST and { value = value, label = label(value, power, size) } or nil
  end
  return { least = least, most = most, ticks = ticks }
end

---An axis with one of `labels` at each of 1, 2, ...
---@param labels string[]
---@return luagrad.Axis
function axis.of_labels(labels)
  local ticks = {}
  for i, text in ipairs(labels) do
    ticks[i] = { value = i, label = text }
  end
  return { least = 0.5, most = #labels + 0.5, ticks = ticks }
end

---Where `value` lies, from 0 to 1. Halves, because the whole difference may overflow.
---@param along luagrad.Axis
---@param value number
---@return number
function axis.share(along, value)
  return math.max(0, math.min(1, (value / 2 - along.least / 2) / (along.most / 2 - along.least / 2)))
end

return axis
