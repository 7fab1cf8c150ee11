-- Kernels that use each part of the language, and checks of them against the library that run on any device. It needs
-- no test framework, so that a process of its own can run it.

local lg = require("luagrad")

local own = { cases = {} }

local function close(got, want)
  want = lg.is_tensor(want) and want or lg.tensor(want)
  assert(table.concat(got.shape, " ") == table.concat(want.shape, " "), "the shapes differ")
  got, want = got:to("interp"):cast("float64"), want:to("interp"):cast("float64")
  local is_close = (got - want):abs():le(1e-5 * (1 + want:abs())):all():item()
  return is_close or error(("got\n%s\nand not\n%s"):format(got, want), 2)
end

local function raises(words, fn, ...)
  local ok, message = pcall(fn, ...)
  assert(not ok and tostring(message):find(words, 1, true), ("no error with '%s': %s"):format(words, message))
end

local function case(name, run)
  table.insert(own.cases, { name = name, run = run })
end

local function random(device, ...)
  return lg.randn({ ... }, { device = "interp" }):to(device)
end

local function integers(device, values, dtype)
  return lg.tensor(values, { dtype = dtype or "int32", device = device })
end

own.softmax = lg.kernel(function(k, x)
  local y, tops = k.output(x.shape), k.output({ x.shape[1] })
  k.parallel(#x, function(i)
    local row = x[i]
    local top = row:max()
    local weights = (row - top):exp()
    y[i], tops[i] = weights / weights:sum(), top
  end)
  return y, tops
end)

case("reduces rows of views, halves and other kernels' results", function(device)
  local x = random(device, 37, 5):transpose(1, 2)
  local y, tops = own.softmax(x)
  close(y, x:softmax())
  close(tops, x:max(2))
  close(own.softmax((own.softmax((x * 2):realize()))), (x * 2):softmax():softmax())
  local half = x:cast("float16")
  close(own.softmax(half), half:cast("float32"):softmax():cast("float16"))
end)

local product = lg.kernel(function(k, a, b)
  local m, inner, n = a.shape[1], a.shape[2], b.shape[2]
  local c = k.output({ m, n })
  k.parallel({ math.ceil(m / 8), math.ceil(n / 16) }, function(i, j)
    local rows, columns = k.tile(i, 8), k.tile(j, 16)
    c:padded()[{ rows, columns }] = k.loop(math.ceil(inner / 8), { k.full({ 8, 16 }, 0) }, function(step, sum)
      local along = k.tile(step, 8)
      return sum + a:padded()[{ rows, along }]:matmul(b:padded()[{ along, columns }])
    end)
  end)
  return c
end)

case("multiplies in tiles that overhang", function(device)
  local a, b = random(device, 19, 21), random(device, 21, 35)
  close(product(a, b), a:matmul(b))
  close(product(random(device, 3, 0), random(device, 0, 2)), lg.zeros(3, 2))
  assert(product(random(device, 0, 2), random(device, 2, 2)):numel() == 0)
end)

-- So many steps of Fibonacci's rule, whose two values trade places.
own.steps = lg.kernel(function(k, counts)
  local y, odd = k.output(counts.shape), k.output(counts.shape, { dtype = "bool" })
  k.parallel(counts:numel(), function(i)
    local count = counts[i]:cast("int32")
    k.when(count:ge(0), function()
      y[i] = k.loop(count, { 0, 1 }, function(_, a, b)
        return b, a + b
      end)
      k.when((count % 2):eq(1), function()
        odd[i] = true
      end)
    end, function()
      y[i] = -1
    end)
  end)
  return y, odd
end)

case("carries values through loops and conditions that differ between tasks", function(device)
  local counts, want, is_odd = {}, {}, {}
  for i = 1, 300 do
    counts[i] = i * 7 % 12 - 2
    want[i] = ({ -1, -1, 0, 1, 1, 2, 3, 5, 8, 13, 21, 34 })[counts[i] + 3]
    is_odd[i] = counts[i] > 0 and counts[i] % 2 or 0
  end
  local y, odd = own.steps(integers(device, counts))
  close(y, want)
  close(odd, is_odd)
end)

local histogram = lg.kernel(function(k, labels, bins)
  local counts = k.output({ labels.shape[1], bins }, { dtype = "int32" })
  k.parallel(labels.shape[1], function(row)
    k.loop(labels.shape[2], function(j)
      local place = { row, labels[{ row, j }] }
      counts[place] = counts[place] + 1
    end)
  end)
  return counts
end)

case("reads back its outputs, which start as zeros", function(device)
  close(histogram(integers(device, { { 1, 3, 3, 1, 3 }, { 2, 2, 2, 2, 1 } }), 3), { { 2, 0, 3 }, { 1, 4, 0 } })
  raises("position 4 is outside 1..3 in dim 2 of output 1", histogram, integers(device, { { 1, 1 }, { 1, 4 } }), 3)
end)

own.take = lg.kernel(function(k, x, positions)
  local y = k.output(positions.shape)
  y[{}] = x[positions[{}]]
  return y
end)

local shift = lg.kernel(function(k, x, how)
  local n, y = x:numel(), k.output(x.shape)
  k.parallel(n, function(i)
    if how == "padded" then
      y[i] = x:padded(9)[i + 1]
    elseif how == "guarded" then
      k.when(i:lt(n), function()
        y[i] = x[i + 1]
      end)
    else
      y[i - 1] = x[i]
    end
  end)
  return y
end)

case("never goes outside a buffer, and says so unless that is padded", function(device)
  local x = lg.tensor({ 5, 6, 7 }, { device = device })
  close(own.take(x, integers(device, { { 3, 1 }, { 2, 2 } }, "int64")), { { 7, 5 }, { 6, 6 } })
  for _, bad in ipairs({ 0, -1, 4, 2 ^ 32 + 1, -2 ^ 40 }) do
    raises(
      ("position %d is outside 1..3"):format(bad),
      own.take,
      x,
      integers(device, { { 1, 2 }, { bad, 3 } }, "int64")
    )
  end
  close(shift(x, "padded"), { 6, 7, 9 })
  close(shift(x, "guarded"), { 6, 7, 0 })
  raises("position 0 is outside 1..3 in dim 1 of output 1", shift, x)
end)

local mixture = lg.kernel(function(k, x, n)
  local y, sums = k.output({ 3, 4 }), k.output({ 2 }, { dtype = "int64" })
  local a, b = x[{ { 2, -1 } }], n[{}]
  local mask = a:gt(0):logical_or(b:eq(2)):logical_and(b:ne(7):logical_not():logical_not())
  y[{}] = mask:where(a:sigmoid() ^ 2, -a:abs():sqrt()) + b:idiv(2) % 3 + a:min(1) + (a * 3):floor():maximum(b / 4)
  sums[1], sums[-1] = mask:sum(), (b:cast("uint8") + 250):unsqueeze(1):max({ 1, 2 })
  return y, sums
end)

case("computes as tensors do", function(device)
  local x, b = random(device, 4, 4), integers(device, { -3, 2, 7, 9 })
  local a = x[{ { 2, -1 } }]
  local mask = a:gt(0):logical_or(b:eq(2)):logical_and(b:ne(7))
  local y, sums = mixture(x, b)
  close(y, mask:where(a:sigmoid() ^ 2, -a:abs():sqrt()) + b:idiv(2) % 3 + a:min(1) + (a * 3):floor():maximum(b / 4))
  close(sums, { mask:sum():item(), 503 })
end)

local total = lg.kernel(function(k, x)
  local y = k.output({}, { dtype = x.dtype })
  y[{}] = k.loop(#x, { 0 }, function(j, sum)
    return sum + x[j]
  end)
  return y
end)

local fractions = lg.kernel(function(k, x)
  local y = k.output({ 4 })
  k.parallel(1, function(i)
    y[1], y[2], y[3], y[4] = i / 3, i * 0.1, (i + 1):sqrt(), x[i]:gt(0):where(0.1, 0.2)
  end)
  return y
end)

case("keeps the precision of its arguments in what starts as a Lua number or a counter", function(device)
  assert(total(integers(device, { 2 ^ 40, 1, 1 }, "int64")):item() == 2 ^ 40 + 2)
  local got = fractions(lg.ones({ 1 }, { dtype = "float64", device = device })):totable()
  for i, want in ipairs({ 1 / 3, 0.1, math.sqrt(2), 0.1 }) do
    assert(math.abs(got[i] - want) < 1e-15, i)
  end
end)

case("runs once for all the examples of lg.vmap", function(device)
  local a, b = random(device, 2, 3, 9, 5), random(device, 5, 17)
  local function times_b(each)
    return product(each, b)
  end
  close(lg.vmap(lg.vmap(times_b))(a), a:matmul(b))
  close(lg.vmap(histogram)(integers(device, { { { 1, 2 } }, { { 2, 2 } } }), 2), { { { 1, 1 } }, { { 0, 2 } } })
  raises("position 3 is outside 1..2", lg.vmap(histogram), integers(device, { { { 3, 2 } }, { { 2, 2 } } }), 2)
end)

case("starts its outputs afresh at each step of lg.scan", function(device)
  local steps = integers(device, { { { 1, 1 } }, { { 2, 1 } }, { { 2, 2 } } })
  local function count(labels)
    local fixed = labels[1]
    return lg.scan(function(carry, step)
      return histogram(carry:clamp(1, 2), 2), histogram(step, 2) + 10 * histogram(fixed, 2)
    end, fixed, labels)
  end
  for _, fn in ipairs({ count, lg.jit(count) }) do
    local last, counts = fn(steps)
    close(last, { { 2, 0 } })
    close(counts, { { { 22, 0 } }, { { 21, 1 } }, { { 20, 2 } } })
  end
  close(lg.vmap(count)(lg.stack({ steps, 3 - steps })), { { { 2, 0 } }, { { 2, 0 } } })
end)

own.scale = lg.kernel(function(k, x, factor, mistake)
  local y, signs = k.output(x.shape), k.output(x.shape, { dtype = "int32" })
  local body = "y[i] = twice(V[i]) * factor;\nif (V[i] < 0) return;\nsigns[i] = n;" .. (mistake or "")
  local twice = "float twice(float x) { return 2 * x; }"
  k.source(x:numel(), { V = x, y = y, signs = signs, ["float factor"] = factor, ["int n"] = 1 }, {
    c = { header = "#include <math.h>\nstatic " .. twice, body = body },
    cl = { header = twice, body = "__local float unused[n];" .. body },
    cuda = { header = "static __device__ " .. twice, body = body },
  })
  return y, signs
end)

function own.check_source(device)
  local x = random(device, 7, 19):transpose(1, 2)
  local fast = lg.jit(function(t)
    local y, signs = own.scale(t, 0.25)
    return own.scale(y, 3), signs
  end)
  local y, signs = fast(x)
  close(y, 3 * x)
  close(signs, x:ge(0))
  close(own.scale(x, 0.25), x / 2)
  raises("no_such_name", function()
    own.scale(x, 1, "no_such_name = 1;"):realize()
  end)
end

function own.check_saving(device, path)
  local x = random(device, 3, 5)
  local fast = lg.jit(function(t, positions)
    return own.take(select(2, own.softmax((own.scale(own.scale(t, 0.25), 3)))), positions)
  end)
  fast:compile(x, integers(device, { 1, 1 }))
  lg.save_recording(path, fast)
  local loaded = lg.load_recording(path)
  close(loaded(x, integers(device, { 3, 2 })), 3 * x:max(2):index_select(1, { 3, 2 }))
  raises("position 4 is outside 1..3", loaded, x, integers(device, { 4, 2 }))
end

---On the default device, with guards around every buffer.
function own.check_all(path)
  lg.configure({ guard = true })
  local device = lg.zeros(1).device
  for _, each in ipairs(own.cases) do
    each.run(device)
  end
  own.check_source(device)
  own.check_saving(device, path)
end

return own
