-- The REPL: gathers lines into entries, runs each, and prints its values or its error.

local complete = require("luagrad.repl.complete")
local executable = require("luagrad.executable")
local input = require("luagrad.repl.input")
local lg = require("luagrad")
local new_scope = require("luagrad.repl.scope")
local report = require("luagrad.repl.report")
local show = require("luagrad.repl.show")
local terminal = require("luagrad.terminal")

local repl = {}

---@class luagrad.Repl
---@field scope luagrad.Scope
---@field source luagrad.Input
---@field count integer entries so far
---@field unfinished string? the lines of an entry that needs more
---@field failed boolean?

local function define_globals()
  local function help(...)
    require("luagrad.repl.help")(...)
  end
  for name, value in pairs({ lg = lg, nn = lg.nn, optim = lg.optim, help = help }) do
    if type(rawget(_G, name)) == "nil" then -- a script before `-i` may have its own
      rawset(_G, name, value)
    end
  end
end

-- `require` marks a module while it loads, and refuses to try again one that failed with the mark on.
local function unmark_failed_modules()
  local name = "luagrad.repl.mark"
  package.preload[name] = function()
    return { package.loaded[name] }
  end
  local mark = require(name)[1]
  for module, value in pairs(package.loaded) do
    if rawequal(value, mark) then
      package.loaded[module] = nil
    end
  end
end

local function is_unfinished(problem)
  return problem:find("'<eof>'$") ~= nil
end

-- An entry is an expression if it can be. Returns its code, or nil and why it does not compile.
local function parse(text, chunk_name)
  text = text:gsub("^=", "") .. "\n" -- `=x` is how luajit prints
  local is_expression, as_expression = loadstring("return " .. text, chunk_name)
  if is_expression then
    return "return " .. text
  end
  local is_block, as_block = loadstring(text, chunk_name)
  if is_block then
    return text
  end
  ---@cast as_expression string
  ---@cast as_block string
  local meant_expression = is_unfinished(as_expression)
    or as_block:find("'=' expected", 1, true)
    or text:find("^%s*[^%s%a_]")
  return nil, meant_expression and not as_expression:find("'<eof>' expected") and as_expression or as_block
end

local function print_values(...)
  if select("#", ...) > 0 then
    rawset(_G, "_", (...))
    io.stdout:write(show(...), "\n")
  end
end

local function complain(self, text, problem)
  if not text:find("\n%s*%S") then -- the place goes without saying
    problem = problem:gsub("^input " .. self.count .. ":%d+: ", "")
  end
  io.stdout:flush()
  local after_echo = problem:find("^[^\n]*interrupted!") and terminal.is_attached(io.stderr) and "\n" or ""
  io.stderr:write(after_echo, terminal.paint("red", "error: ", io.stderr), problem, "\n")
  self.failed = true
end

local function execute(fn)
  local ok, problem = executable.attempt(function()
    print_values(fn())
  end, function(problem)
    return (report(problem, fn))
  end)
  io.stdout:flush()
  if not ok then
    unmark_failed_modules()
    return tostring(problem)
  end
end

-- Runs the entry that `line` ends, if it ends one. Returns false if that fails.
local function take(self, line, is_last)
  local text = self.unfinished and self.unfinished .. "\n" .. line or line
  local chunk_name = "=input " .. self.count + 1
  local code, problem = parse(text, chunk_name)
  self.unfinished = not code and not is_last and is_unfinished(problem) and text or nil
  if self.unfinished or not text:find("%S") then
    return true
  end
  self.count = self.count + 1
  self.source.remember(text)
  if code then
    local fn
    fn, problem = self.scope:compile(code, chunk_name)
    problem = problem or execute(fn)
  end
  if problem then
    complain(self, text, problem)
  end
  return not problem
end

local function continues_expression(line)
  return line:find("^%s*[:.+*/%%^<>~=]") or line:find("^%s*%- ") or line:find("^%s*and%s") or line:find("^%s*or%s")
end

-- Pasted lines run as if typed, up to the first error, except that one may carry on the expression of the last.
local function take_all(self, text)
  local lines = {}
  for line in text:gsub("\r?\n?$", "\n", 1):gmatch("(.-)\r?\n") do
    if lines[1] and (continues_expression(line) or line:find("^%s*$") or line:find("^%s*%-%-[^[]")) then
      lines[#lines] = lines[#lines] .. "\n" .. line
    else
      lines[#lines + 1] = line
    end
  end
  for _, line in ipairs(lines) do
    if not take(self, line) then
      return
    end
  end
end

---Runs until the input ends.
---@param version string
---@return boolean succeeded false if an entry from a pipe or a file failed
function repl.run(version)
  local scope, is_typed = new_scope(), terminal.is_attached(io.stdin)
  local source = input.open(function(line)
    return complete(scope, line)
  end)
  local self = { scope = scope, source = source, count = 0 }
  define_globals()
  if is_typed then
    print(version .. ". Try help().")
  end
  repeat
    local text = source.read(self.unfinished and ">> " or "> ")
    if text then
      take_all(self, text)
    elseif is_typed then
      io.stdout:write("\n")
      text, self.unfinished = (text == false or self.unfinished) and "", nil
    elseif self.unfinished then
      local rest = self.unfinished
      self.unfinished = nil
      take(self, rest, true)
    end
  until not text
  return is_typed or not self.failed
end

return repl
