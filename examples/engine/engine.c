/* An engine that owns its Lua state. Drones drift until a network, which trains in the background
 * while the frames go on, has learned to fly them home. It needs no Lua files. */
#include <luagrad.h>

#include <lualib.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>

enum { DRONES = 64, FRAMES_A_SECOND = 240, MOST_FRAMES = 120 * FRAMES_A_SECOND };

/* The game's script: it gets the positions once, and returns the function that each frame calls. */
static const char script[] = "local positions = ...\n"
                             "local lg = require('luagrad')\n"
                             "lg.seed(1)\n"
                             "local pilot = lg.nn.Linear(2, 2)\n"
                             "local opt = lg.optim.SGD(pilot, { lr = 0.1 })\n"
                             "local learn = lg.jit(function()\n"
                             "  local places = lg.randn(32, 2)\n"
                             "  opt:zero_grad()\n"
                             "  pilot(places):mse_loss(-8 * places):backward()\n"
                             "  opt:step()\n"
                             "end)\n"
                             "local job = lg.background(learn)\n"
                             "return function()\n"
                             "  if job:done() then\n"
                             "    job:wait()\n"
                             "    job = lg.background(learn)\n"
                             "  end\n"
                             "  return pilot(positions)\n"
                             "end\n";

/* luagrad's background thread calls these two as well. */
static void *allocate(void *user, void *memory, size_t size) {
    atomic_long *blocks = user;
    if (!size) {
        *blocks -= memory != NULL;
        free(memory);
        return NULL;
    }
    bool is_new = !memory;
    void *result = realloc(memory, size);
    *blocks += result && is_new;
    return result;
}

static void log_line(void *user, const char *message) {
    (void)user;
    printf("[ai] %s\n", message);
}

static void check(lua_State *L, int status) {
    if (!status) return;
    fprintf(stderr, "engine: %s\n", lua_tostring(L, -1));
    exit(EXIT_FAILURE);
}

static float positions[DRONES][2], velocities[DRONES][2];

/* Returns the farthest drone's distance from home. */
static float run_frame(lua_State *L) {
    lua_getglobal(L, "steer");
    check(L, lua_pcall(L, 0, 1, 0));
    check(L, luagrad_read_floats(L, -1, (float *)velocities, sizeof velocities / sizeof(float)));
    lua_pop(L, 1);

    float farthest = 0;
    for (int i = 0; i < DRONES; i++) {
        for (int axis = 0; axis < 2; axis++) positions[i][axis] += velocities[i][axis] / FRAMES_A_SECOND;
        farthest = fmaxf(farthest, hypotf(positions[i][0], positions[i][1]));
    }
    return farthest;
}

int main(void) {
    for (int i = 0; i < DRONES; i++) {
        positions[i][0] = 10 * cosf((float)i);
        positions[i][1] = 10 * sinf((float)i);
    }

    atomic_long blocks = 0;
    lua_State *L = luaL_newstate();
    if (!L) return EXIT_FAILURE;
    luaL_openlibs(L);
    check(L, luagrad_register(L, &(luagrad_options){allocate, log_line, &blocks}));
    check(L, luaL_loadstring(L, script));
    check(L, luagrad_borrow_floats(L, (float *)positions, 2, (int64_t[]){DRONES, 2}));
    check(L, lua_pcall(L, 1, 1, 0));
    lua_setglobal(L, "steer");

    int frames = 0;
    while (run_frame(L) > 0.1F && ++frames < MOST_FRAMES)
        thrd_sleep(&(struct timespec){.tv_nsec = 1000000000 / FRAMES_A_SECOND}, NULL);
    lua_close(L);

    printf("%s after %d frames; %ld blocks left\n", frames < MOST_FRAMES ? "home" : "lost", frames,
           blocks + 0);
    return frames < MOST_FRAMES && blocks == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
