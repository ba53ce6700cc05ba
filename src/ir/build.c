#include "ir/build.h"

#include "ir/fold.h"

#include <math.h>
#include <string.h>

static struct arena *arena_of(const struct builder *b) { return &b->kernel->job->scratch; }

/* ---- Sharing. The attributes here are all that pure operations have. ---- */

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static uint64_t hash_of(const struct node *node) {
    uint64_t hash =
        mix(mix(node->op << 8 | node->type.elem, (uint64_t)node->at.site), node->at.imm);
    for (int i = 0; i < node->arg_count; i++) hash = mix(hash, (uint64_t)node->args[i]->id);
    return hash;
}

static bool same_value(const struct node *x, const struct node *y) {
    if (x->op != y->op || !same_type(x->type, y->type) || x->arg_count != y->arg_count)
        return false;
    for (int i = 0; i < x->arg_count; i++)
        if (x->args[i] != y->args[i]) return false;
    return x->at.imm == y->at.imm && x->at.axis == y->at.axis && x->at.combine == y->at.combine &&
           x->at.unit == y->at.unit && x->at.site == y->at.site && x->at.steps == y->at.steps &&
           x->at.count == y->at.count;
}

static void grow(struct builder *b, struct node_table *table) {
    struct node_table old = *table;
    table->capacity = max_int(256, 4 * old.capacity);
    table->slots = NEW_ARRAY(arena_of(b), struct node *, table->capacity);
    table->hashes = NEW_ARRAY(arena_of(b), uint32_t, table->capacity);
    for (int i = 0; i < old.capacity; i++) {
        if (!old.hashes[i]) continue;
        uint32_t mask = (uint32_t)table->capacity - 1, at = old.hashes[i] & mask;
        while (table->hashes[at]) at = (at + 1) & mask;
        table->slots[at] = old.slots[i];
        table->hashes[at] = old.hashes[i];
    }
}

/* The slot that holds a node of this value, or the empty one where the caller must put it. */
static struct node **claim_slot(struct builder *b, struct node_table *table,
                                const struct node *node) {
    if (2 * table->count >= table->capacity) grow(b, table);
    uint32_t hash = (uint32_t)hash_of(node) | 1U << 31, mask = (uint32_t)table->capacity - 1;
    uint32_t at = hash & mask;
    for (; table->hashes[at]; at = (at + 1) & mask)
        if (table->hashes[at] == hash && same_value(table->slots[at], node))
            return &table->slots[at];
    table->hashes[at] = hash;
    table->count++;
    return &table->slots[at];
}

/* ---- Nodes ---- */

static struct node *make(struct builder *b, struct node model) {
    struct kernel *kernel = b->kernel;
    if (kernel->node_count == MAX_NODES)
        fail(kernel->job, TILEC_TOO_LARGE, kernel->place,
             "the kernel grows past the limit of %d operations; use smaller tiles", MAX_NODES);
    struct node *node = arena_copy(arena_of(b), &model, 1, sizeof model);
    node->id = kernel->node_count++;
    node->args = arena_copy(arena_of(b), model.args, (size_t)model.arg_count, sizeof(void *));
    node->place = b->place;
    return node;
}

static struct node *append(struct builder *b, struct node model) {
    struct node *node = make(b, model);
    struct block *block = node->block = b->block;
    node->prev = block->last;
    *(block->last ? &block->last->next : &block->first) = node;
    return block->last = node;
}

static bool has_operand_in(const struct node *node, const struct block *block) {
    for (int i = 0; i < node->arg_count; i++)
        if (node->args[i]->block == block) return true;
    return false;
}

/* An open block's owner is the last node of its own block so far. */
static struct node *hoist(struct builder *b, struct node model) {
    struct node *next = NULL;
    for (struct block *in = b->block; in != b->ceiling && !has_operand_in(&model, in);
         in = next->block)
        next = in->owner;
    if (!next) return append(b, model);
    struct node *node = make(b, model);
    node->block = next->block, node->prev = next->prev, node->next = next;
    *(next->prev ? &next->prev->next : &next->block->first) = node;
    return next->prev = node;
}

static struct node model_of(enum op op, struct type type, struct attrs at, int count,
                            struct node *const *args) {
    return (struct node){op, 0, type, count, (struct node **)args, .at = at};
}

struct node *ir_node(struct builder *b, enum op op, struct type type, struct attrs at, int count,
                     struct node *const *args) {
    struct node model = model_of(op, type, at, count, args);
    if (!op_is(op, PURE)) return append(b, model);

    struct node *reorderable[2];
    if (count == 2 && op_is(op, COMMUTES))
        model.args = memcpy(reorderable, args, sizeof reorderable);
    struct node *simpler = ir_fold(b, &model);
    if (simpler) return simpler;

    /* The open blocks are exactly the ones whose nodes can be seen from here. */
    struct node **slot = claim_slot(b, &b->shared, &model);
    if (!*slot || !(*slot)->block->open) *slot = b->ceiling ? hoist(b, model) : append(b, model);
    return *slot;
}

void ir_effect(struct builder *b, enum op op, struct attrs at, int count,
               struct node *const *args) {
    ir_node(b, op, scalar_type(TILEC_NO_TYPE), at, count, args);
}

static struct node *leaf(struct builder *b, enum op op, tilec_type type, uint64_t imm) {
    struct node model = model_of(op, scalar_type(type), (struct attrs){.imm = imm}, NO_ARGS);
    struct node **slot = claim_slot(b, &b->kernel->leaves, &model);
    if (!*slot) *slot = make(b, model);
    return *slot;
}

struct node *ir_const(struct builder *b, tilec_type type, uint64_t bits) {
    return leaf(b, OP_CONST, type, bits);
}

struct node *ir_integer(struct builder *b, tilec_type type, int64_t value) {
    return ir_const(b, type, number_from_integer(type, value));
}

struct node *ir_real(struct builder *b, tilec_type type, double value) {
    return ir_const(b, type, number_from_real(type, value));
}

struct node *ir_identity(struct builder *b, enum op op, tilec_type elem) {
    if (elem_is_float(elem)) return ir_real(b, elem, op == OP_ADD ? -0.0 : NAN);
    uint64_t ones = number_from_integer(elem, -1), greatest = ones >> elem_is_signed(elem);
    return ir_const(b, elem,
                    op == OP_AND   ? ones
                    : op == OP_MIN ? greatest
                    : op == OP_MAX ? ones - greatest
                                   : 0);
}

struct node *ir_param(struct builder *b, struct param param) {
    struct plan *plan = b->kernel->plan;
    int index = 0;
    for (; index < plan->params.count; index++) {
        const struct param *old = &plan->params.items[index];
        if (old->kind == param.kind && old->argument == param.argument && old->axis == param.axis)
            break;
    }
    if (index == plan->params.count) LIST_PUSH(&b->kernel->job->kept, plan->params, param);
    return leaf(b, OP_PARAM, param.type, (uint64_t)index);
}

/* The axes that a `view` makes are dense. 0 unless that gives the stride. */
static int64_t stride_in_view(const struct plan *plan, const struct tensor *tensor, int axis) {
    int64_t stride = 0;
    for (int i = 0; i < plan->views.count; i++) {
        const struct derived_view *view = &plan->views.items[i];
        stride |= view->argument == tensor->argument && axis >= tensor->rank - view->count;
    }
    while (++axis < tensor->rank && stride <= INT32_MAX)
        stride *=
            tensor->extents[axis]->op == OP_CONST ? (int64_t)tensor->extents[axis]->at.imm : 0;
    return stride <= INT32_MAX ? stride : 0;
}

struct node *ir_stride(struct builder *b, const struct tensor *tensor, int axis) {
    int64_t known =
        axis == tensor->facts.unit_axis ? 1 : stride_in_view(b->kernel->plan, tensor, axis);
    if (known) return ir_integer(b, TILEC_I64, known);
    return ir_param(b, (struct param){PARAM_STRIDE, TILEC_I64, tensor->argument, axis});
}

/* ---- Arithmetic and shapes ---- */

static struct node *elementwise(struct builder *b, enum op op, tilec_type elem, int count,
                                struct node **args) {
    struct type shape = args[0]->type;
    for (int i = 1; i < count; i++)
        if (args[i]->type.rank) shape = args[i]->type;
    for (int i = 0; shape.rank && i < count; i++) args[i] = ir_broadcast(b, args[i], shape);
    return ir_node(b, op, type_with(shape, elem), NO_ATTRS, count, args);
}

struct node *ir_unary(struct builder *b, enum op op, struct node *x) {
    return elementwise(b, op, x->type.elem, ARGS(x));
}

struct node *ir_binary(struct builder *b, enum op op, struct node *x, struct node *y) {
    tilec_type elem = op_table[op].rule == RULE_COMPARE ? TILEC_BOOL : x->type.elem;
    return elementwise(b, op, elem, ARGS(x, y));
}

struct node *ir_binary_imm(struct builder *b, enum op op, struct node *x, int64_t value) {
    return ir_binary(b, op, x, ir_integer(b, x->type.elem, value));
}

struct node *ir_fma(struct builder *b, struct node *x, struct node *y, struct node *z) {
    return elementwise(b, OP_FMA, x->type.elem, ARGS(x, y, z));
}

struct node *ir_select(struct builder *b, struct node *condition, struct node *x, struct node *y) {
    return elementwise(b, OP_SELECT, x->type.elem, ARGS(condition, x, y));
}

struct node *ir_cast(struct builder *b, tilec_type type, struct node *x) {
    return elementwise(b, OP_CAST, type, ARGS(x));
}

struct node *ir_bitcast(struct builder *b, tilec_type type, struct node *x) {
    return elementwise(b, OP_BITCAST, type, ARGS(x));
}

struct node *ir_truncate_to_bf16(struct builder *b, struct node *x) {
    struct node *upper = ir_binary_imm(b, OP_SHR, ir_bitcast(b, TILEC_U32, x), 16);
    return ir_bitcast(b, TILEC_BF16, ir_cast(b, TILEC_U16, upper));
}

struct node *ir_reshape(struct builder *b, struct node *x, struct type shape) {
    return ir_node(b, OP_RESHAPE, type_with(shape, x->type.elem), NO_ATTRS, ARGS(x));
}

struct node *ir_broadcast(struct builder *b, struct node *x, struct type shape) {
    if (x->type.rank && x->type.rank < shape.rank) {
        x = ir_reshape(b, x, type_placed(x->type, shape.rank, shape.rank));
    }
    return ir_node(b, OP_BROADCAST, type_with(shape, x->type.elem), NO_ATTRS, ARGS(x));
}

struct node *ir_slice(struct builder *b, struct node *x, int axis, int start, int size) {
    struct attrs at = {.imm = (uint64_t)start, .axis = (uint8_t)axis};
    return ir_node(b, OP_SLICE, type_resized(x->type, axis, size), at, ARGS(x));
}

struct node *ir_transpose(struct builder *b, struct node *x) {
    return ir_node(b, OP_TRANSPOSE, type_transposed(x->type), NO_ATTRS, ARGS(x));
}

struct node *ir_coordinates(struct builder *b, struct type shape, int axis) {
    struct type line = type_resized(vector_type(TILEC_I32, 1), 0, type_length(shape, axis));
    struct node *iota = ir_node(b, OP_IOTA, line, NO_ATTRS, NO_ARGS);
    return ir_broadcast(b, ir_reshape(b, iota, type_placed(line, axis + 1, shape.rank)), shape);
}

/* ---- Control ---- */

static struct block *open_block(struct builder *b, struct node *owner) {
    b->block = NEW(arena_of(b), struct block);
    *b->block = (struct block){.owner = owner, .open = true};
    if (owner) owner->control->blocks[owner->control->block_count++] = b->block;
    return b->block;
}

static void close_block(struct builder *b, int count, struct node *const *yields) {
    ir_effect(b, OP_YIELD, NO_ATTRS, count, yields);
    b->block->open = false;
}

struct builder ir_begin_body(struct kernel *kernel) {
    struct builder b = {.kernel = kernel, .place = kernel->place};
    kernel->body = open_block(&b, NULL);
    return b;
}

void ir_end_body(struct builder *b) { close_block(b, NO_ARGS); }

static struct node *begin(struct builder *b, enum op op, struct attrs at, int count,
                          struct node *const *args) {
    struct node *owner = append(b, model_of(op, scalar_type(TILEC_NO_TYPE), at, count, args));
    owner->control = NEW(arena_of(b), struct control);
    open_block(b, owner);
    return owner;
}

/* The open block's args, or its owner's results: one like each of the models. */
static struct node **numbered(struct builder *b, enum op op, struct node *owner, int count,
                              struct node *const *models) {
    struct node **nodes = NEW_ARRAY(arena_of(b), struct node *, count);
    for (int i = 0; i < count; i++) {
        struct attrs at = {.imm = (uint64_t)i};
        nodes[i] = make(b, model_of(op, models[i]->type, at, op == OP_RESULT, &owner));
        nodes[i]->block = b->block;
    }
    return nodes;
}

static void add_block_args(struct builder *b, int count, struct node *const *models) {
    b->block->arg_count = count;
    b->block->args = numbered(b, OP_BLOCK_ARG, NULL, count, models);
}

struct node *ir_begin_for(struct builder *b, struct node *low, struct node *high, struct node *step,
                          int count, struct node *const *initial) {
    struct node **args = NEW_ARRAY(arena_of(b), struct node *, count + 3);
    args[0] = low, args[1] = high, args[2] = step;
    for (int i = 0; i < count; i++) args[i + 3] = initial[i];
    struct node *loop = begin(b, OP_FOR, NO_ATTRS, count + 3, args);
    add_block_args(b, count + 1, args + 2); /* the counter is like the step */
    return loop;
}

struct node *ir_begin_while(struct builder *b, int count, struct node *const *initial) {
    struct node *loop = begin(b, OP_WHILE, NO_ATTRS, count, initial);
    add_block_args(b, count, initial);
    return loop;
}

struct node *ir_begin_if(struct builder *b, struct node *condition) {
    return begin(b, OP_IF, NO_ATTRS, ARGS(condition));
}

struct node *ir_begin_divergent_if(struct builder *b, struct node *condition) {
    return begin(b, OP_IF, (struct attrs){.divergent = true}, ARGS(condition));
}

struct node *ir_begin_apart(struct builder *b, int count, struct node *const *operands) {
    struct node *owner = begin(b, OP_APART, NO_ATTRS, count, operands);
    add_block_args(b, count, operands);
    return owner;
}

struct node *ir_begin_role(struct builder *b, struct attrs at) {
    return begin(b, OP_ROLE, at, NO_ARGS);
}

void ir_else(struct builder *b, int count, struct node *const *yields) {
    close_block(b, count, yields);
    open_block(b, b->block->owner);
}

struct node **ir_end(struct builder *b, int count, struct node *const *yields) {
    struct node *owner = b->block->owner;
    if (owner->op == OP_IF && owner->control->block_count == 1) ir_else(b, NO_ARGS);
    close_block(b, count, yields);
    b->block = owner->block;
    owner->control->result_count = count;
    return owner->control->results = numbered(b, OP_RESULT, owner, count, yields);
}

void ir_discard(struct builder *b) {
    const struct node *owner = b->block->owner;
    ir_end(b, NO_ARGS);
    b->block->last = owner->prev;
    *(owner->prev ? &owner->prev->next : &b->block->first) = NULL;
}

/* ---- Threads ---- */

struct node *ir_vector(struct builder *b, int count, struct node *const *elements) {
    if (count == 1) return elements[0];
    return ir_node(b, OP_VECTOR, vector_type(elements[0]->type.elem, count), NO_ATTRS, count,
                   elements);
}

struct node *ir_extract(struct builder *b, struct node *vector, int index) {
    if (!vector->type.rank) return vector;
    return ir_node(b, OP_EXTRACT, scalar_type(vector->type.elem),
                   (struct attrs){.imm = (uint64_t)index}, ARGS(vector));
}

struct node *ir_shuffle(struct builder *b, struct node *x, struct node *lane, int flip) {
    tilec_type elem = x->type.elem;
    if (elem_bytes(elem) == 4) {
        if (lane) return ir_node(b, OP_SHUFFLE, x->type, NO_ATTRS, ARGS(x, lane));
        return ir_node(b, OP_SHUFFLE_XOR, x->type, (struct attrs){.imm = (uint64_t)flip}, ARGS(x));
    }
    tilec_type raw = elem == TILEC_BOOL ? elem : elem_unsigned(elem_bytes(elem));
    struct node *bits = ir_bitcast(b, raw, x);
    struct node *moved = ir_cast(b, raw, ir_shuffle(b, ir_cast(b, TILEC_U32, bits), lane, flip));
    if (raw == TILEC_U64) {
        struct node *high = ir_cast(b, TILEC_U32, ir_binary_imm(b, OP_SHR, bits, 32));
        high = ir_cast(b, raw, ir_shuffle(b, high, lane, flip));
        moved = ir_binary(b, OP_OR, moved, ir_binary_imm(b, OP_SHL, high, 32));
    }
    return ir_bitcast(b, elem, moved);
}

struct node *ir_variable(struct builder *b, struct node *initial) {
    struct node *variable = ir_node(b, OP_VARIABLE, initial->type, NO_ATTRS, NO_ARGS);
    ir_set(b, variable, initial);
    return variable;
}

struct node *ir_get(struct builder *b, struct node *variable) {
    return ir_node(b, OP_GET, variable->type, NO_ATTRS, ARGS(variable));
}

void ir_set(struct builder *b, struct node *variable, struct node *value) {
    ir_effect(b, OP_SET, NO_ATTRS, ARGS(variable, value));
}
