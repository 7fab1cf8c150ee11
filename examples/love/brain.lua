-- What the moths know, and how they learn it. All of luagrad's part in the game is in this file.
--
-- A network guesses, for each cell and each of the four moves, how many moves it will then take to reach the lamp. It
-- learns by Q-learning: a move should cost one more than the best move from where it leads. So knowledge spreads out
-- from the lamp, and flows round the walls, as you can see in the glow.

local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim

-- With a pack of kernels in the game's folder or archive, players need no compiler.
if love.filesystem.getInfo("kernels.pack") then
  lg.load_kernels((love.filesystem.read("kernels.pack")))
end

local brain = { WIDTH = 32, HEIGHT = 20, MOTHS = 60, lessons = 0 }
brain.MOVES = { { 1, 0 }, { -1, 0 }, { 0, 1 }, { 0, -1 } }

local WIDTH, HEIGHT, CELLS = brain.WIDTH, brain.HEIGHT, brain.WIDTH * brain.HEIGHT
local HIDDEN, FARTHEST, FORESIGHT = 96, 100, 6

---Pixels count from 0, and cells from 1. A place past the edge counts as the edge.
function brain.cell_at(x, y)
  return math.min(math.max(y, 0), HEIGHT - 1) * WIDTH + math.min(math.max(x, 0), WIDTH - 1) + 1
end

local neighbours = {}
for y = 0, HEIGHT - 1 do
  for x = 0, WIDTH - 1 do
    for _, move in ipairs(brain.MOVES) do
      table.insert(neighbours, brain.cell_at(x + move[1], y + move[2]))
    end
  end
end
neighbours = lg.tensor(neighbours, { dtype = "int32" }):reshape({ CELLS, 4 })

local Network = nn.module("Network")

function Network:init()
  self.rows, self.columns = nn.Embedding(HEIGHT, HIDDEN), nn.Embedding(WIDTH, HIDDEN)
  self.layers = nn.Sequential({ lg.relu, nn.Linear(HIDDEN, HIDDEN), lg.relu, nn.Linear(HIDDEN, 4) })
end

function Network:forward(cells) -- {n} to costs of {n, 4}
  return 20 * self.layers(self.rows((cells - 1):idiv(WIDTH) + 1) + self.columns((cells - 1) % WIDTH + 1))
end

local network = Network()
local opt = optim.Adam(network, { lr = 0.003 })

-- Warm where the moths think that the lamp is near. The result is laid out as an ImageData is.
local function glow_of(distance)
  local warmth = (-distance / 22):exp():unsqueeze(2)
  return lg.cat({ 255 * warmth ^ 0.8, 215 * warmth ^ 1.5, 45 + 70 * warmth, lg.full({ CELLS, 1 }, 255) }, 2)
    :cast("uint8")
end

-- One lesson, on every move from every cell. In the map's pixels, red marks a wall and green the lamp.
local learn = lg.jit(function(pixels)
  local is_wall, is_lamp = pixels[{ {}, 1 }]:gt(127), pixels[{ {}, 2 }]:gt(127)
  local cells = lg.range(1, CELLS, { dtype = "int32" })
  local costs = network(cells)
  local leads_to = is_wall[neighbours]:where(cells:unsqueeze(2), neighbours)
  local function distance_by(guesses)
    return is_lamp:where(0, guesses:min(2):clamp(0, FARTHEST))
  end
  -- Looking a few moves ahead gives better guesses than the network's own, for it to learn from.
  local better = costs:detach()
  for _ = 1, FORESIGHT do
    better = 1 + distance_by(better)[leads_to]
  end
  opt:zero_grad()
  is_wall:unsqueeze(2):where(0, (costs - better) ^ 2):mean():backward()
  opt:step()
  return glow_of(distance_by(costs:detach()))
end)

-- Each moth draws a move, and the cheaper ones are likelier.
local choose = lg.jit(function(cells)
  return (-2 * network(cells)):softmax():multinomial(1):cast("int32")
end)

local is_ready = false

---Returns a function to call once a frame. It learns from the ImageData `map`, and paints the ImageData `glow`.
function brain.start(map, glow)
  local function pixels()
    return lg.from_pointer(map:getFFIPointer(), { CELLS, 4 }, { dtype = "uint8" }) -- a copy
  end

  -- Recording a function takes some milliseconds on this thread, so it is done now. Compiling goes on meanwhile.
  local compiling = lg.background(choose.compile, choose, lg.ones({ brain.MOTHS }, { dtype = "int32" }))
  local lesson = lg.background(learn, pixels())

  -- In a coroutine, `wait` yields until the job is done. So this reads as a plain loop, and never holds up a frame.
  return coroutine.wrap(function()
    compiling:wait()
    is_ready = true
    while true do
      lesson:wait():copy_to(glow:getFFIPointer(), glow:getSize())
      lesson, brain.lessons = lg.background(learn, pixels()), brain.lessons + 1
      coroutine.yield()
    end
  end)
end

---A move for each moth, given a list of their cells. This takes microseconds, so it runs within the frame.
function brain.moves(cells)
  return is_ready and choose(lg.tensor(cells, { dtype = "int32" })):flatten():totable() or nil
end

return brain
