/* The dialect of CUDA C++, which needs no header. A vector is a struct of four lanes. */
#include "codegen/dialect.h"

// clang-format off
static const char prelude[] =
    "#define FUNCTION static __device__ __forceinline__\n"
    /* With `words`, narrow lanes stay packed in their registers while they are only copied. */
    "template <class T> struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Vector {\n"
    "    union { unsigned words[sizeof(T)]; struct { T s0, s1, s2, s3; }; };\n"
    "    Vector() = default;\n"
    "    __device__ __forceinline__ Vector(T a, T b, T c, T d) : s0(a), s1(b), s2(c), s3(d) {}\n"
    "};\n"
    "#define TYPE(c, t) typedef c t; typedef Vector<c> v##t;\n"
    "TYPE(signed char, i8) TYPE(short, i16) TYPE(int, i32) TYPE(long long, i64)\n"
    "TYPE(unsigned char, u8) TYPE(unsigned short, u16) TYPE(unsigned, u32) TYPE(unsigned long long, u64)\n"
    "TYPE(float, f32) TYPE(double, f64)\n"
    "template <class To, class From> FUNCTION To bitcast(From x) { To y; memcpy(&y, &x, sizeof y); return y; }\n"
    "#define VECTORS(n)\n"
    "#define GLOBAL\n"
    "#define LOCAL\n"
    "#define BARRIER __syncthreads()\n"
    "#define BITCAST(to, from, x) bitcast<to>((from)(x))\n"
    "#define MATH(name, suffix) name##suffix\n"
    "#define FMA(suffix, a, b, c) fma##suffix(a, b, c)\n"

    /* Functions, since nested macros would repeat their operands for each lane and take minutes to compile. */
    "#define EACH(F, ...) (F(s0, __VA_ARGS__), F(s1, __VA_ARGS__), F(s2, __VA_ARGS__), F(s3, __VA_ARGS__))\n"
    "#define ONE(s, f) f(a.s)\n"
    "#define TWO(s, op) a.s op b.s\n"
    "#define UNSIGNED(s, op) decltype(a.s + 0u)(a.s) op b.s\n"
    "#define MASK(s, op) -(a.s op b.s)\n"
    "#define THREE(s, f) f(a.s, b.s, c.s)\n"
    "#define CHOICE(s, mask) mask.s ? a.s : b.s\n"
    "#define UNARY(name, f) template <class V> FUNCTION V name(V a) { return V EACH(ONE, f); }\n"
    "#define BINARY(R, F, op) template <class T> FUNCTION Vector<R> operator op(Vector<T> a, Vector<T> b) { \\\n"
    "    return Vector<R> EACH(F, op); }\n"
    "UNARY(operator-, -) UNARY(operator~, ~) UNARY(rootsf, sqrtf) UNARY(roots, sqrt)\n"
    "BINARY(T, TWO, +) BINARY(T, TWO, -) BINARY(T, UNSIGNED, *) BINARY(T, TWO, /) BINARY(T, TWO, %)\n"
    "BINARY(T, TWO, &) BINARY(T, TWO, |) BINARY(T, TWO, ^) BINARY(T, UNSIGNED, <<) BINARY(T, TWO, >>)\n"
    "BINARY(i32, MASK, <) BINARY(i32, MASK, <=) BINARY(i32, MASK, >) BINARY(i32, MASK, ==) BINARY(i32, MASK, !=)\n"
    "FUNCTION vf32 fused(vf32 a, vf32 b, vf32 c) { return vf32 EACH(THREE, fmaf); }\n"
    "FUNCTION vf64 fused(vf64 a, vf64 b, vf64 c) { return vf64 EACH(THREE, fma); }\n"
    "template <class V> FUNCTION V chosen(vi32 mask, V a, V b) { return V EACH(CHOICE, mask); }\n"
    "template <class V, class W> FUNCTION V converted(W a) { return V EACH(ONE, +); }\n"
    "#define VFMA(t, suffix, kind, a, b, c) fused(a, b, c)\n"
    "#define VSQRT(t, suffix, kind, a) roots##suffix(a)\n"
    "#define CONVERT(t, v) converted<t>(v)\n"
    "#define VBITCAST(t, v) bitcast<t>(v)\n"
    "#define SELECT(t, bits, mask, a, b) chosen(mask, a, b)\n"
    "#define ANY(mask) (mask.s0 | mask.s1 | mask.s2 | mask.s3)\n"
    "#define LOAD(space, t, p) t((p)[0], (p)[1], (p)[2], (p)[3])\n"
    "#define STORE(space, t, p, v) { t lanes = v; auto at = p; at[0] = lanes.s0, at[1] = lanes.s1; \\\n"
    "    at[2] = lanes.s2, at[3] = lanes.s3; }\n"
    "#define LOAD_ALIGNED(space, t, p) *(t *)(p)\n"
    "#define STORE_ALIGNED(space, t, p, v) *(t *)(p) = v\n"
    TEAM_SORT

    /* Templates, so that only a kernel that uses tensor cores needs a GPU that has them. */
    "#define FRAGMENT(name, how) template <class T> FUNCTION vu32 name(const T *row) { \\\n"
    "    vu32 x; \\\n"
    "    asm volatile(\"ldmatrix.sync.aligned.m8n8.x4\" how \".shared.b16 {%0, %1, %2, %3}, [%4];\" \\\n"
    "        : \"=r\"(x.s0), \"=r\"(x.s1), \"=r\"(x.s2), \"=r\"(x.s3) : \"r\"((u32)__cvta_generic_to_shared(row)) \\\n"
    "        : \"memory\"); \\\n"
    "    return x; }\n"
    "FRAGMENT(fragment, \"\") FRAGMENT(transposed_fragment, \".trans\")\n"
    "#define MMA(name, shape, type) template <int half> FUNCTION vf32 name(vu32 a, vu32 b, vf32 c) { \\\n"
    "    asm volatile(\"mma.sync.aligned.\" shape \".row.col.f32\" type type \".f32\" \\\n"
    "        \" {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\" \\\n"
    "        : \"+f\"(c.s0), \"+f\"(c.s1), \"+f\"(c.s2), \"+f\"(c.s3) \\\n"
    "        : \"r\"(a.s0), \"r\"(a.s1), \"r\"(a.s2), \"r\"(a.s3), \"r\"(half ? b.s2 : b.s0), \"r\"(half ? b.s3 : b.s1)); \\\n"
    "    return c; }\n"
    "MMA(mma_float16, \"m16n8k16\", \".f16\") MMA(mma_bfloat16, \"m16n8k16\", \".bf16\")\n"
    "MMA(mma_float32, \"m16n8k8\", \".tf32\")\n"
    "FUNCTION vf32 mma_row(vf32 c) {\n"
    "    bool odd = threadIdx.x & 1;\n"
    "    f32 x = __shfl_xor_sync(~0u, odd ? c.s0 : c.s2, 1), y = __shfl_xor_sync(~0u, odd ? c.s1 : c.s3, 1);\n"
    "    return odd ? vf32(x, y, c.s2, c.s3) : vf32(c.s0, c.s1, x, y);\n"
    "}\n";
// clang-format on

const Dialect cuda_dialect = {
    .prelude = prelude,
    .head = "extern \"C\" __global__ void __launch_bounds__(#, 1) KERNEL($) {",
    .buffer_parameter = "char *m#",
    .buffer = "m#",
    .param = "p#",
    .scratch = "__shared__ __align__(16) char scratch[#];",
    .tasks = "{ i32 $ = blockIdx.x;",
    .thread = "{ i32 $ = threadIdx.x;",
    .unroll = "_Pragma(\"unroll\") ",
    .rolled = "_Pragma(\"unroll 1\") ",
    .vector_start = "$(",
    .vector_end = ")",
    .element = "$.s#",
};
