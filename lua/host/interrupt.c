/* The signal handler sets three things off. The core's flag stops a kernel. A hook raises the error in Lua.
 * And since compiled code runs no hooks, a tick of LuaJIT's profiler sends it back to the interpreter: while
 * the profiler is on, compiled code tests for a tick at each line. Its timer runs only from Ctrl-C to the
 * hook.
 *
 * The hook waits for the library to return to the user's code, so that an operation or an optimizer's step
 * happens whole or not at all. */
#include "interrupt.h"

#include <lauxlib.h>
#include <luajit.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>

/* After so many instructions the library is in a long loop of its own, and is stopped there. */
enum { PATIENCE = 200000 };
enum { TICK_MICROSECONDS = 10000 };

#define LIBRARY "@luagrad/"

/* The modules that must never stop halfway, by the start of their paths. */
static const char *const BOOKKEEPERS[] = {"code.lua",      "collector.lua", "handles.lua",  "jit/",
                                          "loans.lua",     "native.lua",    "nn/state.lua", "optim/",
                                          "recording.lua", "settings.lua"};

/* A signal handler has no other way to these. */
static struct {
    lua_State *L;
    lg_context *volatile ctx;
    volatile sig_atomic_t pending, presses, may_exit;
    int waited;
} state;

/* Of processor time. Zero stops the timer. */
static void tick_every(int microseconds) {
    struct timeval period = {.tv_usec = microseconds};
    setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_bookkeeping(const lua_Debug *frame) {
    if (strcmp(frame->what, "main") == 0)
        return true; /* a module that fails to load cannot be loaded again */
    for (size_t i = 0; i < sizeof BOOKKEEPERS / sizeof *BOOKKEEPERS; i++)
        if (starts_with(frame->source + strlen(LIBRARY), BOOKKEEPERS[i])) return true;
    return false;
}

static bool may_stop(lua_State *L) {
    lua_Debug frame;
    for (int level = 0; lua_getstack(L, level, &frame) && lua_getinfo(L, "S", &frame); level++) {
        if (frame.linedefined < 0) continue; /* built into LuaJIT */
        if (!starts_with(frame.source, LIBRARY)) return true;
        if (state.waited < PATIENCE || is_bookkeeping(&frame)) return false;
    }
    return true;
}

/* Returns whether an interrupt is still to be raised: the core may have done that already. */
static bool take_pending(void) {
    bool pending = state.ctx ? lg_interrupt(state.ctx, false) : state.pending;
    state.pending = false;
    return pending;
}

static void set_pending(void) {
    state.pending = true;
    if (state.ctx) lg_interrupt(state.ctx, true);
}

/* While the hook waits, compiled code must not run again. A hook abandons the trace being recorded, but
 * LuaJIT tidies that up only at the next instruction, and crashes if the trace before it has gone by then. So
 * an empty chunk runs first. */
static void drop_compiled_code(lua_State *L) {
    if (luaL_dostring(L, ""))
        lua_pop(L, 1);
    else
        luaJIT_setmode(L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH);
}

static void hook(lua_State *L, lua_Debug *event) {
    (void)event;
    if (state.waited++ == 0) {
        tick_every(0);
        drop_compiled_code(L);
    }
    /* The first Ctrl-C is an error like any other. One that follows it is raised again after each pcall. */
    bool insists = state.presses > 1 && !state.may_exit;
    if (!take_pending() && !insists) {
        lua_sethook(L, NULL, 0, 0);
    } else if (!may_stop(L)) {
        set_pending();
    } else {
        if (!insists) lua_sethook(L, NULL, 0, 0);
        state.waited = 1;
        luaL_where(L, 0); /* not luaL_error: a hook has no frame of its own to skip */
        lua_pushliteral(L, "interrupted!");
        lua_concat(L, 2);
        lua_error(L);
    }
}

static void on_interrupt(int number) {
    if (state.pending && state.may_exit) {
        signal(number, SIG_DFL);
        raise(number);
    }
    state.presses++;
    state.waited = 0;
    set_pending();
    lua_sethook(state.L, hook, LUA_MASKCOUNT, 1); /* the one thing that Lua allows from a signal handler */
    /* Not at once: LuaJIT may be rewriting its dispatch table, which would lose the hook and leave the tick
     * set for good. A later tick has the table written again. */
    tick_every(TICK_MICROSECONDS);
}

static void ignore_signal(int number) { (void)number; }

static void ignore_tick(void *data, lua_State *L, int samples, int vm_state) {
    (void)data, (void)L, (void)samples, (void)vm_state;
}

static void start_profiler(lua_State *L) {
    luaJIT_profile_start(L, "li1000", ignore_tick, NULL);
    tick_every(0);
    /* Each test takes a snapshot, and a trace with too many is given up. */
    (void)luaL_dostring(L, "jit.opt.start('maxsnap=2000')");
}

/* Before May 2022, LuaJIT could reuse a table's length past a store through another reference to it (its
 * issue 843). The profiler's tests let a trace start between the two `s.t` of `s.t[#s.t + 1] = x`, which
 * makes that common. Such a LuaJIT is a beta, as are a few that are newer. */
static bool may_misread_lengths(lua_State *L) {
    int top = lua_gettop(L);
    bool is_beta = luaL_dostring(L, "return jit.version:find('beta')") || lua_toboolean(L, top + 1);
    lua_settop(L, top);
    return is_beta;
}

void interrupt_prepare(lua_State *L) {
    state.L = L;
    /* A script that stops the profiler brings this handler back. */
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART}, NULL);
    if (!may_misread_lengths(L)) start_profiler(L);
}

void interrupt_reach_all_loops(lua_State *L) {
    if (!may_misread_lengths(L)) return;
    (void)luaL_dostring(L, "jit.opt.start('-fwd')");
    start_profiler(L);
}

void interrupt_watch(lg_context *ctx) {
    lg_interrupt(ctx, state.pending);
    state.ctx = ctx;
}

int interrupt_pcall(lua_State *L, int count, int results, int handler, bool may_exit) {
    int base = lua_gettop(L) - count - 1, outer_may_exit = state.may_exit;
    state.may_exit = may_exit;
    state.presses = 0;
    struct sigaction before; /* without SA_RESTART, so that a wait for input ends too */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, &before);
    int status = lua_pcall(L, count, results, handler);
    sigaction(SIGINT, &before, NULL);
    state.may_exit = outer_may_exit;
    state.presses = 0;
    if (lua_gethook(L) == hook) {
        tick_every(0);
        lua_sethook(L, NULL, 0, 0);
    }
    if (!take_pending() || status != LUA_OK) return status;
    lua_settop(L, base);
    lua_pushliteral(L, "interrupted!");
    return LUA_ERRRUN;
}
