/* Builds each kernel: one expression for an element of each output, with stored tensors as loads. */
#include "graph/shape.h"
#include "schedule/stages.h"

typedef struct Builder {
    Planner *p;
    Graph *g;
    Step step;
    Map values; /* by place_key */
    Nodes recomputed;
    int next_loop;
} Builder;

/* A row's slot has room for that of every trip. */
static int64_t rows_of(const Node *tensor) { return tensor->op == OP_ROW ? tensor->src[2]->max : 1; }

static Node *offset_in_slot(Graph *g, const Node *tensor, uint64_t order, const Place *place) {
    Node *offset = place_offset(g, tensor, order, place);
    return tensor->op == OP_ROW ? simplify(g, add(g, times(g, tensor->src[1], numel(tensor)), offset))
                                : offset;
}

int slot_add(Planner *p, Node *tensor) {
    Slot slot = {.position = NONE,
                 .device = tensor->device,
                 .expendable = true,
                 .bytes = rows_of(tensor) * byte_count(tensor),
                 .order = order_identity(ndim(tensor)),
                 .first_step = NONE,
                 .last_step = NONE,
                 .base = NONE,
                 .reuses = NONE};
    PUSH(&p->plan->arena, p->plan->slots, slot);
    map_put(p->g->arena, &p->slots, tensor, (void *)(intptr_t)p->plan->slots.count);
    return p->plan->slots.count - 1;
}

static Slot *slot_at(const Builder *b, int slot) { return &b->p->plan->slots.at[slot]; }

int number_in(Plan *plan, Ints *list, int value) {
    FOR(i, list->count)
        if (list->at[i] == value) return i;
    PUSH(&plan->arena, *list, value);
    return list->count - 1;
}

static Node *value_at(Builder *b, Node *tensor, Place place);

static Node *load(Builder *b, Node *tensor, int slot, const Place *place) {
    Node *offset = offset_in_slot(b->g, tensor, slot_at(b, slot)->order, place);
    Arg arg = {.id = number_in(b->p->plan, &b->step.slots, slot),
               .max = place->gate->loops ? rows_of(tensor) * numel(tensor) : 0,
               .ordered = keeping_of(tensor) == KEPT_IN_PANELS};
    return MAKE(b->g, .op = OP_LOAD, .dtype = tensor->dtype, .arg = arg, SOURCES(offset, place->gate));
}

/* Positions are clamped, so that not even a bad one that is about to be refused reads outside a buffer. */
static Place place_gathered(Builder *b, Node *gather, Place place) {
    int dim = gather->arg.id;
    place.index[dim] =
        simplify(b->g, FORMULA(b->g, "min(max(index(x), 0), n - 1)", .x = value_at(b, gather->src[1], place),
                               .n = size_of(gather->src[0], dim)));
    return place;
}

static Node *over(Builder *b, Node *reduce, const Place *place) {
    Nodes loops = {0};
    Node *value = value_at(b, reduce->src[0], place_reduced(b->g, reduce, place, &loops, &b->next_loop));
    return MAKE(b->g, .op = OP_OVER, .dtype = reduce->dtype, .arg.combine = reduce->arg.combine,
                SOURCES(value, tuple(b->g, loops.count, loops.at)));
}

static Node *along_row(Builder *b, Node *tensor, const Place *place) {
    Graph *g = b->g;
    Node *value = value_at(b, tensor->src[0], *place), *loop = place->index[tensor->arg.id];
    if (is_const(loop)) return tensor->op == OP_SCAN ? value : constant(g, tensor->dtype, (Number){0});
    if (tensor->op == OP_ARGSORT) {
        int64_t wanted = tensor->arg.max;
        value = MAKE(g, .op = OP_SORTED, .dtype = tensor->dtype, .arg.max = wanted, SOURCES(value, loop));
        return wanted ? FORMULA(g, "where(i < n, x, 0)", .i = loop, .n = integer(g, wanted), .x = value)
                      : value;
    }
    /* A running sum cannot be taken in blocks, so it takes the wider type instead. */
    if (value->dtype == FLOAT32 && !b->p->traits.lacks_float64) value = cast(g, FLOAT64, value);
    return cast(g, tensor->dtype,
                MAKE(g, .op = OP_SO_FAR, .dtype = value->dtype, .arg.combine = tensor->arg.combine,
                     SOURCES(value, loop)));
}

static Node *compute(Builder *b, Node *tensor, const Place *place) {
    Graph *g = b->g;
    switch (tensor->op) {
    case OP_CONST:
    case OP_PARAM: return MAKE(g, .op = tensor->op, .dtype = tensor->dtype, .arg = tensor->arg);
    case OP_IOTA: return cast(g, tensor->dtype, place->index[0]);
    case OP_CAUSAL:
        return FORMULA(g, "j <= i + k - q", .i = place->index[0], .j = place->index[1],
                       .q = size_of(tensor, 0), .k = size_of(tensor, 1));
    case OP_STORED:
    case OP_CARRY:
    case OP_NEXT:
    case OP_ROW:
    case OP_UNPACKED: return value_at(b, tensor->src[0], *place);
    case OP_GATHER: return value_at(b, tensor->src[0], place_gathered(b, tensor, *place));
    case OP_REDUCE: return over(b, tensor, place);
    case OP_SCAN:
    case OP_ARGSORT: return along_row(b, tensor, place);
    default: break;
    }
    if (op_is(tensor->op, MOVEMENT)) {
        Place source = place_in_source(g, tensor, place);
        Node *value = value_at(b, tensor->src[0], source);
        return source.gate == place->gate ? value
                                          : FORMULA(g, "where(p, x, 0)", .p = source.gate, .x = value);
    }
    Node *src[3];
    FOR(i, tensor->count) src[i] = value_at(b, tensor->src[i], *place);
    return MAKE(g, .op = tensor->op, .dtype = tensor->dtype, .src = src, .count = tensor->count);
}

/* The kernel's own outputs have no slots yet, so they are computed. */
static Node *value_at(Builder *b, Node *tensor, Place place) {
    Node *key = place_key(b->g, tensor, &place), *value = map_get(&b->values, key);
    if (value) return value;
    int slot = slot_of(b->p, tensor);
    EACH(other, b->recomputed)
        if (*other == tensor) slot = NONE;
    value = slot == NONE ? compute(b, tensor, &place) : load(b, tensor, slot, &place);
    map_put(b->g->arena, &b->values, key, value);
    return value;
}

static Place place_written(Builder *b, Node *view, Place place) {
    for (; view->op != OP_HOLE; view = view->src[0])
        place = view->op == OP_GATHER ? place_gathered(b, view, place) : place_in_source(b->g, view, &place);
    return place;
}

static uint64_t order_for(Builder *b, const Group *group, const Output *output, Node *value) {
    const Output *first = &group->outputs.at[0];
    Node *tensor = output->tensor;
    int base = tensor->op == OP_WRITE ? slot_of(b->p, tensor->src[0]) : NONE;
    if (base != NONE) return slot_at(b, base)->order;
    if (tensor->op == OP_WRITE || map_get(&b->p->row_major, tensor)) return order_identity(ndim(tensor));
    if (output == first) return layout_choose(b->g, output, value);
    bool alike = tensor->shape == first->tensor->shape;
    FOR(i, ndim(tensor)) alike = alike && output->place.index[i] == first->place.index[i];
    return alike ? slot_at(b, b->step.slots.at[0])->order : order_identity(ndim(tensor));
}

static Node *store(Builder *b, const Group *group, int i, Node *value) {
    const Output *output = &group->outputs.at[i];
    Node *tensor = output->tensor;
    bool writes = tensor->op == OP_WRITE;
    Place place = writes ? place_written(b, tensor->src[2], output->place) : output->place;
    uint64_t order = order_for(b, group, output, value);
    Slot *slot = slot_at(b, (b->step.slots.at[i] = slot_add(b->p, tensor)));
    slot->order = tensor->op == OP_ROW ? order_identity(ndim(tensor) + 1) : order;
    if (writes) slot->base = slot_of(b->p, tensor->src[0]);
    return MAKE(b->g, .op = OP_STORE, .dtype = VOID,
                .arg = {.id = i, .combine = writes ? tensor->arg.combine : 0},
                SOURCES(offset_in_slot(b->g, tensor, order, &place), value,
                        tuple(b->g, output->depth, group->loops.at)));
}

static Node *number_params(Builder *b, Node *kernel) {
    Nodes params = walk_find(b->g->arena, kernel, OP_PARAM), numbered = {0};
    EACH(param, params) {
        Node recipe = **param;
        recipe.arg.id = number_in(b->p->plan, &b->step.params, recipe.arg.id);
        PUSH(b->g->arena, numbered, node_make(b->g, &recipe));
    }
    OBSERVE(b->g->ctx, KERNEL_CHANGES, kernel, .text = "number the parameters");
    return substitute(b->g, kernel, params.count, params.at, numbered.at);
}

/* The layers of a model repeat, and so do their kernels. */
static Node *finished(Planner *p, Node *kernel) {
    Context *ctx = p->g->ctx;
    if (!map_get(&p->finished, kernel)) {
        Graph *g = graph_scratch(&ctx->workbench);
        Node *normal = graph_import(ctx->graph, loops_normalize(g, graph_import(g, kernel)));
        arena_clear(&ctx->workbench);
        map_put(p->g->arena, &p->finished, kernel, normal);
    }
    return map_get(&p->finished, kernel);
}

void transfer_add(Planner *p, Node *transfer) {
    Plan *plan = p->plan;
    Step step = {.outputs = 1};
    PUSH(&plan->arena, step.slots, slot_add(p, transfer));
    FOR(i, transfer->count)
        if (transfer->src[i]->shape) PUSH(&plan->arena, step.slots, slot_of(p, transfer->src[i]));
    step.kernel = graph_import(p->g->ctx->graph, leaf_like(p->g, OP_TRANSFER, transfer, transfer->arg));
    plan->has_collectives |= is_transfer(transfer, START);
    PUSH(&plan->arena, plan->steps, step);
    retain(step.kernel);
}

void kernel_add(Planner *p, const Group *group) {
    Graph *g = p->g;
    int count = group->outputs.count;
    Builder b = {.p = p,
                 .g = g,
                 .step.outputs = count,
                 .recomputed = group->recomputed,
                 .next_loop = group->loops.count};
    OBSERVE(g->ctx, KERNEL_BEGINS, .planner = p, .group = group);
    Node **stores = NEW(g->arena, Node *, count);
    FOR(i, count) PUSH(&p->plan->arena, b.step.slots, NONE);
    FOR(i, count) {
        const Output *output = &group->outputs.at[i];
        stores[i] = simplify(g, value_at(&b, looped_over(output->tensor), output->place));
    }
    FOR(i, count) stores[i] = store(&b, group, i, stores[i]);
    Node *kernel = MAKE(g, .op = OP_KERNEL, .dtype = VOID, .arg.id = p->traits.takes_tf32,
                        .device = runner_of(p->traits, group->outputs.at[0].tensor->device), .src = stores,
                        .count = count);
    b.step.kernel = finished(p, number_params(&b, kernel));
    PUSH(&p->plan->arena, p->plan->steps, b.step);
    retain(b.step.kernel);
    OBSERVE(g->ctx, KERNEL_ENDS, .after = b.step.kernel);
}
