-- Learns to balance a pole on a cart by policy gradient (REINFORCE): play a few episodes, then make the actions that
-- were followed by long lives more likely. The world is plain Lua, and only the policy is tensors.
--
--   luagrad examples/cartpole.lua [SEED [UPDATES]]
--
-- It stops when the last 100 episodes average 475 of the 500 possible steps, or else after UPDATES updates.

local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim

local MOST_STEPS, GOAL, EPISODES_AN_UPDATE, DISCOUNT = 500, 475, 10, 0.99

local seed = assert(tonumber(arg[1] or 1), "SEED must be a number")
local updates = assert(tonumber(arg[2] or 300), "UPDATES must be a number")

lg.seed(seed)
math.randomseed(seed)

-- The physics is that of Barto, Sutton and Anderson. A state is { position, speed, angle, spin }.
local GRAVITY, TOTAL_MASS, POLE_MASS, HALF_LENGTH, TICK = 9.8, 1.1, 0.1, 0.5, 0.02
local PUSHES = { -10, 10 } -- actions count from 1, so they index this list

local function first_state()
  local state = {}
  for i = 1, 4 do
    state[i] = 0.1 * math.random() - 0.05
  end
  return state
end

local function next_state(state, action)
  local position, speed, angle, spin = unpack(state)
  local sin, cos, leverage = math.sin(angle), math.cos(angle), POLE_MASS * HALF_LENGTH / TOTAL_MASS
  local thrust = PUSHES[action] / TOTAL_MASS + leverage * spin ^ 2 * sin
  local twist = (GRAVITY * sin - cos * thrust) / (HALF_LENGTH * 4 / 3 - leverage * cos ^ 2)
  local acceleration = thrust - leverage * twist * cos
  return { position + TICK * speed, speed + TICK * acceleration, angle + TICK * spin, spin + TICK * twist }
end

local function has_fallen(state)
  return math.abs(state[1]) > 2.4 or math.abs(state[3]) > math.rad(12)
end

-- The policy gives a logit for each push.
local policy = nn.Sequential({ nn.Linear(4, 32), lg.tanh, nn.Linear(32, #PUSHES) })
local opt = optim.Adam(policy, { lr = 0.02 })

local choose = lg.jit(function(state)
  return policy(state):softmax():multinomial(1)
end)

-- Plays one episode, and adds each step to `log` with its return: the discounted count of the steps from there on.
local function play(log)
  local state, length = first_state(), 0
  repeat
    local action = choose(lg.tensor(state)):item()
    table.insert(log.states, state)
    table.insert(log.actions, action)
    state, length = next_state(state, action), length + 1
  until has_fallen(state) or length == MOST_STEPS
  -- An episode that the clock ends is no failure, so it counts as going on for ever.
  local horizon = has_fallen(state) and length or math.huge
  for step = 1, length do
    table.insert(log.returns, (1 - DISCOUNT ^ (horizon - step + 1)) / (1 - DISCOUNT))
  end
  return length
end

-- The log has another length every time, so this is left to run without lg.jit.
local function learn(log)
  local returns = lg.tensor(log.returns)
  local advantages = (returns - returns:mean()) / (returns:std() + 1)
  local surprises = policy(lg.tensor(log.states)):cross_entropy(log.actions, { reduction = "none" })
  opt:zero_grad()
  lg.mean(advantages * surprises):backward()
  opt:step()
end

local lengths = {}

local function recent_mean()
  local total, count = 0, math.min(#lengths, 100)
  for i = #lengths - count + 1, #lengths do
    total = total + lengths[i]
  end
  return total / count
end

for update = 1, updates do
  local log = { states = {}, actions = {}, returns = {} }
  for _ = 1, EPISODES_AN_UPDATE do
    table.insert(lengths, play(log))
  end
  if #lengths >= 100 and recent_mean() >= GOAL then
    print(("solved after %d episodes: the last 100 average %.1f steps"):format(#lengths, recent_mean()))
    return
  elseif update % 10 == 0 then
    print(("episode %d: the last 100 average %.1f steps"):format(#lengths, recent_mean()))
  end
  learn(log)
end
print(("not solved in %d episodes"):format(#lengths))
