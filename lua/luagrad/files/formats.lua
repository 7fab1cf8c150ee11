-- Tells files of tensors apart by their first bytes, and reads them.

local errors = require("luagrad.errors")
local settings = require("luagrad.settings")
local sources = require("luagrad.files.sources")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local formats = {}

---@class luagrad.Entry a tensor that is described, and yet to be made
---@field name string
---@field shape integer[]
---@field type string as it is stored: a dtype, or a quantization
---@field bytes integer that its elements take so
---@field source? luagrad.Source where it lies whole and row-major, if the format says so
---@field offset? integer in that
---@field load fun(device: luagrad.Device): luagrad.Tensor

---@class luagrad.Contents
---@field format string
---@field entries luagrad.Entry[]
---@field metadata table<string, any>

---@class luagrad.Reading what a format's `read` is given besides the source
---@field max_inflated integer? the user's limit on the bytes that a compressed file may grow to
---@field metadata boolean? whether that is wanted
---@field open fun(path: string): luagrad.Source opens another file, which is closed along with this one
---@field close_later fun(thing: { close: function }): any gives it back, and closes it along with this file

-- Each has `recognizes(source)` and `read(source, reading)`, and is loaded only if those before it decline.
local MODULES = {
  "gguf", -- first, as one with 123 tensors has a brace where safetensors does
  "safetensors",
  "shards",
  "zipped",
  "npy",
  "pytorch",
}

---The module that reads the file, if there is one.
---@param source luagrad.Source
---@return table?
function formats.find(source)
  for _, name in ipairs(MODULES) do
    local format = require("luagrad.files." .. name)
    if format.recognizes(source) then
      return format
    end
  end
end

---@param source luagrad.Source
---@param reading luagrad.Reading
---@return luagrad.Contents
function formats.read(source, reading)
  local format = formats.find(source) or source:refuse("safetensors, GGUF, PyTorch, npy or npz")
  return format.read(source, reading)
end

---Returns `use(contents, source)`, and then closes the source and any that it led to.
---@generic T
---@param source luagrad.Source
---@param opts luagrad.LoadOptions
---@param use fun(contents: luagrad.Contents, source: luagrad.Source): T
---@return T
function formats.with_contents(source, opts, use)
  local opened = { source }
  local function close_later(thing)
    opened[#opened + 1] = thing
    return thing
  end
  local function open(path)
    return close_later(sources.open(path))
  end
  local ok, result = pcall(function()
    local reading =
      { max_inflated = opts.max_inflated, metadata = opts.metadata, open = open, close_later = close_later }
    return use(formats.read(source, reading), source)
  end)
  for _, each in ipairs(opened) do
    each:close()
  end
  if not ok then
    error(result, 0)
  end
  return result
end

---@param source luagrad.Source which it closes
---@param opts luagrad.LoadOptions
---@return table<string, luagrad.Tensor> tensors, table<string, any> metadata
function formats.load(source, opts)
  local device, tensors = opts.device or settings.default_device(), {}
  local metadata = formats.with_contents(source, opts, function(contents)
    for _, entry in ipairs(contents.entries) do
      if tensors[entry.name] then
        errors.raise("%s has two tensors named %s", source.name, sources.quote(entry.name))
      end
      tensors[entry.name] = entry.load(device)
    end
    return contents.metadata
  end)
  return tensors, metadata
end

return formats
