/* The `luagrad` command: LuaJIT with the core linked in and the library's modules in package.preload.
 * Options, the `arg` table and exit codes follow `luajit`. */
#include "executable.h"
#include "interrupt.h"
#include "luagrad.h"
#include "run.h"

#include <lauxlib.h>
#include <luajit.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION "luagrad " LUAGRAD_VERSION " (" LUAJIT_VERSION ")"

static const char usage[] =
    "usage: luagrad [options] [script [arguments]]\n"
    "       luagrad [options] command [arguments]\n"
    "  -e CODE     run CODE\n"
    "  -i          enter the REPL after the script; it is the default with no script\n"
    "  -l MODULE   require MODULE\n"
    "  -v          print the version\n"
    "  -h, --help  print this help\n"
    "  --          end the options\n"
    "  -           run standard input as the script\n";

typedef struct Command {
    int argc;
    char **argv;
    int script; /* its place in argv; argc when there is none */
    bool has_code, wants_version, wants_help, wants_repl;
    int exit_code;
} Command;

static bool equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

static bool takes_value(const char *option) { return option[1] == 'e' || option[1] == 'l'; }

/* The value of `-eCODE` or `-e CODE`, moving `i` to the word that holds it. */
static const char *option_value(char **argv, int *i) { return argv[*i][2] ? argv[*i] + 2 : argv[++*i]; }

static bool refuse(const char *option, const char *problem) {
    fprintf(stderr, "luagrad: %s %s\n%s", option, problem, usage);
    return false;
}

static bool parse(Command *command) {
    int i = 1;
    for (; i < command->argc && command->argv[i][0] == '-' && command->argv[i][1]; i++) {
        const char *option = command->argv[i];
        if (equal(option, "--")) {
            i++;
            break;
        }
        if (takes_value(option)) {
            command->has_code |= option[1] == 'e';
            if (!option_value(command->argv, &i)) return refuse(option, "needs a value");
        } else if (equal(option, "-v") || equal(option, "--version")) {
            command->wants_version = true;
        } else if (equal(option, "-i")) {
            command->wants_repl = true;
        } else if (equal(option, "-h") || equal(option, "--help")) {
            command->wants_help = true;
        } else {
            return refuse(option, "is not an option");
        }
    }
    command->script = i;
    return true;
}

/* The script is at 0, its arguments above, and the executable and its options below. */
static void set_arg(lua_State *L, const Command *command) {
    lua_newtable(L);
    for (int i = 0; i < command->argc; i++) {
        lua_pushstring(L, command->argv[i]);
        lua_rawseti(L, -2, i - command->script);
    }
    lua_setglobal(L, "arg");
}

static bool run_init(lua_State *L) {
    const char *init = getenv("LUA_INIT");
    if (!init) return true;
    return init[0] == '@' ? run_file(L, init + 1) : run_string(L, init, "=LUA_INIT");
}

static bool run_options(lua_State *L, const Command *command) {
    for (int i = 1; i < command->script; i++) {
        const char *option = command->argv[i];
        if (!takes_value(option)) continue;
        const char *value = option_value(command->argv, &i);
        if (!(option[1] == 'e' ? run_string(L, value, "=(command line)") : run_require(L, value)))
            return false;
    }
    return true;
}

/* Pushes the field `name` of a module. */
static void push_from(lua_State *L, const char *module, const char *name) {
    lua_getglobal(L, "require");
    lua_pushstring(L, module);
    lua_call(L, 1, 1);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

static bool is_subcommand(lua_State *L, char **script) {
    if (equal(script[-1], "--") || strpbrk(script[0], "./")) return false;
    push_from(L, "luagrad.commands", "has");
    lua_pushstring(L, script[0]);
    lua_call(L, 1, 1);
    bool found = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return found;
}

static int run_subcommand(lua_State *L, char **words, int count) {
    push_from(L, "luagrad.commands", "run");
    luaL_checkstack(L, count + 1, "too many arguments to the command");
    for (int i = 0; i < count; i++) lua_pushstring(L, words[i]);
    return run_for_exit_code(L, count);
}

static int print_help(lua_State *L) {
    fputs(usage, stdout);
    push_from(L, "luagrad.commands", "list");
    return run_for_exit_code(L, 0);
}

static int run_repl(lua_State *L, const Command *command) {
    interrupt_reach_all_loops(L);
    push_from(L, "luagrad.repl", "run");
    lua_pushstring(L, VERSION);
    lua_call(L, 1, 1);
    return lua_toboolean(L, -1) || command->wants_repl ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_command(lua_State *L, const Command *command) {
    if (command->wants_help) return print_help(L);
    if (!run_init(L)) return EXIT_FAILURE;
    if (command->wants_version) puts(VERSION);
    if (!run_options(L, command)) return EXIT_FAILURE;
    if (command->script < command->argc) {
        char **script = command->argv + command->script;
        if (is_subcommand(L, script)) return run_subcommand(L, script, command->argc - command->script);
        bool is_stdin = equal(script[0], "-") && !equal(script[-1], "--");
        if (!run_script(L, is_stdin ? NULL : script[0])) return EXIT_FAILURE;
    }
    bool had_work = command->script < command->argc || command->has_code || command->wants_version;
    return command->wants_repl || !had_work ? run_repl(L, command) : EXIT_SUCCESS;
}

static int protected_main(lua_State *L) {
    Command *command = lua_touserdata(L, 1);
    luaL_openlibs(L);
    if (luagrad_register(L, NULL)) return lua_error(L);
    executable_open(L);
    interrupt_prepare(L);
    set_arg(L, command);
    command->exit_code = run_command(L, command);
    return 0;
}

int main(int argc, char **argv) {
    Command command = {.argc = argc, .argv = argv, .exit_code = EXIT_FAILURE};
    if (!parse(&command)) return EXIT_FAILURE;
    lua_State *L = luaL_newstate();
    if (!L) {
        fputs("luagrad: not enough memory to start Lua\n", stderr);
        return EXIT_FAILURE;
    }
    check_status(L, lua_cpcall(L, protected_main, &command));
    lua_close(L);
    return command.exit_code;
}
