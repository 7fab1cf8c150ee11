/* Lowers an element-wise kernel that loads along one loop what it stores along another, as a transpose does.
 * It goes by patches that use whole cache lines both ways: such loads are turned into scratch memory in
 * squares of vectors, and the stores then read them from there. */
#include "codegen/axis.h"
#include "codegen/lower.h"

enum { PATCH = 64, MOST_TURNED = 4 };

typedef struct Turning {
    Program *p;
    Node *across, *down; /* the loops that run through the stores' memory, and the loads' */
    Node *left, *top;    /* of the patch */
    Node *width, *height;
} Turning;

static Nodes loads_to_turn(Program *p, Node *root, const Node *across, const Node *down) {
    Graph *g = p->g;
    Nodes loads = walk_find(g->arena, root, OP_LOAD), turned = {0};
    EACH(load, loads) {
        bool is_apart = ((*load)->src[0]->loops & loop_bit(across)) && !is_contiguous(g, *load, across) &&
                        !is_masked(p, *load, across);
        bool is_plain = dtypes[(*load)->dtype].bytes >= 4 && walk_find(g->arena, *load, OP_LOAD).count == 1;
        if (is_apart && is_plain && (is_contiguous(g, *load, down) || is_masked(p, *load, down)))
            PUSH(g->arena, turned, *load);
    }
    return turned;
}

static bool fills_vector(const Program *p, const Node *loop) {
    return is_const(loop->src[0]) && trips(loop) >= p->lanes;
}

static bool find_loops(Turning *t, Node *kernel) {
    Graph *g = t->p->g;
    const Node *loops = kernel_loops(kernel);
    if (loops->count < 2 || walk_find(g->arena, kernel, OP_OVER).count) return false;
    t->across = loops->src[loops->count - 1];
    FOR(i, kernel->count)
        if (kernel->src[i]->src[2] != loops || !is_contiguous(g, kernel->src[i], t->across)) return false;
    FOR(i, loops->count) {
        Node *loop = loops->src[i];
        int count = loads_to_turn(t->p, kernel, t->across, loop).count;
        if (loop->arg.ordered || !is_const(loop->src[0])) return false;
        if (count && count <= MOST_TURNED && fills_vector(t->p, loop)) t->down = loop;
    }
    return t->down && fills_vector(t->p, t->across);
}

/* Where a patch's next square starts. The last one overlaps what comes before it, rather than run over the
 * end. */
static Node *open_squares(Program *p, const Node *loop, Node *start, Node *length) {
    Graph *g = p->g;
    Node *first = add(g, start, times(g, program_loop(p, pieces(g, length, p->lanes)), p->lanes));
    return trips(loop) % p->lanes ? binary(g, OP_MIN, first, integer(g, trips(loop) - p->lanes)) : first;
}

/* Returns what stands for the load from now on. The copy has a margin above and to its left, for those
 * overlaps. */
static Node *turn(const Turning *t, Node *load) {
    Program *p = t->p;
    Graph *g = p->g;
    int64_t pitch = PATCH + p->lanes;
    Node *corner = integer(g, program_scratch(p, load->dtype, pitch * pitch) + (pitch + 1) * p->lanes);
    Node *at = FORMULA(g, "(y - t) * w + x - l", .y = t->down, .t = t->top, .w = integer(g, pitch),
                       .x = t->across, .l = t->left);
    Node *x = open_squares(p, t->across, t->left, t->width), *y = open_squares(p, t->down, t->top, t->height);
    Node *loops[] = {t->across, t->down}, *square[MOST_LANES], *lane = program_lane(p);
    FOR(i, p->lanes) square[i] = substitute(g, load, 2, loops, (Node *[]){plus(g, x, i), add(g, y, lane)});
    transpose_square(p, square);
    FOR(i, p->lanes)
        program_put(p, SCRATCH,
                    substitute(g, add(g, corner, at), 2, loops, (Node *[]){add(g, x, lane), plus(g, y, i)}),
                    square[i], NULL, false);
    FOR(i, 2) program_close(p);
    return scratch_element(p, load->dtype, corner, at);
}

/* Opens the loops over patches, and gives the stores' operands for the other loops' trips. */
static Node *open_patch(Turning *t, Node *kernel) {
    Program *p = t->p;
    Graph *g = p->g;
    const Node *loops = kernel_loops(kernel);
    Nodes others = {0};
    FOR(i, loops->count - 1)
        if (loops->src[i] != t->down) PUSH(g->arena, others, loops->src[i]);
    Axis outer = axis_over(g, others.count, others.at);
    Node *wide = pieces(g, t->across->src[0], PATCH), *high = pieces(g, t->down->src[0], PATCH);
    int64_t patches = outer.size->max * wide->max * high->max;
    int64_t share = ceil_div(patches, tasks_for(p, kernel_cost(g, kernel).work));
    Node *first = times(g, program_tasks(p, ceil_div(patches, share)), share);
    Node *trip = add(g, first, program_loop(p, piece_length(g, integer(g, patches), share, first)));
    Node *patch = binary(g, OP_MIN, trip, integer(g, patches - 1));
    t->left = simplify(g, times(g, mod(g, patch, wide), PATCH));
    t->top = simplify(g, times(g, mod(g, idiv(g, patch, wide), high), PATCH));
    t->width = piece_length(g, t->across->src[0], PATCH, t->left);
    t->height = piece_length(g, t->down->src[0], PATCH, t->top);
    return along(g, store_operands(g, kernel, loops->count), &outer, idiv(g, patch, mul(g, wide, high)));
}

bool lower_turning(Program *p, Node *kernel) {
    Graph *g = p->g;
    Turning t = {.p = p};
    if (!find_loops(&t, kernel) || !choose_whether(p, "turned", true)) return false;
    text_add(&p->notes, "turned in patches of %d x %d", PATCH, PATCH);
    p->streams = should_stream(p, kernel, t.across);
    Node *stores = open_patch(&t, kernel);
    Nodes loads = loads_to_turn(p, stores, t.across, t.down), copies = {0};
    EACH(load, loads) PUSH(g->arena, copies, turn(&t, *load));
    stores = substitute(g, stores, loads.count, loads.at, copies.at);
    Node *column = fresh_range(g, kernel, simplify(g, t.width)),
         *row = add(g, t.top, program_loop(p, t.height));
    stores = substitute(g, stores, 2, (Node *[]){t.across, t.down}, (Node *[]){add(g, t.left, column), row});
    EACH_STRETCH(s, p, t.width, 1)
        lower_stores(p, kernel, kernel_loops(kernel)->count, in_stretch(p, stores, column, &s, 0), s.count);
    return true;
}
