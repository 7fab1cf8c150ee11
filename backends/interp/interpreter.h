/* Runs a kernel as the scheduler left it, a block of elements at a time. It shares nothing with the optimizer
 * or the renderer, and sums floats as doubles, which makes it a second opinion on compiled kernels. */
#pragma once

#include "runtime/device.h"

/* The memory that every kernel runs in. Zeroed to begin with. */
typedef struct Interpreter {
    Number *memory;
    size_t capacity;
} Interpreter;

typedef struct Translation Translation;

/* A counted object, which must not outlive `kernel`. */
Translation *interpreter_translate(Context *ctx, Node *kernel);
/* Makes room to run it. */
void interpreter_reserve(Context *ctx, Interpreter *interpreter, const Translation *translation);
void interpreter_run(const Interpreter *interpreter, const Translation *translation, const Launch *launch);
