/* The C that `tilec build` writes beside a bundle. It is clean C11 and C++17. */
#pragma once

#include <stdio.h>

#include "commands.h"

/* How each of the files starts. */
#define WRITTEN_BY_BUILD "/* Written by tilec build."

/* A typed launch function PREFIX_KERNEL for each of the bundle's kernels. They pass the request's
 * compile options, and those of its types and `tune` choices that have one value. */
void write_header(FILE *out, const char *prefix, tilec_module *bundle,
                  const struct request *request);

/* The bundle's bytes, and the function open_PREFIX. */
void write_embedding(FILE *out, const char *prefix, const unsigned char *bytes, size_t size);
