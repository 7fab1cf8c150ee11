/* Sums a product of quantized matrices, a tile of rows and a panel of columns at a time. */
#include "codegen/dots.h"
#include "codegen/words.h"

#include "rewrite/linear.h"

#include <inttypes.h>

enum { MOST_TILE = 16 };

/* What the open loops have fixed. */
typedef struct Tile {
    Node *first_column, *first_row;
    Node *group; /* among all of the sum's */
    Node *trips[MAX_LOOPS];
    Node *sums[MOST_TILE];
} Tile;

static Node *in_block(const Dots *d, const Tile *tile, Node *value) {
    value = substitute(d->c.g, value, d->blocks.loops.count, d->blocks.loops.at, tile->trips);
    return along(d->c.g, value, &d->c.t.batch, d->c.batch);
}

static Node *in_row(const Dots *d, const Tile *tile, Node *value, int row) {
    Graph *g = d->c.g;
    Node *at = clamped_row(&d->c, plus(g, tile->first_row, row));
    value = substitute(g, in_block(d, tile, value), d->groups.loops.count, d->groups.loops.at,
                       tile->trips + d->blocks.loops.count);
    return along(g, value, &d->c.t.m, at);
}

/* Opens a loop for each of the axis's, and counts them into the tile's group. */
static void open_axis(const Dots *d, Tile *tile, const Axis *axis, int first) {
    FOR(i, axis->loops.count) {
        Node *trip = tile->trips[first + i] = program_loop(d->c.p, axis->loops.at[i]->src[0]);
        tile->group = add(d->c.g, times(d->c.g, tile->group, trips(axis->loops.at[i])), trip);
    }
}

static void close_axis(const Dots *d, const Axis *axis) {
    FOR(i, axis->loops.count) program_close(d->c.p);
}

static int operand_count(const Dots *d) { return d->operands->src[0]->count; }

static Node *packed_at(const Dots *d, Node *group, int operand, int vector) {
    Graph *g = d->c.g;
    Node *place = plus(g, times(g, group, operand_count(d)), operand);
    return plus(g, add(g, times(g, place, d->c.width), program_lane(d->c.p)),
                d->c.packed_b + (int64_t)vector * d->c.p->lanes);
}

/* From `operands`, or if that is NULL from the panel. */
static Node *operand_at(const Dots *d, const Tile *tile, Node *operands, int operand, int vector) {
    if (operands) return operands->src[operand];
    return program_fetch(d->c.p, SCRATCH, UINT32,
                         simplify(d->c.g, packed_at(d, tile->group, operand, vector)));
}

static Node *word_of_values(const Dots *d, const Tile *tile, int row, int word) {
    Graph *g = d->c.g;
    Node *load = along(g, d->values, &d->terms, integer(g, d->term_at[(ptrdiff_t)word * WORD]));
    Node *index = simplify(g, idiv(g, load->src[0], integer(g, WORD)));
    return in_row(
        d, tile,
        MAKE(g, .op = OP_LOAD, .dtype = UINT32, .arg.id = load->arg.id, SOURCES(index, load->src[1])), row);
}

/* Adds the products of `count` words from `first` on into `dots`. */
static void add_chain(const Dots *d, const Tile *tile, Node *operands, int first, int count, Node **dots) {
    Graph *g = d->c.g;
    int vectors = d->c.t.vectors, across = vectors * d->planes;
    bool is_whole = d->c.p->target->has_whole_dots;
    Node *pairs[2 * MOST_TILE] = {0}, *codes[2 * MOST_TILE] = {0};
    for (int word = first; word < first + count; word++) {
        FOR(i, across) codes[i] = operand_at(d, tile, operands, i / vectors * d->words + word, i % vectors);
        FOR(i, d->c.t.rows * across) {
            Node *before = pairs[i] ? pairs[i] : constant(g, UINT32, (Number){0});
            pairs[i] = MAKE(g, .op = OP_DOT, .dtype = UINT32, .arg.id = is_whole,
                            SOURCES(before, codes[i % across], word_of_values(d, tile, i / across, word)));
            program_compute(d->c.p, pairs[i]);
        }
    }
    FOR(i, d->c.t.rows * across) {
        Node **dot = &dots[i / across * vectors + i % vectors];
        Node *total = is_whole ? convert(g, OP_BITCAST, INT32, pairs[i])
                               : MAKE(g, .op = OP_TOTAL, .dtype = INT32,
                                      .arg.id = i % across < vectors ? 1 : 16, SOURCES(pairs[i]));
        *dot = *dot ? add(g, *dot, total) : total;
    }
}

static Node *accumulated(Graph *g, Node *sum, Node *terms) {
    if (terms->op == OP_ADD) return accumulated(g, accumulated(g, sum, terms->src[0]), terms->src[1]);
    return terms->op == OP_MUL ? apply(g, OP_FMA, terms->src[0], terms->src[1], sum) : add(g, sum, terms);
}

static void add_group(const Dots *d, Tile *tile, Node *operands) {
    Program *p = d->c.p;
    Graph *g = p->g;
    int vectors = d->c.t.vectors, count = d->scales.count + 1;
    Node *dots[MOST_TILE] = {0}, **from = NEW(g->arena, Node *, count), **to = NEW(g->arena, Node *, count);
    for (int word = 0; word < d->words; word += d->chain)
        add_chain(d, tile, operands, word, (int)min64(d->chain, d->words - word), dots);
    FOR(v, vectors) {
        FOR(i, d->scales.count) {
            from[i + 1] = d->scales.at[i];
            to[i + 1] =
                convert(g, OP_BITCAST, FLOAT32, operand_at(d, tile, operands, d->planes * d->words + i, v));
        }
        Node *column = add(g, plus(g, tile->first_column, (int64_t)v * p->lanes), program_lane(p));
        FOR(row, d->c.t.rows) {
            Node *sum = tile->sums[row * vectors + v];
            from[0] = d->dot, to[0] = dots[row * vectors + v];
            Node *updated = accumulated(g, program_declare(p, sum, true), d->c.sum->src[0]);
            updated = in_row(d, tile, substitute(g, updated, count, from, to), row);
            program_assign(p, sum, along(g, updated, &d->c.t.n, column));
        }
    }
}

/* Asks for a share of a later panel with each block, since the short rows give the processor little to go by.
 */
static void fetch_later_panel(const Dots *d, const Tile *tile) {
    enum { MOST_LINES = 64 };
    Graph *g = d->c.g;
    Node *load = widest_load(g, d->codes, UINT64_MAX);
    int64_t row_bytes, size = d->c.p->lanes;
    if (!load || !stride_along(g, load->src[0], LAST(d->c.t.n.loops), &row_bytes) || load->dtype != UINT8)
        return;
    int64_t share = ceil_div(row_bytes * size, d->blocks.size->max);
    Node *zero = integer(g, 0), *index = along(g, along(g, load->src[0], &d->terms, zero), &d->groups, zero);
    index = along(g, along(g, index, &d->blocks, zero), &d->c.t.n, tile->first_column);
    index = add(g, in_block(d, tile, index), times(g, tile->group, share));
    if (share <= (int64_t)MOST_LINES * CACHE_LINE)
        fetch_ahead(d->c.p, load, index, max64(row_bytes, 1), share);
}

static Node *unpacked_block(const Dots *d, const Tile *tile) {
    fetch_later_panel(d, tile);
    return across_rows(d->c.p, in_block(d, tile, d->operands), &d->c.t.n, tile->first_column);
}

static void pack_panel(const Dots *d, Node *first_column) {
    Program *p = d->c.p;
    Graph *g = p->g;
    Node *vector = times(g, program_loop(p, integer(g, d->c.t.vectors)), p->lanes);
    Tile tile = {.first_column = add(g, first_column, vector), .group = integer(g, 0)};
    open_axis(d, &tile, &d->blocks, 0);
    Node *block = unpacked_block(d, &tile);
    FOR(group, block->count)
        FOR(i, operand_count(d)) {
            Node *at = packed_at(d, plus(g, times(g, tile.group, block->count), group), i, 0);
            program_put(p, SCRATCH, add(g, at, vector), block->src[group]->src[i], NULL, false);
        }
    close_axis(d, &d->blocks);
    program_close(p);
}

static void add_unpacked_groups(const Dots *d, Tile *tile) {
    Node *block = unpacked_block(d, tile);
    FOR(group, block->count) {
        FOR(i, d->groups.loops.count)
            tile->trips[d->blocks.loops.count + i] =
                along(d->c.g, d->groups.loops.at[i], &d->groups, integer(d->c.g, group));
        add_group(d, tile, block->src[group]);
    }
}

/* Leaves the sums in scratch memory. */
static void sum_tile(const Dots *d, Node *first_column, Node *first_row) {
    Program *p = d->c.p;
    Graph *g = p->g;
    Tile tile = {.first_column = first_column, .first_row = first_row, .group = integer(g, 0)};
    int count = d->c.t.rows * d->c.t.vectors;
    FOR(i, count) tile.sums[i] = program_declare(p, const_like(g, d->c.sum, 0), true);
    open_axis(d, &tile, &d->blocks, 0);
    if (d->c.t.packs_b) {
        open_axis(d, &tile, &d->groups, d->blocks.loops.count);
        add_group(d, &tile, NULL);
        close_axis(d, &d->groups);
    } else {
        add_unpacked_groups(d, &tile);
    }
    close_axis(d, &d->blocks);
    FOR(i, count)
        program_put(p, SCRATCH, plus(g, program_lane(p), d->c.results + (int64_t)i * p->lanes),
                    program_declare(p, tile.sums[i], true), NULL, false);
}

/* The last panel moves back to end with the last column, and stores only those that are new. */
static void run_panel(Dots *d) {
    Contraction *c = &d->c;
    Graph *g = c->g;
    Node *first = simplify(g, binary(g, OP_MIN, c->n_start, plus(g, c->t.n.size, -c->width)));
    if (c->t.n.size->max % c->width == 0) first = c->n_start;
    Node *old = simplify(g, sub(g, c->n_start, first));
    if (c->t.packs_b) pack_panel(d, first);
    Node *first_row = times(g, program_loop(c->p, pieces(g, c->t.m.size, c->t.rows)), c->t.rows);
    sum_tile(d, first, first_row);
    Node *row = program_loop(c->p, piece_length(g, c->t.m.size, c->t.rows, first_row));
    Node *column = fresh_range(g, c->kernel, simplify(g, sub(g, integer(g, c->width), old)));
    store_line(c, plus(g, add(g, times(g, row, c->width), old), c->results), column, add(g, first_row, row),
               column);
}

static void choose_tile(Dots *d) {
    Program *p = d->c.p;
    Tiling *t = &d->c.t;
    int most = p->target->vector_registers / 4;
    t->packs_b = t->m.size->max > 1;
    t->vectors = t->packs_b && d->planes == 1 && t->n.size->max >= 2 * (int64_t)p->lanes ? 2 : 1;
    t->rows = (int)min64(choose_between(p, "rows", most, 2, MOST_TILE / 2), t->m.size->max);
    d->c.width = (int64_t)t->vectors * p->lanes;
}

bool lower_dots(Program *p, Node *kernel) {
    Graph *g = p->g;
    Dots d = {.c = {.p = p, .g = g, .kernel = kernel}};
    Contraction *c = &d.c;
    if (!p->target->multiplies_bytes || p->lanes < WORD || !dots_plan(&d)) return false;
    choose_tile(&d);
    int64_t groups = d.blocks.size->max * d.groups.size->max, panels = ceil_div(c->t.n.size->max, c->width);
    c->packed_b = program_scratch(p, UINT32, c->t.packs_b ? groups * operand_count(&d) * c->width : 0);
    c->results = program_scratch(p, FLOAT32, c->t.rows * c->width);
    text_add(&p->notes, "dots of %d bytes in %d planes, in tiles of %d x %" PRId64, d.words * WORD, d.planes,
             c->t.rows, c->width);

    /* A code that comes from memory takes as long as several instructions. */
    double work = 4.0 * (double)c->t.m.size->max * (double)(c->t.n.size->max * groups * d.terms.size->max);
    int64_t share = ceil_div(panels, tasks_for(p, work)), tasks = ceil_div(panels, share);
    Node *task = program_tasks(p, c->t.batch.size->max * tasks);
    c->batch = idiv(g, task, integer(g, tasks));
    program_if(p, less(g, c->batch, c->t.batch.size));
    Node *first = times(g, mod(g, task, integer(g, tasks)), share);
    Node *panel = add(g, first, program_loop(p, piece_length(g, integer(g, panels), share, first)));
    c->n_start = times(g, panel, c->width);
    run_panel(&d);
    return true;
}
