/* A kernel's tables of tuned choices. Launches read them with no lock, so a table never changes,
 * a new one goes in front of the others, and all stay until the kernel goes. */
#include "compile/table.h"
#include "runtime/runtime.h"

#include <stdlib.h>

struct owned_table {
    struct table table;
    struct job job;
};

struct adoption {
    const struct sheet *sheet;
    const struct signature *signature;
    struct table *table;
};

static atomic_ullong epoch;

uint64_t kernels_epoch(void) { return epoch; }

static void take_rows(struct job *job, void *data) {
    const struct adoption *adoption = data;
    *adoption->table = table_of_sheet(&job->kept, adoption->sheet, adoption->signature);
}

static void table_free(struct owned_table *owned) {
    job_free(&owned->job);
    free(owned);
}

tilec_status kernel_add_table(tilec_kernel *kernel, const struct sheet *sheet) {
    struct owned_table *owned = calloc(1, sizeof *owned);
    if (!owned) return out_of_memory();
    struct adoption adoption = {sheet, kernel->signature, &owned->table};
    tilec_status status = job_run(&owned->job, take_rows, &adoption);
    if (status != TILEC_OK || !owned->table.rows.count) {
        table_free(owned);
        return status;
    }
    lock_shared_state();
    owned->table.older = kernel->table;
    kernel->table = &owned->table;
    epoch++;
    unlock_shared_state();
    return TILEC_OK;
}

void tables_drop_for_kernel(tilec_kernel *kernel) {
    epoch++;
    for (const struct table *table = kernel->table, *older; table; table = older) {
        older = table->older;
        table_free((struct owned_table *)table);
    }
}

struct reading {
    tilec_module *const *modules;
    int count;
    struct source source;
};

/* Every kernel has checked its rows before any takes them. */
static void read_table(struct job *job, void *data) {
    const struct reading *reading = data;
    tilec_module *const *modules = reading->modules;
    const struct sheet *sheet = sheet_parse(job, &reading->source);
    for (int m = 0; m < reading->count; m++)
        for (int i = 0; i < modules[m]->count; i++)
            table_of_sheet(&job->scratch, sheet, modules[m]->kernels[i].signature);
    for (int m = 0; m < reading->count; m++)
        for (int i = 0; i < modules[m]->count; i++) {
            tilec_status status = kernel_add_table(&modules[m]->kernels[i], sheet);
            if (status != TILEC_OK) job_exit(job, status);
        }
}

tilec_status modules_read_table(tilec_module *const *modules, int count, struct source source) {
    struct job job = {0};
    tilec_status status = job_run(&job, read_table, &(struct reading){modules, count, source});
    job_free(&job);
    return status;
}
