/* The structure of a well-formed kernel: its blocks, what each node may see, and which operations
 * exist at each level. verify_rules.c has the rules of the single operations. */
#include "ir/verify.h"

void verify_fail(const struct verifier *v, const char *fault) {
    struct job *job = v->kernel->job;
    struct text text = {.arena = &job->scratch};
    if (v->printable) ir_print_node(v->kernel, v->node, &text);
    if (!text.length) text_puts(&text, v->node ? op_table[v->node->op].text : "the body");
    fail(job, TILEC_INTERNAL_ERROR, v->node ? v->node->place : NULL,
         "malformed IR after %s: %s, in node %d: %.*s", v->pass, fault, v->node ? v->node->id : 0,
         (int)strcspn(text.data, "\n"), text.data);
}

/* ---- Nodes ---- */

static bool is_valid(struct type type) {
    if (type.elem >= ELEM_COUNT || type.rank > (type.elem ? MAX_RANK : 0)) return false;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if ((axis >= type.rank && type.bits[axis]) ||
            2 * type.padding[axis] >= type_extent(type, axis))
            return false;
    return type_bits(type) <= MAX_TILE_BITS;
}

static unsigned features_for(enum op op) {
    if (op == OP_MATRIX_LOAD) return HAS_MATRIX_LOAD;
    if (op == OP_PICK_BYTES) return HAS_BYTE_PICKS;
    if (op == OP_DOT_BYTES) return HAS_BYTE_DOTS;
    if (op == OP_DOT_PAIRS) return HAS_PAIR_DOTS;
    if (op == OP_SHUFFLE_BYTES) return HAS_BYTE_SHUFFLES;
    if (op == OP_AMX_ZERO || op == OP_AMX_LOAD || op == OP_AMX_STORE || op == OP_AMX_DOT)
        return HAS_AMX;
    if (op == OP_MATRIX_STORE) return HAS_MATRIX_STORE;
    if (op == OP_COPY || op == OP_COPY_COMMIT || op == OP_COPY_WAIT) return HAS_ASYNC_COPY;
    bool for_boxes = op == OP_MBARRIER_INIT || op == OP_MBARRIER_ARRIVE || op == OP_MBARRIER_WAIT ||
                     op == OP_TMA_LOAD || op == OP_TMA_STORE || op == OP_TMA_WAIT ||
                     op == OP_TMA_PREFETCH || op == OP_ASYNC_FENCE || op == OP_ROLE ||
                     op == OP_REGION || op == OP_VOTE || op == OP_SUBGROUP_BARRIER;
    return for_boxes ? HAS_TMA : 0;
}

static void check_level(const struct verifier *v) {
    const struct node *node = v->node;
    enum level level = v->kernel->level;
    bool scheduled = op_is(node->op, THREADS | IN_ARRAY);
    check(v, level != LEVEL_TILES || !scheduled, "the operation does not exist in tile IR");
    check(v, target_has(v->kernel->target, features_for(node->op)),
          "the target lacks the operation");
    check(v, level == LEVEL_TILES || !type_has_padding(node->type), "only tile IR has padding");
    bool has_others = op_is(node->op, TILES | THREADS);
    check(v,
          level == LEVEL_VECTORS ? op_is(node->op, VECTORS) || !has_others
                                 : has_others || !op_is(node->op, VECTORS),
          "the operation does not exist at this level");
    if (level < LEVEL_THREADS) return;
    check(v, level == LEVEL_VECTORS || !op_is(node->op, TILES),
          "the operation does not exist in thread IR");
    check(v, node->type.rank <= 1, "a thread has only scalars and vectors");
    check(v, !node->control || !node->control->result_count, "thread IR carries no values");
}

static void check_leaf(const struct verifier *v, const struct node *leaf) {
    const struct plan *plan = v->kernel->plan;
    tilec_type elem = leaf->type.elem;
    check(v, is_valid(leaf->type) && !leaf->type.rank, "a constant or a param is a scalar");
    if (leaf->op == OP_CONST)
        check(v, number_load(elem, &leaf->at.imm) == leaf->at.imm,
              "a constant has bits outside its type");
    else
        check(v,
              leaf->at.imm < (uint64_t)plan->params.count &&
                  plan->params.items[leaf->at.imm].type == elem,
              "the plan has no such param");
}

static bool has_id(const struct verifier *v, const struct node *node) {
    return node && node->id >= 0 && node->id < v->kernel->node_count;
}

/* What must hold before the node can even be printed. */
static void check_references(const struct verifier *v) {
    const struct node *node = v->node;
    check(v, is_valid(node->type), "the type is not valid");
    for (int i = 0; i < node->arg_count; i++) {
        const struct node *arg = node->args[i];
        check(v, has_id(v, arg), "an operand is missing");
        if (arg->op == OP_CONST || arg->op == OP_PARAM) check_leaf(v, arg);
    }
    if (op_is(node->op, IN_ARRAY)) array_of(v, node->at.array);
    check(v, node->at.atomic <= ATOMIC_CAS, "there is no such atomic");
    check(v, !op_is(node->op, IN_TENSOR) || node->at.tensor < v->kernel->tensors.count,
          "there is no such tensor");
    int blocks = node->op == OP_IF ? 2 : op_is(node->op, CONTROL);
    check(v, (node->control ? node->control->block_count : 0) == blocks,
          "the number of blocks is wrong");
}

static void check_node(struct verifier *v, const struct node *node) {
    v->node = node;
    v->printable = false;
    check_references(v);
    v->printable = true;
    check_level(v);
    if (op_table[node->op].operands >= 0) check_count(v, op_table[node->op].operands);

    bool takes_variable = node->op == OP_GET || node->op == OP_SET || node->op == OP_WGMMA;
    for (int i = 0; i < node->arg_count; i++) {
        const struct node *arg = node->args[i];
        check(v, arg->op == OP_CONST || arg->op == OP_PARAM || v->visible[arg->id] == arg,
              "an operand is not defined before it, in a block that it can see");
        check(v, !v->apart || arg->op == OP_CONST || ir_is_inside(arg, v->apart),
              "an operand comes from outside an `apart`");
        check(v, arg->type.elem, "an operand has no value");
        check(v, (arg->op == OP_VARIABLE) == (takes_variable && i == 0),
              "a variable is the first operand of `get`, `set` and `wgmma`, and of nothing else");
    }
    bool gives_value = op_is(node->op, PURE | READS) || node->op == OP_ATOMIC ||
                       node->op == OP_GLOBAL_ATOMIC || node->op == OP_SHARED_ATOMIC ||
                       node->op == OP_STAGE || node->op == OP_VOTE || node->op == OP_NEXT_PROGRAM ||
                       node->op == OP_UPDATE;
    check(v, gives_value == (node->type.elem != TILEC_NO_TYPE),
          gives_value ? "it must have a value" : "it must have no value");
    verify_rule(v);
}

/* ---- Blocks ---- */

static void define(const struct verifier *v, const struct node *node, const struct block *block) {
    check(v, has_id(v, node) && !v->defined[node->id], "a node's id is not its own");
    check(v, node->block == block, "a node names another block than the one it is in");
    v->defined[node->id] = true;
    v->visible[node->id] = node;
}

static void define_numbered(const struct verifier *v, enum op op, struct node *const *nodes,
                            int count, const struct block *block) {
    for (int i = 0; i < count; i++) {
        define(v, nodes[i], block);
        check(v, nodes[i]->op == op && nodes[i]->at.imm == (uint64_t)i,
              "block args and results must be numbered in order");
        check(v, op != OP_RESULT || nodes[i]->args[0] == v->node, "a result names another owner");
    }
}

static void leave_block(const struct verifier *v, const struct block *block) {
    for (int i = 0; i < block->arg_count; i++) v->visible[block->args[i]->id] = NULL;
    EACH_NODE(node, block) {
        v->visible[node->id] = NULL;
        for (int i = 0; node->control && i < node->control->result_count; i++)
            v->visible[node->control->results[i]->id] = NULL;
    }
}

static void check_block(struct verifier *v, const struct block *block, const struct node *owner) {
    v->node = owner;
    if (!block || block->owner != owner || block->open)
        verify_fail(v, "a block is missing, or still open");
    check(v, block->last && block->last->op == OP_YIELD, "a block must end with a yield");
    check(v, !block->arg_count || (owner && (ir_is_loop(owner) || owner->op == OP_APART)),
          "only a loop's block has args, or that of an `apart`");
    if (owner && owner->op == OP_APART) v->apart = block;
    define_numbered(v, OP_BLOCK_ARG, block->args, block->arg_count, block);

    const struct node *previous = NULL;
    EACH_NODE(node, block) {
        v->node = node;
        v->printable = false;
        check(v,
              node->block == block && node->prev == previous && (node->next || node == block->last),
              "the block's list is broken");
        check_node(v, node);
        const struct control *control = node->control;
        for (int i = 0; control && i < control->block_count; i++)
            check_block(v, control->blocks[i], node);
        v->node = previous = node;
        define(v, node, block);
        if (control) define_numbered(v, OP_RESULT, control->results, control->result_count, block);
    }
    leave_block(v, block);
    if (v->apart == block) v->apart = NULL;
}

void ir_verify(const struct kernel *kernel, const char *pass) {
    struct verifier v = {kernel, pass, .visible = NODE_TABLE(kernel, const struct node *),
                         .defined = NODE_TABLE(kernel, bool)};
    check_block(&v, kernel->body, NULL);
}
