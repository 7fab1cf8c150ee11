/* The persistent threads that run a kernel's tasks. */
#pragma once

#include "base/context.h"

/* One thread's view of a launch. Generated code declares these first two members for itself. */
typedef struct Worker {
    int64_t (*next)(struct Worker *); /* a task that no one has taken yet, or -1 */
    char *scratch;                    /* this thread's own, aligned to 64 bytes */
} Worker;

/* A kernel is called once on each thread that takes part, and asks for tasks until there are none. */
typedef void KernelFunction(void *const *buffers, const void *scalars, Worker *worker);

typedef struct Pool Pool;

/* The cores that the process may use, by its affinity and its container's quota. */
int pool_default_threads(void);
/* `threads` counts the caller's. No thread starts before a launch needs it. */
Pool *pool_new(Context *ctx, int threads);
void pool_free(Context *ctx, Pool *pool);
/* Makes each thread's scratch at least this large. */
void pool_reserve(Context *ctx, Pool *pool, size_t scratch_bytes);
/* Runs tasks 0 to `tasks` - 1 and waits for them. It cannot fail: the caller does whatever other threads do
 * not. A single task runs on the caller's thread alone. */
void pool_run(Pool *pool, KernelFunction *kernel, void *const *buffers, const void *scalars, int64_t tasks);
/* In the runs that follow, no more tasks are handed out once `*stop` is set. NULL ends that. */
void pool_watch(Pool *pool, const atomic_bool *stop);
