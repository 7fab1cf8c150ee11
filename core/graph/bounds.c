/* The least and greatest value of each index and bool, which is what index rules reason from. */
#include "graph/node.h"

typedef __int128 Wide;

typedef struct {
    Wide min, max;
} Bounds;

static const Bounds unbounded = {INT64_MIN, INT64_MAX}, either = {0, 1};

static Bounds of(const Node *node) { return (Bounds){node->min, node->max}; }
static Wide lesser(Wide a, Wide b) { return a < b ? a : b; }
static Wide greater(Wide a, Wide b) { return a > b ? a : b; }
static Wide product(Wide a, Wide b) { return a * b; }
static Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b < 0); } /* b > 0 */
static Bounds truth(bool always, bool never) { return (Bounds){always, !never}; }

static Bounds corners(Wide (*f)(Wide, Wide), Bounds a, Bounds b) {
    Wide p = f(a.min, b.min), q = f(a.min, b.max), r = f(a.max, b.min), s = f(a.max, b.max);
    return (Bounds){lesser(lesser(p, q), lesser(r, s)), greater(greater(p, q), greater(r, s))};
}

static Bounds of_binary(Op op, bool bools, Bounds a, Bounds b) {
    bool apart = a.max < b.min || b.max < a.min, equal = a.min == b.max && a.max == b.min;
    switch (op) {
    case OP_ADD: return (Bounds){a.min + b.min, a.max + b.max};
    case OP_SUB: return (Bounds){a.min - b.max, a.max - b.min};
    case OP_MUL: return corners(product, a, b);
    case OP_MAX: return corners(greater, a, b);
    case OP_MIN: return corners(lesser, a, b);
    case OP_IDIV: return b.min > 0 ? corners(floor_quotient, a, b) : unbounded;
    case OP_QUOT: return b.min > 0 && a.min >= 0 ? corners(floor_quotient, a, b) : unbounded;
    case OP_MOD: return b.min > 0 ? (Bounds){0, lesser(b.max - 1, a.min >= 0 ? a.max : b.max)} : unbounded;
    case OP_REM: return b.min > 0 && a.min >= 0 ? (Bounds){0, lesser(b.max - 1, a.max)} : unbounded;
    case OP_LT: return truth(a.max < b.min, a.min >= b.max);
    case OP_LE: return truth(a.max <= b.min, a.min > b.max);
    case OP_EQ: return truth(equal, apart);
    case OP_NE: return truth(apart, equal);
    case OP_AND: return bools ? corners(lesser, a, b) : unbounded;
    case OP_OR: return bools ? corners(greater, a, b) : unbounded;
    default: return unbounded;
    }
}

static bool has_bounds(const Node *node) { return is_kind(node->dtype, KIND_INDEX | KIND_BOOL); }

static Bounds of_node(const Node *node) {
    Node *const *src = node->src;
    switch (node->op) {
    case OP_CONST: return (Bounds){node->arg.value.i, node->arg.value.i};
    case OP_PARAM: return node->dtype == INDEX ? (Bounds){node->arg.min, node->arg.max} : either;
    case OP_RANGE:
    case OP_TRIP:
    case OP_COUNTER:
    case OP_LANE: return (Bounds){0, greater(0, (Wide)src[0]->max - 1)};
    case OP_NEG: return (Bounds){-(Wide)src[0]->max, -(Wide)src[0]->min};
    case OP_NOT: return node->dtype == BOOL ? truth(!src[0]->max, src[0]->min) : unbounded;
    case OP_WHERE: return (Bounds){lesser(src[1]->min, src[2]->min), greater(src[1]->max, src[2]->max)};
    default:
        if (!op_is(node->op, ELEMENTWISE) || node->count != 2 || !has_bounds(src[0])) return unbounded;
        return of_binary(node->op, src[0]->dtype == BOOL, of(src[0]), of(src[1]));
    }
}

static Bounds element_count(const Node *shape) {
    Bounds count = {1, 1};
    FOR(i, shape->count) {
        count.min = lesser(count.min * greater(shape->src[i]->min, 0), INT64_MAX);
        count.max = lesser(count.max * greater(shape->src[i]->max, 0), INT64_MAX);
    }
    return count;
}

void node_bound(Node *node) {
    Bounds bounds = node->op == OP_TUPLE ? element_count(node) : has_bounds(node) ? of_node(node) : unbounded;
    if (bounds.min < INT64_MIN || bounds.max > INT64_MAX) bounds = unbounded;
    if (node->dtype == BOOL) bounds = (Bounds){greater(bounds.min, 0), lesser(bounds.max, 1)};
    node->min = (int64_t)bounds.min;
    node->max = (int64_t)bounds.max;
}
