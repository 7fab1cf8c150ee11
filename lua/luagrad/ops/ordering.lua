-- Sorting, and the largest or smallest few. Sorts are stable, and take NaN as the largest value.

local check = require("luagrad.check")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local operands = require("luagrad.operands")
local options = require("luagrad.options")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local sort_options = options.define({ descending = { check.boolean, false } })
local topk_options = options.define({ largest = { check.boolean, true } })

local function dim_and_options(t, dim, opts, parse)
  dim, opts = options.after(dim, opts)
  return check.dim(dim or -1, t.ndim), parse(opts)
end

---The positions that would sort `dim`.
---```lua
---lg.tensor({ 30, 10, 20 }):argsort() --> {2, 3, 1}
---```
---@param dim? integer the last by default
---@param opts? { descending: boolean? }
---@return luagrad.Tensor
function Tensor:argsort(dim, opts)
  dim, opts = dim_and_options(self, dim, opts, sort_options)
  return core.argsort(self, dim, opts.descending) + operands.ONE
end

---Sorts along `dim`.
---```lua
---lg.tensor({ 30, 10, 20 }):sort() --> {10, 20, 30}, {2, 3, 1}
---```
---@param dim? integer the last by default
---@param opts? { descending: boolean? }
---@return luagrad.Tensor values, luagrad.Tensor positions
function Tensor:sort(dim, opts)
  dim, opts = dim_and_options(self, dim, opts, sort_options)
  local offsets = core.argsort(self, dim, opts.descending)
  return core.gather(self, dim, offsets), offsets + operands.ONE
end

---The `k` largest values along `dim`, in order.
---```lua
---lg.tensor({ 30, 10, 20 }):topk(2) --> {30, 20}, {1, 3}
---```
---@param k integer
---@param dim? integer the last by default
---@param opts? { largest: boolean? } if false, the smallest
---@return luagrad.Tensor values, luagrad.Tensor positions
function Tensor:topk(k, dim, opts)
  dim, opts = dim_and_options(self, dim, opts, topk_options)
  if check.count(k, "k") > self:size(dim) then
    errors.raise("k is %d, but dim %d has only %d elements", k, dim, self:size(dim))
  end
  local offsets = core.argsort(self, dim, opts.largest):narrow(dim, 1, k)
  return core.gather(self, dim, offsets), offsets + operands.ONE
end
