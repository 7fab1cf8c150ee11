// Runs a block's threads as fibers. Each warp runs from one barrier to the next before another starts, and
// the order changes from barrier to barrier, so that a missing one shows.
//
// The instructions that a warp runs as one follow the PTX manual's "Matrix Fragments" and "ldmatrix"
// sections.
#include "stand_in.h"

#include <cmath>
#include <csetjmp>
#include <ucontext.h>
#include <vector>

namespace {

constexpr unsigned WARP = 32, STACK_BYTES = 1 << 20, MOST_SHARED = 48 << 10, SHARED_MARGIN = 256;

enum Waiting { FOR_WARP, FOR_BLOCK, DONE };

struct Fiber {
    jmp_buf resume;
    bool exists;
    Waiting waiting;
    const void *barrier;
    const char *instruction;
    unsigned *operands;
    int count;
} fibers[1024];

jmp_buf scheduler;
const Entry *running;
void **running_parameters;
alignas(128) unsigned char shared_memory[MOST_SHARED + SHARED_MARGIN];
unsigned shared_bytes;

// Fibers

void wait(Waiting waiting) {
    Fiber &fiber = fibers[machine.thread.x];
    fiber.waiting = waiting;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void run_kernels() {
    for (;; wait(DONE)) running->run(running_parameters);
}

void create() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, run_kernels, 0);
    setcontext(&context);
}

__attribute__((noinline)) void resume(unsigned thread) {
    machine.thread.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].exists) _longjmp(fibers[thread].resume, 1);
    fibers[thread].exists = true;
    create();
}

// Instructions

struct Instruction {
    std::string name;
    std::vector<int> numbers; // of the operands, as they come in the text
    Fiber *warp;

    unsigned &at(unsigned lane, int position) const {
        REQUIRE(numbers.at(position) < warp[lane].count);
        return warp[lane].operands[numbers[position]];
    }
};

float as_float(unsigned bits) {
    float value;
    return memcpy(&value, &bits, 4), value;
}

float from_f16(unsigned bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bits & 0x8000 ? -size : size;
}

float from_bf16(unsigned bits) { return as_float(bits << 16); }

enum { D = 0, A = 4, B = 8, C = 10 }; // where each of mma's operands starts

void multiply_add(const Instruction &op, int depth, const float a[16][16], const float b[16][8]) {
    for (unsigned lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int group = lane >> 2, in_group = lane % 4;
            int row = i < 2 ? group : group + 8, column = in_group * 2 + (i & 1);
            double sum = as_float(op.at(lane, C + i));
            for (int k = 0; k < depth; k++) sum += (double)a[row][k] * b[k][column];
            float rounded = sum;
            memcpy(&op.at(lane, D + i), &rounded, 4);
        }
}

void mma_m16n8k16(const Instruction &op, float (*widen)(unsigned)) {
    float a[16][16], b[16][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        auto element = [&](int first, int i) {
            return widen(op.at(lane, first + i / 2) >> 16 * (i % 2) & 0xFFFF);
        };
        int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < 8; i++) {
            int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
            a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(A, i);
        }
        for (int i = 0; i < 4; i++) b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(B, i);
    }
    multiply_add(op, 16, a, b);
}

void mma_m16n8k8_tf32(const Instruction &op) {
    float a[16][16], b[16][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        auto element = [&](int position) { return as_float(op.at(lane, position) >> 13 << 13); };
        int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < 4; i++)
            a[i == 0 || i == 2 ? group : group + 8][i < 2 ? in_group : in_group + 4] = element(A + i);
        for (int i = 0; i < 2; i++) b[i == 0 ? in_group : in_group + 4][group] = element(B + i);
    }
    multiply_add(op, 8, a, b);
}

// Threads 8m to 8m + 7 give the rows of matrix m. Each four threads receive one of its rows, or one column.
void ldmatrix_x4(const Instruction &op, bool transposed) {
    for (int m = 0; m < 4; m++) {
        unsigned short matrix[8][8];
        unsigned banks = 0;
        for (int row = 0; row < 8; row++) {
            unsigned address = op.at(8 * m + row, 4);
            REQUIRE(address % 16 == 0 && address <= shared_bytes - 16);
            memcpy(matrix[row], shared_memory + address, 16);
            banks |= 1 << address / 16 % 8;
        }
        REQUIRE(banks == 0xFF); // a conflict would only be slow, which nothing else here can see
        for (unsigned lane = 0; lane < WARP; lane++) {
            auto element = [&](int j) -> unsigned {
                return transposed ? matrix[j][lane / 4] : matrix[lane / 4][j];
            };
            op.at(lane, m) = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
        }
    }
}

void shuffle(const Instruction &op) {
    unsigned values[WARP];
    for (unsigned lane = 0; lane < WARP; lane++)
        values[lane] = op.at(lane, 1), REQUIRE(op.at(lane, 3) == ~0U);
    for (unsigned lane = 0; lane < WARP; lane++) op.at(lane, 0) = values[(lane ^ op.at(lane, 2)) % WARP];
}

void execute(Fiber *warp) {
    const char *text = warp->instruction;
    Instruction op = {{text, strcspn(text, " ")}, {}, warp};
    while ((text = strchr(text, '%'))) op.numbers.push_back(atoi(++text));
    if (op.name == "shfl.sync.bfly.b32") return shuffle(op);
    REQUIRE(setting("STAND_IN_ARCH", 80) >= 80);
    if (op.name == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32") return mma_m16n8k16(op, from_f16);
    if (op.name == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32") return mma_m16n8k16(op, from_bf16);
    if (op.name == "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32") return mma_m16n8k8_tf32(op);
    if (op.name == "ldmatrix.sync.aligned.m8n8.x4.shared.b16") return ldmatrix_x4(op, false);
    if (op.name == "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16") return ldmatrix_x4(op, true);
    violation("an instruction that the stand-in knows");
}

// Scheduling

void run_warp(unsigned first, unsigned count, bool backwards) {
    for (Fiber *warp = fibers + first;; execute(warp)) {
        for (unsigned i = 0; i < count; i++) resume(first + (backwards ? count - 1 - i : i));
        for (unsigned i = 0; i < count; i++) REQUIRE(warp[i].waiting == warp->waiting);
        if (warp->waiting != FOR_WARP) return;
        for (unsigned i = 0; i < WARP; i++)
            REQUIRE(count == WARP && warp[i].instruction == warp->instruction);
    }
}

void run_block(unsigned threads) {
    unsigned warps = (threads + WARP - 1) / WARP, turn = machine.block.x;
    shared_bytes = 0;
    do {
        bool backwards = turn++ % 3 == 1;
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = (backwards ? warps - 1 - i : i) * WARP;
            run_warp(first, std::min(WARP, threads - first), backwards);
        }
        for (unsigned i = 0; i < threads; i++)
            REQUIRE(fibers[i].waiting == fibers->waiting &&
                    (fibers->waiting == DONE || fibers[i].barrier == fibers->barrier));
    } while (fibers->waiting != DONE);
    for (unsigned i = 0; shared_bytes && i < SHARED_MARGIN; i++)
        REQUIRE(shared_memory[shared_bytes + i] == 0xFF);
}

char *shared(unsigned bytes) {
    REQUIRE(bytes <= MOST_SHARED);
    if (bytes && !shared_bytes) memset(shared_memory, 0xFF, (shared_bytes = bytes) + SHARED_MARGIN);
    return (char *)shared_memory;
}

void barrier() {
    fibers[machine.thread.x].barrier = __builtin_return_address(0);
    wait(FOR_BLOCK);
}

void instruction(const char *text, unsigned *operands, int count) {
    Fiber &fiber = fibers[machine.thread.x];
    fiber.instruction = text, fiber.operands = operands, fiber.count = count;
    wait(FOR_WARP);
}

} // namespace

Machine machine = {{}, {}, shared, barrier, instruction};

void run_grid(const Entry &entry, unsigned blocks, unsigned threads, void **parameters) {
    running = &entry;
    running_parameters = parameters;
    for (machine.block.x = blocks; machine.block.x--;) run_block(threads);
}
