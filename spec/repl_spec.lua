-- The REPL, through a pipe and through a pseudo-terminal, and the subcommands.

local open_pty = require("spec.support.pty")
local system = require("spec.support.system")

local UP, LEFT, BACKSPACE, CTRL_C, CTRL_D = "\27[A", "\27[D", "\127", "\3", "\4"

local scratch = system.scratch()

local function piped(text, arguments)
  system.write(scratch("input"), text)
  return system.run(("%s %s <%s/input"):format(system.LUAGRAD, arguments or "", scratch()))
end

local function contains(text, part)
  assert.matches(part, text, 1, true)
end

describe("the REPL, from a pipe,", function()
  it("prints values, with no prompt or colour", function()
    local output, status = piped('1 + 1, nil\n_\nx = 3\n=x\n"a\\n\\27é\\255"\nlg.ones(2)\nnn.Linear(2, 3)\nlg.relu')
    local lines = '2\tnil\n2\n3\n"a\\n\\x1bé\\xff"\n{1, 1}  float32 {2} on cpu\n'
      .. "Linear(2, 3)  9 parameters\n<function relu>\n"
    assert.are.same({ lines, 0 }, { output, status })
  end)

  it("prints tables, however large, deep or cyclic", function()
    assert.are.equal(
      '{ 1, "b", [5] = 2, a = { true }, ["end"] = 1 }\n',
      (piped('{ 1, "b", [5] = 2, a = { true }, ["end"] = 1 }'))
    )
    assert.are.equal("{ me = <cycle> }\n", (piped("t = {} t.me = t\nt")))
    assert.are.equal("{ <tensor float32 {9, 9} cpu> }\n", (piped("{ lg.ones(9, 9) }")))
    contains(piped("t = {} for i = 1, 1e5 do t[i] = i end\nt"), " 100, ... 99900 more,\n}")
    contains(piped("t = {} for i = 1, 1e5 do t = { t } end\nt"), "{ {...} }")
    contains(piped("optim.SGD(nn.Linear(1, 1))"), ":step :zero_grad>")
  end)

  it("keeps locals, which act as in a file", function()
    for code, printed in pairs({
      ["local a, b, c = 1, 2\na = 5\na, b, c, _G.a"] = "5\t2\tnil\tnil",
      ["local a = 1\nlocal function f(n) return n > 0 and f(n - 1) or a end\na = 5\nf(2)"] = "5",
      ["local x = 1\nlocal function f() return x end\nlocal x = x + 1\nx, f()"] = "2\t1",
      ["x = 1\nlocal x\nx, _G.x"] = "nil\t1",
      ["do local x = 1 end for i = 1, 2 do local y = i end\nx, y, i"] = "nil\tnil\tnil",
      ["local s = 'local a \\' end' --[==[ local b ]==] local n = 1e-1 -- (\ns, n"] = '"local a \' end"\t0.1',
      ["local t = { function() local x end } local u = not t or #'ab' .. [[c]]; return 0\nu, x"] = '0\n"2c"\tnil',
      ["local a = 1 error('stop') local b = 2\na, b"] = "error: stop\n1\tnil",
      ["local k, n = 1, 0\nfunction f() for _ = 1, 1000 do n = n + k end end\nf()\nk = 2\nf()\nn"] = "3000",
      ["local k = 2\nf = lg.jit(function() return k * lg.ones(1) end)\nf():item()\nk = 3\nf():item()"] = "2\n3",
    }) do
      assert.are.equal(printed .. "\n", (piped(code)))
    end
  end)

  it("keeps more locals than one function can have", function()
    local lines = {}
    for i = 1, 300 do
      lines[i] = ("local v%d = %d"):format(i, i)
    end
    assert.are.equal("301\n", (piped(table.concat(lines, "\n") .. "\nv1 + v300")))
  end)

  it("gathers the lines of an entry, whatever ends them", function()
    assert.are.equal(
      '1\n2\n3\n"a\\n\\nb"\n',
      (piped("for i = 1, 2 do\r\n\r\n  print(i)\r\nend\r\n1 +\n2\n[[a\n\nb]]\n"))
    )
    assert.are.same(
      { "error: 'end' expected near '<eof>'\n", 1 },
      { (piped("do"):gsub("%b() ", "")), select(2, piped("do")) }
    )
  end)

  it("reports errors briefly, carries on, and fails in the end unless under -i", function()
    local code =
      "lg.ones(2):matmul(lg.ones(3, 1))\nfunction f() error('no') end\nfunction g() f() end\ng()\nerror({ 1 })\n'a\n1"
    local output, status = piped(code)
    assert.matches("^error: matmul: [^\n]*\nerror: input 2:1: no\n  called from input 3:1\nerror: { 1 }\n", output)
    assert.matches("\nerror: unfinished string[^\n]*\n1\n$", output)
    assert.are.same({ 1, 0 }, { status, select(2, piped(code, "-i")) })
  end)

  it("follows a script under -i, and loads a module again once it is mended", function()
    system.write(scratch("script.lua"), ("help = 7 package.path = '%s/?.lua'"):format(scratch()))
    system.write(scratch("part.lua"), "return assert(mended, 'broken')")
    local output = piped("help\nrequire('part')\nmended = 8\nrequire('part')", "-i " .. scratch("script.lua"))
    assert.matches("^7\nerror: [^\n]*broken\n8\n$", output)
  end)

  it("gives help by value, by name, by part of a name and by namespace", function()
    local conv = piped("help(lg.conv2d)")
    assert.matches("^Tensor:conv2d%(weight, opts%?%)\n.*\n    stride%? .*%-%-> {1, 4, 4, 4}\n$", conv)
    assert.are.equal(conv:rep(3), (piped('help("conv2d")\nhelp("lg.conv2d")\nhelp(lg.ones(1).conv2d)')))
    for subject, part in pairs({
      ["nn.Linear"] = "nn.Linear(inputs, outputs, opts?)",
      ["nn.Linear(1, 1)"] = "nn.Linear(inputs, outputs, opts?)",
      ["optim.SGD(nn.Linear(1, 1)).zero_grad"] = "Optimizer:zero_grad()",
      ["lg.plot"] = "lg.plot(data, opts?)",
      ["lg.image.show"] = "lg.image.show(t)",
      ["optim"] = "optim.Adam, optim.AdamW",
      ["'POOL'"] = "nn.MaxPool2d",
      ["'%['"] = "no help",
      ["print"] = "no help",
      ["lg.nothing"] = "That is nil",
      [""] = "Ctrl-C",
    }) do
      contains(piped(("help(%s)"):format(subject)), part)
    end
  end)
end)

describe("the REPL, at a terminal,", function()
  local repl

  local function start(variables)
    repl = open_pty(("HOME=%s LC_ALL=C %s"):format(scratch(), variables or "NO_COLOR=1"))
    return repl:expect("> ")
  end

  local function interrupt(code)
    repl:type(("io.write('un', 'der way') io.flush() %s\r"):format(code))
    repl:expect("under way")
    system.run("sleep 0.1") -- for a loop to be compiled
    repl:type(CTRL_C)
    contains(repl:expect("\27[?2004h"), "interrupted!")
    repl:expect("> ")
  end

  after_each(function()
    repl:close()
  end)

  it("edits UTF-8 and takes several lines, until Ctrl-D", function()
    contains(start(), "help()")
    assert.are.equal('"é本"', repl:enter('"é日本"' .. LEFT .. LEFT .. BACKSPACE))
    repl:type("1 +\r")
    repl:expect(">> ")
    assert.are.equal("3", repl:enter("2"))
    contains(repl:enter("error('x')"), "error: x")
    repl:type(CTRL_D)
    assert.are.equal(0, repl:wait())
  end)

  it("uses colour unless NO_COLOR is set", function()
    start("")
    assert.are.equal("\27[33m1\27[0m", repl:enter("1"))
    contains(repl:enter("lg.plot({ 1, 2 })"), "\27[34m")
    assert.are.equal(
      "\27[38;5;196;48;5;21m▀",
      repl:enter("lg.image.show(lg.tensor({ 1, 0, 0, 0, 0, 1 }):reshape(3, 2, 1):expand(3, 2, 40))"):match("^.-▀")
    )
    repl:close()
    start()
    assert.is_nil(repl:enter("1, lg.plot({ 1, 2 }), lg.image.show(lg.rand(4, 4)), help('relu')"):find("\27"))
  end)

  it("completes names, fields and methods", function()
    start()
    repl:enter("local weights, opt = { first = lg.ones(2) }, optim.SGD(nn.Sequential({ nn.Linear(1, 1) }))")
    assert.are.equal("{2}", repl:enter("wei\t.f\t.sh\t"))
    assert.are.equal("2", repl:enter("weights.first:cums\t(1)[2]:ite\t()"))
    assert.are.equal("<function zero_grad>\t<function plot>", repl:enter("opt.ze\t, lg.plo\t"))
    repl:enter("model = nn.Linear(1, 1)")
    assert.are.equal("false", repl:enter("model:ev\t().training"))
    repl:type("lg.conv\t")
    contains(repl:expect("conv_transpose2d"), "conv1d")
  end)

  it("takes a paste whole, tabs and all, and stops it at an error", function()
    start()
    local text =
      "function f(x)\r\n\treturn x\r\nend\r\ny = f(lg.ones(3))\r\n\t:sum()\r\ny:item()\rerror('x')\ry = nil\r"
    assert.are.equal("3\nerror: x", repl:enter("\27[200~" .. text .. "\27[201~"))
    assert.are.equal("3", repl:enter("y:item()"))
  end)

  it("recalls an entry of several lines, in a later run", function()
    start()
    repl:enter("6 *")
    repl:enter("7")
    repl:close()
    start()
    assert.are.equal("42", repl:enter(UP))
  end)

  it("never writes its history over another file", function()
    system.write(scratch("notes"), "mine\n")
    start(("NO_COLOR=1 LUAGRAD_HISTORY=%s/notes"):format(scratch()))
    assert.are.same({ "1", "1" }, { repl:enter("1"), repl:enter(UP) })
    assert.are.equal("mine\n", system.read(scratch("notes")))
  end)

  it("drops an unfinished entry on Ctrl-C", function()
    start()
    repl:enter("for i = 1, 2 do")
    repl:type("half a line" .. CTRL_C)
    repl:answer()
    assert.are.equal("1", repl:enter("1"))
  end)

  it("stops loops on Ctrl-C, compiled or not, and keeps every variable", function()
    start()
    interrupt("while true do end")
    interrupt("local n = 0 while true do n = n + 1 end")
    interrupt("local function spin(k) return spin(k + 1) end spin(1)")
    interrupt("coroutine.wrap(function() repeat until false end)()")
    interrupt("io.read()")
    repl:enter("local model = nn.Linear(4, 1) local opt = optim.Adam(model)")
    interrupt("while true do opt:zero_grad() model(lg.ones(4)):sum():backward() opt:step() end")
    assert.are.equal("true\t{1}", repl:enter("n > 0, model(lg.ones(4)).shape"))
  end)

  it("gets past pcall on a second Ctrl-C", function()
    start()
    repl:type("while true do print(pcall(function() print('s' .. 'pin') while true do end end)) end\r")
    repl:expect("spin\n")
    repl:type(CTRL_C)
    contains(repl:expect("spin\n"), "interrupted!")
    repl:type(CTRL_C)
    repl:expect("error: interrupted!")
  end)

  it("works plainly when its output is not the terminal", function()
    repl = open_pty("", "| cat")
    repl:expect("> ")
    repl:type("6 * 7\r" .. CTRL_D)
    repl:expect("42\n")
    assert.are.equal(0, repl:wait())
  end)

  it("is not entered after a script, which Ctrl-C ends with status 1", function()
    local loop = "local lg = require('luagrad') print('go') while true do lg.ones(2):sum():item() end"
    repl = open_pty("", "-e " .. system.quote(loop))
    repl:expect("go")
    system.run("sleep 0.1")
    repl:type(CTRL_C)
    repl:expect("interrupted!")
    assert.are.equal(1, repl:wait())
  end)
end)

describe("a subcommand", function()
  local DEFINE = [[-e "package.preload['luagrad.commands.greet'] = function()
    return function(words) print(table.concat(words, '+')) return 3 end end"]]

  local function run_in_folder(arguments)
    return system.run(("program=$(realpath %s) && cd %s && $program %s"):format(system.LUAGRAD, scratch(), arguments))
  end

  it("takes its arguments and gives the exit code, unless a script has its name", function()
    assert.are.same({ "a+-b\n", 3 }, { run_in_folder(DEFINE .. " greet a -b") })
    system.run(("mkdir %s/greet"):format(scratch()))
    assert.are.same({ "\n", 3 }, { run_in_folder(DEFINE .. " greet") })
    system.run(("rmdir %s/greet"):format(scratch()))
    system.write(scratch("greet"), "print('script')")
    assert.are.same({ "script\n", 0 }, { run_in_folder(DEFINE .. " greet") })
  end)

  it("is listed by -h", function()
    assert.matches("\ncommands:\n.*  cache +%a", (run_in_folder("-h")))
  end)
end)
