-- The device that the specs test, where they do not compare it with interp: LUAGRAD_DEVICE, or else cpu.

local chosen = os.getenv("LUAGRAD_DEVICE") or ""

return chosen ~= "" and chosen:gsub(":1$", "") or "cpu"
