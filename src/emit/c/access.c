/* Loads, stores and atomics. Places and offsets are u64s, which wrap, so one comparison checks both
 * ends of an axis; and an address is only formed for an element that is inside. */
#include "emit/c/c.h"

#include <string.h>

enum {
    TINY_SWEEP = 2, /* in vectors */
    SHORT_ROW_BYTES = 2048,
    PREFETCH_BYTES = 4096,
    MAX_PREFETCH_ROWS = 8,
    STREAMED_ROW_BYTES = 1024, /* a line that is only partly streamed is slow */
    STREAMED_UNIT_BYTES = 16,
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
    s->guarded = true;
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
    const char *inside = FORMAT(e, "(%s < (u64)%s)", place, limit_of(a, axis));
    bool first = strcmp(element->offset, "0") == 0;
    element->offset = first ? offset : FORMAT(e, "%s + %s", element->offset, offset);
    element->inside = first ? inside : FORMAT(e, "%s & %s", element->inside, inside);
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
    const char *past;      /* a test that no lane is inside */
    const char *first;     /* on a unit axis, the offset of the row's first element; or NULL */
};

static bool has_steady_window(const struct access *a) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->indices[axis].level) return false;
    return true;
}

/* One more than the highest value of the index. That is less if the rows stop early, and it rises
 * with the upper bits of their counter. */
static const char *reach_of(const struct sweep *s, struct index index) {
    int rows = s->axes[max_int(0, s->depth - 2)], bits = s->shape.bits[rows], low = 0;
    int *weights = index.weights + type_shift(s->shape, rows), reach = index.constant + 1;
    while (low < bits && !weights[low]) low++;
    bool rises = s->ends[rows] && low < bits;
    for (int bit = low + 1; bit < bits; bit++) rises &= weights[bit] == 2 * weights[bit - 1];

    int step = rises ? weights[low] : 0;
    if (rises) memset(weights, 0, (size_t)bits * sizeof *weights);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) reach += index.weights[bit];
    return rises ? FORMAT(s->e, "((%s - 1) >> %d) * %d + %d", s->ends[rows], low, step, reach)
                 : FORMAT(s->e, "%d", reach);
}

/* Adds to the sweep's test, made before its loops, that all windows are inside. */
static const char *window_is_inside(const struct access *a) {
    const char *inside = a->s->whole ? a->s->whole : "1";
    for (int axis = 0; axis < a->rank; axis++)
        inside = FORMAT(a->s->e, "%s & spans(%s, %s, %s)", inside, a->indices[axis].text,
                        reach_of(a->s, a->along[axis]), limit_of(a, axis));
    return sweep_let(a->s, TILEC_U64, false, 0, inside).text;
}

/* The same for one row, which may go back and forth on the axis. */
static const char *row_is_inside(const struct access *a, int along, const char *limit) {
    const struct sweep *s = a->s;
    struct index index = a->along[along];
    int *weights = index.weights + type_shift(s->shape, s->lane_axis), span = 1;
    for (int bit = 0; bit < s->shape.bits[s->lane_axis]; bit++) {
        span += weights[bit];
        weights[bit] = 0;
    }
    return FORMAT(s->e, "spans(%s, %d, %s)", place_on(a, along, &index).text, span, limit);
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
    /* Guards stay expressions, so that they are worked out only on the path that needs them. */
    const char *limit = limit_of(a, along);
    if (a->rank > 1) limit = FORMAT(e, "-(%s) & %s", element.inside, limit);

    struct index index = a->along[along];
    bool in_step = sweep_drop_counter(s, &index);
    struct term start = place_on(a, along, &index);
    const char *place = in_step ? FORMAT(e, "(%s + i%d)", start.text, s->lane_axis) : start.text;
    struct run run = {
        FORMAT(e, "%s, %s, %s, %s, %s", a->tensor, row, place, stride_of(a, along), limit),
        .past = FORMAT(e, "is_past(%s, %s)", place, limit)};
    e->has_edges[elem_in_memory(access_tensor(e->kernel, a->node)->elem)] = true;
    if (type_count(s->shape) <= TINY_SWEEP * e->lanes) return run;

    bool steady_row = max_int(level, a->indices[along].level) < s->depth;
    bool at_once = s->short_rows && has_steady_window(a);
    if (steady_row && in_step) {
        sweep_narrow_interior(s, start.text, limit);
        run.first = FORMAT(e, "(%s + %s)", row, start.text);
    } else if (steady_row && s->short_rows) {
        sweep_narrow_interior(s, "0", FORMAT(e, "-(u64)%s", row_is_inside(a, along, limit)));
    } else if (at_once) {
        sweep_narrow_interior(s, "0", "0");
    } else {
        return run;
    }
    if (s->short_rows) s->whole = at_once ? window_is_inside(a) : "0";
    run.address = FORMAT(e, "%s + (%s + %s)", a->tensor, row, times_stride(a, along, place));
    return run;
}

/* The axis of the tensor, other than the run's, on which the sweep's rows follow each other. */
static int row_axis(const struct access *a, int along) {
    const struct sweep *s = a->s;
    int rows = s->axes[s->depth - 2], top = type_shift(s->shape, rows) + s->shape.bits[rows] - 1;
    for (int axis = 0; axis < a->rank; axis++)
        if (axis != along && a->along[axis].weights[top]) return axis;
    return -1;
}

/* The processor prefetches along a row, but a short one ends before it has caught on. A row that
 * does not start a line ends in one more. */
static void prefetch_later_row(const struct access *a, int along, const struct run *run) {
    struct sweep *s = a->s;
    struct emitter *e = s->e;
    int size = elem_bytes(a->node->type.elem), bytes = size * type_extent(s->shape, s->lane_axis);
    int axis = s->depth < 2 || bytes > SHORT_ROW_BYTES ? -1 : row_axis(a, along);
    int rows = min_int(PREFETCH_BYTES / bytes, MAX_PREFETCH_ROWS);
    if (axis < 0 || type_extent(s->shape, s->axes[s->depth - 2]) <= rows) return;
    const char *ahead = FORMAT(e, "rows_ahead(%s * %d, %d)", stride_of(a, axis), size, rows);
    struct text *plain = &s->levels[s->depth];
    if (s->short_rows) text_printf(plain, "if (i%d %% %d == 0) ", s->lane_axis, LINE_BYTES / size);
    text_printf(plain, "prefetch((u64)(%s) + %s);\n", run->address, ahead);
    if (run->first && bytes >= LINE_BYTES)
        sweep_line(s, s->depth - 1, "prefetch((u64)%s + %s * %d + %s + %d);", a->tensor, run->first,
                   size, ahead, bytes - 1);
}

static struct term load_run(const struct access *a, int axis, struct term other) {
    struct sweep *s = a->s;
    struct run run = begin_run(a, axis);
    const char *guarded = FORMAT(s->e, "load_edge_%s(%s, %s)", a->type, run.edge_args, other.text);
    if (!run.address) return sweep_let(s, other.elem, true, s->depth, guarded);

    /* Half of a long row may be padding, which is not worth a call. */
    if (!s->short_rows && !s->ends[s->lane_axis])
        guarded = FORMAT(s->e, "%s ? SPLAT(%s, %s) : %s", run.past, a->type, other.text, guarded);

    struct term term = sweep_name(s, other.elem, true, s->depth);
    struct text *plain = &s->levels[s->depth];
    if (is_unit(a, axis)) prefetch_later_row(a, axis, &run);
    text_printf(&s->edge, "const %sv %s = %s;\n", a->type, term.text, guarded);
    text_printf(plain, "const %sv %s = ", a->type, term.text);
    if (is_unit(a, axis))
        text_printf(plain, "AT(%sv, %s);\n", a->type, run.address);
    else
        text_printf(plain, "LOAD_STRIDED(%s, %s, %s);\n", a->type, run.address, stride_of(a, axis));
    return term;
}

/* Whether the tensor's rows may go past the caches, which then need not read them first. */
static bool may_stream(const struct sweep *s, const struct tensor *tensor) {
    int size = elem_bytes(tensor->elem);
    return tensor->access == TILEC_PARAM_OUT && !tensor->facts.aliased &&
           size * s->e->lanes >= STREAMED_UNIT_BYTES &&
           size * type_extent(s->shape, s->lane_axis) >= STREAMED_ROW_BYTES;
}

/* The test, made once for a row, that the tensor is huge and the row aligned. */
static const char *streams(const struct access *a, const struct run *run) {
    struct emitter *e = a->s->e;
    const struct tensor *tensor = access_tensor(e->kernel, a->node);
    const char *bytes = FORMAT(e, "sizeof(%s)", a->type);
    for (int axis = 0; axis < a->rank; axis++)
        bytes = FORMAT(e, "%s * %s", bytes, c_scalar(e, tensor->extents[axis]).text);
    const char *test = FORMAT(e, "should_stream(%s, (u64)%s + %s * sizeof(%s))", bytes, a->tensor,
                              run->first, a->type);
    return sweep_let(a->s, TILEC_U64, false, a->s->depth - 1, test).text;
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
    else if (is_unit(a, axis) && run.first && may_stream(s, access_tensor(s->e->kernel, a->node)))
        text_printf(plain, "STREAM(%sv, %s, %s, %s);\n", a->type, run.address, value.text,
                    streams(a, &run));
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
    for (int axis = 0; axis < tile->type.rank; axis++)
        sweep_clip(&s, axis, cpu_window_bound(e->kernel, store, axis));
    struct view view = view_of_whole(tile->type);
    struct term value = to_memory(&s, sweep_value(&s, tile, view));
    c_prefetch(&s, store, view);
    struct access a = locate(&s, store, view);
    int axis = run_axis(&a);
    if (axis < 0)
        store_elements(&a, value);
    else
        store_run(&a, axis, sweep_vector(&s, value));
    sweep_end(&s);
}

/* ---- Prefetching a load's next window ---- */

/* Of the first lane, inside the tensor or not. */
static const char *address_of(struct sweep *s, const struct node *load, struct view view) {
    struct access a = locate(s, load, view);
    struct element element = {"0", "1"};
    for (int axis = 0; axis < a.rank; axis++)
        add_axis(&a, &element, axis, place_on(&a, axis, &a.along[axis]).text);
    return FORMAT(s->e, "(u64)%s + (%s) * sizeof(%s)", a.tensor, element.offset, a.type);
}

void c_predict(struct emitter *e, const struct node *load) {
    const struct node *loop = load->block->owner;
    const char *first = "1", *last = "1";
    if (loop && loop->op == OP_FOR) {
        const char *counter = c_scalar(e, load->block->args[0]).text;
        const char *end = c_scalar(e, loop->args[1]).text;
        first = FORMAT(e, "%s == %s", counter, c_scalar(e, loop->args[0]).text);
        last = FORMAT(e, "advance(%s, %s, %s) == %s", counter, c_scalar(e, loop->args[2]).text, end,
                      end);
    }
    struct sweep s;
    sweep_begin(&s, e, scalar_type(load->type.elem), -1, -1);
    const char *corner = address_of(&s, load, view_of_whole(s.shape));
    sweep_line(&s, 0, "const u64 ahead%d = predict(&walk%d, %s, %s, %s);", load->id, load->id,
               corner, first, last);
    sweep_end(&s);
}

void c_prefetch(struct sweep *s, const struct node *step, struct view view) {
    const struct value *value = value_of(s->e->l, step);
    for (int i = 0; i < value->prefetched.count; i++) {
        const struct node *load = value->prefetched.items[i];
        if (s->lane_axis != dense_axis(load->type)) continue;
        const char *address = address_of(s, load, view);
        sweep_line(s, s->depth, "prefetch(%s + ahead%d);", address, load->id);
    }
}

const char *c_next_window(struct emitter *e, const struct node *load) {
    int along = cpu_unit_axis(e->kernel, load), size = elem_bytes(load->type.elem);
    const char *pitch = "0";
    for (int axis = 0; axis < access_tensor(e->kernel, load)->rank; axis++)
        if (load->at.along[axis] == 1 - along)
            pitch = c_scalar(e, e->strides[load->at.tensor][axis]).text;
    return FORMAT(e, "rows_to_fetch(walk%d.corner + ahead%d, ahead%d ? %d : 0, %d, %s * %d)",
                  load->id, load->id, load->id, type_extent(load->type, 1 - along),
                  type_extent(load->type, along) * size, pitch, size);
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
