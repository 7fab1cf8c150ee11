/* Launches kernels: one by one, or a replay's whole series as a CUDA graph.
 *
 * A graph belongs to a sequence of functions, not to a replay, which other contexts may share. It is made
 * when that sequence comes a second time. From then on, a launch first updates the nodes whose arguments have
 * changed. A graph only saves time, so wherever one cannot be had the kernels are launched one by one. */
#include "cuda/device.h"

#include <string.h>

/* A call with all of its arguments, each in a word of its own. */
typedef struct Call {
    const Function *function;
    int threads, count;
    Number *words; /* the tasks, then the arguments */
} Call;

typedef LIST(Call) Calls;

typedef struct Sequence {
    Digest key;
    CudaGraph graph;
    CudaExecutable executable;
    CudaNode *nodes;
    Number words[]; /* every call's, as the executable has them */
} Sequence;

/* `pointers` is room for one to each argument. The driver copies what they point at. */
static KernelNode node_for(const Call *call, void **pointers) {
    FOR(i, call->count - 1) pointers[i] = &call->words[i + 1];
    return (KernelNode){call->function->handle,  (unsigned)call->words[0].i, 1, 1, call->threads, 1, 1,
                        .kernelParams = pointers};
}

static void launch(Cuda *cuda, const Call *call) {
    void *pointers[call->count];
    KernelNode node = node_for(call, pointers);
    cuda_check_work(cuda, CUDA(cuda, cuLaunchKernel, node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1, 0,
                               cuda->stream, pointers, NULL));
}

void cuda_call(Gpu *gpu, const GpuCall *given) {
    Arena *arena = &gpu->device.ctx->scratch;
    const GpuKernel *kernel = given->kernel;
    Number words[1 + given->buffer_count + kernel->param_count];
    Call call = {kernel->function, kernel->threads, COUNT(words), words};
    words[0].i = given->tasks;
    FOR(i, given->buffer_count) words[1 + i].u = (Address)given->buffers[i];
    FOR(i, kernel->param_count) words[1 + given->buffer_count + i] = given->params[i];
    if (!given->series) {
        launch((Cuda *)gpu, &call);
        return;
    }
    if (!given->series->held) given->series->held = NEW(arena, Calls, 1);
    call.words = arena_copy(arena, words, sizeof words);
    PUSH(arena, *(Calls *)given->series->held, call);
}

/* Graphs */

static void forget(Cuda *cuda, Sequence *s) {
    if (!s) return;
    if (s->executable) (void)CUDA(cuda, cuGraphExecDestroy, s->executable);
    if (s->graph) (void)CUDA(cuda, cuGraphDestroy, s->graph);
    host_free(cuda->gpu.device.ctx, s);
}

static Sequence *sequence_new(Context *ctx, Digest key, Calls calls) {
    size_t words = 0;
    EACH(call, calls) words += call->count;
    Sequence *s = host_try_alloc(ctx, sizeof *s + words * sizeof(Number) + calls.count * sizeof(CudaNode));
    if (s) *s = (Sequence){key, .nodes = (CudaNode *)(s->words + words)};
    return s;
}

/* Puts the calls' sequence first, and returns whether it was known. */
static bool recall(Cuda *cuda, Calls calls) {
    Sequence **known = cuda->sequences;
    Digest key = {0};
    EACH(call, calls) key = digest_bytes(key, &call->function->serial, sizeof call->function->serial);
    int at = 0;
    while (at < MOST_GRAPHS - 1 && !(known[at] && digest_equal(known[at]->key, key))) at++;
    Sequence *found = known[at];
    bool is_known = found && digest_equal(found->key, key);
    if (!is_known) forget(cuda, found);
    memmove((void *)(known + 1), (void *)known, at * sizeof *known);
    known[0] = is_known ? found : sequence_new(cuda->gpu.device.ctx, key, calls);
    return is_known;
}

/* Adds the node, after the one before it, or updates it. */
static Status set_node(const Cuda *cuda, Sequence *s, int i, const Call *call) {
    void *pointers[call->count];
    KernelNode node = node_for(call, pointers);
    if (s->executable) return cuda->api.cuGraphExecKernelNodeSetParams(s->executable, s->nodes[i], &node);
    return cuda->api.cuGraphAddKernelNode(&s->nodes[i], s->graph, i ? &s->nodes[i - 1] : NULL, i > 0, &node);
}

/* Makes the executable do just what the calls would. The context is current. */
static Status bring_up_to_date(const Cuda *cuda, Sequence *s, Calls calls) {
    Status status = s->graph ? 0 : cuda->api.cuGraphCreate(&s->graph, 0);
    Number *words = s->words;
    for (int i = 0; i < calls.count && !status; words += calls.at[i++].count) {
        size_t bytes = calls.at[i].count * sizeof *words;
        if (s->executable && !memcmp(words, calls.at[i].words, bytes)) continue;
        memcpy(words, calls.at[i].words, bytes);
        status = set_node(cuda, s, i, &calls.at[i]);
    }
    return status || s->executable ? status
                                   : cuda->api.cuGraphInstantiateWithFlags(&s->executable, s->graph, 0);
}

static CudaExecutable executable_for(Cuda *cuda, Calls calls) {
    if (calls.count < 2 || !recall(cuda, calls)) return NULL;
    Sequence *s = cuda->sequences[0];
    if (!IN_CONTEXT(cuda, bring_up_to_date(cuda, s, calls))) return s->executable;
    forget(cuda, s);
    cuda->sequences[0] = NULL;
    return NULL;
}

void cuda_submit(Device *device, Series *series) {
    Cuda *cuda = (Cuda *)device;
    Calls calls = series->held ? *(Calls *)series->held : (Calls){0};
    series->held = NULL;
    CudaExecutable executable = executable_for(cuda, calls);
    if (executable)
        cuda_check_work(cuda, CUDA(cuda, cuGraphLaunch, executable, cuda->stream));
    else
        EACH(call, calls) launch(cuda, call);
}

void cuda_close_graphs(Cuda *cuda) {
    FOR(i, MOST_GRAPHS) forget(cuda, cuda->sequences[i]);
}
