#include "tensor/custom.h"

#include "tensor/body.h"
#include "tensor/checkpoint.h"
#include "tensor/vmap.h"

static Value result_of(Context *ctx, Tape *entry, int number, Node *node) {
    return taped(ctx, TAPE_RESULT, &(Node){.arg.id = number}, node, 1, &entry);
}

static void destroy_loan(Context *ctx, Object *object) { (void)ctx, (void)object; }

int lg_with_backward(lg_context *ctx, lg_handle *const *outs, lg_reference *loan, double number, int count,
                     const lg_handle *const *tensors, int arguments) {
    ENTER(ctx);
    if (arguments < 1 || count <= arguments) fail(ctx, "a backward needs arguments and results");
    Call call = call_on(ctx);
    Node **nodes = NEW(&ctx->scratch, Node *, count);
    Tape **inputs = NEW(&ctx->scratch, Tape *, count);
    FOR(i, count) {
        Value x = operand(&call, tensors[i]);
        nodes[i] = x.node;
        inputs[i] = x.tape;
    }
    Node recipe = {.src = nodes, .count = count, .arg.value.f = number};
    Tape *entry = tape_new(ctx, TAPE_CUSTOM, &recipe, nodes[arguments], arguments, inputs);
    checkpoint_note_entry(ctx, entry);
    entry->recipe->payload = retain(object_new(ctx, sizeof(Object), destroy_loan));
    Values results = {0};
    FOR(i, count - arguments) PUSH(&ctx->scratch, results, result_of(ctx, entry, i, nodes[arguments + i]));
    results_set(call, outs, results);
    reference_set(ctx, loan, entry->recipe->payload);
    return leave(ctx);
}

static void destroy_question(Context *ctx, Object *object) {
    Question *q = (Question *)object;
    EACH(kept, q->kept) release(ctx, *kept);
    release(ctx, q->batches);
    arena_free(&q->arena);
}

static void keep(Question *q, void *object) {
    PUSH(&q->arena, q->kept, object);
    retain(object);
}

/* Each argument gets an entry of its own, so that the backward can take a gradient for one alone, even if it
 * was passed twice or made from another. */
static Values given_to_backward(Question *q, const Derivation *d, const Value *gradients) {
    Context *ctx = q->arena.ctx;
    Tape *entry = d->tape;
    Values given = {0};
    FOR(i, custom_results(entry)) PUSH(&q->arena, given, gradients[i]);
    FOR(i, custom_results(entry))
        PUSH(&q->arena, given,
             body_operand(ctx, entry, result_of(ctx, entry, i, d->recipe->src[entry->count + i])));
    FOR(i, entry->count) {
        Value x = body_operand(ctx, entry, (Value){d->recipe->src[i], entry->inputs[i]});
        PUSH(&q->arena, given, value_apply(ctx, OP_CAST, x.node->dtype, &x));
    }
    return given;
}

void question_ask(Context *ctx, lg_reference *pause, Object *pass, const Derivation *d,
                  const Value *gradients, int held) {
    if (!pause) fail(ctx, "the gradient reaches a function whose backward is in Lua");
    Question *q = object_new(ctx, sizeof *q, destroy_question);
    q->arena.ctx = ctx;
    q->pass = pass;
    q->entry = d->tape;
    q->given = given_to_backward(q, d, gradients);
    q->batches = retain(batches_union(ctx->graph, ctx->batches, q->entry->batches));
    q->answers = NEW(&q->arena, Value, q->entry->count);
    for (int i = held; i < ctx->held.count; i++)
        if (ctx->held.at[i] != &q->object) keep(q, ctx->held.at[i]);
    reference_set(ctx, pause, q);
}

int leave_paused(Context *ctx) {
    leave(ctx);
    return LG_PAUSED;
}

Question *question_take(Context *ctx, lg_reference *pause) {
    if (!pause || !pause->object) return NULL;
    Question *q = hold(ctx, pause->object);
    lg_drop_reference(pause);
    return q;
}

double lg_question_number(const lg_reference *pause) {
    return ((const Question *)pause->object)->entry->recipe->arg.value.f;
}

bool lg_question_swap_vmaps(lg_context *ctx, const lg_reference *pause) {
    Question *q = (Question *)pause->object;
    Node *before = retain(ctx->batches);
    set_open_batches(ctx, q->batches);
    release(ctx, q->batches);
    q->batches = before;
    return before != ctx->batches;
}

int lg_question_read(lg_context *ctx, lg_handle *const *outs, const lg_reference *pause) {
    ENTER(ctx);
    results_set(call_on(ctx), outs, ((const Question *)pause->object)->given);
    return leave(ctx);
}

int lg_question_answer(lg_context *ctx, const lg_reference *pause, int argument, const lg_handle *gradient) {
    ENTER(ctx);
    Question *q = (Question *)pause->object;
    Call call = call_on(ctx);
    Value answer = operand(&call, gradient);
    const Node *x = argument >= 0 && argument < q->entry->count ? q->entry->recipe->src[argument] : NULL;
    if (!x || x->shape != answer.node->shape || x->dtype != answer.node->dtype ||
        x->device != answer.node->device)
        fail(ctx, "the gradient does not fit");
    keep(q, answer.node);
    keep(q, answer.tape);
    q->answers[argument] = answer;
    return leave(ctx);
}
