/* Loads, stores and atomics: from x[...] to the operands that ops.def asks for. */
#include "lang/generator.h"

/* The elements of a tensor that a list of subscripts picks. It lies in the arena, since subscripts
 * nest and the stack may be small. */
struct access {
    const struct place *place;
    struct tensor tensor;
    bool shared;                        /* then the tensor stands for a shared array, */
    const struct constant_table *table; /* or for this */
    enum stage stage;                   /* the latest of the subscripts' */
    struct attrs at;
    struct type type; /* of the tile that moves */
    struct node *operands[2 * MAX_AXES + 2];
    struct node *ends[MAX_AXES]; /* as `until` gives them, or NULL */
    struct value starts[MAX_AXES];
    struct value sizes[MAX_AXES]; /* of the windows */
};

/* An index that i32 cannot hold is outside every tensor, and must stay so. */
struct node *gen_index(struct generator *g, struct value value, const char *what) {
    struct builder *b = &g->b;
    bool literal = value.kind == VALUE_LITERAL && !value.literal->real;
    if (!literal && (value.kind != VALUE_NODE || !elem_is_integer(value.node->type.elem)))
        value_refuse(g, value, what, "an integer");
    b->place = value.place;
    struct node *x = literal ? value_as(g, value, literal_widest(value.literal), what) : value.node;
    if (!elem_holds(TILEC_I32, x->type.elem)) x = ir_binary_imm(b, OP_MIN, x, INT32_MAX);
    if (x->type.elem == TILEC_I64) x = ir_binary_imm(b, OP_MAX, x, INT32_MIN);
    return ir_cast(b, TILEC_I32, x);
}

static struct value subscript_value(struct generator *g, struct access *access,
                                    const struct expr *expr) {
    struct value value = gen_expression(g, expr);
    access->stage = later_stage(access->stage, value.stage);
    return value;
}

static struct node *scalar_index(struct generator *g, struct value value, const char *what) {
    return gen_index(g, value_scalar(g, value, what), what);
}

static bool is_window(const struct expr *subscript) {
    return subscript->kind == EXPR_WINDOW || subscript->kind == EXPR_WHOLE;
}

static void apply_end(struct generator *g, struct access *access, int axis,
                      const struct expr *expr) {
    struct node **limit = &access->operands[access->tensor.rank + axis];
    struct node *end = access->ends[axis] =
        scalar_index(g, subscript_value(g, access, expr), "the end of a window");
    if (end != *limit)
        *limit = ir_binary(&g->b, OP_MIN, ir_binary_imm(&g->b, OP_MAX, end, 0), *limit);
}

/* Evaluates the subscripts, and returns the shape that the index tiles have together. */
static struct type evaluate_subscripts(struct generator *g, struct access *access,
                                       struct expr *const *subscripts) {
    struct type gathered = {0};
    int rank = access->tensor.rank;
    for (int axis = 0; axis < rank; axis++) {
        const struct expr *subscript = subscripts[axis];
        struct node **index = &access->operands[axis], **limit = &access->operands[rank + axis];
        *limit = access->tensor.extents[axis];
        if (subscript->kind == EXPR_WINDOW) {
            access->starts[axis] = subscript_value(g, access, subscript->parts[0]);
            *index = scalar_index(g, access->starts[axis], "the start of a window");
            access->sizes[axis] = gen_expression(g, subscript->parts[1]);
            if (subscript->parts[WINDOW_END])
                apply_end(g, access, axis, subscript->parts[WINDOW_END]);
            continue;
        }
        if (subscript->kind == EXPR_WHOLE && access->table) {
            *index = ir_i32(&g->b, 0);
            access->starts[axis] = value_of_node(*index, STAGE_COMPILE);
            access->sizes[axis] = value_of_node(*limit, STAGE_COMPILE);
            access->sizes[axis].place = &subscript->place;
            continue;
        }
        access->starts[axis] = subscript_value(g, access, subscript);
        *index = gen_index(g, access->starts[axis], "an index");
        if (!shape_join(gathered, (*index)->type, &gathered))
            gen_fail(g, &subscript->place, "cannot broadcast indices of shapes %s and %s together",
                     shape_text(g, gathered), shape_text(g, (*index)->type));
    }
    return gathered;
}

/* Gives each index tile the access's whole shape, in which the gathered axes end at `end`. */
static void spread_indices(struct generator *g, struct access *access, int end) {
    for (int axis = 0; axis < access->tensor.rank; axis++) {
        struct node **index = &access->operands[axis];
        if (!(*index)->type.rank) continue;
        struct type placed = type_placed((*index)->type, end, access->type.rank);
        *index = ir_broadcast(&g->b, ir_reshape(&g->b, *index, placed), access->type);
    }
}

/* A window with a step becomes an index for each element. One that would wrap is put outside. */
static void apply_step(struct generator *g, struct access *access, int axis,
                       const struct expr *expr) {
    struct builder *b = &g->b;
    struct node *step = scalar_index(g, subscript_value(g, access, expr), "the step of a window");
    if (ir_equals(step, 1)) return;
    struct node *start = access->operands[axis], *down = ir_binary_imm(b, OP_LT, step, 0);
    struct node *end = ir_select(b, down, ir_i32(b, INT32_MIN), ir_i32(b, INT32_MAX));
    struct node *room =
        ir_binary(b, OP_SUB, ir_select(b, down, start, end), ir_select(b, down, end, start));
    struct node *size =
        ir_binary_imm(b, OP_MAX, ir_cast(b, TILEC_U32, ir_unary(b, OP_ABS, step)), 1);
    struct node *steps = ir_binary(b, OP_DIV, ir_cast(b, TILEC_U32, room), size);
    struct node *still = ir_binary_imm(b, OP_EQ, step, 0);
    steps = ir_select(b, still, ir_integer(b, TILEC_U32, UINT32_MAX), steps);

    int along = (int)access->at.along[axis];
    struct type line = type_resized((struct type){.rank = access->type.rank}, along,
                                    type_length(access->type, along));
    struct node *number = ir_coordinates(&g->b, line, along);
    struct node *index = ir_binary(b, OP_ADD, start, ir_binary(b, OP_MUL, number, step));
    index = ir_select(b, ir_binary(b, OP_LE, ir_cast(b, TILEC_U32, number), steps), index,
                      ir_i32(b, -1));
    access->operands[axis] = ir_broadcast(b, index, access->type);
    access->at.along[axis] = -1;
}

OUT_OF_LINE
static struct access *begin_access(struct generator *g, const struct value *tensor,
                                   const struct expr *index) {
    if (tensor->kind == VALUE_NONE && tensor->text)
        gen_fail(g, tensor->place, "'%s' is left out of this launch; use it under 'if has(%s)'",
                 tensor->text, tensor->text);
    if (!value_array(g, *tensor)) value_refuse(g, *tensor, "what is indexed", "a tensor");
    struct access *access = NEW(gen_arena(g), struct access);
    access->place = &index->place;
    access->tensor = *value_array(g, *tensor);
    access->shared = tensor->kind == VALUE_SHARED;
    if (tensor->kind == VALUE_TABLE) access->table = tensor->table;
    if (tensor->kind == VALUE_TENSOR) access->at.tensor = (uint8_t)tensor->tensor;
    int rank = access->tensor.rank, given = index->count - 1;
    if (given != rank)
        gen_fail(g, access->place, "%s has rank %d, but is given %d %s", value_text(g, *tensor),
                 rank, given, given == 1 ? "index" : "indices");
    return access;
}

OUT_OF_LINE
static void shape_access(struct generator *g, struct access *access, struct expr *const *subscripts,
                         struct type gathered) {
    int rank = access->tensor.rank, gathered_end = 0;
    access->type.elem = access->tensor.elem;
    for (int axis = 0; axis < MAX_AXES; axis++) access->at.along[axis] = -1;
    for (int axis = 0; axis < rank; axis++) {
        if (is_window(subscripts[axis])) {
            access->at.along[axis] = (int8_t)access->type.rank;
            shape_add_extent(g, &access->type, access->sizes[axis]);
        } else if (access->operands[axis]->type.rank && !gathered_end) {
            for (int i = 0; i < gathered.rank; i++)
                shape_add_axis(g, &access->type, type_length(gathered, i),
                               &subscripts[axis]->place);
            gathered_end = access->type.rank;
        }
    }
    if (g->kernel->group_size && access->type.rank)
        gen_fail(g, access->place, "a thread kernel has no windows; give each axis one index");
    g->b.place = access->place;
    spread_indices(g, access, gathered_end);
}

static struct access *access_of(struct generator *g, const struct value *tensor,
                                const struct expr *index) {
    struct access *access = begin_access(g, tensor, index);
    struct expr *const *subscripts = index->parts + 1;
    shape_access(g, access, subscripts, evaluate_subscripts(g, access, subscripts));
    for (int axis = 0; axis < access->tensor.rank; axis++) {
        int along = (int)access->at.along[axis];
        if (subscripts[axis]->kind == EXPR_WINDOW && subscripts[axis]->parts[WINDOW_STEP])
            apply_step(g, access, axis, subscripts[axis]->parts[WINDOW_STEP]);
        else
            warn_of_index(g, &access->tensor, axis, access->starts[axis],
                          along < 0 ? 1 : type_length(access->type, along));
    }
    return access;
}

/* The first argument of `pad` or of an atomic. */
static struct access *window_argument(struct generator *g, const struct invocation *call) {
    const struct expr *index = call->syntax[0];
    if (index->kind != EXPR_INDEX)
        gen_fail(g, &index->place, "the first argument of '%s' must be written as tensor[...]",
                 call->name);
    struct value tensor = gen_expression(g, index->parts[0]);
    return access_of(g, &tensor, index);
}

/* Each element's index on an axis, as a u32, so that one comparison checks both ends. */
static struct node *element_indices(struct generator *g, const struct access *access, int axis) {
    struct node *index = access->operands[axis];
    int along = (int)access->at.along[axis];
    if (along >= 0)
        index = ir_binary(&g->b, OP_ADD, index, ir_coordinates(&g->b, access->type, along));
    return ir_cast(&g->b, TILEC_U32, index);
}

/* An element that an `until` leaves out was never meant to be stored. */
static struct node *dropped_elements(struct generator *g, const struct access *access) {
    struct builder *b = &g->b;
    struct node *outside = ir_const(b, TILEC_BOOL, false), *meant = ir_const(b, TILEC_BOOL, true);
    for (int axis = 0; axis < access->tensor.rank; axis++) {
        struct node *index = element_indices(g, access, axis);
        struct node *extent = ir_cast(b, TILEC_U32, access->tensor.extents[axis]);
        outside = ir_binary(b, OP_OR, outside, ir_binary(b, OP_LE, extent, index));
        if (access->ends[axis])
            meant =
                ir_binary(b, OP_AND, meant,
                          ir_binary(b, OP_LT, ir_cast(b, TILEC_I32, index), access->ends[axis]));
    }
    return ir_broadcast(b, ir_binary(b, OP_AND, outside, meant), access->type);
}

OUT_OF_LINE static struct node *perform(struct generator *g, enum op op, struct access *access,
                                        int count, struct node *const *values) {
    int first = 2 * access->tensor.rank;
    for (int i = 0; i < count; i++) access->operands[first + i] = values[i];
    g->b.place = access->place;
    if (g->reports_drops && op != OP_LOAD)
        gen_report_drops(g, access->place, access->tensor.name, dropped_elements(g, access));
    if (access->shared)
        return gen_shared_access(g, op, &access->tensor, access->at.atomic, access->operands, count,
                                 values);
    return ir_node(&g->b, op, op == OP_STORE ? scalar_type(TILEC_NO_TYPE) : access->type,
                   access->at, first + count, access->operands);
}

/* ---- Loads ---- */

/* A lookup checks its own index, which is all that a plain read on one axis needs. */
static struct value look_up(struct generator *g, const struct access *access,
                            struct node *outside) {
    struct builder *b = &g->b;
    b->place = access->place;
    int rank = access->tensor.rank;
    struct node *place = ir_i32(b, 0), *inside = ir_bool(b, true);
    for (int axis = 0; axis < rank; axis++) {
        struct node *index = element_indices(g, access, axis);
        struct node *limit = ir_cast(b, TILEC_U32, access->operands[rank + axis]);
        inside = ir_binary(b, OP_AND, inside, ir_binary(b, OP_LT, index, limit));
        place = ir_binary(b, OP_MUL, place, access->tensor.extents[axis]);
        place = ir_binary(b, OP_ADD, place, ir_cast(b, TILEC_I32, index));
    }
    if (rank == 1 && access->at.along[0] < 0) place = access->operands[0];
    struct node *entries = gen_lookup(g, access->table, place);
    if (rank > 1 || access->ends[0] || outside)
        entries =
            ir_select(b, inside, entries, outside ? outside : ir_const(b, access->type.elem, 0));

    bool known = access->stage == STAGE_COMPILE && !access->type.rank;
    struct value value = value_of_node(entries, known ? STAGE_COMPILE : STAGE_RUN);
    value.place = access->place;
    return value;
}

OUT_OF_LINE static struct value load(struct generator *g, struct access *access,
                                     struct node *outside) {
    if (access->table) return look_up(g, access, outside);
    if (access->tensor.access == TILEC_PARAM_OUT)
        gen_fail(g, access->place, "'%s' is an 'out' tensor and cannot be read; make it 'inout'",
                 access->tensor.name);
    if (!g->first_effect && !tensor_is_constant(&access->tensor)) g->first_effect = access->place;
    if (!outside) outside = ir_const(&g->b, access->tensor.elem, 0);
    struct value value = value_of_node(perform(g, OP_LOAD, access, ARGS(outside)), STAGE_RUN);
    value.place = access->place;
    return value;
}

struct value gen_load(struct generator *g, struct value tensor, const struct expr *index) {
    return load(g, access_of(g, &tensor, index), NULL);
}

static struct value pad(struct generator *g, const struct invocation *call) {
    const char *what = "the padding";
    struct access *access = window_argument(g, call);
    struct value outside = value_scalar(g, gen_expression(g, call->syntax[1]), what);
    access->stage = later_stage(access->stage, outside.stage);
    return load(g, access, value_as(g, outside, access->tensor.elem, what));
}

/* ---- Stores and atomics ---- */

/* As in NumPy, a value may have more leading axes than the window if their extents are 1. */
static struct node *fit_to_window(struct generator *g, const struct access *access,
                                  struct value value) {
    const char *what = arena_printf(gen_arena(g), "a value for '%s'", access->tensor.name);
    g->b.place = access->place;
    struct node *x = value_as(g, value, access->tensor.elem, what);
    struct type trimmed = shape_trimmed(x->type, access->type.rank);
    if (!shape_stretches(trimmed, access->type))
        gen_fail(g, value.place, "cannot broadcast %s to this part of '%s', which is %s",
                 value_text(g, value), access->tensor.name, type_text(gen_arena(g), access->type));
    return ir_broadcast(&g->b, ir_reshape(&g->b, x, trimmed), access->type);
}

void gen_store(struct generator *g, const struct stmt *assignment) {
    const struct expr *index = assignment->target;
    struct value whole = gen_expression(g, index->parts[0]);
    if (whole.kind == VALUE_NODE || whole.kind == VALUE_TABLE)
        gen_fail(g, whole.place, "a part of %s cannot be assigned; only tensors take stores",
                 value_text(g, whole));
    struct access *access = access_of(g, &whole, index);
    if (access->tensor.access == TILEC_PARAM_IN)
        gen_fail(g, access->place, "'%s' is an 'in' tensor and cannot be written",
                 access->tensor.name);

    struct value value = gen_expression(g, assignment->value);
    if (assignment->update != TOKEN_ASSIGN)
        value = gen_update(g, assignment, load(g, access, NULL), value);
    struct node *stored = fit_to_window(g, access, value);
    gen_effect(g, access->place, "a store");
    if (assignment->update != TOKEN_ASSIGN && access->stage < STAGE_RUN)
        warn_of_race(g, access->place, access->tensor.name);
    if (!access->shared) g->stored |= UINT64_C(1) << gen_parameter_of(g, access->at.tensor);
    perform(g, OP_STORE, access, ARGS(stored));
}

static void check_atomic(struct generator *g, const struct invocation *call,
                         const struct tensor *tensor) {
    const char *type = tilec_type_name(tensor->elem);
    if (tensor->access != TILEC_PARAM_INOUT)
        gen_fail(g, &call->syntax[0]->place, "'%s' needs an 'inout' tensor, but '%s' is '%s'",
                 call->name, tensor->name, tensor->access == TILEC_PARAM_IN ? "in" : "out");
    bool adds = call->variant == ATOMIC_ADD;
    if (elem_bytes(tensor->elem) < 4 &&
        !(adds && (tensor->elem == TILEC_F16 || tensor->elem == TILEC_BF16)))
        gen_fail(g, call->place, "'%s' takes %snumbers of 32 or 64 bits, but '%s' has %s",
                 call->name, adds ? "f16, bf16, or " : "", tensor->name, type);
    if (elem_bytes(tensor->elem) == 8 && !target_has(g->kernel->target, HAS_ATOMIC_64))
        gen_exit(g, error_at(TILEC_UNSUPPORTED, call->place, "the target %s has no atomics on %s",
                             g->kernel->target->name, type));
}

static struct value atomic(struct generator *g, const struct invocation *call) {
    struct access *access = window_argument(g, call);
    if (access->table) gen_fail(g, access->place, "a table is constant, and takes no atomics");
    if (access->shared && elem_bytes(access->tensor.elem) == 8)
        gen_exit(g,
                 error_at(TILEC_UNSUPPORTED, call->place, "shared arrays have no 64-bit atomics"));
    check_atomic(g, call, &access->tensor);
    access->at.atomic = (uint8_t)call->variant;

    /* The source has (old, new) where the IR has (value, expected). */
    struct node *values[2] = {0};
    for (int i = 1; i < call->count; i++)
        values[call->count - 1 - i] = fit_to_window(g, access, gen_expression(g, call->syntax[i]));
    gen_effect(g, call->place, "an atomic");
    return value_of_node(perform(g, OP_ATOMIC, access, call->count - 1, values), STAGE_RUN);
}

static struct value has(struct generator *g, const struct invocation *call) {
    return value_of_bool(g, call->args[0].kind != VALUE_NONE);
}

const struct builtin access_builtins[] = {
    {"has", "tensor", 1, 1, .generate = has},
    {"pad", "tensor[...], value", 2, 2, pad, .takes_syntax = true},
    {"atomic_add", "tensor[...], value", 2, 2, atomic, ATOMIC_ADD, .takes_syntax = true},
    {"atomic_min", "tensor[...], value", 2, 2, atomic, ATOMIC_MIN, .takes_syntax = true},
    {"atomic_max", "tensor[...], value", 2, 2, atomic, ATOMIC_MAX, .takes_syntax = true},
    {"atomic_swap", "tensor[...], value", 2, 2, atomic, ATOMIC_SWAP, .takes_syntax = true},
    {"atomic_cas", "tensor[...], old, new", 3, 3, atomic, ATOMIC_CAS, .takes_syntax = true},
    {0},
};
