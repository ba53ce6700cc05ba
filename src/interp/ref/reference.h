/* What the reference interpreter shares with its quicker ways. */
#pragma once

#include "ir/ir.h"
#include "plan/formula.h"

struct reference {
    const struct kernel *kernel;
    const struct call *call;
    struct arena *arena;
    int32_t program[MAX_GRID_AXES];
    char *shared;      /* a thread kernel's arrays */
    uint64_t **values; /* by node id; each is made when first needed, and then used again */
    void **workspaces; /* likewise, for the nodes that need more room than their value */

    /* For quick_run, which takes its programs from a queue; else NULL. */
    int32_t (*next)(void *queue);
    void *queue;
};

static inline uint64_t *value_of(struct reference *r, const struct node *node) {
    uint64_t **value = &r->values[node->id];
    if (*value) return *value;
    *value = NEW_ARRAY(r->arena, uint64_t, type_count(node->type));
    if (node->op == OP_CONST) **value = node->at.imm;
    if (node->op == OP_PARAM)
        **value = param_value(&r->kernel->plan->params.items[node->at.imm], r->call);
    return *value;
}

static inline void *workspace_of(struct reference *r, const struct node *node, int count,
                                 size_t size) {
    void **workspace = &r->workspaces[node->id];
    if (!*workspace) *workspace = arena_alloc(r->arena, (size_t)count, size);
    return *workspace;
}

static inline int coordinate(struct type type, int index, int axis) {
    return index >> type_shift(type, axis) & (type_extent(type, axis) - 1);
}

/* The element of the operand that becomes element `index` of a broadcast, transpose or slice. */
static inline int source_index(const struct node *node, int index) {
    struct type from = node->args[0]->type;
    int source = 0;
    for (int axis = 0; axis < from.rank; axis++) {
        bool swapped = node->op == OP_TRANSPOSE && axis >= from.rank - 2;
        int at = coordinate(node->type, index, swapped ? 2 * from.rank - 3 - axis : axis);
        if (node->op == OP_SLICE && axis == node->at.axis) at += (int)node->at.imm;
        source = source * type_extent(from, axis) + (from.bits[axis] ? at : 0);
    }
    return source;
}

/* ---- quick.c ---- */

/* Runs the node, or returns false if only the plain way will do. */
bool quick_node(struct reference *r, const struct node *node);

/* ---- quick_arithmetic.c ---- */

/* The result may be the same as an operand. Those that the operation lacks are readable. */
struct span {
    uint64_t *result;
    const uint64_t *x, *y, *z;
    int count;
};

void quick_each(enum op op, tilec_type type, tilec_type from, struct span s);
