#include "os/threads.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <time.h>

/* A new thread inherits the mask of signals. */
int thread_start(ThreadId *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) pthread_setname_np(*thread, "luagrad");
    return error;
}

void thread_join(ThreadId thread) { pthread_join(thread, NULL); }
void thread_yield(void) { sched_yield(); }
void thread_sleep(double seconds) { nanosleep(&(struct timespec){0, (long)(seconds * 1e9)}, NULL); }

static bool advances(clockid_t clock) {
    struct timespec first = {0}, second = {0};
    clock_gettime(clock, &first);
    clock_gettime(clock, &second);
    return first.tv_nsec != second.tv_nsec;
}

/* Its clock stands still, on a system where this thread's own shows that they count finely enough. */
bool thread_is_stalled(ThreadId thread) {
    clockid_t clock;
    return pthread_getcpuclockid(thread, &clock) == 0 && !advances(clock) &&
           advances(CLOCK_THREAD_CPUTIME_ID);
}

/* On Linux each thread has a niceness of its own. */
void thread_lower_priority(void) {
    enum { NICER_BY = 3 }; /* much more would starve it on a busy machine */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICER_BY);
}

static atomic_uint forks;
static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

unsigned fork_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return forks;
}

void mutex_init(Mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void mutex_destroy(Mutex *mutex) { pthread_mutex_destroy(mutex); }
void mutex_lock(Mutex *mutex) { pthread_mutex_lock(mutex); }
void mutex_unlock(Mutex *mutex) { pthread_mutex_unlock(mutex); }

void condition_init(Condition *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void condition_destroy(Condition *condition) { pthread_cond_destroy(condition); }
void condition_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

void condition_wait(Condition *condition, Mutex *mutex, int most_milliseconds) {
    double end = seconds_now() + most_milliseconds * 1e-3;
    struct timespec until = {.tv_sec = (time_t)end};
    until.tv_nsec = (long)((end - (double)until.tv_sec) * 1e9);
    pthread_cond_timedwait(condition, mutex, &until);
}

void semaphore_init(Semaphore *semaphore) { sem_init(semaphore, 0, 0); }
void semaphore_destroy(Semaphore *semaphore) { sem_destroy(semaphore); }
void semaphore_post(Semaphore *semaphore) { sem_post(semaphore); }

void semaphore_wait(Semaphore *semaphore) {
    while (sem_wait(semaphore) != 0) continue; /* a signal's handler ran */
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
