-- JSON, through jansson. An array is a list, an object is a table that `is_object` knows, and null is `json.null`.

local errors = require("luagrad.errors")
local ffi = require("ffi")
local heap = require("luagrad.heap")
local lists = require("luagrad.lists")
local optional = require("luagrad.optional")
local scalars = require("luagrad.files.scalars")
local sources = require("luagrad.files.sources")

local json = {}

local jansson = optional.library({
  files = { "libjansson.so.4" },
  package = "libjansson4",
  declarations = [[
    void *json_loadb(const char *, size_t, size_t, void *);
    size_t json_dumpb(const void *, char *, size_t, size_t);
    void json_delete(void *);
    void *json_object_iter(void *);
    void *json_object_iter_next(void *, void *);
    const char *json_object_iter_key(void *);
    void *json_object_iter_value(void *);
    size_t json_array_size(const void *);
    void *json_array_get(const void *, size_t);
    const char *json_string_value(const void *);
    size_t json_string_length(const void *);
    double json_number_value(const void *);
    void *json_stringn(const char *, size_t);
  ]],
})

local Problem = ffi.typeof("struct { int line, column, position; char source[80], text[160]; }")
local Kind = ffi.typeof("const int *") -- the first member of each of jansson's values
local OBJECT, ARRAY, STRING, INTEGER, REAL, TRUE, FALSE = 0, 1, 2, 3, 4, 5, 6
local REJECT_DUPLICATES, DECODE_ANY, INTEGERS_AS_REALS, ALLOW_NUL, ENCODE_ANY = 0x1, 0x4, 0x8, 0x10, 0x200
local MOST_DEPTH, MOST_PARTS, LEAST_LARGE = 64, 2 ^ 22, 2 ^ 19
local TOO_DEEP = ("it is nested more than %d deep, which is the limit"):format(MOST_DEPTH)
local QUOTE, BACKSLASH, COMMA, BRACKET, BRACE = ('"\\,[{'):byte(1, -1)

local Object = {}

json.null = newproxy(false)

---@return boolean
function json.is_object(value)
  return getmetatable(value) == Object
end

---@return boolean
function json.is_array(value)
  return type(value) == "table" and not getmetatable(value)
end

local to_lua

local function to_table(value, depth)
  local object, place = setmetatable({}, Object), jansson.json_object_iter(value)
  while place ~= nil do
    object[ffi.string(jansson.json_object_iter_key(place))] = to_lua(jansson.json_object_iter_value(place), depth)
    place = jansson.json_object_iter_next(value, place)
  end
  return object
end

local function to_list(value, depth)
  local list = {}
  for i = 1, tonumber(jansson.json_array_size(value)) do
    list[i] = to_lua(jansson.json_array_get(value, i - 1), depth)
  end
  return list
end

function to_lua(value, depth)
  local kind = ffi.cast(Kind, value)[0]
  if kind == OBJECT or kind == ARRAY then
    if depth == MOST_DEPTH then
      error(TOO_DEEP, 0)
    end
    return (kind == OBJECT and to_table or to_list)(value, depth + 1)
  elseif kind == STRING then
    return ffi.string(jansson.json_string_value(value), jansson.json_string_length(value))
  elseif kind == INTEGER or kind == REAL then
    return jansson.json_number_value(value)
  end
  return kind == TRUE or kind ~= FALSE and json.null
end

---Says so if the text has too many commas, arrays and objects, each of which takes up to some 300 bytes to decode.
---@param text string
---@param most? integer
---@return string? problem
function json.excess(text, most)
  most = most or MOST_PARTS
  local parts, is_quoted, is_escaped = 0, false, false
  for i = 1, #text > most and #text or 0 do
    local byte = text:byte(i)
    if is_quoted then
      is_quoted, is_escaped = is_escaped or byte ~= QUOTE, not is_escaped and byte == BACKSLASH
    else
      is_quoted, parts = byte == QUOTE, parts + ((byte == COMMA or byte == BRACKET or byte == BRACE) and 1 or 0)
    end
  end
  return parts > most and ("has %d commas, arrays and objects, and the limit is %d"):format(parts, most) or nil
end

---@param text string
---@return any value nil if the text is not JSON
---@return string? problem
function json.decode(text)
  local problem = Problem() --[[@as any]]
  local root = jansson.json_loadb(text, #text, REJECT_DUPLICATES + DECODE_ANY + INTEGERS_AS_REALS + ALLOW_NUL, problem)
  if root == nil then
    return nil, ("%s at byte %d"):format(sources.escape(ffi.string(problem.text)), problem.position)
  end
  local ok, value = pcall(to_lua, root, 0)
  jansson.json_delete(root)
  if #text >= LEAST_LARGE then
    heap.trim() -- the freed tree is some six times the text's size
  end
  if not ok and value ~= TOO_DEEP then
    error(value, 0) -- such as Ctrl-C, which is no fault of the text
  elseif not ok then
    return nil, TOO_DEEP
  end
  return value
end

---A string as JSON has it.
---@param text string
---@return string
function json.quote(text)
  local value = jansson.json_stringn(text, #text)
  if value == nil then
    errors.raise("%s is not valid UTF-8", sources.quote(text))
  end
  local room = 6 * #text + 2 -- an escape takes at most six bytes
  local buffer = ffi.new("char[?]", room)
  local size = jansson.json_dumpb(value, buffer, room, ENCODE_ANY)
  jansson.json_delete(value)
  return ffi.string(buffer, size)
end

---An object, in the order of its keys, whose values are JSON already.
---@param members table<string, string>
---@return string
function json.object(members)
  local parts = lists.map(lists.sorted_keys(members), function(key)
    if key:find("%z") then
      errors.raise("the key %s has a zero byte", sources.quote(key))
    end
    return json.quote(key) .. ":" .. members[key]
  end)
  return "{" .. table.concat(parts, ",") .. "}"
end

---Marks a table as an object, which an empty one needs.
---@param members table<string, any>
---@return table
function json.as_object(members)
  return setmetatable(members, Object)
end

local function number_text(number)
  if number ~= number or math.abs(number) == math.huge then
    errors.raise("JSON has no %s", tostring(number))
  end
  return scalars.to_text(number)
end

---The text of a value, on one line. A list is an array, as is an empty table that is not marked.
---@param value any
---@return string
function json.encode(value)
  if type(value) == "string" then
    return json.quote(value)
  elseif type(value) == "number" then
    return number_text(value)
  elseif type(value) == "boolean" or value == json.null then
    return value == json.null and "null" or tostring(value)
  elseif type(value) ~= "table" then
    errors.raise("JSON has no %s", type(value))
  end
  local members, is_object = {}, json.is_object(value) or next(value) ~= nil and value[1] == nil
  for key, member in pairs(value) do
    if type(key) ~= (is_object and "string" or "number") then
      errors.raise("JSON has no table that is neither a list nor keyed by strings")
    end
    members[key] = json.encode(member)
  end
  return is_object and json.object(members) or "[" .. table.concat(members, ",", 1, table.maxn(members)) .. "]"
end
jit.off(json.encode) -- for its loop over `pairs`: see "Compiled Lua" in docs/architecture.md

return json
