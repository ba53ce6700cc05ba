/* The IR as text, for people. Nothing reads it back. */
#include "ir/ir.h"

struct printer {
    const struct kernel *kernel;
    struct text *out;
};

static const char *type_of(const struct printer *p, struct type type) {
    return type_text(&p->kernel->job->scratch, type);
}

static const char *tensor_named(const struct kernel *kernel, int argument) {
    for (int i = 0; i < kernel->tensors.count; i++)
        if (kernel->tensors.items[i].argument == argument) return kernel->tensors.items[i].name;
    return "?";
}

void ir_print_param(const struct kernel *kernel, const struct param *param, struct text *out) {
    const char *tensor = tensor_named(kernel, param->argument);
    switch (param->kind) {
    case PARAM_SCALAR: text_printf(out, "argument%d", param->argument); break;
    case PARAM_EXTENT: text_printf(out, "%s.extent%d", tensor, param->axis); break;
    case PARAM_STRIDE: text_printf(out, "%s.stride%d", tensor, param->axis); break;
    case PARAM_GRID_START: text_printf(out, "grid.start%d", param->axis); break;
    case PARAM_GRID_COUNT: text_printf(out, "grid.count%d", param->axis); break;
    case PARAM_MISALIGNMENT: text_printf(out, "%s.misalignment", tensor); break;
    case PARAM_SHARES: text_printf(out, "shares%d", param->axis); break;
    }
}

static void print_value(const struct printer *p, const struct node *node) {
    char number[NUMBER_TEXT_BYTES];
    if (!node)
        text_puts(p->out, "NULL");
    else if (node->op == OP_CONST)
        text_puts(p->out, number_format(number, node->type.elem, node->at.imm));
    else if (node->op == OP_PARAM)
        ir_print_param(p->kernel, &p->kernel->plan->params.items[node->at.imm], p->out);
    else
        text_printf(p->out, "%%%d", node->id);
}

static void print_values(const struct printer *p, struct node *const *nodes, int count,
                         bool typed) {
    for (int i = 0; i < count; i++) {
        if (i) text_puts(p->out, ", ");
        print_value(p, nodes[i]);
        if (typed) text_printf(p->out, ": %s", type_of(p, nodes[i]->type));
    }
}

/* As in the language: x[%3, %7 +: 64 until %9]. Returns how many operands that showed. */
static int print_window(const struct printer *p, const struct node *node) {
    const struct tensor *tensor = access_tensor(p->kernel, node);
    if (node->arg_count <= 2 * tensor->rank) return 0;
    text_printf(p->out, " %s[", tensor->name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (axis) text_puts(p->out, ", ");
        print_value(p, access_index(node, axis));
        int along = (int)node->at.along[axis];
        if (along >= 0)
            text_printf(p->out, " +: %d", type_length(access_type(p->kernel, node), along));
        if (access_limit(p->kernel, node, axis) == tensor->extents[axis]) continue;
        text_puts(p->out, " until ");
        print_value(p, access_limit(p->kernel, node, axis));
    }
    text_puts(p->out, "]");
    return 2 * tensor->rank;
}

static void print_attributes(const struct printer *p, const struct node *node) {
    static const char *const atomics[] = {"add", "min", "max", "swap", "cas"};
    const struct attrs *at = &node->at;
    struct text *out = p->out;
    enum op op = node->op;
    if (op == OP_REDUCE) text_printf(out, " %s", op_table[at->combine].text);
    if (op == OP_ATOMIC || op == OP_GLOBAL_ATOMIC || op == OP_SHARED_ATOMIC)
        text_printf(out, " %s", atomics[at->atomic]);
    if (op_is(op, IN_TENSOR) && op_is(op, THREADS))
        text_printf(out, " %s", access_tensor(p->kernel, node)->name);
    if (op_is(op, IN_ARRAY)) text_printf(out, " shared%d", at->array);
    if (at->axis || op == OP_PROGRAM || op == OP_REDUCE) text_printf(out, " axis=%d", at->axis);
    if (at->imm) text_printf(out, " imm=%lld", (long long)at->imm);
    if (at->count) text_printf(out, " count=%d", at->count);
    if (at->first) text_printf(out, " first=%d", at->first);
    if (at->start) text_puts(out, at->start == START_OVERLAPPED ? " overlapped" : " deferred");
    if (at->held) text_puts(out, " held");
    if (at->computed) text_puts(out, " computed");
    if (at->continues) text_puts(out, " continues");
    if (at->fenced) text_puts(out, " fenced");
    if (at->divergent) text_puts(out, " divergent");
    if (at->transposed) text_puts(out, " transposed");
    if (at->unit)
        text_printf(out, " m%dn%dk%d", at->unit->m, at->product ? at->product->n : at->unit->n,
                    at->unit->k);
}

static void print_block(const struct printer *p, const struct block *block, int depth);

static void print_node(const struct printer *p, struct node *node, int depth) {
    const struct control *control = node->control;
    if (node->op == OP_YIELD && !node->arg_count) return;
    text_printf(p->out, "%*s", 4 * depth, "");
    if (node->type.elem) print_values(p, &node, 1, true);
    if (control) print_values(p, control->results, control->result_count, true);
    if (node->type.elem || (control && control->result_count)) text_puts(p->out, " = ");
    text_puts(p->out, op_table[node->op].text);
    print_attributes(p, node);
    int shown = op_is(node->op, IN_TENSOR) && op_is(node->op, TILES) ? print_window(p, node) : 0;
    if (shown < node->arg_count) text_puts(p->out, " ");
    print_values(p, node->args + shown, node->arg_count - shown, false);

    for (int i = 0; control && i < control->block_count; i++) {
        const struct block *block = control->blocks[i];
        if (i && block->first == block->last && !control->result_count) continue;
        text_puts(p->out, i ? " else {" : " {");
        if (block->arg_count) text_puts(p->out, " with ");
        print_values(p, block->args, block->arg_count, false);
        print_block(p, block, depth);
    }
    text_puts(p->out, "\n");
}

static void print_block(const struct printer *p, const struct block *block, int depth) {
    text_puts(p->out, "\n");
    EACH_NODE(node, block) print_node(p, node, depth + 1);
    text_printf(p->out, "%*s}", 4 * depth, "");
}

void ir_print_node(const struct kernel *kernel, const struct node *node, struct text *out) {
    print_node(&(struct printer){kernel, out}, (struct node *)node, 0);
}

static void print_tensor(const struct printer *p, const struct tensor *tensor) {
    const struct facts *facts = &tensor->facts;
    const char *access = tensor->access == TILEC_PARAM_IN    ? "in"
                         : tensor->access == TILEC_PARAM_OUT ? "out"
                                                             : "inout";
    text_printf(p->out, "%s: %s %s[", tensor->name, access, tilec_type_name(tensor->elem));
    print_values(p, tensor->extents, tensor->rank, false);
    text_printf(p->out, "] unit_axis=%d%s%s%s%s\n", facts->unit_axis,
                facts->aligned ? " aligned" : "", facts->whole ? " whole" : "",
                facts->small ? " small" : "", facts->aliased ? " aliased" : "");
}

void ir_print(const struct kernel *kernel, struct text *out) {
    struct printer p = {kernel, out};
    for (int i = 0; i < kernel->tensors.count; i++) print_tensor(&p, &kernel->tensors.items[i]);
    for (int i = 0; i < kernel->arrays.count; i++) {
        const struct array *array = &kernel->arrays.items[i];
        text_printf(out, "shared%d: %d bytes at %d", i, array->bytes, array->offset);
        if (array->tile.elem)
            text_printf(out, " of %s fast_axis=%d", type_of(&p, array->tile), array->fast_axis);
        if (array->pitch) text_printf(out, " pitch=%d", array->pitch);
        text_puts(out, array->mbarriers ? " of mbarriers\n" : "\n");
    }
    text_printf(out, "kernel %s", kernel->plan->name);
    if (kernel->plan->threads) text_printf(out, " threads=%d", kernel->plan->threads);
    text_puts(out, " {");
    print_block(&p, kernel->body, 0);
    text_puts(out, "\n");
}

void ir_print_table(const struct constants *table, struct text *out) {
    for (int i = 0; i < table->count; i++)
        text_printf(out, "%s%s%#x", i ? "," : "", i % 8 ? " " : "\n    ", table->words[i]);
}
