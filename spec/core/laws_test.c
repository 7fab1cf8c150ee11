/* Every rule on scalars and vectors, checked on random instances of its own pattern and on random values. The
 * rules on tensors are checked by graphs_kernel_test.c. */
#include "codegen/program.h"
#include "graph/walk.h"
#include "support_graph.h"

#include <float.h>
#include <math.h>

enum { LANES = 4, ATTEMPTS = 40000, INSTANCES = 150, SAMPLES = 40 };

static Number random_number(DType dtype) {
    static const double awkward[] = {
        0,     -0.0,  1,    -1,   2,      3,      0.5,     -0.5,   2.5,    4,       1e-40,    1e-7,      6e-5,
        65504, 65520, 88.5, -103, 0x1p23, 0x1p31, -0x1p31, 0x1p63, 0x1p64, FLT_MAX, INFINITY, -INFINITY, NAN};
    int kind = (int)random_between(0, 3);
    if (dtype == INDEX) return (Number){kind ? random_between(0, 12) : random_between(-40, 40)};
    if (kind == 0) return number_unpack(dtype, dtype == BOOL ? random_bits() & 1 : random_bits());
    double ordinary = ldexp((double)random_between(-100000, 100000), (int)random_between(-24, -8));
    return number_cast(dtype, FLOAT64, (Number){.f = kind == 1 ? PICK(awkward) : ordinary});
}

static DType random_dtype(void) {
    static const DType likely[] = {INDEX, INDEX, FLOAT32, BOOL};
    return random_between(0, 1) ? PICK(likely) : (DType)random_between(0, INDEX);
}

/* Making instances */

typedef struct Instance {
    Graph *g;
    const Rule *rule;
    Node *names[LETTERS], *before, *after;
    int leaves;
} Instance;

static Node *lane(Graph *g) { return MAKE(g, .op = OP_LANE, .dtype = INDEX, SOURCES(integer(g, LANES))); }

static Node *variable(Instance *in, DType dtype, int64_t least) {
    Arg arg = {.id = ++in->leaves};
    if (dtype == INDEX) arg.max = (arg.min = least) + random_between(0, 24);
    return MAKE(in->g, .op = OP_PARAM, .dtype = dtype, .arg = arg);
}

/* Like those that movements make: sums of multiples, and digits of them. */
static Node *random_index(Instance *in, int depth) {
    static const int64_t factors[] = {2, 3, 4, 6, 8, 12, 24, -1, -4};
    Graph *g = in->g;
    Node *x = depth ? random_index(in, depth - 1) : NULL;
    switch (depth ? random_between(0, 7) : random_between(8, 12)) {
    case 0:
    case 1: return add(g, times(g, x, PICK(factors)), random_index(in, depth - 1));
    case 2: return idiv(g, x, integer(g, PICK(factors)));
    case 3: return mod(g, x, integer(g, PICK(factors)));
    case 4:
        return FORMULA(g, "x // a % b * a + x % a", .x = x, .a = integer(g, PICK(factors)),
                       .b = integer(g, PICK(factors)));
    case 5: return FORMULA(g, "x // a * a + x % a", .x = x, .a = integer(g, PICK(factors)));
    case 6: return binary(g, PICK(((Op[]){OP_MIN, OP_MAX, OP_SUB})), x, random_index(in, 0));
    case 7: return plus(g, x, random_between(-9, 9));
    case 8: return lane(g);
    case 9: return range(g, ++in->leaves % MAX_LOOPS, integer(g, random_between(2, 9)), false);
    default: return variable(in, INDEX, random_between(0, 3) ? random_between(0, 3) : -7);
    }
}

static Node *instantiate(Instance *in, const Term *term, DType dtype);

static Node *instantiate_op(Instance *in, const Term *term, DType dtype) {
    Graph *g = in->g;
    Op op = term->op;
    if (op == OP_LANE) return lane(g);
    if (op == OP_RANGE) {
        Node **size = &in->names[term->src[0]->name - 'a'];
        if (!*size) *size = variable(in, INDEX, 1);
        if ((*size)->min < 1) fail(g->ctx, "the loop might not run");
        return range(g, ++in->leaves % MAX_LOOPS, *size, false);
    }
    DType operand = op_is(op, COMPARES | CONVERTS) ? random_dtype() : dtype;
    Node *src[3] = {0};
    FOR(i, term->count) {
        bool is_mask = (op == OP_WHERE && i == 0) || (op == OP_LOAD && i == 1);
        src[i] = instantiate(in, term->src[i], is_mask ? BOOL : op == OP_LOAD ? INDEX : operand);
    }
    if (op == OP_LOAD) return MAKE(g, .op = op, .dtype = dtype, .src = src, .count = 2);
    return op_is(op, CONVERTS) ? convert(g, op, term->to == VOID ? dtype : term->to, src[0])
                               : apply(g, op, src[0], src[1], src[2]);
}

static Node *instantiate(Instance *in, const Term *term, DType dtype) {
    if (term->kind == TERM_NUMBER) return const_like(in->g, &(Node){.dtype = dtype}, term->number);
    Node *unnamed = NULL, **node = term->name ? &in->names[term->name - 'a'] : &unnamed;
    if (*node) return *node;
    if (term->kind == TERM_OP) return *node = instantiate_op(in, term, dtype);
    if (term->name <= 'c') return *node = constant(in->g, dtype, random_number(dtype));
    return *node = dtype == INDEX ? random_index(in, (int)random_between(0, 2)) : variable(in, dtype, 0);
}

static void make_instance(Context *ctx, void *user) {
    Instance *in = user;
    in->before = instantiate(in, formula_parse(ctx, in->rule->pattern), random_dtype());
}

/* Evaluating them */

typedef struct Sample {
    Arena *arena;
    uint64_t seed;
    int lane;
    Map values;
} Sample;

static Number evaluate(Sample *s, const Node *n);

/* Memory holds a hash of each address. */
static Number loaded(const Node *load, int64_t index, bool open) {
    return open ? number_unpack(load->dtype, hash_mix(7, index) & (dtypes[load->dtype].bytes > 1 ? ~0ULL : 1))
                : (Number){0};
}

static Number leaf_value(Sample *s, const Node *n) {
    int64_t most = n->op == OP_RANGE ? evaluate(s, n->src[0]).i - 1 : n->max;
    random_seed(hash_mix(s->seed, n->hash));
    return n->dtype == INDEX ? (Number){random_between(n->min, most)} : random_number(n->dtype);
}

static Number compute(Sample *s, const Node *n) {
    switch (n->op) {
    case OP_CONST: return n->arg.value;
    case OP_LANE: return (Number){s->lane};
    case OP_PARAM:
    case OP_RANGE: return leaf_value(s, n);
    case OP_STACK: return evaluate(s, n->src[s->lane]);
    case OP_EXTRACT:
        return evaluate(&(Sample){.arena = s->arena, .seed = s->seed, .lane = n->arg.id}, n->src[0]);
    default: break;
    }
    Number x[4] = {0}, result;
    FOR(i, n->count) x[i] = evaluate(s, n->src[i]);
    if (n->op == OP_LOAD) return loaded(n, x[0].i, x[1].i);
    if (n->op == OP_VLOAD) return loaded(n, x[0].i + s->lane, x[1].i && s->lane < x[2].i);
    if (n->op == OP_RARELY) {
        op_compute(n->arg.id, n->dtype, n->dtype, 1, &result, (const Number *[]){x + 1});
        return x[0].i ? result : x[2];
    }
    if (n->op == OP_QUOT || (n->op == OP_REM && !is_float(n->dtype))) assert_int_not_equal(x[1].i, 0);
    if (n->op == OP_CONVERT && !is_float(n->dtype))
        assert_true(x[0].f >= number_cast(FLOAT64, n->dtype, number_lowest(n->dtype)).f &&
                    x[0].f < number_cast(FLOAT64, n->dtype, number_highest(n->dtype)).f + 1);
    op_compute(n->op, n->dtype, n->src[n->count - 1]->dtype, 1, &result, (const Number *[]){x, x + 1, x + 2});
    return result;
}

static Number evaluate(Sample *s, const Node *n) {
    if (!map_get(&s->values, n)) {
        Number value = compute(s, n);
        if (is_kind(n->dtype, KIND_INDEX | KIND_BOOL)) assert_true(n->min <= value.i && value.i <= n->max);
        map_put(s->arena, &s->values, n, arena_copy(s->arena, &value, sizeof value));
    }
    return *(Number *)map_get(&s->values, n);
}

/* Functions may be off by 4 units in the last place. Everything else keeps its bits. */
static bool agree(const Node *n, Number wanted, Number got) {
    if (!is_float(n->dtype)) return wanted.u == got.u;
    if (isnan(wanted.f) || isnan(got.f)) return isnan(wanted.f) && isnan(got.f);
    int64_t apart = (int64_t)(number_pack(n->dtype, wanted) - number_pack(n->dtype, got));
    bool is_function = ops[n->op].cost >= ops[OP_EXP].cost && n->op != OP_IDIV && n->op != OP_MOD;
    return !apart || (is_function && -4 <= apart && apart <= 4);
}

static void assert_same_values(Context *ctx, const char *what, const Node *before, const Node *after) {
    uint64_t seed = random_bits();
    Arena arena = {.ctx = ctx};
    assert_int_equal(before->dtype, after->dtype);
    FOR(i, SAMPLES) {
        Sample sample = {.arena = &arena, .seed = seed + i, .lane = i % LANES};
        Number wanted = evaluate(&sample, before), got = evaluate(&sample, after);
        if (agree(before, wanted, got)) continue;
        Number x = evaluate(&sample, before->count ? before->src[0] : before);
        fail(ctx, "%s gives %s %a (%lld), not %a (%lld), for %a (%lld)", what, dtypes[before->dtype].name,
             got.f, (long long)got.i, wanted.f, (long long)wanted.i, x.f, (long long)x.i);
    }
    arena_free(&arena);
    random_seed(seed);
}

static void check_rule(Context *ctx, const Rule *rule) {
    Graph *g = graph_scratch(&ctx->scratch);
    int instances = 0;
    for (int attempt = 0; attempt < ATTEMPTS && instances < INSTANCES; attempt++) {
        Instance in = {.g = g, .rule = rule};
        if (fails(ctx, make_instance, &in)) continue; /* the parts did not suit the ops */
        Node *after = rule_apply(g, rule, in.before);
        if (!after) continue;
        assert_same_values(ctx, rule->pattern, in.before, after);
        instances++;
    }
    if (instances < 5) fail(ctx, "the rule for %s applied only %d times", rule->pattern, instances);
}

static void check_pass(Context *ctx, const Pass *pass) {
    for (; pass; pass = pass->then)
        FOR(i, pass->count) check_rule(ctx, &pass->rules[i]);
}

static void algebra_and_index_laws_hold(Context *ctx) { check_pass(ctx, &algebra_pass); }
static void vector_rules_hold(Context *ctx) { check_pass(ctx, &vector_pass); }
static void expansions_hold(Context *ctx) { check_pass(ctx, &float16_pass); }

static void simplifying_keeps_the_value_and_ends(Context *ctx) {
    FOR(i, 3000) {
        Instance in = {.g = graph_scratch(&ctx->scratch)};
        Node *index = random_index(&in, 1 + i % 4), *simple = simplify(in.g, index);
        assert_same_values(ctx, "simplify", index, simple);
        assert_ptr_equal(rewrite(in.g, &algebra_pass, simple, &(Map){0}), simple);
    }
}

/* Whole expansions, since one function is written in terms of another. */
static void expanded_functions_are_accurate(Context *ctx) {
    static const Op functions[] = {OP_EXP, OP_EXPM1, OP_LOG, OP_LOG1P, OP_TANH, OP_SIGMOID, OP_ERF};
    Instance in = {.g = graph_scratch(&ctx->scratch)};
    FOR(i, COUNT(functions)) {
        Node *call = unary(in.g, functions[i], variable(&in, FLOAT32, 0));
        Node *expanded = rewrite(in.g, &expand_pass, call, &(Map){0});
        FOR(round, 1000) assert_same_values(ctx, ops[functions[i]].name, call, expanded);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(algebra_and_index_laws_hold),
        GRAPH_TEST(vector_rules_hold),
        GRAPH_TEST(expansions_hold),
        GRAPH_TEST(simplifying_keeps_the_value_and_ends),
        GRAPH_TEST(expanded_functions_are_accurate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
