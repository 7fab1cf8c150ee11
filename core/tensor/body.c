#include "tensor/body.h"

#include "tensor/recording.h"
#include "tensor/vmap.h"

static void destroy_body(Context *ctx, Object *object) {
    Body *body = (Body *)object;
    EACH(tensor, body->captured) release(ctx, *tensor);
    EACH(tensor, body->kept) release(ctx, *tensor);
    EACH(check, body->checks) release(ctx, check->worst);
    void *owned[] = {body->outer, body->earlier, body->batches, body->skipped.stand_in,
                     body->skipped.operand};
    FOR(i, COUNT(owned)) release(ctx, owned[i]);
    arena_free(&body->arena);
}

static void set_open_body(Context *ctx, Body *body) {
    REPLACE(ctx, ctx->body, body);
    ctx->state.in_scan = body != NULL;
}

int lg_body_begin(lg_context *ctx, lg_reference *out, const lg_reference *earlier) {
    ENTER(ctx);
    Body *body = object_new(ctx, sizeof *body, destroy_body);
    body->arena.ctx = ctx;
    body->outer = retain(ctx->body);
    body->earlier = retain(earlier ? earlier->object : NULL);
    body->batches = retain(ctx->batches);
    body->began = ++ctx->clock;
    body->ended = UINT64_MAX;
    body->draws = ctx->recording ? ctx->recording->draws : ctx->draws;
    body->draws_param = ctx->recording ? ctx->recording->draws_param : 0;
    set_open_body(ctx, body);
    reference_set(ctx, out, body);
    return leave(ctx);
}

void lg_body_end(lg_context *ctx) {
    Body *body = ctx->body;
    if (!body) return;
    body->ended = ++ctx->clock;
    set_open_body(ctx, body->outer);
    REPLACE(ctx, body->outer, NULL);
    sweep(ctx);
}

static Body *open_body(Context *ctx) {
    if (!ctx->body) fail(ctx, "no scan is open");
    return ctx->body;
}

Node *stand_in_new(Context *ctx, const Node *like) {
    return leaf_like(ctx->graph, OP_STAND_IN, like, (Arg){.value.u = ++ctx->clock});
}

/* Inside a vmap, a carry may come to differ by example even if it does not at first. */
int lg_body_stand_in(lg_context *ctx, lg_handle *out, const lg_handle *operand, bool is_carry) {
    ENTER(ctx);
    open_body(ctx);
    Graph *g = ctx->graph;
    Call call = call_on(ctx);
    Node *x = tensor_node(ctx, tensor_of(ctx, operand)), like = *x;
    Node *batches = is_carry ? ctx->batches : batches_of(x);
    if (!is_carry) like.shape = tuple(g, ndim(x) - 1, x->shape->src + checked_dim(ctx, x, 0) + 1);
    like.shape = shape_of_all(g, batches, like.shape);
    return result(&call, out, untracked(batched(g, stand_in_new(ctx, &like), batches)));
}

/* Tensors from outside */

/* Whether it made a tensor or an entry, which is from that time. */
static bool owns(const Body *body, uint64_t made) {
    while (body && !(body->began < made && made < body->ended)) body = body->earlier;
    return body;
}

/* No tensor can be one example's of a vmap that has ended, so the copy is of all such examples. */
static Tape *through_copy(Context *ctx, Body *body, const Node *like, Tape *history) {
    Node *ended = batches_without(ctx->graph, history->batches, body->batches);
    Tensor *copy = map_get(&body->copies, history);
    if (!copy) {
        Value all = value_stack(ctx, (Value){const_like(ctx->graph, like, 0), history}, ended);
        all.tape = tape_new(ctx, TAPE_OP, &(Node){.op = OP_CAST, SOURCES(all.node)}, all.node, 1, &all.tape);
        copy = tensor_new(ctx, all);
        PUSH(&body->arena, body->captured, copy);
        map_put(&body->arena, &body->copies, history, retain(copy));
    }
    return value_example(ctx, (Value){copy->value, copy->tape}, ended).tape;
}

static Tape *history_in(Context *ctx, Body *body, uint64_t made, const Node *like, Tape *history) {
    if (!history || !body || owns(body, made)) return history;
    return through_copy(ctx, body, like, history_in(ctx, body->outer, made, like, history));
}

/* A leaf that is the same at each step counts as from outside wherever it was made, as it may be a parameter
 * that the function makes on first use. */
static uint64_t counts_as_made(Tensor *tensor, const Tape *history) {
    return tensor->is_leaf && !history->batches ? owner_of(tensor)->value->body : tensor->made;
}

Tape *body_history(Context *ctx, Tensor *tensor, Tape *history, const Tensor *view) {
    Body *body = ctx->body;
    while (body && view && !owns(body, view->made)) body = body->outer;
    return body && history ? history_in(ctx, body, counts_as_made(tensor, history), tensor->hole, history)
                           : history;
}

Value body_operand(Context *ctx, const Tape *entry, Value x) {
    return (Value){x.node, history_in(ctx, ctx->body, entry->made, x.node, x.tape)};
}

void body_refuse_change(Context *ctx, const Tensor *tensor, const char *part) {
    if (ctx->body && !owns(ctx->body, tensor->made))
        fail(ctx,
             "the function of lg.scan cannot write to %sa tensor from outside it: keep what changes in the "
             "carry",
             part);
}

Node *body_skip_draws(Context *ctx, Node *places) {
    for (Body *body = ctx->body; body; body = body->outer) {
        Node one = *places;
        one.shape = tuple(ctx->graph, 0, NULL);
        if (!body->skipped.stand_in) body->skipped.stand_in = retain(stand_in_new(ctx, &one));
        places = add(ctx->graph, places,
                     value_broadcast(ctx, untracked(body->skipped.stand_in), places->shape).node);
    }
    return places;
}

/* What to keep for a backward pass */

static int64_t unexpanded_count(const Node *x) { return numel(x->op == OP_EXPAND ? x->src[0] : x); }

/* A contraction, unless it is larger than its operands, as attention's scores are. */
static bool is_worth_keeping(const Body *body, const Tape *entry) {
    if (entry->kind != TAPE_OP || !entry->result || entry->checkpoint) return false;
    const Node *sum = all_of(entry->result);
    if (entry->recipe->op != OP_REDUCE || sum->op != OP_REDUCE || sum->body < body->began) return false;
    const Node *product = sum->src[0];
    return sum->arg.combine == OP_ADD && product->op == OP_MUL &&
           numel(sum) < unexpanded_count(product->src[0]) + unexpanded_count(product->src[1]);
}

int lg_body_keep(lg_context *ctx, int count, const lg_handle *const *results) {
    ENTER(ctx);
    Body *body = open_body(ctx);
    LIST(Tape *) stack = {0};
    Map met = {0};
    while (body->kept.count) release(ctx, POP(body->kept));
    FOR(i, count) PUSH(&ctx->scratch, stack, tensor_history(ctx, tensor_of(ctx, results[i])));
    while (stack.count) {
        Tape *entry = POP(stack);
        if (!entry || entry->made < body->began || map_get(&met, entry)) continue;
        map_put(&ctx->scratch, &met, entry, entry);
        FOR(i, entry->count) PUSH(&ctx->scratch, stack, entry->inputs[i]);
        if (!is_worth_keeping(body, entry) || map_get(&met, entry->result)) continue;
        map_put(&ctx->scratch, &met, entry->result, entry);
        PUSH(&body->arena, body->kept, tensor_new(ctx, untracked(all_of(entry->result))));
        retain(LAST(body->kept));
    }
    return leave(ctx);
}

int lg_body_tensor(lg_context *ctx, lg_handle *out, bool is_kept, int number) {
    ENTER(ctx);
    Tensors tensors = is_kept ? open_body(ctx)->kept : open_body(ctx)->captured;
    if (number >= 0 && number < tensors.count) handle_set(ctx, out, tensors.at[number]);
    return leave(ctx);
}
