/* Prints a kernel at the level of tiles as one self-contained C file, with GCC's and Clang's vector
 * extensions. cpu/cpu.h decides what is stored where, and cpu/entry.h says how the result is
 * called. This file has the frame and the control flow. It needs the passes `widen` and `expand`.
 */
#include "emit/c/c.h"

#include "cpu/entry.h"
#include "emit/emit.h"
#include "ir/build.h"

#include <string.h>

static const char prelude[] = {
#include "prelude.inc"
};

void c_line(struct emitter *e, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_vprintf(&e->body, format, args);
    va_end(args);
    text_puts(&e->body, "\n");
}

static const char *param_name(struct emitter *e, int index) {
    const struct param *param = &e->kernel->plan->params.items[index];
    switch (param->kind) {
    case PARAM_SCALAR: return FORMAT(e, "scalar%d", param->argument);
    case PARAM_EXTENT: return FORMAT(e, "extent%d_%d", param->argument, param->axis);
    case PARAM_STRIDE: return FORMAT(e, "stride%d_%d", param->argument, param->axis);
    case PARAM_GRID_START: return FORMAT(e, "start%d", param->axis);
    case PARAM_GRID_COUNT: return FORMAT(e, "count%d", param->axis);
    case PARAM_MISALIGNMENT: return FORMAT(e, "misalignment%d", param->argument);
    }
    return NULL;
}

struct term c_scalar(struct emitter *e, const struct node *node) {
    tilec_type elem = node->type.elem;
    if (node->op == OP_CONST) return c_constant(e, elem, node->at.imm);
    if (node->op == OP_PARAM) return (struct term){param_name(e, (int)node->at.imm), .elem = elem};
    if (node->op == OP_PROGRAM)
        return (struct term){FORMAT(e, "program%d", node->at.axis), .elem = elem};
    return e->known[node->id].term;
}

const char *c_count_within(struct emitter *e, struct bound bound, int extent) {
    if (!bound.limit) return FORMAT(e, "%d", extent);
    return FORMAT(e, "count_within(%s, %s, %d)", bound.start ? c_scalar(e, bound.start).text : "0",
                  c_scalar(e, bound.limit).text, extent);
}

const char *c_array_element(struct emitter *e, const struct node *access) {
    const struct array *array = &e->kernel->arrays.items[access->at.array];
    return FORMAT(e, "AT(%s, scratch + %d + %s)", c_type(e, array->elem, false), array->offset,
                  c_scalar(e, access->args[0]).text);
}

/* ---- Nodes ---- */

static void put_block(struct emitter *e, const struct block *block);

static void put_comment(struct emitter *e, const struct node *node, const char *what,
                        struct type type) {
    const char *line = node->place ? FORMAT(e, "line %d: ", node->place->line) : "";
    c_line(e, "/* %s%s %s */", line, what, type_text(e->arena, type));
}

/* A product's right operand is packed as soon as it exists. */
static void pack(struct emitter *e, struct node *node) {
    const struct buffer *panels = value_of(e->l, node)->panels;
    if (!panels) return;
    put_comment(e, node, "pack", node->type);
    c_before_filling(e, panels);
    c_move(e, panels, node);
    c_after_filling(e, panels);
}

static void put_scalar(struct emitter *e, struct node *node) {
    if (node->op == OP_PROGRAM) return;
    struct sweep s;
    sweep_begin(&s, e, node->type, -1, -1);
    e->known[node->id].term = sweep_compute(&s, node, view_of_whole(node->type));
    sweep_end(&s);
}

static void put_stored(struct emitter *e, struct node *node) {
    const struct buffer *buffer = value_of(e->l, node)->buffer;
    if (value_of(e->l, node)->partner && node->op != OP_REDUCE) return;
    if (node->type.rank) put_comment(e, node, op_table[node->op].text, node->type);
    c_before_filling(e, buffer);
    switch (node->op) {
    case OP_DOT: c_dot(e, node); break;
    case OP_REDUCE: c_reduce(e, node); break;
    case OP_CUMSUM: c_cumsum(e, node); break;
    case OP_TAKE: c_take(e, node); break;
    case OP_ATOMIC: c_atomic(e, node); break;
    default: c_compute(e, buffer, node);
    }
    c_after_filling(e, buffer);
}

/* ---- Control. A result and the carried value behind it share a variable or a buffer. ---- */

static void declare_results(struct emitter *e, const struct node *node) {
    for (int i = 0; i < node->control->result_count; i++) {
        const struct node *result = node->control->results[i];
        struct node *initial = node->op == OP_IF ? NULL : loop_initial(node, i);
        if (result->type.rank) {
            if (initial) c_move(e, value_of(e->l, result)->buffer, initial);
            continue;
        }
        struct term term = {FORMAT(e, "v%d", e->name_count++), .elem = result->type.elem};
        c_line(e, "%s %s = %s;", c_type(e, term.elem, false), term.text,
               initial ? c_scalar(e, initial).text : "0");
        e->known[result->id].term = term;
        if (initial) e->known[loop_carried(node, i)->id].term = term;
    }
}

/* All the values are handed on at once: none may see another's next value. */
static void put_yield(struct emitter *e, const struct node *yield) {
    const struct node *owner = yield->block->owner;
    struct text later = {.arena = e->arena};
    for (int i = 0; i < yield->arg_count; i++) {
        const struct node *result = owner->control->results[i];
        const struct buffer *home = value_of(e->l, result)->buffer;
        const struct buffer *spare =
            owner->op == OP_IF ? NULL : value_of(e->l, loop_carried(owner, i))->spare;
        if (spare)
            text_printf(&later, "__builtin_memcpy(t%d, t%d, %d * sizeof *t%d);\n", home->id,
                        spare->id, type_count(home->type), home->id);
        if (home) {
            c_move(e, spare ? spare : home, yield->args[i]);
            continue;
        }
        int next = e->name_count++;
        c_line(e, "const %s v%d = %s;", c_type(e, result->type.elem, false), next,
               c_scalar(e, yield->args[i]).text);
        text_printf(&later, "%s = v%d;\n", c_scalar(e, result).text, next);
    }
    text_append(&e->body, later.data, later.length);
}

static void put_for(struct emitter *e, const struct node *loop) {
    const struct block *body = loop->control->blocks[0];
    tilec_type elem = body->args[0]->type.elem;
    const char *type = c_type(e, elem, false), *counter = FORMAT(e, "k%d", loop->id);
    const char *end = c_scalar(e, loop->args[1]).text, *step = c_scalar(e, loop->args[2]).text;
    e->known[body->args[0]->id].term = (struct term){counter, .elem = elem};

    bool counts = value_of(e->l, loop)->rings.count || value_of(e->l, loop)->deferred.count;
    c_before_loop(e, loop);
    if (counts) c_line(e, "u64 turn%d = 0;", loop->id);
    c_line(e, "for (%s %s = %s; %s < %s; %s = (%s)advance(%s, %s, %s)) {", type, counter,
           c_scalar(e, loop->args[0]).text, counter, end, counter, type, counter, step, end);
    put_block(e, body);
    if (counts) c_line(e, "turn%d++;", loop->id);
    c_line(e, "}");
    c_after_loop(e, loop);
}

static void put_control(struct emitter *e, const struct node *node) {
    const struct control *control = node->control;
    declare_results(e, node);
    if (node->op == OP_FOR) {
        put_for(e, node);
    } else if (node->op == OP_WHILE) {
        c_line(e, "for (;;) {");
        put_block(e, control->blocks[0]);
        c_line(e, "}");
    } else {
        c_line(e, "if (%s) {", c_scalar(e, node->args[0]).text);
        put_block(e, control->blocks[0]);
        const struct block *otherwise = control->blocks[1];
        if (otherwise->first != otherwise->last || control->result_count) c_line(e, "} else {");
        put_block(e, otherwise);
        c_line(e, "}");
    }
    for (int i = 0; i < control->result_count; i++) pack(e, control->results[i]);
}

static void put_block(struct emitter *e, const struct block *block) {
    for (int i = 0; i < block->arg_count; i++) pack(e, block->args[i]);
    EACH_NODE(node, block) {
        if (value_of(e->l, node)->predicted) c_predict(e, node);
        if (node->control) {
            put_control(e, node);
        } else if (node->op == OP_YIELD) {
            put_yield(e, node);
        } else if (node->op == OP_TEST) {
            c_line(e, "if (!%s) break;", c_scalar(e, node->args[0]).text);
        } else if (node->op == OP_STORE) {
            put_comment(e, node, "store", access_type(e->kernel, node));
            c_store(e, node);
        } else if (node->op == OP_SHARED_STORE) {
            c_line(e, "if (%s) %s = %s;", c_scalar(e, node->args[1]).text, c_array_element(e, node),
                   c_scalar(e, node->args[2]).text);
        } else if (node->op == OP_ATOMIC || value_of(e->l, node)->stored) {
            put_stored(e, node);
        } else if (!node->type.rank) {
            put_scalar(e, node);
        }
        pack(e, node);
    }
}

/* ---- The frame ---- */

/* Makes the params that only the C code needs, before any table by node exists. */
static void add_params(struct emitter *e) {
    struct kernel *kernel = e->kernel;
    struct builder b = {.kernel = kernel};
    for (int axis = 0; axis < kernel->plan->grid_axes; axis++) {
        ir_param(&b, (struct param){PARAM_GRID_START, TILEC_I32, 0, axis});
        ir_param(&b, (struct param){PARAM_GRID_COUNT, TILEC_I32, 0, axis});
    }
    e->strides = arena_alloc(e->arena, (size_t)kernel->tensors.count, sizeof *e->strides);
    for (int i = 0; i < kernel->tensors.count; i++)
        for (int axis = 0; axis < kernel->tensors.items[i].rank; axis++)
            e->strides[i][axis] = ir_stride(&b, &kernel->tensors.items[i], axis);
}

static void declare_arguments(struct emitter *e) {
    const struct kernel *kernel = e->kernel;
    e->tensor_names = NEW_ARRAY(e->arena, const char *, kernel->tensors.count);
    for (int i = 0; i < kernel->tensors.count; i++) {
        const struct tensor *tensor = &kernel->tensors.items[i];
        int plain = (int)strspn(tensor->name, "abcdefghijklmnopqrstuvwxyz0123456789_");
        e->tensor_names[i] = FORMAT(e, "tensor%d_%.*s", i, min_int(plain, 20), tensor->name);
        c_line(e, "%s%s *const %s = tensors[%d];", tensor->access == TILEC_PARAM_IN ? "const " : "",
               tensor->elem == TILEC_BOOL ? "u8" : c_type(e, tensor->elem, false),
               e->tensor_names[i], i);
    }
    for (int i = 0; i < kernel->plan->params.count; i++) {
        tilec_type elem = kernel->plan->params.items[i].type;
        const char *type = c_type(e, elem, false);
        const char *value = FORMAT(e, "%s(%s)params[%d]", elem == TILEC_BOOL ? "-" : "", type, i);
        if (elem == TILEC_F32 || elem == TILEC_F64)
            value = FORMAT(e, "BITCAST(%s, u%d, params[%d])", type, 8 * elem_bytes(elem), i);
        c_line(e, "const %s %s = %s;", type, param_name(e, i), value);
    }
}

static void declare_buffers(struct emitter *e) {
    for (int i = 0; i < e->l->buffers.count; i++) {
        const struct buffer *buffer = e->l->buffers.items[i];
        const char *type = c_type(e, buffer->type.elem, false);
        c_line(e, "%s *const %s%d = (%s *)(scratch + %zu); /* %s */", type,
               buffer->loop ? "ring" : "t", buffer->id, type, buffer->offset,
               type_text(e->arena, buffer->type));
        if (buffer->caches)
            c_line(e, "struct panel_cache caches%d[%d] = {0};", buffer->id, buffer->caches->count);
    }
    c_line(e, "u32 *const strip = (u32 *)(scratch + %zu);", e->l->scratch_bytes);
}

static void declare_walk(struct node *node, void *data) {
    struct emitter *e = data;
    if (value_of(e->l, node)->predicted) c_line(e, "struct walk walk%d = {0};", node->id);
}

/* The last axis runs fastest. When grouped, the last two are walked in strips of a few columns, as
 * many as make a thread's share of them most nearly square. */
static void find_program(struct emitter *e) {
    int axis = e->kernel->plan->grid_axes - 1;
    if (e->l->grouped) {
        int rows = axis - 1, columns = axis;
        c_line(e, "const i64 plane = (i64)count%d * count%d;", rows, columns);
        c_line(e, "const i64 group = plane < %d * (i64)threads ? %d : %d;", FEW_PROGRAMS,
               GROUP_COLUMNS / 2, GROUP_COLUMNS);
        c_line(e, "const i64 first = number %% plane / (count%d * group) * group;", rows);
        c_line(e, "const i64 width = min_i64(group, count%d - first);", columns);
        c_line(e, "const i64 within = number %% plane - first * count%d;", rows);
        c_line(e, "const i32 program%d = start%d + (i32)(first + within %% width);", axis, axis);
        c_line(e, "const i32 program%d = start%d + (i32)(within / width);", rows, rows);
        if (rows) c_line(e, "number /= plane;");
        axis -= 2;
    }
    for (; axis > 0; axis--) {
        c_line(e, "const i32 program%d = start%d + number %% count%d;", axis, axis, axis);
        c_line(e, "number /= count%d;", axis);
    }
    if (axis == 0) c_line(e, "const i32 program0 = start0 + number;");
}

static void put_indented(struct text *out, const struct text *lines) {
    int depth = 0;
    for (const char *at = lines->data, *end; at && *at; at = end + 1) {
        end = strchr(at, '\n');
        depth -= *at == '}';
        if (end > at) text_printf(out, "%*s%.*s", 4 * depth, "", (int)(end - at), at);
        text_puts(out, "\n");
        depth += end > at && end[-1] == '{';
    }
}

void emit_c(struct kernel *kernel, struct text *out) {
    struct arena *arena = &kernel->job->scratch;
    struct emitter e = {kernel, .arena = arena, .lanes = kernel->target->vector_bytes / 4,
                        .functions = {.arena = arena}, .body = {.arena = arena}};
    add_params(&e);
    e.l = cpu_lower(kernel);
    e.known = NODE_TABLE(kernel, struct known);

    c_line(&e, "\nvoid " CPU_ENTRY_NAME "(void *const *tensors, const u64 *params, char *scratch, "
               "i32 threads, i32 (*next)(void *), void *queue) {");
    declare_arguments(&e);
    declare_buffers(&e);
    ir_walk(kernel->body, declare_walk, &e);
    c_line(&e, "\nfor (i32 number; (number = next(queue)) >= 0;) {");
    find_program(&e);
    put_block(&e, kernel->body);
    c_line(&e, "}\nend_streams();\n}");
    kernel->plan->scratch_bytes = e.l->scratch_bytes + (size_t)e.strip_bytes;

    text_printf(out, "/* The kernel %s for %s, from tilec " TILEC_VERSION ". */\n",
                kernel->plan->name, kernel->target->name);
    text_printf(out, "#define LANES %d\n#define LINE_BYTES %d\n#define MAX_KEYS %d\n\n", e.lanes,
                LINE_BYTES, MAX_KEYS);
    text_append(out, prelude, sizeof prelude);
    text_puts(out, "\n/* ---- The kernel ---- */\n\n");
    for (int elem = 0; elem < ELEM_COUNT; elem++)
        if (e.has_edges[elem]) text_printf(out, "DEFINE_EDGES(%s)\n", tilec_type_name(elem));
    for (int i = 0; i < kernel->tables.count; i++) {
        text_printf(out, "static const u32 table%d[] = {", i);
        ir_print_table(kernel->tables.items[i], out);
        text_puts(out, "};\n");
    }
    put_indented(out, &e.functions);
    put_indented(out, &e.body);
}
