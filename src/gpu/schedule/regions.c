#include "gpu/schedule/regions.h"

#include "ir/spread.h"

enum {
    PIECE = 16 /* bytes, which a copy moves as one */,
    WIDEST_ELEMENT = 8,
    SLOT_ALIGNMENT = 128
};

/* ---- One load ---- */

/* Where a load's elements lie, from its region's corner. */
struct pattern {
    int32_t rows[MAX_TILE_BITS], bytes[MAX_TILE_BITS];
};

static int viewed_tensor(const struct kernel *kernel, int index) {
    const struct plan *plan = kernel->plan;
    int argument = kernel->tensors.items[index].argument;
    for (int i = 0; i < plan->views.count; i++)
        if (plan->views.items[i].argument == argument) argument = plan->views.items[i].base;
    for (index = 0; kernel->tensors.items[index].argument != argument;) index++;
    return index;
}

static bool coordinate_form(const struct kernel *kernel, const struct node *load, int axis,
                            struct linear *form) {
    if (access_limit(kernel, load, axis) != access_tensor(kernel, load)->extents[axis] ||
        !linear_form(access_index(load, axis), form))
        return false;
    int along = (int)load->at.along[axis];
    for (int bit = 0; along >= 0 && bit < load->type.bits[along]; bit++)
        form->steps[type_shift(load->type, along) + bit] += 1 << bit;
    return true;
}

/* The axes of a view after its first must have constant extents, and the load must stay inside
 * them. Then it is outside its tensor exactly where its bytes are, which the copy fills with 0. */
static bool find_bytes(const struct kernel *kernel, const struct node *load, int first, int last,
                       struct region *region, struct pattern *pattern) {
    const struct tensor *tensor = access_tensor(kernel, load);
    int64_t stride = elem_bytes(tensor->elem), low = 0, high = stride;
    for (int axis = last; axis >= first; axis--) {
        struct linear form;
        uint64_t extent = 1;
        if (!coordinate_form(kernel, load, axis, &form)) return false;
        int64_t end = form.constant + linear_reach(form.steps);
        if (axis > first && (form.scalar || !ir_is_constant(tensor->extents[axis], &extent) ||
                             form.constant < 0 || end >= (int64_t)extent))
            return false;
        low += form.constant * stride, high += end * stride;
        if (low < 0 || high > INT16_MAX || stride * (int64_t)extent > INT16_MAX) return false;
        for (int bit = 0; bit < MAX_TILE_BITS; bit++)
            pattern->bytes[bit] += form.steps[bit] * (int32_t)stride;
        region->corner[first].scalar = form.scalar;
        stride *= (int64_t)extent;
    }
    region->low = (int)low, region->high = (int)high;
    if (region->corner[first].scalar) region->stride = (int)stride;
    region->extent = region->corner[first].scalar ? tensor->extents[first] : NULL;
    region->read_bytes = elem_bytes(tensor->elem);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) region->read_bytes <<= pattern->bytes[bit] != 0;
    return true;
}

/* Each row once: the steps are 1, 2, 4... in some order. */
static bool take_rows(struct region *region, int axis, const struct linear *form,
                      struct pattern *pattern) {
    int32_t all = 0;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) {
        int32_t step = pattern->rows[bit] = form->steps[bit];
        if (step & (step - 1) || step & all) return false;
        all |= step;
    }
    if (region->row_axis >= 0 || all & (all + 1)) return false;
    region->row_axis = axis, region->rows = all + 1;
    return true;
}

static bool describe(const struct kernel *kernel, const struct node *load, struct region *region,
                     struct pattern *pattern) {
    *region = (struct region){load->block, viewed_tensor(kernel, load->at.tensor), .row_axis = -1,
                              .rows = 1, .loads = 1};
    *pattern = (struct pattern){0};
    const struct tensor *own = access_tensor(kernel, load);
    const struct tensor *base = &kernel->tensors.items[region->tensor];
    int unit = (int)base->facts.unit_axis;
    if (!tensor_is_constant(base) || !base->facts.aligned || !base->facts.small || unit < 0 ||
        base->rank > MAX_BOX_AXES || own->elem == TILEC_BOOL ||
        (own != base && unit != base->rank - 1))
        return false;
    struct node *pad = access_value(kernel, load, 0);
    if (pad->op != OP_CONST || pad->at.imm) return false;

    for (int axis = 0; axis < base->rank; axis++) {
        struct linear form;
        if (axis == unit) continue;
        if (!coordinate_form(kernel, load, axis, &form)) return false;
        region->corner[axis] = (struct coordinate){form.scalar, form.constant};
        if (linear_reach(form.steps) && !take_rows(region, axis, &form, pattern)) return false;
    }
    return find_bytes(kernel, load, unit, own == base ? unit : own->rank - 1, region, pattern);
}

/* ---- Several ---- */

/* Widens the first to hold the second, if they have one corner. */
static bool absorb(struct region *region, const struct region *other) {
    if (region->block != other->block || region->tensor != other->tensor ||
        region->stride != other->stride || region->row_axis != other->row_axis ||
        region->rows != other->rows)
        return false;
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (region->corner[axis].scalar != other->corner[axis].scalar ||
            region->corner[axis].constant != other->corner[axis].constant)
            return false;
    region->low = min_int(region->low, other->low);
    region->high = max_int(region->high, other->high);
    region->read_bytes += other->read_bytes;
    region->loads++;
    return true;
}

struct region *place_load(const struct kernel *kernel, const uint8_t *needs_workers,
                          struct regions *regions, const struct node *load) {
    struct region own;
    if (!describe(kernel, load, &own, &(struct pattern){0}) ||
        ir_control_level(needs_workers, load))
        return NULL;
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (own.corner[axis].scalar && needs_workers[own.corner[axis].scalar->id]) return NULL;
    for (int i = 0; i < regions->count; i++)
        if (absorb(&regions->items[i], &own)) return &regions->items[i];
    if (regions->count == MAX_REGIONS) return NULL;
    regions->items[regions->count] = own;
    return &regions->items[regions->count++];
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

/* A copy starts at a whole piece. With an odd number of them, eight rows fall in different banks.
 */
static int pitch_of(const struct kernel *kernel, const struct region *region) {
    int slack = PIECE - corner_alignment(kernel, region);
    int pitch = round_up(region->high - (region->low & -PIECE) + slack, PIECE);
    return region->rows > 1 ? pitch | PIECE : pitch;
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
    if (region->rows > MAX_BOX_SIDE || pitch > MAX_BOX_SIDE * box_element(kernel, region) ||
        pitch > 2 * region->read_bytes + 3 * PIECE)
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

static void make_region(struct rewriter *r, struct region *region) {
    struct builder *b = &r->b;
    struct kernel *kernel = b->kernel;
    struct array array = {TILEC_U8, region_bytes(kernel, region), SLOT_ALIGNMENT, .untyped = true,
                          .ordered = true};
    region->array = ir_add_array(kernel, array);
    struct attrs at = {.imm = (uint64_t)add_box(kernel, region), .array = (int16_t)region->array};
    const struct box *box = &kernel->plan->boxes.items[at.imm];

    int start = region->low & -PIECE;
    struct node *coordinates[MAX_BOX_AXES], *corner = corner_bytes(r, region);
    struct node *slack = ir_binary_imm(b, OP_AND, corner, PIECE - corner_alignment(kernel, region));
    coordinates[0] = ir_binary_imm(b, OP_ADD, ir_binary(b, OP_SUB, corner, slack), start);
    coordinates[0] =
        ir_binary_imm(b, OP_SHR, coordinates[0], log2_of((uint64_t)box->element_bytes));
    for (int i = 1; i < box->rank; i++) {
        struct coordinate own = region->corner[box->axes[i]];
        coordinates[i] = ir_binary_imm(
            b, OP_ADD, own.scalar ? rewritten(r, own.scalar) : ir_i32(b, 0), own.constant);
    }
    struct node *place = ir_node(b, OP_REGION, scalar_type(TILEC_I32), at, box->rank, coordinates);
    region->offset = ir_binary(b, OP_ADD, place, slack);
}

struct node *region_peek(struct rewriter *r, struct region *region, const struct node *load) {
    struct kernel *kernel = r->b.kernel;
    struct region own;
    struct pattern pattern;
    describe(kernel, load, &own, &pattern);
    if (!region->offset) make_region(r, region);

    int32_t *steps = NEW_ARRAY(&kernel->job->scratch, int32_t, MAX_TILE_BITS);
    int pitch = pitch_of(kernel, region);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        steps[bit] = pattern.rows[bit] * pitch + pattern.bytes[bit];
    struct attrs at = {.imm = (uint64_t)(own.low - (region->low & -PIECE)),
                       .steps = steps,
                       .computed = region->for_product,
                       .array = (int16_t)region->array,
                       .count = (int16_t)corner_alignment(kernel, region)};
    return ir_node(&r->b, OP_PEEK, load->type, at, ARGS(region->offset));
}
