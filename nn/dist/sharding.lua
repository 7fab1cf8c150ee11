-- An optimizer's state, divided among the ranks. Each parameter has one owner, which alone keeps its state and steps
-- it, and then sends it to the others. Whole parameters suit every rule, even those that take norms of them.

local buckets = require("luagrad.dist.buckets")
local lists = require("luagrad.lists")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

---@class luagrad.Sharding
---@field share_weights fun(members: table[]) follows a step of those
---@field gather fun(): table the optimizer's tensors with every rank's state, for which all the ranks have to ask
---@field with_stand_ins fun(): table the same, with tensors that lead nowhere for the other ranks' state

-- The largest first, each to the rank that has least so far.
local function choose_owners(members, size)
  local order, loads = lists.range(1, #members), lists.filled(size, 0)
  table.sort(order, function(a, b)
    local larger_by = members[a].parameter:numel() - members[b].parameter:numel()
    return larger_by > 0 or larger_by == 0 and a < b
  end)
  for _, i in ipairs(order) do
    local owner = 1
    for rank = 2, size do
      owner = loads[rank] < loads[owner] and rank or owner
    end
    members[i].owner, loads[owner] = owner, loads[owner] + members[i].parameter:numel()
  end
end

local function with_stand_ins(opt, names)
  local tensors = { state = {} }
  for key, value in pairs(opt._tensors) do
    tensors[key] = tensors[key] or value
  end
  for i, member in ipairs(opt._members) do
    tensors.state[i] = {}
    for _, name in ipairs(names[i]) do
      tensors.state[i][name] = opt._tensors.state[i][name] or member.parameter:zeros_like({ dtype = member.dtype })
    end
  end
  return tensors
end

-- What comes from other ranks is kept on the host, since a device may have room for a shard and no more.
local function gather(opt, names, world)
  local tensors = with_stand_ins(opt, names)
  for owner = 1, world.size do
    local parts, places = {}, {}
    for i, member in ipairs(opt._members) do
      for _, name in ipairs(member.owner == owner and names[i] or {}) do
        parts[#parts + 1], places[#places + 1] = tensors.state[i][name], { tensors.state[i], name }
      end
    end
    buckets.broadcast(parts, "a sharded optimizer's state", owner, function(j, value)
      local kept, name = unpack(places[j])
      kept[name] = owner == world.rank and kept[name] or value:to("cpu")
      return kept[name]
    end)
  end
  return tensors
end

local function share_weights(members, world)
  local owned = {}
  for _, member in ipairs(members) do
    owned[member.owner] = owned[member.owner] or {}
    table.insert(owned[member.owner], member.parameter)
  end
  for owner = 1, world.size do
    buckets.copy_from(owned[owner] or {}, "a sharded optimizer's step", owner, world.rank)
  end
end

---@param opt luagrad.Optimizer
---@param world luagrad.World
local function shard(opt, world)
  local names = lists.map(opt._tensors.state, lists.sorted_keys)
  choose_owners(opt._members, world.size)
  for i, member in ipairs(opt._members) do
    member.is_elsewhere = member.owner ~= world.rank
    for _, name in ipairs(member.is_elsewhere and names[i] or {}) do
      opt._tensors.state[i][name]:free()
      opt._tensors.state[i][name] = nil
    end
  end
  rawset(opt, "_sharding", {
    share_weights = function(members)
      share_weights(members, world)
    end,
    gather = function()
      return gather(opt, names, world)
    end,
    with_stand_ins = function()
      return with_stand_ins(opt, names)
    end,
  })
end

return shard
