-- :Babble learns to write like the buffer. Its attempts appear under the cursor's line, from noise to words, and the
-- last one is put into the buffer. You can go on typing meanwhile.
--
-- This file is the editor's side. model.lua has the learning.

local api = vim.api

local FEWEST_CHARACTERS, MOST_BYTES = 100, 1e6
local ROUNDS, STEPS_A_ROUND = 8, 100

local namespace = api.nvim_create_namespace("babble")
local running = {}

-- Resumes `work` from the editor's event loop until it ends. Between two turns, the editor is free.
local function in_turns(work, on_end)
  local thread = coroutine.create(work)
  local function turn()
    local ok, problem = coroutine.resume(thread)
    if coroutine.status(thread) == "dead" then
      on_end(not ok and problem or nil)
    else
      vim.defer_fn(turn, 1)
    end
  end
  turn()
end

local function text_of(buffer)
  if api.nvim_buf_get_offset(buffer, api.nvim_buf_line_count(buffer)) > MOST_BYTES then
    error("the buffer is over the limit of 1 MB", 0)
  end
  local text = table.concat(api.nvim_buf_get_lines(buffer, 0, -1, false), "\n") .. "\n"
  return (text:gsub("       +", "      ")) -- in a longer run of spaces, the model could not see where it started
end

local function babble(buffer, row)
  local text, prompt = text_of(buffer), api.nvim_buf_get_lines(buffer, row, row + 1, false)[1] .. "\n"
  if vim.str_utfindex(text) < FEWEST_CHARACTERS then
    error("the buffer has too little text to learn from", 0)
  end

  -- A mark follows its line when the buffer is edited.
  local mark, attempts = api.nvim_buf_set_extmark(buffer, namespace, row, 0, {}), {}
  local function marked_row()
    return api.nvim_buf_get_extmark_by_id(buffer, namespace, mark, {})[1]
  end
  local function show(line)
    table.insert(attempts, { { line, "Comment" } })
    api.nvim_buf_set_extmark(buffer, namespace, marked_row(), 0, { id = mark, virt_lines = attempts })
  end

  show("getting ready...")
  local model, loss = require("babble.model").new(text), nil
  for round = 1, ROUNDS do
    for _ = 1, STEPS_A_ROUND do
      loss = model:learn(0.01 * (1 - (round - 1) / ROUNDS))
      if not api.nvim_buf_is_loaded(buffer) then
        return
      end
    end
    show(("loss %.2f: %s"):format(loss, model:write(prompt, 60):gsub("%c", " ")))
  end
  local below = marked_row() + 1
  api.nvim_buf_set_lines(buffer, below, below, false, vim.split(model:write(prompt, 400), "\n"))
  vim.notify(("Babble: done, at a loss of %.2f. Press u to take it back"):format(loss))
end

local function run()
  local buffer, row = api.nvim_get_current_buf(), math.max(vim.fn.line(".") - 1, 0) -- at start-up the line is 0
  if running[buffer] then
    return
  end
  running[buffer] = true
  in_turns(function()
    babble(buffer, row)
  end, function(problem)
    running[buffer] = nil
    if api.nvim_buf_is_loaded(buffer) then
      api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
    end
    if problem then
      vim.notify("Babble: " .. tostring(problem), vim.log.levels.ERROR)
    end
  end)
end

return { run = run }
