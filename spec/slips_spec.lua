-- What a newcomer writes from habit: it works, or its error says what to write instead.

local expect = require("spec.support.expect")
local lg = require("luagrad")

local same, raises = expect.same, expect.raises

describe("a shape", function()
  it("prints its sizes", function()
    same({ tostring(lg.ones(2, 3).shape), ("%s"):format(lg.tensor(1).shape) }, { "{2, 3}", "{}" })
  end)

  it("equals another with the same sizes", function()
    local shape = lg.ones(2, 3).shape
    same({ shape == lg.zeros(2, 3).shape, shape == lg.ones(3, 2).shape }, { true, false })
    same({ shape == lg.ones(2).shape, shape == lg.ones(2, 3, 1).shape }, { false, false })
  end)

  it("goes into a jitted function by its sizes", function()
    local log = {}
    local reshape = lg.jit(function(x, shape)
      table.insert(log, "recorded")
      return x:reshape(shape)
    end)
    local x, shape = lg.range(1, 2), lg.ones(1, 2).shape
    same(
      { reshape(x, shape), reshape(x, lg.ones(1, 2).shape), reshape(x, { 1, 2 }) },
      { { { 1, 2 } }, { { 1, 2 } }, { { 1, 2 } } }
    )
    same(#log, 1)
    shape[1], shape[2] = 2, 1
    same(reshape(x, shape), { { 1 }, { 2 } })
  end)

  it("comes out of one with the sizes of that call", function()
    local length = lg.variable("length", 1, 8)
    local shape_of = lg.jit(function(x, n)
      local cut = x:narrow(1, 1, n)
      return cut:sum(), cut.shape
    end)
    for n = 2, 4 do
      same({ shape_of(lg.ones(8), length:bind(n)) }, { n, { n } })
    end
  end)

  it("is saved in a checkpoint as a list", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    lg.save_checkpoint(path, { shape = lg.ones(2, 3).shape })
    same(lg.load_checkpoint(path, { shape = lg.ones(4, 5, 6).shape }).shape, { 2, 3 })
  end)
end)

describe("a slip", function()
  for code, words in pairs({
    ["x.sum()"] = "sum: expected a tensor, not nil (a method takes a colon)",
    ["x.reshape(4)"] = "reshape: expected a tensor, not 4 (a method takes a colon)",
    ["lg.cat(x, x)"] = "cat: the tensors must be a list, as in { a } or { a, b }, not a tensor",
    ["lg.grad(x:sum(), x)"] = "grad: the inputs must be a list, as in { a }",
    ["lg.data.batches(x)"] = "batches: the tensors must be a list, as in { a }",
    ["lg.arange(5)"] = "there is no lg.arange: use lg.range",
    ["lg.manual_seed(1)"] = "there is no lg.manual_seed: use lg.seed",
    ["lg.nn.MSELoss()"] = "there is no nn.MSELoss: use output:mse_loss(target)",
    ["lg.nn.Linear(1, 1):parameters()"] = 'a module has no "parameters": use nn.parameters(model)',
    ["lg.nn.Linear(1, 1):load_state_dict({})"] = "use nn.load_state_dict(model, tensors)",
    ["lg.nn.LogSoftmax()"] = "use the function lg.log_softmax",
    ["lg.optim.Adam({ w }, { learning_rate = 1 })"] = '"learning_rate"; did you mean "lr"? The options are: ',
    ["lg.optim.Adam({ w }, { LR = 1 })"] = 'did you mean "lr"',
    ["lg.optim.Adam({ w }, { decay = 1 })"] = 'did you mean "weight_decay"',
    ["lg.data.batches({ x }, { batch_size = 2 })"] = 'did you mean "size"',
    ["lg.plot(x, { titel = 'a' })"] = 'did you mean "title"',
    ["lg.plot(x, { log = true })"] = 'unknown option "log". The options are: bins, ',
    ["x:topk(1, { dim = 1 })"] = 'unknown option "dim". The options are: largest',
    ["x:sum({ dim = 1 })"] = 'unknown option "dim". The options are: keepdim',
  }) do
    it("is put right: " .. code, function()
      local slip = assert(loadstring("local lg, x, w = ...; local _ = " .. code, "=slip"))
      raises(function()
        slip(lg, lg.ones(2, 2), lg.nn.parameter(lg.ones(2)))
      end, "slip:1: ", words)
    end)
  end

  it("is not seen in a module's own field or method of that name", function()
    local Own = lg.nn.module("Own")
    function Own.state_dict()
      return "mine"
    end
    local own = Own()
    own.parameters = { 1 }
    same({ own:state_dict(), own.parameters }, { "mine", { 1 } })
  end)
end)

describe("an error in a function that the library calls", function()
  local PROGRAM = [[
    local lg, w, problem = ...
    local function inner(x) local y = problem and error(problem, 0) or x:sum(9) return y end
    local function middle(x) local y = inner(x) return y end
    local function outer(x) local y = middle(x) return y end
    local _ = %s]]

  local function problem_of(code, problem)
    local program = assert(loadstring(PROGRAM:format(code), "=slip"))
    return (select(2, pcall(program, lg, lg.nn.parameter(lg.ones(2, 2)), problem)))
  end

  for _, code in ipairs({
    "lg.jit(outer)(w)",
    "lg.vmap(outer)(w)",
    "lg.scan(outer, w, w)",
    "lg.checkpoint(outer, w)",
    "lg.no_grad(outer, w)",
    "lg.custom_grad(lg.sum, outer)(w):backward()",
    "lg.no_grad(lg.jit(lg.vmap(outer)), w)",
  }) do
    it("lists each of its callers once: " .. code, function()
      assert.matches("^slip:2: sum: [^\n]*\n  called from slip:3\n  called from slip:4$", problem_of(code))
      assert.are.equal("stop", problem_of(code, "stop"))
    end)
  end
end)
