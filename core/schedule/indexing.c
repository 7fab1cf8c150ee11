/* Movements as index arithmetic: given which element of a tensor is wanted, which of its source is. */
#include "schedule/stages.h"

static Node *flat_index(Graph *g, const Node *tensor, const Place *place, int first, int end) {
    Node *flat = integer(g, 0);
    for (int i = first; i < end; i++) flat = add(g, mul(g, flat, size_of(tensor, i)), place->index[i]);
    return simplify(g, flat);
}

static void unflatten(Graph *g, Node *flat, const Node *tensor, Place *place, int first, int end) {
    for (int i = end - 1; i >= first; i--) {
        place->index[i] = i > first ? mod(g, flat, size_of(tensor, i)) : flat;
        flat = idiv(g, flat, size_of(tensor, i));
    }
}

/* Takes the dims in the shortest runs that hold the same elements on both sides, so that an index which is
 * out of range behind a gate, or has a symbolic size, spoils no other. */
static void through_reshape(Graph *g, const Node *to, const Node *from, const Place *place, Place *source) {
    int i = 0, j = 0;
    while (j < ndim(from)) {
        if (is_integer(size_of(from, j), 1)) {
            source->index[j++] = integer(g, 0);
            continue;
        }
        int to_first = i, from_first = j;
        Node *to_count = integer(g, 1), *from_count = size_of(from, j++);
        while (to_count != from_count && (i < ndim(to) || j < ndim(from))) {
            if (j == ndim(from) || (i < ndim(to) && to_count->max <= from_count->max))
                to_count = simplify(g, mul(g, to_count, size_of(to, i++)));
            else
                from_count = simplify(g, mul(g, from_count, size_of(from, j++)));
        }
        unflatten(g, flat_index(g, to, place, to_first, i), from, source, from_first, j);
    }
}

static void require_within(Graph *g, Place *place, Node *index, Node *size) {
    place->gate = FORMULA(g, "p && 0 <= x && x < n", .p = place->gate, .x = index, .n = size);
}

/* Element j of the taps that cover position x: which window it is in, and which tap of that window. */
static void through_spread(Graph *g, const Node *spread, int i, const Place *place, Place *source) {
    int count = spread->src[1]->count, tap_dim = ndim(spread) - count + i, dim = tap_dim - count;
    Match m = {.x = place->index[dim],
               .j = place->index[tap_dim],
               .s = spread->src[1]->src[i],
               .d = spread->src[2]->src[i],
               .p = source->gate};
    if (is_integer(m.d, 1)) {
        source->index[dim] = formula_build(g, "x // s - j", &m);
        source->index[tap_dim] = formula_build(g, "x % s + j * s", &m);
    } else {
        source->index[dim] = formula_build(g, "(x - j * d) // s", &m);
        source->gate = formula_build(g, "p && (x - j * d) % s == 0", &m);
    }
    require_within(g, source, source->index[dim], size_of(spread->src[0], dim));
    require_within(g, source, source->index[tap_dim], size_of(spread->src[0], tap_dim));
}

static void through_dim(Graph *g, const Node *n, int i, const Place *place, Place *source) {
    Node *x = n->src[0], *index = place->index[i];
    switch (n->op) {
    case OP_PERMUTE: source->index[order_at(n->arg.order, i)] = index; break;
    case OP_EXPAND: source->index[i] = size_of(x, i) == size_of(n, i) ? index : integer(g, 0); break;
    case OP_FLIP:
        if (n->arg.id >> i & 1) source->index[i] = FORMULA(g, "n - 1 - x", .n = size_of(n, i), .x = index);
        break;
    case OP_SHRINK: source->index[i] = add(g, index, n->src[1]->src[i]); break;
    case OP_PAD:
        source->index[i] = sub(g, index, n->src[1]->src[i]);
        if (size_of(x, i) != size_of(n, i)) require_within(g, source, source->index[i], size_of(x, i));
        break;
    case OP_WINDOW: {
        int window = i - (ndim(x) - n->src[1]->count);
        if (window < 0) break;
        source->index[i] = FORMULA(g, "x * s + k * d", .x = index, .s = n->src[1]->src[window],
                                   .k = place->index[ndim(x) + window], .d = n->src[2]->src[window]);
        break;
    }
    default: break;
    }
}

Place place_in_source(Graph *g, const Node *movement, const Place *place) {
    Node *x = movement->src[0];
    Place source = *place;
    if (movement->op == OP_RESHAPE)
        through_reshape(g, movement, x, place, &source);
    else if (movement->op == OP_SPREAD)
        FOR(i, movement->src[1]->count) through_spread(g, movement, i, place, &source);
    else
        FOR(i, ndim(x)) through_dim(g, movement, i, place, &source);
    FOR(i, ndim(x)) source.index[i] = simplify(g, source.index[i]);
    source.gate = simplify(g, source.gate);
    return source;
}

Place place_reduced(Graph *g, const Node *reduce, const Place *place, Nodes *loops, int *next_id) {
    Place source = *place;
    FOR(i, ndim(reduce)) {
        Node *length = size_of(reduce->src[0], i), *runs = size_of(reduce, i), *start = integer(g, 0);
        if (length == runs) continue;
        if (runs->max > 1) {
            int64_t run = ceil_div(length->max, runs->max);
            start = times(g, place->index[i], run);
            length = piece_length(g, length, run, start);
        }
        PUSH(g->arena, *loops, range(g, (*next_id)++, simplify(g, length), false));
        source.index[i] = simplify(g, add(g, start, LAST(*loops)));
    }
    return source;
}

Place place_everywhere(Graph *g, const Node *tensor, int ordered, Nodes *loops) {
    Place place = {.gate = boolean(g, true)};
    FOR(i, ndim(tensor)) {
        place.index[i] = integer(g, 0);
        if (is_integer(size_of(tensor, i), 1)) continue;
        place.index[i] = range(g, loops->count, size_of(tensor, i), i == ordered);
        PUSH(g->arena, *loops, place.index[i]);
    }
    return place;
}

Node *place_key(Graph *g, const Node *tensor, const Place *place) {
    Node *parts[MAX_DIMS + 2] = {integer(g, (int64_t)(intptr_t)tensor), place->gate};
    FOR(i, ndim(tensor)) parts[i + 2] = place->index[i];
    return tuple(g, ndim(tensor) + 2, parts);
}

/* A buffer has room for the largest value of each symbolic size, so that its strides are constants. */
Node *place_offset(Graph *g, const Node *tensor, uint64_t order, const Place *place) {
    Node *offset = integer(g, 0);
    FOR(i, ndim(tensor)) {
        int dim = order_at(order, i);
        offset = add(g, times(g, offset, size_of(tensor, dim)->max), place->index[dim]);
    }
    return simplify(g, offset);
}
