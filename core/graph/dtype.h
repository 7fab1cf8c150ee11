/* Element types, and the one form in which the core holds a value of any of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Kinds of dtype, as bits so that ops and rules can name a set of them. */
enum {
    KIND_BOOL = 1,
    KIND_SIGNED = 2,
    KIND_UNSIGNED = 4,
    KIND_INDEX = 8,
    KIND_HALF = 16, /* only stored and converted; arithmetic happens in float32 */
    KIND_SINGLE = 32,
    KIND_DOUBLE = 64,
    KIND_VOID = 128,
    FLOATS = KIND_SINGLE | KIND_DOUBLE,
    INTEGERS = KIND_SIGNED | KIND_UNSIGNED | KIND_INDEX,
    NUMBERS = INTEGERS | FLOATS,
    BITS = INTEGERS | KIND_BOOL,
    ORDERED = NUMBERS | KIND_BOOL,
    ANY_KIND = 255,
};

/* INDEX is a size or a position: a 64-bit integer that never overflows, and so obeys the laws of arithmetic.
 */
#define DTYPES(X)                                                                                            \
    X(BOOL, "bool", 1, KIND_BOOL)                                                                            \
    X(INT8, "int8", 1, KIND_SIGNED)                                                                          \
    X(INT16, "int16", 2, KIND_SIGNED)                                                                        \
    X(INT32, "int32", 4, KIND_SIGNED)                                                                        \
    X(INT64, "int64", 8, KIND_SIGNED)                                                                        \
    X(UINT8, "uint8", 1, KIND_UNSIGNED)                                                                      \
    X(UINT16, "uint16", 2, KIND_UNSIGNED)                                                                    \
    X(UINT32, "uint32", 4, KIND_UNSIGNED)                                                                    \
    X(UINT64, "uint64", 8, KIND_UNSIGNED)                                                                    \
    X(FLOAT16, "float16", 2, KIND_HALF)                                                                      \
    X(BFLOAT16, "bfloat16", 2, KIND_HALF)                                                                    \
    X(FLOAT32, "float32", 4, KIND_SINGLE)                                                                    \
    X(FLOAT64, "float64", 8, KIND_DOUBLE)                                                                    \
    X(INDEX, "index", 8, KIND_INDEX)                                                                         \
    X(VOID, "void", 0, KIND_VOID)

#define X(dtype, ...) dtype,
typedef enum { DTYPES(X) DTYPE_COUNT } DType;
#undef X

typedef struct {
    const char *name;
    int bytes, kind;
} DTypeInfo;

extern const DTypeInfo dtypes[DTYPE_COUNT];

static inline bool is_kind(DType dtype, int kinds) { return dtypes[dtype].kind & kinds; }
static inline bool is_float(DType dtype) { return is_kind(dtype, FLOATS | KIND_HALF); }
int dtype_named(const char *name); /* -1 if there is none */

/* Floats of every width are in `f`, exactly. Integers and bools are in `i`, extended by their own sign. */
typedef union Number {
    int64_t i;
    uint64_t u;
    double f;
} Number;

/* Between a value and the bits that store it, which sit in the low end. Packing rounds or wraps. */
uint64_t number_pack(DType dtype, Number value);
Number number_unpack(DType dtype, uint64_t bits);
Number number_load(DType dtype, const void *elements, int64_t index);
void number_store(DType dtype, void *elements, int64_t index, Number value);

/* A float becomes an integer by dropping its fraction, saturating at int32 (or at the target, if that holds
 * more; uint32 at int64) and then wrapping. NaN becomes 0. */
Number number_cast(DType to, DType from, Number value);
Number number_lowest(DType dtype);
Number number_highest(DType dtype);
