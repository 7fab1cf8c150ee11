/* The data is made from the kernel alone: the bounds of its indices say how large each buffer is. A program's
 * own data would not do, as it may be all zeros, on which a wrong kernel looks right. */
#include "runtime/trial.h"

#include "graph/walk.h"
#include "rewrite/rewrite.h"
#include "runtime/runtime.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The margin is in elements. It keeps buffers aligned, and shows a store that goes astray. */
enum { MARGIN = 256, MOST_CASES = 2, USUAL_INTEGERS = 16 };

typedef struct Operand {
    DType dtype;
    bool is_output;
    int64_t before, after; /* the elements on each side of where the kernel's index 0 is */
    int64_t positions;     /* how many there are to choose from, if it holds positions */
    Buffer *on_device;
    Buffer *initial, *wanted[MOST_CASES], *found; /* on the host; an input has only the first */
    double slack[MOST_CASES];
} Operand;

struct Trial {
    Device *device, *host;
    LIST(Operand) operands;
    int cases;
    Number *params[MOST_CASES];
    void **buffers;
    double tolerance;
};

Node *kernel_twin(Context *ctx, const Node *kernel) {
    Node *twin = recipe_keep(ctx->graph, kernel);
    twin->hash = kernel->hash; /* for its name */
    return twin;
}

/* What the kernel takes */

static Number param_value(const Node *param, bool is_size, int which) {
    int64_t min = param->arg.min, max = param->arg.max;
    if (param->dtype != INDEX)
        return number_cast(param->dtype, FLOAT64, (Number){.f = is_float(param->dtype) ? 0.75 : 3});
    if (!is_size) return (Number){.i = min64(max64(1, min), max)};
    return (Number){.i = which ? min64(max, (min + (max - min) / 5 * 3) | 1) : max};
}

/* Symbolic sizes are tried at their largest, and at an odd value in between. Returns the kernel's other
 * indices, and the constants that they are tried at. */
static void choose_params(Trial *t, Graph *g, Node *kernel, Nodes *offsets, Nodes *values) {
    Nodes params = walk_find(g->arena, kernel, OP_PARAM), loops = walk_find(g->arena, kernel, OP_RANGE);
    Walk sizes = {0};
    int64_t count = 0;
    EACH(loop, loops) walk_add(g->arena, &sizes, *loop);
    EACH(param, params) count = max64(count, (*param)->arg.id + 1);
    FOR(which, MOST_CASES) t->params[which] = NEW(&g->ctx->scratch, Number, count);
    EACH(at, params) {
        Node *param = *at;
        bool is_size = param->dtype == INDEX && walk_position(&sizes, param) >= 0;
        FOR(which, MOST_CASES) t->params[which][param->arg.id] = param_value(param, is_size, which);
        if (is_size) t->cases = MOST_CASES;
        if (is_size || param->dtype != INDEX) continue;
        PUSH(g->arena, *offsets, param);
        PUSH(g->arena, *values, integer(g, t->params[0][param->arg.id].i));
    }
}

static void note_access(Trial *t, const Node *access, const Node *index) {
    Context *ctx = t->device->ctx;
    if (index->min < -MAX_ELEMENTS || index->max > MAX_ELEMENTS) fail(ctx, "an index has no bounds");
    while (t->operands.count <= access->arg.id)
        PUSH(&ctx->scratch, t->operands, (Operand){.dtype = UINT8, .before = MARGIN, .after = MARGIN});
    Operand *o = &t->operands.at[access->arg.id];
    o->is_output |= access->op == OP_STORE;
    o->dtype = access->op == OP_STORE ? access->src[1]->dtype : access->dtype;
    o->before = max64(o->before, round_up(MARGIN - min64(index->min, 0), MARGIN));
    o->after = max64(o->after, index->max + 1 + MARGIN);
}

/* A gather clamps what it loads, and should be timed on positions from all of that range. */
static void note_positions(Trial *t, Graph *g, Node *clamp) {
    Nodes loads = walk_find(g->arena, clamp, OP_LOAD);
    EACH(load, loads) {
        if ((*load)->arg.id == SCRATCH) continue;
        Operand *o = &t->operands.at[(*load)->arg.id];
        if (!o->positions) o->positions = max64(clamp->max, 0) + 1;
    }
}

static bool is_clamp(const Node *node) {
    return node->op == OP_MIN && node->dtype == INDEX &&
           (node->src[0]->max == INT64_MAX) != (node->src[1]->max == INT64_MAX);
}

/* A sum in another order may round the other way at each narrowing. */
static double tolerance_of(const Node *node) {
    if (node->op == OP_KERNEL && node->arg.id) return 4e-3; /* TF32 */
    if (node->op == OP_CAST && is_kind(node->dtype, KIND_HALF)) return node->dtype == FLOAT16 ? 4e-3 : 3e-2;
    return node->dtype == FLOAT32 ? 1e-4 : 1e-11;
}

static void survey(Trial *t, Node *kernel) {
    Context *ctx = t->device->ctx;
    Graph *g = graph_scratch(&ctx->workbench);
    Nodes offsets = {0}, values = {0};
    kernel = graph_import(g, kernel);
    choose_params(t, g, kernel, &offsets, &values);
    Nodes nodes = walk_all(g->arena, kernel);
    EACH(at, nodes) {
        Node *node = *at;
        if ((node->op == OP_LOAD || node->op == OP_STORE) && node->arg.id != SCRATCH)
            note_access(t, node, substitute(g, node->src[0], offsets.count, offsets.at, values.at));
        if (is_clamp(node)) note_positions(t, g, node);
        t->tolerance = fmax(t->tolerance, tolerance_of(node));
    }
    arena_clear(&ctx->workbench);
}

/* The data */

static int64_t elements(const Operand *o) { return o->before + o->after; }
static int64_t bytes_of(const Operand *o) { return elements(o) * dtypes[o->dtype].bytes; }
static void *origin(const Operand *o, const Buffer *buffer) {
    return (char *)buffer->memory + o->before * dtypes[o->dtype].bytes;
}

static void allocate(Trial *t) {
    t->buffers = NEW(&t->device->ctx->scratch, void *, t->operands.count);
    EACH(o, t->operands) {
        o->on_device = buffer_new(t->device, bytes_of(o));
        o->initial = buffer_new(t->host, bytes_of(o));
        t->buffers[o - t->operands.at] = origin(o, o->on_device);
        if (!o->is_output) continue;
        o->found = buffer_new(t->host, bytes_of(o));
        FOR(which, t->cases) o->wanted[which] = buffer_new(t->host, bytes_of(o));
    }
}

/* Floats are odd sixteenths below 1. Every dtype holds those, and their products add up exactly. */
static Number random_element(const Operand *o, uint64_t bits, bool is_signed) {
    if (is_float(o->dtype))
        return (Number){.f = (double)(bits % 16 | 1) / (is_signed && bits & 16 ? -16 : 16)};
    return (Number){.u = bits % (o->dtype == BOOL ? 2 : o->positions ? o->positions : USUAL_INTEGERS)};
}

static void upload(const Trial *t, const Operand *o) {
    t->device->backend->copy(t->device, o->on_device->memory, o->initial->memory, bytes_of(o), TO_DEVICE);
}

static void download(const Trial *t, const Operand *o, Buffer *to) {
    t->device->backend->copy(t->device, to->memory, o->on_device->memory, bytes_of(o), TO_HOST);
}

/* Outputs too, since a kernel may add to them or write only a part. */
static void fill(const Trial *t, bool is_signed) {
    uint64_t drawn = 0;
    EACH(o, t->operands) {
        stop_if_interrupted(t->device->ctx);
        for (int64_t i = 0; i < elements(o); i++)
            number_store(o->dtype, o->initial->memory, i,
                         random_element(o, hash_mix(hash_mix(0, ++drawn), 0) >> 8, is_signed));
        upload(t, o);
    }
}

/* Running */

static void launch(Device *device, const Node *twin, void *const *buffers, const Number *params) {
    Context *ctx = device->ctx;
    device->backend->launch(device, &(Launch){twin, 1, &(Arguments){buffers, params}, .replayed = true,
                                              .stop = &ctx->interrupted});
    stop_if_interrupted(ctx);
}

static void run_afresh(const Trial *t, const Node *twin, int which) {
    EACH(o, t->operands)
        if (o->is_output) upload(t, o);
    launch(t->device, twin, t->buffers, t->params[which]);
}

static void interpret(const Trial *t, Node *kernel, int which) {
    Context *ctx = t->device->ctx;
    Node *twin = kernel_twin(ctx, kernel);
    void **buffers = NEW(&ctx->scratch, void *, t->operands.count);
    EACH(o, t->operands) {
        if (o->is_output) memcpy(o->wanted[which]->memory, o->initial->memory, bytes_of(o));
        buffers[o - t->operands.at] = origin(o, o->is_output ? o->wanted[which] : o->initial);
    }
    t->host->backend->prepare(t->host, (Nodes){&twin, 1, 1}, false);
    launch(t->host, twin, buffers, t->params[which]);
}

/* The right results */

/* Of the floats that the reference wrote to one output. */
typedef struct Census {
    int64_t written, finite, nans;
    double small; /* a quarter of those that are finite and not zero are below this */
} Census;

static Census census_of(const Operand *o, int which) {
    enum { LOWEST = DBL_MIN_EXP - DBL_MANT_DIG };
    int64_t by_exponent[DBL_MAX_EXP - LOWEST] = {0}, counted = 0;
    Census census = {0};
    for (int64_t i = 0; is_float(o->dtype) && i < elements(o); i++) {
        double x = number_load(o->dtype, o->wanted[which]->memory, i).f;
        if (x == number_load(o->dtype, o->initial->memory, i).f) continue;
        census.written++;
        census.nans += isnan(x) != 0;
        census.finite += isfinite(x) != 0;
        if (isfinite(x) && x != 0) by_exponent[ilogb(x) - LOWEST]++, counted++;
    }
    for (int64_t e = 0, left = ceil_div(counted, 4); left > 0; left -= by_exponent[e++])
        census.small = ldexp(1, (int)e + LOWEST + 1);
    return census;
}

/* Returns whether the results can tell right from wrong. Signs show more faults, but not in a logarithm. */
static bool find_results(Trial *t, Node *kernel, const Node *reference, bool is_signed) {
    fill(t, is_signed);
    FOR(which, t->cases) {
        if (reference)
            run_afresh(t, reference, which);
        else
            interpret(t, kernel, which);
        bool has_written = false;
        EACH(o, t->operands) {
            if (!o->is_output) continue;
            if (reference) download(t, o, o->wanted[which]);
            Census census = census_of(o, which);
            if ((is_signed && census.nans) || 4 * census.finite < census.written) return false;
            has_written |= memcmp(o->wanted[which]->memory, o->initial->memory, bytes_of(o)) != 0;
            o->slack[which] = t->tolerance * census.small;
        }
        if (!has_written && !which) return false;
    }
    return true;
}

Trial *trial_new(Device *device, Node *kernel, const Node *reference) {
    Context *ctx = device->ctx;
    Trial *t = NEW(&ctx->scratch, Trial, 1);
    *t = (Trial){device, device_of(ctx, device_code("interp")), .cases = 1};
    survey(t, kernel);
    allocate(t);
    return find_results(t, kernel, reference, true) || find_results(t, kernel, reference, false) ? t : NULL;
}

void trials_end(Device *device) {
    buffer_free_spares(device);
    buffer_free_spares(device_of(device->ctx, device_code("interp")));
}

/* Checking and timing */

/* The slack is for results that cancel to nearly nothing. */
static bool agrees(const Trial *t, const Operand *o, int which) {
    const void *found = o->found->memory, *wanted = o->wanted[which]->memory;
    if (!memcmp(found, wanted, bytes_of(o))) return true;
    if (!is_float(o->dtype)) return false;
    for (int64_t i = 0; i < elements(o); i++) {
        double x = number_load(o->dtype, found, i).f, y = number_load(o->dtype, wanted, i).f;
        bool is_near = isfinite(y) && fabs(x - y) <= t->tolerance * fabs(y) + o->slack[which];
        if (!is_near && x != y && !(isnan(x) && isnan(y))) return false;
    }
    return true;
}

bool trial_passes(Trial *t, const Node *twin) {
    FOR(which, t->cases) {
        run_afresh(t, twin, which);
        EACH(o, t->operands) {
            if (!o->is_output) continue;
            download(t, o, o->found);
            if (!agrees(t, o, which)) return false;
        }
    }
    return true;
}

static double time_when_idle(Device *device) {
    if (device->backend->synchronize) device->backend->synchronize(device);
    return seconds_now();
}

double trial_seconds(Trial *t, const Node *twin, int runs) {
    double start = time_when_idle(t->device);
    FOR(i, runs * t->cases) launch(t->device, twin, t->buffers, t->params[i % t->cases]);
    return (time_when_idle(t->device) - start) / runs;
}
