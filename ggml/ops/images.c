/* Convolution, pooling and resampling. */
#include "ops/ops.h"

/* For the axes x, y and z, in that order. */
struct geometry {
    int64_t stride[3], padding[3], dilation[3];
};

/* The parameters are the strides, then the paddings, then the dilations, of so many axes. */
static struct geometry geometry_of(const node *op, int stored, int axes) {
    struct geometry g = {{1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
    for (int axis = 0; axis < axes; axis++) {
        g.stride[axis] = integer_of(op, axis);
        g.padding[axis] = integer_of(op, stored + axis);
        g.dilation[axis] = integer_of(op, 2 * stored + axis);
    }
    return g;
}

#define IN_A_PLANE(g)                                                                              \
    integer("sx", (g).stride[0]), integer("sy", (g).stride[1]), integer("px", (g).padding[0]),     \
        integer("py", (g).padding[1]), integer("dx", (g).dilation[0]),                             \
        integer("dy", (g).dilation[1])
#define IN_SPACE(g)                                                                                \
    IN_A_PLANE(g), integer("sz", (g).stride[2]), integer("pz", (g).padding[2]),                    \
        integer("dz", (g).dilation[2])

/* [batch, channels, z, y, x], for a tensor of so many axes in space. With three, ggml has joined
 * the first two. */
static view as_volumes(const node *tensor, int axes, int64_t channels) {
    view v = view_of(tensor);
    if (axes == 3) return split(v, 0, channels);
    return axes == 2 ? repeat(v, 2, 1) : repeat(repeat(last_axes(v, 3), 2, 1), 2, 1);
}

PLANNER(plan_convolution) {
    bool transposed = op->op == GGML_OP_CONV_TRANSPOSE_1D || op->op == GGML_OP_CONV_TRANSPOSE_2D;
    int axes = op->op == GGML_OP_CONV_3D ? 3 : op->op == GGML_OP_CONV_TRANSPOSE_1D ? 1 : 2;
    struct geometry g = geometry_of(op, axes, op->op == GGML_OP_CONV_TRANSPOSE_2D ? 0 : axes);
    if (op->op == GGML_OP_CONV_TRANSPOSE_2D) g.stride[0] = g.stride[1] = integer_of(op, 0);
    view filters = as_volumes(op->src[0], axes, integer_of(op, 9)),
         y = as_volumes(op, axes, integer_of(op, 11));
    LAUNCH(plan, "convolve", tensor("x", as_volumes(op->src[1], axes, integer_of(op, 9))),
           tensor("filters", transposed ? swap(filters, 0, 1) : filters),
           tensor("y", join(join(y, 2), 2)), integer("OZ", y.extents[2]),
           integer("OY", y.extents[3]), integer("OX", y.extents[4]), IN_SPACE(g),
           integer("transposed", transposed));
}

PLANNER(plan_depthwise) {
    struct geometry g = geometry_of(op, 2, 2);
    LAUNCH(plan, "convolve_depthwise", tensor("x", view_of(op->src[1])),
           tensor("filters", pick(view_of(op->src[0]), 1, 0)), tensor("y", view_of(op)),
           IN_A_PLANE(g));
}

PLANNER(plan_im2col) {
    int axes = op->op == GGML_OP_IM2COL_3D ? 3 : 1 + integer_of(op, 6);
    struct geometry g = geometry_of(op, MAX(axes, 2), axes);
    const int64_t *taps = op->src[0]->ne;
    view x = as_volumes(op->src[1], axes, integer_of(op, 9));
    int64_t batch = MAX(x.extents[0], 1), height = axes > 1 ? op->ne[2] : 1,
            depth = axes > 2 ? op->ne[3] / batch : 1;
    LAUNCH(plan, "im2col", tensor("x", x),
           tensor("y", RESHAPE(view_of(op), batch, depth * height * op->ne[1], op->ne[0])),
           integer("KX", taps[0]), integer("KY", axes > 1 ? taps[1] : 1),
           integer("KZ", axes > 2 ? taps[2] : 1), integer("OX", op->ne[1]), integer("OY", height),
           integer("OZ", depth), IN_SPACE(g));
}

PLANNER(plan_col2im) {
    LAUNCH(plan, "col2im",
           tensor("patches", split(source(op, 0, 2), 1, op->src[0]->ne[0] / integer_of(op, 1))),
           tensor("y", last_axes(view_of(op), 2)), integer("sx", integer_of(op, 0)),
           integer("px", integer_of(op, 2)));
}

PLANNER(plan_pool) {
    bool flat = op->op == GGML_OP_POOL_1D;
    const char *kind = integer_of(op, 0) == GGML_OP_POOL_MAX ? "max" : flat ? "inner_mean" : "mean";
    LAUNCH(plan, "pool", tensor("x", view_of(op->src[0])), tensor("y", view_of(op)),
           choice("kind", kind), integer("KX", integer_of(op, 1)),
           integer("KY", flat ? 1 : integer_of(op, 2)), integer("sx", integer_of(op, flat ? 2 : 3)),
           integer("sy", flat ? 1 : integer_of(op, 4)), integer("px", integer_of(op, flat ? 3 : 5)),
           integer("py", flat ? 0 : integer_of(op, 6)));
}

PLANNER(plan_upscale) {
    static const char *const modes[] = {"nearest", "bilinear", "bicubic"};
    int flags = integer_of(op, 0), mode = flags & 0xff;
    bool aligns_corners = flags & GGML_SCALE_FLAG_ALIGN_CORNERS;
    float factors[4];
    for (int axis = 0; axis < 4; axis++) {
        int64_t to = op->ne[axis], from = op->src[0]->ne[axis];
        int ends = aligns_corners && axis < 2 && to > 1 && from > 1;
        factors[axis] = (float)(to - ends) / (float)(from - ends);
    }
    LAUNCH(plan, "resample", tensor("x", view_of(op->src[0])), tensor("y", view_of(op)),
           choice("mode", flags & GGML_SCALE_FLAG_ANTIALIAS ? "antialiased"
                          : mode < (int)COUNT_OF(modes)     ? modes[mode]
                                                            : "unknown"),
           real("fx", factors[0]), real("fy", factors[1]), real("fc", factors[2]),
           real("fb", factors[3]), real("centre", aligns_corners ? 0 : 0.5));
}
