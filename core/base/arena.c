#include "base/context.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_CHUNK = 4 << 10, KEPT_CHUNK = 256 << 10, LARGEST_CHUNK = 1 << 20 };

typedef struct Chunk {
    struct Chunk *previous;
    size_t size;
    alignas(max_align_t) char bytes[];
} Chunk;

static void use_chunk(Arena *arena, Chunk *chunk) {
    arena->chunks = chunk;
    arena->next = chunk ? chunk->bytes : NULL;
    arena->end = chunk ? chunk->bytes + chunk->size : NULL;
}

void *arena_alloc(Arena *arena, size_t size) {
    size = round_up((int64_t)size, alignof(max_align_t));
    if (!arena->chunks || size > (size_t)(arena->end - arena->next)) {
        size_t usual = arena->chunks ? min64(4 * (int64_t)arena->chunks->size, LARGEST_CHUNK) : FIRST_CHUNK;
        size_t bytes = size > usual ? size : usual;
        Chunk *chunk = host_alloc(arena->ctx, sizeof *chunk + bytes);
        chunk->previous = arena->chunks;
        chunk->size = bytes;
        use_chunk(arena, chunk);
    }
    arena->next += size;
    return memset(arena->next - size, 0, size);
}

void *arena_copy(Arena *arena, const void *memory, size_t size) {
    void *copy = arena_alloc(arena, size);
    return size ? memcpy(copy, memory, size) : copy;
}

static void free_all_but_one(Arena *arena, size_t largest_kept) {
    Chunk *kept = NULL;
    for (Chunk *chunk = arena->chunks, *previous; chunk; chunk = previous) {
        previous = chunk->previous;
        chunk->previous = NULL;
        if (!kept && chunk->size <= largest_kept)
            kept = chunk;
        else
            host_free(arena->ctx, chunk);
    }
    use_chunk(arena, kept);
}

void arena_clear(Arena *arena) {
    if (arena->chunks && arena->next != arena->chunks->bytes) free_all_but_one(arena, KEPT_CHUNK);
}
void arena_free(Arena *arena) { free_all_but_one(arena, 0); }

void *list_grow(Arena *arena, void *items, int *capacity, size_t item_size) {
    int larger = *capacity ? 2 * *capacity : 4;
    void *grown = arena_alloc(arena, larger * item_size);
    if (items) memcpy(grown, items, *capacity * item_size);
    *capacity = larger;
    return grown;
}

typedef struct MapEntry {
    const void *key;
    void *value;
} MapEntry;

static MapEntry *map_find(const Map *map, const void *key) {
    size_t i = hash_mix(0, (uintptr_t)key);
    for (;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || entry->key == key) return entry;
    }
}

void *map_get(const Map *map, const void *key) { return map->count ? map_find(map, key)->value : NULL; }

void map_put(Arena *arena, Map *map, const void *key, void *value) {
    if (2 * map->count >= map->capacity) {
        Map larger = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
        larger.entries = NEW(arena, MapEntry, larger.capacity);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->entries[i].key) *map_find(&larger, map->entries[i].key) = map->entries[i];
        *map = larger;
    }
    MapEntry *entry = map_find(map, key);
    map->count += !entry->key;
    *entry = (MapEntry){key, value};
}

static void text_add_list(Text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    size_t added = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (text->length + added >= text->capacity) {
        size_t capacity = 2 * text->length + added + 1;
        char *larger = arena_alloc(text->arena, capacity);
        if (text->at) memcpy(larger, text->at, text->length);
        text->at = larger;
        text->capacity = capacity;
    }
    text->length += vsnprintf(text->at + text->length, added + 1, format, args);
}

void text_add(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_add_list(text, format, args);
    va_end(args);
}

char *arena_format(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list args;
    va_start(args, format);
    text_add_list(&text, format, args);
    va_end(args);
    return text.at;
}
