/* What the element-wise ops mean. Constant folding and the interpreter both come here, so this is the
 * reference that compiled kernels are tested against. Floats are computed as doubles and then rounded. */
#include "graph/ops.h"

#include "base/arena.h"

#include <math.h>
#include <string.h>

#define X(op, ...) {__VA_ARGS__},
const OpInfo ops[OP_COUNT] = {{.name = "none"}, OPS(X)};
#undef X

const int threefry_rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};

Op op_named(const char *name) {
    FOR(op, OP_COUNT)
        if (!strcmp(ops[op].name, name)) return op;
    return OP_NONE;
}

Number op_identity(Op combine, DType dtype) {
    if (combine == OP_MAX) return number_lowest(dtype);
    if (combine == OP_MIN) return number_highest(dtype);
    return number_cast(dtype, INT64, (Number){.i = combine == OP_MUL});
}

static uint64_t threefry(uint64_t key, uint64_t counter) {
    uint32_t keys[3] = {key, key >> 32, key ^ (key >> 32) ^ THREEFRY_PARITY};
    uint32_t low = counter + keys[0], high = (counter >> 32) + keys[1];
    FOR(round, THREEFRY_ROUNDS) {
        int rotation = threefry_rotations[round % 8], injection = round / 4 + 1;
        low += high;
        high = (high << rotation | high >> (32 - rotation)) ^ low;
        if (round % 4 < 3) continue;
        low += keys[injection % 3];
        high += keys[(injection + 1) % 3] + injection;
    }
    return (uint64_t)high << 32 | low;
}

static double float_modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static uint64_t floor_divide(Number a, Number b, bool is_unsigned) {
    if (b.i == 0) return 0;
    if (is_unsigned) return a.u / b.u;
    if (b.i == -1) return -a.u;
    return a.i / b.i - (a.i % b.i != 0 && (a.i < 0) != (b.i < 0));
}

static uint64_t truncating_divide(Number a, Number b, bool is_unsigned) {
    return is_unsigned || b.i == 0 || b.i == -1 ? floor_divide(a, b, is_unsigned) : (uint64_t)(a.i / b.i);
}

/* One case of a switch over ops: sets `field` of each result from the operands a, b and c. */
#define MAP(op, field, expression)                                                                           \
    case OP_##op:                                                                                            \
        FOR(k, count) {                                                                                      \
            __attribute__((unused)) Number a = in[0][k], b = in[1][k], c = in[2][k];                         \
            out[k].field = (expression);                                                                     \
        }                                                                                                    \
        break

static void compute_floats(Op op, bool single, int count, Number *out, const Number *const *in) {
    switch (op) {
        MAP(NEG, f, -a.f);
        MAP(ABS, f, fabs(a.f));
        MAP(RELU, f, a.f < 0 ? 0 : a.f);
        MAP(SIGMOID, f, 1 / (1 + exp(-a.f)));
        MAP(ROUND, f, nearbyint(a.f));
        MAP(SQRT, f, sqrt(a.f));
        MAP(FLOOR, f, floor(a.f));
        MAP(CEIL, f, ceil(a.f));
        MAP(TRUNC, f, trunc(a.f));
        MAP(EXP, f, exp(a.f));
        MAP(EXP2, f, exp2(a.f));
        MAP(EXPM1, f, expm1(a.f));
        MAP(LOG, f, log(a.f));
        MAP(LOG2, f, log2(a.f));
        MAP(LOG1P, f, log1p(a.f));
        MAP(SIN, f, sin(a.f));
        MAP(COS, f, cos(a.f));
        MAP(TAN, f, tan(a.f));
        MAP(ASIN, f, asin(a.f));
        MAP(ACOS, f, acos(a.f));
        MAP(ATAN, f, atan(a.f));
        MAP(SINH, f, sinh(a.f));
        MAP(COSH, f, cosh(a.f));
        MAP(TANH, f, tanh(a.f));
        MAP(ASINH, f, asinh(a.f));
        MAP(ACOSH, f, acosh(a.f));
        MAP(ATANH, f, atanh(a.f));
        MAP(ERF, f, erf(a.f));
        MAP(ADD, f, a.f + b.f);
        MAP(SUB, f, a.f - b.f);
        MAP(MUL, f, a.f * b.f);
        MAP(DIV, f, a.f / b.f);
        MAP(IDIV, f, floor(single ? (float)(a.f / b.f) : a.f / b.f));
        MAP(MOD, f, float_modulo(a.f, b.f));
        MAP(REM, f, fmod(a.f, b.f));
        MAP(POW, f, b.f == 0 ? 1 : pow(a.f, b.f)); /* even of a signalling NaN */
        MAP(ATAN2, f, atan2(a.f, b.f));
        MAP(MAX, f, a.f > b.f || isnan(a.f) ? a.f : b.f);
        MAP(MIN, f, a.f < b.f || isnan(a.f) ? a.f : b.f);
        MAP(FMA, f, single ? fmaf((float)a.f, (float)b.f, (float)c.f) : fma(a.f, b.f, c.f));
        MAP(LT, i, a.f < b.f);
        MAP(LE, i, a.f <= b.f);
        MAP(EQ, i, a.f == b.f);
        MAP(NE, i, a.f != b.f);
    default: break;
    }
    if (single && !op_is(op, COMPARES))
        FOR(k, count) out[k].f = (float)out[k].f;
}

static void compute_integers(Op op, DType dtype, int count, Number *out, const Number *const *in) {
    bool is_unsigned = is_kind(dtype, KIND_UNSIGNED | KIND_BOOL);
    uint64_t shift_mask = 8 * dtypes[dtype].bytes - 1;
#define LESS(a, b) (is_unsigned ? (a).u < (b).u : (a).i < (b).i)
    switch (op) {
        MAP(NEG, u, -a.u);
        MAP(ABS, u, !is_unsigned && a.i < 0 ? -a.u : a.u);
        MAP(RELU, u, !is_unsigned && a.i < 0 ? 0 : a.u);
        MAP(NOT, u, dtype == BOOL ? !a.u : ~a.u);
        MAP(ADD, u, a.u + b.u);
        MAP(SUB, u, a.u - b.u);
        MAP(MUL, u, a.u * b.u);
        MAP(IDIV, u, floor_divide(a, b, is_unsigned));
        MAP(MOD, u, b.u ? a.u - floor_divide(a, b, is_unsigned) * b.u : 0);
        MAP(QUOT, u, truncating_divide(a, b, is_unsigned));
        MAP(REM, u, a.u - truncating_divide(a, b, is_unsigned) * b.u);
        MAP(MAX, u, LESS(a, b) ? b.u : a.u);
        MAP(MIN, u, LESS(a, b) ? a.u : b.u);
        MAP(LT, i, LESS(a, b));
        MAP(LE, i, !LESS(b, a));
        MAP(EQ, i, a.u == b.u);
        MAP(NE, i, a.u != b.u);
        MAP(AND, u, a.u & b.u);
        MAP(OR, u, a.u | b.u);
        MAP(XOR, u, a.u ^ b.u);
        MAP(SHL, u, a.u << (b.u & shift_mask));
        MAP(SHR, u, is_unsigned ? a.u >> (b.u & shift_mask) : (uint64_t)(a.i >> (b.u & shift_mask)));
        MAP(RANDOM, u, threefry(a.u, b.u));
    default: break;
    }
    if (dtype != BOOL && dtypes[dtype].bytes < 8)
        FOR(k, count) out[k] = number_unpack(dtype, out[k].u);
}

void op_compute(Op op, DType to, DType from, int count, Number *out, const Number *const *operands) {
    const Number *in[3];
    FOR(i, 3) in[i] = operands[i < ops[op].sources ? i : 0];
    switch (op) {
        MAP(WHERE, u, a.i ? b.u : c.u);
        MAP(CAST, u, number_cast(to, from, a).u);
        MAP(CONVERT, u, number_cast(to, from, a).u);
        MAP(BITCAST, u, number_unpack(to, number_pack(from, a)).u);
    default:
        if (is_float(from))
            compute_floats(op, from == FLOAT32, count, out, in);
        else
            compute_integers(op, from, count, out, in);
    }
}
