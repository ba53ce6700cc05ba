#include "passes/regions.h"

/* ---- One load ---- */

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

bool region_describe(const struct kernel *kernel, const struct node *load, struct region *region,
                     struct pattern *pattern) {
    *region = (struct region){load->block, viewed_tensor(kernel, load->at.tensor), .row_axis = -1,
                              .rows = 1, .loads = 1};
    *pattern = (struct pattern){0};
    const struct tensor *own = access_tensor(kernel, load);
    const struct tensor *base = &kernel->tensors.items[region->tensor];
    int unit = (int)base->facts.unit_axis;
    if (!tensor_is_constant(base) || unit < 0 || own->elem == TILEC_BOOL ||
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

struct region *region_add(const struct kernel *kernel, struct regions *regions,
                          const struct node *load) {
    struct region own;
    if (!region_describe(kernel, load, &own, &(struct pattern){0})) return NULL;
    for (int i = 0; i < regions->count; i++)
        if (absorb(&regions->items[i], &own)) return &regions->items[i];
    if (regions->count == MAX_REGIONS) return NULL;
    regions->items[regions->count] = own;
    return &regions->items[regions->count++];
}
