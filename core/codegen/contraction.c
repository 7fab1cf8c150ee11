/* The one lowering for every contraction. Each task does this for its block of the output:
 *
 *   for each block of k
 *     pack b into panels as wide as the register tile, unless it already lies much like that
 *     for each tile of rows
 *       for each panel: sum the register tile over k, and add it to the results in scratch memory
 *       after the last block of k: evaluate the kernel's stores on those rows, or on a group of them turned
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

static void multiply(Contraction *c, Node **sums, Node *k, Node *first_row, Node *tile, Node *column) {
    Program *p = c->p;
    Graph *g = c->g;
    Node **b = NEW(g->arena, Node *, c->t.vectors);
    FOR(v, c->t.vectors) b[v] = b_vector(c, k, plus(g, column, (int64_t)v * p->lanes));
    FOR(row, c->t.rows) {
        Node *a = a_element(c, k, first_row, tile, row);
        FOR(v, c->t.vectors) {
            Node *sum = *sums++;
            program_assign(p, sum, apply(g, OP_FMA, a, b[v], program_declare(p, sum, true)));
        }
    }
}

/* Asks for the memory that a row of a tile's results will meet, which then arrives while they are summed. */
static void fetch_for_stores(Contraction *c, Node *row, Node *panel) {
    Graph *g = c->g;
    Nodes accesses = walk_find(g->arena, replace(g, c->kernel, c->sum, const_like(g, c->sum, 0)), OP_LOAD);
    FOR(i, c->kernel->count) PUSH(g->arena, accesses, c->kernel->src[i]);
    EACH(access, accesses) {
        Node *index = (*access)->src[0];
        if (index->loops != c->sum->loops || !is_contiguous(g, *access, LAST(c->t.n.loops)) ||
            walk_find(g->arena, index, OP_LOAD).count)
            continue;
        index = along(g, along(g, index, &c->t.batch, c->batch), &c->t.m, row);
        for (int64_t column = 0; column < c->width; column += CACHE_LINE / dtypes[c->sum->dtype].bytes)
            program_prefetch(
                c->p, *access,
                along(g, index, &c->t.n, plus(g, add(g, c->n_start, times(g, panel, c->width)), column)));
    }
}

/* Opens a tile's loops over k, and returns how many. Asking for all its rows at once would stall the
 * processor, so where k is one long loop, each row is asked for before its own piece of that. */
static int open_fetching_k(Contraction *c, Node *first_row, Node *panel, Node **k) {
    enum { SHORTEST_PIECE = 8 };
    Graph *g = c->g;
    int last = c->t.k->count - 1;
    Node *row = program_loop(c->p, integer(g, c->t.rows));
    fetch_for_stores(c, add(g, first_row, row), panel);
    if (c->t.k_cut < last || c->t.k_block < (int64_t)c->t.rows * SHORTEST_PIECE) {
        program_close(c->p);
        return open_tile_k(c, k);
    }
    int64_t piece = round_up(ceil_div(c->t.k_block, c->t.rows), 4);
    Node *start = times(g, row, piece);
    *k = add(g, start,
             program_loop(c->p,
                          FORMULA(g, "min(n - s, p)", .n = c->k_length, .s = start, .p = integer(g, piece))));
    c->k_trips[last] = add(g, c->k_start, *k);
    return 2;
}

/* `first_row` counts in the whole output, and `result_row` in the scratch results. */
static void sum_tile(Contraction *c, Node *first_row, Node *result_row, Node *tile, Node *panel, Node *adds) {
    Program *p = c->p;
    Graph *g = c->g;
    int rows = c->t.rows, vectors = c->t.vectors;
    Node **sums = NEW(g->arena, Node *, rows * vectors);
    Node *column = add(g, times(g, panel, c->width), program_lane(p));
    FOR(i, rows * vectors) sums[i] = program_declare(p, const_like(g, c->sum, 0), true);

    Node *k;
    int loops = c->t.fetches ? open_fetching_k(c, first_row, panel, &k) : open_tile_k(c, &k);
    if (c->t.unrolls) program_unroll(p);
    if (c->t.streams_b) fetch_next_b(c, k, first_row);
    multiply(c, sums, k, first_row, tile, times(g, panel, c->width));
    FOR(i, loops) program_close(p);

    FOR(i, rows * vectors) {
        Node *at = result_at(c, plus(g, result_row, i / vectors),
                             plus(g, column, (int64_t)(i % vectors) * p->lanes));
        Node *sum = program_declare(p, sums[i], true);
        program_put(p, SCRATCH, at, c->t.one_k_block ? sum : add(g, sum, fetch(c, at, adds)), NULL, false);
    }
}

void store_line(Contraction *c, Node *first, Node *loop, Node *row, Node *column) {
    Program *p = c->p;
    Graph *g = c->g;
    int depth = kernel_loops(c->kernel)->count;
    Node *result = scratch_element(p, c->sum->dtype, first, loop);
    Node *stores = replace(g, store_operands(g, c->kernel, depth), c->sum, result);
    stores = along(g, along(g, stores, &c->t.batch, c->batch), &c->t.m, row);
    stores = along(g, stores, &c->t.n, add(g, c->n_start, column));
    EACH_STRETCH(s, p, loop->src[0], (int)max64(vectors_abreast(p, stores, loop), min64(c->t.vectors, 2))) {
        Node *all = across_stretch(p, stores, loop, &s);
        program_compute_abreast(p, all);
        FOR(i, s.vectors) lower_stores(p, c->kernel, depth, all->src[i], s.count);
    }
}

static void store_rows(Contraction *c, Node *first_row, Node *result_row) {
    Graph *g = c->g;
    /* Saying that there is a row lets what the rows share be loaded once. */
    Node *some = FORMULA(g, "max(x, 1)", .x = piece_length(g, c->t.m.size, c->t.rows, first_row));
    Node *row = program_loop(c->p, is_multiple(g, c->t.m.size, c->t.rows) ? integer(g, c->t.rows) : some);
    Node *column = fresh_range(g, c->kernel, c->columns);
    store_line(c, result_at(c, add(g, result_row, row), integer(g, 0)), column, add(g, first_row, row),
               column);
    program_close(c->p);
}

/* Turns a vector's worth of columns at a time. The last square may take in rows that hold nothing. */
static void store_columns(Contraction *c, Node *first_row, Node *result_row, Node *rows) {
    Program *p = c->p;
    Graph *g = c->g;
    int64_t pitch = (int64_t)c->t.group * c->t.rows;
    Node *turned = integer(g, program_scratch(p, c->sum->dtype, pitch * p->lanes)), *square[MOST_LANES];
    Node *left = times(g, program_loop(p, pieces(g, c->columns, p->lanes)), p->lanes);
    Node *top = times(g, program_loop(p, pieces(g, rows, p->lanes)), p->lanes), *lane = program_lane(p);
    FOR(i, p->lanes)
        square[i] = program_fetch(p, SCRATCH, c->sum->dtype,
                                  result_at(c, plus(g, add(g, result_row, top), i), add(g, left, lane)));
    transpose_square(p, square);
    FOR(i, p->lanes)
        program_put(p, SCRATCH, plus(g, add(g, turned, add(g, top, lane)), i * pitch), square[i], NULL,
                    false);
    program_close(p);
    Node *column = program_loop(p, piece_length(g, c->columns, p->lanes, left));
    Node *row = fresh_range(g, c->kernel, simplify(g, rows));
    store_line(c, add(g, turned, times(g, column, pitch)), row, add(g, first_row, row), add(g, left, column));
    FOR(i, 2) program_close(p);
}

static void run_k_block(Contraction *c, Node *is_first, Node *is_last) {
    Program *p = c->p;
    Graph *g = c->g;
    const Tiling *t = &c->t;
    int64_t most = (int64_t)t->group * t->rows;
    Node *all = simplify(g, piece_length(g, t->m.size, t->m_block, c->m_start));
    Node *start = times(g, program_loop(p, pieces(g, all, most)), most),
         *rows = piece_length(g, all, most, start);
    Node *tiles = t->group > 1 ? pieces(g, rows, t->rows) : integer(g, 1);
    Node *first_row = add(g, c->m_start, start), *result_row = t->one_k_block ? integer(g, 0) : start;
    if (t->a_in_vectors) pack_a_group(c, first_row, tiles);

    Node *tile = program_loop(p, tiles), *offset = times(g, tile, t->rows), *row = add(g, first_row, offset);
    Node *kept_at = t->turns || !t->one_k_block ? add(g, result_row, offset) : result_row;
    if (t->packs_a && !t->a_in_vectors) pack_a_tile(c, row);
    sum_tile(c, row, kept_at, tile, program_loop(p, pieces(g, c->columns, c->width)),
             unary(g, OP_NOT, is_first));
    program_close(p);
    if (t->turns) program_close(p);
    program_if(p, is_last);
    if (t->turns)
        store_columns(c, first_row, result_row, rows);
    else
        store_rows(c, row, kept_at);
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
    /* Tasks cover the largest sizes. */
    program_if(c->p, FORMULA(g, "x < y && i < m && j < n", .x = c->batch, .y = t->batch.size, .i = c->m_start,
                             .m = t->m.size, .j = c->n_start, .n = t->n.size));
    return (t->b->loops | t->k->loops) & axis_mask(&t->batch) ? block : mod(g, block, n_blocks);
}

void lower_contraction(Program *p, Node *kernel, Node *sum) {
    Graph *g = p->g;
    Tiling t = tiling_choose(p, kernel, sum);
    Contraction c = {
        .p = p, .g = g, .t = t, .kernel = kernel, .sum = sum, .width = (int64_t)t.vectors * p->lanes};
    c.packed_b = program_scratch(p, sum->dtype, t.packs_b ? t.k_block * t.n_block : 0);
    c.packed_a = program_scratch(p, sum->dtype, t.packs_a ? t.a_pitch * t.group : 0);
    c.offsets = program_scratch(p, INT64, t.tabulates_k ? t.k_block : 0);
    c.results = program_scratch(
        p, sum->dtype,
        round_up(t.one_k_block ? 1 : t.m_block, (int64_t)t.rows * (t.turns ? t.group : 1)) * t.n_block);
    tiling_describe(p, &t);

    Node *packed = program_declare(p, integer(g, -1), false), *block = open_task(&c), *is_first, *is_last;
    open_k_blocks(&c, &is_first, &is_last);
    if (t.packs_b || t.tabulates_k) {
        program_if(p, t.one_k_block ? binary(g, OP_NE, program_declare(p, packed, false), block)
                                    : boolean(g, true));
        if (t.packs_b) pack_b(&c);
        if (t.tabulates_k) tabulate_k(&c);
        program_assign(p, packed, block);
        program_close(p);
    }
    run_k_block(&c, is_first, is_last);
}
