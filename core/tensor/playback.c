/* Replaying a recording. All that can fail comes before the first kernel that overwrites anything. */
#include "tensor/recording.h"

/* Whether it would matter if another binding were the same tensor. */
static bool is_sensitive(const Binding *b) {
    return b->written != NONE || b->is_leaf || b->ends_as_leaf || b->ends_once_leaf != b->was_leaf ||
           b->grad_outcome != GRAD_KEPT;
}

/* An owner's mark says that this search has met it, and in its last bit whether through a sensitive binding.
 * Captured tensors come first, since the recording already knew how those share. */
bool bindings_collide(Context *ctx, const Recording *recording, Tensor *const *tensors, bool pin) {
    uint64_t met = 2 * ++ctx->clock;
    bool collide = false;
    FOR(captured_done, 2)
        FOR(i, recording->bindings.count) {
            const Binding *b = &recording->bindings.at[i];
            if (b->same_as != NONE || (b->captured != NULL) == captured_done) continue;
            Tensor *owner = owner_of(tensors[i]);
            bool seen = owner->mark >= met;
            if (seen && captured_done && (owner->mark > met || is_sensitive(b))) {
                collide = true;
                owner->pinned |= pin;
            }
            owner->mark = (seen ? owner->mark : met) | is_sensitive(b);
        }
    return collide;
}

static bool is_as_recorded(const Binding *b, Tensor *const *tensors, Tensor *tensor) {
    if (!tensor || is_freed(tensor)) return false;
    if (b->same_as != NONE) return tensor == tensors[b->same_as];
    if ((b->grad == GRAD_ABSENT || b->grad == GRAD_PRESENT) &&
        (b->grad == GRAD_ABSENT) != !usable_grad(tensor))
        return false;
    return tensor->hole == b->hole && tensor->is_leaf == b->is_leaf && tensor->was_leaf == b->was_leaf &&
           tensor_requires_grad(tensor) == b->requires_grad;
}

/* Finds each binding's tensor, and says whether the recording fits them. */
static bool resolve(Context *ctx, const Recording *r, const lg_handle *const *arguments, Tensor **tensors) {
    if (r->no_grad != ctx->state.no_grad) return false;
    FOR(i, r->bindings.count) {
        const Binding *b = &r->bindings.at[i];
        tensors[i] = b->captured           ? b->captured
                     : b->argument != NONE ? tensor_of(ctx, arguments[b->argument])
                                           : usable_grad(tensors[b->grad_of]);
        if (!is_as_recorded(b, tensors, tensors[i])) return false;
    }
    return !bindings_collide(ctx, r, tensors, false);
}

static Tensor **resolved(Context *ctx, const Recording *r, const lg_handle *const *arguments) {
    if (ctx->recording) fail(ctx, "a recording cannot be replayed while another is made");
    Tensor **tensors = NEW(&ctx->scratch, Tensor *, r->bindings.count);
    if (!resolve(ctx, r, arguments, tensors)) fail_with(ctx, LG_MISMATCH, "the recording does not fit");
    return tensors;
}

static int check_fit(Context *ctx, const Recording *r, const lg_handle *const *arguments) {
    ENTER(ctx);
    resolved(ctx, r, arguments);
    return leave(ctx);
}

bool lg_replay_fits(lg_context *ctx, const lg_replayer *replayer, const lg_handle *const *arguments) {
    return check_fit(ctx, replayer->recording, arguments) == LG_OK;
}

static ReplayInput *gather_inputs(Context *ctx, const Recording *r, Tensor *const *tensors) {
    ReplayInput *inputs = NEW(&ctx->scratch, ReplayInput, r->bindings.count);
    Nodes owners = {0};
    FOR(i, r->bindings.count) {
        Node *whole = r->bindings.at[i].input ? tensor_node(ctx, owner_of(tensors[i])) : NULL;
        if (whole && whole->op != OP_BUFFER && (whole->count || !tensors[i]->parent))
            PUSH(&ctx->scratch, owners, whole);
    }
    realize(ctx, owners);
    FOR(i, r->bindings.count) {
        if (!r->bindings.at[i].input) continue;
        Tensor *tensor = tensors[i];
        Node *buffer = realize_row_major(ctx, tensor_node(ctx, tensor));
        /* An owner keeps the copy, so that it is put in order only once. */
        if (!tensor->parent) REPLACE(ctx, tensor->value, buffer);
        inputs[i].buffer = buffer;
    }
    sweep(ctx);
    FOR(i, r->bindings.count) {
        const Node *buffer = inputs[i].buffer;
        inputs[i].expendable = r->bindings.at[i].written != NONE && buffer == tensors[i]->value &&
                               buffer->object.refs == 1 && buffer->payload->refs == 1;
    }
    return inputs;
}

static Value outcome(Context *ctx, Node *node, bool had_history) {
    return (Value){node, had_history ? tape_new(ctx, TAPE_SEVERED, NULL, NULL, 0, NULL) : NULL};
}

/* What a replay will do to one binding's tensor. */
typedef struct {
    Write write;
    Tensor *grad;
} Effect;

static Effect prepare_effect(Context *ctx, const Binding *b, Tensor *const *tensors, Tensor *tensor,
                             Node **roots) {
    Effect effect = {0};
    Value value = outcome(ctx, b->written == NONE ? NULL : roots[b->written],
                          b->history_written && b->ends_with_history);
    if (value.node) effect.write = write_prepare(ctx, tensor, value, UINT64_MAX);
    /* A write that was not recorded keeps the old history, and one through a detached view has no root here.
     */
    if (!b->history_written || !value.node) effect.write.tracked = b->history_written ? tensor : NULL;
    if (!value.node) effect.write.history = value.tape;
    if (b->grad_outcome == GRAD_COMPUTED) effect.grad = tensor_new(ctx, untracked(roots[b->new_grad]));
    if (b->grad_outcome == GRAD_BOUND) effect.grad = hold(ctx, tensors[b->new_grad]);
    return effect;
}

static void commit_effect(Context *ctx, const Binding *b, Tensor *tensor, Effect effect) {
    write_commit(ctx, effect.write);
    if (b->grad_outcome != GRAD_KEPT) REPLACE(ctx, tensor->grad, effect.grad);
    if (b->ends_as_leaf != b->is_leaf) tensor_set_leaf(ctx, tensor, b->ends_as_leaf);
    tensor->was_leaf |= b->ends_once_leaf;
}

int lg_replay(lg_context *ctx, const lg_replayer *replayer, const lg_handle *const *arguments,
              lg_handle *const *results) {
    ENTER(ctx);
    const Recording *r = replayer->recording;
    Tensor **tensors = resolved(ctx, r, arguments);
    Number params[] = {{.u = ctx->seed}, {.u = ctx->draws}};
    Playing playing =
        r->replay ? replay_start(ctx, r->replay, gather_inputs(ctx, r, tensors), params) : (Playing){0};

    Effect *effects = NEW(&ctx->scratch, Effect, r->bindings.count);
    Tensor **outputs = NEW(&ctx->scratch, Tensor *, r->result_histories.count);
    FOR(i, r->bindings.count)
        effects[i] = prepare_effect(ctx, &r->bindings.at[i], tensors, tensors[i], playing.roots);
    FOR(i, r->result_histories.count)
        outputs[i] =
            tensor_new(ctx, outcome(ctx, playing.roots[r->checks.count + i], r->result_histories.at[i]));

    if (r->replay) {
        replay_checks(&playing);
        FOR(i, r->checks.count) require_ok(ctx, playing.roots[i], r->checks.at[i].message);
        replay_rest(&playing);
    }
    FOR(i, r->bindings.count) commit_effect(ctx, &r->bindings.at[i], tensors[i], effects[i]);
    FOR(i, r->result_histories.count) handle_set(ctx, results[i], outputs[i]);
    ctx->draws += r->draws;
    ctx->last_read = ctx->clock;
    return leave(ctx);
}
