-- What a model needs that is not here: operators, opsets and element types.

local calls = require("luagrad.onnx.file.calls")
local lists = require("luagrad.lists")
local ops = require("luagrad.onnx.ops")
local sources = require("luagrad.files.sources")
local types = require("luagrad.onnx.file.types")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local support = {}

local FIRST_OPSET, LAST_OPSET = 7, 29

-- A file states the oldest opset that it can, and these were in opset 1 what they are in opset 7.
local AS_AT_FIRST = {}
for op in
  ([[ArgMax ArgMin Constant Conv ConvTranspose DepthToSpace Flatten Gather GlobalAveragePool GlobalMaxPool Hardmax
  Identity If LRN LogSoftmax Loop LpNormalization MatMul MaxPool Not ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
  ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Shape Size Slice Softmax Softplus Softsign
  SpaceToDepth Squeeze TopK Transpose Unsqueeze]]):gmatch("%S+")
do
  AS_AT_FIRST[op] = true
end

local NAME_A_TYPE = lists.set({ "to", "dtype", "output_dtype", "output_datatype" })

---The name by which `ops` lists a node's operator.
---@param node { op: string, domain: string }
---@return string
function support.operator_name(node)
  return node.domain == "" and node.op or node.domain .. "." .. node.op
end

---Makes a function that gives the model's own function that a node calls, if any.
---@param model luagrad.onnx.Model
---@return fun(node: table): table?
function support.callees(model)
  local functions = {}
  for _, fn in ipairs(model.functions) do
    functions[calls.key(fn.domain, fn.name, fn.overload)] = fn
  end
  return function(node)
    return next(functions) and functions[calls.key(node.domain, node.op, node.overload)]
  end
end

---Calls `visit` on a graph or a function, on every graph within it, and on the tensors that are attributes there.
---@param body table
---@param visit { body: fun(body: table), stored: fun(stored: table) }
function support.walk(body, visit)
  local function enter(attributes)
    for _, value in pairs(attributes) do
      if type(value) == "table" and value.nodes then
        support.walk(value, visit)
      elseif type(value) == "table" and value.load then
        visit.stored(value)
      end
    end
  end
  visit.body(body)
  enter(body.defaults or {})
  for _, node in ipairs(body.nodes) do
    enter(node.attributes)
  end
end

local function note_type(lacks, code)
  if type(code) == "number" and code ~= 0 and not types.dtype(code) then
    lacks[("%s tensors"):format(types.name(code))] = true
  end
end

local function note_value(lacks, value)
  while type(value) == "table" do
    note_type(lacks, value.type)
    if value.kind == "map" or value.kind == "sparse" then
      lacks[value.kind .. " values"] = true
    end
    value = value.element
  end
end

local function note_node(lacks, node, opset)
  local name = support.operator_name(node)
  if not ops.find(name) then
    lacks[sources.escape(name)] = true
    return
  elseif not opset then
    lacks[name .. " without an opset"] = true
  elseif node.domain == "" and (opset > LAST_OPSET or opset < FIRST_OPSET and not AS_AT_FIRST[name]) then
    lacks[("%s of opset %d"):format(name, opset)] = true
  end
  for key, value in pairs(node.attributes) do
    note_type(lacks, NAME_A_TYPE[key] and value or key:find("^value_string") and 8)
  end
end

-- Types that luagrad lacks load as wider ones, which will do for an operator that only widens them.
local WIDEN = lists.set({ "Cast", "DequantizeLinear" })

local function note_initializers(lacks, initializers, needs_own_type)
  for _, stored in ipairs(initializers) do
    if needs_own_type[stored.name] or not types.widened(stored.type) then
      note_type(lacks, stored.type)
    end
  end
end

local function note_uses(needs_own_type, body)
  for _, output in ipairs(body.outputs) do
    needs_own_type[output.name or output] = true
  end
  for _, node in ipairs(body.nodes) do
    for _, name in ipairs(WIDEN[support.operator_name(node)] and {} or node.inputs) do
      needs_own_type[name] = true
    end
  end
end

---All that a model needs and cannot have, sorted: operators by name, and the likes of "string tensors".
---@param model luagrad.onnx.Model
---@return string[]
function support.missing(model)
  local lacks, callee_of, seen, initializers, needs_own_type = {}, support.callees(model), {}, {}, {}
  local visit, opsets = {}, model.opsets
  ---@type table[] the graph, and then each function that is called
  local bodies = { model.graph }
  function visit.stored(stored)
    note_type(lacks, stored.type)
  end
  function visit.body(body)
    initializers[#initializers + 1] = body.initializers
    note_uses(needs_own_type, body)
    for _, value in ipairs(lists.join(body.inputs, body.outputs)) do
      note_value(lacks, value)
    end
    for _, node in ipairs(body.nodes) do
      local callee = callee_of(node)
      if not callee then
        note_node(lacks, node, opsets[node.domain] or model.opsets[node.domain])
      elseif not seen[callee] then
        seen[callee], bodies[#bodies + 1] = true, callee
      end
    end
  end
  for _, body in ipairs(bodies) do
    opsets = body.opsets or model.opsets
    support.walk(body, visit)
  end
  for _, list in ipairs(initializers) do
    note_initializers(lacks, list, needs_own_type)
  end
  return lists.sorted_keys(lacks)
end

return support
