/* The background: a second context, and a thread that runs tasks in it one after the other. The two contexts
 * share no counted object's count, so neither takes a lock to work. The thread ends when no task is left. */
#pragma once

#include "base/context.h"

/* The first member of a counted object of the foreground's, which the queue keeps alive. */
typedef struct Task {
    Object object;
    void (*run)(Context *background, struct Task *); /* may fail */
    Arena arena;                                     /* its owner sets this up, and frees it */
                                                     /* Once it is done */
    int status;
    char message[sizeof((Context *)0)->message];

    /* background.c's */
    struct Task *next;
    lg_settings settings;
    double kernels, compiles;
    bool done;
} Task;

void background_start(Context *ctx, Task *task);
bool background_done(Context *ctx, Task *task);
/* Fails if it is interrupted, which leaves the task running. */
void background_wait(Context *ctx, Task *task);
/* Lets go of the tasks that are done. */
void background_reap(Context *ctx);
/* Releases an object of the background's. */
void background_release(Context *ctx, Object *object);
/* Stops the task under way as soon as it can, and drops the rest. */
void background_close(Context *ctx);
