/* Takes a product of quantized matrices apart. */
#include "codegen/dots.h"
#include "codegen/words.h"

enum {
    LONGEST_BLOCK = 256, /* so many codes of a column are unpacked without a loop */
    LARGEST_CODE = 127,  /* of which two products fit in 16 bits; a larger one is taken as two nibbles */
};

static bool is_widened(const Node *factor, DType from) {
    return factor->op == OP_CAST && factor->src[0]->dtype == from;
}

static bool find_factors(Dots *d, Node *kernel) {
    Nodes sums = walk_find(d->c.g->arena, kernel, OP_OVER);
    if (sums.count != 2 || walk_find(d->c.g->arena, sums.at[1], OP_OVER).count != 2) return false;
    d->dot = sums.at[0], d->c.sum = sums.at[1];
    Node *product = d->dot->src[0];
    if (d->c.sum->dtype != FLOAT32 || d->dot->dtype != INT32 || product->op != OP_MUL) return false;
    if (d->c.sum->arg.combine != OP_ADD || d->dot->arg.combine != OP_ADD) return false;
    int side = is_widened(product->src[0], INT8);
    if (!is_widened(product->src[side], UINT8) || !is_widened(product->src[!side], INT8)) return false;
    d->codes = product->src[side]->src[0], d->values = product->src[!side]->src[0];
    return d->values->op == OP_LOAD && is_integer(d->values->src[1], 1);
}

/* A group's values have to be whole words, with no gaps. */
static bool order_terms(Dots *d) {
    Graph *g = d->c.g;
    d->terms = axis_over(g, d->dot->src[1]->count, d->dot->src[1]->src);
    int64_t count = d->terms.size->max;
    if (!is_const(d->terms.size) || count > LONGEST_GROUP || count % WORD) return false;
    Node *index = d->values->src[0], *first = along(g, index, &d->terms, integer(g, 0));
    uint64_t seen = 0;
    FOR(term, count) {
        Node *offset = simplify(g, sub(g, along(g, index, &d->terms, integer(g, term)), first));
        if (!is_const(offset) || offset->max < 0 || offset->max >= count || seen >> offset->max & 1)
            return false;
        seen |= (uint64_t)1 << offset->max;
        d->term_at[offset->max] = term;
    }
    d->words = (int)count / WORD;
    return is_multiple(g, first, WORD);
}

static bool sort_loops(Dots *d) {
    Graph *g = d->c.g;
    Node *kernel = d->c.kernel, *nest = d->c.sum->src[1], *loops[MAX_LOOPS], *out = kernel->src[0]->src[0];
    uint64_t all = d->c.sum->loops, m = all & d->values->loops & ~d->codes->loops,
             n = all & d->codes->loops & ~d->values->loops;
    d->c.t = (Tiling){.batch = axis_of(g, kernel, all & ~m & ~n, out),
                      .m = axis_of(g, kernel, m, d->values->src[0]),
                      .n = axis_of(g, kernel, n, out)};
    double strides[MAX_LOOPS];
    FOR(i, nest->count) {
        if (!is_const(nest->src[i]->src[0])) return false;
        strides[i] = average_stride(g, d->values->src[0], loops[i] = nest->src[i]);
    }
    sort_falling(nest->count, loops, strides);
    int outer = nest->count;
    for (int64_t codes = d->terms.size->max; outer && codes * trips(loops[outer - 1]) <= LONGEST_BLOCK;)
        codes *= trips(loops[--outer]);
    d->blocks = axis_over(g, outer, loops);
    d->groups = axis_over(g, nest->count - outer, loops + outer);
    return is_const(d->c.t.n.size) && d->c.t.n.size->max >= d->c.p->lanes;
}

/* The largest parts of the sum that read nothing but what the columns have. */
static void find_scales(Dots *d) {
    Graph *g = d->c.g;
    uint64_t rows = axis_mask(&d->c.t.m), columns = axis_mask(&d->c.t.n);
    Map own = {0}, listed = {0};
    Nodes nodes = walk_all(g->arena, replace(g, d->c.sum->src[0], d->dot, cast(g, INT32, d->values)));
    EACH(at, nodes) {
        Node *node = *at;
        bool is_own = !(node->loops & rows) && (node->op != OP_LOAD || node->loops & columns);
        FOR(i, op_is(node->op, ELEMENTWISE) ? node->count : 0) is_own &= map_get(&own, node->src[i]) != NULL;
        if (is_own) map_put(g->arena, &own, node, node);
        FOR(i, is_own ? 0 : node->count) {
            Node *part = node->src[i];
            if (part->dtype != FLOAT32 || !(part->loops & columns) || !map_get(&own, part)) continue;
            if (!map_get(&listed, part)) PUSH(g->arena, d->scales, part);
            map_put(g->arena, &listed, part, part);
        }
    }
}

static Node *operands_of_group(const Dots *d, Node *const *words, int group) {
    Graph *g = d->c.g;
    Nodes operands = {0};
    FOR(plane, d->planes)
        FOR(i, d->words) {
            Node *nibbles =
                FORMULA(g, "x >> s & 0x0F0F0F0F", .x = words[i], .s = const_like(g, words[i], 4 * plane));
            PUSH(g->arena, operands, d->planes > 1 ? nibbles : words[i]);
        }
    EACH(scale, d->scales)
        PUSH(g->arena, operands,
             convert(g, OP_BITCAST, UINT32, along(g, *scale, &d->groups, integer(g, group))));
    return tuple(g, operands.count, operands.at);
}

static void find_operands(Dots *d) {
    Graph *g = d->c.g;
    int groups = (int)d->groups.size->max;
    Node **words = NEW(g->arena, Node *, groups * d->words), **operands = NEW(g->arena, Node *, groups);
    unsigned bits = 1;
    FOR(i, groups * d->words) {
        Node *codes = along(g, d->codes, &d->groups, integer(g, i / d->words)), *bytes[WORD];
        FOR(j, WORD) bytes[j] = along(g, codes, &d->terms, integer(g, d->term_at[i % d->words * WORD + j]));
        Word word = word_of(g, bytes);
        words[i] = word.value;
        bits |= word.bits;
    }
    bool is_whole = d->c.p->target->has_whole_dots;
    d->planes = bits > LARGEST_CODE && !is_whole ? 2 : 1;
    d->chain = is_whole ? d->words : INT16_MAX / (2 * -INT8_MIN * (d->planes > 1 ? 15 : (int)bits));
    FOR(group, groups) operands[group] = operands_of_group(d, words + (ptrdiff_t)group * d->words, group);
    d->operands = tuple(g, groups, operands);
}

bool dots_plan(Dots *d) {
    Node *kernel = d->c.kernel;
    if (!find_factors(d, kernel) || !can_tile(kernel, d->c.sum) || !order_terms(d) || !sort_loops(d))
        return false;
    find_scales(d);
    find_operands(d);
    return true;
}
