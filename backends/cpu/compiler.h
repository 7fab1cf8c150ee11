/* Finds the system's C compiler and runs it. */
#pragma once

#include "base/context.h"
#include "runtime/digest.h"

#include <limits.h>

typedef struct Compiler {
    char path[PATH_MAX];
    Digest identity; /* changes when the program does */
} Compiler;

/* `name` is a path or a program on PATH. NULL stands for the newest clang-N, else clang, gcc or cc. */
bool compiler_find(Compiler *compiler, const char *name);
/* Covers the options, which are the same for every compiler. */
Digest digest_compiler_options(Digest before);

typedef struct Compilation {
    const char *source_path, *library_path;
    const char *processor; /* the option that says what to compile for */
} Compilation;

/* Writes the source into `folder`, to be compiled for this processor. */
Compilation compilation_of(Context *ctx, const char *folder, Text source);

/* Runs all the compilations at once, with their intermediate files in `folder`, and waits for them. Fails
 * with the compiler's output if any does. */
void compiler_run(Context *ctx, const Compiler *compiler, const char *folder, const Compilation *compilations,
                  int count);
