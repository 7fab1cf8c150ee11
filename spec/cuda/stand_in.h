// A stand-in for NVIDIA's driver and NVRTC, which runs kernels on the CPU. Work runs as late as it may, so
// that a missing wait shows. Whatever the real driver would refuse, or leaves undefined, ends the process
// with a message.
//
// These variables of the environment are read whenever they matter:
//   STAND_IN_FAIL      NAME=CODE: that call returns that error; from 700 on, so does every later one
//   STAND_IN_DEVICES   how many there are (1)        STAND_IN_ARCH     such as 75 (80)
//   STAND_IN_MEMORY    in bytes (4 GiB)              STAND_IN_VERSION  the driver's (13000)
//   STAND_IN_UNITS     multiprocessors (108)         STAND_IN_FLAGS    for the compiler, such as -O1
//   STAND_IN_SOURCES   a folder in which to keep each source that is compiled
//   STAND_IN_DRY       1: kernels are neither compiled nor run, and reads give what a passed check does
#pragma once

#include "machine.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#include <nvrtc.h>
// How often a function has been called, by its name without a version.
extern "C" int stand_in_count(const char *name);
#pragma GCC visibility pop

#include <cstdlib>
#include <cstring>
#include <functional>
#include <set>
#include <string>

[[noreturn]] void violation(const char *what);
#define REQUIRE(condition) ((condition) ? (void)0 : violation(#condition))

inline long setting(const char *name, long otherwise) {
    return getenv(name) ? atol(getenv(name)) : otherwise;
}

// Holds the one lock for the length of a call, and says how that call is to fail.
struct Call {
    Call(const char *name, bool needs_context);
    ~Call();
    int failure = 0;
};

#define BEGIN(Result, needs_context)                                                                         \
    Call call(__func__, needs_context);                                                                      \
    if (call.failure) return (Result)call.failure
#define WITHOUT_CONTEXT BEGIN(CUresult, false)
#define WITH_CONTEXT BEGIN(CUresult, true)

// Whatever a handle points at. It can be used only while it lives, and in its own context.
struct Resource {
    Resource();
    virtual ~Resource();
    CUcontext context;
};

void require_alive(const Resource *resource);
template <class T> T *alive(T *handle) { return require_alive(handle), handle; }

// driver.cpp
void enqueue(CUstream stream, std::function<void()> work);
// The allocation that holds all of these bytes, or null.
const Resource *allocation_at(CUdeviceptr address, size_t bytes);

// threads.cpp
extern Machine machine;
void run_grid(const Entry &entry, unsigned blocks, unsigned threads, void **parameters);

// A "cubin" is this, and then a shared library.
struct Header {
    char magic[8] = "standin";
    int arch = 0;
    bool is_ptx = false;
    size_t size = 0;
};
