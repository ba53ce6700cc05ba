#include "base/job.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Under AddressSanitizer each allocation is a chunk of its own, so that overruns show. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 32 * 1024 };
#endif

struct chunk {
    struct chunk *older;
    max_align_t bytes[];
};

tilec_status job_run(struct job *job, void (*work)(struct job *, void *), void *data) {
    jmp_buf here;
    jmp_buf *outer = job->exit;
    job->scratch.job = job->kept.job = job;
    job->exit = &here;
    if (setjmp(here) == 0) {
        work(job, data);
        job->status = TILEC_OK;
    }
    job->exit = outer;
    return job->status;
}

void job_free(struct job *job) {
    arena_free(&job->scratch);
    arena_free(&job->kept);
    job->warnings = NULL;
}

void job_exit(struct job *job, tilec_status status) {
    job->status = status;
    longjmp(*job->exit, 1);
}

void fail(struct job *job, tilec_status status, const struct place *place, const char *format,
          ...) {
    va_list args;
    va_start(args, format);
    error_vat(status, place, format, args);
    va_end(args);
    job_exit(job, status);
}

void job_warn(struct job *job, const struct place *place, const char *format, ...) {
    enum { MAX_WARNINGS = 50 };
    struct warning **link = &job->warnings;
    for (int count = 1; *link; link = &(*link)->next, count++)
        if (count == MAX_WARNINGS || ((*link)->place == place && (*link)->format == format)) return;
    va_list args;
    va_start(args, format);
    error_vset(TILEC_OK, format, args);
    va_end(args);
    error_at(TILEC_OK, place, "warning: %s", tilec_error());
    struct warning warning = {place, format, arena_printf(&job->kept, "%s", tilec_error()), NULL};
    *link = arena_copy(&job->kept, &warning, 1, sizeof warning);
}

void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 2 / size)
        fail(arena->job, TILEC_OUT_OF_MEMORY, NULL, "out of memory");
    size_t bytes = (count * size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (bytes > arena->left || !arena->next) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        struct chunk *chunk = calloc(1, sizeof *chunk + room);
        if (!chunk) fail(arena->job, TILEC_OUT_OF_MEMORY, NULL, "out of memory");
        chunk->older = arena->chunks;
        arena->chunks = chunk;
        if (room == bytes) return chunk->bytes;
        arena->next = (char *)chunk->bytes;
        arena->left = room;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size) {
    void *copy = arena_alloc(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

char *arena_printf(struct arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *string = arena_alloc(arena, bytes, 1);
    va_start(args, format);
    vsnprintf(string, bytes, format, args);
    va_end(args);
    return string;
}

void arena_free(struct arena *arena) {
    while (arena->chunks) {
        struct chunk *older = arena->chunks->older;
        free(arena->chunks);
        arena->chunks = older;
    }
    *arena = (struct arena){.job = arena->job};
}

void *list_grow(struct arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) return items;
    *capacity = count ? 2 * count : 8;
    void *larger = arena_alloc(arena, (size_t)*capacity, size);
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}
