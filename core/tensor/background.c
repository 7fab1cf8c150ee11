#include "tensor/background.h"

#include "runtime/machine.h"
#include "runtime/pool.h"
#include "tensor/tensor.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct Background {
    Context *ctx;
    pid_t process; /* the thread does not come along into the child of a fork */
    pthread_t thread;
    bool joinable;
    Task *first, *last; /* not yet reaped */

    pthread_mutex_t lock; /* over the rest, and each task's `next` and `done` */
    pthread_cond_t ended;
    Task *waiting; /* the first that is not done; while there is one, the thread runs */
    Object *unwanted;
    bool closing;
} Background;

/* The thread */

static void release_unwanted(Background *b) {
    for (Object *object; (object = b->unwanted); release(b->ctx, object)) b->unwanted = object->next_dead;
}

static int run_task(Context *ctx, Task *task) {
    int status = lg_configure(ctx, &task->settings);
    if (status != LG_OK) return status;
    ENTER(ctx);
    task->run(ctx, task);
    return leave(ctx);
}

static void run_and_count(Context *ctx, Task *task) {
    ctx->state.kernels = ctx->state.compiles = 0;
    task->status = run_task(ctx, task);
    memcpy(task->message, ctx->message, sizeof task->message);
    task->kernels = ctx->state.kernels;
    task->compiles = ctx->state.compiles;
}

static void *work(void *background) {
    Background *b = background;
    lower_priority();
    pthread_mutex_lock(&b->lock);
    while (b->waiting) {
        Task *task = b->waiting;
        bool wanted = !b->closing;
        pthread_mutex_unlock(&b->lock);
        if (wanted) run_and_count(b->ctx, task);
        pthread_mutex_lock(&b->lock);
        release_unwanted(b);
        task->done = true;
        b->waiting = task->next;
        pthread_cond_broadcast(&b->ended);
    }
    pthread_mutex_unlock(&b->lock);
    return NULL;
}

/* The foreground */

static bool is_orphaned(const Background *b) { return b->process != getpid(); }

static Background *background_of(Context *ctx) {
    Background *b = ctx->background;
    if (b && is_orphaned(b))
        fail(ctx, "jobs cannot be used in the child of a fork once its parent has used them");
    if (b) return b;
    b = host_alloc(ctx, sizeof *b);
    b->ctx = context_open(ctx->allocator, ctx->allocator_user);
    if (!b->ctx) {
        host_free(ctx, b);
        fail_with(ctx, LG_NO_MEMORY, "out of memory: could not open the background");
    }
    b->process = getpid();
    pthread_mutex_init(&b->lock, NULL);
    pthread_cond_init(&b->ended, NULL);
    return ctx->background = b;
}

static void join(Background *b) {
    if (b->joinable) pthread_join(b->thread, NULL);
    b->joinable = false;
}

/* Returns an error number. Signals are the host's business, and a new thread inherits the mask. */
static int start_thread(Background *b) {
    join(b);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&b->thread, NULL, work, b);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    b->joinable = !error;
    return error;
}

/* One core is left for the foreground. */
static lg_settings settings_for(Context *ctx, Arena *arena) {
    lg_settings settings = ctx->settings;
    settings.threads = (int)max64(1, (settings.threads ? settings.threads : pool_default_threads()) - 1);
    if (settings.cc) settings.cc = arena_format(arena, "%s", settings.cc);
    if (settings.cache_dir) settings.cache_dir = arena_format(arena, "%s", settings.cache_dir);
    return settings;
}

void background_start(Context *ctx, Task *task) {
    Background *b = background_of(ctx);
    background_reap(ctx);
    task->settings = settings_for(ctx, &task->arena);
    pthread_mutex_lock(&b->lock);
    int error = b->waiting ? 0 : start_thread(b);
    if (!error) {
        *(b->first ? &b->last->next : &b->first) = retain(task);
        b->last = task;
        if (!b->waiting) b->waiting = task;
    }
    pthread_mutex_unlock(&b->lock);
    if (error) fail(ctx, "cannot start a thread: %s", strerror(error));
}

bool background_done(Context *ctx, Task *task) {
    Background *b = ctx->background;
    if (is_orphaned(b)) return true; /* waiting says why */
    pthread_mutex_lock(&b->lock);
    bool done = task->done;
    pthread_mutex_unlock(&b->lock);
    return done;
}

/* A signal's handler cannot wake a thread that waits on a condition, so it wakes by itself to look. */
void background_wait(Context *ctx, Task *task) {
    enum { NAP = 20 * 1000 * 1000, SECOND = 1000 * 1000 * 1000 }; /* nanoseconds */
    Background *b = background_of(ctx);
    while (!background_done(ctx, task)) {
        stop_if_interrupted(ctx);
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        struct timespec until = {now.tv_sec + (now.tv_nsec + NAP) / SECOND, (now.tv_nsec + NAP) % SECOND};
        pthread_mutex_lock(&b->lock);
        if (!task->done) pthread_cond_timedwait(&b->ended, &b->lock, &until);
        pthread_mutex_unlock(&b->lock);
    }
    background_reap(ctx);
}

void background_reap(Context *ctx) {
    Background *b = ctx->background;
    if (!b || !b->first || is_orphaned(b)) return;
    pthread_mutex_lock(&b->lock);
    for (Task *task; (task = b->first) && task->done; release(ctx, task)) {
        ctx->state.kernels += task->kernels;
        ctx->state.compiles += task->compiles;
        b->first = task->next;
    }
    pthread_mutex_unlock(&b->lock);
}

void background_release(Context *ctx, Object *object) {
    Background *b = ctx->background;
    if (!object || is_orphaned(b)) return;
    pthread_mutex_lock(&b->lock);
    object->next_dead = b->unwanted;
    b->unwanted = object;
    if (!b->waiting) {
        release_unwanted(b);
        sweep(b->ctx);
    }
    pthread_mutex_unlock(&b->lock);
}

void background_close(Context *ctx) {
    Background *b = ctx->background;
    if (!b || is_orphaned(b)) return;
    pthread_mutex_lock(&b->lock);
    b->closing = true;
    pthread_mutex_unlock(&b->lock);
    lg_interrupt(b->ctx, true);
    join(b);
    background_reap(ctx);
    sweep(ctx); /* which may hand back more of the background's objects */
    context_release(b->ctx);
    pthread_cond_destroy(&b->ended);
    pthread_mutex_destroy(&b->lock);
    host_free(ctx, b);
    ctx->background = NULL;
}
