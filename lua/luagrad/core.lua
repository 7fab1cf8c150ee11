-- The core's primitives in Lua's terms: names for ops, dtypes and devices, lists for shapes, and dims that count from
-- 1. Nothing here checks its arguments. `core/tensor/api.h` says what each primitive does.

local collector = require("luagrad.collector")
local context = require("luagrad.context")
local devices = require("luagrad.devices")
local dtypes = require("luagrad.dtypes")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local handles = require("luagrad.handles")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local recording = require("luagrad.recording")
local sizes = require("luagrad.sizes")
local tracing = require("luagrad.sizes.tracing")

local core = {}

local C, Handle = context.C, context.Handle
local call, make, keep_alive = native.call, native.make, native.keep_alive

core.MAX_DIMS = tonumber(C.LG_MAX_DIMS)

local function codes_of(names, lookup)
  local code_of, name_of = {}, {}
  for _, name in ipairs(names) do
    local code = lookup(name)
    code_of[name], name_of[code] = code, name
  end
  return code_of, name_of
end

local dtype_code, dtype_name = codes_of(lists.sorted_keys(dtypes.by_name), C.lg_dtype_code)
local device_code, device_name = devices.code_of, devices.name_of
local op_code = setmetatable({}, {
  __index = function(codes, name)
    codes[name] = C.lg_op_code(name)
    return codes[name]
  end,
})

local Sizes = ffi.typeof("int64_t[LG_MAX_DIMS]")

local function array_of(list, shift, convert)
  if #list > core.MAX_DIMS then
    errors.raise("this needs %d dims, and the limit is %d", #list, core.MAX_DIMS)
  end
  local array = Sizes()
  for i = 1, #list do
    local item = list[i]
    array[i - 1] = type(item) == "number" and item + shift or convert(item + shift)
  end
  return array
end

local function extent(size)
  local form = sizes.changing(size)
  return form and tracing.current:size(form) or sizes.present(size)
end

local function offset_of(size)
  local form = sizes.changing(size)
  return form and tracing.current:offset(form) or sizes.present(size)
end

-- Numbers that a recording cannot change.
local function fixed(list, shift)
  return array_of(list, shift or 0, sizes.plain)
end

-- Sizes that it can.
local function extents(shape)
  return array_of(shape, 0, extent)
end

local function dim_bits(dims)
  local bits = 0
  for i = 1, #dims do
    bits = bits + 2 ^ (dims[i] - 1)
  end
  return bits
end

local function unless_empty(handle)
  return handle.tensor ~= nil and handle or nil
end

-- Asking

---@return boolean
function core.is_tensor(value)
  return ffi.istype(Handle, value)
end

---@return any info an `lg_info`, to pass to `describe`
function core.new_info()
  return ffi.new("lg_info")
end

local shared_info = core.new_info()
local shared_sizes = shared_info.shape

---Fills `info`, by default one that the next call overwrites. A finalizer may make that call at any allocation.
---@return any info
function core.describe(t, info)
  info = info or shared_info
  native.refuse_if_closed()
  if C.lg_describe(context.pointer, t, info) ~= C.LG_OK then
    native.fail()
  end
  return info
end

---@return luagrad.DType, luagrad.Device
function core.names_in(info)
  return dtype_name[info.dtype], device_name[info.device]
end

---@return luagrad.DType
function core.dtype(t)
  return dtype_name[core.describe(t).dtype]
end

---@return luagrad.Device
function core.device(t)
  return device_name[core.describe(t).device]
end

---@return integer[]
function core.shape(t)
  local shape = {}
  for dim = 1, core.describe(t).ndim do
    shape[dim] = shared_sizes[dim - 1]
  end
  for dim = 1, tracing.current and #shape or 0 do
    shape[dim] = shape[dim] < 0 and sizes.traced(tracing.current:form_of_size(shape[dim])) or shape[dim]
  end
  return shape
end

-- Making

function core.from_host(data, shape, dtype, device)
  return make.lg_from_host(device_code[device], dtype_code[dtype], #shape, fixed(shape), data)
end

---A tensor in the host's memory, and the address of its elements, which are to be filled before it is used.
---@return luagrad.Tensor, ffi.cdata* data
function core.blank(shape, dtype, device)
  local data = ffi.new("void *[1]")
  return make.lg_blank(device_code[device], dtype_code[dtype], #shape, fixed(shape), data), data[0]
end

---@param mapping ffi.cdata* what `lg_map` gave
function core.from_mapping(mapping, offset, shape, dtype, device)
  return make.lg_from_mapping(device_code[device], dtype_code[dtype], #shape, fixed(shape), mapping, offset)
end

---@return luagrad.Tensor, ffi.cdata* loan
function core.borrow(data, shape, dtype, device)
  local loan = handles.reference()
  return make.lg_borrow(loan, device_code[device], dtype_code[dtype], #shape, fixed(shape), data), loan
end

---@return ffi.cdata* data, integer[] shape, integer[] strides, luagrad.DType
function core.describe_dlpack(managed)
  local found = ffi.new("lg_strided") --[[@as any]]
  local shape, strides = {}, {}
  call.lg_dlpack_describe(managed, found)
  for dim = 1, found.ndim do
    shape[dim], strides[dim] = found.shape[dim - 1], found.strides[dim - 1]
  end
  return found.data, shape, strides, dtype_name[found.dtype]
end

function core.full(shape, value, dtype, device, is_literal)
  if type(value) ~= "number" and sizes.changing(value) then
    local element = tracing.current:element(sizes.changing(value), device_code[device], dtype_code[dtype])
    return core.cast(core.expand(core.reshape(element, lists.filled(#shape, 1)), shape), dtype)
  end
  value = type(value) == "number" and value or sizes.present(value)
  return make.lg_full(device_code[device], dtype_code[dtype], #shape, extents(shape), value, is_literal or false)
end

---0, 1, ..., `count - 1`.
function core.iota(count, dtype, device)
  return make.lg_iota(device_code[device], dtype_code[dtype], extent(count))
end

---Which keys each query may see, where the last goes with the last. Sums may skip the terms that it zeroes.
function core.causal_mask(queries, keys, device)
  return make.lg_causal_mask(device_code[device], extent(queries), extent(keys))
end

function core.random_bits(shape, device)
  return make.lg_random_bits(device_code[device], #shape, extents(shape))
end

function core.seed(seed)
  call.lg_seed(ffi.cast("int64_t", seed))
end

function core.free(t)
  native.refuse_if_closed()
  collector.free_by_hand(call.lg_free, t)
end

-- Computing. Index tensors hold offsets, which count from 0.

function core.unary(op, t)
  return make.lg_unary(op_code[op], t)
end

function core.binary(op, a, b)
  return make.lg_binary(op_code[op], a, b)
end

function core.where(mask, a, b)
  return make.lg_where(mask, a, b)
end

---Always a new tensor.
function core.cast(t, dtype)
  return make.lg_cast(t, dtype_code[dtype])
end

---`t` itself if it has that dtype already.
---@return luagrad.Tensor
function core.convert(t, dtype)
  return core.dtype(t) == dtype and t or core.cast(t, dtype)
end

---A tensor of its own with the same value, through which gradients pass.
function core.copy(t)
  return core.cast(t, core.dtype(t))
end

function core.bitcast(t, dtype)
  return make.lg_bitcast(t, dtype_code[dtype])
end

---@param dim? integer to split along, on a group
function core.to_device(t, device, dim)
  return make.lg_to_device(t, device_code[device], (dim or 0) - 1)
end

local split_dim = ffi.new("int[1]")

---@return integer? dim along which it is split over a group
function core.split_dim(t)
  call.lg_split_dim(t, split_dim)
  return split_dim[0] >= 0 and split_dim[0] + 1 or nil
end

---The dims stay, with size 1.
function core.reduce(op, t, dims)
  return make.lg_reduce(op_code[op], t, dim_bits(dims))
end

function core.scan(op, t, dim)
  return make.lg_scan(op_code[op], t, dim - 1)
end

---Only the first `wanted` offsets are right, if that is given.
function core.argsort(t, dim, descending, wanted)
  return make.lg_argsort(t, dim - 1, descending, sizes.plain(wanted or (2 ^ 53)))
end

function core.pad(t, before, after)
  local shape = lists.map(core.shape(t), function(size, dim)
    return sizes.min(before[dim] + size + after[dim], 2 ^ 57) -- too large, and yet an int64
  end)
  return make.lg_pad(t, fixed(before), extents(shape))
end

-- Parts whose lengths change are written into their places.
local function join_by_writing(parts, dim, total)
  local shape = core.shape(parts[1])
  local whole = core.full(lists.with(shape, dim, total), 0, core.dtype(parts[1]), core.device(parts[1]), true)
  local firsts = lists.filled(#shape, 1)
  for _, part in ipairs(parts) do
    core.assign(core.shrink(whole, firsts, core.shape(part)), part)
    firsts[dim] = firsts[dim] + core.shape(part)[dim]
  end
  return whole
end

function core.concatenate(parts, dim)
  local total, changes = 0, false
  for i = 1, tracing.current and #parts or 0 do
    local length = core.shape(parts[i])[dim]
    total, changes = total + length, changes or sizes.is_size(length)
  end
  if changes then
    return join_by_writing(parts, dim, total)
  end
  local result = make.lg_concatenate(#parts, native.inputs(parts), dim - 1)
  keep_alive(parts)
  return result
end

function core.gather(t, dim, offsets)
  return make.lg_gather(t, dim - 1, offsets)
end

function core.gather_view(t, dim, offsets)
  return make.lg_gather_view(t, dim - 1, offsets)
end

function core.scatter(t, dim, offsets, values, add)
  return make.lg_scatter(t, dim - 1, offsets, values, add)
end

function core.fold(t, lengths, strides, dilations)
  return make.lg_fold(t, #lengths, extents(lengths), fixed(strides), fixed(dilations))
end

---Fails unless all of `ok` is true. "%s" in the message stands for an offending element of `values`.
function core.require(ok, values, message)
  -- When a replay or a scan fails, the operation that asked for the check is no longer on the stack.
  local is_put_off = recording.is_active() or core.describe(ok).is_of_step
  call.lg_require(ok, values, is_put_off and errors.attribute(message) or message)
end

-- Views

function core.reshape(t, shape)
  return make.lg_reshape(t, #shape, extents(shape))
end

function core.permute(t, order)
  return make.lg_permute(t, fixed(order, -1))
end

---`shape` has as many dims as `t`.
function core.expand(t, shape)
  return make.lg_expand(t, extents(shape))
end

---The box of the given shape whose first corner is at the positions `firsts`.
function core.shrink(t, firsts, shape)
  return make.lg_shrink(t, array_of(firsts, -1, offset_of), extents(shape))
end

function core.flip(t, dims)
  return make.lg_flip(t, dim_bits(dims))
end

local function window_counts(shape, taps, strides, dilations)
  return extents(lists.map(taps, function(count, i)
    return sizes.floor((shape[#shape - #taps + i] - (count - 1) * dilations[i] - 1) / strides[i]) + 1
  end))
end

function core.window(t, taps, strides, dilations)
  local counts = tracing.current and window_counts(core.shape(t), taps, strides, dilations)
  return make.lg_window(t, #taps, fixed(taps), fixed(strides), fixed(dilations), counts)
end

function core.detach(t)
  return make.lg_detach(t)
end

---The formula by which `values` has just been made from `packed` and constants.
---@return ffi.cdata*
function core.unpacking(packed, values)
  local unpacking = handles.reference()
  call.lg_unpacking(unpacking, packed, values)
  return unpacking
end

---A view of `packed` through such a formula, which is worked out inside whatever reads it and is never stored.
function core.packed(packed, unpacking)
  return make.lg_packed(packed, unpacking)
end

---Whether it is packed, or a view that repeats elements.
---@return boolean
function core.is_read_only(t)
  local answer = ffi.new("bool[1]")
  call.lg_is_read_only(t, answer)
  return answer[0]
end

function core.assign(target, value)
  call.lg_assign(target, value)
end

-- Running

function core.realize(tensors)
  call.lg_realize(#tensors, native.inputs(tensors))
  keep_alive(tensors)
end

-- An array of one handle, for the commonest case.
local only = native.inputs({ Handle() })

function core.realize_one(t)
  only[0] = t
  call.lg_realize(1, only)
  keep_alive(t)
end

local function refuse_if_recording()
  if recording.is_active() then
    errors.raise("a function under lg.jit cannot read a value: return the tensor and read it outside")
  end
end

function core.read(t, data, byte_count)
  refuse_if_recording()
  call.lg_read(t, data, byte_count)
end

---@return ffi.cdata*
function core.to_dlpack(t)
  local managed = ffi.new("void *[1]")
  refuse_if_recording()
  call.lg_to_dlpack(t, managed)
  return managed[0]
end

local element = ffi.new("lg_element") --[[@as any]]

---@return number|boolean|nil value nil unless there is exactly one element
function core.item(t)
  refuse_if_recording()
  if call.lg_item(t, element) ~= C.LG_OK then
    return nil
  elseif element.is_bool then
    return element.value ~= 0
  end
  return element.value
end

---@param purpose string one of those in `core/runtime/ranks.h`
---@param root? integer the rank that a broadcast comes from, or the digest that goes with a count of rows
function core.collective(t, purpose, root)
  return make.lg_collective(t, purpose, (root or 1) - 1)
end

-- Gradients

function core.set_requires_grad(t, requires_grad)
  call.lg_set_requires_grad(t, requires_grad)
end

---@return luagrad.Tensor?
function core.get_grad(t)
  return unless_empty(make.lg_get_grad(t))
end

function core.set_grad(t, grad)
  call.lg_set_grad(t, grad)
end

function core.widen_grad(t)
  call.lg_widen_grad(t)
end

-- A pass pauses at each backward that is written in Lua.
local function answer(pause, is_kept)
  require("luagrad.custom").answer(pause, is_kept)
end

function core.backward(y, seed, scale)
  local pause = handles.reference()
  while call.lg_backward(y, seed, scale, pause) == C.LG_PAUSED do
    answer(pause, false)
  end
end

---@return integer count, number elements of the reductions that end `y`'s history
function core.last_reductions(y)
  local count, elements = ffi.new("int[1]"), ffi.new("double[1]")
  call.lg_last_reductions(y, count, elements)
  return count[0], elements[0]
end

---@return boolean[] answers whether a backward pass from `y` would reach each leaf
function core.reaches(y, leaves)
  local answers = ffi.new("bool[?]", #leaves)
  call.lg_reaches(y, #leaves, native.inputs(leaves), answers)
  return lists.map(leaves, function(_, i)
    return answers[i - 1]
  end)
end

---@return (luagrad.Tensor|false)[] gradients false for an input that `y` does not reach
function core.grad(y, seed, inputs)
  local gradients, pause = native.empty_handles(#inputs), handles.reference()
  while call.lg_grad(native.outputs(gradients), y, seed, #inputs, native.inputs(inputs), pause) == C.LG_PAUSED do
    answer(pause, true)
  end
  native.adopt_all(gradients)
  keep_alive(inputs)
  return lists.map(gradients, function(gradient)
    return unless_empty(gradient) or false
  end)
end

---Whether what is computed from `t` now will have a history.
function core.is_tracked(t)
  native.update_grad_mode()
  return core.describe(t).requires_grad and not context.state.no_grad
end

---@param tensors table<any, luagrad.Tensor>
function core.any_is_tracked(tensors)
  for _, t in pairs(tensors) do
    if core.is_tracked(t) then
      return true
    end
  end
  return false
end

function core.with_history(value, stand_in)
  return make.lg_with_history(value, stand_in)
end

function core.with_slope(value, x, slope)
  return make.lg_with_slope(value, x, slope)
end

return core
