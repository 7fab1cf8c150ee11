// Modules, launches and graphs.
#include "stand_in.h"

#include <dlfcn.h>
#include <memory>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

struct CUfunc_st : Resource {
    const Entry *entry; // null in a dry run
    std::weak_ptr<bool> loaded;
};

struct CUmod_st : Resource {
    int file = -1;
    void *library = nullptr;
    std::vector<std::unique_ptr<CUfunc_st>> functions;
    std::shared_ptr<bool> loaded = std::make_shared<bool>(true);
};

namespace {

// A kernel, and a copy of its arguments.
struct Launch {
    CUfunction function;
    unsigned blocks, threads;
    std::vector<CUdeviceptr> arguments, buffers;
    std::weak_ptr<bool> loaded;
};

} // namespace

struct CUgraphNode_st : Resource {
    CUgraph graph;
    Launch launch;
    std::vector<CUgraphNode> dependencies;
};

struct CUgraph_st : Resource {
    std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};

struct CUgraphExec_st : Resource {
    std::vector<std::pair<CUgraphNode, Launch>> steps;

    Launch *find(CUgraphNode node) {
        for (auto &step : steps)
            if (step.first == node) return &step.second;
        return nullptr;
    }
};

namespace {

Launch launch_for(const CUDA_KERNEL_NODE_PARAMS &p) {
    const Entry *entry = alive(p.func)->entry;
    REQUIRE(p.gridDimX >= 1 && p.gridDimX < 1U << 31 && p.blockDimX >= 1 && p.blockDimX <= 1024);
    REQUIRE(p.gridDimY == 1 && p.gridDimZ == 1 && p.blockDimY == 1 && p.blockDimZ == 1);
    REQUIRE(!p.sharedMemBytes && !p.extra && (!entry || p.blockDimX <= entry->most_threads));
    Launch launch = {p.func, p.gridDimX, p.blockDimX, {}, {}, p.func->loaded};
    for (size_t i = 0, total = 0; entry && entry->sizes[i]; i++) {
        size_t size = entry->sizes[i];
        REQUIRE((total = (total + size - 1) / size * size + size) <= 4096);
        memcpy(&launch.arguments.emplace_back(), p.kernelParams[i], size);
        if (allocation_at(launch.arguments.back(), 1)) launch.buffers.push_back(launch.arguments.back());
    }
    return launch;
}

void start(CUstream stream, Launch launch) {
    REQUIRE(!launch.loaded.expired());
    for (CUdeviceptr buffer : launch.buffers) alive(allocation_at(buffer, 1));
    enqueue(stream, [launch]() mutable {
        REQUIRE(!launch.loaded.expired());
        for (CUdeviceptr buffer : launch.buffers) REQUIRE(allocation_at(buffer, 1));
        std::vector<void *> pointers;
        for (CUdeviceptr &argument : launch.arguments) pointers.push_back(&argument);
        if (launch.function->entry)
            run_grid(*launch.function->entry, launch.blocks, launch.threads, pointers.data());
    });
}

// The last nodes go first where the dependencies allow, so that a missing one shows.
void add_step(CUgraphExec executable, CUgraphNode node) {
    if (executable->find(node)) return;
    for (CUgraphNode before : node->dependencies) add_step(executable, before);
    executable->steps.emplace_back(node, node->launch);
}

} // namespace

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    WITH_CONTEXT;
    Header header;
    if (memcmp(image, header.magic, sizeof header.magic)) return CUDA_ERROR_INVALID_IMAGE;
    memcpy(&header, image, sizeof header);
    long arch = setting("STAND_IN_ARCH", 80);
    if (header.arch > arch || (!header.is_ptx && header.arch / 10 != arch / 10))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    CUmodule module = *out = new CUmod_st;
    if (!header.size) return CUDA_SUCCESS;
    module->file = memfd_create("module", MFD_CLOEXEC);
    REQUIRE(write(module->file, (const char *)image + sizeof header, header.size) == (ssize_t)header.size);
    module->library = dlopen(("/proc/self/fd/" + std::to_string(module->file)).c_str(), RTLD_NOW);
    if (!module->library) violation(dlerror());
    *(Machine **)dlsym(module->library, "machine") = &machine;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    WITH_CONTEXT;
    if (alive(module)->library) dlclose(module->library), close(module->file);
    return delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    WITH_CONTEXT;
    void *entry =
        alive(module)->library ? dlsym(module->library, (name + std::string("_entry")).c_str()) : nullptr;
    if (module->library && !entry) return CUDA_ERROR_NOT_FOUND;
    *out = module->functions.emplace_back(new CUfunc_st).get();
    (*out)->entry = (const Entry *)entry;
    (*out)->loaded = module->loaded;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    WITH_CONTEXT;
    start(stream,
          launch_for({function, gx, gy, gz, bx, by, bz, shared, parameters, extra, nullptr, nullptr}));
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    WITH_CONTEXT;
    REQUIRE(!flags);
    return *graph = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    WITH_CONTEXT;
    return delete alive(graph), CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
    WITH_CONTEXT;
    for (size_t i = 0; i < count; i++) REQUIRE(alive(dependencies[i])->graph == graph);
    CUgraphNode node = alive(graph)->nodes.emplace_back(new CUgraphNode_st).get();
    node->graph = graph;
    node->launch = launch_for(*parameters);
    node->dependencies.assign(dependencies, dependencies + count);
    return *out = node, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    WITH_CONTEXT;
    REQUIRE(!flags);
    *out = new CUgraphExec_st;
    for (size_t i = alive(graph)->nodes.size(); i--;) add_step(*out, graph->nodes[i].get());
    return CUDA_SUCCESS;
}

// The node has to be alive, in the graph that the executable was made from.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
    WITH_CONTEXT;
    Launch *launch = alive(executable)->find(alive(node));
    REQUIRE(launch);
    return *launch = launch_for(*parameters), CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    WITH_CONTEXT;
    return delete alive(executable), CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    WITH_CONTEXT;
    for (auto &step : alive(executable)->steps) start(stream, step.second);
    return CUDA_SUCCESS;
}
