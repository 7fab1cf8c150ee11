/* Entry point for users' own kernels, which Lua has traced into a list of nodes. */
#include "graph/own.h"
#include "graph/shape.h"
#include "runtime/runtime.h"
#include "tensor/tensor.h"

static Node *node_from(Graph *g, const lg_node *given, Nodes earlier) {
    if (given->text) return text_node(g, given->text);
    Op op = op_named(given->op);
    int dtype = dtype_named(given->dtype);
    if (!op || dtype < 0) fail(g->ctx, "there is no %s of %s", given->op, given->dtype);
    Number value = {.f = given->value};
    Node recipe = {.op = op,
                   .dtype = dtype,
                   .count = given->count,
                   .src = NEW(g->arena, Node *, given->count),
                   .arg = {.value = number_cast(op == OP_CONST ? dtype : INT64, FLOAT64, value),
                           .min = given->min,
                           .max = given->max,
                           .id = given->id,
                           .combine = given->combine ? op_named(given->combine) : OP_NONE,
                           .ordered = given->ordered}};
    FOR(i, given->count) {
        if (given->sources[i] < 0 || given->sources[i] >= earlier.count) fail(g->ctx, "no such source");
        recipe.src[i] = earlier.at[given->sources[i]];
    }
    return node_make(g, &recipe);
}

static Node *kernel_from(Graph *g, int count, const lg_node *given) {
    Nodes nodes = {0};
    FOR(i, count) PUSH(g->arena, nodes, node_from(g, &given[i], nodes));
    if (!count || LAST(nodes)->op != OP_OWN) fail(g->ctx, "the last node is no kernel");
    return LAST(nodes);
}

static Node *checked_buffer(Context *ctx, Node *x) {
    if (is_group(x->device)) fail(ctx, "a kernel runs on one device: gather a sharded tensor with :to first");
    if (x->shape->min != numel(x) || !numel(x)) fail(ctx, "a kernel needs sizes that are fixed, and not 0");
    return x;
}

int lg_call_kernel(lg_context *ctx, lg_handle *const *outs, int node_count, const lg_node *nodes, int outputs,
                   const bool *is_covered, const lg_handle *const *tensors) {
    ENTER(ctx);
    Graph *g = ctx->graph;
    Call call = call_on(ctx);
    Node *kernel = kernel_from(g, node_count, nodes);
    int count = kernel->arg.id;
    if (outputs < 1 || outputs > count) fail(ctx, "a kernel needs an output");
    Node **buffers = NEW(g->arena, Node *, count);
    FOR(i, count) {
        buffers[i] = checked_buffer(ctx, operand(&call, tensors[i]).node);
        if (i < outputs) buffers[i] = leaf_like(g, is_covered[i] ? OP_EMPTY : OP_CONST, buffers[i], (Arg){0});
    }
    const Device *device = device_of(ctx, buffers[0]->device);
    if (device->traits.most_arguments && count > device->traits.most_arguments)
        fail(ctx, "a kernel on %s can have %d tensors, not %d", device->name, device->traits.most_arguments,
             count);

    Nodes results = own_results(g, kernel, outputs, buffers);
    Values values = {0};
    EACH(node, results) PUSH(g->arena, values, untracked(*node));
    results_set(call, outs, values);
    return leave(ctx);
}
