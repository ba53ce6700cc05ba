/* An operation is declared once, in any file under src/ops/, beside its checks and its route:
 *
 *     OPERATION(softmax, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")), (REAL(scale, 1)),
 *               .batch_axes = 2, .in_place = true)
 *
 * The first list has the C function's parameters, and the second the options, which go by name. New
 * options go last. The rest sets members of `struct operation`.
 *
 * That defines the operation and its C function, and the build lists it in the library. The comment
 * above it is its documentation: tools/operations.py copies it to tilec_ops.h and to the Python
 * stubs, and its first sentence to the table in docs/operations.md. */
#pragma once

#include "ops/core/route.h"
#include "tilec_ops.h"

/* clang-format off */

/* ---- Parameters ----
 *
 * A tensor has a name, a type and axes, and then any members of `struct operand`. The type is a
 * tilec_type, or a letter that stands for one of a set. */

#define IN(name, ...)    (const tilec_tensor *, tilec_tensor_arg, name, TENSOR(TILEC_PARAM_IN, __VA_ARGS__))
#define OUT(name, ...)   (const tilec_tensor *, tilec_tensor_arg, name, TENSOR(TILEC_PARAM_OUT, __VA_ARGS__))
#define INOUT(name, ...) (const tilec_tensor *, tilec_tensor_arg, name, TENSOR(TILEC_PARAM_INOUT, __VA_ARGS__))

/* A member for a tensor that may be NULL. */
#define MAY_BE_NULL .optional = true, .is_usual = true

/* One of the `names`, which the C function takes as a member of an enum. */
#define CHOSEN(name, c_type, names) (c_type, tilec_integer_arg, name, TILEC_PARAM_CONST, .type = TILEC_I32, .choices = (names))

/* ---- Options ---- */

#define OPTIONAL_IN(name, ...)  {#name, TENSOR(TILEC_PARAM_IN, __VA_ARGS__), .optional = true}
#define OPTIONAL_OUT(name, ...) {#name, TENSOR(TILEC_PARAM_OUT, __VA_ARGS__), .optional = true}

#define REAL(name, value)          {#name, TILEC_PARAM_SCALAR, .type = TILEC_F32, DEFAULT(value)}
#define INTEGER(name, value)       {#name, TILEC_PARAM_SCALAR, .type = TILEC_I32, DEFAULT(value)}
#define FLAG(name, value)          {#name, TILEC_PARAM_CONST, .type = TILEC_BOOL, DEFAULT(value)}
#define CHOICE(name, value, names) {#name, TILEC_PARAM_CONST, .type = TILEC_I32, DEFAULT(value), .choices = (names)}

/* A scalar whose default depends on the call. The formula is for the manual. */
#define DERIVED(name, its_type, formula) {#name, TILEC_PARAM_SCALAR, .type = (its_type), .optional = true}

/* ---- The declaration ---- */

#define OPERATION(name, parameters, options, ...)                                                  \
    const struct operation operation_##name = {                                                    \
        #name, {EACH(AS_OPERAND, parameters), UNWRAP options}, __VA_ARGS__};                       \
    TILEC_API C_FUNCTION(name, parameters);                                                        \
    C_FUNCTION(name, parameters) {                                                                 \
        static _Atomic(tilec_kernel *) kernel;                                                     \
        const tilec_arg args[] = {EACH(AS_ARGUMENT, parameters)};                                  \
        return operation_call(#name, &kernel, stream, args, COUNT_OF(args), more, count);          \
    }

/* ---- What the macros above are made of ---- */

#define TENSOR(kind, its_type, ...)                                                                \
    kind, .type_letter = (its_type) >= 'A' ? (its_type) : 0,                                       \
    .type = (its_type) >= 'A' ? 0 : (its_type), .length = sizeof(FIRST(__VA_ARGS__, 0)) - 1,       \
    .axes = __VA_ARGS__
#define DEFAULT(value) .optional = true, .has_default = true, .default_value = (value)

#define C_FUNCTION(name, parameters)                                                               \
    tilec_status tilec_##name(tilec_stream *stream, EACH(AS_PARAMETER, parameters),                \
                              const tilec_arg *more, size_t count)
#define AS_PARAMETER(c_type, make_arg, name, ...) c_type name
#define AS_ARGUMENT(c_type, make_arg, name, ...)  make_arg(NULL, name)
#define AS_OPERAND(c_type, make_arg, name, ...)   {#name, __VA_ARGS__}

#define UNWRAP(...) __VA_ARGS__
#define FIRST(first, ...) first

/* Applies f to each of a list of up to 10 parameters. */
#define EACH(f, list) EACH_OF(f, UNWRAP list)
#define EACH_OF(f, ...) ELEVENTH(__VA_ARGS__, EACH10, EACH9, EACH8, EACH7, EACH6, EACH5, EACH4, EACH3, EACH2, EACH1, 0)(f, __VA_ARGS__)
#define ELEVENTH(a, b, c, d, e, f, g, h, i, j, eleventh, ...) eleventh
#define EACH1(f, x) f x
#define EACH2(f, x, ...) f x, EACH1(f, __VA_ARGS__)
#define EACH3(f, x, ...) f x, EACH2(f, __VA_ARGS__)
#define EACH4(f, x, ...) f x, EACH3(f, __VA_ARGS__)
#define EACH5(f, x, ...) f x, EACH4(f, __VA_ARGS__)
#define EACH6(f, x, ...) f x, EACH5(f, __VA_ARGS__)
#define EACH7(f, x, ...) f x, EACH6(f, __VA_ARGS__)
#define EACH8(f, x, ...) f x, EACH7(f, __VA_ARGS__)
#define EACH9(f, x, ...) f x, EACH8(f, __VA_ARGS__)
#define EACH10(f, x, ...) f x, EACH9(f, __VA_ARGS__)

/* clang-format on */

/* Launches the operation with its parameters and then `more`. It is looked up once, into `found`.
 */
tilec_status operation_call(const char *name, _Atomic(tilec_kernel *) *found, tilec_stream *stream,
                            const tilec_arg *parameters, size_t parameter_count,
                            const tilec_arg *more, size_t count);
