/* The simulator's models of matrix instructions and TMA copies. Kernels here spell out the vendors'
 * register maps and swizzles as index arithmetic, and so share nothing with the targets' tables. */
#include "check.h"
#include "rig.h"

#include <stdalign.h>
#include <stddef.h>

enum { RIGHT, PITCH = 256 };

/* Small integers, whose products are exact in any order. */
static alignas(16) uint16_t a[PITCH][PITCH], b[PITCH][PITCH], halves[PITCH][PITCH];
static alignas(16) float c[PITCH][PITCH];

static int a_at(int m, int k) { return (m * 7 + k * 3 + m * k / 5) % 5 - 2; }
static int b_at(int k, int n) { return (n * 5 + k * k + n * k / 3) % 7 - 3; }

static int product_at(int m, int n, int depth) {
    int sum = 0;
    for (int k = 0; k < depth; k++) sum += a_at(m, k) * b_at(k, n);
    return sum;
}

static void fill(tilec_type type, bool a_transposed, bool b_transposed) {
    for (int i = 0; i < PITCH; i++) {
        for (int j = 0; j < PITCH; j++) {
            a[i][j] = (uint16_t)number_from_integer(type, a_transposed ? a_at(j, i) : a_at(i, j));
            b[i][j] = (uint16_t)number_from_integer(type, b_transposed ? b_at(j, i) : b_at(i, j));
            c[i][j] = (float)(i - j);
            halves[i][j] = 0xffff;
        }
    }
}

static struct node *index_of(struct rig *r, struct node *row, struct node *column) {
    return BINARY(ADD, IMM(MUL, row, PITCH), column);
}

/* NVIDIA's map of a and c: element i of a thread, where each subgroup has 16 rows. */
static struct node *nvidia_index(struct rig *r, int i) {
    struct node *thread = rig_id(r, OP_THREAD), *lane = IMM(REM, thread, 32);
    struct node *row = BINARY(ADD, IMM(MUL, IMM(DIV, thread, 32), 16), IMM(DIV, lane, 4));
    return index_of(r, IMM(ADD, row, i / 2 % 2 ? 8 : 0),
                    IMM(ADD, IMM(MUL, IMM(REM, lane, 4), 2), 8 * (i / 4) + i % 2));
}

static struct node *nvidia_b_index(struct rig *r, int i) {
    struct node *lane = rig_id(r, OP_THREAD);
    return index_of(r, IMM(ADD, IMM(MUL, IMM(REM, lane, 4), 2), 8 * (i / 2) + i % 2),
                    IMM(DIV, lane, 4));
}

static struct node *apple_index(struct rig *r, int i) {
    struct node *lane = rig_id(r, OP_THREAD), *quad = IMM(DIV, lane, 4);
    struct node *column =
        BINARY(ADD, IMM(MUL, IMM(AND, quad, 2), 2), IMM(MUL, IMM(REM, lane, 2), 2));
    return index_of(r, BINARY(ADD, IMM(AND, quad, 4), IMM(REM, IMM(DIV, lane, 2), 4)),
                    IMM(ADD, column, i));
}

typedef struct node *register_map(struct rig *r, int i);

static struct node *load_fragment(struct rig *r, int tensor, register_map *map, int first,
                                  int count) {
    struct node *elements[8];
    for (int i = 0; i < count; i++) elements[i] = rig_load(r, tensor, map(r, first + i), 1);
    return ir_vector(r->b, count, elements);
}

static void store_fragment(struct rig *r, int tensor, register_map *map, struct node *vector) {
    for (int i = 0; i < type_count(vector->type); i++)
        rig_store(r, tensor, map(r, i), ir_extract(r->b, vector, i));
}

static int whole(struct rig *r, tilec_type type, void *data) {
    return rig_tensor(r, type, data, PITCH, PITCH, PITCH);
}

/* ---- Products in registers. The variant is the unit's index. ---- */

static void one_product(struct rig *r) {
    const struct matrix_unit *unit = &r->target.units[r->variant];
    register_map *map = unit->m == 8 ? apple_index : nvidia_index;
    fill(unit->input, false, false);
    int sums = whole(r, TILEC_F32, c);
    struct node *x = load_fragment(r, whole(r, unit->input, a), map, 0, unit->m * unit->k / 32);
    struct node *y = load_fragment(r, whole(r, unit->input, b),
                                   unit->m == 8 ? apple_index : nvidia_b_index, 0, unit->k / 4);
    struct node *z = load_fragment(r, sums, map, 0, unit->m / 4);
    store_fragment(r, sums, map, ir_node(r->b, OP_MMA, z->type, AT(.unit = unit), ARGS(x, y, z)));
}

TEST(subgroup_products_follow_the_register_maps) {
    static const struct {
        const char *target;
        int unit, rows, depth;
    } cases[] = {
        {"sm_75", 0, 16, 8}, {"sm_80", 0, 16, 16}, {"sm_90a", 3, 16, 16}, {"apple8", 1, 8, 8}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_clean(rig_simulate(cases[i].target, 32, one_product, cases[i].unit));
        for (int m = 0; m < cases[i].rows; m++)
            for (int n = 0; n < 8; n++)
                assert_int_equal((int)c[m][n], m - n + product_at(m, n, cases[i].depth));
    }
}

/* ---- Fragments as objects ---- */

enum { COLUMN_MAJOR = 1, LOOKS_INSIDE, UNORDERED, ASKEW_FRAGMENT, LANES_DIFFER, SHORT_ARRAY };
enum { SIDE = 32, PADDED = 48 };

static struct matrix_unit opaque;

/* Puts a square in shared memory with padded lines, which are its columns if it is column-major. */
static int16_t padded_square(struct rig *r, tilec_type type, int (*value_at)(int, int),
                             void *data) {
    for (int i = 0; i < SIDE * SIDE; i++) {
        int value = r->variant == COLUMN_MAJOR ? value_at(i % SIDE, i / SIDE)
                                               : value_at(i / SIDE, i % SIDE);
        number_store(type, (char *)data + i * tilec_type_size(type),
                     number_from_integer(type, value));
    }
    int tensor = rig_tensor(r, type, data, SIDE, SIDE, SIDE);
    int array = rig_array(r, type, SIDE * PADDED * elem_bytes(type));
    struct node *lane = rig_id(r, OP_THREAD);
    for (int line = 0; line < (r->variant == SHORT_ARRAY ? 7 : SIDE); line++)
        rig_store_shared(r, array, IMM(ADD, lane, line * PADDED),
                         rig_load(r, tensor, IMM(ADD, lane, line * SIDE), 1));
    return (int16_t)array;
}

static int difference(int m, int n) { return m - n; }

static void object_product(struct rig *r) {
    r->target.units[0] = opaque;
    r->target.unit_count = 1;
    int16_t arrays[] = {padded_square(r, opaque.input, a_at, a),
                        padded_square(r, opaque.input, b_at, b),
                        padded_square(r, opaque.accumulator, difference, halves)};
    int counts[] = {opaque.m * opaque.k, opaque.k * opaque.n, opaque.m * opaque.n};
    struct node *lane = rig_id(r, OP_THREAD), *fragments[3];
    struct node *start =
        r->variant == LANES_DIFFER ? IMM(MUL, lane, 16) : I32(r->variant == ASKEW_FRAGMENT ? 8 : 0);
    struct attrs at = {
        .unit = r->target.units, .count = PADDED, .transposed = r->variant == COLUMN_MAJOR};
    if (r->variant != UNORDERED) DO(BARRIER);
    for (uint8_t i = 0; i < 3; i++) {
        at.axis = i, at.array = arrays[i];
        struct type type = vector_type(i == 2 ? opaque.accumulator : opaque.input, counts[i] / 32);
        fragments[i] = ir_node(r->b, OP_FRAGMENT_LOAD, type, at, ARGS(start));
    }
    struct node *sums =
        ir_node(r->b, OP_MMA, fragments[2]->type, AT(.unit = r->target.units), 3, fragments);
    DO(BARRIER);
    ir_effect(r->b, OP_FRAGMENT_STORE, at, ARGS(start, sums));
    DO(BARRIER);
    int out = whole(r, TILEC_F32, c);
    for (int line = 0; line < SIDE; line++) {
        struct node *sum = r->variant == LOOKS_INSIDE
                               ? ir_extract(r->b, sums, 0)
                               : rig_load_shared(r, at.array, IMM(ADD, lane, line * PADDED), 1);
        rig_store(r, out,
                  at.transposed ? index_of(r, lane, I32(line)) : index_of(r, I32(line), lane),
                  ir_cast(r->b, TILEC_F32, sum));
    }
}

TEST(opaque_fragments_work_only_as_wholes) {
    static const struct matrix_unit units[] = {
        {TILEC_F16, TILEC_F32, .m = 16, .n = 32, .k = 16},
        {TILEC_F32, TILEC_F32, .m = 8, .n = 8, .k = 8},
        {TILEC_I8, TILEC_I32, .m = 16, .n = 8, .k = 32},
        {TILEC_F8E4M3, TILEC_F32, .m = 16, .n = 16, .k = 32},
    };
    for (int i = 0; i < COUNT_OF(units); i++) {
        opaque = units[i];
        opaque.subgroups = 1, opaque.row_alignment = 16;
        unit_make_opaque(&opaque, 32);
        for (int variant = RIGHT; variant <= COLUMN_MAJOR; variant++) {
            assert_clean(rig_simulate("vulkan1.2+subgroup32", 32, object_product, variant));
            for (int m = 0; m < SIDE; m++)
                for (int n = 0; n < SIDE; n++)
                    assert_int_equal(
                        (int)c[m][n],
                        m - n + (m < opaque.m && n < opaque.n ? product_at(m, n, opaque.k) : 0));
        }
        assert_clean(rig_simulate("vulkan1.2+subgroup32", 32, object_product, LOOKS_INSIDE));
        assert_int_not_equal((int)c[0][0], product_at(0, 0, opaque.k));
    }
    assert_fault(rig_simulate("vulkan1.2+subgroup32", 32, object_product, UNORDERED), "data race");
    assert_fault(rig_simulate("vulkan1.2+subgroup32", 32, object_product, ASKEW_FRAGMENT),
                 "misaligned");
    assert_fault(rig_simulate("vulkan1.2+subgroup32", 32, object_product, LANES_DIFFER),
                 "differs within");
    assert_fault(rig_simulate("vulkan1.2+subgroup32", 32, object_product, SHORT_ARRAY),
                 "unwritten");
}

/* ---- ldmatrix and stmatrix ---- */

enum { TRANSPOSED = 1, STORES = 2, NO_BARRIER = 4 };

/* Moves a 16 x 16 matrix between row-major shared memory and the registers of an `a` operand. */
static void move_blocks(struct rig *r) {
    for (int i = 0; i < 256; i++) a[i / 16][i % 16] = (uint16_t)(257 * i);
    int from = whole(r, TILEC_F16, a), to = whole(r, TILEC_F16, halves);
    int array = rig_array(r, TILEC_F16, 512);
    struct attrs at = {.array = (int16_t)array, .transposed = r->variant & TRANSPOSED};
    struct node *lane = rig_id(r, OP_THREAD), *line = IMM(REM, lane, 16);
    struct node *column = IMM(MUL, IMM(DIV, lane, 16), 8);
    struct node *place = BINARY(ADD, IMM(MUL, line, 16), column), *offset = IMM(MUL, place, 2);
    if (r->variant & STORES)
        ir_effect(r->b, OP_MATRIX_STORE, at,
                  ARGS(offset, load_fragment(r, from, nvidia_index, 0, 8)));
    else
        rig_store_shared(r, array, place, rig_load(r, from, index_of(r, line, column), 8));
    if (!(r->variant & NO_BARRIER)) DO(BARRIER);
    if (r->variant & STORES)
        rig_store(r, to, index_of(r, line, column), rig_load_shared(r, array, place, 8));
    else
        store_fragment(r, to, nvidia_index,
                       ir_node(r->b, OP_MATRIX_LOAD, vector_type(TILEC_F16, 8), at, ARGS(offset)));
}

TEST(matrix_accesses_move_blocks_of_eight) {
    for (int variant = 0; variant < NO_BARRIER; variant++) {
        assert_clean(rig_simulate("sm_90a", 32, move_blocks, variant));
        for (int i = 0; i < 16; i++)
            for (int j = 0; j < 16; j++)
                assert_int_equal(halves[i][j], variant & TRANSPOSED
                                                   ? a[(i & 8) + j % 8][(j & 8) + i % 8]
                                                   : a[i][j]);
        assert_fault(rig_simulate("sm_90a", 32, move_blocks, variant | NO_BARRIER), "data race");
    }
}

/* ---- A warpgroup's product, from panels that threads lay out themselves ---- */

enum { PANEL_ROWS = 64, A_TRANSPOSED = 1, B_TRANSPOSED = 2, A_IN_REGISTERS = 4, SWIZZLE_SHIFT = 3 };

/* Lays out 64 x 64 elements as panels with rows of `swizzle` bytes. Chunk c of row r lies at
 * c ^ (r % 8) for 128 bytes, c ^ (r / 2 % 4) for 64, and c ^ (r / 4 % 2) for 32. */
static int lay_out(struct rig *r, void *data, int swizzle) {
    int tensor = whole(r, TILEC_BF16, data), array = rig_array(r, TILEC_BF16, PANEL_ROWS * 128);
    int chunks = swizzle / 16;
    struct node *line = rig_id(r, OP_THREAD);
    ir_begin_if(r->b, IMM(LT, line, PANEL_ROWS));
    for (int chunk = 0; chunk < 8; chunk++) {
        struct node *moved = IMM(XOR, IMM(REM, IMM(DIV, line, 8 / chunks), chunks), chunk % chunks);
        struct node *start = IMM(MUL, IMM(ADD, line, chunk / chunks * PANEL_ROWS), chunks);
        rig_store_shared(r, array, IMM(MUL, BINARY(ADD, start, moved), 8),
                         rig_load(r, tensor, index_of(r, line, I32(8 * chunk)), 8));
    }
    END();
    return array;
}

static struct shared_operand operand_in(int array, int swizzle, bool transposed) {
    return (struct shared_operand){array, swizzle, 8 * swizzle, PANEL_ROWS * swizzle, transposed};
}

static int step_offset(const struct shared_operand *operand, int step) {
    int steps = operand->swizzle / 32;
    return operand->transposed ? step * 16 * operand->swizzle
                               : step / steps * operand->panel_bytes + step % steps * 32;
}

static struct attrs product_of(struct rig *r, struct product product) {
    return AT(.unit = &r->target.units[1],
              .product = arena_copy(&r->job.scratch, &product, 1, sizeof product));
}

static void panel_product(struct rig *r) {
    int swizzle = 32 << (r->variant >> SWIZZLE_SHIFT);
    bool in_registers = r->variant & A_IN_REGISTERS;
    fill(TILEC_BF16, r->variant & A_TRANSPOSED, !(r->variant & B_TRANSPOSED));
    int a_array = in_registers ? -1 : lay_out(r, a, swizzle), b_array = lay_out(r, b, swizzle);
    struct attrs at =
        product_of(r, (struct product){64, operand_in(a_array, swizzle, r->variant & A_TRANSPOSED),
                                       operand_in(b_array, swizzle, r->variant & B_TRANSPOSED)});
    struct node *sums = ir_node(r->b, OP_VARIABLE, vector_type(TILEC_F32, 32), NO_ATTRS, NO_ARGS);
    DO(ASYNC_FENCE);
    DO(BARRIER);
    for (int step = 0; step < 4; step++) {
        struct node *x = in_registers
                             ? load_fragment(r, whole(r, TILEC_BF16, a), nvidia_index, 8 * step, 8)
                             : I32(step_offset(&at.product->a, step));
        DO(WGMMA_FENCE);
        ir_effect(r->b, OP_WGMMA, at,
                  ARGS(sums, x, I32(step_offset(&at.product->b, step)), ir_bool(r->b, step > 0)));
    }
    DO(WGMMA_COMMIT);
    DO(WGMMA_WAIT);
    store_fragment(r, whole(r, TILEC_F32, c), nvidia_index, ir_get(r->b, sums));
}

TEST(warpgroup_products_read_swizzled_panels) {
    for (int variant = 0; variant < 3 << SWIZZLE_SHIFT; variant++) {
        if (variant & A_TRANSPOSED && variant & A_IN_REGISTERS) continue;
        assert_clean(rig_simulate("sm_90a", 128, panel_product, variant));
        for (int m = 0; m < 64; m++)
            for (int n = 0; n < 64; n++) assert_int_equal((int)c[m][n], product_at(m, n, 64));
    }
}

/* ---- A whole matmul: a producer fills a pipeline with boxes, and a warpgroup stores its result as
 * one ----
 */

enum {
    NO_INIT_FENCE = 1,
    NO_EMPTY_WAIT,
    NO_FULL_WAIT,
    EARLY_RELEASE,
    TOO_MANY_BYTES,
    TOO_FEW_BYTES,
    NO_WGMMA_FENCE,
    EARLY_READ,
    NO_STORE_FENCE,
    NO_STORE_BARRIER,
    NO_TMA_WAIT,
    EARLY_REUSE,
    ASKEW_IN_SHARED,
    ASKEW_START,
    ASKEW_TENSOR,
    ASKEW_PITCH,
    LONG_SIDE,
    NEGATIVE_STORE,
    FENCED_READ,
    UNFENCED_READ,
};
enum { ROWS = 50, COLUMNS = 43, DEPTH = 201, STEPS = 4, STAGES = 2, PANEL_BYTES = 64 * 128 };
enum { FULL = 0, EMPTY = 8 * STAGES };

struct pipeline {
    int16_t panels, mbarriers, result;
    struct node *slot, *lap, *step;
};

static uint64_t add_box(struct rig *r, void *data, int rows, int columns) {
    int tensor = rig_tensor(r, TILEC_BF16, (char *)data + (r->variant == ASKEW_TENSOR ? 8 : 0),
                            rows, columns, PITCH - (r->variant == ASKEW_PITCH ? 4 : 0));
    LIST_PUSH(
        &r->job.kept, r->kernel->plan->boxes,
        (struct box){tensor, 2, {1, 0}, {64, r->variant == LONG_SIDE ? 257 : 64}, 2, 128, 0, 0});
    return (uint64_t)r->kernel->plan->boxes.count - 1;
}

static void begin_steps(struct rig *r, struct pipeline *pipeline) {
    pipeline->step =
        ir_begin_for(r->b, I32(0), I32(STEPS), I32(1), NO_ARGS)->control->blocks[0]->args[0];
    pipeline->slot = IMM(REM, pipeline->step, STAGES);
    pipeline->lap = IMM(AND, IMM(DIV, pipeline->step, STAGES), 1);
}

static struct node *mbarrier_of(struct rig *r, const struct pipeline *pipeline, int which) {
    return IMM(ADD, IMM(MUL, pipeline->slot, 8), which);
}

static struct node *panel_of(struct rig *r, const struct pipeline *pipeline, int which,
                             int offset) {
    return IMM(ADD, IMM(MUL, pipeline->slot, 2 * PANEL_BYTES), which * PANEL_BYTES + offset);
}

static void produce(struct rig *r, struct pipeline pipeline) {
    uint64_t boxes[] = {add_box(r, a, ROWS, DEPTH), add_box(r, b, COLUMNS, DEPTH)};
    int bytes = 2 * PANEL_BYTES + (r->variant == TOO_MANY_BYTES ? 16 : 0) -
                (r->variant == TOO_FEW_BYTES ? PANEL_BYTES : 0);
    ir_begin_if(r->b, rig_id(r, OP_ELECT));
    begin_steps(r, &pipeline);
    if (r->variant != NO_EMPTY_WAIT)
        ir_effect(r->b, OP_MBARRIER_WAIT, AT(.array = pipeline.mbarriers),
                  ARGS(mbarrier_of(r, &pipeline, EMPTY), IMM(XOR, pipeline.lap, 1)));
    ir_effect(r->b, OP_MBARRIER_ARRIVE, AT(.array = pipeline.mbarriers, .imm = (uint64_t)bytes),
              ARGS(mbarrier_of(r, &pipeline, FULL), ir_bool(r->b, true)));
    struct node *k = IMM(ADD, IMM(MUL, pipeline.step, 64), r->variant == ASKEW_START ? 4 : 0);
    for (int i = 0; i < 2; i++)
        ir_effect(r->b, OP_TMA_LOAD,
                  AT(.imm = boxes[i], .array = pipeline.panels, .mbarriers = pipeline.mbarriers),
                  ARGS(panel_of(r, &pipeline, i, r->variant == ASKEW_IN_SHARED ? 64 : 0),
                       mbarrier_of(r, &pipeline, FULL), k, I32(0)));
    END();
    END();
}

static struct node *consume(struct rig *r, struct pipeline pipeline) {
    struct shared_operand operand = operand_in(pipeline.panels, 128, false);
    struct attrs at = product_of(r, (struct product){64, operand, operand});
    struct node *sums = ir_node(r->b, OP_VARIABLE, vector_type(TILEC_F32, 32), NO_ATTRS, NO_ARGS);
    begin_steps(r, &pipeline);
    if (r->variant != NO_FULL_WAIT)
        ir_effect(r->b, OP_MBARRIER_WAIT, AT(.array = pipeline.mbarriers),
                  ARGS(mbarrier_of(r, &pipeline, FULL), pipeline.lap));
    if (r->variant != NO_WGMMA_FENCE) DO(WGMMA_FENCE);
    for (int i = 0; i < 4; i++)
        ir_effect(r->b, OP_WGMMA, at,
                  ARGS(sums, panel_of(r, &pipeline, 0, 32 * i), panel_of(r, &pipeline, 1, 32 * i),
                       BINARY(LT, I32(-i), pipeline.step)));
    DO(WGMMA_COMMIT);
    if (r->variant == EARLY_READ) ir_get(r->b, sums);
    ir_effect(r->b, OP_WGMMA_WAIT, AT(.imm = r->variant == EARLY_RELEASE), NO_ARGS);
    if (r->variant == FENCED_READ || r->variant == UNFENCED_READ) {
        ir_node(r->b, OP_SHARED_LOAD, scalar_type(TILEC_BF16), AT(.array = pipeline.panels),
                ARGS(panel_of(r, &pipeline, 0, 0)));
        if (r->variant == FENCED_READ) DO(ASYNC_FENCE);
        DO(SUBGROUP_BARRIER);
    }
    ir_effect(r->b, OP_MBARRIER_ARRIVE, AT(.array = pipeline.mbarriers),
              ARGS(mbarrier_of(r, &pipeline, EMPTY), rig_id(r, OP_ELECT)));
    END();
    return ir_get(r->b, sums);
}

static void write_panel(struct rig *r, struct pipeline pipeline, struct node *sums) {
    struct node *thread = rig_id(r, OP_THREAD), *lane = IMM(REM, thread, 32);
    struct node *line = BINARY(ADD, IMM(MUL, IMM(DIV, thread, 32), 16), IMM(REM, lane, 16));
    for (int step = 0; step < 4; step++) {
        struct node *narrow[8];
        for (int i = 0; i < 8; i++)
            narrow[i] = ir_cast(r->b, TILEC_BF16, ir_extract(r->b, sums, 8 * step + i));
        struct node *chunk = BINARY(XOR, IMM(ADD, IMM(DIV, lane, 16), 2 * step), IMM(REM, lane, 8));
        ir_effect(r->b, OP_MATRIX_STORE, AT(.array = pipeline.result),
                  ARGS(BINARY(ADD, IMM(MUL, line, 128), IMM(MUL, chunk, 16)),
                       ir_vector(r->b, 8, narrow)));
    }
}

static void store_result(struct rig *r, struct pipeline pipeline, struct node *sums) {
    write_panel(r, pipeline, sums);
    if (r->variant != NO_STORE_FENCE) DO(ASYNC_FENCE);
    if (r->variant != NO_STORE_BARRIER)
        ir_effect(r->b, OP_BARRIER, AT(.imm = 1, .count = 128), NO_ARGS);
    ir_begin_if(r->b, IMM(EQ, rig_id(r, OP_THREAD), 0));
    ir_effect(r->b, OP_TMA_STORE,
              AT(.imm = add_box(r, halves, ROWS, COLUMNS), .array = pipeline.result),
              ARGS(I32(0), I32(0), I32(r->variant == NEGATIVE_STORE ? -1 : 0)));
    if (r->variant != NO_TMA_WAIT && r->variant != EARLY_REUSE) DO(TMA_WAIT);
    END();
    if (r->variant == NO_TMA_WAIT) return;
    ir_effect(r->b, OP_BARRIER, AT(.imm = 1, .count = 128), NO_ARGS);
    write_panel(r, pipeline, sums);
}

static void pipeline_matmul(struct rig *r) {
    fill(TILEC_BF16, false, true);
    struct pipeline pipeline = {.panels =
                                    (int16_t)rig_array(r, TILEC_BF16, 2 * STAGES * PANEL_BYTES)};
    pipeline.result = (int16_t)rig_array(r, TILEC_BF16, PANEL_BYTES);
    pipeline.mbarriers = (int16_t)rig_mbarriers(r, 2 * STAGES);
    ir_begin_if(r->b, IMM(EQ, rig_id(r, OP_THREAD), 0));
    for (int i = 0; i < 2 * STAGES; i++)
        ir_effect(r->b, OP_MBARRIER_INIT,
                  AT(.array = pipeline.mbarriers, .count = i < STAGES ? 1 : 4), ARGS(I32(8 * i)));
    if (r->variant != NO_INIT_FENCE) DO(ASYNC_FENCE);
    END();
    DO(BARRIER);
    ir_begin_role(r->b, AT(.first = 0, .count = 4));
    store_result(r, pipeline, consume(r, pipeline));
    END();
    ir_begin_role(r->b, AT(.first = 4, .count = 1));
    produce(r, pipeline);
    END();
    r->call.grid_count[0] = 2;
}

static tilec_status run_pipeline(int variant) {
    return rig_simulate("sm_90a", 160, pipeline_matmul, variant);
}

TEST(a_stage_that_threads_read_needs_a_fence_before_its_next_copy) {
    assert_clean(run_pipeline(FENCED_READ));
    assert_fault(run_pipeline(UNFENCED_READ), "missing fence");
}

TEST(boxes_fill_with_zeros_and_clip) {
    assert_clean(run_pipeline(RIGHT));
    for (int m = 0; m < 64; m++)
        for (int n = 0; n < 64; n++)
            assert_int_equal(halves[m][n],
                             m < ROWS && n < COLUMNS
                                 ? number_from_integer(TILEC_BF16, product_at(m, n, DEPTH))
                                 : 0xffff);
}

TEST(a_pipeline_needs_each_of_its_waits) {
    assert_fault(run_pipeline(NO_EMPTY_WAIT), "data race: thread 159 writes byte 0 of shared0");
    assert_fault(run_pipeline(NO_FULL_WAIT), "with no wait for `tma_load`");
    assert_fault(run_pipeline(EARLY_RELEASE), "subgroup 0's `wgmma`");
    assert_fault(run_pipeline(TOO_MANY_BYTES), "whose phase 0 lacks 0 arrivals and 16 bytes");
    assert_fault(run_pipeline(TOO_FEW_BYTES), "with no wait for `tma_load`");
    assert_fault(run_pipeline(EARLY_READ), "touches a variable, with no wait for `wgmma`");
    assert_fault(run_pipeline(NO_STORE_BARRIER),
                 "no barrier or mbarrier after subgroup 0's `matrix_store`");
    assert_fault(run_pipeline(NO_TMA_WAIT), "still running when the group ends");
    assert_fault(run_pipeline(EARLY_REUSE), "with no wait for thread 0's `tma_store`");
}

TEST(a_pipeline_needs_each_of_its_fences) {
    assert_fault(run_pipeline(NO_INIT_FENCE), "no `async_fence` after thread 0's `mbarrier_init`");
    assert_fault(run_pipeline(NO_WGMMA_FENCE), "since its last `wgmma_fence`");
    assert_fault(run_pipeline(NO_STORE_FENCE),
                 "no `async_fence` after subgroup 0's `matrix_store`");
}

TEST(boxes_keep_the_hardware_rules) {
    assert_fault(run_pipeline(ASKEW_IN_SHARED), "not a multiple of 128");
    assert_fault(run_pipeline(ASKEW_START), "its start on the unit axis");
    assert_fault(run_pipeline(ASKEW_TENSOR), "its tensor is not aligned");
    assert_fault(run_pipeline(ASKEW_PITCH), "its tensor's strides");
    assert_fault(run_pipeline(LONG_SIDE), "a side is not from 1 to 256");
    assert_fault(run_pipeline(NEGATIVE_STORE), "a negative coordinate");
}
