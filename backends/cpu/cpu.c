/* The `cpu` device. A kernel is interpreted until the work that it has been given would have paid for
 * compiling it. That depends on sizes and on counts of calls since the seed was set, never on timing or on
 * what is cached, so a seeded run repeats bit for bit. */
#include "codegen/program.h"
#include "cpu/batch.h"
#include "cpu/packing.h"
#include "cpu/saving.h"
#include "cpu/toolchain.h"
#include "graph/own.h"
#include "interp/interpreter.h"
#include "runtime/search.h"
#include "schedule/access.h"

#include <inttypes.h>
#include <stdlib.h>

/* In simple instructions, which take the interpreter a few nanoseconds each. */
enum { WORTH_COMPILING = 1 << 23, COST_OF_A_CALL = 200 };

typedef struct Cpu {
    Device device;
    Target target;
    Pool *pool;
    Toolchain *toolchain;
    int threads;
    bool is_being_packed;
    size_t scratch_bytes; /* the most that any compiled kernel has needed */
    Interpreter interpreter;
} Cpu;

typedef struct CpuKernel {
    Object object;
    double work, work_so_far;
    uint64_t seedings; /* the context's, when the work so far was counted */
    bool promoted;     /* outside replays too, it runs compiled */
    bool is_source;    /* so it cannot be interpreted */
    bool uncompilable; /* there was no compiler */
    Translation *translation;
    KernelFunction *function;
    Object *library;
    int64_t tasks, scratch_bytes;
} CpuKernel;

static void configure(Device *device) {
    Cpu *cpu = (Cpu *)device;
    Context *ctx = device->ctx;
    int threads = ctx->settings.threads ? ctx->settings.threads : pool_default_threads();
    if (threads != cpu->threads) {
        Pool *pool = pool_new(ctx, threads);
        pool_free(ctx, cpu->pool);
        cpu->pool = pool;
        cpu->threads = threads;
    }
    pool_reserve(ctx, cpu->pool, cpu->scratch_bytes);
    Toolchain *toolchain = toolchain_new(ctx);
    toolchain_free(ctx, cpu->toolchain);
    cpu->toolchain = toolchain;
    cpu->target = cpu_target(threads);
    cpu->is_being_packed = getenv(NOTES_VARIABLE) != NULL;
    if (ctx->settings.debug >= 1)
        report(ctx, "cpu: %d threads, %d vectors of %d bytes, %" PRId64 " KB of L2", threads,
               cpu->target.vector_registers, cpu->target.vector_bytes, cpu->target.l2_bytes >> 10);
}

static void close_device(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_free(device->ctx, cpu->pool);
    toolchain_free(device->ctx, cpu->toolchain);
    host_free(device->ctx, cpu->interpreter.memory);
}

static void destroy_kernel(Context *ctx, Object *object) {
    release(ctx, ((CpuKernel *)object)->translation);
    release(ctx, ((CpuKernel *)object)->library);
}

static CpuKernel *state_of(Context *ctx, Node *kernel) {
    if (!kernel->payload) {
        CpuKernel *state = object_new(ctx, sizeof *state, destroy_kernel);
        state->work = kernel_cost(ctx->graph, kernel).work + COST_OF_A_CALL;
        state->is_source = is_source(kernel);
        kernel->payload = retain(state);
    }
    return (CpuKernel *)kernel->payload;
}

/* Also notes in the kernel's state how this source has to be launched. */
static const char *generate(Context *ctx, const Target *target, Node *kernel, Choices choices) {
    Program *program = lower_kernel(ctx, target, kernel, choices.count ? &choices : NULL);
    state_of(ctx, kernel)->tasks = program->tasks;
    state_of(ctx, kernel)->scratch_bytes = program->scratch_bytes;
    return program_source(program, &gnu_dialect, kernel);
}

/* Whatever its tier, since a longer run than this one may come to want it compiled. */
static void note_for_pack(Context *ctx, Node *kernel) {
    const char *folder = getenv(NOTES_VARIABLE);
    FOR(i, folder ? BASELINES : 0)
        packing_note(ctx, folder, &baselines[i], generate(ctx, &baselines[i].target, kernel, (Choices){0}));
}

static bool find_in_packs(Context *ctx, Node *kernel) {
    CpuKernel *state = state_of(ctx, kernel);
    for (const Pack *pack = packs_of(ctx); pack && !state->function; pack = pack->earlier) {
        const char *source = generate(ctx, &pack->baseline->target, kernel, (Choices){0});
        state->function = library_kernel(pack->library, pack_key(pack->baseline, source));
    }
    return state->function != NULL;
}

/* Returns the kernels that are left. */
static Nodes take_packed(Context *ctx, Nodes kernels) {
    Nodes left = {0};
    EACH(kernel, kernels)
        if (!find_in_packs(ctx, *kernel)) PUSH(&ctx->scratch, left, *kernel);
    if (left.count < kernels.count && ctx->settings.debug >= 1)
        report(ctx, "took %d of %d kernels from a pack", kernels.count - left.count, kernels.count);
    return left;
}

static void take_builds(Context *ctx, Nodes kernels, const Build *builds) {
    FOR(i, kernels.count) {
        CpuKernel *state = state_of(ctx, kernels.at[i]);
        state->function = builds[i].function;
        state->library = retain(builds[i].library);
        state->uncompilable = !state->function;
    }
}

static void compile(Cpu *cpu, Nodes kernels) {
    Context *ctx = cpu->device.ctx;
    Build *builds = NEW(&ctx->scratch, Build, kernels.count);
    FOR(i, kernels.count)
        builds[i].source =
            generate(ctx, &cpu->target, kernels.at[i], search_choices(&cpu->device, kernels.at[i]));
    toolchain_build(ctx, cpu->toolchain, gnu_dialect.prelude, builds, kernels.count);
    take_builds(ctx, kernels, builds);
}

/* What wins with one number of threads may lose with another. */
static Generator generator(Device *device) {
    Cpu *cpu = (Cpu *)device;
    return (Generator){
        &cpu->target, &gnu_dialect,
        digest_bytes(toolchain_identity(device->ctx, cpu->toolchain), &cpu->threads, sizeof cpu->threads)};
}

static void build(Device *device, Nodes kernels, const Choices *choices) {
    Cpu *cpu = (Cpu *)device;
    Context *ctx = device->ctx;
    Build *builds = NEW(&ctx->scratch, Build, kernels.count);
    FOR(i, kernels.count) builds[i].source = generate(ctx, &cpu->target, kernels.at[i], choices[i]);
    toolchain_build_afresh(ctx, cpu->toolchain, gnu_dialect.prelude, builds, kernels.count);
    take_builds(ctx, kernels, builds);
    EACH(kernel, kernels) pool_reserve(ctx, cpu->pool, state_of(ctx, *kernel)->scratch_bytes);
}

static void load(Device *device, Nodes kernels, const Binary *binary) {
    Context *ctx = device->ctx;
    Library *library = library_load(ctx, binary->code, "its code");
    FOR(i, kernels.count) {
        const Compiled *compiled = &binary->kernels[i];
        CpuKernel *state = state_of(ctx, kernels.at[i]);
        state->function = (KernelFunction *)loader_symbol(&library->loaded, compiled->symbol);
        if (!state->function) fail(ctx, "its code lacks kernel %d", kernels.at[i]->arg.id);
        if (!is_const(compiled->tasks) || compiled->tasks->max < 0 || compiled->scratch_bytes > INT32_MAX)
            fail(ctx, "kernel %d has impossible tasks or scratch memory", kernels.at[i]->arg.id);
        state->library = retain(library);
        state->tasks = compiled->tasks->max;
        state->scratch_bytes = compiled->scratch_bytes;
    }
}

/* Starting the compiler costs as much as ten kernels, so when one is due the plan's others go with it. */
static void promote_if_due(Context *ctx, Nodes kernels) {
    bool due = ctx->settings.eager_compile;
    EACH(kernel, kernels) {
        CpuKernel *state = state_of(ctx, *kernel);
        if (state->seedings != ctx->seedings) state->work_so_far = 0, state->promoted = false;
        state->seedings = ctx->seedings;
        if (!state->promoted) state->work_so_far += state->work;
        due |= !state->promoted && state->work_so_far >= WORTH_COMPILING;
    }
    EACH(kernel, kernels) state_of(ctx, *kernel)->promoted |= due;
}

static bool wants_compiled(const CpuKernel *state, bool replayed) {
    return replayed || state->promoted || state->is_source;
}

static void prepare(Device *device, Nodes kernels, bool replayed) {
    Cpu *cpu = (Cpu *)device;
    Context *ctx = device->ctx;
    EACH(kernel, kernels)
        if (cpu->is_being_packed && !(*kernel)->payload) note_for_pack(ctx, *kernel);
    if (!replayed) promote_if_due(ctx, kernels);
    Nodes waiting = {0};
    Map seen = {0};
    EACH(kernel, kernels) {
        CpuKernel *state = state_of(ctx, *kernel);
        if (state->function || state->uncompilable || !wants_compiled(state, replayed)) continue;
        if (state->is_source) /* alone, since what it declares could clash with another's */
            compile(cpu, take_packed(ctx, (Nodes){kernel, 1, 1}));
        else if (!map_get(&seen, *kernel))
            PUSH(&ctx->scratch, waiting, *kernel);
        map_put(&ctx->scratch, &seen, *kernel, *kernel);
    }
    if (waiting.count) compile(cpu, take_packed(ctx, waiting));
    EACH(kernel, kernels) {
        CpuKernel *state = state_of(ctx, *kernel);
        cpu->scratch_bytes = max64((int64_t)cpu->scratch_bytes, state->scratch_bytes);
        if (state->function && wants_compiled(state, replayed)) continue;
        if (!state->translation) state->translation = retain(interpreter_translate(ctx, *kernel));
        interpreter_reserve(ctx, &cpu->interpreter, state->translation);
    }
    pool_reserve(ctx, cpu->pool, cpu->scratch_bytes);
}

static void launch(Device *device, const Launch *launch) {
    Cpu *cpu = (Cpu *)device;
    const CpuKernel *state = (const CpuKernel *)launch->kernel->payload;
    pool_watch(cpu->pool, launch->stop);
    if (state->function && wants_compiled(state, launch->replayed)) {
        run_batch(cpu->pool, state->function, state->tasks, launch->count, launch->sets);
    } else {
        OBSERVE(device->ctx, .kind = INTERPRETING);
        interpreter_run(&cpu->interpreter, state->translation, launch);
    }
}

const Backend cpu_backend = {
    .name = "cpu",
    .about = "this machine's processor, with compiled kernels; cpu:2 and on share it",
    .size = sizeof(Cpu),
    .host_memory = true,
    .configure = configure,
    .close = close_device,
    .allocate = host_buffer_allocate,
    .free = host_buffer_free,
    .copy = host_buffer_copy,
    .prepare = prepare,
    .generator = generator,
    .build = build,
    .save = cpu_save,
    .misfit = cpu_misfit,
    .load = load,
    .launch = launch,
};
