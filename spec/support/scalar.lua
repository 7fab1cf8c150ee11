-- Lua numbers with gradients, for `model.lua`. A derivative is built from the same operations, and so has one too.
--
-- Two right answers must differ by rounding alone, so a value that grows large, or a comparison that rounding could
-- decide, is an error.

local scalar = {}

local LARGEST, CLOSEST = 30, 1e-3

local made, is_recording = 0, true

function scalar.is_recording()
  return is_recording
end

function scalar.without_grad(fn, ...)
  local before = is_recording
  is_recording = false
  local ok, result = pcall(fn, ...)
  is_recording = before
  return not ok and error(result, 0) or result
end

function scalar.constant(value)
  assert(math.abs(value) <= LARGEST, "too large a value")
  return { value = value }
end

local ONE, MINUS_ONE = scalar.constant(1), scalar.constant(-1)

local function linked(result, inputs, slope)
  made = made + 1
  result.made, result.inputs, result.slope = made, inputs, slope
  return result
end

-- `slope(result, i)` is the derivative by input `i`.
local function derived(value, inputs, slope)
  for _, input in ipairs(inputs) do
    if input.inputs and is_recording then
      return linked(scalar.constant(value), inputs, slope)
    end
  end
  return scalar.constant(value)
end

local function one()
  return ONE
end

---The element at `place` of the leaf `owner`. It has no value, since writes to a leaf are not recorded.
function scalar.leaf(owner, place)
  return linked({ owner = owner, place = place }, {})
end

---A value whose gradient goes to `source`, if there is one.
function scalar.standing_for(value, source)
  return source and derived(value, { source }, one) or scalar.constant(value)
end

function scalar.sum(terms)
  local total = 0
  for _, term in ipairs(terms) do
    total = total + term.value
  end
  return derived(total, terms, one)
end

function scalar.add(a, b)
  return scalar.sum({ a, b })
end

local function other_factor(product, i)
  return product.inputs[3 - i]
end

function scalar.mul(a, b)
  return derived(a.value * b.value, { a, b }, other_factor)
end

function scalar.sub(a, b)
  return scalar.add(a, scalar.mul(MINUS_ONE, b))
end

function scalar.tanh(x)
  return derived(math.tanh(x.value), { x }, function(result)
    return scalar.sub(ONE, scalar.mul(result, result))
  end)
end

function scalar.sin(x)
  return derived(math.sin(x.value), { x }, function()
    return scalar.sin(scalar.add(x, scalar.constant(math.pi / 2)))
  end)
end

local function is_greater(a, b)
  assert(math.abs(a - b) > CLOSEST, "too close to call")
  return a > b
end

function scalar.gt(a, b)
  return scalar.constant(is_greater(a.value, b.value) and 1 or 0)
end

function scalar.relu(x)
  return is_greater(x.value, 0) and x or scalar.constant(0)
end

function scalar.max(list)
  local best = list[1]
  for i = 2, #list do
    best = is_greater(list[i].value, best.value) and list[i] or best
  end
  return best
end

local function latest_first(y)
  local order, seen = { y }, { [y] = true }
  for _, element in ipairs(order) do
    for _, input in ipairs(element.inputs) do
      if input.inputs and not seen[input] then
        order[#order + 1], seen[input] = input, true
      end
    end
  end
  table.sort(order, function(a, b)
    return a.made > b.made
  end)
  return order
end

---The gradient of `y` for each leaf element that it reaches, by owner and then by place.
function scalar.gradients(y)
  assert(y.inputs, "there is no history")
  local gradient_of, by_owner = { [y] = ONE }, {}
  for _, element in ipairs(latest_first(y)) do
    if element.owner then
      by_owner[element.owner] = by_owner[element.owner] or {}
      by_owner[element.owner][element.place] = gradient_of[element]
    end
    for i, input in ipairs(element.inputs) do
      if input.inputs then
        local part = scalar.mul(gradient_of[element], element:slope(i))
        gradient_of[input] = gradient_of[input] and scalar.add(gradient_of[input], part) or part
      end
    end
  end
  return by_owner
end

return scalar
