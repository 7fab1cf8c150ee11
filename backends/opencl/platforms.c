#include "opencl/platforms.h"

#include "os/loader.h"
#include "os/shield.h"

#include <stdio.h>
#include <string.h>

#define LOADER "libOpenCL.so.1"
#define DRIVER_ADVICE "install your GPU's OpenCL driver, or pocl-opencl-icd to run on the processor"

enum { MOST_PLATFORMS = 32, MOST_FOUND = MOST_DEVICES / MOST_BACKENDS };

struct OpenClCalls ocl;

static Mutex lock = PTHREAD_MUTEX_INITIALIZER; /* over the search, and the making of contexts */
static bool has_searched;
static Hardware found[MOST_FOUND];
static int found_count;
static char problem[512];

uint64_t hardware_number(const Hardware *hardware, cl_device_info what) {
    union {
        uint32_t narrow;
        uint64_t wide;
    } value = {.wide = 0};
    size_t size = 0;
    if (ocl.GetDeviceInfo(hardware->id, what, sizeof value, &value, &size) != CL_SUCCESS) return 0;
    return size == sizeof value.narrow ? value.narrow : value.wide;
}

bool hardware_is_cpu(const Hardware *hardware) {
    return (hardware_number(hardware, CL_DEVICE_TYPE) & ~CL_DEVICE_TYPE_DEFAULT) == CL_DEVICE_TYPE_CPU;
}

bool hardware_is_inherited(const Hardware *hardware) { return hardware->forks != fork_count(); }

static int rank(const Hardware *hardware) {
    if (hardware_is_cpu(hardware)) return 0;
    if (!(hardware_number(hardware, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU)) return 1;
    return hardware_number(hardware, CL_DEVICE_HOST_UNIFIED_MEMORY) ? 2 : 3;
}

static void add_device(cl_platform_id platform, cl_device_id id) {
    Hardware h = {.id = id, .platform = platform, .forks = fork_count()};
    ocl.GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof h.platform_name - 1, h.platform_name, NULL);
    ocl.GetDeviceInfo(id, CL_DEVICE_NAME, sizeof h.name - 1, h.name, NULL);
    ocl.GetDeviceInfo(id, CL_DEVICE_VERSION, sizeof h.version - 1, h.version, NULL);
    ocl.GetDeviceInfo(id, CL_DRIVER_VERSION, sizeof h.driver_version - 1, h.driver_version, NULL);
    int place = found_count++;
    for (; place && rank(&found[place - 1]) < rank(&h); place--) found[place] = found[place - 1];
    found[place] = h;
}

static void add_platform(cl_platform_id platform) {
    cl_device_id ids[MOST_FOUND];
    cl_uint count = 0;
    if (ocl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_FOUND, ids, &count) != CL_SUCCESS) return;
    for (cl_uint i = 0; i < count && found_count < MOST_FOUND; i++) add_device(platform, ids[i]);
}

static bool open_loader(void) {
    static Loaded loader;
    bool is_whole = loader_open(&loader, LOADER);
#define X(name) is_whole = is_whole && (ocl.name = loader_symbol(&loader, "cl" #name));
    OPENCL_CALLS(X)
#undef X
    if (!is_whole)
        snprintf(problem, sizeof problem, "there is no loader for OpenCL 1.2 (%.200s): %s", loader_error(),
                 DRIVER_ADVICE);
    return is_whole;
}

static void search(void) {
    if (!open_loader()) return;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (ocl.GetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS) count = 0;
    FOR(i, min64(count, MOST_PLATFORMS)) add_platform(platforms[i]);
    if (!found_count)
        snprintf(problem, sizeof problem, "%s",
                 count ? "the OpenCL drivers find no device: check that the GPU is visible to this user, or "
                         "install the driver that fits it"
                       : "there is no OpenCL driver: " DRIVER_ADVICE);
}

static const char *describe(Arena *arena, const Hardware *h) {
    return arena_format(arena, "%s (%s %s): %d units, %.1f GB, %s", h->name, h->platform_name,
                        h->driver_version, (int)hardware_number(h, CL_DEVICE_MAX_COMPUTE_UNITS),
                        (double)hardware_number(h, CL_DEVICE_GLOBAL_MEM_SIZE) / (1 << 30),
                        hardware_number(h, CL_DEVICE_DOUBLE_FP_CONFIG) ? "float64" : "no float64");
}

Survey opencl_survey(Context *ctx) {
    mutex_lock(&lock);
    if (!has_searched) {
        Shield shield;
        shield_raise(&shield);
        search();
        shield_lower(&shield);
        has_searched = true;
    }
    mutex_unlock(&lock);
    Survey survey = {.problem = found_count ? NULL : problem};
    FOR(i, found_count) PUSH(&ctx->scratch, survey.devices, describe(&ctx->scratch, &found[i]));
    return survey;
}

Hardware *hardware_at(int index) { return &found[index]; }

cl_int hardware_open(Hardware *hardware) {
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)hardware->platform, 0};
    cl_int status = CL_SUCCESS;
    mutex_lock(&lock);
    if (!hardware->context)
        hardware->context = ocl.CreateContext(properties, 1, &hardware->id, NULL, NULL, &status);
    mutex_unlock(&lock);
    return status;
}

const char *status_name(Arena *arena, cl_int status) {
    switch (status) {
#define NAMED(name)                                                                                          \
    case name: return #name
        NAMED(CL_DEVICE_NOT_AVAILABLE);
        NAMED(CL_COMPILER_NOT_AVAILABLE);
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        NAMED(CL_OUT_OF_RESOURCES);
        NAMED(CL_OUT_OF_HOST_MEMORY);
        NAMED(CL_BUILD_PROGRAM_FAILURE);
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        NAMED(CL_INVALID_COMMAND_QUEUE);
        NAMED(CL_INVALID_WORK_GROUP_SIZE);
#undef NAMED
    default: return arena_format(arena, "OpenCL's error %d", status);
    }
}
