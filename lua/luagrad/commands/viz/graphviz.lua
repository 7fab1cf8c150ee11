-- Has Graphviz's `dot` place boxes and edges. It is given only numbers, and gives back only numbers. It would put a
-- drawing's islands side by side, so it gets them one by one, and they are then set in rows in their own order.

local graphviz = {}

local POINTS = 72 -- to the inch, which is its unit
local GAP, LEAST_ROW = 40, 1600
local NOT_FOUND = "127" -- the shell's status
local MISSING = "Graphviz's dot was not found: install it (on Debian, the package graphviz)"

local HEAD = [[digraph { graph [nodesep=0.2 ranksep=0.3 nslimit=10 mclimit=0.5]
node [shape=box fixedsize=true label=""] edge [arrowhead=none]
]]

-- Each has the numbers of its boxes, and its edges.
local function islands_of(drawing)
  local leaders, islands, by_leader = {}, {}, {}
  local function leader_of(box)
    leaders[box] = leaders[box] and leaders[box] ~= box and leader_of(leaders[box]) or box
    return leaders[box]
  end
  for _, edge in ipairs(drawing.edges) do
    local a, b = leader_of(edge[1]), leader_of(edge[2])
    leaders[math.max(a, b)] = math.min(a, b)
  end
  for box = 0, #drawing.boxes - 1 do
    if leader_of(box) == box then
      islands[#islands + 1] = { boxes = {}, edges = {} }
      by_leader[box] = islands[#islands]
    end
    table.insert(by_leader[leader_of(box)].boxes, box)
  end
  for _, edge in ipairs(drawing.edges) do
    table.insert(by_leader[leader_of(edge[1])].edges, edge)
  end
  return islands
end

local function describe(file, drawing, island)
  file:write(HEAD)
  for _, number in ipairs(island.boxes) do
    local box = drawing.boxes[number + 1]
    file:write(("%d [width=%.3f height=%.3f]\n"):format(number, box.width / POINTS, box.height / POINTS))
  end
  for _, edge in ipairs(island.edges) do
    file:write(("%d -> %d\n"):format(edge[1], edge[2]))
  end
  file:write("}\n")
end

-- Gives how many islands each drawing has.
local function describe_all(path, drawings)
  local file, counts = assert(io.open(path, "w")), {}
  for i, drawing in ipairs(drawings) do
    local islands = islands_of(drawing)
    for _, island in ipairs(islands) do
      describe(file, drawing, island)
    end
    counts[i] = #islands
  end
  file:close()
  return counts
end

-- Gives the text of each layout that it finished, and its exit status.
local function run_dot(path)
  local pipe = assert(io.popen(("{ dot -Tplain -y <'%s'; } 2>/dev/null; echo \" $?\""):format(path)))
  local output, layouts = pipe:read("*a") or "", {}
  pipe:close()
  for layout in output:gmatch("graph (.-\n)stop\n") do
    layouts[#layouts + 1] = layout
  end
  return layouts, output:match(" (%d+)\n$", -6)
end

local function points(inches)
  return math.floor(inches * POINTS + 0.5)
end

local function size_of(layout)
  local width, height = layout:match("^%S+ (%S+) (%S+)")
  return points(width), points(height)
end

-- Each edge gets, after its two boxes, the x and y of each point of its curve.
local function place(drawing, layout, left, top)
  for name, x, y in layout:gmatch("\nnode (%d+) (%S+) (%S+)") do
    drawing.boxes[name + 1].x, drawing.boxes[name + 1].y = left + points(x), top + points(y)
  end
  for from, to, curve in layout:gmatch("\nedge (%d+) (%d+) %d+ ([-+%de. ]+)") do
    local edge = { tonumber(from), tonumber(to) }
    for x, y in curve:gmatch("(%S+) (%S+)") do
      edge[#edge + 1], edge[#edge + 2] = left + points(x), top + points(y)
    end
    table.insert(drawing.edges, edge)
  end
end

local function set_in_rows(drawing, layouts)
  local room, left, top = LEAST_ROW, 0, 0
  for _, layout in ipairs(layouts) do
    room = math.max(room, (size_of(layout)))
  end
  drawing.width, drawing.height, drawing.edges = 0, 0, {}
  for _, layout in ipairs(layouts) do
    local width, height = size_of(layout)
    if left + width > room then
      left, top = 0, drawing.height + GAP
    end
    place(drawing, layout, left, top)
    drawing.width, drawing.height = math.max(drawing.width, left + width), math.max(drawing.height, top + height)
    left = left + width + GAP
  end
end

local function lay_out_through(path, drawings)
  local counts, done = describe_all(path, drawings), 0
  local layouts, status = run_dot(path)
  for i, drawing in ipairs(drawings) do
    if done + counts[i] > #layouts then
      error(status == NOT_FOUND and MISSING or ("Graphviz's dot failed, with status %s"):format(status), 0)
    end
    set_in_rows(drawing, table.move(layouts, done + 1, done + counts[i], 1, {}))
    done = done + counts[i]
  end
end

---Gives each drawing its width and height, and each box its middle. A problem does not cost the user the page.
---@param drawings luagrad.Drawing[]
---@return string? problem
function graphviz.lay_out(drawings)
  local path
  local ok, problem = pcall(function()
    path = os.tmpname()
    lay_out_through(path, drawings)
  end)
  if path then
    os.remove(path)
  end
  return not ok and "graphs are shown as lists, since " .. problem or nil
end

return graphviz
