/* A part of a tensor, as a graph that computes only that part. blocks.c decides which parts. */
#pragma once

#include "schedule/stages.h"

/* Some elements of a tensor: so many along each dim, from a start. */
typedef struct Box {
    Node *start[MAX_DIMS], *size[MAX_DIMS];
} Box;

typedef struct Slicer {
    Graph *g;
    Node *first_row, *rows; /* of the block */
    /* Gives a tensor that is computed ahead of the blocks, or NULL for one that each computes for itself. */
    Node *(*ahead)(struct Slicer *, Node *tensor, const Box *);
    Map parts, hidden; /* by tensor and box */
    int depth;         /* of the recursion, which `ahead` has to end by DEEPEST_SLICE */
} Slicer;

enum { DEEPEST_SLICE = 100 };

/* Whether a part of it follows from parts of its sources. */
bool can_slice(const Node *tensor);
Box whole_box(Graph *g, const Node *tensor);
Node *slice(Slicer *s, Node *tensor, Box box);
/* `box` cut out of `tensor` by a movement. */
Node *shrink_to(Graph *g, Node *tensor, const Box *box);
/* Cuts `dim` short where a causal mask makes all the rest of `tensor` the identity of `combine`. */
void drop_hidden(Slicer *s, Node *tensor, Box *box, int dim, Op combine);
