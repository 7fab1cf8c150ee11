-- The core's interface, for ffi.cdef. `make declarations` generates this file from lua/modules/api.h.
return [[
typedef struct lg_context lg_context;
enum {
  LG_OK = 0,
  LG_FAILED = 1,
  LG_NO_MEMORY = 2,
  LG_MISMATCH = 3,
  LG_ALIASED = 4,
  LG_PAUSED = 5,
};
enum {
  LG_DEVICE_NAME_BYTES = 80,
};
struct lg_state {
  double kernels;
  double compiles;
  double bytes;
  double peak_bytes;
  double host_bytes;
  _Bool no_grad;
  uint64_t salt;
  _Bool in_vmap;
  _Bool in_scan;
  int rank;
  int ranks;
  int local_rank;
  int own_cores;
};
typedef struct lg_state lg_state;
struct lg_usage {
  double kernels;
  double bytes;
  double peak_bytes;
  double sent_bytes;
  double received_bytes;
};
typedef struct lg_usage lg_usage;
struct lg_settings {
  int threads;
  int debug;
  int beam;
  _Bool eager_compile;
  _Bool guard;
  _Bool tf32;
  double rank_timeout;
  const char *cc;
  const char *cache_dir;
};
typedef struct lg_settings lg_settings;
enum {
  LG_MAX_DIMS = 16,
};
struct lg_handle {
  struct lg_tensor *tensor;
  lg_context *context;
};
typedef struct lg_handle lg_handle;
struct lg_reference {
  struct Object *object;
  lg_context *context;
};
typedef struct lg_reference lg_reference;
struct lg_span {
  const uint8_t *data;
  double size;
};
typedef struct lg_span lg_span;
struct lg_element {
  double value;
  _Bool is_bool;
};
typedef struct lg_element lg_element;
struct lg_aside {
  void *recording;
  void *checkpoint;
  uint64_t last_read;
};
typedef struct lg_aside lg_aside;
struct lg_strided {
  void *data;
  int dtype;
  int ndim;
  double shape[16];
  double strides[16];
};
typedef struct lg_strided lg_strided;
struct lg_info {
  int dtype;
  int device;
  int ndim;
  _Bool requires_grad;
  _Bool is_leaf;
  _Bool was_leaf;
  _Bool has_wide_grad;
  _Bool is_of_step;
  double id;
  double written;
  double shape[16];
};
typedef struct lg_info lg_info;
struct lg_exported {
  const char *code;
  const uint8_t *weights;
  double weight_bytes;
  double workspace_bytes;
  int checks;
  const char **messages;
};
typedef struct lg_exported lg_exported;
lg_context *lg_open(void);
void lg_close(lg_context *ctx);
lg_state *lg_state_of(lg_context *ctx);
const char *lg_message(lg_context *ctx);
void lg_log(lg_context *ctx, const char *message);
int lg_configure(lg_context *ctx, const lg_settings *settings);
int lg_default_threads(void);
double lg_seconds(void);
void lg_sweep(lg_context *ctx);
int lg_synchronize(lg_context *ctx);
_Bool lg_interrupt(lg_context *ctx, _Bool set);
int lg_op_code(const char *name);
int lg_dtype_code(const char *name);
int lg_device_code(const char *name);
struct lg_device_info {
  _Bool exists;
  char about[1024];
};
typedef struct lg_device_info lg_device_info;
_Bool lg_device_name(int device, char *name);
int lg_device_describe(lg_context *ctx, int device, lg_device_info *info);
int lg_device_has_float64(lg_context *ctx, int device, _Bool *has_float64);
int lg_device_usage(lg_context *ctx, int device, lg_usage *usage);
void lg_drop(lg_handle *handle);
void lg_drop_all(lg_context *ctx, int count, lg_handle *handles);
void lg_drop_reference(lg_reference *reference);
int lg_free(lg_context *ctx, const lg_handle *t);
int lg_describe(lg_context *ctx, const lg_handle *t, lg_info *info);
int lg_from_host(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape,
  const void *data);
int lg_blank(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape, void **data);
int lg_borrow(lg_context *ctx, lg_handle *out, lg_reference *loan, int device, int dtype, int ndim,
  const int64_t *shape, void *data);
_Bool lg_loan_ended(const lg_reference *loan);
int lg_full(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape, double value,
  _Bool literal);
int lg_iota(lg_context *ctx, lg_handle *out, int device, int dtype, int64_t count);
int lg_causal_mask(lg_context *ctx, lg_handle *out, int device, int64_t rows, int64_t columns);
int lg_random_bits(lg_context *ctx, lg_handle *out, int device, int ndim, const int64_t *shape);
int lg_seed(lg_context *ctx, uint64_t seed);
int lg_stream(lg_context *ctx, uint64_t *place, _Bool move);
int lg_unary(lg_context *ctx, lg_handle *out, int op, const lg_handle *a);
int lg_binary(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, const lg_handle *b);
int lg_where(lg_context *ctx, lg_handle *out, const lg_handle *mask, const lg_handle *a, const lg_handle *b);
int lg_cast(lg_context *ctx, lg_handle *out, const lg_handle *a, int dtype);
int lg_bitcast(lg_context *ctx, lg_handle *out, const lg_handle *a, int dtype);
int lg_to_device(lg_context *ctx, lg_handle *out, const lg_handle *a, int device, int dim);
int lg_split_dim(lg_context *ctx, const lg_handle *a, int *dim);
int lg_reduce(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, uint32_t dims);
int lg_scan(lg_context *ctx, lg_handle *out, int op, const lg_handle *a, int dim);
int lg_argsort(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, _Bool descending, int64_t wanted);
int lg_pad(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *before, const int64_t *shape);
int lg_concatenate(lg_context *ctx, lg_handle *out, int count, const lg_handle *const *parts, int dim);
int lg_gather(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, const lg_handle *index);
int lg_scatter(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, const lg_handle *index,
  const lg_handle *values, _Bool add);
int lg_fold(lg_context *ctx, lg_handle *out, const lg_handle *a, int count, const int64_t *sizes,
  const int64_t *strides, const int64_t *dilations);
int lg_require(lg_context *ctx, const lg_handle *ok, const lg_handle *values, const char *message);
int lg_reshape(lg_context *ctx, lg_handle *out, const lg_handle *a, int ndim, const int64_t *shape);
int lg_permute(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *order);
int lg_expand(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *shape);
int lg_shrink(lg_context *ctx, lg_handle *out, const lg_handle *a, const int64_t *offsets, const int64_t *sizes);
int lg_flip(lg_context *ctx, lg_handle *out, const lg_handle *a, uint32_t dims);
int lg_window(lg_context *ctx, lg_handle *out, const lg_handle *a, int count, const int64_t *taps,
  const int64_t *strides, const int64_t *dilations, const int64_t *windows);
int lg_gather_view(lg_context *ctx, lg_handle *out, const lg_handle *a, int dim, const lg_handle *index);
int lg_detach(lg_context *ctx, lg_handle *out, const lg_handle *a);
int lg_unpacking(lg_context *ctx, lg_reference *out, const lg_handle *packed, const lg_handle *values);
int lg_packed(lg_context *ctx, lg_handle *out, const lg_handle *packed, const lg_reference *unpacking);
int lg_assign(lg_context *ctx, const lg_handle *target, const lg_handle *value);
int lg_is_read_only(lg_context *ctx, const lg_handle *t, _Bool *answer);
int lg_realize(lg_context *ctx, int count, const lg_handle *const *tensors);
int lg_read(lg_context *ctx, const lg_handle *t, void *data, size_t bytes);
int lg_item(lg_context *ctx, const lg_handle *t, lg_element *element);
int lg_to_dlpack(lg_context *ctx, const lg_handle *t, void **managed);
int lg_dlpack_describe(lg_context *ctx, const void *managed, lg_strided *out);
void lg_dlpack_delete(void *managed);
int lg_set_requires_grad(lg_context *ctx, const lg_handle *t, _Bool requires_grad);
int lg_get_grad(lg_context *ctx, lg_handle *out, const lg_handle *t);
int lg_set_grad(lg_context *ctx, const lg_handle *t, const lg_handle *grad);
int lg_widen_grad(lg_context *ctx, const lg_handle *t);
int lg_backward(lg_context *ctx, const lg_handle *y, const lg_handle *seed, const lg_handle *scale,
  lg_reference *pause);
int lg_reaches(lg_context *ctx, const lg_handle *y, int count, const lg_handle *const *leaves, _Bool *answers);
int lg_last_reductions(lg_context *ctx, const lg_handle *y, int *count, double *elements);
int lg_grad(lg_context *ctx, lg_handle *const *outs, const lg_handle *y, const lg_handle *seed, int count,
  const lg_handle *const *inputs, lg_reference *pause);
int lg_with_history(lg_context *ctx, lg_handle *out, const lg_handle *value, const lg_handle *stand_in);
int lg_with_slope(lg_context *ctx, lg_handle *out, const lg_handle *value, const lg_handle *x, const lg_handle *slope);
int lg_with_backward(lg_context *ctx, lg_handle *const *outs, lg_reference *loan, double number, int count,
  const lg_handle *const *tensors, int arguments);
double lg_question_number(const lg_reference *pause);
_Bool lg_question_swap_vmaps(lg_context *ctx, const lg_reference *pause);
int lg_question_read(lg_context *ctx, lg_handle *const *outs, const lg_reference *pause);
int lg_question_answer(lg_context *ctx, const lg_reference *pause, int argument, const lg_handle *gradient);
struct lg_node {
  const char *op;
  const char *dtype;
  const char *combine;
  int id;
  int count;
  _Bool ordered;
  const int *sources;
  double value;
  int64_t min;
  int64_t max;
  const char *text;
};
typedef struct lg_node lg_node;
int lg_call_kernel(lg_context *ctx, lg_handle *const *outs, int node_count, const lg_node *nodes, int outputs,
  const _Bool *is_covered, const lg_handle *const *tensors);
int lg_join(lg_context *ctx, const char *library);
int lg_collective(lg_context *ctx, lg_handle *out, const lg_handle *a, const char *purpose, int root);
void lg_discard_output(void);
int lg_checkpoint_begin(lg_context *ctx);
int lg_checkpoint_keep(lg_context *ctx, int count, const lg_handle *const *results);
void lg_checkpoint_end(lg_context *ctx);
int lg_vmap_begin(lg_context *ctx, const lg_handle *examples);
int lg_vmap_example(lg_context *ctx, lg_handle *out, const lg_handle *examples);
int lg_vmap_stack(lg_context *ctx, lg_handle *out, const lg_handle *example);
void lg_vmap_end(lg_context *ctx);
struct lg_recurrence {
  int carries;
  int xs;
  int ys;
  int terms;
  _Bool is_reversed;
  const lg_handle *const *stand_ins;
  const lg_handle *const *operands;
  const lg_handle *const *results;
};
typedef struct lg_recurrence lg_recurrence;
int lg_body_begin(lg_context *ctx, lg_reference *out, const lg_reference *earlier);
int lg_body_stand_in(lg_context *ctx, lg_handle *out, const lg_handle *operand, _Bool is_carry);
int lg_body_keep(lg_context *ctx, int count, const lg_handle *const *results);
int lg_body_tensor(lg_context *ctx, lg_handle *out, _Bool is_kept, int number);
int lg_recur(lg_context *ctx, lg_handle *const *outs, const lg_recurrence *how);
void lg_body_end(lg_context *ctx);
int lg_record_begin(lg_context *ctx);
int lg_record_argument(lg_context *ctx, lg_handle *out, const lg_handle *argument);
int lg_record_size(lg_context *ctx, int64_t least, int64_t most);
int lg_record_product(lg_context *ctx, int64_t a, int64_t b);
int lg_record_element(lg_context *ctx, lg_handle *out, int device, int dtype);
int lg_record_end(lg_context *ctx, lg_reference *out, int count, const lg_handle *const *results, _Bool defer);
void lg_record_cancel(lg_context *ctx);
int lg_record_abandon(lg_context *ctx);
void lg_step_aside(lg_context *ctx, lg_aside *aside);
int lg_replay_compile(lg_context *ctx, const lg_reference *recording);
_Bool lg_replay_fits(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments);
int lg_replay(lg_context *ctx, const lg_reference *recording, const lg_handle *const *arguments,
  lg_handle *const *results, const double *numbers);
int lg_rebind(lg_context *ctx, lg_reference *out, const lg_reference *recording, int count,
  const lg_handle *const *from, const lg_handle *const *to);
int lg_export(lg_context *ctx, lg_reference *out, lg_exported *exported, const lg_reference *recording,
  const lg_handle *const *arguments);
struct lg_saved_plan {
  const char *text;
  const char **ports;
  int stored;
};
typedef struct lg_saved_plan lg_saved_plan;
struct lg_build {
  int device;
  const char *target;
  const char *kernels;
  const char *code;
  size_t kernels_size;
  size_t code_size;
};
typedef struct lg_build lg_build;
struct lg_plan_text {
  const char *text;
  size_t size;
  int device;
  int arguments;
  int results;
  int numbers;
  int stored_count;
  const lg_handle *const *stored;
  int reached;
};
typedef struct lg_plan_text lg_plan_text;
struct lg_view {
  const char *kind;
  double numbers[16];
};
typedef struct lg_view lg_view;
int lg_saver_new(lg_context *ctx, lg_reference *out);
int lg_saver_add(lg_context *ctx, const lg_reference *saver, const lg_reference *recording, lg_saved_plan *plan);
int lg_saver_tensor(lg_context *ctx, lg_handle *out, const lg_reference *saver, int number, _Bool *with_grad);
int lg_saver_build(lg_context *ctx, const lg_reference *saver, const char *target, lg_build *build);
int lg_view_of(lg_context *ctx, lg_handle *out, const lg_handle *t, lg_view *view);
void lg_checksum(const char *bytes, size_t size, uint64_t *sum);
int lg_load_build(lg_context *ctx, lg_reference *out, const lg_build *build);
int lg_load_plan(lg_context *ctx, lg_reference *out, lg_plan_text *text, const lg_reference *kernels);
enum {
  LG_NO_FILE = 0,
  LG_FILE = 1,
  LG_FOLDER = 2,
  LG_STREAM = 3,
};
int lg_file_kind(const char *path);
int lg_make_folder(lg_context *ctx, const char *path, _Bool shared);
int lg_list_folder(lg_context *ctx, lg_reference *out, lg_span *span, const char *path);
int lg_map(lg_context *ctx, lg_reference *out, lg_span *span, void *file, const char *path);
int lg_from_mapping(lg_context *ctx, lg_handle *out, int device, int dtype, int ndim, const int64_t *shape,
  const lg_reference *mapped, int64_t offset);
int lg_draft_open(lg_context *ctx, lg_reference *out, const char **draft_path, const char *path);
int lg_draft_write(lg_context *ctx, const lg_reference *draft, const void *bytes, size_t size);
int lg_draft_write_tensor(lg_context *ctx, const lg_reference *draft, const lg_handle *t);
int lg_draft_commit(lg_context *ctx, const lg_reference *draft);
int lg_job_start(lg_context *ctx, lg_reference *out, const lg_reference *recording, const lg_handle *const *arguments,
  const double *numbers, _Bool runs);
_Bool lg_job_done(lg_context *ctx, const lg_reference *job);
int lg_job_finish(lg_context *ctx, const lg_reference *job, lg_handle *const *results);
struct lg_cache_summary {
  char folder[4096];
  double kernels;
  double binaries;
  double winners;
  double bytes;
};
typedef struct lg_cache_summary lg_cache_summary;
struct lg_pack_section {
  const char *level;
  double kernels;
  double bytes;
  _Bool runs_here;
};
typedef struct lg_pack_section lg_pack_section;
int lg_cache_survey(lg_context *ctx, lg_cache_summary *summary, _Bool clear);
int lg_pack_make(lg_context *ctx, const char *path, const char *const *levels, const char *const *command);
int lg_pack_describe(lg_context *ctx, const char *pack, size_t size, int index, lg_pack_section *section);
int lg_pack_load(lg_context *ctx, const char *pack, size_t size, const char **level);
struct lg_number_format {
  int bytes;
  int precision;
  _Bool is_float;
  _Bool is_signed;
};
typedef struct lg_number_format lg_number_format;
struct lg_csv_cell {
  const char *text;
  int64_t size;
  _Bool is_quoted;
};
typedef struct lg_csv_cell lg_csv_cell;
struct lg_csv {
  const char *at;
  const char *end;
  char separator;
  char decimal;
  _Bool has_comments;
  int64_t width;
  int64_t row;
  int64_t column;
  lg_csv_cell cell;
  const char *comment;
};
typedef struct lg_csv lg_csv;
enum {
  LG_CSV_OK = 0,
  LG_CSV_MORE = 1,
  LG_CSV_OPEN_QUOTE = 2,
  LG_CSV_SHORT_ROW = 3,
  LG_CSV_LONG_ROW = 4,
  LG_CSV_NO_ROW = 5,
  LG_CSV_TEXT = 6,
  LG_CSV_MARK = 7,
  LG_CSV_BLANK = 8,
  LG_CSV_FRACTION = 9,
  LG_CSV_RANGE = 10,
};
_Bool lg_csv_next_row(lg_csv *csv);
int lg_csv_next_cell(lg_csv *csv);
void lg_csv_skip(lg_csv *csv, int64_t row);
int lg_csv_classify(lg_csv *csv, char *kinds, int64_t most);
int64_t lg_csv_count(lg_csv *csv, int64_t most);
int64_t lg_csv_last_column(lg_csv *csv, int64_t rows);
struct lg_csv_label {
  lg_csv_cell cell;
  int64_t row;
  int64_t column;
  int64_t index;
};
typedef struct lg_csv_label lg_csv_label;
enum {
  LG_CSV_UNUSED = 0,
  LG_CSV_NUMBERS = 1,
  LG_CSV_LABELS = 2,
};
struct lg_csv_column {
  int use;
  int slot;
};
typedef struct lg_csv_column lg_csv_column;
struct lg_csv_output {
  void *data;
  lg_number_format format;
  int64_t slots;
  const lg_csv_column *columns;
  lg_csv_label *labels;
  int64_t label_count;
};
typedef struct lg_csv_output lg_csv_output;
int lg_csv_read(lg_csv *csv, lg_csv_output *out, int64_t first, int64_t rows);
_Bool lg_csv_put(const lg_csv_output *out, int64_t index, uint32_t position);
char lg_csv_find_decimal(lg_csv *csv, int64_t rows, const lg_csv_column *columns, char wanted);
typedef struct lg_http lg_http;
typedef struct lg_http_client lg_http_client;
struct lg_http_address {
  char host[64];
  int port;
  char problem[200];
};
typedef struct lg_http_address lg_http_address;
struct lg_http_request {
  const char *method;
  const char *path;
  const char *body;
  int size;
};
typedef struct lg_http_request lg_http_request;
int lg_http_listen(const char *host, int port, lg_http_address *address);
void lg_http_catch_signals(_Bool catches);
_Bool lg_http_is_signalled(void);
_Bool lg_http_available(void);
lg_http *lg_http_open(int listener, int most_bytes, const char *refusal);
void lg_http_close(lg_http *server);
void lg_http_poll(lg_http *server, int milliseconds);
lg_http_client *lg_http_next(lg_http *server, lg_http_request *request);
const char *lg_http_header(lg_http_client *client, const char *name);
_Bool lg_http_is_gone(lg_http_client *client);
void lg_http_begin(lg_http_client *client, int status, int size);
void lg_http_add_header(lg_http_client *client, const char *name, const char *value);
void lg_http_write(lg_http_client *client, const char *bytes, size_t size);
void lg_http_finish(lg_http_client *client);
struct lg_png {
  void *pixels;
  int width;
  int height;
  int channels;
  int bits;
  double size;
  char problem[200];
};
typedef struct lg_png lg_png;
_Bool lg_png_available(void);
_Bool lg_png_read(lg_png *image, const uint8_t *file, size_t size);
_Bool lg_png_write(lg_png *image, uint8_t *file, size_t capacity);
enum {
  LG_SAMPLING_BLOCK = 256,
};
struct lg_sampler {
  double temperature;
  int top_k;
  double top_p;
  double min_p;
  uint64_t state;
};
typedef struct lg_sampler lg_sampler;
int lg_sample(lg_sampler *sampler, float *logits, float *scratch, int count);
]]
