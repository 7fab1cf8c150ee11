-- Tab completion of names, fields and methods. It follows `a.b[1].c` by indexing alone, and makes no calls.

local lg = require("luagrad")
local lists = require("luagrad.lists")
local members = require("luagrad.repl.members")
local terminal = require("luagrad.terminal")
local tokens = require("luagrad.repl.tokens")

local WORD = "[%w_\128-\255]"

local function value_of(scope, path)
  local name, rest = path:match("^(" .. tokens.NAME .. ")(.*)")
  local value = name and scope:get(name)
  for key in (rest or ""):gmatch(WORD .. "+") do
    value = value[key:find("^%d+$") and tonumber(key) or key]
  end
  return value
end

-- What ends with `pattern`'s characters, found from the end so that a long line costs little.
local function tail(text, pattern)
  return text:reverse():match("^" .. pattern .. "*"):reverse()
end

local function names_after(scope, before)
  local owner, separator = before:match("^(.*[^.])([.:])$")
  if not owner then
    return lists.set(
      lists.join(lists.sorted_keys(_G), lists.sorted_keys(scope.readers), lists.sorted_keys(tokens.KEYWORDS))
    )
  elseif owner:find("%)[%[%d%]]*$") then -- the result of a call, which is most often a tensor
    return members(lg.zeros(0), separator == ":")
  end
  local path = tail(owner:gsub("%[(%d+)%]", ".%1"), "[%w_.\128-\255]"):gsub("^.*%.%.", "")
  local ok, value = pcall(value_of, scope, path)
  return ok and members(value, separator == ":") or {}
end

local function in_columns(names)
  local width = 0
  for _, name in ipairs(names) do
    width = math.max(width, terminal.width(name) + 2)
  end
  local height, lines = math.ceil(#names / math.max(1, math.floor(terminal.size() / width))), {}
  for i, name in ipairs(names) do
    local row = (i - 1) % height + 1
    lines[row] = (lines[row] or "") .. name .. (names[i + height] and (" "):rep(width - terminal.width(name)) or "")
  end
  return table.concat(lines, "\n")
end

---@param scope luagrad.Scope
---@param line string up to the cursor
---@return string? addition, string? choices to show when there is nothing to add
return function(scope, line)
  if tail(line, "[^\n]"):find("^%s*$") then
    return "  "
  end
  local start, found = tail(line, WORD), {}
  for _, name in ipairs(lists.sorted_keys(names_after(scope, line:sub(1, #line - #start)))) do
    local is_offered = tokens.KEYWORDS[name] or tokens.is_name(name) and (start ~= "" or not name:find("^_"))
    found[#found + 1] = is_offered and name:sub(1, #start) == start and name or nil
  end
  local shared = found[1] or ""
  while found[1] and (found[#found]:sub(1, #shared) ~= shared or found[1]:find("^[\128-\191]", #shared + 1)) do
    shared = shared:sub(1, -2)
  end
  if #shared > #start then
    return shared:sub(#start + 1)
  end
  return nil, found[2] and in_columns(found) or nil
end
