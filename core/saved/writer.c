/* Writes a recording as the text of a plan. Tensors and buffers that a replay has no use for are left out. */
#include "graph/shape.h"
#include "saved/saver.h"
#include "saved/words.h"

#include <inttypes.h>
#include <string.h>

typedef struct Writer {
    Context *ctx;
    Saver *saver;
    const Recording *r;
    const Plan *plan;
    Nodes leaves;
    Text text;
    int *tensors, *buffers; /* their numbers in the text, by binding and by slot, or NONE */
    int tensor_count;
    Ints loops; /* the ids of those that are open, the outermost first */
} Writer;

#define ADD(...) text_add(&w->text, __VA_ARGS__)

/* Numbers those that are used, and returns how many they are. */
static int number_used(int *numbers, int count) {
    int used = 0;
    FOR(i, count) numbers[i] = numbers[i] ? used++ : NONE;
    return used;
}

static void number_tensors(Writer *w) {
    int *used = w->tensors = NEW(&w->ctx->scratch, int, w->r->bindings.count);
    FOR(i, w->r->bindings.count) {
        const Binding *b = &w->r->bindings.at[i];
        used[i] |= !b->captured || b->input || b->grad != GRAD_UNSEEN;
        if (b->same_as != NONE) used[b->same_as] = true;
        if (b->grad_outcome == GRAD_BOUND) used[b->new_grad] = true;
    }
    w->tensor_count = number_used(used, w->r->bindings.count);
}

static void number_buffers(Writer *w) {
    const Plan *plan = w->plan;
    int *used = w->buffers = NEW(&w->ctx->scratch, int, plan->slots.count);
    EACH(root, plan->roots) used[*root] = true;
    EACH(step, plan->steps) {
        Ints slots = slots_used(&w->ctx->scratch, plan, step);
        EACH(slot, slots) used[*slot] = true;
    }
    FOR(i, plan->slots.count) used[plan->slots.at[i].home] |= used[i];
    number_used(used, plan->slots.count);
}

static void write_scalars(Writer *w) {
    EACH(given, w->r->numbers) {
        if (given->drawn) {
            ADD("scalar drawn");
            add_formula(&w->text, given->drawn, SEED_PARAM);
        } else if (given->dtype == INDEX) {
            ADD("scalar size %" PRId64 " %" PRId64, given->least, given->most);
        } else {
            ADD("scalar %s", dtypes[given->dtype].name);
        }
        ADD("\n");
    }
    ADD("draws $%d %" PRIu64 "\n", w->r->draws_param - SEED_PARAM, w->r->draws);
}

static void add_type(Writer *w, const Node *hole) {
    saver_use_device(w->saver, hole->device);
    ADD(" %s", dtypes[hole->dtype].name);
    FOR(i, ndim(hole)) add_formula(&w->text, size_of(hole, i), SEED_PARAM);
}

static void write_tensor(Writer *w, const Binding *b) {
    bool reads_grad = b->grad == GRAD_ABSENT || b->grad == GRAD_PRESENT;
    if (b->captured)
        ADD("tensor stored %d", saver_tensor(w->saver, b->captured, reads_grad));
    else if (b->argument != NONE)
        ADD("tensor argument %d", b->argument);
    else
        ADD("tensor grad-of %d", w->tensors[b->grad_of]);
    if (b->same_as != NONE) {
        ADD(" same %d\n", w->tensors[b->same_as]);
        return;
    }
    add_type(w, b->hole);
    if (b->requires_grad && !b->captured) ADD(b->is_leaf ? " leaf" : " tracked");
    if (reads_grad) ADD(b->grad == GRAD_PRESENT ? " with-grad" : " without-grad");
    ADD("\n");
}

/* A tensor that the function made from the host's data is stored too, as its bytes. */
static int write_constant(Writer *w, const Slot *slot, const Node *leaf) {
    Graph *g = w->ctx->graph;
    Node like = {.dtype = UINT8, .device = slot->device, .shape = tuple_of(g, 1, &slot->bytes)};
    Node *bytes = buffer_node(w->ctx, &like, buffer_of(leaf), order_identity(1));
    ADD("tensor stored %d", saver_tensor(w->saver, tensor_new(w->ctx, untracked(bytes)), false));
    add_type(w, bytes);
    ADD("\n");
    return w->tensor_count++;
}

static int tensor_of_input(Writer *w, const Slot *slot) {
    const Node *leaf = w->leaves.at[slot->position];
    return leaf->op == OP_INPUT ? w->tensors[leaf->arg.id] : write_constant(w, slot, leaf);
}

static void write_buffer(Writer *w, int i) {
    const Slot *slot = &w->plan->slots.at[i];
    int tensor = slot->is_input ? tensor_of_input(w, slot) : NONE;
    ADD("buffer %" PRId64, slot->bytes);
    if (slot->is_input)
        ADD(" tensor %d\n", tensor);
    else if (slot->is_kept)
        ADD(" kept\n");
    else if (slot->home != i)
        ADD(" over %d\n", w->buffers[slot->home]);
    else if (slot->offset == NONE)
        ADD(" new\n");
    else
        ADD(" at %" PRId64 "\n", slot->offset);
}

static void add_scalar(Writer *w, int position) {
    const Arg *param = position < 0 ? NULL : &w->leaves.at[position]->arg;
    if (param && param->id)
        ADD(" $%d", param->id - SEED_PARAM);
    else if (param)
        ADD(" %" PRId64, param->value.i);
    FOR(depth, w->loops.count)
        if (position == counter_param(w->loops.at[depth])) ADD(" #%d", depth);
}

static void add_scalars(Writer *w, const Step *step) {
    if (step->params.count) ADD(" scalars");
    EACH(position, step->params) add_scalar(w, *position);
}

static void write_launch(Writer *w, const Step *step) {
    FOR(i, step->outputs) {
        int output = step->slots.at[i], base = w->plan->slots.at[output].base;
        if (base != NONE) ADD("start %d from %d\n", w->buffers[output], w->buffers[base]);
    }
    ADD("launch %d writes", saver_kernel(w->saver, step->kernel));
    FOR(i, step->slots.count) ADD("%s %d", i == step->outputs ? " reads" : "", w->buffers[step->slots.at[i]]);
    add_scalars(w, step);
    if (step->lengths.count) ADD(" lengths");
    EACH(length, step->lengths) ADD(" %" PRId64, *length);
    ADD("\n");
}

static void write_repeat(Writer *w, const Step *step) {
    const Arg *loop = &step->kernel->arg;
    int carries = step->slots.count - step->outputs;
    ADD("repeat %s %" PRId64, loop->ordered ? "down" : "up", loop->max);
    add_scalars(w, step);
    ADD(" most %" PRId64, loop->value.i);
    FOR(i, carries) ADD(" carry %d %d", w->buffers[carry_slot(step, i)], w->buffers[step->slots.at[i]]);
    for (int i = carries; i < step->outputs; i++) ADD(" fill %d", w->buffers[step->slots.at[i]]);
    ADD("\n");
    PUSH(&w->ctx->scratch, w->loops, loop->id);
}

static void write_step(Writer *w, const Step *step) {
    if (step->kernel->op == OP_FOR) {
        write_repeat(w, step);
    } else if (step->kernel->op == OP_END) {
        ADD("end\n");
        w->loops.count--;
    } else {
        write_launch(w, step);
    }
}

static void write_work(Writer *w) {
    const Plan *plan = w->plan;
    saver_use_device(w->saver, plan->workspaces.at[0].device);
    number_buffers(w);
    ADD("workspace %" PRId64 "\n", plan->workspaces.at[0].bytes);
    FOR(i, plan->slots.count)
        if (w->buffers[i] != NONE) write_buffer(w, i);
    FOR(t, plan->steps.count + 1) {
        if (t == plan->prologue) ADD("prepared\n");
        if (t == plan->checked) ADD("checked\n");
        if (t < plan->steps.count) write_step(w, &plan->steps.at[t]);
    }
}

static int buffer_of_root(const Writer *w, int root) { return w->buffers[w->plan->roots.at[root]]; }

static void write_results(Writer *w) {
    const Recording *r = w->r;
    FOR(i, r->checks.count) {
        char *message = arena_format(&w->ctx->scratch, "%s", r->checks.at[i].message);
        for (char *at = message; (at = strchr(at, '\n'));) *at = ' ';
        ADD("check %d %s\n", buffer_of_root(w, i), message);
    }
    FOR(i, r->results.count) {
        ADD("result %d", buffer_of_root(w, r->checks.count + i));
        add_type(w, r->results.at[i].hole);
        ADD("\n");
    }
}

static void write_effects(Writer *w, const Binding *b, int tensor) {
    if (b->written != NONE) ADD("write %d %d\n", tensor, buffer_of_root(w, b->written));
    if (b->grad_outcome == GRAD_CLEARED) ADD("grad %d none\n", tensor);
    if (b->grad_outcome == GRAD_BOUND) ADD("grad %d tensor %d\n", tensor, w->tensors[b->new_grad]);
    if (b->grad_outcome == GRAD_COMPUTED)
        ADD("grad %d buffer %d %s\n", tensor, buffer_of_root(w, b->new_grad),
            dtypes[w->r->roots.at[b->new_grad]->dtype].name);
    if (!b->captured && b->ends_as_leaf != b->is_leaf) ADD("leaf %d %d\n", tensor, b->ends_as_leaf);
}

const char *saver_write(Saver *saver, const Recording *r) {
    Writer writer = {saver->arena.ctx, saver, r, .text.arena = &saver->arena}, *w = &writer;
    number_tensors(w);
    write_scalars(w);
    FOR(i, r->bindings.count)
        if (w->tensors[i] != NONE) write_tensor(w, &r->bindings.at[i]);
    if (r->replay) {
        w->plan = replay_plan(r->replay);
        w->leaves = replay_leaves(r->replay);
        write_work(w);
        write_results(w);
    }
    FOR(i, r->bindings.count)
        if (w->tensors[i] != NONE) write_effects(w, &r->bindings.at[i], w->tensors[i]);
    return w->text.at;
}
