/* Index arithmetic, simplified by bounds. Pushing loops through reshapes and windows breeds quotients and
 * remainders; these rules take out all but those that the data's layout really needs. Sums are kept in the
 * normal form of linear.h, and a bounded numerator is made non-negative, so that C's division serves. */
#include "rewrite/linear.h"
#include "rewrite/rewrite.h"

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a < 0 ? -a : a; }
static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/* x = high * unit + low */
typedef struct {
    Node *high, *low;
} Digits;

/* Puts every multiple of `unit` into `high`, and as much of the constant as leaves 0 <= min(low) < unit. */
static Digits split_at(Graph *g, Node *x, int64_t unit) {
    Linear sum = linear_of(g, x), high = {0}, low = {.constant = sum.constant};
    EACH(term, sum.terms) {
        bool divides = term->factor % unit == 0;
        linear_add(g, divides ? &high : &low, term->node, divides ? term->factor / unit : term->factor);
    }
    int64_t least = linear_node(g, low)->min;
    high.constant = least > -MAX_ELEMENTS ? floor_div(least, unit) : 0;
    low.constant -= high.constant * unit;
    return (Digits){linear_node(g, high), linear_node(g, low)};
}

/* The largest factor of `divisor` below which x has a part that never carries, or 1. */
static int64_t carry_free_unit(Graph *g, Node *x, int64_t divisor) {
    int64_t best = 1;
    Linear sum = linear_of(g, x);
    EACH(term, sum.terms) {
        int64_t unit = gcd(divisor, term->factor);
        if (unit <= best) continue;
        Node *low = split_at(g, x, unit).low;
        if (low->min >= 0 && low->max < unit) best = unit;
    }
    return best;
}

/* (8 * i + j + 9) // 4 is 2 * i + 2 + (j + 1) // 4. */
RULE(divide_multiples, "x // a") {
    Digits x = split_at(g, m->x, m->a->max);
    return x.low == m->x ? NULL : add(g, x.high, idiv(g, x.low, m->a));
}

RULE(drop_multiples, "x % a") { return mod(g, split_at(g, m->x, m->a->max).low, m->a); }

/* For j < 4, (4 * i + j) // 12 is i // 3, and (4 * i + j) % 12 is i % 3 * 4 + j. */
static Node *cancel_unit(Graph *g, const Match *m, const char *result) {
    int64_t unit = carry_free_unit(g, m->x, m->a->max);
    if (unit == 1) return NULL;
    Digits x = split_at(g, m->x, unit);
    return FORMULA(g, result, .h = x.high, .l = x.low, .u = integer(g, unit), .a = m->a);
}

RULE(cancel_in_quotient, "x // a") { return cancel_unit(g, m, "h // (a // u)"); }
RULE(cancel_in_remainder, "x % a") { return cancel_unit(g, m, "h % (a // u) * u + l"); }

/* Likewise 4 * i + j < 12 is i < 3, so that a gate which shuts whole runs does not depend on the place in
 * one. */
RULE(cancel_in_upper_bound, "x < a") { return cancel_unit(g, m, "h < a // u"); }
RULE(cancel_in_lower_bound, "a <= x") { return cancel_unit(g, m, "a // u <= h"); }

static bool contains(Graph *g, const Linear *sum, Node *part, int64_t factor) {
    Linear wanted = linear_of(g, part);
    EACH(term, wanted.terms)
        if (linear_factor(sum, term->node) != term->factor * factor) return false;
    return wanted.terms.count > 0;
}

/* Beside the digit x % a, looks for the rest of x, x // a * a, or for its next digit, x // a % b * a. */
static bool join_digit(Graph *g, Linear *sum, Multiple digit) {
    Node *x = digit.node->src[0], *a = digit.node->src[1], *whole = NULL;
    Node *rest = simplify(g, idiv(g, x, a)), *above = rest;
    int64_t factor = digit.factor * a->max;
    if (contains(g, sum, rest, factor)) whole = x;
    EACH(other, sum->terms) {
        if (whole || other->factor != factor || other->node->op != OP_MOD) continue;
        Node *b = other->node->src[1];
        if (!is_const(b) || b->max <= 0 || simplify(g, mod(g, rest, b)) != other->node) continue;
        whole = mod(g, x, mul(g, a, b));
        above = other->node;
    }
    if (!whole) return false;
    linear_add(g, sum, digit.node, -digit.factor);
    linear_add(g, sum, above, -factor);
    linear_add(g, sum, whole, digit.factor);
    return true;
}

RULE(normalize_sum, "x") {
    Op op = m->x->op;
    if (op != OP_ADD && op != OP_SUB && op != OP_NEG && op != OP_MUL) return NULL;
    Linear sum = linear_of(g, m->x);
    EACH(term, sum.terms) {
        Node *node = term->node;
        bool is_digit = node->op == OP_MOD && is_const(node->src[1]) && node->src[1]->max > 0;
        if (is_digit && sum.terms.count > 1 && join_digit(g, &sum, *term)) break;
    }
    return linear_node(g, sum);
}

#define INDEX_LAW(...) LAW(__VA_ARGS__, .on = KIND_INDEX)

static const Rule index_rules[] = {
    INDEX_LAW("x % y", "x", .given = "0 <= x && x < y"),
    INDEX_LAW("(x // a) // b", "x // (a * b)", .given = "a > 0 && b > 0"),
    INDEX_LAW("(x // a + c) // b", "(x + c * a) // (a * b)", .given = "a > 0 && b > 0"),
    INDEX_LAW("(x % a) % b", "x % b", .given = "a > 0 && b > 0 && a % b == 0"),
    INDEX_LAW("(x % a) // b", "x // b % (a // b)", .given = "a > 0 && b > 0 && a % b == 0"),
    USE(divide_multiples, .on = KIND_INDEX, .given = "a > 0"),
    USE(drop_multiples, .on = KIND_INDEX, .given = "a > 0"),
    USE(cancel_in_quotient, .on = KIND_INDEX, .given = "a > 0"),
    USE(cancel_in_remainder, .on = KIND_INDEX, .given = "a > 0"),
    USE(cancel_in_upper_bound, .on = KIND_INDEX),
    USE(cancel_in_lower_bound, .on = KIND_INDEX),
    /* A symbolic size has only loose bounds, but a loop over it stays below it. */
    INDEX_LAW("x:range(n) // n", "0"),
    INDEX_LAW("x:range(n) % n", "x"),
    INDEX_LAW("(y * n + x:range(n)) // n", "y"),
    INDEX_LAW("(y * n + x:range(n)) % n", "x"),
    INDEX_LAW("x:range(n) < n", "bool(1)"),
    INDEX_LAW("x // n * n + x % n", "x", .given = "n > 0"),
    INDEX_LAW("x == x", "bool(1)"),
    INDEX_LAW("max(x, y)", "x", .given = "y <= x"),
    INDEX_LAW("min(x, y)", "x", .given = "x <= y"),
    USE(normalize_sum, .on = KIND_INDEX),
};

const Pass index_pass = PASS(index_rules);
