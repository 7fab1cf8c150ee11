-- Lets go of all that nothing refers to, and gives the bytes that tensors still hold.

local lg = require("luagrad")

return function(opts)
  if not (opts and opts.keep_traces) then
    jit.flush() -- compiled code may keep a closure, and so its tensors
  end
  for _ = 1, 3 do
    collectgarbage()
    lg.stats()
  end
  return lg.stats().bytes
end
