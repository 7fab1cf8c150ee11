/* A costly value that a row's reduction and then its stores both need, as a softmax needs its exponentials,
 * is computed once into scratch memory. */
#include "codegen/lower.h"

enum { LONGEST_ROW = 1 << 14 }; /* to stay in the cache */

/* The outermost costly value under `reduction` that `later` also has, along `loop`. NULL if there is none. */
static Node *needed_again(Graph *g, Node *reduction, Node *later, Node *loop) {
    Node *nest = reduction->src[1], *own = nest->src[0];
    if (nest->count != 1 || own->src[0] != loop->src[0]) return NULL;
    Walk wanted = {0};
    walk_add(g->arena, &wanted, later);
    for (Nodes values = walk_all(g->arena, reduction->src[0]); values.count;) {
        Node *value = POP(values);
        bool is_costly = is_kind(value->dtype, FLOATS) && ops[value->op].cost >= ops[OP_EXP].cost;
        if (!is_costly || value->loops != loop_bit(own) || walk_find(g->arena, value, OP_OVER).count)
            continue;
        if (walk_position(&wanted, replace(g, value, own, loop)) >= 0) return value;
    }
    return NULL;
}

static Node *keep_row(Program *p, Node *work, Node *value, Node *own, Node *loop) {
    Graph *g = p->g;
    int64_t first = program_scratch(p, value->dtype, trips(own));
    EACH_STRETCH(s, p, own->src[0], 1) {
        Node *both = in_stretch(p, tuple(g, 2, (Node *[]){plus(g, own, first), value}), own, &s, 0);
        program_put(p, SCRATCH, both->src[0], both->src[1], s.count, false);
    }
    /* Through a variable, so that no load of the row can be hoisted above the loop that fills it. */
    Node *start = program_declare(p, integer(g, first), false), *always = boolean(g, true);
    Node *from[] = {value, replace(g, value, own, loop)};
    Node *to[] = {scratch_load(g, value->dtype, add(g, start, own), always),
                  scratch_load(g, value->dtype, add(g, start, loop), always)};
    return substitute(g, work, 2, from, to);
}

Node *lower_row(Program *p, Node *work, Node *loop) {
    Graph *g = p->g;
    for (Nodes ready; trips(loop) <= LONGEST_ROW && (ready = ready_reductions(p, work)).count;) {
        Node *value = needed_again(g, ready.at[0], work->src[work->count - 1], loop);
        work = value ? keep_row(p, work, value, ready.at[0]->src[1]->src[0], loop)
                     : substitute(g, work, ready.count, ready.at, lower_together(p, ready));
    }
    return lower_reductions(p, work);
}
