/* The memory plan: which outputs may overwrite a buffer that their kernel is the last to read, and where the
 * intermediate buffers of a replay lie in its workspace. */
#include "schedule/access.h"
#include "schedule/stages.h"

#include <string.h>

enum { ALIGNMENT = 64 };

static void note_lifetimes(Plan *plan) {
    FOR(t, plan->steps.count) {
        const Step *step = &plan->steps.at[t];
        FOR(i, step->slots.count) {
            Slot *slot = &plan->slots.at[step->slots.at[i]];
            slot->last_step = t;
            if (i >= step->outputs) continue;
            slot->first_step = t;
            if (slot->base != NONE) plan->slots.at[slot->base].last_step = t;
        }
    }
}

/* Whether the kernel reads buffer `id` only at the element that `store` is about to write. */
static bool reads_in_step(Nodes loads, const Node *kernel, const Node *store, int id) {
    if (store->src[2] != kernel_loops(kernel)) return false;
    EACH(load, loads) {
        if ((*load)->arg.id != id) continue;
        bool same_width = dtypes[(*load)->dtype].bytes == dtypes[store->src[1]->dtype].bytes;
        if ((*load)->src[0] != store->src[0] || !same_width) return false;
    }
    return true;
}

static int times_listed(const Step *step, int slot) {
    int times = 0;
    EACH(listed, step->slots) times += *listed == slot;
    return times;
}

static bool is_free_at(const Plan *plan, int t, int candidate) {
    const Step *step = &plan->steps.at[t];
    const Slot *slot = &plan->slots.at[candidate];
    FOR(i, step->outputs)
        if (plan->slots.at[step->slots.at[i]].reuses == candidate) return false;
    return slot->expendable && slot->last_step == t && (!slot->is_input || t >= plan->checked);
}

static int slot_to_reuse(const Plan *plan, int t, int output, Nodes loads) {
    const Step *step = &plan->steps.at[t];
    const Slot *slot = &plan->slots.at[step->slots.at[output]];
    if (slot->base != NONE)
        return !times_listed(step, slot->base) && is_free_at(plan, t, slot->base) ? slot->base : NONE;
    int best = NONE, stores = step->kernel->count;
    for (int id = stores; id < step_buffers(step); id++) {
        int candidate = step_slot(step, output / stores, id);
        const Slot *other = &plan->slots.at[candidate];
        if (other->bytes != slot->bytes || times_listed(step, candidate) > 1 ||
            !is_free_at(plan, t, candidate))
            continue;
        if (!reads_in_step(loads, step->kernel, step->kernel->src[output % stores], id)) continue;
        /* A root needs a buffer of its own, and so does an input. */
        if (best == NONE || other->is_input == slot->is_root) best = candidate;
    }
    return best;
}

static void choose_reuse(Arena *arena, Plan *plan) {
    FOR(t, plan->steps.count) {
        const Step *step = &plan->steps.at[t];
        Nodes loads = walk_find(arena, step->kernel, OP_LOAD);
        FOR(i, step->outputs) plan->slots.at[step->slots.at[i]].reuses = slot_to_reuse(plan, t, i, loads);
    }
}

typedef struct {
    int64_t start, end;
    int last_step;
} Block;

typedef LIST(Block) Blocks;

/* Takes the lowest gap that fits among `live`, which is kept in order. */
static int64_t place_block(Arena *arena, Blocks *live, int step, int64_t bytes, int last_step) {
    int kept = 0, at = 0;
    EACH(block, *live)
        if (block->last_step >= step) live->at[kept++] = *block;
    live->count = kept;
    int64_t start = 0;
    for (; at < kept && live->at[at].start - start < bytes; at++) start = live->at[at].end;
    PUSH(arena, *live, (Block){0});
    memmove(&live->at[at + 1], &live->at[at], (kept - at) * sizeof(Block));
    live->at[at] = (Block){start, start + bytes, last_step};
    return start;
}

/* Slots are numbered in the order that they are made, so a chain's home comes first. */
static void lay_out_workspace(Arena *arena, Plan *plan) {
    Slot *slots = plan->slots.at;
    int *chain_end = NEW(arena, int, plan->slots.count);
    FOR(i, plan->slots.count) {
        slots[i].home = slots[i].reuses == NONE ? i : slots[slots[i].reuses].home;
        chain_end[slots[i].home] = slots[i].last_step;
        if (slots[i].is_input || slots[i].is_root) slots[slots[i].home].offset = NONE;
    }
    Blocks live = {0};
    FOR(i, plan->slots.count) {
        if (slots[i].home != i || slots[i].offset == NONE) continue;
        int64_t bytes = round_up(slots[i].bytes, ALIGNMENT);
        slots[i].offset = place_block(arena, &live, slots[i].first_step, bytes, chain_end[i]);
        plan->workspace_bytes = max64(plan->workspace_bytes, slots[i].offset + bytes);
    }
}

void memory_plan(Arena *arena, Plan *plan, const Request *request) {
    note_lifetimes(plan);
    FOR(i, request->checks)
        plan->checked = (int)max64(plan->checked, plan->slots.at[plan->roots.at[i]].first_step + 1);
    choose_reuse(arena, plan);
    if (request->replayed) lay_out_workspace(arena, plan);
}
