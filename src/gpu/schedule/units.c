/* Which matrix unit a product gets, and why it gets no better one. */
#include "gpu/schedule/schedule.h"
#include "ir/notes.h"

/* What keeps a product from a unit of its type, or NULL. */
static const char *obstacle(const struct kernel *kernel, const struct matrix_unit *unit,
                            const struct node *dot, int threads) {
    struct type a = dot->args[0]->type;
    int least_n = unit->subgroups == 1 ? unit->n
                  : dot->at.computed   ? least_warpgroup_columns(kernel, dot, 1)
                                       : 16;
    if (!unit_is_allowed(unit, kernel->options.flags))
        return unit->permission == TILEC_TF32 ? "TF32 is not allowed" : "fast math is off";
    if (unit->subgroups > 1 && dot->at.count) return "its threads decode whole runs";
    if (unit->m > type_extent(a, 0)) return "it has too few rows";
    if (least_n > type_extent(dot->type, 1)) return "it has too few columns";
    if (unit->k > type_extent(a, 1)) return "it is too shallow";
    if (unit->subgroups * kernel->target->subgroup > threads) return "there are too few threads";
    if (unit->along_k && !(lies_along_k(kernel, dot, 0) && lies_along_k(kernel, dot, 1)))
        return "an operand is not a window that is dense along K";
    return unit->along_k && kernel->lenient ? "the tiles do not fit well" : NULL;
}

const struct matrix_unit *best_unit(const struct kernel *kernel, const struct node *dot,
                                    tilec_type input, int threads) {
    const struct target *target = kernel->target;
    for (const struct matrix_unit *unit = target->units; unit < target->units + target->unit_count;
         unit++)
        if (unit->input == input && !obstacle(kernel, unit, dot, threads)) return unit;
    return NULL;
}

/* The 16-bit type that an operand was widened from, if any. */
static tilec_type widened_from(struct node *operand) {
    while (operand->op == OP_TRANSPOSE || operand->op == OP_CAST) operand = operand->args[0];
    tilec_type type = operand->type.elem;
    return type == TILEC_F16 || type == TILEC_BF16 ? type : TILEC_NO_TYPE;
}

/* One of f32 throughout, or one too small for any unit, is taken to be meant that way. */
static void warn_of_lost_unit(const struct kernel *kernel, const struct node *dot) {
    tilec_type narrow = widened_from(dot->args[0]);
    if (!narrow) narrow = widened_from(dot->args[1]);
    if (!narrow || kernel->of_library || dot->args[0]->type.elem != TILEC_F32 ||
        !kernel->target->native_units || !best_unit(kernel, dot, narrow, kernel->workers))
        return;
    job_warn(kernel->job, dot->place,
             "this 'dot' misses the tensor cores, since an operand is f32; with both as %s it is "
             "many times faster",
             tilec_type_name(narrow));
}

void report_unit(const struct kernel *kernel, const struct node *dot) {
    const struct target *target = kernel->target;
    const struct matrix_unit *taken = dot->at.unit, *missed = NULL;
    for (const struct matrix_unit *unit = target->units;
         unit != taken && unit < target->units + target->unit_count; unit++)
        if (unit->input == dot->args[0]->type.elem) missed = unit;

    if (taken)
        ir_note(kernel, dot, "runs on the %s, by %s%s",
                target->native_units ? "tensor cores" : "matrix instructions",
                taken->subgroups > 1 ? "warpgroups" : "subgroups",
                dot->at.computed ? ", with one operand computed in registers" : "");
    else
        ir_note(kernel, dot, "runs as multiply-adds");
    if (missed)
        ir_note(kernel, dot, "misses the unit of %d x %d x %d, since %s", missed->m, missed->n,
                missed->k, obstacle(kernel, missed, dot, kernel->workers));
    else if (!taken)
        ir_note(kernel, dot, "has a type that no matrix unit of this target takes");
    if (!taken) warn_of_lost_unit(kernel, dot);
}
