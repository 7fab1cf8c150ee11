/* The device `target`, which a library for tests has in place of `null`. It generates the CPU's kernels for
 * the processor that TARGET_NAME names, compiles them with the script TARGET_CC, and runs them in the process
 * that the command TARGET_RUNNER starts. */
#include "runtime/device.h"
#include "codegen/program.h"
#include "cpu/baseline.h"
#include "cpu/compiler.h"
#include "cpu/library.h"
#include "os/files.h"
#include "request.h"
#include "runtime/storage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct Remote {
    Device device;
    Target target;
    Compiler compiler;
    RunnerRequest *request;
    size_t used; /* of the shared memory, which is never given back */
    int socket;
} Remote;

typedef struct RemoteKernel {
    Object object;
    void *function;
    int64_t tasks, scratch_bytes;
    int buffers, params;
} RemoteKernel;

static void need(bool condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "target: %s\n", complaint);
    exit(1);
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    need(value, name);
    return value;
}

static void start_runner(Remote *remote) {
    int memory = memfd_create("target", 0), ends[2] = {-1, -1};
    need(!ftruncate(memory, SHARED_BYTES) && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends),
         "cannot reach a runner");
    remote->request = mmap(SHARED_START, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    need(remote->request == SHARED_START, "cannot map the shared memory");
    remote->used = sizeof(RunnerRequest);
    remote->socket = ends[0];
    if (!fork()) {
        dup2(memory, MEMORY_FILE), dup2(ends[1], SOCKET);
        _exit(execl("/bin/sh", "sh", "-c", variable("TARGET_RUNNER"), NULL));
    }
    close(memory), close(ends[1]);
}

static void ask(const Remote *remote) {
    char byte = 0;
    need(send(remote->socket, &byte, 1, MSG_NOSIGNAL) == 1 && read(remote->socket, &byte, 1) == 1,
         "the runner has died");
}

static void configure(Device *device) {
    Remote *remote = (Remote *)device;
    const Baseline *baseline = baseline_named(variable("TARGET_NAME"));
    need(baseline || !strcmp(variable("TARGET_NAME"), "neon"), "no such processor");
    remote->target = baseline ? baseline->target : neon_target;
    need(compiler_find(&remote->compiler, variable("TARGET_CC")), "no such compiler");
    if (!remote->request) start_runner(remote);
}

static void close_device(Device *device) {
    if (((Remote *)device)->request) close(((Remote *)device)->socket);
}

static void *allocate(Device *device, size_t bytes) {
    Remote *remote = (Remote *)device;
    size_t start = round_up((int64_t)remote->used, 64);
    if (bytes > SHARED_BYTES - start) return NULL;
    remote->used = start + bytes;
    return (char *)remote->request + start;
}

static void free_memory(Device *device, void *memory) { (void)device, (void)memory; }

static void owns_nothing(Context *ctx, Object *object) { (void)ctx, (void)object; }

static void add_source(Remote *remote, Text *text, Node *kernel, int number) {
    Context *ctx = remote->device.ctx;
    RemoteKernel *state = object_new(ctx, sizeof *state, owns_nothing);
    Program *program = lower_kernel(ctx, &remote->target, kernel, NULL);
    state->tasks = program->tasks, state->scratch_bytes = program->scratch_bytes;
    state->buffers = program->buffers, state->params = program->params.count;
    need(state->buffers <= MOST_ARGUMENTS && state->params <= MOST_ARGUMENTS, "too many arguments");
    kernel->payload = retain(state);
    text_add(text, "#define KERNEL k_%d\n%s#undef KERNEL\n", number,
             program_source(program, &gnu_dialect, kernel));
}

static void prepare(Device *device, Nodes kernels, bool replayed) {
    (void)replayed;
    Remote *remote = (Remote *)device;
    Context *ctx = device->ctx;
    Text text = library_source(&ctx->scratch, gnu_dialect.prelude);
    Nodes fresh = {0};
    EACH(kernel, kernels) {
        if ((*kernel)->payload) continue;
        add_source(remote, &text, *kernel, fresh.count);
        PUSH(&ctx->scratch, fresh, *kernel);
    }
    if (!fresh.count) return;
    const char *folder = temporary_folder(ctx, folder_for_temporaries());
    need(folder, "cannot make a temporary folder");
    Compilation compilation = compilation_of(ctx, folder, text);
    compiler_run(ctx, &remote->compiler, folder, &compilation, 1);
    RunnerRequest *request = remote->request;
    snprintf(request->library, sizeof request->library, "%s", compilation.library_path);
    FOR(i, fresh.count) {
        snprintf(request->symbol, sizeof request->symbol, "k_%d", i);
        request->function = NULL;
        ask(remote);
        need(request->function, "cannot load a kernel");
        ((RemoteKernel *)fresh.at[i]->payload)->function = request->function;
    }
}

static void launch(Device *device, const Launch *launch) {
    const RemoteKernel *state = (const RemoteKernel *)launch->kernel->payload;
    RunnerRequest *request = ((Remote *)device)->request;
    request->function = state->function, request->tasks = state->tasks,
    request->scratch_bytes = state->scratch_bytes;
    FOR(set, launch->count) {
        FOR(i, state->buffers) request->buffers[i] = launch->sets[set].buffers[i];
        FOR(i, state->params) request->params[i] = launch->sets[set].params[i].i;
        ask((Remote *)device);
    }
}

const Backend target_backend = {
    .name = "target",
    .about = "another processor's kernels",
    .size = sizeof(Remote),
    .configure = configure,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .copy = host_buffer_copy,
    .prepare = prepare,
    .launch = launch,
};
