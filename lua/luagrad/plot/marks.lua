-- Turns series into lines, dots and bars on a grid of pixels, and drops what the grid is too coarse to show.

local axis = require("luagrad.plot.axis")
local series = require("luagrad.plot.series")

local marks = {}

---@class luagrad.Frame
---@field x luagrad.Axis
---@field y luagrad.Axis
---@field width number
---@field height number

---@param frame luagrad.Frame
---@return number column from the left
---@return number row from the top
function marks.place(frame, x, y)
  return axis.share(frame.x, x) * frame.width, (1 - axis.share(frame.y, y)) * frame.height
end

local function is_drawn(one, i)
  return i < one.count and series.is_finite(one.x[i]) and series.is_finite(one.y[i])
end

-- Of the points from `first` that share its column, adds the first, the extremes and the last. Returns the next.
local function add_column(line, frame, one, first)
  local column, top, bottom, i = math.floor((marks.place(frame, one.x[first], 0))), first, first, first + 1
  while is_drawn(one, i) and math.floor((marks.place(frame, one.x[i], 0))) == column do
    top, bottom, i = one.y[i] > one.y[top] and i or top, one.y[i] < one.y[bottom] and i or bottom, i + 1
  end
  local previous
  for _, kept in ipairs({ first, math.min(top, bottom), math.max(top, bottom), i - 1 }) do
    line[#line + 1], previous = kept ~= previous and { marks.place(frame, one.x[kept], one.y[kept]) } or nil, kept
  end
  return i
end

-- Whether a line that lies within one column is new there. Scattered gaps would otherwise leave a line for each point.
local function is_new(seen, line)
  local column, top, bottom = math.floor(line[1][1]), math.huge, 0
  for _, point in ipairs(line) do
    if math.floor(point[1]) ~= column then
      return true
    end
    top, bottom = math.min(top, point[2]), math.max(bottom, point[2])
  end
  local adds = false
  for row = math.floor(top), math.floor(bottom) do
    adds, seen[column * 4096 + row] = adds or not seen[column * 4096 + row], true
  end
  return adds
end

---@param frame luagrad.Frame
---@param one luagrad.Series
---@return number[][][] lines each a list of points; a value that is not finite ends a line
function marks.lines(frame, one)
  local lines, seen, i = {}, {}, 0
  while i < one.count do
    local line = {}
    while is_drawn(one, i) do
      i = add_column(line, frame, one, i)
    end
    lines[#lines + 1], i = line[1] and is_new(seen, line) and line or nil, i + 1
  end
  return lines
end

---@param frame luagrad.Frame
---@param one luagrad.Series
---@return number[][][] lines of one point each
function marks.dots(frame, one)
  local dots, seen = {}, {}
  for i = 0, one.count - 1 do
    local line = is_drawn(one, i) and { { marks.place(frame, one.x[i], one.y[i]) } }
    dots[#dots + 1] = line and is_new(seen, line) and line or nil
  end
  return dots
end

---The bars of one series. Those of all the series at one x stand side by side, and those in one column merge.
---@param frame luagrad.Frame
---@param figure luagrad.Figure
---@param number integer of the series
---@return { left: number, right: number, top: number, bottom: number }[]
function marks.bars(frame, figure, number)
  local one, width, bars, by_column = figure.series[number], figure.bar_width / #figure.series, {}, {}
  local offset = (number - 1) * width - figure.bar_width / 2
  for i = 0, one.count - 1 do
    if is_drawn(one, i) and one.y[i] ~= 0 then
      local left, top = marks.place(frame, one.x[i] + offset, math.max(one.y[i], 0))
      local right, bottom = marks.place(frame, one.x[i] + offset + width, math.min(one.y[i], 0))
      local bar = by_column[math.floor(left)]
      if bar then
        bar.right, bar.top, bar.bottom =
          math.max(bar.right, right), math.min(bar.top, top), math.max(bar.bottom, bottom)
      else
        bars[#bars + 1] = { left = left, right = right, top = top, bottom = bottom }
        by_column[math.floor(left)] = bars[#bars]
      end
    end
  end
  return bars
end

return marks
