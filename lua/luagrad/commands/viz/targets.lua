-- Where the page and the trace go. A bad path is refused before the script has run for an hour.

local context = require("luagrad.context")
local drafts = require("luagrad.files.drafts")
local errors = require("luagrad.errors")
local paths = require("luagrad.files.paths")

local targets = {}

local function is_page(path)
  local file = io.open(path, "rb")
  if not file then
    return false
  end
  local start = file:read(1000) or ""
  file:close()
  return start:find("<title>luagrad viz</title>", 1, true) ~= nil
end

-- The user has not named this file, so it may be one of their own.
local function default_page(script)
  local path = (script == "-" and "stdin" or script:match("[^/]*$"):gsub("%.lua$", "")) .. ".html"
  if paths.kind(path) == "file" and not is_page(path) then
    errors.raise("%s is there already, and is not an earlier page: say where the page goes with --output", path)
  end
  return path
end

local function check_writable(path)
  local give_up = {}
  local _, problem = pcall(drafts.write, path, function()
    error(give_up)
  end)
  if problem ~= give_up then
    error(problem, 0)
  end
end

-- One spelling for each file, which keeps its meaning if the script changes folder.
local function absolute(path)
  if paths.kind(path) then
    return paths.resolve(path)
  end
  return paths.resolve(paths.beside(path, ".")):gsub("/?$", "/", 1) .. path:match("[^/]*$")
end

local function checked(path, script)
  check_writable(path)
  if paths.kind(script) == "file" and absolute(path) == absolute(script) then
    errors.raise("%s is the script itself", path)
  end
  return absolute(path)
end

---@param script string
---@param values { output: string?, trace: string? } the command's flags
---@return { page: string, trace: string? }
function targets.choose(script, values)
  local page = checked(values.output or default_page(script), script)
  local trace = values.trace and checked(values.trace, script)
  if trace == page then
    errors.raise("the page and the trace need a file each")
  end
  return { page = page, trace = trace }
end

---Puts the rank's number in a file's name, if there are several.
---@param path string
---@return string
function targets.for_this_rank(path)
  if context.state.ranks < 2 then
    return path
  end
  local stem, extension = path:match("^(.*[^/])(%.[^./]*)$")
  return ("%s.%d%s"):format(stem or path, context.state.rank + 1, extension or "")
end

return targets
