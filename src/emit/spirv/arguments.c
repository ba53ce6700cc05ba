/* The block of arguments, on which a module and its launcher agree. */
#include "base/bits.h"
#include "emit/spirv/spirv.h"
#include "plan/formula.h"

static tilec_type passed_as(const struct param *param) {
    return elem_bytes(param->type) == 8 ? TILEC_U64 : TILEC_U32;
}

/* Puts a value at the first place from *end on that is aligned to its size. */
static int claim(int *end, tilec_type type) {
    int offset = round_up(*end, elem_bytes(type));
    *end = offset + elem_bytes(type);
    return offset;
}

struct spirv_arguments spirv_lay_out(const struct plan *plan, const struct target *target,
                                     int *offsets) {
    int end = 0, tensors = plan->tensors.count;
    for (int i = 0; i < tensors + plan->params.count; i++) {
        int offset =
            claim(&end, i < tensors ? TILEC_U64 : passed_as(&plan->params.items[i - tensors]));
        if (offsets) offsets[i] = offset;
    }
    end = round_up(end, 8);
    return (struct spirv_arguments){end, .spilled = end > target->vulkan.push_bytes};
}

static void append(char *block, int *end, tilec_type type, uint64_t bits) {
    number_store(type, block + claim(end, type), bits);
}

void spirv_write_arguments(const struct plan *plan, const struct call *call, void *block) {
    int end = 0;
    for (int i = 0; i < plan->tensors.count; i++)
        append(block, &end, TILEC_U64, call->arguments[plan->tensors.items[i]].address);
    for (int i = 0; i < plan->params.count; i++) {
        const struct param *param = &plan->params.items[i];
        append(block, &end, passed_as(param), param_value(param, call));
    }
}
