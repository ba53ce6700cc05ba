/* Keeps a group on its core for one program after another, where a group has the core to itself
 * and a producer to feed it. The producer then loads the next program's first operands while the
 * workers finish the last, and a result leaves by a TMA copy behind their backs.
 *
 * Programs are scheduled statically, round robin, so they should take about equally long. Where a
 * loop grows along the grid's last axis, a group takes them in pairs, one from each end. Where a
 * length comes from memory, the hardware's own scheduler is better, and nothing changes. Where
 * all programs are one loop of the same length, the last wave is evened out by stream-K. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "gpu/schedule/stream_k.h"
#include "ir/spread.h"

enum { LEAST_PIPELINE_BYTES = 128 << 10 }; /* with less in flight, loads would fall behind */

static int is_loaded(const struct kernel *kernel, const struct node *node, const uint8_t *levels,
                     int inherited) {
    (void)kernel, (void)levels;
    return inherited || op_is(node->op, IN_TENSOR);
}

struct survey {
    const uint8_t *loaded;
    bool unpredictable;
    bool long_lived; /* a program goes through a whole matrix, so its author has seen to this */
};

static void survey_node(struct node *node, void *data) {
    struct survey *survey = data;
    for (const struct node *in = node; node->op == OP_DOT && (in = in->block->owner);)
        survey->unpredictable |= ir_is_loop(in) && survey->loaded[in->id];
    if (node->op == OP_PEEK)
        survey->long_lived |= !node->at.computed && !node->at.held && ir_loop_depth(node) > 1;
}

bool should_persist(const struct kernel *kernel) {
    const struct target *target = kernel->target;
    if (!kernel->plan->grid_axes || kernel->lenient || kernel->options.stages == 1 ||
        kernel->workers <= target->units[0].subgroups * target->subgroup)
        return false;
    int stage = tma_stage_bytes(kernel);
    if (!stage || producer_awaits_mail(kernel)) return false;

    int stores = tma_store_bytes(kernel, 0) - tma_store_bytes(kernel, 1); /* would stand in one */
    int64_t stages = 1 + (spare_shared_bytes(kernel) - stores) / stage;
    if (stages < max_int(2, kernel->options.stages) ||
        stages * stage < min_int(LEAST_PIPELINE_BYTES, LEAST_TMA_STAGES * stage))
        return false;
    struct survey survey = {.loaded = ir_spread(kernel, is_loaded)};
    ir_walk(kernel->body, survey_node, &survey);
    return !survey.unpredictable && !survey.long_lived;
}

/* Within the last axis: the first, the last, the second, the last but one... */
static struct node *from_both_ends(struct builder *b, struct node *number) {
    struct node *count = grid_param(b, PARAM_GRID_COUNT, b->kernel->plan->grid_axes - 1);
    struct node *place = ir_binary(b, OP_REM, number, count);
    struct node *half = ir_binary_imm(b, OP_SHR, place, 1);
    struct node *mirrored = ir_binary(b, OP_SUB, ir_binary_imm(b, OP_SUB, count, 1), half);
    struct node *odd = ir_binary_imm(b, OP_NE, ir_binary_imm(b, OP_AND, place, 1), 0);
    return ir_binary(b, OP_ADD, ir_binary(b, OP_SUB, number, place),
                     ir_select(b, odd, mirrored, half));
}

static struct node *count_programs(struct builder *b) {
    struct node *total = ir_const(b, TILEC_U32, 1);
    for (int axis = 0; axis < b->kernel->plan->grid_axes; axis++)
        total = ir_binary(b, OP_MUL, total, grid_param(b, PARAM_GRID_COUNT, axis));
    return total;
}

/* Opens the loop, and returns the number of each turn's program. A round deals each group a hand
 * of one, or of two if programs are uneven and outnumber the groups. */
static struct node *schedule_programs(struct builder *b, struct cutting *cutting) {
    const struct kernel *kernel = b->kernel;
    struct node *total = count_programs(b);
    if (cutting) total = ir_binary(b, OP_SUB, total, cutting->cut);
    struct node *first = ir_cast(b, TILEC_U32, thread_number(b, OP_GROUP));
    struct node *round = ir_cast(b, TILEC_U32, thread_number(b, OP_GROUPS));
    struct node *pairs = ir_cast(
        b, TILEC_U32, kernel->uneven ? ir_binary(b, OP_LT, round, total) : ir_bool(b, false));
    first = ir_binary(b, OP_SHL, first, pairs);
    round = ir_binary(b, OP_SHL, round, pairs);

    struct node *left = ir_binary(b, OP_SUB, total, ir_binary(b, OP_MIN, first, total));
    struct node *turns =
        ir_binary(b, OP_ADD, ir_binary(b, OP_SHL, ir_binary(b, OP_DIV, left, round), pairs),
                  ir_binary(b, OP_MIN, ir_binary(b, OP_REM, left, round),
                            ir_binary_imm(b, OP_ADD, pairs, 1)));
    struct node *all = cutting ? ir_binary(b, OP_ADD, turns, cutting->pieces) : turns;
    ir_begin_for(b, ir_i32(b, 0), ir_cast(b, TILEC_I32, all), ir_i32(b, 1), NO_ARGS);
    struct node *turn = ir_cast(b, TILEC_U32, b->block->args[0]);
    struct node *number = ir_binary(b, OP_MUL, ir_binary(b, OP_SHR, turn, pairs), round);
    number = ir_binary(b, OP_ADD, ir_binary(b, OP_ADD, first, number),
                       ir_binary(b, OP_AND, turn, pairs));
    if (cutting) {
        cutting->is_cut = ir_binary(b, OP_LE, turns, turn);
        cutting->number =
            ir_binary(b, OP_ADD, cutting->number,
                      ir_binary(b, OP_MUL, ir_binary(b, OP_SUB, turn, turns), cutting->stride));
        number =
            ir_select(b, cutting->is_cut, ir_binary(b, OP_ADD, total, cutting->number), number);
    }
    return ir_cast(b, TILEC_I32, kernel->uneven ? from_both_ends(b, number) : number);
}

static bool replace_group(struct rewriter *r, struct node *node) {
    return node->op == OP_GROUP && rewrite_as(r, node, r->data);
}

void pass_persist(struct kernel *kernel) {
    if (!should_persist(kernel)) return;
    struct node *loop = kernel->uneven ? NULL : find_divisible_loop(kernel);
    if (loop) describe_step(kernel, loop);
    struct rewriter r = rewrite_begin(kernel, replace_group, NULL);
    if (loop) {
        struct cutting cutting = begin_cutting(&r, loop);
        r.data = schedule_programs(&r.b, &cutting);
        copy_cut_body(&r, &cutting);
    } else {
        r.data = schedule_programs(&r.b, NULL);
        rewrite_block(&r, r.old_body);
    }
    ir_end(&r.b, NO_ARGS);
    ir_end_body(&r.b);
    kernel->plan->persistent = true;
}
