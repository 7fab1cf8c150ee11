/* The `cl` device, through the ICD loader. */
#include "gpu/gpu.h"
#include "os/loader.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALLS(X)                                                                                             \
    X(clGetPlatformIDs)                                                                                      \
    X(clGetDeviceIDs)                                                                                        \
    X(clGetDeviceInfo)                                                                                       \
    X(clCreateContext)                                                                                       \
    X(clCreateCommandQueue)                                                                                  \
    X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer)                   \
        X(clEnqueueCopyBuffer) X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram)   \
            X(clGetProgramBuildInfo) X(clGetProgramInfo) X(clReleaseProgram) X(clCreateKernel)               \
                X(clReleaseKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clFinish)                   \
                    X(clReleaseCommandQueue) X(clReleaseContext)

enum { OFFSET_BITS = 40, MOST_OBJECTS = 1 << 16 };

typedef struct OpenCl {
    Gpu gpu;
    Loaded loader;
#define X(name) __typeof__(name) *name;
    CALLS(X)
#undef X
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    cl_mem objects[MOST_OBJECTS]; /* an address is the number of one, and an offset into it */
} OpenCl;

typedef struct Module {
    Object object;
    OpenCl *cl;
    cl_program program;
    Arena arena;
    LIST(cl_kernel) kernels;
} Module;

static void check(const OpenCl *cl, cl_int status, const char *what) {
    if (status != CL_SUCCESS) fail(cl->gpu.device.ctx, "OpenCL could not %s: error %d", what, status);
}

static cl_mem object_at(const OpenCl *cl, const void *address) {
    return cl->objects[(uintptr_t)address >> OFFSET_BITS];
}
static size_t offset_of(const void *address) {
    return (uintptr_t)address & (((uintptr_t)1 << OFFSET_BITS) - 1);
}

static void destroy_module(Context *ctx, Object *object) {
    (void)ctx;
    Module *module = (Module *)object;
    EACH(kernel, module->kernels)
        if (*kernel) module->cl->clReleaseKernel(*kernel);
    if (module->program) module->cl->clReleaseProgram(module->program);
    arena_free(&module->arena);
}

static Module *module_new(OpenCl *cl) {
    Module *module = object_new(cl->gpu.device.ctx, sizeof *module, destroy_module);
    module->cl = cl;
    module->arena.ctx = cl->gpu.device.ctx;
    return module;
}

static Object *compile(Gpu *gpu, const char *source, Bytes *binary) {
    OpenCl *cl = (OpenCl *)gpu;
    Context *ctx = gpu->device.ctx;
    Module *module = module_new(cl);
    cl_int status;
    module->program = cl->clCreateProgramWithSource(cl->context, 1, &source, NULL, &status);
    check(cl, status, "take the source");
    size_t size = 0;
    if (cl->clBuildProgram(module->program, 1, &cl->id, "-w", NULL, NULL) != CL_SUCCESS) {
        cl->clGetProgramBuildInfo(module->program, cl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
        char *log = arena_alloc(&ctx->scratch, size + 1);
        cl->clGetProgramBuildInfo(module->program, cl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
        fail(ctx, "OpenCL could not build a kernel:\n%s", log);
    }
    (void)binary;
    return &module->object;
}

static Object *load(Gpu *gpu, Bytes binary) {
    (void)gpu, (void)binary;
    return NULL;
}

static void *function(Gpu *gpu, Object *object, const char *name) {
    Module *module = (Module *)object;
    PUSH(&module->arena, module->kernels, NULL);
    return LAST(module->kernels) = ((OpenCl *)gpu)->clCreateKernel(module->program, name, NULL);
}

static void call(Gpu *gpu, const GpuCall *call) {
    OpenCl *cl = (OpenCl *)gpu;
    const GpuKernel *kernel = call->kernel;
    cl_uint next = 0;
    FOR(i, call->buffer_count) {
        cl_mem object = object_at(cl, call->buffers[i]);
        cl_ulong offset = offset_of(call->buffers[i]);
        check(cl, cl->clSetKernelArg(kernel->function, next++, sizeof(cl_mem), &object), "pass a buffer");
        check(cl, cl->clSetKernelArg(kernel->function, next++, sizeof offset, &offset), "pass a buffer");
    }
    FOR(i, kernel->param_count)
        check(cl,
              cl->clSetKernelArg(kernel->function, next++, dtypes[kernel->params[i]].bytes, &call->params[i]),
              "pass a number");
    size_t local = kernel->threads, global = local * call->tasks;
    check(cl,
          cl->clEnqueueNDRangeKernel(cl->queue, kernel->function, 1, NULL, &global, &local, 0, NULL, NULL),
          "launch a kernel");
}

static const Driver driver = {&opencl_dialect, compile, load, function, call};

static uint64_t info(const OpenCl *cl, cl_device_info what) {
    uint64_t value = 0;
    check(cl, cl->clGetDeviceInfo(cl->id, what, sizeof value, &value, NULL), "describe the device");
    return value;
}

static void take_limits(OpenCl *cl) {
    bool is_cpu = info(cl, CL_DEVICE_TYPE) == CL_DEVICE_TYPE_CPU && !getenv("LUAGRAD_CL_AS_GPU");
    int units = (int)info(cl, CL_DEVICE_MAX_COMPUTE_UNITS), threads = 1;
    while (2 * threads <= min64((int64_t)info(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE), 256)) threads *= 2;
    cl->gpu.target = (Target){.vector_bytes = is_cpu ? 32 : 16,
                              .vector_registers = is_cpu ? 16 : 20,
                              .l1_bytes = 32 << 10,
                              .group_threads = threads,
                              .lockstep = is_cpu ? 1 : (int)min64(32, threads),
                              .units = units,
                              .local_bytes = (int64_t)info(cl, CL_DEVICE_LOCAL_MEM_SIZE),
                              .busy_threads = (int64_t)units * (is_cpu ? 4 : 1024)};
    cl->gpu.device.traits =
        (Traits){.has_groups = true,
                 .is_wide = !is_cpu,
                 .lacks_float64 = !info(cl, CL_DEVICE_DOUBLE_FP_CONFIG),
                 .most_arguments = (int)(info(cl, CL_DEVICE_MAX_PARAMETER_SIZE) / 16) - 1};
}

static void configure(Device *device) {
    OpenCl *cl = (OpenCl *)device;
    if (cl->queue) return;
    if (!cl->loader.handle && !loader_open(&cl->loader, "libOpenCL.so.1"))
        fail(device->ctx, "there is no OpenCL: %s", loader_error());
#define X(name) cl->name = loader_symbol(&cl->loader, #name);
    CALLS(X)
#undef X
    cl_platform_id platform;
    cl_int status;
    check(cl, cl->clGetPlatformIDs(1, &platform, NULL), "find a platform");
    check(cl, cl->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &cl->id, NULL), "find a device");
    cl->gpu.driver = &driver;
    take_limits(cl);
    cl->context = cl->clCreateContext(NULL, 1, &cl->id, NULL, NULL, &status);
    check(cl, status, "open the device");
    cl->queue = cl->clCreateCommandQueue(cl->context, cl->id, 0, &status);
    check(cl, status, "make a queue");
}

static void synchronize(Device *device) {
    OpenCl *cl = (OpenCl *)device;
    check(cl, cl->clFinish(cl->queue), "finish its work");
}

static void close_device(Device *device) {
    OpenCl *cl = (OpenCl *)device;
    gpu_close(device);
    if (cl->queue) cl->clFinish(cl->queue);
    if (cl->queue) cl->clReleaseCommandQueue(cl->queue);
    if (cl->context) cl->clReleaseContext(cl->context);
}

static void *allocate(Device *device, size_t bytes) {
    OpenCl *cl = (OpenCl *)device;
    uintptr_t number = 1;
    while (number < MOST_OBJECTS && cl->objects[number]) number++;
    if (number == MOST_OBJECTS) return NULL;
    cl->objects[number] = cl->clCreateBuffer(cl->context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    return cl->objects[number] ? (void *)(number << OFFSET_BITS) : NULL;
}

static void free_memory(Device *device, void *memory) {
    OpenCl *cl = (OpenCl *)device;
    cl->clReleaseMemObject(object_at(cl, memory));
    cl->objects[(uintptr_t)memory >> OFFSET_BITS] = NULL;
}

static void copy(Device *device, void *to, const void *from, size_t bytes, Direction direction) {
    OpenCl *cl = (OpenCl *)device;
    if (!bytes) return;
    cl_int status = direction == TO_DEVICE
                        ? cl->clEnqueueWriteBuffer(cl->queue, object_at(cl, to), CL_TRUE, offset_of(to),
                                                   bytes, from, 0, NULL, NULL)
                    : direction == TO_HOST
                        ? cl->clEnqueueReadBuffer(cl->queue, object_at(cl, from), CL_TRUE, offset_of(from),
                                                  bytes, to, 0, NULL, NULL)
                        : cl->clEnqueueCopyBuffer(cl->queue, object_at(cl, from), object_at(cl, to),
                                                  offset_of(from), offset_of(to), bytes, 0, NULL, NULL);
    check(cl, status, "copy");
}

const Backend opencl_backend = {
    .name = "cl",
    .about = "OpenCL",
    .size = sizeof(OpenCl),
    .configure = configure,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .prepare = gpu_prepare,
    .launch = gpu_launch,
    .synchronize = synchronize,
};
