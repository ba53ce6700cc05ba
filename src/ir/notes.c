#include "ir/notes.h"

static const char *subject_of(const struct kernel *kernel, const struct node *node) {
    struct arena *arena = &kernel->job->scratch;
    if (node->op == OP_DOT)
        return arena_printf(arena, "The dot of %s and %s", type_text(arena, node->args[0]->type),
                            type_text(arena, node->args[1]->type));
    return arena_printf(arena, "The %s of %s %s '%s'", op_table[node->op].text,
                        type_text(arena, access_type(kernel, node)),
                        node->op == OP_LOAD ? "from" : "to", access_tensor(kernel, node)->name);
}

void ir_note(const struct kernel *kernel, const struct node *node, const char *format, ...) {
    if (!kernel->notes || !node->place) return;
    struct text text = {.arena = &kernel->job->scratch};
    text_printf(&text, "%s ", subject_of(kernel, node));
    va_list args;
    va_start(args, format);
    text_vprintf(&text, format, args);
    va_end(args);
    LIST_PUSH(text.arena, *kernel->notes, (struct remark){node->place, text.data});
}
