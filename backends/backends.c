/* The back ends that are built in. */
#include "runtime/device.h"

extern const Backend cpu_backend, interp_backend, opencl_backend, cuda_backend, null_backend;

const Backend *const backends[] = {&cpu_backend,  &interp_backend, &opencl_backend,
                                   &cuda_backend, &null_backend,   NULL};
