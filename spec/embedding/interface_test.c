/* luagrad.h, from a program that links the archive. */
#include "support.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The core has functions of these names too, which must not clash. */
int retain, release, report, sweep;

static Engine engine;

static int open_engine(void **state) {
    (void)state;
    engine_open(&engine);
    return 0;
}

static int close_engine(void **state) {
    (void)state;
    engine_close(&engine);
    assert_clean(&engine);
    return 0;
}

static void assert_refused(lua_State *L, int status, const char *message) {
    assert_int_equal(status, LUA_ERRRUN);
    if (!strstr(lua_tostring(L, -1), message)) assert_string_equal(lua_tostring(L, -1), message);
    lua_pop(L, 1);
}

static void floats_are_copied_in_and_out(void **state) {
    (void)state;
    float in[] = {1, 2, 3, 4, 5, 6}, out[6] = {0};
    assert_int_equal(luagrad_push_floats(engine.L, in, 2, (int64_t[]){2, 3}), 0);
    lua_setglobal(engine.L, "x");
    in[0] = 100;
    engine_run(&engine, "return x:transpose(1, 2):cast('int32'), x[1][2]");
    assert_int_equal(luagrad_read_floats(engine.L, -2, out, 6), 0);
    assert_memory_equal(out, ((float[]){1, 4, 2, 5, 3, 6}), sizeof out);
    assert_int_equal(luagrad_push_floats(engine.L, in, 0, NULL), 0);
    assert_int_equal(luagrad_read_floats(engine.L, 3, out, 1), 0);
    assert_true(out[0] == 100);
    assert_int_equal(lua_gettop(engine.L), 3);
}

static void borrowed_floats_are_shared(void **state) {
    (void)state;
    static float shared[] = {1, 2, 3};
    assert_int_equal(luagrad_borrow_floats(engine.L, shared, 1, (int64_t[]){3}), 0);
    lua_setglobal(engine.L, "x");
    engine_run(&engine, "total = lg.jit(lg.sum) assert(total(x):item() == 6)");
    shared[0] = 10;
    engine_run(&engine, "assert(total(x):item() == 15) x[3] = 7");
    assert_true(shared[2] == 7);
}

static void bad_calls_leave_one_message(void **state) {
    (void)state;
    lua_State *L = engine.L;
    float data[2] = {0};
    assert_refused(L, luagrad_register(L, NULL), "already has luagrad");
    assert_refused(L, luagrad_push_floats(L, NULL, 1, (int64_t[]){2}),
                   "luagrad_push_floats: the pointer is NULL");
    assert_refused(L, luagrad_push_floats(L, data, 1, NULL), "the shape is NULL");
    assert_refused(L, luagrad_push_floats(L, data, 1, (int64_t[]){-2}), "-2");
    assert_refused(L, luagrad_borrow_floats(L, data, 17, (int64_t[]){1}), "0 to 16 dims, not 17");
    engine_run(&engine, "return lg.ones(3), 'text'");
    assert_refused(L, luagrad_read_floats(L, 1, data, 2),
                   "luagrad_read_floats: the tensor has 3 elements, not 2");
    assert_refused(L, luagrad_read_floats(L, 2, data, 2), "the value must be a tensor");
    assert_int_equal(lua_gettop(L), 2);

    L = luaL_newstate();
    assert_refused(L, luagrad_push_floats(L, data, 0, NULL), "luagrad_register has not been called");
    assert_refused(L, luagrad_register(L, NULL), "luaL_openlibs");
    assert_int_equal(lua_gettop(L), 0);
    lua_close(L);
}

static void a_full_allocator_is_an_error_in_both_contexts(void **state) {
    (void)state;
    engine.most_bytes = 1 << 20;
    engine_run(&engine, "lg.configure({ device = 'interp' })\n"
                        "local function large() return lg.randn(1e6) end\n"
                        "note(select(2, pcall(lg.realize, large())))\n"
                        "note(select(2, pcall(function() lg.background(large):wait() end)))\n"
                        "assert(lg.background(lg.sum, lg.ones(3)):wait():item() == 3)");
    assert_int_equal(occurrences(engine.log, "out of memory"), 2);
}

static void the_log_gets_warnings_from_lua(void **state) {
    (void)state;
    engine_run(&engine, "lg.configure({ device = 'interp' })\n"
                        "local total = lg.jit(lg.sum)\n"
                        "for size = 1, 100 do total(lg.ones(size)) end");
    assert_int_equal(occurrences(engine.log, ":3: warning: jit: a function has been recorded"), 1);
}

static void the_log_gets_long_debug_output_from_the_background(void **state) {
    (void)state;
    engine_run(&engine, "local a = lg.randn(64, 64):realize()\n"
                        "lg.configure({ debug = 4 })\n"
                        "lg.background(lg.matmul, a, a):wait()");
    assert_int_not_equal(occurrences(engine.log, "GFLOPS"), 0);
    assert_in_range(occurrences(engine.log, "{"), 3, 10000);
    assert_int_equal(occurrences(engine.log, "{"), occurrences(engine.log, "}"));
}

static void a_missing_compiler_is_one_warning_for_both_contexts(void **state) {
    (void)state;
    char folder[] = "/tmp/luagrad-XXXXXX", *path = strdup(getenv("PATH"));
    assert_non_null(mkdtemp(folder));
    setenv("PATH", folder, 1);
    lua_pushstring(engine.L, folder);
    lua_setglobal(engine.L, "folder");
    engine_run(&engine, "lg.configure({ cc = '', cache_dir = folder })\n"
                        "assert(lg.background(lg.sum, lg.ones(3)):wait():item() == 3)\n"
                        "assert(lg.jit(lg.max)(lg.ones(4)):item() == 1)");
    setenv("PATH", path, 1);
    free(path);
    engine_run(&engine, "os.execute('rm -r ' .. folder)");
    assert_int_equal(occurrences(engine.log, "no C compiler"), 1);
}

static void the_modules_survive_a_reload(void **state) {
    (void)state;
    engine_run(&engine, "local old = lg.ones(2)\n"
                        "for name in pairs(package.loaded) do\n"
                        "  if name:find('^luagrad') then package.loaded[name] = nil end\n"
                        "end\n"
                        "assert((old + lg.ones(2)):sum():item() == 4)");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_engine, close_engine)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(floats_are_copied_in_and_out),
        TEST(borrowed_floats_are_shared),
        TEST(bad_calls_leave_one_message),
        TEST(a_full_allocator_is_an_error_in_both_contexts),
        TEST(the_log_gets_warnings_from_lua),
        TEST(the_log_gets_long_debug_output_from_the_background),
        TEST(a_missing_compiler_is_one_warning_for_both_contexts),
        TEST(the_modules_survive_a_reload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
