-- Assertions on tensors, and on the errors that the library raises.

local assert = require("luassert")
local lg = require("luagrad")

local expect = {}

---Tensors and lists as nested braces, with numbers to `digits` significant digits, 5 by default.
function expect.show(value, digits)
  if lg.is_tensor(value) then
    value = value:totable()
  end
  if type(value) == "number" then
    return ("%." .. (digits or 5) .. "g"):format(value + 0)
  elseif type(value) ~= "table" then
    return type(value) == "string" and '"' .. value .. '"' or tostring(value)
  end
  local parts = {}
  for i, item in ipairs(value) do
    parts[i] = expect.show(item, digits)
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

function expect.same(got, want)
  assert.are.equal(expect.show(want), expect.show(got))
end

local function flatten(value, into)
  value = lg.is_tensor(value) and value:totable() or value
  if type(value) ~= "table" then
    into[#into + 1] = value
  else
    for _, item in ipairs(value) do
      flatten(item, into)
    end
  end
  return into
end

---Every element is within `tolerance` of the wanted one, relative to the largest of those or to 1.
function expect.close(got, want, tolerance, what)
  what = what or "the result"
  if lg.is_tensor(got) and lg.is_tensor(want) then
    assert.are.same(want.shape, got.shape, what)
  end
  got, want = flatten(got, {}), flatten(want, {})
  assert.are.equal(#want, #got, what)
  local scale = 1
  for _, value in ipairs(want) do
    scale = type(value) == "number" and math.abs(value) < math.huge and math.max(scale, math.abs(value)) or scale
  end
  for i, wanted in ipairs(want) do
    local value = got[i]
    local is_same = value == wanted or value ~= value and wanted ~= wanted
    if not (is_same or type(value) == "number" and math.abs(value - wanted) <= tolerance * scale) then
      error(("element %d of %s is %s, not %s"):format(i, what, tostring(value), tostring(wanted)), 2)
    end
  end
end

---`fn` raises an error that has all the given words, and the library works afterwards. Returns the message.
function expect.raises(fn, ...)
  local ok, message = pcall(fn)
  assert.is_false(ok, "no error was raised")
  for _, words in ipairs({ ... }) do
    assert.is_truthy(tostring(message):find(words, 1, true), ("the error lacks '%s': %s"):format(words, message))
  end
  expect.same(lg.tensor({ 1 }) + 1, { 2 })
  return message
end

---Likewise for each case, which lists the words, a function and its arguments.
function expect.each_raises(cases)
  for _, case in ipairs(cases) do
    expect.raises(function()
      case[2](unpack(case, 3))
    end, case[1])
  end
end

---Calls `fn` with even the smallest work on `cpu` compiled, and checks that something was.
function expect.compiled(fn, ...)
  local before = lg.stats().compiles
  lg.configure({ eager_compile = true })
  local ok, message = pcall(fn, ...)
  lg.configure({ eager_compile = false })
  if not ok then
    error(message, 0)
  end
  assert.is_true(lg.stats().compiles > before, "nothing was compiled")
end

---The number of kernels that `fn` launches.
function expect.kernels_in(fn)
  local before = lg.stats().kernels
  fn()
  return lg.stats().kernels - before
end

---The most bytes that `fn` adds to those in use, with no help from the collector.
function expect.peak_bytes_in(fn)
  collectgarbage()
  collectgarbage("stop")
  -- The peak never falls, so tensors that take no real memory first bring the bytes in use up to it. Each is a power of
  -- two, since any other size would be rounded up and raise the peak.
  local ballast, gap = {}, lg.stats().peak_bytes - lg.stats().bytes
  while gap > 0 do
    local size = 2 ^ math.max(6, select(2, math.frexp(gap)) - 1)
    ballast[#ballast + 1], gap = lg.zeros({ size }, { dtype = "uint8", device = "null" }):realize(), gap - size
  end
  local before = lg.stats().bytes
  local ok, message = pcall(fn)
  collectgarbage("restart")
  for _, piece in ipairs(ballast) do
    piece:free()
  end
  return ok and lg.stats().peak_bytes - before or error(message, 0)
end

---`run(...)` gives what dropped.lua prints in so many processes. Any call can start a trace, by a chance that depends
---on addresses, so a fault is what traces keep every time.
function expect.nothing_kept(processes, run, ...)
  local wanted, output = ("kept: 0\n"):rep(processes), nil
  for _ = 1, 5 do
    output = output == wanted and output or run(...)
  end
  assert.are.equal(wanted, output)
end

return expect
