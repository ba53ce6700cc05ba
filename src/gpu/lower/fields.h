/* Bit fields. A decoder cuts its codes out of words one by one. Seeing through that lets a thread
 * convert or multiply several codes where they lie. */
#pragma once

#include "ir/build.h"

/* An integer that is (word >> shift & the mask of `width` bits) + addend. */
struct field {
    struct node *word; /* a u32 */
    int shift, width;
    int64_t addend;
};

/* A byte that no word was cut down to costs an instruction to widen, so it counts only if asked. */
bool find_field(struct builder *b, struct node *x, bool any_byte, struct field *field);

/* Looks through casts between i32 and u32. */
struct node *without_word_casts(struct node *x);

void shift_field(struct builder *b, struct field *field, int count);

/* OP_PICK_BYTES of two words, or the shifts and masks that do the same. */
struct node *pick_bytes(struct builder *b, struct node *const words[2], uint64_t picks);
