/* What the two parts of a CPU's contraction share: contraction.c sums tiles, and panels.c feeds them. */
#pragma once

#include "codegen/tiling.h"

typedef struct Contraction {
    Program *p;
    Graph *g;
    Tiling t;
    Node *kernel, *sum;
    int64_t width;                       /* of a panel */
    int64_t packed_a, packed_b, results; /* in scratch */
    /* What the open blocks have fixed */
    Node *batch, *m_start, *n_start, *columns;
    Node *k_start, *k_length; /* of the loop that is cut */
    Node *k_trips[MAX_LOOPS];
} Contraction;

Node *k_size(const Contraction *c, int loop);
/* Opens the loops within a block of k, and returns the position in the block. */
Node *open_k(Contraction *c);
void close_k(const Contraction *c);

void pack_b(Contraction *c);
/* Packs `tiles` tiles of rows. */
void pack_a(Contraction *c, Node *first_row, Node *tiles);
/* The operands at position `k` of the open block. `column` counts in the block, and `tile` in what is packed.
 */
Node *b_vector(const Contraction *c, Node *k, Node *column);
Node *a_element(const Contraction *c, Node *k, Node *first_row, Node *tile, int row);
