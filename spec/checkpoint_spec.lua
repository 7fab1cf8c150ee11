-- lg.checkpoint: the results, writes and gradients of a plain call, in much less memory.

local DEVICE = require("spec.support.device")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local recorded = require("spec.support.recorded")

local nn, optim, same, close, raises, wave = lg.nn, lg.optim, expect.same, expect.close, expect.raises, recorded.wave

local function plainly(fn, ...)
  return fn(...)
end

local function through(call, blocks, x)
  for _, block in ipairs(blocks) do
    x = call(block, x)
  end
  return x
end

local function grads_of(model)
  return lists.map(nn.parameters(model), function(parameter)
    return parameter.grad
  end)
end

local function values_of(model)
  local tensors = nn.state_dict(model)
  return lists.map(lists.sorted_keys(tensors), function(key)
    return tensors[key]
  end)
end

local Attention = nn.module("Attention")

function Attention:init(size)
  self.norm, self.mix = nn.LayerNorm(size), nn.Linear(size, size)
end

function Attention:forward(x)
  local y = self.norm(x)
  return x + self.mix(y:scaled_dot_product_attention(y, y, { is_causal = true, dropout_p = 0.25 })):gelu()
end

local MODELS = {
  ["dropout and batch norm"] = function()
    return nn.Sequential({ nn.Linear(4, 4), nn.BatchNorm1d(4), lg.tanh, nn.Dropout(0.3) }), { 6, 4 }
  end,
  ["convolution and pooling"] = function()
    local same_size = { padding = 1, stride = 1 }
    return nn.Sequential({ nn.Conv2d(2, 2, 3, same_size), lg.relu, nn.MaxPool2d(3, same_size) }), { 2, 2, 4, 4 }
  end,
  attention = function()
    return Attention(4), { 2, 3, 4 }
  end,
}

for _, way in ipairs(recorded.WAYS) do
  local function leaf(seed, shape)
    return nn.parameter(wave(seed, shape, way.device))
  end

  -- `work(call)` gives tensors, which must be the same whether it calls through a checkpoint or not.
  local function agrees(work)
    local function results(call)
      lg.seed(1)
      return way.wrap(work)(call)
    end
    close(results(lg.checkpoint), results(plainly), 1e-5)
  end

  describe("a checkpoint, " .. way.name .. ",", function()
    for _, name in ipairs(lists.sorted_keys(MODELS)) do
      it("trains as a plain call does with " .. name, function()
        local function trained(call)
          lg.seed(1)
          local first, shape = MODELS[name]()
          local blocks = nn.Sequential({ first, (MODELS[name]()) }):to(way.device)
          local opt, x, losses = optim.SGD(blocks, { lr = 0.05 }), wave(1, shape, way.device), {}
          local step = way.wrap(function()
            opt:zero_grad()
            local loss = through(call, blocks, x):mse_loss(x)
            loss:backward()
            opt:step()
            return loss
          end)
          for i = 1, 3 do
            losses[i] = step()
          end
          return { losses, grads_of(blocks), values_of(blocks), lg.rand({ 2 }, { device = way.device }) }
        end
        close(trained(lg.checkpoint), trained(plainly), 1e-5)
      end)
    end

    it("gives several results, in tables too, of which only some are used", function()
      local w, x = leaf(1, { 3, 3 }), leaf(2, { 2, 3 })
      agrees(function(call)
        local y, nothing, more, word = call(function(input, scale)
          local hidden = input:matmul(w):tanh() * scale
          return hidden:t(), nil, { hidden:exp():sum(), unused = hidden:sin(), input = input }, "word"
        end, x, 2)
        same({ type(nothing), word }, { "nil", "word" })
        return { y, more.unused, lg.grad(y:square():sum() * more[1] + more.input:sum(), { w, x }) }
      end)
    end)

    it("nests, and shares a weight between its uses", function()
      local w, x = leaf(1, { 3, 3 }), leaf(2, { 2, 3 })
      agrees(function(call)
        local function nested(depth, input)
          if depth == 0 then
            return input:matmul(w):dropout(0.2):sin() + input
          end
          return call(nested, depth - 1, call(nested, depth - 1, input):tanh())
        end
        local y = call(nested, 3, x)
        return { y, lg.grad(y:square():sum(), { w, x }) }
      end)
    end)

    it("has second derivatives, whether the first is taken outside it or inside", function()
      local w, x = leaf(1, { 3, 3 }), leaf(2, { 2, 3 })
      agrees(function(call)
        local function energy(input)
          return input:matmul(w):tanh():dropout(0.2):square():sum()
        end
        local function force(input)
          return lg.grad(call(energy, input), { input })[1]
        end
        return { lg.grad(force(x):square():sum(), { w, x }), lg.grad(call(force, x):square():sum(), { w, x }) }
      end)
    end)

    it("lets gradients through a value that leaves by another way than its results", function()
      local w = leaf(1, { 4 })
      agrees(function(call)
        local aside
        local y = call(function()
          aside = w:exp():dropout(0.3)
          return aside:sin()
        end)
        return { aside, lg.grad((y * aside):sum(), { w, aside }) }
      end)
    end)

    it("differentiates writes, lookups, sorting and joining", function()
      local w, ids = leaf(1, { 5, 3 }), lg.tensor({ 2, 5, 2 }, { device = way.device })
      agrees(function(call)
        local total = w:zeros_like()
        local y = call(function()
          local rows = lg.embedding(ids, w):exp()
          rows[2] = rows[1] * rows[3]
          total[ids[1]] = rows:max(1)
          return lg.cat({ rows:sort(2), rows:cumsum(1) }, 1)
        end)
        return { y, total, lg.grad(y:square():sum() + total:square():sum(), { w }) }
      end)
    end)

    it("uses the values of the time, whatever is written before the backward pass", function()
      local w, x = leaf(1, { 3 }), wave(2, { 3 }, way.device)
      local want = (w * x):cos() * x * 2
      way.wrap(function()
        local y = lg.checkpoint(function()
          return (w * x):sin():sum()
        end)
        w:assign(0)
        x:assign(0)
        y:backward()
        y:backward()
      end)()
      close(w.grad, want, 1e-6)
    end)

    it("still refuses a bad value", function()
      local w = leaf(1, { 2 })
      raises(
        way.wrap(function()
          lg.checkpoint(function()
            return (w:exp() + 1):binary_cross_entropy(w:zeros_like())
          end):backward()
        end),
        "binary_cross_entropy",
        "from 0 to 1"
      )
      assert.is_nil(w.grad)
    end)
  end)
end

describe("a checkpoint", function()
  local w = nn.parameter(lg.tensor({ 1, 2 }, { device = DEVICE }))

  it("is a plain call where nothing needs a gradient", function()
    local y = lg.no_grad(lg.checkpoint, lg.square, w)
    same({ y, y.requires_grad, select("#", lg.checkpoint(function() end)) }, { { 1, 4 }, false, 0 })
  end)

  it("allows reads, other devices and jitted functions inside", function()
    local double = lg.jit(function(x)
      return lg.checkpoint(lg.mul, x, 2)
    end)
    local y = lg.checkpoint(function()
      local squares = w:square()
      same(squares, { 1, 4 })
      return (squares * double(w:detach())):to("interp"):square():sum()
    end)
    same({ y, lg.grad(y, { w })[1] }, { 260, { 16, 512 } })
  end)

  it("takes attention that is long enough to go by blocks, behind a gradient that is as large #kernels", function()
    local x, head = nn.parameter(wave(1, { 4, 256, 8 }, DEVICE)), wave(2, { 128, 2 }, DEVICE)
    local function attend(q)
      return q:scaled_dot_product_attention(q, q, { is_causal = true }):tile(1, 1, 16):flatten(1, 2)
    end
    local function gradient(call)
      return lg.grad(call(attend, x):matmul(head):square():sum(), { x })[1]
    end
    close(gradient(lg.checkpoint), gradient(plainly), 1e-5)
  end)

  it("takes work of any length", function()
    local y = lg.checkpoint(function(x)
      for _ = 1, 5000 do
        x = x + w
      end
      return x:square():sum()
    end, lg.zeros({ 2 }, { device = DEVICE }))
    close(lg.grad(y, { w })[1], { 5e7, 1e8 }, 1e-4)
  end)

  it("passes on errors, refuses to yield, and leaves nothing open", function()
    raises(function()
      lg.checkpoint(lg.checkpoint, lg.matmul, w, lg.ones(3))
    end, "checkpoint_spec.lua:", "matmul: inner sizes differ")
    raises(
      coroutine.wrap(function()
        lg.checkpoint(coroutine.yield)
      end),
      "checkpoint: the function cannot yield"
    )
    raises(function()
      lg.checkpoint(w)
    end, "checkpoint:", "the first argument")
    assert.are.equal(
      1,
      expect.kernels_in(function()
        lg.checkpoint(lg.exp, w) -- it would not run at once inside another
      end)
    )
  end)
end)

describe("the peak memory of a deep model", function()
  local NULL, ROWS, WIDTH = { device = "null" }, 4096, 32

  local Residual = nn.module("Residual")

  function Residual:init(...)
    self.body = nn.Sequential({ ... })
  end

  function Residual:forward(x)
    return x + self.body(x)
  end

  local BLOCKS = {
    ["wide layers with dropout"] = function()
      return Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256), lg.gelu, nn.Dropout(), nn.Linear(256, WIDTH))
    end,
    ["batch norms"] = function()
      return Residual(nn.Linear(WIDTH, 256), nn.BatchNorm1d(256), lg.relu, nn.Linear(256, WIDTH), lg.relu)
    end,
  }

  local function deep(make, count)
    return nn.Sequential(lists.map(lists.range(1, count), make)):to("null")
  end

  for _, way in ipairs(recorded.WAYS) do
    -- The gradients are clipped and then dropped, so that nothing but the checkpoints says when they are due.
    local function training_peak(model, forward)
      local opt, x = optim.SGD(model), lg.zeros({ ROWS, WIDTH }, NULL):realize()
      return expect.peak_bytes_in(way.wrap(function()
        forward(x):square():mean():backward()
        optim.clip_grad_norm(model, 1)
        opt:step()
        opt:zero_grad()
      end))
    end

    for _, name in ipairs(lists.sorted_keys(BLOCKS)) do
      it(("falls fourfold with %s, %s"):format(name, way.name), function()
        local function peak_with(call)
          local model = deep(BLOCKS[name], 24)
          return training_peak(model, function(x)
            return through(call, model, x)
          end)
        end
        local least, whole = peak_with(lg.checkpoint), peak_with(plainly)
        assert.is_true(4 * least < whole, ("%d of %d bytes"):format(least, whole))
      end)
    end

    it("falls further where checkpoints nest, " .. way.name, function()
      local model = deep(function()
        return deep(function()
          return nn.Sequential({ nn.Linear(WIDTH, WIDTH), lg.tanh })
        end, 8)
      end, 8)
      local function peak_with(outer)
        return training_peak(model, function(x)
          for _, group in ipairs(model) do
            x = outer(through, lg.checkpoint, group, x)
          end
          return x
        end)
      end
      local flat, nested = peak_with(plainly), peak_with(lg.checkpoint)
      assert.is_true(2.5 * nested < flat, ("%d of %d bytes"):format(nested, flat))
    end)

    it("falls fourfold for a loss that is taken in chunks, " .. way.name, function()
      local model = nn.Sequential({ nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2048) }):to("null")
      local function chunk_loss(rows)
        return model[2](rows):logsumexp(2):sum()
      end
      local function peak_with(call)
        return training_peak(model, function(x)
          return lg.stack(lists.map(model[1](x):chunk(16), function(rows)
            return call(chunk_loss, rows)
          end))
        end)
      end
      local whole, least = peak_with(plainly), peak_with(lg.checkpoint)
      assert.is_true(4 * least < whole, ("%d of %d bytes"):format(least, whole))
    end)
  end
end)
