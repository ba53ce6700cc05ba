/* The struct of params, on which the text and its launcher agree. */
#include "base/bits.h"
#include "emit/msl/msl.h"
#include "plan/formula.h"

int msl_lay_out(const struct plan *plan, const struct call *call, void *block) {
    int end = 0, alignment = 1;
    for (int i = 0; i < plan->params.count; i++) {
        const struct param *param = &plan->params.items[i];
        int bytes = elem_bytes(param->type), offset = round_up(end, bytes);
        if (call) number_store(param->type, (char *)block + offset, param_value(param, call));
        end = offset + bytes;
        alignment = max_int(alignment, bytes);
    }
    return round_up(end, alignment);
}
