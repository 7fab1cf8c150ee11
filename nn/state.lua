-- Parameters and state dicts of a module, or of any table of tensors.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")
local walk = require("luagrad.nn.walk")

local state = {}

---The tensors that a module has swapped for copies, and that an optimizer would train in vain.
---@type table<luagrad.Tensor, boolean>
state.replaced = setmetatable({}, { __mode = "k" })

---A new leaf with the values of `t`, for a module to learn.
---```lua
---nn.parameter(lg.ones(3)).requires_grad --> true
---```
---@param t luagrad.Tensor
---@return luagrad.Tensor
function state.parameter(t)
  local leaf = check.tensor(t, "the argument"):detach():clone()
  leaf.requires_grad = true
  return leaf
end

---The tensors within a module or table that have ever been leaves, frozen or not. A tied weight is listed once.
---```lua
---#nn.parameters({ nn.Linear(2, 3), nn.BatchNorm2d(3) }) --> 4
---```
---@param model table
---@return luagrad.Tensor[]
function state.parameters(model)
  return walk.list_tensors(check.table(model, "the model"), function(info)
    return info.was_leaf
  end)
end

---A flat snapshot of every tensor within a module or table, under PyTorch's keys. Later writes do not change it.
---```lua
---nn.state_dict(nn.Sequential({ lg.relu, nn.Linear(2, 3) }))["1.weight"].shape --> {3, 2}
---```
---@param model table
---@return table<string, luagrad.Tensor>
function state.state_dict(model)
  local tensors = {}
  walk.tensors(check.table(model, "the model"), function(t, path)
    tensors[path] = t:detach():clone()
  end)
  return tensors
end

-- The writes that a load would make, and the keys that stand in its way.
local function match(model, tensors, prefix)
  local writes, used, missing, misshapen, extra = {}, {}, {}, {}, {}
  walk.tensors(model, function(target, path)
    local key = prefix .. path
    used[key] = true
    if not tensors[key] then
      missing[#missing + 1] = key
    elseif core.is_tensor(tensors[key]) and shapes.equal(tensors[key].shape, target.shape) then
      writes[#writes + 1] = { target = target, value = tensors[key] }
    else
      misshapen[#misshapen + 1] = ("%s is %s, not %s"):format(
        key,
        check.show(tensors[key]),
        shapes.format(target.shape)
      )
    end
  end)
  for _, key in ipairs(lists.sorted_keys(tensors)) do
    if not used[key] and check.string(key, "each key of the state dict"):sub(1, #prefix) == prefix then
      extra[#extra + 1] = key
    end
  end
  return writes, missing, extra, misshapen
end

local function section(title, keys)
  return #keys > 0 and ("\n  %s: %s"):format(title, table.concat(keys, "; ")) or ""
end

-- All are read before any is written, as they may be each other's targets.
local function write_all(writes)
  local values = lists.map(writes, function(write)
    local value, target = write.value, write.target
    -- It is narrowed first, since the target's device may have no float64.
    return (value.dtype == "float64" and value:cast(target.dtype) or value):to(target.device)
  end)
  core.realize(lists.map(writes, function(write, i)
    return write.target:assign(values[i])
  end))
end

local load_options = options.define({ strict = { check.boolean, true }, prefix = { check.string, "" } })

---Writes a state dict into the tensors of a module or table. Only the keys that start with `prefix` count. Unless
---`strict` is false, none may be missing or extra. A failure lists every key at fault and changes nothing.
---```lua
---local layer = nn.Linear(1, 1)
---nn.load_state_dict(layer, { weight = lg.full({ 1, 1 }, 2), bias = lg.ones(1) })
---layer(lg.tensor({ 3 })) --> {7}
---```
---@param model table
---@param tensors table<string, luagrad.Tensor>
---@param opts? { strict: boolean?, prefix: string? }
---@return string[] missing, string[] extra
function state.load_state_dict(model, tensors, opts)
  local given = load_options(opts)
  check.table(model, "the model")
  local writes, missing, extra, misshapen = match(model, check.table(tensors, "the state dict"), given.prefix)
  local faults = given.strict and section("missing", missing) .. section("extra", extra) or ""
  faults = faults .. section("misshapen", misshapen)
  if faults ~= "" then
    errors.raise("the state dict does not fit:%s", faults)
  end
  native.without_grad(write_all, writes)
  return missing, extra
end

return state
