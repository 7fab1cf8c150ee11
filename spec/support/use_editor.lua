-- Run inside Neovim: gives :Babble on the first line, edits the buffer meanwhile, and prints what came of it.

local outcome, ticks, longest = nil, 0, 0

function vim.notify(message)
  outcome = message
end

local timer, last, started = vim.loop.new_timer(), vim.loop.hrtime(), vim.loop.hrtime()
timer:start(1, 1, function()
  local now = vim.loop.hrtime()
  ticks, longest, last = ticks + 1, math.max(longest, now - last), now
end)

local lines_before = vim.api.nvim_buf_line_count(0)
vim.cmd("Babble")
vim.api.nvim_buf_set_lines(0, 0, 0, false, { "typed meanwhile" })
vim.wait(120000, function()
  return outcome ~= nil
end, 5)

local added = vim.api.nvim_buf_line_count(0) - lines_before
local seconds = (vim.loop.hrtime() - started) / 1e9
io.write(tostring(outcome), "\n", table.concat(vim.api.nvim_buf_get_lines(0, 0, added + 1, false), "\n"), "\n")
io.write(
  ("the event loop ran %d times in %.1f s, and paused for at most %.0f ms\n"):format(ticks, seconds, longest / 1e6)
)
vim.cmd("quitall!")
