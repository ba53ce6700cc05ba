#include "command.h"

#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_BLOCKS = 8 };

static jmp_buf leave;
static void *blocks[MOST_BLOCKS];
static int block_count;
static FILE *stream;

bool run_as_command(void (*work)(const char *path), const char *path) {
    int next_file = dup(STDOUT_FILENO); /* the readers have one open at a time */
    close(next_file);
    if (setjmp(leave) == 0) {
        work(path);
        CHECK(!block_count && !stream && close(next_file) != 0);
        return true;
    }
    while (block_count) free(blocks[--block_count]);
    if (stream) command_fclose(stream);
    close(next_file);
    return false;
}

void command_Exit(int status) {
    CHECK(status == EXIT_FAILURE);
    longjmp(leave, 1);
}

void *command_calloc(size_t count, size_t size) {
    CHECK(block_count < MOST_BLOCKS);
    return blocks[block_count++] = calloc(count, size);
}

void command_free(void *memory) {
    for (int i = 0; i < block_count; i++)
        if (blocks[i] == memory) blocks[i] = blocks[--block_count];
    free(memory);
}

FILE *command_fopen(const char *path, const char *mode) { return stream = fopen(path, mode); }

int command_fclose(FILE *file) {
    stream = NULL;
    return fclose(file);
}

/* A copy on the heap, where ASan sees a read past the end. */
void *command_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    (void)address, (void)protection, (void)flags;
    void *memory = command_calloc(bytes, 1);
    CHECK(pread(file, memory, bytes, offset) == (ssize_t)bytes);
    return memory;
}

int command_munmap(void *memory, size_t bytes) {
    (void)bytes;
    command_free(memory);
    return 0;
}

int command_madvise(void *memory, size_t bytes, int advice) {
    (void)memory, (void)bytes, (void)advice;
    return 0;
}
