-- `help`: the doc comment of a function, a class or a namespace, given as a value or by name.

local Tensor = require("luagrad.tensor")
local core = require("luagrad.core")
local doc_comments = require("luagrad.doc_comments")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local terminal = require("luagrad.terminal")

local paint = terminal.paint

local MOST_COLUMNS = 100
local WELL_KNOWN = lists.set({ "luagrad.Tensor", "luagrad.Module" })

local INTRODUCTION = [[
lg, nn and optim are loaded. An expression prints its value, which is then `_`.

  help(lg.conv2d), help("conv2d")   what a function does, with an example
  help(nn), help("pool")            the names in a namespace, or that match
  Tab                               completes names, fields and methods
  Up, Down, Ctrl-R                  recall and search earlier entries
  Ctrl-C                            stops what is running and keeps every variable
  Ctrl-D                            leaves]]

local entries, types

local function read_library()
  local sources = require("luagrad.executable").sources()
  return doc_comments.read(lists.sorted_keys(sources), sources)
end

-- Finding

local function value_named(name)
  local value = { lg = lg, nn = lg.nn, optim = lg.optim, Tensor = Tensor }
  for key in name:gmatch("[^.:]+") do
    value = type(value) == "table" and value[key] or nil
  end
  return value
end

local function entries_where(test)
  local found = {}
  for _, entry in ipairs(entries) do
    found[#found + 1] = test(entry.name) and entry or nil
  end
  return found
end

local function or_nil(list)
  return list[1] and list
end

local function by_name(text)
  local spelled = text:gsub("^lg%.(nn%.)", "%1"):gsub("^lg%.(optim%.)", "%1")
  return or_nil(entries_where(function(name)
    return name == spelled or name:gsub("^Tensor:", "lg.") == spelled or name:match("[%w_]+$") == spelled
  end))
end

local function by_part_of_name(text)
  return entries_where(function(name)
    return name:lower():find(text:lower(), 1, true)
  end)
end

-- A method of an object, such as `opt.step`, is known by its name alone, and a module by its class.
local function by_value(value)
  local metatable = type(value) == "table" and getmetatable(value)
  local class_name = type(metatable) == "table" and metatable.module_name
  local own_name = type(value) == "function" and errors.name_of(value) or class_name
  return or_nil(entries_where(function(name)
    return rawequal(value_named(name), value)
  end)) or own_name and by_name(own_name)
end

-- An object belongs to each class whose methods it has all of.
local function by_owner(value)
  local owner, fits = core.is_tensor(value) and Tensor or value, {}
  for _, entry in ipairs(type(owner) == "table" and entries or {}) do
    local class, method = entry.name:match("^(.*):(.*)")
    if class then
      fits[class] = fits[class] ~= false and type(owner[method]) == "function"
    end
  end
  return entries_where(function(name)
    local prefix = name:match("^(.*)[.:]")
    return fits[prefix] or rawequal(value_named(prefix), owner)
  end)
end

-- Showing

local function wrap(text, first_indent, indent)
  local width, lines = math.min(terminal.size() - 1, MOST_COLUMNS), {}
  for word in text:gmatch("%S+") do
    if lines[1] and terminal.width(lines[#lines] .. word) < width then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = (lines[1] and indent or first_indent) .. word
    end
  end
  return (table.concat(lines, "\n"):gsub("luagrad%.(%u)", "%1"))
end

local function add_slot(lines, label, slot, indent, shown)
  local note = slot.note ~= "" and ": " .. slot.note or ""
  lines[#lines + 1] = wrap(("%s %s%s"):format(paint("cyan", label), slot.type, note), indent, indent .. "    ")
  local named = types[slot.type:match("luagrad%.[%w_]+")]
  while named and not (shown[named] or WELL_KNOWN[named.name]) do
    shown[named] = true
    if named.type then
      lines[#lines + 1] =
        wrap(named.name .. " is " .. named.type .. " " .. named.note, indent .. "  ", indent .. "    ")
    end
    for _, field in ipairs(named.fields) do
      add_slot(lines, field.name, field, indent .. "  ", shown)
    end
    named = types[named.parent]
  end
end

local function describe(entry)
  local names, slots, shown = {}, {}, {}
  for i, param in ipairs(entry.params) do
    names[i] = param.name
    add_slot(slots, param.name, param, "  ", shown)
  end
  for _, result in ipairs(entry.results) do
    add_slot(slots, "returns", result, "  ", shown)
  end
  local heading = paint("bold", ("%s(%s)"):format(entry.name, table.concat(names, ", ")))
  local paragraphs = { heading .. "\n" .. wrap(entry.summary, "  ", "  ") }
  paragraphs[2] = slots[1] and table.concat(slots, "\n")
  paragraphs[#paragraphs + 1] = paint("green", "  " .. entry.example:gsub("\n", "\n  "))
  return table.concat(paragraphs, "\n\n")
end

local function list_names(found)
  local names = lists.map(found, function(entry)
    return (entry.name:gsub("^Tensor:", "lg."))
  end)
  table.sort(names)
  return wrap(table.concat(names, ", "), "", "")
end

local function text_for(subject)
  local is_name = type(subject) == "string"
  local exact = (is_name and by_name or by_value)(subject)
  if exact then
    return table.concat(lists.map(exact, describe), "\n\n")
  end
  local related = (is_name and by_part_of_name or by_owner)(subject)
  return related[1] and list_names(related) or "There is no help for " .. require("luagrad.repl.show")(subject) .. "."
end

---@param ... any the subject, if any
return function(...)
  if select("#", ...) == 0 then
    print(INTRODUCTION)
  elseif type((...)) == "nil" then
    print('That is nil. To search, give part of a name: help("conv").')
  else
    if not entries then
      entries, types = read_library()
    end
    print(text_for((...)))
  end
end
