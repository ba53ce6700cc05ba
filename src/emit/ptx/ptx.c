/* Prints thread IR as PTX, after the passes `expand` and `pack`. This file has the entry, the
 * control flow, and the choice of who prints each operation. Allocating registers, scheduling and
 * folding addresses further are left to ptxas. */
#include "emit/ptx/ptx.h"

#include "emit/emit.h"
#include "emit/ptx/printer.h"

#include <stdlib.h>

enum { SUBGROUP = 32, WARPGROUP = 4 * SUBGROUP };

/* ---- Some operands are folded into their user, so pure nodes are printed only if needed ---- */

static bool is_shared_offset(const struct node *node, int operand) {
    switch (node->op) {
    case OP_SHARED_LOAD:
    case OP_SHARED_STORE:
    case OP_SHARED_ATOMIC:
    case OP_MATRIX_LOAD:
    case OP_MATRIX_STORE:
    case OP_COPY:
    case OP_MBARRIER_INIT:
    case OP_MBARRIER_ARRIVE:
    case OP_MBARRIER_WAIT:
    case OP_TMA_STORE: return operand == 0;
    case OP_TMA_LOAD: return operand <= 1;
    case OP_WGMMA: return operand == 2 || (operand == 1 && node->at.product->a.array >= 0);
    default: return false;
    }
}

static bool is_needed(const struct printer *p, const struct node *node) {
    return !op_is(node->op, PURE) || p->values[node->id].needed;
}

static void mark_needed(struct printer *p, const struct block *block) {
    for (const struct node *node = block->last; node; node = node->prev) {
        if (!is_needed(p, node)) continue;
        for (int i = 0; node->control && i < node->control->block_count; i++)
            mark_needed(p, node->control->blocks[i]);
        for (int i = 0; i < node->arg_count; i++) {
            const struct node *source = node->args[i];
            if (is_shared_offset(node, i)) source = ptx_offset_base(source);
            if (node->op == OP_VECTOR && ptx_is_made_whole(p, node, i))
                source = node->args[i]->args[0];
            if (i == 0 && ptx_masks_twice(node)) source = source->args[0];
            if (source) p->values[source->id].needed = true;
        }
    }
}

/* ---- Threads ---- */

/* In the prologue all lanes are there for the shuffle, which shows ptxas that they agree. */
static const char *subgroup(struct printer *p) {
    if (p->subgroup) return p->subgroup;
    const char *thread = ptx_register(p, WORDS), *own = ptx_register(p, WORDS);
    p->subgroup = ptx_register(p, WORDS);
    ptx_prologue_line(p, "mov.u32 %s, %%tid.x", thread);
    ptx_prologue_line(p, "shr.u32 %s, %s, %d", own, thread, log2_of(SUBGROUP));
    ptx_prologue_line(p, "shfl.sync.idx.b32 %s, %s, 0, 31, 0xffffffff", p->subgroup, own);
    return p->subgroup;
}

static void print_elect(struct printer *p, const struct node *node) {
    if (p->architecture >= 90) {
        ptx_line(p, "elect.sync _|%s, 0xffffffff", ptx_define(p, node));
        return;
    }
    const char *lane = ptx_register(p, WORDS);
    ptx_line(p, "mov.u32 %s, %%laneid", lane);
    ptx_line(p, "setp.eq.u32 %s, %s, 0", ptx_define(p, node), lane);
}

static void print_shuffle(struct printer *p, const struct node *node) {
    const char *value = ptx_operand(p, node, 0), *result = ptx_define(p, node);
    if (node->op == OP_SHUFFLE)
        ptx_line(p, "shfl.sync.idx.b32 %s, %s, %s, 31, 0xffffffff", result, value,
                 ptx_operand(p, node, 1));
    else
        ptx_line(p, "shfl.sync.bfly.b32 %s, %s, %d, 31, 0xffffffff", result, value,
                 (int)node->at.imm);
}

static void print_barrier(struct printer *p, const struct node *node) {
    int number = (int)node->at.imm;
    if (node->op == OP_VOTE)
        ptx_line(p, "bar.red.or.pred %s, %d, %d, %s", ptx_define(p, node), number, node->at.count,
                 ptx_operand(p, node, 0));
    else if (node->op == OP_BARRIER && number == 0)
        ptx_line(p, "bar.sync 0");
    else
        ptx_line(p, "bar.%s %d, %d", node->op == OP_BARRIER ? "sync" : "arrive", number,
                 node->at.count);
}

/* ---- Control ---- */

static void print_node(struct printer *p, const struct node *node);

static void print_block(struct printer *p, const struct block *block) {
    const struct block *outer = p->block;
    p->block = block;
    p->depth++;
    EACH_NODE(node, block) {
        if (is_needed(p, node)) print_node(p, node);
    }
    p->depth--;
    p->block = outer;
}

/* The distance to the end fits an unsigned number, where the counter's next value might wrap. */
static void print_for(struct printer *p, const struct node *node) {
    const struct block *body = node->control->blocks[0];
    int bits = 8 * type_bytes(body->args[0]->type);
    const char *low = ptx_operand(p, node, 0), *high = ptx_operand(p, node, 1);
    const char *step = ptx_operand(p, node, 2), *counter = ptx_define(p, body->args[0]);
    const char *empty = ptx_register(p, PREDICATES), *more = ptx_register(p, PREDICATES);
    const char *distance = ptx_register(p, bits == 32 ? WORDS : DOUBLE_WORDS);

    ptx_line(p, "mov.b%d %s, %s", bits, counter, low);
    ptx_line(p, "setp.ge.s%d %s, %s, %s", bits, empty, counter, high);
    ptx_line(p, "@%s bra $done%d", empty, node->id);
    ptx_label(p, "loop", node);
    p->has_loops = true;
    print_block(p, body);
    if (ir_equals(node->args[2], 1)) {
        ptx_line(p, "add.s%d %s, %s, 1", bits, counter, counter);
        ptx_line(p, "setp.lt.s%d %s, %s, %s", bits, more, counter, high);
    } else {
        ptx_line(p, "sub.s%d %s, %s, %s", bits, distance, high, counter);
        ptx_line(p, "setp.gt.u%d %s, %s, %s", bits, more, distance, step);
        ptx_line(p, "add.s%d %s, %s, %s", bits, counter, counter, step);
    }
    ptx_line(p, "@%s bra $loop%d", more, node->id);
    ptx_label(p, "done", node);
}

static void print_while(struct printer *p, const struct node *node) {
    ptx_label(p, "loop", node);
    p->has_loops = true;
    print_block(p, node->control->blocks[0]);
    ptx_line(p, "bra $loop%d", node->id);
    ptx_label(p, "done", node);
}

static void print_if(struct printer *p, const struct node *node) {
    struct block *const *blocks = node->control->blocks;
    bool has_else = blocks[1]->first != blocks[1]->last;
    ptx_line(p, "@!%s bra $%s%d", ptx_operand(p, node, 0), has_else ? "else" : "done", node->id);
    print_block(p, blocks[0]);
    if (has_else) {
        ptx_line(p, "bra $done%d", node->id);
        ptx_label(p, "else", node);
        print_block(p, blocks[1]);
    }
    ptx_label(p, "done", node);
}

/* What each thread starts with when one group has a multiprocessor to itself. */
static int launch_registers(const struct kernel *kernel) {
    return kernel->target->group_registers / round_up(kernel->plan->threads, WARPGROUP) / 8 * 8;
}

static void print_role(struct printer *p, const struct node *node) {
    const char *index = ptx_register(p, WORDS), *outside = ptx_register(p, PREDICATES);
    int registers = (int)node->at.imm;
    ptx_line(p, "sub.s32 %s, %s, %d", index, subgroup(p), node->at.first);
    ptx_line(p, "setp.ge.u32 %s, %s, %d", outside, index, node->at.count);
    ptx_line(p, "@%s bra $done%d", outside, node->id);
    if (registers)
        ptx_line(p, "setmaxnreg.%s.sync.aligned.u32 %d",
                 registers > launch_registers(p->kernel) ? "inc" : "dec", registers);
    print_block(p, node->control->blocks[0]);
    ptx_line(p, "ret");
    ptx_label(p, "done", node);
}

/* ---- Operations ---- */

static void print_node(struct printer *p, const struct node *node) {
    /* clang-format off */
    switch (node->op) {
    case OP_ADD: case OP_SUB: case OP_MUL: case OP_DIV: case OP_REM: case OP_MIN: case OP_MAX:
    case OP_NEG: case OP_ABS: case OP_AND: case OP_OR: case OP_XOR: case OP_NOT: case OP_SHL:
    case OP_SHR: case OP_POPCOUNT: case OP_FMA: case OP_SQRT: case OP_FLOOR: case OP_CEIL:
    case OP_ROUND: case OP_RSQRT: case OP_EXP2:        ptx_arithmetic(p, node); break;
    case OP_EQ: case OP_NE: case OP_LT: case OP_LE:    ptx_compare(p, node); break;
    case OP_SELECT:  ptx_select(p, node); break;
    case OP_CAST:    ptx_cast(p, node); break;
    case OP_LOOKUP:  ptx_lookup(p, node); break;
    case OP_PICK_BYTES: case OP_DOT_BYTES: ptx_on_bytes(p, node); break;
    case OP_BITCAST: case OP_HALVES: p->values[node->id].parts = ptx_parts(p, node->args[0]); break;

    case OP_FOR:   print_for(p, node); break;
    case OP_WHILE: print_while(p, node); break;
    case OP_TEST:  ptx_line(p, "@!%s bra $done%d", ptx_operand(p, node, 0), p->block->owner->id); break;
    case OP_IF:    print_if(p, node); break;
    case OP_ROLE:  print_role(p, node); break;
    case OP_YIELD: break;

    case OP_GROUP:    ptx_line(p, "mov.u32 %s, %%ctaid.x", ptx_define(p, node)); break;
    case OP_GROUPS:   ptx_line(p, "mov.u32 %s, %%nctaid.x", ptx_define(p, node)); break;
    case OP_THREAD:   ptx_line(p, "mov.u32 %s, %%tid.x", ptx_define(p, node)); break;
    case OP_SUBGROUP: ptx_rename(p, node, subgroup(p)); break;
    case OP_ELECT:    print_elect(p, node); break;
    case OP_VECTOR:   ptx_vector(p, node); break;
    case OP_EXTRACT:  ptx_extract(p, node); break;
    case OP_VARIABLE: ptx_define(p, node); break;
    case OP_GET:      ptx_define(p, node); ptx_move(p, node, node->args[0]); break;
    case OP_SET:      ptx_move(p, node->args[0], node->args[1]); break;
    case OP_SHUFFLE: case OP_SHUFFLE_XOR:       print_shuffle(p, node); break;
    case OP_BARRIER: case OP_ARRIVE: case OP_VOTE: print_barrier(p, node); break;
    case OP_SUBGROUP_BARRIER: ptx_line(p, "bar.warp.sync 0xffffffff"); break;

    case OP_GLOBAL_LOAD:                        ptx_global_load(p, node); break;
    case OP_GLOBAL_ATOMIC: case OP_SHARED_ATOMIC: ptx_atomic(p, node); break;
    case OP_SHARED_LOAD:                        ptx_shared_load(p, node); break;
    case OP_GLOBAL_STORE: case OP_SHARED_STORE: ptx_store(p, node); break;
    case OP_MATRIX_LOAD: case OP_MATRIX_STORE:  ptx_matrix_move(p, node); break;
    case OP_TMA_LOAD: case OP_TMA_STORE: case OP_TMA_PREFETCH: ptx_tma_copy(p, node); break;
    case OP_MBARRIER_INIT: case OP_MBARRIER_ARRIVE: case OP_MBARRIER_WAIT: ptx_mbarrier(p, node); break;

    case OP_COPY:        ptx_copy(p, node); break;
    case OP_COPY_COMMIT: ptx_line(p, "cp.async.commit_group"); break;
    case OP_COPY_WAIT:   ptx_line(p, "cp.async.wait_group %d", (int)node->at.imm); break;
    case OP_ASYNC_FENCE: ptx_line(p, "fence.proxy.async.shared::cta"); break;
    case OP_TMA_WAIT:    ptx_line(p, "cp.async.bulk.wait_group.read 0"); break;
    case OP_MMA:         ptx_mma(p, node); break;
    case OP_WGMMA:    ptx_wgmma(p, node); break;
    case OP_WGMMA_FENCE:  ptx_line(p, "wgmma.fence.sync.aligned"); break;
    case OP_WGMMA_COMMIT: ptx_line(p, "wgmma.commit_group.sync.aligned"); break;
    case OP_WGMMA_WAIT:   ptx_line(p, "wgmma.wait_group.sync.aligned %d", (int)node->at.imm); break;

    case OP_CONST: case OP_PARAM: case OP_BLOCK_ARG: case OP_RESULT:
    case OP_EXP: case OP_LOG: case OP_LOG2: case OP_SIN: case OP_COS: case OP_TANH: case OP_ERF:
    case OP_POW: case OP_PROGRAM: case OP_IOTA: case OP_BROADCAST: case OP_RESHAPE:
    case OP_TRANSPOSE: case OP_SLICE: case OP_CONCAT: case OP_REDUCE: case OP_CUMSUM: case OP_DOT:
    case OP_TAKE: case OP_DOT_F16: case OP_BRING: case OP_PARK: case OP_UNPARK: CASE_CPU_OPERATIONS:
    case OP_LOAD: case OP_STORE: case OP_ATOMIC: case OP_STAGE: case OP_SLOT: case OP_FETCH:
    case OP_PATCH: case OP_REGION: case OP_PEEK: case OP_FRAGMENT_LOAD: case OP_FRAGMENT_STORE:
        fail(p->kernel->job, TILEC_INTERNAL_ERROR, node->place, "PTX has no form for '%s'",
             op_table[node->op].text);
    }
    /* clang-format on */
}

/* ---- The entry ---- */

static void print_parameters(const struct kernel *kernel, struct text *out) {
    const struct plan *plan = kernel->plan;
    const char *separator = "\n";
    int bytes = 8 * plan->tensors.count;
    for (int i = 0; i < plan->tensors.count; i++, separator = ",\n")
        text_printf(out, "%s    .param .u64 tensor%d", separator, i);
    for (int i = 0; i < plan->params.count; i++, separator = ",\n") {
        int size = elem_bytes(plan->params.items[i].type);
        text_printf(out, "%s    .param .u%d param%d", separator, 8 * size, i);
        bytes = round_up(bytes, size) + size;
    }
    for (int i = 0; i < plan->boxes.count; i++, separator = ",\n") {
        text_printf(out, "%s    .param .align %d .b8 box%d[%d]", separator,
                    PTX_TENSOR_MAP_ALIGNMENT, i, PTX_TENSOR_MAP_BYTES);
        bytes = round_up(bytes, PTX_TENSOR_MAP_ALIGNMENT) + PTX_TENSOR_MAP_BYTES;
    }
    if (bytes > PTX_PARAMETER_BYTES)
        fail(kernel->job, TILEC_TOO_LARGE, kernel->place,
             "the kernel's arguments take %d bytes, but the limit on %s is %d", bytes,
             kernel->target->name, PTX_PARAMETER_BYTES);
}

static bool sets_registers(const struct kernel *kernel) {
    EACH_NODE(node, kernel->body) {
        if (node->op == OP_ROLE && node->at.imm) return true;
    }
    return false;
}

/* The oldest PTX that has all the instructions of the architecture's code. The driver's table of
 * architectures says which CUDA can read each. */
static const char *version_of(int architecture) {
    if (architecture >= 89) return architecture == 89 ? "8.1" : "8.0";
    return architecture >= 80 ? "7.0" : "6.5";
}

static void print_entry(const struct printer *p, struct text *out) {
    const struct kernel *kernel = p->kernel;
    const struct plan *plan = kernel->plan;
    text_printf(out, "// Made by tilec, for groups of %d threads with %d bytes of shared memory.\n",
                plan->threads, plan->shared_bytes);
    text_printf(out, ".version %s\n.target %s\n.address_size 64\n\n", version_of(p->architecture),
                kernel->target->name);
    if (p->shared_base) text_puts(out, ".extern .shared .align 1024 .b8 shared_memory[];\n\n");
    for (int i = 0; i < kernel->tables.count; i++) {
        text_printf(out, ".global .align 16 .b32 table%d[%d] = {", i,
                    kernel->tables.items[i]->count);
        ir_print_table(kernel->tables.items[i], out);
        text_puts(out, "};\n\n");
    }

    text_printf(out, ".visible .entry " PTX_ENTRY_PREFIX "%s(", plan->name);
    print_parameters(kernel, out);
    text_printf(out, ")\n.maxntid %d, 1, 1\n", plan->threads);
    if (sets_registers(kernel)) text_puts(out, ".minnctapersm 1\n");
    text_puts(out, "{\n");
    ptx_declare_registers(p, out);
    text_append(out, p->prologue.data, p->prologue.length);
    text_append(out, p->body.data, p->body.length);
    text_puts(out, "    ret;\n}\n");
}

static void note_access(struct node *node, void *found) {
    *(bool *)found |=
        op_is(node->op, IN_TENSOR) || node->op == OP_TMA_LOAD || node->op == OP_TMA_STORE;
}

static bool touches_a_tensor(struct node *node) {
    bool found = false;
    note_access(node, &found);
    for (int i = 0; node->control && i < 2 && node->control->blocks[i]; i++)
        ir_walk(node->control->blocks[i], note_access, &found);
    return found;
}

/* A kernel lets the next one start at once, and waits for the one before as late as it can. It must
 * not end without that wait, or the next would not wait for the one before either. */
static void print_body(struct printer *p) {
    bool must_wait = target_has(p->kernel->target, HAS_EARLY_LAUNCH);
    p->block = p->kernel->body;
    p->depth++;
    if (must_wait) ptx_prologue_line(p, "griddepcontrol.launch_dependents");
    EACH_NODE(node, p->kernel->body) {
        if (must_wait && (touches_a_tensor(node) || node->op == OP_ROLE || !node->next)) {
            ptx_line(p, "griddepcontrol.wait");
            must_wait = false;
        }
        if (is_needed(p, node)) print_node(p, node);
    }
}

void emit_ptx(struct kernel *kernel, struct text *out) {
    struct arena *arena = &kernel->job->scratch;
    struct printer p = {
        .kernel = kernel,
        .arena = arena,
        .architecture = (int)strtol(kernel->target->name + sizeof "sm_" - 1, NULL, 10),
        .prologue = {.arena = arena},
        .body = {.arena = arena},
        .values = NODE_TABLE(kernel, struct value),
        .uses = ir_find_uses(kernel),
        .tensors = NEW_ARRAY(arena, const char *, kernel->tensors.count),
        .boxes = NEW_ARRAY(arena, const char *, kernel->plan->boxes.count),
    };
    mark_needed(&p, kernel->body);
    ptx_coalesce(&p);
    print_body(&p);
    kernel->plan->has_loops = p.has_loops;
    print_entry(&p, out);
}
