/* Constant tables, such as i8[-127, -104, 0]. A table is indexed as a tensor is, so access.c works
 * out its subscripts, and only the last step is different. */
#include "lang/generator.h"

static struct constant_table *new_table(struct generator *g, tilec_type elem) {
    struct constant_table *table = NEW(gen_arena(g), struct constant_table);
    table->array = (struct tensor){.name = "the table", .elem = elem, .access = TILEC_PARAM_IN};
    return table;
}

static void add_axis(struct generator *g, struct constant_table *table, int extent,
                     const struct place *place) {
    if (table->array.rank == MAX_AXES) gen_fail(g, place, "a table has at most %d axes", MAX_AXES);
    table->array.extents[table->array.rank++] = ir_i32(&g->b, extent);
}

static int extent_at(const struct constant_table *table, int axis) {
    return (int)table->array.extents[axis]->at.imm;
}

const char *table_text(struct generator *g, const struct constant_table *table) {
    struct text text = {.arena = gen_arena(g)};
    text_puts(&text, "a table of ");
    for (int axis = 0; axis < table->array.rank; axis++)
        text_printf(&text, "%s%d", axis ? " by " : "", extent_at(table, axis));
    text_printf(&text, " %s", tilec_type_name(table->array.elem));
    return text.data;
}

/* ---- Writing one out ---- */

static void add_entry(struct generator *g, struct constant_table *table, const struct expr *expr) {
    const char *what = "an entry of a table";
    tilec_type elem = table->array.elem;
    if (expr->kind == EXPR_WINDOW || expr->kind == EXPR_WHOLE || expr->kind == EXPR_ROW)
        gen_fail(g, &expr->place, "%s must be a number", what);
    if (table->entries.count == MAX_TABLE_BYTES / elem_bytes(elem))
        gen_fail(g, &expr->place, "the limit is %d bytes in a table", MAX_TABLE_BYTES);
    struct value value = gen_expression(g, expr);
    value_require_stage(g, value, STAGE_COMPILE, what);
    uint64_t bits;
    if (value.kind != VALUE_LITERAL || !literal_convert(value.literal, elem, &bits))
        bits = value_as(g, value, elem, what)->at.imm;
    LIST_PUSH(gen_arena(g), table->entries, bits);
}

/* The first row on each axis has set the extent that the others must have. */
static void add_row(struct generator *g, struct constant_table *table, int axis,
                    const struct place *place, int count, struct expr *const *items) {
    if (!count) gen_fail(g, place, "a table needs at least one entry");
    if (axis == table->array.rank) add_axis(g, table, count, place);
    if (count != extent_at(table, axis))
        gen_fail(g, place, "this row has %d entries, but the first has %d", count,
                 extent_at(table, axis));
    bool has_rows =
        table->entries.count ? axis + 1 < table->array.rank : items[0]->kind == EXPR_ROW;
    for (int i = 0; i < count; i++) {
        if (!has_rows)
            add_entry(g, table, items[i]);
        else if (items[i]->kind == EXPR_ROW)
            add_row(g, table, axis + 1, &items[i]->place, items[i]->count, items[i]->parts);
        else
            gen_fail(g, &items[i]->place, "expected a row in brackets, like the first");
    }
}

struct value gen_table(struct generator *g, tilec_type elem, const struct expr *index) {
    if (elem == TILEC_BOOL) gen_fail(g, &index->place, "a table holds numbers, not bools");
    struct constant_table *table = new_table(g, elem);
    add_row(g, table, 0, &index->place, index->count - 1, index->parts + 1);
    return (struct value){VALUE_TABLE, .table = table};
}

/* ---- Views ---- */

static uint64_t byte_at(const struct constant_table *table, int offset) {
    int size = elem_bytes(table->array.elem);
    return table->entries.items[offset / size] >> 8 * (offset % size) & 0xff;
}

struct value gen_table_view(struct generator *g, const struct invocation *call, tilec_type elem) {
    if (elem == TILEC_BOOL) gen_fail(g, call->place, "a table holds numbers, not bools");
    const struct constant_table *base = call->args[0].table;
    struct constant_table *view = new_table(g, elem);
    int last = base->array.rank - 1, size = elem_bytes(elem);
    for (int axis = 0; axis < last; axis++) add_axis(g, view, extent_at(base, axis), call->place);

    int bytes = extent_at(base, last) * elem_bytes(base->array.elem), left = bytes;
    for (int i = 2; i < call->count && left; i++) {
        int64_t extent = value_integer(g, call->args[i], "an extent of a table's view");
        left = extent > 0 && left % extent == 0 ? (int)(left / extent) : 0;
        add_axis(g, view, (int)extent, call->args[i].place);
    }
    if (left != size)
        gen_fail(g, call->place, "this view must cover the %d bytes of the table's last axis",
                 bytes);

    bytes = base->entries.count * elem_bytes(base->array.elem);
    gen_grow(g, call->place, bytes / 8);
    for (int offset = 0; offset < bytes; offset += size) {
        uint64_t bits = 0;
        for (int i = 0; i < size; i++) bits |= byte_at(base, offset + i) << 8 * i;
        LIST_PUSH(gen_arena(g), view->entries, bits);
    }
    return (struct value){VALUE_TABLE, .table = view};
}

/* ---- Reading ---- */

struct node *gen_lookup(struct generator *g, const struct constant_table *table,
                        struct node *index) {
    int count = table->entries.count;
    tilec_type elem = table->array.elem;
    if (index->op == OP_CONST)
        return ir_const(&g->b, elem,
                        index->at.imm < (uint64_t)count ? table->entries.items[index->at.imm] : 0);
    gen_grow(g, g->b.place, count / 64);
    return ir_lookup(&g->b, elem, count, table->entries.items, index);
}
