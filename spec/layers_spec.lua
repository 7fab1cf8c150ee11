-- Each layer against PyTorch's: its keys and shapes, its starting values, its outputs and its gradients.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local recorded = require("spec.support.recorded")

local nn, wave = lg.nn, recorded.wave

local TOLERANCE = 2e-5

local function expect_digest(t, digest, what)
  assert.are.same(digest[1], t.shape, what)
  local products = lists.map({ 11, 12, 13 }, function(seed)
    return (t:detach() * wave(seed, t.shape, t.device)):sum()
  end)
  expect.close(products, digest[2], TOLERANCE, what)
end

local function expect_digests(tensors, digests, what)
  assert.are.same(lists.sorted_keys(digests), lists.sorted_keys(tensors), what)
  for key, digest in pairs(digests) do
    expect_digest(tensors[key], digest, what .. " " .. key)
  end
end

local function loaded_layer(case, device)
  local layer, tensors = recorded.evaluate(case.layer):to(device), {}
  for i, key in ipairs(lists.sorted_keys(case.grads_and_buffers)) do
    local values = wave(19 + i, case.grads_and_buffers[key][1])
    tensors[key] = key == "running_var" and values + 2 or key == "num_batches_tracked" and values * 0 or values
  end
  nn.load_state_dict(layer, tensors)
  return layer
end

-- The arguments of the call, and the leaves among them. The same text is the same leaf.
local function inputs_of(case, device)
  local leaves, by_text, names = {}, {}, {}
  function names.x(seed, shape)
    local text = expect.show({ seed, shape })
    by_text[text] = by_text[text] or nn.parameter(wave(seed, shape, device))
    leaves[#leaves + 1] = by_text[text]
    return by_text[text]
  end
  function names.T(data)
    return lg.tensor(data, { device = device })
  end
  local arguments = { recorded.evaluate(case.inputs, names) }
  return arguments, lists.slice(nn.parameters(leaves), 1, #case.input_grads)
end

local function outputs_of(layer, ...)
  local y, more = layer(...)
  return lists.join({ y }, lg.is_tensor(more) and { more } or more or {})
end

local function train_on(layer, ...)
  local outputs, loss = outputs_of(layer, ...), 0
  for i, y in ipairs(outputs) do
    loss = loss + (y * wave(4 + i, y.shape, y.device)):sum()
  end
  loss:backward()
  return outputs
end

local function grads_and_buffers(layer)
  local found = {}
  for key in pairs(nn.state_dict(layer)) do
    local t = recorded.evaluate("layer." .. key, { layer = layer })
    found[key] = t.grad or t
  end
  return found
end

local function check_case(case, way)
  local layer, train = loaded_layer(case, way.device), way.wrap(train_on)
  local arguments, leaves = inputs_of(case, way.device)
  train(layer, unpack(arguments))
  for _, leaf in ipairs(leaves) do
    leaf:assign(-leaf:detach())
  end
  for _, leaf in ipairs(nn.parameters({ layer, arguments })) do
    leaf.grad = nil
  end
  expect_digests(train(layer, unpack(arguments)), case.outputs, "output")
  for i, leaf in ipairs(leaves) do
    expect_digest(leaf.grad, case.input_grads[i], "the gradient of input " .. i)
  end
  expect_digests(grads_and_buffers(layer), case.grads_and_buffers, "the gradient or buffer")
  expect_digests(way.wrap(outputs_of)(layer:eval(), unpack(arguments)), case.evaluated, "in evaluation, output")
end

for _, way in ipairs(recorded.WAYS) do
  describe("as in PyTorch, " .. way.name .. ",", function()
    for _, case in ipairs(recorded.cases("layers")) do
      it(("%s on %s"):format(case.layer, case.inputs), function()
        check_case(case, way)
      end)
    end
  end)
end

describe("the starting values are PyTorch's in", function()
  for _, case in ipairs(recorded.cases("layer_starts")) do
    it(case.layer, function()
      lg.seed(1)
      local tensors = nn.state_dict(recorded.evaluate(case.layer))
      assert.are.same(lists.sorted_keys(case.moments), lists.sorted_keys(tensors))
      for key, moments in pairs(case.moments) do
        local t, deviation = tensors[key]:cast("float32"), moments[2]
        local sampling_error = 4 * deviation / math.sqrt(math.min(t:numel(), 10000))
        local found = { t:mean(), (t - t:mean()):square():mean():sqrt(), t:abs():mean() }
        expect.close(found, moments, sampling_error, key)
      end
    end)
  end
end)
