#include "tensor/tensor.h"

#include "graph/walk.h"
#include "runtime/runtime.h"
#include "shard/shard.h"
#include "tensor/body.h"
#include "tensor/checkpoint.h"
#include "tensor/vmap.h"

/* In ticks of the context's clock, of which an op takes a few. This bounds the size of a lazy graph. */
enum { LONGEST_UNREAD = 8192, BYTES_IN_A_TICK = 8192 };

/* Once only detached views hold a tensor, nothing can reach its history, which would keep a whole step's
 * values. */
void tensor_release(Context *ctx, Tensor *tensor) {
    release(ctx, tensor);
    for (; tensor && tensor->detached_views && tensor->object.refs == tensor->detached_views;
         tensor = tensor->parent) {
        if (tensor->is_leaf) return;
        if (tensor->tape && tensor->tape->kind != TAPE_LEAF) REPLACE(ctx, tensor->tape, NULL);
        if (!tensor->parent || tensor->detached) return;
        tensor->detached = true;
        tensor->parent->detached_views++;
    }
}

static void destroy_tensor(Context *ctx, Object *object) {
    Tensor *tensor = (Tensor *)object;
    if (tensor->tape && tensor->tape->leaf == tensor) {
        tensor->tape->leaf = NULL;
        tensor->tape->outlived_leaf = tensor->is_leaf;
        tensor->tape->had_wide_grad = tensor->has_wide_grad;
    }
    if (tensor->detached) tensor->parent->detached_views--;
    tensor_release(ctx, tensor->parent);
    void *owned[] = {tensor->hole, tensor->value,  tensor->movement, tensor->tape,
                     tensor->grad, tensor->shared, tensor->unpacking};
    FOR(i, COUNT(owned)) release(ctx, owned[i]);
}

Tensor *tensor_with_hole(Context *ctx, Node *hole, Value value) {
    Tensor *tensor = object_new(ctx, sizeof *tensor, destroy_tensor);
    tensor->hole = retain(hole);
    tensor->unread_since = tensor->made = ++ctx->clock;
    tensor->value = retain(value.node);
    tensor->tape = retain(value.tape);
    return tensor;
}

static Node *hole_for(Context *ctx, const Node *like) {
    return leaf_like(ctx->graph, OP_HOLE, like, (Arg){0});
}

Tensor *tensor_new(Context *ctx, Value value) {
    return tensor_with_hole(ctx, hole_for(ctx, value.node), (Value){unshared(ctx, value.node), value.tape});
}

Tensor *tensor_view(Context *ctx, Tensor *parent, const Node *movement) {
    if (movement) node_verify(ctx->graph, movement);
    Tensor *view = tensor_with_hole(ctx, movement ? hole_for(ctx, movement) : parent->hole, (Value){0});
    view->parent = retain(parent);
    view->movement = movement ? retain(recipe_keep(ctx->graph, movement)) : NULL;
    view->detached = !movement || ctx->state.no_grad;
    parent->detached_views += view->detached;
    return view;
}

Tensor *owner_of(Tensor *tensor) {
    while (tensor->parent) tensor = tensor->parent;
    return tensor;
}

Tensor *tensor_of(Context *ctx, const lg_handle *handle) {
    if (!handle || !handle->tensor || handle->context != ctx) fail(ctx, "not a tensor of this Lua state");
    if (is_freed(handle->tensor)) fail(ctx, "the tensor has been freed");
    return handle->tensor;
}

Tensor *usable_grad(const Tensor *tensor) {
    return tensor->grad && !is_freed(tensor->grad) ? tensor->grad : NULL;
}

/* A leaf keeps its entry while it is frozen, so that histories from before still reach it afterwards. */
void tensor_set_leaf(Context *ctx, Tensor *tensor, bool is_leaf) {
    if (tensor->tape && tensor->tape->kind != TAPE_LEAF && is_leaf) REPLACE(ctx, tensor->tape, NULL);
    tensor->is_leaf = is_leaf;
    tensor->was_leaf |= is_leaf;
}

static void set_tape(Context *ctx, Tensor *tensor, Tape *tape) {
    if (tensor->tape && tensor->tape != tape && tensor->tape->leaf == tensor) tensor->tape->leaf = NULL;
    REPLACE(ctx, tensor->tape, tape);
}

/* The tensor and its parents, the owner last. */
static Tensors lineage(Context *ctx, Tensor *tensor, bool needs_value) {
    Tensors line = {0};
    for (; tensor; tensor = tensor->parent) {
        recording_notice(ctx, tensor, needs_value && !tensor->parent);
        PUSH(&ctx->scratch, line, tensor);
    }
    return line;
}

_Noreturn void fail_escaped(Context *ctx) {
    fail(ctx, "the tensor was made inside lg.jit and has no value outside: return it, or assign it to a "
              "tensor that was made beforehand");
}

_Noreturn void fail_escaped_step(Context *ctx) {
    fail(ctx, "the tensor is one step's from inside lg.scan, and has no value outside: return it");
}

static Node *seen_through(Context *ctx, Tensors line, Node *node) {
    for (int i = line.count; i--;) {
        if (line.at[i]->unpacking) node = unpacked(ctx, line.at[i], node);
        Node *movement = line.at[i]->movement, *src[3] = {node};
        if (!movement) continue;
        for (int j = 1; j < movement->count; j++) src[j] = movement->src[j];
        bool is_traced = movement->shape->traced || (movement->count > 1 && src[1]->traced);
        if (is_traced && !recording_owns(ctx, line.at[i])) fail_escaped(ctx);
        if (movement->op == OP_GATHER) refuse_if_escaped(ctx, src[1]);
        node = node_with_sources(ctx->graph, movement, src);
    }
    return node;
}

static Node *owners_value(Context *ctx, const Tensor *owner) {
    if (owner->freed) fail(ctx, "the tensor has been freed");
    if (owner->value->traced && !recording_owns(ctx, owner)) fail_escaped(ctx);
    if (batches_of(owner->value)) refuse_if_escaped(ctx, owner->value);
    if (owner->value->body && !ctx->body) fail_escaped_step(ctx);
    checkpoint_note_read(ctx, owner);
    return owner->value;
}

Node *tensor_node(Context *ctx, Tensor *tensor) {
    if (!tensor->parent && !ctx->recording) return owners_value(ctx, tensor);
    Tensors line = lineage(ctx, tensor, true);
    return seen_through(ctx, line, owners_value(ctx, LAST(line)));
}

Split tensor_split(Context *ctx, Tensor *tensor) {
    if (!is_group(tensor->hole->device) || is_freed(tensor)) return WHOLE;
    Tensors line = {0}; /* a recording that is binding it must not notice it again */
    for (; tensor; tensor = tensor->parent) PUSH(&ctx->scratch, line, tensor);
    return seen_through(ctx, line, LAST(line)->value)->split;
}

Tape *tensor_history(Context *ctx, Tensor *tensor) {
    if (!tensor_requires_grad(tensor)) return NULL;
    Tensors line = lineage(ctx, tensor, false);
    int i = 0;
    while (!starts_history(line.at[i])) i++;
    if (!line.at[i]->tape) {
        set_tape(ctx, line.at[i], tape_new(ctx, TAPE_LEAF, NULL, NULL, 0, NULL));
        line.at[i]->tape->leaf = line.at[i];
        if (LAST(line)->value) line.at[i]->tape->batches = retain(batches_of(LAST(line)->value));
    }
    while (i--) {
        Tensor *view = line.at[i];
        Tape *before = body_history(ctx, view->parent, view->parent->tape, view);
        if (view->tape && view->tape->count && view->tape->inputs[0] == before) continue;
        set_tape(ctx, view, tape_new(ctx, TAPE_OP, view->movement, NULL, 1, &before));
    }
    return hold(ctx, tensor->tape);
}

/* Work that a read has passed over would be done again for every later read that needs it. */
void tensor_flush(Context *ctx, Tensor *tensor) {
    Tensor *owner = owner_of(tensor);
    if (ctx->recording || !is_lazy(owners_value(ctx, owner)) || checkpoint_owns(ctx, owner)) return;
    if (owner->unread_since <= ctx->last_read || ctx->clock - owner->unread_since > LONGEST_UNREAD)
        realize(ctx, (Nodes){&owner->value, 1, 1});
}

void note_arrival(Context *ctx, const Node *data) { ctx->clock += byte_count(data) / BYTES_IN_A_TICK; }

static bool overlaps_itself(const Node *movement) {
    if (movement->op == OP_EXPAND) return numel(movement) > numel(movement->src[0]);
    if (movement->op != OP_WINDOW) return false;
    int count = movement->src[1]->count, first_tap = ndim(movement) - count;
    FOR(i, count) {
        int64_t span = (size_of(movement, first_tap + i)->max - 1) * movement->src[2]->src[i]->max;
        if (size_of(movement, first_tap - count + i)->max > 1 && span >= movement->src[1]->src[i]->max)
            return true;
    }
    return false;
}

/* What the tensor is, if it cannot be written to. */
static const char *read_only_kind(const Tensor *tensor) {
    for (; tensor; tensor = tensor->parent) {
        if (tensor->unpacking) return "a quantized tensor";
        if (tensor->movement && overlaps_itself(tensor->movement))
            return "a view that repeats elements, such as an expanded one";
    }
    return NULL;
}

int lg_is_read_only(lg_context *ctx, const lg_handle *t, bool *answer) {
    ENTER(ctx);
    *answer = read_only_kind(tensor_of(ctx, t)) != NULL;
    return leave(ctx);
}

/* A write can be in place only if its kernel does not read the base, so any value that might is stored first.
 */
static Value staged(Graph *g, Value value, const Node *base) {
    Node *source = under_movements(all_of(value.node));
    if (source->count || source == base) value.node = stored(g, value.node);
    return value;
}

/* What the last of `line` becomes when `value` is written to the first. */
static Value after_write(Context *ctx, Tensors line, Value old, Value value) {
    Node *hole = LAST(line)->hole;
    line.count--;
    Node *view = seen_through(ctx, line, hole);
    if (view != hole) {
        value =
            value_broadcast(ctx, staged(ctx->graph, value, under_movements(all_of(old.node))), view->shape);
        return value_write(ctx, old, value, view, OP_NONE);
    }
    value = value_broadcast(ctx, value, hole->shape);
    return value_apply(ctx, OP_CAST, hole->dtype, &value); /* for an entry of its own */
}

/* The value goes to the owner, and the history to the nearest tensor that starts one: a detached view's is
 * its own. */
Write write_prepare(Context *ctx, Tensor *target, Value value, uint64_t unread_since) {
    Tensors line = lineage(ctx, target, true), tracked = {line.at, 1, 1};
    if (read_only_kind(target)) fail(ctx, "cannot write to %s: clone it first", read_only_kind(target));
    if (value.node->dtype != target->hole->dtype || value.node->device != target->hole->device)
        fail(ctx, "the value written has another dtype or device");

    Write write = {.owner = LAST(line), .unread_since = unread_since};
    body_refuse_change(ctx, write.owner, "");
    checkpoint_note_write(ctx, write.owner);
    write.node =
        after_write(ctx, line, untracked(owners_value(ctx, write.owner)), untracked(value.node)).node;
    write.node =
        value_transfer(ctx, untracked(write.node), write.node->device, write.owner->value->split).node;
    refuse_if_captured(ctx, write.owner, write.node);
    if (write.node != write.owner->shared) write.node = unshared(ctx, write.node);
    /* Run before the next use, a partial write is in place, and one small plan that will be seen again. */
    if (all_of(write.node)->op == OP_WRITE && target != write.owner) write.unread_since = 0;

    while (!starts_history(LAST(tracked))) tracked.count++;
    Tensor *start = LAST(tracked);
    if (ctx->state.no_grad || start->was_leaf || !(value.tape || tensor_requires_grad(start))) return write;
    write.tracked = start;
    write.history =
        after_write(ctx, tracked, (Value){tensor_node(ctx, start), tensor_history(ctx, start)}, value).tape;
    return write;
}

void write_commit(Context *ctx, Write write) {
    if (write.tracked) set_tape(ctx, write.tracked, write.history);
    if (!write.owner) return;
    if (!goes_through(ctx, write)) REPLACE(ctx, write.owner->value, write.node);
    write.owner->written = ++ctx->clock;
    write.owner->unread_since = write.unread_since < ctx->clock ? write.unread_since : ctx->clock;
}

Value unflushed_operand(Call *call, const lg_handle *handle) {
    Context *ctx = call->ctx;
    Tensor *tensor = tensor_of(ctx, handle), *owner = owner_of(tensor);
    Node *node = tensor_node(ctx, tensor);
    if (is_lazy(owner->value) && owner->unread_since < call->unread_since)
        call->unread_since = owner->unread_since;
    Tape *history = ctx->state.no_grad ? NULL : tensor_history(ctx, tensor);
    return (Value){node, ctx->body ? body_history(ctx, tensor, history, NULL) : history};
}

Value operand(Call *call, const lg_handle *handle) {
    tensor_flush(call->ctx, tensor_of(call->ctx, handle));
    return unflushed_operand(call, handle);
}

void handle_set(Context *ctx, lg_handle *out, Tensor *tensor) {
    *out = (lg_handle){retain(tensor), ctx};
    context_retain(ctx);
}

static inline Tensor *tensor_from(const Call *call, Value value) {
    Tensor *tensor = tensor_new(call->ctx, value);
    if (call->unread_since < tensor->unread_since) tensor->unread_since = call->unread_since;
    return tensor;
}

int result(Call *call, lg_handle *out, Value value) {
    handle_set(call->ctx, out, tensor_from(call, value));
    return leave(call->ctx);
}

void results_set(Call call, lg_handle *const *outs, Values values) {
    Tensor **tensors = NEW(&call.ctx->scratch, Tensor *, values.count);
    FOR(i, values.count)
        if (values.at[i].node) tensors[i] = tensor_from(&call, values.at[i]);
    FOR(i, values.count)
        if (tensors[i]) handle_set(call.ctx, outs[i], tensors[i]);
}
