-- `luagrad cache`: lists or clears the kernel cache, or packs a program's kernels for machines with no compiler.

local context = require("luagrad.context")
local ffi = require("ffi")
local native = require("luagrad.native")
local packs = require("luagrad.packs")

require("luagrad.settings")

local USAGE = [[
usage: luagrad cache list [PACK]                             what the cache, or a pack, holds
       luagrad cache clear                                   removes the cached kernels and search results
       luagrad cache pack [--levels LEVELS] PACK COMMAND...  runs COMMAND, and packs the kernels that it uses
LEVELS is a list such as v1,v3, from x86-64-v1 to x86-64-v4. The default is all four.
]]

local function refuse(problem)
  io.stderr:write("luagrad cache: ", problem, "\n")
  return 1
end

local function misused()
  io.stderr:write(USAGE)
  return 2
end

local function count(number, one, many)
  return ("%d %s"):format(number, number == 1 and one or many)
end

local function size(bytes)
  return bytes < 2 ^ 20 and ("%.0f KB"):format(bytes / 2 ^ 10) or ("%.1f MB"):format(bytes / 2 ^ 20)
end

local function survey(clear)
  local summary = ffi.new("lg_cache_summary") --[[@as any]]
  local done, problem = packs.try("lg_cache_survey", summary, clear)
  if not done then
    return refuse(problem)
  end
  local held = count(summary.kernels, "kernel", "kernels") .. " in " .. count(summary.binaries, "binary", "binaries")
  if summary.winners > 0 then
    held = held .. ", " .. count(summary.winners, "search result", "search results")
  end
  print(("%s: %s%s, %s"):format(ffi.string(summary.folder), clear and "removed " or "", held, size(summary.bytes)))
  return 0
end

local function describe(section)
  if section.level == nil then
    return "a damaged section"
  end
  local note = section.runs_here and "" or ", not for this processor"
  local kernels = count(section.kernels, "kernel", "kernels")
  return ("%s: %s, %s%s"):format(ffi.string(section.level), kernels, size(section.bytes), note)
end

local function list_pack(path)
  local contents, problem = packs.read(path)
  if not contents then
    return refuse(problem)
  end
  local section = ffi.new("lg_pack_section") --[[@as any]]
  local code = 0
  for index = 0, math.huge do
    local status, cause = packs.try("lg_pack_describe", contents, #contents, index, section)
    if status ~= context.C.LG_OK then
      return status and code or refuse(path .. ": " .. cause)
    end
    print(describe(section))
    code = section.level == nil and 1 or code
  end
end

local function exists(path)
  return os.rename(path, path) ~= nil
end

-- Found out now, and not after someone has played through the whole game. With PACK forgotten, it is a program.
local function why_not_write(path)
  if exists(path) and not packs.read(path) then
    return path .. " is not a pack of kernels, so it will not be replaced"
  end
  local is_new = not exists(path)
  local file, problem = io.open(path, "ab")
  if not file then
    return "cannot write " .. problem
  end
  file:close()
  if is_new then
    os.remove(path)
  end
end

local function strings(list)
  local array = ffi.new("const char *[?]", #list + 1)
  for i, text in ipairs(list) do
    array[i - 1] = text
  end
  return array
end

-- Options may come before or after PACK. Whatever follows them is the command's own.
local function parse_pack(words)
  local path, levels = nil, {}
  while words[1] and (not path or words[1]:find("^%-")) do
    local word = table.remove(words, 1)
    local names = word == "--levels" and table.remove(words, 1) or word:match("^%-%-levels=(.*)")
    if names then
      for name in (names .. ","):gmatch("(.-),") do
        levels[#levels + 1] = name
      end
    elseif word == "--" then
      break
    elseif word:find("^%-") then
      return nil
    else
      path = word
    end
  end
  return words[1] and path, levels
end

local function pack(words)
  local path, levels = parse_pack(words)
  if not path then
    return misused()
  end
  local made, problem = nil, why_not_write(path)
  if not problem then
    made, problem = packs.try("lg_pack_make", path, strings(levels), strings(words))
    native.keep_alive({ levels, words })
  end
  return made and list_pack(path) or refuse(problem)
end

---@param words string[]
---@return integer? exit_code
return function(words)
  local action = table.remove(words, 1) or "list"
  if action == "list" and #words <= 1 then
    return words[1] and list_pack(words[1]) or survey(false)
  elseif action == "clear" and #words == 0 then
    return survey(true)
  elseif action == "pack" then
    return pack(words)
  elseif action == "-h" or action == "--help" then
    io.write(USAGE)
    return 0
  end
  return misused()
end
