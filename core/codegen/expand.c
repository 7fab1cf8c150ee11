/* Writes every op in terms of what C can say for scalars and vectors alike: arithmetic, comparison,
 * selection, bit operations and conversions that are always defined. So a value has the same bits whether or
 * not its loop was vectorized. What is left without a law here or in functions.c is a call into the C
 * library for each lane. */
#include "codegen/program.h"

#define SINGLE(...) LAW(__VA_ARGS__, .on = KIND_SINGLE)

/* Halves are converted through float32, and floats to the narrow integers through the wide ones. */
RULE(cast_in_two_steps, "y:cast(x)") {
    DType to = m->y->dtype, from = m->x->dtype, between = to;
    if (is_kind(to, KIND_HALF) || is_kind(from, KIND_HALF))
        between = FLOAT32;
    else if (is_float(from) && is_kind(to, INTEGERS) && to != UINT64)
        between = dtypes[to].bytes < 4 || to == INT32 ? INT32 : INT64;
    return cast(g, to, cast(g, between, m->x));
}

RULE(cast_from_bool, "y:cast(x)") { return FORMULA(g, "where(p, 1, 0)", .p = m->x, .x = m->y); }

RULE(bitcast_bool, "y:bitcast(x)") {
    return m->x->dtype == BOOL || m->y->dtype == BOOL ? cast(g, m->y->dtype, m->x) : NULL;
}

/* Multiplying by 2^112 moves a float16's exponent into place, and normalizes a subnormal one. */
RULE(widen_half, "float32(x)") {
    if (m->x->dtype == BFLOAT16) return FORMULA(g, "as_float32(uint32(as_uint16(x)) << 16)", .x = m->x);
    return FORMULA(g,
                   "h = uint32(as_uint16(x)); m = (h & 0x7FFF) << 13;"
                   "f = as_uint32(as_float32(m) * 0x10000000000000000000000000000);"
                   "as_float32(where(m >= 0x0F800000, m | 0x7F800000, f) | (h & 0x8000) << 16)",
                   .x = m->x);
}

RULE(threefry, "random(k, x)") {
    Node *keys[] = {FORMULA(g, "uint32(k)", .k = m->k), FORMULA(g, "uint32(k >> 32)", .k = m->k), NULL};
    keys[2] =
        FORMULA(g, "x ^ y ^ c", .x = keys[0], .y = keys[1], .c = const_like(g, keys[0], THREEFRY_PARITY));
    Node *low = add(g, cast(g, UINT32, m->x), keys[0]),
         *high = FORMULA(g, "uint32(x >> 32) + k", .x = m->x, .k = keys[1]);
    FOR(round, THREEFRY_ROUNDS) {
        int injection = round / 4 + 1;
        low = add(g, low, high);
        high = FORMULA(g, "(h << r | h >> 32 - r) ^ l", .h = high, .l = low,
                       .r = const_like(g, low, threefry_rotations[round % 8]));
        if (round % 4 < 3) continue;
        low = add(g, low, keys[injection % 3]);
        high = add(g, high, add(g, keys[(injection + 1) % 3], const_like(g, low, injection)));
    }
    return FORMULA(g, "uint64(h) << 32 | uint64(l)", .h = high, .l = low);
}

#define SATURATE(type, limit)                                                                                \
    "s = where(x >= " limit " || x != x, 0, where(x < -" limit ", -" limit ", x));"                          \
    "where(x >= " limit ", " limit ", raw_" type "(s))"

enum { SIGNED = KIND_SIGNED | KIND_INDEX };

static const Rule expand_rules[] = {
    USE(cast_in_two_steps),
    USE(cast_from_bool, .on = KIND_BOOL),
    USE(bitcast_bool),
    USE(widen_half, .on = KIND_HALF),
    LAW("bool(x)", "x != 0", .on = NUMBERS),
    SINGLE("bfloat16(x)",
           "u = as_uint32(x); as_bfloat16(uint16(where(x != x, 0x7FC0, u + 0x7FFF + (u >> 16 & 1) >> 16)))"),
    /* Adding 0.5 leaves a subnormal float16 in the low bits, rounded. */
    SINGLE("float16(x)",
           "u = as_uint32(x) & 0x7FFFFFFF; t = u - 0x38000000;"
           "h = where(u < 0x38800000, as_uint32(abs(x) + 0.5) - 0x3F000000, t + 0xFFF + (t >> 13 & 1) >> 13);"
           "h = where(x != x, 0x7E00, where(u >= 0x477FF000, 0x7C00, h));"
           "as_float16(uint16(h | (as_uint32(x) >> 16 & 0x8000)))"),
    LAW("int32(x)", SATURATE("int32", "0x80000000"), .on = FLOATS),
    LAW("int64(x)", SATURATE("int64", "0x8000000000000000"), .on = FLOATS),
    LAW("uint64(x)",
        "s = x >= 0x8000000000000000; t = x >= 0x10000000000000000;"
        "where(t, 0x10000000000000000, where(s, raw_uint64(where(s && !t, x, 0)), uint64(int64(x))))",
        .on = FLOATS),

    LAW("x < y", "!x && y", .on = KIND_BOOL),
    LAW("x <= y", "!x || y", .on = KIND_BOOL),
    LAW("x == y", "!(x ^ y)", .on = KIND_BOOL),
    LAW("x != y", "x ^ y", .on = KIND_BOOL),
    LAW("max(x, y)", "x || y", .on = KIND_BOOL),
    LAW("min(x, y)", "x && y", .on = KIND_BOOL),
    /* Choosing between the two sides of a comparison is one instruction on x86, which gives y for a NaN. */
    LAW("max(x, a)", "where(a > x, a, x)", .on = FLOATS, .given = "a < 0 || a > 0"),
    LAW("min(x, a)", "where(a < x, a, x)", .on = FLOATS, .given = "a < 0 || a > 0"),
    LAW("max(x, y)", "where(x != x, x, where(x > y, x, y))", .on = FLOATS),
    LAW("min(x, y)", "where(x != x, x, where(x < y, x, y))", .on = FLOATS),
    LAW("relu(x)", "where(x < 0, 0, x)"),
    LAW("abs(x)", "where(x < 0, -x, x)", .on = INTEGERS),
    LAW("abs(x)", "as_float32(as_uint32(x) & 0x7FFFFFFF)", .on = KIND_SINGLE),
    LAW("abs(x)", "as_float64(as_uint64(x) << 1 >> 1)", .on = KIND_DOUBLE),

    LAW("x // y", "quot(x, y)", .on = KIND_INDEX, .given = "x >= 0 && y > 0"),
    LAW("x % y", "rem(x, y)", .on = KIND_INDEX, .given = "x >= 0 && y > 0"),
    LAW("x // y", "where(y == 0, 0, quot(x, where(y == 0, 1, y)))", .on = KIND_UNSIGNED),
    LAW("x // y",
        "d = where(y == 0 || y == -1, 1, y); q = quot(x, d); r = x - q * d;"
        "where(d != y, x * y, where(r != 0 && (r ^ d) < 0, q - 1, q))",
        .on = SIGNED),
    LAW("x % y", "where(y == 0, 0, x - x // y * y)", .on = INTEGERS),
    LAW("x // y", "floor(x / y)", .on = FLOATS),
    LAW("x % y", "r = rem(x, y); where(r != 0 && (r < 0) != (y < 0), r + y, r)", .on = FLOATS),
    USE(threefry),
};

const Pass expand_pass = PASS(expand_rules, .then = &function_pass);

RULE(widen_natively, "float32(x)") {
    return m->x->dtype == FLOAT16 ? convert(g, OP_CONVERT, FLOAT32, m->x) : NULL;
}

static const Rule float16_rules[] = {USE(widen_natively), SINGLE("float16(x)", "raw_float16(x)")};

const Pass float16_pass = PASS(float16_rules, .then = &expand_pass);
