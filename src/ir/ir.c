#include "ir/ir.h"

#include <string.h>

const struct op_info op_table[] = {
#define OP(id, text, operands, rule, flags) {text, operands, rule, flags},
#include "ir/ops.def"
#undef OP
};

int type_elements(struct type type) {
    int count = 1;
    for (int axis = 0; axis < type.rank; axis++) count *= type_length(type, axis);
    return count;
}

bool type_has_padding(struct type type) { return type_elements(type) < type_count(type); }

struct type type_resized(struct type type, int axis, int length) {
    type.bits[axis] = (uint8_t)log2_of(2 * (uint64_t)length - 1);
    type.padding[axis] = (uint16_t)(type_extent(type, axis) - length);
    return type;
}

struct type type_transposed(struct type type) {
    int last = type.rank - 1;
    return type_resized(type_resized(type, last, type_length(type, last - 1)), last - 1,
                        type_length(type, last));
}

struct type type_placed(struct type type, int end, int rank) {
    struct type placed = {type.elem, .rank = (uint8_t)rank};
    for (int i = 1; i <= min_int(type.rank, end); i++)
        placed = type_resized(placed, end - i, type_length(type, type.rank - i));
    return placed;
}

bool same_shape(struct type a, struct type b) {
    for (int axis = 0; axis < a.rank; axis++)
        if (a.bits[axis] != b.bits[axis] || a.padding[axis] != b.padding[axis]) return false;
    return a.rank == b.rank;
}

const char *type_text(struct arena *arena, struct type type) {
    struct text text = {.arena = arena};
    text_puts(&text, type.elem ? tilec_type_name(type.elem) : "void");
    for (int axis = 0; axis < type.rank; axis++)
        text_printf(&text, "%s%d", axis ? ", " : "[", type_length(type, axis));
    if (type.rank) text_puts(&text, "]");
    return text.data;
}

void ir_walk(const struct block *block, void (*visit)(struct node *, void *), void *data) {
    EACH_NODE(node, block) {
        visit(node, data);
        for (int i = 0; node->control && i < node->control->block_count; i++)
            ir_walk(node->control->blocks[i], visit, data);
    }
}

bool ir_is_inside(const struct node *node, const struct block *block) {
    while (node && node->block && node->block != block) node = node->block->owner;
    return node && node->block;
}

struct node *ir_ancestor_in(struct node *node, const struct block *block) {
    while (node && node->block != block) node = node->block->owner;
    return node;
}

int ir_loop_depth(const struct node *node) {
    int depth = 0;
    while ((node = node->block->owner)) depth += ir_is_loop(node);
    return depth;
}

struct node *ir_splat_of(struct node *node) {
    if (node->op == OP_BROADCAST) node = node->args[0];
    return node->type.rank == 0 ? node : NULL;
}

bool ir_is_constant(struct node *node, uint64_t *bits) {
    node = ir_splat_of(node);
    if (!node || node->op != OP_CONST) return false;
    *bits = node->at.imm;
    return true;
}

bool ir_equals(struct node *node, int64_t value) {
    uint64_t bits;
    return ir_is_constant(node, &bits) && bits == number_from_integer(node->type.elem, value);
}

static bool is_plain(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

struct kernel *ir_new_kernel(struct job *job, const struct target *target, const char *name,
                             const struct place *place) {
    struct kernel *kernel = NEW(&job->scratch, struct kernel);
    *kernel = (struct kernel){.job = job, .target = target, .place = place};
    char *plain = arena_printf(&job->kept, "%.100s", name);
    for (char *at = plain; *at; at++)
        if (!is_plain(*at)) *at = '_';
    kernel->plan = NEW(&job->kept, struct plan);
    kernel->plan->name = plain;
    return kernel;
}

int ir_add_tensor(struct kernel *kernel, struct tensor tensor) {
    LIST_PUSH(&kernel->job->kept, kernel->plan->tensors, tensor.argument);
    LIST_PUSH(&kernel->job->scratch, kernel->tensors, tensor);
    return kernel->tensors.count - 1;
}

int ir_add_array(struct kernel *kernel, struct array array) {
    if (kernel->arrays.count == INT16_MAX)
        fail(kernel->job, TILEC_TOO_LARGE, kernel->place,
             "the kernel moves more than %d tiles through shared memory", INT16_MAX);
    LIST_PUSH(&kernel->job->scratch, kernel->arrays, array);
    return kernel->arrays.count - 1;
}

struct type access_type(const struct kernel *kernel, const struct node *access) {
    if (access->op == OP_STORE) return access_value(kernel, access, 0)->type;
    if (access->op == OP_FETCH || access->op == OP_PATCH)
        return kernel->arrays.items[access->at.array].tile;
    return access->type;
}
