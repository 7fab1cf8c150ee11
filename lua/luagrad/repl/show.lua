-- Shows any value as the REPL prints it: a table on one line if it fits, and only so much of a large one.

local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local members = require("luagrad.repl.members")
local shapes = require("luagrad.shapes")
local terminal = require("luagrad.terminal")
local tokens = require("luagrad.repl.tokens")

local paint = terminal.paint

local MOST_ITEMS, MOST_IN_ALL, MOST_DEPTH, MOST_BYTES, MOST_INLINE_ELEMENTS = 100, 1000, 5, 2000, 8
local ESCAPES = { ["\n"] = "\\n", ["\t"] = "\\t", ["\r"] = "\\r" }

local function escape(bytes)
  return ESCAPES[bytes] or bytes:gsub(".", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)
end

local function quote(text)
  local shown = terminal.printable(text:sub(1, MOST_BYTES):gsub('[\\"]', "\\%0"), escape)
  return paint("green", '"' .. shown .. '"')
    .. (#text > MOST_BYTES and paint("faint", ("... (%d bytes)"):format(#text)) or "")
end

-- Inside a table, a large tensor is described and not computed.
local function show_inner_tensor(t)
  if t:numel() <= MOST_INLINE_ELEMENTS then
    return (tostring(t):gsub("\n *", " "))
  end
  return paint("cyan", ("<tensor %s %s %s>"):format(t.dtype, shapes.format(t.shape), t.device))
end

local function show_function(fn)
  local name, info = errors.name_of(fn), debug.getinfo(fn, "S")
  local place = info.linedefined > 0 and ("at %s:%d"):format(info.short_src, info.linedefined) or "built in"
  return paint("cyan", ("<function %s>"):format(name or place))
end

local function has_own_text(value)
  local metatable = debug.getmetatable(value)
  return metatable and rawget(metatable, "__tostring")
end

-- Short items fill their lines, and the others take one each.
local function lay_out(items, width, is_list)
  local line = "{ " .. table.concat(items, ", ") .. " }"
  if not line:find("\n") and terminal.width(line) <= width then
    return #items > 0 and line or "{}"
  end
  local lines, fills = {}, is_list and not line:find("[\n{]", 2)
  for _, item in ipairs(items) do
    if fills and lines[1] and terminal.width(lines[#lines] .. item) + 4 <= width then
      lines[#lines] = lines[#lines] .. " " .. item .. ","
    else
      lines[#lines + 1] = item .. ","
    end
  end
  return "{\n  " .. table.concat(lines, "\n"):gsub("\n", "\n  ") .. "\n}"
end

-- The list part in order, and then the other keys sorted. The fields of an object that start with `_` are its own.
local function keys_of(source)
  local length, others, is_object = 0, {}, debug.getmetatable(source) ~= nil
  while type(rawget(source, length + 1)) ~= "nil" do
    length = length + 1
  end
  for key in next, source do
    local is_listed = type(key) == "number" and key >= 1 and key <= length and key % 1 == 0
    others[key] = not is_listed and not (is_object and type(key) == "string" and key:find("^_")) or nil
  end
  return length, lists.sorted_keys(others)
end

-- Of an object with nothing to show, such as an optimizer, the methods say the most.
local function show_object(object)
  local names = {}
  for _, name in ipairs(lists.sorted_keys(members(object, true))) do
    names[#names + 1] = tokens.is_name(name) and not name:find("^_") and ":" .. name or nil
  end
  return names[1] and paint("cyan", ("<object with %s>"):format(table.concat(names, " ")))
end

local show_at

local function show_table(source, depth, width, walk)
  if walk.open[source] or depth > MOST_DEPTH then
    return paint("faint", walk.open[source] and "<cycle>" or "{...}")
  end
  walk.open[source] = true
  local length, others = keys_of(source)
  local items, count = {}, length + #others
  while #items < math.min(count, MOST_ITEMS) and walk.budget > 0 do
    local key, label = #items + 1, ""
    if key > length then
      key = others[key - length]
      label = (tokens.is_name(key) and terminal.printable(key) or "[" .. show_at(key, math.huge, width, walk) .. "]")
        .. " = "
    end
    walk.budget = walk.budget - 1
    items[#items + 1] = label .. show_at(rawget(source, key), depth + 1, width - 2 - terminal.width(label), walk)
  end
  items[#items + 1] = #items < count and paint("faint", ("... %d more"):format(count - #items)) or nil
  walk.open[source] = nil
  return count == 0 and show_object(source) or lay_out(items, width, #others == 0)
end

function show_at(value, depth, width, walk)
  local kind = type(value)
  if kind == "string" then
    return quote(value)
  elseif kind == "number" or kind == "boolean" or kind == "nil" then
    return paint("yellow", tostring(value))
  elseif kind == "function" then
    return show_function(value)
  elseif kind == "table" and not has_own_text(value) then
    return show_table(value, depth, width, walk)
  end
  return depth > 1 and core.is_tensor(value) and show_inner_tensor(value) or tostring(value)
end

---The values, on one line unless any takes several.
---@param ... any
---@return string
return function(...)
  local values, texts = { ... }, {}
  for i = 1, select("#", ...) do
    texts[i] = show_at(values[i], 1, terminal.size() - 1, { open = {}, budget = MOST_IN_ALL })
  end
  return table.concat(texts, table.concat(texts):find("\n") and "\n" or "\t")
end
