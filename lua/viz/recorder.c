/* Takes the core's events, one thread at a time, and gives Lua its functions. */
#include "recorder.h"

#include "viz.h"

#include <lauxlib.h>

extern const char viz_page[]; /* from embed.cmake */

static const char *const TABLE_NAMES[TABLE_COUNT] = {"graphs",   "kernels", "histories", "programs",
                                                     "rules",    "terms",   "lanes",     "sites",
                                                     "launches", "spans",   "memory"};

/* A background keeps its observer until it closes, which is as the process ends. So this is never freed. */
static Recorder recorder;

static void take(Recorder *r, Context *ctx, const Event *event) {
    Work *w = &r->work[ctx->foreground != NULL];
    /* An interrupt may have cut a search short. */
    if (event->kind == SEARCH_ENDS || event->kind == PLAN_BEGINS || event->kind == READYING_BEGINS ||
        event->kind == STEP_HAS_RUN)
        w->is_searching = false;
    if (w->is_searching) return;
    switch (event->kind) {
    case SEARCH_BEGINS: w->is_searching = true; break;
    case RULE_APPLIES: graph_note_rule(r, w, event); break;
    case PLAN_BEGINS: graph_begin(r, w, event, ctx->graph->origin); break;
    case KERNEL_BEGINS: graph_note_group(r, w, event); break;
    case KERNEL_ENDS: graph_note_history(w, history_row(r, w, event->after)); break;
    case PLAN_ENDS: graph_end(r, w, event->plan); break;
    case READYING_BEGINS: w->is_readying = true, w->compiling_since = 0; break;
    case LOWERING_BEGINS:
        if (!w->compiling_since) w->compiling_since = seconds_now();
        break;
    case LOWERING_ENDS: /* at other times it is for a file, and not what runs here */
        if (w->is_readying || ctx == r->spare) program_add(r, w, event, ctx != r->spare);
        break;
    case READYING_ENDS:
        if (w->compiling_since) timeline_span(r, w, "compile", w->compiling_since);
        w->is_readying = false;
        break;
    case INTERPRETING: w->is_interpreting = true; break;
    case STEP_HAS_RUN: timeline_launch(r, w, event, ctx->graph->origin); break;
    case MEMORY_CHANGES: timeline_memory(r, w, event->device); break;
    default: break;
    }
    steps_notice(&w->steps, event);
}

static int try_to_take(Recorder *r, Context *ctx, const Event *event) {
    ENTER(r->own);
    take(r, ctx, event);
    return leave(r->own);
}

/* After a failure the tables may not agree, so the script runs on unobserved and gets no page. */
static void notice(Observer *observer, Context *ctx, const Event *event) {
    Recorder *r = (Recorder *)observer;
    mutex_lock(&r->lock);
    bool is_wanted = !r->has_failed && (!r->has_stopped || ctx == r->spare);
    if (is_wanted) r->has_failed = try_to_take(r, ctx, event) != LG_OK;
    mutex_unlock(&r->lock);
}

static int prepare(Recorder *r) {
    ENTER(r->own);
    r->arena.ctx = r->work[0].steps.arena.ctx = r->work[1].steps.arena.ctx = r->own;
    r->work[1].is_background = true;
    r->g = graph_scratch(&r->arena);
    FOR(i, TABLE_COUNT) r->tables[i] = new_table(&r->arena);
    return leave(r->own);
}

static Context *context_at(lua_State *L, int index) { return *(Context *const *)lua_topointer(L, index); }

/* start(pointer) begins to observe a context. */
static int start(lua_State *L) {
    Recorder *r = &recorder;
    if (r->own) return luaL_error(L, "a process can record only once");
    r->own = context_new(NULL, NULL);
    r->spare = context_new(NULL, NULL);
    if (!r->own || !r->spare || prepare(r) != LG_OK) return luaL_error(L, "out of memory");
    mutex_init(&r->lock);
    r->observer.notice = notice;
    r->began = seconds_now();
    context_at(L, 1)->observer = r->spare->observer = &r->observer;
    return 0;
}

/* set_origin(pointer, number) says which line of Lua the next calls come from. */
static int set_origin(lua_State *L) {
    context_at(L, 1)->graph->origin = (int)lua_tointeger(L, 2);
    return 0;
}

static int finish(Recorder *r) {
    ENTER(r->own);
    timeline_finish(r);
    return leave(r->own);
}

static void set_number(lua_State *L, const char *name, double value) {
    lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

/* stop(pointer) gives the JSON of each table by its name, and a table of figures about the whole run. */
static int stop(lua_State *L) {
    Recorder *r = &recorder;
    context_at(L, 1)->observer = NULL;
    mutex_lock(&r->lock);
    r->has_stopped = true;
    mutex_unlock(&r->lock);
    double ended = seconds_now();
    if (!r->has_failed) lower_the_rest(r);
    if (r->has_failed || finish(r) != LG_OK)
        return luaL_error(L, "the recording failed: %s", r->own->message);
    lua_newtable(L);
    FOR(i, TABLE_COUNT) {
        lua_pushfstring(L, "[%s]", r->tables[i].count ? r->tables[i].text.at : "");
        lua_setfield(L, -2, TABLE_NAMES[i]);
    }
    lua_newtable(L);
    set_number(L, "time", (ended - r->began) * 1e9);
    set_number(L, "timeline_time", ((r->timeline_end ? r->timeline_end : ended) - r->began) * 1e9);
    set_number(L, "graphs_left_out", r->graphs_left_out);
    return 2;
}

int viz_open(lua_State *L) {
    static const luaL_Reg functions[] = {{"start", start}, {"set_origin", set_origin}, {"stop", stop}, {0}};
    luaL_newlib(L, functions);
    lua_pushstring(L, viz_page);
    lua_setfield(L, -2, "page");
    return 1;
}
