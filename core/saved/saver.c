#include "saved/saver.h"

#include "runtime/runtime.h"

static void destroy_saver(Context *ctx, Object *object) {
    Saver *saver = (Saver *)object;
    EACH(stored, saver->tensors) release(ctx, stored->tensor);
    EACH(kernel, saver->kernels) release(ctx, *kernel);
    arena_free(&saver->arena);
}

int lg_saver_new(lg_context *ctx, lg_reference *out) {
    ENTER(ctx);
    Saver *saver = object_new(ctx, sizeof *saver, destroy_saver);
    saver->arena.ctx = ctx;
    saver->device = NONE;
    reference_set(ctx, out, saver);
    return leave(ctx);
}

static int number_of(const Saver *saver, const void *key) {
    return (int)(intptr_t)map_get(&saver->numbers, key) - 1;
}

int saver_tensor(Saver *saver, Tensor *tensor, bool with_grad) {
    if (number_of(saver, tensor) == NONE) {
        PUSH(&saver->arena, saver->tensors, (Stored){tensor, false});
        map_put(&saver->arena, &saver->numbers, retain(tensor), (void *)(intptr_t)saver->tensors.count);
    }
    saver->tensors.at[number_of(saver, tensor)].with_grad |= with_grad;
    return number_of(saver, tensor);
}

int saver_kernel(Saver *saver, Node *kernel) {
    if (number_of(saver, kernel) == NONE) {
        PUSH(&saver->arena, saver->kernels, kernel);
        map_put(&saver->arena, &saver->numbers, retain(kernel), (void *)(intptr_t)saver->kernels.count);
    }
    return number_of(saver, kernel);
}

void saver_use_device(Saver *saver, int device) {
    Context *ctx = saver->arena.ctx;
    const Device *used = device_of(ctx, device);
    if (!used->backend->save)
        fail(ctx, "%s compiles no kernels, so there are none to save: use cpu", used->name);
    if (saver->device != NONE && saver->device != device)
        fail(ctx, "the function has tensors on both %s and %s, and a file is for one device",
             device_of(ctx, saver->device)->name, used->name);
    saver->device = device;
}

/* Whether it could still be replayed, given the right grads. Its own replay may have made a leaf. */
static bool is_current(const Recording *r) {
    EACH(b, r->bindings) {
        const Tensor *tensor = b->captured;
        if (tensor && is_freed(tensor)) return false;
        if (tensor && tensor->is_leaf != b->is_leaf && tensor->is_leaf != b->ends_as_leaf) return false;
    }
    return true;
}

static const char *port_text(Arena *arena, const Node *hole, const char *note) {
    return arena_format(arena, "%s %s%s", dtypes[hole->dtype].name, shape_text(arena, hole->shape), note);
}

static const char **ports_of(Arena *arena, const Recording *r) {
    const char **ports = NEW(arena, const char *, r->arguments + r->results.count);
    EACH(b, r->bindings) {
        const char *note = b->same_as != NONE ? " (a tensor that it also reaches another way)" : "";
        if (b->argument != NONE) ports[b->argument] = port_text(arena, b->hole, note);
    }
    FOR(i, r->results.count) ports[r->arguments + i] = port_text(arena, r->results.at[i].hole, "");
    return ports;
}

int lg_saver_add(lg_context *ctx, const lg_reference *reference, const lg_reference *recording,
                 lg_saved_plan *plan) {
    ENTER(ctx);
    Saver *saver = (Saver *)reference->object;
    Recording *r = (Recording *)recording->object;
    if (!is_current(r)) fail_with(ctx, LG_MISMATCH, "the recording is out of date");
    recording_refuse_spread(ctx, r, "a saved recording");
    if (!r->replay && r->deferred) {
        Request request = snapshot_restore(ctx, r->deferred, false);
        r->replay = retain(replay_new(ctx, &request));
    }
    ctx->has_changed_things = true; /* another try would find the saver's lists half made */
    plan->text = saver_write(saver, r);
    plan->ports = ports_of(&saver->arena, r);
    plan->stored = saver->tensors.count;
    return leave(ctx);
}

int lg_saver_tensor(lg_context *ctx, lg_handle *out, const lg_reference *reference, int number,
                    bool *with_grad) {
    ENTER(ctx);
    const Saver *saver = (const Saver *)reference->object;
    if (number < 0 || number >= saver->tensors.count) fail(ctx, "there is no such tensor");
    *with_grad = saver->tensors.at[number].with_grad;
    handle_set(ctx, out, saver->tensors.at[number].tensor);
    return leave(ctx);
}

static const char *view_kind(const Tensor *view) {
    const Node *movement = view->movement;
    if (view->unpacking) return NULL;
    if (!movement || movement->op == OP_RESHAPE) return "reshape";
    return movement->op == OP_PERMUTE ? "permute" : movement->op == OP_SHRINK ? "shrink" : NULL;
}

int lg_view_of(lg_context *ctx, lg_handle *out, const lg_handle *t, lg_view *view) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    if (!tensor->parent) return leave(ctx);
    const Node *movement = tensor->movement;
    view->kind = view_kind(tensor);
    FOR(i, movement ? ndim(movement) : 0) {
        if (movement->op == OP_PERMUTE) view->numbers[i] = order_at(movement->arg.order, i);
        if (movement->op == OP_SHRINK) view->numbers[i] = (double)movement->src[1]->src[i]->arg.value.i;
    }
    handle_set(ctx, out, tensor->parent);
    return leave(ctx);
}

void lg_checksum(const char *bytes, size_t size, uint64_t *sum) {
    Digest digest = digest_bytes((Digest){sum[0], sum[1]}, bytes, size);
    sum[0] = digest.low;
    sum[1] = digest.high;
}
