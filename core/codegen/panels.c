/* Reads a contraction's operands, where they lie or from copies in the order that its tiles want. Packing
 * evaluates whatever expression an operand is, and runs along whichever of its dims is contiguous. */
#include "codegen/contraction.h"

#include "rewrite/linear.h"

/* An operand for the open trips of k and the task's batch. */
static Node *at_k(const Contraction *c, Node *operand) {
    operand = substitute(c->g, operand, c->t.k->count, c->t.k->src, c->k_trips);
    return along(c->g, operand, &c->t.batch, c->batch);
}

Node *k_size(const Contraction *c, int loop) {
    return along(c->g, c->t.k->src[loop]->src[0], &c->t.batch, c->batch);
}

/* Opens the loops within a block of k, and returns the position in the block. */
static Node *open_k(Contraction *c) {
    Graph *g = c->g;
    Node *position = integer(g, 0);
    for (int i = c->t.k_cut; i < c->t.k->count; i++) {
        bool is_cut = i == c->t.k_cut;
        Node *trip = program_loop(c->p, is_cut ? c->k_length : k_size(c, i));
        c->k_trips[i] = is_cut ? add(g, c->k_start, trip) : trip;
        position = add(g, times(g, position, trips(c->t.k->src[i])), trip);
    }
    return position;
}

static void close_k(const Contraction *c) {
    FOR(i, c->t.k->count - c->t.k_cut) program_close(c->p);
}

/* Counts through the block's loops as one number. Gives how many positions there are, or NULL if an inner
 * loop's size can change. */
static Node *flatten_k(Contraction *c, Node *position) {
    Graph *g = c->g;
    for (int i = c->t.k->count - 1; i > c->t.k_cut; i--) {
        if (!is_const(k_size(c, i))) return NULL;
        c->k_trips[i] = mod(g, position, k_size(c, i));
        position = idiv(g, position, k_size(c, i));
    }
    c->k_trips[c->t.k_cut] = add(g, c->k_start, position);
    return times(g, c->k_length, c->t.k_block / c->t.k_piece);
}

void tabulate_k(Contraction *c) {
    Graph *g = c->g;
    Node *position = open_k(c), *offset = integer(g, 0);
    FOR(i, c->t.k->count) {
        int64_t stride = 0;
        stride_along(g, c->t.a->src[0], c->t.k->src[i], &stride);
        offset = add(g, offset, times(g, c->k_trips[i], stride));
    }
    program_put(c->p, SCRATCH, plus(g, position, c->offsets), cast(g, INT64, offset), NULL, false);
    close_k(c);
}

int open_tile_k(Contraction *c, Node **position) {
    Graph *g = c->g;
    if (!c->t.tabulates_k) {
        *position = open_k(c);
        return c->t.k->count - c->t.k_cut;
    }
    *position = program_loop(c->p, times(g, c->k_length, c->t.k_block / c->t.k_piece));
    FOR(i, c->t.k->count) c->k_trips[i] = integer(g, 0);
    c->k_offset = cast(g, INDEX, program_fetch(c->p, SCRATCH, INT64, plus(g, *position, c->offsets)));
    return 1;
}

static Node *b_at(const Contraction *c, Node *column) {
    return along(c->g, at_k(c, c->t.b), &c->t.n, add(c->g, c->n_start, column));
}

static Node *packed_b_at(const Contraction *c, Node *k, Node *column) {
    Graph *g = c->g;
    return plus(g,
                FORMULA(g, "(x // w * n + k) * w + x % w", .x = column, .k = k, .w = integer(g, c->width),
                        .n = integer(g, c->t.k_block)),
                c->packed_b);
}

/* A block's short pieces of far-apart rows give the processor nothing to go by. */
static void fetch_later_row(const Contraction *c, Node *operand, const Axis *axis, Node *position) {
    enum { ROWS_AHEAD = 6 };
    int64_t stride;
    Node *load = widest_load(c->g, operand, UINT64_MAX), *last = c->t.k->src[c->t.k->count - 1];
    if (!load || !stride_along(c->g, load->src[0], last, &stride) ||
        stride * dtypes[load->dtype].bytes < FAR_STRIDE)
        return;
    Node *index = along(c->g, at_k(c, load->src[0]), axis, position);
    program_prefetch(c->p, load, plus(c->g, index, ROWS_AHEAD * stride));
}

static void pack_vectors(Contraction *c, Node *k, const Stretch *s) {
    Graph *g = c->g;
    Node *column = fresh_range(g, c->kernel, c->columns);
    Node *all =
        across_stretch(c->p, tuple(g, 2, (Node *[]){packed_b_at(c, k, column), b_at(c, column)}), column, s);
    for (int v = 0; v < s->vectors && s->vectors > 1; v += 2)
        fetch_later_row(c, c->t.b, &c->t.n, add(g, c->n_start, plus(g, s->first, (int64_t)v * c->p->lanes)));
    program_compute_abreast(c->p, all);
    FOR(i, s->vectors) program_put(c->p, SCRATCH, all->src[i]->src[0], all->src[i]->src[1], NULL, false);
}

/* Columns that follow one another in memory, as a cache of keys has them, are one stream read out of order.
 */
static void fetch_next_squares(const Contraction *c, Node *position, Node *first, Node *k) {
    Graph *g = c->g;
    int64_t stride;
    Node *load = widest_load(g, c->t.b, UINT64_MAX);
    if (!c->t.one_k_block || !stride_along(g, load->src[0], LAST(c->t.n.loops), &stride) ||
        stride != c->t.k_block)
        return;
    Node *index = along(g, at_k(c, load->src[0]), &c->t.n, add(g, c->n_start, first));
    fetch_stream(c->p, load, replace(g, index, position, times(g, k, c->p->lanes)), stride);
}

/* Loads a vector along k for each of a vector's columns, and turns the square. Gives how many positions of k
 * that has covered, or NULL if b does not lie that way. */
static Node *pack_squares(Contraction *c) {
    Program *p = c->p;
    Graph *g = c->g;
    Node *position = fresh_range(g, c->kernel, integer(g, c->t.k_block)), *count = flatten_k(c, position);
    if (!count || c->t.k_block < p->lanes || p->target->group_threads) return NULL;
    Node *load = widest_load(g, b_at(c, integer(g, 0)), UINT64_MAX);
    if (!load || !is_contiguous(g, load, position) || walk_find(g->arena, c->t.b, OP_LOAD).count > 1)
        return NULL;
    Node *lanes = integer(g, p->lanes), *square[MOST_LANES];
    Node *first = mul(g, program_loop(p, pieces(g, c->columns, p->lanes)), lanes);
    Node *k = mul(g, program_loop(p, idiv(g, count, lanes)), lanes);
    FOR(lane, p->lanes) {
        Node *column = FORMULA(g, "min(x, n - 1)", .x = plus(g, first, lane), .n = c->columns);
        square[lane] = replace(g, b_at(c, column), position, add(g, k, program_lane(p)));
    }
    fetch_next_squares(c, position, first, k);
    transpose_square(p, square);
    FOR(lane, p->lanes)
        program_put(p, SCRATCH, packed_b_at(c, plus(g, k, lane), add(g, first, program_lane(p))),
                    square[lane], NULL, false);
    program_close(p);
    program_close(p);
    return count;
}

void pack_b(Contraction *c) {
    Program *p = c->p;
    Graph *g = c->g;
    Node *load = widest_load(g, c->t.b, UINT64_MAX), *count;
    if (load && average_stride(g, load->src[0], LAST(c->t.n.loops)) <= 1) {
        Node *k = open_k(c);
        EACH_STRETCH(s, p, c->columns, vectors_abreast(p, c->t.b, LAST(c->t.n.loops))) pack_vectors(c, k, &s);
        close_k(c);
    } else if ((count = pack_squares(c))) {
        Node *left = simplify(g, mod(g, count, integer(g, p->lanes)));
        if (is_integer(left, 0)) return;
        Node *k = add(g, sub(g, count, left), program_loop(p, left));
        flatten_k(c, k);
        EACH_STRETCH(s, p, c->columns, 1) pack_vectors(c, k, &s);
        program_close(p);
    } else {
        EACH_STRETCH(s, p, c->columns, 1) {
            pack_vectors(c, open_k(c), &s);
            close_k(c);
        }
    }
}

/* Vectors past the end repeat the last. Where k is tabulated, its trips are all 0. */
static Node *panel_index(const Contraction *c, Node *k, Node *column) {
    Graph *g = c->g;
    int64_t size = c->t.n.size->max;
    column = add(g, c->n_start, column);
    if (size % c->width)
        column = binary(g, OP_MIN, column, integer(g, round_up(size, c->p->lanes) - c->p->lanes));
    Node *index = along(g, at_k(c, c->t.b->src[0]), &c->t.n, column);
    return c->t.tabulates_k ? add(g, index, times(g, k, PANEL)) : index;
}

/* The tiles of rows take the lines in turn, which spreads the requests over the time that the block takes. */
void fetch_next_b(const Contraction *c, Node *k, Node *first_row) {
    Graph *g = c->g;
    int64_t line = CACHE_LINE / dtypes[c->sum->dtype].bytes, lines = ceil_div(c->width, line);
    int64_t share = ceil_div(lines, ceil_div(c->t.m.size->max, c->t.rows));
    FOR(i, share) {
        Node *turn = plus(g, times(g, idiv(g, first_row, integer(g, c->t.rows)), share), i);
        Node *column = plus(g, times(g, mod(g, turn, integer(g, lines)), line), c->t.n_block);
        program_prefetch(c->p, c->t.b, panel_index(c, k, column));
    }
}

Node *b_vector(const Contraction *c, Node *k, Node *column) {
    Graph *g = c->g;
    Node *lane = program_lane(c->p);
    if (c->t.b_in_panels) {
        Node *sources[] = {add(g, panel_index(c, k, column), lane), c->t.b->src[1]};
        return program_declare(c->p, simplify(g, node_with_sources(g, c->t.b, sources)), true);
    }
    column = add(g, column, lane);
    if (!c->t.packs_b) return program_declare(c->p, b_at(c, column), true);
    return program_fetch(c->p, SCRATCH, c->sum->dtype, simplify(c->g, packed_b_at(c, k, column)));
}

Node *clamped_row(const Contraction *c, Node *row) {
    Node *size = c->t.m.size;
    return is_multiple(c->g, size, c->t.rows) ? row : binary(c->g, OP_MIN, row, plus(c->g, size, -1));
}

static Node *a_at(const Contraction *c, Node *row) {
    row = clamped_row(c, row);
    return along(c->g, at_k(c, c->t.a), &c->t.m, row);
}

static Node *packed_a_at(const Contraction *c, Node *k, Node *tile) {
    Graph *g = c->g;
    return plus(g, add(g, times(g, tile, c->t.a_pitch), times(g, k, c->t.rows)), c->packed_a);
}

static void pack_tile_by_elements(Contraction *c, Node *k, Node *first_row, Node *tile) {
    Graph *g = c->g;
    Node *first = add(g, first_row, times(g, tile, c->t.rows));
    FOR(row, c->t.rows)
        program_put(c->p, SCRATCH, plus(g, packed_a_at(c, k, tile), row), a_at(c, plus(g, first, row)), NULL,
                    false);
}

/* Whole vectors, for the tiles that have so many rows from their first on. The next k overwrites the excess.
 */
static void pack_tiles_by_vectors(Contraction *c, Node *k, Node *first_row, Node *tiles) {
    Program *p = c->p;
    Graph *g = c->g;
    Node *whole = simplify(
        g, FORMULA(g, "min(max((n - f - w) // r + 1, 0), t)", .n = c->t.m.size, .f = first_row, .t = tiles,
                   .w = integer(g, round_up(c->t.rows, p->lanes)), .r = integer(g, c->t.rows)));
    Node *tile = program_loop(p, whole), *first = add(g, first_row, times(g, tile, c->t.rows));
    fetch_later_row(c, c->t.a, &c->t.m, first);
    for (int row = 0; row < c->t.rows; row += p->lanes) {
        Node *lane = plus(g, program_lane(p), row), *m = add(g, first, lane);
        program_put(p, SCRATCH, add(g, packed_a_at(c, k, tile), lane), along(g, at_k(c, c->t.a), &c->t.m, m),
                    NULL, false);
    }
    program_close(p);
    pack_tile_by_elements(c, k, first_row, add(g, whole, program_loop(p, sub(g, tiles, whole))));
    program_close(p);
}

void pack_a_tile(Contraction *c, Node *first_row) {
    pack_tile_by_elements(c, open_k(c), first_row, integer(c->g, 0));
    close_k(c);
}

void pack_a_group(Contraction *c, Node *first_row, Node *tiles) {
    pack_tiles_by_vectors(c, open_k(c), first_row, tiles);
    close_k(c);
}

Node *a_element(const Contraction *c, Node *k, Node *first_row, Node *tile, int row) {
    if (!c->t.packs_a) {
        Node *a = a_at(c, plus(c->g, first_row, row));
        if (!c->t.tabulates_k) return a;
        return node_with_sources(c->g, a, (Node *[]){add(c->g, a->src[0], c->k_offset), a->src[1]});
    }
    Node *at = packed_a_at(c, k, c->t.a_in_vectors ? tile : integer(c->g, 0));
    return program_fetch(c->p, SCRATCH, c->sum->dtype, plus(c->g, at, row));
}
