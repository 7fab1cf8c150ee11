/* Sorts a row on a CPU, or as much of it as is wanted. */
#include "codegen/lower.h"

static void put_pair(Program *p, Node *place, Node *key, Node *position) {
    Graph *g = p->g;
    program_put(p, SCRATCH, times(g, place, 2), key, NULL, false);
    program_put(p, SCRATCH, plus(g, times(g, place, 2), 1), cast(g, UINT64, position), NULL, false);
}

static void sort_pairs(Program *p, Node *count) {
    program_sort(p, SCRATCH, integer(p->g, 0), count, integer(p->g, 0), 1);
}

/* Keeps the keys that beat the last of the best so far, and sorts those whenever they have doubled. */
static void select_least(Program *p, int64_t keys, Node *length, int64_t wanted) {
    Graph *g = p->g;
    Node *kept = program_declare(p, integer(g, 0), false), *room = integer(g, 2 * wanted);
    Node *bar = program_declare(p, constant(g, UINT64, (Number){0}), false);
    Node *trip = program_loop(p, length), *key = program_fetch(p, SCRATCH, UINT64, plus(g, trip, keys));
    program_if(
        p, FORMULA(g, "x < y || i < n", .x = key, .y = program_declare(p, bar, false), .i = trip, .n = room));
    Node *place = program_declare(p, kept, false);
    put_pair(p, place, key, trip);
    program_assign(p, kept, plus(g, place, 1));
    program_if(p, binary(g, OP_EQ, place, plus(g, room, -1)));
    sort_pairs(p, room);
    program_assign(p, kept, integer(g, wanted));
    program_assign(p, bar, program_fetch(p, SCRATCH, UINT64, integer(g, 2 * (wanted - 1))));
    FOR(i, 3) program_close(p);
    sort_pairs(p, program_declare(p, kept, false));
}

void sort_row(Program *p, Node *sorted, Node *loop) {
    Graph *g = p->g;
    int64_t wanted = sorted->arg.max, keys = program_scratch(p, UINT64, 4 * trips(loop)) + 2 * trips(loop);
    EACH_STRETCH(s, p, loop->src[0], 1) {
        Node *both = tuple(g, 2, (Node *[]){plus(g, loop, keys), cast(g, UINT64, sorted->src[0])});
        both = in_stretch(p, both, loop, &s, 0);
        program_put(p, SCRATCH, both->src[0], both->src[1], s.count, false);
    }
    if (wanted && 4 * wanted <= trips(loop)) {
        select_least(p, keys, loop->src[0], wanted);
        return;
    }
    Node *trip = program_loop(p, loop->src[0]);
    put_pair(p, trip, program_fetch(p, SCRATCH, UINT64, plus(g, trip, keys)), trip);
    program_close(p);
    sort_pairs(p, loop->src[0]);
}
