/* Reads lines from a terminal with libedit, which is loaded on first use. */
#pragma once

#include <lua.h>

/* open_editor(history_path, complete) gives a table of functions, or nil and the reason why not:
 *   read(prompt)   a line, or several if they were pasted or recalled; false for Ctrl-C; nil at the end of
 * input remember(text) adds to the history On Tab, complete(text before the cursor) returns text to insert,
 * and perhaps text to show below the line. */
int editor_open(lua_State *L);
