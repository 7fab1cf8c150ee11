/* Chooses the order of an intermediate buffer's dims. A contraction puts the dim that it holds in vectors
 * innermost, which makes a convolution's result channels-last, and other kernels follow what they read. */
#include "rewrite/linear.h"
#include "schedule/access.h"
#include "schedule/stages.h"

#include <math.h>

/* The loop of each dim, where dims of size 1 have none. */
static uint64_t loops_of(const Place *place, int dim) { return place->index[dim]->loops; }

/* How often it reads each element, which is more than once under windows. Heads that share keys do not count.
 */
static double overlap_of(Graph *g, Node *operand) {
    Node *load = widest_load(g, operand, UINT64_MAX);
    if (!load) return 1;
    double reads = 1;
    Linear index = linear_of(g, load->src[0]);
    EACH(term, index.terms)
        reads *= term->node->loops ? (double)term->node->max - (double)term->node->min + 1 : 1;
    return fmax(1, reads / ((double)load->src[0]->max + 1));
}

static double volume_of(Graph *g, Node *operand) {
    Loops loops = loops_under(g, operand);
    return loops_volume(&loops, operand->loops);
}

/* The operand in vectors is packed. That would copy windows once for every tap, and a whole matrix once for
 * every block of a loop. One in panels is packed already. */
static bool resists_packing(Graph *g, const Node *tensor, Node *operand, Node *other) {
    if (reads_panels(operand) || reads_panels(other)) return reads_panels(other);
    return tensor->level ? volume_of(g, operand) > volume_of(g, other)
                         : overlap_of(g, operand) > overlap_of(g, other);
}

static void rank_contraction(Graph *g, const Node *tensor, const Place *place, Node *sum, double *keys) {
    Node *const *operands = sum->src[0]->src;
    FOR(side, 2) {
        if (!resists_packing(g, tensor, operands[side], operands[!side])) continue;
        FOR(dim, ndim(tensor))
            keys[dim] = !(loops_of(place, dim) & operands[!side]->loops & ~operands[side]->loops);
    }
    /* No tile runs along a dim that both operands have, as the runs of a long sum are. */
    int last = ndim(tensor) - 1;
    while (last >= 0 && !loops_of(place, last)) last--;
    if (last >= 0 && loops_of(place, last) & operands[0]->loops & operands[1]->loops) keys[last] = 2;
}

static void rank_like_source(Graph *g, const Node *tensor, const Place *place, Node *value, double *keys) {
    uint64_t all = 0;
    FOR(dim, ndim(tensor)) all |= loops_of(place, dim);
    Node *load = widest_load(g, value, all);
    if (!load || (all & ~load->src[0]->loops) || walk_find(g->arena, load, OP_LOAD).count > 1) return;
    FOR(dim, ndim(tensor))
        if (loops_of(place, dim)) keys[dim] = first_stride(g, load->src[0], place->index[dim]);
}

uint64_t layout_choose(Graph *g, const Output *output, Node *value) {
    const Node *tensor = output->tensor;
    const Place *place = &output->place;
    double keys[MAX_DIMS] = {0};
    Node *sum = find_contraction(g, value), *dims[MAX_DIMS];
    if (sum)
        rank_contraction(g, tensor, place, sum, keys);
    else
        rank_like_source(g, tensor, place, value, keys);
    if (output->inner != NONE) keys[output->inner] = -1;

    /* Dims of size 1 keep their places, so that a row-major buffer has one order only. */
    int count = 0;
    FOR(dim, ndim(tensor))
        if (loops_of(place, dim)) {
            keys[count] = keys[dim];
            dims[count++] = integer(g, dim);
        }
    sort_falling(count, dims, keys);
    uint64_t order = 0;
    count = 0;
    FOR(dim, ndim(tensor)) order |= order_entry(dim, loops_of(place, dim) ? (int)dims[count++]->max : dim);
    return order;
}
