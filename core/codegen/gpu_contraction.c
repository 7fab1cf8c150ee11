/* Lowers a contraction for a GPU. Each group of threads does this for its block of the output:
 *
 *   for each block of k
 *     stage the blocks of a and b in scratch memory, evaluating whatever expressions they are
 *     each thread adds their product to its tile of registers, with tensor cores where those apply
 *   each thread evaluates the kernel's stores on its tile
 *
 * Rows and columns past the end repeat the last ones and are never stored; k is padded with zeros. */
#include "codegen/gpu_contraction.h"

#include <math.h>

enum { MOST_ROWS = 8, MOST_VECTORS = 2, LONGEST_K_BLOCK = 32 };

/* Choosing the tiles */

static int64_t pitch_for(const Program *p, int64_t length) {
    /* The padding spreads a column over the banks. */
    return round_up(length, p->lanes) + (p->target->lockstep > 1 ? p->lanes : 0);
}

/* Sets the blocks from the tile and the threads, and estimates the time in multiply-adds of one lane. */
static double estimate(Lowering *l) {
    const Target *target = l->p->target;
    Tiling *t = &l->t;
    int lanes = l->p->lanes, threads = l->m_threads * l->n_threads, bytes = dtypes[l->sum->dtype].bytes;
    bool in_step = target->lockstep > 1;
    t->m_block = (int64_t)t->rows * l->m_threads;
    t->n_block = (int64_t)t->vectors * lanes * l->n_threads;
    int64_t per_k = (pitch_for(l->p, t->m_block) + pitch_for(l->p, t->n_block)) * bytes;
    t->k_block =
        power_of_two(fmin(fmin(in_step ? 16 : LONGEST_K_BLOCK, 2.0 * (double)l->k.size->max - 1),
                          (double)(min64(target->local_bytes, target->l1_bytes) - 128) / (double)per_k));
    if (per_k + 128 > target->local_bytes ||
        ((t->rows + 1) * t->vectors * bytes / 4 + 2 > target->vector_registers))
        return INFINITY;

    double groups = (double)t->batch.size->max * (double)ceil_div(t->m.size->max, t->m_block) *
                    (double)ceil_div(t->n.size->max, t->n_block);
    double tile = t->rows * t->vectors * lanes,
           loads = t->rows * (in_step ? 1 : lanes / 2) + t->vectors * lanes;
    double staging = (in_step ? 8.0 : 20.0) * (double)(t->m_block + t->n_block) / threads,
           barriers = (in_step ? 40 : 4 * tile) / (double)t->k_block;
    /* A unit needs several sets of threads in step to hide their waits. */
    double resident = ceil(groups / target->units) * (double)round_up(threads, target->lockstep);
    return fmax(resident, in_step ? 8 * target->lockstep : 1) * (tile + loads + staging + barriers);
}

static double take_option(Lowering *l, Option option) {
    l->t.rows = option.knobs[0];
    l->t.vectors = option.knobs[1];
    l->m_threads = option.knobs[3];
    l->n_threads = option.knobs[2] / l->m_threads;
    return estimate(l);
}

static void choose_tiles(Lowering *l) {
    static const int row_counts[] = {1, 2, 4, 6, MOST_ROWS};
    Program *p = l->p;
    Options options = {0};
    FOR(i, COUNT(row_counts) * MOST_VECTORS)
        for (int m_threads = 1; m_threads <= p->target->group_threads; m_threads *= 2)
            for (int threads = m_threads; threads <= p->target->group_threads; threads *= 2) {
                Option option = {
                    .knobs = {row_counts[i / MOST_VECTORS], i % MOST_VECTORS + 1, threads, m_threads}};
                option.cost = take_option(l, option);
                if (!isinf(option.cost)) PUSH(l->g->arena, options, option);
            }
    if (!options.count) fail(l->g->ctx, "the device has too little local memory for a contraction");
    take_option(l, choose_option(p, (const char *[]){"rows", "vectors", "threads", "m_threads"}, options));
    l->t.k_block =
        choose_scaled(p, "k_block", l->t.k_block, 1, min64(LONGEST_K_BLOCK, 2 * l->k.size->max - 1));
}

/* Vectors run along n, so that should be how the output lies. */
static Tiling orient_for_stores(Program *p, Node *kernel, Node *sum) {
    Graph *g = p->g;
    Tiling t = tiling_orient(g, kernel, sum, 0), other = tiling_orient(g, kernel, sum, 1);
    Node *out = kernel->src[0]->src[0];
    bool is_closer = average_stride(g, out, LAST(other.n.loops)) < average_stride(g, out, LAST(t.n.loops));
    return choose_whether(p, "swapped", is_closer) ? other : t;
}

/* Staging */

static Node *in_batch(const Lowering *l, Node *root) { return along(l->g, root, &l->t.batch, l->batch); }

static double stride_in(Graph *g, Node *operand, const Axis *axis) {
    Node *load = widest_load(g, operand, UINT64_MAX);
    return load ? average_stride(g, load->src[0], LAST(axis->loops)) : INFINITY;
}

/* Position `offset` of a block, or the last that there is, for `width` elements at once. */
static Node *clamped(Program *p, Node *start, Node *offset, Node *size, int width) {
    Graph *g = p->g;
    Node *first = FORMULA(g, "min((s + o) // w, n // w - 1) * w", .s = start, .o = offset, .n = size,
                          .w = integer(g, width));
    return width > 1 ? add(g, first, program_lane(p)) : first;
}

/* Neighbouring threads take whichever of k and the other axis runs through the operand's memory. */
static Staged survey(const Lowering *l, Node *operand, const Axis *axis) {
    double k_stride = stride_in(l->g, operand, &l->k), i_stride = stride_in(l->g, operand, axis);
    Staged s = {.axis = axis, .along_k = k_stride < i_stride};
    Node *last_size = LAST((s.along_k ? &l->k : axis)->loops)->src[0];
    s.width = fmin(k_stride, i_stride) == 1 && is_multiple(l->g, last_size, l->p->lanes) ? l->p->lanes : 1;
    return s;
}

static void lay_out(Lowering *l, Staged *s, Node *operand, Node *block, int64_t length) {
    s->operand = operand;
    s->start = times(l->g, block, length);
    s->length = length;
    s->k_pitch = pitch_for(l->p, length);
    s->i_pitch = 1;
    if ((s->along_k ? l->t.k_block : length) % s->width) s->width = 1;
    int64_t room = l->cores != VOID ? cores_lay_out(l, s) : l->t.k_block * s->k_pitch;
    s->first = program_scratch(l->p, operand->dtype, room);
}

static int64_t loads_in(const Lowering *l, const Staged *s) { return l->t.k_block * s->length / s->width; }
static int64_t turns_for(const Lowering *l, const Staged *s) {
    return ceil_div(loads_in(l, s), l->p->threads);
}

/* The part of a block that this thread stages in one turn. */
typedef struct Piece {
    Node *k, *i;
    int k_width, i_width;
} Piece;

/* Opens a block for the threads that have a piece in this turn. */
static Piece open_piece(Lowering *l, const Staged *s, Node *turn) {
    Graph *g = l->g;
    Node *e = add(g, times(g, turn, l->p->threads), l->thread);
    Node *inner = integer(g, (s->along_k ? l->t.k_block : s->length) / s->width);
    program_if(l->p, less(g, e, integer(g, loads_in(l, s))));
    Node *minor = times(g, mod(g, e, inner), s->width), *major = idiv(g, e, inner);
    return s->along_k ? (Piece){minor, major, s->width, 1} : (Piece){major, minor, 1, s->width};
}

static Node *load_piece(Lowering *l, const Staged *s, Piece at, Node *k_start) {
    Node *value = along(l->g, s->operand, &l->k, clamped(l->p, k_start, at.k, l->k_size, at.k_width));
    return in_batch(l, along(l->g, value, s->axis, clamped(l->p, s->start, at.i, s->axis->size, at.i_width)));
}

static void put_piece(Lowering *l, const Staged *s, Piece at, Node *k_start, Node *value) {
    Graph *g = l->g;
    value = FORMULA(g, "where(s + k < n, x, 0)", .s = k_start, .k = at.k, .n = l->k_size, .x = value);
    if (at.k_width > 1) at.k = add(g, at.k, program_lane(l->p));
    if (at.i_width > 1) at.i = add(g, at.i, program_lane(l->p));
    Node *index = staged_index(g, s, at.k, at.i);
    program_put(l->p, SCRATCH, index, cores_round(l, value), NULL, false);
}

static void stage(Lowering *l, const Staged *s, Node *k_start) {
    Piece at = open_piece(l, s, program_unrolled_loop(l->p, turns_for(l, s)));
    put_piece(l, s, at, k_start, load_piece(l, s, at, k_start));
    FOR(i, 2) program_close(l->p);
}

/* Threads that run in step wait long for memory, so they load the next blocks into registers while they
 * multiply these. */
static bool loads_ahead(const Lowering *l) {
    int64_t a = turns_for(l, &l->a), b = turns_for(l, &l->b);
    int64_t bytes = (a * l->a.width + b * l->b.width) * dtypes[l->t.a->dtype].bytes;
    return l->p->target->lockstep > 1 && l->k_size->min > l->t.k_block && a + b <= MOST_AHEAD &&
           choose_whether(l->p, "loads_ahead", bytes <= 2 * l->p->target->vector_registers * 4);
}

static void load_ahead_of(Lowering *l, Staged *s, Node *k_start) {
    FOR(turn, turns_for(l, s)) {
        if (!s->ahead[turn])
            s->ahead[turn] = program_declare(l->p, const_like(l->g, s->operand, 0), s->width > 1);
        program_assign(l->p, s->ahead[turn],
                       load_piece(l, s, open_piece(l, s, integer(l->g, turn)), k_start));
        program_close(l->p);
    }
}

static void stage_loaded(Lowering *l, const Staged *s, Node *k_start) {
    FOR(turn, turns_for(l, s)) {
        Piece at = open_piece(l, s, integer(l->g, turn));
        put_piece(l, s, at, k_start, program_declare(l->p, s->ahead[turn], s->width > 1));
        program_close(l->p);
    }
}

/* The register tile. A thread's rows are neighbours; its vectors are not, so that those of a row of threads
 * are. */

static Node *first_row(const Lowering *l) {
    return times(l->g, idiv(l->g, l->thread, integer(l->g, l->n_threads)), l->t.rows);
}

static Node *first_column(const Lowering *l, int vector) {
    Node *place = mod(l->g, l->thread, integer(l->g, l->n_threads));
    return times(l->g, plus(l->g, place, (int64_t)vector * l->n_threads), l->p->lanes);
}

static Node *fetch(const Lowering *l, const Staged *s, Node *k, Node *i) {
    return program_fetch(l->p, SCRATCH, l->sum->dtype, staged_index(l->g, s, k, i));
}

static void multiply(Lowering *l) {
    Program *p = l->p;
    Graph *g = l->g;
    Node *k = program_unrolled_loop(p, l->t.k_block), *b[MOST_VECTORS];
    FOR(v, l->t.vectors) b[v] = fetch(l, &l->b, k, add(g, first_column(l, v), program_lane(p)));
    FOR(row, l->t.rows) {
        Node *a = fetch(l, &l->a, k, plus(g, first_row(l), row));
        FOR(v, l->t.vectors) {
            Node *sum = l->sums[row * l->t.vectors + v];
            program_assign(p, sum, apply(g, OP_FMA, a, b[v], program_declare(p, sum, true)));
        }
    }
    program_close(p);
}

static void store_vector(Lowering *l, Node *row, Node *first, Node *result) {
    Program *p = l->p;
    Graph *g = l->g;
    int depth = kernel_loops(l->kernel)->count;
    Node *size = l->t.n.size, *column = fresh_range(g, l->kernel, size);
    Stretch s = {.first = first};
    if (!is_multiple(g, size, p->lanes)) s.count = simplify(g, piece_length(g, size, p->lanes, first));
    program_if(p, binary(g, OP_AND, less(g, row, l->t.m.size), less(g, first, size)));
    Node *stores = in_batch(l, replace(g, store_operands(g, l->kernel, depth), l->sum, result));
    stores = along(g, along(g, stores, &l->t.m, row), &l->t.n, column);
    lower_stores(p, l->kernel, depth, in_stretch(p, stores, column, &s, 0), s.count);
    program_close(p);
}

/* Registers cannot be indexed, so the rows move up by one after each trip, and the stores are written out
 * once. */
static void store_tile(Lowering *l) {
    Program *p = l->p;
    Graph *g = l->g;
    int vectors = l->t.vectors;
    Node *trip = program_loop(p, integer(g, l->t.rows));
    Node *row = add(g, l->a.start, l->cores != VOID ? cores_row(l, trip) : add(g, first_row(l), trip));
    FOR(v, vectors) {
        Node *column = add(g, l->b.start, l->cores != VOID ? cores_column(l, v) : first_column(l, v));
        store_vector(l, row, column, program_declare(p, l->sums[v], true));
    }
    FOR(i, (l->t.rows - 1) * vectors)
        program_assign(p, l->sums[i], program_declare(p, l->sums[i + vectors], true));
    program_close(p);
}

static void open_task(Lowering *l) {
    Graph *g = l->g;
    const Tiling *t = &l->t;
    Node *m_blocks = pieces(g, t->m.size, t->m_block), *n_blocks = pieces(g, t->n.size, t->n_block);
    Node *task = program_groups(l->p, mul(g, t->batch.size, mul(g, m_blocks, n_blocks))),
         *rest = idiv(g, task, n_blocks);
    l->thread = program_threads(l->p, l->m_threads * l->n_threads);
    lay_out(l, &l->a, t->a, mod(g, rest, m_blocks), t->m_block);
    lay_out(l, &l->b, t->b, mod(g, task, n_blocks), t->n_block);
    l->batch = idiv(g, rest, m_blocks);
    l->k_size = in_batch(l, l->k.size);
}

static void sum_blocks(Lowering *l) {
    Program *p = l->p;
    Graph *g = l->g;
    Staged *both[] = {&l->a, &l->b};
    bool ahead = loads_ahead(l);
    FOR(i, ahead ? 2 : 0) load_ahead_of(l, both[i], integer(g, 0));
    Node *blocks = pieces(g, l->k_size, l->t.k_block), *block = program_loop(p, blocks);
    FOR(i, 2) (ahead ? stage_loaded : stage)(l, both[i], times(g, block, l->t.k_block));
    /* Before the barrier, or the compiler would put these off to save registers. */
    Node *next = FORMULA(g, "min(x + 1, n - 1)", .x = block, .n = blocks);
    FOR(i, ahead ? 2 : 0) load_ahead_of(l, both[i], times(g, next, l->t.k_block));
    program_barrier(p);
    (l->cores != VOID ? cores_multiply : multiply)(l);
    program_barrier(p);
    program_close(p);
}

void gpu_lower_contraction(Program *p, Node *kernel, Node *sum) {
    Graph *g = p->g;
    Lowering l = {.p = p, .g = g, .t = orient_for_stores(p, kernel, sum), .kernel = kernel, .sum = sum};
    l.k = axis_over(g, l.t.k->count, l.t.k->src);
    l.a = survey(&l, l.t.a, &l.t.m);
    l.b = survey(&l, l.t.b, &l.t.n);
    if (!cores_choose(&l)) choose_tiles(&l);
    tiling_describe(p, &l.t);
    text_add(&p->notes, ", in groups of %d", l.m_threads * l.n_threads);
    if (l.cores != VOID) text_add(&p->notes, ", on tensor cores for %s", dtypes[l.cores].name);
    open_task(&l);
    FOR(i, l.t.rows * l.t.vectors) l.sums[i] = program_declare(p, const_like(g, sum, 0), true);
    sum_blocks(&l);
    if (l.cores != VOID) cores_finish(&l);
    store_tile(&l);
}
