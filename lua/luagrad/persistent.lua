-- What must outlive a reload of the modules. FFI declarations and metatypes are permanent, and tensors made before a
-- reload must keep working, so the context and everything that goes with it live in the Lua state's registry.

local registry = debug.getregistry()

registry.luagrad = registry.luagrad
  or {
    names = setmetatable({}, { __mode = "k" }), -- public function -> the name that its errors carry
    metamethods = {}, -- what the permanent metatype dispatches to
    without_grad = setmetatable({}, { __mode = "k" }), -- coroutine -> whether it is inside `lg.no_grad`
    no_grad_blocks = 0, -- open in all coroutines
  }

---@type table<string, any>
local persistent = registry.luagrad

return persistent
