/* A bundle is kernels' source, and machine code for some of their variants. docs/bundles.md has the
 * format. Both an open bundle and one that is being built are a module of parts, so the builder
 * compiles just what a later launch will. All here works in that module's job. */
#pragma once

#include "runtime/runtime.h"

enum { MAX_BUNDLE_BYTES = 256 << 20, MAX_BUNDLE_PARTS = 1024 };

/* ---- parts.c ---- */

struct bundle {
    tilec_module *module;
    const char *tuning; /* the text of a tuning file for each part, or NULL */
};

/* Makes the module, which has no parts yet. */
tilec_status bundle_begin(struct bundle *bundle, const char *path);

/* Each adds a part, whose kernels are not on offer yet. */
tilec_module *bundle_add_source(const struct bundle *bundle, const struct builtin_file *files);
tilec_kernel *bundle_add_operation(const struct bundle *bundle, const char *name);

/* Does nothing if this very kernel is on offer, and fails if another of its name is. */
void bundle_offer(const struct bundle *bundle, tilec_kernel *kernel);

/* Fails the job unless the status is TILEC_OK. */
void bundle_check(const struct bundle *bundle, tilec_status status);

/* ---- format.c ---- */

bool looks_like_bundle(const void *bytes, size_t size);

/* The result is in the scratch arena. */
struct binary bundle_write(const struct bundle *bundle);

/* Fills a bundle that has just begun. It keeps no pointer to the bytes. */
void bundle_read(struct bundle *bundle, struct binary file);
