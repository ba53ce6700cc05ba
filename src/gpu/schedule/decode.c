/* Keeps an operand that a loop computes from its loads, such as decoded weights, in registers.
 *
 * Staging it would cost a store, a barrier and a second read, and its loads could not run ahead.
 * Instead the loads become regions (regions.h), and each thread computes just the elements that the
 * tensor cores want of it. Only a left operand can be in registers, so a product whose right one is
 * computed is transposed. A deep product is cut along k, so that its other operand's stages stay
 * small.
 *
 * A fragment gives a thread two neighbours along k at a time, so the threads would all repeat what
 * a format does once for several weights. But the order of k is free if both operands have the
 * same. On a subgroup's unit, whose operands both pass through registers, each thread takes whole
 * runs.
 *
 * It runs before `divide`, which must see the products as they will be. */
#include "gpu/passes.h"
#include "gpu/schedule/regions.h"
#include "gpu/schedule/schedule.h"
#include "ir/spread.h"
#include "passes/passes.h"

enum { MOST_DEPTH = 256, LEAST_DEPTH = 64, STAGE_BYTES = 32 << 10, RUN = 16, PER_WORD = 4 };

/* A product whose other side is this narrow was tiled so because that is all of it. Then no other
 * program reads the same bytes. */
enum { FEW_SHARERS = 64 };

struct decoding {
    struct kernel *kernel;
    const struct uses *uses;
    const uint8_t *needs_workers;
    LIST(struct node *) dots;

    /* By a node's id. */
    enum origin { UNSEEN, OF_SCALARS, OF_LOADS, OF_OTHERS } * origins;
    int8_t *sides;            /* of a product: 1 + the operand that is computed, or 0 */
    bool *in_operand;         /* it is made of loads, for such operands and nothing else */
    struct region **of_loads; /* likewise */
    uint32_t *works; /* bit i: its block computes it through a tile of about 2^i elements */

    struct regions regions;
};

/* ---- Which operands ---- */

static bool is_elementwise_or_view(const struct node *node) {
    return op_is(node->op, EACH) || is_view(node);
}

static uint32_t size_bit(const struct node *node, unsigned divisor) {
    return (1U << log2_of((uint64_t)type_count(node->type))) / divisor;
}

/* What a tile is made of within its own block. Tiles from outside it are as good as scalars. */
static void find_origin(struct node *node, void *data) {
    struct decoding *d = data;
    enum origin origin = node->op == OP_LOAD                                   ? OF_LOADS
                         : node->op == OP_IOTA || is_elementwise_or_view(node) ? OF_SCALARS
                                                                               : OF_OTHERS;
    for (int i = 0; is_elementwise_or_view(node) && i < node->arg_count; i++) {
        const struct node *arg = node->args[i];
        if (!arg->type.rank || arg->block != node->block) continue;
        enum origin its = d->origins[arg->id] ? d->origins[arg->id] : OF_OTHERS;
        if (its > origin) origin = its;
        d->works[node->id] |= d->works[arg->id];
    }
    if (node->op == OP_LOOKUP) /* an entry costs as much as the work on a word */
        d->works[node->id] |= size_bit(node, PER_WORD);
    else if (op_is(node->op, EACH) && node->op != OP_CAST)
        d->works[node->id] |= size_bit(node, 1);
    d->origins[node->id] = node->type.rank ? origin : OF_SCALARS;
    if (node->op == OP_DOT && ir_loop_depth(node))
        LIST_PUSH(&d->kernel->job->scratch, d->dots, node);
}

static bool is_computed(const struct decoding *d, const struct node *dot, int side) {
    struct node *operand = dot->args[side];
    return operand->block == dot->block && d->origins[operand->id] == OF_LOADS &&
           untransposed(operand)->op != OP_LOAD;
}

/* Of the product as it will be, with this side on the left. */
static bool has_unit(const struct kernel *kernel, const struct node *dot, int side,
                     bool of_warpgroups) {
    const struct target *target = kernel->target;
    for (const struct matrix_unit *unit = target->units; unit < target->units + target->unit_count;
         unit++) {
        int least_n = of_warpgroups ? least_warpgroup_columns(kernel, dot, 1 - side) : unit->n;
        if ((unit->subgroups > 1) == of_warpgroups && !unit->along_k &&
            unit->input == dot->args[0]->type.elem && type_extent(dot->type, side) >= unit->m &&
            type_extent(dot->type, 1 - side) >= least_n &&
            type_extent(dot->args[0]->type, 1) >= unit->k)
            return true;
    }
    return false;
}

static bool suits_tensor_cores(const struct kernel *kernel, const struct node *dot, int side) {
    bool by_tma = target_has(kernel->target, HAS_TMA);
    return target_takes_computed(kernel->target, dot->args[0]->type.elem) &&
           (!by_tma || leaves_room_for_producer(kernel)) && has_unit(kernel, dot, side, by_tma);
}

/* Warpgroups are faster, unless some work serves four elements at once, and there are too few
 * products to hide its repetition. */
static bool goes_by_runs(const struct decoding *d, const struct node *dot, int side) {
    const struct node *operand = dot->args[side];
    bool by_words = d->works[operand->id] & size_bit(operand, PER_WORD);
    return type_extent(dot->args[0]->type, 1) >= LEAST_DEPTH &&
           has_unit(d->kernel, dot, side, false) &&
           (!target_has(d->kernel->target, HAS_TMA) ||
            (by_words && type_extent(dot->type, 1 - side) <= FEW_SHARERS));
}

/* The other operand may be a cast, which then goes from its region through the registers to a
 * stage. */
static void choose_side(struct decoding *d, const struct node *dot) {
    for (int side = 0; side < 2 && !d->sides[dot->id]; side++) {
        struct node *other = untransposed(dot->args[1 - side]);
        bool is_cast = other->op == OP_CAST && other->args[0]->op == OP_LOAD;
        if (is_computed(d, dot, side) && other != untransposed(dot->args[side]) &&
            (other->op == OP_LOAD || is_cast || other->block != dot->block) &&
            suits_tensor_cores(d->kernel, dot, side))
            d->sides[dot->id] = (int8_t)(1 + side);
    }
}

static bool serves_operands_alone(const struct decoding *d, const struct node *node) {
    const struct uses *uses = &d->uses[node->id];
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        int side = d->sides[user->id] - 1;
        bool as_operand = side >= 0 && user->args[2] != node &&
                          (user->args[1 - side] != node || is_computed(d, user, 1 - side));
        if (user->block != node->block ||
            !(as_operand || (is_elementwise_or_view(user) && d->in_operand[user->id])))
            return false;
    }
    return uses->users.count;
}

/* Either all of a block's computed operands stay in registers or none does, since they may share
 * loads. The block is then as if it had not been looked at. */
static void plan_block(struct decoding *d, const struct block *block) {
    int first_region = d->regions.count, bytes = 0, sharers = 0;
    bool works = true;
    for (struct node *node = block->last; node; node = node->prev)
        if (d->origins[node->id] == OF_LOADS)
            d->in_operand[node->id] = serves_operands_alone(d, node);
    EACH_NODE(node, block) {
        int side = d->sides[node->id] - 1;
        if (side >= 0)
            works &= d->in_operand[node->args[side]->id] &&
                     (!is_computed(d, node, 1 - side) || d->in_operand[node->args[1 - side]->id]);
        if (side >= 0) sharers = max_int(sharers, type_extent(node->type, 1 - side));
        if (!d->in_operand[node->id]) continue;
        if (node->op == OP_LOAD)
            works &= (d->of_loads[node->id] =
                          place_load(d->kernel, d->needs_workers, &d->regions, node)) != NULL;
        for (int i = 0; node->op != OP_LOAD && i < node->arg_count; i++) {
            const struct node *arg = node->args[i];
            works &=
                arg->block != block || d->origins[arg->id] != OF_LOADS || d->in_operand[arg->id];
        }
    }
    for (int i = first_region; i < d->regions.count; i++) {
        works &= region_bytes(d->kernel, &d->regions.items[i]) > 0;
        bytes += region_bytes(d->kernel, &d->regions.items[i]);
        d->regions.items[i].streamed = sharers <= FEW_SHARERS;
        d->regions.items[i].for_product = true;
    }
    int stages = target_has(d->kernel->target, HAS_TMA) ? 3 : 1;
    if (works && stages * bytes <= d->kernel->target->shared_bytes) return;
    d->regions.count = first_region;
    EACH_NODE(node, block) d->sides[node->id] = 0, d->of_loads[node->id] = NULL;
}

/* ---- The new products ---- */

/* Some values of k, which is on this axis, of an old load or its transpose. */
static struct node *load_part(struct rewriter *r, struct node *operand, int axis, int first,
                              int depth) {
    struct builder *b = &r->b;
    if (operand->op == OP_TRANSPOSE)
        return ir_transpose(b, load_part(r, operand->args[0], 1 - axis, first, depth));
    struct node **args = rewritten_args(r, operand, 0);
    for (int i = 0; i < access_tensor(b->kernel, operand)->rank; i++)
        if (operand->at.along[i] == axis) args[i] = ir_binary_imm(b, OP_ADD, args[i], first);
    struct type type = operand->type;
    type.bits[axis] = (uint8_t)log2_of((uint64_t)depth);
    return ir_node(b, OP_LOAD, type, operand->at, operand->arg_count, args);
}

/* The parts take turns in one pipeline, so only an operand that will have one is cut. */
static int part_depth(const struct decoding *d, const struct node *dot, int loaded_side) {
    struct node *operand = dot->args[loaded_side], *load = untransposed(operand);
    int whole = type_extent(dot->args[0]->type, 1);
    if (load->op != OP_LOAD || load->block != dot->block ||
        obstacle_to_producer(d->kernel, d->needs_workers, load) ||
        d->uses[load->id].users.count > 1 || d->uses[operand->id].users.count > 1)
        return whole;
    int depth = max_int(LEAST_DEPTH, STAGE_BYTES / (type_bytes(load->type) / whole));
    return min_int(whole, min_int(depth, MOST_DEPTH));
}

static bool rebuild(struct rewriter *r, struct node *old) {
    struct decoding *d = r->data;
    struct builder *b = &r->b;
    if (d->of_loads[old->id])
        return rewrite_as(r, old, region_peek(r, &d->regions, d->of_loads[old->id], old));
    if (!d->sides[old->id]) return false;

    int side = d->sides[old->id] - 1, whole = type_extent(old->args[0]->type, 1);
    int depth = part_depth(d, old, 1 - side);
    struct node **args = rewritten_args(r, old, 0);
    struct node *left = side ? ir_transpose(b, args[1]) : args[0];
    struct node *sums = side ? ir_transpose(b, args[2]) : args[2];
    for (int k = 0; k < whole; k += depth) {
        struct node *right =
            depth == whole ? args[1 - side] : load_part(r, old->args[1 - side], side, k, depth);
        struct attrs at = {.computed = true, .continues = k > 0};
        if (goes_by_runs(d, old, side)) at.count = RUN;
        sums = ir_node(
            b, OP_DOT, sums->type, at,
            ARGS(ir_slice(b, left, 1, k, depth), side ? ir_transpose(b, right) : right, sums));
    }
    return rewrite_as(r, old, side ? ir_transpose(b, sums) : sums);
}

void pass_decode(struct kernel *kernel) {
    if (kernel->group_size || kernel->lenient) return;
    struct decoding d = {kernel, .origins = NODE_TABLE(kernel, enum origin),
                         .sides = NODE_TABLE(kernel, int8_t),
                         .works = NODE_TABLE(kernel, uint32_t)};
    ir_walk(kernel->body, find_origin, &d);
    bool some = false;
    for (int i = 0; i < d.dots.count; i++) {
        choose_side(&d, d.dots.items[i]);
        some |= d.sides[d.dots.items[i]->id] != 0;
    }
    if (!some) return;

    d.uses = ir_find_uses(kernel);
    d.needs_workers = find_what_needs_workers(kernel);
    d.in_operand = NODE_TABLE(kernel, bool);
    d.of_loads = NODE_TABLE(kernel, struct region *);
    for (int i = 0; i < d.dots.count; i++) {
        const struct node *dot = d.dots.items[i];
        if (d.sides[dot->id] && !d.in_operand[dot->args[d.sides[dot->id] - 1]->id])
            plan_block(&d, dot->block);
    }
    if (!d.regions.count) return;
    kernel->level = LEVEL_SCHEDULED;
    ir_rewrite(kernel, rebuild, &d);
    pass_prune(kernel);
}
