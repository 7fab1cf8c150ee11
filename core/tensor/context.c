/* Entry points for the context and for handles. */
#include "os/threads.h"
#include "rewrite/formula.h"
#include "runtime/pool.h"
#include "runtime/runtime.h"
#include "tensor/background.h"
#include "tensor/sizes.h"

#include <string.h>

static int open_layers(Context *ctx) {
    ENTER(ctx);
    ctx->graph = graph_counted(ctx);
    runtime_open(ctx);
    return leave(ctx);
}

Context *context_open(Allocator *allocator, void *user) {
    Context *ctx = context_new(allocator, user);
    if (!ctx || open_layers(ctx) == LG_OK) return ctx;
    context_release(ctx);
    return NULL;
}

void context_retain(Context *ctx) { ctx->users++; }

void context_release(Context *ctx) {
    if (--ctx->users) return;
    lg_record_cancel(ctx);
    while (ctx->checkpoint) lg_checkpoint_end(ctx);
    release(ctx, ctx->batches);
    background_close(ctx);
    runtime_close(ctx);
    release(ctx, ctx->packs);
    sweep(ctx);
    if (ctx->graph) graph_free(ctx->graph);
    rule_cache_free(ctx);
    host_free(ctx, (char *)ctx->settings.cc);
    host_free(ctx, (char *)ctx->settings.cache_dir);
    context_free(ctx);
}

lg_context *lg_open(void) { return context_open(NULL, NULL); }
void lg_close(lg_context *ctx) { context_release(ctx); }
lg_state *lg_state_of(lg_context *ctx) { return &ctx->state; }
const char *lg_message(lg_context *ctx) { return ctx->message; }
void lg_log(lg_context *ctx, const char *message) { report(ctx, "%s", message); }
int lg_default_threads(void) { return pool_default_threads(); }
double lg_seconds(void) { return seconds_now(); }
bool lg_interrupt(lg_context *ctx, bool set) { return atomic_exchange(&ctx->interrupted, set); }

void lg_sweep(lg_context *ctx) {
    background_reap(ctx);
    sweep(ctx);
}

/* Returns whether it changed. */
static bool set_text(Context *ctx, const char **setting, const char *text) {
    if (*setting == text || (*setting && text && !strcmp(*setting, text))) return false;
    char *copy = host_strdup(ctx, text);
    host_free(ctx, (char *)*setting);
    *setting = copy;
    return true;
}

int lg_configure(lg_context *ctx, const lg_settings *settings) {
    ENTER(ctx);
    if (settings->threads < 0) fail(ctx, "the number of threads is negative");
    if (settings->beam < 0) fail(ctx, "the width of the kernel search is negative");
    if (set_text(ctx, &ctx->settings.cc, settings->cc)) runtime_configure(ctx, true);
    if (set_text(ctx, &ctx->settings.cache_dir, settings->cache_dir)) runtime_configure(ctx, true);
    if (ctx->settings.threads != settings->threads) runtime_configure(ctx, false);
    if (ctx->settings.tf32 != settings->tf32) runtime_configure(ctx, true);
    if (ctx->settings.beam != settings->beam) runtime_configure(ctx, true);
    ctx->settings.beam = settings->beam;
    ctx->settings.tf32 = settings->tf32;
    ctx->settings.threads = settings->threads;
    ctx->settings.debug = settings->debug;
    ctx->settings.eager_compile = settings->eager_compile;
    ctx->settings.guard = settings->guard;
    ctx->settings.rank_timeout = settings->rank_timeout;
    return leave(ctx);
}

int lg_synchronize(lg_context *ctx) {
    ENTER(ctx);
    runtime_synchronize(ctx);
    return leave(ctx);
}

int lg_op_code(const char *name) { return op_named(name) ? (int)op_named(name) : -1; }
int lg_dtype_code(const char *name) { return dtype_named(name) < INDEX ? dtype_named(name) : -1; }

DType checked_dtype(Context *ctx, int code) {
    if (code < 0 || code >= INDEX) fail(ctx, "there is no dtype %d", code);
    return code;
}

Node *checked_shape(Context *ctx, int ndim, const int64_t *sizes) {
    if (ndim < 0 || ndim > MAX_DIMS) fail(ctx, "a tensor has at most %d dims, not %d", MAX_DIMS, ndim);
    Node *nodes[MAX_DIMS];
    FOR(i, ndim) nodes[i] = size_node(ctx, sizes[i]);
    return tuple(ctx->graph, ndim, nodes);
}

int checked_dim(Context *ctx, const Node *tensor, int dim) {
    if (dim < 0 || dim >= ndim(tensor))
        fail(ctx, "%s has no such dim", shape_text(&ctx->scratch, tensor->shape));
    return dim;
}

void lg_drop(lg_handle *handle) {
    lg_handle dropped = *handle;
    if (!dropped.tensor) return;
    *handle = (lg_handle){0};
    tensor_release(dropped.context, dropped.tensor);
    context_release(dropped.context);
}

void lg_drop_all(lg_context *ctx, int count, lg_handle *handles) {
    /* Garbage has long left the cache. */
    FOR(i, count) prefetch(handles[i].tensor, sizeof(Tensor));
    FOR(i, count)
        if (handles[i].tensor) prefetch(handles[i].tensor->value, sizeof(Node));
    FOR(i, count) lg_drop(&handles[i]);
    sweep(ctx);
}

void reference_set(Context *ctx, lg_reference *out, void *object) {
    *out = (lg_reference){retain(object), ctx};
    context_retain(ctx);
}

void lg_drop_reference(lg_reference *reference) {
    lg_reference dropped = *reference;
    if (!dropped.object) return;
    *reference = (lg_reference){0};
    release(dropped.context, dropped.object);
    context_release(dropped.context);
}

int lg_free(lg_context *ctx, const lg_handle *t) {
    ENTER(ctx);
    if (!t->tensor || is_freed(t->tensor)) return leave(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    if (ctx->recording && (tensor->binding || !recording_owns(ctx, tensor)))
        fail(ctx, "inside lg.jit, only a tensor that was made there can be freed");
    tensor->freed = true;
    tensor_set_leaf(ctx, tensor, false);
    if (tensor->tape && tensor->tape->kind != TAPE_LEAF) REPLACE(ctx, tensor->tape, NULL);
    REPLACE(ctx, tensor->value, NULL);
    REPLACE(ctx, tensor->shared, NULL);
    REPLACE(ctx, tensor->grad, NULL);
    return leave(ctx);
}

int lg_describe(lg_context *ctx, const lg_handle *t, lg_info *info) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    for (Tensor *seen = tensor; seen && ctx->recording; seen = seen->parent)
        recording_notice(ctx, seen, false);
    const Node *hole = tensor->hole;
    info->dtype = hole->dtype;
    info->device = hole->device;
    info->ndim = ndim(hole);
    info->requires_grad = tensor_requires_grad(tensor);
    info->is_leaf = tensor->is_leaf;
    info->was_leaf = tensor->was_leaf;
    info->has_wide_grad = tensor->has_wide_grad;
    info->is_of_step = ctx->body && owner_of(tensor)->value->body;
    info->id = (double)tensor->made;
    info->written = (double)owner_of(tensor)->written;
    if (hole->shape->traced && !recording_owns(ctx, tensor)) fail_escaped(ctx);
    FOR(i, ndim(hole))
        info->shape[i] =
            (double)(hole->shape->traced ? size_as_given(ctx, size_of(hole, i)) : size_of(hole, i)->max);
    return leave(ctx);
}
