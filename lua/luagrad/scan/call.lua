-- One call of `lg.scan`: takes its carry and xs apart into lists of tensors, checks them and what the function makes of
-- them, and puts the results together again.

local check = require("luagrad.check")
local core = require("luagrad.core")
local devices = require("luagrad.devices")
local errors = require("luagrad.errors")
local lg = require("luagrad.namespace")
local lists = require("luagrad.lists")
local loop = require("luagrad.scan.loop")
local shapes = require("luagrad.shapes")
local trace = require("luagrad.jit.trace")
local tree = require("luagrad.jit.tree")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local MAX_DEPTH = 32

local function collect(value, name, depth, tensors, names)
  if core.is_tensor(value) then
    tensors[#tensors + 1], names[#names + 1] = value, name
  elseif not lists.is_plain(value) then
    errors.raise("%s must be a tensor or a table of tensors, not %s", name, check.show(value))
  elseif depth == MAX_DEPTH then
    errors.raise("a table is nested more than %d deep, or contains itself", MAX_DEPTH)
  else
    for _, key in ipairs(lists.sorted_keys(value)) do
      local inner = type(key) == "string" and name .. "." .. key or ("%s[%s]"):format(name, tostring(key))
      collect(value[key], inner, depth + 1, tensors, names)
    end
  end
end

-- The tensors in a value, in the order of `tree.map`, and what to call each.
local function take_apart(value, name)
  local tensors, names = {}, {}
  if type(value) ~= "nil" then
    collect(value, name, 0, tensors, names)
  end
  return tensors, names
end

local function put_together(like, tensors)
  local used = 0
  return tree.map({ like }, function()
    used = used + 1
    return tensors[used]
  end)[1]
end

local function check_rows(rows, names)
  if #rows == 0 then
    errors.raise("xs has no tensor to say how many steps there are: give it lg.range(1, steps)")
  end
  for i, t in ipairs(rows) do
    if t.ndim == 0 then
      errors.raise("%s has no dims to step along: let the function capture it instead", names[i])
    elseif t:size(1) ~= rows[1]:size(1) then
      local first, other = shapes.format(rows[1].shape), shapes.format(t.shape)
      errors.raise("the lengths differ: %s is %s and %s is %s", names[1], first, names[i], other)
    end
  end
end

local function listed(names)
  return #names > 0 and "(" .. table.concat(names, ", ") .. ")" or "no carry"
end

local function check_next(before, after, name)
  if not shapes.equal(before.shape, after.shape) then
    errors.raise("%s changes its shape from %s to %s", name, shapes.format(before.shape), shapes.format(after.shape))
  end
  for _, key in ipairs({ "dtype", "device" }) do
    if before[key] ~= after[key] then
      errors.raise("%s changes its %s from %s to %s", name, key, before[key], after[key])
    end
  end
end

local function next_carries(returned, carries, names)
  local nexts, next_names = take_apart(returned, "carry")
  if listed(next_names) ~= listed(names) then
    local message = "the function must first return a carry like the one it gets: it gets %s, and returns %s"
    errors.raise(message, listed(names), listed(next_names))
  end
  for i, carry in ipairs(carries) do
    check_next(carry, nexts[i], names[i])
  end
  return nexts
end

local function any_is_on_group(tensors)
  for _, t in ipairs(tensors) do
    if devices.is_group(t.device) then
      return true
    end
  end
  return false
end

-- The parts of a group's tensors may have to travel at each step, which only a plain loop allows for.
local function unrolled(step, carries, xs)
  local rows = {}
  for time = 1, #xs[1] do
    local x = lists.map(xs, function(t)
      return t[time]:clone()
    end)
    carries, rows[time] = step(lists.map(carries, lg.clone), x)
  end
  return carries,
    lists.map(rows[1], function(_, i)
      return lg.stack(lists.map(rows, function(row)
        return row[i]
      end))
    end)
end

local function tensor_upvalues(fn)
  local tensors = {}
  for number = 1, type(fn) == "function" and debug.getinfo(fn, "u").nups or 0 do
    local _, value = debug.getupvalue(fn, number)
    tensors[number] = core.is_tensor(value) and value or false
  end
  return tensors
end

-- What steps have left in upvalues. None has a value outside its step, so no later one can have depended on it.
local leftovers = setmetatable({}, { __mode = "k" })

-- In a plain loop, the next step would see the new tensor. Here every step would see the old one.
local function refuse_rebinding(fn, before)
  local name
  for number, t in ipairs(tensor_upvalues(fn)) do
    local old = before[number]
    if t and not rawequal(t, old) then
      if old and not leftovers[old] then
        name = debug.setupvalue(fn, number, old)
      else
        leftovers[t] = true
      end
    end
  end
  if name then
    errors.raise("the function rebinds its upvalue '%s', which the next step would not see: put it in the carry", name)
  end
end

---@return any carry, any ys
return function(fn, carry, xs)
  local carries, names = take_apart(carry, "carry")
  local rows, row_names = take_apart(xs, "xs")
  check_rows(rows, row_names)
  trace.watch_upvalues(fn)
  local y
  local function step(present, x)
    local upvalues = tensor_upvalues(fn)
    local returned
    returned, y = fn(put_together(carry, present), put_together(xs, x))
    refuse_rebinding(fn, upvalues)
    return next_carries(returned, carries, names), (take_apart(y, "y"))
  end
  local is_spread = any_is_on_group(lists.join(carries, rows)) and #rows[1] > 0
  local last, ys = (is_spread and unrolled or loop.run)(step, carries, rows)
  return put_together(carry, last), put_together(y, ys)
end
