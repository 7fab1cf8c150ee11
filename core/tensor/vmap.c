#include "tensor/vmap.h"

void set_open_batches(Context *ctx, Node *batches) {
    REPLACE(ctx, ctx->batches, batches);
    ctx->state.in_vmap = batches != NULL;
}

void refuse_if_escaped(Context *ctx, const Node *value) {
    if (!batches_include(ctx->batches, batches_of(value)))
        fail(ctx, "the tensor is one example's from inside lg.vmap, and has no value outside: return it");
}

void refuse_if_captured(Context *ctx, const Tensor *tensor, const Node *value) {
    if (batches_of(value) && tensor->made < batch_began(batches_of(value)))
        fail(ctx,
             "the value differs by example, and cannot go into a tensor from outside lg.vmap: return it, "
             "or clone that tensor first");
}

/* Sums over the examples, which lie along `dim` */

static Node *shape_without(Graph *g, const Node *shape, int dim) {
    Node *sizes[MAX_DIMS];
    FOR(i, shape->count - 1) sizes[i] = shape->src[i + (i >= dim)];
    return tuple(g, shape->count - 1, sizes);
}

static bool scatters_into_zeros(const Node *x) {
    if (x->op != OP_WRITE || x->arg.combine != OP_ADD || !is_integer(x->src[0], 0)) return false;
    return x->src[2]->op == OP_GATHER && x->src[2]->src[0]->op == OP_HOLE;
}

/* All that the examples scatter, as one longer row of positions. */
static Node *in_one_row(Graph *g, Node *x, int dim, int row) {
    Node *length = mul(g, size_of(x, dim), size_of(x, row));
    Node *shape = shape_without(g, shape_with(g, x->shape, row, length), dim);
    return reshaped(g, OP_RESHAPE, dim_moved(g, x, dim, row - 1), shape);
}

static Node *scattered_together(Graph *g, const Node *write, int dim) {
    Node like = *write, *gather = write->src[2];
    int row = gather->arg.id;
    like.shape = shape_without(g, write->shape, dim);
    Node *hole = leaf_like(g, OP_HOLE, &like, (Arg){0});
    Node *view = node_make(g, recipe_gather(g, hole, row - 1, in_one_row(g, gather->src[1], dim, row)));
    Node *src[] = {const_like(g, &like, 0), in_one_row(g, write->src[1], dim, row), view};
    return node_with_sources(g, &like, src);
}

/* A weight's gradient is a sum or a scatter already. That takes in the examples too, so that none has to
 * store a gradient of its own. */
static Node *summed(Graph *g, Node *x, int dim) {
    Node *shape = shape_reduced(g, x->shape, 1U << dim);
    if (is_kind(x->dtype, KIND_HALF)) {
        bool is_rounded = x->op == OP_CAST && x->src[0]->dtype == FLOAT32;
        return cast(g, x->dtype, summed(g, is_rounded ? x->src[0] : cast(g, FLOAT32, x), dim));
    }
    if (scatters_into_zeros(x) && x->src[2]->arg.id > dim) return scattered_together(g, x, dim);
    if (x->op == OP_REDUCE && x->arg.combine == OP_ADD) x = x->src[0];
    return reshaped(g, OP_RESHAPE, node_make(g, recipe_reduce(g, OP_ADD, x, shape)),
                    shape_without(g, shape, dim));
}

/* Across the edge. A `batch` is a set of one. */

static Value crossed(Context *ctx, TapeKind kind, Node *batch, Node *result, Value x) {
    Value y = taped(ctx, kind, &(Node){SOURCES(batch)}, result, 1, &x.tape);
    if (y.tape && kind != TAPE_EXAMPLE)
        REPLACE(ctx, y.tape->batches, batches_without(ctx->graph, y.tape->batches, batch));
    return y;
}

static Value example_of(Context *ctx, Value x, Node *batch) {
    Graph *g = ctx->graph;
    Node *own = batches_of(x.node), *batches = batches_union(g, own, batch);
    Node *all = dim_moved(g, all_of(x.node), batch_count(own), batch_dim(batches, batch));
    return crossed(ctx, TAPE_EXAMPLE, batch, batched(g, all, batches), x);
}

static Value stack_of(Context *ctx, Value x, Node *batch) {
    Graph *g = ctx->graph;
    Node *batches = batches_union(g, batches_of(x.node), batch);
    Node *all =
        dim_moved(g, all_for(g, x.node, batches), batch_dim(batches, batch), batch_count(batches) - 1);
    return crossed(ctx, TAPE_STACK, batch, batched(g, all, batches_without(g, batches, batch)), x);
}

Value value_example(Context *ctx, Value x, Node *batches) {
    if (!batches) return x;
    return example_of(ctx, value_example(ctx, x, earlier_batches(batches)),
                      latest_batch(ctx->graph, batches));
}

Value value_stack(Context *ctx, Value x, Node *batches) {
    for (; batches; batches = earlier_batches(batches))
        x = stack_of(ctx, x, latest_batch(ctx->graph, batches));
    return x;
}

Value value_total(Context *ctx, Value x, Node *batches) {
    if (!batches) return x;
    Graph *g = ctx->graph;
    Node *from = batches_union(g, batches_of(x.node), batches), *all = all_for(g, x.node, from);
    for (const Node *batch = batches; batch; batch = earlier_batches(batch))
        all = summed(g, all, batch_dim(from, batch));
    return crossed(ctx, TAPE_TOTAL, batches, batched(g, all, batches_without(g, from, batches)), x);
}

/* Gradients */

/* What an example alone gives to the tensor that it is a row of: zeros in the other rows. */
static Value in_own_row(Context *ctx, Value gradient, Node *batch) {
    Graph *g = ctx->graph;
    Node *size = batch_size(batch), *shape = shape_of_all(g, batch, gradient.node->shape);
    Node *rows =
        MAKE(g, .op = OP_IOTA, .dtype = INT64, .device = gradient.node->device, .shape = tuple(g, 1, &size));
    Node *own = value_broadcast(ctx, untracked(batched(g, rows, batch)), rows->shape).node;
    Node *is_own = reshaped(g, OP_RESHAPE, binary(g, OP_EQ, rows, own), shape_reduced(g, shape, ~1U));
    gradient = value_broadcast(ctx, gradient, shape);
    return value_apply(ctx, OP_WHERE, VOID,
                       (Value[]){value_broadcast(ctx, untracked(is_own), shape), gradient,
                                 untracked(const_like(g, gradient.node, 0))});
}

Value through_batch(Context *ctx, const Tape *entry, Value gradient) {
    Node *batch = entry->recipe->src[0];
    if (entry->kind == TAPE_TOTAL) return gradient;
    if (entry->kind == TAPE_STACK) return value_example(ctx, gradient, batch);
    return (batches_include(ctx->batches, batch) ? in_own_row : value_stack)(ctx, gradient, batch);
}

Node *batches_to_sum(Context *ctx, const Tape *entry, const Tape *input) {
    Graph *g = ctx->graph;
    Node *batches = entry->batches;
    if (entry->kind == TAPE_EXAMPLE) batches = batches_without(g, batches, entry->recipe->src[0]);
    if (entry->kind == TAPE_STACK || entry->kind == TAPE_TOTAL)
        batches = batches_union(g, batches, entry->recipe->src[0]);
    return batches_without(g, batches_without(g, batches, input->batches), ctx->batches);
}

/* Entry points */

static Node *first_size(Context *ctx, const Node *x) { return size_of(x, checked_dim(ctx, x, 0)); }

static Node *innermost_batch(Context *ctx) {
    if (!ctx->batches) fail(ctx, "no vmap is open");
    return latest_batch(ctx->graph, ctx->batches);
}

int lg_vmap_begin(lg_context *ctx, const lg_handle *examples) {
    ENTER(ctx);
    Node *size = first_size(ctx, tensor_of(ctx, examples)->hole);
    set_open_batches(ctx, batch_after(ctx->graph, ctx->batches, ++ctx->clock, size));
    return leave(ctx);
}

void lg_vmap_end(lg_context *ctx) {
    if (ctx->batches) set_open_batches(ctx, earlier_batches(ctx->batches));
}

int lg_vmap_example(lg_context *ctx, lg_handle *out, const lg_handle *examples) {
    ENTER(ctx);
    Call call = call_on(ctx);
    Value x = operand(&call, examples);
    Node *batch = innermost_batch(ctx);
    if (first_size(ctx, x.node) != batch_size(batch)) fail(ctx, "the first dims differ");
    if (batch_dim(batches_of(x.node), batch) >= 0) fail(ctx, "the tensor is an example already");
    return result(&call, out, value_example(ctx, x, batch));
}

int lg_vmap_stack(lg_context *ctx, lg_handle *out, const lg_handle *example) {
    ENTER(ctx);
    Call call = call_on(ctx);
    Value x = operand(&call, example);
    return result(&call, out, value_stack(ctx, x, innermost_batch(ctx)));
}
