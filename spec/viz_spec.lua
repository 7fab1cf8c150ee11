-- What `luagrad viz` records and writes. viz_page_spec.lua has the page in a browser.

local json = require("luagrad.files.json")
local lists = require("luagrad.lists")
local system = require("spec.support.system")
local viz = require("spec.support.viz")

local LAYER = [[
local w = lg.ones(64, 32, { requires_grad = true }):realize()
local x = lg.ones(4, 8, 64):realize()
local y = x:matmul(w)
local loss = y:tanh():sum()
loss:backward()
]]

describe("luagrad viz", function()
  local path = system.scratch()

  local function record(code, variables)
    return viz.record(path(), code, variables)
  end

  local function kernel_named(tables, pattern)
    for i, kernel in ipairs(tables.kernels) do
      if kernel.name:find(pattern) then
        return i - 1, kernel
      end
    end
    error("no kernel is like " .. pattern)
  end

  local function program_of(tables, pattern)
    local kernel, found = kernel_named(tables, pattern), nil
    for _, program in ipairs(tables.programs) do
      found = program.kernel == kernel and program or found
    end
    return found
  end

  local function sites_of(tables, pattern)
    local kernel, sites = kernel_named(tables, pattern), {}
    for _, row in ipairs(tables.sites) do
      local site = { lane = tables.lanes[row[4] + 1], interpreted = row[5] == 1, flops = row[6], bytes = row[7] }
      site.idle, site.count = row[8], row[9]
      sites[#sites + 1] = row[1] == kernel and site or nil
    end
    return sites
  end

  -- The lines of the tensors with that op in each launch of a kernel. A gradient's is negative.
  local function lines_of(tables, pattern, op)
    local kernel, lines = kernel_named(tables, pattern), {}
    for _, graph in ipairs(tables.graphs) do
      for _, step in ipairs(graph.steps) do
        for _, member in ipairs(step.kernel == kernel and step.members or {}) do
          local tensor = graph.tensors[member + 1]
          local origin = tensor[1] == op and tables.run.origins[math.abs(tensor[5])]
          lines[#lines + 1] = origin and (tensor[5] < 0 and -origin.line or origin.line) or nil
        end
      end
    end
    return lines
  end

  local function rules_in(tables, story)
    return lists.set(lists.map(story.steps, function(step)
      local rule = tables.rules[step[1] + 1]
      return rule[1] ~= json.null and rule[1] or rule[2]
    end))
  end

  it("runs a script as luagrad does, with its arguments and the same results and counts", function()
    system.write(
      path("train.lua"),
      [[local lg = require("luagrad")
      lg.seed(3)
      local model = lg.nn.Linear(8, 2)
      local opt = lg.optim.Adam(model)
      local step = lg.jit(function(x) opt:zero_grad() model(x):softmax():std():backward() opt:step() end)
      for _ = 1, 3 do step(lg.randn(5, 8)) end
      print(("%a"):format(model.weight:sum():item()), lg.stats().kernels, arg[-1], arg[0], #arg, ...)]]
    )
    local plain = viz.luagrad(path(), "train.lua --output 'a b'")
    local output, status = viz.luagrad(path(), "viz train.lua --output 'a b'")
    assert.are.same({ plain .. "luagrad viz: wrote " .. path("train.html") .. "\n", 0 }, { output, status })
    assert.matches("train.lua\t2\t--output\ta b\n", plain, 1, true)
  end)

  it("knows the line behind each tensor of a kernel, and behind each gradient", function()
    local tables = record(LAYER)
    assert.are.same({ 4 }, lines_of(tables, "^contract 32x32 over 64", "reduce"))
    assert.are.same({ 5 }, lines_of(tables, "^contract 32x32 over 64", "tanh"))
    assert.are.same({ -4 }, lines_of(tables, "^contract 64x32 over 32", "reduce"))
    local operations = {}
    for _, origin in ipairs(tables.run.origins) do
      operations[origin.operation] = origin
    end
    assert.are.same(
      { file = "script.lua", line = 4, code = "local y = x:matmul(w)", operation = "matmul" },
      operations.matmul
    )
  end)

  it("draws a constant in its place among the operands", function()
    local tables = record("lg.jit(function(x) return (1 - x) * (x - 2) end)(lg.tensor({ 1, 2, 3 }))")
    local titles = lists.set(lists.map(tables.drawings[1].tensors.boxes, function(box)
      return box.lines[1]
    end))
    assert.are.same({ true, true, true }, { titles["sub(1, _)"], titles["sub(_, 2)"], titles.mul })
  end)

  it("tells the same work apart by its line, in a coroutine, under lg.jit, lg.vmap and lg.checkpoint", function()
    local tables = record([[
      local x = lg.ones(7, 3):realize()
      x:sin():realize()
      coroutine.wrap(function() x:sin():realize() end)()
      local jitted = lg.jit(function(a) return (a:sin()) end)
      jitted(x)
      local mapped = lg.vmap(function(a) return (a:sin()) end)
      mapped(x):realize()
      local function block(a) return (a:sin()) end
      lg.checkpoint(block, x):realize()
    ]])
    assert.are.same({ 3, 4, 5, 7, 9 }, lines_of(tables, "^map 21 #" .. tables.kernels[2].name:match("#(.*)"), "sin"))
  end)

  it("has steps that lead, one rule at a time, to the kernel that ran", function()
    local tables = record(LAYER)
    local _, kernel = kernel_named(tables, "^contract 32x32 over 64")
    local history = tables.histories[kernel.histories[1] + 1]
    assert.is_true(rules_in(tables, history.indexing)["x + 0"])
    assert.is_true(rules_in(tables, history.loops)["merge two loops"])
    local steps = history.loops.steps
    for i, step in ipairs(steps) do
      assert.are_not.equal(step[2], step[3])
      assert.are.equal(steps[i + 1] and steps[i + 1][2] or kernel.term, step[3])
    end
    assert.is_true(rules_in(tables, program_of(tables, "^contract 32x32 over 64").lowering).load_vector)
  end)

  it("has the source that was compiled, and the same source and steps once the cache is warm", function()
    local variables = "LUAGRAD_EAGER_COMPILE=1 LUAGRAD_DEBUG=4 LUAGRAD_CACHE_DIR=" .. path("cache")
    local code = "lg.tensor({ 1, 2, 3 }):exp():realize()"
    local cold, output = record(code, variables)
    local program = program_of(cold, "^map 3")
    assert.is_true(program.compiled)
    assert.matches(program.source, output, 1, true)
    assert.is_true(#program.lowering.steps > 0)
    local warm, warm_output = record(code, variables)
    assert.matches("loaded", warm_output)
    assert.are.same(program, program_of(warm, "^map 3"))
  end)

  for _, device in ipairs({ "cpu", "interp", "null" }) do
    it("shows what cpu would compile for a kernel that " .. device .. " did not", function()
      local tables =
        record("lg.tensor({ 1, 2, 3 }):neg():realize()", "LUAGRAD_EAGER_COMPILE=0 LUAGRAD_DEVICE=" .. device)
      local site = { lane = device, interpreted = device ~= "null", flops = 3, bytes = 24, idle = 0, count = 1 }
      assert.are.same({ site }, sites_of(tables, "^map 3"))
      assert.is_false(program_of(tables, "^map 3").compiled)
      assert.matches("void KERNEL", program_of(tables, "^map 3").source)
    end)
  end

  it("sees each launch of a replay on cl, and its OpenCL #unsanitized", function()
    local code = "local f = lg.jit(function(x) return -x end) for _ = 1, 3 do f(lg.tensor({ 1, 2, 3 })) end"
    local tables = record(code, "LUAGRAD_DEVICE=cl")
    assert.are.same({ "cl", 3 }, { sites_of(tables, "^map 3")[1].lane, sites_of(tables, "^map 3")[1].count })
    assert.matches("__kernel", program_of(tables, "^map 3").source)
  end)

  it("sees jobs in the background, in a lane of their own", function()
    local tables = record([[
      local f = lg.jit(function(x) return (x:cos()) end)
      lg.background(f, lg.tensor({ 1, 2, 3 })):wait()
    ]])
    assert.are.equal("cpu (jobs)", sites_of(tables, "^map 3")[1].lane)
    assert.are.same({ 2 }, lines_of(tables, "^map 3", "cos"))
  end)

  it("shows a user's own kernels, with their lines and sources", function()
    local tables = record([[
      local twice = lg.kernel(function(k, x)
        local y = k.output(x.shape)
        k.parallel(3, function(i) y[i] = 2 * x[i] end)
        return y
      end)
      local half = lg.kernel(function(k, x)
        local y = k.output(x.shape)
        k.source(3, { x = x, y = y }, { c = 'y[i] = x[i] / 2; /* "</script>" \\ \255 */' })
        return y
      end)
      local x = twice(lg.tensor({ 1, 2, 3 }))
      half(x):realize()
    ]])
    assert.matches("void KERNEL", program_of(tables, "^own").source)
    assert.is_true(#program_of(tables, "^own").lowering.steps > 0)
    assert.matches('/* "</script>" \\ \239\191\189 */', program_of(tables, "^source 3").source, 1, true)
    local trace = system.read(path("trace.json"))
    assert.is_nil(trace:find('"source 3[^\n]*GFLOPS'))
    assert.matches('"own[^\n]*"script.lua:12"', trace)
    assert.matches('"source 3[^\n]*"script.lua:13"', trace)
  end)

  it("keeps the source that ran, and not that of a search, an export or a saved recording", function()
    local code = [[
      local function double(x) return x * 2 end
      local f, x = lg.jit(double), lg.ones(1024, 1024):realize()
      f(x)
    ]]
    local expected = program_of(record(code), "^map 1048576 #%x+$")
    local tables = record(code .. [[
      lg.export(double, { x }, { name = "twice", dir = "." })
      lg.save_recording("f.safetensors", f)
      lg.load_recording("f.safetensors")(x)
    ]])
    assert.are.same({ 2, 3 }, { #tables.programs, #tables.kernels })
    assert.are.equal(expected.source, program_of(tables, "^map 1048576 #%x+$").source)
    assert.matches('"saved kernel[^\n]*"script.lua:7"', system.read(path("trace.json")))
    tables = record(code, "LUAGRAD_BEAM=1 LUAGRAD_CACHE_DIR=" .. path("cache"))
    assert.are.same({ 2, 2, 0 }, { #tables.programs, #tables.kernels, tables.sites[2][5] })
  end)

  it("sees each trip of a scan, at the lines of its body and with the bytes of one row", function()
    local tables = record([[
      local w, xs = lg.ones(16, 16, { requires_grad = true }):realize(), lg.ones(50, 4, 16):realize()
      local _, ys = lg.scan(function(h, x)
        local y = (h:matmul(w) + x):tanh()
        return y, y
      end, lg.zeros(4, 16), xs)
      ys:realize():sum():backward()
    ]])
    local site = sites_of(tables, "^contract 4x16 over 16")[1]
    -- w, h, x, the next h, a row of ys, and a row of the product that the gradient keeps
    assert.are.same({ 50, 4 * (16 * 16 + 5 * 4 * 16) }, { site.count, site.bytes })
    assert.are.equal(4, lines_of(tables, "^contract 4x16 over 16", "tanh")[1])
    assert.are.same({ -4 }, lines_of(tables, "^contract 16x16 over 200", "reduce"))
    for _, row in ipairs(tables.sites) do
      local step = tables.graphs[row[2] + 1].steps[row[3] + 1]
      assert.are.same({ step.kernel, step.trips }, { row[1], row[9] })
    end
  end)

  it("follows memory, and how much of a replay's workspace each launch leaves idle", function()
    local tables = record([[
      local x, y = lg.ones(256, 256):realize(), lg.ones(256, 256):realize()
      lg.jit(function(a, b) return a:matmul(b):matmul(b):max() end)(x, y)
      x:free() y:free()
    ]])
    local peak = 0
    for _, change in ipairs(tables.memory) do
      peak = math.max(peak, change[3])
    end
    assert.are.equal(tables.run.peak_bytes, peak)
    assert.are.equal(2 ^ 18, tables.memory[1][3])
    assert.is_true(tables.memory[#tables.memory][3] < 2 ^ 18)
    local products = sites_of(tables, "^contract 256x256")
    assert.are.same({ 2 ^ 18, 0, 2 ^ 25 }, { products[1].idle, products[2].idle, products[1].flops })
  end)

  it("saves the timeline as a Chrome trace", function()
    local tables = record(LAYER)
    local tracks, launches, counters, ends = {}, {}, 0, {}
    for _, event in ipairs(json.decode(system.read(path("trace.json"))).traceEvents) do
      tracks[event.name == "thread_name" and event.tid or 0] = event.args.name
      launches[#launches + 1] = event.ph == "X" and tracks[event.tid] == "cpu" and event or nil
      counters = counters + (event.ph == "C" and 1 or 0)
      if event.ph == "X" then -- Perfetto drops a slice that overlaps another of its track
        assert.is_true(event.ts > (ends[event.tid] or 0) - 1e-6)
        ends[event.tid] = event.ts + event.dur
      end
    end
    assert.are.same({ #tables.launches, #tables.memory }, { #launches, counters })
    local last, row = launches[#launches], tables.launches[#launches]
    assert.matches("^contract 64x32 over 32", last.name)
    assert.are.equal("gradient of script.lua:4", last.args.line)
    assert.near(row[2] / 1000, last.ts, 1e-3)
    assert.near(1, last.args.GFLOPS * last.dur * 1000 / sites_of(tables, last.name)[1].flops, 1e-3)
    assert.near(1, last.args["GB/s"] * last.dur * 1000 / sites_of(tables, last.name)[1].bytes, 1e-3)
  end)

  it("stops the timeline at 100,000 launches and the graphs outside lg.jit at 200, but goes on counting", function()
    local tables = record(
      [[local f, x = lg.jit(function(a) for _ = 1, 101 do a = a:matmul(a) end return a end), lg.ones(8, 8):realize()
      for _ = 1, 1000 do f(x) end
      for size = 2, 211 do lg.ones(size):cumsum(1):realize() end]],
      "LUAGRAD_DEVICE=null"
    )
    local launches = 0
    for _, site in ipairs(tables.sites) do
      launches = launches + site[9]
    end
    assert.are.same({ 100000, 101211 }, { #tables.launches, launches })
    assert.are.same({ 201, 11 }, { #tables.graphs, tables.run.figures.graphs_left_out })
    assert.is_true(tables.run.figures.timeline_time < tables.run.figures.time)
  end)

  for ending, outcome in pairs({
    ['error("oops")'] = { "script.lua:2: oops", 1 },
    ["error({})"] = { "(error object is not a string)", 1 },
    ["os.exit(3)"] = { "os.exit(3)", 3 },
    ["os.exit(false)"] = { "os.exit(false)", 1 },
    ["os.exit()"] = { nil, 0 },
    ["lg.jit(function() os.exit(0, true) end)()"] = { nil, 0 },
    ['io.popen("kill -INT $PPID"):close() while true do end'] = { "script.lua:2: interrupted!", 1 },
  }) do
    it("writes the page after " .. ending, function()
      local tables, _, status = viz.record(path(), "lg.tensor({ 1, 2, 3 }):neg():realize() " .. ending, nil, true)
      assert.are.same(outcome, { tables.run.problem, status })
      assert.are.equal(1, #tables.launches)
    end)
  end

  it("reports a failure as luagrad does", function()
    for _, code in ipairs({
      'local function f() require("luagrad").ones(2):sum(3) end\nf()',
      'require("luagrad.lists").map()',
      'error("two\\nlines")',
      'error(setmetatable({}, { __tostring = function() return "mine" end }))',
      "error({})",
    }) do
      system.write(path("slip.lua"), code)
      local plain = viz.luagrad(path(), "slip.lua"):gsub("\t%[C%]: at 0x%x+\n$", "")
      local expected = plain .. "luagrad viz: wrote " .. path("slip.html") .. "\n"
      assert.are.same({ expected, 1 }, { viz.luagrad(path(), "viz slip.lua") })
    end
  end)

  it("writes the page once, though a finalizer calls os.exit", function()
    local code = "local exit = os.exit last = newproxy(true) getmetatable(last).__gc = function() exit(4) end"
    local _, output, status = viz.record(path(), code, nil, true)
    local expected = ("luagrad viz: wrote %s\nluagrad viz: wrote %s\n"):format(path("script.html"), path("trace.json"))
    assert.are.same({ expected, 4 }, { output, status })
  end)

  it("does not ask for Graphviz when it is there and fails", function()
    system.write(path("dot"), "#!/bin/sh\nexit 3\n")
    system.run("chmod +x " .. path("dot"))
    local _, output = record(LAYER, "LUAGRAD_DEVICE=null PATH=" .. path())
    assert.matches("warning: graphs are shown as lists, since Graphviz's dot failed, with status 3\n", output, 1, true)
  end)

  it("says so when Graphviz is missing", function()
    local tables, output, status = record(LAYER, "PATH=/nowhere LUAGRAD_DEVICE=interp")
    assert.matches("warning: .*the package graphviz", output)
    assert.are.same({ nil, 0 }, { tables.drawings[1].tensors.width, status })
  end)

  it("refuses bad arguments before it runs the script", function()
    system.write(path("a.lua"), 'print("ran")')
    system.write(path("b.lua"), "print(")
    system.write(path("c.lua"), 'print("ran")')
    system.write(path("c.html"), "<p>My own page")
    for words, expected in pairs({
      [""] = { "takes one SCRIPT, not 0", 2 },
      ["--out x a.lua"] = { "--out is not a flag", 2 },
      ["none.lua"] = { "cannot open none.lua", 1 },
      ["b.lua"] = { "b.lua:1: unexpected symbol", 1 },
      ["--output no/x.html a.lua"] = { "no/x.html", 1 },
      ["--trace . a.lua"] = { "directory", 1 },
      ["--output ./a.lua a.lua"] = { "./a.lua is the script itself", 1 },
      ["--trace ./a.html a.lua"] = { "a file each", 1 },
      ["c.lua"] = { "c.html is there already", 1 },
    }) do
      local output, status = viz.luagrad(path(), "viz " .. words)
      assert.matches(expected[1], output, 1, true)
      assert.are.same({ expected[2], false }, { status, output:find("ran\n") ~= nil })
    end
    assert.are.equal("a.lua\nb.lua\nc.html\nc.lua\n", (system.run("ls -A " .. path())))
  end)
end)
