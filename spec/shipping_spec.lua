-- Machines with no compiler, packs of kernels, and `luagrad cache`. qemu stands in for older processors.

local system = require("spec.support.system")

local quote, LUAGRAD = system.quote, system.LUAGRAD

-- A sum of small whole numbers, which is exact however it is tiled: once in the foreground and once as a job.
local PROGRAM = [[
local lg = require("luagrad")
local level, problem = lg.load_kernels(arg[1])
print(level or problem)
local rows = tonumber(arg[2] or 70)
local function product(a, b) return (a:matmul(b) * 2):sum() end
local a, b = (lg.range(1, rows * 300) % 3):reshape({ rows, 300 }), (lg.range(1, 15000) % 5):reshape({ 300, 50 })
a, b = a:cast("float32"):realize(), b:cast("float32"):realize()
print(lg.jit(product)(a, b):item(), lg.background(product, b:transpose(1, 2), b):wait():item())
]]
local ANSWERS = "4200000\t6000000\n"

describe("shipping", function()
  local folder = system.shared_folder()
  local pack, program, qemu

  local function cache(words, prefix)
    return system.run(("LUAGRAD_CACHE_DIR=%s/cache %s %s cache %s"):format(folder, prefix or "", LUAGRAD, words))
  end

  local function make_pack(options, path)
    return cache(("pack %s %s %s %s absent.pack"):format(options, quote(path), LUAGRAD, program))
  end

  -- With no compiler, and nowhere to write.
  local function play(path, words, prefix)
    local machine = "env PATH=/absent LUAGRAD_CC= LUAGRAD_CACHE_DIR=/dev/null/cache TMPDIR=/dev/null/tmp"
    return (system.run(("%s %s %s %s %s %s"):format(machine, prefix or "", LUAGRAD, program, quote(path), words or "")))
  end

  local function play_on(processor, path)
    return (play(path, "", qemu .. " -cpu " .. processor):gsub("[^\n]*TCG doesn't support[^\n]*\n", ""))
  end

  local function with_one_warning(output, words)
    local rest, warnings = output:gsub("luagrad: warning: [^\n]*\n", "")
    assert.are.equal(1, warnings, output)
    assert.matches(words, output, 1, true)
    return rest
  end

  lazy_setup(function()
    qemu = system.run("command -v qemu-x86_64"):gsub("\n", "")
    pack, program = folder .. "/my game's.pack", folder .. "/program.lua"
    system.write(program, PROGRAM)
    local output, status = make_pack("", pack)
    assert(status == 0, output)
  end)

  it("interprets everything, after one warning, where there is no compiler and no pack", function()
    local output = with_one_warning(play("absent.pack"), "no C compiler was found")
    assert.are.equal("absent.pack: No such file or directory\n" .. ANSWERS, output)
  end)

  it("gives each processor the best level that it can run #unsanitized", function()
    assert.are.equal("x86-64-v1\n" .. ANSWERS, play_on("qemu64", pack))
    assert.are.equal("x86-64-v2\n" .. ANSWERS, play_on("SandyBridge", pack))
    assert.are.equal("x86-64-v2\n" .. ANSWERS, play_on("Haswell,-fma", pack))
    assert.are.equal("x86-64-v3\n" .. ANSWERS, play_on("Haswell", pack))
  end)

  it("never runs a pack, or a cache, that is for another processor #unsanitized", function()
    local newer = folder .. "/newer.pack"
    assert.matches(
      "\nx86%-64%-v3: %d+ kernels, %d+ KB[^\n]*\nx86%-64%-v4: [^\n]*\n$",
      make_pack("--levels v4,x86-64-v3", newer)
    )
    local output = play(newer, "", ("LUAGRAD_CACHE_DIR=%s/cache %s -cpu qemu64"):format(folder, qemu))
    assert.are.equal(
      "the pack has no kernels for this processor\n" .. ANSWERS,
      with_one_warning(output, "no C compiler")
    )
  end)

  it("goes through a temporary folder where the system loads nothing from memory #unsanitized", function()
    system.write(folder .. "/refuse.c", "int memfd_create(void) { return -1; }")
    system.run(("cd %s && mkdir tmp && cc -shared -o refuse.so refuse.c"):format(folder))
    local refusing = ("LD_PRELOAD=%s/refuse.so"):format(folder)
    assert.matches("^x86%-64%-v%d\n" .. ANSWERS .. "$", play(pack, "", ("%s TMPDIR=%s/tmp"):format(refusing, folder)))
    assert.are.equal("", (system.run("ls " .. folder .. "/tmp")))
    assert.matches("cannot load the pack from memory, or write it to /dev/null/tmp", play(pack, "", refusing))
  end)

  it("says once that a pack is stale, with a compiler or without, and gets the answers", function()
    assert.matches("\n4260000\t6000000\n$", with_one_warning(play(pack, "71"), "so they are interpreted"))
    local output = system.run(("LUAGRAD_CACHE_DIR=%s/cache %s %s %s 71"):format(folder, LUAGRAD, program, quote(pack)))
    assert.matches("\n4260000\t6000000\n$", with_one_warning(output, "so they are compiled here"))
  end)

  it("passes over a damaged level for an intact one", function()
    local bytes, damaged = system.read(pack), folder .. "/damaged.pack"
    local at = bytes:find("x86-64-v2\0", 1, true) + 5000
    system.write(
      damaged,
      bytes:sub(1, at - 1) .. string.char((bytes:byte(at) + 1) % 256) .. bytes:sub(at + 1, at + 20000)
    )
    assert.are.equal("x86-64-v1\n" .. ANSWERS, play(damaged))
    local listing, status = cache("list " .. damaged)
    assert.matches("^x86%-64%-v1: [^\n]*\na damaged section\n", listing)
    assert.are.equal(1, status)
  end)

  it("refuses a pack that is cut short or changed anywhere", function()
    local lg, bytes = require("luagrad"), system.read(pack)
    bytes = bytes:sub(1, bytes:find("x86-64-v2\0", 1, true) - 1)
    local at = 1
    while at <= #bytes do
      assert.is_nil((lg.load_kernels(bytes:sub(1, at - 1))))
      assert.is_nil(
        (lg.load_kernels(bytes:sub(1, at - 1) .. string.char((bytes:byte(at) + 1) % 256) .. bytes:sub(at + 1)))
      )
      at = at + (at < 100 and 1 or 97)
    end
    assert.are.same({ nil, "the pack is damaged" }, { lg.load_kernels(bytes:sub(1, -2)) })
    assert.are.same({ nil, "/dev/zero: it is not a pack of kernels" }, { lg.load_kernels("/dev/zero") })
  end)

  it("keeps the old pack, and any other file, when packing goes wrong", function()
    local before, other_version = system.read(pack), " sh -c 'echo > $LUAGRAD_PACKING_FOLDER/x86-64-v1.0'"
    for words, message in pairs({
      [quote(pack) .. " false"] = "false failed (exit status 1)",
      [quote(pack) .. " true"] = "the program ran no kernel on the cpu device",
      [quote(pack) .. " absent-program"] = "cannot run absent-program: No such file or directory",
      [quote(pack) .. " --levels=v5 true"] = "there is no level 'v5': they go from x86-64-v1 to x86-64-v4",
      [quote(pack) .. other_version] = "the program uses another version of luagrad: pack it with that one",
      [program .. " true"] = program .. " is not a pack of kernels, so it will not be replaced",
      ["absent/x.pack true"] = "cannot write absent/x.pack: No such file or directory",
    }) do
      assert.are.same({ "luagrad cache: " .. message .. "\n", 1 }, { cache("pack " .. words) })
    end
    assert.is_true(before == system.read(pack) and PROGRAM == system.read(program))
    assert.are.equal(2, select(2, cache("pack " .. quote(pack))))
  end)

  it("lists the cache, and clears only what luagrad wrote", function()
    local digits = ("0f"):rep(16)
    local others = { digits .. ".luagrad-binary.bak", digits .. ".so", "notes.txt" }
    for _, name in ipairs(others) do
      system.write(folder .. "/cache/" .. name, "mine")
    end
    system.write(folder .. "/cache/" .. digits .. ".luagrad-kernel.draft-a1B2c3", "")
    local held = assert(cache("list"):match("/cache: ([1-9]%d* kernels in [1-9]%d* binar%a+, %d+ KB)\n$"))
    assert.are.same({ ("%s/cache: removed %s\n"):format(folder, held), 0 }, { cache("clear") })
    assert.are.equal(table.concat(others, "\n") .. "\n", (system.run("LC_ALL=C ls " .. folder .. "/cache")))
    local absent = folder .. "/absent"
    assert.are.equal(absent .. ": 0 kernels in 0 binaries, 0 KB\n", (cache("list", "LUAGRAD_CACHE_DIR=" .. absent)))
    assert.is_nil((io.open(absent)))
  end)
end)
