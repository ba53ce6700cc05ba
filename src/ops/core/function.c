/* What every function of tilec_ops.h does. */
#include "ops/core/declare.h"

tilec_status operation_call(const char *name, _Atomic(tilec_kernel *) *found, tilec_stream *stream,
                            const tilec_arg *parameters, size_t parameter_count,
                            const tilec_arg *more, size_t count) {
    tilec_arg args[MAX_ARGUMENTS];
    if (!stream || (count && !more))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_%s: '%s' is NULL", name,
                         stream ? "more" : "stream");
    if (count > MAX_ARGUMENTS - parameter_count)
        return error_set(TILEC_INVALID_ARGUMENT, "%s: too many arguments", name);
    for (size_t i = 0; i < parameter_count; i++) args[i] = parameters[i];
    for (size_t i = 0; i < count; i++) args[parameter_count + i] = more[i];

    tilec_kernel *kernel = *found;
    if (!kernel) {
        TRY(tilec_module_kernel(NULL, name, &kernel));
        *found = kernel;
    }
    return tilec_launch(stream, kernel, args, parameter_count + count, NULL);
}
