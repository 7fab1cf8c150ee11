/* Device memory. The core adds offsets to addresses and hands them from one context to another, so the table
 * of memory objects belongs to the process. Its entries never move, and so are read without the lock. */
#include "opencl/opencl.h"

#include <inttypes.h>
#include <stdlib.h>

enum { OFFSET_BITS = 40, PAGE_ENTRIES = 1 << 11, MOST_PAGES = 1 << 12, MOST_STAGED = 64 << 20 };

typedef struct Entry {
    cl_mem object;
    int64_t bytes;
    uintptr_t next_free;
} Entry;

static Mutex lock = PTHREAD_MUTEX_INITIALIZER;
static Entry *pages[MOST_PAGES];
static uintptr_t first_free, first_unused = 1; /* 0 would give a NULL address */

static Entry *entry(uintptr_t number) { return &pages[number / PAGE_ENTRIES][number % PAGE_ENTRIES]; }
static uintptr_t number_at(const void *address) { return (uintptr_t)address >> OFFSET_BITS; }
cl_mem object_at(const void *address) { return entry(number_at(address))->object; }
size_t offset_at(const void *address) { return (uintptr_t)address & (((uintptr_t)1 << OFFSET_BITS) - 1); }

static uintptr_t unused_number(void) {
    uintptr_t page = first_unused / PAGE_ENTRIES;
    if (page == MOST_PAGES) return 0;
    if (!pages[page]) pages[page] = calloc(PAGE_ENTRIES, sizeof(Entry));
    return pages[page] ? first_unused++ : 0;
}

/* NULL if the table is full. */
static void *enter(cl_mem object, int64_t bytes) {
    mutex_lock(&lock);
    uintptr_t number = first_free ? first_free : unused_number();
    if (first_free) first_free = entry(number)->next_free;
    if (number) *entry(number) = (Entry){object, bytes, 0};
    mutex_unlock(&lock);
    return (void *)(number << OFFSET_BITS);
}

bool is_out_of_memory(cl_int status) {
    return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
           status == CL_OUT_OF_HOST_MEMORY;
}

/* Many drivers find room for an object only when it is first used, which would be too late to recover. */
static cl_mem resident_object(OpenCl *cl, size_t bytes) {
    cl_int status;
    cl_mem object = ocl.CreateBuffer(cl->hardware->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    if (object)
        status = ocl.EnqueueMigrateMemObjects(cl->queue, 1, &object, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED,
                                              0, NULL, NULL);
    if (status == CL_SUCCESS) return object;
    if (object) ocl.ReleaseMemObject(object);
    if (!is_out_of_memory(status)) queue_check(cl, status);
    return NULL;
}

void *opencl_allocate(Device *device, size_t bytes) {
    OpenCl *cl = (OpenCl *)device;
    queue_require(cl);
    int64_t largest = min64(cl->largest_buffer, (int64_t)1 << OFFSET_BITS);
    if ((int64_t)bytes > largest)
        fail(device->ctx,
             "out of memory on %s: this needs one buffer of %zu bytes, and the largest that it allows is "
             "%" PRId64 ": use smaller tensors or batches",
             device->name, bytes, largest);
    if (cl->hardware->in_use + (int64_t)bytes > cl->memory_bytes) return NULL;
    cl_mem object = resident_object(cl, bytes);
    if (!object) {
        queue_wait(cl, false); /* what has been freed is released only once queued work is done with it */
        object = resident_object(cl, bytes);
    }
    void *address = object ? enter(object, (int64_t)bytes) : NULL;
    if (address) cl->hardware->in_use += (int64_t)bytes;
    if (object && !address) ocl.ReleaseMemObject(object);
    return address;
}

void opencl_free(Device *device, void *memory) {
    Hardware *hardware = ((OpenCl *)device)->hardware;
    Entry *freed = entry(number_at(memory));
    if (hardware_is_inherited(hardware)) return;
    ocl.ReleaseMemObject(freed->object);
    hardware->in_use -= freed->bytes;
    mutex_lock(&lock);
    freed->next_free = first_free;
    first_free = number_at(memory);
    mutex_unlock(&lock);
}

/* A write either blocks or goes on reading the host's memory. An object made from that memory does neither.
 */
static bool write_behind_queue(OpenCl *cl, void *to, const void *from, size_t bytes) {
    cl_mem staged = ocl.CreateBuffer(cl->hardware->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, bytes,
                                     (void *)from, NULL);
    if (!staged) return false;
    cl_int status =
        ocl.EnqueueCopyBuffer(cl->queue, staged, object_at(to), 0, offset_at(to), bytes, 0, NULL, NULL);
    ocl.ReleaseMemObject(staged);
    if (status != CL_SUCCESS) return false;
    cl->staged_bytes += bytes;
    queue_count(cl);
    return true;
}

static void write_memory(OpenCl *cl, void *to, const void *from, size_t bytes) {
    if (queue_is_idle(cl)) cl->staged_bytes = 0;
    if (!queue_is_idle(cl) && cl->staged_bytes + bytes <= MOST_STAGED &&
        write_behind_queue(cl, to, from, bytes))
        return;
    queue_wait(cl, true);
    cl->staged_bytes = 0;
    queue_check(cl, ocl.EnqueueWriteBuffer(cl->queue, object_at(to), CL_TRUE, offset_at(to), bytes, from, 0,
                                           NULL, NULL));
}

static void read_memory(OpenCl *cl, void *to, const void *from, size_t bytes) {
    queue_wait(cl, true);
    queue_check(cl, ocl.EnqueueReadBuffer(cl->queue, object_at(from), CL_TRUE, offset_at(from), bytes, to, 0,
                                          NULL, NULL));
}

static void copy_memory(OpenCl *cl, void *to, const void *from, size_t bytes) {
    queue_check(cl, ocl.EnqueueCopyBuffer(cl->queue, object_at(from), object_at(to), offset_at(from),
                                          offset_at(to), bytes, 0, NULL, NULL));
    queue_count(cl);
}

void opencl_copy(Device *device, void *to, const void *from, size_t bytes, Direction direction) {
    OpenCl *cl = (OpenCl *)device;
    queue_require(cl);
    if (!bytes || to == from) return;
    (direction == TO_DEVICE ? write_memory
     : direction == TO_HOST ? read_memory
                            : copy_memory)(cl, to, from, bytes);
}
