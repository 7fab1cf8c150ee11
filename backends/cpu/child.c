#include "cpu/child.h"

#include <string.h>

typedef struct Child {
    Object object;
    Process process;
} Child;

static void close_child(Context *ctx, Object *object) {
    (void)ctx;
    process_close(&((Child *)object)->process);
}

static const char *const *environment_with(Arena *arena, const char *variable, const char *value) {
    const char *setting = arena_format(arena, "%s=%s", variable, value);
    LIST(const char *) environment = {0};
    for (const char *const *entry = process_environment(); *entry; entry++)
        if (strncmp(*entry, setting, strlen(variable) + 1) != 0) PUSH(arena, environment, *entry);
    PUSH(arena, environment, setting);
    PUSH(arena, environment, NULL);
    return environment.at;
}

Process *child_start(Context *ctx, const char *title, const char *const *arguments, const char *variable,
                     const char *value, bool captured) {
    Child *child = object_new(ctx, sizeof *child, close_child);
    int error =
        process_start(&child->process, arguments, environment_with(&ctx->scratch, variable, value), captured);
    if (error) fail(ctx, "cannot run %s%s: %s", title, arguments[0], strerror(error));
    return &child->process;
}
