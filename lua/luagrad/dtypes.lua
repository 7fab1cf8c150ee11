-- The element types, and PyTorch's rules for the type that two of them give together.

local errors = require("luagrad.errors")

local dtypes = {}

---@alias luagrad.IntegerType "int8"|"int16"|"int32"|"int64"|"uint8"|"uint16"|"uint32"|"uint64"
---@alias luagrad.DType "bool"|luagrad.IntegerType|"float16"|"bfloat16"|"float32"|"float64"

local BOOL, INTEGER, FLOAT = 1, 2, 3

local types = {
  bool = { kind = BOOL, bytes = 1, ctype = "uint8_t" },
  float16 = { kind = FLOAT, bytes = 2, precision = 11, exponent = 15 },
  bfloat16 = { kind = FLOAT, bytes = 2, precision = 8, exponent = 127 },
  float32 = { kind = FLOAT, bytes = 4, precision = 24, exponent = 127, ctype = "float" },
  float64 = { kind = FLOAT, bytes = 8, precision = 53, exponent = 1023, ctype = "double" },
}
for _, bits in ipairs({ 8, 16, 32, 64 }) do
  local half = 2 ^ (bits - 1)
  local signed, unsigned = "int" .. bits, "uint" .. bits
  types[signed] = { kind = INTEGER, bytes = bits / 8, ctype = signed .. "_t", low = -half, limit = half }
  types[unsigned] = { kind = INTEGER, bytes = bits / 8, ctype = unsigned .. "_t", low = 0, limit = 2 * half }
end

---The half floats have no `ctype`. Floats have a `precision` in bits, and a largest `exponent`.
---@type table<string, { bytes: integer, ctype: string?, precision: integer?, exponent: integer? }>
dtypes.by_name = types

function dtypes.is_float(dtype)
  return types[dtype].kind == FLOAT
end

function dtypes.is_integer(dtype)
  return types[dtype].kind == INTEGER
end

function dtypes.is_half(dtype)
  return dtype == "float16" or dtype == "bfloat16"
end

---The type that `/` or `exp` gives.
---@return luagrad.DType
function dtypes.floating(dtype)
  return dtypes.is_float(dtype) and dtype or "float32"
end

---The type that a sum or a product of many gives.
---@return luagrad.DType
function dtypes.of_sum(dtype)
  return (dtypes.is_float(dtype) or dtype == "uint64") and dtype or "int64"
end

---The type to take the intermediate steps of a formula in.
---@return luagrad.DType
function dtypes.working(dtype)
  return dtypes.is_half(dtype) and "float32" or dtype
end

---The type of positions up to `size`.
---@return luagrad.DType
function dtypes.position(size)
  return size < 2 ^ 31 and "int32" or "int64"
end

---The value that no other of the type is below.
function dtypes.lowest(dtype)
  return dtypes.is_float(dtype) and -math.huge or types[dtype].low or 0
end

---The gap between 1 and the next number of a float type.
---@return number
function dtypes.epsilon(dtype)
  return 2 ^ (1 - types[dtype].precision)
end

---The largest finite number of a float type.
---@return number
function dtypes.largest(dtype)
  return (2 - dtypes.epsilon(dtype)) * 2 ^ types[dtype].exponent
end

---Whether a Lua number, less any fraction, is within the type's range.
function dtypes.holds(dtype, value)
  local of = types[dtype]
  return of.kind ~= INTEGER or (value >= of.low or value > of.low - 1) and value < of.limit
end

---@return any dtype
local function promote_integers(a, b)
  if (types[a].low < 0) == (types[b].low < 0) then
    return types[a].bytes > types[b].bytes and a or b
  end
  local signed, unsigned = a, b
  if types[b].low < 0 then
    signed, unsigned = b, a
  end
  if unsigned == "uint64" then
    errors.raise("no type holds both uint64 and %s: cast one of them", signed)
  end
  return "int" .. 8 * math.max(types[signed].bytes, 2 * types[unsigned].bytes)
end

---The common type of two tensors of equal standing.
---@return luagrad.DType
function dtypes.promote(a, b)
  local of_a, of_b = types[a], types[b]
  if a == b or of_a.kind ~= of_b.kind then
    return of_a.kind > of_b.kind and a or b
  elseif of_a.kind == INTEGER then
    return promote_integers(a, b)
  elseif of_a.bytes == of_b.bytes then
    return "float32"
  end
  return of_a.bytes > of_b.bytes and a or b
end

---The common type of a tensor and a 0-d tensor, which counts only if it is of a higher kind.
---@return luagrad.DType
function dtypes.promote_with_scalar(dtype, scalar)
  return types[scalar].kind > types[dtype].kind and scalar or dtype
end

---The common type of a tensor and a Lua number or boolean. A whole number that does not fit widens the type.
---@return luagrad.DType
function dtypes.promote_with_value(dtype, value)
  if types[dtype].kind == FLOAT or type(value) == "boolean" then
    return dtype
  elseif value % 1 ~= 0 then
    return "float32"
  elseif dtype ~= "bool" and dtypes.holds(dtype, value) then
    return dtype
  elseif dtype ~= "bool" and dtypes.holds("int32", value) then
    return dtypes.promote(dtype, "int32")
  end
  return dtypes.holds("int64", value) and "int64" or "float32"
end

return dtypes
