/* Divides the work: chooses how many threads share a program's tiles, and for each product a
 * matrix unit and how its warpgroups split the result. Every later pass builds on these choices. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

enum {
    USUAL_THREADS = 256,
    FEW_SUMS = 32,          /* for a thread */
    WARPGROUP_SPLIT_N = 64, /* warpgroups part at whole panels */
    OTHER_REGISTERS = 64,   /* of a thread's, for all but the largest tile */
};

struct survey {
    struct kernel *kernel;
    const bool *from_product;
    LIST(struct node *) dots;
    int largest; /* elements in any tile */
    int sums;    /* and in any product */

    /* One product feeds another, as in attention. Then warpgroups take whole rows, so that the
     * first result is the second's operand where it lies, and a row's reduction stays in a
     * subgroup. The same spares two warpgroups from computing one operand. */
    bool by_rows;
    bool streams; /* it has regions */
};

static void survey_node(struct node *node, void *data) {
    struct survey *survey = data;
    survey->largest = max_int(survey->largest, type_count(node->type));
    survey->streams |= node->op == OP_REGION || node->op == OP_BRING;
    if (node->op != OP_DOT) return;
    LIST_PUSH(&survey->kernel->job->scratch, survey->dots, node);
    survey->sums = max_int(survey->sums, type_count(node->type));
    survey->by_rows |= is_turned(node) || survey->from_product[node->args[0]->id];
}

/* Small results are spread thin, to hide latency; large ones thick, to reuse the operands. */
static int threads_for_product(const struct survey *survey, const struct node *dot) {
    const struct target *target = survey->kernel->target;
    const struct matrix_unit *unit =
        best_unit(survey->kernel, dot, dot->args[0]->type.elem, target->max_threads);
    int elements = type_count(dot->type), rows = type_extent(dot->type, 0);
    bool roomy = unit && unit->subgroups == 1 && target->thread_registers > 128;
    int threads = max_int(min_int(elements / 8, USUAL_THREADS / 2), elements / (roomy ? 128 : 64));
    if (unit) {
        int warpgroup = unit->subgroups * target->subgroup,
            for_all_rows = rows / unit->m * warpgroup;
        if (survey->by_rows) threads = for_all_rows;
        threads = max_int(threads, warpgroup);
    }
    /* Decoding is a long chain for each thread, which only more threads can hide. So is the work
     * between two small products. */
    bool chains = dot->at.computed || (survey->by_rows && unit && unit->subgroups > 1);
    int sums = dot->at.computed ? elements : survey->sums;
    return min_int(threads, USUAL_THREADS << (chains && sums <= FEW_SUMS * 2 * USUAL_THREADS));
}

/* The threads that keep each one's share of the tiles within scarce registers. An operand only
 * passes through them, and so its share may be larger than a result's. */
static int threads_to_fit(const struct survey *survey) {
    const struct target *target = survey->kernel->target;
    if (!target_has_scarce_registers(target)) return 0;
    int share = 1 << log2_of((uint64_t)max_int(target->thread_registers - OTHER_REGISTERS, 8));
    if (!survey->dots.count)
        return max_int(min_int(survey->largest / 4, USUAL_THREADS), survey->largest / share);
    int elements = max_int(survey->largest / 2, survey->sums);
    return min_int(elements, FEW_SUMS * USUAL_THREADS) / share;
}

static int choose_threads(const struct survey *survey) {
    const struct kernel *kernel = survey->kernel;
    const struct target *target = kernel->target;
    if (kernel->options.threads > target->max_threads)
        fail(kernel->job, TILEC_INVALID_ARGUMENT, NULL, "%s allows %d threads in a group, not %d",
             target->name, target->max_threads, kernel->options.threads);

    int threads = max_int(min_int(survey->largest / 8, USUAL_THREADS / 2), survey->largest / 32);
    if (survey->dots.count) threads = min_int(survey->largest / 128, USUAL_THREADS);
    for (int i = 0; i < survey->dots.count; i++)
        threads = max_int(threads, threads_for_product(survey, survey->dots.items[i]));
    if (survey->streams && !survey->dots.count) threads = USUAL_THREADS;
    threads = max_int(threads, threads_to_fit(survey));
    if (target_has(target, HAS_SLOW_COMPILER)) threads = max_int(threads, survey->largest / 4);
    if (kernel->options.threads) threads = kernel->options.threads;
    return max_int(target->subgroup, min_int(threads, target->max_threads));
}

/* Halves the longer side of each warpgroup's share until no warpgroups are left, or nothing to give
 * them. */
static void split_product(const struct survey *survey, struct node *dot) {
    const struct kernel *kernel = survey->kernel;
    const struct matrix_unit *unit = dot->at.unit;
    int m = type_extent(dot->type, 0), n = type_extent(dot->type, 1);
    int least_n = unit->subgroups > 1 ? WARPGROUP_SPLIT_N : unit->n;
    bool rows_first = survey->by_rows || unit->subgroups > 1;
    for (int warpgroups = kernel->workers / kernel->target->subgroup / unit->subgroups;
         warpgroups > 1; warpgroups /= 2) {
        if (m > unit->m && (rows_first || m >= n || n <= least_n))
            m /= 2, dot->at.split[0]++;
        else if (n > least_n)
            n /= 2, dot->at.split[1]++;
    }
}

/* A left operand from outside the loop. Holding it saves reads, and above all shared memory. */
static bool should_hold(const struct kernel *kernel, const struct node *dot) {
    const struct node *left = dot->args[0];
    if (dot->at.unit->subgroups > 1 || ir_loop_depth(left) >= ir_loop_depth(dot)) return false;
    if (target_has(kernel->target, HAS_SLOW_COMPILER)) return false;
    if (kernel->hints.operands) return kernel->hints.operands == OPERANDS_HELD;
    int registers = (type_bytes(left->type) >> dot->at.split[0]) / kernel->target->subgroup / 4;
    return !target_is_roomy(kernel->target) && registers <= kernel->registers / 4;
}

/* Where a unit gives each thread a long stretch of a row, its own loads take that word by word. If
 * the operands lie along k, the threads read those stretches as runs, in vectors. */
static int run_of_loads(const struct kernel *kernel, const struct node *dot) {
    const struct matrix_unit *unit = dot->at.unit;
    bool pays = unit->row_alignment && !unit->opaque_operands &&
                depth_in_thread(unit) * elem_bytes(unit->input) > 16 &&
                !target_has(kernel->target, HAS_SLOW_COMPILER);
    return pays && !dot->at.held && lies_along_k(kernel, dot, 0) && lies_along_k(kernel, dot, 1)
               ? depth_in_thread(unit)
               : 0;
}

void pass_divide(struct kernel *kernel) {
    if (kernel->group_size) return; /* its author has */
    const struct target *target = kernel->target;
    struct survey survey = {kernel, find_products_results(kernel), .largest = 1};
    ir_walk(kernel->body, survey_node, &survey);
    kernel->level = LEVEL_SCHEDULED;
    kernel->plan->threads = kernel->workers = choose_threads(&survey);
    kernel->registers =
        min_int(target->thread_registers, target->group_registers / kernel->workers);
    for (int i = 0; i < survey.dots.count; i++) {
        struct node *dot = survey.dots.items[i];
        dot->at.unit = best_unit(kernel, dot, dot->args[0]->type.elem, kernel->workers);
        report_unit(kernel, dot);
        bool has_unit =
            target->unit_count && target_matrix_support(target, dot->args[0]->type.elem);
        if (!dot->at.unit && has_unit && kernel->backed_off && !kernel->lenient)
            fail(kernel->job, TILEC_TOO_LARGE, dot->place, "these choices lose the tensor cores");
        if (!dot->at.unit) continue;
        split_product(&survey, dot);
        dot->at.held = should_hold(kernel, dot);
        if (!dot->at.computed) dot->at.count = (int16_t)run_of_loads(kernel, dot);
        /* More threads would share rows, which costs an emulated unit more than narrow tiles do. */
        if (survey.by_rows && !target->native_units && dot->at.split[0])
            kernel->may_add_threads = false;
    }
}
