/* The kernel search. The first test checks every alternative on offer for some kernels, on LUAGRAD_DEVICE.
 * The rest search on a rigged cpu, whose kernels take as long as the test says, and may be wrong. */
#include "runtime/disk_cache.h"
#include "runtime/runtime.h"
#include "runtime/search.h"
#include "runtime/trial.h"
#include "schedule/access.h"
#include "support_graph.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

/* Kernels */

#define SHAPE(...) tuple_of(g, COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static Node *input(Device *device, DType dtype, Node *shape) {
    Node like = {.dtype = dtype, .device = device->code, .shape = shape};
    return buffer_node(device->ctx, &like, buffer_new(device, byte_count(&like)),
                       order_identity(shape->count));
}

static Node *kernel_of(Device *device, Node *root) {
    Context *ctx = device->ctx;
    Request request = {.roots = {&root, 1, 1}};
    return schedule(ctx, ctx->runtime->plans, &request, device->traits).plan->steps.at[0].kernel;
}

static Node *reduced(Graph *g, Op combine, Node *x, uint32_t dims) {
    return node_make(g, recipe_reduce(g, combine, x, shape_reduced(g, x->shape, dims)));
}

/* Of {m, 1, k} and {1, n, k}. */
static Node *product(Graph *g, Node *a, Node *b) {
    Node *all = shape_with(g, a->shape, 1, size_of(b, 1));
    a = cast(g, FLOAT32, reshaped(g, OP_EXPAND, a, all));
    return reduced(g, OP_ADD, mul(g, a, cast(g, FLOAT32, reshaped(g, OP_EXPAND, b, all))), 4);
}

static Node *product_of_halves(Device *d, Graph *g) {
    Node *a = input(d, FLOAT16, SHAPE(37, 1, 72)), *b = input(d, FLOAT16, SHAPE(1, 50, 72));
    return cast(g, FLOAT16, product(g, a, b));
}

static Node *product_of_some_rows(Device *d, Graph *g) {
    Node *rows = MAKE(g, .op = OP_PARAM, .dtype = INDEX, .arg = {.value.i = 9, .min = 1, .max = 21});
    Node *a = input(d, FLOAT32, SHAPE(21, 1, 300));
    a = node_make(g, recipe_on(g, OP_SHRINK, shape_with(g, a->shape, 0, rows), a, SHAPE(0, 0, 0), NULL));
    return unary(g, OP_RELU, product(g, a, input(d, FLOAT32, SHAPE(1, 24, 300))));
}

/* Its logarithms need positive data. */
static Node *normalized_rows(Device *d, Graph *g) {
    Node *x = unary(g, OP_LOG, input(d, FLOAT32, SHAPE(6, 100)));
    return sub(g, x, reshaped(g, OP_EXPAND, reduced(g, OP_ADD, x, 2), x->shape));
}

static Node *largest_of_columns(Device *d, Graph *g) {
    return reduced(g, OP_MAX, input(d, INT32, SHAPE(3, 50, 36)), 2);
}

static Node *scattered_sums(Device *d, Graph *g) {
    Node *base = input(d, FLOAT32, SHAPE(40, 16)), *values = input(d, FLOAT32, SHAPE(30, 16));
    Node *positions = reshaped(g, OP_EXPAND, input(d, INT32, SHAPE(30, 1)), values->shape);
    Node *view = node_make(g, recipe_gather(g, leaf_like(g, OP_HOLE, base, (Arg){0}), 0, positions));
    return value_write(d->ctx, untracked(base), untracked(values), view, OP_ADD).node;
}

static Node *running_sums(Device *d, Graph *g) {
    Node *x = input(d, FLOAT32, SHAPE(6, 70)), *scan = recipe_on(g, OP_SCAN, x->shape, x, NULL, NULL);
    scan->arg = (Arg){.id = 1, .combine = OP_ADD};
    return node_make(g, scan);
}

/* Returns how many there are. */
static int check_alternatives(Device *device, Node *kernel) {
    Context *ctx = device->ctx;
    Variant usual = variant_of(device, kernel, (Choices){0});
    Nodes twins = {0};
    LIST(Choices) lists = {0};
    EACH(offer, usual.offers) {
        Variant variant = variant_next(device, kernel, &usual, *offer);
        if (!variant.fits || digest_equal(variant.source, usual.source)) continue;
        PUSH(&ctx->scratch, twins, kernel_twin(ctx, kernel));
        PUSH(&ctx->scratch, lists, variant.choices);
    }
    if (twins.count) device->backend->build(device, twins, lists.at);
    Trial *trial = trial_new(device, kernel, NULL);
    assert_non_null(trial);
    FOR(i, twins.count)
        if (!trial_passes(trial, twins.at[i]))
            fail(ctx, "%s is wrong with %s=%d", kernel_name(ctx->graph, kernel), lists.at[i].at->name,
                 (int)lists.at[i].at->value);
    return twins.count;
}

static void every_alternative_is_right(Context *ctx) {
    Node *(*makers[])(Device *, Graph *) = {product_of_halves,  product_of_some_rows, normalized_rows,
                                            largest_of_columns, scattered_sums,       running_sums};
    Device *device = device_of(ctx, device_code(getenv("LUAGRAD_DEVICE") ?: "cpu"));
    if (!device->backend->generator) return;
    int count = 0;
    FOR(i, COUNT(makers))
        count += check_alternatives(device, kernel_of(device, makers[i](device, ctx->graph)));
    assert_true(count >= 20);
}

/* The rigged device. It builds the default kernel, and those that differ only in their `copies`, which is 1
 * by default, or in not being tiled, which counts as 0. */

enum { USUAL = 1, MOST_COPIES = 4 };

typedef enum { SOUND, REFUSED, OFF_BY_A_LITTLE, STRAYING, INTERRUPTING } Flaw;

static struct Rig {
    Backend backend;
    double minutes[MOST_COPIES + 1]; /* beyond an hour */
    Flaw flaws[MOST_COPIES + 1];
    struct {
        const Node *twin;
        int copies;
    } built[256];
    int builds;
    double lag; /* of the clock */
    char log[4096];
} rig;

enum { ELEMENTS = 1 << 16 };

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
double __real_seconds_now(void);
double __wrap_seconds_now(void) { return __real_seconds_now() + rig.lag; }
// NOLINTEND(bugprone-reserved-identifier)

static int copies_in(Choices choices) {
    EACH(choice, choices)
        if (!strcmp(choice->name, "copies") || !strcmp(choice->name, "tiled")) return (int)choice->value;
    return USUAL;
}

static void rigged_build(Device *device, Nodes kernels, const Choices *choices) {
    FOR(i, kernels.count) {
        int copies = copies_in(choices[i]);
        if (rig.flaws[copies] == REFUSED || choices[i].count > (copies != USUAL))
            fail(device->ctx, "refused");
    }
    backends[device->code]->build(device, kernels, choices);
    FOR(i, kernels.count) {
        rig.built[rig.builds].twin = kernels.at[i];
        rig.built[rig.builds++].copies = copies_in(choices[i]);
    }
}

static void rigged_launch(Device *device, const Launch *launch) {
    int i = rig.builds - 1;
    while (rig.built[i].twin != launch->kernel) i--;
    int copies = rig.built[i].copies;
    backends[device->code]->launch(device, launch);
    rig.lag += 60 * (60 + rig.minutes[copies]);
    float *output = launch->sets->buffers[0];
    if (rig.flaws[copies] == OFF_BY_A_LITTLE) output[ELEMENTS - 1] *= 1.001F;
    if (rig.flaws[copies] == STRAYING) output[ELEMENTS] = 0;
    if (rig.flaws[copies] == INTERRUPTING) device->ctx->interrupted = true;
}

static void keep_log(void *user, const char *message) {
    (void)user;
    strncat(rig.log, message, sizeof rig.log - strlen(rig.log) - 1);
}

static void configure(Context *ctx, int beam, int threads) {
    ctx->settings.beam = beam;
    ctx->settings.threads = threads;
    runtime_configure(ctx, false);
}

static Device *rigged_cpu(Context *ctx) {
    ctx->settings.cache_dir = host_strdup(ctx, temporary_folder(ctx, folder_for_temporaries()));
    ctx->log = keep_log;
    configure(ctx, 1, 1);
    Device *device = device_of(ctx, device_code("cpu"));
    rig = (struct Rig){.backend = *device->backend};
    rig.backend.build = rigged_build;
    rig.backend.launch = rigged_launch;
    device->backend = &rig.backend;
    return device;
}

static Node *plain_kernel(Device *device) {
    Graph *g = device->ctx->graph;
    return kernel_of(
        device, mul(g, input(device, FLOAT32, SHAPE(ELEMENTS)), input(device, FLOAT32, SHAPE(ELEMENTS))));
}

static int winner(Device *device, Node *kernel) {
    rig.builds = 0;
    return copies_in(search_choices(device_of(device->ctx, device->code), kernel));
}

static CachedFiles kept_files(Context *ctx) { return disk_cache_files(ctx, ctx->settings.cache_dir); }

static void the_quickest_right_kernel_wins(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    memcpy(rig.minutes, (double[]){-50, 0, -10, -40, -30}, sizeof rig.minutes);
    memcpy(rig.flaws, (Flaw[]){REFUSED, SOUND, SOUND, OFF_BY_A_LITTLE, STRAYING}, sizeof rig.flaws);
    ctx->settings.debug = 1;
    assert_int_equal(winner(device, plain_kernel(device)), 2);
    assert_contains(rig.log, "rejected 2; copies=2 wins");
}

static void a_slight_gain_does_not_win(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    rig.minutes[2] = -0.5;
    assert_int_equal(winner(device, plain_kernel(device)), USUAL);
    assert_true(rig.builds > 1);
    assert_int_equal(winner(device, plain_kernel(device)), USUAL);
    assert_int_equal(rig.builds, 0);
}

static void assert_searches_once(Device *device, Node *kernel, int copies) {
    FOR(run, 2) {
        assert_int_equal(winner(device, kernel), copies);
        assert_int_equal(rig.builds > 0, run == 0);
    }
}

static void winners_are_kept_while_they_hold(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    Node *kernel = plain_kernel(device);
    rig.minutes[2] = -10;
    rig.flaws[0] = rig.flaws[3] = rig.flaws[4] = REFUSED;
    assert_searches_once(device, kernel, 2);
    CachedFiles files = kept_files(ctx);
    assert_int_equal(files.count, 1);

    Bytes bytes = read_whole_file(ctx, files.at->path);
    ((char *)bytes.at)[bytes.size / 2] ^= 1;
    assert_true(file_write(files.at->path, bytes.at, bytes.size));
    assert_searches_once(device, kernel, 2);

    configure(ctx, 2, 1);
    assert_searches_once(device, kernel, 2);
    configure(ctx, 1, 1);
    assert_int_equal(winner(device, kernel), 2);
    assert_int_equal(rig.builds, 0);
    configure(ctx, 0, 1);
    assert_int_equal(winner(device, kernel), USUAL);

    rig.minutes[2] = 10;
    configure(ctx, 1, 2);
    assert_searches_once(device, kernel, USUAL);
}

static void small_kernels_are_left_alone(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    assert_int_equal(winner(device, kernel_of(device, normalized_rows(device, ctx->graph))), USUAL);
    assert_int_equal(rig.builds + kept_files(ctx).count, 0);
}

static void large_kernels_are_checked_without_tiles(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    Graph *g = ctx->graph;
    Node *a = input(device, FLOAT32, SHAPE(512, 1, 544)), *b = input(device, FLOAT32, SHAPE(1, 512, 544));
    rig.flaws[0] = OFF_BY_A_LITTLE;
    rig.minutes[0] = -10;
    ctx->settings.debug = 1;
    assert_int_equal(winner(device, kernel_of(device, product(g, a, b))), USUAL);
    assert_contains(rig.log, "test data cannot check others");
}

static void *no_room(Device *device, size_t bytes) {
    (void)device, (void)bytes;
    return NULL;
}

static void without_room_the_default_stays_for_now(Context *ctx) {
    Device *device = rigged_cpu(ctx);
    Node *kernel = plain_kernel(device);
    rig.backend.allocate = no_room;
    assert_int_equal(winner(device, kernel), USUAL);
    assert_contains(rig.log, "could not be searched, and keeps its default: out of memory");
    assert_int_equal(kept_files(ctx).count, 0);
}

static void search(Context *ctx, void *kernel) { winner(device_of(ctx, device_code("cpu")), kernel); }

static void an_interrupt_ends_the_call(Context *ctx) {
    Node *kernel = plain_kernel(rigged_cpu(ctx));
    double bytes = ctx->state.bytes;
    rig.flaws[3] = INTERRUPTING;
    assert_true(fails(ctx, search, kernel));
    assert_string_equal(ctx->message, "interrupted!");
    assert_int_equal(kept_files(ctx).count, 0);
    assert_true(ctx->state.bytes == bytes);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(every_alternative_is_right),
        GRAPH_TEST(the_quickest_right_kernel_wins),
        GRAPH_TEST(a_slight_gain_does_not_win),
        GRAPH_TEST(winners_are_kept_while_they_hold),
        GRAPH_TEST(small_kernels_are_left_alone),
        GRAPH_TEST(large_kernels_are_checked_without_tiles),
        GRAPH_TEST(without_room_the_default_stays_for_now),
        GRAPH_TEST(an_interrupt_ends_the_call),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
