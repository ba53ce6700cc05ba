/* Products in their loops: the rings in which operands wait, and the panel caches.
 *
 * A cache's label is the number of its tiles that are filled, and then the keys that they are for.
 */
#include "cpu/lower/lower.h"

enum { WORD = 8, LABEL_BYTES = WORD * (1 + MAX_KEYS) };

static struct node *read_word(struct lowering *l, struct node *address) {
    return read_memory(l, scalar_type(TILEC_U64), address, 0);
}

/* ---- Caches and rings ---- */

void begin_panel_caches(struct lowering *l, const struct buffer *buffer) {
    struct builder *b = l->b;
    int64_t bytes = (int64_t)buffer->caches->count * LABEL_BYTES;
    size_t labels = l->buffers[buffer->id].labels = reserve_scratch(l, (size_t)bytes);
    struct node *first = in_scratch(b, labels);
    write_memory(b, begin_count(b, first, plus_imm(b, first, bytes), WORD), size_of(b, 0));
    ir_end(b, NO_ARGS);
}

/* How many tiles to keep. */
static struct node *room_in(struct lowering *l, const struct panel_caches *caches) {
    struct builder *b = l->b;
    struct node *programs = size_of(b, 1), *room = size_of(b, caches->capacity);
    if (caches->axis < 0) return room;
    for (int axis = 0; axis < l->kernel->plan->grid_axes; axis++)
        programs = ir_binary(b, OP_MUL, programs, grid_size(b, axis));
    struct node *few = times(b, as_size(b, thread_number(b, OP_GROUPS)), FEW_PROGRAMS);
    room = ir_select(b, ir_binary(b, OP_LT, programs, few), size_of(b, caches->cached), room);
    return ir_select(b, ir_binary_imm(b, OP_EQ, grid_size(b, caches->axis), 1), size_of(b, 0),
                     room);
}

/* A cache is emptied when one of its keys changes. */
static void choose_cache(struct lowering *l, const struct buffer *buffer) {
    struct builder *b = l->b;
    const struct panel_caches *caches = buffer->caches;
    struct site *site = &l->buffers[buffer->id];
    site->which = caches->count == 1
                      ? size_of(b, 0)
                      : ir_binary_imm(b, OP_AND, as_size(b, l->programs[caches->axis + 1]),
                                      caches->count - 1);
    site->label = plus(b, in_scratch(b, site->labels), times(b, site->which, LABEL_BYTES));
    site->room = room_in(l, caches);

    struct node *filled = read_word(l, site->label);
    for (int i = 0; i < caches->keys.count; i++) {
        struct node *key = scalar_of(l, caches->keys.items[i]),
                    *address = plus_imm(b, site->label, (int64_t)WORD * (1 + i));
        key = key->type.elem == TILEC_BOOL ? ir_select(b, key, size_of(b, 1), size_of(b, 0))
                                           : as_size(b, key);
        filled =
            ir_select(b, ir_binary(b, OP_EQ, read_word(l, address), key), filled, size_of(b, 0));
        write_memory(b, address, key);
    }
    write_memory(b, site->label, filled);
}

void choose_panel_caches(struct lowering *l, const struct node *loop) {
    const struct value *value = value_of(l->sched, loop);
    for (int i = 0; i < value->rings.count; i++)
        if (value->rings.items[i]->caches) choose_cache(l, value->rings.items[i]);
}

static struct node *slot_in_ring(struct lowering *l, const struct node *loop) {
    return ir_binary_imm(l->b, OP_AND, state_of(l, loop)->turn,
                         value_of(l->sched, loop)->batch - 1);
}

/* A panel cache takes the tiles of a loop's first iterations, and the ring those that it has no
 * room for. */
void before_filling(struct lowering *l, const struct buffer *buffer) {
    struct builder *b = l->b;
    if (!buffer || !buffer->loop) return;
    struct site *site = &l->buffers[buffer->id];
    struct node *turn = state_of(l, buffer->loop)->turn, *slot = slot_in_ring(l, buffer->loop);
    if (buffer->caches) {
        struct node *kept = plus(b, times(b, site->which, buffer->caches->capacity), turn);
        slot = ir_select(b, ir_binary(b, OP_LT, turn, site->room),
                         plus_imm(b, kept, value_of(l->sched, buffer->loop)->batch), slot);
    }
    site->address =
        plus(b, in_scratch(b, buffer->offset), times(b, slot, type_bytes(buffer->type)));
    if (!buffer->caches) return;
    site->packs = ir_binary(b, OP_LE, read_word(l, site->label), turn);
    ir_begin_if(b, site->packs);
}

void after_filling(struct lowering *l, const struct buffer *buffer) {
    struct builder *b = l->b;
    if (!buffer || !buffer->caches) return;
    const struct site *site = &l->buffers[buffer->id];
    write_memory(b, site->label,
                 ir_binary(b, OP_MIN, plus_imm(b, state_of(l, buffer->loop)->turn, 1), site->room));
    ir_end(b, NO_ARGS);
}

/* ---- Products ---- */

static const struct buffer *operand_buffer(const struct lowering *l, const struct node *dot,
                                           int side) {
    const struct value *value = value_of(l->sched, dot->args[side]);
    return side ? value->panels : value->buffer;
}

/* The next call's operand is yet to be packed from a tensor, or follows this one's in a panel
 * cache. */
static struct fetch next_operand(struct lowering *l, const struct node *dot, int side) {
    struct builder *b = l->b;
    const struct node *source = value_of(l->sched, dot)->sources[side];
    const struct buffer *buffer = operand_buffer(l, dot, side);
    struct node *zero = size_of(b, 0);
    struct fetch window = source ? next_window(l, source) : (struct fetch){NULL, zero, zero, zero};
    if (!buffer->caches || buffer->loop != dot->block->owner) return window;

    const struct site *site = &l->buffers[buffer->id];
    int64_t bytes = type_bytes(buffer->type),
            tiles = cpu_is_deferred(l->sched, dot) ? value_of(l->sched, buffer->loop)->batch : 1;
    struct node *more = ir_binary(b, OP_LT, plus_imm(b, state_of(l, buffer->loop)->turn, 1),
                                  read_word(l, site->label));
    struct fetch fetch = {.pitch = window.pitch};
    fetch.first =
        ir_select(b, site->packs, source ? window.first : zero, plus_imm(b, site->address, bytes));
    fetch.rows = ir_select(b, site->packs, window.rows, ir_select(b, more, size_of(b, 1), zero));
    fetch.bytes = ir_select(b, site->packs, window.bytes, size_of(b, tiles * bytes));
    return fetch;
}

/* Pairs that wait for one call may differ in where their zeros begin. */
static struct bound zeros_of(const struct lowering *l, const struct node *dot) {
    struct bound zeros = cpu_zeros_bound(l->kernel, dot->args[0], 1);
    bool agree = same_bound(zeros, cpu_zeros_bound(l->kernel, dot->args[1], 0));
    return agree && !cpu_is_deferred(l->sched, dot) ? zeros : (struct bound){0};
}

void lower_product(struct lowering *l, struct node *dot) {
    struct builder *b = l->b;
    const struct value *value = value_of(l->sched, dot);
    const struct node *loop = cpu_is_deferred(l->sched, dot) ? dot->block->owner : NULL;
    int batch = loop ? value_of(l->sched, loop)->batch : 1;
    if (!ir_equals(dot->args[2], 0)) copy_tile(l, value->buffer, dot->args[2]);

    struct node *slot = loop ? slot_in_ring(l, loop) : size_of(b, 0);
    struct product_call call = {l->buffers[value->buffer->id].address,
                                in_scratch(b, reserve_scratch(l, (size_t)2 * WORD * batch)),
                                .count = plus_imm(b, slot, 1)};
    for (int side = 0; side < 2; side++)
        write_memory(b, plus(b, call.pairs, times(b, plus_imm(b, times(b, slot, 2), side), WORD)),
                     l->buffers[operand_buffer(l, dot, side)->id].address);

    if (loop)
        ir_begin_if(b, ir_binary(b, OP_OR, ir_binary_imm(b, OP_EQ, call.count, batch),
                                 state_of(l, loop)->is_last));
    call.rows = count_within(l, value->needed[0], type_extent(dot->type, 0));
    call.columns = count_within(l, value->needed[1], type_extent(dot->type, 1));
    call.depth = count_within(l, zeros_of(l, dot), type_extent(dot->args[0]->type, 1));
    for (int side = 0; side < 2; side++) call.ahead[side] = next_operand(l, dot, side);
    build_microkernel(l, dot, call);
    if (loop) ir_end(b, NO_ARGS);
}
