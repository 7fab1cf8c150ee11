/* Everything that Lua calls. Private: the FFI declarations are generated from this header and base/state.h.
 *
 * Dims and positions count from 0. A function that takes a context and returns an int returns a status.
 * Operations are lazy, and each writes a new tensor into `out`, an empty handle. Lua checks what users pass
 * and words the errors; the checks here only keep a slip in Lua from becoming a crash or a wrong answer. */
#pragma once

#include "base/state.h"

#include <stddef.h>

enum { LG_MAX_DIMS = 16 };

/* Lua drops each of these two once it has collected it. Either keeps its context alive. */
typedef struct lg_handle {
    struct lg_tensor *tensor;
    lg_context *context;
} lg_handle;

/* To anything else that the core counts, such as a recording or a mapped file. */
typedef struct lg_reference {
    struct Object *object;
    lg_context *context;
} lg_reference;

typedef struct lg_span {
    const uint8_t *data;
    double size;
} lg_span;

typedef struct lg_element {
    double value;
    bool is_bool;
} lg_element;

/* What lg_step_aside keeps for a while. */
typedef struct lg_aside {
    void *recording, *checkpoint;
    uint64_t last_read;
} lg_aside;

/* Elements in the host's memory. Strides count elements, and may be negative. */
typedef struct lg_strided {
    void *data;
    int dtype, ndim;
    double shape[LG_MAX_DIMS], strides[LG_MAX_DIMS];
} lg_strided;

typedef struct lg_info {
    int dtype, device, ndim;
    bool requires_grad; /* it is a leaf, or has a history */
    bool is_leaf;
    bool was_leaf; /* `requires_grad` has been set on it at some time */
    bool has_wide_grad;
    bool is_of_step; /* it differs from one step of an open scan to the next */
    double id;       /* the same for all handles of one tensor, and never reused */
    double written;  /* grows with each write to it, or to a tensor that it shares its elements with */
    double shape[LG_MAX_DIMS];
} lg_info;

/* A recording as C source, which defines
 *
 *   static int run(void *workspace, void *weights, void *const *tensors)
 *
 * for the arguments and then the results. It returns 0, or the number from 1 of a check that failed. */
typedef struct lg_exported {
    const char *code;
    const uint8_t *weights;
    double weight_bytes, workspace_bytes;
    int checks;
    const char **messages; /* of the checks, as lg_require took them */
} lg_exported;

/* The context */

LG_API lg_context *lg_open(void); /* NULL when memory has run out */
LG_API void lg_close(lg_context *ctx);
LG_API lg_state *lg_state_of(lg_context *ctx);
LG_API const char *lg_message(lg_context *ctx);
LG_API void lg_log(lg_context *ctx, const char *message);
LG_API int lg_configure(lg_context *ctx, const lg_settings *settings);
LG_API int lg_default_threads(void);
/* A clock that never goes back. */
LG_API double lg_seconds(void);
/* Frees what dropped handles held. A call that returns a status does so too, as it ends. */
LG_API void lg_sweep(lg_context *ctx);
LG_API int lg_synchronize(lg_context *ctx);
/* While set, the next work that can stop without harm fails with "interrupted!", and clears it. Safe to call
 * from a signal handler. Returns whether it was set. */
LG_API bool lg_interrupt(lg_context *ctx, bool set);

/* Codes for names, or -1. Dtypes and devices have their public names; graph/ops.h lists the ops. */
LG_API int lg_op_code(const char *name);
LG_API int lg_dtype_code(const char *name);
LG_API int lg_device_code(const char *name);

/* Devices. The first of each back end has a code from 0 up, with no gaps. */

typedef struct lg_device_info {
    bool exists;
    char about[1024]; /* or else why there is no such device */
} lg_device_info;

/* Fills LG_DEVICE_NAME_BYTES, unless there is no such code. */
LG_API bool lg_device_name(int device, char *name);
LG_API int lg_device_describe(lg_context *ctx, int device, lg_device_info *info);
LG_API int lg_device_has_float64(lg_context *ctx, int device, bool *has_float64);
LG_API int lg_device_usage(lg_context *ctx, int device, lg_usage *usage);

/* Handles */

LG_API void lg_drop(lg_handle *handle);
/* Drops them, and frees what they held. */
LG_API void lg_drop_all(lg_context *ctx, int count, lg_handle *handles);
LG_API void lg_drop_reference(lg_reference *reference);
/* Releases the tensor's value now. Using it, or a view of it, is an error from then on. */
LG_API int lg_free(lg_context *ctx, const lg_handle *t);
LG_API int lg_describe(lg_context *ctx, const lg_handle *t, lg_info *info);

/* Making tensors */

/* Copies row-major elements. A bool is one byte, 0 or 1. */
LG_API int lg_from_host(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim,
                        const int64_t *shape, const void *data);
/* Gives the address of the elements instead, to be filled before the tensor is used. */
LG_API int lg_blank(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape,
                    void **data);
/* Shares them instead, until lg_loan_ended says that nothing reads them any more. */
LG_API int lg_borrow(lg_context *ctx, lg_handle *out, lg_reference *loan, int device, int dtype, int ndim,
                     const int64_t *shape, void *data);
LG_API bool lg_loan_ended(const lg_reference *loan);
/* A tensor that holds one value throughout, converted as a cast from float64 would. Outside a recording the
 * value is a kernel parameter, unless `literal` compiles it in (for exponents and other true constants). */
LG_API int lg_full(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape,
                   double value, bool literal);
/* 0, 1, ..., count - 1. */
LG_API int lg_iota(lg_context *ctx, lg_handle *out, int device, int dtype, int64_t count);
/* Bools that are true up to the diagonal that ends in the last element. A term that they zero may be left out
 * of a sum, whatever it is multiplied by. */
LG_API int lg_causal_mask(lg_context *ctx, lg_handle *out, int device, int64_t rows, int64_t columns);
/* Uniform uint64 values. The stream advances at this call, and at each replay of it. */
LG_API int lg_random_bits(lg_context *ctx, lg_handle *out, int device, int ndim, const int64_t *shape);
LG_API int lg_seed(lg_context *ctx, uint64_t seed); /* an error in a recording */
/* Gets the seed and how many numbers have been drawn since, or with `move` sets both. */
LG_API int lg_stream(lg_context *ctx, uint64_t *place, bool move);

/* Computing. Operands broadcast, and must already share a dtype and a device. */

/* Floats: sqrt exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf
 * sigmoid floor ceil round trunc. Numbers: neg abs relu. Integers and bools: not. */
LG_API int lg_unary(lg_context *ctx, lg_handle *out, int op, const lg_handle *a);
/* Floats: div pow atan2. Numbers: add sub mul idiv mod (both round down; an integer divided by 0 gives 0).
 * Integers: shl shr. Integers and bools: and or xor. All: max min (NaN wins), and lt le eq ne, giving bools.
 */
LG_API int lg_binary(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, const lg_handle *b);
LG_API int lg_where(lg_context *ctx, lg_handle *out, const lg_handle *mask, const lg_handle *a,
                    const lg_handle *b);
/* A cast to the tensor's own dtype is a clone, and costs nothing. */
LG_API int lg_cast(lg_context *ctx, lg_handle *out, const lg_handle *a, int dtype);
LG_API int lg_bitcast(lg_context *ctx, lg_handle *out, const lg_handle *a, int dtype); /* equal widths */
/* On a group it is split along `dim`, or whole on each device if that is -1. */
LG_API int lg_to_device(lg_context *ctx, lg_handle *out, const lg_handle *a, int device, int dim);
LG_API int lg_split_dim(lg_context *ctx, const lg_handle *a, int *dim);
/* Combines by add, mul, max or min along the dims whose bits are set in `dims`, which stay with size 1. The
 * dtype stays too. Ties of max and min share the gradient. A sum of a product of two broadcast operands is a
 * contraction, which is how matmul and convolution are written. */
LG_API int lg_reduce(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, uint32_t dims);
/* Running results along `dim`. Only add has a gradient. */
LG_API int lg_scan(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, int dim);
/* The int32 positions that sort `dim`: stable in both directions, with NaN as the largest value. Those
 * after the first `wanted` are 0. */
LG_API int lg_argsort(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, bool descending,
                      int64_t wanted);
/* Surrounds each dim with zeros, up to `shape`. */
LG_API int lg_pad(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *before,
                  const int64_t *shape);
LG_API int lg_concatenate(lg_context *ctx, lg_handle *out, int count, const lg_handle *const *parts, int dim);
/* out[i][j] = a[index[i][j]][j] for dim 0, and so on. `index` holds integers, and has a's sizes but for
 * `dim`. Positions are clamped: refuse bad ones with lg_require. */
LG_API int lg_gather(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, const lg_handle *index);
/* A copy of `a` with `values`, which has index's shape, put or added where lg_gather would read. Of equal
 * positions that are put, the last wins. */
LG_API int lg_scatter(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, const lg_handle *index,
                      const lg_handle *values, bool add);
/* The adjoint of lg_window: sums the windows back into `count` dims of the given sizes. */
LG_API int lg_fold(lg_context *ctx, lg_handle *out, const lg_handle *a, int count, const int64_t *sizes,
                   const int64_t *strides, const int64_t *dilations);
/* Fails unless all of the bool tensor `ok` is true, with `message`, in which the first "%s" stands for an
 * element of `values` (of ok's shape) where it is not. In a recording, each replay checks before it writes.
 */
LG_API int lg_require(lg_context *ctx, const lg_handle *ok, const lg_handle *values, const char *message);

/* Views, which share their base. Lists have an entry for each dim of `a` unless they come with a count. */

LG_API int lg_reshape(lg_context *ctx, lg_handle *out, const lg_handle *a, int ndim, const int64_t *shape);
LG_API int lg_permute(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *order);
LG_API int lg_expand(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *shape);
LG_API int lg_shrink(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *offsets,
                     const int64_t *sizes);
LG_API int lg_flip(lg_context *ctx, lg_handle *out, const lg_handle *a, uint32_t dims);
/* Slides a window over the last `count` dims: {..., h, w} becomes {..., out_h, out_w, taps_h, taps_w}.
 * One tap makes it a strided slice. It can be written to only where windows do not overlap. `windows` has
 * out_h and out_w, or is NULL if those do not change. */
LG_API int lg_window(lg_context *ctx, lg_handle *out, const lg_handle *a, int count, const int64_t *taps,
                     const int64_t *strides, const int64_t *dilations, const int64_t *windows);
/* lg_gather as a view. The positions along `dim` have to be distinct. */
LG_API int lg_gather_view(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim,
                          const lg_handle *index);
LG_API int lg_detach(lg_context *ctx, lg_handle *out, const lg_handle *a);
/* Keeps the formula by which `values` was just made from `packed` and constants. Outside a recording only. */
LG_API int lg_unpacking(lg_context *ctx, lg_reference *out, const lg_handle *packed, const lg_handle *values);
/* A view through that formula, of any tensor of the same dtype, shape and device. It cannot be written to. */
LG_API int lg_packed(lg_context *ctx, lg_handle *out, const lg_handle *packed, const lg_reference *unpacking);
/* Writes `value`, which has the target's dtype and broadcasts to its shape. */
LG_API int lg_assign(lg_context *ctx, const lg_handle *target, const lg_handle *value);
LG_API int lg_is_read_only(lg_context *ctx, const lg_handle *t, bool *answer);

/* Running */

LG_API int lg_realize(lg_context *ctx, int count,
                      const lg_handle *const *tensors); /* ignored in a recording */
/* Copies out the row-major elements, which must take `bytes` exactly. An error in a recording. */
LG_API int lg_read(lg_context *ctx, const lg_handle *t, void *data, size_t bytes);

/* Reads a tensor's only element. LG_MISMATCH if it has any other number of them. */
LG_API int lg_item(lg_context *ctx, const lg_handle *t, lg_element *element);

/* DLPack. Each `managed` is a DLManagedTensor. */

/* A copy of the tensor, whose deleter may be called at any time and on any thread. */
LG_API int lg_to_dlpack(lg_context *ctx, const lg_handle *t, void **managed);
LG_API int lg_dlpack_describe(lg_context *ctx, const void *managed, lg_strided *out);
LG_API void lg_dlpack_delete(void *managed);

/* Gradients */

LG_API int lg_set_requires_grad(lg_context *ctx, const lg_handle *t, bool requires_grad);
LG_API int lg_get_grad(lg_context *ctx, lg_handle *out, const lg_handle *t);        /* `out` may stay empty */
LG_API int lg_set_grad(lg_context *ctx, const lg_handle *t, const lg_handle *grad); /* `grad` may be NULL */
/* From now on, the new grads of a half float are float32. */
LG_API int lg_widen_grad(lg_context *ctx, const lg_handle *t);
/* Adds into the grad of each leaf that `y` reaches. `seed` is y's own gradient; NULL stands for ones. Unless
 * NULL, `scale` is one element by which each leaf's share is divided, and what has overflowed becomes NaN. */
LG_API int lg_backward(lg_context *ctx, const lg_handle *y, const lg_handle *seed, const lg_handle *scale,
                       lg_reference *pause);
/* Whether lg_backward would reach each of the leaves. */
LG_API int lg_reaches(lg_context *ctx, const lg_handle *y, int count, const lg_handle *const *leaves,
                      bool *answers);
/* The reductions in y's history that no other comes after: how many, and how many elements they take in. */
LG_API int lg_last_reductions(lg_context *ctx, const lg_handle *y, int *count, double *elements);
/* Gradients with a history of their own. The handle for an input that `y` does not reach stays empty. */
LG_API int lg_grad(lg_context *ctx, lg_handle *const *outs, const lg_handle *y, const lg_handle *seed,
                   int count, const lg_handle *const *inputs, lg_reference *pause);
/* The value of `value` with the history of `stand_in`, which has its shape and is itself never computed. */
LG_API int lg_with_history(lg_context *ctx, lg_handle *out, const lg_handle *value,
                           const lg_handle *stand_in);
/* The value of `value` as an element-wise function of `x` whose derivative is `slope`; all of one shape. */
LG_API int lg_with_slope(lg_context *ctx, lg_handle *out, const lg_handle *value, const lg_handle *x,
                         const lg_handle *slope);

/* Backwards that are written in Lua. On reaching one, lg_backward and lg_grad put a question in `pause`, an
 * empty reference, and return LG_PAUSED. Called again as before, they go on from there. */

/* Of `tensors`, so many are arguments, and the rest are results. `outs` get the values of those, with a
 * history that leads to the arguments through backward `number`. That is needed until lg_loan_ended. */
LG_API int lg_with_backward(lg_context *ctx, lg_handle *const *outs, lg_reference *loan, double number,
                            int count, const lg_handle *const *tensors, int arguments);
LG_API double lg_question_number(const lg_reference *pause);
/* Opens again the vmaps that the function was called in, and the second time closes them. Whether there are
 * any. */
LG_API bool lg_question_swap_vmaps(lg_context *ctx, const lg_reference *pause);
/* Each result's gradient, or else an empty handle, then the results, then the arguments. */
LG_API int lg_question_read(lg_context *ctx, lg_handle *const *outs, const lg_reference *pause);
LG_API int lg_question_answer(lg_context *ctx, const lg_reference *pause, int argument,
                              const lg_handle *gradient);

/* Users' own kernels, as graph/own.h describes them */

/* A node, whose sources are earlier ones of its list; or else `text`. */
typedef struct lg_node {
    const char *op, *dtype, *combine;
    int id, count;
    bool ordered;
    const int *sources;
    double value;
    int64_t min, max;
    const char *text;
} lg_node;

/* The last node is the kernel. `tensors` has one like each output, and then the inputs. An output starts as
 * zeros unless the kernel is known to cover it. The results have no history. */
LG_API int lg_call_kernel(lg_context *ctx, lg_handle *const *outs, int node_count, const lg_node *nodes,
                          int outputs, const bool *is_covered, const lg_handle *const *tensors);

/* Ranks */

/* Fills the state's ranks, from the launcher's MPI or else from `library`, which may be NULL. */
LG_API int lg_join(lg_context *ctx, const char *library);
/* runtime/ranks.h lists the purposes. One that gathers adds a first dim. It runs at once, unless recorded. */
LG_API int lg_collective(lg_context *ctx, lg_handle *out, const lg_handle *a, const char *purpose, int root);
LG_API void lg_discard_output(void);

/* Checkpoints, which nest. What is computed between begin and end is computed again for its gradients. */

LG_API int lg_checkpoint_begin(lg_context *ctx);
/* Names the results, just before the end. */
LG_API int lg_checkpoint_keep(lg_context *ctx, int count, const lg_handle *const *results);
LG_API void lg_checkpoint_end(lg_context *ctx);

/* Vmaps, which nest. Between begin and end, a tensor may stand for each example of a batch. */

/* There are as many examples as `examples` has rows. */
LG_API int lg_vmap_begin(lg_context *ctx, const lg_handle *examples);
/* Each example's own row. */
LG_API int lg_vmap_example(lg_context *ctx, lg_handle *out, const lg_handle *examples);
/* The reverse. */
LG_API int lg_vmap_stack(lg_context *ctx, lg_handle *out, const lg_handle *example);
LG_API void lg_vmap_end(lg_context *ctx);

/* Scans. Between begin and end, which nest, one step is built from stand-ins. See tensor/body.h. */

typedef struct lg_recurrence {
    int carries, xs, ys, terms;
    bool is_reversed;
    const lg_handle *const *stand_ins, *const *operands; /* the carries, and then the xs */
    const lg_handle *const *results;                     /* the next carries, the ys, and the terms */
} lg_recurrence;

/* Unless NULL, `earlier` is a body whose tensors this one may use. */
LG_API int lg_body_begin(lg_context *ctx, lg_reference *out, const lg_reference *earlier);
/* For a carry that starts as `operand`, or else for one of its rows. */
LG_API int lg_body_stand_in(lg_context *ctx, lg_handle *out, const lg_handle *operand, bool is_carry);
/* Finds the values behind `results` that are worth keeping for their gradients. */
LG_API int lg_body_keep(lg_context *ctx, int count, const lg_handle *const *results);
/* One of those, or of the copies through which histories from outside come in. Empty past the last. */
LG_API int lg_body_tensor(lg_context *ctx, lg_handle *out, bool is_kept, int number);
/* Does the step for each row of the xs, just before the end. `outs` get the last carries, the stacked ys and
 * the totals of the terms, without histories. Any tensor of an earlier body may stand in for a row. */
LG_API int lg_recur(lg_context *ctx, lg_handle *const *outs, const lg_recurrence *how);
LG_API void lg_body_end(lg_context *ctx);

/* Recording. Nothing runs between begin and end, and every write is undone at the end: replay to get the
 * results. Recordings do not nest. Tensors made before the recording are bound by identity, and their grads
 * through them. One made inside is of no use afterwards if it depends on any of those or on an argument. */

LG_API int lg_record_begin(lg_context *ctx);
/* Declares the next tensor argument. Pass the function `out` in its place. */
LG_API int lg_record_argument(lg_context *ctx, lg_handle *out, const lg_handle *argument);
/* Sizes that change. Each of these two declares the next, which stands as -1, -2 and so on in lg_info, and
 * for a size or an offset in whatever has no elements from the host. A replay gives this one among its
 * `numbers`. */
LG_API int lg_record_size(lg_context *ctx, int64_t least, int64_t most);
LG_API int lg_record_product(lg_context *ctx, int64_t a, int64_t b);
/* A 0-d tensor, whose value is likewise the next of a replay's `numbers`. */
LG_API int lg_record_element(lg_context *ctx, lg_handle *out, int device, int dtype);
/* Schedules and compiles, or with `defer` leaves that to the first job or replay. The recording is over
 * whatever the status. */
LG_API int lg_record_end(lg_context *ctx, lg_reference *out, int count, const lg_handle *const *results,
                         bool defer);
LG_API void lg_record_cancel(lg_context *ctx);
/* Cancels for a function that failed. LG_ALIASED: it saw one tensor as two, which another try would not. */
LG_API int lg_record_abandon(lg_context *ctx);
/* Given zeros, sets aside any recording or checkpoint; given the same struct again, goes back to it. The work
 * in between must use only tensors of its own, and its reads make no other lazy work run sooner. */
LG_API void lg_step_aside(lg_context *ctx, lg_aside *aside);
/* Compiles a deferred recording now, unless a job has. */
LG_API int lg_replay_compile(lg_context *ctx, const lg_reference *recording);
/* Whether the arguments' shapes, dtypes, devices and aliasing, `no_grad`, and `requires_grad` and the
 * presence of a grad wherever the recording looked at them, are as they were. */
LG_API bool lg_replay_fits(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments);
/* Returns LG_MISMATCH where lg_replay_fits would say no. `results` are empty handles. The caller answers
 * for `numbers` that keep each view inside its tensor, and each reshape to as many elements. */
LG_API int lg_replay(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments,
                     lg_handle *const *results, const double *numbers);
/* The recording with each tensor `to` where it captured `from`, among which must be all that it reads or
 * writes. LG_MISMATCH unless they are alike, down to how they are views and which share a base. */
LG_API int lg_rebind(lg_context *ctx, lg_reference *out, const lg_reference *recording, int count,
                     const lg_handle *const *from, const lg_handle *const *to);
/* Translates a deferred recording that has results and no other effect. `out` keeps `exported` valid. */
LG_API int lg_export(lg_context *ctx, lg_reference *out, lg_exported *exported, const lg_reference *recording,
                     const lg_handle *const *arguments);

/* Saved recordings, whose texts docs/recording-format.md defines. What a saver gives lives as long as it. */

typedef struct lg_saved_plan {
    const char *text;
    const char **ports; /* a few words on each tensor argument, and then on each result */
    int stored;         /* how many tensors the saver has by now */
} lg_saved_plan;

/* Compiled code, and the list of its kernels. */
typedef struct lg_build {
    int device;
    const char *target, *kernels, *code;
    size_t kernels_size, code_size;
} lg_build;

/* A plan, and the counts that it has to agree with. */
typedef struct lg_plan_text {
    const char *text;
    size_t size;
    int device, arguments, results, numbers, stored_count;
    const lg_handle *const *stored;
    int reached; /* once it is loaded: it has no use for the stored tensors after so many */
} lg_plan_text;

typedef struct lg_view {
    const char *kind;            /* "reshape", "permute" or "shrink", or NULL for any other */
    double numbers[LG_MAX_DIMS]; /* the order of the dims, or the offsets */
} lg_view;

LG_API int lg_saver_new(lg_context *ctx, lg_reference *out);
/* LG_MISMATCH if a tensor that the recording reaches has been freed or frozen since. */
LG_API int lg_saver_add(lg_context *ctx, const lg_reference *saver, const lg_reference *recording,
                        lg_saved_plan *plan);
/* One of the tensors that the plans have as stored, and whether any depends on its grad. */
LG_API int lg_saver_tensor(lg_context *ctx, lg_handle *out, const lg_reference *saver, int number,
                           bool *with_grad);
/* Compiles the kernels of all the plans, for a level of processor or with NULL for this machine. */
LG_API int lg_saver_build(lg_context *ctx, const lg_reference *saver, const char *target, lg_build *build);
/* What `t` is a view of, and how. `out` stays empty if it is none. */
LG_API int lg_view_of(lg_context *ctx, lg_handle *out, const lg_handle *t, lg_view *view);
/* Takes the bytes into the two words of `sum`. */
LG_API void lg_checksum(const char *bytes, size_t size, uint64_t *sum);
/* Loads the code, which is to run it. LG_MISMATCH, with the reason, if the device is not its target. */
LG_API int lg_load_build(lg_context *ctx, lg_reference *out, const lg_build *build);
LG_API int lg_load_plan(lg_context *ctx, lg_reference *out, lg_plan_text *text, const lg_reference *kernels);

/* Files. A span is valid for as long as the reference that came with it. */

enum { LG_NO_FILE, LG_FILE, LG_FOLDER, LG_STREAM };
LG_API int lg_file_kind(const char *path);
/* Makes a folder and any missing parents, which are for this user alone unless `shared`. */
LG_API int lg_make_folder(lg_context *ctx, const char *path, bool shared);
/* The names in order, each ended by a zero. */
LG_API int lg_list_folder(lg_context *ctx, lg_reference *out, lg_span *span, const char *path);
/* `file` is a FILE that was opened at `path`. */
LG_API int lg_map(lg_context *ctx, lg_reference *out, lg_span *span, void *file, const char *path);
/* Row-major elements that are read where they lie, on a device whose memory is the host's. A write moves the
 * tensor to memory of its own. */
LG_API int lg_from_mapping(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim,
                           const int64_t *shape, const lg_reference *mapped, int64_t offset);
/* A draft takes the place of `path` when it is committed, and is removed if it is dropped before. */
LG_API int lg_draft_open(lg_context *ctx, lg_reference *out, const char **draft_path, const char *path);
LG_API int lg_draft_write(lg_context *ctx, const lg_reference *draft, const void *bytes, size_t size);
LG_API int lg_draft_write_tensor(lg_context *ctx, const lg_reference *draft, const lg_handle *t);
LG_API int lg_draft_commit(lg_context *ctx, const lg_reference *draft);

/* Jobs: replays on another thread, one after the other. A job takes its inputs as they are when it starts,
 * and changes nothing until it is finished. */

/* Returns LG_MISMATCH as lg_replay does. Unless `runs`, the job only compiles the recording. */
LG_API int lg_job_start(lg_context *ctx, lg_reference *out, const lg_reference *recording,
                        const lg_handle *const *arguments, const double *numbers, bool runs);
LG_API bool lg_job_done(lg_context *ctx, const lg_reference *job);
/* Waits, and then does what lg_replay would have. Once it has succeeded it must not be called again. */
LG_API int lg_job_finish(lg_context *ctx, const lg_reference *job, lg_handle *const *results);
