-- The library as a guest: in the luagrad executable and in stock LuaJIT, reloaded, and set up by the environment.

local system = require("spec.support.system")

local STOCK = ("LUA_PATH='%s/lua/?.lua;%s/lua/?/init.lua' luajit -e "):format(system.BUILD, system.BUILD)

local scratch = system.scratch()

describe("the luagrad executable", function()
  it("prints a small sum without compiling, or loading what it does not need", function()
    local output, status = system.run_lua(
      [[
      print(lg.tensor({ 1, 2 }):sum())
      print(lg.stats().compiles, package.loaded["luagrad.nn"], package.loaded["luagrad.data"])
    ]],
      "LUAGRAD_EAGER_COMPILE=0"
    )
    assert.are.same({ "3  float32 {} on cpu\n0\tnil\tnil\n", 0 }, { output, status })
  end)

  it("carries every module as its file has it, and runs the same lines without their comments", function()
    local output = system.run_lua(([[
      local sources, bare = require("luagrad.executable").sources()
      for path, text in pairs(sources) do
        assert(text == assert(io.open(%q .. path)):read("*a"), path)
        -- Both stay alive, since a dump's order depends on strings' ids, which a collection between them would change.
        local whole, stripped = loadstring(text, path), loadstring(bare[path], path)
        assert(string.dump(whole) == string.dump(stripped), path)
      end
      for _, path in ipairs({ "luagrad/core.lua", "luagrad/nn/module.lua" }) do
        print(#bare[path] < #sources[path])
      end
    ]]):format(system.BUILD .. "/lua/"))
    assert.are.equal("true\ntrue\n", output)
  end)

  it("gives compiled code the length of a list that it has just added to, in a script and in the REPL", function()
    system.write(
      scratch("push.lua"),
      [[
      local function same(value) return value end
      local function mistakes(stack, most)
        local count = 0
        for round = 1, 3000 do
          stack.items = {}
          for i = 1, round % most + 1 do
            local item = same(i)
            stack.items[#stack.items + 1] = item
            if #stack.items ~= i then count = count + 1 end
          end
        end
        return count
      end
      local wrong = 0
      for most = 4, 40 do
        jit.flush()
        wrong = wrong + mistakes({}, most)
      end
      print(wrong)]]
    )
    for _, command in ipairs({ "%s %s", "%s <%s" }) do
      assert.are.same({ "0\n", 0 }, { system.run(command:format(system.LUAGRAD, scratch("push.lua"))) })
    end
  end)

  it("reports an error at the line of the script, even of one in a folder named luagrad", function()
    local folder = scratch()
    system.run("mkdir " .. system.quote(folder .. "/luagrad"))
    system.write(folder .. "/luagrad/train.lua", 'local lg = require("luagrad")\nlg.ones(2):matmul(lg.ones(3))\n')
    local command = 'luagrad=$(realpath %s) && cd %s && "$luagrad" luagrad/train.lua'
    local output, status = system.run(command:format(system.LUAGRAD, system.quote(folder)))
    assert.matches("luagrad/train.lua:2: matmul: inner sizes differ: {2} and {3}", output, 1, true)
    assert.are.equal(1, status)
  end)
end)

describe("the library", function()
  it("sets no global", function()
    local output = system.run(STOCK .. system.quote([[
      setmetatable(_G, { __newindex = function(_, name) error("set " .. name) end })
      local lg = require("luagrad")
      print(lg.nn and lg.optim and lg.data and lg.progress and tostring(lg.ones(1)) and "loaded")
    ]]))
    assert.are.equal("loaded\n", output)
  end)

  it("survives a reload, with its tensors and settings", function()
    local output = system.run_lua([[
      lg.configure({ device = "interp" })
      local old = lg.ones(2)
      for name in pairs(package.loaded) do
        if name:find("^luagrad") then package.loaded[name] = nil end
      end
      local new = require("luagrad")
      collectgarbage()
      print(rawequal(new, lg), (old + new.ones(2) + lg.ones(2)):sum())
    ]])
    assert.are.equal("false\t6  float32 {} on interp\n", output)
  end)

  it("lists where it looked for a native library that is missing", function()
    local output = system.run("LUAGRAD_LIBRARY=/nowhere/lib.so " .. STOCK .. [['require("luagrad")']])
    assert.matches("cannot load .* Tried:\n  /nowhere/lib.so", output)
  end)

  it("lists each place where a copy of the modules looked", function()
    local folder = scratch()
    local command = "cp -rL %s/lua/luagrad %s && cd %s && rm luagrad/*.so && "
      .. "LUA_PATH='./?.lua;./?/init.lua' LUA_CPATH='/nowhere/?.so' luajit -lluagrad -e ''"
    local output = system.run(command:format(system.BUILD, system.quote(folder), system.quote(folder)))
    for _, place in ipairs({ "the process itself", "./luagrad/libluagrad.so", "/nowhere/libluagrad.so" }) do
      assert.matches("\n  " .. place .. " (", output, 1, true)
    end
  end)

  it("lets a finalizer call the jitted function that it has interrupted", function()
    local output = system.run_lua([[
      local one, other, wrong = lg.ones(1), lg.zeros(1), 0
      local fast = lg.jit(function(x) return x + 1 end)
      for _, plain in ipairs({ {}, { "which rules out the shortcut" } }) do
        fast(one, unpack(plain))
        for _ = 1, 10000 do
          getmetatable(newproxy(true)).__gc = function() fast(other, unpack(plain)) end
          wrong = wrong + math.abs(fast(one, unpack(plain)):item() - 2)
        end
        collectgarbage()
      end
      print(wrong)
    ]])
    assert.are.equal("0\n", output)
  end)

  it("keeps track of every tensor, wherever a finalizer interrupts its books", function()
    local output = system.run_lua([[
      local one, wrong, kept = lg.ones(1):realize(), 0, {}
      local fast = lg.jit(function(x) return x + 1 end)
      local function settled_bytes()
        for _ = 1, 3 do collectgarbage() lg.synchronize() require("luagrad.collector").release() end
        return lg.stats().bytes
      end
      local function finalize()
        for _ = 1, math.random(200) do kept[math.random(20)] = fast(one) end
      end
      fast(one)
      jit.off()
      jit.flush()
      local before = settled_bytes()
      local left = 0
      debug.sethook(function()
        if left > 0 and debug.getinfo(2, "S").source:find("handles.lua$") and math.random(40) == 1 then
          left = left - 1
          getmetatable(newproxy(true)).__gc = finalize
          collectgarbage()
        end
      end, "", 1)
      for i = 1, 300 do left = 3 kept[i % 20 + 1] = fast(one) end
      debug.sethook()
      for i = 1, 20 do wrong, kept[i] = wrong + math.abs(kept[i]:item() - 2), nil end
      print(wrong, settled_bytes() - before)
    ]])
    assert.are.equal("0\t0\n", output)
  end)

  it("works in a finalizer that is older than itself, as the state closes", function()
    local output = system.run(STOCK .. system.quote([[
      last = newproxy(true)
      getmetatable(last).__gc = function() print(lg.ones(3):cumsum(1):sum():item()) end
      lg = require("luagrad")
    ]]))
    assert.are.equal("6\n", output)
  end)
end)

describe("a file among the arguments", function()
  it("is known for one by compiled code too", function()
    local output = system.run_lua([[
      local metatable_of, file, found = require("luagrad.metatable_of"), io.stdout, nil
      jit.opt.start("hotloop=1")
      for _ = 1, 100 do
        found = metatable_of(file)
      end
      print(found == debug.getmetatable(file))
    ]])
    assert.are.equal("true\n", output)
  end)
end)

describe("settings", function()
  it("come from the environment, and a bad one is named", function()
    assert.are.equal("interp\n", (system.run_lua("print(lg.ones(1).device)", "LUAGRAD_DEVICE=interp")))
    assert.matches('LUAGRAD_THREADS must be a whole number.*"many"', (system.run_lua("", "LUAGRAD_THREADS=many")))
  end)

  it("make debug 2 print a line a kernel, where by default nothing is printed", function()
    local code = "lg.tensor({ 1, 2 }):exp():realize()"
    assert.are.equal("", (system.run_lua(code, "LUAGRAD_DEBUG=0")))
    assert.matches("GFLOPS", (system.run_lua(code, "LUAGRAD_DEBUG=2")))
  end)
end)
