-- Runs the example in each doc comment. An example is a fenced `lua` block, with `lg`, `nn` and `optim` in scope. In a
-- line `expressions --> values`, tensors and lists show as nested braces, and numbers to four significant digits.

local expect = require("spec.support.expect")
local lg = require("luagrad")
local system = require("spec.support.system")

local function shown(...)
  local parts = {}
  for i = 1, select("#", ...) do
    parts[i] = expect.show((select(i, ...)), 4)
  end
  return table.concat(parts, ", ")
end

local function run(example)
  local code = example:gsub("\n%-%-%-", "\n"):gsub("([^\n]*) %-%-> ([^\n]*)", function(expressions, values)
    return ("assert.are.equal(%q, shown(%s))"):format(values, expressions)
  end)
  local scope = setmetatable(
    { lg = lg, nn = lg.nn, optim = lg.optim, shown = shown, assert = assert },
    { __index = _G }
  )
  setfenv(assert(loadstring(code, "=example")), scope)()
end

describe("the example of", function()
  local documented = {}

  for path in system.run("find lua/luagrad nn -name '*.lua' | sort"):gmatch("[^\n]+") do
    for example, definition in system.read(path):gmatch("\n%-%-%-```lua(.-)\n%-%-%-```.-\n(%a[^\n(]*)") do
      local name = definition:match("([%w_]+) =") or definition:match("[%w_]+$")
      documented[name] = true
      it(name .. " in " .. path .. " holds", function()
        run(example)
      end)
    end
  end

  it("every public function exists", function()
    documented.module = documented.define
    local lacking = {}
    for _, namespace in ipairs({ lg.nn, lg.optim, lg.data, lg.progress and lg }) do
      for name, value in pairs(namespace) do
        local is_namespace = type(value) == "table" and not getmetatable(value)
        lacking[#lacking + 1] = not (documented[name] or is_namespace) and name or nil
      end
    end
    assert.are.same({}, lacking)
  end)
end)
