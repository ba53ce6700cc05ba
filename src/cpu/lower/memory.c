/* Addresses and sizes, and the control flow that goes by them. A constant is added last, so that it
 * ends in an instruction's displacement. */
#include "cpu/lower/lower.h"

struct node *size_of(struct builder *b, int64_t value) {
    return ir_integer(b, TILEC_U64, value);
}

struct node *as_size(struct builder *b, struct node *integer) {
    return ir_cast(b, TILEC_U64, integer);
}

static struct node *without_constant(struct node *x, uint64_t *constant) {
    if (x->op != OP_ADD || x->args[1]->op != OP_CONST) return x;
    *constant += x->args[1]->at.imm;
    return x->args[0];
}

struct node *plus(struct builder *b, struct node *x, struct node *y) {
    uint64_t constant = 0;
    x = without_constant(x, &constant), y = without_constant(y, &constant);
    return plus_imm(b, ir_binary(b, OP_ADD, x, y), (int64_t)constant);
}

struct node *plus_imm(struct builder *b, struct node *x, int64_t value) {
    return ir_binary_imm(b, OP_ADD, x, value);
}

struct node *times(struct builder *b, struct node *x, int64_t factor) {
    uint64_t constant = 0;
    x = ir_binary_imm(b, OP_MUL, without_constant(x, &constant), factor);
    return plus_imm(b, x, (int64_t)(constant * (uint64_t)factor));
}

/* ---- Control ---- */

struct node *begin_count(struct builder *b, struct node *low, struct node *high, int64_t step) {
    ir_begin_for(b, low, high, size_of(b, step), NO_ARGS);
    return b->block->args[0];
}

void begin_branch(struct builder *b, struct node *condition, enum odds odds) {
    ir_begin_if(b, condition)->at.imm = odds;
}

struct node_table begin_apart(struct builder *b, int count, struct node **operands) {
    struct node_table outer = b->shared;
    ir_begin_apart(b, count, operands);
    for (int i = 0; i < count; i++) operands[i] = b->block->args[i];
    b->shared = (struct node_table){0};
    return outer;
}

void end_apart(struct builder *b, struct node_table outer) {
    ir_end(b, NO_ARGS);
    b->shared = outer;
}

/* ---- Memory ---- */

static struct node *read_at(struct lowering *l, enum op op, struct type type, struct attrs at,
                            int count, struct node *const *args) {
    struct block *ceiling = l->b->ceiling;
    if (!at.site) at.site = ++l->sites, l->b->ceiling = NULL;
    struct node *read = ir_node(l->b, op, type, at, count, args);
    l->b->ceiling = ceiling;
    return read;
}

struct node *read_memory(struct lowering *l, struct type type, struct node *address, int site) {
    struct attrs at = {.site = site};
    address = without_constant(address, &at.imm);
    return read_at(l, OP_READ, type, at, ARGS(address));
}

struct node *read_strided(struct lowering *l, struct type type, struct node *address, int pitch,
                          int site) {
    return read_at(l, OP_READ_STRIDED, type, (struct attrs){.site = site},
                   ARGS(address, size_of(l->b, pitch)));
}

void write_memory(struct builder *b, struct node *address, struct node *value) {
    struct attrs at = {0};
    address = without_constant(address, &at.imm);
    ir_effect(b, OP_WRITE, at, ARGS(address, value));
}

void prefetch(struct builder *b, struct node *address, int level) {
    ir_effect(b, OP_PREFETCH, (struct attrs){.imm = (uint64_t)level}, ARGS(address));
}

size_t reserve_scratch(struct lowering *l, size_t bytes) {
    size_t offset = (l->scratch_bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
    l->scratch_bytes = offset + bytes;
    return offset;
}

struct node *in_scratch(struct builder *b, size_t offset) {
    return plus_imm(b, ir_node(b, OP_SCRATCH, scalar_type(TILEC_U64), NO_ATTRS, NO_ARGS),
                    (int64_t)offset);
}

struct node *tensor_address(struct builder *b, int tensor) {
    return ir_node(b, OP_ADDRESS, scalar_type(TILEC_U64), (struct attrs){.imm = (uint64_t)tensor},
                   NO_ARGS);
}

struct node *tensor_pitch(struct builder *b, const struct tensor *tensor, int axis) {
    return times(b, as_size(b, ir_stride(b, tensor, axis)), elem_bytes(tensor->elem));
}

struct node *grid_size(struct builder *b, int axis) {
    return as_size(b, ir_param(b, (struct param){PARAM_GRID_COUNT, TILEC_I32, 0, axis}));
}

/* All of them, if an i32 would wrap. */
struct node *count_within(struct lowering *l, struct bound bound, int extent) {
    struct builder *b = l->b;
    if (!bound.limit) return size_of(b, extent);
    struct node *start =
        ir_cast(b, TILEC_I64, bound.start ? scalar_of(l, bound.start) : ir_i32(b, 0));
    struct node *room =
        ir_binary(b, OP_SUB, ir_cast(b, TILEC_I64, scalar_of(l, bound.limit)), start);
    room = ir_binary_imm(b, OP_MIN, ir_binary_imm(b, OP_MAX, room, 0), extent);
    return ir_select(b, ir_binary_imm(b, OP_LE, start, INT32_MAX - extent), as_size(b, room),
                     size_of(b, extent));
}
