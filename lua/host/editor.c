#include "editor.h"

#include <lauxlib.h>

static int refuse(lua_State *L, const char *reason) {
    lua_pushnil(L);
    lua_pushstring(L, reason);
    return 2;
}

#if !__has_include(<histedit.h>)

int editor_open(lua_State *L) { return refuse(L, "luagrad was built without libedit-dev"); }

#else

#include <dlfcn.h>
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <wchar.h>

enum { HISTORY_SIZE = 2000 };

/* While this mode is on, a terminal brackets what is pasted, so that its tabs and newlines are not keys. */
#define PASTE_MODE_ON "\033[?2004h"
#define PASTE_MODE_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

#define FUNCTIONS(X)                                                                                         \
    X(el_init)                                                                                               \
    X(el_set)                                                                                                \
    X(el_source)                                                                                             \
    X(el_gets) X(el_wgetc) X(el_line) X(el_insertstr) X(el_winsertstr) X(el_resize) X(history_init) X(history)

#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
static struct {
    FUNCTIONS(DECLARE)
} lib;

/* A process has one terminal. */
static struct {
    EditLine *line;
    History *history;
    char *history_path;
    int complete; /* in the registry */
    lua_State *L;
    const char *prompt;
    bool is_saved; /* the history */
    bool cancelled, speaks_escapes;
} editor;

static bool load_library(void) {
    static const char *const names[] = {"libedit.so.2", "libedit.so.0", "libedit.3.dylib"};
    void *library = NULL;
    for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++)
        library = dlopen(names[i], RTLD_NOW);
#define LOAD(name) &&(*(void **)&lib.name = dlsym(library, #name))
    return library FUNCTIONS(LOAD);
}

/* Keys */

static unsigned char complete(EditLine *line, int key) {
    (void)key;
    lua_State *L = editor.L;
    const LineInfo *info = lib.el_line(line);
    int top = lua_gettop(L);
    lua_rawgeti(L, LUA_REGISTRYINDEX, editor.complete);
    lua_pushlstring(L, info->buffer, (size_t)(info->cursor - info->buffer));
    unsigned char outcome = CC_REFRESH_BEEP;
    if (lua_pcall(L, 1, 2, 0) == LUA_OK) {
        if (lua_isstring(L, -2) && lib.el_insertstr(line, lua_tostring(L, -2)) == 0) outcome = CC_REFRESH;
        if (lua_isstring(L, -1)) {
            printf("\n%s\n", lua_tostring(L, -1));
            lib.el_set(line, EL_REFRESH);
            outcome = CC_REFRESH;
        }
    }
    lua_settop(L, top);
    return outcome;
}

static bool is_newline(wchar_t character) { return character == L'\r' || character == L'\n'; }

static unsigned char paste(EditLine *line, int key) {
    (void)key;
    wchar_t held[sizeof PASTE_END / sizeof(wchar_t) + 1] = {0}, previous = 0, next = 0;
    size_t count = 0; /* of characters held back, because they may start the closing bracket */
    while (wcscmp(held, PASTE_END) != 0 && lib.el_wgetc(line, &next) == 1) {
        /* The terminal's mode swaps CR and LF, so a pair may come in either order. */
        bool ends_pair = is_newline(next) && is_newline(previous) && next != previous;
        if (!ends_pair) held[count++] = is_newline(next) ? L'\n' : next;
        held[count] = 0;
        previous = ends_pair ? 0 : next;
        if (wcsncmp(held, PASTE_END, count) == 0) continue;
        lib.el_winsertstr(line, held);
        held[count = 0] = 0;
    }
    return CC_REFRESH;
}

static unsigned char cancel(EditLine *line, int key) {
    (void)line, (void)key;
    editor.cancelled = true;
    return CC_EOF;
}

static void bind(const char *key, const char *name, unsigned char (*action)(EditLine *, int)) {
    if (action) lib.el_set(editor.line, EL_ADDFN, name, name, action);
    lib.el_set(editor.line, EL_BIND, key, name, NULL);
}

static void bind_keys(void) {
    /* At the prompt Ctrl-C is a key, so that it cannot slip in between two reads as a signal could. */
    lib.el_set(editor.line, EL_SETTY, "-d", "-intr", NULL);
    bind("^C", "luagrad-cancel", cancel);
    bind("^I", "luagrad-complete", complete);
    bind(PASTE_START, "luagrad-paste", paste);
    bind("^R", "em-inc-search-prev", NULL);
    bind("^W", "ed-delete-prev-word", NULL);
    bind("\033[3~", "ed-delete-next-char", NULL);
    bind("\033[1~", "ed-move-to-beg", NULL);
    bind("\033[4~", "ed-move-to-end", NULL);
    bind("\033[1;5C", "em-next-word", NULL);
    bind("\033[1;5D", "ed-prev-word", NULL);
}

/* History */

/* Returns whether the file may be written, which is never so for one that holds something else. */
static bool load_history(void) {
    struct stat file;
    HistEvent event;
    if (stat(editor.history_path, &file) != 0) return errno == ENOENT;
    if (!S_ISREG(file.st_mode)) return false;
    return file.st_size == 0 || lib.history(editor.history, &event, H_LOAD, editor.history_path) >= 0;
}

static int remember(lua_State *L) {
    const char *text = luaL_checkstring(L, 1);
    HistEvent event;
    if (editor.is_saved) { /* another REPL may have added to the file */
        lib.history(editor.history, &event, H_CLEAR);
        editor.is_saved = load_history();
    }
    lib.history(editor.history, &event, H_ENTER, text);
    if (editor.is_saved)
        editor.is_saved = lib.history(editor.history, &event, H_SAVE, editor.history_path) >= 0;
    return 0;
}

/* Reading */

static const char *prompt(EditLine *line) {
    (void)line;
    return editor.prompt;
}

static int read_line(lua_State *L) {
    editor.L = L;
    editor.prompt = luaL_checkstring(L, 1);
    editor.cancelled = false;
    lib.el_resize(editor.line);
    if (editor.speaks_escapes) fputs(PASTE_MODE_ON, stdout);
    /* Before the prompt shows, or what is typed at once would meet the terminal's own editing. */
    lib.el_set(editor.line, EL_PREP_TERM, 1);
    int count = 0;
    const char *text = lib.el_gets(editor.line, &count);
    if (editor.speaks_escapes) fputs(PASTE_MODE_OFF, stdout);
    fflush(stdout);
    if (editor.cancelled)
        lua_pushboolean(L, false);
    else
        lua_pushstring(L, text);
    return 1;
}

/* In the "C" locale, which containers and cron have, libedit would drop all that is not ASCII. */
static void choose_encoding(void) {
    const char *name = setlocale(LC_CTYPE, "");
    if (!name || strcmp(name, "C") == 0 || strcmp(name, "POSIX") == 0) setlocale(LC_CTYPE, "C.UTF-8");
}

static bool start(const char *history_path) {
    choose_encoding();
    editor.line = lib.el_init("luagrad", stdin, stdout, stderr);
    editor.history = lib.history_init();
    editor.history_path = strdup(history_path);
    if (!editor.line || !editor.history || !editor.history_path) return false;
    const char *terminal = getenv("TERM");
    editor.speaks_escapes = terminal && strcmp(terminal, "dumb") != 0;
    HistEvent event;
    lib.history(editor.history, &event, H_SETSIZE, HISTORY_SIZE);
    lib.history(editor.history, &event, H_SETUNIQUE, 1);
    editor.is_saved = history_path[0] && load_history();
    lib.el_set(editor.line, EL_HIST, lib.history, editor.history);
    lib.el_set(editor.line, EL_EDITOR, "emacs");
    lib.el_set(editor.line, EL_SIGNAL, 1);
    lib.el_set(editor.line, EL_PROMPT, prompt);
    bind_keys();
    lib.el_source(editor.line, NULL);
    return true;
}

int editor_open(lua_State *L) {
    const char *history_path = luaL_checkstring(L, 1);
    luaL_checktype(L, 2, LUA_TFUNCTION);
    if (!load_library()) return refuse(L, "libedit2 is not installed");
    if (!start(history_path)) return refuse(L, "libedit cannot start");
    lua_settop(L, 2);
    editor.complete = luaL_ref(L, LUA_REGISTRYINDEX);
    static const luaL_Reg functions[] = {{"read", read_line}, {"remember", remember}, {0}};
    luaL_newlib(L, functions);
    return 1;
}

#endif
