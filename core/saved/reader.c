/* Turns the text of a plan into a recording. It checks all that the core relies on; what a kernel does with
 * its buffers has to be trusted. */
#include "graph/shape.h"
#include "runtime/runtime.h"
#include "saved/words.h"
#include "tensor/sizes.h"

enum { MOST_ARGUMENTS = 1 << 16 }; /* of a launch, or scalars of a replay: both are kept on the stack */
enum { DEEPEST_LOOP = 256 };

typedef struct Reader {
    Context *ctx;
    Words *w;
    lg_plan_text *given;
    const Node *kernels;
    Recording *r;
    Plan *plan;
    Nodes leaves;
    Nodes sizes; /* by scalar; NULL for those that are not */
    Ints loops;  /* the steps that opened those that have yet to end */
} Reader;

/* Scalars */

static bool is_product(const Node *size) {
    if (size->op == OP_MUL) return is_product(size->src[0]) && is_product(size->src[1]);
    return !size->count && size->min >= 0;
}

static Node *read_size(Reader *in) {
    Node *size = words_formula(in->w, in->sizes);
    if (!is_product(size) || size->min < 0 || size->max > MAX_ELEMENTS)
        words_fail(in->w, "a size is too large, or is not a product");
    return size;
}

static void read_scalar(Reader *in) {
    Given given = {.dtype = UINT64};
    Node *size = NULL;
    if (in->sizes.count == MOST_ARGUMENTS) words_fail(in->w, "there are too many scalars");
    if (words_take(in->w, "drawn")) {
        given.drawn = read_size(in);
    } else if (words_take(in->w, "size")) {
        given = (Given){INDEX, .least = words_number(in->w, 0, MAX_ELEMENTS)};
        given.most = words_number(in->w, given.least, MAX_ELEMENTS);
        Arg arg = {.id = SEED_PARAM + in->sizes.count, .min = given.least, .max = given.most};
        size = MAKE(in->ctx->graph, .op = OP_PARAM, .dtype = INDEX, .arg = arg);
    } else {
        given.dtype = words_dtype(in->w);
    }
    PUSH(&in->r->arena, in->r->numbers, given);
    retain(given.drawn);
    PUSH(&in->ctx->scratch, in->sizes, size);
}

static void read_draws(Reader *in) {
    if (!words_take_mark(in->w, '$')) words_fail(in->w, "a scalar is missing");
    in->r->draws_param = SEED_PARAM + words_index(in->w, in->sizes.count);
    in->r->draws = words_number(in->w, 0, INT64_MAX);
}

/* Tensors */

static Node *hole_of(Reader *in, DType dtype, Node *shape) {
    device_require_dtype(in->ctx, in->given->device, dtype);
    Node like = {.dtype = dtype, .device = in->given->device, .shape = shape};
    return leaf_like(in->ctx->graph, OP_HOLE, &like, (Arg){0});
}

static Node *read_type(Reader *in, bool may_change) {
    DType dtype = words_dtype(in->w);
    Nodes sizes = {0};
    while (may_change ? !words_end_line(in->w) : words_at_value(in->w))
        PUSH(&in->ctx->scratch, sizes,
             may_change ? read_size(in) : integer(in->ctx->graph, words_number(in->w, 0, MAX_ELEMENTS)));
    return hole_of(in, dtype, tuple(in->ctx->graph, sizes.count, sizes.at));
}

/* One that has been declared, and not as the same as another. */
static Binding *read_binding(Reader *in) {
    Binding *b = &in->r->bindings.at[words_index(in->w, in->r->bindings.count)];
    if (!b->hole) words_fail(in->w, "the tensor only stands for another");
    return b;
}

static int number_of(const Reader *in, const Binding *b) { return (int)(b - in->r->bindings.at); }

static Binding read_source(Reader *in) {
    Binding b = {.argument = NONE, .grad_of = NONE, .same_as = NONE, .written = NONE, .split = WHOLE};
    if (words_take(in->w, "stored")) {
        int number = words_index(in->w, in->given->stored_count);
        b.captured = tensor_of(in->ctx, in->given->stored[number]);
        if (number >= in->given->reached) in->given->reached = number + 1;
    } else if (words_take(in->w, "argument")) {
        b.argument = words_index(in->w, in->given->arguments);
    } else {
        words_expect(in->w, "grad-of");
        b.grad_of = number_of(in, read_binding(in));
    }
    return b;
}

static void read_tensor(Reader *in) {
    Binding b = read_source(in);
    if (words_take(in->w, "same")) {
        b.same_as = number_of(in, read_binding(in));
    } else {
        b.hole = read_type(in, false);
        b.ends_as_leaf = b.is_leaf = words_take(in->w, "leaf");
        b.requires_grad = b.is_leaf || words_take(in->w, "tracked");
        b.grad = words_take(in->w, "with-grad")      ? GRAD_PRESENT
                 : words_take(in->w, "without-grad") ? GRAD_ABSENT
                                                     : GRAD_UNSEEN;
    }
    if (b.captured && b.captured->hole != b.hole) words_fail(in->w, "the stored tensor is of another type");
    if (b.captured) owner_of(b.captured)->was_captured = true;
    in->r->trains |= b.grad != GRAD_UNSEEN;
    PUSH(&in->r->arena, in->r->bindings, b);
    retain(b.captured);
    retain(b.hole);
}

/* Buffers */

static int add_leaf(Reader *in, Node *leaf) {
    PUSH(&in->ctx->scratch, in->leaves, leaf);
    return in->leaves.count - 1;
}

static int read_slot(Reader *in) { return words_index(in->w, in->plan->slots.count); }

static void require_bytes(const Reader *in, int64_t bytes, int64_t wanted) {
    if (bytes != wanted) words_fail(in->w, "a buffer has the wrong size");
}

static void read_workspace(Reader *in) {
    if (in->plan->slots.count) words_fail(in->w, "the workspace comes after a buffer");
    in->plan->workspaces.at[0].bytes = words_number(in->w, 0, MAX_ELEMENTS);
}

static void read_input(Reader *in, Slot *slot) {
    Binding *b = read_binding(in);
    require_bytes(in, slot->bytes, byte_count(b->hole));
    Arg arg = {.id = number_of(in, b), .order = order_identity(ndim(b->hole))};
    REPLACE(in->ctx, b->input, leaf_like(in->ctx->graph, OP_INPUT, b->hole, arg));
    slot->is_input = true;
    slot->position = add_leaf(in, b->input);
}

static void read_buffer(Reader *in) {
    Plan *plan = in->plan;
    Slot slot = {.position = NONE, .first_step = NONE, .base = NONE, .reuses = NONE, .offset = NONE};
    slot.device = in->given->device;
    slot.home = plan->slots.count;
    slot.bytes = words_number(in->w, 0, MAX_ELEMENTS);
    if (words_take(in->w, "tensor")) {
        read_input(in, &slot);
    } else if (words_take(in->w, "over")) {
        const Slot *home = &plan->slots.at[slot.home = read_slot(in)];
        if (home->home != slot.home || home->is_kept) words_fail(in->w, "that memory cannot be taken over");
        require_bytes(in, slot.bytes, home->bytes);
    } else if (words_take(in->w, "at")) {
        slot.offset = words_number(in->w, 0, plan->workspaces.at[0].bytes - slot.bytes);
    } else if (!words_take(in->w, "new")) {
        words_expect(in->w, "kept");
        slot.is_kept = true;
    }
    PUSH(&plan->arena, plan->slots, slot);
}

/* Launches */

static void read_start(Reader *in) {
    Slot *slot = &in->plan->slots.at[read_slot(in)];
    words_expect(in->w, "from");
    slot->base = read_slot(in);
    if (slot->first_step != NONE) words_fail(in->w, "the buffer has been written already");
    require_bytes(in, slot->bytes, in->plan->slots.at[slot->base].bytes);
}

static int read_param(Reader *in) {
    Node param = {.op = OP_PARAM, .dtype = INT64};
    if (words_take_mark(in->w, '#')) return counter_param(1 + words_index(in->w, in->loops.count));
    if (words_take_mark(in->w, '$'))
        param.arg.id = SEED_PARAM + words_index(in->w, in->sizes.count);
    else
        param.arg.value.i = words_number(in->w, INT64_MIN, INT64_MAX);
    return add_leaf(in, recipe_keep(in->ctx->graph, &param));
}

static void read_params(Reader *in, Step *step) {
    if (!words_take(in->w, "scalars")) return;
    while (words_at_value(in->w)) PUSH(&in->plan->arena, step->params, read_param(in));
}

static Step read_step(Reader *in) {
    Words *w = in->w;
    Arena *arena = &in->plan->arena;
    Step step = {.kernel = in->kernels->src[words_index(w, in->kernels->count)]};
    words_expect(w, "writes");
    do PUSH(arena, step.slots, read_slot(in));
    while (words_at_value(w));
    step.outputs = step.slots.count;
    if (words_take(w, "reads"))
        while (words_at_value(w)) PUSH(arena, step.slots, read_slot(in));
    read_params(in, &step);
    if (words_take(w, "lengths"))
        while (words_at_value(w)) PUSH(arena, step.lengths, words_number(w, 0, MAX_ELEMENTS));
    return step;
}

static void check_arguments(const Reader *in, const Step *step) {
    int sets = step_sets(step), scalars = step->params.count / sets + (step->lengths.count > 0);
    if (step->outputs % sets || step->slots.count % sets || step->params.count % sets ||
        step->slots.count + step->params.count > MOST_ARGUMENTS ||
        step_buffers(step) < step->kernel->arg.min || scalars < step->kernel->arg.max)
        words_fail(in->w, "the arguments do not suit the kernel");
}

static void note_uses(Reader *in, const Step *step) {
    Plan *plan = in->plan;
    int t = plan->steps.count;
    bool prepares = plan->prologue == NONE;
    Ints used = slots_used(&in->ctx->scratch, plan, step);
    if (prepares && step->params.count) words_fail(in->w, "a launch that prepares has scalars");
    for (int i = used.count; i--;) {
        Slot *slot = &plan->slots.at[used.at[i]];
        bool is_filled = slot->is_input || slot->first_step != NONE;
        if (i < step->outputs ? is_filled || (slot->is_kept && !prepares) : prepares && !is_filled)
            words_fail(in->w, "buffer %d is used out of turn", used.at[i]);
        if (i < step->outputs) slot->first_step = t;
        slot->last_step = t;
    }
}

static void read_launch(Reader *in) {
    Step step = read_step(in);
    check_arguments(in, &step);
    note_uses(in, &step);
    PUSH(&in->plan->arena, in->plan->steps, step);
    retain(step.kernel);
}

static void read_prepared(Reader *in) {
    if (in->plan->prologue != NONE) words_fail(in->w, "it comes twice");
    in->plan->prologue = in->plan->steps.count;
}

static void read_checked(Reader *in) {
    if (in->plan->prologue == NONE || in->loops.count) words_fail(in->w, "it comes too soon");
    in->plan->checked = in->plan->steps.count;
}

/* Loops. Each is numbered by its depth. */

static Node *bracket(Reader *in, Op op, Arg arg) {
    arg.id = in->loops.count;
    return MAKE(in->ctx->graph, .op = op, .dtype = VOID, .device = in->given->device, .arg = arg);
}

static void read_loop_slots(Reader *in, Step *step) {
    Plan *plan = in->plan;
    Ints carries = {0};
    while (words_take(in->w, "carry")) {
        PUSH(&in->ctx->scratch, carries, read_slot(in));
        PUSH(&plan->arena, step->slots, read_slot(in));
        require_bytes(in, plan->slots.at[LAST(carries)].bytes, plan->slots.at[LAST(step->slots)].bytes);
    }
    while (words_take(in->w, "fill")) PUSH(&plan->arena, step->slots, read_slot(in));
    step->outputs = step->slots.count;
    EACH(carry, carries) PUSH(&plan->arena, step->slots, *carry);
}

static void read_repeat(Reader *in) {
    Step step = {0};
    Arg arg = {.ordered = words_take(in->w, "down")};
    if (!arg.ordered) words_expect(in->w, "up");
    if (in->plan->prologue == NONE || in->loops.count == DEEPEST_LOOP)
        words_fail(in->w, "no loop can start here");
    arg.max = words_number(in->w, 0, MAX_ELEMENTS);
    read_params(in, &step);
    words_expect(in->w, "most");
    arg.value.i = words_number(in->w, 0, MAX_ELEMENTS);
    read_loop_slots(in, &step);
    PUSH(&in->ctx->scratch, in->loops, in->plan->steps.count);
    step.kernel = bracket(in, OP_FOR, arg);
    PUSH(&in->plan->arena, in->plan->steps, step);
    retain(step.kernel);
}

static void read_end(Reader *in) {
    Plan *plan = in->plan;
    if (!in->loops.count) words_fail(in->w, "there is no loop to end");
    Step *opening = &plan->steps.at[LAST(in->loops)];
    Arg arg = opening->kernel->arg;
    arg.min = plan->steps.count - LAST(in->loops);
    REPLACE(in->ctx, opening->kernel, bracket(in, OP_FOR, arg));
    Step end = {.kernel = bracket(in, OP_END, (Arg){.min = 0})};
    PUSH(&plan->arena, plan->steps, end);
    retain(end.kernel);
    in->loops.count--;
}

/* What a replay leaves */

static int add_root(Reader *in, int id, Node *hole) {
    const Slot *slot = &in->plan->slots.at[id];
    if (slot->is_kept || in->plan->slots.at[slot->home].offset != NONE)
        words_fail(in->w, "the buffer does not outlast the replay");
    require_bytes(in, slot->bytes, byte_count(hole));
    int root = in->plan->roots.count;
    PUSH(&in->plan->arena, in->plan->roots, id);
    PUSH(&in->r->arena, in->r->first_parts, root);
    PUSH(&in->r->arena, in->r->roots, hole);
    retain(hole);
    return root;
}

static void read_check(Reader *in) {
    Recording *r = in->r;
    DType dtype = device_has_float64(in->ctx, in->given->device) ? FLOAT64 : FLOAT32;
    if (add_root(in, read_slot(in), hole_of(in, dtype, tuple(in->ctx->graph, 0, NULL))) != r->checks.count)
        words_fail(in->w, "it comes too late");
    PUSH(&r->arena, r->checks, (Check){NULL, arena_format(&r->arena, "%s", words_rest(in->w))});
}

static void read_result(Reader *in) {
    Recording *r = in->r;
    int slot = read_slot(in);
    Node *hole = read_type(in, true);
    if (add_root(in, slot, hole) != r->checks.count + r->results.count)
        words_fail(in->w, "it comes too late");
    PUSH(&r->arena, r->results, (Result){hole, false});
    retain(hole);
}

static void read_write(Reader *in) {
    Binding *b = read_binding(in);
    b->written = add_root(in, read_slot(in), b->hole);
    b->history_written = b->argument != NONE;
}

static void read_grad(Reader *in) {
    Binding *b = read_binding(in);
    in->r->trains = true;
    if (words_take(in->w, "none")) {
        b->grad_outcome = GRAD_CLEARED;
    } else if (words_take(in->w, "tensor")) {
        b->grad_outcome = GRAD_BOUND;
        b->new_grad = number_of(in, read_binding(in));
    } else {
        words_expect(in->w, "buffer");
        int slot = read_slot(in);
        b->grad_outcome = GRAD_COMPUTED;
        b->new_grad = add_root(in, slot, hole_of(in, words_dtype(in->w), b->hole->shape));
    }
}

static void read_leaf(Reader *in) {
    Binding *b = read_binding(in);
    b->ends_as_leaf = words_number(in->w, 0, 1);
}

/* The whole */

static const struct {
    const char *word;
    void (*read)(Reader *);
} statements[] = {
    {"launch", read_launch},   {"buffer", read_buffer}, {"tensor", read_tensor},
    {"scalar", read_scalar},   {"draws", read_draws},   {"workspace", read_workspace},
    {"start", read_start},     {"check", read_check},   {"prepared", read_prepared},
    {"checked", read_checked}, {"result", read_result}, {"write", read_write},
    {"grad", read_grad},       {"leaf", read_leaf},     {"repeat", read_repeat},
    {"end", read_end},
};

static void read_statement(Reader *in) {
    int i = 0;
    while (i < COUNT(statements) && !words_take(in->w, statements[i].word)) i++;
    if (i == COUNT(statements)) words_fail(in->w, "it is no statement");
    statements[i].read(in);
    words_next_line(in->w);
}

static void check_whole(const Reader *in) {
    int numbers = 0;
    EACH(given, in->r->numbers) numbers += !given->drawn;
    if (numbers != in->given->numbers || in->r->results.count != in->given->results)
        words_fail(in->w, "the plan's scalars or results are not the function's");
    if (in->plan->roots.count && in->plan->checked == NONE) words_fail(in->w, "'checked' is missing");
    if (in->loops.count) words_fail(in->w, "'end' is missing");
    EACH(slot, in->plan->slots)
        if (slot->is_kept && slot->first_step == NONE) words_fail(in->w, "a kept buffer is never written");
}

int lg_load_plan(lg_context *ctx, lg_reference *out, lg_plan_text *text, const lg_reference *kernels) {
    ENTER(ctx);
    Words words = {ctx, "a plan", .at = text->text, .end = text->text + text->size};
    Reader in = {
        ctx, &words, text, (const Node *)kernels->object, .r = recording_new(ctx), .plan = plan_new(ctx)};
    in.r->is_loaded = in.plan->replayed = true;
    in.r->arguments = text->arguments;
    in.plan->prologue = in.plan->checked = NONE;
    PUSH(&in.plan->arena, in.plan->workspaces, (Workspace){checked_device(ctx, text->device), 0});
    FOR(i, param_count(in.r)) PUSH(&ctx->scratch, in.sizes, NULL);
    while (words.at < words.end) read_statement(&in);
    check_whole(&in);
    note_harmless_steps(in.plan);
    if (in.plan->roots.count) in.r->replay = retain(replay_of_plan(ctx, in.plan, in.leaves));
    reference_set(ctx, out, in.r);
    return leave(ctx);
}
