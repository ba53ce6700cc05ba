/* Gives each tile a layout. Products fix their results'. Those spread first forwards to the users,
 * then backwards to the operands, so that a chain of arithmetic needs no moves. Of what is left,
 * the largest access takes a coalesced layout, which spreads in turn; and so on. Where two layouts
 * meet, the lowering moves the tile. */
#include "gpu/lower/assign.h"

#include "gpu/schedule/schedule.h"

/* A deeper chain of lazy nodes gets registers, so that remaking one is bounded work. */
enum { MAX_LAZY_DEPTH = 12, MAX_PEEKING_DEPTH = 56 };

struct assignment {
    struct kernel *kernel;
    const struct uses *uses;
    struct home *homes;
    LIST(struct node *) peeks, accesses, others; /* the tiles that may have to start a spread */
    LIST(struct node *) settled;
    int spread_forwards, spread_backwards, spread_outwards; /* how many of those have been */
};

/* ---- Accesses ---- */

static struct layout plain_layout(const struct kernel *kernel, struct type type) {
    return layout_coalesced(kernel, type, max_int(0, type.rank - 1), full_vector_bits(type.elem));
}

/* How many neighbours along the axis a subgroup reaches at once: a thread's run, then its lanes'.
 */
static int run_bytes(const struct kernel *kernel, const struct layout *layout, struct type type,
                     int axis) {
    uint32_t basis = 1U << type_shift(type, axis), mask = axis_mask(type, axis);
    int bytes = elem_bytes(type.elem);
    while (basis & mask & layout_register_mask(layout)) basis *= 2, bytes *= 2;
    while (basis & mask && find_basis(layout->threads, lane_bits(kernel), basis) >= 0)
        basis *= 2, bytes *= 2;
    return bytes;
}

/* Eight lanes' vectors fill the banks of shared memory. Where they take several short rows, padding
 * would make neighbours overlap there, so they take rows as far apart as a row has vectors. */
static void spread_rows(const struct kernel *kernel, struct layout *layout, int row_bits) {
    const struct target *target = kernel->target;
    if (!target->unit_count || !target->units[0].row_alignment) return;
    if (row_bits >= 3 || row_bits + 3 > lane_bits(kernel)) return;
    uint32_t *rows = layout->threads + row_bits, old[3] = {rows[0], rows[1], rows[2]};
    for (int i = 0; i < 3; i++) rows[i] = old[(i + row_bits) % 3];
}

struct layout access_layout(const struct kernel *kernel, const struct node *access,
                            const struct layout *offered) {
    struct type type = access_type(kernel, access);
    int axis = window_fast_axis(kernel, access);
    if (axis < 0 && offered) return plain_registers(offered);
    if (axis < 0) return layout_coalesced(kernel, type, max_int(0, type.rank - 1), 0);

    /* The cache makes up for a load of half a sector, but not for a store. */
    int enough = access->op == OP_LOAD ? 16 : 32;
    enough = min_int(enough, type_extent(type, axis) * elem_bytes(type.elem));
    if (offered &&
        (type_count(type) <= kernel->workers || run_bytes(kernel, offered, type, axis) >= enough))
        return plain_registers(offered);
    int vector_bits = access->op == OP_ATOMIC ? 0 : window_vector_bits(kernel, access);
    struct layout layout = layout_coalesced(kernel, type, axis, vector_bits);
    if (access->op == OP_LOAD && vector_bits == full_vector_bits(type.elem))
        spread_rows(kernel, &layout, type.bits[axis] - vector_bits);
    return layout;
}

struct layout pieces_layout(const struct kernel *kernel, const struct node *access) {
    const struct array *array = &kernel->arrays.items[access->at.array];
    struct type pieces = array->tile;
    int vector_bits = full_vector_bits(pieces.elem), axis = array->fast_axis;
    pieces.bits[axis] = (uint8_t)(pieces.bits[axis] - vector_bits);
    struct layout layout = layout_coalesced(kernel, pieces, axis, 0);

    struct index_map to_elements;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        to_elements.bits[bit] = 1U << (bit < type_shift(pieces, axis) ? bit : bit + vector_bits);
    layout = layout_mapped(&layout, &to_elements);
    layout_add_registers(&layout, tile_mask(array->tile));
    return layout;
}

/* A thread has the elements within 16 bytes, and its neighbours have the next. */
static struct layout peek_layout(const struct kernel *kernel, const struct node *peek) {
    struct layout layout = layout_uniform(kernel);
    int threads = 0;
    for (uint32_t left = tile_mask(peek->type); left;) {
        int nearest = trailing_zeros(left);
        for (int bit = nearest; bit < type_bits(peek->type); bit++)
            if (left >> bit & 1 && peek->at.steps[bit] < peek->at.steps[nearest]) nearest = bit;
        if (peek->at.steps[nearest] < 16 || threads == layout.thread_bits)
            layout_add_registers(&layout, 1U << nearest);
        else
            layout.threads[threads++] = 1U << nearest;
        left &= ~(1U << nearest);
    }
    return layout;
}

/* ---- Spreading ---- */

static void settle(struct assignment *a, struct node *node, struct layout layout) {
    struct arena *arena = &a->kernel->job->scratch;
    a->homes[node->id].layout = arena_copy(arena, &layout, 1, sizeof layout);
    LIST_PUSH(arena, a->settled, node);
}

static bool is_open(const struct assignment *a, struct node *node) {
    const struct home *home = &a->homes[node->id];
    return node->type.rank && !home->layout && !home->cheap && !is_in_shared(node);
}

static void offer(struct assignment *a, struct node *node, struct layout layout) {
    if (!is_open(a, node)) return;
    if (node->op != OP_RESULT && node->op != OP_BLOCK_ARG) layout = plain_registers(&layout);
    layout_add_registers(&layout, tile_mask(node->type));
    if (op_is(node->op, IN_TENSOR)) layout = access_layout(a->kernel, node, &layout);
    settle(a, node, layout);
}

/* A loop's carried value and its result are the same registers. */
static void offer_channel(struct assignment *a, const struct node *owner, int index,
                          const struct layout *layout) {
    offer(a, owner->control->results[index], *layout);
    if (ir_is_loop(owner)) offer(a, loop_carried(owner, index), *layout);
}

static void spread_forwards(struct assignment *a, const struct node *node) {
    const struct layout *layout = a->homes[node->id].layout;
    for (int i = 0; i < a->uses[node->id].users.count; i++) {
        struct node *user = a->uses[node->id].users.items[i];
        bool has_ids = user->op == OP_TAKE && user->args[1] == node;
        if (op_is(user->op, EACH) || user->op == OP_CUMSUM || user->op == OP_UNPARK || has_ids) {
            offer(a, user, *layout);
        } else if (user->op == OP_REDUCE || (is_view(user) && user->op != OP_BROADCAST)) {
            struct index_map map = map_from_operand(user);
            offer(a, user, layout_mapped(layout, &map));
        } else if (user->op == OP_YIELD) {
            for (int j = 0; j < user->arg_count; j++)
                if (user->args[j] == node) offer_channel(a, user->block->owner, j, layout);
        }
    }
}

static void ask(struct assignment *a, struct node *operand, struct layout layout) {
    if (operand->op != OP_REDUCE) offer(a, operand, layout); /* that one follows its own operand */
}

static void ask_channel(struct assignment *a, const struct node *owner, int index,
                        const struct layout *layout) {
    offer_channel(a, owner, index, layout);
    if (ir_is_loop(owner)) ask(a, loop_initial(owner, index), *layout);
    for (int i = 0; i < owner->control->block_count; i++)
        ask(a, owner->control->blocks[i]->last->args[index], *layout);
}

static void spread_backwards(struct assignment *a, const struct node *node) {
    const struct layout *layout = a->homes[node->id].layout;
    if (node->op == OP_RESULT) {
        ask_channel(a, node->args[0], (int)node->at.imm, layout);
    } else if (node->op == OP_BLOCK_ARG) {
        const struct node *loop = node->block->owner;
        ask_channel(a, loop, (int)node->at.imm - (loop->op == OP_FOR), layout);
    } else if (node->op == OP_TAKE) {
        ask(a, node->args[1], *layout);
    } else if (node->op == OP_DOT) {
        ask(a, node->args[2], *layout);
        if (node->at.held || node->at.computed)
            ask(a, node->args[0],
                operand_layout(a->kernel, node, 0, type_extent(node->args[0]->type, 1)));
    } else if (is_view(node) && (node->op != OP_SLICE || a->homes[node->id].peeks)) {
        struct index_map map = map_to_operand(node);
        for (int i = 0; i < node->arg_count; i++)
            ask(a, node->args[i], layout_mapped(layout, &map));
    } else if (op_is(node->op, EACH | IN_TENSOR) || node->op == OP_CUMSUM) {
        for (int i = 0; i < node->arg_count; i++) ask(a, node->args[i], *layout);
    }
}

/* Where every thread has elements of its own, it also keeps what a broadcast makes of them. */
static void spread_outwards(struct assignment *a, const struct node *node) {
    const struct layout *layout = a->homes[node->id].layout;
    if (layout_copy_mask(layout) || layout_is_opaque(layout)) return;
    for (int i = 0; i < a->uses[node->id].users.count; i++) {
        struct node *user = a->uses[node->id].users.items[i];
        if (user->op != OP_BROADCAST) continue;
        struct index_map map = map_from_operand(user);
        offer(a, user, layout_mapped(layout, &map));
    }
}

static void spread(struct assignment *a) {
    while (a->spread_outwards < a->settled.count) {
        if (a->spread_forwards < a->settled.count)
            spread_forwards(a, a->settled.items[a->spread_forwards++]);
        else if (a->spread_backwards < a->settled.count)
            spread_backwards(a, a->settled.items[a->spread_backwards++]);
        else
            spread_outwards(a, a->settled.items[a->spread_outwards++]);
    }
}

/* ---- Starting points ---- */

static void classify(struct assignment *a, const struct node *node) {
    struct home home = {.cheap = is_view(node) || op_is(node->op, EACH) || node->op == OP_IOTA};
    for (int i = 0; i < node->arg_count; i++) {
        const struct home *operand = &a->homes[node->args[i]->id];
        if (node->args[i]->type.rank) home.cheap &= operand->cheap;
        home.peeks |= operand->peeks && node->op != OP_DOT;
        home.depth = max_int(home.depth, operand->depth + 1);
    }
    home.peeks |= node->op == OP_PEEK && node->at.computed;
    home.lazy = home.cheap || home.peeks || is_view(node) || node->op == OP_PEEK;
    if (home.lazy && home.depth <= (home.peeks ? MAX_PEEKING_DEPTH : MAX_LAZY_DEPTH))
        a->homes[node->id] = home;
}

static void survey_node(struct node *node, void *data) {
    struct assignment *a = data;
    struct arena *arena = &a->kernel->job->scratch;
    if (node->type.rank) classify(a, node);
    if (node->op == OP_PEEK && !node->at.computed) LIST_PUSH(arena, a->peeks, node);
    if (node->op == OP_DOT) settle(a, node, product_layout(a->kernel, node));
    for (int i = 0; node->op == OP_FETCH && i < node->arg_count; i++)
        ask(a, node->args[i], pieces_layout(a->kernel, node)); /* indices, where they are used */
    if (node->op == OP_LOAD || node->op == OP_STORE || node->op == OP_ATOMIC)
        LIST_PUSH(arena, a->accesses, node);
    else if (node->op == OP_REDUCE || node->op == OP_CUMSUM)
        LIST_PUSH(arena, a->others, node->args[0]);
    if (node->type.rank && !a->homes[node->id].lazy) LIST_PUSH(arena, a->others, node);
    for (int i = 0; node->control && i < node->control->result_count; i++)
        LIST_PUSH(arena, a->others, node->control->results[i]);
}

/* Of a block format, the codes have the most bytes. */
static void start_from_peeks(struct assignment *a) {
    for (int bytes = 8 << MAX_TILE_BITS; bytes; bytes /= 2) {
        for (int i = 0; i < a->peeks.count; i++) {
            struct node *peek = a->peeks.items[i];
            if (type_bytes(peek->type) == bytes) offer(a, peek, peek_layout(a->kernel, peek));
            spread(a);
        }
    }
}

static void start_from_accesses_of(struct assignment *a, int bits) {
    const struct kernel *kernel = a->kernel;
    for (int i = 0; i < a->accesses.count; i++) {
        struct node *access = a->accesses.items[i];
        struct node *tile = access->op == OP_STORE ? access_value(kernel, access, 0) : access;
        if (type_bits(tile->type) != bits || tile->op == OP_REDUCE) continue;
        offer(a, tile, access_layout(kernel, access, NULL));
        spread(a);
    }
}

static void start_from_tiles_of(struct assignment *a, int bits) {
    const struct kernel *kernel = a->kernel;
    start_from_accesses_of(a, bits);
    for (int i = 0; i < a->others.count; i++) {
        struct node *tile = a->others.items[i];
        if (type_bits(tile->type) != bits || !tile->type.rank) continue;
        if (a->homes[tile->id].layout || is_in_shared(tile)) continue;
        settle(a, tile, plain_layout(kernel, tile->type));
        spread(a);
    }
}

const struct home *assign_layouts(struct kernel *kernel) {
    struct assignment a = {kernel, ir_find_uses(kernel), .homes = NODE_TABLE(kernel, struct home)};
    ir_walk(kernel->body, survey_node, &a);
    spread(&a);
    start_from_peeks(&a);
    for (int bits = MAX_TILE_BITS; 1 << bits > kernel->workers; bits--)
        start_from_accesses_of(&a, bits);
    for (int bits = MAX_TILE_BITS; bits >= 0; bits--) start_from_tiles_of(&a, bits);
    check_registers(kernel, a.homes);
    return a.homes;
}
