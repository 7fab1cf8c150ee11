/* The ICD loader and its devices, which belong to the whole process. They are found once, and stay. */
#pragma once

#include "runtime/device.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

// clang-format off
#define OPENCL_CALLS(X) \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) X(CreateContext) \
    X(CreateCommandQueue) X(ReleaseCommandQueue) X(Flush) X(Finish) \
    X(EnqueueMarkerWithWaitList) X(GetEventInfo) X(ReleaseEvent) \
    X(CreateBuffer) X(ReleaseMemObject) X(EnqueueMigrateMemObjects) \
    X(EnqueueWriteBuffer) X(EnqueueReadBuffer) X(EnqueueCopyBuffer) \
    X(CreateProgramWithSource) X(CreateProgramWithBinary) X(BuildProgram) X(GetProgramBuildInfo) \
    X(GetProgramInfo) X(ReleaseProgram) \
    X(CreateKernel) X(GetKernelWorkGroupInfo) X(SetKernelArg) X(EnqueueNDRangeKernel) X(ReleaseKernel)
// clang-format on

/* The loader's functions, once a survey has found a device. */
extern struct OpenClCalls {
#define X(name) __typeof__(cl##name) *name;
    OPENCL_CALLS(X)
#undef X
} ocl;

typedef struct Hardware {
    cl_device_id id;
    cl_platform_id platform;
    char name[256], platform_name[128], version[256], driver_version[128];
    unsigned forks;         /* a driver's threads do not come along into the child of a fork */
    cl_context context;     /* one for all Lua states, so that they can share memory and kernels */
    _Atomic int64_t in_use; /* bytes */
} Hardware;

/* GPUs come first, and among them those with memory of their own. */
Survey opencl_survey(Context *ctx);
Hardware *hardware_at(int index);
/* Makes its context if there is none yet. */
cl_int hardware_open(Hardware *hardware);
/* A property that is a number or a set of bits; 0 if the driver does not say. */
uint64_t hardware_number(const Hardware *hardware, cl_device_info what);
bool hardware_is_cpu(const Hardware *hardware);
/* Whether this is the child of a fork, and it was the parent that found the device. */
bool hardware_is_inherited(const Hardware *hardware);

const char *status_name(Arena *arena, cl_int status);
