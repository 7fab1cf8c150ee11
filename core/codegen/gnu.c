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
    "#if !defined(__clang__) && (defined(__AVX2__) || defined(__aarch64__))\n"
    /* gcc takes a lane at a time between bytes and anything wider than shorts. */
    "#define CONVERT(t, x) __builtin_convertvector(__builtin_choose_expr((sizeof(t) == LANES) != (sizeof(x) == LANES), \\\n"
    "    __builtin_convertvector(x, vi16), x), t)\n"
    "#else\n"
    "#define CONVERT(t, x) __builtin_convertvector(x, t)\n"
    "#endif\n"
    "#define VBITCAST(t, x) ((t)(x))\n"
    "#define BITCAST(to, from, x) ((union { from f_; to t_; }){x}).t_\n"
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
    /* Other threads see these stores after the pool's next atomic exchange, which on x86 is a full fence. */
    "#ifdef __clang__\n"
    "#define STREAM(space, t, p, v) \\\n"
    "    if (in_place || (u64)(p) % sizeof(t)) STORE(space, t, p, v); else __builtin_nontemporal_store(v, (t *)(p))\n"
    "#else\n"
    "#define STREAM STORE\n"
    "#endif\n"
    "#define MATH(name, suffix) __builtin_##name##suffix\n"
    "#define EACH_LANE(t, value) ({ t r_ = {0}; for (int l = 0; l < LANES; l++) r_[l] = value; r_; })\n"

    /* Instructions that a compiler finds only at times are spelled out, for vectors that fill one register.
     * Others take the plain form, and `spare` stands in for them in the branch that is never taken. */
    "#if defined(__AVX512F__)\n"
    "#define WIDEST 64\n"
    "#elif defined(__AVX__)\n"
    "#define WIDEST 32\n"
    "#else\n"
    "#define WIDEST 16\n"
    "#endif\n"
    "extern f32 spare __attribute__((vector_size(16)));\n"
    "#define FITS(v) (sizeof(v) >= 16 && sizeof(v) <= WIDEST)\n"
    "#define R(v) __builtin_choose_expr(FITS(v), v, spare)\n"
    "#define NATIVE(t, first, fits, plain, ...) ({ t r_ = first; if (fits) __asm__(__VA_ARGS__); else r_ = plain; r_; })\n"
    "#define ROOTS(t, suffix, a) EACH_LANE(t, __builtin_sqrt##suffix((a)[l]))\n"
    "#define FUSED(t, suffix, a, b, c) EACH_LANE(t, __builtin_fma##suffix((a)[l], (b)[l], (c)[l]))\n"
    "#define ANY_PAIR(mask) ({ union { vi32 all; u64 pairs[LANES / 2]; } u_ = {mask}; u64 any_ = 0; \\\n"
    "    _Pragma(\"GCC unroll 8\") for (int l = 0; l < LANES / 2; l++) any_ |= u_.pairs[l]; any_; })\n"

    "#if defined(__x86_64__)\n"
    "#ifdef __AVX__\n"
    "#define V \"v\"\n"
    "#define OF_TWO(name, a, b) \"v\" name \" %2, %1, %0\" : \"=v\"(R(r_)) : \"v\"(R(a)), \"v\"(R(b))\n"
    "#else\n"
    "#define V\n"
    "#define OF_TWO(name, a, b) name \" %1, %0\" : \"+x\"(R(r_)) : \"x\"(R(b))\n"
    "#endif\n"
    "#define EXTREME(t, name, kind, mask, a, b, plain) NATIVE(t, a, FITS(t), plain, OF_TWO(#name \"p\" #kind, a, b))\n"
    "#define ANY(mask) __builtin_expect(NATIVE(u64, 0, LANES <= 8 && FITS(mask), ANY_PAIR(mask), \\\n"
    "    V \"movmskps %1, %k0\" : \"=r\"(r_) : \"x\"(R(mask))) != 0, 0)\n"
    "#define VSQRT(t, suffix, kind, a) \\\n"
    "    NATIVE(t, a, FITS(t), ROOTS(t, suffix, a), V \"sqrtp\" #kind \" %0, %0\" : \"+v\"(R(r_)))\n"
    "#define NATIVE_FMA(t, suffix, kind, a, b, c) NATIVE(t, c, FITS(t), FUSED(t, suffix, a, b, c), \\\n"
    "    \"vfmadd231p\" #kind \" %2, %1, %0\" : \"+v\"(R(r_)) : \"v\"(R(a)), \"vm\"(R(b)))\n"
    "#define WIDEN(h) NATIVE(f32, BITCAST(f32, u32, h), 1, 0, \"vcvtph2ps %0, %0\" : \"+x\"(r_))\n"
    "#define NARROW(x) BITCAST(u16, f32, NATIVE(f32, x, 1, 0, \"vcvtps2ph $0, %0, %0\" : \"+x\"(r_)))\n"
    "#define VWIDEN(h) NATIVE(vf32, {0}, FITS(vf32) && FITS(vu16), EACH_LANE(vf32, WIDEN(h[l])), \\\n"
    "    \"vcvtph2ps %1, %0\" : \"=v\"(R(r_)) : \"v\"(R(h)))\n"
    "#define VNARROW(x) NATIVE(vu16, {0}, FITS(vf32) && FITS(vu16), EACH_LANE(vu16, NARROW(x[l])), \\\n"
    "    \"vcvtps2ph $0, %1, %0\" : \"=v\"(R(r_)) : \"v\"(R(x)))\n"
    "#else\n"
    "#define ANY(mask) __builtin_expect(ANY_PAIR(mask) != 0, 0)\n"
    /* Seeing the comparison, an older clang would use fmax, which turns -0 into 0. */
    "#if defined(__aarch64__) && defined(__clang__) && __clang_major__ < 19\n"
    "#define EXTREME(t, name, kind, mask, a, b, plain) \\\n"
    "    ({ __auto_type hidden_ = mask; __asm__(\"\" : \"+w\"(hidden_)); __auto_type mask = hidden_; plain; })\n"
    "#else\n"
    "#define EXTREME(t, name, kind, mask, a, b, plain) plain\n"
    "#endif\n"
    "#endif\n"

    "#if defined(__aarch64__)\n"
    "#define AS_s(n) \" %\" #n \".4s\"\n"
    "#define AS_d(n) \" %\" #n \".2d\"\n"
    "#define VSQRT(t, suffix, kind, a) \\\n"
    "    NATIVE(t, a, FITS(t), ROOTS(t, suffix, a), \"fsqrt\" AS_##kind(0) \",\" AS_##kind(0) : \"+w\"(R(r_)))\n"
    "#define NATIVE_FMA(t, suffix, kind, a, b, c) NATIVE(t, c, FITS(t), FUSED(t, suffix, a, b, c), \\\n"
    "    \"fmla\" AS_##kind(0) \",\" AS_##kind(1) \",\" AS_##kind(2) : \"+w\"(R(r_)) : \"w\"(R(a)), \"w\"(R(b)))\n"
    "#define WIDEN(h) NATIVE(f32, BITCAST(f32, u32, h), 1, 0, \"fcvt %s0, %h0\" : \"+w\"(r_))\n"
    "#define NARROW(x) BITCAST(u16, f32, NATIVE(f32, x, 1, 0, \"fcvt %h0, %s0\" : \"+w\"(r_)))\n"
    "#define VWIDEN(h) \\\n"
    "    NATIVE(vf32, {0}, FITS(vf32), EACH_LANE(vf32, WIDEN(h[l])), \"fcvtl %0.4s, %1.4h\" : \"=w\"(r_) : \"w\"(h))\n"
    "#define VNARROW(x) \\\n"
    "    NATIVE(vu16, {0}, FITS(vf32), EACH_LANE(vu16, NARROW(x[l])), \"fcvtn %0.4h, %1.4s\" : \"=w\"(r_) : \"w\"(x))\n"
    "#elif !defined(__x86_64__)\n"
    "#define VSQRT(t, suffix, kind, a) ROOTS(t, suffix, a)\n"
    "#endif\n"

    /* Masks work on 32-bit words. AVX2's masked store is slower than the few moves that a fixed count takes. */
    "#if defined(__AVX2__)\n"
    "typedef f32 Words __attribute__((vector_size(WIDEST)));\n"
    "#define MASKS(t) (sizeof(t) == WIDEST && sizeof(t) >= 4 * LANES)\n"
    "#define WORDS(n) ((i32)((n) < 0 ? 0 : (n) < LANES ? (n) : LANES) * (WIDEST / 4 / LANES))\n"
    "#if defined(__AVX512F__)\n"
    "#define MASKED_LOAD(p, n) __builtin_ia32_loadups512_mask((f32 *)(p), (Words){0}, (1 << WORDS(n)) - 1)\n"
    "#define MASKED_STORE(p, n, v) __builtin_ia32_storeups512_mask((f32 *)(p), v, (1 << WORDS(n)) - 1)\n"
    "#else\n"
    "#define MASK(n) ((i32 __attribute__((vector_size(32)))){0, 1, 2, 3, 4, 5, 6, 7} < WORDS(n))\n"
    "#define MASKED_LOAD(p, n) __builtin_ia32_maskloadps256((Words *)(p), MASK(n))\n"
    "#define MASKED_STORE(p, n, v) __builtin_ia32_maskstoreps256((Words *)(p), MASK(n), v)\n"
    "#endif\n"
    "#define LOAD_SOME(t, p, n, plain) (MASKS(t) ? BITCAST(t, Words, MASKED_LOAD(p, n)) : plain)\n"
    "#define STORE_SOME(t, p, n, v, plain) if (MASKS(t) && (WIDEST == 64 || !__builtin_constant_p(n))) \\\n"
    "    MASKED_STORE(p, n, BITCAST(Words, t, v)); else { plain }\n"
    "#else\n"
    "#define LOAD_SOME(t, p, n, plain) plain\n"
    "#define STORE_SOME(t, p, n, v, plain) plain\n"
    "#endif\n"

    /* Whether a multiply and an add are fused depends on the processor alone, never on the compiler. */
    "#if !defined(__FMA__) && !defined(__aarch64__)\n"
    "#define FMA(suffix, a, b, c) ((a) * (b) + (c))\n"
    "#define VFMA(t, suffix, kind, a, b, c) ((a) * (b) + (c))\n"
    "#else\n"
    "#define FMA(suffix, a, b, c) __builtin_fma##suffix(a, b, c)\n"
    "#ifdef __clang__\n"
    "#define VFMA(t, suffix, kind, a, b, c) ({ _Pragma(\"STDC FP_CONTRACT ON\") (a) * (b) + (c); })\n"
    "#else\n"
    "#define VFMA NATIVE_FMA\n"
    "#endif\n"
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
    "}\n";
// clang-format on

const Dialect gnu_dialect = {
    .prelude = prelude,
    .head = "void KERNEL(void *const *buffers, const void *scalars, Worker *worker) {",
    .buffer = "buffers[#]",
    .param = "((const $ *)scalars)[#]",
    .scratch = "char *scratch = worker->scratch;",
    .tasks = "for (i64 $; ($ = worker->next(worker)) >= 0;) {",
    .unroll = "_Pragma(\"GCC unroll 4\") ",
    .prefetch = "__builtin_prefetch($);",
    .vector_start = "($){",
    .vector_end = "}",
    .element = "$[#]",
    .wraps = true,
    .for_processors = true,
};
