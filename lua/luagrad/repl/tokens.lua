-- Splits Lua code that compiles into tokens, finely enough to tell where its statements end.

local lists = require("luagrad.lists")

local tokens = {}

-- stylua: ignore
tokens.KEYWORDS = lists.set({
  "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local", "nil", "not", "or",
  "repeat", "return", "then", "true", "until", "while",
})

tokens.NAME = "[%a_\128-\255][%w_\128-\255]*"

---@return boolean
function tokens.is_name(text)
  return type(text) == "string" and text:find("^" .. tokens.NAME .. "$") ~= nil and not tokens.KEYWORDS[text]
end

local function end_of_long_bracket(code, first)
  local level = code:match("^%[(=*)%[", first)
  return level and select(2, code:find("]" .. level .. "]", first, true))
end

local function end_of_quotes(code, first)
  local stops, last = "[\\" .. code:sub(first, first) .. "]", first - 1
  repeat
    last = code:find(stops, last + 2)
  until code:sub(last, last) ~= "\\"
  return last
end

-- The last position of the token that starts at `first`, and its kind.
local function read(code, first)
  if code:find("^%-%-", first) then
    return end_of_long_bracket(code, first + 2) or code:match("^[^\r\n]*()", first) - 1, "comment"
  elseif code:find("^[\"']", first) then
    return end_of_quotes(code, first), "value"
  elseif code:find("^%[=*%[", first) then
    return end_of_long_bracket(code, first), "value"
  end
  local after_value = code:match("^%.?%d[%w.]*()", first) or code:match("^%.%.%.()", first)
  local after_word = code:match("^" .. tokens.NAME .. "()", first)
  local after = after_value or after_word or code:match("^::()", first) or code:match("^%.%.()", first) or first + 1
  return after - 1, after_value and "value" or after_word and "word" or "symbol"
end

---@param code string
---@return { text: string, kind: "word"|"value"|"symbol", first: integer, last: integer }[]
function tokens.split(code)
  local list, first = {}, code:find("%S")
  while first do
    local last, kind = read(code, first)
    list[#list + 1] = kind ~= "comment" and { text = code:sub(first, last), kind = kind, first = first, last = last }
      or nil
    first = code:find("%S", last + 1)
  end
  return list
end

return tokens
