/* The observer behind `luagrad viz`, which only the executable has. It writes what it sees as tables of JSON,
 * whose rows refer to one another by their positions, from 0. NONE refers to nothing.
 *
 *   recorder.c  takes the events, and gives the tables to Lua
 *   graphs.c    each plan's tensors, and which of them each step computes
 *   kernels.c   each kernel's name, history and source
 *   steps.c     rewrites, told one rule at a time
 *   terms.c     the expressions that those show
 *   timeline.c  launches and memory
 *
 * It works in a context of its own, so it changes none of the script's counts and raises no error there. */
#pragma once

#include "runtime/runtime.h"
#include "schedule/stages.h"

typedef enum {
    GRAPHS,    /* {origin, replayed, tensors, steps, rules} */
    KERNELS,   /* {name, term, histories} */
    HISTORIES, /* how the scheduler built a kernel or a stage of one: {indexing, loops, term} */
    PROGRAMS,  /* {kernel, source, notes, tasks, compiled, lowering}. A kernel's last one counts */
    RULES,     /* [title, pattern, result, given] */
    TERMS,     /* [op, detail, terms...] */
    LANES,     /* a device's name */
    SITES,    /* [kernel, graph, step, lane, interpreted, flops, bytes, idle bytes, launches, time, origin] */
    LAUNCHES, /* [site, start, time], in nanoseconds */
    SPANS,    /* other work: [what, is in the background, start, time] */
    MEMORY,   /* [lane, when, bytes] */
    TABLE_COUNT
} TableName;

typedef struct Table {
    Text text;
    int count;
} Table;

/* The rewrites of the kernel that a thread is building or lowering. */
typedef struct Steps {
    Arena arena;
    enum { IDLE, INDEXING, LOOPING, LOWERING } phase;
    Graph *g; /* for copies of what would not last until the kernel is done */
    LIST(struct Rewrite) rewrites;
    struct Rewrite *open;
    int depth; /* a rule's body may rewrite too */
    Node *built;
} Steps;

/* What the foreground or the background is in the middle of. */
typedef struct Work {
    bool is_background, is_readying, is_searching, is_interpreting;
    double compiling_since;
    Steps steps;
    struct Sketch *sketch; /* of the plan that is being made */
} Work;

typedef struct Recorder {
    Observer observer;
    Mutex lock;
    Context *own;
    Arena arena;
    Graph *g;       /* holds the kernels that may never be compiled */
    Context *spare; /* lowers those, once the script has ended */
    bool has_stopped, has_failed;
    Work work[2];
    Table tables[TABLE_COUNT];
    Map rows[TABLE_COUNT]; /* from some key of a row to its position, plus one */
    LIST(struct Kernel) kernels;
    LIST(struct Site) sites;
    double began, timeline_end; /* that is 0 until the timeline is full */
    int graphs[2], nodes[2];    /* by whether they are replayed */
    int graphs_left_out;
} Recorder;

/* terms.c */

#define JSON(r, ...) arena_format(&(r)->own->scratch, __VA_ARGS__)
static inline Table new_table(Arena *arena) { return (Table){.text.arena = arena}; }
int table_add(Table *table, const char *json);
const char *table_json(Recorder *r, const Table *table);
const char *quoted(Recorder *r, const char *text); /* null for NULL */
const char *ints_json(Recorder *r, Ints ints);
int row_find(const Recorder *r, TableName name, uint64_t key);
int row_add(Recorder *r, TableName name, uint64_t key, const char *json);

/* What tells a node from others with its op, such as a constant's value. */
const char *node_detail(Recorder *r, const Node *node);
int term_of(Recorder *r, const Node *node);
/* Shows only tensors with that origin. `numbers` has, by origin, the row of each other one in its graph. */
int term_of_tensor(Recorder *r, const Node *tensor, int origin, Ints numbers, Map *known);

/* steps.c. A list of steps is {steps, skipped}, and each step is [rule, term before, term after, the
 * term that the rule matched]. */

int rule_row(Recorder *r, const Rule *rule);
void steps_notice(Steps *s, const Event *event);
/* These come at KERNEL_ENDS and at LOWERING_ENDS. */
const char *steps_of_indexing(Recorder *r, Steps *s);
const char *steps_of_loops(Recorder *r, Steps *s);
const char *steps_of_lowering(Recorder *r, Steps *s, const Program *program);

/* kernels.c */

typedef struct Kernel {
    Node *copy; /* NULL if there is no need or no room to lower it */
    double flops;
} Kernel;

int history_row(Recorder *r, Work *w, const Node *kernel);
int kernel_row(Recorder *r, Node *kernel, Ints histories);
void program_add(Recorder *r, Work *w, const Event *event, bool is_compiled);
/* Gives each kernel that was never compiled the source that `cpu` would have for it. It makes events. */
void lower_the_rest(Recorder *r);

/* graphs.c */

static inline bool is_launch(const Step *step) {
    return step->kernel->op != OP_FOR && step->kernel->op != OP_END;
}

void graph_begin(Recorder *r, Work *w, const Event *event, int origin);
void graph_note_rule(Recorder *r, Work *w, const Event *event);
void graph_note_group(Recorder *r, Work *w, const Event *event);
void graph_note_history(Work *w, int history);
void graph_end(Recorder *r, Work *w, const Plan *plan);

/* timeline.c */

typedef struct Site {
    const char *json; /* the start of its row */
    double count, seconds;
    int origin; /* of its first launch */
} Site;

void timeline_launch(Recorder *r, Work *w, const Event *event, int origin);
void timeline_span(Recorder *r, const Work *w, const char *what, double start);
void timeline_memory(Recorder *r, const Work *w, const Device *device);
void timeline_finish(Recorder *r);
