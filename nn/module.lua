-- Modules: tables of tensors and other modules, with a `forward` that runs when the module is called.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local recording = require("luagrad.recording")
local shapes = require("luagrad.shapes")
local state = require("luagrad.nn.state")
local terminal = require("luagrad.terminal")
local walk = require("luagrad.nn.walk")

local module = {}

---@class luagrad.Module
---@field training boolean whether it is in training mode; settable
---@field [any] any
---@overload fun(...): ...
local Module = errors.namespace(check.receiver)

local is_module = walk.is_module

local function set_mode(root, training)
  walk.everything(root, function(node)
    if is_module(node) then
      node.training = training
    end
  end)
  return root
end

---Puts this module and all within it in training mode, in which they start, and returns it.
---```lua
---nn.Dropout():eval():train().training --> true
---```
---@param training? boolean false for evaluation mode
---@return luagrad.Module
function Module:train(training)
  return set_mode(self, type(training) == "nil" or check.boolean(training, "the mode"))
end

---Puts this module and all within it in evaluation mode, and returns it.
---```lua
---nn.Sequential({ nn.Dropout() }):eval()(lg.ones(2)) --> {1, 1}
---```
---@return luagrad.Module
function Module:eval()
  return set_mode(self, false)
end

local function converted(t, convert, target)
  local copy = convert(t:detach(), target)
  if core.describe(t).was_leaf then
    copy.requires_grad = true -- so that a frozen parameter stays a parameter
    copy.requires_grad = t.requires_grad
    copy.grad = t.grad and convert(t.grad:detach(), target)
  end
  return copy
end

-- `choose(t, owner, key, path)` gives what to pass to `convert` beside the tensor, or false to leave it. All the copies
-- are made before any takes its place, so that a failure changes nothing.
local function replace_tensors(root, choose, convert)
  local copies, places, modules = {}, {}, {}
  walk.everything(root, function(node)
    modules[#modules + 1] = is_module(node) and node or nil
  end, function(t, path, owner, key)
    local target = choose(t, owner, key, path)
    if target then
      local id = core.describe(t).id
      copies[id] = copies[id] or converted(t, convert, target)
      places[#places + 1] = { owner = owner, key = key, old = t, new = copies[id] }
    end
  end)
  for _, place in ipairs(places) do
    place.owner[place.key], state.replaced[place.old] = place.new, true
  end
  for _, node in ipairs(#places > 0 and modules or {}) do
    node._edition = node._edition + 1
  end
  return root
end
jit.off(replace_tensors, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

---Replaces every tensor within this module by a copy on `device`, and returns it. Make its optimizer afterwards.
---```lua
---nn.Linear(2, 2):to("interp").weight.device --> "interp"
---```
---@param device luagrad.Device
---@return luagrad.Module
function Module:to(device)
  device = check.device(device, "the device")
  return replace_tensors(self, function(t)
    return t.device ~= device and device
  end, core.to_device)
end

---Replaces every tensor within this module by a `shard` of it, and returns it. `dim_for` is given each one's key in the
---state dict and the tensor, and returns the dim to split, or nil to copy it. Make the optimizer afterwards.
---```lua
---nn.Linear(2, 4):shard({ "cpu:1", "cpu:2" }, function() return 1 end).weight.device --> "cpu:1,2"
---```
---@param devices luagrad.Device[]
---@param dim_for? fun(key: string, t: luagrad.Tensor): integer?
---@return luagrad.Module
function Module:shard(devices, dim_for)
  check.group(devices, "the devices")
  dim_for = dim_for ~= nil and check.callable(dim_for, "dim_for")
  return replace_tensors(self, function(t, _, _, path)
    local dim = dim_for and dim_for(path, t) or nil
    return {
      dim = dim and check.position(dim, t.ndim, ("for %s, which is %s, dim"):format(path, shapes.format(t.shape))),
    }
  end, function(t, how)
    return t:shard(devices, how.dim)
  end)
end

---Replaces every float tensor within this module by a copy of `dtype`, and returns it. Make its optimizer afterwards.
---The running statistics of norms get at least float32, since a half float would round their small steps away.
---```lua
---nn.Linear(2, 2):cast("float64").weight.dtype --> "float64"
---```
---@param dtype luagrad.DType
---@return luagrad.Module
function Module:cast(dtype)
  if not dtypes.is_float(check.dtype(dtype, "the dtype")) then
    errors.raise("the dtype must be a float type, not %s", dtype)
  end
  return replace_tensors(self, function(t, owner, key)
    local target = is_module(owner) and (owner._running or {})[key] and dtypes.working(dtype) or dtype
    return t.dtype ~= target and dtypes.is_float(t.dtype) and target
  end, core.cast)
end

local function headline(node)
  local count = 0
  for _, parameter in ipairs(state.parameters(node)) do
    count = count + parameter:numel()
  end
  local name = is_module(node) and getmetatable(node).module_name .. "(" .. (node._arguments or "") .. ")" or "{}"
  return count > 0 and name .. "  " .. terminal.counted(count, "parameter") or name
end

-- Shows modules, the plain tables that lead to them, and the functions among list items.
local function outline(node, indent, open)
  local lines = {}
  open[node] = true
  for _, key in ipairs(walk.keys(node)) do
    local child, label = node[key], indent .. "  " .. tostring(key) .. ": "
    if type(child) == "table" and not open[child] then
      local below = outline(child, indent .. "  ", open)
      if is_module(child) or #below > 0 then
        lines = lists.join(lines, { label .. headline(child) }, below)
      end
    elseif type(child) == "function" and type(key) == "number" then
      lines[#lines + 1] = label .. (errors.name_of(child) or "function")
    end
  end
  open[node] = nil
  return lines
end

local function show(self)
  return table.concat(lists.join({ headline(self) }, outline(self, "", {})), "\n")
end

-- Initial values are lazy. They are computed together, on the first call, rather than within every later one.
local function realize_once(self)
  if not rawget(self, "_realized") and not recording.is_active() then
    core.realize(walk.list_tensors(self))
    rawset(self, "_realized", true)
  end
end

-- For a distributed model, which weighs each rank by its rows.
local function note_input(self, x)
  if rawget(self, "_note_input") then
    self._note_input(x)
  end
end

local function call(self, ...)
  local forward = self.forward or errors.raise("the module %s has no forward method", getmetatable(self).module_name)
  realize_once(self)
  recording.watch(self, "_edition") -- a recording holds the tensors that `to` and `cast` replace
  note_input(self, ...)
  return forward(self, ...)
end

-- Methods in PyTorch. Here they are functions, which take any table.
local SPELLINGS = {
  parameters = "nn.parameters(model)",
  named_parameters = "nn.state_dict(model)",
  state_dict = "nn.state_dict(model)",
  load_state_dict = "nn.load_state_dict(model, tensors)",
}

-- `training` is kept under another key, so that a recording hears of each use of it.
local function instance_metatable(class, name)
  local metatable = { module_name = name, class = class, __call = call, __tostring = show }
  local function noted_forward(self, ...)
    note_input(self, ...)
    return class.forward(self, ...)
  end
  function metatable.__index(self, key)
    if key == "training" then
      return recording.watch(self, "_training")
    elseif key == "forward" and rawget(self, "_note_input") and class.forward then
      return noted_forward
    elseif SPELLINGS[key] and class[key] == nil and not errors.is_ours(debug.getinfo(2, "f").func) then
      errors.raise('a module has no "%s": use %s', key, SPELLINGS[key])
    end
    return class[key]
  end
  function metatable.__newindex(self, key, value)
    if key == "training" then
      recording.watch(self, "_training")
      key, value = "_training", check.boolean(value, "training")
    end
    rawset(self, key, value)
  end
  return metatable
end

---Makes a class of modules. Calling the class makes a module and passes the arguments to its `init`; calling the module
---runs its `forward`.
---```lua
---local Scale = nn.module("Scale")
---function Scale:init(size) self.gain = nn.parameter(lg.full({ size }, 2)) end
---function Scale:forward(x) return x * self.gain end
---Scale(2)(lg.tensor({ 1, 2 })) --> {2, 4}
---```
---@param name string
---@return luagrad.Module
function module.define(name)
  local class = {}
  local metatable = instance_metatable(class, check.string(name, "the name"))
  local construct = errors.named(name, function(_, ...)
    local self = setmetatable({ _training = true, _edition = 1 }, metatable)
    if self.init then
      self:init(...)
    end
    return self
  end)
  return setmetatable(class, { __index = Module, __call = construct })
end

-- Lua drops extra arguments, and PyTorch's users are used to passing options by position.
local function without_extra_arguments(init)
  local most = debug.getinfo(init, "u").nparams - 1
  return function(self, ...)
    if select("#", ...) > most then
      errors.raise("takes at most %d argument(s), not %d", most, select("#", ...))
    end
    return init(self, ...)
  end
end

---Makes the class of one of the library's own layers, whose name is on the errors of its `forward`.
---@param name string
---@return luagrad.Module
function module.layer(name)
  local class = module.define(name)
  getmetatable(class).__newindex = function(_, key, value)
    if key == "init" then
      value = without_extra_arguments(value)
    elseif key == "forward" then
      value = errors.named(name, value, check.receiver)
    end
    rawset(class, key, value)
  end
  return class
end

return module
