/* Renders one node, in terms of the names of its sources. */
#include "codegen/render.h"

#include "rewrite/linear.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *render_template(Renderer *r, const char *template, const char *name, int64_t number) {
    Text text = {.arena = r->arena};
    for (int plain;; template += plain + 1) {
        plain = (int)strcspn(template, "#$");
        text_add(&text, "%.*s", plain, template);
        if (!template[plain]) return text.at;
        text_add(&text, "%s", template[plain] == '$' ? name : FORMAT("%" PRId64, number));
    }
}

const char *render_type(Renderer *r, DType dtype, bool vector) {
    static const char *const names[] = {
        [BOOL] = "vi32",  [INT8] = "vi8",      [INT16] = "vi16",   [INT32] = "vi32",  [INT64] = "vi64",
        [UINT8] = "vu8",  [UINT16] = "vu16",   [UINT32] = "vu32",  [UINT64] = "vu64", [FLOAT16] = "vu16",
        [INDEX] = "vi64", [BFLOAT16] = "vu16", [FLOAT32] = "vf32", [FLOAT64] = "vf64"};
    return names[dtype == INDEX && vector && !r->wide_indices ? INT32 : dtype] + !vector;
}

const char *render_type_of(Renderer *r, const Node *node) {
    bool narrows = node->dtype == INDEX && !node->vector && r->p->target->lockstep > 1 && !is_wide(node);
    return render_type(r, narrows ? INT32 : node->dtype, node->vector);
}

static const char *bits_of(Renderer *r, DType dtype) { return render_type(r, dtype, true) + 2; }
static const char *suffix_of(DType dtype) { return dtype == FLOAT32 ? "f" : ""; }

/* As a whole mantissa and an exponent, which is exact and has no decimal point for the locale to change. */
static const char *float_literal(Renderer *r, DType dtype, Number number) {
    if (!isfinite(number.f))
        return FORMAT("BITCAST(f%s, u%s, 0x%" PRIx64 "u)", bits_of(r, dtype), bits_of(r, dtype),
                      number_pack(dtype, number));
    int exponent;
    uint64_t mantissa = (uint64_t)ldexp(frexp(fabs(number.f), &exponent), 53);
    int zeros = mantissa ? __builtin_ctzll(mantissa) : 53;
    return FORMAT("(%s0x%" PRIx64 "p%d%s)", signbit(number.f) ? "-" : "", mantissa >> zeros,
                  exponent - 53 + zeros, suffix_of(dtype));
}

static const char *literal(Renderer *r, const Node *node) {
    Number value = node->arg.value;
    if (is_kind(node->dtype, FLOATS)) return float_literal(r, node->dtype, value);
    if (is_kind(node->dtype, KIND_INDEX | KIND_BOOL) && -INT32_MAX <= value.i && value.i <= INT32_MAX)
        return FORMAT(value.i < 0 ? "(%" PRId64 ")" : "%" PRId64, value.i);
    return FORMAT("((%s)0x%" PRIx64 "u)", render_type(r, node->dtype, false),
                  number_pack(node->dtype, value));
}

const char *render_name(Renderer *r, const Node *node) {
    if (is_const(node)) return literal(r, node);
    if (node->op == OP_COUNTER) return FORMAT("t%d", node->arg.id);
    if (!map_get(&r->names, node)) map_put(r->arena, &r->names, node, FORMAT("x%zu", r->names.count));
    return map_get(&r->names, node);
}

static const char *vector_of(Renderer *r, DType dtype, const char *const *elements) {
    Text text = {.arena = r->arena};
    text_add(&text, "(%s", render_template(r, r->dialect->vector_start, render_type(r, dtype, true), 0));
    FOR(lane, r->p->lanes) text_add(&text, "%s%s", lane ? ", " : "", elements[lane]);
    text_add(&text, "%s)", r->dialect->vector_end);
    return text.at;
}

/* Not every language converts an element of its own accord. */
static const char *as_element(Renderer *r, DType dtype, const char *value) {
    return FORMAT("(%s)%s", render_type(r, dtype, true) + 1, value);
}

static const char *repeated(Renderer *r, DType dtype, const char *value) {
    const char *elements[MOST_LANES] = {0};
    FOR(lane, r->p->lanes) elements[lane] = value;
    return vector_of(r, dtype, elements);
}

const char *render_operand(Renderer *r, const Node *node, bool vector) {
    const char *name = render_name(r, node);
    if (!vector || node->vector) return name;
    if (node->dtype == BOOL) name = FORMAT("-%s", name);
    return repeated(r, node->dtype, node->dtype == INDEX ? as_element(r, INDEX, name) : name);
}

const char *render_element(Renderer *r, const char *vector, int lane) {
    return render_template(r, r->dialect->element, vector, lane);
}

static const char *space_of(int buffer) { return buffer == SCRATCH ? "LOCAL" : "GLOBAL"; }

const char *render_address(Renderer *r, int buffer, DType dtype, Node *index) {
    const char *base =
        buffer == SCRATCH ? "scratch" : FORMAT("b%d", buffer == SPILL ? r->p->buffers : buffer);
    return FORMAT("((%s %s *)%s + %s)", space_of(buffer), render_type(r, dtype, false), base,
                  render_name(r, index));
}

/* A GPU's buffers, and its scratch memory, start at a whole number of vectors. */
static bool is_aligned(Renderer *r, Node *index) {
    if (!r->p->target->group_threads) return false;
    Linear sum = linear_of(r->p->g, index);
    EACH(term, sum.terms)
        if (term->factor % r->p->lanes) return false;
    return sum.constant % r->p->lanes == 0;
}

const char *render_access(Renderer *r, const char *macro, int buffer, DType dtype, Node *index) {
    return FORMAT("%s%s(%s, %s, %s", macro, is_aligned(r, index) ? "_ALIGNED" : "", space_of(buffer),
                  render_type(r, dtype, true), render_address(r, buffer, dtype, index));
}

static const char *partial_load(Renderer *r, const Node *n) {
    const Node *count = n->src[2];
    const char *at = render_address(r, n->arg.id, n->dtype, n->src[0]), *zero = as_element(r, n->dtype, "0");
    const char *elements[MOST_LANES];
    FOR(lane, r->p->lanes)
        elements[lane] = lane < count->min ? FORMAT("%s[%d]", at, lane)
                         : lane < count->max
                             ? FORMAT("%d < %s ? %s[%d] : %s", lane, render_name(r, count), at, lane, zero)
                             : zero;
    const char *plain = vector_of(r, n->dtype, elements);
    if (!r->dialect->for_processors) return plain;
    return FORMAT("LOAD_SOME(%s, %s, %s, %s)", render_type_of(r, n), at, render_name(r, count), plain);
}

static const char *selection(Renderer *r, const Node *n, const char *mask, const char *a, const char *b);

/* Only at the two ends of the buffer does it come to a load for each lane. */
static const char *masked_load(Renderer *r, const Node *n) {
    const char *mask = render_name(r, n->src[1]), *index = render_name(r, n->src[0]);
    const char *elements[MOST_LANES] = {0};
    const char *zero = as_element(r, n->dtype, "0"),
               *start = render_address(r, n->arg.id, n->dtype, integer(r->p->g, 0));
    FOR(lane, r->p->lanes)
        elements[lane] =
            FORMAT("%s ? %s[%s + %d] : %s", render_element(r, mask, lane), start, index, lane, zero);
    const char *whole = FORMAT("%s)", render_access(r, "LOAD", n->arg.id, n->dtype, n->src[0]));
    return FORMAT("LIKELY((u64)%s < %" PRId64 "u) ? %s : %s", index, max64(n->arg.max - r->p->lanes + 1, 0),
                  selection(r, n, mask, whole, repeated(r, n->dtype, zero)),
                  vector_of(r, n->dtype, elements));
}

static const char *load(Renderer *r, const Node *n) {
    if (n->src[1]->vector) return masked_load(r, n);
    const char *value = !n->vector ? FORMAT("*%s", render_address(r, n->arg.id, n->dtype, n->src[0]))
                        : is_integer(n->src[2], r->p->lanes)
                            ? FORMAT("%s)", render_access(r, "LOAD", n->arg.id, n->dtype, n->src[0]))
                            : partial_load(r, n);
    if (is_integer(n->src[1], 1)) return value;
    const char *zero = as_element(r, n->dtype, "0");
    return FORMAT("%s ? %s : %s", render_name(r, n->src[1]), value,
                  n->vector ? repeated(r, n->dtype, zero) : zero);
}

static const char *list_of_lanes(Renderer *r, const Node *n) {
    const char *elements[MOST_LANES];
    FOR(lane, r->p->lanes)
        elements[lane] = n->op == OP_LANE ? FORMAT("%d", lane) : render_name(r, n->src[lane]);
    return vector_of(r, n->dtype, elements);
}

static const char *weave(Renderer *r, const Node *n) {
    int run = n->arg.id, odd = n->arg.min ? run : 0;
    Text list = {.arena = r->arena};
    FOR(lane, r->p->lanes) {
        int zipped = lane / 4 * 4 + 2 * odd + lane % 4 / 2;
        text_add(&list, ", %d", (lane & run ? r->p->lanes : 0) + (n->arg.max ? zipped : odd + (lane & ~run)));
    }
    return FORMAT("SHUFFLE(vi%s, %s, %s%s)", bits_of(r, n->dtype), render_name(r, n->src[0]),
                  render_name(r, n->src[1]), list.at);
}

static const char *quads(Renderer *r, const Node *n) {
    Text list = {.arena = r->arena};
    FOR(i, n->count - 1)
        text_add(&list, "%s%s", i ? ", " : "", render_address(r, n->arg.id, UINT8, n->src[i]));
    return FORMAT("QUADS%d(%s)", n->count - 1, list.at);
}

static bool takes_macro(Renderer *r, const Node *n) { return n->vector && r->dialect->vector_macros; }

static const char *prefix(Renderer *r, const Node *n, const char *symbol, const char *a) {
    if (takes_macro(r, n)) return FORMAT("UNARY(%s, %s, %s)", render_type_of(r, n), symbol, a);
    return FORMAT("%s%s", symbol, a);
}

static const char *infix(Renderer *r, const Node *n, const char *a, const char *symbol, const char *b) {
    if (takes_macro(r, n)) return FORMAT("BINARY(%s, %s, %s, %s)", render_type_of(r, n), a, symbol, b);
    return FORMAT("%s %s %s", a, symbol, b);
}

static const char *comparison(Renderer *r, bool vector, const char *a, const char *symbol, const char *b) {
    if (vector && r->dialect->vector_macros) return FORMAT("COMPARE(vi32, %s, %s, %s)", a, symbol, b);
    return FORMAT(vector ? "CONVERT(vi32, %s %s %s)" : "%s %s %s", a, symbol, b);
}

static const char *selection(Renderer *r, const Node *n, const char *mask, const char *a, const char *b) {
    if (!n->vector) return FORMAT("%s ? %s : %s", mask, a, b);
    return FORMAT("SELECT(%s, vi%s, %s, %s, %s)", render_type_of(r, n), bits_of(r, n->dtype), mask, a, b);
}

/* "max" or "min" where it chooses between the two sides of its own comparison of floats. */
static const char *extreme_of(const Node *choice) {
    const Node *less = choice->src[0], *a = choice->src[1], *b = choice->src[2];
    if (less->op != OP_LT || !is_kind(a->dtype, FLOATS)) return NULL;
    return less->src[0] == a && less->src[1] == b   ? "min"
           : less->src[0] == b && less->src[1] == a ? "max"
                                                    : NULL;
}

static const char *where(Renderer *r, const Node *n, const char *const *x) {
    const char *extreme = r->dialect->for_processors ? extreme_of(n) : NULL;
    const char *plain = selection(r, n, x[0], x[1], x[2]), *kind = n->dtype == FLOAT32 ? "s" : "d";
    if (!extreme) return plain;
    return FORMAT("EXTREME(%s, %s, %s, %s, %s, %s, %s)", render_type_of(r, n), extreme, kind, x[0], x[1],
                  x[2], plain);
}

/* Lane by lane even where there is a vector function, which might round in another way. */
static const char *library_call(Renderer *r, const Node *n) {
    const char *function = n->op == OP_REM ? "fmod" : n->op == OP_ROUND ? "rint" : ops[n->op].name;
    const char *calls[MOST_LANES] = {0};
    FOR(lane, n->vector ? r->p->lanes : 1) {
        const char *x[2] = {"", ""};
        FOR(i, n->count) {
            x[i] = render_name(r, n->src[i]);
            if (n->src[i]->vector) x[i] = render_element(r, x[i], lane);
        }
        calls[lane] = FORMAT("MATH(%s, %s)(%s%s%s)", function, suffix_of(n->dtype), x[0],
                             n->count > 1 ? ", " : "", x[1]);
    }
    return n->vector ? vector_of(r, n->dtype, calls) : calls[0];
}

static const char *rare_call(Renderer *r, const Node *n) {
    const char *lanes[MOST_LANES] = {0}, *x[3];
    FOR(lane, n->vector ? r->p->lanes : 1) {
        FOR(i, 3)
            x[i] = n->vector ? render_element(r, render_name(r, n->src[i]), lane) : render_name(r, n->src[i]);
        lanes[lane] =
            FORMAT("%s ? MATH(%s, %s)(%s) : %s", x[0], ops[n->arg.id].name, suffix_of(n->dtype), x[1], x[2]);
    }
    if (!n->vector) return lanes[0];
    return FORMAT("ANY(%s) ? %s : %s", render_name(r, n->src[0]), vector_of(r, n->dtype, lanes),
                  render_name(r, n->src[2]));
}

/* Division is cheaper without a sign, and cheaper still in 32 bits. */
static const char *division(Renderer *r, const Node *n, const char *const *x) {
    const Node *a = n->src[0], *b = n->src[1];
    const char *narrowed = "";
    if (n->dtype == INDEX && !n->vector && a->min >= 0 && b->min > 0)
        narrowed = a->max <= UINT32_MAX && b->max <= UINT32_MAX ? "(u32)" : "(u64)";
    return infix(r, n, FORMAT("%s%s", narrowed, x[0]), n->op == OP_QUOT ? "/" : "%",
                 FORMAT("%s%s", narrowed, x[1]));
}

/* Where overflow is not defined, arithmetic that may overflow is done without a sign. */
static const char *arithmetic(Renderer *r, const Node *n, const char *a, const char *symbol, const char *b) {
    if (r->dialect->wraps || !is_kind(n->dtype, KIND_SIGNED | KIND_UNSIGNED))
        return infix(r, n, a, symbol, b);
    const char *t = render_type_of(r, n), *bits = bits_of(r, n->dtype);
    if (n->vector) {
        a = FORMAT("VBITCAST(vu%s, %s)", bits, a);
        b = FORMAT("VBITCAST(vu%s, %s)", bits, b);
        return takes_macro(r, n) ? FORMAT("VBITCAST(%s, WRAPPING(vu%s, %s, %s, %s))", t, bits, a, symbol, b)
                                 : FORMAT("VBITCAST(%s, %s %s %s)", t, a, symbol, b);
    }
    const char *wide = dtypes[n->dtype].bytes == 8 ? "u64" : "u32";
    return FORMAT("(%s)((%s)%s %s (%s)%s)", t, wide, a, symbol, wide, b);
}

static const char *number_like(Renderer *r, const Node *n, int value) {
    const char *element = as_element(r, n->dtype, FORMAT("%d", value));
    return n->vector ? repeated(r, n->dtype, element) : element;
}

static const char *shift(Renderer *r, const Node *n, const char *const *x) {
    const char *count =
        FORMAT("(%s)", infix(r, n, x[1], "&", number_like(r, n, 8 * dtypes[n->dtype].bytes - 1)));
    return n->op == OP_SHL ? arithmetic(r, n, x[0], "<<", count) : infix(r, n, x[0], ">>", count);
}

static const char *conversion(Renderer *r, const Node *n, const char *x) {
    if (n->dtype == FLOAT16 || n->src[0]->dtype == FLOAT16)
        return FORMAT("%s%s(%s)", n->vector ? "V" : "", n->dtype == FLOAT16 ? "NARROW" : "WIDEN", x);
    return FORMAT(n->vector ? "CONVERT(%s, %s)" : "(%s)%s", render_type_of(r, n), x);
}

static const char *elementwise(Renderer *r, const Node *n) {
    static const char *const symbols[OP_COUNT] = {
        [OP_ADD] = "+", [OP_SUB] = "-", [OP_MUL] = "*", [OP_DIV] = "/", [OP_AND] = "&", [OP_OR] = "|",
        [OP_XOR] = "^", [OP_LT] = "<",  [OP_LE] = "<=", [OP_EQ] = "==", [OP_NE] = "!="};
    const char *x[3] = {"", "", ""}, *t = render_type_of(r, n), *symbol = symbols[n->op];
    const char *precision = n->dtype == FLOAT32 ? "f, s" : ", d";
    FOR(i, n->count) x[i] = render_operand(r, n->src[i], n->vector);
    if (is_wide(n) && !n->vector && n->src[0]->dtype == INDEX) x[0] = FORMAT("(i64)%s", x[0]);
    if (op_is(n->op, COMPARES)) return comparison(r, n->vector, x[0], symbol, x[1]);
    switch (n->op) {
    case OP_CAST:
    case OP_CONVERT: return conversion(r, n, x[0]);
    case OP_BITCAST:
        return n->vector ? FORMAT("VBITCAST(%s, %s)", t, x[0])
                         : FORMAT("BITCAST(%s, %s, %s)", t, render_type(r, n->src[0]->dtype, false), x[0]);
    case OP_NEG:
        return is_float(n->dtype) ? prefix(r, n, "-", x[0])
                                  : arithmetic(r, n, number_like(r, n, 0), "-", x[0]);
    case OP_NOT: return prefix(r, n, n->dtype == BOOL && !n->vector ? "!" : "~", x[0]);
    case OP_ADD:
    case OP_SUB:
    case OP_MUL: return arithmetic(r, n, x[0], symbol, x[1]);
    case OP_SHL:
    case OP_SHR: return shift(r, n, x);
    case OP_MAX:
    case OP_MIN:
        return selection(r, n, comparison(r, n->vector, x[0], n->op == OP_MAX ? ">" : "<", x[1]), x[0], x[1]);
    case OP_WHERE: return where(r, n, x);
    case OP_FMA:
        if (n->vector) return FORMAT("VFMA(%s, %s, %s, %s, %s)", t, precision, x[0], x[1], x[2]);
        return FORMAT("FMA(%s, %s, %s, %s)", suffix_of(n->dtype), x[0], x[1], x[2]);
    case OP_SQRT: return n->vector ? FORMAT("VSQRT(%s, %s, %s)", t, precision, x[0]) : library_call(r, n);
    case OP_QUOT:
    case OP_REM: return is_float(n->dtype) ? library_call(r, n) : division(r, n, x);
    default: return symbol ? infix(r, n, x[0], symbol, x[1]) : library_call(r, n);
    }
}

const char *render_expression(Renderer *r, const Node *n) {
    switch (n->op) {
    case OP_CONST:
    case OP_COUNTER:
    case OP_VARIABLE: return render_name(r, n);
    case OP_PARAM:
        return render_template(r, r->dialect->param, is_float(n->dtype) ? "f64" : "i64", n->arg.id);
    case OP_LOAD:
    case OP_VLOAD: return load(r, n);
    case OP_LANE:
    case OP_STACK: return list_of_lanes(r, n);
    case OP_RARELY: return rare_call(r, n);
    case OP_WEAVE: return weave(r, n);
    case OP_QUADS: return quads(r, n);
    case OP_DOT:
        return FORMAT("%sDOT(%s, %s, %s)", n->arg.id ? "WHOLE_" : "", render_operand(r, n->src[0], true),
                      render_operand(r, n->src[1], true), render_operand(r, n->src[2], true));
    case OP_TOTAL: return FORMAT("TOTAL(%s, %d)", render_operand(r, n->src[0], true), n->arg.id);
    case OP_FRAGMENT:
        return FORMAT("%sfragment(%s)", n->arg.min ? "transposed_" : "",
                      render_address(r, SCRATCH, n->arg.id, n->src[0]));
    case OP_MMA:
        return FORMAT("mma_%s<%d>(%s, %s, %s)", dtypes[n->arg.id].name, (int)n->arg.min,
                      render_name(r, n->src[0]), render_name(r, n->src[1]), render_name(r, n->src[2]));
    case OP_MMA_ROW: return FORMAT("mma_row(%s)", render_name(r, n->src[0]));
    case OP_EXTRACT:
        return FORMAT("%s%s", n->dtype == BOOL ? "-" : "",
                      render_element(r, render_name(r, n->src[0]), n->arg.id));
    default: return elementwise(r, n);
    }
}
