#include "gpu/schedule/schedule.h"

#include <string.h>

/* Left free when pipelines are sized: for mbarriers, alignment and reductions. */
enum { RESERVED_BYTES = 2048 };

/* ---- Products ---- */

static void note_product_result(struct node *node, void *data) {
    bool *marks = data;
    if (node->op == OP_DOT) marks[node->id] = true;
    if (node->op == OP_TRANSPOSE && node->args[0]->op == OP_DOT && is_turned(node->args[0]))
        marks[node->id] = true;
    for (int i = 0; i < node->arg_count; i++) {
        if (!marks[node->args[i]->id]) continue;
        if (op_is(node->op, EACH) || node->op == OP_UNPARK) marks[node->id] = true;
        if (node->op == OP_YIELD) marks[node->block->owner->control->results[i]->id] = true;
    }
}

const bool *find_products_results(const struct kernel *kernel) {
    bool *marks = NODE_TABLE(kernel, bool);
    if (!target_has(kernel->target, HAS_SLOW_COMPILER))
        ir_walk(kernel->body, note_product_result, marks);
    return marks;
}

bool lies_along_k(const struct kernel *kernel, const struct node *dot, int side) {
    const struct node *operand = dot->args[side];
    int axis = 1 - side;
    for (; operand->op == OP_TRANSPOSE; operand = operand->args[0]) axis = 1 - axis;
    return operand->op == OP_LOAD && window_fast_axis(kernel, operand) == axis;
}

/* A row of an operand in shared memory has 32 bytes or more. */
int least_warpgroup_columns(const struct kernel *kernel, const struct node *dot, int side) {
    return lies_along_k(kernel, dot, side) ? 8 : 16;
}

/* Most units' results lie in the lanes just as their left operands must. */
bool operand_needs_shared(const struct node *dot, int side, const bool *from_product) {
    const struct matrix_unit *unit = dot->at.unit;
    if (side == 1 || !unit || unit->opaque_operands) return true;
    bool chains = memcmp(unit->a.threads, unit->c.threads, sizeof unit->a.threads) == 0;
    return !(dot->at.held || dot->at.computed || (chains && from_product[dot->args[0]->id]));
}

struct consumers find_consumers(const struct uses *uses, const struct node *tile) {
    struct consumers all = {.only_products = true, .only_for_tma = true};
    for (int i = 0; i < uses[tile->id].users.count; i++) {
        const struct node *user = uses[tile->id].users.items[i];
        bool fed = may_be_fed_by_tma(user);
        struct consumers one = {user->op == OP_DOT && user->args[2] != tile,
                                is_warpgroup_product(user), fed, fed};
        if (user->op == OP_TRANSPOSE) one = find_consumers(uses, user);
        all.only_products &= one.only_products;
        all.some_warpgroups |= one.some_warpgroups;
        all.some_for_tma |= one.some_for_tma;
        all.only_for_tma &= one.only_for_tma;
    }
    return all;
}

/* ---- Windows ---- */

int window_fast_axis(const struct kernel *kernel, const struct node *access) {
    int unit = (int)access_tensor(kernel, access)->facts.unit_axis;
    return unit < 0 ? -1 : (int)access->at.along[unit];
}

int window_vector_bits(const struct kernel *kernel, const struct node *access) {
    const struct tensor *tensor = access_tensor(kernel, access);
    int fast = window_fast_axis(kernel, access);
    if (fast < 0 || !tensor->facts.aligned) return 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const struct node *index = access_index(access, axis);
        if (index->op == OP_BROADCAST) index = index->args[0];
        if (index->type.bits[fast]) return 0; /* neighbours may be gathered from anywhere */
    }
    int zeros = ir_known_zeros(kernel, access_index(access, tensor->facts.unit_axis));
    return min_int(min_int(zeros, full_vector_bits(tensor->elem)),
                   access_type(kernel, access).bits[fast]);
}

struct node *span_is_inside(struct builder *b, struct node *start, int size, struct node *limit) {
    return ir_binary(b, OP_AND, ir_binary(b, OP_LE, ir_i32(b, 0), start),
                     ir_binary(b, OP_LE, start, ir_binary_imm(b, OP_SUB, limit, size)));
}

/* ---- Shared memory ---- */

/* 0 where tiles are swizzled. The usual padding moves each row on by one 16-byte piece. */
static int row_pitch(const struct kernel *kernel, tilec_type elem, int length) {
    const struct target *target = kernel->target;
    int alignment = 0, size = elem_bytes(elem);
    for (int i = 0; i < target->unit_count; i++)
        if (target->units[i].input == elem)
            alignment = max_int(alignment, target->units[i].row_alignment);
    int padding = kernel->hints.padding ? kernel->hints.padding : 16 / size;
    return alignment ? round_up(length + padding, max_int(1, alignment / size)) : 0;
}

static struct array tile_array(const struct kernel *kernel, struct type tile, int fast_axis) {
    int length = type_extent(tile, fast_axis), pitch = row_pitch(kernel, tile.elem, length);
    struct array array = {tile.elem, .tile = tile, .fast_axis = fast_axis, .pitch = pitch};
    array.alignment = max_int(16, 8 * array_panels(&array).swizzle); /* the swizzle's period */
    array.bytes = round_up(type_bytes(tile) / length * max_int(length, pitch), 16);
    return array;
}

int add_tile_array(struct kernel *kernel, struct type tile, int fast_axis, int slots,
                   bool ordered) {
    struct array array = tile_array(kernel, tile, fast_axis);
    array.bytes *= slots;
    array.ordered = ordered;
    return ir_add_array(kernel, array);
}

struct node *slot_offset(struct builder *b, int index, struct node *slot) {
    const struct array *array = &b->kernel->arrays.items[index];
    return ir_binary_imm(b, OP_MUL, slot,
                         tile_array(b->kernel, array->tile, array->fast_axis).bytes);
}

int tile_bytes(const struct kernel *kernel, struct type tile) {
    return tile_array(kernel, tile, 1).bytes;
}

struct node *stage_tile(struct builder *b, struct node *tile, int fast_axis, bool asynchronous) {
    struct attrs at = {.array =
                           (int16_t)add_tile_array(b->kernel, tile->type, fast_axis, 1, false)};
    struct node *staged = ir_node(b, OP_STAGE, tile->type, at, ARGS(tile));
    if (asynchronous) ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    return staged;
}

struct demand {
    const struct kernel *kernel;
    const bool *from_product;
    bool *counted;
    int64_t bytes;
};

static void count_operands(struct node *node, void *data) {
    struct demand *demand = data;
    if (node->op == OP_REGION) demand->bytes += demand->kernel->arrays.items[node->at.array].bytes;
    if (node->op == OP_TAKE) demand->bytes += type_bytes(node->args[0]->type);
    for (int side = 0; node->op == OP_DOT && !node->at.continues && side < 2; side++) {
        const struct node *tile = untransposed(node->args[side]);
        if (!operand_needs_shared(node, side, demand->from_product)) continue;
        if (demand->counted[tile->id]) continue;
        demand->counted[tile->id] = true;
        demand->bytes += tile->op == OP_SLOT ? demand->kernel->arrays.items[tile->at.array].bytes
                                             : tile_bytes(demand->kernel, tile->type);
    }
}

int64_t spare_shared_bytes(const struct kernel *kernel) {
    struct demand demand = {kernel, find_products_results(kernel), NODE_TABLE(kernel, bool), 0};
    ir_walk(kernel->body, count_operands, &demand);
    demand.bytes += tma_store_bytes(kernel, 1); /* beside the pipelines */
    return kernel->target->shared_bytes - RESERVED_BYTES - demand.bytes;
}

int choose_stages(const struct kernel *kernel, int stage_bytes, int preferred) {
    if (kernel->options.stages) return kernel->options.stages;
    int64_t spare = spare_shared_bytes(kernel);
    if (spare >= stage_bytes) return min_int(preferred, 1 + (int)(spare / stage_bytes));
    if (kernel->lenient) return 1;
    fail(kernel->job, TILEC_TOO_LARGE, kernel->place, "no room to load operands ahead");
}

struct node *next_slot(struct builder *b, struct node *slot, int slots) {
    struct node *next = ir_binary_imm(b, OP_ADD, slot, 1);
    return ir_select(b, ir_binary_imm(b, OP_EQ, next, slots), ir_i32(b, 0), next);
}

void workers_barrier(struct builder *b) {
    const struct kernel *kernel = b->kernel;
    struct attrs at = {.imm = kernel->workers != kernel->plan->threads,
                       .count = (int16_t)kernel->workers};
    ir_effect(b, OP_BARRIER, at, NO_ARGS);
}
