-- Lays a batch of images out as one picture of 8-bit colours, small enough for a terminal.

local host = require("luagrad.host")

local GAP = 2
local LEAST_SIDE = 16 -- smaller images are enlarged

-- The values that are black and white.
local function levels(values, count, dtype)
  local least, most = math.huge, -math.huge
  for i = 0, count - 1 do
    local value = host.value(values, i, "float64")
    if math.abs(value) < math.huge then
      least, most = math.min(least, value), math.max(most, value)
    end
  end
  if dtype == "uint8" then
    return 0, 255
  elseif least >= most or least >= 0 and most <= 1 then
    return 0, 1
  end
  return least, most
end

-- The number of images in a row that lets them be largest, and their scale. One screenful is aimed at, but a large
-- batch scrolls rather than shrink past recognition.
local function arrange(count, height, width, most_width, most_height)
  local side, best = math.max(height, width), 0
  for across = 1, count do
    local down = math.ceil(count / across)
    local fits = math.min(((most_width + GAP) / across - GAP) / width, ((most_height + GAP) / down - GAP) / height)
    best = math.max(best, fits)
  end
  local least = math.min(1, 2 * LEAST_SIDE / side, most_width / width)
  local scale = math.max(least, math.min(best, math.ceil(LEAST_SIDE / side)))
  scale = scale > 1 and math.floor(scale) or scale
  local shown_width = math.max(1, math.floor(width * scale + 1e-9))
  local across = math.max(1, math.min(count, math.floor((most_width + GAP) / (shown_width + GAP))))
  return across, math.max(1, math.floor(height * scale + 1e-9)), shown_width
end

-- The offsets of the first and last of `size` pixels that fall in the one at `position` of `shown`.
local function span(position, shown, size)
  local first = math.floor((position - 1) * size / shown)
  return first, math.max(first, math.floor(position * size / shown) - 1)
end

-- The mean of a channel over one shown pixel, from 0 to 1. NaN is black.
local function mean(source, plane, y, x)
  local top, bottom = span(y, source.shown_height, source.height)
  local left, right = span(x, source.shown_width, source.width)
  local sum = 0
  for row = top, bottom do
    for column = left, right do
      local value = host.value(source.values, (plane * source.height + row) * source.width + column, "float64")
      local share = (value / 2 - source.black / 2) / (source.white / 2 - source.black / 2)
      sum = sum + (share > 0 and math.min(share, 1) or 0)
    end
  end
  return sum / ((bottom - top + 1) * (right - left + 1))
end

local function pixel(source, number, y, x)
  local plane, color = (number - 1) * source.channels, {}
  local opacity = source.channels == 4 and mean(source, plane + 3, y, x) or 1
  for i = 1, 3 do
    color[i] = i > source.channels and color[1] or math.floor(255 * opacity * mean(source, plane + i - 1, y, x) + 0.5)
  end
  return color
end

---@param batch luagrad.Tensor NCHW
---@param most_width integer
---@param most_height integer
---@return { width: integer, [integer]: integer[][] } rows of `{ red, green, blue }`, with nil between the images
return function(batch, most_width, most_height)
  local count, channels, height, width = unpack(batch.shape)
  local across, shown_height, shown_width = arrange(count, height, width, most_width, most_height)
  local carrier = batch.dtype == "float64" and "float64" or "float32"
  local source =
    { channels = channels, height = height, width = width, shown_height = shown_height, shown_width = shown_width }
  source.values = host.read(batch:detach():cast(carrier), carrier, batch:numel())
  source.black, source.white = levels(source.values, batch:numel(), batch.dtype)
  local rows = { width = across * (shown_width + GAP) - GAP }
  for y = 1, math.ceil(count / across) * (shown_height + GAP) - GAP do
    rows[y] = {}
  end
  for number = 1, count do
    local top, left =
      math.floor((number - 1) / across) * (shown_height + GAP), (number - 1) % across * (shown_width + GAP)
    for y = 1, shown_height do
      for x = 1, shown_width do
        rows[top + y][left + x] = pixel(source, number, y, x)
      end
    end
  end
  return rows
end
