/* Laws that hold for values of any dtype. None of them changes a float's bits, bar those of a NaN and the
 * last place of a power: x * 0 stays, for NaN and infinity, and so does x + 0, for minus zero. */
#include "rewrite/rewrite.h"

#include <math.h>

/* Loops keep their counters, since a list of loops has to stay one. */
RULE(known_from_bounds, "x") {
    if (m->x->min != m->x->max || m->x->op == OP_RANGE || is_const(m->x)) return NULL;
    return MAKE(g, .op = OP_CONST, .dtype = m->x->dtype, .device = m->x->device, .shape = m->x->shape,
                .arg.value.i = m->x->min);
}

/* Only a power of two has an exact reciprocal. */
RULE(divide_by_power_of_two, "x / a") {
    int exponent;
    if (fabs(frexp(m->a->arg.value.f, &exponent)) != 0.5 || exponent < -100 || exponent > 100) return NULL;
    return FORMULA(g, "x * (1 / a)", .x = m->x, .a = m->a);
}

RULE(drop_shut_load, "x:load(i, 0)") { return const_like(g, m->x, 0); }

/* Padding selects with the very gate that already zeroes the load. */
RULE(drop_repeated_gate, "where(p, x:load(i, p), 0)") { return m->x; }

static const Rule algebra_rules[] = {
    USE(known_from_bounds, .on = KIND_INDEX | KIND_BOOL),
    LAW("x + 0", "x", .on = INTEGERS),
    LAW("x * 0", "0", .on = INTEGERS),
    LAW("x - 0", "x"),
    LAW("x * 1", "x"),
    LAW("x * -1", "-x", .on = FLOATS),
    LAW("--x", "x"),
    LAW("x + -y", "x - y", .on = FLOATS),
    LAW("x / 1", "x"),
    USE(divide_by_power_of_two),
    LAW("x // 1", "x", .on = INTEGERS),
    LAW("x % 1", "0", .on = INTEGERS),
    LAW("pow(x, 0)", "1"),
    LAW("pow(x, 1)", "x"),
    LAW("pow(x, 2)", "x * x"),
    LAW("pow(x, 3)", "x * x * x"),
    LAW("pow(x, -1)", "1 / x"),
    LAW("pow(x, 0.5)", "where(x == -inf, inf, sqrt(x) + 0)"),
    LAW("max(x, x)", "x"),
    LAW("min(x, x)", "x"),
    LAW("!!x", "x"),
    LAW("x & x", "x"),
    LAW("x | x", "x"),
    LAW("x & 1", "x", .on = KIND_BOOL),
    LAW("x | 0", "x"),
    LAW("x ^ 0", "x"),
    LAW("where(1, x, y)", "x"),
    LAW("where(0, x, y)", "y"),
    LAW("where(p, x, x)", "x"),
    LAW("where(!p, x, y)", "where(p, y, x)"),
    LAW("where(p, where(p, x, y), z)", "where(p, x, z)"),
    USE(drop_shut_load),
    USE(drop_repeated_gate),
};

const Pass algebra_pass = PASS(algebra_rules, .then = &index_pass);
