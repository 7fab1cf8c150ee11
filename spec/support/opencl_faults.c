/* A layer for the ICD loader, which makes the real driver below it play the fault that OPENCL_FAULT names. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { FEW_THREADS = 8, ROOM = 1 << 20 };

static cl_icd_dispatch own;
static const cl_icd_dispatch *real;
static int launches;

static bool plays(const char *fault) {
    const char *chosen = getenv("OPENCL_FAULT");
    return chosen && !strcmp(chosen, fault);
}

static cl_int answer(const void *value, size_t size, size_t room, void *to, size_t *to_size) {
    if (to && room < size) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, size);
    if (to_size) *to_size = size;
    return CL_SUCCESS;
}

/* OPENCL_VERSION makes it another driver, of that version. */
static cl_int platform_info(cl_platform_id platform, cl_platform_info what, size_t room, void *to,
                            size_t *size) {
    if (what == CL_PLATFORM_NAME && getenv("OPENCL_VERSION"))
        return answer("Other", sizeof "Other", room, to, size);
    return real->clGetPlatformInfo(platform, what, room, to, size);
}

static cl_int device_info(cl_device_id device, cl_device_info what, size_t room, void *to, size_t *size) {
    const char *version = getenv("OPENCL_VERSION");
    if (what == CL_DRIVER_VERSION && version) return answer(version, strlen(version) + 1, room, to, size);
    if (what == CL_DEVICE_DOUBLE_FP_CONFIG && plays("no float64"))
        return answer(&(cl_device_fp_config){0}, sizeof(cl_device_fp_config), room, to, size);
    return real->clGetDeviceInfo(device, what, room, to, size);
}

static cl_program with_source(cl_context context, cl_uint count, const char **sources, const size_t *sizes,
                              cl_int *status) {
    const char *wrong = "#error the compiler is unwell\n";
    return real->clCreateProgramWithSource(context, count, plays("build") ? &wrong : sources, sizes, status);
}

static cl_program with_binary(cl_context context, cl_uint count, const cl_device_id *devices,
                              const size_t *sizes, const unsigned char **binaries, cl_int *statuses,
                              cl_int *status) {
    if (!plays("binary"))
        return real->clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, status);
    *status = CL_INVALID_BINARY;
    return NULL;
}

static cl_int kernel_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t room,
                          void *to, size_t *size) {
    if (what == CL_KERNEL_WORK_GROUP_SIZE && plays("few threads"))
        return answer(&(size_t){FEW_THREADS}, sizeof(size_t), room, to, size);
    return real->clGetKernelWorkGroupInfo(kernel, device, what, room, to, size);
}

/* The second argument is the offset of the first output. */
static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    if (index != 1 || !plays("stray write")) return real->clSetKernelArg(kernel, index, size, value);
    return real->clSetKernelArg(kernel, index, size, &(cl_ulong){*(const cl_ulong *)value + sizeof(float)});
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dims, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint count, const cl_event *after,
                     cl_event *event) {
    launches++;
    if (plays("few threads") && *local > FEW_THREADS) return CL_INVALID_WORK_GROUP_SIZE;
    if (plays("no room to launch") || (plays("no room at first") && launches == 1))
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return real->clEnqueueNDRangeKernel(queue, kernel, dims, offset, global, local, count, after, event);
}

static cl_int migrate(cl_command_queue queue, cl_uint count, const cl_mem *objects,
                      cl_mem_migration_flags flags, cl_uint waits, const cl_event *after, cl_event *event) {
    size_t bytes = 0;
    real->clGetMemObjectInfo(*objects, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    if (plays("little room") && bytes > ROOM) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return real->clEnqueueMigrateMemObjects(queue, count, objects, flags, waits, after, event);
}

static cl_int event_info(cl_event event, cl_event_info what, size_t room, void *to, size_t *size) {
    if (plays("lost")) return answer(&(cl_int){CL_OUT_OF_RESOURCES}, sizeof(cl_int), room, to, size);
    if (plays("stuck")) return answer(&(cl_int){CL_RUNNING}, sizeof(cl_int), room, to, size);
    return real->clGetEventInfo(event, what, room, to, size);
}

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret) {
    if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
    return answer(&(cl_layer_api_version){CL_LAYER_API_VERSION_100}, sizeof(cl_layer_api_version),
                  param_value_size, param_value, param_value_size_ret);
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch *target_dispatch, cl_uint *num_entries_ret,
                   const cl_icd_dispatch **layer_dispatch_ret) {
    *num_entries_ret = sizeof own / sizeof(void *);
    if (num_entries < *num_entries_ret) return CL_INVALID_VALUE;
    real = target_dispatch;
    own = *real;
    own.clGetPlatformInfo = platform_info;
    own.clGetDeviceInfo = device_info;
    own.clCreateProgramWithSource = with_source;
    own.clCreateProgramWithBinary = with_binary;
    own.clGetKernelWorkGroupInfo = kernel_info;
    own.clSetKernelArg = set_argument;
    own.clEnqueueNDRangeKernel = launch;
    own.clEnqueueMigrateMemObjects = migrate;
    own.clGetEventInfo = event_info;
    *layer_dispatch_ret = &own;
    return CL_SUCCESS;
}
