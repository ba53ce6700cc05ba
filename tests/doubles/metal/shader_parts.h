/* What the files behind shader.h share. */
#pragma once

#include "include/shader_calls.h"
#include "shader.h"

#include <stdio.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define EXPORTED __attribute__((visibility("default")))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

enum { MAX_VARIABLES = 32, MAX_NAME = 256 };

struct span {
    char *start;
    size_t bytes;
};

struct kernel {
    struct shader_function function;
    char name[MAX_NAME];
    uint32_t written_slots, threadgroup_slots;
    void (*entry)(void);
    struct span constants;                /* of its library */
    struct span variables[MAX_VARIABLES]; /* in threadgroup memory */
    int variable_count;
};

struct shader_library {
    void *handle;
    struct kernel *kernels;
    int count;
};

/* The tests cannot go on without memory. */
void *checked(void *allocation);
PRINTF_LIKE(1, 2) char *format_text(const char *format, ...);

/* ---- shader_text.c ---- */

/* Refuses what Apple's compiler does and clang does not, and lists the kernels. Writes the text for
 * clang, with a function shader_entry_NAME for each kernel. Returns an error's text, or NULL. */
char *translate(const char *text, struct shader_library *library, FILE *out);

/* ---- shader_run.c. There is one dispatch at a time. ---- */

/* Ends the dispatch, from the running thread. */
PRINTF_LIKE(1, 2) _Noreturn void fault(const char *format, ...);

int running_thread(void);
bool is_on_stack(uintptr_t address);

/* Waits for the SIMD-group's other lanes. Before any goes on, `meeting` gets all of their requests;
 * that of a lane which does not exist is NULL. */
typedef void meeting(void *requests[SHADER_SIMD_WIDTH]);
void meet_lanes(int site, meeting *meeting, void *request);

/* ---- shader_lanes.c ---- */

/* Reads $TILEC_METAL_LANES. */
void choose_lanes(void);

/* ---- shader_memory.c ---- */

void memory_begin(const struct kernel *kernel, const struct shader_dispatch *dispatch);
void memory_end(void);
void memory_begin_threadgroup(void);

/* Orders earlier accesses before later ones in a SIMD-group, or with -1 in the threadgroup. */
void memory_fence(int simdgroup, int fences);
void memory_access(int thread, uintptr_t address, size_t bytes, bool writes);
