-- Keeps the owners of borrowed memory alive. Lazy expressions may read it long after its tensor has gone, which only
-- the core can know.

local context = require("luagrad.context")
local persistent = require("luagrad.persistent")

local loans = {}

persistent.loans = persistent.loans or {}
local owners = persistent.loans

---@param loan ffi.cdata*
---@param owner any
function loans.keep(loan, owner)
  owners[loan] = owner
end

---Lets go of the owners whose memory nothing reads any more.
function loans.settle()
  for loan in pairs(owners) do
    if context.C.lg_loan_ended(loan) then
      owners[loan] = nil
    end
  end
end

return loans
