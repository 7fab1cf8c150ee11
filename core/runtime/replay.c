#include "runtime/replay.h"

#include "graph/shape.h"

struct Replay {
    Object object;
    Arena arena;
    Plan *plan;
    Nodes leaves; /* by position in the walk; NULL where the plan needs no node */
    Nodes roots;  /* holes, for their dtypes and shapes */
};

static void destroy_replay(Context *ctx, Object *object) {
    Replay *replay = (Replay *)object;
    EACH(leaf, replay->leaves) release(ctx, *leaf);
    EACH(root, replay->roots) release(ctx, *root);
    release(ctx, replay->plan);
    arena_free(&replay->arena);
}

Replay *replay_new(Context *ctx, const Request *request) {
    Schedule scheduled = schedule_and_prepare(ctx, request);
    Replay *replay = object_new(ctx, sizeof *replay, destroy_replay);
    replay->arena.ctx = ctx;
    replay->plan = retain(scheduled.plan);
    EACH(node, scheduled.nodes) {
        Op op = (*node)->op;
        bool is_needed = op == OP_INPUT || op == OP_BUFFER || op == OP_PARAM;
        /* A copy, since the node itself could yet become a buffer. */
        PUSH(&replay->arena, replay->leaves, is_needed ? recipe_keep(ctx->graph, *node) : NULL);
        if (retain(LAST(replay->leaves))) LAST(replay->leaves)->payload = retain((*node)->payload);
    }
    EACH(root, request->roots) {
        PUSH(&replay->arena, replay->roots, leaf_like(ctx->graph, OP_HOLE, *root, (Arg){0}));
        retain(LAST(replay->roots));
    }
    return replay;
}

static ReplayInput input_for(const Replay *replay, const Slot *slot, const ReplayInput *inputs) {
    Node *leaf = replay->leaves.at[slot->position];
    return leaf->op == OP_INPUT ? inputs[leaf->arg.id] : (ReplayInput){leaf, false};
}

Playing replay_start(Context *ctx, const Replay *replay, const ReplayInput *inputs, const Number *params) {
    const Plan *plan = replay->plan;
    Device *device = device_of(ctx, replay->roots.at[0]->device);
    char *workspace = plan->workspace_bytes ? buffer_new(device, plan->workspace_bytes)->memory : NULL;
    void **memory = NEW(&ctx->scratch, void *, plan->slots.count);
    /* Each slot's own, and for the home of a chain, the one that the rest of the chain uses. */
    Buffer **buffers = NEW(&ctx->scratch, Buffer *, plan->slots.count),
           **chains = NEW(&ctx->scratch, Buffer *, plan->slots.count);
    FOR(i, plan->slots.count) {
        const Slot *slot = &plan->slots.at[i], *home = &plan->slots.at[slot->home];
        if (slot->is_input) {
            ReplayInput input = input_for(replay, slot, inputs);
            buffers[i] = buffer_of(input.buffer);
            if (input.expendable) chains[i] = buffers[i];
        } else if (home->offset == NONE) {
            if (!chains[slot->home]) chains[slot->home] = buffer_new(device, slot->bytes);
            buffers[i] = chains[slot->home];
        }
        memory[i] = buffers[i] ? buffers[i]->memory : workspace + home->offset;
    }
    Node **roots = NEW(&ctx->scratch, Node *, plan->roots.count);
    FOR(i, plan->roots.count) {
        int slot = plan->roots.at[i];
        roots[i] = buffer_node(ctx, replay->roots.at[i], buffers[slot], plan->slots.at[slot].order);
    }
    return (Playing){replay, device, params, memory, roots};
}

static void play(const Playing *playing, int first, int end) {
    const Replay *replay = playing->replay;
    for (int t = first; t < end; t++) {
        const Step *step = &replay->plan->steps.at[t];
        Number params[step->params.count + 1];
        FOR(i, step->params.count) {
            const Arg *param = &replay->leaves.at[step->params.at[i]]->arg;
            params[i] = param->id ? playing->params[param->id - 1] : param->value;
        }
        step_launch(playing->device, replay->plan, step, playing->memory, params);
    }
}

void replay_checks(const Playing *playing) { play(playing, 0, playing->replay->plan->checked); }

void replay_rest(const Playing *playing) {
    play(playing, playing->replay->plan->checked, playing->replay->plan->steps.count);
}
