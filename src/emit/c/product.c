/* Products. Each becomes a function that adds the products of `count` pairs of packed tiles to c, a
 * block of registers at a time. One panel of the right operands stays in the first-level cache
 * while the rows of the left ones stream past it. */
#include "emit/c/c.h"

/* ---- The function ---- */

/* A block of fewer than TALL rows goes twice as far between branches. */
enum { PART_DEPTH = 32, UNROLLED_STEPS = 2, TALL = 8 };

struct product_shape {
    int m, n, k;
    struct blocking blocking;
    bool native;     /* its vectors are f32v */
    bool adds;       /* c starts as something other than zeros */
    bool fetches[2]; /* each operand's next tile */
};

static const struct buffer *operand_buffer(const struct emitter *e, const struct node *dot,
                                           int side) {
    const struct value *value = value_of(e->l, dot->args[side]);
    return side ? value->panels : value->buffer;
}

/* The operand's buffer if the loop that the product stands in takes it from panel caches, else
 * NULL. */
static const struct buffer *cached_operand(const struct emitter *e, const struct node *dot,
                                           int side) {
    const struct buffer *buffer = operand_buffer(e, dot, side);
    return buffer->caches && buffer->loop == dot->block->owner ? buffer : NULL;
}

static void put_step(struct text *out, const struct product_shape *p, int rows, int step) {
    int lanes = p->blocking.lanes, vectors = p->blocking.vectors;
    text_puts(out, "{\n");
    for (int j = 0; j < vectors; j++)
        text_printf(out, "const V b%d = AT(V, y + %d);\n", j, (step * vectors + j) * lanes);
    for (int i = 0; i < rows; i++) {
        if (p->native)
            text_printf(out, "const V a%d = SPLAT(f32, AT(T, x + %d));\n", i, i * p->k + step);
        else
            text_printf(out, "const T a%d = AT(T, x + %d);\n", i, i * p->k + step);
        for (int j = 0; j < vectors; j++) {
            if (p->native)
                text_printf(out, "c%d_%d = accumulate_f32v(a%d, b%d, c%d_%d);\n", i, j, i, j, i, j);
            else
                text_printf(out, "c%d_%d += a%d * b%d;\n", i, j, i, j);
        }
    }
    text_puts(out, "}\n");
}

/* One pair's share of a block. Prefetches come a few at a time: a burst would fill the queue that
 * the block's own loads need. */
static void put_depth(struct text *out, const struct product_shape *p, int rows) {
    int part_depth = min_int(p->k, PART_DEPTH), unrolled = min_int(p->k, UNROLLED_STEPS);
    text_printf(out, "const T *x = (const T *)a[pair] + m * %d;\n", p->k);
    text_printf(out, "const T *y = (const T *)b[pair] + n * %d;\n", p->k);
    text_printf(out, "for (u64 done = 0; done < depth; done += %d) {\n", part_depth);
    for (int side = 0; side < 2; side++)
        if (p->fetches[side]) text_printf(out, "fetch_part(&fetch%d);\n", side);
    text_printf(out, "_Pragma(\"GCC unroll %d\")\n", p->blocking.rows < TALL ? 2 : 1);
    text_printf(out, "for (u64 k = 0; k < %d; k += %d, x += %d, y += %d) {\n", part_depth, unrolled,
                unrolled, unrolled * p->blocking.lanes * p->blocking.vectors);
    for (int step = 0; step < unrolled; step++) put_step(out, p, rows, step);
    text_puts(out, "}\n}\n");
}

/* The sums start from zero and meet c at the end, by when its lines have been fetched. */
static void put_blocks(struct text *out, const struct product_shape *p, int from, int to,
                       int rows) {
    if (from == to) return;
    int lanes = p->blocking.lanes, vectors = p->blocking.vectors;
    text_printf(out, "for (u64 m = %d; m < %d && m < rows; m += %d) {\n", from, to, rows);
    text_printf(out, "T *const z = (T *)c + m * %d + n;\n", p->n);
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < vectors; j++) text_printf(out, "%sc%d_%d = {0}", j ? ", " : "V ", i, j);
        text_puts(out, ";\n");
    }
    if (p->adds)
        text_printf(out, "prefetch_rows(z, %d, %d * sizeof(T), %d * sizeof(V));\n", rows, p->n,
                    vectors);
    text_puts(out, "for (u64 pair = 0; pair < count; pair++) {\n");
    put_depth(out, p, rows);
    text_puts(out, "}\n");
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++)
            text_printf(out, "AT(V, z + %d) %s c%d_%d;\n", i * p->n + j * lanes,
                        p->adds ? "+=" : "=", i, j);
    text_puts(out, "}\n");
}

/* What the next call needs is fetched evenly during this one. */
static void put_fetches(struct text *out, const struct product_shape *p) {
    text_printf(out,
                "const u64 parts = cdiv(rows, %d) * cdiv(columns, %d) * cdiv(depth, %d) * count;\n",
                p->blocking.rows, p->blocking.lanes * p->blocking.vectors, PART_DEPTH);
    for (int side = 0; side < 2; side++)
        if (p->fetches[side])
            text_printf(out, "struct fetch fetch%d = in_parts(ahead[%d], parts);\n", side, side);
}

static void put_function(struct emitter *e, const struct node *dot, bool adds) {
    tilec_type elem = dot->type.elem;
    struct product_shape p = {type_extent(dot->type, 0), type_extent(dot->type, 1),
                              type_extent(dot->args[0]->type, 1),
                              cpu_blocking(e->kernel->target, dot->type), .adds = adds};
    const struct blocking *blocking = &p.blocking;
    p.native = elem == TILEC_F32 && blocking->lanes == e->lanes;
    for (int side = 0; side < 2; side++)
        p.fetches[side] = cached_operand(e, dot, side) || value_of(e->l, dot)->sources[side];
    if (!elem_is_float(elem)) elem = elem_unsigned(elem_bytes(elem));

    struct text *out = &e->functions;
    text_printf(out, "\n/* %s by %s */\n", type_text(e->arena, dot->args[0]->type),
                type_text(e->arena, dot->args[1]->type));
    text_printf(out,
                "OUTLINE void product%d(void *c, const void *const *a, const void *const *b, "
                "const struct fetch *ahead, u64 count, u64 rows, u64 columns, u64 depth) {\n",
                dot->id);
    text_printf(out, "typedef %s T;\n", c_type(e, elem, false));
    text_printf(out, "typedef T V __attribute__((vector_size(%d * sizeof(T))));\n",
                blocking->lanes);
    put_fetches(out, &p);
    text_printf(out, "for (u64 n = 0; n < columns; n += %d) {\n",
                blocking->lanes * blocking->vectors);
    int split = p.m - blocking->short_blocks * blocking->short_rows;
    put_blocks(out, &p, 0, split, blocking->rows);
    put_blocks(out, &p, split, p.m, blocking->short_rows);
    text_puts(out, "}\n}\n");
}

/* ---- Calling it ---- */

/* The next call's operand is yet to be packed from a tensor, or follows this one's in a panel
 * cache. */
static const char *next_operand(struct emitter *e, const struct node *dot, int side) {
    const struct node *source = value_of(e->l, dot)->sources[side];
    const char *window = source ? c_next_window(e, source) : "(struct fetch){0}";
    const struct buffer *buffer = cached_operand(e, dot, side);
    if (!buffer) return window;

    int id = buffer->id, batch = value_of(e->l, buffer->loop)->batch;
    int bytes = (cpu_is_deferred(e->l, dot) ? batch : 1) * type_bytes(buffer->type);
    return FORMAT(
        e, "packs%d ? %s : rows_to_fetch((u64)(t%d + %d), turn%d + 1 < cache%d->filled, %d, 0)", id,
        window, id, type_count(buffer->type), buffer->loop->id, id, bytes);
}

/* The rows and the columns of the result that have any effect, and how deep the operands go before
 * both are zeros. Pairs that wait for one call may differ in that. */
static const char *needed_part(struct emitter *e, const struct node *dot) {
    const struct bound *needed = value_of(e->l, dot)->needed;
    struct bound zeros = cpu_zeros_bound(e->kernel, dot->args[0], 1);
    if (cpu_is_deferred(e->l, dot) ||
        !same_bound(zeros, cpu_zeros_bound(e->kernel, dot->args[1], 0)))
        zeros = (struct bound){0};
    return FORMAT(e, "%s, %s, %s", c_count_within(e, needed[0], type_extent(dot->type, 0)),
                  c_count_within(e, needed[1], type_extent(dot->type, 1)),
                  c_count_within(e, zeros, type_extent(dot->args[0]->type, 1)));
}

void c_dot(struct emitter *e, struct node *dot) {
    const struct buffer *to = value_of(e->l, dot)->buffer;
    int id = dot->id, left = operand_buffer(e, dot, 0)->id, right = operand_buffer(e, dot, 1)->id;
    bool adds = !ir_equals(dot->args[2], 0);
    put_function(e, dot, adds);
    if (adds) c_move(e, to, dot->args[2]);
    c_line(e, "const struct fetch ahead%d[] = {\n%s,\n%s,\n};", id, next_operand(e, dot, 0),
           next_operand(e, dot, 1));
    if (!cpu_is_deferred(e->l, dot)) {
        c_line(e, "product%d(t%d, (const void *[]){t%d}, (const void *[]){t%d}, ahead%d, 1, %s);",
               id, to->id, left, right, id, needed_part(e, dot));
        return;
    }
    const struct node *loop = dot->block->owner;
    int batch = value_of(e->l, loop)->batch;
    const char *slot = FORMAT(e, "turn%d %% %d", loop->id, batch);
    c_line(e, "lefts%d[%s] = t%d, rights%d[%s] = t%d;", id, slot, left, id, slot, right);
    c_line(e, "if (%s == %d) product%d(t%d, lefts%d, rights%d, ahead%d, %d, %s);", slot, batch - 1,
           id, to->id, id, id, id, batch, needed_part(e, dot));
}

/* ---- Rings and panel caches ---- */

static const char *count_programs(struct emitter *e) {
    const char *product = "(i64)count0";
    for (int axis = 1; axis < e->kernel->plan->grid_axes; axis++)
        product = FORMAT(e, "%s * count%d", product, axis);
    return product;
}

static void choose_cache(struct emitter *e, const struct buffer *buffer) {
    const struct panel_caches *caches = buffer->caches;
    int id = buffer->id;
    const char *which =
        caches->count == 1 ? "0" : FORMAT(e, "program%d %% %d", caches->axis + 1, caches->count);
    c_line(e, "const u64 which%d = %s;", id, which);
    c_line(e, "struct panel_cache *const cache%d = &caches%d[which%d];", id, id, id);
    if (caches->axis < 0)
        c_line(e, "const u64 room%d = %d;", id, caches->capacity);
    else
        c_line(e, "const u64 room%d = count%d == 1 ? 0 : %s < %d * (i64)threads ? %d : %d;", id,
               caches->axis, count_programs(e), FEW_PROGRAMS, caches->cached, caches->capacity);
    for (int i = 0; i < caches->keys.count; i++)
        c_line(e, "label_cache(cache%d, %d, (u64)%s);", id, i,
               c_scalar(e, caches->keys.items[i]).text);
}

void c_before_loop(struct emitter *e, const struct node *loop) {
    const struct value *value = value_of(e->l, loop);
    for (int i = 0; i < value->deferred.count; i++) {
        int id = value->deferred.items[i]->id;
        c_line(e, "const void *lefts%d[%d], *rights%d[%d];", id, value->batch, id, value->batch);
    }
    for (int i = 0; i < value->rings.count; i++)
        if (value->rings.items[i]->caches) choose_cache(e, value->rings.items[i]);
}

void c_after_loop(struct emitter *e, const struct node *loop) {
    const struct value *value = value_of(e->l, loop);
    for (int i = 0; i < value->deferred.count; i++) {
        const struct node *dot = value->deferred.items[i];
        const char *waiting = FORMAT(e, "turn%d %% %d", loop->id, value->batch);
        c_line(e, "if (%s) product%d(t%d, lefts%d, rights%d, (struct fetch[2]){0}, %s, %s);",
               waiting, dot->id, value_of(e->l, dot)->buffer->id, dot->id, dot->id, waiting,
               needed_part(e, dot));
    }
}

/* A panel cache takes the tiles of a loop's first iterations, and the ring those that it has no
 * room for.
 */
void c_before_filling(struct emitter *e, const struct buffer *buffer) {
    if (!buffer || !buffer->loop) return;
    int id = buffer->id, batch = value_of(e->l, buffer->loop)->batch;
    const char *turn = FORMAT(e, "turn%d", buffer->loop->id);
    const char *slot = FORMAT(e, "%s %% %d", turn, batch);
    if (buffer->caches)
        slot = FORMAT(e, "(%s < room%d ? %d + which%d * %d + %s : %s)", turn, id, batch, id,
                      buffer->caches->capacity, turn, slot);
    c_line(e, "%s *const t%d = ring%d + %s * %d;", c_type(e, buffer->type.elem, false), id, id,
           slot, type_count(buffer->type));
    if (!buffer->caches) return;
    c_line(e, "const int packs%d = %s >= cache%d->filled;\nif (packs%d) {", id, turn, id, id);
}

void c_after_filling(struct emitter *e, const struct buffer *buffer) {
    if (!buffer || !buffer->caches) return;
    c_line(e, "cache%d->filled += turn%d < room%d;\n}", buffer->id, buffer->loop->id, buffer->id);
}
