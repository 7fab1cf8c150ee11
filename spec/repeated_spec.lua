-- One recording for many tables of a kind.

local collect = require("spec.support.collect")
local expect = require("spec.support.expect")
local lg = require("luagrad")
local repeated = require("luagrad.jit.repeated")

describe("a repeated function", function()
  local total, recordings, each
  local beside = {}

  before_each(function()
    total, recordings = lg.zeros(2, 2), {}
    each = repeated(function(unit, row)
      recordings[#recordings + 1] = unit
      local weight = unit.choose and unit.choose() or unit.weight or beside[unit]
      unit.total:narrow(1, row, 1):assign(unit.total:narrow(1, row, 1) * (unit.gain or 10) + weight:sum(1))
    end)
  end)

  local function unit_of(weight, more)
    more = more or {}
    more.weight, more.total = weight, total
    return more
  end

  local function rows(first, second)
    return lg.tensor({ { first, second }, { 0, 0 } })
  end

  it("is recorded once for tables that differ only in their tensors, and for each value of a variable", function()
    local units, row = { unit_of(rows(1, 2)), unit_of(rows(3, 4)), unit_of(rows(5, 6)) }, lg.variable("row", 1, 2)
    each(units, false, row:bind(1))
    expect.same(total:sum(), 0)
    each(units, true, row:bind(1))
    units[2].weight:assign(0)
    each(units, true, row:bind(2))
    expect.same({ total, #recordings }, { { { 135, 246 }, { 105, 206 } }, 1 })
  end)

  it("is recorded again for another number, dtype, shape or view", function()
    local base = lg.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
    each({
      unit_of(rows(1, 1)),
      unit_of(rows(1, 1), { gain = 2 }),
      unit_of(rows(1, 1):cast("int32")),
      unit_of(lg.ones(1, 2)),
      unit_of(base:clone():narrow(1, 1, 1)),
      unit_of(base:clone():narrow(1, 3, 1)),
      unit_of(base:clone():narrow(1, 3, 1)),
    }, true, 1)
    assert.are.same({ 311155, 311266, 6 }, { total[{ 1, 1 }]:item(), total[{ 1, 2 }]:item(), #recordings })
  end)

  it("is recorded for each table if it reads a tensor that the table does not hold", function()
    local units = { unit_of(), unit_of() }
    beside[units[1]], beside[units[2]] = rows(1, 2), rows(3, 4)
    each(units, true, 1)
    expect.same({ total[1], #recordings }, { { 13, 24 }, 2 })
  end)

  it("is recorded for each table that holds a user's code, which may name another table's tensor", function()
    local first = rows(1, 2)
    local function choose()
      return first
    end
    each({ unit_of(first, { choose = choose }), unit_of(rows(3, 4), { choose = choose }) }, true, 1)
    expect.same(total[1], { 11, 22 })
  end)

  it("is recorded for each table whose settings are private to an object, or under unusual keys", function()
    local class, ones = {}, rows(1, 1)
    each = repeated(function(unit)
      unit.total:assign(unit.total * 10 + unit.weight * (unit.gains or unit.object._gains)[unit.key])
    end)
    each({
      unit_of(ones, { key = 1, object = setmetatable({ _gains = { 1 } }, class) }),
      unit_of(ones, { key = 1, object = setmetatable({ _gains = { 2 } }, class) }),
      unit_of(ones, { key = true, gains = { [true] = 3 } }),
      unit_of(ones, { key = true, gains = { [true] = 4 } }),
    }, true)
    expect.same(total[1], { 1234, 1234 })
  end)

  it("lets go of a table whose recording can serve no other", function()
    local outside, held = rows(1, 2), setmetatable({}, { __mode = "k" })
    each = repeated(function(unit)
      unit.total:assign(unit.total + outside)
    end)
    local function run()
      local unit = unit_of()
      held[unit] = true
      each({ unit }, true)
    end
    run()
    run()
    collect()
    expect.same({ total[1], next(held) == nil }, { { 2, 4 }, true })
  end)

  it("outlives the table that it was recorded for", function()
    local first, second = unit_of(rows(1, 2)), unit_of(rows(3, 4))
    local units = { first, second }
    each(units, true, 1)
    first.weight:free()
    units[1], units[2] = second, unit_of(rows(5, 6))
    each(units, true, 1)
    expect.same({ total[1], #recordings }, { { 1335, 2446 }, 2 })
  end)

  it("tells tables whose tensors share a base from those whose tensors do not", function()
    each({ unit_of(rows(1, 2)), unit_of(total) }, true, 1)
    expect.same({ total[1], #recordings }, { { 11, 22 }, 2 })
  end)
end)
