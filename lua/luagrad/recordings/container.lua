-- The file of a saved recording: safetensors, with a manifest among its metadata, and the plans and the code as tensors
-- of bytes. Nothing here runs that code. docs/recording-format.md defines it all.

local bit = require("bit")
local context = require("luagrad.context")
local core = require("luagrad.core")
local ffi = require("ffi")
local json = require("luagrad.files.json")
local safetensors = require("luagrad.files.safetensors")
local saving = require("luagrad.files.saving")
local sources = require("luagrad.files.sources")

jit.off(true, true) -- for its loops over `pairs`: see "Compiled Lua" in docs/architecture.md

local container = {}

local VERSION, MOST_PART_BYTES = 1, 2 ^ 30
local VERSION_KEY, MANIFEST_KEY, CHECKSUM_KEY = "luagrad_recording_version", "luagrad_recording", "luagrad_checksum"

---Every tensor of the file that the user has not named starts so.
container.PREFIX = "luagrad."

---@class luagrad.Manifest
---@field device string a back end
---@field targets string[] of the builds, the least demanding first
---@field recordings luagrad.SavedCall[]
---@field tensors luagrad.StoredTensor[]
---@field names table<string, integer> places among those, from 0

---@class luagrad.Saved a file's contents, but for its tensors
---@field manifest luagrad.Manifest
---@field parts table<string, string> the plans, lists of kernels and code, by their names in the file

-- A string is a Lua type, "?" marks a field that may be absent, and a table of one item stands for a list of such.
local MANIFEST = {
  device = "string",
  targets = { "string" },
  names = "table",
  tensors = { { key = "?string", view = "?table", keeps_grad = "?boolean", grad = "?number" } },
  recordings = {
    {
      variables = { { name = "?string", min = "?number", max = "?number" } },
      conditions = { { left = "string", symbol = "string", right = "string", outcome = "boolean" } },
      numbers = { "string" },
      arguments = { "table" },
      results = { "table" },
    },
  },
}

---Whether a value from JSON is laid out as the schema says.
---@return boolean
function container.conforms(value, schema)
  if type(schema) == "string" then
    return type(value) == schema:match("%a+") or value == nil and schema:find("?", 1, true) ~= nil
  elseif not (schema[1] and json.is_array or json.is_object)(value) then
    return false
  end
  for key in pairs(schema[1] and value or schema) do
    if not container.conforms(value[key], schema[1] or schema[key]) then
      return false
    end
  end
  return true
end

-- What a later release has added would be out of date once the function is saved again.
local function drop_unknown_fields(value, schema)
  for key, item in pairs(value) do
    local inner = schema[1] or schema[key]
    if not inner then
      value[key] = nil
    elseif type(inner) == "table" then
      drop_unknown_fields(item, inner)
    end
  end
end

---@param kind "plan"|"kernels"|"code"
---@param position integer of its recording or its build
---@return string
function container.part_name(kind, position)
  return ("%s%s.%d"):format(container.PREFIX, kind, position - 1)
end

local function part_names(manifest)
  local names = {}
  for i = 1, #manifest.recordings do
    table.insert(names, container.part_name("plan", i))
  end
  for i = 1, #manifest.targets do
    table.insert(names, container.part_name("kernels", i))
    table.insert(names, container.part_name("code", i))
  end
  return names
end

local function checksum(text, saved)
  local sum = ffi.new("uint64_t[2]")
  context.C.lg_checksum(text, #text, sum)
  for _, name in ipairs(part_names(saved.manifest)) do
    context.C.lg_checksum(saved.parts[name], #saved.parts[name], sum)
  end
  return bit.tohex(sum[1]) .. bit.tohex(sum[0])
end

---@param path string
---@param saved luagrad.Saved
---@param weights table<string, luagrad.Tensor> by their keys
function container.write(path, saved, weights)
  local text, tensors = json.encode(saved.manifest), {}
  for key, t in pairs(weights) do
    tensors[key] = t
  end
  for name, bytes in pairs(saved.parts) do
    tensors[name] = core.from_host(bytes, { #bytes }, "uint8", "cpu")
  end
  saving.write(
    path,
    tensors,
    { [VERSION_KEY] = VERSION, [MANIFEST_KEY] = text, [CHECKSUM_KEY] = checksum(text, saved) }
  )
end

---@param contents luagrad.Contents
---@return boolean
function container.is_recording(contents)
  return contents.format == "safetensors" and contents.metadata[VERSION_KEY] ~= nil
end

local function check_version(source, text)
  local version = tonumber(text:match("^[1-9]%d*$") or "")
  if not version then
    source:corrupt("its format version is %s", sources.quote(text))
  elseif version > VERSION then
    source:fail("has format version %s, and this luagrad reads up to %d: upgrade it", version, VERSION)
  end
  return version
end

local function read_manifest(source, text)
  local manifest = not json.excess(text) and json.decode(text)
  if not container.conforms(manifest, MANIFEST) or #manifest.targets == 0 or #manifest.recordings == 0 then
    source:corrupt("its manifest is not laid out as the format says")
  end
  drop_unknown_fields(manifest, MANIFEST)
  return manifest
end

local function read_part(source, entry, name)
  if not entry or entry.type ~= "uint8" or entry.bytes > MOST_PART_BYTES then
    source:corrupt("it lacks the bytes of %s", name)
  end
  return source:read(entry.offset, entry.bytes, name)
end

---Fails unless the manifest, the plans and the code are intact. It reads no weight.
---@param source luagrad.Source
---@param contents? luagrad.Contents if they have been read
---@return luagrad.Saved
---@return table<string, luagrad.Entry> entries by key
---@return integer version
function container.read(source, contents)
  contents = contents
    or safetensors.recognizes(source) and safetensors.read(source)
    or source:refuse("a saved recording")
  if not container.is_recording(contents) then
    source:fail("holds tensors, but no saved recording: read it with lg.load")
  end
  local metadata, entries = contents.metadata, {}
  local version, text = check_version(source, metadata[VERSION_KEY]), metadata[MANIFEST_KEY] or ""
  local saved = { manifest = read_manifest(source, text), parts = {} }
  for _, entry in ipairs(contents.entries) do
    entries[entry.name] = entry
  end
  for _, name in ipairs(part_names(saved.manifest)) do
    saved.parts[name] = read_part(source, entries[name], name)
  end
  if checksum(text, saved) ~= metadata[CHECKSUM_KEY] then
    source:corrupt("its manifest, plans and code do not match their checksum")
  end
  return saved, entries, version
end

return container
