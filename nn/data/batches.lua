-- Cuts tensors into batches along their first dim, in order or shuffled anew for each pass.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local options = require("luagrad.options")
local positions = require("luagrad.positions")

local batch_options = options.define({
  size = { check.positive_count, 1 },
  shuffle = { check.boolean, false },
  drop_last = { check.boolean, false },
})

local function count_rows(tensors)
  local rows = check.rank(tensors[1], 1, nil, "each tensor")[1]
  for i, t in ipairs(tensors) do
    check.same_device(tensors[1], t)
    if check.rank(t, 1, nil, "each tensor")[1] ~= rows then
      errors.raise("tensor 1 has %d rows, but tensor %d has %d", rows, i, #t)
    end
  end
  return rows
end

local function one_pass(tensors, count, opts)
  local rows, served = #tensors[1], 0
  core.realize(tensors)
  local order = opts.shuffle and positions.to_offsets(lg.randperm(rows, { device = tensors[1].device }), rows):realize()
  return function()
    if served == count then
      return nil
    end
    local first = served * opts.size + 1
    local length = math.min(opts.size, rows - first + 1)
    served = served + 1
    return unpack(lists.map(tensors, function(t)
      return order and positions.take(t, 1, order:narrow(1, first, length)) or t:narrow(1, first, length):clone()
    end))
  end
end

---Batches of the rows of several tensors. `#batches` is their number, and each call starts a pass over them.
---```lua
---local batches, sums = lg.data.batches({ lg.range(1, 5) }, { size = 2 }), {}
---for x in batches() do sums[#sums + 1] = x:sum() end
---#batches, sums --> 3, {3, 7, 5}
---```
---@param tensors luagrad.Tensor[] with equally many rows
---@param opts? { size: integer?, shuffle: boolean?, drop_last: boolean? } `drop_last` leaves out a short last batch
---@return any
local function batches(tensors, opts)
  tensors = lists.slice(check.tensors(tensors, "the tensors"))
  local given = batch_options(opts)
  local count = (given.drop_last and math.floor or math.ceil)(count_rows(tensors) / given.size)
  local proxy = newproxy(true) -- LuaJIT honours __len on userdata, but not on tables
  local metatable = getmetatable(proxy)
  function metatable.__len()
    return count
  end
  function metatable.__call(_, ...)
    if select("#", ...) > 0 then
      errors.raise("batches: call it to start a pass: for x, y in batches() do")
    end
    return one_pass(tensors, count, given)
  end
  return proxy
end

return batches
