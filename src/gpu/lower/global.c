/* A tile's accesses to a tensor: each thread's addresses, bounds guards and vectors. */
#include "gpu/lower/lower.h"
#include "ir/notes.h"
#include "passes/linear.h"

enum { MANY_LOADS_BITS = 5 }; /* so many guards cost more than a second copy of the loads */

/* An access, seen from one thread. */
struct window {
    struct lowering *l;
    const struct node *access;
    const struct tensor *tensor;
    struct type type;
    struct layout layout; /* a vector's registers come first */
    int vector_bits;
    bool interior; /* all of it is inside */
    struct tile indices[MAX_AXES];
};

struct address {
    struct node *offset, *inside;
    struct attrs at;
    struct node *room; /* how many elements are left before the limit of the unit axis */
};

static struct window open_window(struct lowering *l, const struct node *access,
                                 const struct layout *layout) {
    const struct kernel *kernel = l->kernel;
    struct window w = {l, access, access_tensor(kernel, access), access_type(kernel, access),
                       .layout = *layout};
    int most = access->op == OP_ATOMIC ? 0 : window_vector_bits(kernel, access);
    int shift = most ? type_shift(w.type, window_fast_axis(kernel, access)) : 0;
    while (w.vector_bits < most &&
           layout_lead_with(&w.layout, w.vector_bits, 1U << (shift + w.vector_bits)))
        w.vector_bits++;
    for (int axis = 0; axis < w.tensor->rank; axis++)
        w.indices[axis] = tile_in(l, access_index(access, axis), &w.layout);
    return w;
}

static void note_vectors(const struct window *w) {
    const struct kernel *kernel = w->l->kernel;
    if (type_count(w->type) == 1) return;
    ir_note(kernel, w->access, "moves %d bytes at a time%s",
            elem_bytes(w->tensor->elem) << w->vector_bits,
            w->vector_bits || w->access->op == OP_ATOMIC ? ""
            : window_fast_axis(kernel, w->access) < 0
                ? ", since it does not run along the tensor's dense axis"
            : !w->tensor->facts.aligned
                ? ", since the tensor's rows do not start at multiples of 16 bytes"
            : !window_vector_bits(kernel, w->access)
                ? ", since its start is not known to be aligned"
                : "");
}

static struct node *limit_of(const struct window *w, int axis) {
    return rewritten(&w->l->r, access_limit(w->l->kernel, w->access, axis));
}

/* This thread's part of the coordinate on one of the tile's axes. */
static struct node *thread_coordinate(const struct window *w, int along) {
    struct node *bits = thread_index(w->l, &w->layout, axis_mask(w->type, along));
    return ir_binary_imm(w->l->b, OP_SHR, bits, type_shift(w->type, along));
}

/* Each coordinate is a part that the thread's registers share, plus a constant. They are kept apart
 * so that the shared parts are multiplied out once. One unsigned comparison checks both ends, and
 * is right even where the sum wraps, since a limit is below 2^31. */
static struct address locate(const struct window *w, int reg) {
    struct builder *b = w->l->b;
    struct node *zero = ir_integer(b, TILEC_I64, 0), *further = zero;
    struct address address = {zero, ir_bool(b, true), .at = {.site = w->access->id}};
    address.at.tensor = w->access->at.tensor;
    address.at.atomic = w->access->at.atomic;
    address.at.fenced = w->access->at.fenced;
    address.at.printed = w->access->at.printed;
    int bytes = elem_bytes(w->tensor->elem);
    for (int axis = 0; axis < w->tensor->rank; axis++) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): open_window filled every axis
        struct node *common = w->indices[axis].registers[reg];
        int along = (int)w->access->at.along[axis];
        uint32_t constant = 0;
        if (along >= 0) {
            common = ir_binary(b, OP_ADD, common, thread_coordinate(w, along));
            constant = layout_element(&w->layout, reg) & axis_mask(w->type, along);
            constant >>= type_shift(w->type, along);
        }
        struct node *place = ir_binary_imm(b, OP_ADD, common, constant), *limit = limit_of(w, axis);
        struct node *inside =
            ir_binary(b, OP_LT, ir_cast(b, TILEC_U32, place), ir_cast(b, TILEC_U32, limit));
        if (!w->interior) address.inside = ir_binary(b, OP_AND, address.inside, inside);

        struct node *stride = ir_binary_imm(b, OP_MUL, ir_stride(b, w->tensor, axis), bytes);
        struct node *step = ir_binary(b, OP_MUL, ir_cast(b, TILEC_I64, common), stride);
        address.offset = ir_binary(b, OP_ADD, address.offset, step);
        if (axis == w->tensor->facts.unit_axis) {
            address.at.imm = (uint64_t)constant * (uint64_t)bytes;
            address.room = ir_binary(b, OP_SUB, limit, place);
        } else {
            further = ir_binary(b, OP_ADD, further, ir_binary_imm(b, OP_MUL, stride, constant));
        }
    }
    address.offset = ir_binary(b, OP_ADD, address.offset, further);
    return address;
}

/* NULL if no vector can straddle the limit of the unit axis; otherwise whether none does. */
static struct node *vectors_are_whole(const struct window *w) {
    struct builder *b = w->l->b;
    if (!w->vector_bits) return NULL;
    int unit = (int)w->tensor->facts.unit_axis;
    struct node *old_limit = access_limit(b->kernel, w->access, unit), *limit = limit_of(w, unit);
    if (ir_known_zeros(b->kernel, old_limit) >= w->vector_bits) return NULL;

    struct node *odd = ir_binary_imm(b, OP_AND, limit, (1 << w->vector_bits) - 1);
    struct node *whole = ir_binary_imm(b, OP_EQ, odd, 0), *start = access_index(w->access, unit);
    if (start->type.rank) return whole;
    int size = type_extent(w->type, w->access->at.along[unit]);
    return ir_binary(b, OP_OR, whole, span_is_inside(b, rewritten(&w->l->r, start), size, limit));
}

static tilec_type stored_type(const struct window *w) {
    return w->tensor->elem == TILEC_BOOL ? TILEC_U8 : w->tensor->elem;
}

/* ---- Loads ---- */

static struct tile load_vectors(const struct window *w, int bits, struct node *active) {
    struct builder *b = w->l->b;
    struct node *pad = rewritten(&w->l->r, access_value(b->kernel, w->access, 0)), *pads[16];
    int count = 1 << bits;
    for (int i = 0; i < count; i++) pads[i] = ir_cast(b, stored_type(w), pad);
    pad = ir_vector(b, count, pads);

    struct tile tile = new_tile(w->l, &w->layout);
    for (int reg = 0; reg < layout_count(&w->layout); reg += count) {
        struct address address = locate(w, reg);
        struct node *loaded =
            ir_node(b, OP_GLOBAL_LOAD, pad->type, address.at,
                    ARGS(address.offset, ir_binary(b, OP_AND, address.inside, active), pad));
        for (int i = 0; i < count; i++)
            tile.registers[reg + i] = ir_cast(b, w->tensor->elem, ir_extract(b, loaded, i));
    }
    return tile;
}

/* Whether the whole window is inside, or NULL if it is a gather that may reach anywhere. */
static struct node *is_interior(const struct window *w) {
    struct builder *b = w->l->b;
    struct node *inside = ir_bool(b, true);
    for (int axis = 0; axis < w->tensor->rank; axis++) {
        int along = (int)w->access->at.along[axis];
        int size = along < 0 ? 1 : type_extent(w->type, along);
        struct node *start = w->indices[axis].registers[0], *index = access_index(w->access, axis);
        struct linear form;
        if (index->type.rank) {
            if (!b->kernel->target->needs_hoisting || !linear_form(index, &form)) return NULL;
            start = form.scalar ? rewritten(&w->l->r, form.scalar) : ir_i32(b, 0);
            start = ir_binary_imm(b, OP_ADD, start, form.constant);
            size += linear_reach(form.steps);
        }
        inside = ir_binary(b, OP_AND, inside, span_is_inside(b, start, size, limit_of(w, axis)));
    }
    return inside;
}

/* The ways to load a window, fastest first. Each but the last has a condition. */
enum way { UNGUARDED, BY_VECTORS, BY_ELEMENTS };

static struct tile load_window(struct window w, enum way way) {
    struct builder *b = w.l->b;
    struct node *all = ir_bool(b, true), *condition;
    if (way == BY_ELEMENTS) return load_vectors(&w, 0, all);
    if (way == UNGUARDED) {
        bool repeated = w.layout.register_bits > w.vector_bits && ir_loop_depth(w.access);
        bool pays = (repeated && target_has(b->kernel->target, HAS_BRANCHING_LOADS)) ||
                    w.layout.register_bits - w.vector_bits >= MANY_LOADS_BITS;
        condition = pays ? is_interior(&w) : NULL;
        if (!condition) return load_window(w, BY_VECTORS);
    } else {
        condition = vectors_are_whole(&w);
        if (!condition) return load_vectors(&w, w.vector_bits, all);
    }
    struct window first = w;
    first.interior = way == UNGUARDED;
    struct tile variables = make_variables(w.l, w.tensor->elem, &w.layout);
    ir_begin_if(b, condition);
    set_variables(w.l, &variables, load_vectors(&first, w.vector_bits, all));
    ir_else(b, NO_ARGS);
    set_variables(w.l, &variables, load_window(w, way + 1));
    ir_end(b, NO_ARGS);
    return get_variables(w.l, &variables);
}

struct tile lower_load(struct lowering *l, struct node *load) {
    struct layout layout = home_layout(l, load);
    struct window w = open_window(l, load, &layout);
    note_vectors(&w);
    if (l->kernel->group_size || type_count(w.type) > 1 || w.tensor->access != TILEC_PARAM_INOUT)
        return load_window(w, UNGUARDED);

    /* Another program may be changing it, and all threads must agree on a scalar. */
    struct tile first = load_vectors(&w, 0, is_owner(l, &layout));
    return exchange_tile(l, &first, &layout);
}

/* ---- Stores and atomics, which only the owner of an element does ---- */

static void store_vectors(const struct window *w, int bits, const struct tile *value) {
    struct builder *b = w->l->b;
    struct node *owner = is_owner(w->l, &w->layout), *elements[16];
    for (int reg = 0; reg < layout_count(&w->layout); reg += 1 << bits) {
        for (int i = 0; i < 1 << bits; i++)
            elements[i] = ir_cast(b, stored_type(w), value->registers[reg + i]);
        struct address address = locate(w, reg);
        ir_effect(b, OP_GLOBAL_STORE, address.at,
                  ARGS(address.offset, ir_binary(b, OP_AND, address.inside, owner),
                       ir_vector(b, 1 << bits, elements)));
    }
}

void lower_store(struct lowering *l, struct node *store) {
    struct node *old_value = access_value(l->kernel, store, 0);
    struct layout layout = access_layout(l->kernel, store, l->homes[old_value->id].layout);
    struct window w = open_window(l, store, &layout);
    note_vectors(&w);
    struct tile value = tile_in(l, old_value, &w.layout);
    struct node *whole = vectors_are_whole(&w);
    if (whole) ir_begin_if(l->b, whole);
    store_vectors(&w, w.vector_bits, &value);
    if (!whole) return;
    ir_else(l->b, NO_ARGS);
    store_vectors(&w, 0, &value);
    ir_end(l->b, NO_ARGS);
}

struct tile lower_atomic(struct lowering *l, struct node *atomic) {
    struct builder *b = l->b;
    struct layout layout = home_layout(l, atomic);
    struct window w = open_window(l, atomic, &layout);
    note_vectors(&w);
    int count = atomic->at.atomic == ATOMIC_CAS ? 2 : 1;
    struct tile values[2], old = new_tile(l, &layout);
    for (int i = 0; i < count; i++)
        values[i] = tile_in(l, access_value(l->kernel, atomic, i), &layout);

    struct node *owner = is_owner(l, &layout);
    if (atomic->at.fenced) workers_barrier(b);
    for (int reg = 0; reg < layout_count(&layout); reg++) {
        struct address address = locate(&w, reg);
        struct node *args[4] = {address.offset, ir_binary(b, OP_AND, address.inside, owner)};
        for (int i = 0; i < count; i++) args[2 + i] = values[i].registers[reg];
        old.registers[reg] =
            ir_node(b, OP_GLOBAL_ATOMIC, scalar_type(w.tensor->elem), address.at, 2 + count, args);
    }
    bool wanted = l->uses[atomic->id].users.count && !l->kernel->group_size && !atomic->at.fenced;
    return wanted && layout_copy_mask(&layout) ? exchange_tile(l, &old, &layout) : old;
}

/* ---- Windows in shared memory ---- */

static struct window open_pieces(struct lowering *l, const struct node *access) {
    struct layout layout = pieces_layout(l->kernel, access);
    return open_window(l, access, &layout);
}

static struct shared_tile destination(struct lowering *l, const struct node *access) {
    return shared_tile_at(l, access->at.array,
                          rewritten(&l->r, access_value(l->kernel, access, 0)));
}

void lower_fetch(struct lowering *l, struct node *fetch) {
    struct builder *b = l->b;
    struct window w = open_pieces(l, fetch);
    struct shared_tile shared = destination(l, fetch);
    int count = 1 << w.vector_bits;
    bool straddles = vectors_are_whole(&w), some_idle = layout_copy_mask(&w.layout);
    if (some_idle) ir_begin_divergent_if(b, is_owner(l, &w.layout));
    for (int reg = 0; reg < layout_count(&w.layout); reg += count) {
        struct address from = locate(&w, reg);
        struct node *bytes =
            straddles ? ir_binary_imm(b, OP_MIN, from.room, count) : ir_i32(b, count);
        bytes =
            ir_select(b, from.inside, ir_binary_imm(b, OP_MUL, bytes, 16 / count), ir_i32(b, 0));
        struct attrs at;
        struct node *to = shared_offset(l, &shared, &w.layout, layout_element(&w.layout, reg), &at);
        at.tensor = fetch->at.tensor;
        ir_effect(b, OP_COPY, at,
                  ARGS(to, ir_binary_imm(b, OP_ADD, from.offset, (int64_t)from.at.imm), bytes));
    }
    if (some_idle) ir_end(b, NO_ARGS);
}

void lower_patch(struct lowering *l, struct node *patch) {
    struct builder *b = l->b;
    struct window w = open_pieces(l, patch);
    struct shared_tile shared = destination(l, patch);
    struct node *pad = rewritten(&l->r, access_value(l->kernel, patch, 1)), *pads[16];
    int count = vectors_are_whole(&w) ? 1 : 1 << w.vector_bits;
    for (int i = 0; i < count; i++) pads[i] = pad;
    for (int reg = 0; reg < layout_count(&w.layout); reg += count) {
        struct node *outside = ir_unary(b, OP_NOT, locate(&w, reg).inside);
        struct attrs at;
        struct node *to = shared_offset(l, &shared, &w.layout, layout_element(&w.layout, reg), &at);
        ir_effect(b, OP_SHARED_STORE, at,
                  ARGS(to, ir_binary(b, OP_AND, outside, is_owner(l, &w.layout)),
                       ir_vector(b, count, pads)));
    }
}
