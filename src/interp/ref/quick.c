/* Quicker ways through the reference interpreter's nodes, for a CPU that has no compiler. They take
 * the freedoms that the language gives any device, so `ref` itself does not use them. */
#include "interp/memory.h"
#include "interp/ref/reference.h"

/* ---- Elements and shapes ---- */

static void run_each(struct reference *r, const struct node *node) {
    const struct node *last = node->args[node->arg_count - 1];
    struct span span = {value_of(r, node), value_of(r, node->args[0]),
                        value_of(r, node->args[node->arg_count > 1]), value_of(r, last),
                        type_count(node->type)};
    quick_each(node->op, node->type.elem, last->type.elem, span);
}

/* Each bit of an element's index moves its source by a fixed distance. */
static const int *source_indices(struct reference *r, const struct node *node) {
    if (r->workspaces[node->id]) return r->workspaces[node->id];
    int *sources = workspace_of(r, node, type_count(node->type), sizeof *sources);
    *sources = source_index(node, 0);
    for (int bit = 1; bit < type_count(node->type); bit *= 2)
        for (int i = 0, distance = source_index(node, bit) - *sources; i < bit; i++)
            sources[bit + i] = sources[i] + distance;
    return sources;
}

static void run_rearrange(struct reference *r, const struct node *node) {
    const uint64_t *x = value_of(r, node->args[0]), first = *x;
    uint64_t *result = value_of(r, node);
    int count = type_count(node->type);
    if (type_count(node->args[0]->type) == 1) {
        for (int i = 0; i < count; i++) result[i] = first;
        return;
    }
    const int *sources = source_indices(r, node);
    for (int i = 0; i < count; i++) result[i] = x[sources[i]];
}

/* Folds the axis in half until one element is left of it. */
static void run_reduce(struct reference *r, const struct node *node) {
    struct type from = node->args[0]->type;
    int step = 1 << type_shift(from, node->at.axis),
        whole = type_extent(from, node->at.axis) * step;
    uint64_t *folded = workspace_of(r, node, whole, sizeof *folded), *result = value_of(r, node);
    for (int start = 0; start < type_count(from); start += whole, result += step) {
        const uint64_t *x = value_of(r, node->args[0]) + start;
        for (int half = whole / 2; half >= step; half /= 2, x = folded)
            quick_each(node->at.combine, from.elem, from.elem,
                       (struct span){folded, x, x + half, x, half});
        memcpy(result, x, (size_t)step * sizeof *x);
    }
}

/* ---- Products ---- */

typedef float lanes __attribute__((vector_size(16)));
enum { LANES = 4, ROWS = 4, COLUMNS = 2 * LANES };

/* The operand's elements in its product's type. `room` is as large as it. */
static const uint64_t *widened(struct reference *r, const struct node *dot, int which,
                               uint64_t *room) {
    struct type type = dot->args[which]->type;
    const uint64_t *x = value_of(r, dot->args[which]);
    if (type.elem == dot->type.elem) return x;
    quick_each(OP_CAST, dot->type.elem, type.elem, (struct span){room, x, x, x, type_count(type)});
    return room;
}

/* Rows of `a` by a panel of `b`, COLUMNS wide. Once inlined, the sums stay in registers. */
static inline void multiply_block(int rows, const uint64_t *a, const lanes *panel, int depth,
                                  const uint64_t *c, uint64_t *result, int columns) {
    lanes sums[ROWS][2] = {0};
    for (int k = 0; k < depth; k++, panel += 2)
        for (int m = 0; m < rows; m++) {
            float factor = f32_value(a[m * depth + k]);
            sums[m][0] += factor * panel[0];
            sums[m][1] += factor * panel[1];
        }
    for (int m = 0; m < rows; m++, c += columns, result += columns) {
        float row[COLUMNS];
        memcpy(row, sums[m], sizeof row);
        for (int n = 0; n < COLUMNS; n++) result[n] = f32_bits(f32_value(c[n]) + row[n]);
    }
}

static bool run_dot(struct reference *r, const struct node *node) {
    int rows = type_extent(node->type, 0), columns = type_extent(node->type, 1);
    int depth = type_extent(node->args[0]->type, 1);
    bool integers = elem_is_integer(node->type.elem);
    if (elem_bytes(node->type.elem) != 4 || columns < COLUMNS) return false;

    lanes *panel = workspace_of(r, node, depth * (COLUMNS + rows + columns), sizeof(uint64_t));
    uint64_t *room = (uint64_t *)panel + (ptrdiff_t)depth * COLUMNS, *result = value_of(r, node);
    const uint64_t *a = widened(r, node, 0, room), *c = value_of(r, node->args[2]);
    const uint64_t *b = widened(r, node, 1, room + (ptrdiff_t)rows * depth);
    if (integers) {
        memcpy(result, c, sizeof *c << type_bits(node->type));
        for (int m = 0; m < rows; m++, a += depth, result += columns)
            for (int k = 0; k < depth; k++)
                for (int n = 0; n < columns; n++)
                    result[n] = (uint32_t)result[n] + (uint32_t)a[k] * (uint32_t)b[k * columns + n];
        return true;
    }
    for (int n = 0; n < columns; n += COLUMNS) {
        for (int k = 0; k < depth; k++)
            for (int j = 0; j < COLUMNS; j++)
                ((float *)panel)[k * COLUMNS + j] = f32_value(b[k * columns + n + j]);
        for (ptrdiff_t m = 0, at = n; m < rows; m += min_int(rows, ROWS), at = m * columns + n)
            if (rows >= ROWS)
                multiply_block(ROWS, a + m * depth, panel, depth, c + at, result + at, columns);
            else
                multiply_block(rows, a + m * depth, panel, depth, c + at, result + at, columns);
    }
    return true;
}

/* ---- Tensors ---- */

/* Neighbours in a tile, which lie evenly in the tensor. Those from `from` up to `to` are inside. */
struct run {
    int64_t from, to;
    int64_t offset, stride; /* in bytes: of the first inside, and from each to the next */
};

/* A row of the tile, unless an index changes along it. */
static int run_length(struct reference *r, const struct node *access, struct type shape) {
    int width = shape.rank ? type_extent(shape, shape.rank - 1) : 1;
    for (int axis = 0; axis < access_tensor(r->kernel, access)->rank; axis++) {
        const struct node *index = access_index(access, axis);
        const uint64_t *places = value_of(r, index);
        for (int i = 0, count = type_count(index->type); i < count; i++)
            if (places[i] != places[i & -width]) return 1;
    }
    return width;
}

static struct run find_run(struct reference *r, const struct node *access, struct type shape,
                           int first, int length) {
    const struct tensor *tensor = access_tensor(r->kernel, access);
    const int64_t *strides = r->call->arguments[tensor->argument].view.strides;
    struct run run = {.to = length};
    uint64_t offset = 0, stride = 0; /* which may wrap while they are outside */
    for (int axis = 0; axis < tensor->rank; axis++) {
        const struct node *index = access_index(access, axis);
        int along = (int)access->at.along[axis];
        int64_t at = (int32_t)value_of(r, index)[index->type.rank ? first : 0];
        int64_t limit = (int32_t)*value_of(r, access_limit(r->kernel, access, axis));
        if (along >= 0) at += coordinate(shape, first, along);
        offset += (uint64_t)at * (uint64_t)strides[axis];
        if (length > 1 && along == shape.rank - 1) {
            stride += (uint64_t)strides[axis];
            if (run.from < -at) run.from = -at;
            if (run.to > limit - at) run.to = limit - at;
        } else if (at < 0 || at >= limit) {
            return (struct run){0};
        }
    }
    if (run.from >= run.to) return (struct run){0};
    uint64_t bytes = (uint64_t)elem_bytes(tensor->elem);
    run.offset = (int64_t)((offset + (uint64_t)run.from * stride) * bytes);
    run.stride = (int64_t)(stride * bytes);
    return run;
}

#define MOVE_AS(Word)                                                                              \
    for (int64_t i = 0; loads && i < count; i++) values[i] = *(Word *)(first + i * run.stride);    \
    for (int64_t i = 0; !loads && i < count; i++)                                                  \
    *(Word *)(first + i * run.stride) = (Word)values[i]

static void move_run(char *start, tilec_type type, struct run run, uint64_t *values, bool loads) {
    char *first = start + run.offset;
    int64_t count = run.to - run.from;
    values += run.from;
    switch (elem_bytes(type)) {
    case 1: MOVE_AS(uint8_t); break;
    case 2: MOVE_AS(uint16_t); break;
    case 4: MOVE_AS(uint32_t); break;
    default: MOVE_AS(uint64_t);
    }
    for (int64_t i = 0; loads && type == TILEC_BOOL && i < count; i++) values[i] = values[i] != 0;
}

static void run_access(struct reference *r, const struct node *access) {
    bool loads = access->op == OP_LOAD;
    const struct node *operand = access_value(r->kernel, access, 0),
                      *tile = loads ? access : operand;
    char *start = argument_start(&r->call->arguments[access_tensor(r->kernel, access)->argument]);
    uint64_t *values = value_of(r, tile), outside = *value_of(r, operand);
    int length = run_length(r, access, tile->type);
    for (int first = 0, count = type_count(tile->type); first < count; first += length) {
        struct run run = find_run(r, access, tile->type, first, length);
        if (loads && run.to - run.from < length)
            for (int i = 0; i < length; i++) values[first + i] = outside;
        if (run.to) move_run(start, tile->type.elem, run, values + first, loads);
    }
}

bool quick_node(struct reference *r, const struct node *node) {
    switch (node->op) {
    case OP_BROADCAST:
    case OP_TRANSPOSE:
    case OP_SLICE: run_rearrange(r, node); return true;
    case OP_REDUCE: run_reduce(r, node); return true;
    case OP_DOT: return run_dot(r, node);
    case OP_LOOKUP: return false;
    case OP_LOAD:
    case OP_STORE: run_access(r, node); return true;
    default:
        if (op_is(node->op, EACH)) run_each(r, node);
        return op_is(node->op, EACH);
    }
}
