/* TMA copies, in which the hardware moves a window between a tensor and shared memory by itself;
 * and the pass that sends products' results out that way, as stores or as atomic sums. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "ir/notes.h"

#include <string.h>

enum { MAX_BOXES = 16 };

const char *obstacle_to_tma(const struct kernel *kernel, const struct node *access) {
    const struct tensor *tensor = access_tensor(kernel, access);
    struct type tile = access_type(kernel, access);
    if (!target_has(kernel->target, HAS_TMA)) return "the target has none";
    if (tensor->elem == TILEC_BOOL) return "its elements are bools";
    if (tensor->rank > MAX_BOX_AXES || !tensor->facts.small)
        return "the tensor has too many axes, or is too large";
    for (int axis = 0; axis < tensor->rank; axis++)
        if (access_index(access, axis)->type.rank) return "it is gathered by a tile of indices";
    if (window_vector_bits(kernel, access) != full_vector_bits(tensor->elem))
        return "its rows are not known to be dense and to start at multiples of 16 bytes";
    int fast = window_fast_axis(kernel, access), rows = type_count(tile) / type_extent(tile, fast);
    if (tile.rank > 2 && (fast != tile.rank - 1 || rows > MAX_BOX_SIDE))
        return "it has more than two axes, and no dense last one or over 256 rows";
    return type_extent(tile, fast) * elem_bytes(tile.elem) < 32 || rows < 8
               ? "it has fewer than 8 rows, or fewer than 32 bytes in each"
               : NULL;
}

int find_box(struct kernel *kernel, const struct box *box) {
    struct plan *plan = kernel->plan;
    for (int i = 0; i < plan->boxes.count; i++)
        if (memcmp(&plan->boxes.items[i], box, sizeof *box) == 0) return i;
    LIST_PUSH(&kernel->job->kept, plan->boxes, *box);
    return plan->boxes.count - 1;
}

/* A box is one panel of the tile, or as many of its rows as the hardware takes. */
static int panel_box(struct kernel *kernel, const struct node *access, struct panels panels) {
    const struct tensor *tensor = access_tensor(kernel, access);
    struct box box = {tensor->argument, tensor->rank, .element_bytes = elem_bytes(tensor->elem),
                      .swizzle = panels.swizzle, .adds = access->op == OP_ATOMIC};
    struct type tile = access_type(kernel, access);
    for (int axis = 0, others = tile.rank; axis < tensor->rank; axis++) {
        int along = (int)access->at.along[axis];
        int at = axis == tensor->facts.unit_axis ? 0
                 : along < 0                     ? others++
                                                 : max_int(tile.rank - 1 - along, 1);
        box.axes[at] = axis;
        box.sizes[at] = along < 0 ? 1 : min_int(type_extent(tile, along), MAX_BOX_SIDE);
    }
    box.sizes[0] = panels.row_bytes / elem_bytes(tensor->elem);
    return find_box(kernel, &box);
}

void copy_boxes(struct rewriter *r, const struct node *access, struct attrs at, struct node *offset,
                struct node *mbarrier) {
    struct builder *b = &r->b;
    const struct array *array = &b->kernel->arrays.items[at.array];
    struct panels panels = array_panels(array);
    at.imm = (uint64_t)panel_box(b->kernel, access, panels);
    const struct box *box = &b->kernel->plan->boxes.items[at.imm];

    struct node *args[2 + MAX_BOX_AXES] = {NULL, mbarrier},
                          **coordinates = args + (mbarrier ? 2 : 1);
    int bytes = 0;
    for (int column = 0; column < type_extent(array->tile, array->fast_axis);
         column += box->sizes[0]) {
        for (int row = 0; row < panels.rows; row += MAX_BOX_SIDE) {
            args[0] = ir_binary_imm(b, OP_ADD, offset, bytes);
            for (int i = 0; i < box->rank; i++) {
                struct node *start = rewritten(r, access_index(access, box->axes[i]));
                coordinates[i] = ir_binary_imm(b, OP_ADD, start,
                                               i == 0   ? column
                                               : i == 1 ? row
                                                        : 0);
            }
            ir_effect(b, mbarrier ? OP_TMA_LOAD : OP_TMA_STORE, at,
                      (int)(coordinates - args) + box->rank, args);
            bytes += box_bytes(box);
        }
    }
}

/* ---- Stores ---- */

struct stores {
    const struct kernel *kernel;
    const struct uses *uses;
    const bool *from_product;
    int least_depth, bytes;
    const struct block *waited; /* for all that its last iteration sent */
    int others[MAX_ARGUMENTS];  /* for each tensor: its accesses that are not only sums */
};

static bool only_adds(const struct stores *stores, const struct node *node) {
    return node->op == OP_ATOMIC && node->at.atomic == ATOMIC_ADD && node->type.elem == TILEC_F32 &&
           !stores->uses[node->id].users.count;
}

static void count_access(struct node *node, void *data) {
    struct stores *stores = data;
    if (op_is(node->op, IN_TENSOR) && !only_adds(stores, node) && !node->at.continues)
        stores->others[node->at.tensor]++;
}

/* Barriers do not order a TMA store in global memory, so nothing else may touch its tensor, except
 * that sums commute. It cannot start below 0; a window on a multiple of its size is then all
 * outside, and is skipped. */
static bool can_leave_by_tma(const struct kernel *kernel, const struct stores *stores,
                             const struct node *store) {
    bool adds = only_adds(stores, store);
    if (!adds && store->op != OP_STORE) return false;
    const struct tensor *tensor = access_tensor(kernel, store);
    struct type tile = access_type(kernel, store);
    if (!stores->from_product[access_value(kernel, store, 0)->id] || tile.rank != 2 ||
        obstacle_to_tma(kernel, store))
        return false;
    if (tensor->facts.aliased || !tensor->facts.whole || stores->others[store->at.tensor] > !adds ||
        (!adds && (tensor->access != TILEC_PARAM_OUT || own_loop_depth(kernel, store))))
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int along = (int)store->at.along[axis];
        if (access_limit(kernel, store, axis) != tensor->extents[axis]) return false;
        if (along >= 0 && !store->at.from_zero &&
            ir_known_zeros(kernel, access_index(store, axis)) < tile.bits[along])
            return false;
    }
    int thirds = own_loop_depth(kernel, store) ? 1 : 2; /* a loop has its pipelines too */
    return !kernel->lenient && kernel->plan->boxes.count < MAX_BOXES &&
           type_bytes(tile) <= kernel->target->shared_bytes * thirds / 3;
}

static struct stores find_stores(const struct kernel *kernel) {
    struct stores stores = {kernel, ir_find_uses(kernel), find_products_results(kernel),
                            .bytes = 0};
    ir_walk(kernel->body, count_access, &stores);
    return stores;
}

static void count_bytes(struct node *node, void *data) {
    struct stores *stores = data;
    if (can_leave_by_tma(stores->kernel, stores, node) &&
        ir_loop_depth(node) >= stores->least_depth)
        stores->bytes += type_bytes(access_type(stores->kernel, node));
}

int tma_store_bytes(const struct kernel *kernel, int least_depth) {
    if (!target_has(kernel->target, HAS_TMA)) return 0;
    struct stores stores = find_stores(kernel);
    stores.least_depth = least_depth;
    ir_walk(kernel->body, count_bytes, &stores);
    return stores.bytes;
}

static struct node *is_sender(struct builder *b) {
    return ir_binary_imm(b, OP_EQ, thread_number(b, OP_THREAD), 0);
}

static void wait_until_sent(struct builder *b) {
    ir_begin_divergent_if(b, is_sender(b));
    ir_effect(b, OP_TMA_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
}

/* If the tile is a product of an operand that was staged in the same block, that STAGE; or NULL.
 * The barrier after that also tells the workers that the last tile has left. */
static const struct node *staged_operand_of(const struct node *tile) {
    while (tile->op == OP_MUL || tile->op == OP_CAST) tile = tile->args[0];
    const struct node *operand = tile->op == OP_DOT ? untransposed(tile->args[0]) : tile;
    return operand->op == OP_STAGE && operand->block == tile->block ? operand : NULL;
}

static const struct node *awaiting_stage(const struct kernel *kernel, const struct node *store) {
    const struct node *stage = staged_operand_of(access_value(kernel, store, 0));
    return stage && stage->block == store->block ? stage : NULL;
}

static bool precedes_tma_store(const struct stores *stores, const struct node *stage) {
    for (const struct node *node = stage->next; node; node = node->next)
        if (can_leave_by_tma(stores->kernel, stores, node) &&
            awaiting_stage(stores->kernel, node) == stage)
            return true;
    return false;
}

/* In a loop, a group waits for a tile to leave only when the next needs its place, or at the end.
 */
static bool store_by_tma(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    struct kernel *kernel = b->kernel;
    bool repeats = ir_loop_depth(node);
    if (ir_is_loop(node) && !repeats) {
        struct stores *stores = r->data;
        stores->bytes = 0;
        rewrite_copy(r, node);
        if (stores->bytes) wait_until_sent(b);
        return true;
    }
    if (repeats && node->op == OP_STAGE && precedes_tma_store(r->data, node)) wait_until_sent(b);
    if (!can_leave_by_tma(kernel, r->data, node)) return false;

    ir_note(kernel, node, "leaves by TMA");
    struct node *value = rewritten(r, access_value(kernel, node, 0)), *sends = is_sender(b);
    struct stores *stores = r->data;
    bool has_waited = stores->waited == node->block;
    stores->waited = node->block;
    stores->bytes += type_bytes(value->type);
    if (repeats && !has_waited && !awaiting_stage(kernel, node))
        wait_until_sent(b), workers_barrier(b);
    struct node *staged = stage_tile(b, value, window_fast_axis(kernel, node), true);
    kernel->arrays.items[staged->at.array].lasting = repeats;
    workers_barrier(b);
    for (int axis = 0; axis < access_tensor(kernel, node)->rank; axis++) {
        struct node *start = rewritten(r, access_index(node, axis));
        sends = ir_binary(b, OP_AND, sends, ir_binary(b, OP_LE, ir_i32(b, 0), start));
    }
    ir_begin_divergent_if(b, sends);
    copy_boxes(r, node, staged->at, ir_i32(b, 0), NULL);
    if (!repeats) ir_effect(b, OP_TMA_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    return true;
}

void pass_tma_stores(struct kernel *kernel) {
    if (!target_has(kernel->target, HAS_TMA)) return;
    struct stores stores = find_stores(kernel);
    ir_rewrite(kernel, store_by_tma, &stores);
}
