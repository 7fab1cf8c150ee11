/* Entry points for leaves and their grads, which `backward` adds to. */
#include "rewrite/rewrite.h"
#include "runtime/runtime.h"
#include "tensor/backward.h"
#include "tensor/body.h"
#include "tensor/vmap.h"

typedef struct {
    Tensor *leaf;
    Node *gradient;
} Share;

typedef LIST(Share) Shares;

static DType grad_dtype(const Tensor *tensor) {
    return tensor->has_wide_grad ? FLOAT32 : tensor->hole->dtype;
}

/* An infinity would pass for a large gradient, and so be clipped to a finite one. */
static Value unscaled(Context *ctx, Value gradient, Node *scale) {
    Graph *g = ctx->graph;
    Node *x = value_widen(ctx, gradient).node;
    Value divisor = untracked(cast(g, x->dtype, reshaped(g, OP_RESHAPE, scale, tuple(g, 0, NULL))));
    divisor = value_broadcast(ctx, value_transfer(ctx, divisor, x->device, WHOLE), x->shape);
    return untracked(FORMULA(g, "q = x / s; q + q * 0", .x = x, .s = divisor.node));
}

/* A leaf that has been collected gets a share too, so that the kernels do not depend on when the collector
 * ran. */
static Tensor *leaf_to_add_to(Context *ctx, const LeafSum *sum) {
    const Tape *entry = sum->entry;
    if (entry->leaf) recording_notice(ctx, entry->leaf, false);
    if (!sum->value.node || !batches_include(ctx->batches, entry->batches)) return NULL;
    if (!entry->outlived_leaf) return entry->leaf && entry->leaf->is_leaf ? entry->leaf : NULL;
    Tensor *leaf = tensor_new(ctx, untracked(cast(ctx->graph, sum->dtype, sum->value.node)));
    leaf->has_wide_grad = entry->had_wide_grad;
    return leaf;
}

static Shares shares_of_leaves(Context *ctx, LeafSums sums, Node *scale) {
    Shares shares = {0};
    EACH(sum, sums) {
        Tensor *leaf = leaf_to_add_to(ctx, sum);
        if (!leaf) continue;
        if (ctx->batches && leaf->made < batch_began(ctx->batches))
            fail(ctx,
                 "it reaches a leaf from outside lg.vmap, whose grad cannot be each example's: use lg.grad");
        Value gradient = scale ? unscaled(ctx, sum->value, scale) : sum->value;
        gradient = value_transfer(ctx, gradient, gradient.node->device, tensor_split(ctx, leaf));
        PUSH(&ctx->scratch, shares, (Share){leaf, value_cast(ctx, gradient, grad_dtype(leaf)).node});
    }
    return shares;
}

/* Computes the gradients together, and `y` with them. Nothing else stays held, so that what is stored on the
 * way is freed as soon as it has been used. */
static void compute(Context *ctx, Shares shares, Tensor *y, int held) {
    Nodes roots = {0};
    Object **kept = NEW(&ctx->scratch, Object *, 2 * shares.count);
    EACH(share, shares) PUSH(&ctx->scratch, roots, share->gradient);
    PUSH(&ctx->scratch, roots, owner_of(y)->value);
    FOR(i, shares.count) {
        kept[2 * i] = &shares.at[i].leaf->object;
        kept[2 * i + 1] = &shares.at[i].gradient->object;
    }
    hold_only(ctx, held, 2 * shares.count, kept);
    realize(ctx, roots);
    ctx->last_read = ctx->clock;
}

/* One that each example had for itself goes with its vmap. */
static bool has_grad(Context *ctx, Tensor *tensor) {
    recording_notice_grad(ctx, tensor, false);
    return usable_grad(tensor) && batches_include(ctx->batches, batches_of(owner_of(tensor->grad)->value));
}

typedef struct {
    Tensor *leaf, *grad; /* a new grad for the leaf, or */
    Write write;         /* a write to the one that it has */
} Update;

static Update prepare_update(Context *ctx, Share share) {
    Tensor *leaf = share.leaf;
    body_refuse_change(ctx, leaf, "the grad of ");
    if (!has_grad(ctx, leaf))
        return (Update){.leaf = leaf, .grad = tensor_new(ctx, untracked(share.gradient))};
    tensor_flush(ctx, leaf->grad);
    Value sum = wide_sum(ctx, untracked(tensor_node(ctx, leaf->grad)), untracked(share.gradient));
    return (Update){.write =
                        write_prepare(ctx, leaf->grad, value_cast(ctx, sum, leaf->grad->hole->dtype), 0)};
}

static void commit_update(Context *ctx, Update *update) {
    if (update->grad) REPLACE(ctx, update->leaf->grad, update->grad);
    write_commit(ctx, update->write);
    write_through(ctx, update->write);
    *update = (Update){0};
}

static void add_to_grads(Context *ctx, Shares shares) {
    Update *updates = NEW(&ctx->scratch, Update, shares.count);
    Map by_owner = {0};
    FOR(i, shares.count) {
        /* Where grads are views of one tensor, each write has to build on the one before. */
        Tensor *leaf = shares.at[i].leaf, *owner = has_grad(ctx, leaf) ? owner_of(leaf->grad) : NULL;
        if (owner && map_get(&by_owner, owner)) commit_update(ctx, map_get(&by_owner, owner));
        updates[i] = prepare_update(ctx, shares.at[i]);
        if (owner) map_put(&ctx->scratch, &by_owner, owner, &updates[i]);
    }
    FOR(i, shares.count) commit_update(ctx, &updates[i]);
}

int lg_backward(lg_context *ctx, const lg_handle *y, const lg_handle *seed, const lg_handle *scale,
                lg_reference *pause) {
    ENTER(ctx);
    Call call = call_on(ctx);
    int held = ctx->held.count;
    LeafSums sums = {0};
    if (!backward_to_leaves(&call, y, seed, pause, &sums)) return leave_paused(ctx);
    Shares shares = shares_of_leaves(ctx, sums, scale ? operand(&call, scale).node : NULL);
    if (!ctx->recording) compute(ctx, shares, y->tensor, held);
    add_to_grads(ctx, shares);
    return leave(ctx);
}

int lg_set_requires_grad(lg_context *ctx, const lg_handle *t, bool requires_grad) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    recording_notice(ctx, tensor, false);
    if (requires_grad && !is_float(tensor->hole->dtype))
        fail(ctx, "only floats can have gradients, not %s", dtypes[tensor->hole->dtype].name);
    if (has_history(tensor) && !requires_grad)
        fail(ctx, "the tensor has a history, and is not a leaf: detach it instead");
    tensor_set_leaf(ctx, tensor, requires_grad);
    return leave(ctx);
}

int lg_widen_grad(lg_context *ctx, const lg_handle *t) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    recording_notice(ctx, tensor, false);
    tensor->has_wide_grad = is_kind(tensor->hole->dtype, KIND_HALF);
    return leave(ctx);
}

int lg_get_grad(lg_context *ctx, lg_handle *out, const lg_handle *t) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    if (has_grad(ctx, tensor)) handle_set(ctx, out, tensor->grad);
    return leave(ctx);
}

/* Whether holding `grad` would keep `tensor` alive through itself. */
static bool leads_to(const Tensor *grad, const Tensor *tensor) {
    for (; grad; grad = grad->parent)
        if (grad == tensor || leads_to(grad->grad, tensor)) return true;
    return false;
}

int lg_set_grad(lg_context *ctx, const lg_handle *t, const lg_handle *grad) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t), *given = grad ? tensor_of(ctx, grad) : NULL;
    Node like = *tensor->hole;
    like.dtype = grad_dtype(tensor);
    if (given && given->hole != leaf_like(ctx->graph, OP_HOLE, &like, (Arg){0}))
        fail(ctx, "a grad must have its tensor's shape, dtype and device");
    if (leads_to(given, tensor)) fail(ctx, "a tensor cannot be its own grad: clone it first");
    if (given && ctx->batches) refuse_if_captured(ctx, tensor, tensor_node(ctx, given));
    body_refuse_change(ctx, tensor, "the grad of ");
    recording_notice_grad(ctx, tensor, true);
    REPLACE(ctx, tensor->grad, given);
    return leave(ctx);
}
