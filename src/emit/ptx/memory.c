/* Operations that take addresses, and the matrix instructions. */
#include "emit/ptx/printer.h"

#include <inttypes.h>

/* ---- Addresses ---- */

const struct node *ptx_offset_base(const struct node *offset) {
    if (offset->op == OP_CONST) return NULL;
    return offset->op == OP_ADD && offset->args[1]->op == OP_CONST ? offset->args[0] : offset;
}

/* What ptx_offset_base leaves out. */
static uint64_t offset_constant(const struct node *offset) {
    const struct node *base = ptx_offset_base(offset);
    return !base ? offset->at.imm : base == offset ? 0 : offset->args[1]->at.imm;
}

static const char *address_text(struct printer *p, const char *base, int32_t constant) {
    if (!constant) return arena_printf(p->arena, "[%s]", base);
    return arena_printf(p->arena, "[%s+%" PRId32 "]", base, constant);
}

static const char *global_address(struct printer *p, const struct node *access, int operand,
                                  uint64_t extra) {
    const char **tensor = &p->tensors[access->at.tensor];
    if (!*tensor) {
        const char *generic = ptx_register(p, DOUBLE_WORDS);
        *tensor = ptx_register(p, DOUBLE_WORDS);
        ptx_prologue_line(p, "ld.param.u64 %s, [tensor%d]", generic, access->at.tensor);
        ptx_prologue_line(p, "cvta.to.global.u64 %s, %s", *tensor, generic);
    }
    const char *address = ptx_register(p, DOUBLE_WORDS);
    ptx_line(p, "add.s64 %s, %s, %s", address, *tensor, ptx_operand(p, access, operand));
    if ((int64_t)extra == (int32_t)extra) return address_text(p, address, (int32_t)extra);

    const char *far = ptx_register(p, DOUBLE_WORDS);
    ptx_line(p, "add.s64 %s, %s, 0x%" PRIx64, far, address, extra);
    return address_text(p, far, 0);
}

static const char *shared_base(struct printer *p) {
    if (!p->shared_base) {
        p->shared_base = ptx_register(p, WORDS);
        ptx_prologue_line(p, "mov.u32 %s, shared_memory", p->shared_base);
    }
    return p->shared_base;
}

/* Whether an earlier line has made it. If not, it has a register for the caller to set. */
static bool is_at_hand(struct printer *p, struct derived *derived) {
    for (const struct block *block = p->block; block;
         block = block->owner ? block->owner->block : NULL)
        if (block == derived->block) return true;
    *derived = (struct derived){ptx_register(p, WORDS), p->block};
    return false;
}

static const char *shared_address(struct printer *p, const struct node *offset, int array,
                                  uint64_t extra) {
    const char *name = shared_base(p);
    const struct node *base = ptx_offset_base(offset);
    if (base) {
        struct derived *address = &p->values[base->id].shared_address;
        if (!is_at_hand(p, address))
            ptx_line(p, "add.s32 %s, %s, %s", address->name, name, ptx_parts(p, base)[0]);
        name = address->name;
    }
    extra += (uint64_t)p->kernel->arrays.items[array].offset + offset_constant(offset);
    return address_text(p, name, (int32_t)extra);
}

/* Of an operation whose first operand, plus its constant, is an offset in its array. */
static const char *array_address(struct printer *p, const struct node *node) {
    return shared_address(p, node->args[0], node->at.array, node->at.imm);
}

/* ---- Loads, stores and atomics ---- */

/* "@%p1 ", or nothing. */
static const char *guard_of(struct printer *p, const struct node *node) {
    if (ir_equals(node->args[1], 1)) return "";
    return arena_printf(p->arena, "@%s ", ptx_operand(p, node, 1));
}

static const char *access_suffix(struct printer *p, struct type type) {
    int count = ptx_part_count(type), bits = 8 * type_bytes(type) / count;
    return count == 1 ? arena_printf(p->arena, "b%d", bits)
                      : arena_printf(p->arena, "v%d.b%d", count, bits);
}

static const char *access_data(struct printer *p, const struct node *value) {
    return ptx_part_count(value->type) == 1 ? ptx_parts(p, value)[0] : ptx_list(p, value);
}

void ptx_global_load(struct printer *p, const struct node *node) {
    const char *address = global_address(p, node, 0, node->at.imm), *guard = guard_of(p, node);
    ptx_define(p, node);
    if (*guard) ptx_move(p, node, node->args[2]);
    /* A kernel that starts early may see the one before it still writing its inputs. */
    bool constant = tensor_is_constant(access_tensor(p->kernel, node)) &&
                    !target_has(p->kernel->target, HAS_EARLY_LAUNCH);
    ptx_line(p, "%sld.global%s.%s %s, %s", guard, constant ? ".nc" : "",
             access_suffix(p, node->type), access_data(p, node), address);
}

/* Lanes read different entries, which the constant cache would serve one by one. */
void ptx_lookup(struct printer *p, const struct node *node) {
    const char *table = ptx_register(p, DOUBLE_WORDS), *address = ptx_register(p, DOUBLE_WORDS);
    ptx_line(p, "mov.u64 %s, table%d", table, node->at.table->number);
    ptx_line(p, "mad.wide.u32 %s, %s, 4, %s", address, ptx_operand(p, node, 0), table);
    ptx_line(p, "ld.global.nc.b32 %s, [%s]", ptx_define(p, node), address);
}

void ptx_shared_load(struct printer *p, const struct node *node) {
    const char *address = array_address(p, node);
    ptx_define(p, node);
    ptx_line(p, "ld.shared.%s %s, %s", access_suffix(p, node->type), access_data(p, node), address);
}

void ptx_store(struct printer *p, const struct node *node) {
    bool global = node->op == OP_GLOBAL_STORE;
    const char *address =
        global ? global_address(p, node, 0, node->at.imm) : array_address(p, node);
    const char *guard = guard_of(p, node);
    ptx_line(p, "%sst.%s.%s %s, %s", guard, global ? "global" : "shared",
             access_suffix(p, node->args[2]->type), address, access_data(p, node->args[2]));
}

static const char *atomic_suffix(const struct node *node) {
    tilec_type type = node->type.elem;
    if (node->at.atomic == ATOMIC_SWAP || node->at.atomic == ATOMIC_CAS)
        return ptx_part_type(node->type);
    if (elem_bytes(type) == 2) return type == TILEC_F16 ? "noftz.f16" : "noftz.bf16";
    return ptx_number_type(node->at.atomic == ATOMIC_ADD && type == TILEC_I64 ? TILEC_U64 : type);
}

/* Atomics are relaxed and reach the whole device unless they say otherwise. */
void ptx_atomic(struct printer *p, const struct node *node) {
    static const char *const names[] = {[ATOMIC_ADD] = "add",
                                        [ATOMIC_MIN] = "min",
                                        [ATOMIC_MAX] = "max",
                                        [ATOMIC_SWAP] = "exch",
                                        [ATOMIC_CAS] = "cas"};
    bool global = node->op == OP_GLOBAL_ATOMIC;
    const char *address =
        global ? global_address(p, node, 0, node->at.imm) : array_address(p, node);
    const char *guard = guard_of(p, node);
    const char *values = ptx_operand(p, node, 2), *result = ptx_define(p, node);
    if (node->at.atomic == ATOMIC_CAS)
        values = arena_printf(p->arena, "%s, %s", ptx_operand(p, node, 3), values);
    if (*guard) ptx_line(p, "mov.%s %s, 0", ptx_part_type(node->type), result);
    ptx_line(p, "%satom%s.%s.%s.%s %s, %s, %s", guard, node->at.fenced ? ".acq_rel.gpu" : "",
             global ? "global" : "shared", names[node->at.atomic], atomic_suffix(node), result,
             address, values);
}

void ptx_matrix_move(struct printer *p, const struct node *node) {
    bool load = node->op == OP_MATRIX_LOAD;
    const struct node *value = load ? node : node->args[1];
    const char *address = array_address(p, node);
    if (load) ptx_define(p, node);
    const char *list = ptx_list(p, value);
    ptx_line(p, "%smatrix.sync.aligned.m8n8.x%d%s.shared.b16 %s, %s", load ? "ld" : "st",
             ptx_part_count(value->type), node->at.transposed ? ".trans" : "",
             load ? list : address, load ? address : list);
}

/* ---- Copies in the background ---- */

void ptx_copy(struct printer *p, const struct node *node) {
    const char *to = array_address(p, node), *from = global_address(p, node, 1, 0);
    if (ir_equals(node->args[2], 16))
        ptx_line(p, "cp.async.cg.shared.global %s, %s, 16", to, from);
    else
        ptx_line(p, "cp.async.cg.shared.global %s, %s, 16, %s", to, from, ptx_operand(p, node, 2));
}

void ptx_mbarrier(struct printer *p, const struct node *node) {
    const char *mbarrier = shared_address(p, node->args[0], node->at.array, 0);
    if (node->op == OP_MBARRIER_INIT) {
        ptx_line(p, "mbarrier.init.shared::cta.b64 %s, %d", mbarrier, node->at.count);
    } else if (node->op == OP_MBARRIER_WAIT) {
        const char *over = ptx_register(p, PREDICATES);
        ptx_label(p, "wait", node);
        ptx_line(p, "mbarrier.try_wait.parity.shared::cta.b64 %s, %s, %s", over, mbarrier,
                 ptx_operand(p, node, 1));
        ptx_line(p, "@!%s bra $wait%d", over, node->id);
    } else if (node->at.imm) {
        ptx_line(p, "%smbarrier.arrive.expect_tx.shared::cta.b64 _, %s, %d", guard_of(p, node),
                 mbarrier, (int)node->at.imm);
    } else {
        ptx_line(p, "%smbarrier.arrive.shared::cta.b64 _, %s", guard_of(p, node), mbarrier);
    }
}

/* "[map, {coordinates}]", from the operands that start at `first`. */
static const char *box_address(struct printer *p, const struct node *node, int first) {
    const char **map = &p->boxes[node->at.imm];
    if (!*map) {
        const char *param = ptx_register(p, DOUBLE_WORDS);
        *map = ptx_register(p, DOUBLE_WORDS);
        ptx_prologue_line(p, "mov.u64 %s, box%d", param, (int)node->at.imm);
        ptx_prologue_line(p, "cvta.param.u64 %s, %s", *map, param);
        /* The first subgroup is busy with the mbarriers, so the second fetches the map. */
        const char *thread = ptx_register(p, WORDS), *fetches = ptx_register(p, PREDICATES);
        ptx_prologue_line(p, "mov.u32 %s, %%tid.x", thread);
        ptx_prologue_line(p, "setp.eq.u32 %s, %s, 32", fetches, thread);
        ptx_prologue_line(p, "@%s prefetch.tensormap [%s]", fetches, *map);
    }
    struct text text = {.arena = p->arena};
    text_printf(&text, "[%s, ", *map);
    for (int i = first; i < node->arg_count; i++)
        text_printf(&text, "%s%s", i == first ? "{" : ", ", ptx_operand(p, node, i));
    text_puts(&text, "}]");
    return text.data;
}

static const char *evict_first(struct printer *p) {
    if (p->evict_first) return p->evict_first;
    p->evict_first = ptx_register(p, DOUBLE_WORDS);
    ptx_prologue_line(p, "createpolicy.fractional.L2::evict_first.b64 %s, 1.0", p->evict_first);
    return p->evict_first;
}

void ptx_tma_copy(struct printer *p, const struct node *node) {
    const struct box *described = &p->kernel->plan->boxes.items[node->at.imm];
    int rank = described->rank;
    const char *box = box_address(p, node, node->arg_count - rank);
    const char *hint = described->streamed ? ".L2::cache_hint" : "";
    const char *policy = described->streamed ? arena_printf(p->arena, ", %s", evict_first(p)) : "";
    if (node->op == OP_TMA_PREFETCH) {
        ptx_line(p, "cp.async.bulk.prefetch.tensor.%dd.L2.global%s %s%s", rank, hint, box, policy);
        return;
    }
    const char *shared = shared_address(p, node->args[0], node->at.array, 0);
    if (node->op == OP_TMA_LOAD) {
        ptx_line(p,
                 "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes%s "
                 "%s, %s, %s%s",
                 rank, hint, shared, box, shared_address(p, node->args[1], node->at.mbarriers, 0),
                 policy);
        return;
    }
    ptx_line(p, "cp%s.async.bulk.tensor.%dd.global.shared::cta%s.bulk_group %s, %s",
             described->adds ? ".reduce" : "", rank, described->adds ? ".add" : "", box, shared);
    ptx_line(p, "cp.async.bulk.commit_group");
}

/* ---- Products ---- */

void ptx_mma(struct printer *p, const struct node *node) {
    const struct matrix_unit *unit = node->at.unit;
    const char *input = ptx_number_type(unit->input), *sum = ptx_number_type(unit->accumulator);
    ptx_define(p, node);
    ptx_line(p, "mma.sync.aligned.m%dn%dk%d.row.col.%s.%s.%s.%s %s, %s, %s, %s", unit->m, unit->n,
             unit->k, sum, input, input, sum, ptx_list(p, node), ptx_list(p, node->args[0]),
             ptx_list(p, node->args[1]), ptx_list(p, node->args[2]));
}

/* A descriptor's address field for the start of shared memory plus `base`, which may be NULL. */
static const char *address_field(struct printer *p, const struct node *base) {
    if (!p->shared_descriptor) {
        p->shared_descriptor = ptx_register(p, WORDS);
        ptx_prologue_line(p, "bfe.u32 %s, %s, 4, 14", p->shared_descriptor, shared_base(p));
    }
    if (!base) return p->shared_descriptor;
    struct derived *field = &p->values[base->id].descriptor;
    if (!is_at_hand(p, field)) {
        const char *units = ptx_register(p, WORDS);
        ptx_line(p, "shr.s32 %s, %s, 4", units, ptx_parts(p, base)[0]);
        ptx_line(p, "add.s32 %s, %s, %s", field->name, p->shared_descriptor, units);
    }
    return field->name;
}

/* The fields count 16 bytes: the address from bit 0, the leading offset from bit 16 (unused unless
 * the operand is transposed), and the stride from bit 32. The swizzle is in the top two bits. The
 * offset is a multiple of 16, so its constant, rounded up, makes good what its base loses. */
static const char *descriptor(struct printer *p, const struct shared_operand *operand,
                              const struct node *offset) {
    const char *field = address_field(p, ptx_offset_base(offset));
    uint64_t bytes =
        (uint64_t)p->kernel->arrays.items[operand->array].offset + offset_constant(offset);
    int32_t leading = operand->transposed ? operand->panel_bytes / 16 : 1;
    uint32_t mode = operand->swizzle == 128 ? 1 : operand->swizzle == 64 ? 2 : 3;

    const char *low = ptx_register(p, WORDS), *whole = ptx_register(p, DOUBLE_WORDS);
    ptx_line(p, "add.s32 %s, %s, %#" PRIx32, low, field,
             (uint32_t)(((int32_t)(bytes + 15) >> 4) + (leading << 16)));
    ptx_line(p, "mov.b64 %s, {%s, %#" PRIx32 "}", whole, low,
             mode << 30 | (uint32_t)operand->block_bytes / 16);
    return whole;
}

/* The two literal ones scale a and b. An a in registers has no flag for being transposed. */
void ptx_wgmma(struct printer *p, const struct node *node) {
    const struct matrix_unit *unit = node->at.unit;
    const struct product *product = node->at.product;
    bool in_registers = product->a.array < 0;
    const char *a =
        in_registers ? ptx_list(p, node->args[1]) : descriptor(p, &product->a, node->args[1]);
    const char *b = descriptor(p, &product->b, node->args[2]);
    const char *a_flag = in_registers ? "" : product->a.transposed ? ", 1" : ", 0";
    const char *b_flag = product->b.transposed ? ", 1" : ", 0";
    const char *input = unit->input == TILEC_F32 ? "tf32" : ptx_number_type(unit->input);
    ptx_line(p, "wgmma.mma_async.sync.aligned.m%dn%dk%d.%s.%s.%s %s, %s, %s, %s%s%s%s", unit->m,
             product->n, unit->k, ptx_number_type(unit->accumulator), input, input,
             ptx_list(p, node->args[0]), a, b, ptx_operand(p, node, 3),
             elem_is_float(unit->input) ? ", 1, 1" : "", unit->along_k ? "" : a_flag,
             unit->along_k ? "" : b_flag);
}
