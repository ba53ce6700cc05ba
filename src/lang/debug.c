/* `print`, `assert` and the report of dropped stores, as atomics and stores on the log. ir/log.h
 * has its format. */
#include "ir/log.h"
#include "lang/generator.h"

static int log_tensor(struct generator *g) {
    if (g->log >= 0) return g->log;
    struct tensor log = {.name = "log",
                         .argument = g->signature->count,
                         .elem = TILEC_U32,
                         .rank = 1,
                         .access = TILEC_PARAM_INOUT,
                         .facts = {.unit_axis = 0, .aligned = true, .whole = true, .small = true},
                         .extents = {ir_i32(&g->b, LOG_WORDS)}};
    return g->log = ir_add_tensor(g->kernel, log);
}

/* For a word, or for a row of them. */
static struct attrs log_attrs(struct generator *g, const struct node *words) {
    return (struct attrs){.tensor = (uint8_t)log_tensor(g),
                          .along = {words->type.rank ? 0 : -1, -1, -1, -1, -1, -1}};
}

static struct node *word_of(struct generator *g, int value) {
    return ir_integer(&g->b, TILEC_U32, value);
}

/* A compare-and-swap expects 0. */
static struct node *log_atomic(struct generator *g, enum atomic atomic, struct node *index,
                               int value) {
    struct node *operands[] = {index, ir_i32(&g->b, LOG_WORDS), word_of(g, value), word_of(g, 0)};
    struct attrs at = log_attrs(g, operands[2]);
    at.atomic = atomic;
    return ir_node(&g->b, OP_ATOMIC, scalar_type(TILEC_U32), at, 3 + (atomic == ATOMIC_CAS),
                   operands);
}

/* Writes the words at *offset in the record, and moves past them. `printed`: see struct attrs. */
static void log_store(struct generator *g, struct node *record, int *offset, struct node *words,
                      int printed) {
    struct builder *b = &g->b;
    struct node *index = ir_binary_imm(b, OP_ADD, record, *offset), *limit = ir_i32(b, LOG_WORDS);
    words = ir_cast(b, TILEC_U32, words);
    struct attrs at = log_attrs(g, words);
    at.printed = printed;
    ir_effect(b, OP_STORE, at, ARGS(index, limit, words));
    *offset += type_elements(words->type);
}

/* An access at the index -1 is dropped. */
static struct node *index_if(struct generator *g, struct node *condition, int index) {
    return ir_select(&g->b, condition, ir_i32(&g->b, index), ir_i32(&g->b, -1));
}

/* Writes the start of a record, and returns its first word: one past the log, unless it is
 * `wanted`. The count of used words is held down, or it would wrap. */
static struct node *begin_record(struct generator *g, int site, struct node *wanted, int *offset) {
    struct builder *b = &g->b;
    const struct plan *plan = g->kernel->plan;
    int words = log_record_words(plan, &plan->log_sites.items[site]);
    gen_grow(g, g->b.place, 10);
    struct node *used = log_atomic(g, ATOMIC_ADD, index_if(g, wanted, LOG_USED), words);
    log_atomic(g, ATOMIC_MIN, index_if(g, wanted, LOG_USED), LOG_WORDS);
    log_atomic(g, ATOMIC_ADD, index_if(g, wanted, LOG_PRINTS), 1);
    used = ir_cast(b, TILEC_I32, ir_binary_imm(b, OP_MIN, used, LOG_WORDS));
    struct node *record =
        ir_select(b, wanted, ir_binary_imm(b, OP_ADD, used, LOG_HEADER), ir_i32(b, LOG_WORDS));

    log_store(g, record, offset, word_of(g, site), 0);
    for (int axis = 0; axis < plan->grid_axes; axis++)
        log_store(g, record, offset, gen_program(g, axis), 0);
    return record;
}

static int add_site(struct generator *g, const struct place *place, const char *text,
                    struct type type) {
    struct log_site site = {place, text, type.elem, type.rank, {0}};
    for (int axis = 0; axis < type.rank; axis++) site.extents[axis] = type_length(type, axis);
    gen_effect(g, place, type.elem ? "a 'print'" : "an 'assert'");
    LIST_PUSH(&g->job->kept, g->kernel->plan->log_sites, site);
    return g->kernel->plan->log_sites.count - 1;
}

static const char *label_of(struct generator *g, struct value text) {
    if (text.kind != VALUE_TEXT) value_refuse(g, text, "the label", "a string");
    return text.text;
}

static struct node *flatten(struct generator *g, struct node *x) {
    struct type row = type_resized(vector_type(TILEC_U32, 1), 0, type_elements(x->type));
    return x->type.rank ? gen_reshape(g, x, row) : x;
}

static struct node *reduce_all(struct generator *g, enum op combine, struct node *x) {
    for (int axis = 0; axis < x->type.rank; axis++) x = gen_reduce(g, combine, x, axis);
    return ir_reshape(&g->b, x, scalar_type(x->type.elem));
}

static struct value print(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = value_node(g, call->args[1], "what is printed");
    if (type_elements(x->type) > MAX_PRINTED)
        gen_fail(g, call->args[1].place, "the limit for 'print' is %d elements, and this is %s",
                 MAX_PRINTED, value_text(g, call->args[1]));
    int site = add_site(g, call->place, label_of(g, call->args[0]), x->type), offset = 0;
    struct node *record = begin_record(g, site, ir_const(b, TILEC_BOOL, true), &offset);

    int bytes = elem_bytes(x->type.elem);
    struct node *bits = flatten(g, x);
    if (x->type.elem != TILEC_BOOL) bits = ir_bitcast(b, elem_unsigned(bytes), bits);
    log_store(g, record, &offset, bits, site + 1);
    if (bytes == 8) log_store(g, record, &offset, ir_binary_imm(b, OP_SHR, bits, 32), site + 1);
    return no_value();
}

static struct value check(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *holds = value_as(g, call->args[0], TILEC_BOOL, "the condition of 'assert'");
    int site = add_site(g, call->place, label_of(g, call->args[1]), scalar_type(TILEC_NO_TYPE));
    holds = reduce_all(g, OP_AND, holds);
    struct node *nowhere = ir_i32(b, -1), *failure = ir_i32(b, LOG_FAILURE);
    log_atomic(g, ATOMIC_CAS, ir_select(b, holds, nowhere, failure), site + 1);
    return no_value();
}

void gen_report_drops(struct generator *g, const struct place *place, const char *tensor,
                      struct node *outside) {
    struct builder *b = &g->b;
    const char *label = arena_printf(&g->job->kept, "%s:%d:%d: elements dropped outside '%s'",
                                     place->source->path, place->line, place->column, tensor);
    int site = add_site(g, place, label, scalar_type(TILEC_U32)), offset = 0;
    struct node *count = reduce_all(g, OP_ADD, ir_cast(b, TILEC_U32, outside));
    struct node *record = begin_record(g, site, ir_binary_imm(b, OP_NE, count, 0), &offset);
    log_store(g, record, &offset, count, 0);
}

const struct builtin debug_builtins[] = {
    {"print", "\"label\", x", 2, 2, .generate = print},
    {"assert", "condition, \"text\"", 2, 2, .generate = check},
    {0},
};
