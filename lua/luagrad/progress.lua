-- `lg.progress`: on a terminal, a bar that redraws itself; in a log, a line for each tenth of the work.

local check = require("luagrad.check")
local context = require("luagrad.context")
local core = require("luagrad.core")
local errors = require("luagrad.errors")
local lists = require("luagrad.lists")
local options = require("luagrad.options")
local ranks = require("luagrad.ranks")
local terminal = require("luagrad.terminal")

local BAR_WIDTH, REDRAW_SECONDS, LOG_LINES = 20, 0.1, 10
local BYTE_UNITS = { " B", " kB", " MB", " GB" }
-- A line that wrapped could not be redrawn, so the terminal's wrapping is off while it is written.
local REDRAW = "\r\27[?7l%s\27[K\27[?7h"

local now = context.C.lg_seconds

local function clock(seconds)
  seconds = math.floor(seconds + 0.5)
  local hours, minutes = math.floor(seconds / 3600), math.floor(seconds / 60) % 60
  return hours > 0 and ("%d:%02d:%02d"):format(hours, minutes, seconds % 60)
    or ("%d:%02d"):format(minutes, seconds % 60)
end

local function in_bytes(done, total)
  local power = total < 1e3 and 0 or total < 1e6 and 1 or total < 1e9 and 2 or 3
  local format = power == 0 and "%.0f" or "%.1f"
  return format:format(done / 1000 ^ power), format:format(total / 1000 ^ power), BYTE_UNITS[power + 1]
end

local function counts(bar)
  local done, total, unit = ("%d"):format(bar.done), ("%d"):format(bar.total), ""
  if bar.bytes then
    done, total, unit = in_bytes(bar.done, bar.total)
  end
  return (" "):rep(#total - #done) .. done .. "/" .. total .. unit
end

local function show(value)
  value = core.is_tensor(value) and value:item() or value
  return type(value) == "number" and value % 1 ~= 0 and ("%.4g"):format(value) or tostring(value)
end

---@class luagrad.Progress
---@field package total integer
---@field package done integer
---@field package label string?
---@field package bytes boolean
---@field package file file*
---@field package on_terminal boolean
---@field package values table<string, any>
---@field package started number
---@field package drawn number when it was last drawn
---@field package finished boolean?
local Progress = errors.namespace(check.receiver)
local metatable = { __index = Progress }

local function line_of(bar)
  local share, elapsed = bar.total > 0 and bar.done / bar.total or 1, now() - bar.started
  local parts = { bar.label }
  parts[#parts + 1] = ("%3d%%"):format(100 * share)
  if bar.on_terminal then
    local filled = math.floor(share * BAR_WIDTH)
    parts[#parts + 1] = "[" .. ("="):rep(filled) .. (" "):rep(BAR_WIDTH - filled) .. "]"
  end
  parts[#parts + 1] = counts(bar)
  local is_running = not bar.finished and bar.done > 0
  parts[#parts + 1] = is_running and clock(elapsed / share - elapsed) .. " left" or clock(elapsed)
  for _, name in ipairs(lists.sorted_keys(bar.values)) do
    parts[#parts + 1] = tostring(name) .. " " .. show(bar.values[name])
  end
  return table.concat(parts, "  ")
end

local function draw(bar)
  if bar.file == io.stderr and ranks.is_silent() then
    return
  end
  local line = line_of(bar)
  bar.file:write(bar.on_terminal and REDRAW:format(line) or line, (bar.finished or not bar.on_terminal) and "\n" or "")
  bar.file:flush()
  bar.drawn = now()
end

local function is_due(bar, before)
  if bar.on_terminal then
    return now() - bar.drawn >= REDRAW_SECONDS
  end
  return math.floor(bar.done * LOG_LINES / bar.total) > math.floor(before * LOG_LINES / bar.total)
end

local function move(bar, done)
  local before = bar.done
  bar.done = math.min(done, bar.total)
  if bar.done == bar.total then
    bar:finish()
  elseif not bar.finished and is_due(bar, before) then
    draw(bar)
  end
end

---Counts one step. The last one finishes the bar.
---```lua
---lg.progress(2, { file = io.tmpfile() }):step({ loss = 0.25 })
---```
---@param values? table<string, any> to show; a one-element tensor is read only when the bar is drawn
function Progress:step(values)
  self.values = values and check.table(values, "the values") or self.values
  move(self, self.done + 1)
end

---Says how much is done, for work that comes in uneven pieces. Reaching the total finishes the bar.
---```lua
---lg.progress(5e6, { bytes = true, file = io.tmpfile() }):set(1.2e6)
---```
---@param done integer
function Progress:set(done)
  move(self, check.count(done, "the count"))
end

---Ends the bar where it stands, for a loop that stops early.
---```lua
---lg.progress(100, { file = io.tmpfile() }):finish()
---```
function Progress:finish()
  if not self.finished then
    self.finished = true
    draw(self)
  end
end

local open_file = check.that("an open file", function(value)
  return io.type(value) == "file"
end)
local progress_options = options.define({
  label = { check.string },
  bytes = { check.boolean, false },
  file = { open_file },
})

---Makes a progress bar for `total` steps, with the time left.
---```lua
---local bar = lg.progress(3, { label = "epoch 1", file = io.tmpfile() })
---for i = 1, 3 do bar:step({ loss = 1 / i }) end
---```
---@param total integer
---@param opts? { label: string?, bytes: boolean?, file: file*? } `bytes` shows kB, MB or GB; the file is stderr by
---default
---@return luagrad.Progress
local function progress(total, opts)
  opts = progress_options(opts)
  local file = opts.file or io.stderr
  local bar = setmetatable({
    total = check.count(total, "the total"),
    done = 0,
    label = opts.label,
    bytes = opts.bytes,
    file = file,
    on_terminal = terminal.is_capable(file),
    values = {},
    started = now(),
  }, metatable)
  if bar.on_terminal then
    draw(bar)
  end
  return bar
end

return errors.named("progress", progress)
