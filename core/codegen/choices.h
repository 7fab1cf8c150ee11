/* The decisions of a lowering, where a search can overrule them. Each returns the heuristic's value, `usual`,
 * unless the list that lower_kernel was given picks another that is on offer. So every list makes a right
 * program, provided that a lowering offers only what it can do. It may need more local memory than
 * the device has, which the search checks. */
#pragma once

#include "base/arena.h"

enum { EVERY_TIME = -1 };

typedef struct Choice {
    const char *name; /* one word, which outlives the program */
    int nth;          /* how often the lowering had already asked by that name, or EVERY_TIME */
    int64_t value;
} Choice;
typedef LIST(Choice) Choices;

typedef struct Decisions {
    const Choices *given; /* NULL outside a search, and then nothing is noted */
    Choices made;
    Choices offered; /* what each could have been instead */
} Decisions;

struct Program;

int64_t choose_among(struct Program *p, const char *name, int64_t usual, int count, const int64_t *others);
#define CHOOSE(p, name, usual, ...)                                                                          \
    choose_among(p, name, usual, COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
bool choose_whether(struct Program *p, const char *name, bool usual);
int choose_between(struct Program *p, const char *name, int usual, int least, int most);
/* From a quarter of `usual` to four times it, in multiples of `unit` up to `most`. The choice is the
 * percentage, so it keeps its meaning when an earlier one changes `usual`. A power of two stays one. */
int64_t choose_scaled(struct Program *p, const char *name, int64_t usual, int64_t unit, int64_t most);

/* A whole setting of some knobs that depend on one another, and the heuristic's cost for it. */
enum { MOST_KNOBS = 4 };
typedef struct Option {
    int knobs[MOST_KNOBS];
    double cost;
} Option;
typedef LIST(Option) Options;

/* Usually the first of the cheapest. Each knob in turn is chosen under its name, and the rest then follow as
 * cheaply as they can. There has to be an option, and the list is used up. */
Option choose_option(struct Program *p, const char *const names[MOST_KNOBS], Options options);
