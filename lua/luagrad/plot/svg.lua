-- Draws a figure as SVG. The plot has a fixed size, and the page grows to hold the labels and the legend.

local axis = require("luagrad.plot.axis")
local marks = require("luagrad.plot.marks")
local terminal = require("luagrad.terminal")

local WIDTH, HEIGHT, PADDING, LINE_HEIGHT = 640, 360, 16, 20
local LETTER = 7.5 -- a generous width for one, since the viewer chooses the font
local COLORS = { "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7f3c8d", "#555555" }
local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }

local function add(page, format, ...)
  page[#page + 1] = format:format(...)
end

local function add_text(page, x, y, text, attributes)
  add(page, '<text x="%.1f" y="%.1f"%s>%s</text>', x, y, attributes or "", (text:gsub("[&<>]", ENTITIES)))
end

local function width_of(text)
  return LETTER * terminal.width(text or "")
end

local function color_of(number)
  return COLORS[(number - 1) % #COLORS + 1]
end

local function add_axes(page, frame)
  for _, tick in ipairs(frame.y.ticks) do
    local _, y = marks.place(frame, 0, tick.value)
    add(page, '<path d="M0 %.1fH%d" stroke="#e4e4e4"/>', y, WIDTH)
    add_text(page, -8, y + 4, tick.label, ' text-anchor="end"')
  end
  local taken = -math.huge
  for _, tick in ipairs(frame.x.ticks) do
    local x, half = marks.place(frame, tick.value, 0), width_of(tick.label) / 2
    if x - half >= taken then
      add(page, '<path d="M%.1f %dv5" stroke="#666"/>', x, HEIGHT)
      add_text(page, x, HEIGHT + LINE_HEIGHT, tick.label, ' text-anchor="middle"')
      taken = x + half + LETTER / 2
    end
  end
  add(page, '<path d="M0 0V%dH%d" fill="none" stroke="#666"/>', HEIGHT, WIDTH)
end

-- A line of one point is a dot, by its round ends.
local function add_lines(page, lines, color)
  local strokes, dots = {}, {}
  for _, line in ipairs(lines) do
    for i, point in ipairs(line) do
      add(
        line[2] and strokes or dots,
        not line[2] and "M%.1f %.1fh.01" or i == 1 and "M%.1f %.1f" or "L%.1f %.1f",
        unpack(point)
      )
    end
  end
  local path = '<path d="%s" fill="none" stroke="%s" stroke-width="%s" stroke-linecap="round" stroke-linejoin="round"/>'
  if strokes[1] then
    add(page, path, table.concat(strokes), color, 1.5)
  end
  if dots[1] then
    add(page, path, table.concat(dots), color, #dots > 2000 and 2 or 5)
  end
end

local function add_series(page, frame, figure, number)
  if not figure.bar_width then
    local lines = (figure.kind == "line" and marks.lines or marks.dots)(frame, figure.series[number])
    return add_lines(page, lines, color_of(number))
  end
  for _, bar in ipairs(marks.bars(frame, figure, number)) do
    local width, height = bar.right - bar.left, math.max(0.5, bar.bottom - bar.top)
    local rect = '<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>'
    add(page, rect, bar.left, bar.top, width > 4 and width - 1 or math.max(width, 1), height, color_of(number))
  end
end

-- Returns how far right and how far down it reaches.
local function add_legend(page, figure)
  local right, y = 0, 0
  for number, one in ipairs(figure.series[1].name and figure.series or {}) do
    add(page, '<rect x="%d" y="%d" width="12" height="12" rx="2" fill="%s"/>', WIDTH + PADDING, y, color_of(number))
    add_text(page, WIDTH + PADDING + 18, y + 10, one.name)
    right, y = math.max(right, WIDTH + PADDING + 18 + width_of(one.name)), y + LINE_HEIGHT
  end
  return right, y
end

local function widest_label(along)
  local widest = 0
  for _, tick in ipairs(along.ticks) do
    widest = math.max(widest, width_of(tick.label))
  end
  return widest
end

---@param figure luagrad.Figure
---@return string
return function(figure)
  local x = figure.labels and axis.of_labels(figure.labels) or axis.new(figure.x, 10)
  local frame, page = { x = x, y = axis.new(figure.y, 8, true), width = WIDTH, height = HEIGHT }, {}
  add_axes(page, frame)
  for number = 1, #figure.series do
    add_series(page, frame, figure, number)
  end
  if figure.title then
    add_text(page, 0, -PADDING, figure.title, ' font-size="15" font-weight="bold"')
  end
  if figure.note then
    add_text(page, 0, HEIGHT + 2 * LINE_HEIGHT, figure.note, ' fill="#666"')
  end
  local legend_right, legend_bottom = add_legend(page, figure)
  local overhang = widest_label(x) / 2
  local left = PADDING + math.max(widest_label(frame.y) + 8, overhang)
  local top = PADDING + (figure.title and 1.5 * LINE_HEIGHT or 0)
  local width = left + math.max(WIDTH + overhang, legend_right, 1.4 * width_of(figure.title)) + PADDING
  local height = top + math.max(HEIGHT + (figure.note and 2 or 1) * LINE_HEIGHT, legend_bottom) + PADDING
  return ([[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d">
<rect width="100%%" height="100%%" fill="white"/>
<g transform="translate(%d %d)" font-family="sans-serif" font-size="12" fill="#222">
%s
</g>
</svg>
]]):format(width, height, width, height, left, top, table.concat(page, "\n"))
end
