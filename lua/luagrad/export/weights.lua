-- Writes the weights as C strings, which keep every bit. Compilers read those many times as fast as lists of numbers,
-- and in a fraction of the memory.

local weights = {}

local LINE_BYTES, ROW_BYTES = 64, 4032 -- C99 promises strings of only 4,095 characters

local START = [[

/* Each row is full, and so has no zero at its end. */
#if defined(__clang__)
#if __has_warning("-Wunterminated-string-initialization")
#pragma clang diagnostic ignored "-Wunterminated-string-initialization"
#endif
#elif defined(__GNUC__) && __GNUC__ >= 15
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
static const union { unsigned char rows[%d][%d]; u64 aligned; } weights ALIGNED = {{
]]

-- A digit is escaped too, since it would lengthen an escape before it, and a question mark, for fear of trigraphs.
local SPELLINGS = {}
for byte = 0, 255 do
  local is_plain = byte >= 32 and byte < 127 and not string.char(byte):find('[0-7"?\\$@`]')
  SPELLINGS[byte] = is_plain and string.char(byte) or ("\\%o"):format(byte)
end

local function row_text(bytes, first, count, parts)
  local used = 0
  for i = 0, count - 1 do
    if i > 0 and i % LINE_BYTES == 0 then
      used = used + 1
      parts[used] = '"\n"'
    end
    used = used + 1
    parts[used] = SPELLINGS[bytes[first + i]]
  end
  return table.concat(parts, "", 1, used)
end

---Defines the C variable `weights`.
---@param put fun(text: string)
---@param bytes ffi.cdata*
---@param count integer
function weights.write(put, bytes, count)
  local rows, parts = math.max(1, math.ceil(count / ROW_BYTES)), {}
  put(START:format(rows, ROW_BYTES))
  for first = 0, (rows - 1) * ROW_BYTES, ROW_BYTES do
    put('"' .. row_text(bytes, first, math.min(ROW_BYTES, count - first), parts) .. '",\n')
  end
  put("}};\n")
end

return weights
