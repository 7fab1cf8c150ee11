-- A kernel that is given as source. The user writes a function's body, and this declares the names that it uses.

local Nodes = require("luagrad.kernel.nodes")
local buffers = require("luagrad.kernel.buffers")
local check = require("luagrad.check")
local devices = require("luagrad.devices")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local options = require("luagrad.options")
local sizes = require("luagrad.sizes")

local source = {}

local LANGUAGES = { cpu = "c", cl = "cl", cuda = "cuda" }
local POSITIONS = { cl = "get_global_id(0)", cuda = "(i64)blockIdx.x * %d + threadIdx.x" }

local text = check.that("text", function(value)
  return type(value) == "string" and not value:find("%z")
end)
local parts_of = options.define({ header = { text, "" }, body = { text } })

local function code(value, what)
  local parts = parts_of(type(value) == "table" and value or { body = text(value, what) })
  return { header = parts.header, body = text(parts.body, "the body") }
end

local source_options = options.define({
  c = { code },
  cl = { code },
  cuda = { code },
  threads = { check.whole_in(1, 1024), 64 },
})

-- An int is a constant, so that it can size an array.
local NUMBERS = {
  int = { check = check.whole_in(-2 ^ 31, 2 ^ 31 - 1), declaration = "enum { %s = %d };" },
  long = { check = check.whole_in(-2 ^ 53, 2 ^ 53), declaration = "const i64 %s = %d;" },
  float = { check = check.finite, declaration = "const f32 %s = %af;" },
  double = { check = check.finite, declaration = "const f64 %s = %a;" },
}

-- Generated code numbers its own names.
local function check_name(name)
  if type(name) ~= "string" or not name:find("^[%a_][%w_]*$") then
    errors.raise("%s cannot be a name in C", check.show(name))
  elseif name == "i" or name:find("^[bmo]%d+$") then
    errors.raise('the name "%s" is taken: choose another', name)
  end
end

-- Lua cannot tell 2.0 from 2, and in C the difference decides what `1 / n` is. So a number's key has its type.
local function checked_name(trace, key, value)
  local c_type, name = tostring(key):match("^([%w_ ]+) (.*)$")
  check_name(name or key)
  if c_type then
    local kind = NUMBERS[c_type]
      or errors.raise("the type in %s must be int, long, float or double, and only a number has one", check.show(key))
    return { declaration = kind.declaration:format(name, kind.check(sizes.plain(value), name)) }
  end
  local memory = buffers.memory_of(trace, value)
  if not memory then
    local advice = 'a number needs its type, as in ["int %s"] or ["float %s"]'
    errors.raise("%s is no buffer of this kernel: " .. advice, key, key, key)
  end
  memory.is_loaded = true
  return { name = key, memory = memory }
end

local function language_for(device, opts)
  local kind = devices.parse(device)
  local language = LANGUAGES[kind] or kind == "null" and (opts.c and "c" or opts.cl and "cl" or "cuda")
  if not opts[language] then
    local remedy = language and ('add one as "%s"'):format(language) or "it runs only kernels that are written in Lua"
    errors.raise("the kernel has no source for %s: %s", device, remedy)
  end
  return language
end

---What `k.source` was given, once it is known to be good.
function source.checked(trace, count, names, opts)
  local given = source_options(check.table(opts, "the sources"))
  local named = lists.map(lists.sorted_keys(check.table(names, "the names")), function(key)
    return checked_name(trace, key, names[key])
  end)
  local language = language_for(trace.device, given)
  count = sizes.plain(check.count(count, "the count"))
  return { count = count, named = named, language = language, code = given[language], threads = given.threads }
end

local function element_type(dtype)
  local letter = dtypes.is_half(dtype) and "u" or dtype == "bool" and "u" or dtype:sub(1, 1)
  return letter .. 8 * dtypes.by_name[dtype].bytes
end

local function declarations(named, address)
  return table.concat(
    lists.map(named, function(item)
      local memory = item.memory
      if not memory then
        return item.declaration
      end
      local type = ("GLOBAL %s%s *"):format(memory.tensor and "const " or "", element_type(memory.dtype))
      return ("%s%s = (%s)%s;"):format(type, item.name, type, address:format(memory.id))
    end),
    "\n"
  )
end

-- The body has a function to itself, so that `return` ends one task. The prelude's V is too good a name to keep.
local C_FUNCTION = [[
#pragma push_macro("V")
#undef V
%s
#define BODY_OF_(kernel) kernel##_body
#define BODY_OF(kernel) BODY_OF_(kernel)
static inline void BODY_OF(KERNEL)(void *const *buffers_, const i64 i) {
%s
#line 1 "c"
%s
}
#pragma pop_macro("V")
]]

local GPU_BODY = [[
const i64 i = %s;
%s
%s
#line 1 "%s"
%s
]]

-- A pack has all its kernels in one file, where those for several shapes have the same header.
local function guarded(header)
  local a, b = 0, 0
  for i = 1, #header do
    a, b = (a * 65599 + header:byte(i)) % (2 ^ 31 - 1), (b * 92821 + header:byte(i)) % (2 ^ 31 - 19)
  end
  local name = ("HEADER_%d_%d"):format(a, b)
  return ('#ifndef %s\n#define %s\n#line 1 "header"\n%s\n#endif\n'):format(name, name, header)
end

---@param trace luagrad.KernelTrace
---@return luagrad.Nodes nodes of which the last is the kernel
function source.emit(trace, buffer_count)
  local given = assert(trace.source)
  local language, threads, header, body = given.language, given.threads, guarded(given.code.header), given.code.body
  if language == "c" then
    header = C_FUNCTION:format(header, declarations(given.named, "buffers_[%d]"), body)
    threads, body = 1, "BODY_OF(KERNEL)(buffers, i);"
  else
    local guard = given.count % threads ~= 0 and ("if (i >= %d) return;"):format(given.count) or ""
    body = GPU_BODY:format(POSITIONS[language]:format(threads), guard, declarations(given.named, "b%d"), language, body)
  end
  local nodes = Nodes.new()
  local texts = { nodes:make("text", "void", {}, { text = header }), nodes:make("text", "void", {}, { text = body }) }
  nodes:make("own", "void", texts, { id = buffer_count, min = math.ceil(given.count / threads), max = threads })
  return nodes
end

return source
