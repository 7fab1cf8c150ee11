/* Replaying a recording. All that can fail comes before the first kernel that overwrites anything. */
#include "shard/shard.h"
#include "tensor/sizes.h"

/* Whether it would matter if another binding were the same tensor. */
static bool is_sensitive(const Binding *b) {
    return b->written != NONE || b->is_leaf || b->ends_as_leaf || b->ends_once_leaf != b->was_leaf ||
           b->grad_outcome != GRAD_KEPT;
}

/* Spares most calls the search: their arguments are only read, and are nothing that a recording has captured.
 */
static bool may_collide(const Recording *recording, Tensor *const *tensors) {
    FOR(i, recording->bindings.count) {
        const Binding *b = &recording->bindings.at[i];
        if (!b->captured && (is_sensitive(b) || owner_of(tensors[i])->was_captured)) return true;
    }
    return false;
}

/* An owner's mark says that this search has met it, and in its last bit whether through a sensitive binding.
 * Captured tensors come first, since the recording already knew how those share. */
bool bindings_collide(Context *ctx, const Recording *recording, Tensor *const *tensors, bool pin) {
    if (!may_collide(recording, tensors)) return false;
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

/* A loaded recording asks only for what would change its work: which arguments get grads, and that a history
 * which it does not sever is neither written over nor passed over by a backward. */
static bool suits_loaded(const Recording *r, const Binding *b, const Tensor *tensor) {
    bool is_trained = r->trains && !b->captured;
    if (tensor->hole != b->hole || (is_trained && tensor->is_leaf != b->is_leaf)) return false;
    if (b->history_written || !has_history(tensor)) return true;
    return b->written == NONE && (!is_trained || b->requires_grad);
}

static bool is_as_recorded(Context *ctx, const Recording *r, const Binding *b, Tensor *const *tensors,
                           Tensor *tensor) {
    if (!tensor || is_freed(tensor)) return false;
    if (b->same_as != NONE) return tensor == tensors[b->same_as];
    if ((b->grad == GRAD_ABSENT || b->grad == GRAD_PRESENT) &&
        (b->grad == GRAD_ABSENT) != !usable_grad(tensor))
        return false;
    if (r->is_loaded) return suits_loaded(r, b, tensor);
    if (is_group(tensor->hole->device) && !same_split(tensor_split(ctx, tensor), b->split)) return false;
    return tensor->hole == b->hole && tensor->is_leaf == b->is_leaf && tensor->was_leaf == b->was_leaf &&
           tensor->has_wide_grad == b->has_wide_grad && tensor_requires_grad(tensor) == b->requires_grad;
}

/* Finds each binding's tensor, and says whether the recording fits them. */
static bool resolve(Context *ctx, const Recording *r, const lg_handle *const *arguments, Tensor **tensors) {
    if (r->no_grad != ctx->state.no_grad && !r->is_loaded) return false;
    FOR(i, r->bindings.count) {
        const Binding *b = &r->bindings.at[i];
        tensors[i] = b->captured           ? b->captured
                     : b->argument != NONE ? tensor_of(ctx, arguments[b->argument])
                                           : usable_grad(tensors[b->grad_of]);
        if (!is_as_recorded(ctx, r, b, tensors, tensors[i])) return false;
    }
    return !bindings_collide(ctx, r, tensors, false);
}

Tensor **bindings_resolve(Context *ctx, const Recording *r, const lg_handle *const *arguments) {
    if (ctx->recording) fail(ctx, "a recording cannot be replayed while another is made");
    if (ctx->batches) fail(ctx, "a recording cannot be replayed inside lg.vmap");
    Tensor **tensors = NEW(&ctx->scratch, Tensor *, r->bindings.count);
    if (!resolve(ctx, r, arguments, tensors)) fail_with(ctx, LG_MISMATCH, "the recording does not fit");
    return tensors;
}

static int check_fit(Context *ctx, const Recording *r, const lg_handle *const *arguments) {
    ENTER(ctx);
    bindings_resolve(ctx, r, arguments);
    return leave(ctx);
}

bool lg_replay_fits(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments) {
    return check_fit(ctx, (Recording *)recording->object, arguments) == LG_OK;
}

/* Computes the owners that are still lazy, all together. */
static void realize_inputs(Context *ctx, const Recording *r, Tensor *const *tensors) {
    Nodes owners = {0};
    FOR(i, r->bindings.count) {
        Node *whole = r->bindings.at[i].input ? tensor_node(ctx, owner_of(tensors[i])) : NULL;
        if (whole && (whole->op != OP_BUFFER || is_group(whole->device)) &&
            (is_lazy(whole) || !tensors[i]->parent))
            PUSH(&ctx->scratch, owners, whole);
    }
    realize(ctx, owners);
}

static inline bool is_ready(const Tensor *tensor) {
    const Node *value = tensor->value;
    if (tensor->parent || !is_row_major(value)) return false;
    FOR(i, is_group(value->device) ? parts_of(value)->count : 0)
        if (!is_row_major(parts_of(value)->src[i])) return false;
    return true;
}

static Node *in_order(Context *ctx, Node *node) {
    if (!is_group(node->device)) return realize_row_major(ctx, node);
    Nodes parts = partition(ctx->graph, (Nodes){&node, 1, 1});
    EACH(part, parts) *part = realize_row_major(ctx, *part);
    return from_parts(ctx->graph, node, node->split, parts.at);
}

static void set_lone_input(ReplayInput *input, const Node *node, bool is_replaced) {
    input->buffer = buffer_of(node);
    input->expendable = is_replaced && node->object.refs == 1 && is_overwritable(input->buffer);
}

/* In place, since copying a struct whose flag has just been stored stalls the processor. */
static void set_input(Context *ctx, ReplayInput *input, const Node *node, bool is_replaced) {
    if (!is_group(node->device)) {
        set_lone_input(input, node, is_replaced);
        return;
    }
    const Node *parts = parts_of(node);
    is_replaced &= node->object.refs == 1 && parts->object.refs == 1;
    input->parts = NEW(&ctx->scratch, ReplayInput, parts->count);
    FOR(i, parts->count) set_lone_input(&input->parts[i], parts->src[i], is_replaced);
}

static ReplayInput *gather_inputs(Context *ctx, const Recording *r, Tensor *const *tensors) {
    ReplayInput *inputs = NEW(&ctx->scratch, ReplayInput, r->bindings.count);
    Node **nodes = NULL; /* those that had to be put in order */
    FOR(i, r->bindings.count) {
        Tensor *tensor = tensors[i];
        if (!r->bindings.at[i].input || is_ready(tensor)) continue;
        if (!nodes) realize_inputs(ctx, r, tensors);
        if (!nodes) nodes = NEW(&ctx->scratch, Node *, r->bindings.count);
        if (is_ready(tensor)) continue;
        nodes[i] = hold(ctx, in_order(ctx, tensor_node(ctx, tensor)));
        /* An owner keeps the copy, so that it is put in order only once. */
        if (!tensor->parent) REPLACE(ctx, tensor->value, nodes[i]);
    }
    sweep(ctx);
    FOR(i, r->bindings.count)
        if (r->bindings.at[i].input)
            set_input(ctx, &inputs[i], nodes && nodes[i] ? nodes[i] : tensors[i]->value,
                      r->bindings.at[i].written != NONE);
    return inputs;
}

/* What a replay will do to one binding's tensor. */
typedef struct Effect {
    Write write;
    Tensor *grad;
} Effect;

static Tape *history_if(Context *ctx, bool had_history) {
    return had_history ? tape_new(ctx, TAPE_SEVERED, NULL, NULL, 0, NULL) : NULL;
}

static Node *root_like(Context *ctx, const Recording *r, Buffer *const *roots, int root, const Node *like) {
    Buffer *const *buffers = roots + r->first_parts.at[root];
    if (!is_group(like->device)) return buffer_node(ctx, like, *buffers, order_identity(ndim(like)));
    Node *parts[MOST_PARTS];
    Split split = numel(like) ? r->roots.at[root]->split : WHOLE;
    FOR(i, part_count(like->device)) {
        Node part = {.dtype = like->dtype,
                     .device = part_device(like->device, i),
                     .shape = part_shape(ctx->graph, like->device, like->shape, split, i)};
        parts[i] = buffer_node(ctx, &part, buffers[i], order_identity(ndim(like)));
    }
    return from_parts(ctx->graph, like, split, parts);
}

static Node *root_node(Context *ctx, const Recording *r, Buffer *const *roots, int root) {
    return root_like(ctx, r, roots, root, r->roots.at[root]);
}

static bool has_effect(const Binding *b) {
    return b->written != NONE || b->history_written || b->grad_outcome != GRAD_KEPT ||
           b->ends_as_leaf != b->is_leaf || b->ends_once_leaf != b->was_leaf;
}

/* A loaded recording cannot tell which results come from which arguments, so it takes all for all. */
static bool may_have_history(const Context *ctx, const Recording *r, Tensor *const *tensors) {
    FOR(i, r->is_loaded && !ctx->state.no_grad ? r->bindings.count : 0)
        if (tensor_requires_grad(tensors[i])) return true;
    return false;
}

static Effect prepare_effect(Context *ctx, const Recording *r, int i, Tensor *const *tensors,
                             Buffer *const *roots, bool is_tracked) {
    const Binding *b = &r->bindings.at[i];
    Effect effect = {0};
    bool is_severed = b->history_written && (b->ends_with_history || is_tracked);
    Value value = {b->written == NONE ? NULL : root_node(ctx, r, roots, b->written),
                   history_if(ctx, is_severed)};
    if (value.node) effect.write = write_prepare(ctx, tensors[i], value, UINT64_MAX);
    /* An unrecorded write keeps the old history, and one through a detached view has no root here. */
    if (!b->history_written || !value.node) effect.write.tracked = b->history_written ? tensors[i] : NULL;
    if (!value.node) effect.write.history = value.tape;
    if (b->grad_outcome == GRAD_COMPUTED)
        effect.grad = tensor_new(ctx, untracked(root_node(ctx, r, roots, b->new_grad)));
    if (b->grad_outcome == GRAD_BOUND) effect.grad = hold(ctx, tensors[b->new_grad]);
    return effect;
}

Outcome outcome_prepare(Context *ctx, const Recording *r, Tensor *const *tensors, Buffer *const *roots,
                        const Number *params) {
    Outcome outcome = {.results = NEW(&ctx->scratch, Tensor *, r->results.count)};
    bool is_tracked = may_have_history(ctx, r, tensors);
    FOR(i, r->bindings.count) {
        if (!has_effect(&r->bindings.at[i])) continue;
        if (!outcome.effects) outcome.effects = NEW(&ctx->scratch, Effect, r->bindings.count);
        outcome.effects[i] = prepare_effect(ctx, r, i, tensors, roots, is_tracked);
    }
    FOR(i, r->results.count) {
        Node *hole = hole_in_replay(ctx, r->results.at[i].hole, params);
        Node *node = root_like(ctx, r, roots, r->checks.count + i, hole);
        bool had_history = r->results.at[i].had_history || (is_tracked && is_float(hole->dtype));
        outcome.results[i] = tensor_with_hole(ctx, hole, (Value){node, history_if(ctx, had_history)});
    }
    return outcome;
}

static void commit_effects(Context *ctx, const Recording *r, Tensor *const *tensors, const Effect *effects) {
    FOR(i, r->bindings.count) {
        const Binding *b = &r->bindings.at[i];
        write_commit(ctx, effects[i].write);
        if (b->grad_outcome != GRAD_KEPT) REPLACE(ctx, tensors[i]->grad, effects[i].grad);
        if (b->ends_as_leaf != b->is_leaf) tensor_set_leaf(ctx, tensors[i], b->ends_as_leaf);
        tensors[i]->was_leaf |= b->ends_once_leaf;
    }
    FOR(i, r->bindings.count) write_through(ctx, effects[i].write);
}

void outcome_commit(Context *ctx, const Recording *r, Tensor *const *tensors, Outcome outcome,
                    lg_handle *const *results) {
    if (outcome.effects) commit_effects(ctx, r, tensors, outcome.effects);
    FOR(i, r->results.count) handle_set(ctx, results[i], outcome.results[i]);
    ctx->last_read = ctx->clock;
}

void recording_play(Context *ctx, const Recording *r, const Playing *playing) {
    if (!playing->replay) return;
    replay_checks(playing);
    /* The other ranks go on if only this one's check fails. They find out at their next collective. */
    ctx->abandoned += replay_has_collectives(playing->replay);
    FOR(i, r->checks.count) require_ok(ctx, playing->roots[i], r->checks.at[i].message);
    ctx->abandoned -= replay_has_collectives(playing->replay);
    replay_rest(playing);
}

/* NULL if there is nothing to run. Compiles here rather than wait for a job, which may be behind others. */
static const Replay *replay_of(Context *ctx, Recording *r) {
    if (r->replay || !r->deferred) return r->replay;
    const Replay *lent = r->lent;
    if (!lent) {
        Request request = snapshot_restore(ctx, r->deferred, false);
        return r->replay = retain(replay_new(ctx, &request));
    }
    if (!r->lent_is_welcome) replay_welcome(ctx, lent);
    r->lent_is_welcome = true;
    return lent;
}

int lg_replay_compile(lg_context *ctx, const lg_reference *recording) {
    ENTER(ctx);
    replay_of(ctx, (Recording *)recording->object);
    return leave(ctx);
}

int lg_replay(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments,
              lg_handle *const *results, const double *numbers) {
    ENTER(ctx);
    Recording *r = (Recording *)recording->object;
    Tensor **tensors = bindings_resolve(ctx, r, arguments);
    const Replay *replay = replay_of(ctx, r);
    Number params[param_count(r)];
    params_fill(ctx, r, numbers, params);
    Playing playing =
        replay ? replay_start(ctx, replay, &r->kept, gather_inputs(ctx, r, tensors), params) : (Playing){0};
    Outcome outcome = outcome_prepare(ctx, r, tensors, playing.roots, params);
    recording_play(ctx, r, &playing);
    ctx->draws = draws_after(r, params);
    outcome_commit(ctx, r, tensors, outcome, results);
    return leave(ctx);
}
