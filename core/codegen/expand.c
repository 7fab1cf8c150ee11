/* Writes every op in terms of what C can say for scalars and vectors alike: arithmetic, comparison,
 * selection, bit operations and conversions that are always defined. So a value has the same bits whether or
 * not its loop was vectorized. What is left without a law here is a call into the C library for each lane.
 *
 * The float32 functions are within 4 units in the last place, for all arguments. */
#include "codegen/program.h"

/* x = n * ln 2 + r with |r| <= ln 2 / 2; i is n as an integer, and p is expm1(r) by its series. Adding 1.5 *
 * 2^23 rounds to a whole number, and ln 2 comes in two parts so that the first product is exact. */
#define REDUCE_EXPONENT(t)                                                                                   \
    "t = " t "; m = fma(t, 1.44269504, 12582912); n = m - 12582912; i = as_int32(m) - 0x4B400000;"           \
    "r = fma(n, 2.12194440e-4, fma(n, -0.693359375, t));"                                                    \
    "p = fma(r, fma(r, fma(r, 1.98412698e-4, 1.38888889e-3), 8.33333333e-3), 4.16666667e-2);"                \
    "p = fma(r * r, fma(r, fma(r, p, 0.166666667), 0.5), r);"
#define WITH_SIGN_OF_X(magnitude) "as_float32(as_uint32(" magnitude ") | (as_uint32(x) & 0x80000000))"

#define SINGLE(...) LAW(__VA_ARGS__, .on = KIND_SINGLE)

static const Rule function_rules[] = {
    /* Scaling by 2^n takes two steps, to reach the subnormal numbers and infinity. */
    SINGLE("exp(x)",
           REDUCE_EXPONENT("where(x > 89, 89, where(x < -104, 0, x))") "h = i >> 1; where(x < -104, 0, (p + "
                                                                       "1) * as_float32(h + 127 << 23) * "
                                                                       "as_float32(i - h + 127 << 23))"),
    SINGLE("expm1(x)",
           REDUCE_EXPONENT(
               "where(x > 89, 89, where(x < -20, -20, x))") "s = as_float32(i + 126 << 23); where(n == 0, "
                                                            "where(x == 0, x, p), 2 * fma(s, p, s - 0.5))"),
    SINGLE("tanh(x)", "e = expm1(2 * where(abs(x) > 10, 10, abs(x)));" WITH_SIGN_OF_X("e / (e + 2)")),
    LAW("sigmoid(x)", "1 / (1 + exp(-x))", .on = KIND_DOUBLE),
    SINGLE("sigmoid(x)", "e = exp(-abs(x)); where(x < 0, e, 1) / (1 + e)"),
    /* x = 2^e * (1 + f) with 1 + f near 1, and log(1 + f) = 2 * atanh(z) by its series. */
    SINGLE("log(x)",
           "s = x < 1.17549435e-38; i = as_int32(where(s, x * 8388608, x)) - 0x3F3504F3;"
           "e = float32(i >> 23) - where(s, 23, 0); f = as_float32((i & 0x7FFFFF) + 0x3F3504F3) - 1;"
           "z = f / (2 + f); w = z * z;"
           "p = w * fma(w, fma(w, fma(w, 0.222222222, 0.285714286), 0.4), 0.666666667);"
           "y = fma(e, 0.693359375, fma(e, -2.12194440e-4, fma(z, p - f, f)));"
           "where(x > 0, where(x == inf, x, y), where(x == 0, -inf, nan))"),
    SINGLE("log1p(x)", "u = 1 + x; where(u == 1 || u == inf, x, log(u) * (x / (u - 1)))"),
    /* The series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun. */
    SINGLE(
        "erf(x)",
        "w = x * x; s = fma(w, fma(w, fma(w, 1.6462114e-6, -1.49256504e-5), 1.20553330e-4), -8.54832702e-4);"
        "s = fma(w, fma(w, fma(w, fma(w, s, 5.22397763e-3), -2.68661706e-2), 0.112837917), -0.376126389);"
        "t = 1 / fma(abs(x), 0.3275911, 1);"
        "p = fma(t, fma(t, fma(t, fma(t, 1.061405429, -1.453152027), 1.421413741), -0.284496736), "
        "0.254829592);"
        "where(w < 0.8, x * fma(w, s, 1.12837917), " WITH_SIGN_OF_X("fma(-t * p, exp(-w), 1)") ")"),
    SINGLE("round(x)", "where(abs(x) < 8388608, " WITH_SIGN_OF_X("abs(x) + 8388608 - 8388608") ", x)"),
    SINGLE("floor(x)", "r = round(x); where(r > x, r - 1, r)"),
    SINGLE("ceil(x)", "-floor(-x)"),
    SINGLE("trunc(x)", WITH_SIGN_OF_X("floor(abs(x))")),
};

static const Pass function_pass = PASS(function_rules);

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
    LAW("max(x, y)", "where(x > y || x != x, x, y)", .on = FLOATS),
    LAW("min(x, y)", "where(x < y || x != x, x, y)", .on = FLOATS),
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
