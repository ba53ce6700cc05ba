/* Decides which values need no name, so that the text reads like something a person would write.
 * A folded expression is worked out where its user is, and so a `get` may go by its variable's
 * name only if no `set` comes before the last such place. */
#include "emit/msl/printer.h"

enum { ALL_LANES = 31 };

struct moments {
    int start, end;               /* of the node and all that is in it, in program order */
    const struct node *statement; /* in which it is worked out */
};

struct folding {
    struct printer *p;
    struct moments *moments;
    int now;
};

static int use_count(const struct printer *p, const struct node *node) {
    return p->uses[node->id].users.count;
}

/* ---- Butterflies ---- */

/* The x of a node that is x + shuffle_xor(x), with one bit for the mask; else NULL. */
static const struct node *summand_of(const struct printer *p, const struct node *node,
                                     const struct node **shuffle) {
    for (int side = 0; node->op == OP_ADD && side < 2; side++) {
        *shuffle = node->args[side];
        if ((*shuffle)->op == OP_SHUFFLE_XOR && (*shuffle)->args[0] == node->args[1 - side] &&
            (*shuffle)->block == node->block && use_count(p, *shuffle) == 1 &&
            is_power_of_two((*shuffle)->at.imm))
            return node->args[1 - side];
    }
    return NULL;
}

/* Only sums: what simd_max and simd_min make of NaN is not documented. */
static void find_butterfly(struct printer *p, const struct node *last) {
    const struct node *steps[5], *shuffles[5], *node = last;
    uint64_t lanes = 0;
    for (int i = 0; i < COUNT_OF(steps); i++) {
        if (i && (node->block != last->block || use_count(p, node) != 2)) return;
        steps[i] = node;
        node = summand_of(p, node, &shuffles[i]);
        if (!node) return;
        lanes |= shuffles[i]->at.imm;
    }
    if (lanes != ALL_LANES) return;
    p->values[last->id].summand = node;
    for (int i = 0; i < COUNT_OF(steps); i++) {
        p->values[shuffles[i]->id].keeping = SUMMED;
        if (i) p->values[steps[i]->id].keeping = SUMMED;
    }
}

/* ---- Folding ---- */

static void number_block(struct folding *f, const struct block *block) {
    EACH_NODE(node, block) {
        f->moments[node->id].start = ++f->now;
        for (int i = 0; node->control && i < node->control->block_count; i++)
            number_block(f, node->control->blocks[i]);
        f->moments[node->id].end = f->now;
    }
}

/* A loop reads its bounds in every turn, and a shuffle in a `?:` would not be run by all lanes. */
static bool may_fold(const struct printer *p, const struct node *node) {
    if (!op_is(node->op, PURE) || use_count(p, node) != 1 || p->values[node->id].summand)
        return false;
    const struct node *user = p->uses[node->id].users.items[0];
    return user->block == node->block && user->op != OP_FOR;
}

/* An `extract` is never given a name, so its users count as the vector's. */
static int last_use(const struct folding *f, const struct node *node, const struct block *block) {
    const struct uses *uses = &f->p->uses[node->id];
    int last = 0;
    for (int i = 0; i < uses->users.count; i++) {
        struct node *user = uses->users.items[i];
        const struct node *statement = f->moments[ir_ancestor_in(user, block)->id].statement;
        last = max_int(last, user->op == OP_EXTRACT ? last_use(f, user, block)
                                                    : f->moments[statement->id].end);
    }
    return last;
}

static bool outlives_a_set(const struct folding *f, const struct node *get) {
    const struct uses *uses = &f->p->uses[get->args[0]->id];
    int first = f->moments[get->id].start, last = last_use(f, get, get->block);
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        int moment = f->moments[user->id].start;
        if (user->op == OP_SET && first < moment && moment < last) return true;
    }
    return false;
}

/* Backwards, so that each node's users are settled before it. */
static void plan_block(struct folding *f, const struct block *block) {
    struct printer *p = f->p;
    for (const struct node *node = block->last; node; node = node->prev) {
        struct value *value = &p->values[node->id];
        const struct node **statement = &f->moments[node->id].statement;
        *statement = node;
        for (int i = 0; node->control && i < node->control->block_count; i++)
            plan_block(f, node->control->blocks[i]);

        if (value->keeping != SUMMED) find_butterfly(p, node);
        if (value->keeping != SUMMED && may_fold(p, node)) value->keeping = FOLDED;
        if (value->keeping != NAMED)
            *statement = f->moments[p->uses[node->id].users.items[0]->id].statement;
        if (node->op == OP_GET && !outlives_a_set(f, node)) value->keeping = IN_PLACE;
    }
}

void msl_plan_values(struct printer *p) {
    struct folding f = {p, NODE_TABLE(p->kernel, struct moments), 0};
    number_block(&f, p->kernel->body);
    plan_block(&f, p->kernel->body);
}
