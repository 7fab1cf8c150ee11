/* The graph of a plan is its request's, as Lua built it. The scheduler fuses a rewritten copy, whose tensors
 * have as their origins the positions of those that they stand for. */
#include "graph/recurrence.h"
#include "recorder.h"

/* Plans that do not fit still have their kernels shown. Recordings have as much room again to themselves. */
enum { MOST_GRAPHS = 200, MOST_NODES = 100000, MOST_RULES = 1000 };

/* What one kernel computes, before any are joined. */
typedef struct Part {
    Ints members, outputs; /* tensors */
    int loop, history;
} Part;

typedef struct Sketch {
    const Plan *plan;
    Arena arena;
    double began;
    int origin;
    bool fits;
    Table tensors; /* [op, detail, shape, dtype, origin, is a view, sources] */
    Table rules;   /* [tensor, rule, term before, term after] */
    Ints numbers;  /* the row of each tensor, by its origin in the copy */
    LIST(Part) parts;
    Map part_of; /* by slot; both plus one */
} Sketch;

static int number_of(const Sketch *s, int origin) {
    return origin > 0 && origin < s->numbers.count ? s->numbers.at[origin] : NONE;
}

static int add_tensor(Recorder *r, Sketch *s, const Walk *walk, const Node *tensor) {
    Arena *arena = &r->own->scratch;
    Nodes waiting = {0};
    Ints sources = {0};
    if (tensor->op == OP_OUTCOME) PUSH(arena, waiting, body_of(tensor->src[0])->src[tensor->arg.id]);
    FOR(i, tensor->count) PUSH(arena, waiting, tensor->src[i]);
    FOR(i, waiting.count) {
        const Node *source = waiting.at[i];
        if (source->shape) PUSH(arena, sources, number_of(s, walk_position(walk, source) + 1));
        /* Some ops reach their tensors through a node that is not one. An AFTER's only come before it. */
        FOR(j, !source->shape && source->dtype == VOID && tensor->op != OP_AFTER ? source->count : 0)
            if (source->src[j]->shape) PUSH(arena, waiting, source->src[j]);
    }
    return table_add(&s->tensors, JSON(r, "[\"%s\",%s,\"%s\",\"%s\",%d,%d,%s]", ops[tensor->op].name,
                                       quoted(r, node_detail(r, tensor)), shape_text(arena, tensor->shape),
                                       dtypes[tensor->dtype].name, tensor->origin,
                                       op_is(tensor->op, MOVEMENT), ints_json(r, sources)));
}

static void drop_sketch(Recorder *r, Work *w) {
    if (!w->sketch) return;
    arena_free(&w->sketch->arena);
    host_free(r->own, w->sketch);
    w->sketch = NULL;
}

void graph_begin(Recorder *r, Work *w, const Event *event, int origin) {
    const Walk *walk = event->walk;
    drop_sketch(r, w); /* that of a plan which failed */
    Sketch *s = host_alloc(r->own, sizeof *s);
    *s = (Sketch){event->plan, {.ctx = r->own}, seconds_now(), .origin = origin};
    w->sketch = s;
    s->tensors = s->rules = new_table(&s->arena);
    int kind = event->plan->replayed;
    s->fits = r->graphs[kind] < MOST_GRAPHS && r->nodes[kind] + walk->nodes.count <= MOST_NODES;
    if (!s->fits) return;
    r->graphs[kind]++;
    r->nodes[kind] += walk->nodes.count;
    PUSH(&s->arena, s->numbers, NONE);
    EACH(node, walk->nodes)
        PUSH(&s->arena, s->numbers, (*node)->shape ? add_tensor(r, s, walk, *node) : NONE);
}

void graph_note_rule(Recorder *r, Work *w, const Event *event) {
    Sketch *s = w->sketch;
    int origin = event->before->origin;
    if (!s || !event->before->shape || number_of(s, origin) == NONE || s->rules.count == MOST_RULES) return;
    Map known = {0};
    int before = term_of_tensor(r, event->before, origin, s->numbers, &known);
    int after = term_of_tensor(r, event->after, origin, s->numbers, &known);
    table_add(&s->rules,
              JSON(r, "[%d,%d,%d,%d]", number_of(s, origin), rule_row(r, event->rule), before, after));
}

static void add_once(Arena *arena, Ints *list, int value) {
    EACH(other, *list)
        if (*other == value) return;
    if (value != NONE) PUSH(arena, *list, value);
}

static bool is_loaded(const Planner *p, const Group *group, const Node *tensor) {
    EACH(other, group->recomputed)
        if (*other == tensor) return false;
    return slot_of(p, tensor) != NONE;
}

void graph_note_group(Recorder *r, Work *w, const Event *event) {
    Sketch *s = w->sketch;
    Arena *arena = &r->own->scratch;
    const Group *group = event->group;
    Part part = {.loop = group->outputs.at[0].tensor->level, .history = NONE};
    Nodes waiting = {0};
    Map seen = {0};
    EACH(output, group->outputs) {
        bool is_in_scratch = part.loop && output->tensor->op != OP_WRITE;
        if (!is_in_scratch) add_once(&s->arena, &part.outputs, number_of(s, output->tensor->origin));
        PUSH(arena, waiting, output->tensor);
    }
    while (waiting.count) {
        Node *tensor = POP(waiting);
        if (!tensor->shape || map_get(&seen, tensor) || is_loaded(event->planner, group, tensor)) continue;
        map_put(arena, &seen, tensor, tensor);
        add_once(&s->arena, &part.members, number_of(s, tensor->origin));
        FOR(i, tensor->count) PUSH(arena, waiting, tensor->src[i]);
    }
    PUSH(&s->arena, s->parts, part);
}

void graph_note_history(Work *w, int history) {
    Sketch *s = w->sketch;
    const Step *step = &LAST(s->plan->steps);
    LAST(s->parts).history = history;
    FOR(i, step->outputs)
        map_put(&s->arena, &s->part_of, (void *)(intptr_t)(step->slots.at[i] + 1),
                (void *)(intptr_t)s->parts.count);
}

/* Those that make the step's outputs, and all the other stages of their loop. */
static Ints parts_of(Arena *arena, const Sketch *s, const Step *step) {
    Ints parts = {0};
    FOR(i, step->outputs) {
        int part = (int)(intptr_t)map_get(&s->part_of, (void *)(intptr_t)(step->slots.at[i] + 1)) - 1;
        FOR(j, part != NONE && step->kernel->op == OP_STAGES ? s->parts.count : 0)
            if (s->parts.at[j].loop == s->parts.at[part].loop) add_once(arena, &parts, j);
        add_once(arena, &parts, part);
    }
    return parts;
}

/* `writers` has the step that stores each slot, plus one. */
static const char *step_json(Recorder *r, const Sketch *s, const Step *step, const int *writers,
                             double trips) {
    Arena *arena = &r->own->scratch;
    Ints parts = parts_of(arena, s, step), used = slots_used(arena, s->plan, step);
    Ints members = {0}, outputs = {0}, histories = {0}, sources = {0};
    EACH(index, parts) {
        const Part *part = &s->parts.at[*index];
        EACH(member, part->members) PUSH(arena, members, *member);
        EACH(output, part->outputs) add_once(arena, &outputs, *output);
        add_once(arena, &histories, part->history);
    }
    FOR(i, step->outputs) add_once(arena, &outputs, number_of(s, s->plan->slots.at[used.at[i]].position + 1));
    for (int i = step->outputs; i < used.count; i++) add_once(arena, &sources, writers[used.at[i]] - 1);
    return JSON(r, "{\"kernel\":%d,\"members\":%s,\"outputs\":%s,\"sources\":%s,\"trips\":%.0f}",
                kernel_row(r, step->kernel, histories), ints_json(r, members), ints_json(r, outputs),
                ints_json(r, sources), trips);
}

/* The steps that open and close a scan's loop get no rows. After it, a carry is what its last trip stored. */
static const char *steps_json(Recorder *r, const Sketch *s) {
    Arena *arena = &r->own->scratch;
    int *writers = NEW(arena, int, s->plan->slots.count);
    Table rows = new_table(arena);
    LIST(const Step *) loops = {0};
    EACH(step, s->plan->steps) {
        double trips = 1;
        EACH(loop, loops) trips *= (double)(*loop)->kernel->arg.value.i;
        if (is_launch(step)) {
            table_add(&rows, step_json(r, s, step, writers, trips));
            FOR(i, step->outputs) writers[step->slots.at[i]] = rows.count;
        } else if (step->kernel->op == OP_FOR) {
            PUSH(arena, loops, step);
        } else if (loops.count) {
            const Step *loop = POP(loops);
            FOR(i, loop->slots.count - loop->outputs)
                writers[carry_slot(loop, i)] = writers[loop->slots.at[i]];
        }
    }
    return table_json(r, &rows);
}

static void add_graph(Recorder *r, const Sketch *s, Plan *plan) {
    const char *steps = steps_json(r, s);
    r->graphs_left_out += !s->fits;
    if (!s->fits) return;
    plan->number =
        1 + table_add(&r->tables[GRAPHS],
                      JSON(r, "{\"origin\":%d,\"replayed\":%s,\"tensors\":%s,\"steps\":%s,\"rules\":%s}",
                           s->origin, plan->replayed ? "true" : "false", table_json(r, &s->tensors), steps,
                           table_json(r, &s->rules)));
}

void graph_end(Recorder *r, Work *w, const Plan *plan) {
    add_graph(r, w->sketch, (Plan *)plan);
    timeline_span(r, w, "schedule", w->sketch->began);
    drop_sketch(r, w);
}
