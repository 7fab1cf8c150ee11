/* What the two halves of the renderer share: render.c writes statements, and expression.c values. A scalar
 * bool is 0 or 1, a vector of them is a mask of 32-bit lanes, and a half is its bits. */
#pragma once

#include "codegen/program.h"

typedef struct Renderer {
    Program *p;
    const Dialect *dialect;
    Arena *arena;
    Text text;
    Map names;
    bool wide_indices; /* some vector of indices does not fit 32 bits */
} Renderer;

#define FORMAT(...) arena_format(r->arena, __VA_ARGS__)

static inline bool is_wide(const Node *n) {
    return n->dtype == INDEX && (n->min < INT32_MIN || n->max > INT32_MAX);
}

/* One of the dialect's templates, filled in. */
const char *render_template(Renderer *r, const char *template, const char *name, int64_t number);
const char *render_type(Renderer *r, DType dtype, bool vector);
const char *render_type_of(Renderer *r, const Node *node);
const char *render_name(Renderer *r, const Node *node);
/* By name. A scalar that meets a vector is repeated in every lane. */
const char *render_operand(Renderer *r, const Node *node, bool vector);
const char *render_element(Renderer *r, const char *vector, int lane);
const char *render_address(Renderer *r, int buffer, DType dtype, Node *index);
/* The start of a call of LOAD or STORE for a whole vector, as far as the address. */
const char *render_access(Renderer *r, const char *macro, int buffer, DType dtype, Node *index);
const char *render_expression(Renderer *r, const Node *n);
