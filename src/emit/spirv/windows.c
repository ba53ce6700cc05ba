/* Loads and stores of whole tiles, through NV tensor layouts. The pass `whole` has made sure that a
 * window has two axes, one of them the unit axis. The layout describes just those, and the other
 * axes move its pointer. */
#include "emit/spirv/emitter.h"

/* The last operands of a load or a store. */
struct window {
    spv pointer, layout, view;
};

/* Clears bits that are zero already. A driver that sees this uses wide accesses. */
static spv show_zeros(struct emitter *e, spv word, int zeros) {
    zeros = min_int(zeros, 3);
    return zeros ? spirv_word_op(e->m, SpvOpBitwiseAnd, word, spirv_word(e->m, ~0U << zeros))
                 : word;
}

static spv with_zeros_shown(struct emitter *e, struct node *node) {
    return show_zeros(e, spirv_plain(e, spirv_scalar(e, node)), ir_known_zeros(e->kernel, node));
}

static spv stride_of(struct emitter *e, const struct tensor *tensor, int axis) {
    const struct plan *plan = e->kernel->plan;
    int index = 0;
    while (plan->params.items[index].kind != PARAM_STRIDE ||
           plan->params.items[index].argument != tensor->argument ||
           plan->params.items[index].axis != axis)
        index++;
    return spirv_plain(e, spirv_param(e, index));
}

/* The address of the window's plane. Where that is outside, *rows becomes 0. */
static spv find_plane(struct emitter *e, const struct node *access, spv *rows) {
    struct spirv_module *m = e->m;
    const struct tensor *tensor = access_tensor(e->kernel, access);
    spv address = spirv_tensor_address(e, access->at.tensor), zero = spirv_word(m, 0);
    spv i64 = spirv_plain_type(e, TILEC_I64), word = spirv_word_type(m);
    spv bytes = spirv_constant(e, TILEC_I64, (uint64_t)elem_bytes(tensor->elem));
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (access->at.along[axis] >= 0) continue;
        spv index = spirv_operand(e, access, axis);
        if (!access->at.imm) {
            spv limit = spirv_operand(e, access, tensor->rank + axis);
            spv inside = spirv_op(m, SpvOpULessThan, spirv_bool_type(m), IDS(index, limit));
            index = spirv_op(m, SpvOpSelect, word, IDS(inside, index, zero));
            *rows = spirv_op(m, SpvOpSelect, word, IDS(inside, *rows, zero));
        }
        spv step = spirv_op(m, SpvOpIMul, i64, IDS(stride_of(e, tensor, axis), bytes));
        step = spirv_op(m, SpvOpIMul, i64, IDS(spirv_op(m, SpvOpUConvert, i64, IDS(index)), step));
        address = spirv_add_i64(e, address, step);
    }
    return address;
}

/* `transposed`: the matrix is the transpose of the access's tile. */
static struct window open_window(struct emitter *e, const struct node *access, bool transposed) {
    struct spirv_module *m = e->m;
    const struct kernel *kernel = e->kernel;
    const struct tensor *tensor = access_tensor(kernel, access);
    int inner = (int)tensor->facts.unit_axis, outer = 0, bytes = elem_bytes(tensor->elem);
    while (outer == inner || access->at.along[outer] < 0) outer++;

    spv rows = spirv_operand(e, access, tensor->rank + outer),
        address = find_plane(e, access, &rows);
    spv columns = with_zeros_shown(e, access_limit(kernel, access, inner));
    spv stride = spirv_low_word(e, stride_of(e, tensor, outer));
    stride = show_zeros(e, stride, log2_of((uint64_t)(16 / bytes)));
    spv zero = spirv_word(m, 0), one = spirv_word(m, 1), two = spirv_word(m, 2);
    spv mode =
        spirv_word(m, access->at.imm ? SpvTensorClampModeUndefined : SpvTensorClampModeConstant);
    spv type = spirv_declare(m, SpvOpTypeTensorLayoutNV, 0, IDS(two, mode));
    spv layout = spirv_op(m, SpvOpCreateTensorLayoutNV, type, NO_IDS);
    layout = spirv_op(m, SpvOpTensorLayoutSetDimensionNV, type, IDS(layout, rows, columns));
    layout = spirv_op(m, SpvOpTensorLayoutSetStrideNV, type, IDS(layout, stride, one));
    struct node *pad = access_value(kernel, access, 0);
    if (access->op == OP_LOAD && !access->at.imm && (pad->op != OP_CONST || pad->at.imm))
        layout = spirv_op(m, SpvOpTensorLayoutSetClampValueNV, type,
                          IDS(layout, spirv_words(e, pad)[0]));

    struct type tile = access_type(kernel, access);
    spv height = spirv_word(m, (spv)type_extent(tile, access->at.along[outer]));
    spv width = spirv_word(m, (spv)type_extent(tile, access->at.along[inner]));
    spv left = with_zeros_shown(e, access_index(access, inner));
    struct window window = {0};
    window.layout = spirv_op(m, SpvOpTensorLayoutSliceNV, type,
                             IDS(layout, spirv_operand(e, access, outer), height, left, width));
    window.pointer =
        spirv_tensor_array(e, access->at.tensor, address, spirv_words_type(m, 4), 16, zero);
    if (transposed != (access->at.along[inner] == 0)) {
        spv has_dimensions = spirv_constant(e, TILEC_BOOL, false);
        type = spirv_declare(m, SpvOpTypeTensorViewNV, 0, IDS(two, has_dimensions, one, zero));
        window.view = spirv_op(m, SpvOpCreateTensorViewNV, type, NO_IDS);
    }
    return window;
}

/* A load's object and a store's value stand in the same place. */
static int list_operands(struct window window, spv matrix, uint32_t operands[7]) {
    uint32_t addressing = window.view ? SpvTensorAddressingOperandsTensorViewMask : 0;
    uint32_t all[] = {window.pointer, matrix,     window.layout, SpvMemoryAccessAlignedMask, 16,
                      addressing,     window.view};
    memcpy(operands, all, sizeof all);
    return COUNT_OF(all) - !window.view;
}

spv spirv_load_window(struct emitter *e, const struct node *load, spv type, bool transposed) {
    uint32_t operands[7];
    spv unused = spirv_declare(e->m, SpvOpUndef, type, NO_IDS);
    int count = list_operands(open_window(e, load, transposed), unused, operands);
    return spirv_op(e->m, SpvOpCooperativeMatrixLoadTensorNV, type, count, operands);
}

void spirv_store_window(struct emitter *e, const struct node *store, spv matrix) {
    uint32_t operands[7];
    int count = list_operands(open_window(e, store, false), matrix, operands);
    spirv_do(e->m, SpvOpCooperativeMatrixStoreTensorNV, count, operands);
}
