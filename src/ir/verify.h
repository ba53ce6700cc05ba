/* What the verifier's two files share. */
#pragma once

#include "ir/ir.h"

struct verifier {
    const struct kernel *kernel;
    const char *pass;
    const struct node *node;     /* the one being checked */
    const struct block *apart;   /* the block of the `apart` around it, or NULL */
    bool printable;              /* what printing it looks up has been checked */
    const struct node **visible; /* by id: the nodes that it may use */
    bool *defined;               /* by id */
};

_Noreturn void verify_fail(const struct verifier *v, const char *fault);

/* Checks the node's types and attributes. Its operands are known to exist and to have values. */
void verify_rule(const struct verifier *v);

static inline void check(const struct verifier *v, bool holds, const char *fault) {
    if (!holds) verify_fail(v, fault);
}

static inline void check_count(const struct verifier *v, int count) {
    check(v, v->node->arg_count == count, "the number of operands is wrong");
}

static inline const struct array *array_of(const struct verifier *v, int index) {
    check(v, index >= 0 && index < v->kernel->arrays.count, "there is no such array");
    return &v->kernel->arrays.items[index];
}

/* The same for the operations that only a CPU has. */
void verify_cpu_rule(const struct verifier *v);

/* ---- Types ---- */

static inline struct type operand(const struct verifier *v, int index) {
    return v->node->args[index]->type;
}

static inline void check_type(const struct verifier *v, const char *what, struct type got,
                              struct type wanted) {
    if (same_type(got, wanted)) return;
    struct arena *arena = &v->kernel->job->scratch;
    check(v, false,
          arena_printf(arena, "%s is %s, not %s", what, type_text(arena, got),
                       type_text(arena, wanted)));
}

static inline void check_operand(const struct verifier *v, int index, struct type wanted) {
    if (same_type(operand(v, index), wanted)) return;
    check_type(v, arena_printf(&v->kernel->job->scratch, "operand %d", index), operand(v, index),
               wanted);
}

static inline void check_scalar(const struct verifier *v, int index, tilec_type elem) {
    check_operand(v, index, scalar_type(elem));
}

static inline void check_result(const struct verifier *v, struct type wanted) {
    check_type(v, "the result", v->node->type, wanted);
}
