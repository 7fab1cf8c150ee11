/* Chooses a contraction's register tile and cache blocks from its sizes and the target. */
#include "codegen/tiling.h"

#include "rewrite/linear.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

enum {
    MOST_ROWS = 8, /* each takes a register for its address */
    MOST_VECTORS = 4,
    FEWEST_SUMS = 9,        /* that keep two units busy, at four cycles each and with some slack */
    LONGEST_K_BLOCK = 1024, /* where that is all of k; it also bounds a sum's rounding error */
    USUAL_K_BLOCK = 256,
    WIDEST_N_BLOCK = 512,
    ROWS_PER_PACKING = 256, /* to share the cost of packing a block of b */
    PANELS_PER_PACKING = 8, /* likewise, a tile of a */
    USUAL_THREADS = 8,
};

static Node *index_in(Graph *g, Node *operand) {
    Node *load = widest_load(g, operand, UINT64_MAX);
    return load ? load->src[0] : integer(g, 0);
}

/* What reads the sum may have taken its columns in another order, or from the middle of a panel. */
static bool follows_panels(Graph *g, Node *kernel, const Tiling *t) {
    if (!reads_panels(t->b) || !is_integer(t->b->src[1], 1)) return false;
    Node *panel = fresh_range(g, kernel, pieces(g, t->n.size, PANEL));
    Node *column = fresh_range(g, tuple(g, 2, (Node *[]){kernel, panel}), integer(g, PANEL));
    Node *index = along(g, t->b->src[0], &t->n, add(g, times(g, panel, PANEL), column));
    return has_stride(g, index, column, 1) && is_multiple(g, sub(g, index, column), PANEL);
}

Tiling tiling_orient(Graph *g, Node *kernel, Node *sum, int side) {
    Tiling t = {.a = sum->src[0]->src[side], .b = sum->src[0]->src[!side], .k = sum->src[1]};
    Node *out = kernel->src[0]->src[0];
    uint64_t free = sum->loops & ~t.k->loops, m = free & ~t.b->loops, n = free & ~t.a->loops;
    t.batch = axis_of(g, kernel, sum->loops & ~m & ~n, out);
    t.m = axis_of(g, kernel, m, index_in(g, t.a));
    t.n = axis_of(g, kernel, n, out);
    t.b_in_panels = follows_panels(g, kernel, &t);
    return t;
}

static int most_rows(const Program *p, int vectors) {
    return (int)min64(MOST_ROWS, (p->target->vector_registers - 2) / vectors - 1);
}

/* Returns the cycles for one step of k over all of m and n, with two loads and two multiply-adds to a cycle.
 */
static double best_tile(const Program *p, Tiling *t, int least_vectors, int most_vectors) {
    double least = INFINITY;
    for (int vectors = least_vectors; vectors <= most_vectors; vectors++)
        for (int rows = 1; rows <= most_rows(p, vectors); rows++) {
            double tiles = (double)ceil_div(t->m.size->max, rows) *
                           (double)ceil_div(t->n.size->max, (int64_t)vectors * p->lanes);
            double cycles = tiles * (fmax(rows * vectors, FEWEST_SUMS) / 2 + 0.1 * (rows + 2 * vectors));
            if (cycles >= least) continue;
            least = cycles;
            t->rows = rows;
            t->vectors = vectors;
        }
    return least;
}

static bool is_in_vectors(Program *p, const Tiling *t, Node *index) {
    Node *last = LAST(t->n.loops);
    bool whole_vectors = t->n.loops.count == 1 || trips(last) % p->lanes == 0;
    return whole_vectors && has_stride(p->g, index, last, 1);
}

/* The cycles that each element takes to load or store at `index`, along n. */
static double access_cost(Program *p, const Tiling *t, Node *index) {
    return is_in_vectors(p, t, index) ? 2.0 / p->lanes : 1.5;
}

/* Likewise to pack b, which is turned in squares if it runs along k. */
static double packing_cost(Program *p, const Tiling *t) {
    if (t->b_in_panels) return 0;
    Node *index = index_in(p->g, t->b), *k = t->k->src[t->k->count - 1];
    bool in_squares = average_stride(p->g, index, k) == 1 && trips(k) >= p->lanes;
    return fmin(access_cost(p, t, index), in_squares ? 4.0 / p->lanes : INFINITY);
}

static bool is_plain_load(const Node *operand) {
    return operand->op == OP_LOAD && is_integer(operand->src[1], 1);
}

/* Stores that run along m, and not along n, are made from results that have been turned. Then m is only its
 * loops that run through the output without a break, and the others join the batch. */
static void consider_turning(Program *p, Tiling *t, Node *kernel) {
    enum { SHORTEST_RUN = 128 };
    Node *out = kernel->src[0]->src[0];
    int64_t run = 1;
    int outer = t->m.loops.count;
    if (p->target->group_threads || is_in_vectors(p, t, out) || t->n.size->max < p->lanes) return;
    for (; outer && is_const(t->m.loops.at[outer - 1]->src[0]); run *= trips(t->m.loops.at[--outer]))
        if (!has_stride(p->g, out, t->m.loops.at[outer - 1], run)) break;
    t->turns = run >= (outer ? SHORTEST_RUN : p->lanes);
    if (!t->turns) return;
    Nodes batch = {0};
    EACH(loop, t->batch.loops) PUSH(p->g->arena, batch, *loop);
    FOR(i, outer) PUSH(p->g->arena, batch, t->m.loops.at[i]);
    t->batch = axis_over(p->g, batch.count, batch.at);
    t->m = axis_over(p->g, t->m.loops.count - outer, t->m.loops.at + outer);
}

/* The cycles for all of it. */
static double total_cost(Program *p, Tiling *t, Node *kernel) {
    double m = (double)t->m.size->max, n = (double)t->n.size->max, k = nest_volume(t->k);
    double packing = k * n * packing_cost(p, t) + (is_plain_load(t->a) ? 0 : 2 * k * m);
    double storing = t->turns ? 6.0 / p->lanes : access_cost(p, t, kernel->src[0]->src[0]);
    return (double)t->batch.size->max *
           (k * best_tile(p, t, 1, MOST_VECTORS) + packing + m * n * kernel->count * storing);
}

/* Where one tile takes all the rows, packing b would cost as much as multiplying it. Whole panels need none.
 */
static int usual_vectors(Program *p, const Tiling *t) {
    if (t->m.size->max > t->rows || !is_const(t->n.size) || !is_in_vectors(p, t, index_in(p->g, t->b)))
        return t->vectors;
    for (int vectors = t->vectors; vectors > 1; vectors--)
        if (t->n.size->max % ((int64_t)vectors * p->lanes) == 0) return vectors;
    return t->vectors;
}

static void choose_tile(Program *p, Tiling *t) {
    int vectors = choose_between(p, "vectors", usual_vectors(p, t), 1, MOST_VECTORS);
    best_tile(p, t, vectors, vectors);
    int most = most_rows(p, t->vectors);
    t->rows = choose_between(p, "rows", t->rows, (most + 1) / 2, (int)min64(most, t->m.size->max));
}

/* The least multiple of `unit` that covers `size` in no more pieces than blocks of `most` would. */
static int64_t even_block(int64_t size, int64_t most, int64_t unit) {
    return round_up(ceil_div(size, ceil_div(size, max64(most / unit, 1) * unit)), unit);
}

static void choose_k_block(Tiling *t, int64_t most) {
    int64_t inner = 1;
    for (t->k_cut = t->k->count - 1; t->k_cut && inner * trips(t->k->src[t->k_cut]) <= most; t->k_cut--)
        inner *= trips(t->k->src[t->k_cut]);
    t->k_piece = even_block(trips(t->k->src[t->k_cut]), most / inner, 1);
    t->k_block = t->k_piece * inner;
    t->one_k_block = (double)t->k_block == nest_volume(t->k);
}

/* With few rows, a network's weights take as long to come from memory as to multiply. */
static bool should_stream_b(Program *p, const Tiling *t, int bytes) {
    enum { FEW_ROWS = 256, SMALLEST = 128 << 10 };
    if (!t->b_in_panels || t->n.size->max <= (int64_t)t->vectors * p->lanes) return false;
    double size = nest_volume(t->k) * (double)t->n.size->max * bytes;
    return choose_whether(p, "streams_b", t->m.size->min <= FEW_ROWS && size >= SMALLEST);
}

/* A packed block of b fills at most half of the second-level cache. With all of k in one block, it is packed
 * once for a run of tasks and the results never leave the first level. */
static void choose_blocks(Program *p, Tiling *t, int bytes) {
    int64_t m = t->m.size->max, n = t->n.size->max, width = (int64_t)t->vectors * p->lanes;
    int64_t room = p->target->l2_bytes / 2 / bytes, longest = min64(room / 2 / width, LONGEST_K_BLOCK);
    int64_t usual =
        nest_volume(t->k) <= (double)longest || t->streams_b ? longest : min64(longest, USUAL_K_BLOCK);
    choose_k_block(t, choose_scaled(p, "k_block", usual, 1, LONGEST_K_BLOCK));
    int64_t widest = t->streams_b ? width : min64(room / t->k_block, WIDEST_N_BLOCK);
    t->n_block =
        even_block(n, choose_scaled(p, "n_block", min64(widest, round_up(n, width)), 1, INT_MAX), width);
    t->m_block = t->one_k_block ? round_up(m, t->rows)
                                : even_block(m, max64(room / t->n_block, ROWS_PER_PACKING), t->rows);
}

static double work_of(const Tiling *t) {
    return (double)t->batch.size->max * (double)t->m.size->max * (double)t->n.size->max * nest_volume(t->k);
}

/* Halving n reads a twice. Halving m packs b twice, or with one block of k, at most once for each thread. */
static void share_out(Program *p, Tiling *t) {
    int64_t m = t->m.size->max, n = t->n.size->max, width = (int64_t)t->vectors * p->lanes;
    int64_t threads = p->target->threads ? p->target->threads : USUAL_THREADS;
    int64_t worth = tasks_for(p, work_of(t) / 4);
    bool rows_are_free = !t->packs_b || (t->one_k_block && m >= ROWS_PER_PACKING * threads);
    int64_t wanted = min64(worth, threads == 1 ? 1 : threads * (rows_are_free ? 16 : 4));
    wanted = choose_scaled(p, "tasks", wanted, 1, INT_MAX);
    while (t->batch.size->max * ceil_div(m, t->m_block) * ceil_div(n, t->n_block) < wanted) {
        bool can_halve_m = t->m_block > (t->one_k_block ? t->rows : ROWS_PER_PACKING / 4);
        bool prefers_m = rows_are_free || t->m_block >= 2 * t->n_block || t->n_block <= 4 * width;
        if (can_halve_m && (prefers_m || t->n_block == width))
            t->m_block = round_up(ceil_div(t->m_block, 2), t->rows);
        else if (t->n_block > width)
            t->n_block = round_up(t->n_block / 2, width);
        else
            break;
    }
}

static double bytes_per_k(Program *p, const Tiling *t, const Node *load) {
    return average_stride(p->g, load->src[0], t->k->src[t->k->count - 1]) * dtypes[load->dtype].bytes;
}

/* `a` is read where it lies, unless that would redo its arithmetic or make it fight over a few cache sets.
 * Where its rows are neighbours, enough tiles are packed at once to use whole cache lines. */
static void choose_packing_of_a(Program *p, Tiling *t) {
    int64_t panels = t->n_block / ((int64_t)t->vectors * p->lanes);
    bool by_vectors = t->m.loops.count == 1 && has_stride(p->g, index_in(p->g, t->a), t->m.loops.at[0], 1);
    bool usual = !is_plain_load(t->a) || (panels >= PANELS_PER_PACKING / (by_vectors ? 4 : 1) &&
                                          bytes_per_k(p, t, t->a) >= FAR_STRIDE);
    t->packs_a = choose_whether(p, "packs_a", usual);
    t->a_in_vectors = t->packs_a && by_vectors;
    t->group = t->a_in_vectors || t->turns ? p->lanes : 1;
    t->a_pitch = t->k_block * t->rows + (t->a_in_vectors ? p->lanes : 0);
}

/* A narrow b is as good as packed, and a wider one is not worth packing for a few rows. */
static bool should_pack_b(Program *p, const Tiling *t) {
    enum { FEW_ROWS = 64 };
    bool whole_panels = is_const(t->n.size) && t->n.size->max % ((int64_t)t->vectors * p->lanes) == 0;
    /* Where one tile takes all the rows, each element is widened once either way. */
    const Node *b = t->b->op == OP_CAST && t->m.size->max <= t->rows ? t->b->src[0] : t->b;
    if (!is_plain_load(b) || !whole_panels || !is_in_vectors(p, t, b->src[0])) return true;
    double stride = bytes_per_k(p, t, b);
    bool lies_well = t->k->count == 1 && stride <= (t->m.size->max <= FEW_ROWS ? FAR_STRIDE : FAR_STRIDE / 4);
    return choose_whether(p, "packs_b", !lies_well);
}

/* Whether each position in a block of k is the next in b's panels. */
static bool panels_follow_k(Program *p, const Tiling *t) {
    int64_t expected = PANEL;
    for (int i = t->k->count - 1; i >= t->k_cut; expected *= trips(t->k->src[i--]))
        if (!has_stride(p->g, t->b->src[0], t->k->src[i], expected)) return false;
    return t->b_in_panels;
}

/* Short inner loops, as over a window's taps, would cost a tile more than its multiplies do. */
static bool should_tabulate_k(Program *p, const Tiling *t) {
    enum { SHORT_LOOP = 24 };
    int64_t stride;
    if (t->packs_a || !is_plain_load(t->a) || t->k_cut == t->k->count - 1) return false;
    if (!t->packs_b && !panels_follow_k(p, t)) return false;
    FOR(i, t->k->count) {
        Node *loop = t->k->src[i];
        if (!stride_along(p->g, t->a->src[0], loop, &stride) || (i > t->k_cut && !is_const(loop->src[0])))
            return false;
    }
    return choose_whether(p, "tabulates_k", trips(t->k->src[t->k->count - 1]) <= SHORT_LOOP);
}

/* It saves a few parts in a hundred, most where a core runs two threads, and takes longer to compile. */
static bool should_unroll(Program *p, const Tiling *t) {
    enum { LEAST_WORK = 1 << 24, SHORTEST_LOOP = 32 };
    int64_t length = t->tabulates_k ? t->k_block : min64(t->k_block, trips(t->k->src[t->k->count - 1]));
    return !p->target->group_threads &&
           choose_whether(p, "unrolled", work_of(t) >= LEAST_WORK && length >= SHORTEST_LOOP);
}

/* A longer sum hides the wait for its result's memory, once that is asked for. */
static bool should_stream_results(Program *p, const Tiling *t, const Node *kernel) {
    enum { SHORT_SUM = 32 };
    return !t->turns && t->n.loops.count && nest_volume(t->k) <= SHORT_SUM &&
           should_stream(p, kernel, LAST(t->n.loops));
}

static bool should_fetch(Program *p, const Tiling *t, int bytes) {
    if (p->target->group_threads || p->in_stage || p->streams || t->turns || !t->one_k_block) return false;
    return choose_whether(p, "fetches", work_of(t) / nest_volume(t->k) * bytes > (double)p->target->l2_bytes);
}

Tiling tiling_choose(Program *p, Node *kernel, Node *sum) {
    Tiling t = tiling_orient(p->g, kernel, sum, 0), other = tiling_orient(p->g, kernel, sum, 1);
    consider_turning(p, &t, kernel);
    consider_turning(p, &other, kernel);
    if (choose_whether(p, "swapped", total_cost(p, &other, kernel) < total_cost(p, &t, kernel))) t = other;
    choose_tile(p, &t);
    t.streams_b = should_stream_b(p, &t, dtypes[sum->dtype].bytes);
    choose_blocks(p, &t, dtypes[sum->dtype].bytes);
    t.packs_b = !t.b_in_panels && should_pack_b(p, &t);
    share_out(p, &t);
    choose_packing_of_a(p, &t);
    t.tabulates_k = should_tabulate_k(p, &t);
    t.unrolls = should_unroll(p, &t);
    p->streams = should_stream_results(p, &t, kernel);
    t.fetches = should_fetch(p, &t, dtypes[sum->dtype].bytes);
    return t;
}

void tiling_describe(Program *p, const Tiling *t) {
    text_add(&p->notes, "%" PRId64 " contractions of %" PRId64 " x %" PRId64 " x %.0f", t->batch.size->max,
             t->m.size->max, t->n.size->max, nest_volume(t->k));
    text_add(&p->notes, " in blocks of %" PRId64 " x %" PRId64 " x %" PRId64, t->m_block, t->n_block,
             t->k_block);
    text_add(&p->notes, " and tiles of %d x %d%s", t->rows, t->vectors * p->lanes,
             t->packs_a ? ", packing a" : "");
    if (t->packs_b) text_add(&p->notes, t->packs_a ? " and b" : ", packing b");
    if (t->b_in_panels) text_add(&p->notes, ", with b in panels");
    if (t->turns) text_add(&p->notes, ", turning the results");
}
