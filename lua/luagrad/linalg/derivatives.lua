-- Gives the results of linear algebra their histories, from the equations that they satisfy and not from the steps that
-- found them.
--
-- `da` is a change in `a`: its value is zero, and its history is a's. Each function says what change in the results
-- keeps their equation true. The terms that are products of changes come from the estimate before, and each pass makes
-- one more order of derivative exact. As those terms are zero, they add no rounding to the lower orders.

local core = require("luagrad.core")
local elimination = require("luagrad.linalg.elimination")
local lists = require("luagrad.lists")
local matrices = require("luagrad.linalg.matrices")
local operands = require("luagrad.operands")

local derivatives = {}

local ORDERS = 3
local ZERO, HALF = operands.ZERO, operands.constant(0.5)
local transpose = matrices.transpose

local function change_in(t)
  return core.with_history(t:zeros_like(), t)
end

-- The values, with the histories of the changes that `improve` converges on.
local function with_changes(values, improve)
  local changes = lists.map(values, function(value)
    return value:zeros_like()
  end)
  for _ = 1, ORDERS do
    changes = lists.map({ improve(unpack(changes)) }, change_in)
  end
  return lists.map(values, function(value, i)
    return core.with_history(value, changes[i])
  end)
end

-- The lower triangular matrix which, added to its transpose, gives this symmetric one.
local function lower_half(symmetric)
  return symmetric:tril(-1) + HALF * symmetric:tril():triu()
end

local function reciprocal_or_zero(t)
  local reciprocal = t:reciprocal()
  return reciprocal:isinf():where(ZERO, reciprocal)
end

---From `a x = b`.
---@return luagrad.Tensor x
function derivatives.solution(a, b, inverse, x)
  local da, db = change_in(a), change_in(b)
  return with_changes({ x }, function(dx)
    return inverse:matmul(db - da:matmul(x + dx))
  end)[1]
end

---The change in `log |det a|`, which is the trace of the series for `log(I + inverse da)`.
---@return luagrad.Tensor
function derivatives.change_in_log_determinant(a, inverse)
  local ratio = inverse:matmul(change_in(a))
  local power, series = ratio, ratio
  for order = 2, ORDERS do
    power = -power:matmul(ratio)
    series = series + power / order
  end
  return change_in(series:diagonal():sum(-1))
end

---From `l l' = a`, where `a` stays symmetric.
---@return luagrad.Tensor l
function derivatives.cholesky(a, l)
  local da, inverse = change_in(HALF * (a + transpose(a))), elimination.solve_lower(l, matrices.identity(l))
  return with_changes({ l }, function(dl)
    return l:matmul(lower_half(inverse:matmul(da - dl:matmul(transpose(dl))):matmul(transpose(inverse))))
  end)[1]
end

---From `q r = a` and `q' q = I`, where `r` is square.
---@return luagrad.Tensor q
function derivatives.qr(a, q, r)
  local da, inverse = change_in(a), elimination.solve_upper(r, matrices.identity(r))
  return with_changes({ q, r }, function(dq, dr)
    local moved = (da - dq:matmul(dr)):matmul(inverse)
    local within = transpose(q):matmul(moved)
    local stretch = transpose(lower_half(within + transpose(within) + transpose(dq):matmul(dq)))
    return moved - q:matmul(stretch), stretch:matmul(r)
  end)[1]
end

---From `a v = u s`, `u' u = I` and `v' v = I`, where `v` is square and `s` is a row. Vectors that share a singular
---value have no derivative, and are taken not to turn toward each other.
---@return luagrad.Tensor[] factors u, s and v
function derivatives.svd(a, u, s, v)
  local da, over_s = change_in(a), reciprocal_or_zero(s)
  local over_gaps, over_sums = reciprocal_or_zero(s - transpose(s)), reciprocal_or_zero(s + transpose(s))
  return with_changes({ u, s, v }, function(du, ds, dv)
    local moved = da:matmul(v + dv) - du * ds
    local within = transpose(u):matmul(moved)
    local u_excess, v_excess = HALF * transpose(du):matmul(du), HALF * transpose(dv):matmul(dv)
    local p = within + u_excess * s - transpose(s) * v_excess
    local together, apart = HALF * (p + transpose(p)) * over_gaps, HALF * (p - transpose(p)) * over_sums
    return u:matmul(together + apart - u_excess) + (moved - u:matmul(within)) * over_s,
      p:diagonal():unsqueeze(-2),
      v:matmul(together - apart - v_excess)
  end)
end

return derivatives
