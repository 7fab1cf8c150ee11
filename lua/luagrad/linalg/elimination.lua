-- Gaussian elimination: the LU and Cholesky factorizations, and substitution through triangular matrices.

local core = require("luagrad.core")
local lists = require("luagrad.lists")
local matrices = require("luagrad.linalg.matrices")
local operands = require("luagrad.operands")
local shapes = require("luagrad.shapes")
local view = require("luagrad.view")

local elimination = {}

local KEEP, ZERO, ONE, MINUS_ONE = { keepdim = true }, operands.ZERO, operands.ONE, operands.constant(-1)

---@class luagrad.LU
---@field lower luagrad.Tensor with ones on its diagonal
---@field upper luagrad.Tensor
---@field order luagrad.Tensor a column of offsets: the rows of the matrix, in this order, are `lower:matmul(upper)`

---Factors square matrices with partial pivoting. Rows stay where they are until the end, and note their turn.
---@return luagrad.LU
function elimination.lu(a)
  local size, rows, columns = a:size(-1), matrices.grid(a)
  local turns = core.full(lists.with(a.shape, a.ndim, 1), size, "int32", a.device)
  for _, step in ipairs(matrices.steps(size, a.device)) do
    local column = matrices.columns(a, step)
    local chosen = turns:gt(step):where(column:abs(), MINUS_ONE):argmax(-2, KEEP) - ONE
    local pivot_row = matrices.rows(a, chosen)
    local pivot = matrices.columns(pivot_row, step)
    local multipliers = column / pivot:eq(ZERO):where(ONE, pivot)
    local eliminated = columns:eq(step):where(multipliers, a - multipliers * pivot_row)
    turns = rows:eq(chosen):where(step, turns)
    a = turns:gt(step):logical_and(columns:ge(step)):where(eliminated, a)
    core.realize({ a, turns })
  end
  local order = core.argsort(turns, a.ndim - 1, false)
  local both = matrices.rows(a, order)
  return { lower = both:tril(-1) + matrices.identity(a), upper = both:triu(), order = order }
end

---The determinant of the permutation: 1 or -1, as an even or an odd number of pairs is out of order.
---@param factors luagrad.LU
---@return luagrad.Tensor
function elimination.parity(factors)
  local inversions = factors.order:gt(matrices.transpose(factors.order)):triu():sum({ -2, -1 })
  return (1 - 2 * (inversions % 2)):cast(factors.upper.dtype)
end

---The `x` for which `lower:matmul(x)` is `b`, whose batch dims are the result's.
---@return luagrad.Tensor
function elimination.solve_lower(lower, b)
  local rows = matrices.grid(lower)
  for _, step in ipairs(matrices.steps(lower:size(-1), b.device)) do
    local column = matrices.columns(lower, step)
    local solved = matrices.rows(b, step) / matrices.rows(column, step)
    b = rows:gt(step):where(b - column * solved, rows:eq(step):where(solved, b)):realize()
  end
  return b
end

---The same for an upper triangular matrix, which is a lower one backwards.
---@return luagrad.Tensor
function elimination.solve_upper(upper, b)
  return elimination.solve_lower(upper:flip({ -2, -1 }), b:flip(-2)):flip(-2)
end

---The `x` for which the factored matrix times `x` is `b`. Batch dims broadcast.
---@param factors luagrad.LU
---@return luagrad.Tensor
function elimination.solve(factors, b)
  local permuted = matrices.rows(view.broadcast(b, shapes.broadcast(b.shape, factors.order.shape)), factors.order)
  return elimination.solve_upper(factors.upper, elimination.solve_lower(factors.lower, permuted))
end

---The Cholesky factor, from the lower triangle alone. Its diagonal is not positive from where a matrix has none.
---@return luagrad.Tensor
function elimination.cholesky(a)
  local rows, columns = matrices.grid(a)
  for _, step in ipairs(matrices.steps(a:size(-1), a.device)) do
    local remaining = matrices.columns(a, step)
    local root = matrices.rows(remaining, step):sqrt()
    local column = rows:eq(step):where(root, remaining / root)
    a = columns:gt(step):where(a - column * matrices.transpose(column), columns:eq(step):where(column, a)):realize()
  end
  return a:tril()
end

return elimination
