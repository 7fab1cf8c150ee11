/* The one lowering for every contraction. Each task does this for its block of the output:
 *
 *   for each block of k
 *     pack b into panels as wide as the register tile, evaluating whatever expression b is
 *     for each tile of rows
 *       for each panel: sum the register tile over k, and add it to the results in scratch memory
 *       after the last block of k: evaluate the kernel's stores on those rows of results
 *
 * `a` is usually read in place, one address for each row, so a convolution never copies its windows. Rows and
 * columns past the end are computed on harmless values and never stored. */
#include "codegen/tiling.h"

typedef struct Lowering {
    Program *p;
    Graph *g;
    Tiling t;
    Node *kernel, *sum;
    int64_t width;                       /* of a panel */
    int64_t packed_a, packed_b, results; /* in scratch */
    /* What the open blocks have fixed */
    Node *batch, *m_start, *n_start, *columns;
    Node *k_start, *k_length; /* of the loop that is cut */
    Node *k_trips[MAX_LOOPS];
} Lowering;

/* An operand for the open trips of k and the task's batch. */
static Node *at_k(const Lowering *l, Node *operand) {
    operand = substitute(l->g, operand, l->t.k->count, l->t.k->src, l->k_trips);
    return along(l->g, operand, &l->t.batch, l->batch);
}

static Node *k_size(const Lowering *l, int i) {
    return along(l->g, l->t.k->src[i]->src[0], &l->t.batch, l->batch);
}

/* Opens the loops within a block of k, and returns the position in the block. */
static Node *open_k(Lowering *l) {
    Graph *g = l->g;
    Node *position = integer(g, 0);
    for (int i = l->t.k_cut; i < l->t.k->count; i++) {
        bool is_cut = i == l->t.k_cut;
        Node *trip = program_loop(l->p, is_cut ? l->k_length : k_size(l, i));
        l->k_trips[i] = is_cut ? add(g, l->k_start, trip) : trip;
        position = add(g, times(g, position, trips(l->t.k->src[i])), trip);
    }
    return position;
}

static void close_k(const Lowering *l) {
    FOR(i, l->t.k->count - l->t.k_cut) program_close(l->p);
}

static Node *packed_b_at(const Lowering *l, Node *k, Node *column) {
    Graph *g = l->g;
    return plus(g,
                FORMULA(g, "(x // w * n + k) * w + x % w", .x = column, .k = k, .w = integer(g, l->width),
                        .n = integer(g, l->t.k_block)),
                l->packed_b);
}

static void pack_vector(Lowering *l, Node *k, const Stretch *s) {
    Graph *g = l->g;
    Node *column = fresh_range(g, l->kernel, l->columns);
    Node *b = along(g, at_k(l, l->t.b), &l->t.n, add(g, l->n_start, column));
    Node *both = in_stretch(l->p, tuple(g, 2, (Node *[]){packed_b_at(l, k, column), b}), column, s, 0);
    program_put(l->p, SCRATCH, both->src[0], both->src[1], NULL, false);
}

/* Whichever of n and k runs through b's memory goes inside. */
static void pack_b(Lowering *l) {
    Node *load = widest_load(l->g, l->t.b, UINT64_MAX);
    if (load && average_stride(l->g, load->src[0], LAST(l->t.n.loops)) <= 1) {
        Node *k = open_k(l);
        EACH_STRETCH(s, l->p, l->columns, 1) pack_vector(l, k, &s);
        close_k(l);
    } else {
        EACH_STRETCH(s, l->p, l->columns, 1) {
            pack_vector(l, open_k(l), &s);
            close_k(l);
        }
    }
}

static Node *a_at(const Lowering *l, Node *first_row, int row) {
    Node *m = plus(l->g, first_row, row), *size = l->t.m.size;
    if (!is_const(size) || size->max % l->t.rows) m = binary(l->g, OP_MIN, m, plus(l->g, size, -1));
    return along(l->g, at_k(l, l->t.a), &l->t.m, m);
}

static Node *packed_a_at(const Lowering *l, Node *k, int row) {
    return plus(l->g, times(l->g, k, l->t.rows), l->packed_a + row);
}

static void pack_a(Lowering *l, Node *first_row) {
    Node *k = open_k(l);
    FOR(row, l->t.rows)
        program_put(l->p, SCRATCH, packed_a_at(l, k, row), a_at(l, first_row, row), NULL, false);
    close_k(l);
}

static Node *fetch(const Lowering *l, Node *index, Node *gate) {
    Node *load = simplify(l->g, scratch_load(l->g, l->sum->dtype, index, gate));
    return program_declare(l->p, load, index->vector);
}

static Node *result_at(const Lowering *l, Node *row, Node *column) {
    return plus(l->g, add(l->g, times(l->g, row, l->t.n_block), column), l->results);
}

/* `first_row` counts in the whole output, and `result_row` in the scratch results. */
static void sum_tile(Lowering *l, Node *first_row, Node *result_row, Node *panel, Node *adds) {
    Program *p = l->p;
    Graph *g = l->g;
    int rows = l->t.rows, vectors = l->t.vectors;
    Node **sums = NEW(g->arena, Node *, rows * vectors), **b = NEW(g->arena, Node *, vectors);
    Node *column = add(g, times(g, panel, l->width), program_lane(p)), *always = boolean(g, true);
    FOR(i, rows * vectors) sums[i] = program_declare(p, const_like(g, l->sum, 0), true);

    Node *k = open_k(l);
    FOR(v, vectors) b[v] = fetch(l, packed_b_at(l, k, plus(g, column, (int64_t)v * p->lanes)), always);
    FOR(row, rows) {
        Node *a = l->t.packs_a ? fetch(l, packed_a_at(l, k, row), always) : a_at(l, first_row, row);
        FOR(v, vectors) {
            Node *sum = sums[row * vectors + v];
            program_assign(p, sum, apply(g, OP_FMA, a, b[v], program_declare(p, sum, true)));
        }
    }
    close_k(l);

    FOR(i, rows * vectors) {
        Node *at = result_at(l, plus(g, result_row, i / vectors),
                             plus(g, column, (int64_t)(i % vectors) * p->lanes));
        Node *sum = program_declare(p, sums[i], true);
        program_put(p, SCRATCH, at, l->t.one_k_block ? sum : add(g, sum, fetch(l, at, adds)), NULL, false);
    }
}

static void store_rows(Lowering *l, Node *first_row, Node *result_row) {
    Program *p = l->p;
    Graph *g = l->g;
    int depth = kernel_loops(l->kernel)->count;
    Node *row = program_loop(p, piece_length(g, l->t.m.size, l->t.rows, first_row));
    EACH_STRETCH(s, p, l->columns, 1) {
        Node *result = fetch(l, result_at(l, add(g, result_row, row), add(g, s.first, program_lane(p))),
                             boolean(g, true));
        Node *column = fresh_range(g, l->kernel, l->columns);
        Node *stores = replace(g, store_operands(g, l->kernel, depth), l->sum, result);
        stores = along(g, along(g, stores, &l->t.batch, l->batch), &l->t.m, add(g, first_row, row));
        stores = along(g, stores, &l->t.n, add(g, l->n_start, column));
        lower_stores(p, l->kernel, depth, in_stretch(p, stores, column, &s, 0), s.count);
    }
    program_close(p);
}

static void run_k_block(Lowering *l, Node *is_first, Node *is_last) {
    Program *p = l->p;
    Graph *g = l->g;
    Node *rows = piece_length(g, l->t.m.size, l->t.m_block, l->m_start);
    Node *row = times(g, program_loop(p, pieces(g, rows, l->t.rows)), l->t.rows);
    Node *first_row = add(g, l->m_start, row), *result_row = l->t.one_k_block ? integer(g, 0) : row;
    if (l->t.packs_a) pack_a(l, first_row);
    Node *panel = program_loop(p, pieces(g, l->columns, l->width));
    sum_tile(l, first_row, result_row, panel, unary(g, OP_NOT, is_first));
    program_close(p);
    program_if(p, is_last);
    store_rows(l, first_row, result_row);
    program_close(p);
    program_close(p);
}

/* Opens the loops over blocks of k. An empty one still runs once, so that there are zeros to store. */
static void open_k_blocks(Lowering *l, Node **is_first, Node **is_last) {
    Graph *g = l->g;
    *is_first = *is_last = boolean(g, true);
    FOR(i, l->t.k_cut + 1) {
        int64_t piece = i == l->t.k_cut ? l->t.k_piece : 1;
        Node *size = k_size(l, i), *count = FORMULA(g, "max(x, 1)", .x = pieces(g, size, piece));
        Node *block = program_loop(l->p, count);
        *is_first = FORMULA(g, "p && x == 0", .p = *is_first, .x = block);
        *is_last = FORMULA(g, "p && x == n - 1", .p = *is_last, .x = block, .n = count);
        l->k_trips[i] = l->k_start = times(g, block, piece);
        Node *length = piece_length(g, size, piece, l->k_start);
        l->k_length = i ? mul(g, l->k_length, length) : length;
    }
}

/* Tasks that share a block of b are neighbours. Returns the number of that block. */
static Node *open_task(Lowering *l) {
    Graph *g = l->g;
    const Tiling *t = &l->t;
    Node *m_blocks = integer(g, ceil_div(t->m.size->max, t->m_block));
    Node *n_blocks = integer(g, ceil_div(t->n.size->max, t->n_block));
    Node *task = program_tasks(l->p, t->batch.size->max * m_blocks->max * n_blocks->max),
         *block = idiv(g, task, m_blocks);
    l->m_start = times(g, mod(g, task, m_blocks), t->m_block);
    l->n_start = times(g, mod(g, block, n_blocks), t->n_block);
    l->batch = idiv(g, block, n_blocks);
    l->columns = simplify(g, piece_length(g, t->n.size, t->n_block, l->n_start));
    program_if(l->p, less(g, l->batch, t->batch.size));
    return block;
}

void lower_contraction(Program *p, Node *kernel, Node *sum) {
    Graph *g = p->g;
    Tiling t = tiling_choose(p, kernel, sum);
    Lowering l = {
        .p = p, .g = g, .t = t, .kernel = kernel, .sum = sum, .width = (int64_t)t.vectors * p->lanes};
    l.packed_b = program_scratch(p, sum->dtype, t.k_block * t.n_block);
    l.packed_a = program_scratch(p, sum->dtype, t.packs_a ? t.k_block * t.rows : 0);
    l.results = program_scratch(p, sum->dtype, (t.one_k_block ? t.rows : t.m_block) * t.n_block);
    tiling_describe(p, &t);

    Node *packed = program_declare(p, integer(g, -1), false), *block = open_task(&l), *is_first, *is_last;
    open_k_blocks(&l, &is_first, &is_last);
    program_if(p,
               t.one_k_block ? binary(g, OP_NE, program_declare(p, packed, false), block) : boolean(g, true));
    pack_b(&l);
    program_assign(p, packed, block);
    program_close(p);
    run_k_block(&l, is_first, is_last);
}
