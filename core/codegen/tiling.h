/* How a contraction is cut up: out[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n].
 *
 * Each of batch, m, n and k stands for any number of the kernel's loops, and `a` and `b` for any expressions,
 * so matmul, convolution and their gradients are all this. */
#pragma once

#include "codegen/axis.h"
#include "codegen/lower.h"

enum { FAR_STRIDE = 512 }; /* in bytes */

typedef struct Tiling {
    Node *a, *b; /* `a` is read an element at a time, and `b` in vectors along n */
    Axis batch, m, n;
    Node *k;                  /* a tuple of loops */
    int rows, vectors;        /* of the register tile */
    int64_t m_block, n_block; /* what one task does; whole numbers of tiles */
    /* A block of k takes one trip of each loop before `k_cut`, `k_piece` trips of that one, and all of the
     * rest. */
    int k_cut;
    int64_t k_piece, k_block;
    bool one_k_block;
    bool unrolls;     /* a tile's innermost loop */
    bool fetches;     /* the memory of a tile's stores, ahead of them */
    bool tabulates_k; /* a tile has one loop over k, and finds its place in `a` from a table */
    bool packs_a, packs_b;
    bool b_in_panels;  /* already, and in step with n */
    bool streams_b;    /* a block is one tile wide, and its tiles ask for the next block of b */
    bool a_in_vectors; /* it is packed along m */
    bool turns;        /* the results are stored along m */
    int64_t a_pitch;   /* from one packed tile of `a` to the next */
    int group;         /* so many tiles of rows are packed or turned at once */
} Tiling;

Tiling tiling_choose(Program *p, Node *kernel, Node *sum);
/* Only the operands and the axes, with the product's factor `side` as `a`. */
Tiling tiling_orient(Graph *g, Node *kernel, Node *sum, int side);
/* Adds it to the program's notes. */
void tiling_describe(Program *p, const Tiling *t);
