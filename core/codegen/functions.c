/* The float32 functions, as arithmetic that runs in vectors. Each is within 4 units in the last place for all
 * arguments, whether or not the processor fuses its multiplies and adds, and has C's results for NaN,
 * infinities, zeros and subnormal numbers. Each polynomial is a minimax fit over the range that it meets. */
#include "codegen/program.h"

// clang-format off
#define SINGLE(...) LAW(__VA_ARGS__, .on = KIND_SINGLE)
#define SIGN(x) "(as_uint32(" x ") & 0x80000000)"
#define FLIPPED(x, sign) "as_float32(as_uint32(" x ") ^ " sign ")"
#define TIMES_SIGN_OF_X(y) FLIPPED(y, SIGN("x"))
/* The first 12 bits. The product of two such numbers is exact. */
#define HEAD(x) "as_float32(as_uint32(" x ") & 0xFFFFF000)"

/* In two parts, of which the first times an exponent is exact. */
#define LN2_HIGH "0.693359375"
#define LN2_LOW "-2.12194440e-4"
#define LOG2E "1.44269504"

/* Adding 1.5 * 2^23 rounds: n is the whole number nearest to t * scale, and the low bits of i are n + bias. */
#define NEAREST(scale, bias) \
    "k = 12582912 + " bias "; m = fma(t, " scale ", k); n = m - k; i = as_uint32(m);"
/* t = n * ln 2 + r, with |r| <= ln 2 / 2. */
#define REDUCE(bias) NEAREST(LOG2E, bias) "r = fma(-n, " LN2_LOW ", fma(-n, " LN2_HIGH ", t));"
#define EXP_OF_R "poly(r, 1, 0.9999996, 0.49999145, 0.16667916, 4.189853e-2, 8.275764e-3)"
#define EXPM1_OF_R "fma(r * r, poly(r, 0.49999997, 0.16666546, 4.1667435e-2, 8.366265e-3, 1.3870675e-3), r)"
/* 2^(n + bias - 127), and zero where n is -bias. */
#define POWER "as_float32(i << 23)"
/* p * 2^n for a bias of 254, in two steps to reach the subnormal numbers and infinity. From n = -253 down a
 * factor is zero, so the masked scores of a softmax never underflow, which is slow on some processors. */
#define SCALED(p) "h = i >> 1 << 23; p = (" p ") * as_float32(h) * as_float32((i << 23) - h);"
/* e = expm1(t), for callers that need it the less exactly the larger |t| is. */
#define ROUGH_EXPM1 \
    NEAREST(LOG2E, "127") "r = fma(n, -0.693147181, t); s = " POWER "; e = fma(s, " EXPM1_OF_R ", s - 1);"
/* e = exp(|x|) / 8, which stays finite for longer than a hyperbolic function does. */
#define EIGHTH_OF_EXP "t = min(abs(x), 90);" REDUCE("124") "s = " POWER "; e = fma(s, " EXPM1_OF_R ", s);"

/* v = 2^e * (1 + f) with 1 + f near 1, whose logarithm is 2 * atanh(z). */
#define SPLIT(v) \
    "s = " v " < 1.17549435e-38; i = as_int32(where(s, " v " * 8388608, " v ")) - 0x3F3504F3;" \
    "e = float32(i >> 23) - where(s, 23, 0); f = as_float32((i & 0x7FFFFF) + 0x3F3504F3) - 1; z = f / (2 + f);"
#define LOGARITHM(result) \
    SPLIT("x") "w = z * z; l = fma(z, fma(w, poly(w, 0.66666776, 0.39977577, 0.29871064), -f), f);" \
    "where(x > 0, where(x == inf, x, " result "), where(x == 0, -inf, nan))"

/* |x| = n * pi / 2 + r, and o says that n is odd. Below FAR the first four parts of pi / 2 have exact products,
 * and the first three exact differences. Beyond it the C library takes over. */
#define FAR "51000"
#define QUARTER_TURNS \
    "t = abs(x);" NEAREST("0.636619772", "0") \
    "r = fma(n, -2.98023224e-7, fma(n, -4.83512878e-4, fma(n, -1.5703125, t)));" \
    "r = fma(n, -2.56334418e-12, fma(n, -1.58906914e-8, r)); w = r * r; o = as_int32(i << 31) < 0;"
#define SINE_AND_COSINE \
    QUARTER_TURNS "s = fma(r * w, poly(w, -0.16666655, 8.332183e-3, -1.9516832e-4), r);" \
    "c = poly(w, 1, -0.5, 4.1666646e-2, -1.3887304e-3, 2.4431201e-5);"

/* p = asin |x| up to a half, and beyond that, where o holds, p = acos |x| / 2. */
#define ARCSINE \
    "a = abs(x); o = a > 0.5; w = where(o, fma(a, -0.5, 0.5), a * a); s = where(o, sqrt(w), a);" \
    "p = fma(s * w, poly(w, 0.16666754, 7.495252e-2, 4.547604e-2, 2.4152093e-2, 4.2211797e-2), s);"

/* log v = u + l and then y * log v = a + b, each to some 31 bits, since exp magnifies their error. */
#define Y_TIMES_LOG_OF_V \
    SPLIT("v") "h = " HEAD("z") "; d = " HEAD("2 + f") "; w = h * h;" \
    "l = 2 * fma(-h, f - (d - 2), fma(-h, d, f)) / fma(-h, f, 2 + f);" \
    "t = h * w * poly(w, 0.6666666, 0.40000972, 0.2849877, 0.24279866);" \
    "u = " HEAD("fma(e, 0.693147181, h + h + t)") ";" \
    "l = fma(e, " LN2_HIGH ", -u) + (h + h) + t + fma(e, " LN2_LOW ", l);" \
    "q = max(min(y, 1e12), -1e12); d = " HEAD("q") ";" \
    "a = max(min(d * u, 90), -175.7); b = max(min(fma(q - d, u, q * l), 0.2), -0.2);"

static Node *unless_far(Graph *g, const Match *m, const char *near) {
    return MAKE(g, .op = OP_RARELY, .dtype = FLOAT32, .arg.id = m->root->op,
                SOURCES(FORMULA(g, "abs(x) > " FAR, .x = m->x), m->x, FORMULA(g, near, .x = m->x)));
}

RULE(sine, "sin(x)") {
    return unless_far(g, m, SINE_AND_COSINE FLIPPED("where(o, c, s)", "(i << 30 ^ as_uint32(x)) & 0x80000000"));
}

RULE(cosine, "cos(x)") {
    return unless_far(g, m, SINE_AND_COSINE FLIPPED("where(o, s, c)", "i + 1 << 30 & 0x80000000"));
}

RULE(tangent, "tan(x)") {
    return unless_far(g, m, QUARTER_TURNS
        "p = poly(w, 0.33333352, 0.13332577, 5.406992e-2, 2.122936e-2, 1.0975664e-2, -9.128271e-5, 4.467123e-3);"
        "p = fma(r * w, p, r);" TIMES_SIGN_OF_X("where(o, -1 / p, p)"));
}

static const Rule function_rules[] = {
    SINGLE("exp(x)", "t = max(min(x, 89), -176);" REDUCE("254") SCALED(EXP_OF_R) "p"),
    SINGLE("exp2(x)", "t = max(min(x, 129), -254); k = 12582912 + 254; m = t + k; i = as_uint32(m);"
           SCALED("poly(t - (m - k), 1, 0.693147, 0.24022247, 5.5507112e-2, 9.671294e-3, 1.3269406e-3)") "p"),
    SINGLE("expm1(x)", "t = max(min(x, 89), -20);" REDUCE("126") "s = " POWER ";"
           "where(abs(x) < 1e-9, x, 2 * fma(s, " EXPM1_OF_R ", s - 0.5))"),
    /* Above and below are both times 2^32, so that only the quotient can be subnormal. */
    SINGLE("sigmoid(x)", "t = max(-abs(x), -110.3);" REDUCE("159") "e = " EXP_OF_R " * " POWER ";"
           "where(x < 0, e, 0x100000000) / (e + 0x100000000)"),
    LAW("sigmoid(x)", "1 / (1 + exp(-x))", .on = KIND_DOUBLE),
    SINGLE("tanh(x)", "t = 2 * min(abs(x), 10);" ROUGH_EXPM1 TIMES_SIGN_OF_X("e / (e + 2)")),
    /* t is the logarithm of 1 - erf |x|. */
    SINGLE("erf(x)", "a = min(abs(x), 3.93); t = fma(a, poly(a, -0.12837917, -0.63661957, -0.102776304,"
           "1.9147823e-2, 1.6950355e-4, -1.6756741e-3, 6.3736085e-4, -1.1886011e-4, 9.387757e-6), -a);"
           ROUGH_EXPM1 TIMES_SIGN_OF_X("abs(e)")),
    SINGLE("cosh(x)", EIGHTH_OF_EXP "fma(e, 4, 0.0625 / e)"),
    SINGLE("sinh(x)", EIGHTH_OF_EXP "w = t * t; p = poly(w, 0.16666718, 8.330223e-3, 2.0376634e-4);"
           TIMES_SIGN_OF_X("where(t < 1, fma(t * w, p, t), fma(e, 4, -0.0625 / e))")),

    SINGLE("log(x)", LOGARITHM("fma(e, " LN2_HIGH ", fma(e, " LN2_LOW ", l))")),
    SINGLE("log2(x)", LOGARITHM("fma(l, " LOG2E ", e)")),
    /* c makes up for the rounding of u, and is NaN where the logarithm is infinite. */
    SINGLE("log1p(x)", "u = 1 + x; c = (x - (u - 1)) / u; where(x == 0, x, log(u) + where(c == c, c, 0))"),
    SINGLE("asinh(x)", "a = abs(x); o = a > 1e9; w = a * a; l = log1p(where(o, a, a + w / (1 + sqrt(1 + w))));"
           TIMES_SIGN_OF_X("l + where(o, 0.693147181, 0)")),
    SINGLE("acosh(x)", "t = x - 1; o = x > 1e9; l = log1p(where(o, t, t + sqrt(fma(t, t, t + t))));"
           "where(x < 1, nan, l + where(o, 0.693147181, 0))"),
    SINGLE("atanh(x)", "a = abs(x);" TIMES_SIGN_OF_X("0.5 * log1p((a + a) / (1 - a))")),
    /* d is 0 where y is even, and 1 where it is odd. */
    SINGLE("pow(x, y)", "v = abs(x);" Y_TIMES_LOG_OF_V "t = a + b;" NEAREST(LOG2E, "254")
           "r = fma(-n, " LN2_HIGH ", a) + fma(-n, " LN2_LOW ", b);" SCALED("1 + " EXPM1_OF_R)
           "p = where(v == 0 || v == inf, where((v < 1) == (y < 0), inf, 0), p);"
           "d = abs(y - 2 * round(y * 0.5)); p = where(d == 1, " TIMES_SIGN_OF_X("p") ", p);"
           "o = x != x || y != y || (x < 0 && v < inf && d > 0 && d < 1);"
           "where(x == 1 || y == 0, 1, where(o, nan, p))"),

    USE(sine, .on = KIND_SINGLE),
    USE(cosine, .on = KIND_SINGLE),
    USE(tangent, .on = KIND_SINGLE),
    SINGLE("asin(x)", ARCSINE TIMES_SIGN_OF_X("where(o, fma(p, -2, 1.57079633), p)")),
    SINGLE("acos(x)", ARCSINE "p = " TIMES_SIGN_OF_X("p") ";"
           "where(o, fma(p, 2, where(x < 0, 3.14159265, 0)), 1.57079633 - p)"),
    SINGLE("atan(x)", "atan2(x, 1)"),
    /* The angle in the first eighth of the circle, reflected into place. */
    SINGLE("atan2(x, y)", "a = abs(x); b = abs(y); o = a > b;"
           "t = where(a == b, where(b == 0, 0, 1), where(o, b, a) / where(o, a, b)); w = t * t;"
           "p = fma(t * w, poly(w, -0.33333153, 0.19993769, -0.14211024, 0.10665893, -7.5519934e-2,"
           "4.3209426e-2, -1.636652e-2, 2.9203598e-3), t); p = where(o, 1.57079633 - p, p);"
           TIMES_SIGN_OF_X("where(as_int32(y) < 0, 3.14159265 - p, p)")),

    SINGLE("round(x)", "where(abs(x) < 8388608, " TIMES_SIGN_OF_X("abs(x) + 8388608 - 8388608") ", x)"),
    SINGLE("floor(x)", "r = round(x); where(r > x, r - 1, r)"),
    SINGLE("ceil(x)", "-floor(-x)"),
    SINGLE("trunc(x)", TIMES_SIGN_OF_X("floor(abs(x))")),
};
// clang-format on

const Pass function_pass = PASS(function_rules);
