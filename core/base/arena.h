/* Memory that is freed all at once, and the lists, maps and strings that grow in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define FOR(i, count) for (int i = 0; i < (count); i++)

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 29);
}

/* Asks for memory that is about to be written. NULL does no harm. */
static inline void prefetch(const void *memory, size_t bytes) {
    for (size_t line = 0; memory && line < bytes + 63; line += 64)
        __builtin_prefetch((const char *)memory + line, 1);
}

typedef struct Arena {
    struct lg_context *ctx;
    struct Chunk *chunks;
    char *next, *end;
} Arena;

void *arena_alloc(Arena *arena, size_t size); /* zeroed */
void *arena_copy(Arena *arena, const void *memory, size_t size);
void arena_clear(Arena *arena); /* keeps a chunk for the next user */
void arena_free(Arena *arena);
#define NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (size_t)(count)))

/* A growing array, empty when zeroed. */
#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        type *at;                                                                                            \
        int count, capacity;                                                                                 \
    }
void *list_grow(Arena *arena, void *items, int *capacity, size_t item_size);
#define PUSH(arena, list, ...)                                                                               \
    do {                                                                                                     \
        __typeof__(*(list).at) pushed_ = __VA_ARGS__;                                                        \
        if ((list).count == (list).capacity)                                                                 \
            (list).at = list_grow(arena, (list).at, &(list).capacity, sizeof pushed_);                       \
        (list).at[(list).count++] = pushed_;                                                                 \
    } while (0)
#define POP(list) ((list).at[--(list).count])
#define LAST(list) ((list).at[(list).count - 1])
/* Points `item` at each entry in turn. The list must not grow meanwhile. */
#define EACH(item, list)                                                                                     \
    for (__typeof__(*(list).at) *item = (list).at; item && item < (list).at + (list).count; item++)

/* From pointers to pointers, empty when zeroed. */
typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key); /* NULL when absent */
void map_put(Arena *arena, Map *map, const void *key, void *value);

/* A growing string, which ends in a zero byte once anything has been added. */
typedef struct Text {
    Arena *arena;
    char *at;
    size_t length, capacity;
} Text;

void text_add(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_format(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
