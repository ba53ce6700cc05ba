/* Scalars that the workers compute from tiles, such as an expert that a search has found, and send
 * to the producer through shared memory. Each stands outside all loops, and so is sent once. */
#pragma once

#include "ir/rewrite.h"

enum { MAX_LETTERS = 8 };

struct mail {
    const uint8_t
        *needs_workers; /* as find_what_needs_workers gives it, once the letters are sent */
    const struct node *letters[MAX_LETTERS];
    int count;
    int cells, mbarriers; /* the arrays */
};

struct mail plan_mail(const struct kernel *kernel);

/* Makes the arrays. A fence and a barrier must follow. */
void mail_begin(struct builder *b, struct mail *mail);

/* For an old node that a worker has just copied, if it is a letter. */
void mail_send(struct rewriter *r, const struct mail *mail, struct node *old);

/* Rewrites the producer's node if it is a letter, and says whether it was. */
bool mail_receive(struct rewriter *r, const struct mail *mail, struct node *old);
