/* Accesses to tensors and to shared memory. Data moves as unsigned integers of 1 to 16 bytes,
 * whatever its type. Where the device cannot move one or two bytes alone, a load reads the word
 * around them, and a store replaces them in it by compare-and-swap.
 *
 * With explicit layout, shared memory has a view for each width, and all lie in the same place.
 * Without it, each stretch is one array, as wide as its narrowest access, and wider ones are split.
 */
#include "emit/spirv/emitter.h"

/* The bytes that an access touches. */
struct location {
    const struct node *access;
    int bytes;
    int width;    /* of each piece; more than `bytes` if the word around them must do */
    spv offset;   /* an i64 in a tensor; a word, or none, in shared memory */
    int constant; /* in shared memory: added to the offset */
};

static bool is_shared(const struct node *access) { return op_is(access->op, IN_ARRAY); }

static bool is_fragment_access(const struct node *node) {
    return node->op == OP_FRAGMENT_LOAD || node->op == OP_FRAGMENT_STORE;
}

/* A fragment counts as the most to which its rows are sure to be aligned. */
static int access_bytes(const struct node *access) {
    if (!is_fragment_access(access))
        return type_bytes(access->type.elem ? access->type : access->args[2]->type);
    const struct matrix_unit *unit = access->at.unit;
    int use = access->at.axis;
    int rows = use == USE_B ? unit->k : unit->m, columns = use == USE_A ? unit->k : unit->n;
    int bytes = elem_bytes(use == USE_ACCUMULATOR ? unit->accumulator : unit->input);
    return min_int(unit->row_alignment, bytes * (access->at.transposed ? rows : columns));
}

static int usable_width(const struct emitter *e, int bytes) {
    bool usable =
        bytes >= 4 || vulkan_has(e->target, bytes == 1 ? VULKAN_STORAGE_8 : VULKAN_STORAGE_16);
    return usable ? bytes : 4;
}

static const struct array *array_of(const struct emitter *e, const struct node *access) {
    return &e->kernel->arrays.items[access->at.array];
}

static struct stretch *stretch_of(struct emitter *e, const struct node *access) {
    return &e->stretches[log2_of((uint64_t)elem_bytes(array_of(e, access)->elem))];
}

/* ---- What the whole kernel does ---- */

static void survey_access(struct node *node, void *data) {
    struct emitter *e = data;
    if (!is_shared(node)) return;
    const struct array *array = array_of(e, node);
    struct stretch *stretch = stretch_of(e, node);
    if (!stretch->width) *stretch = (struct stretch){array->offset, 0, 16};
    stretch->start = min_int(stretch->start, array->offset / 16 * 16);
    stretch->end = max_int(stretch->end, array->offset + array->bytes);
    stretch->width = min_int(stretch->width, access_bytes(node));
}

void spirv_survey_memory(struct emitter *e) {
    e->ordered = shader_find_ordered(e->kernel);
    ir_walk(e->kernel->body, survey_access, e);
}

/* Accesses to shared memory make themselves available and visible; those to tensors are cheaper
 * when the barrier does that for all of them. */
void spirv_barrier(struct emitter *e) {
    struct spirv_module *m = e->m;
    uint32_t semantics =
        SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
    for (int i = 0; i < e->kernel->tensors.count; i++)
        if (e->ordered[i])
            semantics |= SpvMemorySemanticsUniformMemoryMask | SpvMemorySemanticsMakeAvailableMask |
                         SpvMemorySemanticsMakeVisibleMask;
    spv group = spirv_word(m, SpvScopeWorkgroup);
    spirv_do(m, SpvOpControlBarrier, IDS(group, group, spirv_word(m, semantics)));
}

void spirv_finish_memory(struct emitter *e) {
    struct spirv_module *m = e->m;
    for (int i = 0; e->shared_views.count > 1 && i < e->shared_views.count; i++)
        spirv_decorate(m, IDS(e->shared_views.items[i], SpvDecorationAliased));
    if (!*spirv_memo(m, IDS(MEMO_INDEXING_64))) return;
    spirv_need(m, SpvCapabilityShader64BitIndexingEXT);
    spirv_write(m, &m->sections[SECTION_ENTRY], SpvOpExecutionMode,
                IDS(e->entry, SpvExecutionModeShader64BitIndexingEXT));
}

/* ---- Pointers ---- */

static spv integer_type(struct emitter *e, int bytes) {
    if (bytes >= 4) return spirv_words_type(e->m, bytes / 4);
    return spirv_declare(e->m, SpvOpTypeInt, 0, IDS(8 * (spv)bytes, 0));
}

/* For a use of a narrow integer that is more than a load, a store or a conversion. */
static void need_integer(struct emitter *e, int bytes) {
    if (bytes < 4) spirv_need(e->m, bytes == 1 ? SpvCapabilityInt8 : SpvCapabilityInt16);
}

static spv block_of(struct spirv_module *m, spv member) {
    spv block = spirv_declare_new(m, SpvOpTypeStruct, 0, IDS(member));
    spirv_decorate(m, IDS(block, SpvDecorationBlock));
    spirv_decorate_member(m, IDS(block, 0, SpvDecorationOffset, 0));
    return block;
}

/* The type of a pointer to a block that is an array in the tensor. An `out` tensor is read where a
 * store must replace part of a word. */
static spv tensor_view(struct emitter *e, int index, spv type, int width) {
    struct spirv_module *m = e->m;
    const struct tensor *tensor = &e->kernel->tensors.items[index];
    spv *view = spirv_memo(m, IDS(MEMO_TENSOR_VIEW, (spv)index, type));
    if (*view) return *view;

    if (width < 4)
        spirv_need(m, width == 1 ? SpvCapabilityStorageBuffer8BitAccess
                                 : SpvCapabilityStorageBuffer16BitAccess);
    spv array = spirv_declare_new(m, SpvOpTypeRuntimeArray, 0, IDS(type));
    spirv_decorate(m, IDS(array, SpvDecorationArrayStride, (spv)width));
    spv block = block_of(m, array);
    spirv_name(e, block, tensor->name);
    int bytes = elem_bytes(tensor->elem);
    bool by_words = bytes < 4 && (usable_width(e, bytes) == 4 || usable_width(e, 2) == 4);
    if (tensor_is_constant(tensor))
        spirv_decorate_member(m, IDS(block, 0, SpvDecorationNonWritable));
    if (tensor->access == TILEC_PARAM_OUT && !tensor->facts.aliased && !(by_words && width == 4))
        spirv_decorate_member(m, IDS(block, 0, SpvDecorationNonReadable));
    return *view = spirv_pointer_type(m, SpvStorageClassPhysicalStorageBuffer, block);
}

spv spirv_tensor_array(struct emitter *e, int tensor, spv address, spv type, int width, spv index) {
    struct spirv_module *m = e->m;
    spv block = spirv_op(m, is_pair(e, TILEC_U64) ? SpvOpBitcast : SpvOpConvertUToPtr,
                         tensor_view(e, tensor, type, width), IDS(address));
    spv pointer = spirv_pointer_type(m, SpvStorageClassPhysicalStorageBuffer, type);
    return spirv_op(m, SpvOpAccessChain, pointer, IDS(block, spirv_word(m, 0), index));
}

static spv add_immediate(struct emitter *e, const struct location *at, spv i64) {
    uint64_t imm = at->access->at.imm;
    return imm ? spirv_add_i64(e, i64, spirv_constant(e, TILEC_I64, imm)) : i64;
}

/* The constant comes last, for the driver to fold into the instruction. */
static spv address_of(struct emitter *e, const struct location *at) {
    spv start = spirv_tensor_address(e, at->access->at.tensor);
    return add_immediate(e, at, spirv_add_i64(e, start, at->offset));
}

/* Without 64-bit indexing an index reaches only 4 GiB, so each access has its own pointer. */
static spv tensor_pointer(struct emitter *e, const struct location *at, spv type) {
    struct spirv_module *m = e->m;
    int tensor = at->access->at.tensor;
    spv i64 = spirv_plain_type(e, TILEC_I64);
    if (vulkan_has(e->target, VULKAN_INDEXING_64) &&
        e->kernel->tensors.items[tensor].facts.aligned) {
        *spirv_memo(m, IDS(MEMO_INDEXING_64)) = true;
        spv shift = spirv_word(m, (spv)log2_of((uint64_t)at->width));
        spv index =
            spirv_op(m, SpvOpShiftRightLogical, i64, IDS(add_immediate(e, at, at->offset), shift));
        return spirv_tensor_array(e, tensor, spirv_tensor_address(e, tensor), type, at->width,
                                  index);
    }
    spv address = address_of(e, at);
    if (is_pair(e, TILEC_I64) && at->access->op != OP_GLOBAL_ATOMIC)
        need_integer(e, at->width); /* to bitcast the pair to a pointer to one */
    if (at->width > at->bytes)
        address = spirv_op(m, SpvOpBitwiseAnd, i64,
                           IDS(address, spirv_constant(e, TILEC_I64, ~UINT64_C(3))));
    return spirv_tensor_array(e, tensor, address, type, at->width, spirv_word(m, 0));
}

static spv shared_view(struct emitter *e, const struct location *at, spv type) {
    struct spirv_module *m = e->m;
    const struct stretch *stretch = stretch_of(e, at->access);
    bool aliased = target_has(e->target, HAS_SHARED_ALIASING);
    int width = at->width;
    spv *view =
        spirv_memo(m, IDS(MEMO_SHARED_VIEW, aliased ? type : (spv)(stretch - e->stretches)));
    if (*view) return *view;

    int bytes = aliased ? e->kernel->plan->shared_bytes : stretch->end - stretch->start;
    spv length = spirv_word(m, (spv)(round_up(bytes, width) / width));
    spv array = spirv_declare_new(m, SpvOpTypeArray, 0, IDS(type, length));
    if (aliased) {
        spirv_need(m, SpvCapabilityWorkgroupMemoryExplicitLayoutKHR);
        if (width == 1) spirv_need(m, SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR);
        if (width == 2) spirv_need(m, SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR);
        spirv_decorate(m, IDS(array, SpvDecorationArrayStride, (spv)width));
        *view = spirv_global(m, SpvStorageClassWorkgroup, block_of(m, array));
        LIST_PUSH(m->arena, e->shared_views, *view);
    } else {
        need_integer(e, width);
        *view = spirv_global(m, SpvStorageClassWorkgroup, array);
    }
    spirv_name(e, *view, "shared");
    return *view;
}

static spv shared_offset(struct emitter *e, const struct location *at) {
    spv constant = spirv_word(e->m, (spv)at->constant);
    return at->offset ? spirv_word_op(e->m, SpvOpIAdd, at->offset, constant) : constant;
}

/* Here too the constant comes last where it can, so that neighbours share the rest. */
static spv shared_pointer(struct emitter *e, const struct location *at, spv type, int piece) {
    struct spirv_module *m = e->m;
    bool apart = at->constant % at->width == 0;
    spv index = spirv_word(m, (spv)((apart ? at->constant / at->width : 0) + piece));
    spv rest = apart ? at->offset : shared_offset(e, at);
    if (rest) {
        spv shift = spirv_word(m, (spv)log2_of((uint64_t)at->width));
        rest = spirv_word_op(m, SpvOpShiftRightArithmetic, rest, shift);
        index = spirv_word_op(m, SpvOpIAdd, rest, index);
    }
    spv pointer = spirv_pointer_type(m, SpvStorageClassWorkgroup, type);
    spv view = shared_view(e, at, type);
    if (!target_has(e->target, HAS_SHARED_ALIASING))
        return spirv_op(m, SpvOpAccessChain, pointer, IDS(view, index));
    return spirv_op(m, SpvOpAccessChain, pointer, IDS(view, spirv_word(m, 0), index));
}

/* Only shared memory is accessed in several pieces. */
static spv pointer_to(struct emitter *e, const struct location *at, int piece) {
    spv type = integer_type(e, at->width);
    return is_shared(at->access) ? shared_pointer(e, at, type, piece) : tensor_pointer(e, at, type);
}

static struct location locate(struct emitter *e, const struct node *access) {
    struct location at = {access, access_bytes(access), 0, 0, 0};
    at.width = usable_width(e, at.bytes);
    const struct node *offset = access->args[0];
    if (is_shared(access)) {
        at.constant = array_of(e, access)->offset + (int)access->at.imm;
        if (!target_has(e->target, HAS_SHARED_ALIASING)) {
            at.constant -= stretch_of(e, access)->start;
            at.width = usable_width(e, stretch_of(e, access)->width);
        }
        const struct node *last = offset->op == OP_ADD ? offset->args[1] : offset;
        if (last->op == OP_CONST) {
            at.constant += (int)number_to_integer(TILEC_I32, last->at.imm);
            offset = last == offset ? NULL : offset->args[0];
        }
    }
    if (offset) at.offset = spirv_plain(e, spirv_scalar(e, offset));
    return at;
}

/* ---- Loads and stores ---- */

/* The two memory operands of a load or a store. */
static void memory_operands(struct emitter *e, const struct location *at, uint32_t operands[2]) {
    if (is_shared(at->access)) {
        operands[0] = SpvMemoryAccessNonPrivatePointerMask |
                      (at->access->type.elem ? SpvMemoryAccessMakePointerVisibleMask
                                             : SpvMemoryAccessMakePointerAvailableMask);
        operands[1] = spirv_word(e->m, SpvScopeWorkgroup);
    } else {
        operands[0] = SpvMemoryAccessAlignedMask;
        if (e->ordered[at->access->at.tensor]) operands[0] |= SpvMemoryAccessNonPrivatePointerMask;
        operands[1] = (uint32_t)at->width;
    }
}

static spv atomic_scope(struct emitter *e, const struct location *at) {
    return spirv_word(e->m, is_shared(at->access) ? SpvScopeWorkgroup : SpvScopeQueueFamily);
}

static spv relaxed(struct emitter *e) { return spirv_word(e->m, 0); }

/* Where in their word the bytes start, in bits. */
static spv first_bit(struct emitter *e, const struct location *at) {
    struct spirv_module *m = e->m;
    spv low = is_shared(at->access) ? shared_offset(e, at) : spirv_low_word(e, address_of(e, at));
    low = spirv_word_op(m, SpvOpBitwiseAnd, low, spirv_word(m, 3));
    return spirv_word_op(m, SpvOpShiftLeftLogical, low, spirv_word(m, 3));
}

static spv load_piece(struct emitter *e, const struct location *at, int piece) {
    uint32_t memory[2];
    memory_operands(e, at, memory);
    return spirv_op(e->m, SpvOpLoad, integer_type(e, at->width),
                    IDS(pointer_to(e, at, piece), memory[0], memory[1]));
}

/* Another thread may be replacing the word's other bytes. */
static spv load_part_of_word(struct emitter *e, const struct location *at) {
    struct spirv_module *m = e->m;
    spv type = spirv_word_type(m), word;
    if (is_shared(at->access) || e->ordered[at->access->at.tensor])
        word = spirv_op(m, SpvOpAtomicLoad, type,
                        IDS(pointer_to(e, at, 0), atomic_scope(e, at), relaxed(e)));
    else
        word = load_piece(e, at, 0);
    return spirv_op(m, SpvOpBitFieldUExtract, type,
                    IDS(word, first_bit(e, at), spirv_word(m, 8 * (spv)at->bytes)));
}

static void load_words(struct emitter *e, const struct location *at, spv *words) {
    struct spirv_module *m = e->m;
    if (at->width > at->bytes) {
        words[0] = load_part_of_word(e, at);
        return;
    }
    for (int byte = 0; byte < at->bytes; byte += at->width) {
        spv piece = load_piece(e, at, byte / at->width), *word = &words[byte / 4];
        if (at->width < 4) piece = spirv_op(m, SpvOpUConvert, spirv_word_type(m), IDS(piece));
        if (byte % 4) {
            piece =
                spirv_word_op(m, SpvOpShiftLeftLogical, piece, spirv_word(m, (spv)byte % 4 * 8));
            piece = spirv_word_op(m, SpvOpBitwiseOr, *word, piece);
        }
        *word = piece;
        for (int i = 0; at->width > 4 && i < at->width / 4; i++)
            word[i] = spirv_op(m, SpvOpCompositeExtract, spirv_word_type(m), IDS(piece, (spv)i));
    }
}

/* A guarded load's block holds nothing that waits for it, so that the next one can start. */
void spirv_load(struct emitter *e, const struct node *node) {
    int count = word_count(node->type);
    spv *words = NEW_ARRAY(e->m->arena, spv, count);
    struct location at = locate(e, node);
    if (is_shared(node)) {
        load_words(e, &at, words);
    } else {
        const spv *otherwise = spirv_words(e, node->args[2]);
        if (vulkan_has(e->target, VULKAN_EAGER_LOADS))
            at.offset =
                spirv_add_i64(e, at.offset, spirv_widen_word(e, spirv_varying_zero(e), false));
        struct guarded guarded = spirv_begin_guarded(e, node->args[1]);
        load_words(e, &at, words);
        spirv_end_guarded(e, &guarded);
        for (int i = 0; i < count; i++)
            words[i] = spirv_merge(e, &guarded, spirv_word_type(e->m), words[i], otherwise[i]);
    }
    spirv_define_words(e, node, words);
}

static void store_part_of_word(struct emitter *e, const struct location *at, spv value) {
    struct spirv_module *m = e->m;
    spv type = spirv_word_type(m), pointer = pointer_to(e, at, 0), bit = first_bit(e, at);
    spv scope = atomic_scope(e, at), order = relaxed(e);
    spv first = spirv_op(m, SpvOpAtomicLoad, type, IDS(pointer, scope, order));
    spv before = m->label, loop = spirv_id(m), after = spirv_id(m), found = spirv_id(m);
    spirv_do(m, SpvOpBranch, IDS(loop));

    spirv_label(m, loop);
    spv guess = spirv_op(m, SpvOpPhi, type, IDS(first, before, found, loop));
    spv next = spirv_op(m, SpvOpBitFieldInsert, type,
                        IDS(guess, value, bit, spirv_word(m, 8 * (spv)at->bytes)));
    spirv_do(m, SpvOpAtomicCompareExchange,
             IDS(type, found, pointer, scope, order, order, next, guess));
    spv swapped = spirv_op(m, SpvOpIEqual, spirv_bool_type(m), IDS(found, guess));
    spirv_do(m, SpvOpLoopMerge, IDS(after, loop, 0));
    spirv_do(m, SpvOpBranchConditional, IDS(swapped, after, loop));
    spirv_label(m, after);
}

static void store_words(struct emitter *e, const struct location *at, const spv *words) {
    struct spirv_module *m = e->m;
    if (at->width > at->bytes) {
        store_part_of_word(e, at, words[0]);
        return;
    }
    uint32_t memory[2];
    memory_operands(e, at, memory);
    spv type = integer_type(e, at->width);
    for (int byte = 0; byte < at->bytes; byte += at->width) {
        spv piece = words[byte / 4];
        if (byte % 4)
            piece =
                spirv_word_op(m, SpvOpShiftRightLogical, piece, spirv_word(m, (spv)byte % 4 * 8));
        if (at->width < 4) piece = spirv_op(m, SpvOpUConvert, type, IDS(piece));
        if (at->width > 4)
            piece = spirv_op(m, SpvOpCompositeConstruct, type, at->width / 4, words + byte / 4);
        spirv_do(m, SpvOpStore,
                 IDS(pointer_to(e, at, byte / at->width), piece, memory[0], memory[1]));
    }
}

void spirv_store(struct emitter *e, const struct node *node) {
    struct location at = locate(e, node);
    const spv *words = spirv_words(e, node->args[2]);
    struct guarded guarded = spirv_begin_guarded(e, node->args[1]);
    store_words(e, &at, words);
    spirv_print(e, node, words);
    spirv_end_guarded(e, &guarded);
}

struct fragment_access spirv_fragment_access(struct emitter *e, const struct node *node) {
    struct location at = locate(e, node);
    uint32_t memory[2];
    memory_operands(e, &at, memory);
    int stride = node->at.count * elem_bytes(array_of(e, node)->elem) / at.width;
    spv pointer = pointer_to(e, &at, 0);
    return (struct fragment_access){pointer, spirv_word(e->m, (spv)stride), memory[0], memory[1]};
}

/* ---- Atomics ---- */

static spv integer_atomic(struct emitter *e, const struct location *at) {
    static const int instructions[][2] = {
        [ATOMIC_ADD] = {SpvOpAtomicIAdd, SpvOpAtomicIAdd},
        [ATOMIC_MIN] = {SpvOpAtomicUMin, SpvOpAtomicSMin},
        [ATOMIC_MAX] = {SpvOpAtomicUMax, SpvOpAtomicSMax},
        [ATOMIC_SWAP] = {SpvOpAtomicExchange, SpvOpAtomicExchange},
    };
    const struct node *node = at->access;
    if (at->bytes == 8) spirv_need(e->m, SpvCapabilityInt64Atomics);
    spv type = spirv_plain_type(e, node->type.elem);
    spv pointer = at->bytes == 4 ? pointer_to(e, at, 0) : tensor_pointer(e, at, type);
    spv scope = atomic_scope(e, at), order = relaxed(e), value = spirv_operand(e, node, 2);
    if (node->at.atomic == ATOMIC_CAS)
        return spirv_op(e->m, SpvOpAtomicCompareExchange, type,
                        IDS(pointer, scope, order, order, value, spirv_operand(e, node, 3)));
    return spirv_op(e->m, instructions[node->at.atomic][elem_is_signed(node->type.elem)], type,
                    IDS(pointer, scope, order, value));
}

/* Adds -0, which changes no number, to the other half of the word. */
static spv add_in_pair(struct emitter *e, struct location at) {
    struct spirv_module *m = e->m;
    at.width = 4;
    spirv_need(m, SpvCapabilityAtomicFloat16VectorNV);
    spirv_need(m, SpvCapabilityStorageBuffer16BitAccess);
    spv word = spirv_word_type(m), bit = first_bit(e, &at), bits = spirv_word(m, 16);
    spv pair = spirv_declare(m, SpvOpTypeVector, 0, IDS(spirv_native_type(e, TILEC_F16), 2));
    spv value = spirv_op(m, SpvOpBitFieldInsert, word,
                         IDS(spirv_word(m, 0x80008000), spirv_operand(e, at.access, 2), bit, bits));
    value = spirv_op(m, SpvOpBitcast, pair, IDS(value));
    spv old = spirv_op(m, SpvOpAtomicFAddEXT, pair,
                       IDS(tensor_pointer(e, &at, pair), atomic_scope(e, &at), relaxed(e), value));
    old = spirv_op(m, SpvOpBitcast, word, IDS(old));
    return spirv_op(m, SpvOpBitFieldUExtract, word, IDS(old, bit, bits));
}

static spv float_atomic(struct emitter *e, const struct location *at) {
    static const uint32_t capabilities[][2] = {
        [TILEC_F16] = {0, SpvCapabilityAtomicFloat16AddEXT},
        [TILEC_F32] = {SpvCapabilityAtomicFloat32MinMaxEXT, SpvCapabilityAtomicFloat32AddEXT},
        [TILEC_F64] = {SpvCapabilityAtomicFloat64MinMaxEXT, SpvCapabilityAtomicFloat64AddEXT},
    };
    const struct node *node = at->access;
    tilec_type elem = node->type.elem;
    bool adds = node->at.atomic == ATOMIC_ADD;
    if (elem == TILEC_F16 && !target_has(e->target, HAS_ATOMIC_F16_ADD)) return add_in_pair(e, *at);

    spirv_need(e->m, capabilities[elem][adds]);
    int op = adds                            ? SpvOpAtomicFAddEXT
             : node->at.atomic == ATOMIC_MIN ? SpvOpAtomicFMinEXT
                                             : SpvOpAtomicFMaxEXT;
    spv type = spirv_native_type(e, elem), value = spirv_native(e, spirv_scalar(e, node->args[2]));
    spv old = spirv_op(e->m, op, type,
                       IDS(tensor_pointer(e, at, type), atomic_scope(e, at), relaxed(e), value));
    return spirv_plain(e,
                       (struct scalar){elem, old, is_narrow(elem) ? FORM_NATIVE : FORM_PLAIN, 0});
}

void spirv_atomic(struct emitter *e, const struct node *node) {
    tilec_type type = node->type.elem;
    struct location at = locate(e, node);
    struct guarded guarded = spirv_begin_guarded(e, node->args[1]);
    spv old = elem_is_float(type) ? float_atomic(e, &at) : integer_atomic(e, &at);
    spirv_end_guarded(e, &guarded);
    old = spirv_merge(e, &guarded, spirv_plain_type(e, type), old, spirv_constant(e, type, 0));
    value_of(e, node)->scalar = (struct scalar){type, old, FORM_PLAIN, 0};
}
