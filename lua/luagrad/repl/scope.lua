-- Makes `local` last from one entry to the next. They stay true locals rather than become globals, because they must
-- act as in a file: a closure keeps the variable that it saw, and `lg.jit` notices when an upvalue changes.
--
-- After each outermost `local` statement, an entry hands over a closure for each name, whose one upvalue is that
-- variable. A later entry is compiled with upvalues of the same names, which are then joined to those.

local lists = require("luagrad.lists")
local tokens = require("luagrad.repl.tokens")

---@class luagrad.Scope
---@field readers table<string, fun(): any> for each local
local Scope = {}
Scope.__index = Scope

local KEEP = "luagrad_keep_local"
local OPENS = lists.set({ "(", "[", "{", "do", "function", "if", "repeat" })
local CLOSES = lists.set({ ")", "]", "}", "end", "until" })
local AWAITS_MORE = lists.set({ "local", "function", "and", "or", "not" })

-- Only between two statements can a word follow a whole expression.
local function ends_statement(token, following)
  if not following or following.text == ";" or following.text == "::" then
    return true
  end
  local is_whole = token.kind ~= "symbol" and not AWAITS_MORE[token.text] or CLOSES[token.text]
  return is_whole and following.kind == "word" and following.text ~= "and" and following.text ~= "or"
end

-- The code that keeps what the `local` at `position` declares. It assigns to each variable, since compiled code takes
-- one that its own chunk never assigns for a constant.
local function keeping(list, position)
  local calls = {}
  position = position + (list[position + 1].text == "function" and 1 or 0)
  repeat
    local name = list[position + 1].text
    calls[#calls + 1] = (" %s(%q, function() %s = %s return %s end)"):format(KEEP, name, name, name, name)
    position = position + 2
  until not list[position] or list[position].text ~= ","
  return table.concat(calls)
end

local function with_keeping(code, list)
  local parts, copied, depth, pending = {}, 0, 0, nil
  for i, token in ipairs(list) do
    depth = depth + (OPENS[token.text] and 1 or CLOSES[token.text] and -1 or 0)
    pending = depth == 0 and token.text == "local" and keeping(list, i) or pending
    if pending and depth == 0 and ends_statement(token, list[i + 1]) then
      parts[#parts + 1] = code:sub(copied + 1, token.last) .. pending .. " "
      copied, pending = token.last, nil
    end
  end
  return table.concat(parts) .. code:sub(copied + 1)
end

---Turns code that compiles by itself into a function that shares the locals.
---@param code string
---@param chunk_name string
---@return function?, string? problem
function Scope:compile(code, chunk_name)
  local list, used = tokens.split(code), {}
  for _, token in ipairs(list) do
    used[token.text] = self.readers[token.text]
  end
  local names = table.concat(lists.join({ KEEP }, lists.sorted_keys(used)), ", ")
  local source = ("local %s = ... return function(...) %s\nend"):format(names, with_keeping(code, list))
  local make, problem = loadstring(source, chunk_name)
  if not make then
    return nil, problem
  end
  local fn = make(function(name, reader)
    self.readers[name] = reader
  end)
  for number = 1, debug.getinfo(fn, "u").nups do
    local reader = used[debug.getupvalue(fn, number)]
    if reader then
      debug.upvaluejoin(fn, number, reader, 1)
    end
  end
  return fn
end

---The value of a local, or else of a global.
---@param name string
function Scope:get(name)
  if self.readers[name] then
    return self.readers[name]()
  end
  return rawget(_G, name)
end

---@return luagrad.Scope
return function()
  return setmetatable({ readers = {} }, Scope)
end
