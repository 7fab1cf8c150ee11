-- Saved recordings: that they do what the original does, anywhere that they can run, and say why where they cannot.

local DEVICE = require("spec.support.device")
local cases = require("spec.support.saved_cases")
local container = require("luagrad.recordings.container")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local sources = require("luagrad.files.sources")
local system = require("spec.support.system")

local raises, same, T = expect.raises, expect.same, lg.tensor

local FIXTURE = "spec/fixtures/recordings/version-1.safetensors"

local function has(output, ...)
  for _, words in ipairs({ ... }) do
    assert.is_truthy(output:find(words, 1, true), ("it lacks '%s': %s"):format(words, output))
  end
end

local function run(code, prefix)
  local output, status = system.run_lua(code, prefix)
  assert.are.equal(0, status, output)
  return output
end

describe("a saved recording", function()
  local path = system.scratch()

  lazy_setup(function()
    lg.configure({ device = "cpu" })
  end)

  lazy_teardown(function()
    lg.configure({ device = DEVICE })
  end)

  local function saved(fn, ...)
    local fast = lg.jit(fn)
    fast:compile(...)
    lg.save_recording(path("f"), fast)
    return lg.load_recording(path("f"))
  end

  -- The fixture, with a change that its checksum covers.
  local function changed(change)
    local contents, weights = sources.with_file(FIXTURE, container.read), lg.load(FIXTURE)
    change(contents, weights)
    container.write(path("changed"), contents, weights)
    return function()
      lg.load_recording(path("changed"))
    end
  end

  for _, name in ipairs(cases.names) do
    it("does what the original does, bit for bit, with " .. name:gsub("_", " "), function()
      assert.are.equal(cases.compare(name, path("f")))
    end)
  end

  it("of version 1 opens and runs", function()
    local fn, tensors = lg.load_recording(FIXTURE)
    local found = fn("lookup", { ids = T({ 2 }, { dtype = "int32" }) })
    same({ found.rows, found.note, found[true] }, { { { 12, 24, 36 } }, "\255", -0.5 })
    raises(function()
      fn("lookup", { ids = T({ 3 }, { dtype = "int32" }) })
    end, "3 is outside 1..2")

    local n = lg.variable("n", 1, 4)
    fn("append", T(5), n:bind(1))
    lg.seed(1)
    same({ fn("append", T(7), n:bind(2)) }, { { 10, 28 }, { 482, 250 }, 2.5 })
    same(tensors.cache, { 5, 14, 0, 0 })

    fn("learn", lg.full({ 2, 3 }, 2))
    same({ tensors.w.grad, tensors.a, tensors.b[5], tensors.c[7] }, { lg.full({ 2, 3 }, 3), { 4, 4, 4 }, 4, 4 })
    local x = lg.ones(2)
    fn("mark", { x, x, T({ 8, 9 }) })
    same({ x.requires_grad, x.grad }, { true, { 8, 9 } })
    fn("learn", lg.full({ 2, 3 }, 2))
    same(tensors.w.grad, lg.full({ 2, 3 }, 2))
    tensors.whole[2] = -1
    same(tensors.w, { { -1, 3, 5 }, { 2, 4, 6 } })

    same({ fn("scan", T({ 1, 2, 3, 4 }), n:bind(3)) }, { { 1, 3, 8 }, { 4, 2, 1, 0 } })
    same(fn("project", lg.ones(8, 32)), lg.full({ 8 }, 2050))
    same(fn(nil, T({ 1, 2, 4, 8, 16, 32 }):narrow(1, 3, n:bind(3))), 28)
  end)

  it("of version 1 opens with what a later release may add, and is saved again without that", function()
    changed(function(contents, weights)
      local manifest = contents.manifest
      for _, object in ipairs({ manifest, manifest.tensors[1], manifest.tensors[3].view, manifest.recordings[1] }) do
        object.novelty = { 1, "two" }
      end
      manifest.recordings[1].variables[2].novelty, manifest.recordings[1].conditions[1].novelty = true, true
      weights["luagrad.novelty"], manifest.targets[2] = lg.ones(3), "x86-64-v9"
      contents.parts["luagrad.kernels.1"], contents.parts["luagrad.code.1"] = "?", "?"
    end)
    local tensors, metadata = lg.load(path("changed"), { metadata = true })
    metadata.luagrad_novelty = "yes"
    lg.save(path("later"), tensors, { metadata = metadata })
    local loaded = lg.load_recording(path("later"))
    same(loaded("project", lg.ones(8, 32)), lg.full({ 8 }, 2050))
    lg.save_recording(path("f"), loaded)
    assert.is_nil((system.read(path("f")):find("novelty")))
    same(lg.load_recording(path("f"))("project", lg.ones(8, 32)), lg.full({ 8 }, 2050))
  end)

  it("has no checksum of its weights", function()
    local tensors, metadata = lg.load(FIXTURE, { metadata = true })
    tensors.cache = T({ 1, 2, 3, 4 })
    lg.save(path("f"), tensors, { metadata = metadata })
    same(select(2, lg.load_recording(path("f"))).cache, { 1, 2, 3, 4 })
  end)

  it("runs with no source and no cache, on any threads, and starts no compiler", function()
    lg.seed(1)
    local model = lg.nn.Sequential({ lg.nn.Linear(600, 600), lg.gelu, lg.nn.Linear(600, 8) })
    local fast, x = lg.jit(model), lg.randn(96, 600)
    lg.save(path("data"), { x = x, y = fast(x) })
    lg.save_recording(path("f"), fast)
    system.run(("mkdir %s %s"):format(path("bin"), path("cache")))
    system.write(path("bin/cc"), ("#!/bin/sh\n: > %s\n"):format(path("started")))
    system.run(("cd %s && chmod +x cc && cp cc clang && cp cc gcc"):format(path("bin")))
    local code = [[
      local fn, data = lg.load_recording(%q), lg.load(%q)
      print(fn(data.x):bytes() == data.y:bytes(), lg.background(fn, data.x):wait():bytes() == data.y:bytes())
      lg.save_recording(%q, fn)]]
    for _, machine in ipairs({ "PATH=/absent LUAGRAD_THREADS=1", "LUAGRAD_THREADS=5 PATH=" .. path("bin") }) do
      local prefix = "env LUAGRAD_DEVICE= LUAGRAD_CC= TMPDIR=/dev/null/tmp LUAGRAD_CACHE_DIR=%s %s"
      local output = run(code:format(path("f"), path("data"), path("f")), prefix:format(path("cache"), machine))
      assert.are.equal("true\ttrue\n", output) -- and so no warning that anything was interpreted
    end
    assert.are.equal("", (system.run("ls -A " .. path("cache"))))
    assert.is_nil((io.open(path("started"))))
  end)

  it("launches what the original does, and prepares its weights once for all of its recordings", function()
    local layer = lg.nn.Linear(64, 64)
    local fast = lg.jit(layer)
    lg.realize(layer.weight, layer.bias)
    local function launches(fn, rows)
      local x, before = lg.ones(rows, 64):realize(), lg.stats().kernels
      fn(x)
      return lg.stats().kernels - before
    end
    local want = { launches(fast, 16), launches(fast, 16), launches(fast, 32) }
    lg.save_recording(path("f"), fast)
    local loaded = lg.load_recording(path("f"))
    assert.are.same(want, { launches(loaded, 16), launches(loaded, 16), launches(loaded, 32) })
    assert.is_true(want[1] > want[2])
  end)

  it("saves again with its present state, which two loads never share", function()
    local total = lg.zeros(2)
    local count = lg.jit(function()
      total:assign(total + 1)
    end)
    lg.background(count):wait()
    lg.save_recording(path("f"), count, { tensors = { total = total } })
    local loaded, tensors = lg.load_recording(path("f"))
    local _, others = lg.load_recording(path("f"))
    loaded()
    lg.save_recording(path("f"), loaded)
    local again, later = lg.load_recording(path("f"))
    again()
    same({ total, others.total, tensors.total, later.total }, { { 1, 1 }, { 1, 1 }, { 2, 2 }, { 3, 3 } })
  end)

  it("has only the recordings for the present mode", function()
    local dropout = lg.nn.Dropout(0.5)
    local fast = lg.jit(dropout)
    dropout:eval()
    fast(lg.ones(64))
    dropout:train()
    fast(lg.ones(64))
    dropout:eval()
    lg.save_recording(path("f"), fast)
    same(lg.load_recording(path("f"))(lg.ones(64)), lg.ones(64))
  end)

  it("takes arguments with or without gradients, and never loses one silently", function()
    local loaded, x = saved(lg.exp, lg.zeros(2)), lg.zeros({ 2 }, { requires_grad = true })
    same({ loaded(x), loaded(x * 2), lg.no_grad(loaded, x) }, { { 1, 1 }, { 1, 1 }, { 1, 1 } })
    assert.is_false(loaded(x:detach()).requires_grad)
    raises(function()
      (loaded(x) + x):sum():backward()
    end, "lg.jit")
  end)

  it("loses no gradient silently through an argument that it writes", function()
    local loaded = saved(function(out, x)
      out:assign(out + 2 * x)
    end, lg.zeros(2), lg.zeros(2))
    local out, x = lg.zeros(2, 2), lg.ones({ 2 }, { requires_grad = true })
    loaded(out[1], x:detach())
    lg.no_grad(loaded, out[1], x)
    assert.is_false(out.requires_grad)
    loaded(out[2], x)
    loaded(out[2], x)
    same(out, lg.full({ 2, 2 }, 4))
    raises(function()
      (out + x):sum():backward()
    end, "lg.jit")
  end)

  it("trains on an argument with a history only if it was recorded with one", function()
    local w, made = lg.ones({ 2 }, { requires_grad = true }), 3 * lg.ones({ 2 }, { requires_grad = true })
    local function step(x)
      (w * x:detach()):sum():backward()
      return w.grad
    end
    same(saved(step, made)(made), { 3, 3 })
    local loaded = saved(step, lg.ones(2))
    raises(function()
      loaded(made)
    end, "not for its tensors as they are now", "requires_grad")
    same(loaded(made:detach()), { 3, 3 })
  end)

  it("does not grow by the grads that it has replaced, however often it is loaded and saved", function()
    local w = lg.ones({ 2 }, { requires_grad = true })
    w.grad = lg.ones(2)
    saved(function()
      w.grad = 2 * w.grad
      return w.grad
    end)
    local size = #system.read(path("f"))
    for round = 1, 3 do
      local loaded = lg.load_recording(path("f"))
      same(loaded(), lg.full({ 2 }, 2 ^ round))
      lg.save_recording(path("f"), loaded)
      assert.are.equal(size, #system.read(path("f")))
    end
  end)

  it("says what it takes when it is called with anything else", function()
    local n = lg.variable("n", 1, 8)
    local loaded = saved(function(x, opts)
      return opts.n < 5 and x:narrow(1, 1, opts.n)
    end, lg.zeros(8), { n = n:bind(2) })
    local takes = path("f") .. ' takes (float32 {8}, {n = lg.variable("n", 1, 8)}), not '
    local function refuses(words, x, length)
      raises(function()
        loaded(x, { n = length })
      end, words)
    end
    refuses(takes .. "(float32 {7}, ", lg.zeros(7), n:bind(2))
    refuses(takes .. "(int32 {8}, ", lg.range(1, 8), n:bind(2))
    refuses(takes .. "(float32 {8} on interp, not cpu, ", lg.zeros(8):to("interp"), n:bind(2))
    refuses(takes .. "(float32 {8}, {n = 2})", lg.zeros(8), 2)
    refuses(takes .. "(a function", print, n:bind(2))
    refuses("has no recording for n = 6", lg.zeros(8), n:bind(6))
    same(loaded(lg.ones(8), { n = n:bind(3) }), { 1, 1, 1 })

    local x = lg.ones(2)
    local swap = saved(function(a, b)
      a:assign(b * 2)
    end, x, lg.ones(2))
    raises(function()
      swap(x, x)
    end, "not for its tensors as they are now", "share memory")
    for _, transform in ipairs({ lg.jit, lg.vmap }) do
      raises(function()
        transform(swap)(lg.ones(2, 2), lg.ones(2, 2))
      end, "a loaded function has only its kernels")
    end
  end)

  it("warns if a recording holds for only one value of a variable", function()
    local function output_of(body)
      local script = [[
        local lg = require("luagrad")
        local fast = lg.jit(function(n) return lg.ones({ 2 }, { device = "cpu" }) * %s end)
        fast(lg.variable("n", 1, 8):bind(2))
        lg.save_recording(%q, fast)
      ]]
      system.write(path("save.lua"), script:format(body, path("f")))
      return system.run(("%s %s 2>&1"):format(system.LUAGRAD, path("save.lua")))
    end
    assert.matches("takes only the values of 'n' that it was recorded for", output_of("math.sqrt(n)"), 1, true)
    assert.are.equal("", output_of("n"))
  end)

  it("refuses what cannot be saved, and leaves the earlier file", function()
    system.write(path("f"), "earlier")
    local function refuses(words, opts, fn, ...)
      local fast = lg.jit(fn)
      fast:compile(...)
      raises(function()
        lg.save_recording(path("f"), fast, opts)
      end, words)
    end
    local x, n = lg.ones(4), lg.variable("n", 1, 4):bind(2)
    refuses("several devices or ranks", {}, lg.sum, x:shard({ "cpu:1", "cpu:2" }, 1))
    refuses("interp compiles no kernels", {}, lg.exp, x:to("interp"))
    refuses("the function takes a function", {}, pcall, lg.exp, x)
    refuses("the function has no tensors", {}, math.abs, 1)
    refuses("the variable 'n' in an upvalue", {}, function()
      return x:narrow(1, 1, n)
    end)
    refuses("there is no level 'v9'", { levels = { "v9" } }, lg.exp, x)
    refuses("a view with steps, flips", { tensors = { x = x[{ { 1, 4, step = 2 } }] } }, lg.exp, x)
    refuses('cannot be named "luagrad.plan.0"', { tensors = { ["luagrad.plan.0"] = x } }, lg.exp, x)
    refuses("only copies", { tensors = { batches = lg.data.batches({ x }, { size = 2 }) } }, lg.exp, x)
    raises(function()
      lg.save_recording(path("f"), lg.jit(lg.exp))
    end, "has not been recorded", ":compile")
    raises(function()
      lg.save_recording(path("f"), lg.exp)
    end, "must be a function from lg.jit")
    assert.are.equal("earlier", system.read(path("f")))
  end)

  it("is refused by name on another device, architecture or version", function()
    raises(function()
      lg.load_recording(FIXTURE, { device = "interp" })
    end, FIXTURE .. " was saved on cpu, and cannot run on interp")
    raises(
      changed(function(contents)
        contents.manifest.targets = { "aarch64" }
      end),
      "changed was compiled for aarch64, and this processor is x86-64"
    )
    system.write(path("f"), (system.read(FIXTURE):gsub('recording_version":"1"', 'recording_version":"2"')))
    raises(function()
      lg.load_recording(path("f"))
    end, path("f") .. " has format version 2, and this luagrad reads up to 1")
    local on_second = lg.load_recording(FIXTURE, { device = "cpu:2" })
    assert.are.equal("cpu:2", on_second("project", lg.ones({ 8, 32 }, { device = "cpu:2" })).device)
  end)

  it("takes the highest level that a processor runs, or names what that lacks #unsanitized", function()
    local fast = lg.jit(lg.sum)
    fast:compile(lg.ones(100))
    lg.save_recording(path("f"), fast, { levels = { "x86-64-v4", "v2" } })
    lg.save_recording(path("v3"), fast, { levels = { "v3" } })
    local function on(processor, file)
      local code = "print(select(2, pcall(function() return lg.load_recording(%q)(lg.ones(100)):item() end)))"
      return run(code:format(path(file)), "LUAGRAD_DEVICE= qemu-x86_64 -cpu " .. processor)
    end
    has(on("Haswell", "f"), "100\n")
    has(on("qemu64", "f"), "was compiled for x86-64-v2 or x86-64-v4, and this processor lacks SSE4.2")
    has(on("Haswell,-fma", "v3"), "was compiled for x86-64-v3, and this processor lacks FMA")
  end)

  it("that is damaged or foreign gets an error with its name and the cause", function()
    local bytes = system.read(FIXTURE)
    local function refuses(contents, words)
      system.write(path("f"), contents)
      raises(function()
        lg.load_recording(path("f"))
      end, path("f") .. " " .. words)
    end
    refuses("", "is empty")
    refuses(bytes:sub(1, -2), "is truncated")
    refuses(system.read("spec/fixtures/gguf/plain.gguf"), "is not a saved recording")
    refuses(system.read("spec/fixtures/checkpoints/version-1.safetensors"), "holds tensors, but no saved recording")
    for from, to in pairs({ ["\127ELF"] = "\127ELG", ["launch 0"] = "launch 1", lookup = "lookon" }) do
      refuses(bytes:gsub(from, to, 1), "is corrupt: its manifest, plans and code do not match their checksum")
    end
    raises(
      changed(function(_, weights)
        weights.cache = lg.zeros(3)
      end),
      "changed cannot be loaded",
      "the stored tensor is of another type"
    )
    raises(
      changed(function(contents)
        contents.parts["luagrad.plan.0"] = contents.parts["luagrad.plan.0"]:gsub("writes %d+", "writes 99")
      end),
      "changed cannot be loaded",
      "99 is outside 0.."
    )
    raises(
      changed(function(contents) -- the system's loader would crash on part of a library
        contents.parts["luagrad.kernels.0"] = contents.parts["luagrad.kernels.0"]:gsub("^module %d+", "module 5000")
      end),
      "the modules do not add up to the code"
    )
  end)

  it("is only data to lg.load and luagrad inspect", function()
    raises(
      changed(function(contents)
        contents.parts["luagrad.code.0"] = ("?"):rep(#contents.parts["luagrad.code.0"])
      end),
      "cannot load its code"
    )
    same(lg.load(path("changed")).cache, { 0, 0, 0, 0 })
    local output = system.run(("%s inspect %s"):format(system.LUAGRAD, path("changed")))
    has(output, "saved recording, format version 1", '("project", float32 {8, 32}) -> (float32 {8})', "cpu  x86-64-v1")
    has(output, "cache  ")
  end)

  describe("on a GPU #unsanitized", function()
    local COMPARE = [[
      local cases = require("spec.support.saved_cases")
      for _, name in ipairs({ %s }) do
        local want, got = cases.compare(name, %q)
        assert(want == got, name)
      end]]
    local LOAD = "print(select(2, pcall(lg.load_recording, %q, { device = %q })))"

    it("works through OpenCL's binaries, for that device alone", function()
      local pocl = "OCL_ICD_VENDORS=pocl.icd LUAGRAD_DEVICE=cl "
      run(COMPARE:format('"narrowed_arguments"', path("f")), pocl)
      has(
        run(LOAD:format(path("f"), "cl"), pocl .. "POCL_DEVICES=basic"),
        "was compiled for pthread",
        "and cl is basic"
      )
      has(run(LOAD:format(path("f"), "cpu")), "was saved on cl, and cannot run on cpu")
    end)

    local libraries = system.BUILD .. "/spec/cuda/lib"
    local simulated = select(2, system.run("test -e " .. libraries .. "/libcuda.so.1")) == 0 and it or pending
    simulated("works through CUDA's, for that architecture alone, and needs no NVRTC", function()
      local cuda = ("LD_LIBRARY_PATH=%s LUAGRAD_DEVICE=cuda LUAGRAD_CACHE_DIR=%s "):format(libraries, path("cache"))
      local names = '"nested_scans_and_their_gradients", "own_kernels_and_gradients", "training_step", '
      run(COMPARE:format(names .. '"cache_with_variables", "narrowed_arguments"', path("f")), cuda)
      has(run(LOAD:format(path("f"), "cuda"), cuda .. "STAND_IN_ARCH=75"), "was compiled for sm_80, and cuda is sm_75")
      has(run(LOAD:format(path("f"), "cuda"), cuda .. "STAND_IN_DEVICES=0"), path("f"), "cannot use cuda")
      local call = [[
        local x = lg.from_string(("\0"):rep(2400), { 300, 2 })
        print(lg.load_recording(%q)(x:narrow(1, 7, lg.variable("length", 1, 300):bind(3))):totable()[1])]]
      local without = "STAND_IN_FAIL=nvrtcCompileProgram=1 LUAGRAD_CACHE_DIR=" .. path("empty")
      assert.are.equal("3\n", run(call:format(path("f")), cuda .. without))
    end)
  end)
end)
