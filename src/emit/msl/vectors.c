/* Vectors and matrices. A vector of up to four elements is MSL's own, and a longer one is a `wide`.
 * A fragment of a simdgroup unit is a simdgroup_matrix wherever an instruction makes or takes it,
 * and is turned into the other form where a use needs that. */
#include "emit/msl/printer.h"

#include "target/apple.h"

static bool is_wide(struct type type) { return type_count(type) > 4; }

static bool takes_matrix(const struct node *user) {
    return msl_holds_matrix(user->op == OP_SET ? user->args[0] : user);
}

static const char *construct(struct printer *p, struct type type, bool matrix,
                             const char *elements) {
    if (matrix) {
        p->helpers |= HELPER_MATRIX_OF;
        return FORMAT(p, "matrix_of(%s)", elements);
    }
    const char *name = msl_type_name(p, type, false);
    return is_wide(type) ? FORMAT(p, "%s{{%s}}", name, elements)
                         : FORMAT(p, "%s(%s)", name, elements);
}

static const char *vector_text(struct printer *p, const struct node *node, bool matrix) {
    const struct node *first = node->args[0];
    const char *elements = msl_operand(p, first);
    if (matrix && shader_fills_matrix(node, p->kernel->target->apple.opaque))
        return FORMAT(p, "make_filled_simdgroup_matrix<%s, 8>(%s)", msl_elem_name(node->type.elem),
                      elements);
    bool is_fill = !matrix && shader_is_fill(node);
    if (is_fill && !is_wide(node->type)) return construct(p, node->type, false, elements);
    if (is_fill && first->op == OP_CONST && !first->at.imm)
        return FORMAT(p, "%s{}", msl_type_name(p, node->type, false));
    for (int i = 1; i < node->arg_count; i++)
        elements = FORMAT(p, "%s, %s", elements, msl_operand(p, node->args[i]));
    return construct(p, node->type, matrix, elements);
}

struct expression msl_vector(struct printer *p, const struct node *node) {
    const struct uses *uses = &p->uses[node->id];
    bool matrix = false;
    for (int i = 0; i < uses->users.count; i++) matrix |= takes_matrix(uses->users.items[i]);
    return (struct expression){vector_text(p, node, matrix), PRIMARY, node->type.elem, matrix};
}

struct expression msl_element(struct printer *p, const struct node *vector, int index) {
    struct expression whole = msl_value(p, vector);
    const char *member = whole.matrix            ? ".thread_elements()"
                         : is_wide(vector->type) ? ".items"
                                                 : "";
    return msl_primary(FORMAT(p, "%s%s[%d]", whole.text, member, index), whole.elem);
}

const char *msl_vector_as(struct printer *p, const struct node *vector, bool matrix) {
    struct expression whole = msl_value(p, vector);
    if (whole.matrix == matrix) return whole.text;
    const char *first = msl_element(p, vector, 0).text, *second = msl_element(p, vector, 1).text;
    return construct(p, vector->type, matrix, FORMAT(p, "%s, %s", first, second));
}

/* A sum that only the next product reads is added to where it is. */
void msl_mma(struct printer *p, const struct node *node) {
    bool matrix = !apple_is_tensor_unit(node->at.unit);
    const struct node *sum = node->args[2];
    const char *a = msl_vector_as(p, node->args[0], matrix);
    const char *b = msl_vector_as(p, node->args[1], matrix), *c = msl_vector_as(p, sum, matrix);
    struct expression result = {NULL, PRIMARY, node->type.elem, matrix};
    if (!matrix) {
        p->helpers |= HELPER_MATMUL2D;
        result.text = FORMAT(p, "multiply_add(%s, %s, %s)", a, b, c);
        msl_declare(p, node, result);
        return;
    }
    if (sum->op == OP_MMA && sum->block == node->block && p->uses[sum->id].users.count == 1)
        p->values[node->id].expression = msl_value(p, sum);
    else
        msl_declare(p, node, result);
    msl_line(p, "simdgroup_multiply_accumulate(%s, %s, %s, %s);", msl_value(p, node).text, a, b, c);
}
