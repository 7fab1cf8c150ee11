-- `luagrad viz`: runs a script, and writes a page that shows its graphs, kernels, times and memory. The recorder and
-- the page itself are in `lua/viz`, which only the executable has.

local context = require("luagrad.context")
local drafts = require("luagrad.files.drafts")
local executable = require("luagrad.executable")
local flags = require("luagrad.flags")
local origins = require("luagrad.commands.viz.origins")
local page = require("luagrad.commands.viz.page")
local targets = require("luagrad.commands.viz.targets")
local trace = require("luagrad.commands.viz.trace")

local COMMAND = {
  name = "viz",
  operand = "SCRIPT",
  rest = "arguments",
  about = "Runs a script, and writes one HTML page with its graphs, each kernel's rewrites and source, and a timeline.",
  flags = {
    { name = "output", value = "FILE", about = "the page; by default the script's name with .html, in this folder" },
    { name = "trace", value = "FILE", about = "also save the timeline as a Chrome trace, which Perfetto opens" },
  },
}

local function say(format, ...)
  io.stdout:flush()
  io.stderr:write("luagrad viz: ", format:format(...), "\n")
end

local function write(path, text)
  path = targets.for_this_rank(path)
  drafts.write_text(path, text)
  say("wrote %s", path)
end

-- Gives the function that stops the recording and writes the files, the first time that it is called.
local function record(run, files)
  local recorder, has_stopped = executable.open_recorder(), false
  recorder.start(context.pointer)
  local lines = origins.follow(recorder)
  return function(problem)
    if has_stopped then
      return
    end
    has_stopped = true
    origins.stop()
    local tables, figures = recorder.stop(context.pointer)
    run.problem, run.figures, run.origins, run.peak_bytes = problem, figures, lines, context.state.peak_bytes
    local html, warning = page.fill(recorder.page, run, tables)
    if warning then
      say("warning: %s", warning)
    end
    write(files.page, html)
    if files.trace then
      write(files.trace, trace.text(run, tables))
    end
  end
end

-- As `luagrad SCRIPT` has it: the executable and its options are below the script.
local function arg_for(script, arguments)
  local words = { [0] = script, unpack(arguments) }
  for i = -1, -math.huge, -1 do
    words[i] = arg[i]
    if not words[i] then
      return words
    end
  end
end

-- Reports a failure as `luagrad SCRIPT` does, without this command's frames, and gives its message.
local function run_script(main, arguments)
  local ok, failure = xpcall(main, executable.add_traceback, unpack(arguments))
  if ok then
    return nil
  end
  local text = type(failure) == "string" and failure or "(error object is not a string)"
  local message, traceback = text:match("^(.*)(\nstack traceback:.*)\n\t%[C%]: in function 'xpcall'")
  io.stdout:flush()
  io.stderr:write("luagrad: ", message or text, traceback or "", "\n")
  return message or text
end

local function exit_through(finish)
  local exit = os.exit
  local function finish_and_exit(code, close)
    local has_failed = code == false or (tonumber(code) or 0) ~= 0
    local ok, problem = pcall(finish, has_failed and ("os.exit(%s)"):format(tostring(code)) or nil)
    if not ok then
      say("%s", problem)
      code = has_failed and code or 1
    end
    exit(code, close)
  end
  os.exit = finish_and_exit -- luacheck: ignore 122
end

return flags.command(COMMAND, function(script, values, arguments)
  local main, problem = loadfile(script ~= "-" and script or nil)
  if not main then
    error(problem, 0)
  end
  local finish = record({ script = script, arguments = arguments }, targets.choose(script, values))
  exit_through(finish)
  _G.arg = arg_for(script, arguments)
  local failure = run_script(main, arguments)
  finish(failure)
  return failure and 1 or 0
end)
