/* The lowering for GPUs, and for whatever is programmed as one. A launch is so many tasks, each a group of
 * threads that share scratch memory. A value is one thread's, and a vector is a few neighbouring elements,
 * which that thread loads and stores at once.
 *
 * No barrier is ever under a condition, even one that the whole group agrees on: PoCL 3.1 miscompiles that.
 */
#pragma once

#include "codegen/tiling.h"

/* gpu_nest.c: any kernel, with a team of threads for each point of its outer loops */
void gpu_lower_nest(Program *p, Node *kernel);
/* gpu_contraction.c: a kernel around `sum`, in tiles of scratch memory and of registers */
void gpu_lower_contraction(Program *p, Node *kernel, Node *sum);

/* team.c. The threads of a team hold the same values, except while they share out a loop. All of a group's
 * teams have to make the same calls, since these may have barriers. */
typedef struct Team {
    Program *p;
    int size;
    Node *member;   /* this thread's number in the team */
    Node *number;   /* the team's, in its group */
    int slot_bytes; /* the most that one thread ever hands to the others */
} Team;

/* As lower_reductions, with the work shared. */
Node *team_reduce(const Team *team, Node *root);
/* Opens a loop over this thread's share of 0 to size - 1, in which neighbours take neighbouring values. */
Node *team_share(const Team *team, Node *size);
/* Each opens a loop over this thread's share of the ordered `loop`, and gives `work` for one trip of it, with
 * the scan or the sort done. `point` numbers the team among all `points` of the launch. */
Node *team_scan(const Team *team, Node *work, Node *loop, Node *scan);
Node *team_sort(const Team *team, Node *work, Node *loop, Node *sorted, Node *point, int64_t points);

static inline bool choose_vectors(Program *p, Node *root, Node *loop) {
    return allows_vectors(p->g, root, loop) &&
           choose_whether(p, "in_vectors", prefers_vectors(p, root, loop));
}

/* The largest power of two up to `most`, or 1. */
static inline int power_of_two(double most) {
    int power = 1;
    while (2.0 * power <= most && power < 1 << 20) power *= 2;
    return power;
}
