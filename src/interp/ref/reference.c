/* The reference interpreter: it walks tile IR, one program after another. A value is its elements'
 * bit patterns in row-major order. Where the language leaves an order open, it takes one that
 * rounds little. */
#include "interp/ref/reference.h"

#include "interp/interp.h"
#include "interp/memory.h"

static int64_t integer_of(struct reference *r, const struct node *scalar) {
    return number_to_integer(scalar->type.elem, *value_of(r, scalar));
}

static void assign(struct reference *r, const struct node *to, const struct node *from) {
    memcpy(value_of(r, to), value_of(r, from), sizeof(uint64_t) << type_bits(to->type));
}

/* ---- Shapes ---- */

static void run_rearrange(struct reference *r, const struct node *node) {
    const uint64_t *x = value_of(r, node->args[0]);
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++)
        result[i] = x[source_index(node, i)];
}

static void run_concat(struct reference *r, const struct node *node) {
    struct type part = node->args[0]->type;
    int run = type_extent(part, node->at.axis) << type_shift(part, node->at.axis);
    uint64_t *result = value_of(r, node);
    for (int start = 0; start < type_count(part); start += run)
        for (int side = 0; side < 2; side++, result += run)
            memcpy(result, value_of(r, node->args[side]) + start, (size_t)run * sizeof *result);
}

static void run_take(struct reference *r, const struct node *node) {
    struct type from = node->args[0]->type;
    const uint64_t *x = value_of(r, node->args[0]), *ids = value_of(r, node->args[1]);
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++) {
        int source = 0;
        for (int axis = 0; axis < from.rank; axis++)
            source = source * type_extent(from, axis) +
                     (axis == node->at.axis ? (int)ids[i] : coordinate(node->type, i, axis));
        result[i] = x[source];
    }
}

/* ---- Arithmetic ---- */

static void run_each(struct reference *r, const struct node *node) {
    const struct node *last = node->args[node->arg_count - 1];
    const uint64_t *x = value_of(r, node->args[0]), *z = value_of(r, last);
    const uint64_t *y = node->arg_count > 1 ? value_of(r, node->args[1]) : x;
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++)
        result[i] = ir_evaluate_node(node, (uint64_t[]){x[i], y[i], z[i]});
}

static uint64_t combine(enum op op, tilec_type type, uint64_t x, uint64_t y) {
    return ir_evaluate(op, type, type, (uint64_t[]){x, y, 0});
}

/* Pairwise, so that a sum's error grows with the logarithm of its length. */
static uint64_t reduce_run(const struct node *node, const uint64_t *first, int count, int step) {
    if (count == 1) return *first;
    int half = count / 2;
    return combine(node->at.combine, node->type.elem, reduce_run(node, first, half, step),
                   reduce_run(node, &first[(ptrdiff_t)half * step], half, step));
}

static void run_reduce(struct reference *r, const struct node *node) {
    struct type from = node->args[0]->type;
    int extent = type_extent(from, node->at.axis), step = 1 << type_shift(from, node->at.axis);
    const uint64_t *x = value_of(r, node->args[0]);
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++)
        result[i] = reduce_run(node, &x[i / step * step * extent + i % step], extent, step);
}

static void run_cumsum(struct reference *r, const struct node *node) {
    int step = 1 << type_shift(node->type, node->at.axis);
    const uint64_t *x = value_of(r, node->args[0]);
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++)
        result[i] = coordinate(node->type, i, node->at.axis) == 0
                        ? x[i]
                        : combine(OP_ADD, node->type.elem, result[i - step], x[i]);
}

static void run_integer_dot(struct reference *r, const struct node *node) {
    tilec_type input = node->args[0]->type.elem;
    int rows = type_extent(node->type, 0), columns = type_extent(node->type, 1);
    int depth = type_extent(node->args[0]->type, 1);
    const uint64_t *a = value_of(r, node->args[0]), *b = value_of(r, node->args[1]);
    const uint64_t *c = value_of(r, node->args[2]);
    uint64_t *result = value_of(r, node);
    for (int m = 0; m < rows; m++) {
        for (int n = 0; n < columns; n++) {
            uint64_t sum = c[m * columns + n];
            for (int k = 0; k < depth; k++)
                sum += (uint64_t)number_to_integer(input, a[m * depth + k]) *
                       (uint64_t)number_to_integer(input, b[k * columns + n]);
            result[m * columns + n] = number_from_integer(node->type.elem, (int64_t)sum);
        }
    }
}

/* Sums in f64, and rounds once. */
static void run_float_dot(struct reference *r, const struct node *node) {
    tilec_type input = node->args[0]->type.elem, output = node->type.elem;
    int rows = type_extent(node->type, 0), columns = type_extent(node->type, 1);
    int depth = type_extent(node->args[0]->type, 1);
    const uint64_t *a = value_of(r, node->args[0]), *b = value_of(r, node->args[1]);
    const uint64_t *c = value_of(r, node->args[2]);
    uint64_t *result = value_of(r, node);

    double *sums = workspace_of(r, node, (1 + depth) * columns, sizeof(double));
    double *real_b = sums + columns;
    for (int i = 0; i < depth * columns; i++) real_b[i] = number_to_real(input, b[i]);
    for (int m = 0; m < rows; m++, c += columns) {
        for (int n = 0; n < columns; n++) sums[n] = number_to_real(output, c[n]);
        for (int k = 0; k < depth; k++) {
            double factor = number_to_real(input, a[m * depth + k]);
            for (int n = 0; n < columns; n++) sums[n] += factor * real_b[k * columns + n];
        }
        for (int n = 0; n < columns; n++) *result++ = number_from_real(output, sums[n]);
    }
}

/* ---- Tensors ---- */

/* Where element `index` of an access of this shape lies, or NULL if it is outside. */
static void *element_at(struct reference *r, const struct node *access, struct type shape,
                        int index) {
    const struct tensor *tensor = access_tensor(r->kernel, access);
    const struct argument *argument = &r->call->arguments[tensor->argument];
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const struct node *start = access_index(access, axis);
        int64_t at = (int32_t)value_of(r, start)[start->type.rank ? index : 0];
        if (access->at.along[axis] >= 0) at += coordinate(shape, index, access->at.along[axis]);
        if (at < 0 || at >= (int32_t)*value_of(r, access_limit(r->kernel, access, axis)))
            return NULL;
        offset += at * argument->view.strides[axis];
    }
    return argument_start(argument) + offset * elem_bytes(tensor->elem);
}

static void run_load(struct reference *r, const struct node *node) {
    uint64_t *result = value_of(r, node), outside = *value_of(r, access_value(r->kernel, node, 0));
    for (int i = 0, count = type_count(node->type); i < count; i++) {
        const void *element = element_at(r, node, node->type, i);
        result[i] = element ? number_load(node->type.elem, element) : outside;
    }
}

static void run_store(struct reference *r, const struct node *node) {
    const struct node *value = access_value(r->kernel, node, 0);
    for (int i = 0, count = type_count(value->type); i < count; i++) {
        void *element = element_at(r, node, value->type, i);
        if (element) number_store(value->type.elem, element, value_of(r, value)[i]);
    }
}

static void run_atomic(struct reference *r, const struct node *node) {
    const uint64_t *value = value_of(r, access_value(r->kernel, node, 0));
    const uint64_t *expected = value_of(r, node->args[node->arg_count - 1]);
    uint64_t *result = value_of(r, node);
    for (int i = 0, count = type_count(node->type); i < count; i++) {
        void *element = element_at(r, node, node->type, i);
        result[i] =
            element ? apply_atomic(node->at.atomic, node->type.elem, element, value[i], expected[i])
                    : 0;
    }
}

static void run_shared_access(struct reference *r, const struct node *node) {
    const struct array *array = &r->kernel->arrays.items[node->at.array];
    char *element = r->shared + array->offset + integer_of(r, node->args[0]);
    if (node->op == OP_SHARED_LOAD)
        *value_of(r, node) = number_load(array->elem, element);
    else if (integer_of(r, node->args[1]))
        number_store(array->elem, element, *value_of(r, node->args[2]));
}

/* ---- Control ---- */

static bool run_block(struct reference *r, const struct block *block);

static void yield_results(struct reference *r, const struct block *block) {
    const struct control *control = block->owner->control;
    for (int i = 0; i < control->result_count; i++)
        assign(r, control->results[i], block->last->args[i]);
}

/* Between iterations, carried values rest in the results: one may be another's next value. */
static void enter_loop(struct reference *r, const struct node *loop) {
    for (int i = 0; i < loop->control->result_count; i++)
        assign(r, loop->control->results[i], loop_initial(loop, i));
}

static bool run_iteration(struct reference *r, const struct node *loop) {
    for (int i = 0; i < loop->control->result_count; i++)
        assign(r, loop_carried(loop, i), loop->control->results[i]);
    return run_block(r, loop->control->blocks[0]);
}

static void run_for(struct reference *r, const struct node *loop) {
    const struct node *counter = loop->control->blocks[0]->args[0];
    int64_t high = integer_of(r, loop->args[1]), step = integer_of(r, loop->args[2]);
    enter_loop(r, loop);
    for (int64_t at = integer_of(r, loop->args[0]); at < high;) {
        *value_of(r, counter) = number_from_integer(counter->type.elem, at);
        run_iteration(r, loop);
        if (__builtin_add_overflow(at, step, &at)) break;
    }
}

static void run_while(struct reference *r, const struct node *loop) {
    enter_loop(r, loop);
    while (run_iteration(r, loop)) {
    }
}

static void run_node(struct reference *r, const struct node *node) {
    if (r->next && quick_node(r, node)) return;
    switch (node->op) {
    case OP_FOR: run_for(r, node); break;
    case OP_WHILE: run_while(r, node); break;
    case OP_IF: run_block(r, node->control->blocks[integer_of(r, node->args[0]) ? 0 : 1]); break;
    case OP_YIELD:
        if (node->block->owner) yield_results(r, node->block);
        break;
    case OP_PROGRAM: *value_of(r, node) = (uint32_t)r->program[node->at.axis]; break;
    case OP_IOTA:
        for (int i = 0; i < type_count(node->type); i++) value_of(r, node)[i] = (uint64_t)i;
        break;
    case OP_RESHAPE: assign(r, node, node->args[0]); break;
    case OP_BROADCAST:
    case OP_TRANSPOSE:
    case OP_SLICE: run_rearrange(r, node); break;
    case OP_CONCAT: run_concat(r, node); break;
    case OP_TAKE: run_take(r, node); break;
    case OP_REDUCE: run_reduce(r, node); break;
    case OP_CUMSUM: run_cumsum(r, node); break;
    case OP_DOT: (elem_is_float(node->type.elem) ? run_float_dot : run_integer_dot)(r, node); break;
    case OP_LOAD: run_load(r, node); break;
    case OP_STORE: run_store(r, node); break;
    case OP_ATOMIC: run_atomic(r, node); break;
    case OP_SHARED_LOAD:
    case OP_SHARED_STORE: run_shared_access(r, node); break;
    default:
        if (!op_is(node->op, EACH))
            fail(r->arena->job, TILEC_INTERNAL_ERROR, node->place,
                 "the reference interpreter cannot run `%s`", op_table[node->op].text);
        run_each(r, node);
    }
}

/* Returns false if a `test` left the block early. */
static bool run_block(struct reference *r, const struct block *block) {
    EACH_NODE(node, block) {
        if (node->op != OP_TEST)
            run_node(r, node);
        else if (!integer_of(r, node->args[0]))
            return false;
    }
    return true;
}

static void run_programs(struct reference *r, int axis) {
    if (axis == MAX_GRID_AXES) {
        run_block(r, r->kernel->body);
        return;
    }
    for (int32_t i = 0; i < r->call->grid_count[axis]; i++) {
        r->program[axis] = r->call->grid_start[axis] + i;
        run_programs(r, axis + 1);
    }
}

static void run_queue(struct reference *r) {
    for (int32_t number; (number = r->next(r->queue)) >= 0;) {
        for (int axis = MAX_GRID_AXES - 1; axis >= 0; axis--) {
            r->program[axis] = r->call->grid_start[axis] + number % r->call->grid_count[axis];
            number /= r->call->grid_count[axis];
        }
        run_block(r, r->kernel->body);
    }
}

static void run_call(struct job *job, void *data) {
    struct reference *r = data;
    r->arena = &job->scratch;
    r->values = NEW_ARRAY(r->arena, uint64_t *, r->kernel->node_count);
    r->workspaces = NEW_ARRAY(r->arena, void *, r->kernel->node_count);
    r->shared = NEW_ARRAY(r->arena, char, r->kernel->plan->shared_bytes);
    if (r->next)
        run_queue(r);
    else
        run_programs(r, 0);
}

static tilec_status run(struct reference r) {
    struct job job = {0};
    tilec_status status = job_run(&job, run_call, &r);
    job_free(&job);
    return status;
}

tilec_status reference_run(const struct kernel *kernel, const struct call *call) {
    return run((struct reference){kernel, .call = call});
}

tilec_status quick_run(const struct kernel *kernel, const struct call *call,
                       int32_t (*next)(void *queue), void *queue) {
    return run((struct reference){kernel, call, .next = next, .queue = queue});
}
