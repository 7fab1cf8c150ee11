-- Outside a recording a size is just its number. So once a program has a variable, each public function gets numbers
-- for the sizes among its arguments, and in any short table of them, such as a shape or options.

local lists = require("luagrad.lists")
local sizes = require("luagrad.sizes")

local arguments = {}

local MOST_ITEMS, DEEPEST = 64, 3

-- These note their sizes, or pass them on to a function of the user's.
local KEEP_SIZES = {
  narrow = true,
  index = true,
  bind = true,
  background = true,
  compile = true,
  export = true,
  no_grad = true,
  checkpoint = true,
}

local settled

-- A table is copied only if it holds a size.
local function settled_table(source, depth)
  local changes, count = nil, 0
  for key, item in next, source do
    local new = settled(item, depth + 1)
    if type(item) ~= "number" and not rawequal(new, item) then
      changes = changes or {}
      changes[key] = new
    end
    count = count + 1
    if count > MOST_ITEMS then
      return source
    end
  end
  if not changes then
    return source
  end
  for key, item in next, source do
    changes[key] = changes[key] or item
  end
  return changes
end
jit.off(settled_table) -- for its loops over `next`: see "Compiled Lua" in docs/architecture.md

function settled(value, depth)
  if sizes.is_size(value) then
    return sizes.changing(value) and value or sizes.present(value)
  elseif lists.is_plain(value) and depth <= DEEPEST then
    return settled_table(value, depth)
  end
  return value
end

local function all_settled(list, count)
  for i = 1, count do
    list[i] = settled(list[i], 1)
  end
  return unpack(list, 1, count)
end

---@param name string of the function
---@return any ...
function arguments.settle(name, ...)
  local count, first, second = select("#", ...), ...
  if KEEP_SIZES[name] then
    return ...
  elseif count == 1 then
    return settled(first, 1)
  elseif count == 2 then
    return settled(first, 1), settled(second, 1)
  end
  return all_settled({ ... }, count)
end

return arguments
