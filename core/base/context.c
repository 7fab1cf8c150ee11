#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Precedes each host allocation, so that freeing can keep the count without being told a size. */
typedef union {
    size_t size;
    max_align_t alignment;
} Header;

static void *system_allocator(void *user, void *memory, size_t size) {
    (void)user;
    if (size) return realloc(memory, size);
    free(memory);
    return NULL;
}

Context *context_new(Allocator *allocator, void *user) {
    if (!allocator) allocator = system_allocator;
    Context *ctx = allocator(user, NULL, sizeof *ctx);
    if (!ctx) return NULL;
    memset(ctx, 0, sizeof *ctx);
    ctx->allocator = allocator;
    ctx->allocator_user = user;
    ctx->scratch.ctx = ctx->workbench.ctx = ctx;
    ctx->users = 1;
    return ctx;
}

void context_free(Context *ctx) {
    sweep(ctx);
    arena_free(&ctx->scratch);
    arena_free(&ctx->workbench);
    ctx->allocator(ctx->allocator_user, ctx, 0);
}

int leave(Context *ctx) {
    unhold(ctx, 0);
    memset(&ctx->held, 0, sizeof ctx->held);
    arena_clear(&ctx->scratch);
    arena_clear(&ctx->workbench);
    int status = ctx->status;
    ctx->status = LG_OK;
    return status;
}

void fail(Context *ctx, const char *format, ...) {
    char message[sizeof ctx->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fail_with(ctx, LG_FAILED, "%s", message);
}

void fail_with(Context *ctx, int status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(ctx->message, sizeof ctx->message, format, args);
    va_end(args);
    ctx->status = status;
    _longjmp(ctx->trap, 1);
}

void report(Context *ctx, const char *format, ...) {
    (void)ctx;
    va_list args;
    va_start(args, format);
    flockfile(stderr);
    fputs("luagrad: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(args);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *host_try_alloc(Context *ctx, size_t size) {
    Header *header = ctx->allocator(ctx->allocator_user, NULL, sizeof *header + size);
    if (!header) return NULL;
    header->size = size;
    ctx->state.host_bytes += (double)size;
    return memset(header + 1, 0, size);
}

void *host_alloc(Context *ctx, size_t size) {
    void *memory = host_try_alloc(ctx, size);
    if (!memory) fail_with(ctx, LG_NO_MEMORY, "out of memory: could not allocate %zu bytes", size);
    return memory;
}

char *host_strdup(Context *ctx, const char *text) {
    return text ? memcpy(host_alloc(ctx, strlen(text) + 1), text, strlen(text) + 1) : NULL;
}

void host_free(Context *ctx, void *memory) {
    if (!memory) return;
    Header *header = (Header *)memory - 1;
    ctx->state.host_bytes -= (double)header->size;
    ctx->allocator(ctx->allocator_user, header, 0);
}

void *object_new(Context *ctx, size_t size, void (*destroy)(Context *, Object *)) {
    PUSH(&ctx->scratch, ctx->held, NULL); /* first, so that no failure comes between making and holding */
    Object *object = host_alloc(ctx, size);
    object->refs = 1;
    object->destroy = destroy;
    return LAST(ctx->held) = object;
}

void *hold(Context *ctx, void *object) {
    PUSH(&ctx->scratch, ctx->held, object);
    return retain(object);
}

void unhold(Context *ctx, int count) {
    while (ctx->held.count > count) release(ctx, POP(ctx->held));
    sweep(ctx);
}

void hold_only(Context *ctx, int count, int kept, Object *const *objects) {
    int end = ctx->held.count;
    FOR(i, kept) hold(ctx, objects[i]);
    for (int i = count; i < end; i++) REPLACE(ctx, ctx->held.at[i], NULL);
    sweep(ctx);
}

void *retain(void *object) {
    if (object) ((Object *)object)->refs++;
    return object;
}

void release(Context *ctx, void *object) {
    Object *counted = object;
    if (!counted || --counted->refs) return;
    counted->next_dead = ctx->dead;
    ctx->dead = counted;
}

void sweep(Context *ctx) {
    while (ctx->dead) {
        Object *object = ctx->dead;
        ctx->dead = object->next_dead;
        object->destroy(ctx, object);
        host_free(ctx, object);
    }
}
