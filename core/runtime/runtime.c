#include "runtime/runtime.h"

#include "schedule/access.h"

void runtime_open(Context *ctx) {
    ctx->runtime = host_alloc(ctx, sizeof *ctx->runtime);
    ctx->runtime->plans = plan_cache_new(ctx);
}

void runtime_close(Context *ctx) {
    Runtime *runtime = ctx->runtime;
    if (!runtime) return;
    if (runtime->plans) plan_cache_clear(ctx, runtime->plans);
    sweep(ctx);
    FOR(code, MOST_DEVICES) {
        Device *device = runtime->devices[code];
        if (!device) continue;
        buffer_free_spares(device);
        device->backend->close(device);
        host_free(ctx, device);
    }
    host_free(ctx, runtime->plans);
    host_free(ctx, runtime);
}

void runtime_configure(Context *ctx, bool recompile) {
    if (recompile) plan_cache_clear(ctx, ctx->runtime->plans);
    FOR(code, MOST_DEVICES)
        if (ctx->runtime->devices[code]) ctx->runtime->devices[code]->configured = false;
}

void runtime_synchronize(Context *ctx) {
    FOR(code, MOST_DEVICES) {
        Device *device = ctx->runtime->devices[code];
        if (device && device->backend->synchronize) device->backend->synchronize(device);
    }
}

Device *device_of(Context *ctx, int code) {
    Device **device = &ctx->runtime->devices[code];
    if (!*device) {
        *device = host_alloc(ctx, backends[code]->size);
        (*device)->ctx = ctx;
        (*device)->backend = backends[code];
    }
    if (!(*device)->configured) backends[code]->configure(*device);
    (*device)->configured = true;
    return *device;
}

Schedule schedule_and_prepare(Context *ctx, const Request *request) {
    Schedule scheduled = schedule(ctx, ctx->runtime->plans, request);
    Device *device = device_of(ctx, request->roots.at[0]->device);
    Nodes kernels = {0};
    EACH(step, scheduled.plan->steps) PUSH(&ctx->scratch, kernels, step->kernel);
    device->backend->prepare(device, kernels, request->replayed);
    return scheduled;
}

static void report_step(Device *device, const Plan *plan, const Step *step, double seconds) {
    Context *ctx = device->ctx;
    double bytes = 0, flops = kernel_cost(ctx->graph, step->kernel).flops;
    EACH(slot, step->slots) bytes += (double)plan->slots.at[*slot].bytes;
    report(ctx, "%-6s %-44s %10.1f us %8.1f GFLOPS %7.1f GB/s", device->backend->name,
           kernel_name(ctx->graph, step->kernel), seconds * 1e6, flops / seconds * 1e-9,
           bytes / seconds * 1e-9);
}

void step_launch(Device *device, const Plan *plan, const Step *step, void *const *memory,
                 const Number *params) {
    Context *ctx = device->ctx;
    double start = ctx->settings.debug >= 2 ? seconds_now() : 0;
    void *buffers[step->slots.count];
    FOR(i, step->slots.count) buffers[i] = memory[step->slots.at[i]];
    const Slot *output = &plan->slots.at[step->slots.at[0]];
    if (output->base != NONE && memory[output->base] != buffers[0])
        device->backend->copy(device, buffers[0], memory[output->base], output->bytes, ON_DEVICE);
    device->backend->launch(device, step->kernel, buffers, params);
    ctx->state.kernels++;
    if (ctx->settings.debug < 2) return;
    runtime_synchronize(ctx);
    report_step(device, plan, step, seconds_now() - start);
}
