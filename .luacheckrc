std = "luajit"
max_line_length = 120
self = false -- a method need not use its self
files["spec"] = { std = "+busted" }
files["tools/resolve_modules.lua"] = { globals = { "ResolveRequire" } }
files["examples/love"] = { globals = { "love" } }
files["examples/neovim"] = { read_globals = { "vim" } }
files["spec/support/play_game.lua"] = { globals = { "love" } }
files["spec/support/use_editor.lua"] = { globals = { "vim" } }
