/* Makes the open body into a loop. Besides what Lua lists, the loop carries the worst value that each check
 * has met, and has among its xs how many random numbers each step skips. Under lg.vmap it loops over all the
 * examples at once. */
#include "graph/batching.h"
#include "runtime/runtime.h"
#include "tensor/body.h"
#include "tensor/sizes.h"
#include "tensor/totals.h"

#include <math.h>

typedef struct Looper {
    Context *ctx;
    Body *body;
    Node *steps;
    BoundList carries, xs;
    Nodes nexts, ys;
    Node *recur; /* once those are complete */
} Looper;

static Node *node_of(Context *ctx, const lg_handle *handle) {
    return tensor_node(ctx, tensor_of(ctx, handle));
}

static Bound pair_of(Context *ctx, Node *stand_in, Node *operand, Node *shape) {
    if (operand->shape != shape || operand->dtype != stand_in->dtype)
        fail(ctx, "a carry or one of the xs does not fit its step");
    return (Bound){stand_in, operand};
}

static void add_carry(Looper *l, Node *stand_in, Node *first, Node *next) {
    Graph *g = l->ctx->graph;
    Node *batches = batches_of(stand_in);
    if (next->shape != stand_in->shape || next->dtype != stand_in->dtype)
        fail(l->ctx, "a carry changes its shape or dtype");
    PUSH(g->arena, l->carries,
         pair_of(l->ctx, all_of(stand_in), all_for(g, first, batches), all_of(stand_in)->shape));
    PUSH(g->arena, l->nexts, all_for(g, next, batches));
}

static void add_xs(Looper *l, Node *stand_in, Node *xs) {
    Graph *g = l->ctx->graph;
    Node *batches = batches_of(stand_in), *row = all_of(stand_in);
    Node *rows = dim_moved(g, all_for(g, xs, batches), batch_count(batches), 0);
    PUSH(g->arena, l->xs, pair_of(l->ctx, row, rows, shape_stacked(g, l->steps, row->shape)));
}

/* A carry that takes in `x` at each step. Returns its number. */
static int add_running(Looper *l, Op combine, Node *x, double first) {
    Graph *g = l->ctx->graph;
    Node *so_far = stand_in_new(l->ctx, x);
    add_carry(l, so_far, const_like(g, x, first), binary(g, combine, so_far, x));
    return l->carries.count - 1;
}

/* Random numbers: each step draws those that it would in a plain loop. */

static uint64_t draws_of_step(const Looper *l) {
    const Recording *r = l->ctx->recording;
    if (r && r->draws_param != l->body->draws_param)
        fail(l->ctx, "a step cannot draw a number of random values that changes");
    return (r ? r->draws : l->ctx->draws) - l->body->draws;
}

static void add_skipped_draws(Looper *l) {
    Graph *g = l->ctx->graph;
    Bound *own = &l->body->skipped;
    if (own->stand_in) {
        Node like = *own->stand_in;
        like.shape = tuple(g, 1, &l->steps);
        Node *steps = leaf_like(g, numel(&like) ? OP_IOTA : OP_CONST, &like, (Arg){0});
        Node *skipped = mul(g, steps, leaf_like(g, OP_CONST, &like, (Arg){.value.u = draws_of_step(l)}));
        REPLACE(l->ctx, own->operand, skipped);
    }
    for (const Body *body = l->body; body; body = body->earlier)
        if (body->skipped.operand) add_xs(l, body->skipped.stand_in, body->skipped.operand);
}

static void advance_stream(const Looper *l) {
    Context *ctx = l->ctx;
    uint64_t each = draws_of_step(l);
    if (!ctx->recording) ctx->draws = l->body->draws + each * l->steps->max;
    if (!ctx->recording || !each) return;
    ctx->recording->draws = l->body->draws;
    note_draws(ctx, times(ctx->graph, l->steps, (int64_t)each));
}

/* Results */

static Node *unshaped(Node *x) { return x->op == OP_RESHAPE ? x->src[0] : x; }

/* The xs that a value of the step is a row of, or NULL. */
static Node *xs_with(const Looper *l, Node *row) {
    EACH(pair, l->xs)
        if (unshaped(pair->stand_in) == unshaped(row)) return pair->operand;
    return NULL;
}

static int y_number(const Looper *l, Node *row) {
    FOR(i, l->ys.count)
        if (l->ys.at[i] == unshaped(row)) return i;
    return NONE;
}

static void add_y(Looper *l, Node *row) {
    if (y_number(l, row) == NONE) PUSH(&l->ctx->scratch, l->ys, unshaped(row));
}

static bool has_rows(const Looper *l, Node *row) { return xs_with(l, row) || y_number(l, row) != NONE; }

/* A term is either added to a carry, or contracted after the loop if that takes less to be kept than it has
 * elements. */
typedef struct Total {
    Factored term;
    int carry; /* or NONE */
} Total;

static Total add_total(Looper *l, Node *term) {
    Graph *g = l->ctx->graph;
    Total total = {factored(g->arena, term), NONE};
    int64_t to_keep = 0;
    EACH(factor, total.term.factors) to_keep += has_rows(l, *factor) ? 0 : numel(*factor);
    if (total.term.factors.count && to_keep < numel(term)) {
        EACH(factor, total.term.factors)
            if (!has_rows(l, *factor)) add_y(l, *factor);
    } else {
        total.carry = add_running(l, OP_ADD, term, 0);
    }
    return total;
}

static Node *recur_for(const Looper *l, bool is_reversed) {
    Arena *arena = &l->ctx->scratch;
    BoundList bound = l->carries;
    Nodes results = l->nexts;
    EACH(pair, l->xs) PUSH(arena, bound, *pair);
    EACH(y, l->ys) PUSH(arena, results, *y);
    Arg arg = {.min = l->carries.count, .max = l->xs.count, .ordered = is_reversed};
    Node *recur = recur_make(l->ctx->graph, l->steps, bound, results, arg);
    if (recur->body && !l->body->outer) fail_escaped_step(l->ctx);
    return recur;
}

static Node *rows_of(const Looper *l, Node *row) {
    Graph *g = l->ctx->graph;
    int y = y_number(l, row);
    Node *rows = y == NONE ? xs_with(l, row) : outcome_make(g, l->recur, l->carries.count + y);
    return reshaped(g, OP_RESHAPE, rows, shape_stacked(g, l->steps, row->shape));
}

static Node *total_of(const Looper *l, const Total *total) {
    if (total->carry != NONE) return outcome_make(l->ctx->graph, l->recur, total->carry);
    Node *rows[2];
    FOR(i, total->term.factors.count) rows[i] = rows_of(l, total->term.factors.at[i]);
    return total_of_terms(l->ctx->graph, &total->term, rows);
}

/* The entry point */

/* Gives the results for all examples, with the steps first, and after them each check's worst value. */
static Nodes loop_over(Looper *l, const lg_recurrence *how) {
    Context *ctx = l->ctx;
    const lg_handle *const *ys = how->results + how->carries, *const *terms = ys + how->ys;
    FOR(i, how->carries)
        add_carry(l, node_of(ctx, how->stand_ins[i]), node_of(ctx, how->operands[i]),
                  node_of(ctx, how->results[i]));
    EACH(check, l->body->checks) add_running(l, OP_MAX, check->worst, -INFINITY);
    for (int i = how->carries; i < how->carries + how->xs; i++)
        add_xs(l, node_of(ctx, how->stand_ins[i]), node_of(ctx, how->operands[i]));
    add_skipped_draws(l);
    FOR(i, how->ys) add_y(l, all_of(node_of(ctx, ys[i])));
    Total *totals = NEW(&ctx->scratch, Total, how->terms);
    FOR(i, how->terms) totals[i] = add_total(l, all_of(node_of(ctx, terms[i])));
    l->recur = recur_for(l, how->is_reversed);

    Nodes all = {0};
    FOR(i, how->carries) PUSH(&ctx->scratch, all, outcome_make(ctx->graph, l->recur, i));
    FOR(i, how->ys) PUSH(&ctx->scratch, all, rows_of(l, all_of(node_of(ctx, ys[i]))));
    FOR(i, how->terms) PUSH(&ctx->scratch, all, total_of(l, &totals[i]));
    FOR(i, l->body->checks.count)
        PUSH(&ctx->scratch, all, outcome_make(ctx->graph, l->recur, how->carries + i));
    return all;
}

static Tensor *result_tensor(Context *ctx, const lg_recurrence *how, Node *all, int i) {
    Node *batches = batches_of(node_of(ctx, i < how->carries ? how->stand_ins[i] : how->results[i]));
    if (i >= how->carries && i < how->carries + how->ys)
        all = dim_moved(ctx->graph, all, 0, batch_count(batches));
    return tensor_new(ctx, untracked(batched(ctx->graph, all, batches)));
}

/* Each result that was read by itself would take the whole loop again. */
static void run_together(Context *ctx, Nodes results) {
    Nodes roots = {0};
    EACH(result, results) PUSH(&ctx->scratch, roots, unshaped(*result));
    realize(ctx, roots);
}

int lg_recur(lg_context *ctx, lg_handle *const *outs, const lg_recurrence *how) {
    ENTER(ctx);
    if (!ctx->body || how->xs < 1) fail(ctx, "a loop needs an open body, and xs");
    int count = how->carries + how->ys + how->terms;
    /* First, since a node that is computed lets go of its sources, and the loop looks at those. */
    FOR(i, how->carries + how->xs) tensor_flush(ctx, tensor_of(ctx, how->operands[i]));
    FOR(i, count) tensor_flush(ctx, tensor_of(ctx, how->results[i]));
    Node *xs = tensor_of(ctx, how->operands[how->carries])->hole;
    Looper l = {ctx, ctx->body, .steps = size_of(xs, checked_dim(ctx, xs, 0))};
    Nodes all = loop_over(&l, how);
    if (!ctx->recording && !ctx->checkpoint) run_together(ctx, all);
    FOR(i, l.body->checks.count)
        require_worst(ctx, l.body->outer, all.at[count + i], l.body->checks.at[i].message);
    Tensor **tensors = NEW(&ctx->scratch, Tensor *, count);
    FOR(i, count) tensors[i] = result_tensor(ctx, how, all.at[i], i);
    advance_stream(&l);
    FOR(i, count) handle_set(ctx, outs[i], tensors[i]);
    return leave(ctx);
}
