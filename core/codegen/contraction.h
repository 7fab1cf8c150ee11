/* What the two parts of a CPU's contraction share: contraction.c sums tiles, and panels.c feeds them. */
#pragma once

#include "codegen/tiling.h"

typedef struct Contraction {
    Program *p;
    Graph *g;
    Tiling t;
    Node *kernel, *sum;
    int64_t width;                                /* of a panel */
    int64_t packed_a, packed_b, offsets, results; /* in scratch */
    /* What the open blocks have fixed */
    Node *batch, *m_start, *n_start, *columns;
    Node *k_start, *k_length; /* of the loop that is cut */
    Node *k_trips[MAX_LOOPS];
    Node *k_offset; /* in a, where that comes from a table */
} Contraction;

/* Evaluates the kernel's stores along `loop`, for a row and a column of which one is in terms of it. `first`
 * is where the results for it start in scratch memory. */
void store_line(Contraction *c, Node *first, Node *loop, Node *row, Node *column);

/* A tile's rows past the end repeat the last. */
Node *clamped_row(const Contraction *c, Node *row);

Node *k_size(const Contraction *c, int loop);
/* Opens a tile's loops within a block of k, which may be one for them all, and gives the position in the
 * block. Returns how many it opened. */
int open_tile_k(Contraction *c, Node **position);

void pack_b(Contraction *c);
void fetch_next_b(const Contraction *c, Node *k, Node *first_row);
/* Notes where in `a` each position of the block of k is. */
void tabulate_k(Contraction *c);
void pack_a_tile(Contraction *c, Node *first_row);
/* Where `a` is packed in vectors. */
void pack_a_group(Contraction *c, Node *first_row, Node *tiles);
/* The operands at position `k` of the open block. `column` is a vector's first and counts in the block, and
 * `tile` counts in the group. */
Node *b_vector(const Contraction *c, Node *k, Node *column);
Node *a_element(const Contraction *c, Node *k, Node *first_row, Node *tile, int row);
