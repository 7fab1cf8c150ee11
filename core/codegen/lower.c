/* Chooses a kernel's lowering, and holds what the lowerings share. */
#include "codegen/gpu.h"

enum { MOST_TASKS = 64, WORK_PER_TASK = 1 << 16, PAGE = 4096 };

int64_t tasks_for(const Program *p, double work) {
    if (p->in_stage) return 1;
    return work >= (double)MOST_TASKS * WORK_PER_TASK ? MOST_TASKS : max64(1, (int64_t)work / WORK_PER_TASK);
}

Node *fresh_range(Graph *g, Node *root, Node *size) {
    Loops used = loops_under(g, root);
    int id = 0;
    while (id < MAX_LOOPS && used.at[id]) id++;
    return range(g, id, size, false);
}

void load_ahead(Program *p, Node *root) {
    Nodes loads = walk_find(p->g->arena, root, OP_LOAD);
    EACH(load, loads)
        if (!(*load)->loops && !(*load)->vector && !walk_find(p->g->arena, *load, OP_OVER).count)
            program_compute(p, *load);
}

void fetch_ahead(Program *p, const Node *load, Node *index, int64_t row, int64_t count) {
    int bytes = dtypes[load->dtype].bytes;
    for (int64_t at = 0; at < count; at += CACHE_LINE / bytes)
        program_prefetch(p, load, plus(p->g, index, round_up(PAGE / bytes, p->lanes * row) + at));
}

void fetch_stream(Program *p, const Node *load, Node *index, int64_t row) {
    if (row * dtypes[load->dtype].bytes <= PAGE)
        fetch_ahead(p, load, index, row, (int64_t)p->lanes * p->lanes);
}

bool should_stream(Program *p, const Node *kernel, Node *loop) {
    const Node *store = kernel->src[0];
    int bytes = dtypes[store->src[1]->dtype].bytes;
    if (!p->target->streamed_bytes || p->in_stage || kernel->count > 1) return false;
    bool whole_lines = kernel_loops(kernel)->count == 1 || trips(loop) * bytes % CACHE_LINE == 0;
    if (store->arg.combine || bytes < 4 || !whole_lines || !is_contiguous(p->g, store, loop)) return false;
    return choose_whether(p, "streams",
                          nest_volume(store->src[2]) * bytes >= (double)p->target->streamed_bytes);
}

Node *scratch_element(Program *p, DType dtype, Node *first, Node *offset) {
    return scratch_load(p->g, dtype, add(p->g, program_declare(p, first, false), offset),
                        boolean(p->g, true));
}

Node *store_operands(Graph *g, const Node *kernel, int depth) {
    Nodes operands = {0};
    FOR(i, kernel->count)
        if (store_depth(kernel->src[i]) == depth)
            FOR(j, 2) PUSH(g->arena, operands, kernel->src[i]->src[j]);
    return tuple(g, operands.count, operands.at);
}

void lower_stores(Program *p, const Node *kernel, int depth, Node *operands, Node *count) {
    Node **next = operands->src;
    for (int i = 1; i < operands->count; i += 2) program_compute(p, operands->src[i]);
    FOR(i, kernel->count) {
        const Node *store = kernel->src[i];
        if (store_depth(store) != depth) continue;
        program_put(p, store->arg.id, next[0], next[1], count, store->arg.combine);
        next += 2;
    }
}

bool can_tile(const Node *kernel, const Node *sum) {
    const Node *loops = kernel_loops(kernel);
    FOR(i, kernel->count)
        if (kernel->src[i]->src[2] != loops) return false;
    FOR(i, loops->count)
        if (loops->src[i]->arg.ordered) return false;
    return sum->loops == loops->loops;
}

static void note_argument(Program *p, const Node *node) {
    if (node->op == OP_LOAD || node->op == OP_STORE) p->buffers = (int)max64(p->buffers, node->arg.id + 1);
    if (node->op != OP_PARAM) return;
    while (p->params.count <= node->arg.id) PUSH(p->g->arena, p->params, INT64);
    if (is_float(node->dtype)) p->params.at[node->arg.id] = node->dtype;
}

/* Where a CPU runs a group's threads in turn, each barrier makes it save all of their registers. A group of
 * one thread that blocks for the cache, with scratch memory standing for that, is many times quicker there.
 */
static void contract_in_groups(Program *p, Node *kernel, Node *sum) {
    enum { LEAST_CACHE = 128 << 10, MOST_CACHE = 1 << 20 };
    if (p->target->lockstep > 1 || p->target->local_bytes < LEAST_CACHE) {
        gpu_lower_contraction(p, kernel, sum);
        return;
    }
    Target *cached = arena_copy(p->g->arena, p->target, sizeof(Target));
    cached->l2_bytes = min64(cached->local_bytes, MOST_CACHE) / 2;
    cached->vector_registers -= 2; /* the driver's compiler puts indices in vectors too */
    p->target = cached;
    lower_contraction(p, kernel, sum);
    p->groups = integer(p->g, p->tasks);
}

void lower_plain(Program *p, Node *kernel) {
    load_ahead(p, kernel);
    Node *sum = find_contraction(p->g, kernel);
    if (sum && can_tile(kernel, sum) && choose_whether(p, "tiled", true))
        (p->target->group_threads ? contract_in_groups : lower_contraction)(p, kernel, sum);
    else if (p->target->group_threads)
        gpu_lower_nest(p, kernel);
    else if (!lower_dots(p, kernel) && !lower_turning(p, kernel))
        lower_nest(p, kernel);
}

Program *lower_kernel(Context *ctx, const Target *target, Node *kernel, const Choices *choices) {
    OBSERVE(ctx, .kind = LOWERING_BEGINS);
    Graph *g = graph_scratch(&ctx->workbench);
    kernel = graph_import(g, kernel);
    int widest = 4;
    Nodes nodes = walk_all(g->arena, kernel);
    EACH(node, nodes)
        if ((*node)->dtype == FLOAT64 && ((*node)->loops || (*node)->op == OP_OVER)) widest = 8;
    Program *p = program_new(g, target, target->vector_bytes / (target->group_threads ? 4 : widest));
    p->decisions.given = choices;
    EACH(node, nodes) note_argument(p, *node);
    (kernel->op == OP_STAGES ? lower_stages : kernel->op == OP_OWN ? lower_own : lower_plain)(p, kernel);
    program_finish(p);
    return p;
}
