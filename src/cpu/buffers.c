/* Gives each stored tile a buffer, and each buffer a place in a thread's scratch memory. Where it
 * can, a product works in place and a yielded tile is made where it is wanted, so that loops copy
 * nothing. */
#include "cpu/cpu.h"

#include <stdlib.h>

enum { MAX_SCRATCH_BYTES = 256 << 20 };

struct buffer *cpu_new_buffer(struct lowering *l, struct type type, int from, int until) {
    struct buffer *buffer = NEW(l->arena, struct buffer);
    *buffer = (struct buffer){l->buffers.count, type, .from = from, .until = max_int(from, until)};
    LIST_PUSH(l->arena, l->buffers, buffer);
    return buffer;
}

/* ---- Sharing buffers ---- */

static void move_in(struct value *value, struct buffer *buffer) {
    value->buffer = buffer;
    buffer->free_at = max_int(value->free_at, value->time);
    buffer->until = max_int(buffer->until, buffer->free_at);
}

static bool is_free(const struct buffer *buffer, int time) {
    return buffer && buffer->free_at <= time;
}

/* Where a block's i-th yielded value goes. */
static struct buffer *home_of(const struct lowering *l, const struct block *block, int i) {
    return value_of(l, block->owner->control->results[i])->buffer;
}

/* The buffer of a tile that the step at this time is the last to read, element by element. */
static struct buffer *worn_out(const struct lowering *l, const struct node *node, int time) {
    for (; op_is(node->op, EACH); node = node->args[0]) {
        const struct node *operand = node->args[0];
        struct buffer *buffer = value_of(l, operand)->buffer;
        if (buffer) return buffer->free_at == time && op_is(operand->op, EACH) ? buffer : NULL;
    }
    return NULL;
}

static struct buffer *choose_buffer(struct lowering *l, const struct node *node) {
    /* A reduction writes while the tile that is made in its sweep still reads. */
    const struct node *partner = node->op == OP_REDUCE ? value_of(l, node)->partner : NULL;
    int time = partner ? value_of(l, partner)->time - 1 : value_of(l, node)->time;
    struct buffer *addend = node->op == OP_DOT ? value_of(l, node->args[2])->buffer : NULL;
    if (is_free(addend, time)) return addend;

    const struct node *yield = node->block->last;
    for (int i = 0; i < yield->arg_count; i++)
        if (yield->args[i] == node && is_free(home_of(l, node->block, i), time))
            return home_of(l, node->block, i);

    struct buffer *operand = worn_out(l, node, time);
    if (operand && same_type(operand->type, node->type)) return operand;
    return cpu_new_buffer(l, node->type, time, time);
}

/* A carried tile that is still to be read when its next value is due gets that by way of a spare.
 */
static void find_spares(struct lowering *l, const struct node *loop) {
    const struct block *body = loop->control->blocks[0];
    for (int i = 0; i < loop->control->result_count; i++) {
        struct buffer *home = home_of(l, body, i);
        int time = value_of(l, body->last)->time + STEP * i;
        if (!home || value_of(l, loop_next(loop, i))->buffer == home || is_free(home, time))
            continue;
        value_of(l, loop_carried(loop, i))->spare =
            cpu_new_buffer(l, home->type, time, value_of(l, loop)->end);
    }
}

static void assign_block(struct lowering *l, const struct block *block);

static void assign_control(struct lowering *l, const struct node *node) {
    const struct control *control = node->control;
    const struct value *owner = value_of(l, node);
    for (int i = 0; i < control->result_count; i++) {
        if (!control->results[i]->type.rank) continue;
        struct buffer *home = cpu_new_buffer(l, control->results[i]->type, owner->time, owner->end);
        value_of(l, control->results[i])->buffer = home;
        if (node->op != OP_IF) move_in(value_of(l, loop_carried(node, i)), home);
    }
    for (int i = 0; i < control->block_count; i++) assign_block(l, control->blocks[i]);
    if (node->op != OP_IF) find_spares(l, node);
    for (int i = 0; i < control->result_count; i++) {
        struct value *result = value_of(l, control->results[i]);
        if (result->buffer) move_in(result, result->buffer);
    }
}

static void assign_block(struct lowering *l, const struct block *block) {
    EACH_NODE(node, block) {
        struct value *value = value_of(l, node);
        bool unread = node->op == OP_ATOMIC && !value->free_at;
        if (node->control)
            assign_control(l, node);
        else if (value->stored && !value->buffer && !unread)
            move_in(value, choose_buffer(l, node));
    }
}

/* ---- Placing them ---- */

static size_t bytes_of(const struct lowering *l, const struct buffer *buffer) {
    size_t tiles = buffer->loop ? (size_t)value_of(l, buffer->loop)->batch : 1;
    if (buffer->caches) tiles += (size_t)(buffer->caches->count * buffer->caches->capacity);
    size_t bytes = tiles * (size_t)(type_count(buffer->type) * stored_bytes(buffer->type.elem));
    return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

static int by_start(const void *left, const void *right) {
    const struct buffer *a = *(struct buffer *const *)left, *b = *(struct buffer *const *)right;
    return a->from != b->from ? a->from - b->from : a->id - b->id;
}

/* Puts the buffer in the first gap between the live ones, which are in the order of their offsets.
 * Returns how many there then are. */
static int place(struct lowering *l, struct buffer *buffer, struct buffer **live, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (live[i]->until >= buffer->from) live[kept++] = live[i];

    size_t bytes = bytes_of(l, buffer);
    int at = 0;
    for (; at < kept && buffer->offset + bytes > live[at]->offset; at++)
        buffer->offset = live[at]->offset + bytes_of(l, live[at]);
    for (int i = kept; i > at; i--) live[i] = live[i - 1];
    live[at] = buffer;

    if (buffer->offset + bytes > MAX_SCRATCH_BYTES)
        fail(l->kernel->job, TILEC_TOO_LARGE, l->kernel->place,
             "with a tile of %s, the tiles pass the limit of %d MiB for a CPU thread",
             type_text(l->arena, buffer->type), MAX_SCRATCH_BYTES >> 20);
    if (buffer->offset + bytes > l->scratch_bytes) l->scratch_bytes = buffer->offset + bytes;
    return kept + 1;
}

static void assign_buffers(struct lowering *l) {
    assign_block(l, l->kernel->body);
    if (!l->buffers.count) return;
    qsort(l->buffers.items, (size_t)l->buffers.count, sizeof(struct buffer *), by_start);
    struct buffer **live = NEW_ARRAY(l->arena, struct buffer *, l->buffers.count);
    for (int i = 0, count = 0; i < l->buffers.count; i++)
        count = place(l, l->buffers.items[i], live, count);
}

const struct lowering *cpu_lower(struct kernel *kernel) {
    struct arena *arena = &kernel->job->scratch;
    struct lowering *l = NEW(arena, struct lowering);
    *l = (struct lowering){kernel, arena, .values = NODE_TABLE(kernel, struct value)};
    l->scratch_bytes =
        (size_t)kernel->plan->shared_bytes; /* a thread kernel has arrays, not tiles */
    cpu_fuse(l);
    cpu_plan_products(l);
    cpu_join_reductions(l);
    cpu_find_needs(l);
    cpu_plan_prefetches(l);
    assign_buffers(l);
    return l;
}
