/* Programs of the system that turn a kernel's code into machine code: `cc` and `ptxas`. They are
 * run with no shell, and what they make is cached. */
#pragma once

#include "compile/compile.h"
#include "driver/cache.h"

struct tool {
    const char *role;                 /* "the C compiler", for messages */
    const char *input, *suffix;       /* the name of its source file, and how its output's ends */
    char flags[256];                  /* with a space between each two */
    char path[PATH_MAX];              /* these are set by tool_find */
    int64_t program_bytes, installed; /* which change when the program does */
    bool named;                       /* by the user, in the variable */
};

/* Finds the program that the environment variable names, or else the `usual` one on PATH. It is
 * TILEC_UNSUPPORTED if that is missing, or the variable is "none". */
tilec_status tool_find(struct tool *tool, const char *variable, const char *usual);

/* Whether the variable is "none". */
bool tool_is_declined(const char *variable);

struct machine_code {
    char *bytes; /* for the caller to free */
    size_t size;
    bool reused, cached; /* it came from the entry; it is in the entry now */
    struct cache_entry entry;
};

tilec_status tool_make(const struct tool *tool, const struct program *program,
                       struct machine_code *made);

/* The same with no cache. It is TILEC_CANCELLED if Ctrl-C has ended the tool. */
tilec_status tool_run(const struct tool *tool, const char *code, size_t bytes,
                      struct machine_code *made);

/* For a card of this kind, such as "sm_86". */
tilec_status find_ptx_assembler(const char *card, struct tool *tool);
