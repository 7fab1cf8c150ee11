-- A model as a module: its weights, and a `forward` that runs its graph.

local Inputs = require("luagrad.onnx.inputs")
local Replays = require("luagrad.onnx.replaying")
local core = require("luagrad.core")
local known = require("luagrad.onnx.known")
local lists = require("luagrad.lists")
local module = require("luagrad.nn.module")
local plans = require("luagrad.onnx.plans")
local recording = require("luagrad.recording")
local roles = require("luagrad.onnx.roles")
local running = require("luagrad.onnx.running")
local support = require("luagrad.onnx.support")
local types = require("luagrad.onnx.file.types")

---@class luagrad.Onnx: luagrad.Module
---@field inputs string[] the names of those that have no default
---@field outputs string[]
---@field weights table<string, luagrad.Tensor> by their names in the file

local Onnx = module.layer("Onnx")

local function read_known(stored)
  local value = known.of(stored.load(known.DEVICE))
  value.is_stored = true
  return value
end

-- A state dict passes over a key that starts with an underscore.
local function key_for(name, weights)
  while name:find("^_") or weights[name] do
    name = "onnx:" .. name
  end
  return name
end

-- Loads every tensor in the file, and gives a function that finds the present value of each.
local function load_tensors(self, model, plan, opts)
  local small, places = {}, {}
  local function keep(stored, holder, key)
    self[holder][key], places[stored] = stored.load(opts.device), { holder = holder, key = key }
    return self[holder][key]
  end
  for i, role in ipairs(roles.of_initializers(plan)) do
    local stored = plan.initializers[i]
    if role ~= "constant" then
      keep(stored, "weights", key_for(stored.name, self.weights)).requires_grad = role == "parameter" and opts.trainable
    end
  end
  local visit = {}
  function visit.stored(stored)
    if not places[stored] and roles.is_small(stored) then
      small[stored] = recording.aside(read_known, stored)
    elseif not places[stored] then
      keep(stored, "_constants", #self._constants + 1)
    end
    stored.load = nil -- which holds on to the file's bytes
  end
  function visit.body(body)
    lists.map(body.initializers or {}, visit.stored)
  end
  for _, body in ipairs(lists.join({ model.graph }, model.functions)) do
    support.walk(body, visit)
  end
  return function(stored)
    local place = places[stored]
    if not place then
      return small[stored]
    end
    -- `cast` changes how a weight is kept, but the graph fixes the type in which it is used.
    return core.convert(recording.watch(recording.watch(self, place.holder), place.key), types.widened(stored.type))
  end
end
jit.off(load_tensors, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

-- A result shares nothing with a weight or an input.
local function result_of(value, device)
  if known.is_sequence(value) then
    return lists.map(value, function(item)
      return result_of(item, device)
    end)
  end
  return value and known.tensors(value, device):clone() or nil
end

function Onnx:init(model, name, opts)
  local plan, inputs = plans.of(model, name), Inputs.of(model.graph)
  self.inputs, self.outputs, self.weights = {}, lists.slice(plan.outputs), {}
  for i, input in ipairs(inputs.required) do
    self.inputs[i] = input.name
  end
  self._constants, self._place = {}, core.full({}, 0, "bool", opts.device, true) -- which `to` moves with the weights
  local constant = load_tensors(self, model, plan, opts)

  local replays = Replays.new(self, function(...)
    local call = { device = recording.watch(self, "_place").device, constant = constant, trips = 0 }
    local outputs = running.run(plan, inputs:checked({ ... }, call.device), { values = {}, call = call })
    for i = 1, #plan.outputs do
      outputs[i] = result_of(outputs[i], call.device)
    end
    return unpack(outputs, 1, #plan.outputs)
  end)

  -- In a closure, the graph is out of the way of whatever walks the module.
  function self._run(given)
    local outputs, results = replays:call(inputs:in_order(given)), {}
    for i, output in ipairs(plan.outputs) do
      results[output] = outputs[i]
    end
    return results
  end
end

function Onnx:forward(given)
  return self._run(given)
end

return Onnx
