/* For tests of graphs: a context, seeded random numbers, and an evaluator that shares no code with the
 * scheduler. */
#pragma once

#include "graph/shape.h"
#include "support_sandbox.h"

/* A cmocka test whose `body` runs as one call on a new context. It fails if the call does, or if it leaks. */
#define GRAPH_TEST(body)                                                                                     \
    {                                                                                                        \
        .name = #body, .test_func = run_on_context, .initial_state = &(GraphTest) { body }                   \
    }
typedef struct {
    void (*body)(Context *ctx);
} GraphTest;
void run_on_context(void **state);

/* Runs `body` and returns whether it failed, leaving the call that it is part of open. */
bool fails(Context *ctx, void (*body)(Context *, void *), void *user);

/* An allocator that counts, and fails its `fail_at`th request. */
typedef struct {
    _Atomic int64_t live, requests; /* the background allocates too */
    int64_t fail_at;
} Ledger;
void *ledger_allocate(void *user, void *memory, size_t size);

void random_seed(uint64_t seed);
uint64_t random_bits(void);
int64_t random_between(int64_t low, int64_t high); /* both included */
#define PICK(array) ((array)[random_between(0, COUNT(array) - 1)])

/* A tensor's elements in row-major order, with symbolic sizes at their values. */
typedef struct Dense {
    int ndim;
    int64_t sizes[MAX_DIMS], count;
    Number *at;
} Dense;

/* By the definition of each op. `known` remembers the results. */
const Dense *dense_evaluate(Context *ctx, Map *known, Node *tensor);
Dense *dense_of_buffer(Context *ctx, const Node *buffer);
