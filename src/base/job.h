/* A job is work with one pool of memory and one error exit, such as a compilation. Code inside it
 * neither frees nor passes statuses up: `fail` jumps back to job_run, and the owner drops the pool.
 * Never jump across a driver's call or a user's callback. */
#pragma once

#include "base/source.h"

#include <setjmp.h>
#include <stdbool.h>

/* Zeroed memory that is freed all at once. */
struct arena {
    struct job *job; /* which fails when memory runs out */
    struct chunk *chunks;
    char *next;
    size_t left;
};

/* Something that the author of the source should know of, though the work can go on. */
struct warning {
    const struct place *place;
    const char *format;  /* with the place, it tells one warning from another */
    const char *message; /* in the form of an error's */
    struct warning *next;
};

/* Starts as {0}, and must not move once it has run. */
struct job {
    struct arena scratch;     /* what the work needs on the way */
    struct arena kept;        /* its result */
    struct warning *warnings; /* in the kept arena, oldest first */
    jmp_buf *exit;
    tilec_status status;
};

/* Calls `work`, and returns TILEC_OK or the status that it failed with. Runs may nest. */
tilec_status job_run(struct job *job, void (*work)(struct job *, void *), void *data);
void job_free(struct job *job);

/* Leaves the job with a status whose message is already set. */
_Noreturn void job_exit(struct job *job, tilec_status status);
PRINTF_LIKE(4, 5)
_Noreturn void fail(struct job *job, tilec_status status, const struct place *place,
                    const char *format, ...);

/* Notes a warning, unless the job has one like it or very many. Any stage may call this: what a
 * compilation has noted reaches the user only if its result is the one that is used. The place
 * must outlive the job. */
PRINTF_LIKE(3, 4)
void job_warn(struct job *job, const struct place *place, const char *format, ...);

void *arena_alloc(struct arena *arena, size_t count, size_t size);
void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size);
PRINTF_LIKE(2, 3) char *arena_printf(struct arena *arena, const char *format, ...);
void arena_free(struct arena *arena);

#define NEW(arena, T) ((T *)arena_alloc(arena, 1, sizeof(T)))
#define NEW_ARRAY(arena, T, count) ((T *)arena_alloc(arena, (size_t)(count), sizeof(T)))

/* An array that grows in an arena. It starts as {0}; a push may move the items. */
#define LIST(T)                                                                                    \
    struct {                                                                                       \
        T *items;                                                                                  \
        int count, capacity;                                                                       \
    }
#define LIST_PUSH(arena, list, ...)                                                                \
    do {                                                                                           \
        (list).items = list_grow(arena, (void *)(list).items, (list).count, &(list).capacity,      \
                                 sizeof *(list).items);                                            \
        (list).items[(list).count] = (__VA_ARGS__);                                                \
        (list).count++;                                                                            \
    } while (0)

void *list_grow(struct arena *arena, void *items, int count, int *capacity, size_t size);
