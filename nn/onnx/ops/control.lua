-- Operators that run a subgraph. A recording holds only the branch that was taken, and every trip of a Loop.

local core = require("luagrad.core")
local known = require("luagrad.onnx.known")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local padding = require("luagrad.ops.padding")
local recording = require("luagrad.recording")
local running = require("luagrad.onnx.running")
local sizes = require("luagrad.sizes")
local types = require("luagrad.onnx.file.types")

local ops = {}

local MOST_UNROLLED = 2048

local function body_of(node, name, input_count, output_count)
  local body = node:get(name)
  if #body.inputs ~= input_count or #body.outputs ~= output_count then
    local counts = "%s has %d inputs and %d outputs, and needs %d and %d"
    node:refuse(counts, name, #body.inputs, #body.outputs, input_count, output_count)
  end
  return body
end

local function trip(node, body, inputs)
  local call = node.scope.call
  call.trips = call.trips + 1
  if call.trips > MOST_UNROLLED and recording.is_active() then
    node:refuse("the graph's loops make more than %d trips, which is the limit under lg.jit", MOST_UNROLLED)
  end
  native.stop_if_interrupted()
  return running.run(body, inputs, node.scope)
end

local function empty_lists(count)
  return lists.map(lists.range(1, count), function()
    return {}
  end)
end

-- Adds the outputs after the first `skipped` to their lists.
local function collect(collected, outputs, skipped)
  for i, list in ipairs(collected) do
    list[#list + 1] = outputs[skipped + i]
  end
end

-- With no trips, only the file can tell what the slices would have been like.
local function stacked(node, slices, axis, declared)
  if #slices > 0 then
    local tensors = known.tensors(slices, node.device)
    return lg.stack(tensors, node:dim(axis, tensors[1].ndim + 1))
  end
  local shape = lists.map(declared.shape or {}, function(size)
    return type(size) == "number" and size or 0
  end)
  table.insert(shape, node:dim(axis, #shape + 1), 0)
  local dtype = declared.type and types.dtype(declared.type)
  return core.full(
    shape,
    0,
    dtype or node:refuse("it makes no trips, and the type of an output is not stated"),
    node.device
  )
end

function ops.If(node, condition)
  local branch = body_of(node, node:number(condition) ~= 0 and "then_branch" or "else_branch", 0, node.output_count)
  return unpack(running.run(branch, {}, node.scope), 1, node.output_count)
end

function ops.Loop(node, most, condition, ...)
  local carried, count = { ... }, select("#", ...)
  local body = body_of(node, "body", count + 2, node.output_count + 1)
  local collected, trips = empty_lists(node.output_count - count), 0
  local limit, goes_on = node:number(most) or math.huge, condition or known.of_numbers({ 1 }, {}, "bool")
  -- A loop with a count and no condition of its own pays no heed to its body's.
  while trips < limit and (most and not condition or node:number(goes_on) ~= 0) do
    local outputs = trip(node, body, lists.join({ known.of_numbers({ trips }, {}, "int64"), goes_on }, carried))
    goes_on, carried, trips = outputs[1], lists.slice(outputs, 2, count + 1), trips + 1
    collect(collected, outputs, count + 1)
  end
  return unpack(lists.join(
    carried,
    lists.map(collected, function(slices, i)
      return stacked(node, slices, 0, body.declared[count + 1 + i])
    end)
  ))
end

-- The inputs with their steps first, and in order.
local function rows_of(node, scanned)
  local axes, directions =
    node:get("scan_input_axes", {}), node:get("scan_input_directions", node:get("directions", {}))
  return lists.map(scanned, function(t, i)
    local rows = t:movedim(node:dim(axes[i] or 0, t.ndim), 1)
    return directions[i] == 1 and rows:flip(1) or rows
  end)
end

local function common_length(node, sequences)
  for _, sequence in ipairs(sequences) do
    if #sequence ~= #sequences[1] then
      node:refuse("its inputs have the lengths %d and %d", #sequences[1], #sequence)
    end
  end
  return #sequences[1]
end

local function scan_once(node, body, states, rows)
  return lg.scan(function(before, inputs)
    local outputs = known.tensors(running.run(body, lists.join(before, inputs), node.scope), node.device)
    return lists.slice(outputs, 1, #states), lists.slice(outputs, #states + 1)
  end, known.tensors(states, node.device), rows)
end

local function scan_by_trips(node, body, states, rows)
  local collected = empty_lists(node.output_count - #states)
  for position = 1, sizes.plain(#rows[1]) do
    local inputs = lists.map(rows, function(t)
      return t[position]
    end)
    local outputs = trip(node, body, lists.join(states, inputs))
    states = lists.slice(outputs, 1, #states)
    collect(collected, outputs, #states)
  end
  return states, collected
end

-- A body that reads its data, or whose states change shape, is good ONNX that `lg.scan` refuses.
local function needs_trips(problem)
  return type(problem) == "string" and (problem:find("cannot be read") or problem:find("changes its shape from"))
end

local function scan(node, body, states, scanned)
  local rows = rows_of(node, scanned)
  local ok, last, ys = false, nil, nil
  if common_length(node, rows) > 0 then
    ok, last, ys = pcall(scan_once, node, body, states, rows)
    if not ok and not needs_trips(last) then
      error(last, 0)
    end
  end
  if not ok then
    last, ys = scan_by_trips(node, body, states, rows)
  end
  local axes, directions = node:get("scan_output_axes", {}), node:get("scan_output_directions", {})
  return lists.join(
    last,
    lists.map(ys, function(y, i)
      local axis = axes[i] or 0
      local whole = ok and y:movedim(1, node:dim(axis, y.ndim)) or stacked(node, y, axis, body.declared[#states + i])
      return directions[i] == 1 and whole:flip(node:dim(axis, whole.ndim)) or whole
    end)
  )
end

-- In opset 8 everything has a batch first, and each of its rows may have a length of its own.
local function scan_batch(node, body, states, scanned, lengths)
  local collected, longest = empty_lists(node.output_count), sizes.plain(scanned[1]:size(2))
  for row = 1, sizes.plain(scanned[1]:size(1)) do
    local length = lengths and lengths[row] or longest
    local own_states = lists.map(known.tensors(states, node.device), function(t)
      return t[row]
    end)
    local own_scanned = lists.map(scanned, function(t)
      return t[row]:narrow(1, 1, length)
    end)
    local outputs = known.tensors(scan(node, body, own_states, own_scanned), node.device)
    for i = #states + 1, #outputs do
      local zeros = lists.filled(outputs[i].ndim, 0)
      outputs[i] = padding.constant(outputs[i], zeros, lists.with(zeros, 1, longest - length))
    end
    collect(collected, outputs, 0)
  end
  return lists.map(collected, function(rows)
    return lg.stack(rows)
  end)
end

function ops.Scan(node, first, ...)
  local inputs = node.opset < 9 and { ... } or { first, ... }
  local count, body = #inputs - node:get("num_scan_inputs"), body_of(node, "body", #inputs, node.output_count)
  if count < 0 or count >= #inputs or count > node.output_count then
    node:refuse("num_scan_inputs does not suit its %d inputs and %d outputs", #inputs, node.output_count)
  end
  local states, scanned = lists.slice(inputs, 1, count), known.tensors(lists.slice(inputs, count + 1), node.device)
  return unpack(
    node.opset < 9 and scan_batch(node, body, states, scanned, node:list(first)) or scan(node, body, states, scanned)
  )
end

function ops.SequenceMap(node, ...)
  local inputs, sequences = { ... }, {}
  local body, collected = body_of(node, "body", #inputs, node.output_count), empty_lists(node.output_count)
  for _, input in ipairs(inputs) do
    sequences[#sequences + 1] = known.is_sequence(input) and input or nil
  end
  for position = 1, common_length(node, sequences) do
    local items = lists.map(inputs, function(input)
      return known.is_sequence(input) and input[position] or input
    end)
    collect(collected, trip(node, body, items), 0)
  end
  return unpack(collected)
end

return ops
