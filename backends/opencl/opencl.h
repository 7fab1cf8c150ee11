/* One context's use of an OpenCL device. It has its own queue, so that a read in the foreground does not wait
 * for a job. */
#pragma once

#include "gpu/gpu.h"
#include "opencl/platforms.h"

enum { MOST_MARKERS = 16 };

typedef struct OpenCl {
    Gpu gpu;
    Hardware *hardware;
    int64_t memory_bytes, largest_buffer;
    const char *options; /* the compiler's */
    bool keeps_binaries;

    size_t staged_bytes; /* written behind the queue since it was last idle */

    /* queue.c's */
    cl_command_queue queue;
    cl_event markers[MOST_MARKERS]; /* places in the queue that it may not have reached, the oldest first */
    int marker_count;
    int unmarked; /* commands since the last */
    cl_int lost;  /* the error that made the device's values unreliable, if any */
} OpenCl;

/* limits.c */

void opencl_take_limits(OpenCl *cl);

/* queue.c */

void queue_open(OpenCl *cl);
void queue_close(OpenCl *cl);
/* Fails if the device is lost, or belongs to the parent of a fork. */
void queue_require(const OpenCl *cl);
/* For a command that later work relies on: an error loses the device. */
void queue_check(OpenCl *cl, cl_int status);
/* Follows each command that does not block. It waits only if the host is far ahead. */
void queue_count(OpenCl *cl);
bool queue_is_idle(const OpenCl *cl);
void queue_wait(OpenCl *cl, bool may_stop);
void queue_follow(Device *device, const Device *other);

/* memory.c. An address is the number of a memory object, and an offset into it. */

cl_mem object_at(const void *address);
size_t offset_at(const void *address);
bool is_out_of_memory(cl_int status);
void *opencl_allocate(Device *device, size_t bytes);
void opencl_free(Device *device, void *memory);
void opencl_copy(Device *device, void *to, const void *from, size_t bytes, Direction direction);

/* kernels.c */

extern const Driver opencl_driver;
