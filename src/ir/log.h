/* How `print` and `assert` reach the host. The front end turns both into atomics and stores on a
 * hidden tensor, so no back end knows of them.
 *
 * A kernel whose plan has log sites takes one more argument after its signature's last: an `inout`
 * u32[LOG_WORDS] with stride 1, aligned to 16 bytes. The host zeroes its first LOG_HEADER words
 * before a launch, and passes it to log_decode afterwards. */
#pragma once

#include "ir/plan.h"

/* The header. Records follow it, one for each `print` that ran: the index of its site, its
 * program's place on each grid axis, and the bits of each element. Elements of 8 bytes give all of
 * their low words, then all of their high words. What falls past the end is lost. */
enum {
    LOG_USED,    /* the words that records have claimed */
    LOG_PRINTS,  /* the records, lost ones included */
    LOG_FAILURE, /* 1 + the site of the first assertion that failed, or 0 */
    LOG_HEADER = 4,
    LOG_WORDS = 1 << 18,
};

/* The size of a record from this site. */
int log_record_words(const struct plan *plan, const struct log_site *site);

/* Calls `print`, unless it is NULL, with a line such as "label: [1, 2]" for each record, and with a
 * last one if any were lost. Where there is a grid, a line starts with its program: "(0, 3) ".
 * Returns TILEC_ASSERTION_FAILED, with the assertion's place and text, if one failed. */
tilec_status log_decode(const struct plan *plan, const uint32_t words[LOG_WORDS],
                        void (*print)(void *user, const char *line), void *user);
