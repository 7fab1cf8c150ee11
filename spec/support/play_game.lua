-- Stands in for the main.lua of examples/love, which is then game.lua. It plays until so many moths have arrived, and
-- prints what it saw.
--
--   love GAME ARRIVALS [SCREENSHOT]

function love.errorhandler(message)
  print(debug.traceback(message))
end

local started = love.timer.getTime()
require("game")
love.load()
love.load = nil
local loading = love.timer.getTime() - started

local update, print_text, goal, screenshot = love.update, love.graphics.print, tonumber(arg[2]), arg[3]
local updates, frames, status, ending = {}, {}, "", false

function love.graphics.print(text, ...)
  status = text
  print_text(text, ...)
end

local function spread(times)
  table.sort(times)
  local median, high = times[math.ceil(#times / 2)], times[math.ceil(#times * 0.99)]
  return ("median %.2f ms, 99th percentile %.2f ms, slowest %.2f ms"):format(
    median * 1e3,
    high * 1e3,
    times[#times] * 1e3
  )
end

local function finish(picture)
  if screenshot then
    local file = assert(io.open(screenshot, "wb"))
    file:write(picture:encode("png"):getString())
    file:close()
  end
  print(("%s\nafter %.1f s, %.0f ms of it loading"):format(status, love.timer.getTime() - started, loading * 1e3))
  print(("love.update: %s\nwhole frames: %s"):format(spread(updates), spread(frames)))
  print(("red near the lamp: %.2f, far from it: %.2f"):format(picture:getPixel(696, 216), (picture:getPixel(120, 2))))
  love.event.quit()
end

function love.update(seconds)
  love.timer.sleep(math.max(0, 1 / 60 - (love.timer.getTime() - (frames.last or 0)))) -- Xvfb has no vertical sync
  frames.last = love.timer.getTime()
  update(seconds)
  table.insert(updates, love.timer.getTime() - frames.last)
  table.insert(frames, seconds)
  if not ending and tonumber(status:match("(%d+) moths") or -1) >= goal then
    ending = true
    love.graphics.captureScreenshot(finish)
  end
end
