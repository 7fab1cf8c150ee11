#include "graph/split.h"

#include <inttypes.h>

enum { FIRST_BUCKETS = 256 };
#define IN_A_GRAPH ((uint64_t)1 << 63) /* in every hash, since a recipe's is 0 */

static Node **new_buckets(Graph *g, size_t capacity) {
    return g->counted ? host_alloc(g->ctx, capacity * sizeof(Node *)) : NEW(g->arena, Node *, capacity);
}

Graph *graph_counted(Context *ctx) {
    Graph *g = host_alloc(ctx, sizeof *g);
    *g = (Graph){.ctx = ctx, .arena = &ctx->scratch, .counted = true};
    return g;
}

void graph_free(Graph *g) {
    host_free(g->ctx, g->buckets);
    host_free(g->ctx, g);
}

Graph *graph_scratch(Arena *arena) {
    return arena_copy(arena, &(Graph){.ctx = arena->ctx, .arena = arena}, sizeof(Graph));
}

static void link_node(Graph *g, Node *node) {
    Node **bucket = &g->buckets[node->hash & (g->capacity - 1)];
    node->next_in_bucket = *bucket;
    *bucket = node;
}

static void unlink_node(Graph *g, Node *node) {
    if (!node->hash || node->op == OP_BUFFER) return;
    Node **link = &g->buckets[node->hash & (g->capacity - 1)];
    while (*link && *link != node) link = &(*link)->next_in_bucket;
    if (!*link) return;
    *link = node->next_in_bucket;
    g->count--;
}

static void grow(Graph *g) {
    Node **old = g->buckets;
    size_t old_capacity = g->capacity, capacity = old ? 4 * old_capacity : FIRST_BUCKETS;
    g->buckets = new_buckets(g, capacity);
    g->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        for (Node *node = old[i], *next; node; node = next) {
            next = node->next_in_bucket;
            link_node(g, node);
        }
    if (g->counted) host_free(g->ctx, old);
}

/* Made from the sources' hashes and not their addresses, so that it can order terms the same way in every
 * run. */
static uint64_t hash_of(const Node *recipe) {
    const Arg *arg = &recipe->arg;
    uint64_t hash = hash_mix(recipe->op | recipe->dtype << 8 | (uint64_t)recipe->device << 16, arg->order);
    hash = hash_mix(hash_mix(hash_mix(hash, arg->value.u), arg->min), arg->max);
    hash = hash_mix(hash, (uint64_t)arg->id << 32 | arg->combine << 16 | arg->ordered);
    FOR(i, recipe->count) hash = hash_mix(hash, recipe->src[i]->hash);
    return (recipe->shape ? hash_mix(hash, recipe->shape->hash) : hash) | IN_A_GRAPH;
}

static bool same_arg(const Arg *a, const Arg *b) {
    return a->value.u == b->value.u && a->min == b->min && a->max == b->max && a->order == b->order &&
           a->id == b->id && a->combine == b->combine && a->ordered == b->ordered;
}

static bool same_identity(const Node *a, const Node *b) {
    if (a->op != b->op || a->dtype != b->dtype || a->device != b->device || a->count != b->count)
        return false;
    FOR(i, a->count)
        if (a->src[i] != b->src[i]) return false;
    return a->shape == b->shape && same_arg(&a->arg, &b->arg);
}

static void drop_sources(Graph *g, Node *node) {
    unlink_node(g, node);
    FOR(i, node->count) release(g->ctx, node->src[i]);
    node->count = 0;
}

static void destroy_node(Context *ctx, Object *object) {
    Node *node = (Node *)object;
    drop_sources(ctx->graph, node);
    release(ctx, node->shape);
    release(ctx, node->payload);
}

void node_become_buffer(Graph *g, Node *node, Object *buffer, uint64_t order) {
    drop_sources(g, node);
    node->op = OP_BUFFER;
    node->arg = (Arg){.order = order};
    REPLACE(g->ctx, node->payload, buffer);
}

static bool can_be_steady(const Node *node) {
    switch (node->op) {
    case OP_BUFFER: return node->arg.ordered;
    case OP_CONST:
    case OP_TUPLE:
    case OP_EMPTY:
    case OP_HOLE:
    case OP_IOTA:
    case OP_GATHER:
    case OP_WRITE:
    case OP_STORED:
    case OP_UNPACKED: return true;
    default: return op_is(node->op, ELEMENTWISE | MOVEMENT);
    }
}

static void derive(Node *node) {
    node->steady = can_be_steady(node) && (!node->shape || node->shape->steady);
    FOR(i, node->count) {
        const Node *src = node->src[i];
        node->loops |= src->loops;
        node->level = (int)max64(node->level, src->level);
        node->body = src->body > node->body ? src->body : node->body;
        node->vector |= src->vector;
        node->traced |= src->traced;
        node->steady &= src->steady;
    }
    if (node->shape) node->level = (int)max64(node->level, node->shape->level);
    if (node->shape) node->traced |= node->shape->traced;
    if (node->shape && is_group(node->device)) node->split = split_derive(node);
    switch (node->op) {
    case OP_LOOPED: node->level = 0; break;
    case OP_OWN: node->loops = 0; break;
    case OP_INPUT: node->traced = true; break;
    case OP_PARAM:
        node->traced |= node->arg.id != 0;
        node->body = max64(-node->arg.id, 0);
        break;
    case OP_STAND_IN: node->body = node->arg.value.u; break;
    case OP_CARRY:
    case OP_NEXT:
    case OP_ROW:
    case OP_FINAL: node->body = node->arg.min; break;
    case OP_RANGE: node->loops |= loop_bit(node); break;
    case OP_OVER:
        FOR(i, node->src[1]->count) node->loops &= ~loop_bit(node->src[1]->src[i]);
        break;
    case OP_TRIP:
    case OP_COUNTER: node->level = node->arg.id; break;
    case OP_VARIABLE: node->level = (int)node->arg.min; break;
    case OP_LANE: node->vector = true; break;
    case OP_EXTRACT: node->vector = false; break;
    default: break;
    }
    node_bound(node);
}

Node *recipe_keep(Graph *g, const Node *recipe) {
    size_t size = sizeof(Node) + recipe->count * sizeof(Node *);
    Node *node = g->counted ? object_new(g->ctx, size, destroy_node) : arena_alloc(g->arena, size);
    node->op = recipe->op;
    node->dtype = recipe->dtype;
    node->device = recipe->device;
    node->arg = recipe->arg;
    node->origin = recipe->origin ? recipe->origin : g->origin;
    node->shape = retain(recipe->shape);
    node->src = (Node **)(node + 1);
    node->count = recipe->count;
    FOR(i, node->count) node->src[i] = retain(recipe->src[i]);
    return node;
}

static Node *find(Graph *g, const Node *recipe, uint64_t hash) {
    Node *node = g->count ? g->buckets[hash & (g->capacity - 1)] : NULL;
    while (node && !(node->hash == hash && node->object.refs >= g->counted && same_identity(node, recipe)))
        node = node->next_in_bucket;
    return node && g->counted ? hold(g->ctx, node) : node;
}

Node *node_make(Graph *g, const Node *recipe) {
    uint64_t hash = hash_of(recipe);
    Node *node = find(g, recipe, hash);
    if (node) return node;
    node_verify(g, recipe);
    node = node_fold(g, recipe);
    /* It may be a source's source, which that lets go of on becoming a buffer. */
    if (node) return g->counted ? hold(g->ctx, node) : node;

    if (g->count == g->capacity) grow(g);
    node = recipe_keep(g, recipe);
    node->hash = hash;
    derive(node);
    link_node(g, node);
    g->count++;
    return node;
}

Node *node_unique(Graph *g, const Node *recipe) {
    Node *node = recipe_keep(g, recipe);
    node->hash = hash_mix(0, ++g->unique) | IN_A_GRAPH;
    derive(node);
    return node;
}

Node *node_with_sources(Graph *g, const Node *node, Node **src) {
    Node recipe = *node;
    recipe.src = src;
    return node_make(g, &recipe);
}

Node *apply(Graph *g, Op op, Node *a, Node *b, Node *c) {
    DType dtype = op_is(op, COMPARES) ? BOOL : op == OP_WHERE ? b->dtype : a->dtype;
    return MAKE(g, .op = op, .dtype = dtype, .device = a->device, .shape = a->shape,
                .src = (Node *[]){a, b, c}, .count = ops[op].sources);
}

Node *convert(Graph *g, Op op, DType to, Node *a) {
    return MAKE(g, .op = op, .dtype = to, .device = a->device, .shape = a->shape, SOURCES(a));
}

Node *constant(Graph *g, DType dtype, Number value) {
    return MAKE(g, .op = OP_CONST, .dtype = dtype, .arg.value = value);
}

Node *const_like(Graph *g, const Node *like, double value) {
    return MAKE(g, .op = OP_CONST, .dtype = like->dtype, .device = like->device, .shape = like->shape,
                .arg.value = number_cast(like->dtype, FLOAT64, (Number){.f = value}));
}

Node *pieces(Graph *g, Node *size, int64_t piece) {
    return idiv(g, plus(g, size, piece - 1), integer(g, piece));
}

Node *piece_length(Graph *g, Node *size, int64_t piece, Node *start) {
    if (is_const(size) && size->max % piece == 0) return integer(g, piece);
    return binary(g, OP_MIN, integer(g, piece), sub(g, size, start));
}

Node *tuple(Graph *g, int count, Node **items) {
    return MAKE(g, .op = OP_TUPLE, .dtype = VOID, .src = items, .count = count);
}

Node *tuple_of(Graph *g, int count, const int64_t *values) {
    Node **items = NEW(g->arena, Node *, count);
    FOR(i, count) items[i] = integer(g, values[i]);
    return tuple(g, count, items);
}

Node *range(Graph *g, int id, Node *size, bool ordered) {
    return MAKE(g, .op = OP_RANGE, .dtype = INDEX, .arg = {.id = id, .ordered = ordered}, SOURCES(size));
}

const char *shape_text(Arena *arena, const Node *shape) {
    Text text = {.arena = arena};
    text_add(&text, "{");
    FOR(i, shape->count)
        text_add(&text, "%s%s%" PRId64, i ? ", " : "",
                 is_const(shape->src[i]) ? "" : "<=", shape->src[i]->max);
    text_add(&text, "}");
    return text.at;
}
