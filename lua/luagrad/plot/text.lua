-- Draws a figure in characters. Each has two by four Braille dots, and bars are made of blocks.

local axis = require("luagrad.plot.axis")
local bit = require("bit")
local lists = require("luagrad.lists")
local marks = require("luagrad.plot.marks")
local terminal = require("luagrad.terminal")

local MOST_COLUMNS, MOST_ROWS = 100, 18
local COLORS = { "blue", "yellow", "green", "red", "magenta", "cyan" }
local SYMBOLS = { "*", "+", "o", "x", "#", "@", "%", "=" } -- for series that colour cannot tell apart
local DOT_BITS = { [0] = 0x01, 0x08, 0x02, 0x10, 0x04, 0x20, 0x40, 0x80 } -- by row, then column
local UPPER_DOTS, LOWER_DOTS = 0x1B, 0xE4

local function round(value)
  return math.floor(value + 0.5)
end

-- Drawing. Each cell belongs to the last series that touched it. The frame starts in the middle of the first row, so
-- that every tick is in the middle of one.

local function set_dot(canvas, number, x, y)
  local index = math.floor(y / 4) * canvas.columns + math.floor(x / 2)
  local before = canvas.owners[index] == number and canvas.dots[index] or 0
  canvas.dots[index], canvas.owners[index] = bit.bor(before, DOT_BITS[y % 4 * 2 + x % 2]), number
end

local function draw_line(canvas, number, line)
  for i, to in ipairs(line) do
    local from = line[math.max(1, i - 1)]
    local steps = math.max(1, math.ceil(math.max(math.abs(to[1] - from[1]), math.abs(to[2] - from[2]))))
    for step = 1, steps do
      local x, y = from[1] + (to[1] - from[1]) * step / steps, from[2] + (to[2] - from[2]) * step / steps
      set_dot(canvas, number, round(x), round(y + 1.5))
    end
  end
end

-- A bar reaches half a row further down than its values, so that the least shows and all stand on the axis.
local function draw_bar(canvas, number, bar)
  local first = math.min(round(bar.left / 2), canvas.columns - 1)
  for column = first, math.max(first, round(bar.right / 2) - 1) do
    for half_row = round(bar.top / 2) + 1, round(bar.bottom / 2) + 1 do
      set_dot(canvas, number, 2 * column, 2 * half_row)
    end
  end
end

local function draw(canvas, frame, figure)
  for number, one in ipairs(figure.series) do
    if figure.bar_width then
      for _, bar in ipairs(marks.bars(frame, figure, number)) do
        draw_bar(canvas, number, bar)
      end
    else
      for _, line in ipairs((figure.kind == "line" and marks.lines or marks.dots)(frame, one)) do
        draw_line(canvas, number, line)
      end
    end
  end
end

-- Writing

local function glyph(figure, file, number, dots)
  local text = string.char(0xE2, 0xA0 + math.floor(dots / 64), 0x80 + dots % 64)
  if #figure.series > (terminal.has_color(file) and #COLORS or 1) then
    text = SYMBOLS[(number - 1) % #SYMBOLS + 1]
  elseif figure.bar_width then
    text = bit.band(dots, UPPER_DOTS) == 0 and "▄" or bit.band(dots, LOWER_DOTS) == 0 and "▀" or "█"
  end
  return terminal.paint(COLORS[(number - 1) % #COLORS + 1], text, file)
end

local function row_of(canvas, figure, file, row)
  local cells = {}
  for index = row * canvas.columns, (row + 1) * canvas.columns - 1 do
    cells[#cells + 1] = canvas.dots[index] and glyph(figure, file, canvas.owners[index], canvas.dots[index]) or " "
  end
  return (table.concat(cells):gsub(" +$", ""))
end

-- The line of the x axis and that of its labels, of which any that would run into the last is left out.
local function x_axis_lines(frame, columns, margin)
  local rule, labels = lists.filled(columns, "─"), ""
  for _, tick in ipairs(frame.x.ticks) do
    local column, width = math.floor(round((marks.place(frame, tick.value, 0))) / 2), terminal.width(tick.label)
    local start = math.max(0, math.min(margin + 2 + column - math.floor((width - 1) / 2), margin + 2 + columns - width))
    if labels == "" or start > terminal.width(labels) then
      rule[column + 1], labels = "┬", labels .. (" "):rep(start - terminal.width(labels)) .. tick.label
    end
  end
  return { (" "):rep(margin) .. " └" .. table.concat(rule), labels }
end

local function legend_lines(figure, file, indent, columns)
  local lines = {}
  for number, one in ipairs(figure.series[1].name and figure.series or {}) do
    local item = glyph(figure, file, number, figure.bar_width and 0xFF or 0x36):rep(2) .. " " .. one.name
    if lines[1] and terminal.width(lines[#lines] .. item) + 3 <= #indent + columns then
      lines[#lines] = lines[#lines] .. "   " .. item
    else
      lines[#lines + 1] = indent .. item
    end
  end
  lines[#lines + 1] = figure.note and indent .. figure.note
  return lines
end

---@param figure luagrad.Figure
---@param file file* where it will be written
---@return string
return function(figure, file)
  local screen_columns, screen_rows = terminal.size()
  local room = math.max(6, math.min(MOST_ROWS, screen_rows - 7))
  local y, labels, margin = axis.new(figure.y, math.floor(room / 3), true), {}, 0
  local intervals = math.max(1, #y.ticks - 1)
  local last_row = intervals * math.max(1, math.floor(room / intervals))
  for _, tick in ipairs(y.ticks) do
    labels[round((1 - axis.share(y, tick.value)) * last_row)], margin = tick.label, math.max(margin, #tick.label)
  end
  local columns = math.max(10, math.min(MOST_COLUMNS, screen_columns) - margin - 3)
  local x = figure.labels and axis.of_labels(figure.labels) or axis.new(figure.x, math.max(2, math.floor(columns / 9)))
  local frame = { x = x, y = y, width = 2 * columns - 1, height = 4 * last_row }
  local canvas, indent = { columns = columns, dots = {}, owners = {} }, (" "):rep(margin + 2)
  draw(canvas, frame, figure)

  local lines = { figure.title and indent .. terminal.paint("bold", figure.title, file) }
  for row = 0, last_row do
    local label = ("%" .. margin + 1 .. "s"):format((labels[row] or "") .. " ")
    lines[#lines + 1] = label .. (labels[row] and "┤" or "│") .. row_of(canvas, figure, file, row)
  end
  lines = lists.join(lines, x_axis_lines(frame, columns, margin), legend_lines(figure, file, indent, columns))
  return table.concat(lines, "\n") .. "\n"
end
