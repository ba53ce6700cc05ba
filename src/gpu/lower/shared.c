/* Reads and writes tiles in shared memory, in any layout, with the widest instruction that the
 * layout and the tile's offsets allow together. */
#include "gpu/lower/lower.h"
#include "passes/linear.h"

/* How a layout's registers are moved: 2^bits at a time, in the order of `layout`. */
struct transfer {
    struct layout layout;
    int bits;
    bool by_matrix, transposed;
    struct layout addresses; /* the element whose offset each thread gives */
};

struct shared_tile shared_tile_at(struct lowering *l, int array, struct node *base) {
    const struct array *own = &l->kernel->arrays.items[array];
    return (struct shared_tile){array, array_offsets(own), base,
                                .pitch = own->pitch * elem_bytes(own->elem)};
}

struct shared_tile shared_tile_of(struct lowering *l, struct node *old) {
    if (old->op == OP_STAGE) return shared_tile_at(l, old->at.array, ir_i32(l->b, 0));
    if (old->op == OP_SLOT) return shared_tile_at(l, old->at.array, rewritten(&l->r, old->args[0]));
    struct shared_tile shared = shared_tile_of(l, old->args[0]);
    struct index_map map = map_to_operand(old);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        map.bits[bit] = map_index(&shared.offsets, map.bits[bit]);
    shared.offsets = map;
    return shared;
}

uint32_t element_offset(const struct shared_tile *shared, uint32_t index) {
    if (!shared->pitch) return map_index(&shared->offsets, index);
    uint32_t sum = 0;
    for (; index; index &= index - 1) sum += shared->offsets.bits[trailing_zeros(index)];
    return sum;
}

struct node *offset_at_run_time(struct builder *b, const struct shared_tile *shared,
                                struct node *number, const uint32_t *bases, int count,
                                uint32_t *mask) {
    uint32_t within[MAX_TILE_BITS], rows[MAX_TILE_BITS] = {0}, pitch = (uint32_t)shared->pitch;
    for (int i = 0; i < count; i++) {
        within[i] = map_index(&shared->offsets, bases[i]);
        if (pitch) rows[i] = within[i] / pitch, within[i] %= pitch;
        if (!pitch) *mask |= within[i];
    }
    struct node *row = combine_at_run_time(b, number, rows, count);
    return ir_binary(b, OP_ADD, combine_at_run_time(b, number, within, count),
                     ir_binary_imm(b, OP_MUL, row, pitch));
}

struct node *shared_offset(struct lowering *l, const struct shared_tile *shared,
                           const struct layout *layout, uint32_t index, struct attrs *at) {
    struct builder *b = l->b;
    uint32_t varying = shared->twist_mask;
    struct node *offset = offset_at_run_time(b, shared, thread_number(b, OP_THREAD),
                                             layout->threads, layout->thread_bits, &varying);
    if (shared->twist)
        offset = ir_binary(b, shared->pitch ? OP_ADD : OP_XOR, offset, shared->twist);

    /* Where the run-time part is sure to be 0, XOR is addition, which an address does for free. */
    uint32_t constant = element_offset(shared, index);
    *at = (struct attrs){.imm = constant & ~varying, .array = (int16_t)shared->array};
    offset = ir_binary_imm(b, OP_XOR, offset, constant & varying);
    return ir_binary(b, OP_ADD, offset, shared->base);
}

static bool lie_at(const struct shared_tile *shared, const uint32_t *bases, int count,
                   uint32_t offset) {
    for (int i = 0; i < count; i++)
        if (map_index(&shared->offsets, bases[i]) != offset << i) return false;
    return true;
}

/* Takes the layout for blocks of 8 rows of 16 bytes, if it is one: see OP_MATRIX_LOAD. */
static void try_matrix(struct transfer *t, const struct shared_tile *shared, int bytes) {
    const uint32_t *lanes = t->layout.threads, *registers = t->layout.registers;
    uint32_t *rows = t->addresses.threads;
    if (bytes << t->bits == 4 && lie_at(shared, lanes, 2, 4)) {
        for (int i = 0; i < 3; i++) rows[i] = lanes[2 + i];
    } else if (bytes == 2 && t->layout.register_bits && lie_at(shared, lanes + 2, 3, 2)) {
        rows[0] = registers[0], rows[1] = lanes[0], rows[2] = lanes[1];
        t->bits = 1;
        t->transposed = true;
    } else {
        return;
    }
    for (int i = 3; i < 5; i++)
        rows[i] = t->bits < t->layout.register_bits ? registers[t->bits++] : 0;
    t->by_matrix = true;
}

static struct transfer plan_transfer(const struct lowering *l, const struct shared_tile *shared,
                                     const struct layout *layout, bool has_matrix) {
    struct transfer t = {.layout = *layout, .addresses = *layout};
    int bytes = elem_bytes(l->kernel->arrays.items[shared->array].elem);
    int widest = (shared->pitch | 16) & -(shared->pitch | 16); /* that keeps every row aligned */
    while (bytes << t.bits < widest &&
           layout_lead_with(&t.layout, t.bits,
                            map_source(&shared->offsets, (uint32_t)bytes << t.bits)))
        t.bits++;
    if (has_matrix) try_matrix(&t, shared, bytes);
    return t;
}

struct tile read_shared(struct lowering *l, const struct shared_tile *shared,
                        const struct layout *layout) {
    struct transfer t =
        plan_transfer(l, shared, layout, target_has(l->kernel->target, HAS_MATRIX_LOAD));
    tilec_type elem = l->kernel->arrays.items[shared->array].elem;
    int count = 1 << t.bits;
    struct tile tile = new_tile(l, &t.layout);
    for (int reg = 0; reg < layout_count(layout); reg += count) {
        struct attrs at;
        struct node *offset =
            shared_offset(l, shared, &t.addresses, layout_element(&t.layout, reg), &at);
        at.transposed = t.transposed;
        struct node *loaded = ir_node(l->b, t.by_matrix ? OP_MATRIX_LOAD : OP_SHARED_LOAD,
                                      packed_type(elem, count), at, ARGS(offset));
        unpack_vector(l->b, loaded, tile.registers + reg);
    }
    return move_tile(l, &tile, layout);
}

void write_shared(struct lowering *l, const struct shared_tile *shared, const struct tile *tile,
                  struct node *active) {
    bool has_matrix = target_has(l->kernel->target, HAS_MATRIX_STORE) && ir_equals(active, 1);
    struct transfer t = plan_transfer(l, shared, &tile->layout, has_matrix);
    struct tile ordered = move_tile(l, tile, &t.layout);
    for (int reg = 0; reg < layout_count(&t.layout); reg += 1 << t.bits) {
        struct attrs at;
        struct node *offset =
            shared_offset(l, shared, &t.addresses, layout_element(&t.layout, reg), &at);
        struct node *value = ir_vector(l->b, 1 << t.bits, ordered.registers + reg);
        at.transposed = t.transposed;
        if (t.by_matrix)
            ir_effect(l->b, OP_MATRIX_STORE, at, ARGS(offset, value));
        else
            ir_effect(l->b, OP_SHARED_STORE, at, ARGS(offset, active, value));
    }
}

/* ---- Regions ---- */

/* Leads with the registers that lie side by side, as far as all else keeps them aligned. */
static int order_for_vectors(const struct node *peek, struct layout *layout) {
    const int32_t *steps = peek->at.steps;
    int bytes = elem_bytes(peek->type.elem), bits = 0;
    for (uint32_t taken = 0;; bits++) {
        uint32_t next = 0, others = (uint32_t)peek->at.count | (uint32_t)peek->at.imm;
        for (int bit = 0; bit < type_bits(peek->type); bit++) {
            if (!next && steps[bit] == bytes << bits)
                next = 1U << bit;
            else if (!(taken >> bit & 1))
                others |= (uint32_t)steps[bit];
        }
        if (others % (uint32_t)(2 * bytes << bits) || !layout_lead_with(layout, bits, next))
            return bits;
        taken |= next;
    }
}

struct tile lower_peek(struct lowering *l, const struct node *peek, const struct layout *layout) {
    struct layout ordered = *layout;
    int count = 1 << order_for_vectors(peek, &ordered);
    struct node *offset =
        ir_binary(l->b, OP_ADD, linear_thread_offset(l->b, peek->at.steps, layout),
                  rewritten(&l->r, peek->args[0]));
    struct tile tile = new_tile(l, &ordered);
    for (int reg = 0; reg < layout_count(layout); reg += count) {
        struct attrs at = {.imm = peek->at.imm, .array = peek->at.array};
        at.imm += (uint64_t)linear_offset(peek->at.steps, layout_element(&ordered, reg));
        struct node *loaded =
            ir_node(l->b, OP_SHARED_LOAD, packed_type(peek->type.elem, count), at, ARGS(offset));
        unpack_vector(l->b, loaded, tile.registers + reg);
    }
    return move_tile(l, &tile, layout);
}
