/* A CPU's passes make up for most sizes of tiles. What is left to weigh is padding, idle cores,
 * short rows, and tiles that crowd the cache. */
#include "cpu/cost.h"

enum { /* cycles */
       LAUNCH = 10000,
       PROGRAM = 30,
       LOOP_STEP = 10,
       ROW_START = 6,     /* of a load or a store */
       ACROSS_LANES = 12, /* a sum */
};

enum { LINE_BYTES = 64, BYTES_IN_A_CYCLE = 6, CROWDING_BYTES = 128 << 10 };

/* Each row of a tile is a loop of its own, and a short one leaves lanes idle. */
static double vectors_in(const struct target *target, struct type tile) {
    double row = type_extent(tile, tile.rank - 1), rows = type_count(tile) / row;
    if (row == 1) row = rows, rows = 1;
    return rows * (larger(row * 4 / target->vector_bytes, 1) + 0.25);
}

/* Two multiply-adds a cycle, in blocks of registers that a small tile does not fill. */
static double product_cycles(const struct target *target, const struct node *dot) {
    double depth = type_extent(dot->args[0]->type, 1), rows = type_extent(dot->type, 0);
    double vectors = larger(type_extent(dot->type, 1) * 4.0 / target->vector_bytes, 2);
    return (rows + 2) * vectors * (depth / 2 + 2);
}

static double access_cycles(const struct kernel *kernel, const struct node *access) {
    struct type tile = access_type(kernel, access);
    int unit = (int)access_tensor(kernel, access)->facts.unit_axis;
    int along = unit < 0 ? -1 : (int)access->at.along[unit];
    double row = elem_bytes(tile.elem) << (along < 0 ? 0 : tile.bits[along]);
    return type_bytes(tile) / row * (larger(row, LINE_BYTES) / BYTES_IN_A_CYCLE + ROW_START);
}

struct pass_cycles cpu_block_cycles(struct kernel *kernel, const struct block *block) {
    const struct target *target = kernel->target;
    double cycles = LOOP_STEP;
    bool crowds = false;
    EACH_NODE(node, block) {
        if ((op_is(node->op, EACH) || node->op == OP_TRANSPOSE) && node->type.rank)
            cycles += vectors_in(target, node->type);
        if (node->op == OP_REDUCE || node->op == OP_CUMSUM)
            cycles +=
                vectors_in(target, node->args[0]->type) + ACROSS_LANES * type_count(node->type);
        if (node->op == OP_DOT) cycles += product_cycles(target, node);
        if (op_is(node->op, IN_TENSOR) && op_is(node->op, TILES))
            cycles += access_cycles(kernel, node);
        crowds |= type_bytes(node->type) > CROWDING_BYTES;
    }
    return (struct pass_cycles){.busy = crowds ? 1.2 * cycles : cycles};
}

void cpu_finish_estimate(struct estimate *estimate) {
    estimate->passages.items[0].cycles.busy += PROGRAM;
    estimate->fixed = LAUNCH;
}
