-- A second, tiny implementation of part of the API, for random programs to be checked against. It runs each line at
-- once, on plain Lua tables. A tensor is a list of places in a storage, which its views share; gradients come from
-- `scalar.lua`, one element at a time.
--
-- It raises an error for whatever the contract forbids or leaves open, which is how such programs are weeded out.

local scalar = require("spec.support.scalar")

local model = {}

local MOST_ELEMENTS, MOST_DIMS = 300, 4

local Tensor, methods = {}, {}

local function copy(list)
  return { unpack(list) }
end

local function with(list, position, value)
  list = copy(list)
  list[position] = value
  return list
end

local function count_of(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

-- The list of `fn(index)` for each index of the shape, in row-major order.
local function over(shape, fn)
  assert(count_of(shape) <= MOST_ELEMENTS and #shape <= MOST_DIMS, "too large")
  local results = {}
  for n = 1, count_of(shape) do
    local index, rest = copy(shape), n - 1
    for dim = #shape, 1, -1 do
      index[dim], rest = rest % shape[dim] + 1, math.floor(rest / shape[dim])
    end
    results[n] = fn(index, n)
  end
  return results
end

-- Where an element lies, by row-major strides. The index may be of a shape that `t` broadcasts to.
local function place_of(t, index)
  local n = 0
  for dim, size in ipairs(t.shape) do
    n = n * size + (size == 1 and 0 or index[#index - #t.shape + dim] - 1)
  end
  return t.places[n + 1]
end

local function common_shape(a, b)
  local shape = copy(#a > #b and a or b)
  for back = 0, math.min(#a, #b) - 1 do
    local left, right = a[#a - back], b[#b - back]
    assert(left == right or left == 1 or right == 1, "the shapes do not broadcast")
    shape[#shape - back] = left == 1 and right or left
  end
  return shape
end

-- `history` has the scalar that each place was computed as. A detached view shares the storage but not the history.
local function new(shape, places, storage, history)
  assert(not storage.is_freed, "freed")
  return setmetatable({ shape = shape, places = places, storage = storage, history = history }, Tensor)
end

local function build(shape, fn)
  local storage, history = {}, {}
  local places = over(shape, function(index, n)
    local element = fn(index, n)
    storage[n], history[n] = element.value, element.inputs and element
    return n
  end)
  local t = new(shape, places, storage, history)
  storage.owner = t
  return t
end

local function as_tensor(value)
  if type(value) == "table" then
    assert(not value.storage.is_freed, "freed")
    return value
  end
  return build({}, function()
    return scalar.constant(value)
  end)
end

local function at(t, index)
  local place = place_of(as_tensor(t), index)
  return scalar.standing_for(t.storage[place], not t.history.is_frozen and t.history[place])
end

-- Views

-- `source(index)` says which element of `t` is seen at each index.
local function view(t, shape, source)
  local places = over(shape, function(index, n)
    return source and place_of(t, source(index)) or t.places[n]
  end)
  local result = new(shape, places, t.storage, scalar.is_recording() and t.history or { is_detached = true })
  result.repeats = t.repeats
  return result
end

function methods.reshape(t, shape)
  assert(count_of(shape) == #t.places, "the count differs")
  return view(t, shape)
end

function methods.detach(t)
  return scalar.without_grad(view, t, t.shape)
end

function methods.transpose(t, a, b)
  local function swapped(list)
    return with(with(list, a, list[b]), b, list[a])
  end
  return view(t, swapped(t.shape), swapped)
end

function methods.expand(t, shape)
  local result = view(t, common_shape(t.shape, shape), copy)
  result.repeats = t.repeats or table.concat(shape, " ") ~= table.concat(t.shape, " ")
  return result
end

function methods.unfold(t, dim, size, step)
  assert(size <= t.shape[dim], "the window does not fit")
  local shape = with(with(t.shape, dim, math.floor((t.shape[dim] - size) / step) + 1), #t.shape + 1, size)
  local result = view(t, shape, function(index)
    local tap = table.remove(index)
    return with(index, dim, (index[dim] - 1) * step + tap)
  end)
  result.repeats = t.repeats or step < size
  return result
end

local function entry_view(t, dim, entry)
  if type(entry) == "number" then
    local shape = copy(t.shape)
    table.remove(shape, dim)
    return view(t, shape, function(index)
      table.insert(index, dim, entry)
      return index
    end)
  elseif getmetatable(entry) then
    return view(t, with(t.shape, dim, #entry.places), function(index)
      return with(index, dim, entry.storage[entry.places[index[dim]]])
    end)
  end
  local first, last, step = entry[1] or 1, entry[2] or t.shape[dim], entry.step or 1
  return view(t, with(t.shape, dim, math.floor((last - first) / step) + 1), function(index)
    return with(index, dim, first + (index[dim] - 1) * step)
  end)
end

-- The elements that a key selects, and whether it holds an index tensor.
local function select_by(t, key)
  local has_tensor = false
  for dim = #key, 1, -1 do
    t, has_tensor = entry_view(t, dim, key[dim]), has_tensor or getmetatable(key[dim]) ~= nil
  end
  return t, has_tensor
end

function methods.narrow(t, dim, start, length)
  local first = as_tensor(start).storage[1]
  return entry_view(t, dim, { first, first + length - 1 })
end

-- Computing

local function elementwise(fn)
  return function(a, b)
    a, b = as_tensor(a), as_tensor(b or 0)
    return build(common_shape(a.shape, b.shape), function(index)
      return fn(at(a, index), at(b, index))
    end)
  end
end

Tensor.__add, Tensor.__sub, Tensor.__mul = elementwise(scalar.add), elementwise(scalar.sub), elementwise(scalar.mul)
methods.tanh, methods.sin, methods.relu = elementwise(scalar.tanh), elementwise(scalar.sin), elementwise(scalar.relu)
methods.gt = elementwise(scalar.gt)
methods.clone = elementwise(function(x)
  return x
end)

function methods.where(mask, a, b)
  a, b = as_tensor(a), as_tensor(b)
  return build(common_shape(mask.shape, common_shape(a.shape, b.shape)), function(index)
    return at(at(mask, index).value == 1 and a or b, index)
  end)
end

function methods.flip(t, dim)
  return build(t.shape, function(index)
    return at(t, with(index, dim, t.shape[dim] + 1 - index[dim]))
  end)
end

local function along(t, index, dim, last)
  return over({ last or t.shape[dim] }, function(_, i)
    return at(t, with(index, dim, i))
  end)
end

local function reduction(combine)
  return function(t, dim, opts)
    local kept = build(with(as_tensor(t).shape, dim, 1), function(index)
      return combine(along(t, index, dim))
    end)
    return opts and opts.keepdim and kept or entry_view(kept, dim, 1):clone()
  end
end

methods.sum = reduction(scalar.sum)

function methods.max(t, dim, opts)
  assert(t.shape[dim] > 0, "there is no maximum of nothing")
  return reduction(scalar.max)(t, dim, opts)
end

function methods.cumsum(t, dim)
  return build(t.shape, function(index)
    return scalar.sum(along(t, index, dim, index[dim]))
  end)
end

function methods.matmul(a, b)
  assert(#a.shape >= 2 and #b.shape == 2 and a.shape[#a.shape] == b.shape[1], "the shapes do not multiply")
  return build(with(a.shape, #a.shape, as_tensor(b).shape[2]), function(index)
    return scalar.sum(over({ b.shape[1] }, function(_, k)
      return scalar.mul(at(a, with(index, #index, k)), at(b, { k, index[#index] }))
    end))
  end)
end

-- Writing

function methods.assign(t, value)
  value = as_tensor(value)
  assert(not as_tensor(t).repeats, "the view repeats elements")
  assert(table.concat(common_shape(t.shape, value.shape), " ") == table.concat(t.shape, " "), "the value does not fit")
  local history = t.history
  local is_recorded = scalar.is_recording() and not history.leaf
  local elements = over(t.shape, function(index)
    local element = at(value, index)
    assert(not (element.inputs and history.is_detached), "its gradient is left open")
    return element
  end)
  for n, place in ipairs(t.places) do
    t.storage[place] = elements[n].value
    if is_recorded then
      history[place] = elements[n].inputs and elements[n]
    end
  end
end

function methods.free(t)
  assert(rawequal(t.storage.owner, t) and not t.history.leaf and not t.is_grad, "only plain owners are freed")
  t.storage.is_freed = true
end

function Tensor.__index(t, key)
  if type(key) == "string" then
    return methods[key] or key == "grad" and rawget(t, "own_grad") or nil
  end
  local selected, has_tensor = select_by(t, key)
  return has_tensor and selected:clone() or selected
end

local function set_requires_grad(t, requires_grad)
  local history = t.history
  if not history.leaf then
    assert(rawequal(t.storage.owner, t) and not model.has_history(t), "only plain owners become leaves")
    history.leaf = t
    for place in ipairs(t.places) do
      history[place] = scalar.leaf(t, place)
    end
  end
  history.is_frozen = not requires_grad
end

function Tensor.__newindex(t, key, value)
  if key == "requires_grad" then
    set_requires_grad(t, value)
  elseif type(key) == "string" then
    rawset(t, key == "grad" and "own_grad" or key, value)
  elseif getmetatable(key) then
    t:assign(key:where(value, t))
  else
    select_by(t, key):assign(value)
  end
end

-- Gradients

-- For each leaf that `y` reaches, the gradient at each place, given y's own in the options.
local function gradients_of(y, opts)
  local elements = over(y.shape, function(index)
    return scalar.mul(at(y, index), at(opts.gradient, index))
  end)
  return scalar.gradients(scalar.sum(elements))
end

local function gradient_tensor(leaf, by_place)
  return build(leaf.shape, function(_, place)
    return by_place and by_place[place] or scalar.constant(0)
  end)
end

function methods.backward(y, opts)
  for leaf, by_place in pairs(gradients_of(y, opts)) do
    local gradient = gradient_tensor(leaf, by_place):detach()
    if not leaf.history.is_frozen then
      leaf.grad = leaf.grad or scalar.without_grad(Tensor.__mul, gradient, 0)
      leaf.grad.is_grad = true
      scalar.without_grad(methods.assign, leaf.grad, leaf.grad + gradient)
    end
  end
end

-- Reading

function methods.realize(t)
  return as_tensor(t)
end

function methods.totable(t)
  return over(as_tensor(t).shape, function(index)
    return t.storage[place_of(t, index)]
  end)
end

---What a program knows as `lg`. `rand` hands out the numbers of `stream` in turn.
function model.library(stream)
  local library, drawn = { no_grad = scalar.without_grad }, 0

  function library.seed() end

  function library.tensor(data)
    return build(type(data) == "table" and { #data } or {}, function(_, n)
      return scalar.constant(type(data) == "table" and data[n] or data)
    end)
  end

  function library.rand(shape)
    return build(shape, function()
      drawn = drawn + 1
      return scalar.constant(stream[drawn])
    end)
  end

  function library.cat(parts, dim)
    local a, b = as_tensor(parts[1]), as_tensor(parts[2])
    assert(table.concat(with(a.shape, dim, 0), " ") == table.concat(with(b.shape, dim, 0), " "), "the parts differ")
    return build(with(a.shape, dim, a.shape[dim] + b.shape[dim]), function(index)
      return index[dim] <= a.shape[dim] and at(a, index) or at(b, with(index, dim, index[dim] - a.shape[dim]))
    end)
  end

  function library.grad(y, leaves, opts)
    assert(model.is_leaf(leaves[1]) and not leaves[1].history.is_frozen, "not a leaf")
    return { gradient_tensor(leaves[1], gradients_of(y, opts)[leaves[1]]) }
  end

  return library
end

---Whether `value` is a tensor that can still be used.
function model.is_live(value)
  return getmetatable(value) == Tensor and not value.storage.is_freed
end

function model.is_leaf(t)
  return rawequal(t.history.leaf, t)
end

---Whether any element was computed from a leaf.
function model.has_history(t)
  for _, place in ipairs(t.history.leaf and {} or t.places) do
    if t.history[place] then
      return true
    end
  end
  return false
end

return model
