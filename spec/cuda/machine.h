// What a kernel that was compiled for the CPU and the stand-in know of each other.
#pragma once

struct Machine {
    struct {
        unsigned x;
    } thread, block;
    char *(*shared)(unsigned bytes);
    void (*barrier)();
    // Runs one PTX instruction for the whole warp. The operands are this thread's %0, %1 and so on.
    void (*instruction)(const char *text, unsigned *operands, int count);
};

struct Entry {
    void (*run)(void **parameters);
    const unsigned *sizes; // of the parameters, up to a 0
    unsigned most_threads;
};
