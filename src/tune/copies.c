#include "tune/copies.h"
#include "plan/views.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, UNWRITTEN = 0xff };

static bool is_written(const struct copies *copies, int index) {
    tilec_param_kind kind = copies->signature->parameters[index].kind;
    return kind == TILEC_PARAM_OUT || kind == TILEC_PARAM_INOUT;
}

/* ---- Making them ---- */

/* Points the tensor arguments at views of our own, and resolves those as a launch would. */
static tilec_status take_views(struct copies *copies, const tilec_device *device,
                               struct call *call) {
    const struct signature *signature = copies->signature;
    for (size_t i = 0; i < copies->count; i++) {
        tilec_arg *arg = &copies->args[i];
        if (arg->kind != TILEC_ARG_TENSOR || !arg->value.tensor) continue;
        for (int index = 0; index < signature->count; index++) {
            const char *name = signature->parameters[index].name;
            if (arg->name ? strcmp(arg->name, name) != 0 : (size_t)index != i) continue;
            call->arguments[index] = (struct argument){true, .view = *arg->value.tensor};
            copies->tensors[index].view = *arg->value.tensor;
            arg->value.tensor = &copies->tensors[index].view;
        }
    }
    return views_resolve(device, signature, call);
}

static uint64_t span_of(const tilec_tensor *view) {
    uint64_t last = 0;
    for (int axis = 0; axis < view->rank; axis++)
        last += (uint64_t)(view->extents[axis] - 1) * (uint64_t)view->strides[axis];
    return (last + 1) * (uint64_t)elem_bytes(view->type);
}

static bool has_elements(const struct argument *argument) {
    return argument->present && !view_is_empty(&argument->view);
}

/* Gives the region every tensor that overlaps this one, even through others. Returns its start. */
static uint64_t gather(struct copies *copies, const struct call *call, int first,
                       struct region *region) {
    uint64_t start = call->arguments[first].address, end = start + 1;
    for (bool grown = true; grown;) {
        grown = false;
        for (int i = 0; i < call->count; i++) {
            const struct argument *argument = &call->arguments[i];
            if (!has_elements(argument) || copies->tensors[i].region) continue;
            uint64_t from = argument->address, to = from + span_of(&argument->view);
            if (from >= end || to <= start) continue;
            start = from < start ? from : start;
            end = to > end ? to : end;
            copies->tensors[i].region = region;
            grown = true;
        }
    }
    start -= start % ALIGNMENT;
    region->bytes = end - start;
    return start;
}

static tilec_status add_region(struct copies *copies, tilec_stream *stream, const struct call *call,
                               int first) {
    struct region *region = &copies->regions[copies->region_count++];
    uint64_t start = gather(copies, call, first, region);
    TRY(tilec_buffer_create(stream->device, region->bytes, NULL, &region->buffer));
    region->before = malloc(region->bytes);
    region->expected = malloc(region->bytes);
    region->found = malloc(region->bytes);
    if (!region->before || !region->expected || !region->found) return out_of_memory();
    memset(region->before, UNWRITTEN, region->bytes);

    for (int i = 0; i < call->count; i++) {
        if (copies->tensors[i].region != region) continue;
        tilec_tensor *view = &copies->tensors[i].view;
        uint64_t offset = call->arguments[i].address - start;
        if (copies->signature->parameters[i].kind != TILEC_PARAM_OUT) {
            copies->reread = true;
            TRY(tilec_buffer_read(stream, view->buffer, view->offset, region->before + offset,
                                  span_of(view)));
        }
        view->buffer = region->buffer;
        view->offset = offset;
    }
    return TILEC_OK;
}

tilec_status copies_make(struct copies *copies, tilec_stream *stream, tilec_kernel *kernel,
                         const tilec_arg *args, size_t count) {
    uint64_t scratch;
    TRY(tilec_kernel_scratch(stream, kernel, args, count, &scratch)); /* for its checks */
    copies->signature = kernel->signature;
    copies->count = count;
    copies->args = calloc(count + 1, sizeof *args);
    if (!copies->args) return out_of_memory();
    if (count) memcpy(copies->args, args, count * sizeof *args);

    struct call call = {.count = kernel->signature->count};
    TRY(take_views(copies, stream->device, &call));
    TRY(tilec_stream_wait(stream));
    for (int i = 0; i < call.count; i++)
        if (is_written(copies, i) && has_elements(&call.arguments[i]) && !copies->tensors[i].region)
            TRY(add_region(copies, stream, &call, i));
    return TILEC_OK;
}

void copies_free(struct copies *copies) {
    for (int i = 0; i < copies->region_count; i++) {
        const struct region *region = &copies->regions[i];
        tilec_buffer_release(region->buffer);
        free(region->before);
        free(region->expected);
        free(region->found);
    }
    free(copies->args);
}

tilec_status copies_restore(const struct copies *copies, tilec_stream *stream) {
    for (const struct region *r = copies->regions; r < copies->regions + copies->region_count; r++)
        TRY(tilec_buffer_write(stream, r->buffer, 0, r->before, r->bytes));
    return TILEC_OK;
}

tilec_status copies_expect(const struct copies *copies, tilec_stream *stream) {
    for (const struct region *r = copies->regions; r < copies->regions + copies->region_count; r++)
        TRY(tilec_buffer_read(stream, r->buffer, 0, r->expected, r->bytes));
    return TILEC_OK;
}

/* ---- Comparing ----
 *
 * Choices change the order of sums, whose errors go with the size of the terms and not with that of
 * the result. So an element may be off by a share of the largest in its run of neighbours. */

enum { NEIGHBOURS = 256 };

/* Two steps of a narrow type. The wide ones also gather the errors of long sums. */
static double tolerance_of(tilec_type type) {
    switch (type) {
    case TILEC_F8E5M2: return 0x1p-2;
    case TILEC_F8E4M3: return 0x1p-3;
    case TILEC_BF16: return 0x1p-6;
    case TILEC_F16: return 0x1p-9;
    case TILEC_F32: return 0x1p-13;
    case TILEC_F64: return 0x1p-40;
    default: return 0;
    }
}

/* A kernel with tensors of 16 bits may well round to that type on its way to a wider result. */
static double usual_tolerance(const struct copies *copies, tilec_type type) {
    double tolerance = tolerance_of(type);
    for (int i = 0; tolerance > 0 && i < copies->signature->count; i++) {
        tilec_type other = copies->tensors[i].view.type;
        if (tilec_type_size(other) > 1) tolerance = fmax(tolerance, tolerance_of(other));
    }
    return tolerance;
}

struct run {
    const char *name;
    tilec_type type;
    double tolerance;
    uint64_t largest; /* the bits of a finite magnitude */
    uint64_t start;   /* in row-major order */
    int count;
    uint64_t expected[NEIGHBOURS], found[NEIGHBOURS];
};

/* A last run that is short goes by the one before it too. */
static void find_largest(struct run *run) {
    if (run->count == NEIGHBOURS) run->largest = 0;
    uint64_t all_but_sign = UINT64_MAX >> (65 - 8 * elem_bytes(run->type));
    for (int i = 0; i < run->count; i++) {
        uint64_t magnitude = run->expected[i] & all_but_sign;
        if (magnitude > run->largest && isfinite(number_to_real(run->type, magnitude)))
            run->largest = magnitude;
    }
}

static bool agree(const struct run *run, int i, double scale) {
    if (run->expected[i] == run->found[i]) return true;
    if (run->tolerance == 0) return false;
    double expected = number_to_real(run->type, run->expected[i]);
    double found = number_to_real(run->type, run->found[i]);
    if (!isfinite(expected)) return isnan(expected) && isnan(found);
    return fabs(found - expected) <= run->tolerance * fmax(scale, fabs(expected));
}

static tilec_status end_run(struct run *run) {
    if (elem_is_float(run->type)) find_largest(run);
    double scale = number_to_real(run->type, run->largest);
    for (int i = 0; i < run->count; i++) {
        if (agree(run, i, scale)) continue;
        char found[NUMBER_TEXT_BYTES], expected[NUMBER_TEXT_BYTES];
        return error_set(TILEC_ASSERTION_FAILED,
                         "element %" PRIu64 " of '%s' is %s, but was %s in the first launch",
                         run->start + (uint64_t)i, run->name,
                         number_format(found, run->type, run->found[i]),
                         number_format(expected, run->type, run->expected[i]));
    }
    run->start += (uint64_t)run->count;
    run->count = 0;
    return TILEC_OK;
}

static tilec_status compare(const struct copy *copy, int axis, uint64_t offset, struct run *run) {
    const tilec_tensor *view = &copy->view;
    if (axis == view->rank) {
        run->expected[run->count] = number_load(view->type, copy->region->expected + offset);
        run->found[run->count++] = number_load(view->type, copy->region->found + offset);
        return run->count == NEIGHBOURS ? end_run(run) : TILEC_OK;
    }
    uint64_t step = (uint64_t)view->strides[axis] * (uint64_t)elem_bytes(view->type);
    for (int64_t i = 0; i < view->extents[axis]; i++, offset += step)
        TRY(compare(copy, axis + 1, offset, run));
    return TILEC_OK;
}

tilec_status copies_check(const struct copies *copies, tilec_stream *stream, double tolerance) {
    if (isinf(tolerance)) return TILEC_OK;
    for (const struct region *r = copies->regions; r < copies->regions + copies->region_count; r++)
        TRY(tilec_buffer_read(stream, r->buffer, 0, r->found, r->bytes));

    for (int i = 0; i < copies->signature->count; i++) {
        const struct copy *copy = &copies->tensors[i];
        const struct region *region = copy->region;
        if (!region || !is_written(copies, i)) continue;
        if (memcmp(region->expected, region->found, region->bytes) == 0) continue;
        struct run run = {copies->signature->parameters[i].name, copy->view.type,
                          .tolerance = tolerance};
        if (tolerance == 0) run.tolerance = usual_tolerance(copies, run.type);
        TRY(compare(copy, 0, copy->view.offset, &run));
        TRY(end_run(&run));
    }
    return TILEC_OK;
}
