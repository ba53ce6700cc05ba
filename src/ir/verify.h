/* What the verifier's two files share. */
#pragma once

#include "ir/ir.h"

struct verifier {
    const struct kernel *kernel;
    const char *pass;
    const struct node *node;     /* the one being checked */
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
