/* Gives one name to a variable and the floats that are copied in and out of it, wherever they are
 * not live together. ptxas leaves many such copies in when they cross a branch or meet a wgmma,
 * whose registers must be in a row: over 150 in each turn of attention's loop. */
#include "emit/ptx/printer.h"

/* The tables grow with its square. The slots past it keep their copies. */
enum { MAX_SLOTS = 4096 };

/* A slot is one f32 register that takes part in a copy. Sets of them are arrays of words. */
struct coalescer {
    struct printer *p;
    int *first_slots; /* by a node's id; slot 0 stands for none */
    int count, words;
    LIST(const struct node *) copies, owners;
    uint64_t **loop_heads; /* by a loop's id: what is live at the start of its block */
    bool changed;
    uint64_t *clashes, *members; /* a set for each slot */
    int *leaders;
};

static uint64_t *set_for(const struct coalescer *c, uint64_t *sets, int slot) {
    return sets + (ptrdiff_t)slot * c->words;
}

static uint64_t *copy_of(const struct coalescer *c, const uint64_t *set) {
    return arena_copy(c->p->arena, set, (size_t)c->words, sizeof *set);
}

static void put(uint64_t *set, int slot, bool in) {
    uint64_t bit = UINT64_C(1) << slot % 64;
    set[slot / 64] = in ? set[slot / 64] | bit : set[slot / 64] & ~bit;
}

static bool unite(const struct coalescer *c, uint64_t *set, const uint64_t *more) {
    uint64_t added = 0;
    for (int i = 0; i < c->words; i++) added |= more[i] & ~set[i], set[i] |= more[i];
    return added;
}

/* The node whose register is read for an element: some operations are printed as nothing, and a
 * narrowing cast may be printed where its vector is. */
static const struct node *holder_of(const struct node *node, int *element) {
    for (;; node = node->args[0]) {
        if (node->op == OP_VECTOR) node = node->args[*element], *element = 0;
        if (node->op == OP_EXTRACT) *element = (int)node->at.imm;
        if (node->op != OP_EXTRACT && node->op != OP_BITCAST && node->op != OP_CAST) return node;
    }
}

static int slot_of(const struct coalescer *c, const struct node *node, int element) {
    int first = c->first_slots[holder_of(node, &element)->id];
    return first ? first + element : 0;
}

/* The slot of which an element is a true copy. */
static int source_slot(const struct coalescer *c, const struct node *node, int element) {
    if (node->op == OP_VECTOR) node = node->args[element], element = 0;
    return node->op == OP_CAST || node->op == OP_BITCAST ? 0 : slot_of(c, node, element);
}

/* ---- Slots ---- */

/* Each of these is one instruction, which may write a register that it reads. */
static bool can_share(enum op op) {
    return op == OP_VARIABLE || op == OP_GET || op == OP_ADD || op == OP_SUB || op == OP_MUL ||
           op == OP_FMA || op == OP_SELECT;
}

static void add_slots(struct coalescer *c, const struct node *node) {
    int count = type_count(node->type);
    if (node->type.elem != TILEC_F32 || !can_share(node->op)) return;
    if (c->first_slots[node->id] || c->count + count > MAX_SLOTS) return;
    c->first_slots[node->id] = c->count;
    c->count += count;
    LIST_PUSH(c->p->arena, c->owners, node);
}

static const struct node *copy_target(const struct node *copy) {
    return copy->op == OP_GET ? copy : copy->args[0];
}
static const struct node *copy_source(const struct node *copy) {
    return copy->args[copy->op == OP_SET];
}

static void find_copies(struct node *node, void *data) {
    struct coalescer *c = data;
    if (node->op != OP_GET && node->op != OP_SET) return;
    LIST_PUSH(c->p->arena, c->copies, node);
    add_slots(c, copy_target(node));
    for (int i = 0; i < type_count(copy_source(node)->type); i++)
        add_slots(c, holder_of(copy_source(node), &(int){i}));
}

/* ---- Liveness, backwards. A slot clashes with all that is live where it is written. ---- */

static void note_write(struct coalescer *c, uint64_t *live, int slot, int same_value) {
    put(live, slot, false);
    put(live, same_value, false);
    if (slot) unite(c, set_for(c, c->clashes, slot), live);
}

static void trace_node(struct coalescer *c, const struct node *node, uint64_t *live) {
    if (node->op == OP_GET || node->op == OP_SET) {
        for (int i = type_count(copy_target(node)->type); i--;) {
            note_write(c, live, slot_of(c, copy_target(node), i),
                       source_slot(c, copy_source(node), i));
            put(live, slot_of(c, copy_source(node), i), true);
        }
        return;
    }
    const struct node *written = node->op == OP_WGMMA ? node->args[0] : node;
    int first = c->first_slots[written->id];
    for (int slot = first; first && slot < first + type_count(written->type); slot++) {
        if (node->op != OP_VARIABLE) note_write(c, live, slot, 0);
        put(live, slot, false);
    }
    bool overwrites = node->op == OP_WGMMA && ir_equals(node->args[3], 0);
    for (int i = overwrites; i < node->arg_count && node->op != OP_EXTRACT; i++)
        for (int j = 0; j < type_count(node->args[i]->type); j++)
            put(live, slot_of(c, node->args[i], j), true);
}

/* `left` is what is live after the innermost loop. */
static void trace_block(struct coalescer *c, const struct block *block, uint64_t *live,
                        const uint64_t *left) {
    for (const struct node *node = block->last; node; node = node->prev) {
        if (node->op == OP_TEST) unite(c, live, left);
        if (node->control) {
            uint64_t *other_way = copy_of(c, live), **head = &c->loop_heads[node->id];
            bool loops = ir_is_loop(node);
            if (loops && !*head) *head = NEW_ARRAY(c->p->arena, uint64_t, c->words);
            if (loops) unite(c, live, *head);
            if (loops) trace_node(c, node, live); /* each turn ends by reading the bounds */
            trace_block(c, node->control->blocks[0], live, loops ? other_way : left);
            if (loops) c->changed |= unite(c, *head, live);
            if (node->op == OP_IF) trace_block(c, node->control->blocks[1], other_way, left);
            unite(c, live, other_way);
        }
        trace_node(c, node, live);
    }
}

/* ---- Merging ---- */

static int leader_of(struct coalescer *c, int slot) {
    while (c->leaders[slot] != slot) slot = c->leaders[slot] = c->leaders[c->leaders[slot]];
    return slot;
}

static void merge(struct coalescer *c, int x, int y) {
    x = leader_of(c, x), y = leader_of(c, y);
    if (!x || !y || x == y) return;
    uint64_t *x_clashes = set_for(c, c->clashes, x), *x_members = set_for(c, c->members, x);
    uint64_t *y_clashes = set_for(c, c->clashes, y), *y_members = set_for(c, c->members, y);
    for (int i = 0; i < c->words; i++)
        if (x_clashes[i] & y_members[i] || y_clashes[i] & x_members[i]) return;
    unite(c, x_clashes, y_clashes);
    unite(c, x_members, y_members);
    c->leaders[y] = x;
}

static void name_slots(struct coalescer *c) {
    struct printer *p = c->p;
    const char **names = NEW_ARRAY(p->arena, const char *, c->count);
    for (int slot = 1; slot < c->count; slot++)
        if (leader_of(c, slot) == slot) names[slot] = ptx_register(p, WORDS);
    for (int slot = 1; slot < c->count; slot++) names[slot] = names[leader_of(c, slot)];
    for (int i = 0; i < c->owners.count; i++) {
        int id = c->owners.items[i]->id;
        p->values[id].reserved = names + c->first_slots[id];
    }
}

void ptx_coalesce(struct printer *p) {
    const struct kernel *kernel = p->kernel;
    struct coalescer c = {p, NODE_TABLE(kernel, int), .count = 1};
    ir_walk(kernel->body, find_copies, &c);
    c.words = (c.count + 63) / 64;
    c.loop_heads = NODE_TABLE(kernel, uint64_t *);
    c.clashes = NEW_ARRAY(p->arena, uint64_t, c.count * c.words);
    c.members = NEW_ARRAY(p->arena, uint64_t, c.count * c.words);
    c.leaders = NEW_ARRAY(p->arena, int, c.count);
    for (int slot = 0; slot < c.count; slot++) {
        c.leaders[slot] = slot;
        put(set_for(&c, c.members, slot), slot, true);
    }
    do {
        uint64_t *live = NEW_ARRAY(p->arena, uint64_t, c.words);
        c.changed = false;
        trace_block(&c, kernel->body, live, live);
    } while (c.changed);

    for (int i = 0; i < c.copies.count; i++) {
        const struct node *target = copy_target(c.copies.items[i]);
        for (int j = 0; j < type_count(target->type); j++)
            merge(&c, slot_of(&c, target, j), source_slot(&c, copy_source(c.copies.items[i]), j));
    }
    name_slots(&c);
}
