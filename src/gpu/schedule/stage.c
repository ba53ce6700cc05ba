/* Puts in shared memory each operand that a product reads from there and that no pipeline brings. A
 * tile is staged once, in its own block, just before the first product or loop that needs it. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "passes/passes.h"

enum { MAX_DEPTH = 4 };

struct staging {
    struct kernel *kernel;
    const bool *from_product;
    struct staged {
        struct node *tile;
        struct staged *next; /* that is due before the same node */
        bool for_warpgroups;
        struct node *copy;
    } * tiles;           /* by the tile's id */
    struct staged **due; /* by the id of the node that they go before */
};

static bool needs_staging(const struct staging *staging, const struct node *dot, int side) {
    return operand_needs_shared(dot, side, staging->from_product) && !is_in_shared(dot->args[side]);
}

static void note_operands(struct node *dot, void *data) {
    struct staging *staging = data;
    for (int side = 0; dot->op == OP_DOT && side < 2; side++) {
        if (!needs_staging(staging, dot, side)) continue;
        struct node *tile = untransposed(dot->args[side]);
        struct staged *staged = &staging->tiles[tile->id];
        staged->for_warpgroups |= is_warpgroup_product(dot);
        if (staged->tile) continue;
        struct staged **list = &staging->due[ir_ancestor_in(dot, tile->block)->id];
        while (*list) list = &(*list)->next;
        staged->tile = tile;
        *list = staged;
    }
}

/* The axis along which the tile came from memory, so that its vectors stay whole; or -1. */
static int loaded_axis(const struct kernel *kernel, const struct node *tile, int depth) {
    if (tile->op == OP_LOAD) return window_fast_axis(kernel, tile);
    int axis = -1;
    for (int i = 0; i < tile->arg_count && axis < 0; i++)
        if (op_is(tile->op, EACH) && depth < MAX_DEPTH)
            axis = loaded_axis(kernel, tile->args[i], depth + 1);
    return axis;
}

static struct node *staged_operand(struct rewriter *r, const struct node *operand) {
    const struct staging *staging = r->data;
    if (operand->op != OP_TRANSPOSE) return staging->tiles[operand->id].copy;
    return ir_transpose(&r->b, staged_operand(r, operand->args[0]));
}

static bool stage_operands(struct rewriter *r, struct node *node) {
    const struct staging *staging = r->data;
    for (struct staged *staged = staging->due[node->id]; staged; staged = staged->next) {
        int axis = loaded_axis(staging->kernel, staged->tile, 0);
        staged->copy = stage_tile(&r->b, rewritten(r, staged->tile), axis < 0 ? 1 : axis,
                                  staged->for_warpgroups);
    }
    if (node->op != OP_DOT) return false;
    struct node **args = rewritten_args(r, node, 0);
    for (int side = 0; side < 2; side++)
        if (needs_staging(staging, node, side)) args[side] = staged_operand(r, node->args[side]);
    return rewrite_as(r, node, ir_node(&r->b, OP_DOT, node->type, node->at, 3, args));
}

void pass_stage(struct kernel *kernel) {
    struct staging staging = {kernel, find_products_results(kernel),
                              NODE_TABLE(kernel, struct staged),
                              NODE_TABLE(kernel, struct staged *)};
    ir_walk(kernel->body, note_operands, &staging);
    ir_rewrite(kernel, stage_operands, &staging);
    pass_prune(kernel);
}
