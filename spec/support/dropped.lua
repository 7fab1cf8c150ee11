-- Works with a model of so many layers, drops it, and prints the bytes that only compiled Lua still holds. It takes a
-- new process, because a trace keeps only the first closures of a function.
--
--   luagrad spec/support/dropped.lua WORK LAYERS FOLDER

local collect = require("spec.support.collect")
local lg = require("luagrad")

local nn, optim = lg.nn, lg.optim
local work, count, path = arg[1], tonumber(arg[2]), arg[3] .. "/saved" .. lg.dist.init().rank

local function make_model()
  local layers = {}
  for i = 1, count do
    layers[i] = nn.Linear(32, 32)
  end
  return nn.Sequential(layers)
end

local function train(model, opt)
  for _ = 1, 2 do
    opt:zero_grad()
    model(lg.ones(4, 32)):mean():backward()
    optim.clip_grad_norm(model, 1)
    opt:step()
  end
end

local WORK = {}

function WORK.training(model)
  train(model, optim.Adam(model))
end

function WORK.replaying(model)
  lg.jit(train)(model, optim.SGD(model, { momentum = 0.9 }))
end

function WORK.distributing(model)
  local opt = optim.Adam(model)
  train(lg.dist.init():distribute(model, { optimizer = opt, shard_optimizer = true }), opt)
end

function WORK.differentiating(model)
  lg.realize(unpack(lg.grad(model(lg.ones(4, 32)):sum(), nn.parameters(model))))
end

function WORK.casting(model)
  model(lg.ones(32)):realize()
  model:cast("float16")(lg.ones({ 32 }, { dtype = "float16" })):realize()
end

function WORK.saving(model)
  lg.save(path, model)
  nn.load_state_dict(model, lg.load(path))
end

function WORK.resuming(model)
  local run = { model = model, opt = optim.Adam(model) }
  train(model, run.opt)
  lg.save_checkpoint(path, run)
  lg.load_checkpoint(path, run)
end

function WORK.slicing()
  lg.stack(lg.randn(count, 32, 32):realize():unbind()):realize()
end

WORK[work](make_model())
local before = collect({ keep_traces = true })
io.stderr:write(("kept: %d\n"):format(before - collect()))
