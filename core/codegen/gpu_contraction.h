/* What gpu_contraction.c shares with tensor_cores.c, which is another way to multiply the staged blocks. */
#pragma once

#include "codegen/gpu.h"

enum { MOST_SUMS = 16, MOST_AHEAD = 16 };

/* One operand's block in scratch memory. */
typedef struct Staged {
    Node *operand, *start;
    const Axis *axis;
    bool along_k; /* it is k, and not the axis, that runs through the operand's memory */
    int width;    /* of each load, in elements */
    int64_t length, first, k_pitch, i_pitch;
    Node *ahead[MOST_AHEAD]; /* variables that hold this thread's share of the next block */
} Staged;

/* Where element i of the axis at k is, in scratch memory. */
static inline Node *staged_index(Graph *g, const Staged *s, Node *k, Node *i) {
    return plus(g, add(g, times(g, k, s->k_pitch), times(g, i, s->i_pitch)), s->first);
}

typedef struct Lowering {
    Program *p;
    Graph *g;
    Tiling t;
    Node *kernel, *sum;
    Axis k;
    DType cores; /* what tensor cores multiply, with FLOAT32 for TF32; VOID where they are not used */
    int m_threads, n_threads;
    Staged a, b;
    /* What the open blocks have fixed */
    Node *batch, *thread, *k_size;
    Node *sums[MOST_SUMS]; /* row by row */
} Lowering;

/* Sets `cores`. If they are to be used, puts the operands in that dtype, and chooses the tiles. */
bool cores_choose(Lowering *l);
/* Sets the pitches, and returns the elements that the block takes. */
int64_t cores_lay_out(const Lowering *l, Staged *s);
/* What is to be staged for a value of an operand. */
Node *cores_round(const Lowering *l, Node *value);
/* Adds the product of the staged blocks to the sums. */
void cores_multiply(Lowering *l);
/* Makes each sum a vector of neighbours in one row, which is where these say in the group's block. */
void cores_finish(Lowering *l);
Node *cores_row(const Lowering *l, Node *row);
Node *cores_column(const Lowering *l, int vector);
