/* The simulator's threads, memory and barriers. Each kernel has a right form, whose results are
 * checked, and flawed ones, each of which must be reported. */
#include "check.h"
#include "rig.h"

#include <math.h>
#include <stdalign.h>
#include <stddef.h>

enum { RIGHT, THREAD_COUNT = 128 };

static const char *const widths[] = {"vulkan1.2+subgroup4", "vulkan1.2+subgroup32",
                                     "vulkan1.2+subgroup128"};

static alignas(16) int32_t input[4 * THREAD_COUNT], output[4 * THREAD_COUNT];

static int add_input(struct rig *r) {
    for (int i = 0; i < COUNT_OF(input); i++) input[i] = 1000 + i;
    return rig_tensor(r, TILEC_I32, input, 1, COUNT_OF(input), 0);
}

static int add_output(struct rig *r) {
    memset(output, 0, sizeof output);
    return rig_tensor(r, TILEC_I32, output, 1, COUNT_OF(output), 0);
}

static tilec_status simulate(rig_build *build, int variant) {
    return rig_simulate("sm_90a", THREAD_COUNT, build, variant);
}

/* ---- Arithmetic ---- */

enum { EDGES = 16, PAIRS = EDGES * EDGES };

static struct {
    enum op op;
    tilec_type type, from;
    uint64_t operands[PAIRS][3];
    alignas(8) char memory[4][PAIRS * 8];
} lanes;

static uint64_t edge(tilec_type type, int index) {
    static const double reals[EDGES] = {0,   -0.0, 1,     -1,    0.5,      -2.5,      3.75, 100.3,
                                        1e9, -3e9, 1e-40, 65520, INFINITY, -INFINITY, NAN,  1e-7};
    static const int64_t integers[EDGES] = {
        0,  1,   -1,    2,         7,         -7,       31,        32,
        63, 255, 65537, INT32_MAX, INT32_MIN, 16777217, INT64_MAX, INT64_MIN};
    return elem_is_float(type) ? number_from_real(type, reals[index % EDGES])
                               : number_from_integer(type, integers[index % EDGES]);
}

static bool is_defined(const uint64_t operands[3]) {
    if (!elem_is_integer(lanes.type)) return true;
    if (lanes.op == OP_SHL || lanes.op == OP_SHR) return operands[1] < 32;
    if (lanes.op == OP_DIV || lanes.op == OP_REM)
        return operands[1] &&
               !(number_to_integer(lanes.type, operands[1]) == -1 && operands[0] > 7);
    double x = number_to_real(lanes.from, operands[0]);
    return !elem_is_float(lanes.from) || (x < 127 && x > (elem_is_signed(lanes.type) ? -127 : -1));
}

static tilec_type operand_type(int index) {
    return lanes.op == OP_SELECT && index == 0 ? TILEC_BOOL : lanes.from;
}

static tilec_type stored(tilec_type type) { return type == TILEC_BOOL ? TILEC_U8 : type; }

static void one_operation(struct rig *r) {
    struct node *thread = rig_id(r, OP_THREAD), *args[3];
    for (int i = 0; i < op_table[lanes.op].operands; i++) {
        tilec_type type = operand_type(i);
        for (size_t at = 0; at < PAIRS; at++)
            number_store(type, &lanes.memory[i][at * tilec_type_size(type)], lanes.operands[at][i]);
        int tensor = rig_tensor(r, stored(type), lanes.memory[i], 1, PAIRS, 0);
        args[i] = ir_cast(r->b, type, rig_load(r, tensor, thread, 1));
    }
    struct node *result = ir_node(r->b, lanes.op, scalar_type(lanes.type), NO_ATTRS,
                                  op_table[lanes.op].operands, args);
    rig_store(r, rig_tensor(r, stored(lanes.type), lanes.memory[3], 1, PAIRS, 0), thread,
              ir_cast(r->b, stored(lanes.type), result));
}

/* Returns false for a combination that the IR does not have. */
static bool check_operation(enum op op, tilec_type type, tilec_type from) {
    lanes.op = op, lanes.type = type, lanes.from = from;
    for (int at = 0; at < PAIRS; at++) {
        int picks[3] = {at / EDGES, at, at / EDGES + 3 * at};
        for (int i = 0; i < 3; i++) lanes.operands[at][i] = edge(operand_type(i), picks[i]);
        if (!is_defined(lanes.operands[at]))
            lanes.operands[at][0] = lanes.operands[at][1] = edge(from, 2 - elem_is_integer(from));
        if (!is_defined(lanes.operands[at])) lanes.operands[at][0] = 0;
    }
    if (rig_verify("sm_90a", PAIRS, one_operation, RIGHT) != TILEC_OK) return false;
    assert_clean(rig_simulate("sm_90a", PAIRS, one_operation, RIGHT));
    for (size_t at = 0; at < PAIRS; at++) {
        uint64_t got = number_load(type, &lanes.memory[3][at * tilec_type_size(type)]);
        uint64_t wanted = ir_evaluate(op, type, from, lanes.operands[at]);
        bool both_nan = isnan(number_to_real(type, got)) && isnan(number_to_real(type, wanted));
        if (got != wanted && !both_nan)
            fail_msg("%s from %s to %s differs for pair %zu", op_table[op].text,
                     tilec_type_name(from), tilec_type_name(type), at);
    }
    return true;
}

TEST(lane_loops_agree_with_the_definition) {
    for (enum op op = OP_ADD; op <= OP_SELECT; op++) {
        int checked = 0;
        for (tilec_type from = TILEC_BOOL; from <= TILEC_F64; from++)
            if (op == OP_SELECT || from == TILEC_BOOL || elem_bytes(from) >= 4)
                checked += check_operation(
                    op, op_table[op].rule == RULE_COMPARE ? TILEC_BOOL : from, from);
        assert_true(checked > 0);
    }
    for (tilec_type from = TILEC_BOOL; from <= TILEC_F64; from++)
        for (tilec_type to = TILEC_BOOL; to <= TILEC_F64; to++)
            assert_true(check_operation(OP_CAST, to, from));
}

enum { BY_ZERO = 1, OVERFLOWS, LONG_SHIFT, LARGE_CAST, NO_SUCH_LANE };

/* In its right form, only threads that skip the division have a divisor of 0. */
static void partial_operations(struct rig *r) {
    struct node *thread = rig_id(r, OP_THREAD);
    ir_begin_if(r->b, IMM(NE, thread, r->variant == BY_ZERO ? 6 : 5));
    struct node *value =
        BINARY(DIV, I32(r->variant == OVERFLOWS ? INT32_MIN : 1000), IMM(SUB, thread, 5));
    if (r->variant == LONG_SHIFT) value = BINARY(SHL, value, thread);
    if (r->variant == LARGE_CAST)
        value = ir_cast(r->b, TILEC_I32, IMM(MUL, ir_cast(r->b, TILEC_F32, value), 1 << 30));
    rig_store(r, add_output(r), thread, value);
    END();
    if (r->variant == NO_SUCH_LANE)
        ir_node(r->b, OP_SHUFFLE, thread->type, NO_ATTRS, ARGS(thread, thread));
}

TEST(undefined_results_are_reported) {
    assert_clean(simulate(partial_operations, RIGHT));
    for (int t = 0; t < THREAD_COUNT; t++) assert_int_equal(output[t], t == 5 ? 0 : 1000 / (t - 5));
    assert_fault(simulate(partial_operations, BY_ZERO), "division by zero in thread 5");
    assert_fault(simulate(partial_operations, OVERFLOWS), "minimum by -1 in thread 4");
    assert_fault(simulate(partial_operations, LONG_SHIFT), "count out of range in thread 32");
    assert_fault(simulate(partial_operations, LARGE_CAST), "cast out of range in thread 0");
    assert_fault(simulate(partial_operations, NO_SUCH_LANE), "thread 32 reads lane 32 of 32");
}

/* ---- Control ---- */

static void add_to(struct rig *r, struct node *variable, struct node *value) {
    ir_set(r->b, variable, BINARY(ADD, ir_get(r->b, variable), value));
}

/* For each n up to INT32_MAX in steps of 3, counts Collatz steps from a number that depends on it.
 */
static void collatz(struct rig *r) {
    struct node *id = BINARY(ADD, IMM(MUL, rig_id(r, OP_GROUP), 100), rig_id(r, OP_THREAD));
    struct node *steps = ir_variable(r->b, I32(0));
    struct node *low = BINARY(SUB, I32(INT32_MAX), IMM(REM, id, 11));
    struct node *loop = ir_begin_for(r->b, low, I32(INT32_MAX), I32(3), NO_ARGS);
    struct node *n =
        ir_variable(r->b, BINARY(ADD, id, IMM(AND, loop->control->blocks[0]->args[0], 7)));
    ir_begin_while(r->b, NO_ARGS);
    struct node *value = ir_get(r->b, n);
    ir_effect(r->b, OP_TEST, NO_ATTRS, ARGS(BINARY(LT, I32(1), value)));
    ir_begin_if(r->b, IMM(EQ, IMM(AND, value, 1), 0));
    ir_set(r->b, n, IMM(SHR, value, 1));
    ir_else(r->b, NO_ARGS);
    ir_set(r->b, n, IMM(ADD, IMM(MUL, value, 3), 1));
    END();
    add_to(r, steps, I32(1));
    END();
    END();
    rig_store(r, add_output(r), id, ir_get(r->b, steps));
    r->call.grid_count[0] = r->call.grid_count[2] = 2;
}

TEST(threads_diverge_in_branches_and_loops) {
    for (int i = 0; i < COUNT_OF(widths); i++) {
        assert_clean(rig_simulate(widths[i], 100, collatz, RIGHT));
        for (int id = 0; id < COUNT_OF(output); id++) {
            int steps = 0;
            for (int64_t at = INT32_MAX - id % 11; id < 400 && at < INT32_MAX; at += 3)
                for (int n = id + (int)(at & 7); n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
            assert_int_equal(output[id], steps);
        }
    }
}

enum { PARTIAL = 1 };

static void butterfly(struct rig *r) {
    struct node *thread = rig_id(r, OP_THREAD), *sum = thread;
    ir_begin_if(r->b,
                r->variant == PARTIAL ? IMM(NE, thread, 37) : IMM(NE, rig_id(r, OP_SUBGROUP), 1));
    for (uint64_t bit = 1; bit < (uint64_t)r->target.subgroup; bit *= 2)
        sum = BINARY(ADD, sum, ir_node(r->b, OP_SHUFFLE_XOR, sum->type, AT(.imm = bit), ARGS(sum)));
    struct node *third = ir_node(r->b, OP_SHUFFLE, sum->type, NO_ATTRS, ARGS(thread, I32(2)));
    rig_store(r, add_output(r), IMM(MUL, thread, 2), ir_vector(r->b, ARGS(sum, third)));
    END();
}

TEST(shuffles_need_their_whole_subgroup) {
    static const int sizes[] = {4, 32, 128};
    for (int i = 0; i < COUNT_OF(widths); i++) {
        assert_clean(rig_simulate(widths[i], THREAD_COUNT, butterfly, RIGHT));
        for (int t = 0, size = sizes[i]; t < THREAD_COUNT; t++) {
            int first = t / size * size;
            assert_int_equal(output[t + t],
                             first == size ? 0 : size * first + size * (size - 1) / 2);
            assert_int_equal(output[t + t + 1], first == size ? 0 : first + 2);
        }
        assert_fault(rig_simulate(widths[i], THREAD_COUNT, butterfly, PARTIAL),
                     "thread 37 does not");
    }
}

/* ---- Shared memory and barriers ---- */

enum {
    NO_FIRST_BARRIER = 1,
    NO_SECOND_BARRIER,
    SAME_PLACE,
    HALF_WRITTEN,
    OTHER_ARRAY,
    PAST_THE_END,
    BEFORE_THE_START,
    ASKEW,
    SOME_THREADS_SKIP,
    SOME_SUBGROUPS_SKIP,
    TWO_BARRIERS,
};

static void flawed_barrier(struct rig *r) {
    int skippers = r->variant == SOME_THREADS_SKIP ? 3 : r->variant >= SOME_SUBGROUPS_SKIP ? 64 : 0;
    ir_begin_if(r->b, BINARY(LE, I32(skippers), rig_id(r, OP_THREAD)));
    if (r->variant != NO_FIRST_BARRIER) DO(BARRIER);
    ir_else(r->b, NO_ARGS);
    if (r->variant == TWO_BARRIERS) DO(BARRIER);
    END();
}

/* Twice over, each thread writes four values and reads the second of the thread before it. */
static void pass_along(struct rig *r) {
    int in = add_input(r), out = add_output(r), array = rig_array(r, TILEC_I32, 16 * THREAD_COUNT);
    int other = ir_add_array(r->kernel, r->kernel->arrays.items[array]);
    struct node *thread = rig_id(r, OP_THREAD), *own = IMM(MUL, thread, 4);
    struct node *place = r->variant == SAME_PLACE         ? IMM(AND, own, ~4)
                         : r->variant == PAST_THE_END     ? IMM(ADD, own, 4)
                         : r->variant == BEFORE_THE_START ? IMM(SUB, own, 4)
                         : r->variant == ASKEW            ? IMM(ADD, own, 2)
                                                          : own;
    struct node *values = rig_load(r, in, own, 4);
    ir_begin_for(r->b, I32(0), I32(2), I32(1), NO_ARGS);
    rig_line(r, 2);
    rig_store_shared(r, array, place,
                     r->variant == HALF_WRITTEN ? ir_extract(r->b, values, 0) : values);
    rig_line(r, 3);
    flawed_barrier(r);
    rig_line(r, 4);
    struct node *before = IMM(ADD, IMM(MAX, IMM(SUB, own, 4), 0), 1);
    rig_store(r, out, thread,
              rig_load_shared(r, r->variant == OTHER_ARRAY ? other : array, before, 1));
    if (r->variant != NO_SECOND_BARRIER && r->variant != SOME_SUBGROUPS_SKIP) DO(BARRIER);
    END();
}

TEST(barriers_order_shared_memory) {
    for (int i = 0; i < COUNT_OF(widths); i++) {
        assert_clean(rig_simulate(widths[i], THREAD_COUNT, pass_along, RIGHT));
        for (int t = 1; t < THREAD_COUNT; t++) assert_int_equal(output[t], input[4 * t - 3]);

        tilec_status status = rig_simulate(widths[i], THREAD_COUNT, pass_along, NO_FIRST_BARRIER);
        assert_fault(status, "rig.tile:4:1: data race: thread 1 reads byte 4 of shared0");
        assert_fault(status, "thread 0's `shared_store`");
        assert_fault(status, "at rig.tile:2:1");

        status = rig_simulate(widths[i], THREAD_COUNT, pass_along, NO_SECOND_BARRIER);
        assert_fault(status, "rig.tile:2:1: data race");
        assert_fault(status, "at rig.tile:4:1");
    }
    assert_fault(simulate(pass_along, SAME_PLACE), "data race: thread 1 writes byte 0");
}

TEST(stray_shared_accesses_are_reported) {
    assert_fault(simulate(pass_along, HALF_WRITTEN), "which nothing has written");
    assert_fault(simulate(pass_along, OTHER_ARRAY), "holds another array's data");
    assert_fault(simulate(pass_along, PAST_THE_END), "out of bounds: thread 127 takes 16 bytes");
    assert_fault(simulate(pass_along, BEFORE_THE_START), "out of bounds: thread 0 takes 16 bytes");
    assert_fault(simulate(pass_along, ASKEW), "misaligned access: thread 0 takes 16 bytes at 8");
}

static void skipped_barrier(struct rig *r) {
    rig_line(r, 3);
    flawed_barrier(r);
}

TEST(divergent_barriers_are_reported) {
    assert_fault(simulate(skipped_barrier, SOME_THREADS_SKIP),
                 "thread 3 gets here, and thread 0 does not");
    tilec_status status = simulate(skipped_barrier, SOME_SUBGROUPS_SKIP);
    assert_fault(status, "deadlock: subgroups 0 to 1: ended; subgroups 2 to 3: `barrier`");
    assert_fault(status, "rig.tile:3:1, which has 64 of its 128 threads");
    assert_fault(rig_simulate("apple8", THREAD_COUNT, skipped_barrier, TWO_BARRIERS),
                 "a different barrier");
}

/* Only the first group writes what both read. */
static void stale_group(struct rig *r) {
    int array = rig_array(r, TILEC_I32, 4 * THREAD_COUNT);
    struct node *thread = rig_id(r, OP_THREAD);
    ir_begin_if(r->b, IMM(EQ, rig_id(r, OP_GROUP), 0));
    rig_store_shared(r, array, thread, thread);
    END();
    rig_load_shared(r, array, thread, 1);
    r->call.grid_count[0] = 2;
}

TEST(a_group_inherits_no_shared_memory) {
    assert_fault(simulate(stale_group, RIGHT), "nothing has written yet (in group 1");
}

static void in_subgroup(struct rig *r, int index) {
    ir_begin_role(r->b, AT(.first = (int16_t)index, .count = 1));
}

static void pair_barrier(struct rig *r, enum op op, uint64_t number) {
    ir_effect(r->b, op, AT(.imm = number, .count = 64), NO_ARGS);
}

enum { ARRIVES_EARLY = 1, READER_LEFT_OUT, ARRIVES_TWICE };

/* Subgroups 0 and 1 read a value. Subgroup 2 hears from 1, who has heard from 0, and overwrites it.
 * Even in the flawed forms, that is the order in which the simulator runs them. */
static void relay(struct rig *r) {
    int array = rig_array(r, TILEC_I32, 4 * THREAD_COUNT);
    struct node *thread = rig_id(r, OP_THREAD), *lane = IMM(AND, thread, 31);
    rig_store_shared(r, array, thread, thread);
    DO(BARRIER);
    in_subgroup(r, 0);
    if (r->variant == ARRIVES_EARLY || r->variant == ARRIVES_TWICE) pair_barrier(r, OP_ARRIVE, 1);
    rig_load_shared(r, array, lane, 1);
    if (r->variant != ARRIVES_EARLY) pair_barrier(r, OP_ARRIVE, 1);
    END();
    in_subgroup(r, 1);
    rig_load_shared(r, array, lane, 1);
    pair_barrier(r, r->variant == READER_LEFT_OUT ? OP_ARRIVE : OP_BARRIER, 1);
    pair_barrier(r, OP_ARRIVE, 2);
    END();
    in_subgroup(r, 2);
    pair_barrier(r, OP_BARRIER, 2);
    rig_store_shared(r, array, lane, lane);
    END();
}

TEST(order_passes_through_named_barriers) {
    assert_clean(simulate(relay, RIGHT));
    assert_fault(simulate(relay, ARRIVES_EARLY),
                 "thread 64 writes byte 0 of shared0, with no "
                 "barrier or mbarrier after thread 0's `shared_load`");
    assert_fault(simulate(relay, READER_LEFT_OUT), "after thread 0's `shared_load`");
    assert_fault(simulate(relay, ARRIVES_TWICE), "arrives at barrier 1 again");
}

/* ---- Tensors ---- */

static void swap_in_place(struct rig *r) {
    int tensor = add_input(r);
    struct node *own = IMM(MUL, rig_id(r, OP_THREAD), 4);
    int shift = r->variant == PAST_THE_END       ? 4
                : r->variant == BEFORE_THE_START ? -4
                                                 : r->variant == ASKEW;
    struct node *values = rig_load(r, tensor, IMM(ADD, own, shift), 4);
    if (r->variant != NO_FIRST_BARRIER) DO(BARRIER);
    rig_store(r, tensor, IMM(XOR, own, 4), values);
    if (r->variant != NO_SECOND_BARRIER) DO(BARRIER);
    rig_store(r, add_output(r), own, rig_load(r, tensor, own, 4));
}

TEST(tensors_are_checked_too) {
    assert_clean(simulate(swap_in_place, RIGHT));
    for (int i = 0; i < COUNT_OF(output); i++) assert_int_equal(output[i], 1000 + (i ^ 4));
    assert_fault(simulate(swap_in_place, NO_FIRST_BARRIER), "thread 0 writes an element of 't0'");
    assert_fault(simulate(swap_in_place, NO_SECOND_BARRIER), "reads an element of 't0'");
    assert_fault(simulate(swap_in_place, PAST_THE_END), "out of bounds: thread 127");
    assert_fault(simulate(swap_in_place, BEFORE_THE_START), "out of bounds: thread 0");
    assert_fault(simulate(swap_in_place, ASKEW), "misaligned access: thread 0");
}

/* Even threads draw tickets from output[0]. */
static void tickets(struct rig *r) {
    int tensor = add_output(r);
    struct node *thread = rig_id(r, OP_THREAD), *even = IMM(EQ, IMM(AND, thread, 1), 0);
    struct node *ticket = ir_node(r->b, OP_GLOBAL_ATOMIC, thread->type, AT(.atomic = ATOMIC_ADD),
                                  ARGS(ir_integer(r->b, TILEC_I64, 0), even, I32(1)));
    rig_store(r, tensor, IMM(ADD, ticket, 1), I32(7));
    if (r->variant != NO_FIRST_BARRIER) DO(BARRIER);
    rig_load(r, tensor, I32(0), 1);
}

TEST(atomics_and_colliding_stores_do_not_race) {
    assert_clean(simulate(tickets, RIGHT));
    assert_int_equal(output[0], THREAD_COUNT / 2);
    for (int i = 1; i <= THREAD_COUNT; i++)
        assert_int_equal(output[i], i <= THREAD_COUNT / 2 ? 7 : 0);
    assert_fault(simulate(tickets, NO_FIRST_BARRIER), "subgroup 0's `global_atomic`");
}

/* ---- Copies ---- */

enum { NO_COMMIT = NO_SECOND_BARRIER + 1, WAITS_FOR_TOO_FEW, LEFT_RUNNING };

/* Two batches, of which the first has 12 bytes and 4 of fill. Only that one is read. */
static void copy_twice(struct rig *r) {
    int in = add_input(r), array = rig_array(r, TILEC_I32, 32 * THREAD_COUNT);
    struct node *own = IMM(MUL, rig_id(r, OP_THREAD), 4), *offset = IMM(MUL, own, 4);
    for (uint64_t batch = 0; batch < 2; batch++) {
        ir_effect(
            r->b, OP_COPY, AT(.imm = batch * 16 * THREAD_COUNT, .tensor = (uint8_t)in),
            ARGS(offset, ir_cast(r->b, TILEC_I64, batch ? I32(-3) : offset), I32(batch ? 0 : 12)));
        if (r->variant != NO_COMMIT) DO(COPY_COMMIT);
    }
    ir_effect(r->b, OP_COPY_WAIT, AT(.imm = r->variant == WAITS_FOR_TOO_FEW ? 2 : 1), NO_ARGS);
    rig_load_shared(r, array, own, 4);
    if (r->variant != NO_FIRST_BARRIER) DO(BARRIER);
    rig_store(r, add_output(r), own, rig_load_shared(r, array, IMM(XOR, own, 4), 4));
    if (r->variant != LEFT_RUNNING) DO(COPY_WAIT);
}

TEST(copies_run_until_their_wait) {
    assert_clean(rig_simulate("sm_80", THREAD_COUNT, copy_twice, RIGHT));
    for (int i = 0; i < COUNT_OF(output); i++)
        assert_int_equal(output[i], i % 4 == 3 ? 0 : input[i ^ 4]);
    assert_fault(simulate(copy_twice, NO_COMMIT), "with no wait for thread 0's `copy`");
    assert_fault(simulate(copy_twice, WAITS_FOR_TOO_FEW), "with no wait for thread 0's `copy`");
    assert_fault(simulate(copy_twice, NO_FIRST_BARRIER),
                 "no barrier or mbarrier after thread 1's `copy`");
    assert_fault(simulate(copy_twice, LEFT_RUNNING), "still running when the group ends");
}

/* ---- mbarriers ---- */

enum { ONE_LANE_ARRIVES = NO_SECOND_BARRIER + 1, WRONG_PARITY, TOO_MANY_ARRIVALS };

static void hand_over(struct rig *r) {
    int array = rig_array(r, TILEC_I32, 4 * 32), out = add_output(r);
    struct attrs at = {.array = (int16_t)rig_mbarriers(r, 1)};
    struct node *thread = rig_id(r, OP_THREAD);
    bool alone = r->variant == ONE_LANE_ARRIVES, crowded = r->variant == TOO_MANY_ARRIVALS;
    ir_begin_if(r->b, IMM(EQ, thread, 0));
    ir_effect(r->b, OP_MBARRIER_INIT, AT(.array = at.array, .count = alone || crowded ? 1 : 32),
              ARGS(I32(0)));
    END();
    if (r->variant != NO_FIRST_BARRIER) DO(BARRIER);
    in_subgroup(r, 0);
    rig_store_shared(r, array, thread, IMM(MUL, thread, 3));
    ir_effect(r->b, OP_MBARRIER_ARRIVE, AT(.array = at.array, .imm = crowded),
              ARGS(I32(0), alone ? IMM(EQ, thread, 0) : ir_bool(r->b, true)));
    END();
    in_subgroup(r, 1);
    ir_effect(r->b, OP_MBARRIER_WAIT, at, ARGS(I32(0), I32(r->variant == WRONG_PARITY)));
    rig_store(r, out, thread, rig_load_shared(r, array, IMM(SUB, thread, 32), 1));
    END();
}

TEST(an_mbarrier_releases_only_the_threads_that_arrive) {
    assert_clean(simulate(hand_over, RIGHT));
    for (int lane = 0; lane < 32; lane++) assert_int_equal(output[32 + lane], 3 * lane);
    assert_fault(simulate(hand_over, NO_FIRST_BARRIER), "thread 0's `mbarrier_init`");
    assert_fault(simulate(hand_over, ONE_LANE_ARRIVES), "data race: thread 33 reads");
    assert_fault(simulate(hand_over, WRONG_PARITY), "whose phase 1 lacks 32 arrivals");
    assert_fault(simulate(hand_over, TOO_MANY_ARRIVALS),
                 "thread 1 arrives at an mbarrier that has all");
}
