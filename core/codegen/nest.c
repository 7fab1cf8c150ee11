/* Lowers a kernel as nested loops: the outer ones are cut into tasks, and the innermost runs in vectors where
 * that pays. Stores of an outer level follow the loops inside it. */
#include "codegen/lower.h"

#include <limits.h>

typedef struct Nest {
    Program *p;
    const Node *kernel;
    int depth;
    Node *loops[MAX_LOOPS];
    int copies; /* of the innermost loop's body, or 0 if that loop is not in vectors */
} Nest;

/* Does the trips of the innermost loop that come after those which a sort is wanted for. Gives how many are
 * left. */
static Node *store_unsorted(const Nest *nest, Node *work, Node *sorted) {
    Program *p = nest->p;
    Graph *g = p->g;
    Node *loop = sorted->src[1], *wanted = binary(g, OP_MIN, loop->src[0], integer(g, sorted->arg.max));
    Node *rest = fresh_range(g, work, simplify(g, sub(g, loop->src[0], wanted)));
    Node *stores = substitute(g, work->src[0], 2, (Node *[]){sorted, loop},
                              (Node *[]){const_like(g, sorted, 0), add(g, wanted, rest)});
    EACH_STRETCH(s, p, rest->src[0], 1)
        lower_stores(p, nest->kernel, nest->depth, in_stretch(p, stores, rest, &s, 0), s.count);
    return wanted;
}

/* Opens a loop, along with the scan or sort that runs along it if there is one. */
static Node *open_loop(const Nest *nest, Node *work, Node *loop) {
    Program *p = nest->p;
    Graph *g = p->g;
    Nodes scans = walk_find(g->arena, work, OP_SO_FAR), sorts = walk_find(g->arena, work, OP_SORTED);
    Node *row = !loop->arg.ordered ? NULL : scans.count ? scans.at[0] : sorts.count ? sorts.at[0] : NULL;
    if (!row) return replace(g, work, loop, program_loop(p, loop->src[0]));

    Node *total = NULL, *value;
    Node *length = loop->src[0];
    if (row->op == OP_SORTED) {
        sort_row(p, row, loop);
        if (row->arg.max) length = store_unsorted(nest, work, row);
    } else {
        total = program_declare(p, reduction_identity(g, row), false);
    }
    Node *trip = program_loop(p, length);
    if (total) {
        value = binary(g, row->arg.combine, program_declare(p, total, false),
                       replace(g, row->src[0], loop, trip));
        program_assign(p, total, value);
    } else {
        value = cast(g, row->dtype, program_fetch(p, SCRATCH, UINT64, plus(g, times(g, trip, 2), 1)));
    }
    return substitute(g, work, 2, (Node *[]){row, loop}, (Node *[]){value, trip});
}

/* `work` is a tuple of each level's store_operands, from `level` inwards. */
static void run_level(const Nest *nest, Node *work, int level) {
    Program *p = nest->p;
    Graph *g = p->g;
    Node *loop = nest->loops[level];
    bool in_vectors = level == nest->depth - 1 && nest->copies;
    work = in_vectors ? lower_row(p, nest->kernel, work, loop) : lower_reductions(p, work);
    Node *inner = tuple(g, work->count - 1, work->src + 1);
    if (in_vectors) {
        EACH_STRETCH(s, p, loop->src[0], nest->copies) {
            Node *all = lower_reductions(p, across_stretch(p, inner->src[0], loop, &s));
            program_compute_abreast(p, all);
            FOR(copy, s.vectors) lower_stores(p, nest->kernel, nest->depth, all->src[copy], s.count);
        }
    } else if (level < nest->depth) {
        run_level(nest, open_loop(nest, inner, loop), level + 1);
        program_close(p);
    }
    lower_stores(p, nest->kernel, level, work->src[0], NULL);
}

/* How many of the outer loops can be cut without two tasks doing or storing the same thing. */
static int divisible_depth(const Nest *nest, Nodes reductions) {
    int depth = 0;
    for (; depth < nest->depth && !nest->loops[depth]->arg.ordered; depth++) {
        uint64_t deeper = 0;
        for (int i = depth; i < nest->depth; i++) deeper |= loop_bit(nest->loops[i]);
        FOR(i, nest->kernel->count)
            if (store_depth(nest->kernel->src[i]) <= depth) return depth;
        EACH(reduction, reductions)
            if (((*reduction)->loops & kernel_loops(nest->kernel)->loops) && !((*reduction)->loops & deeper))
                return depth;
    }
    return depth;
}

/* Puts last the loop that is cheapest in vectors, if the order is free. */
static void choose_innermost(Nest *nest, Node *kernel) {
    int best = nest->depth - 1;
    double least =
        vector_cost(nest->p, kernel, loop_bit(nest->loops[best])) / 1.5; /* the order suits the cache */
    FOR(i, nest->depth - 1) {
        double cost = vector_cost(nest->p, kernel, loop_bit(nest->loops[i]));
        if (cost >= least || !prefers_vectors(nest->p, kernel, nest->loops[i])) continue;
        least = cost;
        best = i;
    }
    best = choose_between(nest->p, "innermost", best, 0, nest->depth - 1);
    Node *loop = nest->loops[best];
    for (int i = best; i < nest->depth - 1; i++) nest->loops[i] = nest->loops[i + 1];
    nest->loops[nest->depth - 1] = loop;
}

/* A long reduction in each lane wants several chains at once, and whole cache lines. */
static int usual_copies(const Nest *nest, Node *kernel, Nodes reductions, Node *loop) {
    if (!prefers_vectors(nest->p, kernel, loop)) return 0;
    EACH(reduction, reductions) {
        bool is_long = ((*reduction)->loops & loop_bit(loop)) && nest_volume((*reduction)->src[1]) >= 16;
        if (is_long && !runs_by_rows(nest->p, *reduction, loop))
            return (int)max64(1, min64(MOST_COPIES, trips(loop) / nest->p->lanes));
    }
    return vectors_abreast(nest->p, kernel, loop);
}

static int choose_copies(const Nest *nest, Node *kernel, Nodes reductions) {
    if (!nest->depth) return 0;
    Node *loop = nest->loops[nest->depth - 1];
    if (!allows_vectors(nest->p->g, kernel, loop)) return 0;
    int most = (int)max64(1, min64(MOST_COPIES, trips(loop) / nest->p->lanes));
    return choose_between(nest->p, "copies", usual_copies(nest, kernel, reductions, loop), 0, most);
}

/* Opens the loop over tasks, and narrows each outer loop to the piece of it that the task does. */
static Node *cut_into_tasks(Nest *nest, Node *work, int depth, int64_t wanted) {
    Program *p = nest->p;
    Graph *g = p->g;
    int64_t piece[MAX_LOOPS], tasks = 1;
    int cut = 0;
    for (; cut < depth && tasks < wanted; cut++) {
        int64_t size = trips(nest->loops[cut]);
        int64_t unit = cut == nest->depth - 1 && nest->copies ? (int64_t)nest->copies * p->lanes : 1;
        piece[cut] = round_up(ceil_div(size, ceil_div(wanted, tasks)), unit);
        tasks *= ceil_div(size, piece[cut]);
        if (piece[cut] > 1) wanted = tasks;
    }
    Node *task = program_tasks(p, tasks), *from[MAX_LOOPS], *to[MAX_LOOPS];
    for (int i = cut; i--;) {
        from[i] = nest->loops[i];
        Node *count = integer(g, ceil_div(trips(from[i]), piece[i])),
             *start = times(g, mod(g, task, count), piece[i]);
        Node *length = simplify(g, piece_length(g, from[i]->src[0], piece[i], start));
        nest->loops[i] = range(g, from[i]->arg.id, length, false);
        to[i] = add(g, start, nest->loops[i]);
        task = idiv(g, task, count);
    }
    return substitute(g, work, cut, from, to);
}

void lower_nest(Program *p, Node *kernel) {
    Graph *g = p->g;
    Nest nest = {.p = p, .kernel = kernel, .depth = kernel_loops(kernel)->count};
    FOR(i, nest.depth) nest.loops[i] = kernel_loops(kernel)->src[i];
    Nodes reductions = walk_find(g->arena, kernel, OP_OVER), levels = {0};
    int divisible = divisible_depth(&nest, reductions);
    if (nest.depth > 1 && divisible == nest.depth) choose_innermost(&nest, kernel);
    nest.copies = choose_copies(&nest, kernel, reductions);
    p->streams = nest.copies && should_stream(p, kernel, nest.loops[nest.depth - 1]);

    FOR(depth, nest.depth + 1) PUSH(g->arena, levels, store_operands(g, kernel, depth));
    Node *work = lower_reductions(p, tuple(g, levels.count, levels.at));
    int64_t tasks = choose_scaled(p, "tasks", tasks_for(p, kernel_cost(g, kernel).work), 1, INT_MAX);
    work = cut_into_tasks(&nest, work, divisible, tasks);
    text_add(&p->notes, "%d loops, the last in %s", nest.depth,
             nest.copies ? arena_format(g->arena, "%d x %d lanes", nest.copies, p->lanes) : "scalars");
    run_level(&nest, work, 0);
}
