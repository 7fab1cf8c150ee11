// As much of CUDA C++ as kernels use, for a compiler of plain C++. compiler.cpp puts it before each source.
#include "machine.h"

extern "C" {
Machine *machine;
// clang-format off
#define MATH1(name) float name##f(float); double name(double);
#define MATH2(name) float name##f(float, float); double name(double, double);
MATH1(sqrt) MATH1(floor) MATH1(ceil) MATH1(trunc) MATH1(rint) MATH1(exp) MATH1(exp2) MATH1(expm1) MATH1(log)
MATH1(log2) MATH1(log1p) MATH1(sin) MATH1(cos) MATH1(tan) MATH1(asin) MATH1(acos) MATH1(atan) MATH1(sinh)
MATH1(cosh) MATH1(tanh) MATH1(asinh) MATH1(acosh) MATH1(atanh) MATH1(erf) MATH2(pow) MATH2(atan2) MATH2(fmod)
float fmaf(float, float, float);
double fma(double, double, double);
// clang-format on
}

#define __device__
#define __global__
#define __forceinline__ inline
#define __align__(bytes) alignas(bytes)
#define __launch_bounds__(...)
#define __syncthreads() machine->barrier()
#define __cvta_generic_to_shared(p) ((const char *)(p) - machine->shared(0))
#define threadIdx machine->thread
#define blockIdx machine->block
#define memcpy __builtin_memcpy

// An operand of an `asm` statement. It is written only if its constraint allows that.
struct Operand {
    unsigned bits = 0xDEADBEEF;
    void *output = nullptr;

    template <class T> Operand(const char *constraint, T &&value) {
        static_assert(sizeof value == 4, "a register has 32 bits");
        if (*constraint != '=') memcpy(&bits, &value, 4);
        if (*constraint == '=' || *constraint == '+') output = (void *)&value;
    }
};

template <class... Operands> static void ptx(const char *text, Operands... operands) {
    unsigned bits[] = {operands.bits...}, *next = bits;
    machine->instruction(text, bits, sizeof...(operands));
    ((operands.output ? memcpy(operands.output, next, 4) : nullptr, next++), ...);
}

template <class T> static T __shfl_xor_sync(unsigned mask, T x, int lanes) {
    ptx("shfl.sync.bfly.b32 %0, %0, %1, 31, %2;", Operand("+r", x), Operand("r", lanes), Operand("r", mask));
    return x;
}

namespace {
template <auto kernel> struct Caller;
template <class... Parameters, void (*kernel)(Parameters...)> struct Caller<kernel> {
    static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0};
    Caller(Parameters... values) { kernel(values...); }
    static void run(void **next) { Caller{*(Parameters *)*next++...}; }
};
} // namespace

#define ENTRY(kernel, threads) NAMED_ENTRY(kernel, threads)
#define NAMED_ENTRY(kernel, threads)                                                                         \
    extern "C" const Entry kernel##_entry = {Caller<kernel>::run, Caller<kernel>::sizes, threads};
