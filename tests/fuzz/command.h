/* The command's readers end the process when a file is bad, and leave the system to clean up. Here
 * that ends only one run. */
#pragma once

#include "fuzz.h"

#include <stdio.h>
#include <sys/types.h>

/* Whether `work` returned. If it did, it must have given back all that it took. */
bool run_as_command(void (*work)(const char *path), const char *path);

/* CMakeLists.txt has the readers call these in place of their namesakes. */
_Noreturn void command_Exit(int status);
void *command_calloc(size_t count, size_t size);
void command_free(void *memory);
FILE *command_fopen(const char *path, const char *mode);
int command_fclose(FILE *file);
void *command_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);
int command_munmap(void *memory, size_t bytes);
int command_madvise(void *memory, size_t bytes, int advice);
