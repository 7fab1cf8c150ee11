/* Lua states side by side on threads, and what closing one leaves behind. CI also runs this under
 * ThreadSanitizer. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

enum { STATES = 3 };

static Engine engines[STATES], *const engine = engines;
static int idle_threads;

/* Acts while it learns. Each side runs recordings that the other compiled, and some are let go meanwhile. */
static const char training[] = "lg.configure({ threads = 3, cache_dir = cache, debug = 2 })\n"
                               "lg.seed(1)\n"
                               "local model = lg.nn.Linear(128, 128)\n"
                               "local opt = lg.optim.SGD(model, { lr = 1 })\n"
                               "local act, learn = lg.jit(model), lg.jit(function(x)\n"
                               "  opt:zero_grad()\n"
                               "  local loss = model(x):mse_loss(x)\n"
                               "  loss:backward()\n"
                               "  opt:step()\n"
                               "  return loss\n"
                               "end)\n"
                               "local x, losses = lg.randn(256, 128), {}\n"
                               "act(x)\n"
                               "for step = 1, 6 do\n"
                               "  if step == 4 then lg.configure({ debug = 0 }) end\n"
                               "  local job, acting = lg.background(learn, x * 1), lg.background(act, x)\n"
                               "  lg.background(lg.sum, x)\n"
                               "  for _ = 1, 8 do\n"
                               "    act(x):sum():item()\n"
                               "    collectgarbage()\n"
                               "    if job:done() then break end\n"
                               "  end\n"
                               "  losses[step] = job:wait():item()\n"
                               "  learn(x)\n"
                               "  acting:wait()\n"
                               "end\n"
                               "assert(losses[6] < losses[1] * 0.95)\n"
                               "for _ = 1, 3 do lg.background(learn, x) end\n"
                               "return losses[6]";

static char cache[] = "/tmp/luagrad-XXXXXX";
static double losses[STATES];

static void *train(void *argument) {
    Engine *own = argument;
    engine_open(own);
    lua_pushstring(own->L, cache);
    lua_setglobal(own->L, "cache");
    engine_run(own, training);
    losses[own - engines] = lua_tonumber(own->L, -1);
    engine_close(own);
    return NULL;
}

static void states_train_at_once_and_share_a_cold_cache(void **state) {
    (void)state;
    assert_non_null(mkdtemp(cache));
    pthread_t threads[STATES];
    for (int i = 0; i < STATES; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train, &engines[i]), 0);
    for (int i = 0; i < STATES; i++) pthread_join(threads[i], NULL);
    char command[64];
    snprintf(command, sizeof command, "rm -r %s", cache);
    assert_int_equal(system(command), 0);
    for (int i = 0; i < STATES; i++) {
        assert_clean(&engines[i]);
        assert_int_equal(occurrences(engines[i].log, "warning"), 0);
        assert_true(losses[i] == losses[0]);
    }
    assert_int_equal(thread_count(idle_threads), idle_threads);
}

static void close_and_check(void) {
    engine_close(engine);
    assert_clean(engine);
    assert_int_equal(thread_count(idle_threads), idle_threads);
}

/* A job's kernel takes seconds, and would be logged if it ran to its end. */
static void closing_stops_a_job_under_way(void **state) {
    (void)state;
    engine_open(engine);
    engine_run(engine,
               "lg.configure({ threads = 3 })\n"
               "local long = lg.jit(function(x) return (x:unsqueeze(1) * x:unsqueeze(2)):sin():sum(2) end)\n"
               "local x = lg.randn(8e4):realize()\n"
               "lg.background(long.compile, long, x):wait()\n"
               "lg.configure({ debug = 2 })\n"
               "jobs = { lg.background(long, x), lg.background(long, x) }\n"
               "os.execute('sleep 0.1')\n"
               "assert(not jobs[1]:done())");
    assert_true(thread_count(0) > idle_threads);
    close_and_check();
    assert_int_equal(occurrences(engine->log, "GFLOPS"), 0);
}

#define FINALIZER                                                                                            \
    "local function on_collection(finalizer)\n"                                                              \
    "  local proxy = newproxy(true)\n"                                                                       \
    "  getmetatable(proxy).__gc = finalizer\n"                                                               \
    "  return proxy\n"                                                                                       \
    "end\n"

static void finalizers_use_tensors_as_the_state_closes(void **state) {
    (void)state;
    engine_open(engine);
    engine_run(engine, FINALIZER
               "local x, total, job\n"
               "local function use()\n"
               "  note('got ' .. (total(x) + job:wait() + lg.background(lg.max, x):wait()):item())\n"
               "end\n"
               "older = on_collection(use)\n"
               "x, total = lg.ones(3), lg.jit(lg.sum)\n"
               "job = lg.background(total, x)\n"
               "newer, array = on_collection(use), require('ffi').gc(require('ffi').new('int[1]'), use)");
    close_and_check();
    assert_int_equal(occurrences(engine->log, "got 7"), 3);
}

/* A finalizer that makes another goes on until LuaJIT gives up, long after luagrad has closed. */
static void finalizers_that_come_too_late_get_errors(void **state) {
    (void)state;
    engine_open(engine);
    engine_run(
        engine, FINALIZER
        "local x, total = lg.ones(3), lg.jit(function(x, scale) return x:sum() * scale end)\n"
        "local job, failed = lg.background(total, x, 2), lg.background(lg.sum, x)\n"
        "local calls = { { lg.stats }, { lg.ones, 2 }, { x.item, x }, { tostring, x }, { x.free, x },\n"
        "  { total, x, 2 }, { job.done, job }, { job.wait, job }, { lg.background, total, x, 2 } }\n"
        "local round = 0\n"
        "local function again()\n"
        "  round = round + 1\n"
        "  for _, call in ipairs(round == 4 and calls or {}) do\n"
        "    note(tostring(select(2, pcall(unpack(call)))))\n"
        "  end\n"
        "  kept = on_collection(again)\n"
        "end\n"
        "kept = on_collection(again)");
    close_and_check();
    assert_int_equal(occurrences(engine->log, "has been closed"), 9);
}

/* With the collector never at rest and nothing compiled, finalizers come at every kind of allocation. */
static void finalizers_use_tensors_in_the_middle_of_other_calls(void **state) {
    (void)state;
    engine_open(engine);
    engine_run(engine,
               FINALIZER "lg.configure({ device = 'interp' })\n"
                         "jit.off()\n"
                         "local a, b, other = lg.ones(2, 3, 4), lg.ones(3, 1), lg.ones(7, 5)\n"
                         "local runs = 0\n"
                         "local function use()\n"
                         "  runs = runs + 1\n"
                         "  assert((other + other):numel() == 35)\n"
                         "end\n"
                         "collectgarbage('setpause', 100)\n"
                         "collectgarbage('setstepmul', 1)\n"
                         "for round = 1, 20 do\n"
                         "  for _ = 1, 300 do on_collection(use) end\n"
                         "  while runs < 300 * round do\n"
                         "    assert(table.concat((a * b).shape, ' ') == '2 3 4' and a:numel() == 24)\n"
                         "  end\n"
                         "end");
    close_and_check();
}

static void *nothing(void *argument) { return argument; }

int main(void) {
    /* ThreadSanitizer starts a thread of its own along with the program's first. */
    pthread_t first;
    if (pthread_create(&first, NULL, nothing, NULL) || pthread_join(first, NULL)) return EXIT_FAILURE;
    idle_threads = thread_count(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_train_at_once_and_share_a_cold_cache),
        cmocka_unit_test(closing_stops_a_job_under_way),
        cmocka_unit_test(finalizers_use_tensors_as_the_state_closes),
        cmocka_unit_test(finalizers_that_come_too_late_get_errors),
        cmocka_unit_test(finalizers_use_tensors_in_the_middle_of_other_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
