-- Attention that is large enough to run by blocks of rows, beside the same formula with its scores stored.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local function draw(case, device)
  lg.seed(7)
  local function leaf(heads, rows, dim)
    local t = lg.randn({ case.batch or 1, heads, rows, dim }, { dtype = case.dtype }):to(device):realize()
    t.requires_grad = true
    return t
  end
  local heads, keys = case.key_heads or case.heads, case.keys or case.queries
  local q, k, v = leaf(case.heads, case.queries, 8), leaf(heads, keys, 8), leaf(heads, keys, case.value_dim or 8)
  return q, k, v, leaf(case.heads, case.queries, case.value_dim or 8):detach()
end

local function mask_for(case, q, k)
  local place = lg.range(1, q:size(-2) * k:size(-2), { device = q.device }):reshape(q:size(-2), -1)
  return case.mask == "bool" and (place % 7):ne(0) or case.mask and (place % 5):cast(q.dtype)
end

local function attend(case, q, k, v)
  local opts = { is_causal = case.causal, attn_mask = mask_for(case, q, k), enable_gqa = case.key_heads ~= nil }
  return q:scaled_dot_product_attention(k, v, opts)
end

local function by_formula(case, q, k, v, keep)
  local group, queries, keys = q:size(2) / k:size(2), q:size(-2), k:size(-2)
  local scores, mask = q:matmul(k:repeat_interleave(group, 2):transpose(-1, -2)) / math.sqrt(8), mask_for(case, q, k)
  if mask then
    scores = case.mask == "bool" and mask:where(scores, -math.huge) or scores + mask
  end
  if case.causal then
    local seen = lg.ones({ queries, keys }, { device = q.device }):tril(keys - queries):gt(0)
    local blind = seen:any(-1, { keepdim = true }):logical_not()
    scores = blind:where(0, seen:where(scores, -math.huge))
    return blind:where(0, keep(scores):softmax()):matmul(v:repeat_interleave(group, 2))
  end
  return keep(scores):softmax():matmul(v:repeat_interleave(group, 2))
end

local function as_it_is(t)
  return t
end

local function with_gradients(forward, q, k, v, weights)
  local out = forward(q, k, v)
  local gradients = lg.grad((out * weights):sum(), { q, k, v })
  return { out:detach(), gradients[1]:detach(), gradients[2]:detach(), gradients[3]:detach() }
end

local function reference(case)
  return with_gradients(function(q, k, v)
    return by_formula(case, q:cast("float64"), k:cast("float64"), v:cast("float64"), lg.realize)
  end, draw(case, "cpu"))
end

local function assert_agree(got, want, tolerance)
  lg.realize(unpack(got))
  for i, name in ipairs({ "the result", "the query's gradient", "the key's gradient", "the value's gradient" }) do
    expect.close(got[i], want[i], tolerance or 2e-5, name)
  end
end

describe("attention by blocks agrees with stored scores", function()
  for name, case in pairs({
    ["with no mask"] = { batch = 2, heads = 4, queries = 128 },
    ["when causal"] = { heads = 2, queries = 256, causal = true },
    ["for one head, and a last block that is short"] = { heads = 1, queries = 419, causal = true, value_dim = 5 },
    ["with more keys than queries"] = { heads = 5, queries = 70, keys = 401, causal = true },
    ["where some queries see nothing"] = { heads = 3, queries = 301, keys = 150, causal = true },
    ["with one block for each head"] = { batch = 3, heads = 3, queries = 20, keys = 900, causal = true },
    ["with a mask of bools"] = { heads = 3, queries = 211, causal = true, mask = "bool" },
    ["with a bias"] = { heads = 3, queries = 211, mask = "float" },
    ["with heads that share keys"] = { heads = 6, key_heads = 2, queries = 160, causal = true },
    ["in float64"] = { heads = 2, queries = 260, causal = true, dtype = "float64", tolerance = 1e-12 },
    ["in bfloat16"] = { heads = 2, queries = 260, causal = true, dtype = "bfloat16", tolerance = 1e-2 },
  }) do
    it(name, function()
      local want = reference(case)
      local function run(...)
        return with_gradients(function(q, k, v)
          return attend(case, q, k, v)
        end, ...)
      end
      assert_agree(lg.jit(run)(draw(case, "cpu")), want, case.tolerance)
      assert_agree(run(draw(case, "interp")), want, case.tolerance)
    end)
  end

  it("where the formula is written out", function()
    local case = { heads = 3, queries = 220, causal = true, mask = "float" }
    local got = with_gradients(function(q, k, v)
      return by_formula(case, q, k, v, as_it_is)
    end, draw(case, "cpu"))
    assert_agree(got, reference(case))
  end)

  it("with dropout", function()
    local function dropped(keep)
      return with_gradients(function(q, k, v)
        return keep(q:matmul(k:transpose(-1, -2))):softmax():dropout(0.25):matmul(v)
      end, draw({ heads = 3, queries = 220 }, "cpu"))
    end
    assert_agree(dropped(as_it_is), dropped(lg.realize))
  end)

  it("for the gradient of the maximum itself, and a second derivative", function()
    local function derived(keep)
      return with_gradients(function(q, k, v)
        local scores = keep(q:matmul(k:transpose(-1, -2)))
        local out = (scores - scores:max(-1, { keepdim = true })):exp():matmul(v)
        return out + lg.grad(out:sum(), { q })[1]
      end, draw({ heads = 3, queries = 220 }, "cpu"))
    end
    assert_agree(derived(as_it_is), derived(lg.realize))
  end)

  it("where one attention is another's keys and queries", function()
    local case = { heads = 3, queries = 220, causal = true }
    local function twice(layer)
      return with_gradients(function(q, k, v)
        local first = layer(case, q, k, v, lg.realize)
        return layer(case, first, first, v, lg.realize)
      end, draw(case, "cpu"))
    end
    assert_agree(twice(attend), twice(by_formula))
  end)
end)

describe("attention's memory", function()
  local function peak_bytes(length, forward)
    local code = [[
      local lg = require("luagrad")
      local q = lg.nn.parameter(lg.zeros({ 1, 2, %d, 16 }, { device = "null" }):realize())
      lg.realize((%s):tanh():sum():backward() or q.grad)
      io.write(lg.stats().peak_bytes)
    ]]
    return tonumber((system.run_lua(code:format(length, forward))))
  end

  for _, forward in ipairs({
    "q:scaled_dot_product_attention(q * 2, q * 3, { is_causal = true, dropout_p = 0.1 })",
    "q:matmul((q * 2):transpose(-1, -2)):softmax():matmul(q * 3)",
  }) do
    it("grows with the length, and not its square, in both directions of " .. forward, function()
      assert.is_true(peak_bytes(16384, forward) < 4.1 * peak_bytes(4096, forward))
    end)
  end
end)
