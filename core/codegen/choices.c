#include "codegen/program.h"

#include <string.h>

static const Choice *find(const Choices *choices, const char *name, int nth) {
    EACH(choice, *choices)
        if ((choice->nth == nth || choice->nth == EVERY_TIME) && !strcmp(choice->name, name)) return choice;
    return NULL;
}

int64_t choose_among(Program *p, const char *name, int64_t usual, int count, const int64_t *others) {
    Decisions *d = &p->decisions;
    if (!d->given) return usual;
    Choice made = {name, 0, usual};
    EACH(earlier, d->made) made.nth += !strcmp(earlier->name, name);
    const Choice *given = find(d->given, name, made.nth);
    FOR(i, count)
        if (given && given->value == others[i]) made.value = others[i];
    PUSH(p->g->arena, d->made, made);
    FOR(i, count)
        if (others[i] != made.value) PUSH(p->g->arena, d->offered, (Choice){name, made.nth, others[i]});
    return made.value;
}

bool choose_whether(Program *p, const char *name, bool usual) { return CHOOSE(p, name, usual, false, true); }

int choose_between(Program *p, const char *name, int usual, int least, int most) {
    int count = (int)max64(0, most - least + 1);
    int64_t *others = NEW(p->g->arena, int64_t, count);
    FOR(i, count) others[i] = least + i;
    return (int)choose_among(p, name, usual, count, others);
}

static int64_t scaled(int64_t usual, int64_t percent, int64_t unit) {
    return round_up(max64(1, usual * percent / 100), unit);
}

int64_t choose_scaled(Program *p, const char *name, int64_t usual, int64_t unit, int64_t most) {
    static const int64_t percents[] = {50, 200, 25, 400};
    int64_t others[COUNT(percents)];
    int count = 0;
    FOR(i, COUNT(percents)) {
        int64_t value = scaled(usual, percents[i], unit);
        if (value != usual && value <= most) others[count++] = percents[i];
    }
    int64_t percent = choose_among(p, name, 100, count, others);
    return percent == 100 ? usual : scaled(usual, percent, unit);
}

static Option cheapest(Options options) {
    Option best = options.at[0];
    EACH(option, options)
        if (option->cost < best.cost) best = *option;
    return best;
}

static int choose_knob(Program *p, const char *name, Options options, int knob) {
    const double WORTH_TRYING = 2.5; /* times the least cost */
    Option best = cheapest(options);
    int64_t *others = NEW(p->g->arena, int64_t, options.count);
    int count = 0;
    EACH(option, options) {
        bool is_wanted = option->cost <= WORTH_TRYING * best.cost;
        FOR(i, count) is_wanted &= others[i] != option->knobs[knob];
        if (is_wanted) others[count++] = option->knobs[knob];
    }
    return (int)choose_among(p, name, best.knobs[knob], count, others);
}

Option choose_option(Program *p, const char *const names[MOST_KNOBS], Options options) {
    FOR(knob, p->decisions.given ? MOST_KNOBS : 0) {
        int value = choose_knob(p, names[knob], options, knob), kept = 0;
        EACH(option, options)
            if (option->knobs[knob] == value) options.at[kept++] = *option;
        options.count = kept;
    }
    return cheapest(options);
}
