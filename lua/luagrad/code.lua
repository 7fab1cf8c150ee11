-- Writes out Lua functions from templates, for the few paths that are quick only without loops and without `...`.
-- Nothing that a user wrote goes into one.

local code = {}

-- Errors take generated code for part of this file, and so of the library.
local CHUNK_NAME = debug.getinfo(1, "S").source

---Repeats `pattern` for each number from `first` to `last`, which takes the place of `#`.
---@param pattern string
---@param separator? string a comma by default
---@return string
function code.each(pattern, first, last, separator)
  local items = {}
  for i = first, last do
    items[#items + 1] = pattern:gsub("#", i)
  end
  return table.concat(items, separator or ", ")
end

---Puts `words` in place of the template's words in capitals, and runs it with the arguments that follow.
---@param template string
---@param words table<string, string>
---@return any ...
function code.run(template, words, ...)
  return assert(loadstring((template:gsub("%f[%w_]%u[%u_]+", words)), CHUNK_NAME))(...)
end

return code
