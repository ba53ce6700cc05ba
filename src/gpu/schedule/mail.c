#include "gpu/schedule/mail.h"

#include "gpu/schedule/schedule.h"
#include "ir/spread.h"

enum { PITCH = 8 }; /* in bytes, of cells and of mbarriers */

static bool can_be_sent(const struct node *node) {
    return node->op == OP_RESHAPE && !node->type.rank && !ir_loop_depth(node) &&
           (node->type.elem == TILEC_I32 || node->type.elem == TILEC_BOOL);
}

static int needs_workers(const struct kernel *kernel, const struct node *node,
                         const uint8_t *levels, int inherited) {
    (void)levels;
    bool changing = op_is(node->op, IN_TENSOR) && !tensor_is_constant(access_tensor(kernel, node));
    bool may_fuse = node->op == OP_MUL && elem_is_float(node->type.elem); /* in one role only */
    return inherited || changing || may_fuse || node->type.rank;
}

const uint8_t *find_what_needs_workers(const struct kernel *kernel) {
    return ir_spread(kernel, needs_workers);
}

static int needs_more_than_mail(const struct kernel *kernel, const struct node *node,
                                const uint8_t *levels, int inherited) {
    return !can_be_sent(node) && needs_workers(kernel, node, levels, inherited);
}

static void note_letter(struct node *node, void *data) {
    struct mail *mail = data;
    if (!can_be_sent(node) || ir_control_level(mail->needs_workers, node)) return;
    if (mail->count < MAX_LETTERS) mail->letters[mail->count] = node;
    mail->count++;
}

struct mail plan_mail(const struct kernel *kernel) {
    struct mail mail = {.needs_workers = ir_spread(kernel, needs_more_than_mail)};
    ir_walk(kernel->body, note_letter, &mail);
    return mail.count <= MAX_LETTERS
               ? mail
               : (struct mail){.needs_workers = find_what_needs_workers(kernel)};
}

void mail_begin(struct builder *b, struct mail *mail) {
    if (!mail->count) return;
    struct array array = {TILEC_I32, mail->count * PITCH, 16, .ordered = true, .lasting = true};
    mail->cells = ir_add_array(b->kernel, array);
    array.elem = TILEC_U64, array.mbarriers = true;
    mail->mbarriers = ir_add_array(b->kernel, array);

    struct node *letter = thread_number(b, OP_THREAD);
    ir_begin_if(b, ir_binary_imm(b, OP_LT, letter, mail->count));
    ir_effect(b, OP_MBARRIER_INIT, (struct attrs){.array = (int16_t)mail->mbarriers, .count = 1},
              ARGS(ir_binary_imm(b, OP_MUL, letter, PITCH)));
    ir_end(b, NO_ARGS);
}

static struct node *place_of(struct builder *b, const struct mail *mail, const struct node *old) {
    for (int i = 0; i < mail->count; i++)
        if (mail->letters[i] == old) return ir_i32(b, i * PITCH);
    return NULL;
}

void mail_send(struct rewriter *r, const struct mail *mail, struct node *old) {
    struct builder *b = &r->b;
    struct node *place = place_of(b, mail, old);
    if (!place) return;
    struct node *sends = ir_binary_imm(b, OP_EQ, thread_number(b, OP_THREAD), 0);
    ir_effect(b, OP_SHARED_STORE, (struct attrs){.array = (int16_t)mail->cells},
              ARGS(place, sends, ir_cast(b, TILEC_I32, rewritten(r, old))));
    ir_effect(b, OP_MBARRIER_ARRIVE, (struct attrs){.array = (int16_t)mail->mbarriers},
              ARGS(place, sends));
}

bool mail_receive(struct rewriter *r, const struct mail *mail, struct node *old) {
    struct builder *b = &r->b;
    struct node *place = place_of(b, mail, old);
    if (!place) return false;
    ir_effect(b, OP_MBARRIER_WAIT, (struct attrs){.array = (int16_t)mail->mbarriers},
              ARGS(place, ir_i32(b, 0)));
    struct node *word = ir_node(b, OP_SHARED_LOAD, scalar_type(TILEC_I32),
                                (struct attrs){.array = (int16_t)mail->cells}, ARGS(place));
    return rewrite_as(r, old, ir_cast(b, old->type.elem, word));
}
