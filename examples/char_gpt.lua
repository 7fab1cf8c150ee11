-- Trains a small GPT to predict the next character of a text, compares it with two simple baselines on a part that it
-- has not seen, and lets it write.
--
--   luagrad examples/char_gpt.lua [FILE [STEPS]]
--
-- FILE is text in any language, of up to 50 MB. The default, the GPL as Debian ships it, is short: a novel and more
-- steps give better prose.

local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim
local read_text = dofile(arg[0]:match("^(.-)[^/]*$") .. "read_text.lua")

local CONTEXT, WIDTH, HEADS, BATCH, DROPOUT = 64, 64, 4, 32, 0.1

local path = arg[1] or "/usr/share/common-licenses/GPL-3"
local steps = assert(tonumber(arg[2] or 1000), "STEPS must be a number")

lg.seed(1)

local function refuse(reason)
  io.stderr:write(path, ": ", reason, "\n")
  os.exit(1)
end

local text, problem = read_text(path)
if not text then
  refuse(problem)
end

-- Each distinct character gets a number. They count from 1, so they index both `alphabet` and the embedding.
local alphabet, number_of, numbers = {}, {}, {}
for character in text:gmatch(".[\128-\191]*") do -- in UTF-8, those bytes continue a character
  if not number_of[character] then
    table.insert(alphabet, character)
    number_of[character] = #alphabet
  end
  table.insert(numbers, number_of[character])
end
if #numbers < 10 * (CONTEXT + 1) then
  refuse(("it has %d characters, and training needs at least %d"):format(#numbers, 10 * (CONTEXT + 1)))
end

-- The last tenth is held out, up to a length that is measured well in one batch.
local held_out = math.min(math.floor(#numbers / 10), 10000)
local train, validation = unpack(lg.tensor(numbers, { dtype = "int32" }):split({ #numbers - held_out, held_out }))
print(("%d characters, of %d kinds"):format(#numbers, #alphabet))

-- A block lets each position gather from those before it, and then transforms each position by itself.
local Block = nn.module("Block")

function Block:init()
  self.norm, self.qkv, self.merge = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
  self.mlp = nn.Sequential({ nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), lg.gelu, nn.Linear(4 * WIDTH, WIDTH) })
  self.dropout = nn.Dropout(DROPOUT)
end

function Block:forward(x) -- {batch, position, WIDTH}
  local qkv = self.qkv(self.norm(x)):unflatten(3, { 3, HEADS, -1 }):permute(3, 1, 4, 2, 5)
  local heads = lg.scaled_dot_product_attention(qkv[1], qkv[2], qkv[3], { is_causal = true })
  x = x + self.dropout(self.merge(heads:transpose(2, 3):flatten(3)))
  return x + self.dropout(self.mlp(x))
end

local GPT = nn.module("GPT")

function GPT:init()
  self.characters, self.positions = nn.Embedding(#alphabet, WIDTH), nn.Embedding(CONTEXT, WIDTH)
  self.layers = nn.Sequential({ Block(), Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, #alphabet) })
end

function GPT:forward(ids) -- {batch, CONTEXT} to logits of {batch, CONTEXT, #alphabet}
  return self.layers(self.characters(ids) + self.positions.weight)
end

local model = GPT()
local opt = optim.AdamW(model, { weight_decay = 0.1 })

-- Each row of `windows` has CONTEXT + 1 characters, and each but the last is asked for the one after it.
local function loss_of(predict, windows)
  local inputs, targets = windows[{ {}, { 1, -2 } }], windows[{ {}, { 2, -1 } }]
  return predict(inputs):flatten(1, 2):cross_entropy(targets:flatten())
end

-- The step takes no arguments: it draws its own batch, and random numbers advance on every replay.
local train_step = lg.jit(function()
  local starts = lg.randint(1, #train - CONTEXT, { BATCH, 1 })
  opt:zero_grad()
  local loss = loss_of(model, train[starts + lg.range(0, CONTEXT)])
  loss:backward()
  optim.clip_grad_norm(model, 1)
  opt:step()
  return loss
end)

local schedule, bar = optim.cosine(5e-3, steps, { warmup = math.floor(steps / 10) }), lg.progress(steps)
for step = 1, steps do
  opt.lr = schedule(step)
  bar:step({ loss = train_step() })
end
model:eval()

-- The baselines only count: how often each character occurs, and how often it follows each other one.
local kinds = #alphabet
local pairs_seen = (train[{ { 1, -2 } }] - 1) * kinds + train[{ { 2, -1 } }]
local counts = lg.full({ kinds * kinds }, 1 / kinds):scatter_add(1, pairs_seen, 1):reshape(kinds, kinds)

local function unigram(ids)
  return counts:sum(1):log():expand(#ids, CONTEXT, kinds)
end

local function bigram(ids)
  return counts[ids]:log()
end

local function report(name, predict)
  print(("%s loss: %.3f"):format(name, lg.no_grad(loss_of, predict, validation:unfold(1, CONTEXT + 1, CONTEXT)):item()))
end

print("On the held-out text, in nats a character:")
report("unigram", unigram)
report("bigram", bigram)
report("GPT", model)

-- To write, draw a character from the last prediction, and slide the window on to take it in.
local slide = lg.jit(function(window)
  local logits = model(window:unsqueeze(1))[{ 1, -1 }]
  return lg.cat({ window[{ { 2, -1 } }], (logits / 0.7):softmax():multinomial(1) })
end)

local window, sample = validation[{ { 1, CONTEXT } }], {}
for i = 1, 400 do
  window = slide(window)
  sample[i] = alphabet[window[-1]:item()]
end
print("\n" .. table.concat(sample))
