-- The C interface of an export: its header, and the functions that the header declares.

local dtypes = require("luagrad.dtypes")
local ffi = require("ffi")
local lists = require("luagrad.lists")
local shapes = require("luagrad.shapes")

local interface = {}

local MOST_ON_STACK = 64 * 1024
local C_TYPES = { bool = "bool", float16 = "uint16_t", bfloat16 = "uint16_t" }

local HEADER = [[
/* Written by lg.export. Compile $name.c as C99 or later, and link with libm.
 *
 * Each tensor is an array in row-major order. No output may overlap an input or another output.
 *
$tensors
 *
 * The functions allocate nothing and keep no state, so any number of threads may call them at once.
$status */
#ifndef $NAME_EXPORT_H
#define $NAME_EXPORT_H

#include <stdbool.h>
#include <stdint.h>

#define $NAME_WORKSPACE_BYTES $bytes

#ifdef __cplusplus
extern "C" {
#endif

/* `workspace` is $NAME_WORKSPACE_BYTES of memory, of any alignment and contents, that nothing else uses
 * during the call. */
int $name_run_with(void *workspace, $parameters);

$stack

#ifdef __cplusplus
}
#endif

#endif
]]

local STACK_DECLARATION = [[
/* The same, with the workspace on the stack. */
int $name_run($parameters);]]

local NOT_ON_STACK = "/* There is no $name_run, since the workspace is too large for the stack. */"

local RUN_WITH = [[

int $name_run_with(void *workspace, $parameters) {
  return run(workspace, (void *)&weights, (void *[]){$pointers});
}
]]

local RUN = [[

int $name_run($parameters) {
  char workspace[$NAME_WORKSPACE_BYTES];
  return $name_run_with(workspace, $arguments);
}
]]

local function fill(template, words)
  return (template:gsub("%$([a-zA-Z]+)", words))
end

-- With no star or slash it cannot open or close a comment, and with no backslash or question mark, join two lines.
local function as_comment(text)
  return (text:gsub("[^ -~]", "_"):gsub("[*/\\?]", "_"))
end

local function parameters_of(program)
  local parameters = {}
  local function add(ports, prefix, qualifier)
    for i, port in ipairs(ports) do
      local c_type = C_TYPES[port.dtype] or dtypes.by_name[port.dtype].ctype
      parameters[#parameters + 1] = { name = prefix .. i, type = qualifier .. c_type, port = port }
    end
  end
  add(program.inputs, "in", "const ")
  add(program.outputs, "out", "")
  return parameters
end

local function declaration(parameter)
  return ("%s *%s"):format(parameter.type, parameter.name)
end

local function description(parameter)
  local port = parameter.port
  local form = port.dtype .. " " .. shapes.format(port.shape)
  return (" *   %-6s %-28s %s"):format(parameter.name, form, as_comment(port.path))
end

local function status_text(exported)
  if exported.checks == 0 then
    return " * They return 0."
  end
  local lines = { " * They return 0, or the number of a check that failed, and then the outputs mean nothing:", " *" }
  for i = 1, exported.checks do
    local message = ffi.string(exported.messages[i - 1]):gsub("%%s", "x", 1)
    lines[#lines + 1] = (" *   %-6d %s"):format(i, as_comment(message))
  end
  return table.concat(lines, "\n")
end

---@param program luagrad.Program
---@param name string
---@return string header, string definitions which follow the core's code and the weights
function interface.texts(program, name)
  local parameters = parameters_of(program)
  local function each(show, separator)
    return table.concat(lists.map(parameters, show), separator or ", ")
  end
  local words = {
    name = name,
    NAME = name:upper(),
    bytes = ("%.0f"):format(program.exported.workspace_bytes),
    status = status_text(program.exported),
    tensors = each(description, "\n"),
    parameters = each(declaration),
    arguments = each(function(parameter)
      return parameter.name
    end),
  }
  words.pointers = words.arguments:gsub("in%d", "(void *)%0")
  local fits_stack = program.exported.workspace_bytes < MOST_ON_STACK
  words.stack = fill(fits_stack and STACK_DECLARATION or NOT_ON_STACK, words)
  return fill(HEADER, words), fill(RUN_WITH .. (fits_stack and RUN or ""), words)
end

return interface
