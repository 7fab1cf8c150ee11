/* Measures what the machine can do at best: independent float32 multiply-adds in registers, and reads of far
 * more memory than the caches hold. Prints 'GFLOPS<TAB>GB/s', each the best of a second of rounds.
 * usage: peak THREADS
 */
#include <float.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* There are enough chains to hide the latency of each, and few enough to stay in registers. */
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
enum { SECONDS = 1, STEPS = 1 << 22, MEMORY_BYTES = 1 << 30, STREAMS = 4, MOST_THREADS = 1024 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct Worker {
    pthread_t thread;
    const Vector *memory; /* STREAMS runs of `length` */
    size_t length;
    volatile Vector result; /* keeps the compiler from dropping the work */
} Worker;

static void *multiply_and_add(void *argument) {
    Worker *worker = argument;
    Vector chains[CHAINS], factor = worker->memory[0], term = worker->memory[1];
    for (int i = 0; i < CHAINS; i++) chains[i] = worker->memory[i];
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + term;
    }
    for (int i = 0; i < CHAINS; i++) worker->result = chains[i];
    return NULL;
}

/* One stream alone leaves a core's prefetchers short of work. */
static void *read_memory(void *argument) {
    Worker *worker = argument;
    Vector sums[STREAMS] = {0};
    for (size_t at = 0; at < worker->length; at++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < STREAMS; i++) sums[i] += worker->memory[i * worker->length + at];
    }
    for (int i = 0; i < STREAMS; i++) worker->result = sums[i];
    return NULL;
}

static void fail(const char *why) {
    fprintf(stderr, "peak: %s\n", why);
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double best_seconds(void *(*work)(void *), Worker *workers, long count) {
    double best = DBL_MAX, deadline = now() + SECONDS;
    do {
        double start = now();
        for (long i = 0; i < count; i++)
            if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) fail("cannot start a thread");
        for (long i = 0; i < count; i++) pthread_join(workers[i].thread, NULL);
        double seconds = now() - start;
        if (seconds < best) best = seconds;
    } while (now() < deadline);
    return best;
}

int main(int argc, char **argv) {
    static Worker workers[MOST_THREADS];
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS) fail("give the number of threads, from 1 to 1024");
    Vector *memory = aligned_alloc(sizeof(Vector), MEMORY_BYTES);
    if (!memory) fail("there is not enough memory");
    memset(memory, 0x3f, MEMORY_BYTES); /* floats of about 0.75, so no chain overflows or turns subnormal */

    size_t length = MEMORY_BYTES / sizeof(Vector) / STREAMS / (size_t)count;
    for (long i = 0; i < count; i++) {
        workers[i].memory = memory + (size_t)i * STREAMS * length;
        workers[i].length = length;
    }
    double flops = 2.0 * LANES * CHAINS * STEPS * (double)count;
    double bytes = (double)(length * STREAMS * sizeof(Vector)) * (double)count;
    double flops_rate = flops / best_seconds(multiply_and_add, workers, count);
    printf("%.1f\t%.1f\n", flops_rate * 1e-9, bytes / best_seconds(read_memory, workers, count) * 1e-9);
    free(memory);
    return EXIT_SUCCESS;
}
