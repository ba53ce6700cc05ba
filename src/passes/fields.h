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

/* ---- Four at a time ---- */

enum { EACH_BYTE = 0x01010101 };

/* Four integers, each of which is a byte of the word plus the addend. */
struct quad {
    struct node *word;
    bool is_signed;
    int addend;
};

/* Leaves of each byte the `width` bits from `place` on, at its bottom. */
struct node *mask_bytes(struct builder *b, struct node *word, int place, int width);

/* False unless all are fields that lie alike in their bytes. */
bool pack_fields(struct builder *b, struct node *const x[4], struct quad *quad);

/* The low bytes of any four integers. */
struct node *pack_low_bytes(struct builder *b, struct node *const x[4]);

/* If the low bytes are those of entries of one table of 16, gives it, and the indices as bytes. */
const struct constants *find_entries(struct builder *b, struct node *const x[4],
                                     struct node **indices);

/* x | y in fewer steps, if that puts together whole bytes of one or two words; else NULL. */
struct node *join_bytes(struct builder *b, struct node *x, struct node *y);
