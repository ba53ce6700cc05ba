/* Decodes a block format with a row of weights in each lane.
 *
 * Along a row, scales and codes lie at odd places and in odd orders, which suits no vector. But all
 * rows are alike. So a region's bytes (passes/regions.h) are first transposed as words, and each
 * load becomes a `pick` from those. All the decoding is then plain arithmetic with constant shifts,
 * and its result is the way round that a product's right operand must be.
 *
 * That is done for a block of code if all that is made of its picks is used with the rows last. */
#include "cpu/passes.h"
#include "cpu/schedule/schedule.h"
#include "ir/rewrite.h"
#include "ir/uses.h"
#include "passes/passes.h"
#include "passes/regions.h"

enum { MOST_BYTES = 1024, MOST_IN_A_ROW = 1024 /* elements, which are unrolled */ };

struct turning {
    struct kernel *kernel;
    const struct uses *uses;
    struct regions regions;
    struct origin {
        bool is_plain; /* it is made of iota and scalars */
        uint32_t rows; /* if it is made of picks too: the bits of its index that tell the row */
        struct region *region; /* of a load */
        unsigned sources;      /* a bit for each region behind it */
        bool leaves;           /* some user is not made of picks */
    } * origins;
};

/* ---- Which tiles ---- */

static bool only_rearranges_or_computes(const struct node *node) {
    return op_is(node->op, EACH) || is_view(node) || node->op == OP_PACK;
}

static bool has_rows_last(const struct node *node, uint32_t rows) {
    return rows == axis_mask(node->type, node->type.rank - 1);
}

/* The bits of the rows in a node, given those in its operand; 0 if they do not all stay. A
 * broadcast of what has them last would only repeat the work. */
static uint32_t rows_after(const struct node *node, uint32_t rows) {
    if (op_is(node->op, EACH)) return rows;
    if (node->op == OP_PACK)
        return has_rows_last(node->args[0], rows) && node->at.axis < node->type.rank - 1 ? rows : 0;
    struct index_map map = map_from_operand(node);
    uint32_t after = map_index(&map, rows);
    if (count_ones(after) != count_ones(rows)) return 0;
    return node->op == OP_BROADCAST && has_rows_last(node, after) ? 0 : after;
}

static void find_plain(struct node *node, void *data) {
    struct turning *t = data;
    bool is_plain = !node->type.rank || node->op == OP_IOTA || only_rearranges_or_computes(node);
    for (int i = 0; node->type.rank && i < node->arg_count; i++)
        is_plain &= !node->args[i]->type.rank || t->origins[node->args[i]->id].is_plain;
    t->origins[node->id].is_plain = is_plain;
}

/* A tile that is the right way round and has several users is made once for them all. */
static void follow_picks(struct turning *t, const struct node *node) {
    struct origin own = {0};
    if (!node->type.rank || !only_rearranges_or_computes(node)) return;
    for (int i = 0; i < node->arg_count; i++) {
        const struct origin *theirs = &t->origins[node->args[i]->id];
        if (!node->args[i]->type.rank || theirs->is_plain) continue;
        uint32_t rows = theirs->rows && node->args[i]->block == node->block
                            ? rows_after(node, theirs->rows)
                            : 0;
        if (has_rows_last(node->args[i], theirs->rows) &&
            t->uses[node->args[i]->id].users.count > 1)
            return;
        if (!rows || (own.rows && own.rows != rows)) return;
        own.rows = rows, own.sources |= theirs->sources;
    }
    if (own.rows) t->origins[node->id] = own;
}

static int bytes_of(const struct region *region) { return region->high - (region->low & -4); }

/* Each element must lie within a word, also in the last piece. */
static void start_picks(struct turning *t, const struct node *load) {
    struct origin *origin = &t->origins[load->id];
    const struct region *region = origin->region;
    struct pattern pattern;
    int bytes = bytes_of(region), size = elem_bytes(load->type.elem);
    if (region->loads < 2 || 4 * region->rows < t->kernel->target->vector_bytes ||
        bytes < ROWS_PIECE || bytes > MOST_BYTES || size > 4 || bytes % size)
        return;
    region_describe(t->kernel, load, &(struct region){0}, &pattern);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        origin->rows |= (uint32_t)(pattern.rows[bit] != 0) << bit;
    origin->sources = 1U << (region - t->regions.items);
}

static bool leaves_well(struct turning *t, const struct node *node) {
    struct origin *origin = &t->origins[node->id];
    const struct uses *uses = &t->uses[node->id];
    for (int i = 0; origin->rows && i < uses->users.count; i++)
        origin->leaves |= !t->origins[uses->users.items[i]->id].rows;
    return !origin->leaves || (has_rows_last(node, origin->rows) &&
                               type_count(node->type) >> count_ones(origin->rows) <= MOST_IN_A_ROW);
}

static void plan_loop(struct node *loop, void *data) {
    struct turning *t = data;
    if (loop->op != OP_FOR) return;
    const struct block *body = loop->control->blocks[0];
    int first = t->regions.count;
    bool works = true, some = false;
    EACH_NODE(node, body)
        if (node->op == OP_LOAD && node->type.rank && elem_bytes(node->type.elem) <= 4)
            t->origins[node->id].region = region_add(t->kernel, &t->regions, node);
    EACH_NODE(node, body) (t->origins[node->id].region ? start_picks : follow_picks)(t, node);
    EACH_NODE(node, body) works &= leaves_well(t, node), some |= t->origins[node->id].leaves;
    if (works && some) return;
    t->regions.count = first;
    EACH_NODE(node, body)
        t->origins[node->id] = (struct origin){.is_plain = t->origins[node->id].is_plain};
}

/* ---- The new tiles ---- */

static struct node *make_rows(struct rewriter *r, const struct region *region) {
    struct builder *b = &r->b;
    const struct tensor *tensor = &b->kernel->tensors.items[region->tensor];
    struct node *corner[MAX_AXES];
    for (int axis = 0; axis < tensor->rank; axis++) {
        struct coordinate own = region->corner[axis];
        corner[axis] = ir_binary_imm(
            b, OP_ADD, own.scalar ? rewritten(r, own.scalar) : ir_i32(b, 0), own.constant);
    }
    int words = round_up(bytes_of(region), ROWS_PIECE) / 4;
    struct type type = {TILEC_U32, 2,
                        .bits = {(uint8_t)log2_of((uint64_t)(2 * words - 1)),
                                 (uint8_t)log2_of((uint64_t)region->rows)}};
    struct attrs at = {.imm = (uint64_t)region->stride,
                       .first = (int16_t)(region->low & -4),
                       .count = (int16_t)bytes_of(region),
                       .tensor = (uint8_t)region->tensor,
                       .axis = (uint8_t)region->row_axis};
    return ir_node(b, OP_ROWS, type, at, tensor->rank, corner);
}

static struct node *make_pick(struct rewriter *r, struct region *region, const struct node *load) {
    struct region own;
    struct pattern pattern;
    region_describe(r->b.kernel, load, &own, &pattern);
    if (!region->made) region->made = make_rows(r, region);
    int32_t *steps = NEW_ARRAY(&r->b.kernel->job->scratch, int32_t, 2 * MAX_TILE_BITS);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        steps[bit] = pattern.bytes[bit], steps[MAX_TILE_BITS + bit] = pattern.rows[bit];
    struct attrs at = {.imm = (uint64_t)(own.low - (region->low & -4)), .steps = steps};
    return ir_node(&r->b, OP_PICK, load->type, at, ARGS(region->made));
}

/* A tile that leaves stands for its OP_DECODED, so those that go on from it look through that. */
static bool turn(struct rewriter *r, struct node *old) {
    struct turning *t = r->data;
    const struct origin *origin = &t->origins[old->id];
    if (!origin->rows) return false;
    struct node **args = rewritten_args(r, old, 0), *parts[1 + MAX_REGIONS];
    for (int i = 0; i < old->arg_count; i++)
        if (args[i]->op == OP_DECODED) args[i] = args[i]->args[0];
    parts[0] = origin->region ? make_pick(r, origin->region, old)
                              : ir_node(&r->b, old->op, old->type, old->at, old->arg_count, args);
    int count = 1;
    for (int i = 0; i < t->regions.count; i++)
        if (origin->sources >> i & 1) parts[count++] = t->regions.items[i].made;
    return rewrite_as(r, old,
                      origin->leaves ? ir_node(&r->b, OP_DECODED, old->type, NO_ATTRS, count, parts)
                                     : parts[0]);
}

void pass_turn(struct kernel *kernel) {
    struct turning t = {kernel, ir_find_uses(kernel), .origins = NODE_TABLE(kernel, struct origin)};
    ir_walk(kernel->body, find_plain, &t);
    ir_walk(kernel->body, plan_loop, &t);
    if (!t.regions.count) return;
    ir_rewrite(kernel, turn, &t);
    pass_prune(kernel);
}
