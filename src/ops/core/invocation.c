/* Matches a caller's arguments to an operation: lang_bind's job, for tensors of any rank. */
#include "ops/core/operation.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { SAMPLE_EXTENT = 128 };

/* A call looks up dozens of names, mostly literals, so where each was last found is tried first. */
int invocation_index(const struct invocation *in, const char *name) {
    static _Atomic uint8_t guesses[251];
    _Atomic uint8_t *guess = &guesses[(uintptr_t)name % sizeof guesses];
    const struct operand *operands = in->operation->operands;
    int last = atomic_load_explicit(guess, memory_order_relaxed);
    if (operands[last].name == name) return last;
    for (int i = 0; i < in->signature->count; i++) {
        if (!same_name(operands[i].name, name)) continue;
        if (operands[i].name == name)
            atomic_store_explicit(guess, (uint8_t)i, memory_order_relaxed);
        return i;
    }
    return -1;
}

const struct argument *invocation_argument(const struct invocation *in, const char *name) {
    return &in->call.arguments[invocation_index(in, name)];
}

double invocation_real(const struct invocation *in, const char *name) {
    for (const tilec_arg *arg = in->args; arg < in->args + in->count; arg++) {
        if (!same_name(arg->name, name)) continue;
        return arg->kind == TILEC_ARG_REAL      ? arg->value.real
               : arg->kind == TILEC_ARG_INTEGER ? (double)arg->value.integer
                                                : (double)arg->value.unsigned_integer;
    }
    return 0;
}

tilec_status invocation_pass(struct invocation *in, tilec_arg arg) {
    if (in->count == COUNT_OF(in->args)) return invocation_refuse(in, "too many arguments");
    in->args[in->count++] = arg;
    return TILEC_OK;
}

/* ---- Messages ---- */

tilec_status invocation_refuse(const struct invocation *in, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vset(TILEC_INVALID_ARGUMENT, format, args);
    va_end(args);
    return error_set(TILEC_INVALID_ARGUMENT, "%s: %s", in->operation->name, tilec_error());
}

static bool names_type(const struct invocation *in, char letter) {
    for (int i = 0; i < in->signature->count; i++)
        if (in->operation->operands[i].type_letter == letter) return true;
    return false;
}

static bool names_extent(const struct invocation *in, char letter) {
    for (int i = 0; i < in->signature->count; i++) {
        const char *axes = in->operation->operands[i].axes;
        if (axes && strchr(axes, letter)) return true;
    }
    return false;
}

static struct origin describe(const struct invocation *in, int index) {
    const struct operand *operand = &in->operation->operands[index];
    const struct argument *argument = &in->call.arguments[index];
    struct origin out;
    if (!argument->present)
        snprintf(out.text, sizeof out.text, "'%s' needs another", operand->name);
    else if (operand->axes)
        snprintf(out.text, sizeof out.text, "'%s' is %s", operand->name,
                 view_text(&argument->view).text);
    else
        snprintf(out.text, sizeof out.text, "'%s' is %" PRId64, operand->name,
                 (int64_t)argument->bits);
    return out;
}

struct origin invocation_origin(const struct invocation *in, char letter) {
    struct letter known = in->letters[letter - 'A'];
    if (known.operand >= 0 && in->call.arguments[known.operand].present)
        return describe(in, known.operand);
    struct origin out;
    if (names_type(in, letter))
        snprintf(out.text, sizeof out.text, "%c is given as %s", letter,
                 tilec_type_name((tilec_type)known.value));
    else
        snprintf(out.text, sizeof out.text, "%c is given as %" PRId64, letter, known.value);
    return out;
}

/* Ends the message with "; the form is a: T[..., M, K], b: ...". */
static tilec_status add_form(const struct invocation *in) {
    tilec_status status = TILEC_INVALID_ARGUMENT;
    for (int i = 0; i < in->signature->count; i++) {
        const struct operand *operand = &in->operation->operands[i];
        if (!operand->axes) continue;
        const char letter[] = {operand->type_letter, '\0'};
        bool batched = operand_is_batched(operand);
        error_set(status, "%s%s %s: %s[%s", tilec_error(), i ? "," : "; the form is", operand->name,
                  *letter ? letter : tilec_type_name(operand->type), batched ? "..." : "");
        for (const char *axis = operand_axes(operand); *axis; axis++)
            error_set(status, "%s%s%c", tilec_error(), axis == operand->axes ? "" : ", ", *axis);
        error_set(status, "%s]", tilec_error());
    }
    return status;
}

/* ---- Sorting the arguments ---- */

static void learn(struct invocation *in, char letter, int64_t value, int operand) {
    in->known |= 1u << (letter - 'A');
    in->letters[letter - 'A'] = (struct letter){value, operand};
}

static tilec_status take_letter(struct invocation *in, const tilec_arg *arg) {
    char letter = arg->name[0];
    if (invocation_knows(in, letter)) return invocation_refuse(in, "'%c' is given twice", letter);
    if (names_type(in, letter)) {
        if (arg->kind != TILEC_ARG_TYPE || !tilec_type_size(arg->value.type))
            return invocation_refuse(in, "'%c' must be a type", letter);
        learn(in, letter, arg->value.type, -1);
        return TILEC_OK;
    }
    bool integer = arg->kind == TILEC_ARG_INTEGER || arg->kind == TILEC_ARG_UNSIGNED;
    if (!integer || arg->value.unsigned_integer > INT32_MAX)
        return invocation_refuse(in, "'%c' must be an integer from 0 to 2^31 - 1", letter);
    learn(in, letter, arg->value.integer, -1);
    return TILEC_OK;
}

static tilec_status check_choice(const struct invocation *in, int index) {
    const char *const *choices = in->operation->operands[index].choices;
    for (uint64_t i = 0; choices[i]; i++)
        if (i == in->call.arguments[index].bits) return TILEC_OK;
    tilec_status status = invocation_refuse(in, "%s; the choices are", describe(in, index).text);
    for (int i = 0; choices[i]; i++)
        error_set(status, "%s%s %s (%d)", tilec_error(), i ? "," : "", choices[i], i);
    return status;
}

/* A route may go by a scalar before any kernel has looked at it. */
static tilec_status take_scalar(struct invocation *in, int index, tilec_arg arg) {
    const struct operand *operand = &in->operation->operands[index];
    bool real = elem_is_float(operand->type), flag = operand->type == TILEC_BOOL;
    bool integer = arg.kind == TILEC_ARG_INTEGER || arg.kind == TILEC_ARG_UNSIGNED;
    if (!integer && !(real && arg.kind == TILEC_ARG_REAL))
        return invocation_refuse(in, "'%s' must be %s", operand->name,
                                 real   ? "a number"
                                 : flag ? "a bool"
                                        : "an integer");
    in->call.arguments[index].present = true;
    in->call.arguments[index].bits = arg.value.unsigned_integer;
    if (flag && arg.value.unsigned_integer > 1)
        return invocation_refuse(in, "%s, but must be 0 or 1", describe(in, index).text);
    if (operand->choices) TRY(check_choice(in, index));
    return invocation_pass(in, arg);
}

static tilec_status take_operand(struct invocation *in, int index, tilec_arg arg) {
    const struct operand *operand = &in->operation->operands[index];
    struct argument *argument = &in->call.arguments[index];
    arg.name = operand->name;
    if (!operand->axes) return take_scalar(in, index, arg);
    if (arg.kind != TILEC_ARG_TENSOR)
        return invocation_refuse(in, "'%s' must be a tensor", operand->name);
    if (!arg.value.tensor) return TILEC_OK;
    argument->present = true;
    argument->view = *arg.value.tensor;
    if (view_check_form(operand->name, &argument->view) == TILEC_OK) return TILEC_OK;
    return invocation_refuse(in, "%s", tilec_error());
}

static bool is_own_letter(const struct invocation *in, const char *name) {
    return name[0] >= 'A' && name[0] <= 'Z' && !name[1] &&
           (names_type(in, name[0]) || names_extent(in, name[0]));
}

static tilec_arg default_of(const struct operand *operand) {
    if (elem_is_float(operand->type)) return tilec_real_arg(operand->name, operand->default_value);
    return tilec_integer_arg(operand->name, (int64_t)operand->default_value);
}

static tilec_status take_arguments(struct invocation *in, const tilec_arg *args, size_t count) {
    uint32_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = args[i].name;
        if (!name && i && args[i - 1].name)
            return invocation_refuse(in, "an argument with no name follows one with a name");
        if (!name && i == (size_t)in->signature->count)
            return invocation_refuse(in, "too many arguments: it takes %d", in->signature->count);

        int index = name ? invocation_index(in, name) : (int)i;
        if (index < 0) {
            bool is_letter = is_own_letter(in, name);
            in->passes_on |= !is_letter;
            TRY(is_letter ? take_letter(in, &args[i]) : invocation_pass(in, args[i]));
            continue;
        }
        if (taken >> index & 1) return invocation_refuse(in, "'%s' is given twice", name);
        taken |= 1u << index;
        TRY(take_operand(in, index, args[i]));
    }
    for (int i = 0; i < in->signature->count; i++)
        if (in->operation->operands[i].has_default && !(taken >> i & 1))
            TRY(invocation_pass(in, default_of(&in->operation->operands[i])));
    return TILEC_OK;
}

/* ---- Types and extents ---- */

static tilec_status bind_letter(struct invocation *in, char letter, int64_t value, int operand) {
    if (!invocation_knows(in, letter)) learn(in, letter, value, operand);
    if (invocation_value(in, letter) == value) return TILEC_OK;
    invocation_refuse(in, "the %s %c differs: %s, but %s",
                      names_type(in, letter) ? "type" : "extent", letter,
                      invocation_origin(in, letter).text, describe(in, operand).text);
    return add_form(in);
}

tilec_status invocation_learn(struct invocation *in, char letter, int64_t value,
                              const char *operand) {
    int index = invocation_index(in, operand);
    return bind_letter(in, letter, value, index);
}

static tilec_status bind_tensor(struct invocation *in, int index) {
    const struct operand *operand = &in->operation->operands[index];
    const tilec_tensor *view = &in->call.arguments[index].view;
    int rank = operand_rank(operand);
    bool batched = operand_is_batched(operand);
    if (in->aside >> index & 1) rank = 0, batched = true;
    if (batched ? view->rank < rank : view->rank != rank) {
        invocation_refuse(in, "%s, but must have rank %d%s", describe(in, index).text, rank,
                          batched ? " or more" : "");
        return add_form(in);
    }
    for (int axis = 0; axis < view->rank; axis++)
        if (view->extents[axis] > INT32_MAX)
            return invocation_refuse(in, "%s, but an extent must be below 2^31",
                                     describe(in, index).text);

    if (operand->type_letter)
        TRY(bind_letter(in, operand->type_letter, view->type, index));
    else if (view->type != operand->type)
        return invocation_refuse(in, "%s, but must have elements of type %s",
                                 describe(in, index).text, tilec_type_name(operand->type));
    for (int axis = 0; axis < rank - (int)(in->packed >> index & 1); axis++)
        TRY(bind_letter(in, operand_axes(operand)[axis], view->extents[view->rank - rank + axis],
                        index));
    return TILEC_OK;
}

/* A type that nothing decides is as T is, if it may be, or else f32, or else the first allowed. */
static tilec_type open_type(const struct invocation *in, unsigned types) {
    int64_t like = invocation_knows(in, 'T') ? invocation_value(in, 'T') : TILEC_F32;
    if (types >> like & 1) return (tilec_type)like;
    return types >> TILEC_F32 & 1 ? TILEC_F32 : (tilec_type)__builtin_ctz(types);
}

static unsigned allowed_types(const struct operation *operation, const struct operand *operand) {
    if (operand->types) return operand->types;
    if (operand->type_letter == 'I' || operand->type_letter == 'J') return INDEX_TYPES;
    return operation->types ? operation->types : FLOATS;
}

static tilec_status settle_type(struct invocation *in, const struct operand *operand) {
    char letter = operand->type_letter;
    unsigned types = allowed_types(in->operation, operand);
    if (!invocation_knows(in, letter)) learn(in, letter, open_type(in, types), -1);
    if (types >> invocation_value(in, letter) & 1) return TILEC_OK;

    tilec_status status =
        invocation_refuse(in, "%s, but its type must be", invocation_origin(in, letter).text);
    for (unsigned left = types; left; left &= left - 1)
        error_set(status, "%s%s %s", tilec_error(),
                  left == types       ? ""
                  : left & (left - 1) ? ","
                                      : " or",
                  tilec_type_name((tilec_type)trailing_zeros(left)));
    return status;
}

/* ---- The batch ---- */

/* Lines a tensor's batch axes up with those so far, from the right, as NumPy does. */
static bool join_batch(struct invocation *in, const int64_t *extents, int rank, bool broadcasts) {
    int missing = rank - in->batch_rank;
    if (missing && !broadcasts) return false;
    if (missing > 0) {
        memmove(in->batch + missing, in->batch, (size_t)in->batch_rank * sizeof *in->batch);
        memcpy(in->batch, extents, (size_t)missing * sizeof *in->batch);
        in->batch_rank = rank;
    }
    int64_t *batch = in->batch + in->batch_rank - rank;
    for (int axis = 0; axis < rank; axis++) {
        if (broadcasts && batch[axis] == 1) batch[axis] = extents[axis];
        if (batch[axis] != extents[axis] && !(broadcasts && extents[axis] == 1)) return false;
    }
    return true;
}

static tilec_status refuse_batch(const struct invocation *in, int last, bool broadcasts) {
    tilec_status status =
        invocation_refuse(in, "the batch axes %s:", broadcasts ? "do not broadcast" : "differ");
    for (int i = 0; i < last; i++)
        if (invocation_is_batched(in, i))
            error_set(status, "%s %s,", tilec_error(), describe(in, i).text);
    error_set(status, "%s but %s", tilec_error(), describe(in, last).text);
    return add_form(in);
}

/* An output has exactly the inputs' batch, unless some of them are left out. */
static tilec_status bind_batch(struct invocation *in) {
    bool first = true, complete = true;
    for (int i = 0; i < in->signature->count; i++) {
        const struct operand *operand = &in->operation->operands[i];
        const struct argument *argument = &in->call.arguments[i];
        if (!operand_is_batched(operand) || in->aside >> i & 1) continue;
        if (!argument->present) {
            complete &= operand->optional;
            continue;
        }
        bool broadcasts =
            first || (in->operation->broadcasts && (operand->kind == TILEC_PARAM_IN || !complete));
        int rank = argument->view.rank - operand_rank(operand);
        if (!join_batch(in, argument->view.extents, rank, broadcasts))
            return refuse_batch(in, i, broadcasts);
        first = false;
    }
    return TILEC_OK;
}

void invocation_imply_axis(struct invocation *in, const char *name, char letter, int later) {
    struct argument *argument = &in->call.arguments[invocation_index(in, name)];
    tilec_tensor *view = &argument->view;
    in->implied |= 1u << (letter - 'A');
    if (!argument->present || view->rank < later || view->rank == TILEC_MAX_RANK) return;
    int at = view->rank++;
    for (; at > view->rank - 1 - later; at--) {
        view->extents[at] = view->extents[at - 1];
        view->strides[at] = view->strides[at - 1];
    }
    view->extents[at] = view->strides[at] = 1;
}

tilec_status invocation_broadcast(struct invocation *in, const char *name,
                                  const tilec_tensor *shape) {
    int index = invocation_index(in, name);
    if (index < 0) return error_set(TILEC_INTERNAL_ERROR, "there is no operand '%s'", name);
    tilec_tensor *view = &in->call.arguments[index].view, wide = *view;
    bool fits = view->rank <= shape->rank;
    wide.rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        int own = axis + view->rank - shape->rank;
        bool repeats = own < 0 || view->extents[own] == 1;
        fits &= repeats || view->extents[own] == shape->extents[axis];
        wide.extents[axis] = shape->extents[axis];
        wide.strides[axis] = repeats ? 0 : view->strides[own];
    }
    if (!fits)
        return invocation_refuse(in, "%s, which does not broadcast to %s", describe(in, index).text,
                                 view_text(&wide).text);
    *view = wide;
    in->aside &= ~(1u << index);
    return TILEC_OK;
}

/* ---- All together ---- */

static bool has_batched_tensor(const struct invocation *in) {
    for (int i = 0; i < in->call.count; i++)
        if (in->call.arguments[i].present && operand_is_batched(&in->operation->operands[i]))
            return true;
    return false;
}

/* Named extents describe the whole call, so no batch is added to them. Only rows and elements,
 * whose number has no name, come in an ordinary number. */
static void sample_batch(struct invocation *in) {
    const struct operand *first = in->operation->operands;
    while (first->name && !operand_is_batched(first)) first++;
    if (!first->name || operand_rank(first) > 1) return;
    in->batch_rank = 1;
    in->batch[0] = SAMPLE_EXTENT;
}

static tilec_status make_missing(struct invocation *in, enum bind_mode mode) {
    if (mode == BIND_SAMPLE && !has_batched_tensor(in)) sample_batch(in);
    for (int i = 0; i < in->call.count; i++) {
        const struct operand *operand = &in->operation->operands[i];
        struct argument *argument = &in->call.arguments[i];
        bool wanted = !operand->optional || (operand->is_usual && in->is_sample);
        if (!operand->axes || !wanted || argument->present) continue;
        for (const char *axis = operand_axes(operand); *axis; axis++) {
            if (invocation_knows(in, *axis)) continue;
            if (mode != BIND_SAMPLE)
                return invocation_refuse(in,
                                         "no argument decides %c, which the shape of '%s' needs",
                                         *axis, operand->name);
            learn(in, *axis, SAMPLE_EXTENT, -1);
        }
        TRY(invocation_output(in, i, 0, &argument->view));
        argument->present = true;
    }
    return TILEC_OK;
}

tilec_status invocation_bind(struct invocation *in, const tilec_arg *args, size_t count,
                             enum bind_mode mode) {
    const struct operand *operands = in->operation->operands;
    in->call.count = in->signature->count;
    in->known = in->aside = in->packed = in->implied = 0;
    in->batch_rank = in->count = 0;
    in->passes_on = false;
    in->is_sample = mode == BIND_SAMPLE;
    for (int i = 0; i < in->call.count; i++) in->call.arguments[i].present = false;
    TRY(take_arguments(in, args, count));
    if (in->operation->set_aside) in->operation->set_aside(in);

    for (int i = 0; i < in->call.count; i++) {
        if (!operands[i].axes) continue;
        bool may_lack = operands[i].optional || mode == BIND_SAMPLE ||
                        (mode == BIND_SHAPES && operands[i].kind == TILEC_PARAM_OUT);
        if (in->call.arguments[i].present)
            TRY(bind_tensor(in, i));
        else if (!may_lack)
            return invocation_refuse(in, "the tensor '%s' is missing", operands[i].name);
    }
    uint32_t settled = 0;
    for (int i = 0; i < in->call.count; i++) {
        if (!operands[i].type_letter || !invocation_knows(in, operands[i].type_letter)) continue;
        TRY(settle_type(in, &operands[i]));
        settled |= 1u << i;
    }
    TRY(bind_batch(in));
    if (in->operation->prepare) TRY(in->operation->prepare(in));
    for (int i = 0; i < in->call.count; i++)
        if (operands[i].type_letter && !(settled >> i & 1)) TRY(settle_type(in, &operands[i]));
    return mode == BIND_LAUNCH ? TILEC_OK : make_missing(in, mode);
}

tilec_status invocation_output(const struct invocation *in, int index, uint32_t left_out,
                               tilec_tensor *tensor) {
    const struct operand *operand = &in->operation->operands[index];
    bool is_reduced = operand->kind == TILEC_PARAM_OUT && in->aside >> index & 1;
    int batch_rank = operand_is_batched(operand) && !is_reduced ? in->batch_rank : 0;
    if (batch_rank + operand_rank(operand) > TILEC_MAX_RANK)
        return invocation_refuse(in, "'%s' would have a rank above %d", operand->name,
                                 TILEC_MAX_RANK);
    *tensor = (tilec_tensor){.type = operand->type, .rank = batch_rank};
    if (operand->type_letter) tensor->type = (tilec_type)invocation_value(in, operand->type_letter);
    memcpy(tensor->extents, in->batch, (size_t)batch_rank * sizeof *in->batch);
    for (const char *axis = operand_axes(operand); *axis; axis++)
        if (!(left_out >> (*axis - 'A') & 1))
            tensor->extents[tensor->rank++] = invocation_value(in, *axis);
    return view_make_dense(tensor, NULL);
}
