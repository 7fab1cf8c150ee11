-- Seeded random scripts over a pool of live tensors, as lines of Lua. Each line is tried on the model as it is drawn,
-- and kept only if the model takes it. Variables are globals that are assigned once: `t1`, `t2`, ..., and within the
-- script's one function, `u1`, `u2`, ...

local Random = require("spec.support.random")
local model = require("spec.support.model")
local runner = require("spec.support.runner")

local scripts = {}

local SIZES = { 0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 7, 9, 17, 19, 33 }

local Writer = setmetatable({}, { __index = Random })
Writer.__index = Writer

local function braces(list)
  return "{ " .. table.concat(list, ", ") .. " }"
end

function Writer:one_in(n)
  return self:integer(1, n) == 1
end

-- Odd thousandths, which are seldom equal to anything computed.
function Writer:value()
  return (2 * self:integer(-750, 749) + 1) / 1000
end

function Writer:fresh_name()
  self.names[#self.names + 1] = (self.is_inside and "u" or "t") .. #self.names + 1
  return self.names[#self.names]
end

-- Histories do not cross `lg.jit`, so its function is seldom shown a tensor that has one.
function Writer:can_see(name)
  local t, is_outer = self.globals[name], name:find("^t") ~= nil
  if not model.is_live(t) or not self.is_inside then
    return model.is_live(t) and is_outer
  end
  return not (is_outer and model.has_history(t)) or self:one_in(20)
end

---A live tensor that `accepts`, more likely a recent one.
---@return string name, integer[] shape
function Writer:pick(accepts)
  local found = {}
  for _, name in ipairs(self.names) do
    found[#found + 1] = self:can_see(name) and (not accepts or accepts(self.globals[name])) and name or nil
  end
  local name = found[math.max(self:integer(1, #found), self:integer(1, #found))]
  return name, name and self.globals[name].shape
end

local function shaped(shape)
  return function(t)
    return braces(t.shape) == braces(shape)
  end
end

function Writer:shape()
  local shape = {}
  for dim = 1, self:choice({ 0, 1, 1, 1, 2, 2, 2, 2, 3, 3 }) do
    shape[dim] = self:choice(SIZES)
  end
  return shape
end

function Writer:input(shape)
  local count, values = 1, {}
  for _, size in ipairs(shape) do
    count = count * size
  end
  if count > 6 or self:one_in(4) then
    return ("(lg.rand(%s, floats) * 2 - 1)"):format(braces(shape))
  end
  for i = 1, count do
    values[i] = self:value()
  end
  return ("lg.tensor(%s, floats):reshape(%s):clone()"):format(braces(values), braces(shape))
end

---An expression that broadcasts to the shape: if it can be, a live tensor.
function Writer:partner(shape)
  local smaller = { unpack(shape, self:choice({ 1, 1, 1, 2 })) }
  for dim, size in ipairs(smaller) do
    smaller[dim] = self:one_in(6) and 1 or size
  end
  return self:pick(shaped(smaller)) or self:pick(shaped(shape)) or self:input(smaller)
end

---A key of numbers and ranges, with up to `last` entries.
function Writer:key(shape, last)
  local entries = {}
  for dim = 1, last or self:integer(1, #shape) do
    local first = self:integer(1, shape[dim])
    local range = ("{ %d, %d, step = %d }"):format(first, self:integer(first, shape[dim]), self:choice({ 1, 1, 2, 3 }))
    entries[dim] = shape[dim] == 0 and "{}" or self:choice({ "{}", first, range, range })
  end
  return braces(entries)
end

---A key with an index tensor in one dim.
function Writer:lookup_key(shape, may_repeat)
  local entries, all, dim = {}, {}, self:integer(1, #shape)
  for i = 1, dim - 1 do
    entries[i] = "{}"
  end
  for i = 1, shape[dim] do
    all[i] = may_repeat and self:integer(1, shape[dim]) or i
  end
  local some = { unpack(self:shuffled(all), 1, math.min(#all, self:integer(1, 4))) }
  entries[dim] = ('lg.tensor(%s, { dtype = "int32" })'):format(braces(some))
  return braces(entries)
end

---The shape of an expression that draws no random numbers.
function Writer:shape_of(expression)
  return setfenv(assert(loadstring("return " .. expression)), self.globals)().shape
end

-- Expressions on the tensor `t`, which has at least one dim, and one of those in `dim`.

local views, formulas = {}, {}

function views.slice(w, t, shape)
  return ("%s[%s]"):format(t, w:key(shape))
end

function views.transpose(w, t, shape, dim)
  return ("%s:transpose(%d, %d)"):format(t, dim, w:integer(1, #shape))
end

function views.reshape(w, t, shape)
  local sizes = w:shuffled({ unpack(shape) })
  if #sizes > 1 and w:one_in(2) then
    sizes[1] = table.remove(sizes) * sizes[1]
  elseif w:one_in(2) then
    table.insert(sizes, w:integer(1, #sizes), 1)
  end
  return ("%s:reshape(%s)"):format(t, braces(sizes))
end

function views.expand(w, t, shape)
  local sizes = { w:integer(1, 3), unpack(shape) }
  for dim, size in ipairs(sizes) do
    sizes[dim] = size == 1 and w:integer(1, 3) or size
  end
  return ("%s:expand(%s)"):format(t, braces(sizes))
end

function views.unfold(w, t, _, dim)
  return ("%s:unfold(%d, %d, %d)"):format(t, dim, w:integer(1, 3), w:integer(1, 3))
end

function views.narrow(w, t, shape, dim)
  local start = w:integer(1, assert(shape[dim] > 0) and shape[dim])
  local length = w:integer(1, shape[dim] - start + 1)
  return ("%s:narrow(%d, %s, %d)"):format(t, dim, w:choice({ start, ("lg.tensor(%d)"):format(start) }), length)
end

function views.detach(_, t)
  return t .. ":detach()"
end

function formulas.unary(w, t)
  return w:choice({ t .. ":tanh()", t .. ":sin()", t .. ":clone()", ("(%s - %s):relu()"):format(t, w:value()) })
end

function formulas.binary(w, t, shape)
  return ("%s %s %s"):format(t, w:choice({ "+", "-", "*", "*" }), w:partner(shape))
end

function formulas.scale(w, t)
  return ("%s * %s + %s"):format(t, w:choice({ 0, 1, w:value(), w:value() }), w:choice({ 0, w:value() }))
end

function formulas.choose(w, t, shape)
  return ("%s:gt(%s):where(%s, %s)"):format(t, w:value(), w:partner(shape), w:choice({ t, w:value() }))
end

function formulas.reduce(w, t, _, dim)
  return ("%s:%s(%d, { keepdim = %s })"):format(t, w:choice({ "sum", "sum", "max" }), dim, w:one_in(2))
end

function formulas.along(w, t, _, dim)
  return ("%s:%s(%d)"):format(t, w:choice({ "cumsum", "flip" }), dim)
end

function formulas.matmul(w, t, shape)
  local inner = shape[#shape]
  local other = w:pick(function(candidate)
    return #candidate.shape == 2 and candidate.shape[1] == inner
  end)
  other = other or #shape == 2 and w:one_in(2) and t .. ":transpose(1, 2)" or w:input({ inner, w:choice(SIZES) })
  return ("%s:matmul(%s)"):format(t, other)
end

function formulas.join(w, t, shape, dim)
  return ("lg.cat({ %s, %s }, %d)"):format(t, w:pick(shaped(shape)) or t, dim)
end

function formulas.lookup(w, t, shape)
  return ("%s[%s]"):format(t, w:lookup_key(shape, true))
end

function Writer:call_one_of(functions, ...)
  local names = {}
  for name in pairs(functions) do
    names[#names + 1] = name
  end
  table.sort(names)
  return functions[self:choice(names)](self, ...)
end

function Writer:expression(kinds, accepts)
  local t, shape = self:pick(function(candidate)
    return #candidate.shape > 0 and (not accepts or accepts(candidate))
  end)
  return self:call_one_of(kinds, t, shape, self:integer(1, #shape))
end

-- Statements. Those in `writes` are on the tensor `t`, and those in `settings` on the leaf `t`.

local writes, settings, lines = {}, {}, {}

function writes.whole(w, t, shape)
  return ("%s:assign(%s)"):format(t, w:choice({ w:value(), w:partner(shape), t .. " * 0.5 - " .. w:partner(shape) }))
end

function writes.part(w, t, shape)
  local target = ("%s[%s]"):format(t, w:key(shape))
  return ("%s = %s"):format(target, w:choice({ w:value(), target .. ":sin()", w:partner(w:shape_of(target)) }))
end

function writes.overlapping(w, t, shape, dim)
  local length = w:integer(1, assert(shape[dim] > 1) and shape[dim] - 1)
  local function part()
    return ("%s:narrow(%d, %d, %d)"):format(t, dim, w:integer(1, shape[dim] - length + 1), length)
  end
  return ("%s:assign(%s%s)"):format(part(), part(), w:choice({ "", " * 0.5", (":flip(%d)"):format(dim) }))
end

function writes.rearranged(w, t, shape, dim)
  local turned = ("%s:transpose(1, %d):reshape(%s)"):format(t, dim, braces(shape))
  return ("%s:assign(%s%s)"):format(t, turned, w:choice({ "", " - " .. t }))
end

function writes.masked(w, t, shape)
  return ("%s[%s:gt(%s)] = %s"):format(t, w:pick(shaped(shape)) or t, w:value(), w:value())
end

function writes.indexed(w, t, shape)
  local target = ("%s[%s]"):format(t, w:lookup_key(shape))
  return ("%s = %s"):format(target, w:partner(w:shape_of(target)))
end

function settings.clear(_, t)
  return t .. ".grad = nil"
end

function settings.give(w, t, shape)
  return ("%s.grad = %s"):format(t, w:input(shape))
end

function settings.descend(_, t)
  return ("%s:assign(%s - %s.grad * 0.25)"):format(t, t, t)
end

function settings.hold(w, t)
  return ("%s = assert(%s.grad)"):format(w:fresh_name(), t)
end

function settings.freeze(w, t)
  return ("%s.requires_grad = %s"):format(t, not w:one_in(3))
end

function lines.make(w)
  local name = w:fresh_name()
  local line = ("%s = %s"):format(name, w:input(w:one_in(2) and select(2, w:pick()) or w:shape()))
  return w:one_in(2) and ("%s %s.requires_grad = true"):format(line, name) or line
end

function lines.view(w)
  return ("%s = %s"):format(w:fresh_name(), w:expression(views))
end

function lines.compute(w)
  return ("%s = %s"):format(w:fresh_name(), w:expression(formulas))
end

function lines.compute_from_leaf(w)
  return ("%s = %s"):format(w:fresh_name(), w:expression(formulas, model.is_leaf))
end

function lines.write(w)
  return w:expression(writes)
end

function lines.set(w)
  return w:call_one_of(settings, assert(w:pick(model.is_leaf)))
end

function lines.no_grad(w)
  return ("lg.no_grad(function() %s end)"):format(lines[w:choice({ "view", "compute", "write" })](w))
end

function lines.backward(w)
  local y, shape = w:pick(model.has_history)
  return ("%s:backward({ gradient = %s })"):format(assert(y), w:input(shape))
end

function lines.grad(w)
  local y, shape = w:pick(model.has_history)
  local leaf = assert(w:pick(model.is_leaf))
  return ("%s = lg.grad(%s, { %s }, { gradient = %s })[1]"):format(w:fresh_name(), y, leaf, w:input(shape))
end

function lines.realize(w)
  return w:pick() .. ":realize()"
end

function lines.read(w)
  return ("show(%s)"):format((w:pick()))
end

-- Memory is reused only when nothing else holds it, garbage included.
function lines.drop(w)
  local t = w:pick()
  assert(not w.captured[t])
  return w:choice({ t .. " = nil", t .. " = nil collectgarbage()", t .. ":free()", "collectgarbage()" })
end

function lines.call(w)
  local arguments, results = {}, {}
  for i, shape in ipairs(w.argument_shapes) do
    local t = w:pick(shaped(shape))
    arguments[i] = t and w:choice({ t, t, t, t, t .. ":detach()", t .. " * 0.5" }) or w:input(shape)
  end
  for i = 1, w.result_count do
    results[i] = w:fresh_name()
  end
  local callee = w:one_in(8) and "jit(f)" or "f"
  local line = ("%s = %s(%s)"):format(table.concat(results, ", "), callee, table.concat(arguments, ", "))
  return w:choice({ line, line, line, "collectgarbage() " .. line, ("lg.no_grad(function() %s end)"):format(line) })
end

local ANYWHERE = "make view view compute compute compute compute_from_leaf compute_from_leaf write write write write "
  .. "set no_grad backward backward grad realize"
local OUTSIDE = ANYWHERE .. " read read drop drop"
local AFTERWARDS = OUTSIDE .. (" call"):rep(10)

-- A line that is refused may have done half of its work, so the model then starts again.
function Writer:try(line)
  local is_taken = pcall(setfenv(assert(loadstring(line)), self.globals))
  if is_taken then
    self.lines[#self.lines + 1] = line
  else
    self.globals = runner.on_model(self).globals
  end
end

function Writer:write(count, kinds)
  local names = {}
  for name in kinds:gmatch("%S+") do
    names[#names + 1] = name
  end
  for _ = 1, count do
    local is_possible, line = pcall(lines[self:choice(names)], self)
    if is_possible then
      self:try(line)
    end
  end
end

-- Turns the lines from `first` on, of which that one binds the arguments, into the function `f`.
function Writer:wrap(first, parameters, returned)
  self.lines[first] = table.concat(parameters, ", ") .. " = ..."
  self.lines[#self.lines + 1] = "return " .. table.concat(returned, ", ")
  for i = first, #self.lines do
    self.lines[i] = "  " .. self.lines[i]
    for name in self.lines[i]:gmatch("t%d+") do
      self.captured[name] = true
    end
  end
  table.insert(self.lines, first, "f = jit(function(...)")
  self.lines[#self.lines + 1] = "end)"
  self.globals, self.result_count = runner.on_model(self).globals, #returned
end

function Writer:write_function()
  local first, parameters, arguments, returned = #self.lines + 1, {}, {}, {}
  self.is_inside = true
  for i = 1, self:integer(1, 3) do
    arguments[i] = self:pick() or self:input({ 3 })
    self.argument_shapes[i] = self.globals[arguments[i]] and self.globals[arguments[i]].shape or { 3 }
  end
  for i = 1, #arguments do
    parameters[i] = self:fresh_name()
  end
  self:try(("%s = %s"):format(table.concat(parameters, ", "), table.concat(arguments, ", ")))
  self:write(self:integer(1, 10), ANYWHERE)
  for i = 1, self:integer(1, 3) do
    returned[i] = self:pick()
  end
  self.is_inside = false
  self:wrap(first, parameters, returned)
end

---Some lines, a function, and more lines among calls of that.
---@return { seed: integer, dtype: string, lines: string[] }
function scripts.draw(seed)
  local w = setmetatable(Random.new(seed), Writer)
  w.seed, w.dtype = seed, w:choice({ "float32", "float64" })
  w.lines, w.names, w.captured, w.argument_shapes = {}, {}, {}, {}
  w.globals = runner.on_model(w).globals
  w:write(3, "make")
  w:write(w:integer(0, 16), OUTSIDE)
  w:write_function()
  w:write(w:integer(6, 18), AFTERWARDS)
  return { seed = seed, dtype = w.dtype, lines = w.lines }
end

return scripts
