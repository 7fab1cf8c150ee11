/* Every op, declared once. One graph type carries a computation from tensors to a rendered program, so the
 * table runs from the ops that only tensors have to those that only programs have. */
#pragma once

#include "graph/dtype.h"

enum {
    ELEMENTWISE = 1,
    COMMUTES = 2,
    COMPARES = 4,  /* gives a bool */
    CONVERTS = 8,  /* gives whichever dtype is asked for */
    MOVEMENT = 16, /* each element is one of the first source's, or zero */
    VARIADIC = -1,
    E1 = ELEMENTWISE, /* short names, to keep the table's rows on a line */
    E2 = ELEMENTWISE | COMMUTES,
};

/* op, name, sources, dtypes of the operands, flags, cost in simple instructions for float32.
 * A function whose last bits may differ between tiers is known by costing at least as much as exp.
 * A KERNEL whose `id` is 1 may round the factors of a contraction to TF32.
 * A PARAM that is an index lies in `min`..`max`, which is what makes a size or an offset symbolic.
 * A gated LOAD may have the length of its buffer as `max`. Only the first `max` of SORTED are used, unless 0.
 * An INPUT, or a scheduler's BUFFER, is `ordered` if it is expected to be the same at the next replay.
 * A STORED has a Keeping as `id`, and a LOAD is `ordered` if it reads one that is in panels.
 * A sum may leave out a term that CAUSAL has zeroed, even if its other factor is not finite.
 * A WEAVE with `max` takes in turn the lower halves of each four lanes, or the upper if `min`.
 * In a DOT, a's bytes are at most 127 and b's are signed, and half of a lane's products have to fit in int16.
 * With an `id` of 1 it is whole: any bytes will do, and its sums are int32 that need no TOTAL.
 * The kernels of STAGES share the buffers, and `value` bytes of scratch memory. */
// clang-format off
#define OPS(X)                                                                                               \
    X(CONST,   "const",   0, ANY_KIND, 0, 0) /* `value` */                                                   \
    X(PARAM,   "param",   0, ANY_KIND, 0, 0) /* a `value`, or number `id`, passed to kernels; see below */   \
    X(TUPLE,   "tuple",   VARIADIC, ANY_KIND, 0, 0) /* a shape, offsets or loops */                          \
    /* Element by element */                                                                                 \
    X(CAST,    "cast",    1, ANY_KIND, E1 | CONVERTS, 1)                                                     \
    X(BITCAST, "bitcast", 1, ANY_KIND, E1 | CONVERTS, 0)                                                     \
    X(NEG,     "neg",     1, NUMBERS, E1, 1)                                                                 \
    X(ABS,     "abs",     1, NUMBERS, E1, 1)                                                                 \
    X(RELU,    "relu",    1, NUMBERS, E1, 1)                                                                 \
    X(NOT,     "not",     1, BITS,    E1, 1)                                                                 \
    X(SIGMOID, "sigmoid", 1, FLOATS,  E1, 20)                                                                \
    X(ROUND,   "round",   1, FLOATS,  E1, 4) /* ties to even */                                              \
    LIBM_OPS(X)                                                                                              \
    X(ADD,     "add",     2, NUMBERS, E2, 1)                                                                 \
    X(SUB,     "sub",     2, NUMBERS, E1, 1)                                                                 \
    X(MUL,     "mul",     2, NUMBERS, E2, 1)                                                                 \
    X(DIV,     "div",     2, FLOATS,  E1, 4)                                                                 \
    X(IDIV,    "idiv",    2, NUMBERS, E1, 20) /* rounds down; an integer divided by 0 gives 0 */             \
    X(MOD,     "mod",     2, NUMBERS, E1, 20) /* likewise */                                                 \
    X(POW,     "pow",     2, FLOATS,  E1, 80)                                                                \
    X(ATAN2,   "atan2",   2, FLOATS,  E1, 35)                                                                \
    X(MAX,     "max",     2, ORDERED, E2, 2) /* NaN wins */                                                  \
    X(MIN,     "min",     2, ORDERED, E2, 2)                                                                 \
    X(LT,      "lt",      2, ORDERED, E1 | COMPARES, 1)                                                      \
    X(LE,      "le",      2, ORDERED, E1 | COMPARES, 1)                                                      \
    X(EQ,      "eq",      2, ORDERED, E2 | COMPARES, 1)                                                      \
    X(NE,      "ne",      2, ORDERED, E2 | COMPARES, 1)                                                      \
    X(AND,     "and",     2, BITS,    E2, 1)                                                                 \
    X(OR,      "or",      2, BITS,    E2, 1)                                                                 \
    X(XOR,     "xor",     2, BITS,    E2, 1)                                                                 \
    X(SHL,     "shl",     2, INTEGERS, E1, 1) /* by the count modulo the width */                            \
    X(SHR,     "shr",     2, INTEGERS, E1, 1)                                                                \
    X(RANDOM,  "random",  2, KIND_UNSIGNED, E1, 100) /* Threefry-2x32 of a uint64 key and counter */         \
    X(WHERE,   "where",   3, ANY_KIND, E1, 1)                                                                \
    X(FMA,     "fma",     3, FLOATS,  E1, 1)                                                                 \
    /* C's own operators, which are undefined for some operands */                                           \
    X(QUOT,    "quot",    2, INTEGERS, E1, 20)                                                               \
    X(REM,     "rem",     2, NUMBERS, E1, 20)                                                                \
    X(CONVERT, "convert", 1, FLOATS | KIND_HALF, E1 | CONVERTS, 1)                                           \
    /* Tensors, which have a shape */                                                                        \
    X(BUFFER,  "buffer",  0, ANY_KIND, 0, 0) /* stored, with its dims in `order` */                          \
    X(INPUT,   "input",   0, ANY_KIND, 0, 0) /* the buffer that each replay binds to `id` */                 \
    X(EMPTY,   "empty",   0, ANY_KIND, 0, 0) /* a base that writes will cover */                             \
    X(HOLE,    "hole",    0, ANY_KIND, 0, 0) /* stands for the base in a view */                             \
    X(IOTA,    "iota",    0, NUMBERS,  0, 0)                                                                 \
    X(CAUSAL,  "causal",  0, KIND_BOOL, 0, 0) /* column <= row + columns - rows; see below */                \
    X(RESHAPE, "reshape", 1, ANY_KIND, MOVEMENT, 0)                                                          \
    X(PERMUTE, "permute", 1, ANY_KIND, MOVEMENT, 0) /* by `order` */                                         \
    X(EXPAND,  "expand",  1, ANY_KIND, MOVEMENT, 0)                                                          \
    X(FLIP,    "flip",    1, ANY_KIND, MOVEMENT, 0) /* the dims that are bits of `id` */                     \
    X(SHRINK,  "shrink",  2, ANY_KIND, MOVEMENT, 0) /* x, offsets */                                         \
    X(PAD,     "pad",     2, ANY_KIND, MOVEMENT, 0) /* x, offsets */                                         \
    X(WINDOW,  "window",  3, ANY_KIND, MOVEMENT, 0) /* x, strides, dilations */                              \
    X(SPREAD,  "spread",  3, ANY_KIND, MOVEMENT, 0) /* for each position, the taps that cover it */          \
    X(AFTER,   "after",   2, ANY_KIND, MOVEMENT, 0) /* x itself, read once a tuple of tensors is stored */   \
    X(FOLD,    "fold",    3, NUMBERS,  0, 0) /* the sum of those: the window's adjoint */                    \
    X(GATHER,  "gather",  2, ANY_KIND, 0, 4) /* x, positions along dim `id` */                               \
    X(REDUCE,  "reduce",  1, ORDERED,  0, 0) /* each dim that shrinks, in equal runs, by `combine` */        \
    X(SCAN,    "scan",    1, ORDERED,  0, 0) /* along dim `id` by `combine` */                               \
    X(ARGSORT, "argsort", 1, KIND_UNSIGNED, 0, 0) /* stably along dim `id`; zeros after `max`, unless 0 */   \
    X(WRITE,   "write",   3, ANY_KIND, 0, 0) /* base, value, a view of a hole; put, or added by `combine` */ \
    X(STORED,  "stored",  1, ANY_KIND, 0, 0) /* never fused into its readers; row-major if `ordered` */      \
    X(UNPACKED, "unpacked", 1, ANY_KIND, 0, 0) /* always fused into its readers, and so is all below it */   \
    X(SHARD,   "shard",   1, ANY_KIND, 0, 0) /* onto a group of devices, as split_arg says */                \
    X(BATCH,   "batch",   VARIADIC, ANY_KIND, 0, 0) /* of a vmap that began at `value`: size, earlier */     \
    X(BATCHED, "batched", 2, ANY_KIND, 0, 0) /* all, batches: each example of it; see batching.h */          \
    X(TRANSFER, "transfer", VARIADIC, ANY_KIND, 0, 0) /* of the TransferKind `id`, which is no kernel */     \
    X(LOOPED,  "looped",  2, ANY_KIND, MOVEMENT, 0) /* a write, all of its loop's: done for every trip */    \
    X(TRIP,    "trip",    1, ANY_KIND, 0, 0) /* 0 to size - 1 in loop `id`, of the TripKind `min` */         \
    X(CALL,    "call",    VARIADIC, ANY_KIND, 0, 0) /* an OWN, the bases of its `id` outputs, inputs */      \
    X(ITEM,    "item",    1, ANY_KIND, 0, 0) /* output `id` of a call, or of a tuple of its outputs */       \
    /* Recurrences: see recurrence.h. The scheduler turns the first four into the rest. */                   \
    X(STAND_IN, "stand_in", 0, ANY_KIND, 0, 0) /* for operand `id`, or as yet known by `value` */            \
    X(BODY,    "body",    VARIADIC, ANY_KIND, 0, 0) /* the results of one step */                            \
    X(RECUR,   "recur",   VARIADIC, ANY_KIND, 0, 0) /* steps, body, operands... */                           \
    X(OUTCOME, "outcome", 1, ANY_KIND, 0, 0) /* its result `id`, over all the steps */                       \
    X(CARRY,   "carry",   1, ANY_KIND, 0, 0) /* number `id` of loop `min`: x on the first trip */            \
    X(NEXT,    "next",    1, ANY_KIND, 0, 0) /* x, which that carry is on the next trip */                   \
    X(ROW,     "row",     3, ANY_KIND, 0, 0) /* x, counter, steps: x, stored apart for each trip */          \
    X(FINAL,   "final",   2, ANY_KIND, 0, 0) /* a carry or all rows, and all ends: after loop `id` */        \
    X(FOR,     "for",     0, ANY_KIND, 0, 0) /* steps of a plan: see plan.h */                               \
    X(END,     "end",     0, ANY_KIND, 0, 0)                                                                 \
    /* Kernels, whose values are single elements. A loop's `id` is greater than those of the loops around it. */ \
    X(RANGE,   "range",   1, ANY_KIND, 0, 0) /* 0 to size - 1, in order if `ordered` */                      \
    X(LOAD,    "load",    2, ANY_KIND, 0, 1) /* index, gate: from buffer `id`, or zero if the gate is shut */\
    X(OVER,    "over",    2, ORDERED,  0, 0) /* value, loops: reduced by `combine` */                        \
    X(SO_FAR,  "so_far",  2, ORDERED,  0, 1) /* value, loop: reduced up to and including this trip */        \
    X(SORTED,  "sorted",  2, KIND_UNSIGNED, 0, 100) /* key, loop: the trip whose key has this trip's rank */ \
    X(STORE,   "store",   3, ANY_KIND, 0, 1) /* index, value, loops: to buffer `id`, put or by `combine` */  \
    X(KERNEL,  "kernel",  VARIADIC, ANY_KIND, 0, 0) /* stores; those of equal loops follow all their loads */\
    X(STAGES,  "stages",  VARIADIC, ANY_KIND, 0, 0) /* kernels, run in turn for every trip of a loop */      \
    X(COMPILED, "compiled", 0, ANY_KIND, 0, 0) /* kernel `id` of a file: `min` buffers, `max` parameters */  \
    X(OWN,     "own",     VARIADIC, ANY_KIND, 0, 0) /* a user's kernel: see own.h */                         \
    X(REPEAT,  "repeat",  VARIADIC, ANY_KIND, 0, 0) /* a loop over some of its statements */                 \
    /* Programs, whose values are elements or vectors */                                                     \
    X(COUNTER, "counter", 1, ANY_KIND, 0, 0) /* of the open loop at depth `id` */                            \
    X(LANE,    "lane",    1, ANY_KIND, 0, 0) /* the vector 0 to size - 1 */                                  \
    X(VARIABLE, "variable", VARIADIC, ANY_KIND, 0, 0) /* declared at depth `min`; a vector if it has the lane */ \
    X(VLOAD,   "vload",   4, ANY_KIND, 0, 1) /* index, gate, count, lane: neighbouring elements, then zeros */ \
    X(STACK,   "stack",   VARIADIC, ANY_KIND, 0, 0) /* elements..., lane */                         \
    X(WEAVE,   "weave",   2, ANY_KIND, 0, 0) /* in turn, each vector's even runs of `id` lanes, or odd if `min` */ \
    X(QUADS,   "quads",   VARIADIC, ANY_KIND, 0, 1) /* indices..., lane: 16 bytes from each, in buffer `id` */ \
    X(DOT,     "dot",     3, KIND_UNSIGNED, 0, 2) /* partial sums, a, b: plus each lane's products of bytes */ \
    X(TOTAL,   "total",   1, KIND_UNSIGNED, 0, 1) /* what those come to, as int32, times `id` */             \
    X(EXTRACT, "extract", 1, ANY_KIND, 0, 0) /* element `id` of a vector */                                  \
    X(RARELY,  "rarely",  3, ANY_KIND, 0, 0) /* p, x, y: y, but where p holds libm's function `id` of x */   \
    /* A warp's work on tensor cores, for operands of dtype `id`: see codegen/tensor_cores.c */              \
    X(FRAGMENT, "fragment", 2, ANY_KIND, 0, 0) /* index, lane: from scratch memory, transposed if `min` */   \
    X(MMA,     "mma",     3, ANY_KIND, 0, 0) /* a, b, sums: those plus a times half `min` of b */            \
    X(MMA_ROW, "mma_row", 1, ANY_KIND, 0, 0) /* sums traded with a neighbour, for four of one row */

/* Those that mean what the C library's function of the same name does. */
#define LIBM_OPS(X)                                                                                          \
    X(SQRT,  "sqrt",  1, FLOATS, E1, 6)   X(FLOOR, "floor", 1, FLOATS, E1, 6)                                \
    X(CEIL,  "ceil",  1, FLOATS, E1, 6)   X(TRUNC, "trunc", 1, FLOATS, E1, 6)                                \
    X(EXP,   "exp",   1, FLOATS, E1, 16)  X(EXP2,  "exp2",  1, FLOATS, E1, 16)                               \
    X(EXPM1, "expm1", 1, FLOATS, E1, 20)  X(LOG,   "log",   1, FLOATS, E1, 25)                               \
    X(LOG2,  "log2",  1, FLOATS, E1, 25)  X(LOG1P, "log1p", 1, FLOATS, E1, 35)                               \
    X(SIN,   "sin",   1, FLOATS, E1, 30)  X(COS,   "cos",   1, FLOATS, E1, 30)                               \
    X(TAN,   "tan",   1, FLOATS, E1, 30)  X(ASIN,  "asin",  1, FLOATS, E1, 25)                               \
    X(ACOS,  "acos",  1, FLOATS, E1, 25)  X(ATAN,  "atan",  1, FLOATS, E1, 30)                               \
    X(SINH,  "sinh",  1, FLOATS, E1, 30)  X(COSH,  "cosh",  1, FLOATS, E1, 20)                               \
    X(TANH,  "tanh",  1, FLOATS, E1, 20)  X(ASINH, "asinh", 1, FLOATS, E1, 50)                               \
    X(ACOSH, "acosh", 1, FLOATS, E1, 50)  X(ATANH, "atanh", 1, FLOATS, E1, 45)                               \
    X(ERF,   "erf",   1, FLOATS, E1, 30)
// clang-format on

#define X(op, ...) OP_##op,
typedef enum { OP_NONE, OPS(X) OP_COUNT } Op;
#undef X

typedef struct {
    const char *name;
    int sources, accepts, flags, cost;
} OpInfo;

extern const OpInfo ops[OP_COUNT];

static inline bool op_is(Op op, int flags) { return ops[op].flags & flags; }
Op op_named(const char *name); /* OP_NONE if there is none */

/* The meaning of an element-wise op, for `count` elements at once. `from` is the dtype of the last operand.
 */
void op_compute(Op op, DType to, DType from, int count, Number *out, const Number *const *operands);
/* What a reduction by `combine` gives for no elements. */
Number op_identity(Op combine, DType dtype);

/* Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). */
enum { THREEFRY_ROUNDS = 20, THREEFRY_PARITY = 0x1BD11BDA };
extern const int threefry_rotations[8];
