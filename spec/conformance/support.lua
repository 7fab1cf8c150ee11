-- Inputs and assertions for the conformance suite.

local lg = require("luagrad")

local support = {}

---Varied whole numbers from `low` to `high`, made without a kernel.
function support.numbers(shape, low, high, dtype)
  local values, count, seed = {}, 1, 7 + #shape
  for _, size in ipairs(shape) do
    count, seed = count * size, seed * 31 + size
  end
  for i = 1, count do
    seed = seed * 16807 % (2 ^ 31 - 1)
    values[i] = low + seed % (high - low + 1)
  end
  return lg.tensor(values, { dtype = dtype or "float32" }):reshape(shape)
end

function support.input(...)
  return support.numbers({ ... }, -4, 4)
end

local function elements(value, into)
  if lg.is_tensor(value) then
    return elements(value:to("interp"):totable(), into)
  elseif type(value) ~= "table" then
    into[#into + 1] = value
    return into
  end
  for _, item in ipairs(value) do
    elements(item, into)
  end
  return into
end

local function is_close(got, want, tolerance)
  if got == want or (got ~= got and want ~= want) then
    return true
  end
  return type(want) == "number"
    and math.abs(want) < math.huge
    and math.abs(got - want) <= tolerance * (1 + math.abs(want))
end

---float32 and float64 may differ in their last digits, and nothing else at all. `want` is a tensor or nested lists.
function support.close(got, want, what)
  what = what or "the result"
  assert(not lg.is_tensor(want) or want.dtype == got.dtype, what .. " has the wrong dtype")
  local tolerance = ({ float32 = 1e-5, float64 = 1e-12 })[got.dtype] or 0
  got, want = elements(got, {}), elements(want, {})
  assert(#got == #want, ("%s has %d elements, not %d"):format(what, #got, #want))
  for i = 1, #want do
    if not is_close(got[i], want[i], tolerance) then
      error(("element %d of %s is %s, not %s"):format(i, what, got[i], want[i]), 2)
    end
  end
end

function support.raises(words, fn, ...)
  local ok, problem = pcall(fn, ...)
  assert(not ok and tostring(problem):find(words, 1, true), ("no error with '%s': %s"):format(words, problem))
end

return support
