/* What sets one language of the C family apart from another, for render.c. Most of that is in the prelude,
 * which defines the types i8 to f64, the vectors vi8 to vf64, and these macros:
 *
 *   VECTORS(n)                    opens a function whose vectors have n lanes
 *   GLOBAL, LOCAL                 qualify a pointer to a buffer, and one to scratch memory
 *   CONVERT(t, v), VBITCAST(t, v), BITCAST(to, from, x)
 *   SELECT(t, bits, mask, a, b)   `bits` is the signed vector of t's width
 *   ANY(mask)                     seldom holds, and has to if any lane does
 *   LOAD(space, t, p), STORE(space, t, p, v), and both with _ALIGNED
 *   MATH(name, suffix)            a function of the C library; the suffix is f or nothing
 *   FMA(suffix, a, b, c), VFMA(t, suffix, kind, a, b, c), VSQRT(t, suffix, kind, a); the kind is s or d
 *   SORT(pairs, n, member, team)  see program_sort
 *   for a CPU, LIKELY(condition); and for a target that streams, STREAM, like STORE unless `in_place`
 *   with `for_processors`, these, whose `plain` is the same thing said without them:
 *     EXTREME(t, min or max, kind, mask, a, b, plain)
 *     LOAD_SOME(t, p, n, plain), STORE_SOME(t, p, n, v, plain)
 *   for a target that converts float16, WIDEN(h), NARROW(x), VWIDEN(h) and VNARROW(x)
 *   for a target that multiplies bytes, DOT(sums, a, b), TOTAL(sums, factor), and QUADS1(p) to QUADS4(p, ...)
 *   for a target that has whole dots, WHOLE_DOT(sums, a, b)
 *   for groups of threads, BARRIER
 *   for tensor cores, the functions fragment, transposed_fragment, mma_DTYPE<half> and mma_row
 *   and with `vector_macros`, UNARY(t, op, a), and BINARY(t, a, op, b), COMPARE and WRAPPING (unsigned) alike
 */
#pragma once

#include <stdbool.h>

typedef struct Dialect {
    const char *prelude; /* heads each file */
    /* In these, # stands for a number and $ for a name or a type. */
    const char *head;             /* of the function KERNEL; $ is the parameters below, # the threads */
    const char *buffer_parameter; /* NULL where the head has all that it needs */
    const char *buffer, *param;   /* the address of buffer #, and the value of parameter # */
    const char *scratch;          /* declares `scratch`, of # bytes */
    const char *tasks, *thread;   /* each opens a block with the counter $; there are # tasks */
    const char *unroll;           /* comes before a loop */
    const char *prefetch;         /* the address $, which may lie outside its buffer; NULL for none */
    const char *rolled;           /* unless NULL, comes before a loop that has a barrier */
    const char *vector_start, *vector_end, *element;
    bool wraps;          /* signed overflow is defined */
    bool for_processors; /* it has macros for what a CPU may do in one instruction */
    bool vector_macros;  /* vectors may have no operators */
} Dialect;

/* C with GNU vector extensions, as gcc and clang compile it with -fwrapv and -fsigned-char. */
extern const Dialect gnu_dialect;
/* C99 for any compiler, with vectors of 16 bytes and one thread. */
extern const Dialect portable_dialect;
extern const Dialect opencl_dialect, cuda_dialect;

/* SORT for a GPU's prelude, which defines FUNCTION to qualify one. It is a merge sort in which each member of
 * the team makes one stretch of every pass, and finds where that starts in the two runs by bisection. */
// clang-format off
#define TEAM_SORT \
    "typedef struct { u64 key, position; } Pair;\n" \
    "FUNCTION void merge_stretch(GLOBAL Pair *from, GLOBAL Pair *to, i64 n, i64 run, i64 k, i64 stop) {\n" \
    "    while (k < stop) {\n" \
    "        i64 start = k & -(2 * run), middle = n - start < run ? n : start + run;\n" \
    "        i64 end = n - middle < run ? n : middle + run, i = k - (end - middle), high = k < middle ? k : middle;\n" \
    "        for (i = i < start ? start : i; i < high;) {\n" \
    "            i64 probe = (i + high) / 2;\n" \
    "            if (from[probe].key <= from[middle + k - probe - 1].key) i = probe + 1; else high = probe;\n" \
    "        }\n" \
    "        for (i64 j = middle + k - i; k < end && k < stop; k++)\n" \
    "            to[k] = from[j == end || (i < middle && from[i].key <= from[j].key) ? i++ : j++];\n" \
    "    }\n" \
    "}\n" \
    "#define SORT(pairs, n, member, team) { \\\n" \
    "    GLOBAL Pair *here = (GLOBAL Pair *)pairs; \\\n" \
    "    i64 share = (n + team - 1) / team, first = member * share, stop = n - first < share ? n : first + share; \\\n" \
    "    for (i64 run = 1; run < n; run *= 4) { \\\n" \
    "        BARRIER; merge_stretch(here, here + n, n, run, first, stop); \\\n" \
    "        BARRIER; merge_stretch(here + n, here, n, 2 * run, first, stop); \\\n" \
    "    } \\\n" \
    "    BARRIER; }\n"
// clang-format on
