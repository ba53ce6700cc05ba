#include "trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"
#include "report.h"
#include "values.h"

/* An argument for each of the operation's parameters that has one. */
struct setup {
    size_t count;
    tilec_arg *args;
    struct slot {
        tilec_param_kind kind;
        struct array array; /* of a tensor, with its data as it is before the launch */
    } * slots;
};

static bool is_input(tilec_param_kind kind) {
    return kind == TILEC_PARAM_IN || kind == TILEC_PARAM_INOUT;
}

static bool is_output(tilec_param_kind kind) {
    return kind == TILEC_PARAM_OUT || kind == TILEC_PARAM_INOUT;
}

/* ---- Making the arguments ---- */

/* What follows NAME= in its word, for the caller to free; or NULL. */
static char *find_value(const char *words, const char *name) {
    size_t length = strlen(name);
    for (const char *word = words; *word; word += strspn(word, " ")) {
        size_t word_length = strcspn(word, " ");
        if (strncmp(word, name, length) == 0 && word[length] == '=')
            return allocate_text("%.*s", (int)(word_length - length - 1), word + length + 1);
        word += word_length;
    }
    return NULL;
}

static void keep_last_axes(tilec_tensor *view, int rank) {
    if (rank < 0 || rank >= view->rank) return;
    memmove(view->extents, view->extents + view->rank - rank, (size_t)rank * sizeof *view->extents);
    view->rank = rank;
}

/* A prime step visits every number below the bound before any comes again. */
static void fill_whole_numbers(struct array *array, size_t bound) {
    array_fill_zeros(array);
    for (size_t i = 0; i < array->count; i++) ((float *)array->data)[i] = (float)(i * 7919 % bound);
}

static struct array make_input(const tilec_param_info *param, const char *value, tilec_type type) {
    char *shape = allocate_text("random:%.*s", (int)strcspn(value, "'<"), value);
    struct array array = parse_tensor(param->name, shape, false);
    free(shape);
    if (strchr(value, ':')) type = array.view.type;
    if (param->type) type = param->type;

    keep_last_axes(&array.view, param->rank);
    array.view.type = TILEC_F32;
    array.column_major = strchr(value, '\'');
    array_lay_out(&array, value);
    const char *bound = strchr(value, '<');
    if (bound)
        fill_whole_numbers(&array, strtoul(bound + 1, NULL, 10));
    else
        array_fill_random(&array, param->name);
    array_convert(&array, type);
    return array;
}

static void add_tensor(struct setup *setup, const tilec_param_info *param, struct array array) {
    struct slot *slot = &setup->slots[setup->count];
    *slot = (struct slot){param->kind, array};
    setup->args[setup->count++] = tilec_tensor_arg(param->name, &slot->array.view);
}

static void add_input(struct setup *setup, const struct trial *trial,
                      const tilec_param_info *param) {
    char *value = find_value(trial->inputs, param->name);
    if (!value && is_input(param->kind))
        value = find_value(trial->inputs, param->optional ? "?" : "*");
    if (value && (is_input(param->kind) || param->kind == TILEC_PARAM_OUT))
        add_tensor(setup, param, make_input(param, value, trial->type));
    else if (value && parse_scalar(param->name, value, param->type, &setup->args[setup->count]))
        setup->count++;
    free(value);
}

/* It starts as NaN, so that an element that is never written shows. */
static tilec_status add_output(struct setup *setup, const struct trial *trial,
                               const tilec_param_info *param) {
    struct array array = {0};
    char *shape = find_value(trial->inputs, param->name);
    if (shape) {
        array = make_input(param, shape, trial->type);
        free(shape);
    } else {
        tilec_status status = tilec_kernel_output(trial->operation, setup->args, setup->count,
                                                  param->name, &array.view);
        if (status != TILEC_OK) return status;
        array_lay_out(&array, param->name);
        array_fill_zeros(&array);
    }
    memset(array.data, 0xff, array_bytes(&array));
    add_tensor(setup, param, array);
    return TILEC_OK;
}

static tilec_status set_up(struct setup *setup, const struct trial *trial) {
    size_t count = tilec_kernel_param_count(trial->operation);
    tilec_param_info *params = allocate(count, sizeof *params);
    *setup = (struct setup){0, allocate(count, sizeof *setup->args),
                            allocate(count, sizeof *setup->slots)};
    for (size_t i = 0; i < count; i++) {
        params[i].size = sizeof *params;
        must(tilec_kernel_param(trial->operation, i, &params[i]));
        add_input(setup, trial, &params[i]);
    }
    tilec_status status = TILEC_OK;
    for (size_t i = 0; i < count && status == TILEC_OK; i++) {
        char *given = find_value(trial->inputs, params[i].name);
        if (params[i].kind == TILEC_PARAM_OUT && !given)
            status = add_output(setup, trial, &params[i]);
        free(given);
    }
    free(params);
    return status;
}

/* ---- Running ---- */

static tilec_status send(struct site site, struct array *array) {
    size_t bytes = array_bytes(array);
    tilec_status status = tilec_buffer_create(site.device, bytes, NULL, &array->view.buffer);
    return status ? status
                  : tilec_buffer_write(site.stream, array->view.buffer, 0, array->data, bytes);
}

static tilec_status fetch(struct site site, struct array array, double **values) {
    array.data = NULL;
    array_fill_zeros(&array);
    tilec_status status =
        tilec_buffer_read(site.stream, array.view.buffer, 0, array.data, array_bytes(&array));
    array_convert(&array, TILEC_F64);
    *values = array.data;
    return status;
}

/* Each output's place in `results` gets its values. */
static tilec_status run_at(struct site site, tilec_kernel *operation, struct setup *setup,
                           double **results) {
    tilec_status status = TILEC_OK;
    for (size_t i = 0; i < setup->count && !status; i++)
        if (setup->slots[i].array.data) status = send(site, &setup->slots[i].array);
    if (!status) status = tilec_launch(site.stream, operation, setup->args, setup->count, NULL);
    if (!status) status = tilec_stream_wait(site.stream);
    for (size_t i = 0; i < setup->count && !status; i++)
        if (is_output(setup->slots[i].kind))
            status = fetch(site, setup->slots[i].array, &results[i]);
    return status;
}

static void release_buffers(struct setup *setup) {
    for (size_t i = 0; i < setup->count; i++) {
        tilec_buffer_release(setup->slots[i].array.view.buffer);
        setup->slots[i].array.view.buffer = NULL;
    }
}

/* ---- Comparing ---- */

/* Two steps of a narrow type. In f32, room for a long sum that is taken in another order. */
static double tolerance(tilec_type type) {
    return type == TILEC_BF16 ? 0x1p-6 : type == TILEC_F16 ? 0x1p-9 : 0x1p-14;
}

/* Where terms cancel, an error is in proportion to them, for which the mean magnitude stands. */
static char *compare(const char *name, const struct array *array, tilec_type input_type,
                     const double *actual, const double *expected) {
    tilec_type type = array->view.type;
    double share = is_float_type(type) ? fmax(tolerance(type), tolerance(input_type)) : 0, mean = 0;
    for (size_t i = 0; i < array->count; i++)
        if (isfinite(expected[i])) mean += fabs(expected[i]) / (double)array->count;

    size_t wrong = 0, first = 0;
    for (size_t i = 0; i < array->count; i++) {
        bool same = actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i]));
        bool near = isfinite(expected[i]) &&
                    fabs(actual[i] - expected[i]) <= share * (fabs(expected[i]) + mean);
        if (!same && !near && wrong++ == 0) first = i;
    }
    if (!wrong) return NULL;
    return allocate_text("%zu of %zu elements of %s are wrong; element %zu is %.9g, not %.9g",
                         wrong, array->count, name, first, actual[first], expected[first]);
}

char *trial_run(const struct trial *trial, struct site tested, struct site reference) {
    struct setup setup;
    tilec_status status = set_up(&setup, trial);
    double **expected = allocate(setup.count, sizeof *expected);
    double **actual = allocate(setup.count, sizeof *actual);

    if (!status) status = run_at(reference, trial->operation, &setup, expected);
    char *fault = status ? allocate_text("the reference refuses it: %s", tilec_error()) : NULL;
    release_buffers(&setup);
    if (!fault && run_at(tested, trial->operation, &setup, actual) != TILEC_OK)
        fault = allocate_text("%s", tilec_error());
    release_buffers(&setup);

    for (size_t i = 0; i < setup.count; i++) {
        struct array *array = &setup.slots[i].array;
        if (!fault && actual[i] && expected[i])
            fault = compare(setup.args[i].name, array, trial->type, actual[i], expected[i]);
        free(actual[i]);
        free(expected[i]);
        free(array->data);
    }
    free(actual);
    free(expected);
    free(setup.slots);
    free(setup.args);
    return fault;
}
