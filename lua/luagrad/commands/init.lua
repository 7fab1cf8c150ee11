-- The subcommands of the executable. `luagrad NAME args` runs the module `luagrad.commands.NAME`, which is a function
-- from the list of arguments to an exit code. The first sentence of its file describes it in `luagrad -h`.

local commands = {}

local PREFIX = "luagrad.commands."

local function is_file(path)
  local file = io.open(path)
  if not file then
    return false
  end
  local _, problem = file:read(0) -- a folder opens, but cannot be read
  file:close()
  return not problem
end

---Whether `word` means a command. A script of that name comes first.
---@param word string
---@return boolean
function commands.has(word)
  return package.preload[PREFIX .. word] ~= nil and not is_file(word)
end

---@param name string
---@param ... string
---@return integer? exit_code
function commands.run(name, ...)
  return require(PREFIX .. name)({ ... })
end

local function summary(source)
  local comment = source:match("^%-%- (.-)\n[^-]") or ""
  comment = comment:gsub("\n%-%- ?", " "):gsub("^`luagrad [^`]*`:? *", "")
  return (comment:gsub("%. .*", ""):gsub("%.$", ""):gsub("^%u", string.lower))
end

---Prints a line for each command.
function commands.list()
  local lines = {}
  for path, source in pairs(require("luagrad.executable").sources()) do
    local name = path:match("^luagrad/commands/([%w_]+)%.lua$") or path:match("^luagrad/commands/([%w_]+)/init%.lua$")
    lines[#lines + 1] = name and name ~= "init" and ("  %-11s %s\n"):format(name, summary(source)) or nil
  end
  table.sort(lines)
  io.write(#lines > 0 and "commands:\n" or "", table.concat(lines))
end

return commands
