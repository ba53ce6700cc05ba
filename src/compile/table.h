/* Tables of tuned choices, in the format of docs/tuning.md. */
#pragma once

#include "compile/compile.h"

/* On a `const` parameter. */
struct condition {
    int parameter;
    int64_t value;
};

struct row {
    const char *architecture; /* a pattern */

    /* What a binding must have. */
    tilec_type types[MAX_TYPE_PARAMS]; /* TILEC_NO_TYPE for any */
    LIST(struct condition) conditions;

    /* What it then gets. */
    struct chosen tunes[MAX_TUNES];
    int threads, stages;
    struct hints hints;
};

/* The rows for one kernel. */
struct table {
    LIST(struct row) rows;
};

/* Checks the form of every row, and the names in those of this kernel. The result lies in the job's
 * kept arena, and does not point into the source. */
const struct table *table_parse(struct job *job, const struct source *source,
                                const struct signature *signature);

/* The first row of the request's table that matches it, or NULL. */
const struct row *table_find(const struct request *request);

/* The request, with what it leaves open filled in from the row. `binding` becomes its new one. */
struct request row_applied(const struct row *row, struct request request, struct binding *binding);
