/* The verifier accepts a kernel at each level, and names each flaw that is put into one. */
#include "check.h"
#include "rig.h"

#include <stddef.h>

#define TILE(elem, rows, columns) ((struct type){TILEC_##elem, 2, .bits = {rows, columns}})

/* Flaws go in after a node is built, since the builder may fold away what it is given. */
#define FLAW(name, change)                                                                         \
    if (r->variant == (name)) change

struct flaw {
    int variant;
    const char *words;
};

static void check_flaws(rig_build *build, const struct flaw *flaws, int count) {
    assert_clean(rig_verify("sm_90a", 128, build, 0));
    for (int i = 0; i < count; i++) {
        tilec_status status = rig_verify("sm_90a", 128, build, flaws[i].variant);
        assert_report(status, TILEC_INTERNAL_ERROR, "malformed IR after the test");
        assert_report(status, TILEC_INTERNAL_ERROR, flaws[i].words);
    }
}

/* ---- Tiles ---- */

enum {
    MIXED_TYPES = 1,
    NARROW_ARITHMETIC,
    FEW_OPERANDS,
    WRONG_DEPTH,
    WRONG_AXIS,
    ASKEW_SLICE,
    WIDE_BROADCAST,
    READS_OUT,
    WRITES_IN,
    WIDE_INDEX,
    NO_SUCH_TENSOR,
    WRONG_YIELD,
    NO_STEP,
    USE_BEFORE,
    USE_OUTSIDE,
    BROKEN_LIST,
    SHARED_ID,
    THREAD_IN_TILES,
    TILES_IN_THREADS,
};

static struct node *load_tile(struct rig *r, int tensor, struct node *column) {
    return ir_node(r->b, OP_LOAD, TILE(F16, 4, 4), AT(.tensor = (uint8_t)tensor, .along = {0, 1}),
                   ARGS(I32(0), column, I32(16), I32(64), ir_real(r->b, TILEC_F16, 0)));
}

static void tile_kernel(struct rig *r) {
    r->kernel->level = r->variant == TILES_IN_THREADS ? LEVEL_THREADS : LEVEL_TILES;
    int in = rig_tensor(r, TILEC_F16, NULL, 16, 64, 64),
        out = rig_tensor(r, TILEC_F32, NULL, 16, 1, 1);
    FLAW(THREAD_IN_TILES, rig_id(r, OP_THREAD));
    struct node *zeros = ir_broadcast(r->b, ir_real(r->b, TILEC_F32, 0), TILE(F32, 4, 4));
    struct node *loop = ir_begin_for(r->b, I32(0), I32(64), I32(16), ARGS(zeros));
    struct node *x = load_tile(r, in, loop->control->blocks[0]->args[0]);
    struct node *dot =
        ir_node(r->b, OP_DOT, zeros->type, NO_ATTRS, ARGS(x, x, loop_carried(loop, 0)));
    struct node *sums = ir_end(r->b, ARGS(dot))[0];
    rig_line(r, 5);
    struct node *square = BINARY(MUL, sums, sums);
    struct node *half =
        ir_node(r->b, OP_SLICE, TILE(F32, 4, 3), AT(.axis = 1, .imm = 8), ARGS(square));
    struct node *top =
        ir_node(r->b, OP_REDUCE, TILE(F32, 4, 0), AT(.axis = 1, .combine = OP_MAX), ARGS(half));
    struct node *spread = ir_broadcast(r->b, top, sums->type);
    ir_effect(r->b, OP_STORE, AT(.tensor = (uint8_t)out, .along = {0, 1}),
              ARGS(I32(0), I32(0), I32(16), I32(1), spread));

    FLAW(MIXED_TYPES, square->args[0] = I32(1));
    FLAW(NARROW_ARITHMETIC, square->args[1] = ir_real(r->b, TILEC_F16, 1));
    FLAW(FEW_OPERANDS, square->arg_count = 1);
    FLAW(WRONG_DEPTH, x->type = TILE(F16, 4, 3));
    FLAW(WRONG_AXIS, top->at.axis = 2);
    FLAW(ASKEW_SLICE, half->at.imm = 4);
    FLAW(WIDE_BROADCAST, spread->args[0] = half);
    FLAW(READS_OUT, r->kernel->tensors.items[in].access = TILEC_PARAM_OUT);
    FLAW(WRITES_IN, r->kernel->tensors.items[out].access = TILEC_PARAM_IN);
    FLAW(WIDE_INDEX, x->args[0] = ir_integer(r->b, TILEC_I64, 0));
    FLAW(NO_SUCH_TENSOR, x->at.tensor = 2);
    FLAW(WRONG_YIELD, dot->next->args[0] = x);
    FLAW(NO_STEP, loop->args[2] = I32(0));
    FLAW(USE_BEFORE, square->args[0] = spread);
    FLAW(USE_OUTSIDE, square->args[0] = dot);
    FLAW(BROKEN_LIST, half->prev = NULL);
    FLAW(SHARED_ID, half->id = dot->id);
}

TEST(flaws_in_tile_ir_are_named) {
    static const struct flaw flaws[] = {
        {MIXED_TYPES, "operand 0 is i32, not f32[16, 16]"},
        {MIXED_TYPES, "rig.tile:5:1"},
        {MIXED_TYPES, "f32[16, 16] = mul 1, %"},
        {NARROW_ARITHMETIC, "does not exist for this element type"},
        {FEW_OPERANDS, "the number of operands"},
        {WRONG_DEPTH, "operand 1 is f16[16, 8], not f16[8, 8]"},
        {WRONG_AXIS, "no such axis"},
        {ASKEW_SLICE, "a slice must be aligned"},
        {WIDE_BROADCAST, "only an extent of 1"},
        {READS_OUT, "reads an `out` tensor"},
        {WRITES_IN, "writes an `in` tensor"},
        {WIDE_INDEX, "operand 0 is i64, not i32"},
        {NO_SUCH_TENSOR, "no such tensor"},
        {WRONG_YIELD, "operand 0 is f16[16, 16], not f32[16, 16]"},
        {NO_STEP, "the step must be positive"},
        {USE_BEFORE, "not defined before it"},
        {USE_OUTSIDE, "not defined before it"},
        {BROKEN_LIST, "list is broken"},
        {SHARED_ID, "id is not its own"},
        {THREAD_IN_TILES, "does not exist in tile IR"},
        {TILES_IN_THREADS, "does not exist in thread IR"},
    };
    check_flaws(tile_kernel, flaws, COUNT_OF(flaws));
}

static void scheduled_kernel(struct rig *r) {
    r->kernel->level = LEVEL_SCHEDULED;
    load_tile(r, rig_tensor(r, TILEC_F16, NULL, 16, 64, 64), rig_id(r, OP_GROUP));
    DO(BARRIER);
}

TEST(a_schedule_has_both_kinds_of_operation) {
    assert_clean(rig_verify("sm_90a", 128, scheduled_kernel, 0));
}

/* ---- Threads ---- */

enum {
    VECTOR_ARITHMETIC = 1,
    CARRIES,
    NO_TEST,
    STRAY_TEST,
    BARE_VARIABLE,
    WIDE_ACCESS,
    OTHER_ELEMENT,
    NO_SUCH_ARRAY,
    PARTIAL_BARRIER,
    NOT_AN_MBARRIER,
    NO_FEATURE,
    OVERLAPPING_ROLES,
    AFTER_ROLES,
};

static void thread_kernel(struct rig *r) {
    int array = rig_array(r, TILEC_F32, 4096), mbarriers = rig_mbarriers(r, 1);
    struct node *thread = rig_id(r, OP_THREAD), *vector = rig_load_shared(r, array, thread, 4);
    struct node *variable = ir_variable(r->b, thread);
    int carried = r->variant == CARRIES;
    ir_begin_while(r->b, carried, &thread);
    struct node *more = IMM(LT, ir_get(r->b, variable), 5);
    if (r->variant != NO_TEST) ir_effect(r->b, OP_TEST, NO_ATTRS, ARGS(more));
    ir_end(r->b, carried, &thread);
    ir_effect(r->b, OP_BARRIER, AT(.imm = 1, .count = r->variant == PARTIAL_BARRIER ? 48 : 64),
              NO_ARGS);
    ir_effect(r->b, OP_MBARRIER_WAIT, AT(.array = (int16_t)mbarriers), ARGS(I32(0), I32(1)));

    FLAW(VECTOR_ARITHMETIC, BINARY(MUL, vector, vector));
    FLAW(STRAY_TEST, ir_effect(r->b, OP_TEST, NO_ATTRS, ARGS(ir_bool(r->b, true))));
    FLAW(BARE_VARIABLE, BINARY(MUL, variable, thread));
    FLAW(WIDE_ACCESS, vector->type = vector_type(TILEC_F32, 8));
    FLAW(OTHER_ELEMENT, vector->type.elem = TILEC_I32);
    FLAW(NO_SUCH_ARRAY, vector->at.array = 2);
    FLAW(NOT_AN_MBARRIER, r->kernel->arrays.items[mbarriers].mbarriers = false);
    FLAW(NO_FEATURE, r->target.features &= ~(unsigned)HAS_TMA);

    ir_begin_role(r->b, AT(.first = 0, .count = r->variant == OVERLAPPING_ROLES ? 4 : 3));
    END();
    ir_begin_role(r->b, AT(.first = 3, .count = 1));
    END();
    FLAW(AFTER_ROLES, DO(BARRIER));
}

TEST(flaws_in_thread_ir_are_named) {
    static const struct flaw flaws[] = {
        {VECTOR_ARITHMETIC, "vectors have no arithmetic"},
        {CARRIES, "carries no values"},
        {NO_TEST, "exactly one `test`"},
        {STRAY_TEST, "directly in a `while`"},
        {BARE_VARIABLE, "a variable is the first operand"},
        {WIDE_ACCESS, "up to 16 bytes"},
        {OTHER_ELEMENT, "its array's element type"},
        {NO_SUCH_ARRAY, "no such array"},
        {PARTIAL_BARRIER, "whole subgroups"},
        {NOT_AN_MBARRIER, "an array of mbarriers"},
        {NO_FEATURE, "the target lacks"},
        {OVERLAPPING_ROLES, "must not overlap"},
        {AFTER_ROLES, "the last nodes"},
    };
    check_flaws(thread_kernel, flaws, COUNT_OF(flaws));
}
