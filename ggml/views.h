/* ggml's tensors as tilec's views, and the means to rearrange those.
 *
 * Axes are in tilec's order, outermost first, so ggml's ne[0] is axis 3. A view that cannot be
 * expressed is `invalid`, and a launch with one fails. The view of NULL is absent, and a launch
 * leaves it out. Both kinds pass through all of these functions unchanged. */
#pragma once

#include "backend.h"

typedef tilec_tensor view;

static inline bool is_absent(view v) { return v.type == TILEC_NO_TYPE && v.rank == 0; }
static inline bool is_invalid(view v) { return v.rank < 0; }
static inline view invalid_view(void) { return (view){.rank = -1}; }

/* Has four axes. The rows of a quantised tensor are bytes. With no memory yet, it has no buffer. */
view view_of(const node *tensor);

/* The same as unsigned integers, which any device can move. */
view bits_of(const node *tensor);

/* ggml's type as tilec's, or TILEC_NO_TYPE. */
tilec_type element_type(enum ggml_type type);

/* i64 as i32, since some devices lack that type. Any other view stays as it is. */
view lower_halves(view v);

/* Drops leading axes, whose extents must be 1. */
view last_axes(view v, int rank);

view slice(view v, int axis, int64_t start, int64_t count);
view pick(view v, int axis, int64_t index); /* drops the axis */
view swap(view v, int a, int b);

/* An axis becomes two, of which the second has this extent; or two become one. */
view split(view v, int axis, int64_t inner);
view join(view v, int axis);

/* Inserts an axis along which the elements repeat. */
view repeat(view v, int axis, int64_t extent);

/* Axes of extent 1 repeat to the extents of `like`, and the others must be the same. */
view stretch(view v, view like);

bool is_dense(view v);

/* A dense view with other extents, which may cover less of it, from this element on. */
view dense_part(view v, int64_t start, int rank, const int64_t *extents);
#define EXTENTS(...)                                                                               \
    (int)COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]) { __VA_ARGS__ }
#define RESHAPE(v, ...) dense_part(v, 0, EXTENTS(__VA_ARGS__))

/* Merges the axes that all these views of one shape step through evenly, and keeps their rank. */
void flatten(view *const *views, int count);
#define FLATTEN(...) flatten((view *[]){__VA_ARGS__}, (int)COUNT_OF(((view *[]){__VA_ARGS__})))

/* Whether the stretches of memory that they span meet, and whether they are the very same. */
bool views_meet(view a, view b);
bool same_view(view a, view b);
bool same_shape(view a, view b);
