std = "luajit"
max_line_length = 120
self = false -- a method need not use its self
files["spec"] = { std = "+busted" }
files["tools/resolve_modules.lua"] = { globals = { "ResolveRequire" } }
