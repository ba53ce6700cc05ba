/* Loads, stores and atomics. Places and offsets are u64s, which wrap, so one comparison checks both
 * ends of an axis; and an address is only formed for an element that is inside. */
#include "emit/c.h"

#include <string.h>

enum {
    TINY_SWEEP = 2, /* in vectors */
    SHORT_ROW_BYTES = 2048,
    PREFETCH_BYTES = 4096,
    MAX_PREFETCH_ROWS = 8,
};

struct access {
    struct sweep *s;
    const struct node *node;
    const char *tensor, *type; /* the type in memory, where a bool is a byte */
    int rank, level;
    bool varies; /* between lanes */
    struct term indices[MAX_AXES];
    struct index along[MAX_AXES];
};

static tilec_type elem_in_memory(tilec_type elem) { return elem == TILEC_BOOL ? TILEC_U8 : elem; }

static struct access locate(struct sweep *s, const struct node *node, struct view view) {
    struct emitter *e = s->e;
    const struct tensor *tensor = access_tensor(e->kernel, node);
    struct access a = {s, node, e->tensor_names[node->at.tensor],
                       c_type(e, elem_in_memory(tensor->elem), false), .rank = tensor->rank};
    for (int axis = 0; axis < a.rank; axis++) {
        a.indices[axis] = sweep_value(s, access_index(node, axis), view);
        if (node->at.along[axis] >= 0)
            a.along[axis] = index_on_axis(view, access_type(e->kernel, node), node->at.along[axis]);
        a.varies |= a.indices[axis].vector || sweep_lane_step(s, &a.along[axis]);
        a.level = max_int(a.level, a.indices[axis].level);
        a.level = max_int(a.level, sweep_first_lane(s, &a.along[axis]).level);
    }
    return a;
}

static const char *limit_of(const struct access *a, int axis) {
    return c_scalar(a->s->e, access_limit(a->s->e->kernel, a->node, axis)).text;
}

static bool is_unit(const struct access *a, int axis) {
    return access_tensor(a->s->e->kernel, a->node)->facts.unit_axis == axis;
}

static const char *stride_of(const struct access *a, int axis) {
    struct emitter *e = a->s->e;
    return is_unit(a, axis) ? "1" : c_scalar(e, e->strides[a->node->at.tensor][axis]).text;
}

static const char *times_stride(const struct access *a, int axis, const char *place) {
    return is_unit(a, axis) ? place : FORMAT(a->s->e, "%s * %s", place, stride_of(a, axis));
}

/* The offset of an element, and the test that it is inside, built up an axis at a time. */
struct element {
    const char *offset, *inside;
};

static void add_axis(const struct access *a, struct element *element, int axis, const char *place) {
    struct emitter *e = a->s->e;
    const char *offset = times_stride(a, axis, place);
    const char *inside = FORMAT(e, "%s < (u64)%s", place, limit_of(a, axis));
    bool first = strcmp(element->offset, "0") == 0;
    element->offset = first ? offset : FORMAT(e, "%s + %s", element->offset, offset);
    element->inside = first ? inside : FORMAT(e, "%s && %s", element->inside, inside);
}

/* Where the first lane is on an axis. */
static struct term place_on(const struct access *a, int axis, const struct index *along) {
    struct term first = sweep_first_lane(a->s, along), index = a->indices[axis];
    const char *place = FORMAT(a->s->e, "(u64)%s", index.text);
    if (strcmp(first.text, "0") != 0) place = FORMAT(a->s->e, "%s + %s", place, first.text);
    return sweep_let(a->s, TILEC_U64, false, max_int(first.level, index.level), place);
}

/* ---- An element at a time ---- */

static const char *in_lane(struct emitter *e, struct term term) {
    return term.vector ? FORMAT(e, "%s[lane]", term.text) : term.text;
}

/* With `lanes`, this opens a loop over them, which the caller closes. */
static struct element each_element(const struct access *a, int level, bool lanes) {
    struct sweep *s = a->s;
    const char *places[MAX_AXES];
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->indices[axis].vector || sweep_lane_step(s, &a->along[axis]))
            places[axis] = FORMAT(s->e, "((u64)%s + (u64)%s)", in_lane(s->e, a->indices[axis]),
                                  in_lane(s->e, sweep_index(s, &a->along[axis])));
        else
            places[axis] = place_on(a, axis, &a->along[axis]).text;
    }
    if (lanes) sweep_line(s, level, "for (int lane = 0; lane < LANES; lane++) {");
    struct element element = {"0", "1"};
    for (int axis = 0; axis < a->rank; axis++) add_axis(a, &element, axis, places[axis]);
    return element;
}

static struct term load_elements(const struct access *a, struct term other) {
    struct sweep *s = a->s;
    struct term term = sweep_name(s, other.elem, a->varies, a->level);
    sweep_line(s, a->level, "%s %s = %s;", c_type(s->e, term.elem, term.vector), term.text,
               a->varies ? FORMAT(s->e, "SPLAT(%s, %s)", a->type, other.text) : other.text);
    struct element element = each_element(a, a->level, a->varies);
    sweep_line(s, a->level, "if (%s) %s = AT(%s, %s + (%s));", element.inside, in_lane(s->e, term),
               a->type, a->tensor, element.offset);
    if (a->varies) sweep_line(s, a->level, "}");
    return term;
}

static void store_elements(const struct access *a, struct term value) {
    struct sweep *s = a->s;
    struct element element = each_element(a, s->depth, s->lane_axis >= 0);
    sweep_line(s, s->depth, "if (%s) AT(%s, %s + (%s)) = %s;", element.inside, a->type, a->tensor,
               element.offset, in_lane(s->e, value));
    if (s->lane_axis >= 0) sweep_line(s, s->depth, "}");
}

/* ---- Runs: the lanes are neighbours on one axis of the tensor ---- */

/* That axis, or -1. */
static int run_axis(const struct access *a) {
    int found = -1;
    for (int axis = 0; axis < a->rank; axis++) {
        int step = sweep_lane_step(a->s, &a->along[axis]);
        if (a->indices[axis].vector || (step && (step != 1 || found >= 0))) return -1;
        if (step) found = axis;
    }
    return found;
}

struct run {
    const char *edge_args; /* for load_edge or store_edge */
    const char *address;   /* in the interior; NULL if the run is always guarded */
};

/* If the index moves in step with the innermost counter, takes that out and returns true. */
static bool drop_counter(const struct sweep *s, struct index *index) {
    int *weights = index->weights + type_shift(s->shape, s->lane_axis);
    int bits = s->shape.bits[s->lane_axis];
    for (int bit = 0; bit < bits; bit++)
        if (weights[bit] != 1 << bit) return false;
    memset(weights, 0, (size_t)bits * sizeof *weights);
    return true;
}

static bool has_steady_window(const struct access *a) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->indices[axis].level) return false;
    return true;
}

/* Adds to the sweep's test, made before its loops, that all windows are inside. */
static const char *window_is_inside(const struct access *a) {
    struct emitter *e = a->s->e;
    const char *inside = a->s->whole ? a->s->whole : "1";
    for (int axis = 0; axis < a->rank; axis++) {
        int along = (int)a->node->at.along[axis];
        int size = along < 0 ? 1 : type_extent(access_type(e->kernel, a->node), along);
        inside = FORMAT(e, "%s && spans(%s, %d, %s)", inside, a->indices[axis].text, size,
                        limit_of(a, axis));
    }
    return sweep_let(a->s, TILEC_U64, false, 0, inside).text;
}

static struct run begin_run(const struct access *a, int along) {
    struct sweep *s = a->s;
    struct emitter *e = s->e;
    struct element element = {"0", "1"};
    int level = 0;
    for (int axis = 0; axis < a->rank; axis++) {
        if (axis == along) continue;
        struct term place = place_on(a, axis, &a->along[axis]);
        add_axis(a, &element, axis, place.text);
        level = max_int(level, place.level);
    }
    const char *row = sweep_let(s, TILEC_U64, false, level, element.offset).text;
    const char *limit = FORMAT(e, "%s ? %s : 0", element.inside, limit_of(a, along));
    limit = sweep_let(s, TILEC_U64, false, level, a->rank > 1 ? limit : limit_of(a, along)).text;

    struct index index = a->along[along];
    bool in_step = drop_counter(s, &index);
    struct term start = place_on(a, along, &index);
    const char *place = in_step ? FORMAT(e, "(%s + i%d)", start.text, s->lane_axis) : start.text;
    struct run run = {
        FORMAT(e, "%s, %s, %s, %s, %s", a->tensor, row, place, stride_of(a, along), limit), NULL};
    e->has_edges[elem_in_memory(access_tensor(e->kernel, a->node)->elem)] = true;
    bool worth_two_loops = type_count(s->shape) > TINY_SWEEP * e->lanes;
    bool counts = in_step && max_int(level, start.level) < s->depth;
    bool at_once = sweep_has_short_rows(s) && has_steady_window(a);
    if (!worth_two_loops || !(counts || at_once)) return run;

    const char *count = s->interior;
    if (!count) count = FORMAT(e, "%d", type_extent(s->shape, s->lane_axis));
    const char *interior = FORMAT(e, "interior(%s, %s, %s)", count, start.text, limit);
    s->interior = counts ? sweep_let(s, TILEC_U64, false, s->depth - 1, interior).text : "0";
    if (sweep_has_short_rows(s)) s->whole = at_once ? window_is_inside(a) : "0";
    run.address = FORMAT(e, "%s + (%s + %s)", a->tensor, row, times_stride(a, along, place));
    return run;
}

/* The processor prefetches along a row, but a short one ends before it has caught on. */
static void prefetch_later_row(const struct access *a, int along, const char *address) {
    struct sweep *s = a->s;
    int size = elem_bytes(a->node->type.elem), bytes = size * type_extent(s->shape, s->lane_axis);
    int rows = min_int(PREFETCH_BYTES / bytes, MAX_PREFETCH_ROWS);
    if (s->depth < 2 || bytes > SHORT_ROW_BYTES) return;
    const char *once = bytes <= LINE_BYTES ? FORMAT(s->e, "if (i%d == 0) ", s->lane_axis) : "";
    int row_bit = type_shift(s->shape, s->axes[s->depth - 2]);
    for (int axis = 0; axis < a->rank; axis++)
        if (axis != along && a->along[axis].weights[row_bit] == 1)
            text_printf(&s->levels[s->depth], "%sprefetch((u64)(%s) + (u64)%s * %d);\n", once,
                        address, stride_of(a, axis), rows * size);
}

static struct term load_run(const struct access *a, int axis, struct term other) {
    struct sweep *s = a->s;
    struct run run = begin_run(a, axis);
    const char *guarded = FORMAT(s->e, "load_edge_%s(%s, %s)", a->type, run.edge_args, other.text);
    if (!run.address) return sweep_let(s, other.elem, true, s->depth, guarded);

    struct term term = sweep_name(s, other.elem, true, s->depth);
    struct text *plain = &s->levels[s->depth];
    if (is_unit(a, axis)) prefetch_later_row(a, axis, run.address);
    text_printf(&s->edge, "const %sv %s = %s;\n", a->type, term.text, guarded);
    text_printf(plain, "const %sv %s = ", a->type, term.text);
    if (is_unit(a, axis))
        text_printf(plain, "AT(%sv, %s);\n", a->type, run.address);
    else
        text_printf(plain, "LOAD_STRIDED(%s, %s, %s);\n", a->type, run.address, stride_of(a, axis));
    return term;
}

static void store_run(const struct access *a, int axis, struct term value) {
    struct sweep *s = a->s;
    struct run run = begin_run(a, axis);
    struct text *plain = &s->levels[s->depth];
    const char *guarded =
        FORMAT(s->e, "store_edge_%s(%s, %s);\n", a->type, run.edge_args, value.text);
    text_puts(&s->edge, guarded);
    if (!run.address)
        text_puts(plain, guarded);
    else if (is_unit(a, axis))
        text_printf(plain, "AT(%sv, %s) = %s;\n", a->type, run.address, value.text);
    else
        text_printf(plain, "STORE_STRIDED(%s, %s, %s, %s);\n", a->type, run.address,
                    stride_of(a, axis), value.text);
}

/* ---- Loads and stores ---- */

static struct term to_memory(struct sweep *s, struct term term) {
    if (term.elem != TILEC_BOOL) return term;
    return sweep_let(s, TILEC_U8, term.vector, term.level,
                     FORMAT(s->e, term.vector ? "u8v_of_i32v(-%s)" : "-%s", term.text));
}

struct term c_load(struct sweep *s, struct node *load, struct view view) {
    struct access a = locate(s, load, view);
    struct term other = to_memory(s, c_scalar(s->e, access_value(s->e->kernel, load, 0)));
    int axis = run_axis(&a);
    struct term term = axis < 0 ? load_elements(&a, other) : load_run(&a, axis, other);
    if (load->type.elem != TILEC_BOOL) return term;
    return sweep_let(s, TILEC_BOOL, term.vector, term.level,
                     FORMAT(s->e, term.vector ? "i32v_of_u8v(%s) != 0" : "-(%s != 0)", term.text));
}

void c_store(struct emitter *e, struct node *store) {
    struct node *tile = access_value(e->kernel, store, 0);
    int unit = access_tensor(e->kernel, store)->facts.unit_axis;
    int grain = unit < 0 ? -1 : store->at.along[unit];
    if (grain < 0) grain = cpu_grain(e->l, tile);

    struct sweep s;
    sweep_begin(&s, e, tile->type, c_lane_axis(e, tile->type, grain), -1);
    struct view view = view_of_whole(tile->type);
    struct term value = to_memory(&s, sweep_value(&s, tile, view));
    struct access a = locate(&s, store, view);
    int axis = run_axis(&a);
    if (axis < 0)
        store_elements(&a, value);
    else
        store_run(&a, axis, sweep_vector(&s, value));
    sweep_end(&s);
}

/* ---- Atomics. They work on the bits, in `seen`, of the element at `cell`. ---- */

static const char *bits_of(struct emitter *e, struct term term) {
    return c_operation(e, OP_BITCAST, elem_unsigned(elem_bytes(term.elem)), &term);
}

static struct term cast_to(struct emitter *e, tilec_type elem, struct term term) {
    if (term.elem == elem) return term;
    return (struct term){c_operation(e, OP_CAST, elem, &term), .elem = elem};
}

/* What the processor has no instruction for is tried until no other thread has come between. */
static void update_in_loop(struct sweep *s, enum op op, struct term seen, struct term value) {
    struct emitter *e = s->e;
    tilec_type wide = elem_widened(value.elem);
    struct term args[] = {cast_to(e, wide, seen), cast_to(e, wide, value)};
    struct term next = {c_operation(e, op, wide, args), .elem = wide};
    sweep_line(s, s->depth, "seen = __atomic_load_n(cell, __ATOMIC_RELAXED);");
    sweep_line(s, s->depth,
               "while (!__atomic_compare_exchange_n(cell, &seen, %s, 1, __ATOMIC_RELAXED, "
               "__ATOMIC_RELAXED)) continue;",
               bits_of(e, cast_to(e, value.elem, next)));
}

static void update(struct sweep *s, enum atomic kind, struct term seen, struct term value) {
    const char *bits = bits_of(s->e, value);
    if (kind == ATOMIC_CAS)
        sweep_line(s, s->depth,
                   "__atomic_compare_exchange_n(cell, &seen, %s, 0, __ATOMIC_RELAXED, "
                   "__ATOMIC_RELAXED);",
                   bits);
    else if (kind == ATOMIC_SWAP)
        sweep_line(s, s->depth, "seen = __atomic_exchange_n(cell, %s, __ATOMIC_RELAXED);", bits);
    else if (kind == ATOMIC_ADD && elem_is_integer(value.elem))
        sweep_line(s, s->depth, "seen = __atomic_fetch_add(cell, %s, __ATOMIC_RELAXED);", bits);
    else
        update_in_loop(s,
                       kind == ATOMIC_ADD   ? OP_ADD
                       : kind == ATOMIC_MIN ? OP_MIN
                                            : OP_MAX,
                       seen, value);
}

void c_atomic(struct emitter *e, struct node *atomic) {
    tilec_type elem = atomic->type.elem, bits = elem_unsigned(elem_bytes(elem));
    struct sweep s;
    sweep_begin(&s, e, atomic->type, -1, -1);
    struct view view = view_of_whole(atomic->type);
    struct term value = sweep_value(&s, access_value(e->kernel, atomic, 0), view);
    const char *expected = "0";
    if (atomic->at.atomic == ATOMIC_CAS)
        expected = bits_of(e, sweep_value(&s, access_value(e->kernel, atomic, 1), view));
    struct access a = locate(&s, atomic, view);
    struct element element = each_element(&a, s.depth, false);

    const char *word = c_type(e, bits, false);
    struct term seen = {FORMAT(e, "BITCAST(%s, %s, seen)", a.type, word), .elem = elem};
    struct term old = sweep_name(&s, elem, false, s.depth);
    sweep_line(&s, s.depth, "%s %s = 0;\nif (%s) {", a.type, old.text, element.inside);
    sweep_line(&s, s.depth, "%s *const cell = (%s *)(%s + (%s)), seen = %s;", word, word, a.tensor,
               element.offset, expected);
    update(&s, atomic->at.atomic, seen, value);
    sweep_line(&s, s.depth, "%s = %s;\n}", old.text, seen.text);

    const struct buffer *buffer = value_of(e->l, atomic)->buffer;
    if (buffer) sweep_write(&s, buffer, view, old);
    if (!atomic->type.rank) e->known[atomic->id].term = old;
    sweep_end(&s);
}
