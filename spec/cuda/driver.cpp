// Devices, contexts, streams and memory.
#include "stand_in.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <map>
#include <mutex>

struct CUctx_st {
    int retained;
};

struct CUstream_st : Resource {
    std::deque<std::function<void()>> work;
    size_t done = 0;

    size_t end() const { return done + work.size(); }
    void run_to(size_t stop) {
        for (; done < stop; done++, work.pop_front()) work.front()();
    }
};

struct CUevent_st : Resource {
    CUstream stream = nullptr;
    size_t position = 0;
};

namespace {

constexpr size_t MARGIN = 256;
constexpr char UNWRITTEN = -1;

struct Allocation : Resource {
    size_t bytes;
    bool pinned;
};

// Never destroyed, since other threads and exit handlers may still call.
struct State {
    std::mutex lock;
    std::map<std::string, int> counts;
    std::set<const Resource *> resources;
    std::set<CUstream> streams;
    std::map<CUdeviceptr, Allocation> allocations;
    CUctx_st contexts[8] = {};
    size_t used = 0;
    int lost = 0;
    bool initialized = false;
} &state = *new State;

thread_local CUcontext stack[16];
thread_local int depth;
thread_local const char *current_call;

CUcontext current() { return depth ? stack[depth - 1] : nullptr; }
bool is_device(CUdevice device) {
    return state.initialized && device >= 0 && device < setting("STAND_IN_DEVICES", 1);
}

const Allocation *find(CUdeviceptr address, size_t bytes, bool pinned) {
    auto found = state.allocations.upper_bound(address);
    if (found == state.allocations.begin()) return nullptr;
    auto &[start, allocation] = *--found;
    return allocation.pinned == pinned && address + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

void *allocate(size_t bytes, bool pinned) {
    REQUIRE(bytes > 0);
    if (!pinned && state.used + bytes > (size_t)setting("STAND_IN_MEMORY", 4L << 30)) return nullptr;
    char *memory = (char *)aligned_alloc(MARGIN, (bytes / MARGIN + 3) * MARGIN) + MARGIN;
    memset(memory - MARGIN, UNWRITTEN, (pinned ? 0 : bytes) + MARGIN);
    memset(memory + bytes, UNWRITTEN, MARGIN);
    Allocation &allocation = state.allocations[(CUdeviceptr)memory];
    allocation.bytes = bytes;
    allocation.pinned = pinned;
    state.used += pinned ? 0 : bytes;
    return memory;
}

// The manual does not promise that freeing waits, so work that is still to run finds the memory gone.
CUresult release(CUdeviceptr address, bool pinned) {
    REQUIRE(state.allocations.count(address) && state.allocations[address].pinned == pinned);
    size_t bytes = alive(&state.allocations[address])->bytes;
    char *memory = (char *)address;
    for (size_t i = 0; i < MARGIN; i++)
        REQUIRE((memory - MARGIN)[i] == UNWRITTEN && memory[bytes + i] == UNWRITTEN);
    state.used -= pinned ? 0 : bytes;
    state.allocations.erase(address);
    free(memory - MARGIN);
    return CUDA_SUCCESS;
}

CUresult copy(CUstream stream, void *to, bool to_device, const void *from, bool from_device, size_t bytes) {
    if (to_device) alive(allocation_at((CUdeviceptr)to, bytes));
    if (from_device) alive(allocation_at((CUdeviceptr)from, bytes));
    enqueue(stream, [=] {
        REQUIRE(!to_device || allocation_at((CUdeviceptr)to, bytes));
        REQUIRE(!from_device || allocation_at((CUdeviceptr)from, bytes));
        REQUIRE((char *)to + bytes <= from || (const char *)from + bytes <= to);
        memcpy(to, from, bytes);
        if (!to_device && setting("STAND_IN_DRY", 0))
            std::fill_n((double *)to, bytes / sizeof(double), -HUGE_VAL);
    });
    return CUDA_SUCCESS;
}

} // namespace

void violation(const char *what) {
    fprintf(stderr, "stand-in: %s requires %s\n", current_call, what);
    abort();
}

Call::Call(const char *symbol, bool needs_context) {
    state.lock.lock();
    current_call = symbol;
    std::string name(symbol, strcspn(symbol, "_"));
    state.counts[name]++;
    REQUIRE(!needs_context || (current() && current()->retained));
    const char *wanted = getenv("STAND_IN_FAIL");
    if (wanted && !strncmp(wanted, (name + "=").c_str(), name.size() + 1))
        failure = atoi(wanted + name.size() + 1);
    if (failure >= 700) state.lost = failure;
    if (needs_context && state.lost) failure = state.lost;
}

Call::~Call() { state.lock.unlock(); }

Resource::Resource() : context(current()) { state.resources.insert(this); }
Resource::~Resource() { state.resources.erase(this); }

void require_alive(const Resource *resource) {
    REQUIRE(state.resources.count(resource));
    REQUIRE(resource->context == current());
}

void enqueue(CUstream stream, std::function<void()> work) { alive(stream)->work.push_back(std::move(work)); }
const Resource *allocation_at(CUdeviceptr address, size_t bytes) { return find(address, bytes, false); }

int stand_in_count(const char *name) {
    std::lock_guard<std::mutex> held(state.lock);
    return state.counts[name];
}

CUresult cuInit(unsigned flags) {
    WITHOUT_CONTEXT;
    REQUIRE(!flags);
    state.initialized = setting("STAND_IN_DEVICES", 1);
    return state.initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    return *version = setting("STAND_IN_VERSION", 13000), CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char **text) { return *text = "a fault", CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *count) {
    WITHOUT_CONTEXT;
    REQUIRE(state.initialized);
    return *count = setting("STAND_IN_DEVICES", 1), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(ordinal));
    return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(device));
    return snprintf(name, length, "Stand-in %d", device), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(device));
    return *bytes = setting("STAND_IN_MEMORY", 4L << 30), CUDA_SUCCESS;
}

// An A100's, unless STAND_IN_UNITS asks for few, which gives small tensors the tiles of large ones.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(device));
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = setting("STAND_IN_UNITS", 108); break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 48 << 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = setting("STAND_IN_ARCH", 80) / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = setting("STAND_IN_ARCH", 80) % 10; break;
    default: violation("an attribute that the stand-in knows");
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(device));
    return (*context = &state.contexts[device])->retained++, CUDA_SUCCESS;
}

// A host that keeps the context would keep whatever was left in it.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    WITHOUT_CONTEXT;
    REQUIRE(is_device(device) && state.contexts[device].retained > 0);
    if (--state.contexts[device].retained || state.lost) return CUDA_SUCCESS;
    for (const Resource *left : state.resources) REQUIRE(left->context != &state.contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    WITHOUT_CONTEXT;
    REQUIRE(context && context->retained && depth < 16);
    return stack[depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    WITHOUT_CONTEXT;
    REQUIRE(depth > 0);
    return *context = stack[--depth], CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current(), CUDA_SUCCESS; }

CUresult cuCtxSynchronize() {
    WITH_CONTEXT;
    for (CUstream stream : state.streams)
        if (stream->context == current()) stream->run_to(stream->end());
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    WITH_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING); // or it would wait for a host's default stream
    return state.streams.insert(*stream = new CUstream_st), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    WITH_CONTEXT;
    alive(stream)->run_to(stream->end());
    state.streams.erase(stream);
    return delete stream, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    WITH_CONTEXT;
    return alive(stream)->run_to(stream->end()), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    WITH_CONTEXT;
    return *event = new CUevent_st, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    WITH_CONTEXT;
    return delete alive(event), CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    WITH_CONTEXT;
    alive(event)->stream = alive(stream);
    return event->position = stream->end(), CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    WITH_CONTEXT;
    REQUIRE(!flags);
    enqueue(stream, [other = alive(event)->stream, position = event->position] {
        if (state.streams.count(other)) other->run_to(position);
    });
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    WITH_CONTEXT;
    return (*address = (CUdeviceptr)allocate(bytes, false)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocHost(void **memory, size_t bytes) {
    WITH_CONTEXT;
    return *memory = allocate(bytes, true), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    WITH_CONTEXT;
    return release(address, false);
}

CUresult cuMemFreeHost(void *memory) {
    WITH_CONTEXT;
    return release((CUdeviceptr)memory, true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    WITH_CONTEXT;
    REQUIRE(!find((CUdeviceptr)from, 1, true) || find((CUdeviceptr)from, bytes, true));
    return copy(stream, (void *)to, true, from, false, bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    WITH_CONTEXT;
    return copy(stream, to, false, (void *)from, true, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    WITH_CONTEXT;
    return copy(stream, (void *)to, true, (void *)from, true, bytes);
}
