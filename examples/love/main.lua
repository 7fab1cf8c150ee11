-- Moths learn their way to a lamp while you draw walls to stop them. Run it with `love examples/love`.
--
-- This file is an ordinary LÖVE game. brain.lua has the learning.

local brain = require("brain")

local WIDTH, HEIGHT, SCALE, MOVE_SECONDS = brain.WIDTH, brain.HEIGHT, 24, 0.08
local EMPTY, WALL, LAMP = { 0, 0, 0, 0 }, { 1, 0, 0, 1 }, { 0, 1, 0, 1 }

-- The world is a picture with a pixel for each cell. The brain reads `map` and paints `glow`.
local map, glow = love.image.newImageData(WIDTH, HEIGHT), love.image.newImageData(WIDTH, HEIGHT)
local glow_image = love.graphics.newImage(glow)

local lamp, moths = { x = 28, y = 10 }, {}
local since_move, arrivals, think = 0, 0, nil

local function is_inside(x, y)
  return x >= 0 and x < WIDTH and y >= 0 and y < HEIGHT
end

local function is_open(x, y)
  return is_inside(x, y) and map:getPixel(x, y) == 0
end

local function paint(x, y, kind)
  if is_inside(x, y) and not (x == lamp.x and y == lamp.y) then
    map:setPixel(x, y, unpack(kind))
  end
end

local function move_lamp(x, y)
  map:setPixel(lamp.x, lamp.y, unpack(EMPTY))
  map:setPixel(x, y, unpack(LAMP))
  lamp.x, lamp.y = x, y
end

local function hatch()
  local x, y = love.math.random(0, 2), love.math.random(0, HEIGHT - 1)
  return { x = x, y = y, from_x = x, from_y = y, phase = 7 * love.math.random() }
end

function love.load()
  move_lamp(lamp.x, lamp.y)
  for y = 0, 13 do
    paint(10, y, WALL)
    paint(21, HEIGHT - 1 - y, WALL)
  end
  for i = 1, brain.MOTHS do
    moths[i] = hatch()
  end
  think = brain.start(map, glow)
end

local function move_moths()
  local cells = {}
  for i, moth in ipairs(moths) do
    cells[i], moth.from_x, moth.from_y = brain.cell_at(moth.x, moth.y), moth.x, moth.y
  end
  for i, move in ipairs(brain.moves(cells) or {}) do
    local moth, dx, dy = moths[i], unpack(brain.MOVES[move])
    if moth.x == lamp.x and moth.y == lamp.y then
      moths[i], arrivals = hatch(), arrivals + 1
    elseif not is_open(moth.x, moth.y) then -- a wall was drawn over it
      moths[i] = hatch()
    elseif is_open(moth.x + dx, moth.y + dy) then
      moth.x, moth.y = moth.x + dx, moth.y + dy
    end
  end
end

local function follow_mouse()
  local x, y = math.floor(love.mouse.getX() / SCALE), math.floor(love.mouse.getY() / SCALE)
  if love.mouse.isDown(1, 2) then
    paint(x, y, love.mouse.isDown(1) and WALL or EMPTY)
  elseif love.keyboard.isDown("space") and is_inside(x, y) then
    move_lamp(x, y)
  end
end

function love.update(seconds)
  follow_mouse()
  think()
  since_move = since_move + seconds
  if since_move >= MOVE_SECONDS then
    since_move = since_move % MOVE_SECONDS
    move_moths()
  end
end

local function draw_world()
  love.graphics.setColor(1, 1, 1)
  glow_image:replacePixels(glow)
  love.graphics.draw(glow_image)
  love.graphics.circle("fill", lamp.x + 0.5, lamp.y + 0.5, 0.5, 24)
  love.graphics.setColor(0.3, 0.42, 0.5)
  for y = 0, HEIGHT - 1 do
    for x = 0, WIDTH - 1 do
      if not is_open(x, y) then
        love.graphics.rectangle("fill", x, y, 1, 1)
      end
    end
  end
end

local function draw_moth(moth)
  local time, along = love.timer.getTime() + moth.phase, since_move / MOVE_SECONDS
  local x = moth.from_x + along * (moth.x - moth.from_x) + 0.5 + 0.2 * math.sin(5 * time)
  local y = moth.from_y + along * (moth.y - moth.from_y) + 0.5 + 0.2 * math.cos(7 * time)
  local span = 0.22 + 0.1 * math.sin(40 * time)
  love.graphics.polygon("fill", x, y, x - span, y - 0.2, x - span, y + 0.15)
  love.graphics.polygon("fill", x, y, x + span, y - 0.2, x + span, y + 0.15)
end

function love.draw()
  love.graphics.scale(SCALE)
  draw_world()
  love.graphics.setColor(1, 1, 0.9)
  for _, moth in ipairs(moths) do
    draw_moth(moth)
  end
  love.graphics.origin()
  local status = ("%d lessons    %d moths arrived    %d frames a second"):format(
    brain.lessons,
    arrivals,
    love.timer.getFPS()
  )
  love.graphics.print(brain.lessons > 0 and status or "waking up...", 8, HEIGHT * SCALE + 9)
  love.graphics.printf(
    "left button: wall    right: erase    space: move the lamp",
    0,
    HEIGHT * SCALE + 9,
    WIDTH * SCALE - 8,
    "right"
  )
end

function love.keypressed(key)
  if key == "escape" then
    love.event.quit()
  end
end
