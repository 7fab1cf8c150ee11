/* The tasks of all the sets are numbered in a row. A thread calls the kernel once for each run of tasks that
 * it takes from the same set. */
#include "cpu/batch.h"

typedef struct Batch {
    KernelFunction *kernel;
    int64_t tasks;
    const Arguments *sets;
} Batch;

/* What the kernel sees of a thread: the tasks of one set, counted from 0. */
typedef struct SetWorker {
    Worker worker;
    Worker *thread;
    int64_t first, end;
    int64_t task;
    bool given; /* whether the kernel has had `task` */
} SetWorker;

static int64_t next_in_set(Worker *worker) {
    SetWorker *w = (SetWorker *)worker;
    if (w->given) w->task = w->thread->next(w->thread);
    w->given = w->first <= w->task && w->task < w->end;
    return w->given ? w->task - w->first : -1;
}

static void run_sets(void *const *buffers, const void *scalars, Worker *thread) {
    (void)buffers;
    const Batch *batch = scalars;
    SetWorker w = {.worker = {next_in_set, thread->scratch}, .thread = thread, .task = thread->next(thread)};
    while (w.task >= 0) {
        const Arguments *set = &batch->sets[w.task / batch->tasks];
        w.first = w.task - w.task % batch->tasks;
        w.end = w.first + batch->tasks;
        batch->kernel(set->buffers, set->params, &w.worker);
    }
}

void run_batch(Pool *pool, KernelFunction *kernel, int64_t tasks, int count, const Arguments *sets) {
    if (count == 1)
        pool_run(pool, kernel, sets->buffers, sets->params, tasks);
    else
        pool_run(pool, run_sets, NULL, &(Batch){kernel, tasks, sets}, tasks * count);
}
