-- Decides what a graph's two drawings have in them: one of its tensors, and one of its kernels. A view or a constant
-- gets no box. A source that lies far away gets a small stand-in beside its reader, since long edges are what make a
-- layout slow and hard to read.

local lists = require("luagrad.lists")

local drawings = {}

local MOST_BOXES, MOST_IN_ALL = 3000, 6000
local LONGEST_EDGE, MOST_READERS = 6, 8
local CHARACTER, LINE, MARGIN = 6.7, 14, 12 -- in points, for the page's font
local KERNEL_CHARACTERS = 34

-- The columns of a tensor's row and of a site's, as lua/viz has them.
local OP, DETAIL, SHAPE, ORIGIN, IS_VIEW, SOURCES = 1, 2, 3, 5, 6, 7
local SITE_GRAPH, SITE_TIME = 2, 10

local UNDRAWN = lists.set({ "const", "param", "hole", "empty" })

---@class luagrad.Box
---@field item integer the tensor or the step, from 0
---@field width number
---@field height number
---@field lines string[]? its text, where the page does not make that
---@field stands_in boolean?

---@class luagrad.Drawing
---@field boxes luagrad.Box[]
---@field edges integer[][] the two boxes of each, from 0

local function box(item, characters, lines)
  return { item = item, width = math.ceil(characters * CHARACTER + MARGIN), height = lines * LINE + MARGIN - 4 }
end

-- How far down each item lies, if each is put just above its first reader.
local function depths_of(items)
  local depths, firsts = {}, {}
  for i, item in ipairs(items) do
    depths[i] = 0
    for _, source in ipairs(item.sources) do
      depths[i] = math.max(depths[i], depths[source] + 1)
    end
  end
  for i = #items, 1, -1 do
    depths[i] = firsts[i] and firsts[i] - 1 or depths[i]
    for _, source in ipairs(items[i].sources) do
      firsts[source] = math.min(firsts[source] or math.huge, depths[i])
    end
  end
  return depths
end

-- Each item has a box, and sources that come before it in the list.
local function drawing_of(items)
  local drawing, depths, readers = { boxes = {}, edges = {} }, depths_of(items), {}
  for i, item in ipairs(items) do
    drawing.boxes[i] = item.box
  end
  for i, item in ipairs(items) do
    for _, source in ipairs(item.sources) do
      local from, is_near = source, depths[i] - depths[source] <= LONGEST_EDGE
      readers[source] = (readers[source] or 0) + (is_near and 1 or 0)
      if not is_near or readers[source] > MOST_READERS then
        from = #drawing.boxes + 1
        drawing.boxes[from] = box(items[source].box.item, #tostring(items[source].box.item + 1) + 1, 0.7)
        drawing.boxes[from].stands_in = true
      end
      table.insert(drawing.edges, { from - 1, i - 1 })
    end
  end
  return drawing
end

local function add_once(list, value)
  for _, other in ipairs(list) do
    if other == value then
      return
    end
  end
  list[#list + 1] = value
end

local function constant_text(tensor)
  if tensor[OP] == "const" then
    return #tensor[DETAIL] > 9 and ("%.3g"):format(tensor[DETAIL]) or tensor[DETAIL]
  end
  return tensor[OP] == "param" and "param" or nil
end

-- Constants are shown in their places, as in `sub(1, _)`.
local function title_of(tensor, operands)
  if tensor[DETAIL] ~= "" then
    return tensor[OP] .. " " .. tensor[DETAIL]
  end
  local list = table.concat(operands, ", ")
  return list:find("[^_, ]") and ("%s(%s)"):format(tensor[OP], list) or tensor[OP]
end

local function tensor_box(tensor, row, operands, origins)
  local origin, title = origins[math.abs(tensor[ORIGIN])], title_of(tensor, operands)
  local place = origin and tostring(origin.line) or ""
  local drawn = box(row - 1, math.max(#title + #place + 2, #tensor[SHAPE]), 2)
  drawn.lines = { title, tensor[SHAPE], place }
  return drawn
end

local function tensor_items(graph, origins)
  local tensors, items, item_of, under, is_stored = graph.tensors, {}, {}, {}, {}
  for _, step in ipairs(graph.steps) do
    for _, output in ipairs(step.outputs) do
      is_stored[output + 1] = true
    end
  end
  for row, tensor in ipairs(tensors) do
    local is_skipped = tensor[IS_VIEW] ~= 0 and not is_stored[row]
    under[row] = is_skipped and under[tensor[SOURCES][1] + 1] or row
    if is_stored[row] or not (is_skipped or UNDRAWN[tensor[OP]]) then
      local sources, operands = {}, {}
      for _, source in ipairs(tensor[SOURCES]) do
        local base = under[source + 1]
        add_once(sources, item_of[base])
        operands[#operands + 1] = constant_text(tensors[base]) or "_"
      end
      items[#items + 1] = { box = tensor_box(tensor, row, operands, origins), sources = sources }
      item_of[row] = #items
    end
  end
  return items
end

local function step_items(graph)
  return lists.map(graph.steps, function(step, t)
    local sources = {}
    for _, source in ipairs(step.sources) do
      sources[#sources + 1] = source + 1 < t and source + 1 or nil
    end
    return { box = box(t - 1, KERNEL_CHARACTERS, 2), sources = sources }
  end)
end

local function longest_first(graphs, sites)
  local order, times = lists.range(1, #graphs), {}
  for _, site in ipairs(sites) do
    times[site[SITE_GRAPH] + 1] = (times[site[SITE_GRAPH] + 1] or 0) + site[SITE_TIME]
  end
  table.sort(order, function(a, b)
    return (times[a] or 0) > (times[b] or 0) or (times[a] or 0) == (times[b] or 0) and a < b
  end)
  return order
end

---The graphs that ran longest come first to the room that there is. A drawing that has none is false.
---@param graphs table[]
---@param sites number[][]
---@param origins luagrad.Origin[]
---@return table<"tensors"|"kernels", luagrad.Drawing|false>[] by_graph
---@return luagrad.Drawing[] all
function drawings.of_graphs(graphs, sites, origins)
  local by_graph, all, room = {}, {}, MOST_IN_ALL
  local function if_it_fits(items)
    if #items > math.min(MOST_BOXES, room) then
      return false
    end
    all[#all + 1], room = drawing_of(items), room - #items
    return all[#all]
  end
  for _, i in ipairs(longest_first(graphs, sites)) do
    by_graph[i] = { kernels = if_it_fits(step_items(graphs[i])) }
    by_graph[i].tensors = if_it_fits(tensor_items(graphs[i], origins))
  end
  return by_graph, all
end

return drawings
