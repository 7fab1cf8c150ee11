/* Multiplies a contraction's staged blocks on NVIDIA's tensor cores, with the PTX instruction `mma.sync`.
 *
 * The 32 threads of a warp work as one. Count k in 32-bit words, of two halves or one TF32, and call a thread
 * 4g + t. A fragment is 16 elements of m or n by 8 words of k. Of a's, that thread holds (g, t), (g + 8, t),
 * (g, t + 4) and (g + 8, t + 4), and of b's the same with the middle two swapped. An OP_MMA takes a's and
 * half of b's, and adds to 16 x 8 sums, of which the thread holds (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g +
 * 8, 2t + 1). */
#include "codegen/gpu_contraction.h"

#include <math.h>

enum { WARP = 32, TILE_ROWS = 16, TILE_COLUMNS = 8, MOST_ROWS = 4, MOST_VECTORS = 8, MOST_WARPS = 8 };
enum { FRAGMENT_BYTES = 32, ROW_BYTES = 16 }; /* of k; and of what each thread points OP_FRAGMENT at */

static int elements(const Lowering *l, int bytes) { return bytes / dtypes[l->cores].bytes; }

/* Choosing */

/* The same number in the half dtype, or NULL if it might not be one. */
static Node *narrowed(Graph *g, Node *x, DType half) {
    if (x->op == OP_CAST && x->src[0]->dtype == half) return x->src[0];
    if (is_const(x)) return cast(g, FLOAT32, cast(g, half, x)) == x ? cast(g, half, x) : NULL;
    if (x->op != OP_WHERE) return NULL;
    Node *yes = narrowed(g, x->src[1], half), *no = yes ? narrowed(g, x->src[2], half) : NULL;
    return no ? apply(g, OP_WHERE, x->src[0], yes, no) : NULL;
}

static bool narrow_operands(Lowering *l, DType half) {
    Node *a = narrowed(l->g, l->t.a, half), *b = narrowed(l->g, l->t.b, half);
    if (!a || !b) return false;
    l->t.a = a;
    l->t.b = b;
    return true;
}

/* Sets the blocks, and estimates the cycles that the busiest unit takes for each fragment's worth of k. */
static double estimate(Lowering *l, int m_warps, int n_warps) {
    Tiling *t = &l->t;
    int warps = m_warps * n_warps;
    l->m_threads = m_warps * WARP;
    l->n_threads = n_warps;
    t->m_block = (int64_t)m_warps * t->rows * TILE_ROWS;
    t->n_block = (int64_t)n_warps * t->vectors * TILE_COLUMNS;
    t->k_block = elements(l, FRAGMENT_BYTES) * (l->k.size->max > elements(l, FRAGMENT_BYTES) ? 2 : 1);
    int64_t sides = t->m_block + t->n_block;
    double loads = (double)t->m_block / l->a.width + (double)t->n_block / l->b.width;
    if (t->rows * t->vectors > MOST_SUMS || warps * WARP > l->p->target->group_threads ||
        sides * (2 * FRAGMENT_BYTES + ROW_BYTES) + 1024 > l->p->target->local_bytes)
        return INFINITY;

    double groups = (double)t->batch.size->max * (double)ceil_div(t->m.size->max, t->m_block) *
                    (double)ceil_div(t->n.size->max, t->n_block);
    /* The rates are an A100's, whose second-level cache gives each unit about 32 bytes a cycle. */
    double multiplying = 2.0 * t->rows * t->vectors, fetching = 4 * t->rows + 2 * t->vectors,
           staging = ((double)sides + 3 * loads * elements(l, FRAGMENT_BYTES) / WARP) / warps;
    /* A unit needs several warps to hide their waits. */
    return fmax(ceil(groups / l->p->target->units) * warps, MOST_WARPS) *
           (multiplying + fetching + staging + 4);
}

static double take_option(Lowering *l, Option option) {
    l->t.rows = option.knobs[0];
    l->t.vectors = option.knobs[1];
    return estimate(l, option.knobs[3], option.knobs[2] / option.knobs[3]);
}

static void choose_tiles(Lowering *l) {
    Options options = {0};
    for (int rows = 1; rows <= MOST_ROWS; rows *= 2)
        for (int vectors = 2; vectors <= MOST_VECTORS; vectors *= 2)
            for (int warps = 1; warps <= MOST_WARPS; warps *= 2)
                for (int m_warps = 1; m_warps <= warps; m_warps *= 2) {
                    Option option = {.knobs = {rows, vectors, warps, m_warps}};
                    option.cost = take_option(l, option);
                    if (!isinf(option.cost)) PUSH(l->g->arena, options, option);
                }
    if (!options.count) fail(l->g->ctx, "the device has too little local memory for a contraction");
    take_option(l, choose_option(l->p, (const char *[]){"rows", "vectors", "warps", "m_warps"}, options));
    int64_t depth = elements(l, FRAGMENT_BYTES);
    l->t.k_block = choose_scaled(l->p, "k_block", l->t.k_block, depth,
                                 min64(4 * depth, round_up(l->k.size->max, depth)));
}

bool cores_choose(Lowering *l) {
    Tiling wide = l->t;
    l->cores = !l->p->target->has_tensor_cores || l->sum->dtype != FLOAT32 ? VOID
               : narrow_operands(l, FLOAT16)                               ? FLOAT16
               : narrow_operands(l, BFLOAT16)                              ? BFLOAT16
               : l->kernel->arg.id                                         ? FLOAT32
                                                                           : VOID;
    if (l->cores != VOID && choose_whether(l->p, "tensor_cores", true)) {
        choose_tiles(l);
        return true;
    }
    l->cores = VOID;
    l->t = wide;
    return false;
}

/* Staging */

/* A block lies as its operand does, so that vectors can be stored whole. The padding keeps rows aligned, and
 * puts all that a warp reads at once in different banks. */
int64_t cores_lay_out(const Lowering *l, Staged *s) {
    s->i_pitch = s->along_k ? l->t.k_block + elements(l, ROW_BYTES) : 1;
    s->k_pitch = s->along_k ? 1 : s->length + 8;
    return s->along_k ? s->length * s->i_pitch : l->t.k_block * s->k_pitch;
}

/* TF32 has ten bits of fraction. The cores would drop the rest, which makes every product too small. */
Node *cores_round(const Lowering *l, Node *value) {
    if (l->cores != FLOAT32) return value;
    return FORMULA(l->g, "where(x != x, nan, as_float32((as_uint32(x) + 0x1000) & 0xFFFFE000))", .x = value);
}

/* Multiplying */

static Node *digit(const Lowering *l, int unit, int base) {
    return mod(l->g, idiv(l->g, l->thread, integer(l->g, unit)), integer(l->g, base));
}

static Node *warp_row(const Lowering *l) {
    return times(l->g, digit(l, WARP * l->n_threads, l->m_threads / WARP), l->t.rows * TILE_ROWS);
}

static Node *warp_column(const Lowering *l) {
    return times(l->g, digit(l, WARP, l->n_threads), l->t.vectors * TILE_COLUMNS);
}

/* The bit of a word's number in its fragment that adds 8 to i. The other adds 4 words to k. */
static int i_bit_of(const Lowering *l, const Staged *s) { return s == &l->a ? 1 : 2; }

/* OP_FRAGMENT can transpose only halves. */
static Node *fragment_by_words(const Lowering *l, const Staged *s, Node *k, Node *i) {
    Graph *g = l->g;
    Node *words[5] = {[4] = program_lane(l->p)};
    k = add(g, k, digit(l, 1, 4));
    i = add(g, i, digit(l, 4, 8));
    int i_bit = i_bit_of(l, s);
    FOR(w, 4)
        words[w] =
            program_fetch(l->p, SCRATCH, FLOAT32,
                          staged_index(g, s, plus(g, k, w & ~i_bit ? 4 : 0), plus(g, i, w & i_bit ? 8 : 0)));
    return convert(g, OP_BITCAST, UINT32,
                   MAKE(g, .op = OP_STACK, .dtype = FLOAT32, .src = words, .count = 5));
}

/* Each eight threads point at the rows of one quarter of the fragment. */
static Node *fragment(const Lowering *l, const Staged *s, Node *k, Node *i) {
    Graph *g = l->g;
    if (!s->along_k && l->cores == FLOAT32) return fragment_by_words(l, s, k, i);
    i = add(g, i, times(g, digit(l, 8 * i_bit_of(l, s), 2), 8));
    k = add(g, k, times(g, digit(l, 16 / i_bit_of(l, s), 2), elements(l, ROW_BYTES)));
    Node *row =
        add(g, staged_index(g, s, k, i), times(g, digit(l, 1, 8), s->along_k ? s->i_pitch : s->k_pitch));
    return program_declare(l->p,
                           MAKE(g, .op = OP_FRAGMENT, .dtype = UINT32,
                                .arg = {.id = l->cores, .min = !s->along_k},
                                SOURCES(row, program_lane(l->p))),
                           true);
}

void cores_multiply(Lowering *l) {
    Program *p = l->p;
    Graph *g = l->g;
    int depth = elements(l, FRAGMENT_BYTES);
    Node *k = times(g, program_unrolled_loop(p, l->t.k_block / depth), depth), *b[MOST_VECTORS / 2] = {0};
    FOR(pair, l->t.vectors / 2)
        b[pair] = fragment(l, &l->b, k, plus(g, warp_column(l), 2 * pair * TILE_COLUMNS));
    FOR(row, l->t.rows) {
        Node *a = fragment(l, &l->a, k, plus(g, warp_row(l), row * TILE_ROWS));
        FOR(v, l->t.vectors) {
            Node *sum = l->sums[row * l->t.vectors + v];
            program_assign(p, sum,
                           MAKE(g, .op = OP_MMA, .dtype = FLOAT32, .arg = {.id = l->cores, .min = v % 2},
                                SOURCES(a, b[v / 2], program_declare(p, sum, true))));
        }
    }
    program_close(p);
}

/* The results */

void cores_finish(Lowering *l) {
    FOR(i, l->t.rows * l->t.vectors) {
        Node *sum = program_declare(l->p, l->sums[i], true);
        program_assign(l->p, l->sums[i], MAKE(l->g, .op = OP_MMA_ROW, .dtype = FLOAT32, SOURCES(sum)));
    }
}

Node *cores_row(const Lowering *l, Node *row) {
    return FORMULA(l->g, "w + r * 16 + o * 8 + q", .w = warp_row(l), .r = row, .o = digit(l, 1, 2),
                   .q = digit(l, 4, 8));
}

Node *cores_column(const Lowering *l, int vector) {
    return add(l->g, plus(l->g, warp_column(l), vector * TILE_COLUMNS), times(l->g, digit(l, 2, 2), 4));
}
