/* Flattens thread IR into the simulator's instructions. Registers are used again once their value
 * is dead, which keeps an unrolled kernel's state in the host's cache. */
#include "interp/sim/sim.h"

struct value {
    int at;                       /* its register */
    int status;                   /* as in an instruction */
    const struct node *last_user; /* in its own block, so a use in a loop lasts for the loop */
    const struct node *first_dying, *next_dying; /* lists of the values with one last user */
};

struct decoder {
    struct job *job;
    const struct kernel *kernel;
    struct sim_code *code;
    struct value *values;              /* by node id */
    LIST(int) free[MAX_TILE_BITS + 2]; /* registers, by the logarithm of their rows */
    unsigned *tensor_uses;             /* by tensor: a bit for loads, stores and atomics */
};

/* ---- Registers ---- */

static int rows_for(struct type type) { return type_count(type) * rows_of(type.elem); }

static int new_register(struct decoder *d, int rows) {
    int at = d->code->words;
    d->code->words += rows * d->code->width;
    return at;
}

static int take_register(struct decoder *d, int rows) {
    int size = log2_of((uint64_t)rows);
    return d->free[size].count ? d->free[size].items[--d->free[size].count] : new_register(d, rows);
}

static void free_register(struct decoder *d, int at, int rows) {
    LIST_PUSH(&d->job->scratch, d->free[log2_of((uint64_t)rows)], at);
}

/* These need no instruction: they name all or part of their operand's register. */
static bool is_alias(const struct node *node) {
    return node->op == OP_EXTRACT || node->op == OP_BITCAST;
}

static int register_of(struct decoder *d, const struct node *node) {
    if (is_alias(node))
        return register_of(d, node->args[0]) +
               (int)node->at.imm * rows_of(node->type.elem) * d->code->width;
    struct value *value = &d->values[node->id];
    if (!node->block && !value->at) {
        value->at = new_register(d, rows_of(node->type.elem));
        LIST_PUSH(&d->job->kept, d->code->leaves, (struct leaf){node, value->at});
    }
    return value->at;
}

/* ---- A first look at the kernel ---- */

static void note_use(struct decoder *d, struct node *user, const struct node *node) {
    while (is_alias(node)) node = node->args[0];
    if (!node->block) return;
    d->values[node->id].last_user = ir_ancestor_in(user, node->block);
}

static void survey(struct node *node, void *data) {
    struct decoder *d = data;
    for (int i = 0; i < node->arg_count; i++) note_use(d, node, node->args[i]);
    if (node->type.elem && !is_alias(node)) note_use(d, node, node);

    enum op op = node->op;
    if (op == OP_GLOBAL_LOAD || op == OP_GLOBAL_STORE || op == OP_GLOBAL_ATOMIC)
        d->tensor_uses[node->at.tensor] |= 1U << (op - OP_GLOBAL_LOAD);
    if (op == OP_WGMMA && !d->values[node->args[0]->id].status)
        d->values[node->args[0]->id].status = new_register(d, 1);
}

static void link_to_last_user(struct node *node, void *data) {
    struct decoder *d = data;
    struct value *value = &d->values[node->id];
    if (!value->last_user) return;
    value->next_dying = d->values[value->last_user->id].first_dying;
    d->values[value->last_user->id].first_dying = node;
}

static void survey_memory(struct decoder *d) {
    const struct kernel *kernel = d->kernel;
    struct sim_code *code = d->code;
    code->grain = MBARRIER_BYTES;
    code->first_mbarrier = NEW_ARRAY(&d->job->kept, int, kernel->arrays.count);
    for (int i = 0; i < kernel->arrays.count; i++) {
        const struct array *array = &kernel->arrays.items[i];
        code->first_mbarrier[i] = code->mbarrier_count;
        if (array->mbarriers)
            code->mbarrier_count += array->bytes / MBARRIER_BYTES;
        else if (array->elem)
            code->grain = min_int(code->grain, elem_bytes(array->elem));
    }
    code->watched = NEW_ARRAY(&d->job->kept, bool, kernel->tensors.count);
    for (int i = 0; i < kernel->tensors.count; i++)
        code->watched[i] =
            kernel->tensors.items[i].facts.aliased || count_ones(d->tensor_uses[i]) > 1;
    code->activities = target_has(kernel->target, HAS_TMA)          ? TMA_LOADING
                       : target_has(kernel->target, HAS_ASYNC_COPY) ? COPYING + 1
                                                                    : ACCESSING + 1;
}

/* ---- Instructions ---- */

static handler *handler_for(const struct decoder *d, const struct node *node) {
    switch (node->op) {
    case OP_GROUP:
    case OP_GROUPS:
    case OP_THREAD:
    case OP_SUBGROUP: return sim_identity;
    case OP_ELECT: return sim_elect;
    case OP_VECTOR: return sim_vector;
    case OP_HALVES: return sim_halves;
    case OP_PICK_BYTES: return sim_pick_bytes;
    case OP_DOT_BYTES: return sim_dot_bytes;
    case OP_DOT_F16: return sim_dot_f16;
    case OP_SUBGROUP_BARRIER: return sim_subgroup_barrier;
    case OP_VARIABLE: return sim_variable;
    case OP_GET: return sim_get;
    case OP_SET: return sim_set;
    case OP_SHUFFLE:
    case OP_SHUFFLE_XOR: return sim_shuffle;
    case OP_BARRIER:
    case OP_VOTE:
    case OP_ARRIVE: return sim_barrier;
    case OP_GLOBAL_LOAD: return sim_global_load;
    case OP_GLOBAL_STORE: return sim_global_store;
    case OP_GLOBAL_ATOMIC: return sim_global_atomic;
    case OP_SHARED_LOAD: return sim_shared_load;
    case OP_SHARED_STORE: return sim_shared_store;
    case OP_SHARED_ATOMIC: return sim_shared_atomic;
    case OP_MATRIX_LOAD: return sim_matrix_load;
    case OP_MATRIX_STORE: return sim_matrix_store;
    case OP_FRAGMENT_LOAD: return sim_fragment_load;
    case OP_FRAGMENT_STORE: return sim_fragment_store;
    case OP_MMA: return sim_mma;
    case OP_COPY: return sim_copy;
    case OP_MBARRIER_INIT: return sim_mbarrier_init;
    case OP_MBARRIER_ARRIVE: return sim_mbarrier_arrive;
    case OP_MBARRIER_WAIT: return sim_mbarrier_wait;
    case OP_ASYNC_FENCE: return sim_async_fence;
    case OP_TMA_PREFETCH: return sim_tma_prefetch;
    case OP_TMA_LOAD: return sim_tma_load;
    case OP_TMA_STORE: return sim_tma_store;
    case OP_WGMMA: return sim_wgmma;
    case OP_WGMMA_FENCE: return sim_wgmma_fence;
    case OP_COPY_COMMIT:
    case OP_WGMMA_COMMIT: return sim_commit;
    case OP_COPY_WAIT:
    case OP_TMA_WAIT:
    case OP_WGMMA_WAIT: return sim_wait;
    default:
        if (op_is(node->op, EACH)) return sim_arithmetic(node);
        fail(d->job, TILEC_INTERNAL_ERROR, node->place, "the simulator cannot run `%s`",
             op_table[node->op].text);
    }
}

/* Returns its index. A `for`'s counter follows its operands. */
static int emit(struct decoder *d, handler *run, const struct node *node, int mask, int result) {
    int *operands = NEW_ARRAY(&d->job->kept, int, max_int(node->arg_count + 1, 3));
    for (int i = 0; i < node->arg_count; i++) operands[i] = register_of(d, node->args[i]);
    if (node->op == OP_FOR) operands[3] = register_of(d, node->control->blocks[0]->args[0]);
    int status = d->values[node->arg_count ? node->args[0]->id : node->id].status;
    LIST_PUSH(&d->job->kept, d->code->instructions,
              (struct instruction){run, node, operands, result, mask, .status = status});
    return d->code->instructions.count - 1;
}

static void aim(struct decoder *d, int jump, int target) {
    d->code->instructions.items[jump].target = target;
}

static void aim_here(struct decoder *d, int jump) { aim(d, jump, d->code->instructions.count); }

static int decode_block(struct decoder *d, const struct block *block, int mask);

static void decode_if(struct decoder *d, const struct node *node, int outer, int inner) {
    const struct block *otherwise = node->control->blocks[1];
    int skip = emit(d, sim_if, node, outer, inner);
    decode_block(d, node->control->blocks[0], inner);
    aim_here(d, skip);
    if (otherwise->first == otherwise->last) return;
    skip = emit(d, sim_else, node, outer, inner);
    decode_block(d, otherwise, inner);
    aim_here(d, skip);
}

static void decode_for(struct decoder *d, const struct node *node, int outer, int inner) {
    const struct node *counter = node->control->blocks[0]->args[0];
    int at = d->values[counter->id].at = take_register(d, rows_for(counter->type));
    int enter = emit(d, sim_for, node, outer, inner);
    decode_block(d, node->control->blocks[0], inner);
    aim(d, emit(d, sim_next, node, inner, inner), enter + 1);
    aim_here(d, enter);
    free_register(d, at, rows_for(counter->type));
}

static void decode_while(struct decoder *d, const struct node *node, int outer, int inner) {
    int enter = emit(d, sim_while, node, outer, inner);
    int test = decode_block(d, node->control->blocks[0], inner);
    aim(d, emit(d, sim_jump, node, inner, inner), enter + 1);
    aim_here(d, test);
}

static void decode_role(struct decoder *d, const struct node *node, int mask) {
    int skip = emit(d, sim_role, node, mask, 0);
    decode_block(d, node->control->blocks[0], mask);
    aim_here(d, skip);
}

static void decode_node(struct decoder *d, const struct node *node, int mask) {
    if (node->op == OP_ROLE) {
        decode_role(d, node, mask);
    } else if (op_is(node->op, CONTROL)) {
        int inner = take_register(d, 1);
        if (node->op == OP_IF) decode_if(d, node, mask, inner);
        if (node->op == OP_FOR) decode_for(d, node, mask, inner);
        if (node->op == OP_WHILE) decode_while(d, node, mask, inner);
        free_register(d, inner, 1);
    } else if (node->op != OP_YIELD && !is_alias(node)) {
        if (node->type.elem) d->values[node->id].at = take_register(d, rows_for(node->type));
        emit(d, handler_for(d, node), node, mask, d->values[node->id].at);
    }
}

/* Returns the index of the block's `test`, if it has one. */
static int decode_block(struct decoder *d, const struct block *block, int mask) {
    int test = -1;
    EACH_NODE(node, block) {
        if (node->op == OP_TEST)
            test = emit(d, sim_test, node, mask, mask);
        else
            decode_node(d, node, mask);
        for (const struct node *dead = d->values[node->id].first_dying; dead;
             dead = d->values[dead->id].next_dying)
            free_register(d, d->values[dead->id].at, rows_for(dead->type));
    }
    return test;
}

static void check_limits(struct job *job, const struct kernel *kernel) {
    const struct plan *plan = kernel->plan;
    const struct target *target = kernel->target;
    if (kernel->level != LEVEL_THREADS)
        fail(job, TILEC_INTERNAL_ERROR, kernel->place, "the simulator runs only thread IR");
    if (plan->threads < 1 || plan->threads > target->max_threads ||
        plan->shared_bytes > target->shared_bytes)
        fail(job, TILEC_DEVICE_ERROR, kernel->place,
             "%s cannot run a group of %d threads with %d bytes of shared memory", target->name,
             plan->threads, plan->shared_bytes);
}

const struct sim_code *sim_decode(struct job *job, const struct kernel *kernel) {
    check_limits(job, kernel);
    struct decoder d = {job, kernel, NEW(&job->kept, struct sim_code),
                        NEW_ARRAY(&job->scratch, struct value, kernel->node_count),
                        .tensor_uses = NEW_ARRAY(&job->scratch, unsigned, kernel->tensors.count)};
    const struct target *target = kernel->target;
    d.code->kernel = kernel;
    d.code->width = target->unit_count ? target->subgroup : max_int(target->subgroup, MIN_LANES);
    int all_lanes = new_register(&d, 1);
    ir_walk(kernel->body, survey, &d);
    ir_walk(kernel->body, link_to_last_user, &d);
    survey_memory(&d);
    decode_block(&d, kernel->body, all_lanes);
    emit(&d, sim_finish, kernel->body->last, all_lanes, 0);
    return d.code;
}
