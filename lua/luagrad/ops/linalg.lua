-- Linear algebra on the matrices in the last two dims, as in `torch.linalg`. Half floats and integers are computed in
-- float32. Derivatives are exact up to the third order. The algorithms are in `linalg/`.

local check = require("luagrad.check")
local core = require("luagrad.core")
local derivatives = require("luagrad.linalg.derivatives")
local dtypes = require("luagrad.dtypes")
local elimination = require("luagrad.linalg.elimination")
local errors = require("luagrad.errors")
local householder = require("luagrad.linalg.householder")
local jacobi = require("luagrad.linalg.jacobi")
local lg = require("luagrad.namespace")
local lists = require("luagrad.lists")
local matrices = require("luagrad.linalg.matrices")
local operands = require("luagrad.operands")
local options = require("luagrad.options")
local shapes = require("luagrad.shapes")
local view = require("luagrad.view")

---@class luagrad.Tensor
local Tensor = require("luagrad.tensor")

local ZERO, format, transpose = operands.ZERO, shapes.format, matrices.transpose

local cholesky_options = options.define({ upper = { check.boolean, false } })
local qr_options = options.define({ mode = { check.one_of({ "reduced", "complete" }), "reduced" } })
local svd_options = options.define({ full_matrices = { check.boolean, true } })

local function read_matrices(t)
  check.rank(t, 2, nil, "the matrix")
  return operands.as_floats(t)
end

local function read_square(t)
  local a, dtype = read_matrices(t)
  if a:size(-2) ~= a:size(-1) then
    errors.raise("the matrix must be square, but its shape is %s", format(a.shape))
  end
  return a, dtype
end

-- Fails unless all of `ok` is true, with the first position along its last dim that is not.
local function require_all(ok, message)
  local size = ok:size(-1)
  local first = core.reduce("min", ok:where(size + 1, core.iota(size, "int32", ok.device) + 1), { ok.ndim })
  core.require(first:gt(size), first, message)
end

local function first_columns(a, count)
  return view.narrow(a, a.ndim, 1, count)
end

-- `left`, followed by the columns of `a` that come after as many.
local function replace_columns(a, left)
  return lg.cat({ left, view.narrow(a, a.ndim, left:size(-1) + 1, a:size(-1) - left:size(-1)) }, -1)
end

local function inverse_of(factors)
  return elimination.solve(factors, matrices.identity(factors.upper))
end

local function invertible_factors(a)
  local factors = elimination.lu(a:detach())
  require_all(factors.upper:diagonal():ne(ZERO), "the matrix is singular: pivot %s is zero")
  return factors
end

local function solve(a, b)
  local factors = invertible_factors(a)
  local x = elimination.solve(factors, b:detach())
  return (core.is_tracked(a) or core.is_tracked(b)) and derivatives.solution(a, b, inverse_of(factors), x) or x
end

local function check_right_side(a, b, given)
  if a[#a] ~= b[#b - 1] or not shapes.common(lists.slice(a, 1, #a - 2), lists.slice(b, 1, #b - 2)) then
    errors.raise("the matrix %s and the right side %s do not fit together", format(a), format(given))
  end
end

---The `x` for which `self:matmul(x)` is `b`. Batch dims broadcast. A singular matrix is an error.
---```lua
---lg.tensor({ { 0, 2 }, { 1, 1 } }):solve(lg.tensor({ 4, 5 })) --> {3, 2}
---```
---@param b luagrad.Tensor matrices; or vectors, if it has one dim or this tensor's shape less its last
---@return luagrad.Tensor
function Tensor:solve(b)
  local shape = check.rank(b, 1, nil, "the right side")
  check.same_device(self, b)
  local a, dtype = read_square(core.convert(self, dtypes.promote(self.dtype, b.dtype)))
  local is_vector = #shape == 1 or shapes.equal(shape, lists.slice(a.shape, 1, a.ndim - 1))
  local columns = core.convert(is_vector and b:unsqueeze(-1) or b, a.dtype)
  check_right_side(a.shape, columns.shape, shape)
  local x = solve(a, columns)
  return (is_vector and x:squeeze(-1) or x):cast(dtype)
end

---The inverse of each matrix. A singular one is an error.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):inverse() --> {{-2, 1}, {1.5, -0.5}}
---```
---@return luagrad.Tensor
function Tensor:inverse()
  local a, dtype = read_square(self)
  local inverse = inverse_of(invertible_factors(a))
  return (core.is_tracked(a) and derivatives.solution(a, matrices.identity(a), inverse, inverse) or inverse):cast(dtype)
end

local function determinant(factors)
  return elimination.parity(factors) * factors.upper:diagonal():prod(-1)
end

-- The factors of an invertible matrix within rounding of this one, whose determinant has the same gradient.
local function without_zero_pivots(factors)
  local upper = factors.upper
  local nudge = dtypes.epsilon(upper.dtype) * matrices.scale(upper, { upper.ndim - 1, upper.ndim })
  upper = upper:eq(ZERO):where(nudge * matrices.identity(upper), upper)
  return { lower = factors.lower, upper = upper, order = factors.order }
end

---The determinant of each matrix.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):det() --> -2
---```
---@return luagrad.Tensor
function Tensor:det()
  local a, dtype = read_square(self)
  local factors = elimination.lu(a:detach())
  local value = determinant(factors)
  if core.is_tracked(a) then
    local nearby = without_zero_pivots(factors)
    local growth = derivatives.change_in_log_determinant(a, inverse_of(nearby)):exp()
    value = core.with_history(value, determinant(nearby) * growth)
  end
  return value:cast(dtype)
end

---The sign of each determinant and the logarithm of its magnitude, which do not overflow.
---```lua
---lg.tensor({ { 1, 2 }, { 3, 4 } }):slogdet() --> -1, 0.6931
---```
---@return luagrad.Tensor sign, luagrad.Tensor logarithm
function Tensor:slogdet()
  local a, dtype = read_square(self)
  local factors = elimination.lu(a:detach())
  local pivots = factors.upper:diagonal()
  local logarithm = pivots:abs():log():sum(-1)
  if core.is_tracked(a) then
    logarithm = logarithm + derivatives.change_in_log_determinant(a, inverse_of(factors))
  end
  return (elimination.parity(factors) * pivots:sign():prod(-1)):cast(dtype), logarithm:cast(dtype)
end

---The lower triangular `l` for which `l:matmul(l:t())` is this symmetric matrix, of which only the lower triangle is
---read. One that is not positive-definite is an error.
---```lua
---lg.tensor({ { 4, 2 }, { 2, 10 } }):cholesky() --> {{2, 0}, {1, 3}}
---```
---@param opts? { upper: boolean? } if true, reads the upper triangle and gives the transpose of `l`
---@return luagrad.Tensor
function Tensor:cholesky(opts)
  local upper, a, dtype = cholesky_options(opts).upper, read_square(self)
  local l = elimination.cholesky((upper and transpose(a) or a):detach())
  require_all(l:diagonal():gt(ZERO), "the matrix is not positive-definite: its leading minor of order %s is not")
  l = core.is_tracked(a) and derivatives.cholesky(a, l) or l
  return (upper and transpose(l) or l):cast(dtype)
end

---A `q` with orthonormal columns and an upper triangular `r` whose product is this matrix. The gradient needs its first
---columns, as many as `r` has rows, to be independent.
---```lua
---lg.tensor({ { 3 }, { 4 } }):qr() --> {{-0.6}, {-0.8}}, {{-5}}
---```
---@param opts? { mode: "reduced"|"complete"? } a complete `q` is square; of a tall matrix, it has no gradient
---@return luagrad.Tensor q, luagrad.Tensor r
function Tensor:qr(opts)
  local a, dtype = read_matrices(self)
  local rank = math.min(a:size(-2), a:size(-1))
  local width = qr_options(opts).mode == "complete" and a:size(-2) or rank
  if core.is_tracked(a) and width > rank then
    errors.raise('the mode "complete" has no gradient for the tall shape %s: detach it', format(a.shape))
  end
  local q, r = householder.qr(a:detach(), width)
  if core.is_tracked(a) then
    q = derivatives.qr(first_columns(a, rank), q, first_columns(r, rank))
    r = core.with_history(r, transpose(q):matmul(a):triu())
  end
  return q:cast(dtype), r:cast(dtype)
end

local function tall_svd(a, is_full)
  local rank = a:size(-1)
  local u, s, v = jacobi.svd(a:detach(), is_full and a:size(-2) or rank)
  if core.is_tracked(a) then
    local spanning
    spanning, s, v = unpack(derivatives.svd(a, first_columns(u, rank), s, v))
    u = replace_columns(u, spanning)
  end
  return u, s:squeeze(-2), v
end

---The singular value decomposition: this matrix is `(u * s):matmul(vh)`, where `s` descends, and the columns of `u` and
---the rows of `vh` are orthonormal. By default both are made square by further vectors, which have no gradient.
---```lua
---local u, s, vh = lg.tensor({ { 3, 0 }, { 0, -4 }, { 0, 0 } }):svd({ full_matrices = false })
---u.shape, s, vh.shape --> {3, 2}, {4, 3}, {2, 2}
---```
---@param opts? { full_matrices: boolean? } if false, there is only a vector for each singular value
---@return luagrad.Tensor u, luagrad.Tensor s, luagrad.Tensor vh
function Tensor:svd(opts)
  local is_full, a, dtype = svd_options(opts).full_matrices, read_matrices(self)
  core.require(a:isfinite(), a, "the matrix must be finite, but holds %s")
  local is_wide = a:size(-1) > a:size(-2)
  local u, s, v = tall_svd(is_wide and transpose(a) or a, is_full)
  if is_wide then
    u, v = v, u
  end
  return u:cast(dtype), s:cast(dtype), transpose(v):cast(dtype)
end
