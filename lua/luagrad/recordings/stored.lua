-- The tensors of a saved recording. One that owns its elements is a tensor of the file. A view is described instead, so
-- that once loaded it shares them as it did.

local container = require("luagrad.recordings.container")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local json = require("luagrad.files.json")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local shapes = require("luagrad.shapes")
local sources = require("luagrad.files.sources")

local stored = {}

---@class luagrad.StoredTensor positions count from 0
---@field key string? in the file
---@field view { kind: string, of: integer, shape: integer[], numbers: integer[] }?
---@field keeps_grad boolean? whether a recording depends on its grad
---@field grad integer?

---@alias luagrad.Reached { tensor: luagrad.Tensor, keeps_grad: boolean? }

local VIEW = { kind = "string", of = "number", shape = { "number" }, numbers = { "number" } }

local function from_one(numbers)
  return lists.map(numbers, function(number)
    return number + 1
  end)
end

-- stylua: ignore
local MAKE_VIEW = {
  reshape = function(base, view) return core.reshape(base, view.shape) end,
  permute = function(base, view) return core.permute(base, from_one(view.numbers)) end,
  shrink = function(base, view) return core.shrink(base, from_one(view.numbers), view.shape) end,
}

-- Nothing if it is no view.
local function view_of(t)
  local shape, found = core.shape(t), ffi.new("lg_view") --[[@as any]]
  local base = native.make.lg_view_of(t, found) --[[@as any]]
  if base.tensor == nil then
    return nil
  elseif found.kind == nil then
    local message =
      "a %s tensor is a view with steps, flips or picked positions, which cannot be saved: use a clone of it"
    errors.raise(message, shapes.format(shape))
  end
  local kind = ffi.string(found.kind)
  local numbers = lists.map(kind == "reshape" and {} or shape, function(_, dim)
    return found.numbers[dim - 1]
  end)
  return { kind = kind, shape = shape, numbers = numbers }, base
end

---@param reached luagrad.Reached[] by the plans, which know them by their places
---@param named table<string, luagrad.Tensor>
---@return luagrad.StoredTensor[] described
---@return table<string, integer> names
---@return table<string, luagrad.Tensor> weights by key
function stored.describe(reached, named)
  local all, places, described, names, weights = {}, {}, {}, json.as_object({}), {}
  local function place_of(t)
    local id = core.describe(t).id
    if not places[id] then
      places[id], all[#all + 1], described[#all + 1] = #all, t, {}
    end
    return places[id]
  end
  for i, each in ipairs(reached) do
    place_of(each.tensor)
    described[i].keeps_grad = each.keeps_grad or nil
  end
  for _, name in ipairs(lists.sorted_keys(named)) do
    if name:sub(1, #container.PREFIX) == container.PREFIX then
      errors.raise("a tensor cannot be named %s, as the file keeps such names for itself", sources.quote(name))
    elseif not core.is_read_only(named[name]) then
      names[name] = place_of(named[name])
      described[names[name] + 1].key = described[names[name] + 1].key or name
    end
  end
  for i, t in ipairs(all) do -- which grows by their bases and grads
    local about, view, base = described[i], view_of(t)
    local grad = about.keeps_grad and core.get_grad(t)
    about.grad = grad and place_of(grad) or nil
    if view then
      about.key, about.view, view.of = nil, view, place_of(base)
    else
      about.key = about.key or ("%stensor.%d"):format(container.PREFIX, i - 1)
      weights[about.key] = t
    end
  end
  return described, names, weights
end

local function set_grad(t, grad)
  if core.dtype(grad) ~= core.dtype(t) then
    core.widen_grad(t)
  end
  core.set_grad(t, grad)
end

-- For what the core checks.
local function unless_refused(source, place, fn, ...)
  local ok, outcome = pcall(fn, ...)
  if not ok and (errors.is_interrupt(outcome) or tostring(outcome):find("out of memory", 1, true)) then
    error(outcome, 0)
  elseif not ok then
    source:corrupt("tensor %d does not fit its base or its grad", place)
  end
  return outcome
end

local function make_view(source, view, base, place)
  source:check_shape(view.shape, "a view")
  source:check_shape(view.numbers, "a view")
  return unless_refused(source, place, MAKE_VIEW[view.kind], base, view)
end

---@param source luagrad.Source
---@param manifest luagrad.Manifest
---@param entries table<string, luagrad.Entry>
---@param device luagrad.Device
---@return luagrad.Tensor[] tensors
---@return table<string, luagrad.Tensor> named
function stored.make(source, manifest, entries, device)
  local tensors, named, is_begun = {}, {}, {}
  local function at(place)
    local about = type(place) == "number" and manifest.tensors[place + 1]
    if not about or is_begun[about] and not tensors[place + 1] then
      source:corrupt("its manifest has no tensor %s", sources.quote(place))
    elseif not is_begun[about] then
      local entry, view = entries[about.key], about.view --[[@as any]]
      is_begun[about] = true
      tensors[place + 1] = entry and entry.load(device)
        or container.conforms(view, VIEW) and make_view(source, view, at(view.of), place)
        or source:corrupt("it lacks the tensor %s", sources.quote(about.key or place))
    end
    return tensors[place + 1]
  end
  for i, about in ipairs(manifest.tensors) do
    local t = at(i - 1)
    if about.grad then
      unless_refused(source, i - 1, set_grad, t, at(about.grad))
    end
  end
  for name, place in pairs(manifest.names) do
    named[name] = at(place)
  end
  return tensors, named
end

return stored
