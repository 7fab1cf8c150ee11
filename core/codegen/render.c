/* Renders a program as C with GNU vector extensions, a statement to a line. A scalar bool is 0 or 1, a vector
 * of them is a mask of 32-bit lanes, and a half is its bits. */
#include "codegen/program.h"

#include <inttypes.h>
#include <math.h>

typedef struct Renderer {
    Program *p;
    Arena *arena;
    Text text;
    Map names;
    bool wide_indices; /* some vector of indices does not fit 32 bits */
} Renderer;

#define FORMAT(...) arena_format(r->arena, __VA_ARGS__)

static const char *element_type(const Renderer *r, DType dtype, bool vector) {
    static const char *const names[] = {
        [BOOL] = "i32",  [INT8] = "i8",      [INT16] = "i16",   [INT32] = "i32",  [INT64] = "i64",
        [UINT8] = "u8",  [UINT16] = "u16",   [UINT32] = "u32",  [UINT64] = "u64", [FLOAT16] = "u16",
        [INDEX] = "i64", [BFLOAT16] = "u16", [FLOAT32] = "f32", [FLOAT64] = "f64"};
    return dtype == INDEX && vector && !r->wide_indices ? "i32" : names[dtype];
}

static const char *type(Renderer *r, DType dtype, bool vector) {
    return FORMAT("%s%s", vector ? "v" : "", element_type(r, dtype, vector));
}

/* As a whole mantissa and an exponent, which is exact and has no decimal point for the locale to change. */
static const char *float_literal(Renderer *r, double value, const char *suffix) {
    const char *sign = signbit(value) ? "-" : "";
    if (!isfinite(value))
        return FORMAT(isnan(value) ? "(%s__builtin_nan%s(\"\"))" : "(%s__builtin_inf%s())", sign, suffix);
    int exponent;
    uint64_t mantissa = (uint64_t)ldexp(frexp(fabs(value), &exponent), 53);
    int zeros = mantissa ? __builtin_ctzll(mantissa) : 53;
    return FORMAT("(%s0x%" PRIx64 "p%d%s)", sign, mantissa >> zeros, exponent - 53 + zeros, suffix);
}

static const char *literal(Renderer *r, const Node *node) {
    Number value = node->arg.value;
    if (is_kind(node->dtype, FLOATS)) return float_literal(r, value.f, node->dtype == FLOAT32 ? "f" : "");
    if (is_kind(node->dtype, KIND_INDEX | KIND_BOOL) && 0 <= value.i && value.i <= INT32_MAX)
        return FORMAT("%" PRId64, value.i);
    return FORMAT("((%s)0x%" PRIx64 "u)", type(r, node->dtype, false), number_pack(node->dtype, value));
}

static const char *name(Renderer *r, const Node *node) {
    if (is_const(node)) return literal(r, node);
    if (node->op == OP_COUNTER) return FORMAT("t%d", node->arg.id);
    if (!map_get(&r->names, node)) map_put(r->arena, &r->names, node, FORMAT("x%zu", r->names.count));
    return map_get(&r->names, node);
}

/* A scalar that meets a vector is repeated in every lane. */
static const char *operand(Renderer *r, const Node *node, bool vector) {
    if (!vector || node->vector) return name(r, node);
    return FORMAT("((%s){X%d(%s%s)})", type(r, node->dtype, true), r->p->lanes,
                  node->dtype == BOOL ? "-" : "", name(r, node));
}

static const char *address(Renderer *r, int buffer, DType dtype, const Node *index) {
    const char *base = buffer == SCRATCH ? "scratch" : FORMAT("b%d", buffer);
    return FORMAT("((%s *)%s + %s)", type(r, dtype, false), base, name(r, index));
}

static const char *load(Renderer *r, const Node *n) {
    const char *at = address(r, n->arg.id, n->dtype, n->src[0]), *t = type(r, n->dtype, n->vector), *value;
    if (!n->vector)
        value = FORMAT("*%s", at);
    else if (is_integer(n->src[2], r->p->lanes))
        value = FORMAT("UNALIGNED(%s, %s)", t, at);
    else if (!is_const(n->src[2]))
        value = FORMAT("EACH_LANE(%s, l < %s ? %s[l] : 0)", t, name(r, n->src[2]), at);
    else {
        Text list = {.arena = r->arena};
        FOR(lane, n->src[2]->max) text_add(&list, "%s[%d], ", at, lane);
        value = FORMAT("(%s){%s}", t, list.at ? list.at : "0");
    }
    return is_integer(n->src[1], 1) ? value : FORMAT("%s ? %s : (%s){0}", name(r, n->src[1]), value, t);
}

static const char *list_of_lanes(Renderer *r, const Node *n) {
    Text list = {.arena = r->arena};
    FOR(lane, r->p->lanes)
        text_add(&list, "%s%s", lane ? ", " : "",
                 n->op == OP_LANE ? FORMAT("%d", lane) : name(r, n->src[lane]));
    return FORMAT("(%s){%s}", type(r, n->dtype, true), list.at);
}

static const char *weave(Renderer *r, const Node *n) {
    int run = n->arg.id, odd = n->arg.min ? run : 0;
    Text list = {.arena = r->arena};
    FOR(lane, r->p->lanes) text_add(&list, ", %d", odd + (lane & run ? r->p->lanes + lane - run : lane));
    return FORMAT("SHUFFLE(vi%s, %s, %s%s)", element_type(r, n->dtype, true) + 1, name(r, n->src[0]),
                  name(r, n->src[1]), list.at);
}

static const char *comparison(Renderer *r, bool vector, const char *a, const char *symbol, const char *b) {
    return FORMAT(vector ? "CONVERT(vi32, %s %s %s)" : "%s %s %s", a, symbol, b);
}

static const char *selection(Renderer *r, const Node *n, const char *mask, const char *a, const char *b) {
    if (!n->vector) return FORMAT("%s ? %s : %s", mask, a, b);
    const char *bits = element_type(r, n->dtype, true) + 1;
    return FORMAT("SELECT(%s, vi%s, %s, %s, %s)", type(r, n->dtype, true), bits, mask, a, b);
}

static const char *library_call(Renderer *r, const Node *n, const char *const *x) {
    const char *function = n->op == OP_REM ? "fmod" : n->op == OP_ROUND ? "rint" : ops[n->op].name;
    const char *lane = n->vector ? "[l]" : "", *second = n->count > 1 ? FORMAT(", %s%s", x[1], lane) : "";
    const char *call =
        FORMAT("__builtin_%s%s(%s%s%s)", function, n->dtype == FLOAT32 ? "f" : "", x[0], lane, second);
    return n->vector ? FORMAT("EACH_LANE(%s, %s)", type(r, n->dtype, true), call) : call;
}

/* Division is cheaper without a sign, and cheaper still in 32 bits. */
static const char *division(Renderer *r, const Node *n, const char *const *x) {
    const Node *a = n->src[0], *b = n->src[1];
    const char *narrowed = "";
    if (n->dtype == INDEX && !n->vector && a->min >= 0 && b->min > 0)
        narrowed = a->max <= UINT32_MAX && b->max <= UINT32_MAX ? "(u32)" : "(u64)";
    return FORMAT("%s%s %s %s%s", narrowed, x[0], n->op == OP_QUOT ? "/" : "%", narrowed, x[1]);
}

static const char *elementwise(Renderer *r, const Node *n) {
    static const char *const symbols[OP_COUNT] = {
        [OP_ADD] = "+", [OP_SUB] = "-",  [OP_MUL] = "*", [OP_DIV] = "/", [OP_AND] = "&",
        [OP_OR] = "|",  [OP_XOR] = "^",  [OP_LT] = "<",  [OP_LE] = "<=", [OP_EQ] = "==",
        [OP_NE] = "!=", [OP_SHL] = "<<", [OP_SHR] = ">>"};
    const char *x[3] = {"", "", ""}, *t = type(r, n->dtype, n->vector), *symbol = symbols[n->op];
    const char *precision = n->dtype == FLOAT32 ? "f, s" : ", d";
    FOR(i, n->count) x[i] = operand(r, n->src[i], n->vector);
    if (op_is(n->op, COMPARES)) return comparison(r, n->vector, x[0], symbol, x[1]);
    switch (n->op) {
    case OP_CAST:
    case OP_CONVERT: return FORMAT(n->vector ? "CONVERT(%s, %s)" : "(%s)%s", t, x[0]);
    case OP_BITCAST:
        return n->vector ? FORMAT("(%s)%s", t, x[0])
                         : FORMAT("BITCAST(%s, %s, %s)", t, type(r, n->src[0]->dtype, false), x[0]);
    case OP_NEG: return FORMAT("-%s", x[0]);
    case OP_NOT: return FORMAT(n->dtype == BOOL && !n->vector ? "!%s" : "~%s", x[0]);
    case OP_SHL:
    case OP_SHR: return FORMAT("%s %s (%s & %d)", x[0], symbol, x[1], 8 * dtypes[n->dtype].bytes - 1);
    case OP_MAX:
    case OP_MIN:
        return selection(r, n, comparison(r, n->vector, x[0], n->op == OP_MAX ? ">" : "<", x[1]), x[0], x[1]);
    case OP_WHERE: return selection(r, n, x[0], x[1], x[2]);
    case OP_FMA:
        if (n->vector) return FORMAT("VFMA(%s, %s, %s, %s, %s)", t, precision, x[0], x[1], x[2]);
        return FORMAT("FMA(%s, %s, %s, %s)", n->dtype == FLOAT32 ? "f" : "", x[0], x[1], x[2]);
    case OP_SQRT: return n->vector ? FORMAT("VSQRT(%s, %s, %s)", t, precision, x[0]) : library_call(r, n, x);
    case OP_QUOT:
    case OP_REM: return is_float(n->dtype) ? library_call(r, n, x) : division(r, n, x);
    default: return symbol ? FORMAT("%s %s %s", x[0], symbol, x[1]) : library_call(r, n, x);
    }
}

static const char *expression(Renderer *r, const Node *n) {
    switch (n->op) {
    case OP_CONST:
    case OP_COUNTER:
    case OP_VARIABLE: return name(r, n);
    case OP_PARAM: return FORMAT("((const %s *)scalars)[%d]", is_float(n->dtype) ? "f64" : "i64", n->arg.id);
    case OP_LOAD:
    case OP_VLOAD: return load(r, n);
    case OP_LANE:
    case OP_STACK: return list_of_lanes(r, n);
    case OP_WEAVE: return weave(r, n);
    case OP_EXTRACT: return FORMAT("%s%s[%d]", n->dtype == BOOL ? "-" : "", name(r, n->src[0]), n->arg.id);
    default: return elementwise(r, n);
    }
}

static const char *put(Renderer *r, const Statement *s) {
    const char *at = address(r, s->buffer, s->value->dtype, s->target),
               *value = operand(r, s->value, s->count);
    const char *equals = s->adds ? "+=" : "=";
    if (!s->count) return FORMAT("*%s %s %s;", at, equals, value);
    if (is_integer(s->count, r->p->lanes))
        return FORMAT("UNALIGNED(%s, %s) %s %s;", type(r, s->value->dtype, true), at, equals, value);
    return FORMAT("%sfor (int l = 0; l < %s; l++) %s[l] = %s[l];",
                  is_const(s->count) ? "_Pragma(\"GCC unroll 16\") " : "", name(r, s->count), at, value);
}

static const char *definition(Renderer *r, const Node *target, const Node *value) {
    const char *right = target->vector && !value->vector ? operand(r, value, true) : expression(r, value);
    return FORMAT("%s %s = %s;", type(r, target->dtype, target->vector), name(r, target), right);
}

static const char *first_line(Renderer *r, const Statement *s) {
    const char *target = s->target ? name(r, s->target) : "";
    switch (s->kind) {
    case LET: return definition(r, s->target, s->target);
    case DECLARE: return definition(r, s->target, s->value);
    case ASSIGN: return FORMAT("%s = %s;", target, operand(r, s->value, s->target->vector));
    case PUT: return put(r, s);
    case SORT: return FORMAT("sort_pairs((Pair *)scratch, %s);", name(r, s->count));
    case LOOP: return FORMAT("for (i64 %s = 0; %s < %s; %s++) {", target, target, name(r, s->count), target);
    case TASKS: return FORMAT("for (i64 %s; (%s = worker->next(worker)) >= 0;) {", target, target);
    default: return s->value ? FORMAT("if (%s) {", name(r, s->value)) : "{";
    }
}

static void render_block(Renderer *r, Block block, int depth) {
    EACH(statement, block) {
        text_add(&r->text, "%*s%s\n", 2 * depth, "", first_line(r, statement));
        if (statement->kind < LOOP) continue;
        render_block(r, statement->body, depth + 1);
        text_add(&r->text, "%*s}\n", 2 * depth, "");
    }
}

static bool is_wide(const Node *n) { return n->dtype == INDEX && (n->min < INT32_MIN || n->max > INT32_MAX); }

/* Notes what the whole function has to know before its first line. Returns the number of buffers. */
static int survey(Renderer *r, Block block) {
    int buffers = 0;
    EACH(s, block) {
        const Node *n = s->kind == LET ? s->target : s->kind == DECLARE ? s->value : NULL;
        if (n && n->vector && op_is(n->op, ELEMENTWISE))
            FOR(i, n->count) r->wide_indices |= is_wide(n) || is_wide(n->src[i]);
        int buffer = n && (n->op == OP_LOAD || n->op == OP_VLOAD) ? n->arg.id : s->buffer;
        buffers = (int)max64(max64(buffers, buffer + 1), survey(r, s->body));
    }
    return buffers;
}

const char *render_program(Program *p) {
    Renderer r = {.p = p, .arena = p->g->arena, .text.arena = p->g->arena};
    text_add(&r.text, "void KERNEL(void *const *buffers, const void *scalars, Worker *worker) {\n");
    text_add(&r.text, "  VECTORS(%d)\n  char *scratch = worker->scratch", p->lanes);
    int buffers = survey(&r, p->body);
    FOR(i, buffers) text_add(&r.text, ", *b%d = buffers[%d]", i, i);
    text_add(&r.text, ";\n");
    render_block(&r, p->body, 1);
    text_add(&r.text, "}\n");
    return r.text.at;
}
