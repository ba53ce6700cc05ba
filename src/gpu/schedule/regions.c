#include "gpu/schedule/regions.h"

#include "ir/notes.h"

#include "ir/spread.h"

enum {
    PIECE = 16 /* bytes, which a copy moves as one */,
    WIDEST_ELEMENT = 8,
    MOST_FORESIGHT = 16,
    SLOT_ALIGNMENT = 128
};

struct region *place_load(const struct kernel *kernel, const uint8_t *needs_workers,
                          struct regions *regions, const struct node *load) {
    struct region own;
    if (!region_describe(kernel, load, &own, &(struct pattern){0}) ||
        ir_control_level(needs_workers, load))
        return NULL;
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (own.corner[axis].scalar && needs_workers[own.corner[axis].scalar->id]) return NULL;
    const struct tensor *base = &kernel->tensors.items[own.tensor];
    bool can_copy =
        target_has(kernel->target, HAS_TMA) ? base->rank <= MAX_BOX_AXES : base->facts.whole;
    return base->facts.aligned && base->facts.small && can_copy ? region_add(kernel, regions, load)
                                                                : NULL;
}

/* ---- In shared memory ---- */

static const struct tensor *base_of(const struct kernel *kernel, const struct region *region) {
    return &kernel->tensors.items[region->tensor];
}

/* Of the corner in its row, up to a piece. */
static int corner_alignment(const struct kernel *kernel, const struct region *region) {
    struct node *scalar = region->corner[base_of(kernel, region)->facts.unit_axis].scalar;
    if (!scalar) return PIECE;
    int zeros = ir_known_zeros(kernel, scalar) + trailing_zeros((uint64_t)region->stride);
    return 1 << min_int(zeros, log2_of(PIECE));
}

/* A copy starts at a whole piece. */
static int row_bytes(const struct kernel *kernel, const struct region *region) {
    int slack = PIECE - corner_alignment(kernel, region);
    return round_up(region->high - (region->low & -PIECE) + slack, PIECE);
}

/* With an odd number of pieces, eight rows fall in different banks. */
static int pitch_of(const struct kernel *kernel, const struct region *region) {
    return row_bytes(kernel, region) | (region->rows > 1 ? PIECE : 0);
}

/* A long row is copied as wider elements, since a box has few. */
static int box_element(const struct kernel *kernel, const struct region *region) {
    const struct tensor *base = base_of(kernel, region);
    return pitch_of(kernel, region) > MAX_BOX_SIDE * elem_bytes(base->elem) && base->facts.whole
               ? WIDEST_ELEMENT
               : elem_bytes(base->elem);
}

int region_bytes(const struct kernel *kernel, const struct region *region) {
    int pitch = pitch_of(kernel, region);
    bool too_long =
        target_has(kernel->target, HAS_TMA) && pitch > MAX_BOX_SIDE * box_element(kernel, region);
    if (region->rows > MAX_BOX_SIDE || too_long || pitch > 2 * region->read_bytes + 3 * PIECE)
        return 0;
    return round_up(pitch * region->rows, SLOT_ALIGNMENT);
}

static int add_box(struct kernel *kernel, const struct region *region) {
    const struct tensor *base = base_of(kernel, region);
    struct box box = {base->argument, base->rank, .element_bytes = box_element(kernel, region),
                      .streamed = region->streamed};
    for (int axis = 0, others = 1 + (region->row_axis >= 0); axis < base->rank; axis++) {
        int at = axis == base->facts.unit_axis ? 0 : axis == region->row_axis ? 1 : others++;
        box.axes[at] = axis;
        box.sizes[at] = axis == region->row_axis ? region->rows : 1;
    }
    box.sizes[0] = pitch_of(kernel, region) / box.element_bytes;
    return find_box(kernel, &box);
}

/* A corner that is far outside is brought nearer, so that its bytes can be counted in an i32. */
static struct node *corner_bytes(struct rewriter *r, const struct region *region) {
    struct builder *b = &r->b;
    struct node *scalar = region->corner[base_of(b->kernel, region)->facts.unit_axis].scalar;
    if (!scalar) return ir_i32(b, 0);
    struct node *beyond = ir_binary_imm(b, OP_ADD, rewritten(r, region->extent), PIECE - 1);
    scalar = ir_binary(b, OP_MIN, rewritten(r, scalar), ir_binary_imm(b, OP_AND, beyond, -PIECE));
    scalar = ir_binary_imm(b, OP_MAX, scalar, -round_up(region->high, PIECE));
    return ir_binary_imm(b, OP_MUL, scalar, region->stride);
}

static struct node *coordinate_on(struct rewriter *r, const struct region *region, int axis) {
    struct coordinate own = region->corner[axis];
    struct node *scalar = own.scalar ? rewritten(r, own.scalar) : ir_i32(&r->b, 0);
    return ir_binary_imm(&r->b, OP_ADD, scalar, own.constant);
}

/* Both give the offset in the array at which the byte `start` of the first row will be. */
static struct node *copy_by_tma(struct rewriter *r, const struct region *region,
                                struct node *start) {
    struct builder *b = &r->b;
    struct attrs at = {.imm = (uint64_t)add_box(b->kernel, region),
                       .held = region->held,
                       .array = (int16_t)region->array};
    const struct box *box = &b->kernel->plan->boxes.items[at.imm];
    struct node *coordinates[MAX_BOX_AXES] = {
        ir_binary_imm(b, OP_SHR, start, log2_of((uint64_t)box->element_bytes))};
    for (int i = 1; i < box->rank; i++) coordinates[i] = coordinate_on(r, region, box->axes[i]);
    return ir_node(b, OP_REGION, scalar_type(TILEC_I32), at, box->rank, coordinates);
}

/* What a scalar will be once the counters in `ahead` have moved on. It is only a guess, so what is
 * too far away, or comes from memory, stays as it is. */
static struct node *foresee(struct rewriter *r, struct node **ahead, struct node *old, int depth) {
    struct node *args[3];
    if (!old->block) return old;
    if (ahead[old->id]) return ahead[old->id];
    if (!op_is(old->op, EACH) || !ir_loop_depth(old) || depth == MOST_FORESIGHT)
        return rewritten(r, old);
    for (int i = 0; i < old->arg_count; i++) args[i] = foresee(r, ahead, old->args[i], depth + 1);
    return ahead[old->id] = ir_node(&r->b, old->op, old->type, old->at, old->arg_count, args);
}

/* A map that has the corner for the next iteration, of the region's loop or of one around it. */
static struct node **next_iteration(struct rewriter *r, const struct region *region) {
    struct builder *b = &r->b;
    struct node **ahead = NODE_TABLE(b->kernel, struct node *), *moves = ir_bool(b, true);
    for (const struct node *loop = region->block->owner; loop && loop->op == OP_FOR;
         loop = loop->block->owner) {
        struct node *counter = loop->control->blocks[0]->args[0], *now = rewritten(r, counter);
        struct node *next = ir_binary(b, OP_ADD, now, rewritten(r, loop->args[2]));
        struct node *ends = ir_binary(b, OP_LE, rewritten(r, loop->args[1]), next);
        if (loop->block->owner) next = ir_select(b, ends, rewritten(r, loop->args[0]), next);
        ahead[counter->id] = ir_select(b, moves, next, now);
        moves = ir_binary(b, OP_AND, moves, ends);
    }
    for (int axis = 0; axis <= MAX_AXES; axis++) {
        struct node *old = axis < MAX_AXES ? region->corner[axis].scalar : region->extent;
        if (old && old->block) ahead[old->id] = foresee(r, ahead, old, 0);
    }
    return ahead;
}

static struct node *first_byte(struct rewriter *r, const struct region *region,
                               struct node **slack) {
    struct builder *b = &r->b;
    struct node *corner = corner_bytes(r, region);
    *slack = ir_binary_imm(b, OP_AND, corner, PIECE - corner_alignment(b->kernel, region));
    return ir_binary_imm(b, OP_ADD, ir_binary(b, OP_SUB, corner, *slack), region->low & -PIECE);
}

static struct node *copy_by_workers(struct rewriter *r, const struct region *region,
                                    struct node *start) {
    const struct kernel *kernel = r->b.kernel;
    const struct tensor *base = base_of(kernel, region);
    struct node *coordinates[2 * MAX_AXES], *slack, **present = r->map;
    for (int later = 0; later < 2; later++) {
        if (later) r->map = next_iteration(r, region), start = first_byte(r, region, &slack);
        for (int axis = 0; axis < base->rank; axis++)
            coordinates[later * base->rank + axis] =
                axis == base->facts.unit_axis ? start : coordinate_on(r, region, axis);
    }
    r->map = present;
    struct attrs at = {.imm = (uint64_t)pitch_of(kernel, region),
                       .array = (int16_t)region->array,
                       .first = (int16_t)(row_bytes(kernel, region) / PIECE),
                       .count = (int16_t)region->rows,
                       .tensor = (uint8_t)region->tensor,
                       .axis = (uint8_t)max_int(region->row_axis, 0)};
    ir_effect(&r->b, OP_BRING, at, 2 * base->rank, coordinates);
    return ir_i32(&r->b, 0);
}

/* Starts the copy, unless that has been done or its corner is not known yet. */
static void region_make(struct rewriter *r, struct region *region) {
    struct builder *b = &r->b;
    struct kernel *kernel = b->kernel;
    if (region->made || (region->extent && !rewritten(r, region->extent))) return;
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (region->corner[axis].scalar && !rewritten(r, region->corner[axis].scalar)) return;

    bool by_tma = target_has(kernel->target, HAS_TMA);
    region->array =
        ir_add_array(kernel, (struct array){TILEC_U8, region_bytes(kernel, region), SLOT_ALIGNMENT,
                                            .untyped = true, .ordered = by_tma});
    struct node *slack, *start = first_byte(r, region, &slack);
    region->made =
        ir_binary(b, OP_ADD, (by_tma ? copy_by_tma : copy_by_workers)(r, region, start), slack);
}

struct node *region_peek(struct rewriter *r, struct regions *all, struct region *region,
                         const struct node *load) {
    struct kernel *kernel = r->b.kernel;
    struct region own;
    struct pattern pattern;
    region_describe(kernel, load, &own, &pattern);
    for (struct region *it = all->items; it < all->items + all->count; it++) /* one wait for all */
        if (it == region || (it->block == load->block && !target_has(kernel->target, HAS_TMA)))
            region_make(r, it);
    ir_note(kernel, load, "is read from a copy of its rows in shared memory%s",
            target_has(kernel->target, HAS_TMA) ? ", which TMA pipelines" : "");

    int32_t *steps = NEW_ARRAY(&kernel->job->scratch, int32_t, MAX_TILE_BITS);
    int pitch = pitch_of(kernel, region);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        steps[bit] = pattern.rows[bit] * pitch + pattern.bytes[bit];
    struct attrs at = {.imm = (uint64_t)(own.low - (region->low & -PIECE)),
                       .steps = steps,
                       .computed = region->for_product,
                       .held = region->held,
                       .array = (int16_t)region->array,
                       .count = (int16_t)corner_alignment(kernel, region)};
    return ir_node(&r->b, OP_PEEK, load->type, at, ARGS(region->made));
}
