/* Tables of tuned choices, in the format of docs/tuning.md.
 *
 * A file is read into a sheet, which knows no kernel. Each kernel then takes its own rows from the
 * sheet as a table. A row's conditions are looked at before a variant is, and a variant is keyed on
 * the row's choices alone: so conditions need no guards, and rows that agree share their code. */
#pragma once

#include "compile/compile.h"

/* What a row decides. Zero leaves a choice open. */
struct choices {
    struct chosen tunes[MAX_TUNES];
    int threads, stages;
    struct hints hints;
};

/* The same in every process for the same choices, and 0 if all are open. */
uint64_t choices_digest(const struct choices *choices);

/* The request, with what it leaves open filled in. `binding` becomes its new one. */
struct request choices_applied(const struct choices *choices, struct request request,
                               struct binding *binding);

/* ---- Sheets ---- */

struct word {
    const char *text;
    struct place place;
};

/* NAME=VALUE, or a comparison. */
struct term {
    struct word name, value;
    tilec_type type;     /* that the value names; or else: */
    int64_t least, most; /* the integers that it allows */
};

struct line {
    struct word kernel, architecture;
    LIST(struct term) conditions, tunes;
    struct choices settings;
};

struct sheet {
    LIST(struct line) lines;
};

enum { MAX_SHEET_BYTES = 1 << 20 }; /* some thousands of rows, which a launch looks through */

/* Checks the form of every row. The result is in the scratch arena, and points into the source. */
const struct sheet *sheet_parse(struct job *job, const struct source *source);

/* ---- Tables ---- */

/* On an extent, or on a `const` parameter. */
struct condition {
    const char *name;
    int parameter, axis; /* the axis is -1 for a `const` */
    int64_t least, most;
};

struct row {
    const char *architecture;          /* a pattern */
    tilec_type types[MAX_TYPE_PARAMS]; /* TILEC_NO_TYPE for any */
    LIST(struct condition) conditions;
    struct choices choices;
    uint64_t digest;    /* of the choices */
    const char *origin; /* its file and line */
};

/* The rows for one kernel. */
struct table {
    LIST(struct row) rows;
    const struct table *older; /* whose rows come after these; or NULL */
};

/* Whether the line is this kernel's. For a kernel of the library, one with names that it lacks is
 * not: that may have been written for another release. */
bool line_is_for(const struct line *line, const struct signature *signature);

/* Checks the names in a line for this kernel. The result needs only the arena and the signature. */
struct row row_of_line(struct arena *arena, const struct line *line,
                       const struct signature *signature);
struct table table_of_sheet(struct arena *arena, const struct sheet *sheet,
                            const struct signature *signature);

/* A row with no choices, for calls like this one: each extent is up to the same power of two. */
struct row row_for_call(struct arena *arena, const struct signature *signature,
                        const struct target *target, const struct binding *binding);

bool row_matches(const struct row *row, const struct target *target, const struct binding *binding);

/* The first row that matches, or NULL. The table may be NULL. Allocates nothing. */
const struct row *table_find(const struct table *table, const struct target *target,
                             const struct binding *binding);
