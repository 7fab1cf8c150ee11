/* Child processes that a call waits for, at the latest as it returns. */
#pragma once

#include "base/context.h"
#include "os/process.h"

/* Starts one with the environment's `variable` set to `value`. If it cannot, `title` goes before the
 * program's name in the error. */
Process *child_start(Context *ctx, const char *title, const char *const *arguments, const char *variable,
                     const char *value, bool captured);
