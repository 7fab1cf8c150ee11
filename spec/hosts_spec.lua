-- The examples for LÖVE and Neovim, in those programs themselves.

local system = require("spec.support.system")

local quote = system.quote

local function line_of(command)
  return (system.run(command):gsub("\n$", ""))
end

local BUILD, PROJECT = line_of("realpath " .. quote(system.BUILD)), line_of("pwd")

describe("the example for #unsanitized", function()
  local folder = system.shared_folder()

  -- In the scratch folder, which is also the home of whatever the host saves.
  local function run(command)
    local homes = "export HOME=$PWD XDG_DATA_HOME=$PWD XDG_CACHE_HOME=$PWD XDG_RUNTIME_DIR=$PWD"
    return system.run(("cd %s && unset LUA_PATH && %s && %s"):format(quote(folder), homes, command))
  end

  local function succeed(command)
    local output, status = run(command)
    assert(status == 0, output)
    return output
  end

  describe("LÖVE", function()
    local function under_xvfb(command)
      return succeed("xvfb-run --auto-servernum timeout 200 " .. command)
    end

    -- The steps of docs/hosts.md.
    it("runs from a folder, and then learns from an archive with no compiler", function()
      succeed(("cp -r %s/examples/love game && cp -rL %s/lua/luagrad game"):format(quote(PROJECT), quote(BUILD)))
      succeed(
        ("mv game/main.lua game/game.lua && cp %s/spec/support/play_game.lua game/main.lua"):format(quote(PROJECT))
      )
      local output = under_xvfb(quote(BUILD) .. "/bin/luagrad cache pack --levels v2 game/kernels.pack love game 0")
      assert.matches("%d lessons.*\nx86%-64%-v2: %d+ kernels", output)

      succeed("mkdir shipped && mv game/luagrad/libluagrad.so shipped && cd game && zip -qr ../shipped/moths.love .")
      succeed("rm -r game && chmod -R a-w shipped")
      local no_compiler = "env PATH=/absent LUAGRAD_CC= LUAGRAD_CACHE_DIR=/dev/null/cache "
      output = under_xvfb(no_compiler .. line_of("command -v love") .. " shipped/moths.love 10")
      assert.does_not_match("luagrad:", output)
      local near, far = output:match("red near the lamp: ([%d.]+), far from it: ([%d.]+)")
      assert.is_true(near and tonumber(near) > 0.7 and tonumber(far) < 0.5, output)
    end)
  end)

  describe("Neovim", function()
    local SONG = "Frère Jacques, dormez-vous ? ♪\nSonnez les matines !\n"

    local function babble(text, variables)
      system.write(folder .. "/text.txt", text)
      local editor = "timeout 200 nvim --headless --clean -n --cmd %s text.txt -c %s"
      local paths = quote(("set runtimepath+=%s,%s/examples/neovim"):format(BUILD, PROJECT))
      return succeed(
        (variables or "") .. editor:format(paths, quote("luafile " .. PROJECT .. "/spec/support/use_editor.lua"))
      )
    end

    it("goes on from the cursor's line in the buffer's manner, while the editor stays free", function()
      local output = babble(SONG:rep(20))
      assert.matches("take it back\ntyped meanwhile\n" .. SONG:gsub("%p", "%%%0"):rep(3), output)
      assert.is_true(tonumber(output:match("the event loop ran (%d+) times")) > 100, output)
    end)

    it("reports trouble, and carries on", function()
      assert.matches("^Babble: the buffer has too little text to learn from\ntyped meanwhile\n", babble("Brief.\n"))
      assert.matches(
        "^Babble: .*cannot find the C compiler 'absent'.*\ntyped meanwhile\n",
        babble(SONG:rep(20), "LUAGRAD_CC=absent ")
      )
      assert.matches(
        "^Babble: luagrad: cannot load .*\ntyped meanwhile\n",
        babble(SONG:rep(20), "LUAGRAD_LIBRARY=/absent.so ")
      )
    end)
  end)
end)
