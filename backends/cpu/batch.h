#pragma once

#include "runtime/device.h"
#include "runtime/pool.h"

/* Runs a kernel of `tasks` tasks on each set of arguments, as one launch of the pool. */
void run_batch(Pool *pool, KernelFunction *kernel, int64_t tasks, int count, const Arguments *sets);
