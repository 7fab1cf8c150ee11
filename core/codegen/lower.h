/* What the lowerings share. A lowering opens loops in the program and puts their counters in place of the
 * kernel's ranges, until the stores that are left have no range in them. */
#pragma once

#include "codegen/program.h"
#include "graph/walk.h"
#include "schedule/access.h"

/* lower.c: a kernel that has no stages, by whichever of the lowerings suits it */
void lower_plain(Program *p, Node *kernel);
/* stages.c */
void lower_stages(Program *p, Node *kernel);
/* own.c */
void lower_own(Program *p, Node *kernel);
/* turning.c: a kernel that loads along one loop what it stores along another. False if it does not. */
bool lower_turning(Program *p, Node *kernel);
/* nest.c: any kernel, as nested loops */
void lower_nest(Program *p, Node *kernel);
/* contraction.c: a kernel around `sum`, in register tiles */
void lower_contraction(Program *p, Node *kernel, Node *sum);
/* dots.c: a kernel around a scaled sum of dot products of bytes. False if it is not one. */
bool lower_dots(Program *p, Node *kernel);
/* Whether every store and the sum are inside all of the loops, and those may run in any order. */
bool can_tile(const Node *kernel, const Node *sum);
/* reduce.c: computes each reduction under `root` that needs no more loops opened, and puts its result there
 */
Node *lower_reductions(Program *p, Node *root);
/* The first of those, and the others that can share its loops. */
Nodes ready_reductions(Program *p, Node *root);
/* Gives what stands for each of those from now on: its result, or else shorter reductions. */
Node **lower_together(Program *p, Nodes reductions);
/* What a reduction or a scan starts from. */
Node *reduction_identity(Graph *g, const Node *reduction);
/* sorting.c: leaves pairs of a key and its position, in order, at the start of scratch memory */
void sort_row(Program *p, Node *sorted, Node *loop);
/* rows.c: as lower_reductions, where the last of the tuple `work` is about to run in vectors along `loop` */
Node *lower_row(Program *p, const Node *kernel, Node *work, Node *loop);

/* Does the loads under `root` that need no more loops opened. The builder would not hoist them out of a loop
 * that may have no trips, since it cannot know that they are valid outside. */
void load_ahead(Program *p, Node *root);

/* Asks for `count` elements in order, a page or more past `index`, where each lane has a row of that length.
 */
void fetch_ahead(Program *p, const Node *load, Node *index, int64_t row, int64_t count);
/* Likewise for a step that loads a vector from each lane's row, if the rows follow one another and are too
 * short for the processor to see a stream in each. */
void fetch_stream(Program *p, const Node *load, Node *index, int64_t row);

/* Whether to store past the caches, in vectors along `loop`. A result too large for them would only push its
 * input out, after being read for nothing. */
bool should_stream(Program *p, const Node *kernel, Node *loop);

/* How many tasks so much work is worth. It does not depend on the threads, so neither does any kernel. */
int64_t tasks_for(const Program *p, double work);

static inline bool is_multiple(Graph *g, Node *size, int64_t unit) {
    return is_integer(simplify(g, mod(g, size, integer(g, unit))), 0);
}

enum { MOST_COPIES = 4 }; /* of a loop's body */

/* Some vectors' worth of a loop. `count` is the number of lanes in use, or NULL where that is all of them. */
typedef struct Stretch {
    Node *first;
    int vectors;
    Node *count;
    int stage;
    Node *size;
    int widest;
} Stretch;

/* Covers 0 to size - 1: `vectors` at a time, then one at a time, then a partial one. Each stretch has its
 * block open for the body of the loop. */
#define EACH_STRETCH(s, p, size_, vectors)                                                                   \
    for (Stretch s = {.size = (size_), .widest = (vectors)}; next_stretch(p, &s);)
bool next_stretch(Program *p, Stretch *s);
/* `root` for the given vector of the stretch, in place of the range `loop`. */
Node *in_stretch(Program *p, Node *root, Node *loop, const Stretch *s, int vector);

/* A tuple of that for each of its vectors. */
Node *across_stretch(Program *p, Node *root, Node *loop, const Stretch *s);
/* How many vectors of `root` to compute at once along `loop`: a long formula waits on itself if it is alone.
 */
int vectors_abreast(Program *p, Node *root, Node *loop);

/* Whether the lanes of a load or store along `loop` are neighbours in memory. */
bool is_contiguous(Graph *g, const Node *access, const Node *loop);
/* Whether they are for a load that has a gate along `loop`, and can be a vector even so. */
bool is_masked(Program *p, const Node *access, const Node *loop);
/* Whether a reduction that is in vectors `across` a range, or the lane, does better with a vector along each
 * lane's own row, and those combined into one at the end. */
bool runs_by_rows(Program *p, Node *reduction, Node *across);
/* The instructions that `root` takes when the loops in `mask` are in vectors. */
double vector_cost(Program *p, Node *root, uint64_t mask);
/* Whether `loop` can run in vectors at all. */
bool allows_vectors(Graph *g, Node *root, const Node *loop);
/* Whether `loop` is better in vectors than as scalars with its reductions' own loops in vectors. */
bool prefers_vectors(Program *p, Node *root, Node *loop);

static inline int store_depth(const Node *store) { return store->src[2]->count; }
/* A kernel's stores without their loops: a tuple of each one's index and value. */
Node *store_operands(Graph *g, const Node *kernel, int depth);
void lower_stores(Program *p, const Node *kernel, int depth, Node *operands, Node *count);

static inline Node *scratch_load(Graph *g, DType dtype, Node *index, Node *gate) {
    return MAKE(g, .op = OP_LOAD, .dtype = dtype, .arg.id = SCRATCH, SOURCES(index, gate));
}
/* What has by now been put in scratch memory at `first` + `offset`. It goes through a variable, so that no
 * such load can be hoisted above the loops that fill it. */
Node *scratch_element(Program *p, DType dtype, Node *first, Node *offset);
/* A range with an id that is not in use under `root`. */
Node *fresh_range(Graph *g, Node *root, Node *size);
