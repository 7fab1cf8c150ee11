-- lg.dist under the real mpiexec of Open MPI and of MPICH. The ranks' own checks are in the scripts of spec/mpi.
-- LUAGRAD_SPEC_RANKS=all gives each library every case of training, with compiled kernels, and runs the demo.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local WHOLE = os.getenv("LUAGRAD_SPEC_RANKS") == "all"
local LAUNCHERS = { openmpi = "mpiexec.openmpi --allow-run-as-root --oversubscribe", mpich = "mpiexec.mpich" }
local SOME_CASES = {
  openmpi = "jitted instances unused two_models resumed left_out different_parameters"
    .. " fetched_ahead other_inputs unknown_rows",
  mpich = "plain float32 checkpointed accumulated_clipped_and_sharded resumed random overflow alone",
}
local INTERP = "LUAGRAD_DEVICE=interp"
local CUDA = ("LD_LIBRARY_PATH=%s/spec/cuda/lib LUAGRAD_DEVICE=cuda STAND_IN_RANKS="):format(system.BUILD)

local PRELUDE = [[
  local lg, ffi = require("luagrad"), require("ffi")
  ffi.cdef("int raise(int);")
  local world = lg.dist.init()
  local function say(text) io.stderr:write(text .. "\n") end
]]

-- No job may need the outer limit.
local function launch(library, ranks, arguments, variables)
  local command = "%s timeout -k 5 200 %s -n %s %s %s </dev/null"
  local output, status =
    system.run(command:format(variables or INTERP, LAUNCHERS[library], ranks, system.LUAGRAD, arguments))
  assert.is_true(status ~= 124, "the job hangs: " .. output)
  return output, status
end

local function launch_code(library, ranks, code, variables)
  return launch(library, ranks, "-e " .. system.quote(PRELUDE .. code), variables)
end

local function passes(ranks, output, status)
  assert.are.equal(0, status, output)
  assert.are.equal(ranks, select(2, output:gsub("rank %d of " .. ranks .. " passed", "")), output)
end

local function fails(words, output, status)
  assert.are_not.equal(0, status, output)
  assert.matches(words, output, 1, true)
end

local path = system.scratch()

local function trains_as_one_process(library, counts, cases, variables)
  local arguments = ("spec/mpi/training.lua %s %s"):format(path(), cases)
  passes(1, system.run(("%s %s %s"):format(variables, system.LUAGRAD, arguments)))
  for _, ranks in ipairs(counts) do
    passes(ranks, launch(library, ranks, arguments, variables))
  end
end

for _, library in ipairs({ "openmpi", "mpich" }) do
  -- Debian's MPICH crashes as it starts under AddressSanitizer.
  describe("under " .. library .. (library == "mpich" and " #unsanitized" or ""), function()
    it("collectives work, and ranks that disagree are told so", function()
      passes(3, launch(library, 3, "spec/mpi/collectives.lua"))
    end)

    it("two and three ranks train as one process does", function()
      trains_as_one_process(library, { 2, 3 }, WHOLE and "" or SOME_CASES[library], WHOLE and "" or INTERP)
    end)

    it("a rank that raises an error ends the job", function()
      fails("no luck", launch_code(library, 2, 'assert(world.rank == 1, "no luck") world:barrier()'))
    end)

    it("a rank that leaves early gives the others an error", function()
      local code = "if world.rank == 2 then os.exit(0) end world:all_reduce(lg.ones(2))"
      fails("rank 2 is at the end of its program", launch_code(library, 2, code))
    end)

    it("a rank that stops ends the job within the timeout", function()
      local code = [[
        lg.configure({ rank_timeout = 0.3 })
        if world.rank == 2 then ffi.C.raise(19) end
        lg.jit(world.all_reduce)(world, lg.ones(2))]]
      fails("rank 1 of 2 timed out after 0.3 s waiting for all_reduce of float32 {2}", launch_code(library, 2, code))
    end)

    it("the other library is refused, in which each rank would be alone #unsanitized", function()
      local other = library == "mpich" and "libmpi.so.40" or "libmpich.so.12"
      fails("started 2 ranks, but " .. other .. " finds 1", launch_code(library, 2, "", "LUAGRAD_MPI=" .. other))
    end)
  end)
end

it("batch_dim is refused for a model that has no input", function()
  local code = "lg.dist.init():distribute({ lg.nn.parameter(lg.ones(1)) }, { batch_dim = 2 })"
  fails("batch_dim is a dim of a module's input, but the model is a", system.run_lua(code))
end)

describe("ranks #unsanitized", function()
  it("train with compiled kernels, which they build in one empty cache at once", function()
    local arguments = ("spec/mpi/training.lua %s own_slices"):format(path())
    passes(1, system.run(("%s %s %s"):format(INTERP, system.LUAGRAD, arguments)))
    passes(2, launch("mpich", 2, arguments, "LUAGRAD_CACHE_DIR=" .. path("cache")))
  end)

  it("start each bucket of gradients before the backward pass ends, even ahead of a BatchNorm's", function()
    local code = [[
      local nn = lg.nn
      local model = world:distribute(nn.Sequential({
        nn.Linear(128, 128), nn.BatchNorm1d(128), nn.Linear(128, 128), lg.relu, nn.Linear(128, 128),
      }))
      local step, x = lg.jit(function(x) model(x):square():mean():backward() end), lg.randn(8, 128):realize()
      step:compile(x)
      lg.configure({ debug = world.rank == 1 and 2 or 0 })
      step(x)]]
    local steps = {}
    for name in launch_code("mpich", 2, code):gmatch("interp +(%S+)") do
      steps[#steps + 1] = name:match("^start") and "S" or name:match("^wait") and "W" or "k"
    end
    -- The statistics, the rows, two buckets, the statistics' gradient and its wait, and the last bucket.
    assert.matches("^k+Sk*Sk*W[kW]+Sk+Sk+Sk*Wk+SWWW", table.concat(steps))
  end)

  it("fall silent but for the first, once a model is distributed", function()
    local output = launch_code(
      "mpich",
      2,
      ([[
      print("before")
      local model = world:distribute(lg.nn.Linear(1, 1))
      print("after")
      lg.progress(1, { label = "bar" }):step()
      lg.save(%q .. world.rank, model)
      say("stderr")]]):format(path("weights"))
    )
    for word, count in pairs({ before = 2, after = 1, bar = 1, stderr = 2 }) do
      assert.are.equal(count, select(2, output:gsub(word, "")), output)
    end
    assert.are.equal("weights1\n", (system.run("ls " .. path())))
  end)

  it("keep only their share of a sharded optimizer's state", function()
    local output = launch_code(
      "mpich",
      2,
      [[
      local model = { lg.nn.Linear(100, 100, { bias = false }), lg.nn.Linear(100, 100, { bias = false }) }
      local opt = lg.optim.Adam(model)
      world:distribute(model, { optimizer = opt, shard_optimizer = true })
      model[2](model[1](lg.ones(1, 100))):mean():backward()
      opt:step()
      opt:zero_grad()
      say(("matrices: %d"):format(require("spec.support.collect")() / 4e4))]]
    )
    assert.are.equal("matrices: 4\nmatrices: 4\n", output)
  end)

  it("leave no gradients with compiled Lua", function()
    expect.nothing_kept(2, launch, "mpich", 2, "spec/support/dropped.lua distributing 10 " .. path())
  end)

  it("divide the machine's cores, unless they are told how many threads to use", function()
    local code = 'lg.configure({ debug = 1 }) lg.ones(2):sum():item() say("local " .. world.local_rank)'
    local cores = tonumber(system.run_lua("io.write(require('luagrad.context').C.lg_default_threads())"), 10)
    local output = launch_code("openmpi", 2, code, "LUAGRAD_THREADS=0")
    assert.are.equal(2, select(2, output:gsub(("cpu: %d thread"):format(math.max(1, cores / 2)), "")), output)
    assert.matches("local 2", output)
    assert.matches(("cpu: %d thread"):format(cores), (launch_code("openmpi", 1, code, "LUAGRAD_THREADS=0")))
    assert.matches("cpu: 1 thread", (launch_code("openmpi", "1 --bind-to hwthread", code, "LUAGRAD_THREADS=0")))
    assert.matches("cpu: 3 threads", (launch_code("mpich", 2, code, "LUAGRAD_THREADS=3")))
  end)

  it("leave the last checkpoint whole if one is killed while the first saves", function()
    local _, status = launch_code(
      "mpich",
      2,
      ([[
      local run = { model = world:distribute(lg.nn.Linear(1000, 1000)), step = 0 }
      while true do
        run.step = run.step + 1
        run.model.weight:assign(run.step):realize()
        world:barrier()
        if world.rank == 2 and run.step == 3 then ffi.C.raise(9) end
        lg.save_checkpoint(%q, run)
      end]]):format(path("run"))
    )
    assert.are_not.equal(0, status)
    local run = lg.load_checkpoint(path("run"), { model = lg.nn.Linear(1000, 1000), step = 0 })
    assert.is_true(run.step >= 2 and run.model.weight:eq(run.step):all():item())
  end)

  it("end the job if one stops after its last collective", function()
    local code = "lg.configure({ rank_timeout = 0.3 }) world:barrier() if world.rank == 2 then ffi.C.raise(19) end"
    fails("waiting for the other ranks to end", launch_code("mpich", 2, code))
  end)

  it("let the first go on alone at the end for longer than the timeout", function()
    local code = [[
      world:barrier()
      lg.configure({ rank_timeout = 0.5 })
      if world.rank == 1 then os.execute("sleep 1") print("done") end]]
    assert.are.same({ "done\n", 0 }, { launch_code("mpich", 2, code) })
  end)

  if WHOLE then
    it("learn in the demo", function()
      local output = launch("openmpi", 2, "examples/fashion_mnist_ranks.lua 6400", "")
      assert.is_true(tonumber(output:match("test accuracy: ([%d.]+)") or 0) > 70, output)
    end)
  end

  it("end the job if one never joins it", function()
    local code = 'if os.getenv("PMI_RANK") == "0" then require("luagrad").dist.init() else os.execute("sleep 9") end'
    fails(
      "waiting for the other ranks to call lg.dist.init",
      launch("mpich", 2, "-e " .. system.quote(code), "LUAGRAD_RANK_TIMEOUT=0.3")
    )
  end)

  it("pass OpenCL's tensors through the host", function()
    passes(2, launch("mpich", 2, "spec/mpi/collectives.lua unread", "LUAGRAD_DEVICE=cl"))
  end)

  local has_nccl = select(2, system.run(("test -e %s/spec/cuda/lib/libnccl.so.2"):format(system.BUILD))) == 0
  (has_nccl and it or pending)("pass CUDA's tensors through the stand-in for NCCL, each from its own GPU", function()
    local variables = "STAND_IN_DEVICES=2 " .. CUDA .. path()
    local code = [[
      local function all(x) return world:all_reduce(x + x), world:broadcast(x, 2), world:all_gather(x)  end
      local x = lg.tensor({ world.rank, 0.5 })
      for _, fn in ipairs({ all, lg.jit(all) }) do
        local sum, second, gathered = fn(x)
        say(("%s %d %d %d %d"):format(x.device, sum[1]:item(), second[1]:item(), unpack(gathered:t()[1]:totable())))
      end]]
    local output, status = launch_code("mpich", 2, code, variables)
    assert.are.equal(0, status, output)
    assert.are.equal(2, select(2, output:gsub("cuda 6 2 1 2", "")), output)
    assert.are.equal(2, select(2, output:gsub("cuda:2 6 2 1 2", "")), output)
    fails("NCCL could not sum", launch_code("mpich", 2, code, "STAND_IN_FAIL=ncclAllReduce=2 " .. variables))
    if WHOLE then
      trains_as_one_process("mpich", { 2 }, "own_slices overflow", variables)
    end
  end)
end)

describe("without a working launcher", function()
  it("the world is one rank, for which no MPI is opened", function()
    local code = 'print(lg.dist.init().size, io.open("/proc/self/maps"):read("*a"):find("libmpi"))'
    assert.are.equal("1\tnil\n", (system.run_lua(code, "LUAGRAD_MPI=/no/such/library")))
  end)

  it("an error says what is missing", function()
    fails("give it --mpi=pmix", system.run_lua("lg.dist.init()", "SLURM_STEP_NUM_TASKS=2"))
    fails("cannot open the MPI library", system.run_lua("lg.dist.init()", "PMI_SIZE=2 LUAGRAD_MPI=/no/such/library"))
    fails("not a library of MPI 3", system.run_lua("lg.dist.init()", "PMI_SIZE=2 LUAGRAD_MPI=libm.so.6"))
  end)

  it("bad arguments are refused", function()
    local world, model = lg.dist.init(), lg.nn.Linear(1, 1)
    for words, call in pairs({
      ["call it with a colon"] = { world.all_reduce, lg.ones(1) },
      ["must be a tensor"] = { world.all_gather, world, 1 },
      ["op must be"] = { world.all_reduce, world, lg.ones(1), { op = "avg" } },
      ["no parameters"] = { world.distribute, world, {} },
      ["give the option optimizer"] = { world.distribute, world, model, { shard_optimizer = true } },
      ["what lg.data.batches gives"] = { world.distribute, world, model, { batches = {} } },
      ["expected an optimizer"] = { world.distribute, world, model, { optimizer = model } },
      ["inside lg.jit"] = { lg.jit(world.barrier), world },
    }) do
      assert.matches(words, select(2, pcall(unpack(call))), 1, true)
    end
  end)
end)
