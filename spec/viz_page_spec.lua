-- The page that `luagrad viz` writes, in a browser.

local json = require("luagrad.files.json")
local open_browser = require("spec.support.browser")
local system = require("spec.support.system")
local viz = require("spec.support.viz")

local SCRIPT = [[
local weight, q = lg.ones(512, 256):realize(), lg.ones(16, 4, 64, 16):realize()
local step = lg.jit(function(x, w)
  local y = x:matmul(w)
  local z = (y / 4):tanh()
  return z
end)
for _ = 1, 3 do step(lg.ones(4, 32, 512), weight) end
lg.jit(function() return (lg.scaled_dot_product_attention(q, q, q, { is_causal = true })) end)()
]]

describe("the page of luagrad viz #unsanitized", function()
  local browser, folder

  local function open(name, address)
    browser:visit("about:blank")
    browser:visit(("file://%s/%s%s"):format(folder, name, address or ""))
  end

  local function texts(selector)
    return browser:evaluate(
      ("[...document.querySelectorAll(%s)].map((e) => e.textContent)"):format(json.quote(selector))
    )
  end

  local function await_text(selector, text)
    browser:await(
      ("document.querySelector(%s)?.textContent.includes(%s)"):format(json.quote(selector), json.quote(text))
    )
  end

  -- Clicks, with the mouse, the first of those elements that has the text.
  local function click(selector, text)
    browser:evaluate(([[{
      document.querySelector("[data-aim]")?.removeAttribute("data-aim");
      const found = [...document.querySelectorAll(%s)].find((e) => e.textContent.includes(%s));
      found.setAttribute("data-aim", "");
      if (found instanceof HTMLElement) found.scrollIntoView({ block: "nearest" });
    }]]):format(json.quote(selector), json.quote(text)))
    browser:click("[data-aim]")
  end

  setup(function()
    browser, folder = open_browser(), system.make_folder()
    viz.record(folder, SCRIPT)
    browser:call(
      "Emulation.setDeviceMetricsOverride",
      { width = 1400, height = 900, deviceScaleFactor = 1, mobile = false }
    )
    browser:call("Page.enable")
    local source = "window.faults = []; addEventListener('error', (event) => faults.push(event.message))"
    browser:call("Page.addScriptToEvaluateOnNewDocument", { source = source })
  end)

  teardown(function()
    browser:close()
    system.remove_folder(folder)
  end)

  after_each(function()
    assert.are.same({}, browser:evaluate("faults"))
    assert.are.equal(0, browser:evaluate("performance.getEntriesByType('resource').length"))
  end)

  it("leads from a tensor in the graph to its line, its kernel, and back", function()
    open("script.html")
    click("#graphs a", "script.lua:8 jit")
    await_text("#inspector", "step(lg.ones(4, 32, 512), weight)")
    click(".box", "tanh")
    await_text("#inspector h2", "= tanh")
    assert.are.same({ "local z = (y / 4):tanh()" }, texts("#inspector code"))
    assert.are.equal("mul{128, 256, 512}:4", texts(".box.lit")[1])
    click("#inspector a", "contract")
    await_text("#kernel h2", "contract 128x256 over 512")
    assert.are.same({ "script.lua:4", "script.lua:5" }, texts("#kernel .place"))
    assert.are.equal("local y = x:matmul(w)", texts("#kernel code")[1])
    click("#tabs a", "Source")
    await_text("#source", "void KERNEL")
    browser:click("#in-graph")
    browser:await("!document.querySelector('#drawing').closest('[hidden]')")
    assert.are.equal(1, #texts(".box.chosen:not(.stand-in)"))
  end)

  it("marks what each rule changes, and moves by the arrow keys", function()
    open("script.html", "#kernels")
    click("tbody tr", "contract 128x256 over 512")
    await_text("#kernel h2", "contract 128x256 over 512")
    assert.are.same({ "divide by power of two" }, texts("#rule"))
    assert.matches("^t%d+{4, 32, 256} / 4$", texts("#before mark")[1])
    assert.matches("^t%d+{4, 32, 256} %* 0.25$", texts("#after mark")[1])
    browser:call("Input.dispatchKeyEvent", { type = "keyDown", key = "ArrowRight" })
    await_text("#rule", "x + 0 → x")
    assert.are.same({ { "(0 + i0)" }, { "i0" } }, { texts("#before mark"), texts("#after mark") })
    click("#steps a", "merge two loops")
    await_text("#rule", "merge two loops")
    assert.are.equal("i0 < 4, i1 < 32, i2 < 256", texts("#before mark")[1])
    assert.are.equal("i1 < 128, i2 < 256", texts("#after mark")[1])
    assert.matches("sum(i2 < 512: b1[i0 * 512 + i2] * b2[i1 + i2 * 256])", texts("#formula")[1], 1, true)
  end)

  it("has a mark on both sides of every step of every kernel, and a line for each kernel", function()
    open("script.html", "#kernels")
    local found = browser:evaluate([[{
      const steps = kernels.flatMap(phasesOf).flatMap((phase) => phase.steps);
      const isMarked = (lines) => lines.some((line) => line.querySelector("mark"));
      [steps.length, steps.filter((step) => !printStep(...step.slice(1)).every(isMarked)).length,
        kernels.filter((kernel) => !kernelOrigins(kernel).length).length]
    }]])
    assert.is_true(found[1] > 200)
    assert.are.same({ 0, 0 }, { found[2], found[3] })
  end)

  it("filters kernels by their lines, and shows the stages of attention", function()
    open("script.html", "#kernels")
    browser:click("#filter")
    browser:enter("IS_CAUSAL")
    for _, row in ipairs(texts("tbody tr")) do
      assert.matches("script.lua:9 scaled_dot_product_attention", row, 1, true)
    end
    click("tbody tr", "blocks")
    await_text("#formula", "stage 2")
    await_text("#steps", "Stage 2: Indices")
  end)

  it("shows a launch's speed and the memory in the timeline, and opens its kernel", function()
    open("script.html", "#timeline")
    browser:await("document.querySelector('#tracks canvas').width > 300")
    local function point_at(kind, x, y)
      browser:call(
        "Input.dispatchMouseEvent",
        { type = kind, x = x, y = y, button = kind ~= "mouseMoved" and "left" or nil }
      )
    end
    local function find_tip(pattern)
      for y = 130, 880, 25 do
        point_at("mouseMoved", 760, y)
        if texts("#tip")[1]:find(pattern) then
          return y
        end
      end
      error("no tip is like " .. pattern)
    end
    browser:evaluate([[{
      const launch = launches().findLast((each) => each.site.kernel.name.startsWith("contract 128x256"));
      view.showSpan(launch.start, launch.end - launch.start);
    }]])
    find_tip("B in buffers on cpu")
    local y = find_tip("^contract.* GFLOPS.* GB/s.*matmul%(w%)")
    point_at("mousePressed", 760, y)
    point_at("mouseReleased", 760, y)
    await_text("#kernel h2", "contract")
  end)

  it("opens on a recording, and shows like kernels as one batch, with only the figures that it has", function()
    system.write(
      folder .. "/batch.lua",
      [[local lg = require("luagrad")
      lg.randn(256, 256):realize()
      lg.jit(function() return lg.full({ 64 }, 7), lg.full({ 96 }, 7), lg.full({ 80 }, 7) end)()]]
    )
    viz.luagrad(folder, "viz batch.lua")
    open("batch.html")
    assert.are.same({ "A recording of lg.jit" }, texts("#inspector h2"))
    open("batch.html", "#kernels")
    click("tbody tr", "batch.lua:3")
    await_text("#kernel", "lg.full")
    assert.matches("^Indices.*Batching", table.concat(texts("#steps h3")))
    assert.are.equal(table.concat(texts("#kernel .figures > span")), texts("#kernel .figures")[1])
    assert.is_nil(texts("#kernel .figures")[1]:find("GFLOPS"))
  end)

  it("keeps names as text", function()
    local markup = [[</script><!--<script><img src=x onerror="window.ran=1">&amp;'\%s]]
    local name = markup:gsub("/", "") .. "\255\n.lua"
    local line = ('require("luagrad").tensor({ 1, 2 }):neg():realize() error([[%s\255\226\128]], 0)'):format(markup)
    system.write(folder .. "/" .. name, line)
    local words = ("viz --output names.html --trace names.json %s %s"):format(system.quote(name), system.quote(markup))
    viz.luagrad(folder, words)
    local shown_name, shown_line = name:gsub("\255", "�"), line:gsub("\255\226\128", "��")
    assert.matches(json.quote(shown_name), system.read(folder .. "/names.json"), 1, true)
    assert.is_table((json.decode(system.read(folder .. "/names.json"))))
    for _, address in ipairs({ "#timeline", "#graph/0/kernels/0", "#graph/0/list/1", "#kernels" }) do
      open("names.html", address)
      assert.are.same({ shown_name .. " " .. markup }, texts("#script"))
      assert.are.same({ 0, true }, browser:evaluate("[document.images.length, !window.ran]"))
    end
    assert.are.same({ "The script stopped early: " .. markup .. "��" }, texts("#notices p"))
    assert.are.same({ { shown_name .. ":1" }, { shown_line } }, { texts("#kernel .place"), texts("#kernel code") })
  end)

  it("lists the graph where Graphviz is missing", function()
    viz.luagrad(folder, "viz --output plain.html script.lua", "PATH=/nowhere LUAGRAD_DEVICE=null")
    open("plain.html")
    await_text("#notices", "graphviz")
    click("#graphs a", "script.lua:8 jit")
    await_text("#inspector", "step(lg.ones")
    click("#listing tr", "tanh(t")
    await_text("#inspector", "(y / 4):tanh()")
    open("plain.html", "#timeline")
    browser:await("document.querySelector('#tracks canvas').width > 300")
  end)

  it("opens for a script that computes nothing, and at an address that leads nowhere", function()
    system.write(folder .. "/idle.lua", "")
    viz.luagrad(folder, "viz idle.lua")
    for _, view in ipairs({ "#graph", "#kernels", "#timeline" }) do
      open("idle.html", view)
      assert.matches("^The script", texts(".empty")[1])
      open("script.html", view .. "/999/length/999")
    end
  end)
end)
