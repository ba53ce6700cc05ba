/* Prepares a kernel for a device whose own compiler shares whole tiles among a group's threads, and
 * addresses their windows in 32 bits. It takes the place of the schedule and the lowering, but for
 * `order`. Here and in the emitter, TILEC_UNSUPPORTED means that the kernel needs those after all.
 *
 * Clamping a window costs time in each load. So a loop gets a copy for when all its windows are
 * inside, in which their loads have [imm] 1. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "plan/formula.h"

enum {
    FEW_THREADS = 128,
    MANY_THREADS = 256,
    MAX_SIDE = 256,
    MAX_SUMS_IN_THREAD = 64, /* with 128, some launches on NVIDIA's driver 580 did not return */
};

struct survey {
    struct builder *b;
    int sums;      /* elements in the results of all products */
    bool *guarded; /* by tensor and axis */
    bool *stored;  /* by tensor */
};

static _Noreturn void refuse(const struct kernel *kernel, tilec_status status,
                             const struct node *node) {
    fail(kernel->job, status, node->place, "this '%s' does not suit whole tiles",
         op_table[node->op].text);
}

/* Rows along this axis neither overlap nor reach past 2^31 bytes. */
static void guard_rows(struct builder *b, const struct tensor *tensor, int axis) {
    struct node *stride = ir_stride(b, tensor, axis);
    struct node *rows = ir_cast(b, TILEC_I64, tensor->extents[axis]);
    struct node *length = ir_cast(b, TILEC_I64, tensor->extents[tensor->facts.unit_axis]);
    struct node *span = ir_binary(b, OP_MUL, ir_binary_imm(b, OP_MIN, stride, INT32_MAX), rows);
    struct node *near = ir_binary_imm(b, OP_LT, span, INT32_MAX / elem_bytes(tensor->elem));
    struct node *holds = ir_binary(b, OP_AND, near, ir_binary(b, OP_LE, length, stride));
    struct kernel *kernel = b->kernel;
    LIST_PUSH(&kernel->job->kept, kernel->plan->guards,
              (struct guard){formula_of(kernel, holds), true});
}

/* Nothing orders two accesses, so a tensor is either constant or stored to in one place. */
static void survey_access(struct survey *survey, const struct node *access) {
    const struct kernel *kernel = survey->b->kernel;
    const struct tensor *tensor = access_tensor(kernel, access);
    bool *stored = &survey->stored[access->at.tensor];
    bool suits =
        access->op == OP_LOAD ? tensor_is_constant(tensor) : !*stored && !tensor->facts.aliased;
    *stored = access->op == OP_STORE;
    suits &= !kernel->plan->views.count; /* guards are checked before a view has its strides */
    int windows = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        suits &= !access_index(access, axis)->type.rank;
        windows += access->at.along[axis] >= 0;
    }
    if (!suits || windows != 2 || access_type(kernel, access).rank != 2 || !tensor->facts.aligned ||
        window_fast_axis(kernel, access) < 0)
        refuse(kernel, TILEC_UNSUPPORTED, access);

    for (int axis = 0; axis < tensor->rank; axis++) {
        bool *guarded = &survey->guarded[access->at.tensor * MAX_AXES + axis];
        ir_stride(survey->b, tensor, axis); /* the emitter finds it in the plan */
        if (access->at.along[axis] < 0 || axis == tensor->facts.unit_axis || *guarded) continue;
        guard_rows(survey->b, tensor, axis);
        *guarded = true;
    }
}

static void survey_node(struct node *node, void *data) {
    struct survey *survey = data;
    const struct kernel *kernel = survey->b->kernel;
    if (node->op == OP_LOAD || node->op == OP_STORE) survey_access(survey, node);
    for (int axis = 0; axis < node->type.rank; axis++)
        if (type_extent(node->type, axis) > MAX_SIDE) refuse(kernel, TILEC_TOO_LARGE, node);
    if (node->op != OP_DOT) return;
    survey->sums += type_count(node->type);
    int threads = kernel->options.threads ? kernel->options.threads : MANY_THREADS;
    if (survey->sums > MAX_SUMS_IN_THREAD * threads) refuse(kernel, TILEC_TOO_LARGE, node);
}

static int choose_threads(const struct kernel *kernel, int sums) {
    int threads = kernel->options.threads;
    if (!threads) threads = sums >= MAX_SUMS_IN_THREAD * FEW_THREADS ? MANY_THREADS : FEW_THREADS;
    if (!sums || (threads != FEW_THREADS && threads != MANY_THREADS) ||
        threads > kernel->target->max_threads)
        fail(kernel->job, TILEC_UNSUPPORTED, kernel->place,
             "whole tiles need a product, and %d or %d threads", FEW_THREADS, MANY_THREADS);
    return threads;
}

/* ---- Loops ---- */

/* Whether the window is inside on this axis in every iteration; NULL if that cannot be told. */
static struct node *always_inside(struct rewriter *r, const struct node *loop,
                                  const struct node *load, int axis) {
    struct builder *b = &r->b;
    const struct block *body = loop->control->blocks[0];
    struct node *index = access_index(load, axis), *limit = access_limit(b->kernel, load, axis);
    int along = (int)load->at.along[axis], size = along < 0 ? 1 : type_extent(load->type, along);
    if (ir_is_inside(limit, body)) return NULL;
    limit = rewritten(r, limit);
    if (!ir_is_inside(index, body)) return span_is_inside(b, rewritten(r, index), size, limit);
    if (index != body->args[0]) return NULL;

    struct node **bounds = rewritten_args(r, loop, 0), *low = bounds[0];
    struct node *last = ir_binary_imm(b, OP_SUB, bounds[1], 1);
    last = ir_binary(b, OP_SUB, last,
                     ir_binary(b, OP_REM, ir_binary(b, OP_SUB, last, low), bounds[2]));
    return ir_binary(b, OP_AND, span_is_inside(b, low, size, limit),
                     span_is_inside(b, last, size, limit));
}

/* NULL for a loop with no loads of its own, with a loop in it, or with a window that moves freely.
 */
static struct node *all_inside(struct rewriter *r, const struct node *loop) {
    struct node *all = NULL;
    EACH_NODE(node, loop->control->blocks[0]) {
        if (ir_is_loop(node)) return NULL;
        if (node->op != OP_LOAD) continue;
        for (int axis = 0; axis < access_tensor(r->b.kernel, node)->rank; axis++) {
            struct node *inside = always_inside(r, loop, node, axis);
            if (!inside) return NULL;
            all = all ? ir_binary(&r->b, OP_AND, all, inside) : inside;
        }
    }
    return all;
}

static bool copy_loop_twice(struct rewriter *r, struct node *loop) {
    struct node *inside = loop->op == OP_FOR ? all_inside(r, loop) : NULL;
    if (!inside) return false;
    int count = loop->control->result_count;
    r->rule = NULL;
    ir_begin_if(&r->b, inside);
    const struct control *fast = rewrite_copy(r, loop)->control;
    EACH_NODE(node, fast->blocks[0]) {
        if (node->op == OP_LOAD) node->at.imm = 1;
    }
    ir_else(&r->b, count, fast->results);
    struct node **results = ir_end(&r->b, count, rewrite_copy(r, loop)->control->results);
    for (int i = 0; i < count; i++) rewrite_as(r, loop->control->results[i], results[i]);
    r->rule = copy_loop_twice;
    return true;
}

void pass_whole(struct kernel *kernel) {
    if (kernel->group_size) refuse(kernel, TILEC_UNSUPPORTED, kernel->body->first);
    struct arena *arena = &kernel->job->scratch;
    int tensors = kernel->tensors.count;
    struct rewriter r = rewrite_begin(kernel, copy_loop_twice, NULL);
    struct survey survey = {&r.b, 0, NEW_ARRAY(arena, bool, tensors *MAX_AXES),
                            NEW_ARRAY(arena, bool, tensors)};
    ir_walk(r.old_body, survey_node, &survey);
    kernel->level = LEVEL_SCHEDULED;
    kernel->plan->threads = kernel->workers = choose_threads(kernel, survey.sums);
    rewrite_block(&r, r.old_body);
    ir_end_body(&r.b);
}
