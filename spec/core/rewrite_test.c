/* The graph, the formula language and the rewriter, on cases with one right answer. */
#include "graph/walk.h"
#include "rewrite/rewrite.h"
#include "support_graph.h"

/* i < 3, j < 4, k < 5, m < 60, and a loop r over the symbolic size n. x and y are floats. */
static Match variables(Graph *g) {
    Node *n = MAKE(g, .op = OP_PARAM, .dtype = INDEX, .arg = {.id = 1, .min = 1, .max = 100});
    return (Match){.i = range(g, 0, integer(g, 3), false),
                   .j = range(g, 1, integer(g, 4), false),
                   .k = range(g, 2, integer(g, 5), false),
                   .m = range(g, 3, integer(g, 60), false),
                   .r = range(g, 4, n, false),
                   .n = n,
                   .x = MAKE(g, .op = OP_PARAM, .dtype = FLOAT32, .arg.id = 2),
                   .y = MAKE(g, .op = OP_PARAM, .dtype = FLOAT32, .arg.id = 3)};
}

static Node *built(Graph *g, const char *formula) {
    Match names = variables(g);
    return formula_build(g, formula, &names);
}

static void indices_simplify(Context *ctx) {
    static const char *const cases[][2] = {
        {"(i * 4 + j) // 4", "i"},
        {"(i * 4 + j) % 4", "j"},
        {"(i * 20 + j * 5 + k) // 5 % 4", "j"},
        {"(i * 20 + j * 5 + k) // 10", "i * 2 + j // 2"},
        {"m // 20 * 20 + m // 5 % 4 * 5 + m % 5", "m"},
        {"m // 5 % 4 * 5 + m % 5", "m % 20"},
        {"(j - 4) // 4", "index(-1)"},
        {"(j - 4) % 4", "j"},
        {"(k - 1) // 2", "(k + 1) // 2 + -1"},
        {"j + i - j", "i"},
        {"0 <= j + k && j + k < 8", "bool(1)"},
        {"min(max(j, 0), 3)", "j"},
        {"(i * n + r) // n", "i"},
        {"(i * n + r) % n", "r"},
        {"r < n", "bool(1)"},
        {"m // n * n + m % n", "m"},
        {"(n * 8 + j) // 4", "n * 2"},
    };
    Graph *g = graph_scratch(&ctx->scratch);
    FOR(i, COUNT(cases))
        if (simplify(g, built(g, cases[i][0])) != built(g, cases[i][1]))
            fail(ctx, "%s is not %s", cases[i][0], cases[i][1]);
}

static void float_laws_keep_nan_and_minus_zero(Context *ctx) {
    static const char *const kept[] = {"x * 0", "x + 0", "x - x", "x / x", "x == x", "x / 3", "x + y - y"};
    Graph *g = graph_scratch(&ctx->scratch);
    FOR(i, COUNT(kept)) assert_ptr_equal(simplify(g, built(g, kept[i])), built(g, kept[i]));
}

static void formulas_follow_precedence(Context *ctx) {
    Graph *g = graph_scratch(&ctx->scratch);
    assert_ptr_equal(built(g, "i + j * k < m - i - j"), built(g, "(i + (j * k)) < ((m - i) - j)"));
    assert_ptr_equal(built(g, "i > j"), built(g, "j < i"));
    assert_ptr_equal(built(g, "t = x * y; t + t"), built(g, "x * y + x * y"));
    assert_true(built(g, "float64(2.5e-1) + 0x10")->arg.value.f == 16.25);
}

static void parse(Context *ctx, void *text) { formula_parse(ctx, text); }

static void a_bad_formula_is_an_error(Context *ctx) {
    static const char *const bad[] = {"x +", "(x", "frobnicate(x)", "x y", "t = x"};
    FOR(i, COUNT(bad)) assert_true(fails(ctx, parse, (void *)bad[i]));
    assert_contains(ctx->message, "cannot parse \"t = x\"");
}

static void the_matcher_commutes_until_the_guard_holds(Context *ctx) {
    Graph *g = graph_scratch(&ctx->scratch);
    static const Rule smaller = LAW("(x + y) * z", "x", .given = "x < 3");
    assert_ptr_equal(rule_apply(g, &smaller, built(g, "k * (m + i)")), built(g, "i"));
    assert_null(rule_apply(g, &smaller, built(g, "k * (m + j)")));
}

static void rewrite_in_circles(Context *ctx, void *user) {
    static const Rule circle[] = {LAW("x - y", "y - x")};
    static const Pass pass = PASS(circle);
    (void)user;
    Graph *g = graph_scratch(&ctx->scratch);
    rewrite(g, &pass, built(g, "x - y"), &(Map){0});
}

static void rules_that_never_end_are_an_error(Context *ctx) {
    assert_true(fails(ctx, rewrite_in_circles, NULL));
    assert_contains(ctx->message, "never end");
}

static void nothing_recurses_on_depth(Context *ctx) {
    enum { DEPTH = 200000 };
    Node *x = variables(ctx->graph).x, *chain = x;
    FOR(i, DEPTH) chain = unary(ctx->graph, OP_NEG, chain);
    assert_int_equal(walk_all(&ctx->scratch, chain).count, DEPTH + 1);
    Graph *g = graph_scratch(&ctx->scratch);
    assert_ptr_equal(simplify(g, graph_import(g, chain)), variables(g).x);
}

static void make(Context *ctx, void *recipe) { node_make(ctx->graph, recipe); }

static void the_verifier_refuses_invalid_nodes(Context *ctx) {
    Graph *g = ctx->graph;
    Node *x = MAKE(g, .op = OP_HOLE, .dtype = FLOAT32, .shape = tuple_of(g, 2, (int64_t[]){2, 3}));
    Node *other = tuple_of(g, 2, (int64_t[]){2, 2}), *one = tuple_of(g, 1, (int64_t[]){1});
    const struct {
        Node *recipe;
        const char *complaint;
    } cases[] = {
        {recipe_on(g, OP_RESHAPE, other, x, NULL, NULL),
         "invalid reshape: the sizes differ, given float32 {2, 3}"},
        {recipe_on(g, OP_EXPAND, other, x, NULL, NULL), "a size is not 1"},
        {recipe_on(g, OP_SHRINK, other, x, tuple_of(g, 2, (int64_t[]){0, 2}), NULL), "out of range"},
        {recipe_window(g, x, tuple_of(g, 1, (int64_t[]){2}), tuple_of(g, 1, (int64_t[]){0}), one),
         "must be positive"},
        {recipe_permute(g, x, 0), "not a permutation"},
        {recipe_on(g, OP_ADD, x->shape, x, cast(g, INT32, x), NULL), "dtypes differ"},
        {recipe_on(g, OP_EXP, x->shape, cast(g, INT32, x), NULL, NULL), "does not take this dtype"},
        {recipe_on(g, OP_RESHAPE, tuple_of(g, 2, (int64_t[]){1LL << 40, 1LL << 40}), x, NULL, NULL), "2^56"},
    };
    FOR(i, COUNT(cases)) {
        assert_true(fails(ctx, make, cases[i].recipe));
        assert_contains(ctx->message, cases[i].complaint);
    }
}

static void a_node_that_became_a_buffer_is_not_shared_again(Context *ctx) {
    Graph *g = ctx->graph;
    Node *x = MAKE(g, .op = OP_HOLE, .dtype = FLOAT32, .shape = tuple(g, 0, NULL)), *y = unary(g, OP_EXP, x);
    assert_ptr_equal(unary(g, OP_EXP, x), y);
    node_become_buffer(g, y, NULL, 0);
    assert_ptr_not_equal(unary(g, OP_EXP, x), y);
}

/* From the known-answer tests of the Random123 library, where the low words come first. */
static void threefry_gives_the_published_answers(Context *ctx) {
    Graph *g = ctx->graph;
    const uint64_t cases[][3] = {{0, 0, 0x99BA4EFE6B200159},
                                 {0x0370734413198A2E, 0x85A308D3243F6A88, 0x483DF7A0C4923A9C}};
    FOR(i, COUNT(cases)) {
        Node *key = constant(g, UINT64, (Number){.u = cases[i][0]}),
             *counter = constant(g, UINT64, (Number){.u = cases[i][1]});
        assert_int_equal(binary(g, OP_RANDOM, key, counter)->arg.value.u, cases[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(indices_simplify),
        GRAPH_TEST(float_laws_keep_nan_and_minus_zero),
        GRAPH_TEST(formulas_follow_precedence),
        GRAPH_TEST(a_bad_formula_is_an_error),
        GRAPH_TEST(the_matcher_commutes_until_the_guard_holds),
        GRAPH_TEST(rules_that_never_end_are_an_error),
        GRAPH_TEST(nothing_recurses_on_depth),
        GRAPH_TEST(the_verifier_refuses_invalid_nodes),
        GRAPH_TEST(a_node_that_became_a_buffer_is_not_shared_again),
        GRAPH_TEST(threefry_gives_the_published_answers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
