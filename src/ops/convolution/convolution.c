/* Convolution in one and two dimensions, as PyTorch defines it. One kernel serves both. */
#include "ops/core/declare.h"

#include <inttypes.h>

struct geometry {
    int64_t stride, padding, dilation;
};

static int64_t option(const struct invocation *in, const char *name, const char *shared) {
    return invocation_integer(in, name, (int64_t)invocation_real(in, shared));
}

/* The last axis has options of its own only in two dimensions. */
static struct geometry geometry_of(const struct invocation *in, bool own) {
    return (struct geometry){option(in, own ? "stride_x" : "stride", "stride"),
                             option(in, own ? "padding_x" : "padding", "padding"),
                             option(in, own ? "dilation_x" : "dilation", "dilation")};
}

/* `letters` name the input's extent, the filter's and the output's. */
static tilec_status learn_output(struct invocation *in, const char *letters, struct geometry g) {
    enum { LIMIT = 1 << 30 };
    if (g.stride < 1 || g.dilation < 1 || g.padding < 0 ||
        (g.stride | g.dilation | g.padding) >= LIMIT)
        return invocation_refuse(
            in, "a stride and a dilation must be from 1, and a padding from 0, to below 2^30");
    invocation_assume(in, letters[0], 32);
    invocation_assume(in, letters[1], 3);
    int64_t padded = invocation_value(in, letters[0]) + 2 * g.padding;
    int64_t reach = (invocation_value(in, letters[1]) - 1) * g.dilation + 1;
    if (reach < 1 || reach > padded || padded > INT32_MAX)
        return invocation_refuse(in,
                                 "a filter spans %" PRId64
                                 " places, but the padded input has %" PRId64 ": %s, and %s",
                                 reach, padded, invocation_origin(in, letters[1]).text,
                                 invocation_origin(in, letters[0]).text);
    int64_t points = (padded - reach) / g.stride + 1;
    invocation_assume(in, letters[2], points);
    if (invocation_value(in, letters[2]) == points) return TILEC_OK;
    return invocation_refuse(in, "%c must be %" PRId64 ", but %s", letters[2], points,
                             invocation_origin(in, letters[2]).text);
}

static tilec_status check_groups(struct invocation *in) {
    if (!invocation_knows(in, 'C')) return TILEC_OK;
    int64_t channels = invocation_value(in, 'C');
    invocation_assume(in, 'F', channels);
    int64_t each = invocation_value(in, 'F'), groups = each ? channels / each : 1;
    if (groups && groups * each == channels &&
        (!invocation_knows(in, 'O') || invocation_value(in, 'O') % groups == 0))
        return TILEC_OK;
    return invocation_refuse(in,
                             "there are C / F groups, which must be whole and divide O: %s, but %s",
                             invocation_origin(in, 'C').text, invocation_origin(in, 'F').text);
}

static tilec_status conv1d_prepare(struct invocation *in) {
    TRY(check_groups(in));
    return learn_output(in, "WSQ", geometry_of(in, false));
}

static tilec_status conv2d_prepare(struct invocation *in) {
    TRY(check_groups(in));
    TRY(learn_output(in, "HRP", geometry_of(in, false)));
    TRY(learn_output(in, "WSQ", geometry_of(in, true)));
    if (invocation_value(in, 'P') * invocation_value(in, 'Q') <= INT32_MAX) return TILEC_OK;
    return invocation_refuse(in, "an output image must have fewer than 2^31 points");
}

/* A tensor of one dimension is an image of one row. */
static tilec_tensor as_image(const struct route *route, const char *name) {
    tilec_tensor view = *route_tensor(route, name);
    if (view.rank == 4) return view;
    view.extents[3] = view.extents[2], view.strides[3] = view.strides[2];
    view.extents[2] = 1, view.rank = 4;
    return view;
}

static tilec_status convolution_route(struct route *route) {
    bool flat = route_tensor(route, "x")->rank == 3;
    struct geometry down = flat ? (struct geometry){1, 0, 1} : geometry_of(route->in, false);
    struct geometry across = geometry_of(route->in, !flat);
    tilec_tensor x = as_image(route, "x"), filters = as_image(route, "filters"),
                 y = as_image(route, "y");
    return ROUTE_LAUNCH(route, route->in->operation->name, tilec_tensor_arg("x", &x),
                        tilec_tensor_arg("filters", &filters), tilec_tensor_arg("y", &y),
                        tilec_integer_arg("stride_y", down.stride),
                        tilec_integer_arg("stride_x", across.stride),
                        tilec_integer_arg("padding_y", down.padding),
                        tilec_integer_arg("padding_x", across.padding),
                        tilec_integer_arg("dilation_y", down.dilation),
                        tilec_integer_arg("dilation_x", across.dilation));
}

#define CONVOLUTION                                                                                \
    .batch_axes = 1, .file = "convolution", .names_kernel = true, .route = convolution_route

/* Convolution along one axis, as PyTorch's. The channels form C / F groups. */
OPERATION(conv1d, (IN(x, 'T', "...CW"), IN(filters, 'T', "OFS"), OUT(y, 'U', "...OQ")),
          (OPTIONAL_IN(bias, 'V', "O"), INTEGER(stride, 1), INTEGER(padding, 0),
           INTEGER(dilation, 1)),
          CONVOLUTION, .prepare = conv1d_prepare)

/* Convolution along two axes, as PyTorch's. The channels form C / F groups. The options that end in
 * _x give the last axis values of its own. */
OPERATION(conv2d, (IN(x, 'T', "...CHW"), IN(filters, 'T', "OFRS"), OUT(y, 'U', "...OPQ")),
          (OPTIONAL_IN(bias, 'V', "O"), INTEGER(stride, 1), INTEGER(padding, 0),
           INTEGER(dilation, 1), DERIVED(stride_x, TILEC_I32, "stride"),
           DERIVED(padding_x, TILEC_I32, "padding"), DERIVED(dilation_x, TILEC_I32, "dilation")),
          CONVOLUTION, .prepare = conv2d_prepare)
