/* The instructions that touch only registers. ir_evaluate defines arithmetic; the loops here are
 * the same for the common cases, in a form that the host can run with SIMD. */
#include "interp/sim/sim.h"

#include <math.h>

/* ---- What the pass `expand` promises, because hardware leaves it undefined ---- */

static bool is_partial(const struct node *node) {
    if (node->op == OP_LOOKUP) return true;
    if (!elem_is_integer(node->type.elem)) return false;
    if (node->op == OP_CAST) return elem_is_float(node->args[0]->type.elem);
    return node->op == OP_DIV || node->op == OP_REM || node->op == OP_SHL || node->op == OP_SHR;
}

static const char *undefined_case(const struct node *node, uint64_t x, uint64_t y) {
    tilec_type type = node->type.elem;
    uint64_t width = 8 * tilec_type_size(type), top = UINT64_C(1) << (width - 1);
    if (node->op == OP_LOOKUP)
        return x >= (uint64_t)node->at.table->count ? "an index outside its table" : NULL;
    if (node->op == OP_SHL || node->op == OP_SHR)
        return y >= width ? "a shift count out of range" : NULL;
    if (node->op == OP_CAST) {
        double whole = trunc(number_to_real(node->args[0]->type.elem, x));
        double lowest = elem_is_signed(type) ? -(double)top : 0;
        return whole >= lowest && whole < lowest + 2 * (double)top ? NULL : "a cast out of range";
    }
    if (y == 0) return "a division by zero";
    bool overflows = elem_is_signed(type) && x == top && y == 2 * top - 1;
    return overflows ? "a division of the minimum by -1" : NULL;
}

/* ---- Arithmetic ---- */

static void evaluate_lanes(struct subgroup *s, const struct instruction *in) {
    const struct node *node = in->node;
    tilec_type from = node->args[node->arg_count - 1]->type.elem;
    int bytes = elem_bytes(from), result_bytes = elem_bytes(node->type.elem);
    bool partial = is_partial(node);
    EACH_ACTIVE_LANE(lane, s, in) {
        uint64_t operands[3] = {0};
        for (int i = 0; i < node->arg_count; i++)
            operands[i] = lane_get(s, in->operands[i], bytes, 0, lane);
        const char *undefined = partial ? undefined_case(node, operands[0], operands[1]) : NULL;
        if (undefined)
            sim_fault(s->machine, node, "undefined result: %s in thread %d", undefined,
                      s->first_thread + lane);
        lane_set(s, in->result, result_bytes, 0, lane, ir_evaluate_node(node, operands));
    }
}

typedef uint32_t __attribute__((may_alias)) u32;
typedef int32_t __attribute__((may_alias)) i32;
typedef uint64_t __attribute__((may_alias)) u64;
typedef int64_t __attribute__((may_alias)) i64;
typedef float __attribute__((may_alias)) f32;

/* Runs in every lane. If any has operands that are not `plain`, evaluate_lanes decides instead. */
#define GUARDED_LOOP(name, Result, Operand, plain, expression)                                     \
    static void name(struct subgroup *s, const struct instruction *in) {                           \
        Result *restrict result = (Result *)(s->registers + in->result);                           \
        const Operand *x = (const Operand *)(s->registers + in->operands[0]);                      \
        const Operand *y = (const Operand *)(s->registers + in->operands[1]);                      \
        const Operand *z = (const Operand *)(s->registers + in->operands[2]);                      \
        int odd = 0;                                                                               \
        (void)y, (void)z;                                                                          \
        for (int i = 0, width = s->width; i < width; i++) {                                        \
            if (plain)                                                                             \
                result[i] = (Result)(expression);                                                  \
            else                                                                                   \
                odd = 1;                                                                           \
        }                                                                                          \
        if (odd) evaluate_lanes(s, in);                                                            \
    }
#define LOOP(name, Result, Operand, expression) GUARDED_LOOP(name, Result, Operand, 1, expression)

/* clang-format off */
LOOP(add_32, u32, u32, x[i] + y[i])
LOOP(sub_32, u32, u32, x[i] - y[i])
LOOP(mul_32, u32, u32, x[i] * y[i])
LOOP(and_32, u32, u32, x[i] & y[i])
LOOP(or_32,  u32, u32, x[i] | y[i])
LOOP(xor_32, u32, u32, x[i] ^ y[i])
LOOP(eq_32,  u32, u32, x[i] == y[i])
LOOP(ne_32,  u32, u32, x[i] != y[i])
LOOP(copy_32, u32, u32, x[i])
LOOP(select_32, u32, u32, (y[i] & -x[i]) | (z[i] & (x[i] - 1)))
LOOP(not_bool, u32, u32, x[i] ^ 1)
LOOP(lt_u32,  u32, u32, x[i] < y[i])
LOOP(le_u32,  u32, u32, x[i] <= y[i])
LOOP(min_u32, u32, u32, x[i] < y[i] ? x[i] : y[i])
LOOP(max_u32, u32, u32, x[i] > y[i] ? x[i] : y[i])
LOOP(lt_i32,  u32, i32, x[i] < y[i])
LOOP(le_i32,  u32, i32, x[i] <= y[i])
LOOP(min_i32, i32, i32, x[i] < y[i] ? x[i] : y[i])
LOOP(max_i32, i32, i32, x[i] > y[i] ? x[i] : y[i])
GUARDED_LOOP(shl_32,  u32, u32, y[i] < 32, x[i] << y[i])
GUARDED_LOOP(shr_u32, u32, u32, y[i] < 32, x[i] >> y[i])
GUARDED_LOOP(shr_i32, i32, i32, (u32)y[i] < 32, x[i] >> y[i])
GUARDED_LOOP(div_u32, u32, u32, y[i] > 0, x[i] / y[i])
GUARDED_LOOP(rem_u32, u32, u32, y[i] > 0, x[i] % y[i])
GUARDED_LOOP(div_i32, i32, i32, y[i] > 0, x[i] / y[i])
GUARDED_LOOP(rem_i32, i32, i32, y[i] > 0, x[i] % y[i])

LOOP(add_64, u64, u64, x[i] + y[i])
LOOP(sub_64, u64, u64, x[i] - y[i])
LOOP(mul_64, u64, u64, x[i] * y[i])
GUARDED_LOOP(shl_64, u64, u64, y[i] < 64, x[i] << y[i])
LOOP(lt_i64, u32, i64, x[i] < y[i])
LOOP(le_i64, u32, i64, x[i] <= y[i])

LOOP(add_f32, f32, f32, x[i] + y[i])
LOOP(sub_f32, f32, f32, x[i] - y[i])
LOOP(mul_f32, f32, f32, x[i] * y[i])
LOOP(div_f32, f32, f32, x[i] / y[i])
LOOP(fma_f32, f32, f32, fmaf(x[i], y[i], z[i]))
LOOP(neg_f32, f32, f32, -x[i])
LOOP(abs_f32, f32, f32, fabsf(x[i]))
LOOP(exp2_f32, f32, f32, exp2((double)x[i]))
LOOP(min_f32, f32, f32, isnan(x[i]) || y[i] < x[i] || (y[i] == x[i] && signbit(y[i])) ? y[i] : x[i])
LOOP(max_f32, f32, f32, isnan(x[i]) || y[i] > x[i] || (y[i] == x[i] && !signbit(y[i])) ? y[i] : x[i])
LOOP(eq_f32, u32, f32, x[i] == y[i])
LOOP(ne_f32, u32, f32, x[i] != y[i])
LOOP(lt_f32, u32, f32, x[i] < y[i])
LOOP(le_f32, u32, f32, x[i] <= y[i])

LOOP(cast_32_to_16,   u32, u32, x[i] & 0xffff)
LOOP(cast_64_to_32,   u32, u64, x[i])
LOOP(cast_i32_to_64,  i64, i32, x[i])
LOOP(cast_u32_to_64,  u64, u32, x[i])
LOOP(cast_i32_to_f32, f32, i32, x[i])
GUARDED_LOOP(cast_f32_to_i32, i32, f32, fabsf(x[i]) < 0x1p31f, x[i])
/* clang-format on */

static void select_64(struct subgroup *s, const struct instruction *in) {
    for (int lane = 0; lane < s->width; lane++) {
        int chosen = in->operands[operand_i32(s, in, 0, lane) ? 1 : 2];
        lane_set(s, in->result, 8, 0, lane, lane_get(s, chosen, 8, 0, lane));
    }
}

static void cast_half_to_f32(struct subgroup *s, const struct instruction *in) {
    const uint32_t *x = row(s, in->operands[0]);
    uint16_t halves[MAX_LANES];
    for (int lane = 0, width = s->width; lane < width; lane++) halves[lane] = (uint16_t)x[lane];
    tilec_convert(TILEC_F32, row(s, in->result), in->node->args[0]->type.elem, halves,
                  (size_t)s->width);
}

static void cast_f32_to_half(struct subgroup *s, const struct instruction *in) {
    uint32_t *result = row(s, in->result);
    uint16_t halves[MAX_LANES];
    tilec_convert(in->node->type.elem, halves, TILEC_F32, row(s, in->operands[0]),
                  (size_t)s->width);
    for (int lane = 0, width = s->width; lane < width; lane++) result[lane] = halves[lane];
}

/* f32 is precise enough that rounding its result again is as good as rounding once. */
static void evaluate_pairs(struct subgroup *s, const struct instruction *in) {
    enum op op = in->node->op;
    tilec_type type = in->node->type.elem;
    size_t count = 2 * (size_t)s->width;
    uint16_t halves[2 * MAX_LANES];
    float x[2][2 * MAX_LANES];
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < count; i++) halves[i] = (uint16_t)row(s, in->operands[side])[i];
        tilec_convert(TILEC_F32, x[side], type, halves, count);
    }
    for (size_t i = 0; i < count; i++)
        x[0][i] = op == OP_MUL   ? x[0][i] * x[1][i]
                  : op == OP_ADD ? x[0][i] + x[1][i]
                                 : x[0][i] - x[1][i];
    tilec_convert(type, halves, TILEC_F32, x[0], count);
    for (size_t i = 0; i < count; i++) row(s, in->result)[i] = halves[i];
}

enum {
    BOOL = 1 << TILEC_BOOL,
    I32 = 1 << TILEC_I32,
    U32 = 1 << TILEC_U32,
    I64 = 1 << TILEC_I64,
    F32 = 1 << TILEC_F32,
    UNSIGNED_SHORT = 1 << TILEC_U8 | 1 << TILEC_U16,
    HALF = 1 << TILEC_F16 | 1 << TILEC_BF16,
    INT_32 = I32 | U32,
    INT_64 = I64 | 1 << TILEC_U64,
    TWO_ROWS = INT_64 | 1 << TILEC_F64,
    ANY = 0xffff,
};

/* `from` and `to` are sets of types: of the last operand, and of the result. */
/* clang-format off */
static const struct loop {
    enum op op;
    unsigned from, to;
    handler *run;
} loops[] = {
    {OP_ADD, INT_32, ANY, add_32},  {OP_ADD, INT_64, ANY, add_64}, {OP_ADD, F32, ANY, add_f32},
    {OP_SUB, INT_32, ANY, sub_32},  {OP_SUB, INT_64, ANY, sub_64}, {OP_SUB, F32, ANY, sub_f32},
    {OP_MUL, INT_32, ANY, mul_32},  {OP_MUL, INT_64, ANY, mul_64}, {OP_MUL, F32, ANY, mul_f32},
    {OP_DIV, I32, ANY, div_i32},    {OP_DIV, U32, ANY, div_u32},   {OP_DIV, F32, ANY, div_f32},
    {OP_REM, I32, ANY, rem_i32},    {OP_REM, U32, ANY, rem_u32},
    {OP_MIN, I32, ANY, min_i32},    {OP_MIN, U32, ANY, min_u32},   {OP_MIN, F32, ANY, min_f32},
    {OP_MAX, I32, ANY, max_i32},    {OP_MAX, U32, ANY, max_u32},   {OP_MAX, F32, ANY, max_f32},
    {OP_NEG, F32, ANY, neg_f32},    {OP_ABS, F32, ANY, abs_f32},
    {OP_FMA, F32, ANY, fma_f32},    {OP_EXP2, F32, ANY, exp2_f32},
    {OP_AND, INT_32 | BOOL, ANY, and_32}, {OP_OR, INT_32 | BOOL, ANY, or_32},
    {OP_XOR, INT_32 | BOOL, ANY, xor_32}, {OP_NOT, BOOL, ANY, not_bool},
    {OP_SHL, INT_32, ANY, shl_32},  {OP_SHL, INT_64, ANY, shl_64},
    {OP_SHR, I32, ANY, shr_i32},    {OP_SHR, U32, ANY, shr_u32},
    {OP_EQ, INT_32, ANY, eq_32},    {OP_EQ, F32, ANY, eq_f32},
    {OP_NE, INT_32, ANY, ne_32},    {OP_NE, F32, ANY, ne_f32},
    {OP_LT, I32, ANY, lt_i32},      {OP_LT, U32, ANY, lt_u32},
    {OP_LT, I64, ANY, lt_i64},      {OP_LT, F32, ANY, lt_f32},
    {OP_LE, I32, ANY, le_i32},      {OP_LE, U32, ANY, le_u32},
    {OP_LE, I64, ANY, le_i64},      {OP_LE, F32, ANY, le_f32},
    {OP_SELECT, TWO_ROWS, ANY, select_64},            {OP_SELECT, ANY, ANY, select_32},
    {OP_CAST, INT_32 | UNSIGNED_SHORT, INT_32, copy_32},
    {OP_CAST, INT_32, 1 << TILEC_U16, cast_32_to_16}, {OP_CAST, INT_64, INT_32, cast_64_to_32},
    {OP_CAST, I32, INT_64, cast_i32_to_64},           {OP_CAST, U32, INT_64, cast_u32_to_64},
    {OP_CAST, I32, F32, cast_i32_to_f32},             {OP_CAST, F32, I32, cast_f32_to_i32},
    {OP_CAST, HALF, F32, cast_half_to_f32},           {OP_CAST, F32, HALF, cast_f32_to_half},
};
/* clang-format on */

handler *sim_arithmetic(const struct node *node) {
    if (node->type.rank) return evaluate_pairs;
    tilec_type from = node->args[node->arg_count - 1]->type.elem;
    for (const struct loop *loop = loops; loop < loops + COUNT_OF(loops); loop++)
        if (loop->op == node->op && loop->from >> from & loop->to >> node->type.elem & 1)
            return loop->run;
    return evaluate_lanes;
}

/* ---- Moves ---- */

void sim_identity(struct subgroup *s, const struct instruction *in) {
    const struct machine *m = s->machine;
    int shift = in->node->op == OP_SUBGROUP ? log2_of((uint64_t)m->kernel->target->subgroup) : 0;
    for (int lane = 0; lane < s->width; lane++)
        row(s, in->result)[lane] =
            (uint32_t)(in->node->op == OP_GROUP    ? m->group
                       : in->node->op == OP_GROUPS ? m->groups
                                                   : (s->first_thread + lane) >> shift);
}

/* The last lane, to catch code that counts on the first. */
void sim_elect(struct subgroup *s, const struct instruction *in) {
    int size = s->machine->kernel->target->subgroup;
    sim_require_converged(s, in);
    for (int lane = 0; lane < s->width; lane++)
        row(s, in->result)[lane] = (lane + 1) % size == 0 || lane + 1 == s->thread_count;
}

void sim_vector(struct subgroup *s, const struct instruction *in) {
    int words = rows_of(in->node->type.elem) * s->width;
    for (int i = 0; i < in->node->arg_count; i++)
        memcpy(row(s, in->result + i * words), row(s, in->operands[i]),
               (size_t)words * sizeof(uint32_t));
}

void sim_halves(struct subgroup *s, const struct instruction *in) {
    for (int lane = 0; lane < s->width; lane++) {
        uint32_t word = row(s, in->operands[0])[lane];
        lane_set(s, in->result, 2, 0, lane, word & 0xffff);
        lane_set(s, in->result, 2, 1, lane, word >> 16);
    }
}

void sim_pick_bytes(struct subgroup *s, const struct instruction *in) {
    for (int lane = 0; lane < s->width; lane++) {
        uint64_t both =
            (uint64_t)row(s, in->operands[1])[lane] << 32 | row(s, in->operands[0])[lane];
        uint32_t picks = row(s, in->operands[2])[lane], picked = 0;
        for (int i = 0; i < 4; i++)
            picked |= (uint32_t)(uint8_t)(both >> 8 * (picks >> 4 * i & 7)) << 8 * i;
        row(s, in->result)[lane] = picked;
    }
}

void sim_dot_bytes(struct subgroup *s, const struct instruction *in) {
    for (int lane = 0; lane < s->width; lane++) {
        uint32_t a = row(s, in->operands[0])[lane], b = row(s, in->operands[1])[lane];
        uint32_t sum = row(s, in->operands[2])[lane];
        for (int i = 0; i < 4; i++, a >>= 8, b >>= 8)
            sum += (uint32_t)((in->node->at.imm ? (int8_t)a : (uint8_t)a) * (int8_t)b);
        row(s, in->result)[lane] = sum;
    }
}

void sim_dot_f16(struct subgroup *s, const struct instruction *in) {
    for (int lane = 0; lane < s->width; lane++) {
        double sum = number_to_real(TILEC_F32, row(s, in->operands[2])[lane]);
        for (int i = 0; i < 2; i++)
            sum += number_to_real(TILEC_F16, lane_get(s, in->operands[0], 2, i, lane)) *
                   number_to_real(TILEC_F16, lane_get(s, in->operands[1], 2, i, lane));
        row(s, in->result)[lane] = (uint32_t)number_from_real(TILEC_F32, sum);
    }
}

/* All ones make a NaN of every float, so a use before the first `set` shows. */
void sim_variable(struct subgroup *s, const struct instruction *in) {
    uint32_t *words = row(s, in->result);
    uint32_t ones = (uint32_t)number_load(in->node->type.elem, &(uint64_t){UINT64_MAX});
    for (size_t i = 0, count = register_bytes(s, in->node->type) / sizeof ones; i < count; i++)
        words[i] = ones;
    if (in->status) sim_touch_accumulator(s, in);
}

void sim_get(struct subgroup *s, const struct instruction *in) {
    if (in->status) sim_touch_accumulator(s, in);
    memcpy(row(s, in->result), row(s, in->operands[0]), register_bytes(s, in->node->type));
}

void sim_set(struct subgroup *s, const struct instruction *in) {
    struct type type = in->node->args[0]->type;
    if (in->status) sim_touch_accumulator(s, in);
    if (sim_is_whole(s, in)) {
        memcpy(row(s, in->operands[0]), row(s, in->operands[1]), register_bytes(s, type));
        return;
    }
    int bytes = elem_bytes(type.elem);
    for (int i = 0; i < type_count(type); i++) {
        EACH_ACTIVE_LANE(lane, s, in) {
            uint64_t bits = lane_get(s, in->operands[1], bytes, i, lane);
            lane_set(s, in->operands[0], bytes, i, lane, bits);
        }
    }
}

void sim_shuffle(struct subgroup *s, const struct instruction *in) {
    const struct node *node = in->node;
    int size = s->machine->kernel->target->subgroup;
    sim_require_converged(s, in);
    EACH_ACTIVE_LANE(lane, s, in) {
        int first = lane & -size, count = min_int(size, s->thread_count - first);
        int from = node->op == OP_SHUFFLE ? operand_i32(s, in, 1, lane)
                                          : (lane - first) ^ (int)node->at.imm;
        if (from < 0 || from >= count)
            sim_fault(s->machine, node, "undefined result: thread %d reads lane %d of %d",
                      s->first_thread + lane, from, count);
        row(s, in->result)[lane] = row(s, in->operands[0])[first + from];
    }
}
