/* What the core tells an observer, such as `luagrad viz`, of its work. Without one, an event costs a test of
 * one pointer. What an event points to is the core's, and lasts no longer than the work that it is part of.
 */
#pragma once

#include <stddef.h>

struct lg_context;

/* Each with the fields that it fills. The end of a pair does not come if the work fails. */
typedef enum {
    REWRITE_BEGINS,
    RULE_APPLIES,    /* rule, before, after */
    REWRITE_ENDS,    /* pass, before, after */
    PLAN_BEGINS,     /* plan, walk: of its request */
    KERNEL_BEGINS,   /* planner, group: the scheduler is about to build its expression */
    KERNEL_CHANGES,  /* text: how, before. The next rewrite of a whole kernel starts from the outcome */
    KERNEL_ENDS,     /* after */
    PLAN_ENDS,       /* plan */
    READYING_BEGINS, /* a plan's kernels are to be compiled or loaded, if they need it */
    LOWERING_BEGINS, /* the optimizer takes up a kernel */
    LOWERING_ENDS,   /* before: the kernel, program, text: its source */
    SEARCH_BEGINS,   /* for the quickest lowering, which it finds by running copies of a kernel */
    SEARCH_ENDS,
    READYING_ENDS,
    INTERPRETING,   /* the step that is running has not been compiled */
    STEP_HAS_RUN,   /* plan, step, device, start, seconds */
    MEMORY_CHANGES, /* device. This comes from destructors too, so the observer must never fail */
} EventKind;

typedef struct Event {
    EventKind kind;
    struct Node *before, *after;
    const char *text;
    const struct Rule *rule;
    const struct Pass *pass;
    const struct Walk *walk;
    const struct Planner *planner;
    const struct Group *group;
    const struct Program *program;
    const struct Plan *plan;
    const struct Step *step;
    const struct Device *device;
    double start, seconds;
} Event;

/* A background shares its foreground's, and calls it on its own thread. */
typedef struct Observer {
    void (*notice)(struct Observer *, struct lg_context *, const Event *);
} Observer;

#define OBSERVE(ctx, ...)                                                                                    \
    do {                                                                                                     \
        Observer *observer_ = (ctx)->observer;                                                               \
        if (__builtin_expect(observer_ != NULL, 0))                                                          \
            observer_->notice(observer_, ctx, &(Event){__VA_ARGS__});                                        \
    } while (0)
