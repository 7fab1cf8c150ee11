/* Parses formulas by precedence climbing, and evaluates them. */
#include "rewrite/formula.h"

#include <math.h>
#include <string.h>

typedef struct {
    Context *ctx;
    Arena *arena;
    const char *text, *at;
} Parser;

/* Each comes before the shorter ones that it starts with. */
static const struct {
    const char *spelling;
    int precedence;
    Op op;
    bool swapped;
} operators[] = {
    {"||", 1, OP_OR, false},  {"&&", 2, OP_AND, false},  {"==", 3, OP_EQ, false}, {"!=", 3, OP_NE, false},
    {"<<", 7, OP_SHL, false}, {">>", 7, OP_SHR, false},  {"<=", 3, OP_LE, false}, {">=", 3, OP_LE, true},
    {"<", 3, OP_LT, false},   {">", 3, OP_LT, true},     {"|", 4, OP_OR, false},  {"^", 5, OP_XOR, false},
    {"&", 6, OP_AND, false},  {"+", 8, OP_ADD, false},   {"-", 8, OP_SUB, false}, {"*", 9, OP_MUL, false},
    {"%", 9, OP_MOD, false},  {"//", 9, OP_IDIV, false}, {"/", 9, OP_DIV, false},
};

static _Noreturn void complain(Parser *p) { fail(p->ctx, "cannot parse \"%s\" at \"%s\"", p->text, p->at); }
static bool is_digit(char c) { return '0' <= c && c <= '9'; }

static bool sees(Parser *p, const char *token) {
    p->at += strspn(p->at, " ");
    return !strncmp(p->at, token, strlen(token));
}

static bool take(Parser *p, const char *token) {
    if (!sees(p, token)) return false;
    p->at += strlen(token);
    return true;
}

static Term *new_term(Parser *p, Term term) { return arena_copy(p->arena, &term, sizeof term); }

static Term *op_term(Parser *p, Op op, Term *a, Term *b) {
    return new_term(p, (Term){.kind = TERM_OP, .op = op, .to = VOID, .count = b ? 2 : 1, .src = {a, b}});
}

/* By hand, since strtod follows the locale. Exact while the digits fit a double. */
static double parse_number(Parser *p) {
    static const char digits[] = "0123456789ABCDEF";
    int base = take(p, "0x") ? 16 : 10, exponent = 0;
    double value = 0;
    for (bool fraction = false;; p->at++) {
        const char *digit = memchr(digits, *p->at, base);
        if (!digit && *p->at != '.') break;
        if (digit) value = value * base + (double)(digit - digits);
        exponent -= digit && fraction;
        fraction |= !digit;
    }
    if (*p->at == 'e') {
        p->at++;
        exponent += take(p, "-") ? -(int)parse_number(p) : (int)parse_number(p);
    }
    return exponent < 0 ? value / pow(10, -exponent) : value * pow(10, exponent);
}

static Term *parse_expression(Parser *p, int weakest);

static Term *parse_coefficients(Parser *p, Term *variable) {
    if (!take(p, ",")) complain(p);
    Term *first = parse_expression(p, 0);
    if (take(p, ")")) return first;
    Term *rest = parse_coefficients(p, variable);
    return new_term(
        p, (Term){.kind = TERM_OP, .op = OP_FMA, .to = VOID, .count = 3, .src = {variable, rest, first}});
}

static Term *parse_call(Parser *p, const char *word) {
    if (!strcmp(word, "poly")) return parse_coefficients(p, parse_expression(p, 0));
    Term call = {.kind = TERM_OP, .op = op_named(word), .to = VOID};
    if (!call.op) {
        const char *prefix_end = strchr(word, '_');
        int to = dtype_named(prefix_end ? prefix_end + 1 : word);
        if (to < 0) complain(p);
        call.op = !prefix_end ? OP_CAST : !strncmp(word, "as_", 3) ? OP_BITCAST : OP_CONVERT;
        call.to = to;
    }
    while (!take(p, ")")) {
        if (call.count == COUNT(call.src) || (call.count && !take(p, ","))) complain(p);
        call.src[call.count++] = parse_expression(p, 0);
    }
    return new_term(p, call);
}

static Term *parse_operand(Parser *p);

static Term *parse_word(Parser *p) {
    int length = (int)strspn(p->at, "abcdefghijklmnopqrstuvwxyz0123456789_");
    const char *word = arena_format(p->arena, "%.*s", length, p->at);
    p->at += length;
    if (!strcmp(word, "inf") || !strcmp(word, "nan"))
        return new_term(p, (Term){.kind = TERM_NUMBER, .number = *word == 'i' ? INFINITY : NAN});
    if (take(p, "(")) return parse_call(p, word);
    if (length != 1) complain(p);
    if (!sees(p, "==") && take(p, "=")) {
        Term let = {.kind = TERM_LET, .name = *word, .src[0] = parse_expression(p, 0)};
        if (!take(p, ";")) complain(p);
        let.src[1] = parse_expression(p, 0);
        return new_term(p, let);
    }
    Term *term = take(p, ":") ? parse_operand(p) : new_term(p, (Term){.kind = TERM_NAME});
    term->name = *word;
    return term;
}

static Term *parse_operand(Parser *p) {
    if (take(p, "!")) return op_term(p, OP_NOT, parse_operand(p), NULL);
    if (take(p, "-")) {
        Term *operand = parse_operand(p);
        if (operand->kind != TERM_NUMBER) return op_term(p, OP_NEG, operand, NULL);
        operand->number = -operand->number;
        return operand;
    }
    if (take(p, "(")) {
        Term *inner = parse_expression(p, 0);
        if (!take(p, ")")) complain(p);
        return inner;
    }
    return is_digit(*p->at) ? new_term(p, (Term){.kind = TERM_NUMBER, .number = parse_number(p)})
                            : parse_word(p);
}

static Term *parse_expression(Parser *p, int weakest) {
    Term *left = parse_operand(p);
    for (;;) {
        int i = 0;
        while (i < COUNT(operators) && !sees(p, operators[i].spelling)) i++;
        if (i == COUNT(operators) || operators[i].precedence <= weakest) return left;
        take(p, operators[i].spelling);
        Term *right = parse_expression(p, operators[i].precedence);
        left = operators[i].swapped ? op_term(p, operators[i].op, right, left)
                                    : op_term(p, operators[i].op, left, right);
    }
}

RuleCache *rule_cache(Context *ctx) {
    if (!ctx->rules) {
        ctx->rules = host_alloc(ctx, sizeof *ctx->rules);
        ctx->rules->arena.ctx = ctx;
    }
    return ctx->rules;
}

void rule_cache_free(Context *ctx) {
    if (ctx->rules) arena_free(&ctx->rules->arena);
    host_free(ctx, ctx->rules);
}

const Term *formula_parse(Context *ctx, const char *text) {
    RuleCache *cache = rule_cache(ctx);
    Term *term = map_get(&cache->parsed, text);
    if (term) return term;
    Parser parser = {ctx, &cache->arena, text, text};
    term = parse_expression(&parser, 0);
    if (*parser.at) complain(&parser);
    map_put(&cache->arena, &cache->parsed, text, term);
    return term;
}

static void *evaluate_op(const Term *term, const Algebra *algebra, void **names) {
    void *operands[3] = {0}, *like = names['x' - 'a'];
    FOR(i, term->count) {
        if (term->src[i]->kind == TERM_NUMBER) continue;
        operands[i] = formula_evaluate(term->src[i], algebra, names);
        if (term->op != OP_WHERE || i > 0) like = operands[i];
    }
    FOR(i, term->count)
        if (!operands[i]) operands[i] = algebra->number(algebra->user, term->src[i]->number, like);
    return algebra->apply(algebra->user, term->op, term->to, operands);
}

void *formula_evaluate(const Term *term, const Algebra *algebra, void **names) {
    for (; term->kind == TERM_LET; term = term->src[1])
        names[term->name - 'a'] = formula_evaluate(term->src[0], algebra, names);
    if (term->kind == TERM_NAME) return names[term->name - 'a'];
    if (term->kind == TERM_NUMBER) return algebra->number(algebra->user, term->number, names['x' - 'a']);
    return evaluate_op(term, algebra, names);
}
