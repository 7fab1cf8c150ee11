-- The timeline in Chrome's trace event format: a track of kernels for each device, one of the compiler's work for each
-- thread, and a counter of each device's memory.

local text = require("luagrad.commands.viz.text")

local trace = {}

local TRACK = '{"ph":"M","pid":1,"tid":%d,"name":"thread_name","args":{"name":%s}}'
local SPAN = '{"ph":"X","pid":1,"tid":%d,"name":%s,"cat":"%s","ts":%.3f,"dur":%.3f,"args":{%s}}'
local COUNTER = '{"ph":"C","pid":1,"tid":1,"name":%s,"ts":%.3f,"args":{"bytes":%s}}'
local ORIGIN = 5 -- the column of a tensor's row
local COMPILERS = { "compiler", "compiler (jobs)" }

-- The place of the last tensor that the step stores, or without a graph, the place that ran it.
local function line_of(run, graph, step, launched_at)
  local outputs = graph and graph.steps[step + 1].outputs or {}
  local number = #outputs > 0 and graph.tensors[outputs[#outputs] + 1][ORIGIN] or launched_at
  local origin = run.origins[math.abs(number)]
  return origin and ("%s%s:%d"):format(number < 0 and "gradient of " or "", origin.file, origin.line) or ""
end

local function sites_of(run, tables, lanes)
  local graphs, kernels, sites = text.decode(tables.graphs), text.decode(tables.kernels), {}
  for i, row in ipairs(text.decode(tables.sites)) do
    local kernel, graph, step, lane, interpreted, flops, bytes, _, _, _, origin = unpack(row)
    sites[i] = {
      track = #COMPILERS + lane + 1,
      name = text.encode(kernels[kernel + 1].name),
      category = interpreted ~= 0 and "interpreted" or "kernel",
      line = '"line":' .. text.encode(line_of(run, graphs[graph + 1], step, origin)),
      has_rates = not lanes[lane + 1]:find("^null"),
      flops = flops,
      bytes = bytes,
    }
  end
  return sites
end

local function rate(unit, amount, time)
  return amount > 0 and time > 0 and (',"%s":%.4g'):format(unit, amount / time) or ""
end

local function launch(site, start, time)
  local rates = site.has_rates and rate("GFLOPS", site.flops, time) .. rate("GB/s", site.bytes, time) or ""
  return SPAN:format(site.track, site.name, site.category, start / 1000, time / 1000, site.line .. rates)
end

---@param run table
---@param tables table<string, string> the recorder's
---@return string json
function trace.text(run, tables)
  local lanes = text.decode(tables.lanes)
  local events = { ('{"ph":"M","pid":1,"name":"process_name","args":{"name":%s}}'):format(text.encode(run.script)) }
  local sites, counters = sites_of(run, tables, lanes), {}
  for i, name in ipairs(COMPILERS) do
    events[#events + 1] = TRACK:format(i, text.encode(name))
  end
  for i, name in ipairs(lanes) do
    events[#events + 1], counters[i] =
      TRACK:format(#COMPILERS + i, text.encode(name)), text.encode("memory of " .. name)
  end
  for _, span in ipairs(text.decode(tables.spans)) do
    events[#events + 1] = SPAN:format(span[2] + 1, text.encode(span[1]), "compiler", span[3] / 1000, span[4] / 1000, "")
  end
  for site, start, time in tables.launches:gmatch("(%d+),(%d+),(%d+)") do
    events[#events + 1] = launch(sites[site + 1], tonumber(start), tonumber(time))
  end
  for lane, when, bytes in tables.memory:gmatch("(%d+),(%d+),(%d+)") do
    events[#events + 1] = COUNTER:format(counters[lane + 1], when / 1000, bytes)
  end
  return ('{"displayTimeUnit":"ns","traceEvents":[\n%s\n]}\n'):format(table.concat(events, ",\n"))
end

return trace
