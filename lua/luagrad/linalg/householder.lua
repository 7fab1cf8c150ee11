-- The QR factorization by Householder reflections, with LAPACK's choice of signs.

local core = require("luagrad.core")
local matrices = require("luagrad.linalg.matrices")
local operands = require("luagrad.operands")
local view = require("luagrad.view")

local householder = {}

local KEEP, ZERO, ONE = { keepdim = true }, operands.ZERO, operands.ONE

-- The reflection `I - weight * v * v'` that clears `column` below the row `step`. With nothing to clear it is `I`.
local function reflection(column, step)
  local rows, head = matrices.grid(column), matrices.rows(column, step)
  local tail, length = rows:gt(step):where(column, ZERO), matrices.lengths(rows:ge(step):where(column, ZERO))
  local is_needed = tail:ne(ZERO):any(-2, KEEP)
  local image = head:lt(ZERO):where(length, -length) -- the far one, so that `head - image` does not cancel
  return {
    v = rows:eq(step):where(ONE, tail / is_needed:where(head - image, ONE)),
    weight = is_needed:where((image - head) / image, ZERO),
  }
end

local function reflect(a, by)
  return a - by.v * (by.weight * (by.v * a):sum(-2, KEEP))
end

-- The offset of the column with the most left in it, from the row `step` down.
local function longest_column(a, step)
  return matrices.grid(a):ge(step):where(a:square(), ZERO):sum(-2, KEEP):argmax(-1, KEEP) - ONE
end

---An orthonormal `q` of `width` columns, and the `r` for which `q:matmul(r)` is `a`.
---@param width integer at least the smaller size of `a`, and at most its rows
---@param pivots? boolean takes the longest column first: `r` is then triangular only with its columns in that order
---@return luagrad.Tensor q, luagrad.Tensor r
function householder.qr(a, width, pivots)
  local rows, columns = matrices.grid(a)
  local reflections = {}
  for i, step in ipairs(matrices.steps(math.min(a:size(-2), a:size(-1)), a.device)) do
    local chosen = pivots and longest_column(a, step) or step
    local by = reflection(matrices.columns(a, chosen), step)
    a, reflections[i] = rows:gt(step):logical_and(columns:eq(chosen)):where(ZERO, reflect(a, by)), by
    core.realize({ a, by.v, by.weight })
  end
  local q = matrices.identity(a, width)
  for i = #reflections, 1, -1 do
    q = reflect(q, reflections[i]):realize()
  end
  return q, view.narrow(a, a.ndim - 1, 1, width)
end

return householder
