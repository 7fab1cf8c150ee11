/* The thread pool. Where a test needs several threads at once, its kernel holds each until all have come. */
#include "runtime/pool.h"

#include "os/threads.h"
#include "support_sandbox.h"

#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, MAX_TASKS = 1000 };

static Context *ctx;
static Pool *pool;

static int open_pool(void **state) {
    (void)state;
    ctx = context_new(NULL, NULL);
    pool = pool_new(ctx, THREADS);
    return 0;
}

static int close_pool(void **state) {
    (void)state;
    pool_free(ctx, pool);
    assert_true(ctx->state.host_bytes == 0);
    context_free(ctx);
    return 0;
}

static void count_runs(void *const *buffers, const void *scalars, Worker *worker) {
    int *runs = buffers[0];
    for (int64_t task; (task = worker->next(worker)) >= 0;) runs[task] += *(const int *)scalars;
}

static bool runs_each_task_once(Pool *tested, int tasks) {
    int runs[MAX_TASKS + 1] = {0}, one = 1;
    pool_run(tested, count_runs, (void *[]){runs}, &one, tasks);
    FOR(i, MAX_TASKS + 1) {
        if (runs[i] != (i < tasks)) return false;
    }
    return true;
}

/* What a thread saw during its first task. */
typedef struct Sight {
    pthread_t thread;
    char *scratch;
    bool blocks_signals;
    float rounded, subnormal;
} Sight;

typedef struct Meeting {
    int expected;
    atomic_int arrived;
    Sight sights[MAX_TASKS];
} Meeting;

static Sight look(Worker *worker) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    volatile float one = 1, smallest = FLT_MIN; /* volatile keeps the arithmetic between the mode changes */
    volatile float rounded = one + smallest, subnormal = smallest / 2;
    return (Sight){.thread = pthread_self(),
                   .scratch = worker->scratch,
                   .blocks_signals = sigismember(&blocked, SIGINT),
                   .rounded = rounded,
                   .subnormal = subnormal};
}

static void meet(void *const *buffers, const void *scalars, Worker *worker) {
    (void)scalars;
    Meeting *meeting = buffers[0];
    meeting->sights[worker->next(worker)] = look(worker);
    meeting->arrived++;
    while (meeting->arrived < meeting->expected) sched_yield();
    while (worker->next(worker) >= 0) continue;
}

/* Indexed by task. */
static const Sight *first_sights(int tasks) {
    static Meeting meeting;
    memset(&meeting, 0, sizeof meeting);
    meeting.expected = (int)min64(tasks, THREADS);
    pool_run(pool, meet, (void *[]){&meeting}, NULL, tasks);
    return meeting.sights;
}

static int live_threads(void) { return sandbox_count("/proc/self/task/*"); }

static void every_task_runs_once(void **state) {
    (void)state;
    static const int sizes[] = {1, 2, 3, 16};
    FOR(i, COUNT(sizes)) {
        Pool *sized = pool_new(ctx, sizes[i]);
        FOR(round, 3000) assert_true(runs_each_task_once(sized, round % 3 ? round % 20 : round % MAX_TASKS));
        pool_free(ctx, sized);
    }
}

static void a_single_task_stays_on_the_caller(void **state) {
    (void)state;
    int before = live_threads();
    assert_true(pthread_equal(first_sights(1)[0].thread, pthread_self()));
    assert_true(live_threads() <= before);
}

static void each_thread_starts_on_its_own_share(void **state) {
    (void)state;
    const Sight *sights = first_sights(10 * THREADS);
    assert_true(pthread_equal(sights[0].thread, pthread_self()));
    FOR(task, 10 * THREADS) assert_int_equal(sights[task].rounded != 0, task % 10 == 0);
}

static void sleeping_workers_wake(void **state) {
    (void)state;
    FOR(round, 5) {
        const Sight *sights = first_sights(THREADS);
        for (int i = 1; i < THREADS; i++) assert_false(pthread_equal(sights[i].thread, sights[i - 1].thread));
        usleep(2000);
    }
}

/* Task 0 lasts until all the others are done, those in its own thread's share included. */
static void stall_on_first(void *const *buffers, const void *scalars, Worker *worker) {
    (void)scalars;
    atomic_int *done = buffers[0];
    for (int64_t task; (task = worker->next(worker)) >= 0; ++*done)
        while (task == 0 && *done < MAX_TASKS - 1) sched_yield();
}

static void a_busy_thread_loses_its_share(void **state) {
    (void)state;
    atomic_int done = 0;
    pool_run(pool, stall_on_first, (void *[]){&done}, NULL, MAX_TASKS);
    assert_int_equal(done, MAX_TASKS);
}

typedef struct Dozer {
    ThreadId id;
    Semaphore alarm;
    atomic_bool started;
    bool seen_stalled, finished;
} Dozer;

/* The worker sleeps on its task, as one that has lost its core does, and the caller watches it. */
static void doze(void *const *buffers, const void *scalars, Worker *worker) {
    (void)scalars;
    Dozer *dozer = buffers[0];
    if (worker->next(worker) == 0) {
        while (!dozer->started) sched_yield();
        for (int tries = 0; tries < 5000 && !(dozer->seen_stalled = thread_is_stalled(dozer->id)); tries++)
            usleep(1000);
        semaphore_post(&dozer->alarm);
        return;
    }
    dozer->id = pthread_self();
    dozer->started = true;
    semaphore_wait(&dozer->alarm);
    usleep(2000);
    dozer->finished = true;
}

static void a_stalled_worker_is_noticed_and_still_waited_for(void **state) {
    (void)state;
    Pool *pair = pool_new(ctx, 2);
    Dozer dozer = {0};
    semaphore_init(&dozer.alarm);
    pool_run(pair, doze, (void *[]){&dozer}, NULL, 2);
    assert_true(dozer.seen_stalled && dozer.finished);
    semaphore_destroy(&dozer.alarm);
    pool_free(ctx, pair);
}

static void scratch_is_aligned_and_apart(void **state) {
    (void)state;
    enum { BYTES = 100001 };
    pool_reserve(ctx, pool, 10);
    pool_reserve(ctx, pool, BYTES);
    pool_reserve(ctx, pool, 20);
    const Sight *sights = first_sights(THREADS);
    FOR(i, THREADS) {
        assert_int_equal((uintptr_t)sights[i].scratch % 64, 0);
        memset(sights[i].scratch, i, BYTES);
    }
    FOR(i, THREADS) assert_true(sights[i].scratch[0] == i && sights[i].scratch[BYTES - 1] == i);
}

static void only_the_caller_takes_signals(void **state) {
    (void)state;
    const Sight *sights = first_sights(THREADS);
    FOR(i, THREADS) assert_int_equal(sights[i].blocks_signals, i > 0);
}

static void the_float_mode_is_fixed_and_then_restored(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* subnormals become zero */
#endif
    Sight before = look(&(Worker){0});
    const Sight *sights = first_sights(THREADS);
    Sight after = look(&(Worker){0});
    fesetenv(FE_DFL_ENV);
    FOR(i, THREADS) assert_true(sights[i].rounded == 1 && sights[i].subnormal == FLT_MIN / 2);
    assert_true(after.rounded > 1 && after.subnormal == before.subnormal);
}

/* ThreadSanitizer otherwise ends a forked child that starts a thread. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void) { // NOLINT
    return "die_after_fork=0";
}

static void assert_succeeds_in_child(bool (*check)(void)) {
    pid_t child = fork();
    if (child == 0) {
        bool passed = check();
        pool_free(ctx, pool);
        _exit(!passed);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static bool does_nothing(void) { return true; }

static bool has_workers(void) {
    return !pthread_equal(first_sights(THREADS)[1].thread, pthread_self()) && runs_each_task_once(pool, 100);
}

static void the_pool_survives_fork(void **state) {
    (void)state;
    assert_true(has_workers());
    assert_succeeds_in_child(does_nothing);
    assert_succeeds_in_child(has_workers);
    assert_true(has_workers());
}

static bool works_without_new_threads(void) {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, (size_t)1 << 60);
    pthread_setattr_default_np(&impossible);
    int before = live_threads();
    return runs_each_task_once(pool, 100) && live_threads() == before;
}

static void the_caller_does_the_work_when_no_thread_starts(void **state) {
    (void)state;
    assert_succeeds_in_child(works_without_new_threads);
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, open_pool, close_pool)

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(every_task_runs_once),
        POOL_TEST(a_single_task_stays_on_the_caller),
        POOL_TEST(each_thread_starts_on_its_own_share),
        POOL_TEST(sleeping_workers_wake),
        POOL_TEST(a_busy_thread_loses_its_share),
        POOL_TEST(a_stalled_worker_is_noticed_and_still_waited_for),
        POOL_TEST(scratch_is_aligned_and_apart),
        POOL_TEST(only_the_caller_takes_signals),
        POOL_TEST(the_float_mode_is_fixed_and_then_restored),
        POOL_TEST(the_pool_survives_fork),
        POOL_TEST(the_caller_does_the_work_when_no_thread_starts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
