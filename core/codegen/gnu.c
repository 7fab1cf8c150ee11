/* The dialect of the CPU's kernels. It includes no header, since parsing the intrinsics alone takes longer
 * than compiling a kernel. */
#include "codegen/dialect.h"

#include <stddef.h>

// clang-format off
static const char prelude[] =
    "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
    "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"
    "typedef unsigned long long u64; typedef float f32; typedef double f64;\n"
    "typedef struct Worker { i64 (*next)(struct Worker *); char *scratch; } Worker;\n"
    "#define VECTOR(t, n) typedef t v##t __attribute__((vector_size(n * sizeof(t))));\n"
    "#define VECTORS(n) enum { LANES = n }; VECTOR(i8, n) VECTOR(i16, n) VECTOR(i32, n) VECTOR(i64, n) \\\n"
    "    VECTOR(u8, n) VECTOR(u16, n) VECTOR(u32, n) VECTOR(u64, n) VECTOR(f32, n) VECTOR(f64, n)\n"
    "#define LIKELY(x) __builtin_expect(x, 1)\n"
    "#define GLOBAL\n"
    "#define LOCAL\n"
    "#define CONVERT(t, x) __builtin_convertvector(x, t)\n"
    "#define VBITCAST(t, x) ((t)(x))\n"
    "#define BITCAST(to, from, x) ((union { from f; to t; }){x}).t\n"
    "#define SELECT(t, bits, mask, a, b) \\\n"
    "    ({ bits m_ = CONVERT(bits, mask); (t)((bits)(a) & m_ | (bits)(b) & ~m_); })\n"
    "#ifdef __clang__\n"
    "#define SHUFFLE(bits, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)\n"
    "#else\n"
    "#define SHUFFLE(bits, a, b, ...) __builtin_shuffle(a, b, (bits){__VA_ARGS__})\n"
    "#endif\n"
    "#define LOAD(space, t, p) ((struct __attribute__((packed, may_alias)) { t v; } *)(p))->v\n"
    "#define STORE(space, t, p, value) LOAD(space, t, p) = value\n"
    "#define LOAD_ALIGNED LOAD\n"
    "#define STORE_ALIGNED STORE\n"
    "#define MATH(name, suffix) __builtin_##name##suffix\n"
    "#define EACH_LANE(t, value) ({ t r_ = {0}; for (int l = 0; l < LANES; l++) r_[l] = value; r_; })\n"
    /* Whether a multiply and an add are fused depends on the processor alone, never on the compiler. */
    "#if !defined(__FMA__) && !defined(__aarch64__)\n"
    "#define FMA(suffix, a, b, c) ((a) * (b) + (c))\n"
    "#define VFMA(t, suffix, kind, a, b, c) ((a) * (b) + (c))\n"
    "#else\n"
    "#define FMA(suffix, a, b, c) __builtin_fma##suffix(a, b, c)\n"
    "#if defined(__clang__)\n"
    "#define VFMA(t, suffix, kind, a, b, c) ({ _Pragma(\"STDC FP_CONTRACT ON\") (a) * (b) + (c); })\n"
    "#elif defined(__FMA__)\n"
    "#define VFMA(t, suffix, kind, a, b, c) \\\n"
    "    ({ t r_ = c; __asm__(\"vfmadd231p\" #kind \" %2, %1, %0\" : \"+v\"(r_) : \"v\"(a), \"v\"(b)); r_; })\n"
    "#else\n"
    "#define VFMA(t, suffix, kind, a, b, c) EACH_LANE(t, FMA(suffix, (a)[l], (b)[l], (c)[l]))\n"
    "#endif\n"
    "#endif\n"
    "#ifdef __AVX__\n"
    "#define VSQRT(t, suffix, kind, a) \\\n"
    "    ({ t r_; __asm__(\"vsqrtp\" #kind \" %1, %0\" : \"=v\"(r_) : \"v\"(a)); r_; })\n"
    "#else\n"
    "#define VSQRT(t, suffix, kind, a) EACH_LANE(t, __builtin_sqrt##suffix((a)[l]))\n"
    "#endif\n"
    "typedef struct { u64 key, position; } Pair;\n"
    "#define SORT(pairs, n, member, team) sort_pairs((Pair *)pairs, n)\n"
    "static inline void sort_pairs(Pair *pairs, i64 n) {\n"
    "    Pair *from = pairs, *to = pairs + n, *swap;\n"
    "    for (i64 run = 1; run < n; run *= 2, swap = from, from = to, to = swap)\n"
    "        for (i64 k = 0; k < n;) {\n"
    "            i64 i = k, middle = n - k < run ? n : k + run, j = middle, end = n - j < run ? n : j + run;\n"
    "            while (k < end)\n"
    "                to[k++] = j == end || (i < middle && from[i].key <= from[j].key) ? from[i++] : from[j++];\n"
    "        }\n"
    "    if (from != pairs) __builtin_memcpy(pairs, from, n * sizeof *pairs);\n"
    "}\n"
    /* Keeps those that beat the last of the best so far, and sorts them again whenever they have doubled. */
    "static inline void select_pairs(Pair *pairs, i64 n, i64 wanted) {\n"
    "    if (4 * wanted > n) return sort_pairs(pairs, n);\n"
    "    Pair *best = pairs + n;\n"
    "    for (i64 i = 0, kept = 0; i < n; kept = wanted) {\n"
    "        for (; i < n && kept < 2 * wanted; i++)\n"
    "            if (i < 2 * wanted || pairs[i].key < best[wanted - 1].key) best[kept++] = pairs[i];\n"
    "        sort_pairs(best, kept);\n"
    "    }\n"
    "    __builtin_memcpy(pairs, best, wanted * sizeof *pairs);\n"
    "}\n";
// clang-format on

const Dialect gnu_dialect = {
    .prelude = prelude,
    .head = "void KERNEL(void *const *buffers, const void *scalars, Worker *worker) {",
    .buffer = "buffers[#]",
    .param = "((const $ *)scalars)[#]",
    .scratch = "char *scratch = worker->scratch;",
    .tasks = "for (i64 $; ($ = worker->next(worker)) >= 0;) {",
    .unroll = "",
    .prefetch = "__builtin_prefetch($);",
    .vector_start = "($){",
    .vector_end = "}",
    .element = "$[#]",
    .selects = true,
    .wraps = true,
};
