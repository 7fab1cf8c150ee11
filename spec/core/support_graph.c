#include "support_graph.h"

#include "runtime/buffer.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

void *ledger_allocate(void *user, void *memory, size_t size) {
    Ledger *ledger = user;
    if (!size) {
        ledger->live -= memory != NULL;
        free(memory);
        return NULL;
    }
    if (++ledger->requests == ledger->fail_at) return NULL;
    ledger->live += !memory;
    return realloc(memory, size);
}

static int call(Context *ctx, void (*body)(Context *)) {
    ENTER(ctx);
    body(ctx);
    return leave(ctx);
}

void run_on_context(void **state) {
    Ledger ledger = {0};
    Context *ctx = context_open(ledger_allocate, &ledger);
    assert_int_equal(
        lg_configure(ctx,
                     &(lg_settings){.eager_compile = true,
                                    .cc = getenv("LUAGRAD_CC"),
                                    .debug = getenv("LUAGRAD_DEBUG") ? *getenv("LUAGRAD_DEBUG") - '0' : 0}),
        LG_OK);
    random_seed(1);
    if (call(ctx, ((GraphTest *)*state)->body) != LG_OK) assert_string_equal(ctx->message, "no error");
    lg_close(ctx);
    assert_int_equal(ledger.live, 0);
}

bool fails(Context *ctx, void (*body)(Context *, void *), void *user) {
    jmp_buf outer;
    memcpy(outer, ctx->trap, sizeof outer);
    if (!_setjmp(ctx->trap)) body(ctx, user);
    memcpy(ctx->trap, outer, sizeof outer);
    bool failed = ctx->status != LG_OK;
    ctx->status = LG_OK;
    return failed;
}

static uint64_t random_state;

void random_seed(uint64_t seed) { random_state = seed; }
uint64_t random_bits(void) { return hash_mix(hash_mix(hash_mix(0, ++random_state), 1), 2); }
int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)(random_bits() % (high - low + 1));
}

/* Dense tensors */

static int64_t index_value(const Node *index) {
    if (!index->count) return index->arg.value.i;
    Number a = {index_value(index->src[0])}, b = {index_value(index->src[index->count - 1])}, result;
    op_compute(index->op, INDEX, INDEX, 1, &result, (const Number *[]){&a, &b});
    return result.i;
}

static Dense *dense_like(Context *ctx, const Node *tensor) {
    Dense *d = NEW(&ctx->scratch, Dense, 1);
    *d = (Dense){.ndim = ndim(tensor), .count = 1};
    FOR(i, d->ndim) d->count *= d->sizes[i] = index_value(size_of(tensor, i));
    d->at = NEW(&ctx->scratch, Number, d->count);
    return d;
}

static void coordinates(const Dense *d, int64_t flat, int64_t *at) {
    for (int i = d->ndim; i--; flat /= d->sizes[i]) at[i] = flat % d->sizes[i];
}

/* -1 outside the tensor. */
static int64_t flattened(const Dense *d, const int64_t *at) {
    int64_t flat = 0;
    FOR(i, d->ndim) {
        if (at[i] < 0 || at[i] >= d->sizes[i]) return -1;
        flat = flat * d->sizes[i] + at[i];
    }
    return flat;
}

Dense *dense_of_buffer(Context *ctx, const Node *buffer) {
    Dense *d = dense_like(ctx, buffer);
    Device *device = buffer_of(buffer)->device;
    void *elements = arena_alloc(&ctx->scratch, byte_count(buffer));
    device->backend->copy(device, elements, buffer_of(buffer)->memory, byte_count(buffer), TO_HOST);
    FOR(flat, d->count) {
        int64_t at[MAX_DIMS], offset = 0;
        coordinates(d, flat, at);
        FOR(i, d->ndim) {
            int dim = order_at(buffer->arg.order, i);
            offset = offset * size_of(buffer, dim)->max + at[dim];
        }
        d->at[flat] = number_load(buffer->dtype, elements, offset);
    }
    return d;
}

/* For a movement, which element of `from` is element `flat` of `to`. A reduction or fold moves the other way.
 */
static int64_t moved(const Node *n, const Dense *to, const Dense *from, int64_t flat,
                     const Dense *positions) {
    int64_t at[MAX_DIMS] = {0}, source[MAX_DIMS] = {0};
    if (n->op == OP_RESHAPE || n->op == OP_STORED) return flat;
    coordinates(to, flat, at);
    FOR(i, from->ndim) {
        int window = n->count == 3 ? i - (from->ndim - n->src[1]->count) : -1;
        if (n->op == OP_PERMUTE)
            source[order_at(n->arg.order, i)] = at[i];
        else if (n->op == OP_SHRINK)
            source[i] = at[i] + index_value(n->src[1]->src[i]);
        else if (n->op == OP_PAD)
            source[i] = at[i] - index_value(n->src[1]->src[i]);
        else if (n->op == OP_FLIP && n->arg.id >> i & 1)
            source[i] = from->sizes[i] - 1 - at[i];
        else if (n->op == OP_GATHER && n->arg.id == i)
            source[i] = min64(max64(positions->at[flat].i, 0), from->sizes[i] - 1);
        else if (window >= 0)
            source[i] =
                at[i] * n->src[1]->src[window]->max + at[from->ndim + window] * n->src[2]->src[window]->max;
        else
            source[i] = from->sizes[i] == 1 ? 0 : at[i];
    }
    return flattened(from, source);
}

static void combine_into(Op op, DType dtype, Number *total, Number value) {
    if (op) op_compute(op, dtype, dtype, 1, &value, (const Number *[]){total, &value});
    *total = value;
}

static void along_dim(const Node *n, const Dense *x, Dense *out) {
    int64_t stride = 1, size = x->sizes[n->arg.id];
    for (int i = n->arg.id + 1; i < x->ndim; i++) stride *= x->sizes[i];
    FOR(flat, x->count) {
        int64_t position = flat / stride % size, first = flat - position * stride, rank = 0;
        if (n->op == OP_SCAN) {
            out->at[flat] = position ? out->at[flat - stride] : op_identity(n->arg.combine, n->dtype);
            combine_into(n->arg.combine, n->dtype, &out->at[flat], x->at[flat]);
            continue;
        }
        FOR(other, size) {
            uint64_t key = x->at[first + other * stride].u;
            rank += key < x->at[flat].u || (key == x->at[flat].u && other < position);
        }
        out->at[first + rank * stride].i = position;
    }
}

static void fill(Context *ctx, Map *known, Node *n, Dense *out) {
    const Dense *x[3] = {0};
    FOR(i, n->count) x[i] = n->src[i]->shape ? dense_evaluate(ctx, known, n->src[i]) : NULL;
    if (!x[0]) {
        /* A hole holds its own positions, so a view of it says where a write goes. */
        FOR(flat, out->count)
            out->at[flat] = n->op == OP_HOLE   ? (Number){flat}
                            : n->op == OP_IOTA ? number_cast(n->dtype, INT64, (Number){flat})
                                               : n->arg.value;
    } else if (op_is(n->op, ELEMENTWISE)) {
        const Number *operands[3] = {0};
        FOR(i, n->count) operands[i] = x[i]->at;
        op_compute(n->op, n->dtype, n->src[n->count - 1]->dtype, (int)out->count, out->at, operands);
    } else if (n->op == OP_REDUCE || n->op == OP_FOLD) {
        Op op = n->op == OP_FOLD ? OP_ADD : n->arg.combine;
        FOR(flat, out->count) out->at[flat] = op_identity(op, n->dtype);
        FOR(flat, x[0]->count)
            combine_into(op, n->dtype, &out->at[moved(n, x[0], out, flat, NULL)], x[0]->at[flat]);
    } else if (n->op == OP_WRITE) {
        FOR(flat, out->count) out->at[flat] = x[0]->at[flat];
        FOR(flat, x[1]->count)
            combine_into(n->arg.combine, n->dtype, &out->at[x[2]->at[flat].i], x[1]->at[flat]);
    } else if (n->op == OP_SCAN || n->op == OP_ARGSORT) {
        along_dim(n, x[0], out);
    } else {
        FOR(flat, out->count) {
            int64_t source = moved(n, out, x[0], flat, x[1]);
            if (source >= 0) out->at[flat] = x[0]->at[source];
        }
    }
}

const Dense *dense_evaluate(Context *ctx, Map *known, Node *tensor) {
    Dense *dense = map_get(known, tensor);
    if (dense) return dense;
    dense = tensor->op == OP_BUFFER ? dense_of_buffer(ctx, tensor) : dense_like(ctx, tensor);
    if (tensor->op != OP_BUFFER) fill(ctx, known, tensor, dense);
    map_put(&ctx->scratch, known, hold(ctx, tensor), dense);
    return dense;
}
