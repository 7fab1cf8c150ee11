-- A small network that guesses the next character of a text from the eight before it. All of luagrad's part in the
-- plugin is in this file.
--
-- Its methods are called in a coroutine, where `wait` yields while another thread compiles and computes.

local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim

-- No size depends on the text, so the kernels are compiled once and then come from the cache.
local CONTEXT, KINDS, WIDTH, HIDDEN, BATCH = 8, 256, 16, 192, 256
local CHARACTER, TEMPERATURE = ".[\128-\191]*", 0.6 -- in UTF-8, those bytes continue a character

local Model = {}
Model.__index = Model

-- Gives each distinct character a number from 1. If there are too many kinds, the latecomers are left out.
local function number_characters(text)
  local alphabet, number_of, numbers = {}, {}, {}
  for character in text:gmatch(CHARACTER) do
    if not number_of[character] and #alphabet < KINDS then
      table.insert(alphabet, character)
      number_of[character] = #alphabet
    end
    numbers[#numbers + 1] = number_of[character]
  end
  return alphabet, number_of, numbers
end

local function integers(list)
  return lg.tensor(list, { dtype = "int32" })
end

function Model.new(text)
  local self = setmetatable({}, Model)
  self.alphabet, self.number_of, self.numbers = number_characters(text)
  self.is_used = lg.range(1, KINDS):le(#self.alphabet):realize()

  local network = nn.Sequential({
    nn.Embedding(KINDS, WIDTH),
    nn.Flatten(),
    nn.Linear(CONTEXT * WIDTH, HIDDEN),
    lg.relu,
    nn.Linear(HIDDEN, KINDS),
  })
  self.opt = optim.Adam(network)

  -- Each row of `windows` has CONTEXT characters, and then the one to guess.
  self.step = lg.jit(function(windows)
    local loss = network(windows[{ {}, { 1, CONTEXT } }]):cross_entropy(windows[{ {}, CONTEXT + 1 }])
    self.opt:zero_grad()
    loss:backward()
    self.opt:step()
    return loss
  end)

  self.draw = lg.jit(function(recent)
    return self.is_used:where(network(recent) / TEMPERATURE, -math.huge):softmax():multinomial(1)
  end)
  lg.background(self.draw.compile, self.draw, lg.ones({ 1, CONTEXT }, { dtype = "int32" })):wait()
  return self
end

---Takes one step on a random batch, and returns the loss.
function Model:learn(rate)
  local windows = {}
  for row = 1, BATCH do
    local first = math.random(#self.numbers - CONTEXT)
    windows[row] = { unpack(self.numbers, first, first + CONTEXT) }
  end
  self.opt.lr = rate
  return lg.background(self.step, integers(windows)):wait():item()
end

---Returns `count` characters to follow `prompt`. One takes microseconds, so this needs no job.
function Model:write(prompt, count)
  local numbers, written = vim.list_slice(self.numbers, #self.numbers - CONTEXT + 1), {}
  for character in prompt:gmatch(CHARACTER) do
    numbers[#numbers + 1] = self.number_of[character]
  end
  for i = 1, count do
    local number = self.draw(integers({ vim.list_slice(numbers, #numbers - CONTEXT + 1) })):item()
    numbers[#numbers + 1], written[i] = number, self.alphabet[number]
  end
  return table.concat(written)
end

return Model
