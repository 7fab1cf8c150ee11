-- From a name to a Hugging Face folder, and from there to a module with its weights. A model is built of the ordinary
-- layers, whose initial values are lazy, and the file's tensors take their places before any is computed.

local check = require("luagrad.check")
local core = require("luagrad.core")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local fields = require("luagrad.models.fields")
local formats = require("luagrad.files.formats")
local hub = require("luagrad.files.hub")
local module = require("luagrad.nn.module")
local paths = require("luagrad.files.paths")
local settings = require("luagrad.settings")
local sources = require("luagrad.files.sources")
local walk = require("luagrad.nn.walk")
local weights = require("luagrad.models.weights")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local pretrained = {}

---The folder of that name, or else that of a model on the hub, which is downloaded if need be.
---@param name any as the user gave it
---@param gather fun(model: luagrad.HubModel) asks for the files that are needed, the weights last
---@return string
function pretrained.folder(name, gather)
  local folder = hub.resolve(check.path(name, "the name"), gather)
  if paths.kind(folder) ~= "folder" then
    errors.raise("%s is not a folder: give a model's folder, or its name on the hub", name)
  end
  return folder
end

---The settings in one of a folder's JSON files.
---@param folder string
---@param name string
---@param is_optional? boolean whether a missing file stands for no settings
---@return luagrad.Fields
function pretrained.settings(folder, name, is_optional)
  local path = folder .. "/" .. name
  if paths.kind(path) then
    return fields.read(path)
  end
  return is_optional and fields.new(path, {}) or errors.raise("%s has no %s", folder, name)
end

---The path of a folder's weights, or of their index.
---@param folder string
---@return string
function pretrained.weights_in(folder)
  for _, name in ipairs(hub.WEIGHTS) do
    if paths.kind(folder .. "/" .. name) then
      return folder .. "/" .. name
    end
  end
  return errors.raise("%s has no weights: it lacks %s", folder, table.concat(hub.WEIGHTS, ", "))
end

---Makes the class of a model, each of whose methods has its name on its errors.
---@param name string
---@return luagrad.Module
function pretrained.class(name)
  local class = module.layer(name)
  local define = getmetatable(class).__newindex
  getmetatable(class).__newindex = function(_, key, method)
    define(class, key, (key == "init" or key == "forward") and method or errors.named(key, method, check.receiver))
  end
  return class
end

---For methods that give a model's answer, which dropout would spoil and which would move batch norms' statistics.
---@param model luagrad.Module
function pretrained.check_evaluating(model)
  if model.training then
    errors.raise("the model is in training mode: call its eval method first")
  end
end

---@class luagrad.Filling
---@field device? luagrad.Device
---@field stored_name? fun(key: string, has: table<string, boolean>): string? the file's name for a key of the model's
---state dict, by default the key; nil keeps the initial value. `has` is the set of the file's names
---@field is_spare? fun(name: string): any whether the file may have this tensor though the model has no place for it

local function same(name, _)
  return name
end

-- A batch norm's count of batches is the only tensor that is no float, and old files lack it.
local function replacement(stored, name, old)
  if not dtypes.is_float(old.dtype) then
    return stored:find(name) and stored:take(name, old.shape).load(stored.device):cast(old.dtype):reshape(old.shape)
  end
  local new = stored:tensor(name, old.shape):cast(old.dtype)
  new.requires_grad = old.requires_grad
  return new
end

local function fill(model, stored, has, how)
  local stored_name, done = how.stored_name or same, {}
  walk.everything(model, same, function(old, key, owner, field)
    local name = not ("." .. key):find("%._") and stored_name(key, has)
    if name then
      local id = core.describe(old).id
      done[id] = done[id] or { old = old, new = replacement(stored, name, old) } -- a tied weight stays tied
      owner[field] = done[id].new or old
    end
  end)
  stored:refuse_unused(1)
end

---Puts stored tensors in the places of a new module's own, as parameters that can be trained, and returns it in
---evaluation mode. Half floats are widened. A tensor that is missing, misshapen or left over is an error.
---@generic M: luagrad.Module
---@param model M
---@param path string of a file of tensors, or of an index of them
---@param how luagrad.Filling
---@return M
function pretrained.fill(model, path, how)
  local device = how.device or settings.default_device()
  local naming = { translate = same }
  function naming.layer_of(name)
    return not (how.is_spare and how.is_spare(name)) and 0 or nil
  end
  formats.with_contents(sources.open(path), {}, function(contents, source)
    local has = {}
    for _, entry in ipairs(contents.entries) do
      has[entry.name] = true
    end
    return fill(model, weights.new(source, contents.entries, naming, device), has, how)
  end)
  return (model --[[@as luagrad.Module]]):to(device):eval()
end

return pretrained
