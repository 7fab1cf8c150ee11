/* Loads and runs kernels for device.c. It is built for each architecture, and may run in an emulator. */
#include "request.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Worker {
    int64_t (*next)(struct Worker *);
    char *scratch;
    int64_t taken, tasks;
} Worker;

typedef void KernelFunction(void *const *buffers, const void *scalars, Worker *worker);

static int64_t next_task(Worker *worker) { return worker->taken < worker->tasks ? worker->taken++ : -1; }

static void load(RunnerRequest *request) {
    void *library = dlopen(request->library, RTLD_NOW);
    request->function = library ? dlsym(library, request->symbol) : NULL;
    if (!request->function) fprintf(stderr, "%s\n", dlerror());
}

static void run(const RunnerRequest *request) {
    Worker worker = {next_task, aligned_alloc(64, request->scratch_bytes / 64 * 64 + 64), 0, request->tasks};
    ((KernelFunction *)request->function)(request->buffers, request->params, &worker);
    free(worker.scratch);
}

int main(void) {
    RunnerRequest *request =
        mmap(SHARED_START, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY_FILE, 0);
    if (request != SHARED_START) return 1;
    for (char byte; read(SOCKET, &byte, 1) == 1;) {
        if (request->function)
            run(request);
        else
            load(request);
        if (write(SOCKET, &byte, 1) != 1) return 1;
    }
    return 0;
}
