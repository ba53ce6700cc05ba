/* Gives each stored tile a buffer, and each buffer a place in a thread's scratch memory. Where it
 * can, a product works in place and a yielded tile is made where it is wanted, so that loops copy
 * nothing. */
#include "cpu/schedule/schedule.h"

#include <stdlib.h>

enum { MAX_SCRATCH_BYTES = 256 << 20 };

struct buffer *cpu_new_buffer(struct schedule *sched, struct type type, int from, int until) {
    struct buffer *buffer = NEW(sched->arena, struct buffer);
    *buffer =
        (struct buffer){sched->buffers.count, type, .from = from, .until = max_int(from, until)};
    LIST_PUSH(sched->arena, sched->buffers, buffer);
    return buffer;
}

/* ---- Sharing buffers ---- */

static void move_in(struct value *value, struct buffer *buffer) {
    value->buffer = buffer;
    buffer->free_at = max_int(value->free_at, value->time);
    buffer->until = max_int(buffer->until, buffer->free_at);
}

static bool is_free(const struct buffer *buffer, int time) {
    return buffer && !buffer->window && buffer->free_at <= time;
}

/* Where a block's i-th yielded value goes. */
static struct buffer *home_of(const struct schedule *sched, const struct block *block, int i) {
    return value_of(sched, block->owner->control->results[i])->buffer;
}

/* The buffer of a tile that the step at this time is the last to read, element by element. */
static struct buffer *worn_out(const struct schedule *sched, const struct node *node, int time) {
    for (; op_is(node->op, EACH); node = node->args[0]) {
        const struct node *operand = node->args[0];
        struct buffer *buffer = value_of(sched, operand)->buffer;
        if (buffer) return buffer->free_at == time && op_is(operand->op, EACH) ? buffer : NULL;
    }
    return NULL;
}

/* The load of one stretch of memory that holds the node's bytes in their order, or NULL. */
static struct node *window_of(const struct kernel *kernel, struct node *node) {
    struct node *load = node;
    if (node->op == OP_PACK && !type_shift(node->type, node->at.axis)) load = node->args[0];
    while (load->op == OP_RESHAPE) load = load->args[0];
    if (load->op != OP_LOAD || load->type.elem == TILEC_BOOL ||
        !tensor_is_constant(access_tensor(kernel, load)))
        return NULL;
    int unit = cpu_unit_axis(kernel, load);
    for (int axis = 0; axis < access_tensor(kernel, load)->rank; axis++)
        if (access_index(load, axis)->type.rank) return NULL;
    return unit >= 0 && type_extent(load->type, unit) == type_count(load->type) ? load : NULL;
}

static struct buffer *choose_buffer(struct schedule *sched, struct node *node) {
    struct node *window = window_of(sched->kernel, node);
    if (window) {
        struct buffer *own = cpu_new_buffer(sched, node->type, value_of(sched, node)->time, 0);
        own->window = window;
        return own;
    }

    /* A reduction writes while the tile that is made in its sweep still reads. */
    const struct node *partner = node->op == OP_REDUCE ? value_of(sched, node)->partner : NULL;
    int time = partner ? value_of(sched, partner)->time - 1 : value_of(sched, node)->time;
    struct buffer *addend = node->op == OP_DOT ? value_of(sched, node->args[2])->buffer : NULL;
    if (is_free(addend, time)) return addend;

    const struct node *yield = node->block->last;
    for (int i = 0; i < yield->arg_count; i++)
        if (yield->args[i] == node && is_free(home_of(sched, node->block, i), time))
            return home_of(sched, node->block, i);

    struct buffer *operand = worn_out(sched, node, time);
    if (operand && same_type(operand->type, node->type)) return operand;
    return cpu_new_buffer(sched, node->type, time, time);
}

/* A carried tile that is still to be read when its next value is due gets that by way of a spare.
 */
static void find_spares(struct schedule *sched, const struct node *loop) {
    const struct block *body = loop->control->blocks[0];
    for (int i = 0; i < loop->control->result_count; i++) {
        struct buffer *home = home_of(sched, body, i);
        int time = value_of(sched, body->last)->time + STEP * i;
        if (!home || value_of(sched, loop_next(loop, i))->buffer == home || is_free(home, time))
            continue;
        value_of(sched, loop_carried(loop, i))->spare =
            cpu_new_buffer(sched, home->type, time, value_of(sched, loop)->end);
    }
}

static void assign_block(struct schedule *sched, const struct block *block);

static void assign_control(struct schedule *sched, const struct node *node) {
    const struct control *control = node->control;
    const struct value *owner = value_of(sched, node);
    for (int i = 0; i < control->result_count; i++) {
        if (!control->results[i]->type.rank) continue;
        struct buffer *home =
            cpu_new_buffer(sched, control->results[i]->type, owner->time, owner->end);
        value_of(sched, control->results[i])->buffer = home;
        if (node->op != OP_IF) move_in(value_of(sched, loop_carried(node, i)), home);
    }
    for (int i = 0; i < control->block_count; i++) assign_block(sched, control->blocks[i]);
    if (node->op != OP_IF) find_spares(sched, node);
    for (int i = 0; i < control->result_count; i++) {
        struct value *result = value_of(sched, control->results[i]);
        if (result->buffer) move_in(result, result->buffer);
    }
}

static void assign_block(struct schedule *sched, const struct block *block) {
    EACH_NODE(node, block) {
        struct value *value = value_of(sched, node);
        bool unread = node->op == OP_ATOMIC && !value->free_at;
        if (node->control)
            assign_control(sched, node);
        else if (value->stored && !value->buffer && !unread)
            move_in(value, choose_buffer(sched, node));
    }
}

/* ---- Placing them ---- */

static size_t bytes_of(const struct schedule *sched, const struct buffer *buffer) {
    size_t tiles = buffer->loop ? (size_t)value_of(sched, buffer->loop)->batch : 1;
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
static int place(struct schedule *sched, struct buffer *buffer, struct buffer **live, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (live[i]->until >= buffer->from) live[kept++] = live[i];

    size_t bytes = bytes_of(sched, buffer);
    int at = 0;
    for (; at < kept && buffer->offset + bytes > live[at]->offset; at++)
        buffer->offset = live[at]->offset + bytes_of(sched, live[at]);
    for (int i = kept; i > at; i--) live[i] = live[i - 1];
    live[at] = buffer;

    if (buffer->offset + bytes > MAX_SCRATCH_BYTES)
        fail(sched->kernel->job, TILEC_TOO_LARGE, sched->kernel->place,
             "with a tile of %s, the tiles pass the limit of %d MiB for a CPU thread",
             type_text(sched->arena, buffer->type), MAX_SCRATCH_BYTES >> 20);
    if (buffer->offset + bytes > sched->scratch_bytes)
        sched->scratch_bytes = buffer->offset + bytes;
    return kept + 1;
}

static void assign_buffers(struct schedule *sched) {
    assign_block(sched, sched->kernel->body);
    if (!sched->buffers.count) return;
    qsort(sched->buffers.items, (size_t)sched->buffers.count, sizeof(struct buffer *), by_start);
    struct buffer **live = NEW_ARRAY(sched->arena, struct buffer *, sched->buffers.count);
    for (int i = 0, count = 0; i < sched->buffers.count; i++)
        count = place(sched, sched->buffers.items[i], live, count);
}

const struct schedule *cpu_schedule(struct kernel *kernel) {
    struct arena *arena = &kernel->job->scratch;
    struct schedule *sched = NEW(arena, struct schedule);
    *sched = (struct schedule){kernel, arena, .values = NODE_TABLE(kernel, struct value)};
    sched->scratch_bytes =
        (size_t)kernel->plan->shared_bytes; /* a thread kernel has arrays, not tiles */
    cpu_fuse(sched);
    cpu_plan_products(sched);
    cpu_join_reductions(sched);
    cpu_find_needs(sched);
    cpu_plan_prefetches(sched);
    assign_buffers(sched);
    return sched;
}
