/* What a handle points to. A tensor either owns a value, or is a view of its parent.
 *
 * Nodes never change their value, so a write only points the owner at a new node, and expressions that were
 * written earlier keep the old one. A view has no value of its own: it is worked out from the owner's on each
 * use. */
#pragma once

#include "runtime/buffer.h"
#include "tensor/api.h"
#include "tensor/tape.h"

typedef struct lg_tensor Tensor;
typedef LIST(Tensor *) Tensors;

struct lg_tensor {
    Object object;
    Node *hole; /* has its dtype, shape and device */
    uint64_t made;
    bool freed;

    /* An owner */
    Node *value;
    uint64_t unread_since; /* when the oldest work that `value` still waits for was asked for */
    uint64_t written;      /* when `value` was last written */
    Node *shared;          /* the host's memory, if it borrows that: `value` too, except during a write */

    /* A view */
    Tensor *parent;
    Node *movement;  /* a recipe on the parent's hole, or NULL for the whole of it */
    Node *unpacking; /* or else, for a packed tensor, a whole graph on that hole */
    bool detached;

    Tape *tape; /* a leaf's entry, a history of its own, or the last that was worked out for a view */
    bool is_leaf, was_leaf;
    Tensor *grad;
    bool has_wide_grad; /* it is a half, whose new grads are float32 */
    int detached_views; /* among its references */

    /* recording.c's */
    int binding;       /* in the recording being made, plus one */
    bool pinned;       /* the next recording binds it by identity even where it is an argument or a grad */
    bool was_captured; /* it, or a view of it */
    uint64_t mark;
};

/* tensor.c */

/* Fails if it has been freed. */
Tensor *tensor_of(Context *ctx, const lg_handle *handle);
Tensor *tensor_new(Context *ctx, Value value);
/* Likewise, where `hole` is known to be the value's. */
Tensor *tensor_with_hole(Context *ctx, Node *hole, Value value);
Tensor *tensor_view(Context *ctx, Tensor *parent, const Node *movement);
/* Releases a handle's or a view's reference. */
void tensor_release(Context *ctx, Tensor *tensor);
Tensor *owner_of(Tensor *tensor);
/* It, or a tensor that it is a view of. */
static inline bool is_freed(const Tensor *tensor) {
    while (tensor && !tensor->freed) tensor = tensor->parent;
    return tensor;
}
/* Whether its history is its own, and not worked out from its parent's. */
static inline bool starts_history(const Tensor *tensor) {
    return !tensor->parent || tensor->is_leaf || tensor->detached;
}
/* NULL if it has none, or that has been freed. */
Tensor *usable_grad(const Tensor *tensor);
static inline bool tensor_requires_grad(const Tensor *tensor) {
    while (!starts_history(tensor)) tensor = tensor->parent;
    return tensor->is_leaf || (tensor->tape && tensor->tape->kind != TAPE_LEAF);
}
static inline bool has_history(const Tensor *tensor) {
    return !tensor->is_leaf && tensor_requires_grad(tensor);
}
void tensor_set_leaf(Context *ctx, Tensor *tensor, bool is_leaf);

/* For a tensor from inside a recording that is over. */
_Noreturn void fail_escaped(Context *ctx);
/* Likewise, from inside lg.scan. */
_Noreturn void fail_escaped_step(Context *ctx);
/* The present value, without a history. It starts no work. */
Node *tensor_node(Context *ctx, Tensor *tensor);
/* A write leaves it as it is, and a grad is split as its leaf is. */
Split tensor_split(Context *ctx, Tensor *tensor);
Tape *tensor_history(Context *ctx, Tensor *tensor);
/* Runs the work that the tensor's owner waits for, if that has waited too long. */
void tensor_flush(Context *ctx, Tensor *tensor);

/* Counts new data from outside as a wait, since unread work keeps alive all that it is given. */
void note_arrival(Context *ctx, const Node *data);

/* A write that is ready, and whose commit cannot fail. */
typedef struct Write {
    Tensor *owner; /* gets the node */
    Node *node;
    uint64_t unread_since;
    Tensor *tracked; /* gets the history; either tensor may be NULL */
    Tape *history;
} Write;

Write write_prepare(Context *ctx, Tensor *target, Value value, uint64_t unread_since);
void write_commit(Context *ctx, Write write);

/* The operands of one call from Lua, which hand on to its result how long they have waited. */
typedef struct Call {
    Context *ctx;
    uint64_t unread_since;
} Call;

static inline Call call_on(Context *ctx) { return (Call){ctx, UINT64_MAX}; }
/* A tensor's value, with its history unless `no_grad` is set. */
Value operand(Call *call, const lg_handle *handle);
/* Likewise, for one that may be far too large to store, such as the products that a contraction sums. */
Value unflushed_operand(Call *call, const lg_handle *handle);
/* Fills `out` with a new tensor, and ends the call. */
int result(Call *call, lg_handle *out, Value value);
/* Fills all of `outs` or none, but for those whose values have no node. The call goes on. */
void results_set(Call call, lg_handle *const *outs, Values values);
void handle_set(Context *ctx, lg_handle *out, Tensor *tensor);

/* context.c */

/* NULL when memory has run out. A NULL allocator is the C library's. */
Context *context_open(Allocator *allocator, void *user);
/* Fills `out` with a reference to a counted object. */
void reference_set(Context *ctx, lg_reference *out, void *object);
void context_retain(Context *ctx);
void context_release(Context *ctx);
DType checked_dtype(Context *ctx, int code);
Node *checked_shape(Context *ctx, int ndim, const int64_t *sizes);
int checked_dim(Context *ctx, const Node *tensor, int dim);

/* devices.c */

int checked_device(Context *ctx, int code);

/* shared.c */

/* `node`, or a copy of it if it is the host's memory or a file's, which no other tensor may have as its
 * value. */
Node *unshared(Context *ctx, Node *node);
/* Whether the write is to the host's memory, so that its commit leaves the value to write_through. */
bool goes_through(const Context *ctx, Write write);
/* Follows the commit of a write. If it fails, the tensor and the memory both keep the old elements. */
void write_through(Context *ctx, Write write);

/* packed.c */

/* A packed tensor's value, where its parent's is `parent`. */
Node *unpacked(Context *ctx, const Tensor *packed, Node *parent);

/* create.c */

/* A recipe for a valid hole. */
Node described(Context *ctx, int device, int dtype, int ndim, const int64_t *shape);
/* A node like `like`, whose elements are in `buffer` on its device, or on the first of its group. */
Node *arrival(Context *ctx, const Node *like, Buffer *buffer);

/* read.c */

/* Computes the elements, for a read. */
const Buffer *tensor_row_major(Context *ctx, Tensor *tensor);
/* Likewise, and copies them out. */
void tensor_read(Context *ctx, Tensor *tensor, void *data);

/* Fails with the message unless the buffer `worst`, from a check that lg_require built, says that all was
 * well. */
void require_ok(Context *ctx, const Buffer *worst, const char *message);

/* recording.c. The first three may also be called outside a recording. */

/* Comes before any look at a tensor, which may be from outside the recording. */
void recording_notice(Context *ctx, Tensor *tensor, bool needs_value);
/* Comes before any look at its grad, or with `replacing` before the grad is set. */
void recording_notice_grad(Context *ctx, Tensor *tensor, bool replacing);
/* Whether a tensor is bound to the recording being made, or was made in it. */
bool recording_owns(const Context *ctx, const Tensor *tensor);
void recording_require(Context *ctx, Node *worst, const char *message);
