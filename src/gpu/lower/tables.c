/* Copies a constant table to shared memory, where a group reads it often and there is room left.
 * NVIDIA's constant memory serves the lanes of a subgroup one by one, and global memory needs wide
 * addresses. It runs after `pack`, so a table never costs a kernel its tiles or its stages. */
#include "gpu/passes.h"
#include "ir/rewrite.h"

enum { WORD = 4, READS_IN_LOOP = 16 };

struct tables {
    int *reads;          /* of a thread, by the table's number */
    int *arrays;         /* likewise: 1 + its array, or 0 */
    struct node **pairs; /* by the id of an old even index: its entry and the next */
};

static bool follows_from_thread(const struct node *index) {
    return index->op == OP_THREAD ||
           (index->op == OP_AND && !index->args[1]->block && follows_from_thread(index->args[0]));
}

static bool is_scattered(const struct node *node) {
    return node->op == OP_LOOKUP && !follows_from_thread(node->args[0]);
}

static void count_reads(struct node *node, void *data) {
    const struct tables *tables = data;
    if (is_scattered(node))
        tables->reads[node->at.table->number] += ir_loop_depth(node) ? READS_IN_LOOP : 1;
}

static bool is_even(const struct node *index) {
    return index->op == OP_MUL && ir_equals(index->args[1], 2);
}

static bool read_from_copy(struct rewriter *r, struct node *old) {
    const struct tables *tables = r->data;
    struct builder *b = &r->b;
    if (!is_scattered(old) || !tables->arrays[old->at.table->number]) return false;
    struct attrs at = {.array = (int16_t)(tables->arrays[old->at.table->number] - 1)};
    struct node *index = old->args[0];
    bool second = index->op == OP_ADD && ir_equals(index->args[1], 1) && is_even(index->args[0]);
    if (second) index = index->args[0];
    struct node *offset = ir_binary_imm(b, OP_MUL, rewritten(r, index), WORD), *word;
    if (is_even(index) && old->at.table->count > 1) {
        struct node **pair = &tables->pairs[index->id];
        if (!*pair || !(*pair)->block->open || (*pair)->at.array != at.array)
            *pair = ir_node(b, OP_SHARED_LOAD, vector_type(TILEC_U32, 2), at, ARGS(offset));
        word = ir_extract(b, *pair, second);
    } else {
        at.imm = second ? WORD : 0;
        word = ir_node(b, OP_SHARED_LOAD, scalar_type(TILEC_U32), at, ARGS(offset));
    }
    return rewrite_as(r, old, ir_bitcast(b, old->type.elem, word));
}

static void copy_table(struct builder *b, const struct constants *table, int array) {
    struct attrs entry = {.imm = (uint64_t)table->number, .table = table};
    for (int first = 0; first < table->count; first += b->kernel->plan->threads) {
        struct node *index = ir_binary_imm(b, OP_ADD, thread_number(b, OP_THREAD), first);
        struct node *inside = ir_binary_imm(b, OP_LT, index, table->count);
        index = ir_binary_imm(b, OP_AND, index, table->count - 1);
        ir_effect(b, OP_SHARED_STORE, (struct attrs){.array = (int16_t)array},
                  ARGS(ir_binary_imm(b, OP_MUL, index, WORD), inside,
                       ir_node(b, OP_LOOKUP, scalar_type(TILEC_U32), entry, ARGS(index))));
    }
}

/* Gives 1 + the array, or 0. */
static int find_room(struct kernel *kernel, const struct constants *table) {
    struct array array = {
        TILEC_U32,       WORD * table->count, 16, round_up(kernel->plan->shared_bytes, 16),
        .ordered = true, .lasting = true};
    if (array.offset + array.bytes > kernel->target->shared_bytes) return 0;
    kernel->plan->shared_bytes = array.offset + array.bytes;
    return 1 + ir_add_array(kernel, array);
}

void pass_tables(struct kernel *kernel) {
    const struct target *target = kernel->target;
    struct arena *arena = &kernel->job->scratch;
    int count = kernel->tables.count, threads = kernel->plan->threads, copies = 0;
    if (!count || kernel->group_size || target->needs_hoisting ||
        !target_has(target, HAS_SHARED_ALIASING) || target_has(target, HAS_SLOW_COMPILER))
        return;
    struct tables tables = {NEW_ARRAY(arena, int, count), NEW_ARRAY(arena, int, count),
                            NODE_TABLE(kernel, struct node *)};
    ir_walk(kernel->body, count_reads, &tables);
    for (int i = 0; i < count; i++) {
        if (tables.reads[i] <= 1 + 2 * kernel->tables.items[i]->count / threads) continue;
        copies += (tables.arrays[i] = find_room(kernel, kernel->tables.items[i])) != 0;
    }
    if (!copies) return;

    struct rewriter r = rewrite_begin(kernel, read_from_copy, &tables);
    for (int i = 0; i < count; i++)
        if (tables.arrays[i]) copy_table(&r.b, kernel->tables.items[i], tables.arrays[i] - 1);
    ir_effect(&r.b, OP_BARRIER, (struct attrs){.count = (int16_t)threads}, NO_ARGS);
    rewrite_block(&r, r.old_body);
    ir_end_body(&r.b);
}
