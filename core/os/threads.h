/* Threads, the ways that they wait for each other, and the clock. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

typedef pthread_t ThreadId;
typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
typedef sem_t Semaphore;

/* Returns an error number. The thread takes no signals, which are the host's business. */
int thread_start(ThreadId *thread, void *(*run)(void *), void *argument);
void thread_join(ThreadId thread);
/* Whether it is known to have no core at this moment. */
bool thread_is_stalled(ThreadId thread);
void thread_yield(void);
/* For less than a second. A signal may cut it short. */
void thread_sleep(double seconds);
/* Makes the calling thread, and the threads and processes that it starts, give way to the others. */
void thread_lower_priority(void);
/* Changes in the child of a fork, which has none of its parent's threads. */
unsigned fork_count(void);

void mutex_init(Mutex *mutex);
void mutex_destroy(Mutex *mutex);
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);

void condition_init(Condition *condition);
void condition_destroy(Condition *condition);
void condition_wake_all(Condition *condition);
/* May return early. */
void condition_wait(Condition *condition, Mutex *mutex, int most_milliseconds);

void semaphore_init(Semaphore *semaphore); /* at zero */
void semaphore_destroy(Semaphore *semaphore);
void semaphore_post(Semaphore *semaphore);
void semaphore_wait(Semaphore *semaphore);

/* By a clock that is never set back. */
double seconds_now(void);
