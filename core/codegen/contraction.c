/* The one lowering for every contraction. Each task does this for its block of the output:
 *
 *   for each block of k
 *     pack b into panels as wide as the register tile, unless it already lies much like that
 *     for each tile of rows
 *       for each panel: sum the register tile over k, and add it to the results in scratch memory
 *       after the last block of k: evaluate the kernel's stores on those rows of results
 *
 * `a` is usually read in place, one address for each row, so a convolution never copies its windows. Rows and
 * columns past the end are computed on harmless values and never stored. */
#include "codegen/contraction.h"

static Node *fetch(const Contraction *c, Node *index, Node *gate) {
    Node *load = simplify(c->g, scratch_load(c->g, c->sum->dtype, index, gate));
    return program_declare(c->p, load, index->vector);
}

static Node *result_at(const Contraction *c, Node *row, Node *column) {
    return plus(c->g, add(c->g, times(c->g, row, c->t.n_block), column), c->results);
}

/* `first_row` counts in the whole output, and `result_row` in the scratch results. */
static void sum_tile(Contraction *c, Node *first_row, Node *result_row, Node *tile, Node *panel, Node *adds) {
    Program *p = c->p;
    Graph *g = c->g;
    int rows = c->t.rows, vectors = c->t.vectors;
    Node **sums = NEW(g->arena, Node *, rows * vectors), **b = NEW(g->arena, Node *, vectors);
    Node *column = add(g, times(g, panel, c->width), program_lane(p));
    FOR(i, rows * vectors) sums[i] = program_declare(p, const_like(g, c->sum, 0), true);

    Node *k = open_k(c);
    FOR(v, vectors) b[v] = b_vector(c, k, plus(g, column, (int64_t)v * p->lanes));
    FOR(row, rows) {
        Node *a = a_element(c, k, first_row, tile, row);
        FOR(v, vectors) {
            Node *sum = sums[row * vectors + v];
            program_assign(p, sum, apply(g, OP_FMA, a, b[v], program_declare(p, sum, true)));
        }
    }
    close_k(c);

    FOR(i, rows * vectors) {
        Node *at = result_at(c, plus(g, result_row, i / vectors),
                             plus(g, column, (int64_t)(i % vectors) * p->lanes));
        Node *sum = program_declare(p, sums[i], true);
        program_put(p, SCRATCH, at, c->t.one_k_block ? sum : add(g, sum, fetch(c, at, adds)), NULL, false);
    }
}

static void store_rows(Contraction *c, Node *first_row, Node *result_row) {
    Program *p = c->p;
    Graph *g = c->g;
    int depth = kernel_loops(c->kernel)->count;
    Node *row = program_loop(p, piece_length(g, c->t.m.size, c->t.rows, first_row));
    /* Through a variable, so that no load of a result can be hoisted above the tiles. */
    Node *start = program_declare(p, result_at(c, add(g, result_row, row), integer(g, 0)), false);
    Node *column = fresh_range(g, c->kernel, c->columns);
    Node *result = scratch_load(g, c->sum->dtype, add(g, start, column), boolean(g, true));
    Node *stores = replace(g, store_operands(g, c->kernel, depth), c->sum, result);
    stores = along(g, along(g, stores, &c->t.batch, c->batch), &c->t.m, add(g, first_row, row));
    stores = along(g, stores, &c->t.n, add(g, c->n_start, column));
    EACH_STRETCH(s, p, c->columns, (int)max64(vectors_abreast(p, stores, column), min64(c->t.vectors, 2))) {
        Node *all = across_stretch(p, stores, column, &s);
        program_compute_abreast(p, all);
        FOR(i, s.vectors) lower_stores(p, c->kernel, depth, all->src[i], s.count);
    }
    program_close(p);
}

static void run_k_block(Contraction *c, Node *is_first, Node *is_last) {
    Program *p = c->p;
    Graph *g = c->g;
    Node *rows = piece_length(g, c->t.m.size, c->t.m_block, c->m_start);
    Node *all = simplify(g, pieces(g, rows, c->t.rows));
    Node *first_tile = times(g, program_loop(p, pieces(g, all, c->t.a_tiles)), c->t.a_tiles);
    Node *tiles = c->t.a_tiles > 1 ? piece_length(g, all, c->t.a_tiles, first_tile) : integer(g, 1);
    if (c->t.packs_a) pack_a(c, add(g, c->m_start, times(g, first_tile, c->t.rows)), tiles);
    Node *tile = program_loop(p, tiles), *row = times(g, add(g, first_tile, tile), c->t.rows);
    Node *first_row = add(g, c->m_start, row), *result_row = c->t.one_k_block ? integer(g, 0) : row;
    Node *panel = program_loop(p, pieces(g, c->columns, c->width));
    sum_tile(c, first_row, result_row, tile, panel, unary(g, OP_NOT, is_first));
    program_close(p);
    program_if(p, is_last);
    store_rows(c, first_row, result_row);
    FOR(i, 3) program_close(p);
}

/* Opens the loops over blocks of k. An empty one still runs once, so that there are zeros to store. */
static void open_k_blocks(Contraction *c, Node **is_first, Node **is_last) {
    Graph *g = c->g;
    *is_first = *is_last = boolean(g, true);
    FOR(i, c->t.k_cut + 1) {
        int64_t piece = i == c->t.k_cut ? c->t.k_piece : 1;
        Node *size = k_size(c, i), *count = FORMULA(g, "max(x, 1)", .x = pieces(g, size, piece));
        Node *block = program_loop(c->p, count);
        *is_first = FORMULA(g, "p && x == 0", .p = *is_first, .x = block);
        *is_last = FORMULA(g, "p && x == n - 1", .p = *is_last, .x = block, .n = count);
        c->k_trips[i] = c->k_start = times(g, block, piece);
        Node *length = piece_length(g, size, piece, c->k_start);
        c->k_length = i ? mul(g, c->k_length, length) : length;
    }
}

/* Tasks that share a block of b are neighbours. Returns the number of that block. */
static Node *open_task(Contraction *c) {
    Graph *g = c->g;
    const Tiling *t = &c->t;
    Node *m_blocks = integer(g, ceil_div(t->m.size->max, t->m_block));
    Node *n_blocks = integer(g, ceil_div(t->n.size->max, t->n_block));
    Node *task = program_tasks(c->p, t->batch.size->max * m_blocks->max * n_blocks->max),
         *block = idiv(g, task, m_blocks);
    c->m_start = times(g, mod(g, task, m_blocks), t->m_block);
    c->n_start = times(g, mod(g, block, n_blocks), t->n_block);
    c->batch = idiv(g, block, n_blocks);
    c->columns = simplify(g, piece_length(g, t->n.size, t->n_block, c->n_start));
    program_if(c->p, less(g, c->batch, t->batch.size));
    return block;
}

void lower_contraction(Program *p, Node *kernel, Node *sum) {
    Graph *g = p->g;
    Tiling t = tiling_choose(p, kernel, sum);
    Contraction c = {
        .p = p, .g = g, .t = t, .kernel = kernel, .sum = sum, .width = (int64_t)t.vectors * p->lanes};
    c.packed_b = program_scratch(p, sum->dtype, t.packs_b ? t.k_block * t.n_block : 0);
    c.packed_a = program_scratch(p, sum->dtype, t.packs_a ? t.k_block * t.a_pitch * t.a_tiles : 0);
    c.results = program_scratch(p, sum->dtype, (t.one_k_block ? t.rows : t.m_block) * t.n_block);
    tiling_describe(p, &t);

    Node *packed = program_declare(p, integer(g, -1), false), *block = open_task(&c), *is_first, *is_last;
    open_k_blocks(&c, &is_first, &is_last);
    if (t.packs_b) {
        program_if(p, t.one_k_block ? binary(g, OP_NE, program_declare(p, packed, false), block)
                                    : boolean(g, true));
        pack_b(&c);
        program_assign(p, packed, block);
        program_close(p);
    }
    run_k_block(&c, is_first, is_last);
}
