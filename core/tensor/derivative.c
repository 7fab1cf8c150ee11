/* The derivative of each op, as more graph. In a formula `x` and `y` are the operands, `z` is the result and
 * `g` is the result's gradient. Where a function has a kink, the choice is PyTorch's. */
#include "rewrite/formula.h"
#include "tensor/body.h"
#include "tensor/vmap.h"

#define LN_2 "0.6931471805599453"

static const char *formula_for(Op op, int operand) {
    switch (op) {
    case OP_NEG: return "-g";
    case OP_ABS: return "where(x < 0, -g, where(x > 0, g, 0))";
    case OP_RELU: return "where(z <= 0, 0, g)";
    case OP_SIGMOID: return "g * (z * (1 - z))";
    case OP_SQRT: return "g / (2 * z)";
    case OP_EXP: return "g * z";
    case OP_EXP2: return "g * z * " LN_2;
    case OP_EXPM1: return "g * (z + 1)";
    case OP_LOG: return "g / x";
    case OP_LOG2: return "g / (x * " LN_2 ")";
    case OP_LOG1P: return "g / (1 + x)";
    case OP_SIN: return "g * cos(x)";
    case OP_COS: return "-g * sin(x)";
    case OP_TAN: return "g * (1 + z * z)";
    case OP_ASIN: return "g / sqrt(1 - x * x)";
    case OP_ACOS: return "-g / sqrt(1 - x * x)";
    case OP_ATAN: return "g / (1 + x * x)";
    case OP_SINH: return "g * cosh(x)";
    case OP_COSH: return "g * sinh(x)";
    case OP_TANH: return "g * (1 - z * z)";
    case OP_ASINH: return "g / sqrt(x * x + 1)";
    case OP_ACOSH: return "g / sqrt(x * x - 1)";
    case OP_ATANH: return "g / (1 - x * x)";
    case OP_ERF: return "g * (1.128379167095513 * exp(-x * x))";
    case OP_ADD: return "g";
    case OP_SUB: return operand ? "-g" : "g";
    case OP_MUL: return operand ? "g * x" : "g * y";
    case OP_DIV: return operand ? "-g * (z / y)" : "g / y";
    case OP_MOD: /* the quotient comes from the remainder, since x / y may round up to a whole number */
        return operand ? "-g * where(y == 0, x / y, where(abs(y) == inf && z == y && x != y, -1, round((x - "
                         "z) / y)))"
                       : "g";
    case OP_POW:
        return operand ? "g * where(x == 0 && y >= 0, 0, z * log(x))"
                       : "where(y == 0, 0, g * (y * pow(x, y - 1)))";
    case OP_ATAN2:
        return operand ? "r = x * x + y * y; where(r == 0, 0, -g * x / r)"
                       : "r = x * x + y * y; where(r == 0, 0, g * y / r)";
    case OP_MAX:
        return operand ? "where(x == y, g / 2, where(x > y, 0, g))"
                       : "where(x == y, g / 2, where(x < y, 0, g))";
    case OP_MIN:
        return operand ? "where(x == y, g / 2, where(x < y, 0, g))"
                       : "where(x == y, g / 2, where(x > y, 0, g))";
    case OP_WHERE: return operand == 1 ? "where(x, g, 0)" : "where(x, 0, g)";
    default: return "0"; /* the ways of rounding */
    }
}

/* The values that formulas name. */
typedef struct Names {
    Context *ctx;
    void *at[LETTERS];
} Names;

static void *boxed(Context *ctx, Value value) { return arena_copy(&ctx->scratch, &value, sizeof value); }
static void name(Names *names, char letter, Value value) {
    names->at[letter - 'a'] = boxed(names->ctx, value);
}
static Value named(const Names *names, char letter) { return *(Value *)names->at[letter - 'a']; }

static void *apply_to_values(void *ctx, Op op, DType to, void **operands) {
    Value values[3] = {0};
    FOR(i, ops[op].sources) values[i] = *(Value *)operands[i];
    return boxed(ctx, value_apply(ctx, op, to, values));
}

static void *number_like_value(void *user, double number, void *like) {
    Context *ctx = user;
    return boxed(ctx, untracked(const_like(ctx->graph, ((Value *)like)->node, number)));
}

static Value evaluate(Names *names, const char *formula) {
    Algebra values = {apply_to_values, number_like_value, names->ctx};
    return *(Value *)formula_evaluate(formula_parse(names->ctx, formula), &values, names->at);
}

/* Reduces a formula over the dims that `z` lacks. */
static Value reduced(Names *names, Op combine, const char *formula) {
    return value_reduce(names->ctx, combine, evaluate(names, formula), named(names, 'z').node->shape);
}

static void name_expanded(Names *names, char letter, Value value) {
    name(names, letter, value_broadcast(names->ctx, value, named(names, 'x').node->shape));
}

static Value through_reduce(Names *names, Op combine) {
    name_expanded(names, 'h', named(names, 'g'));
    if (combine == OP_ADD) return named(names, 'h');
    if (combine == OP_MUL) {
        /* The product of the others, without dividing by a zero. */
        name_expanded(names, 'p', reduced(names, OP_MUL, "where(x == 0, 1, x)"));
        name_expanded(names, 'n', reduced(names, OP_ADD, "where(x == 0, 1, 0)"));
        return evaluate(names, "h * where(n == where(x == 0, 1, 0), p / where(x == 0, 1, x), 0)");
    }
    name_expanded(names, 'm', named(names, 'z'));
    name(names, 'n', reduced(names, OP_ADD, "where(x == m || x != x, 1, 0)"));
    name_expanded(names, 's', evaluate(names, "g / n"));
    return evaluate(names, "where(x == m || x != x, s, 0)");
}

static Value flipped(Context *ctx, Value x, uint32_t dims) {
    return value_make(ctx, recipe_flip(ctx->graph, x.node, dims), x);
}

static Value through_scan(Context *ctx, const Node *scan, Value g) {
    if (scan->arg.combine != OP_ADD) fail(ctx, "a running %s has no gradient", ops[scan->arg.combine].name);
    uint32_t dim = 1U << scan->arg.id;
    return flipped(ctx, value_combine(ctx, scan, flipped(ctx, g, dim)), dim);
}

/* A movement's adjoint goes back to the source's shape, with the same offsets or strides. */
static Value back_by(Context *ctx, Op adjoint, const Node *op, Value g) {
    Node *recipe = recipe_on(ctx->graph, adjoint, op->src[0]->shape, g.node, NULL, NULL);
    for (int i = 1; i < op->count; i++) recipe->src[i] = op->src[i];
    return adjoint == OP_FOLD ? value_combine(ctx, recipe, g) : value_make(ctx, recipe, g);
}

static Value through_gather(Context *ctx, const Node *gather, Value g) {
    Node *x = gather->src[0], *hole = leaf_like(ctx->graph, OP_HOLE, x, (Arg){0});
    Node *view = node_with_sources(ctx->graph, gather, (Node *[]){hole, gather->src[1]});
    return value_write(ctx, untracked(const_like(ctx->graph, x, 0)), g, view, OP_ADD);
}

static Value through_write(Context *ctx, const Node *write, int operand, Value g) {
    if (operand) return value_view(ctx, g, write->src[2]);
    if (write->arg.combine) return g;
    return value_write(ctx, g, untracked(const_like(ctx->graph, write->src[1], 0)), write->src[2], OP_NONE);
}

static Value value_at(Context *ctx, const Derivation *d, Node *node, Tape *history) {
    return d->tracked ? body_operand(ctx, d->tape, (Value){node, history}) : untracked(node);
}

static Names names_for(Context *ctx, const Derivation *d, Value g) {
    Names names = {.ctx = ctx};
    FOR(i, min64(d->tape->count, 2))
        name(&names, "xy"[i], value_at(ctx, d, d->recipe->src[i], d->tape->inputs[i]));
    name(&names, 'z', value_at(ctx, d, d->result, d->tape));
    name(&names, 'g', g);
    return names;
}

static Value through_op(Context *ctx, const Derivation *d, int operand, Value g) {
    const Node *op = d->recipe;
    switch (op->op) {
    case OP_CAST: return value_cast(ctx, g, op->src[0]->dtype);
    case OP_RESHAPE: return back_by(ctx, OP_RESHAPE, op, g);
    case OP_SHRINK: return back_by(ctx, OP_PAD, op, g);
    case OP_PAD: return back_by(ctx, OP_SHRINK, op, g);
    case OP_WINDOW: return back_by(ctx, OP_FOLD, op, g);
    case OP_FOLD: return back_by(ctx, OP_WINDOW, op, g);
    case OP_FLIP: return flipped(ctx, g, op->arg.id);
    case OP_PERMUTE:
        return value_make(ctx, recipe_permute(ctx->graph, g.node, order_inverse(op->arg.order, ndim(op))), g);
    case OP_EXPAND: return value_reduce(ctx, OP_ADD, g, op->src[0]->shape);
    case OP_GATHER: return through_gather(ctx, op, g);
    case OP_WRITE: return through_write(ctx, op, operand, g);
    case OP_SCAN: return through_scan(ctx, op, g);
    default: break;
    }
    Names names = names_for(ctx, d, g);
    if (op->op == OP_REDUCE) return through_reduce(&names, op->arg.combine);
    return evaluate(&names, d->tape->kind == TAPE_SLOPE ? "g * y" : formula_for(op->op, operand));
}

static void through_concatenate(Context *ctx, const Tape *tape, Value g, Value *gradients) {
    int dim = tape->recipe->arg.id;
    int64_t start = 0;
    FOR(i, tape->count) {
        Node *part = tape->recipe->src[i],
             *offsets = part_offsets(ctx, g.node, part, dim, start, tape->count);
        gradients[i] =
            value_make(ctx, recipe_on(ctx->graph, OP_SHRINK, part->shape, g.node, offsets, NULL), g);
        start += size_of(part, dim)->max;
    }
}

void tape_derive(Context *ctx, const Derivation *d, Value gradient, Value *gradients) {
    const Tape *tape = d->tape;
    switch (tape->kind) {
    case TAPE_CUSTOM:
    case TAPE_RESULT: /* backward.c sees to both */
    case TAPE_LEAF: break;
    case TAPE_SEVERED:
        fail(ctx,
             "the gradient reaches a tensor whose history does not cross lg.jit: call backward where the "
             "history is, or detach the tensor");
    case TAPE_CONCATENATE: through_concatenate(ctx, tape, gradient, gradients); break;
    case TAPE_TRANSFER:
        gradients[0] =
            value_transfer(ctx, gradient, tape->recipe->src[0]->device, tape->recipe->src[0]->split);
        break;
    case TAPE_COLLECTIVE: gradients[0] = through_collective(ctx, tape->recipe, gradient); break;
    case TAPE_EXAMPLE:
    case TAPE_STACK:
    case TAPE_TOTAL: gradients[0] = through_batch(ctx, tape, gradient); break;
    case TAPE_SLOPE: gradients[0] = through_op(ctx, d, 0, gradient); break;
    case TAPE_OP:
        FOR(i, tape->count)
            if (tape->inputs[i]) gradients[i] = through_op(ctx, d, i, gradient);
    }
}
