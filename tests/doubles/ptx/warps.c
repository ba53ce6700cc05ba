/* The instructions that all the threads of a warp run together. */
#include "ptx.h"

#include <stdlib.h>
#include <string.h>

#define STEP(name) static void name(struct thread *warp, const struct instruction *in)
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define GET(lane, operand) ptx_get(&warp[lane], in, operand)
#define SET(lane, operand, bits) ptx_set(&warp[lane], in, operand, bits)

STEP(shuffle) {
    uint64_t values[LANES];
    EACH_LANE values[lane] = GET(lane, 1);
    EACH_LANE SET(lane, 0, values[(GET(lane, 2) ^ (in->variant ? (uint64_t)lane : 0)) % LANES]);
}

/* It need not be the first. */
STEP(elect) { EACH_LANE SET(lane, 1, lane == 5); }

STEP(barrier) {
    struct group *group = warp->group;
    int number = (int)GET(0, 0), threads = (int)group->launch->threads;
    EACH_LANE if (in->variant) warp[lane].state = AT_BARRIER, warp[lane].barrier = number;
    group->arrived[number] += LANES;
    if (group->arrived[number] < (in->count == 2 ? (int)GET(0, 1) : threads)) return;
    group->arrived[number] = 0;
    for (struct thread *t = group->threads; t < group->threads + threads; t++)
        if (t->state == AT_BARRIER && t->barrier == number) t->state = RUNNING;
}

STEP(vote) {
    struct group *group = warp->group;
    int number = (int)GET(0, 1);
    EACH_LANE warp[lane].state = AT_BARRIER, warp[lane].barrier = number,
              warp[lane].vote = GET(lane, 3);
    if ((group->arrived[number] += LANES) < (int)GET(0, 2)) return;
    group->arrived[number] = 0;
    bool any = false;
    for (int opens = 0; opens < 2; opens++)
        for (struct thread *t = group->threads; t < group->threads + group->launch->threads; t++) {
            if (t->state != AT_BARRIER || t->barrier != number) continue;
            any |= t->vote;
            if (opens) ptx_set(t, in, 0, any), t->state = RUNNING;
        }
}

STEP(nothing) { (void)warp, (void)in; }

/* ---- ldmatrix and stmatrix ---- */

STEP(move_matrices) {
    bool loads = in->variant, transposed = ptx_has(in, ".trans.");
    for (int matrix = 0; matrix < in->count - 1; matrix++) {
        uint8_t *rows[8];
        for (int row = 0; row < 8; row++)
            rows[row] = ptx_shared(warp, in, GET(8 * matrix + row, loads ? in->count - 1 : 0), 16);
        EACH_LANE {
            uint32_t word = loads ? 0 : (uint32_t)GET(lane, matrix + 1);
            for (ptrdiff_t half = 0; half < 2; half++) {
                ptrdiff_t row = lane / 4, column = half + (lane % 4 << 1);
                uint8_t *cell = transposed ? rows[column] + 2 * row : rows[row] + 2 * column;
                uint8_t *own = (uint8_t *)&word + 2 * half;
                memcpy(loads ? own : cell, loads ? cell : own, 2);
            }
            if (loads) SET(lane, matrix, word);
        }
    }
}

/* ---- Products. A warp has 16 rows of a and of the sums. ---- */

struct product {
    int n, k;
    float a[16][32], b[256][32]; /* b by columns */
};

static int size_after(const struct instruction *in, char letter) {
    const char *shape = strstr(in->name, ".aligned.m") + strlen(".aligned.m");
    return (int)strtol(strchr(shape, letter) + 1, NULL, 10);
}

/* Register i of a, or sum i, lies in a block of 8 rows and 8 columns. A lane has two neighbours. */
static int row_of(int lane, int block) { return lane / 4 + block % 2 * 8; }
static int column_of(int lane, int block) { return lane % 4 * 2 + block / 2 * 8; }

static void unpack(struct type type, uint64_t word, float *pair) {
    for (int half = 0; half < 2; half++) pair[half] = (float)ptx_real(type, word >> 16 * half);
}

static uint64_t add_product(const struct instruction *in, const struct product *p, int lane, int i,
                            uint64_t sum) {
    const float *a = p->a[row_of(lane, i / 2)], *b = p->b[column_of(lane, i / 2) + i % 2];
    double product = 0;
    for (int k = 0; k < p->k; k++) product += (double)a[k] * b[k];
    struct type type = in->types[0];
    if (type.kind == 's') return sum + (uint64_t)(int64_t)product;
    return ptx_round(type, ptx_real(type, sum) + product);
}

/* (4 sums, a, b, 4 sums) */
STEP(multiply) {
    struct product p = {8, size_after(in, 'k'), {{0}}, {{0}}};
    int a_count = p.k / 4, b_count = p.k / 8;
    EACH_LANE {
        for (int i = 0; i < a_count; i++)
            unpack(in->types[1], GET(lane, 4 + i), &p.a[row_of(lane, i)][column_of(lane, i)]);
        for (int i = 0; i < b_count; i++)
            unpack(in->types[2], GET(lane, 4 + a_count + i),
                   &p.b[lane / 4][column_of(lane, 2 * i)]);
    }
    EACH_LANE {
        for (int i = 0; i < 4; i++)
            SET(lane, i, add_product(in, &p, lane, i, GET(lane, in->count - 4 + i)));
    }
}

/* Reads `count` rows of a, or columns of b, from `first` on. */
static void read_described(struct thread *warp, const struct instruction *in, uint64_t descriptor,
                           bool transposed, uint64_t first, uint64_t count, float (*lines)[32]) {
    struct type type = in->types[1];
    uint64_t start = (descriptor & 0x3fff) * 16, size = (uint64_t)type.bits / 8;
    uint64_t leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    unsigned swizzle = 256 >> (descriptor >> 62);
    uint64_t mask = ptx_has(in, ".tf32.") ? ~UINT64_C(0x1fff) : UINT64_MAX;
    for (uint64_t line = first; line < first + count; line++) {
        for (uint64_t k = 0; k < 32 / size; k++) {
            uint64_t offset = line / 8 * stride + line % 8 * swizzle + k * size, bits = 0;
            if (transposed)
                offset = line * size / swizzle * leading + line * size % swizzle + k / 8 * stride +
                         k % 8 * swizzle;
            memcpy(&bits, ptx_shared(warp, in, ptx_swizzled(start + offset, swizzle), size), size);
            lines[line - first][k] =
                type.kind == 's' ? (float)(int8_t)bits : (float)ptx_real(type, bits & mask);
        }
    }
}

/* One of the registers that a wgmma goes on using until its wait. */
static uint64_t *claim(struct thread *t, const struct instruction *in, int operand) {
    int reg = in->operands[operand].reg;
    if (t->watches[reg].fences > t->fences || !t->fences)
        ptx_fault(t, in, "there is no wgmma.fence since the register was touched");
    t->watches[reg].batch = t->committed + 1;
    return &t->registers[reg];
}

/* (sums, a as 4 registers or a descriptor, b, whether to add, scales, whether transposed) */
STEP(multiply_in_warpgroup) {
    struct product p = {size_after(in, 'n'), size_after(in, 'k'), {{0}}, {{0}}};
    int a = p.n / 2, b = a + (in->operands[a].bits == 64 ? 1 : 4);
    bool has_flags = in->types[1].bits == 16;
    if (b == a + 1)
        read_described(warp, in, GET(0, a), has_flags && GET(0, in->count - 2),
                       (uint64_t)warp->number / LANES % 4 * 16, 16, p.a);
    for (int i = 0; b > a + 1 && i < 4; i++) {
        EACH_LANE unpack(in->types[1], *claim(&warp[lane], in, a + i),
                         &p.a[row_of(lane, i)][column_of(lane, i)]);
    }
    read_described(warp, in, GET(0, b), has_flags && GET(0, in->count - 1), 0, (uint64_t)p.n, p.b);
    for (int i = 0; i < a; i++) {
        EACH_LANE {
            uint64_t *sum = claim(&warp[lane], in, i);
            *sum = add_product(in, &p, lane, i, GET(lane, b + 1) ? *sum : 0);
        }
    }
}

STEP(wgmma_fence) {
    (void)in;
    EACH_LANE warp[lane].fences++;
}

STEP(wgmma_commit) {
    (void)in;
    EACH_LANE warp[lane].committed++;
}

STEP(wgmma_wait) {
    int over = warp->committed - (int)GET(0, 0);
    EACH_LANE if (over > warp[lane].retired) warp[lane].retired = over;
}

const struct row ptx_warp_rows[] = {
    {"shfl.sync.idx.", shuffle, false},
    {"shfl.sync.bfly.", shuffle, true},
    {"elect.sync.", elect, 0},
    {"bar.sync.", barrier, true},
    {"bar.red.or.pred.", vote, 0},
    {"bar.arrive.", barrier, false},
    {"setmaxnreg.", nothing, 0},
    {"ldmatrix.", move_matrices, true},
    {"stmatrix.", move_matrices, false},
    {"mma.sync.", multiply, 0},
    {"wgmma.mma_async.", multiply_in_warpgroup, 0},
    {"wgmma.fence.", wgmma_fence, 0},
    {"wgmma.commit_group.", wgmma_commit, 0},
    {"wgmma.wait_group.", wgmma_wait, 0},
    {"bar.warp.sync.", nothing, 0},
    {0},
};
