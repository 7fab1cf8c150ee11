/* Kernels are known by their hashes, which are the same in every plan and in both contexts. */
#include "cpu/toolchain.h"
#include "graph/own.h"
#include "recorder.h"
#include "schedule/access.h"

#include <inttypes.h>

/* Later ones have only their names and times. */
enum { MOST_KERNELS = 1000 };

int history_row(Recorder *r, Work *w, const Node *kernel) {
    int row = row_find(r, HISTORIES, kernel->hash);
    if (row != NONE || r->kernels.count >= MOST_KERNELS) return row;
    const char *indexing = steps_of_indexing(r, &w->steps), *loops = steps_of_loops(r, &w->steps);
    return row_add(
        r, HISTORIES, kernel->hash,
        JSON(r, "{\"indexing\":%s,\"loops\":%s,\"term\":%d}", indexing, loops, term_of(r, kernel)));
}

/* None where the data decides how long a loop is, and a kernel's cost is only a guess. */
static double flops_of(Graph *g, Node *kernel) {
    Nodes loops = walk_find(g->arena, kernel, OP_REPEAT);
    EACH(loop, loops)
        if ((*loop)->arg.ordered) return 0;
    return kernel_cost(g, kernel).flops;
}

int kernel_row(Recorder *r, Node *kernel, Ints histories) {
    int row = row_find(r, KERNELS, kernel->hash);
    if (row != NONE) return row;
    Graph *g = graph_scratch(&r->own->scratch);
    bool is_shown = kernel->count && r->kernels.count < MOST_KERNELS;
    const char *json =
        JSON(r, "{\"name\":%s,\"term\":%d,\"histories\":%s}", quoted(r, kernel_name(g, kernel)),
             is_shown && !is_source(kernel) ? term_of(r, kernel) : NONE, ints_json(r, histories));
    PUSH(&r->arena, r->kernels, (Kernel){is_shown ? graph_import(r->g, kernel) : NULL, flops_of(g, kernel)});
    return row_add(r, KERNELS, kernel->hash, json);
}

void program_add(Recorder *r, Work *w, const Event *event, bool is_compiled) {
    int kernel = kernel_row(r, event->before, (Ints){0});
    if (kernel >= MOST_KERNELS) return;
    const Program *program = event->program;
    row_add(r, PROGRAMS, event->before->hash,
            JSON(r,
                 "{\"kernel\":%d,\"source\":%s,\"notes\":%s,\"tasks\":%" PRId64
                 ",\"compiled\":%s,\"lowering\":%s}",
                 kernel, quoted(r, event->text), quoted(r, program->notes.at), program->tasks,
                 is_compiled ? "true" : "false", steps_of_lowering(r, &w->steps, program)));
}

/* A kernel that `cpu` cannot take is left without a source. */
static int lower(Context *ctx, const Target *target, Node *kernel) {
    ENTER(ctx);
    program_source(lower_kernel(ctx, target, kernel, NULL), &gnu_dialect, kernel);
    return leave(ctx);
}

void lower_the_rest(Recorder *r) {
    Target target = cpu_target(0);
    FOR(i, r->kernels.count) {
        Node *kernel = r->kernels.at[i].copy;
        if (kernel && row_find(r, PROGRAMS, kernel->hash) == NONE) lower(r->spare, &target, kernel);
    }
}
