/* Memory runs out at each allocation of a small training run in turn. The call has to say so and change
 * nothing, so that making it again, as Lua does after a collection, ends in the same weights with nothing
 * leaked. */
#include "support_graph.h"
#include "tensor/tensor.h"

#include <stdlib.h>

enum { MOST_HANDLES = 128, ROWS = 4, COLUMNS = 3 };

typedef struct Run {
    Context *ctx;
    int device, failures, count;
    lg_handle handles[MOST_HANDLES];
} Run;

static bool must_retry(Run *run, int status) {
    if (status == LG_OK) return false;
    assert_contains(lg_message(run->ctx), "out of memory");
    assert_int_equal(status, LG_NO_MEMORY);
    run->failures++;
    return true;
}

#define CALL(function, ...)                                                                                  \
    while (must_retry(run, function(run->ctx, __VA_ARGS__))) continue
#define TENSOR(name, function, ...)                                                                          \
    lg_handle *name = &run->handles[run->count++];                                                           \
    CALL(function, name, __VA_ARGS__)
#define DIMS(...) ((int64_t[]){__VA_ARGS__})

static lg_handle *descend(Run *run, const lg_handle *x, const lg_handle *w) {
    TENSOR(rows, lg_reshape, x, 3, DIMS(ROWS, 1, COLUMNS));
    TENSOR(products, lg_binary, OP_MUL, rows, w);
    TENSOR(sums, lg_reduce, OP_ADD, products, 4);
    TENSOR(y, lg_unary, OP_TANH, sums);
    TENSOR(loss, lg_reduce, OP_ADD, y, 7);
    TENSOR(is_number, lg_binary, OP_EQ, x, x);
    CALL(lg_require, is_number, x, "%s is not a number");
    CALL(lg_set_grad, w, NULL);
    CALL(lg_backward, loss, NULL);
    TENSOR(grad, lg_get_grad, w);
    TENSOR(stepped, lg_binary, OP_SUB, w, grad);
    CALL(lg_assign, w, stepped);
    return loss;
}

static lg_reference record(Run *run, const lg_handle *x, const lg_handle *w) {
    lg_reference recording = {0};
    const lg_handle *loss;
    do {
        while (must_retry(run, lg_record_begin(run->ctx))) continue;
        TENSOR(argument, lg_record_argument, x);
        loss = descend(run, argument, w);
    } while (must_retry(run, lg_record_end(run->ctx, &recording, 1, &loss, false)));
    return recording;
}

/* Three steps, of which the last `replays` are replayed. */
static void train(Run *run, int replays, float *weights) {
    static const float initial[2 * COLUMNS] = {0.5F, -0.25F, 0.125F, 0.75F, 0.25F, -0.5F};
    CALL(lg_configure, &(lg_settings){.cc = getenv("LUAGRAD_CC"), .threads = 1});
    TENSOR(w, lg_from_host, run->device, FLOAT32, 2, DIMS(2, COLUMNS), initial);
    CALL(lg_set_requires_grad, w, true);
    TENSOR(steps, lg_iota, run->device, FLOAT32, (int64_t)ROWS * COLUMNS);
    TENSOR(flat, lg_unary, OP_SIN, steps);
    TENSOR(x, lg_reshape, flat, 2, DIMS(ROWS, COLUMNS));
    FOR(i, 3 - replays) descend(run, x, w);
    lg_reference recording = record(run, x, w);
    FOR(i, replays)
        CALL(lg_replay, &recording, (const lg_handle *[]){x}, (lg_handle *[]){&run->handles[run->count + i]});
    run->count += replays;
    CALL(lg_read, w, weights, sizeof initial);
    lg_drop_reference(&recording);
}

/* Returns how many allocations the run asked for. */
static int64_t train_failing_at(const char *device, int replays, int64_t fail_at, float *weights) {
    Ledger ledger = {.fail_at = fail_at};
    Run run = {.device = lg_device_code(device)};
    while (!(run.ctx = context_open(ledger_allocate, &ledger))) run.failures++;
    train(&run, replays, weights);
    /* In the order that a Lua state may run its finalizers in. */
    lg_close(run.ctx);
    FOR(i, run.count) lg_drop(&run.handles[i]);
    assert_int_equal(ledger.live, 0);
    assert_in_range(run.failures, 0, fail_at > 0);
    return ledger.requests;
}

static void check_device(const char *device) {
    float wanted[2 * COLUMNS], got[2 * COLUMNS];
    int64_t requests = train_failing_at(device, 2, 0, wanted);
    train_failing_at(device, 0, 0, got);
    FOR(i, COUNT(got)) assert_float_equal(got[i], wanted[i], 1e-5F);
    assert_true(requests > 100);
    FOR(i, requests) {
        train_failing_at(device, 2, i + 1, got);
        assert_memory_equal(got, wanted, sizeof wanted);
    }
}

static void interpreted_training_survives(void **state) {
    (void)state;
    check_device("interp");
}

static void compiled_training_survives(void **state) {
    (void)state;
    check_device("cpu");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(interpreted_training_survives),
                                       cmocka_unit_test(compiled_training_survives)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
