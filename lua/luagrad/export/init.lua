-- `lg.export`: checks what it is given. The rest of this folder is loaded on first use.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local options = require("luagrad.options")

---@class luagrad
local lg = require("luagrad.namespace")

-- Once its folder is on the include path, a header of one of these names would hide one that the code needs.
local SYSTEM_HEADERS = lists.set({ "features", "float", "math", "stdbool", "stddef", "stdint", "string", "strings" })

local identifier = check.that("a letter and then up to 63 letters, digits and underscores", function(value)
  return type(value) == "string" and #value <= 64 and value:find("^[A-Za-z][A-Za-z0-9_]*$")
end)

local function check_name(name, what)
  if SYSTEM_HEADERS[identifier(name, what):lower()] then
    errors.raise("%s cannot be %s, since %s.h is a system header", what, check.show(name), name:lower())
  end
  return name
end

local check_folder = check.that("the path of a folder", function(value)
  return type(value) == "string" and value:find("^%Z+$")
end)

local parse = options.define({ name = { check_name, "model" }, dir = { check_folder, "." } })

---@class luagrad.ExportOptions
---@field name? string of the files, and the start of each name in them; "model" by default
---@field dir? string the folder, which is made if it is missing; "." by default

---Writes `fn` and the present values of its weights as a C99 file and a header that need only libm, for inputs with
---the shapes and dtypes of the examples. `fn` has to return tensors, and change and draw nothing.
---```lua
---local policy = nn.Sequential({ nn.Linear(4, 16), lg.tanh, nn.Linear(16, 2) })
---local function ship()
---  return lg.export(policy:eval(), { lg.zeros(1, 4) }, { name = "policy", dir = "out" })
---end
---lg.export(function() return lg.randn(4) end, {}) --> error: draws random numbers
---```
---@param fn function|table
---@param examples (luagrad.Tensor|table)[] an example of each argument
---@param opts? luagrad.ExportOptions
---@return string source_path
---@return string header_path
function lg.export(fn, examples, opts)
  check.callable(fn, "the first argument")
  opts = parse(opts)
  local program = require("luagrad.export.program").translate(fn, examples)
  return require("luagrad.export.source").write(program, opts.name, opts.dir)
end
