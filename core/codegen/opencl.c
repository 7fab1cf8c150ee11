/* The dialect of OpenCL C 1.2. LANES has to be defined before the prelude. A kernel cannot be given an
 * address, so each buffer comes as a memory object and an offset into it. */
#include "codegen/dialect.h"

// clang-format off
static const char prelude[] =
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "#define PASTE_(a, b) a##b\n"
    "#define PASTE(a, b) PASTE_(a, b)\n"
    "#define i8 char\n#define i16 short\n#define i32 int\n#define i64 long\n"
    "#define u8 uchar\n#define u16 ushort\n#define u32 uint\n#define u64 ulong\n"
    "#define f32 float\n#define f64 double\n"
    "#define vi8 PASTE(char, LANES)\n#define vi16 PASTE(short, LANES)\n"
    "#define vi32 PASTE(int, LANES)\n#define vi64 PASTE(long, LANES)\n"
    "#define vu8 PASTE(uchar, LANES)\n#define vu16 PASTE(ushort, LANES)\n"
    "#define vu32 PASTE(uint, LANES)\n#define vu64 PASTE(ulong, LANES)\n"
    "#define vf32 PASTE(float, LANES)\n#define vf64 PASTE(double, LANES)\n"
    "#ifdef cl_khr_fp64\n"
    "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    "#endif\n"
    "#define VECTORS(n)\n"
    "#define GLOBAL __global\n"
    "#define LOCAL __local\n"
    "#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)\n"
    "#define CONVERT(t, x) PASTE(convert_, t)(x)\n"
    "#define VBITCAST(t, x) PASTE(as_, t)(x)\n"
    "#define BITCAST(to, from, x) PASTE(as_, to)((from)(x))\n"
    "#define SELECT(t, bits, mask, a, b) select(b, a, CONVERT(bits, mask))\n"
    "#define ANY(mask) any(mask)\n"
    "#define LOAD(space, t, p) PASTE(vload, LANES)(0, p)\n"
    "#define STORE(space, t, p, value) PASTE(vstore, LANES)(value, 0, p)\n"
    "#define LOAD_ALIGNED(space, t, p) *(space t *)(p)\n"
    "#define STORE_ALIGNED(space, t, p, value) *(space t *)(p) = value\n"
    "#define MATH(name, suffix) name\n"
    "#define FMA(suffix, a, b, c) fma(a, b, c)\n"
    "#define VFMA(t, suffix, kind, a, b, c) fma(a, b, c)\n"
    "#define VSQRT(t, suffix, kind, a) sqrt(a)\n"
    "#define FUNCTION\n"
    TEAM_SORT;
// clang-format on

const Dialect opencl_dialect = {
    .prelude = prelude,
    .head = "__kernel __attribute__((reqd_work_group_size(#, 1, 1))) void KERNEL($) {",
    .buffer_parameter = "GLOBAL char *m#, u64 o#",
    .buffer = "m# + o#",
    .param = "p#",
    .scratch =
        "LOCAL vu64 room[(# + sizeof(vu64) - 1) / sizeof(vu64)]; LOCAL char *scratch = (LOCAL char *)room;",
    .tasks = "{ i32 $ = get_group_id(0);",
    .thread = "{ i32 $ = get_local_id(0);",
    .unroll = "_Pragma(\"unroll\") ",
    .vector_start = "($)(",
    .vector_end = ")",
    .element = "$.s#",
};
