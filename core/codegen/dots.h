/* The lowering for a product of quantized matrices: a float sum, over groups, of a formula that scales a dot
 * product of bytes. One factor of that, the values, is int8 in memory. The other, the codes, is any formula
 * that gives a uint8.
 *
 * The lanes are columns of the result, so that the scales are vectors and no sum is taken across lanes. Each
 * holds a word of four codes, which meets a word of values in one instruction. For one row of values the
 * codes go straight there from memory. For more, a panel of columns is first unpacked into scratch memory.
 * Either way the floats are added in the same order.
 *
 *   dots_plan.c   knows such a kernel, and finds its loops, words and scales
 *   dots.c        sums it in tiles */
#pragma once

#include "codegen/contraction.h"

enum { WORD = 4, LONGEST_GROUP = 64 };

typedef struct Dots {
    Contraction c;
    Node *dot, *codes, *values;
    Axis terms;                 /* the dot's loops */
    int term_at[LONGEST_GROUP]; /* the trip of those that reads each of a group's values */
    Axis blocks, groups;        /* the sum's loops: those that stay loops, and those within a block */
    Nodes scales;               /* the floats of the sum that belong to the codes */
    int words, planes;          /* each word of codes comes in so many parts */
    int chain;                  /* so many words can be added up with no overflow */
    /* A tuple for each group of a block: its words, plane by plane, and then its scales, all as uint32 */
    Node *operands;
} Dots;

/* Fills in all but the tile, given the program and the kernel. False if that is not such a product. */
bool dots_plan(Dots *d);
