/* For tests that touch files: a folder of their own, and ways to look at what a call left behind. */
#pragma once

#include "base/context.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef fail /* cmocka's, which hides the core's */

/* cmocka fixtures that run a test in a new, empty working folder. */
int sandbox_enter(void **state);
int sandbox_leave(void **state);
#define SANDBOXED(test) cmocka_unit_test_setup_teardown(test, sandbox_enter, sandbox_leave)

/* Writes a file that can be run, making its folders. */
void sandbox_write(const char *path, const char *format, ...) PRINTF(2);
/* The start of a file, valid until the next call. */
const char *sandbox_read(const char *path);
int sandbox_count(const char *pattern); /* of the paths that match */

void assert_contains(const char *text, const char *part);
