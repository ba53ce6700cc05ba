/* Thread kernels: their size, their shared arrays, and the functions that threads run together. */
#include "ir/threads.h"

#include "lang/generator.h"
#include "passes/passes.h"

#include <inttypes.h>

enum { MAX_GROUP_SIZE = 1024, MAX_ARRAY_BYTES = 1 << 24 };
enum { REDUCTION_SIZE = 30 }; /* about how many expressions would spell one out */

void gen_begin_threads(struct generator *g, const struct expr *size) {
    const char *what = "the number of threads";
    struct kernel *kernel = g->kernel;
    const struct target *target = kernel->target;
    int64_t count = value_integer(g, gen_constant(g, gen_expression(g, size), what), what);
    if (count < 1 || count > MAX_GROUP_SIZE)
        gen_fail(g, &size->place, "%s must be from 1 to %d, but is %" PRId64, what, MAX_GROUP_SIZE,
                 count);
    if (target->kind == TARGET_GPU && count > target->max_threads)
        gen_exit(g, error_at(TILEC_TOO_LARGE, &size->place,
                             "the target %s allows %d threads in a group, not %" PRId64,
                             target->name, target->max_threads, count));
    kernel->group_size = (int)count;
    kernel->plan->threads = kernel->workers = round_up((int)count, target->subgroup);
    kernel->level = LEVEL_SCHEDULED;
}

struct meeting_check {
    struct generator *g;
    const uint8_t *divergence;
};

static void check_meeting(struct node *node, void *data) {
    const struct meeting_check *check = data;
    bool whole_group = node->op == OP_BARRIER;
    if (!whole_group && node->op != OP_SHUFFLE && node->op != OP_SHUFFLE_XOR) return;
    for (const struct node *owner = node->block->owner; owner; owner = owner->block->owner)
        if (check->divergence[owner->id] > (whole_group ? SAME_IN_GROUP : SAME_IN_SUBGROUP))
            gen_fail(check->g, node->place,
                     "every thread of the %s must reach this, but the '%s' on line %d may differ "
                     "between them",
                     whole_group ? "group" : "subgroup", op_table[owner->op].text,
                     owner->place->line);
}

void gen_end_threads(struct generator *g) {
    pass_prune(g->kernel);
    ir_walk(g->kernel->body, check_meeting,
            &(struct meeting_check){g, ir_find_divergence(g->kernel)});
}

static void need_threads(struct generator *g, const struct place *place, const char *what) {
    if (!g->kernel->group_size)
        gen_fail(g, place, "'%s' is for thread kernels; put 'threads(N)' after the signature",
                 what);
}

/* ---- Shared arrays ---- */

static tilec_type cell_type(tilec_type elem) { return elem == TILEC_BOOL ? TILEC_U32 : elem; }

static int add_array(struct generator *g, tilec_type elem, int count) {
    elem = cell_type(elem);
    return ir_add_array(g->kernel, (struct array){elem, count * elem_bytes(elem), .alignment = 16});
}

/* The statement's value is TYPE[extents...]. */
void gen_shared(struct generator *g, const struct stmt *stmt) {
    const struct expr *form = stmt->value;
    need_threads(g, &stmt->place, "shared");
    struct tensor *array = NEW(gen_arena(g), struct tensor);
    array->name = slot_name(g->frame->function, stmt->slot);
    array->elem = value_type(g, gen_expression(g, form->parts[0]), "a shared array's type");
    array->access = TILEC_PARAM_INOUT;
    array->rank = form->count - 1;
    if (array->rank > MAX_AXES) gen_fail(g, &form->place, "an array has at most %d axes", MAX_AXES);

    int64_t count = 1, most = MAX_ARRAY_BYTES / elem_bytes(cell_type(array->elem));
    for (int axis = 0; axis < array->rank; axis++) {
        const char *what = "an extent of a shared array";
        const struct expr *expr = form->parts[axis + 1];
        if (expr->kind == EXPR_WINDOW) gen_fail(g, &expr->place, "%s must be a number", what);
        int64_t extent = value_integer(g, gen_expression(g, expr), what);
        if (extent < 1 || extent > most / count)
            gen_fail(g, &expr->place, "a shared array has from 1 element to the limit of %d MiB",
                     MAX_ARRAY_BYTES >> 20);
        count *= extent;
        array->extents[axis] = ir_i32(&g->b, (int32_t)extent);
    }
    array->argument = add_array(g, array->elem, (int)count);
    g->frame->slots[stmt->slot] = (struct value){VALUE_SHARED, .shared = array};
}

static struct node *touch(struct builder *b, enum op op, struct attrs at, struct node *index,
                          int count, struct node *const *values) {
    tilec_type cell = b->kernel->arrays.items[at.array].elem;
    struct node *args[4] = {ir_binary_imm(b, OP_MUL, index, elem_bytes(cell)), ir_bool(b, true)};
    if (op == OP_SHARED_LOAD) return ir_node(b, op, scalar_type(cell), at, 1, args);
    for (int i = 0; i < count; i++) args[2 + i] = ir_cast(b, cell, values[i]);
    return ir_node(b, op, scalar_type(op == OP_SHARED_STORE ? TILEC_NO_TYPE : cell), at, 2 + count,
                   args);
}

struct node *gen_shared_access(struct generator *g, enum op op, const struct tensor *array,
                               enum atomic atomic, struct node *const *indices, int count,
                               struct node *const *values) {
    struct builder *b = &g->b;
    struct node *index = ir_i32(b, 0), *inside = ir_bool(b, true);
    for (int axis = 0; axis < array->rank; axis++) {
        struct node *extent = array->extents[axis];
        struct node *below = ir_binary(b, OP_LT, ir_cast(b, TILEC_U32, indices[axis]),
                                       ir_cast(b, TILEC_U32, extent));
        inside = ir_binary(b, OP_AND, inside, below);
        index = ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, index, extent), indices[axis]);
    }
    struct attrs at = {.array = (int16_t)array->argument, .atomic = atomic};
    ir_begin_if(b, inside);
    if (op == OP_STORE) {
        touch(b, OP_SHARED_STORE, at, index, count, values);
        ir_end(b, NO_ARGS);
        return NULL;
    }
    struct node *x =
        touch(b, op == OP_LOAD ? OP_SHARED_LOAD : OP_SHARED_ATOMIC, at, index, count, values);
    x = ir_cast(b, array->elem, x);
    ir_else(b, ARGS(x));
    return ir_end(b, ARGS(op == OP_LOAD ? values[0] : ir_const(b, array->elem, 0)))[0];
}

/* ---- Built-in functions ---- */

static struct node *lane_number(struct builder *b) {
    return ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD), b->kernel->target->subgroup - 1);
}

enum { LANE = -1, SUBGROUP_SIZE = -2 }; /* or the operation that gives the number */

static struct value number(struct generator *g, const struct invocation *call) {
    need_threads(g, call->place, call->name);
    if (call->variant == SUBGROUP_SIZE)
        return value_of_node(ir_i32(&g->b, g->kernel->target->subgroup), STAGE_COMPILE);
    return value_of_node(call->variant == LANE ? lane_number(&g->b)
                                               : thread_number(&g->b, call->variant),
                         STAGE_RUN);
}

static struct value barrier(struct generator *g, const struct invocation *call) {
    need_threads(g, call->place, call->name);
    gen_effect(g, call->place, "a barrier");
    ir_effect(&g->b, OP_BARRIER, NO_ATTRS, NO_ARGS);
    return no_value();
}

static struct node *own_value(struct generator *g, const struct invocation *call) {
    need_threads(g, call->place, call->name);
    return value_node(g, call->args[0],
                      arena_printf(gen_arena(g), "the value of '%s'", call->name));
}

static struct value shuffle(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = own_value(g, call), *lane = gen_index(g, call->args[1], "a lane");
    b->place = call->place;
    if (call->variant == OP_SHUFFLE_XOR) lane = ir_binary(b, OP_XOR, lane, lane_number(b));
    lane = ir_binary_imm(b, OP_AND, lane, g->kernel->target->subgroup - 1);
    x = ir_select(b, ir_is_member(b), x, ir_const(b, x->type.elem, 0));
    return value_of_node(ir_shuffle(b, x, lane, 0), STAGE_RUN);
}

/* The threads that only fill the last subgroup add nothing, and for an extreme copy its first. */
static struct node *reduce_subgroup(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = own_value(g, call), *zero = ir_i32(b, 0);
    gen_grow(g, call->place, REDUCTION_SIZE);
    if (x->type.elem == TILEC_BOOL) value_refuse(g, call->args[0], "what is reduced", "a number");
    x = ir_cast(b, elem_widened(x->type.elem), x);
    x = ir_select(b, ir_is_member(b), x,
                  call->variant == OP_ADD ? ir_const(b, x->type.elem, 0)
                                          : ir_shuffle(b, x, zero, 0));
    for (int flip = 1; flip < g->kernel->target->subgroup; flip *= 2)
        x = ir_binary(b, call->variant, x, ir_shuffle(b, x, NULL, flip));
    return ir_shuffle(b, x, zero, 0); /* which shows that the lanes agree */
}

static struct value reduced(struct generator *g, const struct invocation *call, struct node *x) {
    tilec_type given = own_value(g, call)->type.elem;
    return value_of_node(call->variant == OP_ADD ? x : ir_cast(&g->b, given, x), STAGE_RUN);
}

static struct value over_subgroup(struct generator *g, const struct invocation *call) {
    return reduced(g, call, reduce_subgroup(g, call));
}

/* The first thread combines the subgroups' results, and leaves the whole after them. */
static struct value over_group(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = reduce_subgroup(g, call), *zero = ir_i32(b, 0);
    int subgroups = g->kernel->workers / g->kernel->target->subgroup;
    struct attrs at = {.array = (int16_t)add_array(g, x->type.elem, subgroups + 1)};
    struct node *end = ir_i32(b, subgroups);
    ir_begin_if(b, ir_binary(b, OP_EQ, lane_number(b), zero));
    touch(b, OP_SHARED_STORE, at, thread_number(b, OP_SUBGROUP), ARGS(x));
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_BARRIER, NO_ATTRS, NO_ARGS);

    ir_begin_if(b, ir_binary(b, OP_EQ, thread_number(b, OP_THREAD), zero));
    const struct node *loop = ir_begin_for(b, ir_i32(b, 1), end, ir_i32(b, 1), ARGS(x));
    struct node *part = touch(b, OP_SHARED_LOAD, at, b->block->args[0], NO_ARGS);
    x = ir_binary(b, call->variant, loop_carried(loop, 0), part);
    x = ir_end(b, ARGS(x))[0];
    touch(b, OP_SHARED_STORE, at, end, ARGS(x));
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_BARRIER, NO_ATTRS, NO_ARGS);
    return reduced(g, call, touch(b, OP_SHARED_LOAD, at, end, NO_ARGS));
}

const struct builtin thread_builtins[] = {
    {"thread_id", "", 0, 0, number, .variant = OP_THREAD},
    {"subgroup_id", "", 0, 0, number, .variant = OP_SUBGROUP},
    {"lane_id", "", 0, 0, number, .variant = LANE},
    {"subgroup_size", "", 0, 0, number, .variant = SUBGROUP_SIZE},
    {"barrier", "", 0, 0, .generate = barrier},
    {"shuffle", "x, lane", 2, 2, shuffle, .variant = OP_SHUFFLE},
    {"shuffle_xor", "x, mask", 2, 2, shuffle, .variant = OP_SHUFFLE_XOR},
    {"subgroup_sum", "x", 1, 1, over_subgroup, .variant = OP_ADD},
    {"subgroup_min", "x", 1, 1, over_subgroup, .variant = OP_MIN},
    {"subgroup_max", "x", 1, 1, over_subgroup, .variant = OP_MAX},
    {"group_sum", "x", 1, 1, over_group, .variant = OP_ADD},
    {"group_min", "x", 1, 1, over_group, .variant = OP_MIN},
    {"group_max", "x", 1, 1, over_group, .variant = OP_MAX},
    {0},
};
