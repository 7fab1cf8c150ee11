#include "tensor/totals.h"

#include "graph/shape.h"

/* The total is not rounded to a half, as each term would have been. */
static bool is_view(const Node *x) {
    if (x->op != OP_CAST) return x->op == OP_RESHAPE || x->op == OP_PERMUTE;
    const Node *half = x->src[0];
    return half->op == OP_CAST && is_kind(half->dtype, KIND_HALF) && half->src[0]->dtype == x->dtype;
}

Factored factored(Arena *arena, Node *term) {
    Factored f = {0};
    for (; is_view(term); term = term->op == OP_CAST ? term->src[0]->src[0] : term->src[0])
        if (term->op != OP_CAST) PUSH(arena, f.views, term);
    f.sum = term;
    f.product = term->op == OP_REDUCE && term->arg.combine == OP_ADD ? term->src[0] : term;
    if (ndim(term) == MAX_DIMS) return f;
    Node *const *src = f.product->src;
    if (f.product->op == OP_MUL && src[0]->op == OP_EXPAND && src[1]->op == OP_EXPAND)
        FOR(i, 2) PUSH(arena, f.factors, src[i]->src[0]);
    else
        PUSH(arena, f.factors, f.product);
    return f;
}

Node *total_of_terms(Graph *g, const Factored *term, Node *const *rows) {
    int origin = g->origin;
    g->origin = term->sum->origin;
    Node *all = shape_stacked(g, size_of(rows[0], 0), term->product->shape), *total = NULL;
    FOR(i, term->factors.count) {
        Node *factor = reshaped(g, OP_EXPAND, rows[i], all);
        total = total ? mul(g, total, factor) : factor;
    }
    total = node_make(g, recipe_reduce(g, OP_ADD, total, shape_stacked(g, integer(g, 1), term->sum->shape)));
    total = reshaped(g, OP_RESHAPE, total, term->sum->shape);
    for (int i = term->views.count; i--;) total = node_with_sources(g, term->views.at[i], &total);
    g->origin = origin;
    return total;
}
