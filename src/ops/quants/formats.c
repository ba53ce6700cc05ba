#include "ops/quants/formats.h"

#include "plan/views.h"

#include <inttypes.h>
#include <stdio.h>

#define FORMAT(name, ...) #name,
const char *const format_names[] = {
    "none",
#include "ops/quants/formats.def"
    NULL,
};
#undef FORMAT

#define FORMAT(name, ...) {#name, __VA_ARGS__},
static const struct block_format {
    const char *name;
    int weights, bytes, alignment;
    bool packs;
} formats[] = {
#include "ops/quants/formats.def"
};

static tilec_status find_format(const struct invocation *in, const char *name, const char *option,
                                struct block_format *format) {
    int64_t number = invocation_integer(in, option, TILEC_NO_FORMAT);
    *format = formats[number ? number - 1 : 0];
    return number ? TILEC_OK : invocation_refuse(in, "'%s' must say what '%s' holds", option, name);
}

static bool rows_are_aligned(const tilec_tensor *view, int alignment) {
    uint64_t distances = view->offset;
    for (int axis = 0; axis < view->rank - 1; axis++)
        if (view->extents[axis] > 1) distances |= (uint64_t)view->strides[axis];
    return view->strides[view->rank - 1] == 1 && distances % (uint64_t)alignment == 0;
}

/* Checks that a tensor has rows of a format, and gives how many weights each holds. */
static tilec_status count_weights(const struct invocation *in, const char *name, const char *option,
                                  int64_t *weights) {
    const tilec_tensor *view = &invocation_argument(in, name)->view;
    struct block_format format;
    TRY(find_format(in, name, option, &format));
    if (view->type != TILEC_U8)
        return invocation_refuse(in,
                                 "'%s' is %s, but with a 'format' must have elements of type u8",
                                 name, view_text(view).text);
    int64_t bytes = view->extents[view->rank - 1];
    if (bytes % format.bytes)
        return invocation_refuse(in, "'%s' is %s, but a row of %s is blocks of %d bytes", name,
                                 view_text(view).text, format.name, format.bytes);
    if (!view_is_empty(view) && !rows_are_aligned(view, format.alignment))
        return invocation_refuse(
            in, "each row of '%s' must be contiguous, and for %s start at a multiple of %d bytes",
            name, format.name, format.alignment);
    *weights = bytes / format.bytes * format.weights;
    return TILEC_OK;
}

/* With no weights either, as for tilec_emit, a row is one block. */
static tilec_status learn_bytes(struct invocation *in, const char *name, char weights, char bytes) {
    struct block_format format;
    TRY(find_format(in, name, "format", &format));
    if (!invocation_knows(in, weights)) TRY(invocation_learn(in, weights, format.weights, name));
    int64_t count = invocation_value(in, weights);
    if (count % format.weights)
        return invocation_refuse(in, "%s, but %s has blocks of %d weights",
                                 invocation_origin(in, weights).text, format.name, format.weights);
    return invocation_learn(in, bytes, count / format.weights * format.bytes, name);
}

tilec_status quants_learn(struct invocation *in, const char *name, char weights, char bytes) {
    if (!invocation_has(in, name)) return learn_bytes(in, name, weights, bytes);
    int64_t count = 0;
    TRY(count_weights(in, name, "format", &count));
    if (!invocation_knows(in, weights) || invocation_value(in, weights) == count)
        return invocation_learn(in, weights, count, name);
    return invocation_refuse(in, "%s, whose rows hold %" PRId64 " weights of %s, but %s",
                             invocation_origin(in, bytes).text, count,
                             format_names[invocation_integer(in, "format", 0)],
                             invocation_origin(in, weights).text);
}

void quants_note(struct invocation *in, const char *name, const char *option) {
    const struct argument *argument = invocation_argument(in, name);
    if (invocation_integer(in, option, TILEC_NO_FORMAT) ||
        (argument->present && argument->view.type == TILEC_U8))
        in->packed |= 1u << invocation_index(in, name);
}

/* For tilec_emit, which may give a format and no tensor. */
static tilec_status make_up(struct invocation *in, const char *name, const char *option,
                            char weights) {
    int index = invocation_index(in, name);
    const struct operand *operand = &in->operation->operands[index];
    struct argument *argument = &in->call.arguments[index];
    struct block_format format;
    TRY(find_format(in, name, option, &format));
    invocation_assume(in, operand->type_letter, TILEC_U8);
    for (const char *axis = operand_axes(operand); *axis; axis++) invocation_assume(in, *axis, 256);
    TRY(invocation_output(in, index, 0, &argument->view));
    argument->view.extents[argument->view.rank - 1] =
        invocation_value(in, weights) / format.weights * format.bytes;
    argument->present = true;
    return view_make_dense(&argument->view, NULL);
}

tilec_status quants_settle(struct invocation *in, const char *name, const char *option,
                           char weights) {
    const struct argument *argument = invocation_argument(in, name);
    if (!(in->packed >> invocation_index(in, name) & 1)) return TILEC_OK;
    if (!argument->present) TRY(make_up(in, name, option, weights));
    int64_t count = 0;
    TRY(count_weights(in, name, option, &count));
    if (!invocation_knows(in, weights) || invocation_value(in, weights) == count)
        return invocation_learn(in, weights, count, name);
    return invocation_refuse(in, "'%s' is %s, whose rows hold %" PRId64 " weights of %s, but %s",
                             name, view_text(&argument->view).text, count,
                             format_names[invocation_integer(in, option, 0)],
                             invocation_origin(in, weights).text);
}

tilec_status quants_assume(struct invocation *in, const char *input, tilec_format format) {
    struct argument *argument = &in->call.arguments[invocation_index(in, "format")];
    if (argument->present || invocation_has(in, input)) return TILEC_OK;
    argument->present = true;
    argument->bits = format;
    return invocation_pass(in, tilec_integer_arg("format", format));
}

tilec_status quants_check_writable(const struct invocation *in) {
    int64_t number = invocation_integer(in, "format", TILEC_NO_FORMAT);
    if (!number || formats[number - 1].packs) return TILEC_OK;
    char list[COUNT_OF(formats) * 16] = "", *end = list;
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].packs) end += snprintf(end, 16, ", %s", formats[i].name);
    return invocation_refuse(in, "%s can only be read; the formats that can be written are %s",
                             format_names[number], list + strlen(", "));
}
