/* The little language in which patterns, replacements and derivatives are written.
 *
 *   x + 0              operators as in C, with `//` and `%` rounding down; `&&`, `||` and `!` are bitwise
 *   max(x, y)          any op by its name in the op table; a pattern may leave out trailing sources
 *   int32(x)           a cast; as_int32(x) is a bitcast and raw_int32(x) is C's own conversion
 *   poly(x, 1, 2, 3)   1 + 2 * x + 3 * x * x, by Horner's rule with fma
 *   r:range(n)         in a pattern, names what matched
 *   t = x * x; t + t   in a replacement, names a part
 *
 * Names are single letters. In a pattern `a`, `b` and `c` match only constants, and the others anything. A
 * number takes the dtype of the operand beside it, or else that of `x`. */
#pragma once

#include "graph/node.h"

enum { LETTERS = 26 };

typedef struct Term {
    enum { TERM_NAME, TERM_NUMBER, TERM_OP, TERM_LET } kind;
    char name; /* 0 where an op has none */
    double number;
    Op op;
    DType to; /* for a conversion; VOID matches any */
    int count;
    struct Term *src[3]; /* for a let: the part, then the rest */
} Term;

/* Parses `text`, which must never be freed, once for each context. */
const Term *formula_parse(Context *ctx, const char *text);

/* How a formula's ops become values, which are nodes for rules and nodes with a history for derivatives. */
typedef struct Algebra {
    void *(*apply)(void *user, Op op, DType to, void **operands);
    void *(*number)(void *user, double value, void *like);
    void *user;
} Algebra;

/* `names` has an entry for each letter, and gains those that the formula names. */
void *formula_evaluate(const Term *term, const Algebra *algebra, void **names);

/* What has been parsed so far, kept until the context closes. */
typedef struct RuleCache {
    Arena arena;
    Map parsed;
} RuleCache;

RuleCache *rule_cache(Context *ctx);
void rule_cache_free(Context *ctx);
