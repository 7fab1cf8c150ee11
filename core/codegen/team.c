/* What a team of threads does together. They exchange values through two areas of scratch memory in turn, so
 * that one barrier both publishes the new values and frees the old ones' room. Every order of combining is
 * fixed. */
#include "codegen/gpu.h"

enum { MOST_READ_BY_ALL = 16 };

static Node *slot(const Team *team, int area, Node *member, const Node *like) {
    Program *p = team->p;
    Graph *g = p->g;
    int64_t area_bytes = round_up((int64_t)p->threads * team->slot_bytes, 64);
    p->scratch_bytes = 2 * area_bytes;
    Node *at = add(g, times(g, team->number, team->size), member);
    if (like->vector) at = add(g, times(g, at, p->lanes), program_lane(p));
    return plus(g, at, area * area_bytes / dtypes[like->dtype].bytes);
}

static void publish(const Team *team, int area, Node *value) {
    program_put(team->p, SCRATCH, slot(team, area, team->member, value), value, NULL, false);
}

/* Combines what members `first`, `first + step` and so on have published, `count` of them. */
static Node *collect(const Team *team, int area, Op combine, const Node *like, Node *first, int step,
                     Node *count) {
    Program *p = team->p;
    Graph *g = p->g;
    Node *total =
        program_declare(p, constant(g, like->dtype, op_identity(combine, like->dtype)), like->vector);
    Node *member = add(g, first, times(g, program_loop(p, count), step));
    Node *part = program_fetch(p, SCRATCH, like->dtype, slot(team, area, member, like));
    program_assign(p, total, binary(g, combine, program_declare(p, total, like->vector), part));
    program_close(p);
    return program_declare(p, total, like->vector);
}

/* In memory a bool is a byte. */
static Node *storable(Program *p, Node *value, bool vector) {
    return program_declare(p, value->dtype == BOOL ? cast(p->g, UINT8, value) : value, vector);
}

static Node *combine_over_team(const Team *team, const Node *reduction, Node *own) {
    Program *p = team->p;
    Graph *g = p->g;
    Op combine = reduction->arg.combine;
    int few = (int)min64(team->size, MOST_READ_BY_ALL);
    own = storable(p, own, reduction->vector);
    publish(team, 0, own);
    program_barrier(p);
    program_if(p, less(g, team->member, integer(g, few)));
    publish(team, 1, collect(team, 0, combine, own, team->member, few, integer(g, team->size / few)));
    program_close(p);
    program_barrier(p);
    return cast(g, reduction->dtype, collect(team, 1, combine, own, integer(g, 0), 1, integer(g, few)));
}

static Node *trips_of_member(const Team *team, Node *size) {
    Graph *g = team->p->g;
    return simplify(g, pieces(g, sub(g, size, team->member), team->size));
}

Node *team_share(const Team *team, Node *size) {
    Graph *g = team->p->g;
    return add(g, times(g, program_loop(team->p, trips_of_member(team, size)), team->size), team->member);
}

/* Like reductions over other loops, whose values are in a tuple. */
static Node *reduced_over(Graph *g, Nodes reductions, Node *values, Nodes loops) {
    Node **parts = NEW(g->arena, Node *, reductions.count);
    FOR(i, reductions.count)
        parts[i] = !loops.count
                       ? values->src[i]
                       : node_with_sources(g, reductions.at[i],
                                           (Node *[]){values->src[i], tuple(g, loops.count, loops.at)});
    return tuple(g, reductions.count, parts);
}

/* A member with nothing to do has the identity. */
static Node *reduce_if(Program *p, Nodes reductions, Node *parts, Node *condition) {
    Graph *g = p->g;
    Node **totals = NEW(g->arena, Node *, reductions.count);
    FOR(i, reductions.count) {
        Node *r = reductions.at[i];
        totals[i] = program_declare(p, reduction_identity(g, r), r->vector);
    }
    program_if(p, condition);
    parts = lower_reductions(p, parts);
    FOR(i, reductions.count) program_assign(p, totals[i], parts->src[i]);
    program_close(p);
    FOR(i, reductions.count) totals[i] = program_declare(p, totals[i], reductions.at[i]->vector);
    return tuple(g, reductions.count, totals);
}

/* This member's part of reductions that have the same loops. It takes them as one, a vector at a time if it
 * can. */
static Node *reduce_own_share(const Team *team, Nodes reductions) {
    Program *p = team->p;
    Graph *g = p->g;
    Node *all = tuple(g, reductions.count, reductions.at), *nest = reductions.at[0]->src[1];
    Axis axis = axis_over(g, nest->count, nest->src);
    bool in_vectors = !all->vector && is_multiple(g, LAST(axis.loops)->src[0], p->lanes) &&
                      choose_vectors(p, all, LAST(axis.loops));
    int width = in_vectors ? p->lanes : 1;

    Nodes loops = {0}, values = {0};
    Node *count = trips_of_member(team, idiv(g, axis.size, integer(g, width))), *flat = team->member;
    if (count->max > 1) PUSH(g->arena, loops, fresh_range(g, all, count));
    if (count->max > 1) flat = add(g, times(g, LAST(loops), team->size), flat);
    if (in_vectors) PUSH(g->arena, loops, range(g, LAST(axis.loops)->arg.id, integer(g, width), false));
    if (in_vectors) flat = add(g, times(g, flat, width), LAST(loops));
    EACH(reduction, reductions) PUSH(g->arena, values, (*reduction)->src[0]);
    Node *parts =
        reduced_over(g, reductions, along(g, tuple(g, values.count, values.at), &axis, flat), loops);
    return count->max > 1 ? lower_reductions(p, parts)
                          : reduce_if(p, reductions, parts, less(g, integer(g, 0), count));
}

Node *team_reduce(const Team *team, Node *root) {
    Graph *g = team->p->g;
    for (Nodes ready; team->size > 1 && (ready = ready_reductions(team->p, root)).count;) {
        Node *own = reduce_own_share(team, ready), **totals = NEW(g->arena, Node *, ready.count);
        FOR(i, ready.count) totals[i] = combine_over_team(team, ready.at[i], own->src[i]);
        root = substitute(g, root, ready.count, ready.at, totals);
    }
    return lower_reductions(team->p, root);
}

static Node *add_to_running(Program *p, const Node *scan, Node *total, Node *value) {
    value = binary(p->g, scan->arg.combine, program_declare(p, total, false), value);
    program_assign(p, total, value);
    return value;
}

/* Each member takes one run of the row, and goes over it twice: for its total, and then from the total before
 * it. */
Node *team_scan(const Team *team, Node *work, Node *loop, Node *scan) {
    Program *p = team->p;
    Graph *g = p->g;
    Node *run = pieces(g, loop->src[0], team->size), *first = mul(g, team->member, run);
    Node *length = FORMULA(g, "max(min(r, n - f), 0)", .r = run, .n = loop->src[0], .f = first);
    Node *total = program_declare(p, reduction_identity(g, scan), false);
    if (team->size > 1) {
        add_to_running(p, scan, total,
                       replace(g, scan->src[0], loop, add(g, first, program_loop(p, length))));
        program_close(p);
        Node *own = storable(p, program_declare(p, total, false), false);
        publish(team, 0, own);
        program_barrier(p);
        program_assign(
            p, total,
            cast(g, scan->dtype, collect(team, 0, scan->arg.combine, own, integer(g, 0), 1, team->member)));
    }
    Node *at = add(g, first, program_loop(p, length));
    Node *value = add_to_running(p, scan, total, replace(g, scan->src[0], loop, at));
    return substitute(g, work, 2, (Node *[]){scan, loop}, (Node *[]){value, at});
}

Node *team_sort(const Team *team, Node *work, Node *loop, Node *sorted, Node *point, int64_t points) {
    Program *p = team->p;
    Graph *g = p->g;
    Node *pairs = times(g, point, 4 * trips(loop)), *at = team_share(team, loop->src[0]);
    p->spill_bytes = points * 4 * trips(loop) * dtypes[UINT64].bytes;
    Node *pair = add(g, pairs, times(g, at, 2));
    program_put(p, SPILL, pair, cast(g, UINT64, replace(g, sorted->src[0], loop, at)), NULL, false);
    program_put(p, SPILL, plus(g, pair, 1), cast(g, UINT64, at), NULL, false);
    program_close(p);
    program_sort(p, SPILL, pairs, loop->src[0], team->member, team->size);
    at = team_share(team, loop->src[0]);
    Node *position = program_fetch(p, SPILL, UINT64, add(g, pairs, plus(g, times(g, at, 2), 1)));
    return substitute(g, work, 2, (Node *[]){sorted, loop}, (Node *[]){cast(g, sorted->dtype, position), at});
}
