-- Makes a jitted function of a file: first its code, which may be refused, then its tensors, then its recordings.

local calls = require("luagrad.recordings.calls")
local container = require("luagrad.recordings.container")
local context = require("luagrad.context")
local core = require("luagrad.core")
local devices = require("luagrad.devices")
local errors = require("luagrad.errors")
local ffi = require("ffi")
local handles = require("luagrad.handles")
local jit = require("luagrad.jit")
local lists = require("luagrad.lists")
local native = require("luagrad.native")
local settings = require("luagrad.settings")
local shapes = require("luagrad.shapes")
local shortcut = require("luagrad.jit.shortcut")
local sources = require("luagrad.files.sources")
local stored = require("luagrad.recordings.stored")
local trace = require("luagrad.jit.trace")
local tree = require("luagrad.jit.tree")
local variables = require("luagrad.sizes.variables")

local loading = {}

local C = context.C

---@class luagrad.Origin what it takes to save a function
---@field saved luagrad.Saved
---@field reached luagrad.Reached[]
---@field named table<string, luagrad.Tensor>

-- Gives the core's reason for a mismatch, and raises any failure with the file's name.
local function attempt(source, name, ...)
  native.refuse_if_closed()
  local status = C[name](context.pointer, ...)
  if native.may_retry(status) then
    status = C[name](context.pointer, ...)
  end
  local problem = status ~= C.LG_OK and sources.escape(ffi.string(C.lg_message(context.pointer))) or nil
  return problem and status ~= C.LG_MISMATCH and source:fail("cannot be loaded: %s", problem) or problem
end

local function choose_device(source, kind, wanted)
  local usual = settings.default_device()
  local device = wanted or devices.parse(usual) == kind and not devices.is_group(usual) and usual or kind
  if not lists.set(devices.KINDS)[kind] then
    source:fail("was saved on the device %s, which this luagrad lacks", sources.quote(kind))
  elseif devices.parse(device) ~= kind or devices.is_group(device) then
    source:fail("was saved on %s, and cannot run on %s", kind, device)
  end
  return device
end

-- The most demanding build that runs here.
local function load_kernels(source, saved, device)
  local kernels, targets, misfit = handles.reference(), saved.manifest.targets, nil
  for i = #targets, 1, -1 do
    local list, code = saved.parts[container.part_name("kernels", i)], saved.parts[container.part_name("code", i)]
    local build = ffi.new("lg_build", devices.code_of[device], targets[i], list, code, #list, #code)
    misfit = attempt(source, "lg_load_build", kernels, build)
    if not misfit then
      return kernels
    end
  end
  return source:fail("was compiled for %s, and %s", sources.escape(table.concat(targets, " or ")), misfit)
end

-- Also gives how many of the first tensors it reaches.
local function load_trace(source, call, text, device, kernels, tensors)
  local recorded, arguments = calls.decode(source, call)
  local pointers = native.inputs(tensors)
  local counts = { devices.code_of[device], arguments, recorded.result_count, #call.numbers, #tensors }
  local plan = ffi.new("lg_plan_text", text, #text, unpack(lists.join(counts, { pointers }))) --[[@as any]]
  recorded.reference = handles.reference()
  attempt(source, "lg_load_plan", recorded.reference, plan, kernels)
  native.keep_alive({ pointers, tensors })
  recorded.shortcut = shortcut.for_trace(recorded)
  return recorded, plan.reached
end

-- Calls that no recording suits

local function show_given(layout, tensors, device)
  local shown = 0
  return calls.show_given(layout, function()
    shown = shown + 1
    local t = tensors[shown]
    local place = core.device(t) == device and "" or (" on %s, not %s"):format(core.device(t), device)
    return core.dtype(t) .. " " .. shapes.format(core.shape(t)) .. place
  end)
end

local function show_values(values)
  local shown = {}
  for _, number in ipairs(lists.sorted_keys(values)) do
    local name = variables.name_of(number)
    shown[#shown + 1] = name and ("%s = %.0f"):format(name, values[number]) or nil
  end
  return table.concat(shown, ", ")
end

local function refuse(name, device, call_of, layout, tensors)
  local given, expected, problem = show_given(layout, tensors, device), {}, nil
  for recorded, call in pairs(call_of) do
    local takes = calls.show(call, "arguments")
    expected[takes] = true
    if takes == given and not tree.first_difference(recorded.arguments, layout) then
      problem = trace.suited_values(recorded, layout) and "tensors" or problem or "variables"
    end
  end
  if problem == "variables" then
    errors.raise(
      "%s has no recording for %s, which is out of range or takes another path",
      name,
      show_values(layout.values)
    )
  elseif problem == "tensors" then
    local causes = "which have requires_grad or a grad, which share memory, and which have been freed"
    errors.raise("%s has a recording for %s, but not for its tensors as they are now: check %s", name, given, causes)
  end
  errors.raise("%s takes %s, not %s", name, table.concat(lists.sorted_keys(expected), " or "), given)
end

local function load(source, wanted)
  local saved, entries = container.read(source)
  local manifest, name = saved.manifest, source.name
  local device = choose_device(source, manifest.device, wanted)
  local kernels = load_kernels(source, saved, device)
  local tensors, named = stored.make(source, manifest, entries, device)
  local call_of, origin, reached = {}, { saved = saved, named = {} }, 0
  local traces = lists.map(manifest.recordings, function(call, i)
    local text = saved.parts[container.part_name("plan", i)]
    local recorded, count = load_trace(source, call, text, device, kernels, tensors)
    call_of[recorded], reached = call, math.max(reached, count)
    return recorded
  end)
  origin.reached = lists.map(lists.slice(tensors, 1, reached), function(t, i)
    return { tensor = t, keeps_grad = manifest.tensors[i].keeps_grad }
  end)
  for key, t in pairs(named) do
    origin.named[key] = t
  end
  return jit.restored(traces, origin, function(layout, arguments)
    refuse(name, device, call_of, layout, arguments)
  end),
    named
end

---@param path string
---@param device luagrad.Device?
---@return luagrad.Jitted, table<string, luagrad.Tensor>
function loading.load(path, device)
  return sources.with_file(path, load, device)
end

return loading
