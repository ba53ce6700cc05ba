/* Puts measured rows into a tuning file. Whatever else the file has stays, byte for byte. */
#pragma once

#include "compile/table.h"

/* A row, and the call that it was measured for. */
struct finding {
    const struct signature *signature;
    const struct target *target;
    const struct binding *binding;
    struct row row;
    const char *comment;
};

/* The text of a table with these rows too, in the scratch arena. An empty one gets its heading. */
struct source findings_merge(struct job *job, struct source table, const struct finding *findings,
                             int count);

/* The file appears whole or stays as it was, and others who save at the same time take turns. A
 * rehearsal changes nothing, and fails where the saving can be seen to. */
tilec_status findings_save(const char *path, const struct finding *findings, int count,
                           bool rehearsal);

/* As a row has them: "BM=64 .threads=128". */
const char *choices_text(struct arena *arena, const struct signature *signature,
                         const struct choices *choices);
