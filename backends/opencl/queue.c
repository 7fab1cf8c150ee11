/* The queue, which runs ahead of the host until a value is read. OpenCL's own waits cannot be interrupted, so
 * these poll a marker instead. */
#include "opencl/opencl.h"
#include "os/shield.h"

#include <math.h>
#include <string.h>

enum { COMMANDS_PER_MARKER = 64 };

void queue_require(const OpenCl *cl) {
    const Device *device = &cl->gpu.device;
    if (hardware_is_inherited(cl->hardware))
        fail(device->ctx, "%s cannot be used in the child of a fork once its parent has used it: fork first",
             device->name);
    if (!cl->lost) return;
    const char *status = status_name(&device->ctx->scratch, cl->lost);
    if (cl->lost == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        fail(device->ctx,
             "%s ran out of memory while work was under way (%s), and its tensors are lost: restart the "
             "program with smaller batches, or carry on with cpu",
             device->name, status);
    fail(device->ctx,
         "%s is lost (%s), and its tensors with it: restart the program, or carry on with cpu. A driver may "
         "reset a GPU when one kernel runs for seconds",
         device->name, status);
}

void queue_check(OpenCl *cl, cl_int status) {
    if (status == CL_SUCCESS) return;
    cl->lost = status;
    queue_require(cl);
}

void queue_open(OpenCl *cl) {
    Device *device = &cl->gpu.device;
    queue_require(cl);
    Shield shield;
    shield_raise(&shield);
    cl_int status = hardware_open(cl->hardware);
    if (status == CL_SUCCESS)
        cl->queue = ocl.CreateCommandQueue(cl->hardware->context, cl->hardware->id, 0, &status);
    shield_lower(&shield);
    if (!cl->queue)
        fail(device->ctx,
             "cannot open %s (%s): check its driver, and that no other program has taken it over",
             device->name, status_name(&device->ctx->scratch, status));
}

static void drop_oldest_marker(OpenCl *cl) {
    ocl.ReleaseEvent(cl->markers[0]);
    memmove((void *)cl->markers, (void *)(cl->markers + 1), --cl->marker_count * sizeof(cl_event));
}

void queue_close(OpenCl *cl) {
    if (!cl->queue || hardware_is_inherited(cl->hardware)) return;
    if (!cl->lost) ocl.Finish(cl->queue);
    while (cl->marker_count) drop_oldest_marker(cl);
    ocl.ReleaseCommandQueue(cl->queue);
}

static bool has_passed(OpenCl *cl, cl_event marker) {
    cl_int state = CL_QUEUED;
    queue_check(cl, ocl.GetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    if (state < 0) queue_check(cl, state);
    return state == CL_COMPLETE;
}

/* Each nap is a small share of the wait so far, which bounds how late it ends. */
static void await_oldest_marker(OpenCl *cl, bool may_stop) {
    const double BRIEF = 100e-6, LONGEST_NAP = 2e-3, SHARE = 1.0 / 64;
    for (double start = seconds_now(); !has_passed(cl, cl->markers[0]);) {
        if (may_stop) stop_if_interrupted(cl->gpu.device.ctx);
        double waited = seconds_now() - start;
        if (waited < BRIEF)
            thread_yield();
        else
            thread_sleep(fmin(waited * SHARE, LONGEST_NAP));
    }
    drop_oldest_marker(cl);
}

/* Some drivers run kernels on the thread that flushes. */
static void mark(OpenCl *cl, cl_command_queue queue, bool may_stop) {
    if (cl->marker_count == MOST_MARKERS) await_oldest_marker(cl, may_stop);
    queue_check(cl, ocl.EnqueueMarkerWithWaitList(queue, 0, NULL, &cl->markers[cl->marker_count]));
    cl->marker_count++;
    FloatMode mode = float_mode_enter();
    cl_int status = ocl.Flush(queue);
    float_mode_leave(mode);
    queue_check(cl, status);
}

static void mark_own(OpenCl *cl, bool may_stop) {
    mark(cl, cl->queue, may_stop);
    cl->unmarked = 0;
}

void queue_count(OpenCl *cl) {
    if (++cl->unmarked >= COMMANDS_PER_MARKER) mark_own(cl, false);
}

bool queue_is_idle(const OpenCl *cl) { return !cl->unmarked && !cl->marker_count; }

void queue_wait(OpenCl *cl, bool may_stop) {
    if (queue_is_idle(cl)) return;
    queue_require(cl);
    if (cl->unmarked) mark_own(cl, may_stop);
    while (cl->marker_count) await_oldest_marker(cl, may_stop);
}

/* Only the background follows, and it can afford to wait on the host. */
void queue_follow(Device *device, const Device *other) {
    OpenCl *cl = (OpenCl *)device;
    queue_require(cl);
    mark(cl, ((const OpenCl *)other)->queue, true);
    queue_wait(cl, true);
}
