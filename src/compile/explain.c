#include "compile/explain.h"

#include "compile/cost.h"
#include "compile/pipeline.h"
#include "compile/table.h"
#include "lang/syntax.h"
#include "plan/estimate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_RIVALS = 4 };

static int64_t whole(double cycles) { return (int64_t)fmin(cycles, 1e18); }

const char *offers_text(struct arena *arena, const struct signature *signature,
                        const struct offer offers[MAX_TUNES]) {
    struct text text = {.arena = arena};
    text_puts(&text, "");
    for (int i = 0; i < signature->syntax->tunes.count; i++)
        if (offers[i].taken.given)
            text_printf(&text, "%s%s=%" PRId64, text.length ? " " : "",
                        signature->syntax->tunes.items[i]->text, offers[i].taken.value);
    return text.data;
}

static void explain_rows(const struct request *request, struct text *out) {
    const struct row *first = table_find(request->table, request->target, request->binding);
    for (const struct table *table = request->table; table; table = table->older)
        for (int i = 0; i < table->rows.count; i++) {
            const struct row *row = &table->rows.items[i];
            if (row != first && request->signature->of_library && !table->older) continue;
            text_printf(out, "  The tuning row at %s %s.\n", row->origin,
                        row == first
                            ? (request->advised
                                   ? "is used"
                                   : "matches, but its choices do not fit or are not offered")
                        : row_matches(row, request->target, request->binding)
                            ? "matches, but comes after another"
                            : "does not match this call");
        }
}

void explain_choices(const struct request *request, const struct offer offers[MAX_TUNES],
                     const struct ranking *ranking, int rank, struct text *out) {
    const char *taken = offers_text(out->arena, request->signature, offers);
    text_printf(out, "%s on %s\n", request->signature->name, request->target->name);
    if (*taken) text_printf(out, "  Choices: %s\n", taken);
    for (int i = 0; i < ranking->candidates.count && i <= rank + SHOWN_RIVALS; i++) {
        const struct candidate *it = &ranking->candidates.items[i];
        text_printf(out, "    %s: about %" PRId64 " cycles%s\n", it->choices, whole(it->cycles),
                    i < rank ? ", but it does not fit" : "");
    }
    explain_rows(request, out);
}

static void explain_resources(const struct kernel *kernel, struct text *out) {
    const struct plan *plan = kernel->plan;
    if (kernel->target->kind == TARGET_CPU)
        text_printf(out, "  Scratch: %zu bytes for each thread\n", plan->scratch_bytes);
    if (kernel->target->kind != TARGET_GPU) return;
    text_printf(out, "  Threads: %d", plan->threads);
    if (kernel->workers && kernel->workers < plan->threads)
        text_printf(out, ", of which %d only start copies", plan->threads - kernel->workers);
    text_printf(out, "\n  Shared memory: %d of %d bytes\n", plan->shared_bytes,
                kernel->target->shared_bytes);
    if (kernel->live_registers)
        text_printf(out, "  Registers: about %d of %d, during a product\n", kernel->live_registers,
                    kernel->registers);
    if (plan->persistent)
        text_printf(out, "  Schedule: persistent%s\n",
                    plan->stream_k.steps ? ", with stream-K" : "");
}

/* The kernel's own IR is no longer in tiles, so it is made again. */
static void explain_floors(const struct request *request, struct tuning tuning, struct job *job,
                           struct text *out) {
    if (request->target->kind != TARGET_GPU) return;
    tuning.offers = NULL;
    struct kernel *kernel = generate_with(job, request, &tuning);
    run_early_passes(kernel);
    struct estimate estimate = cost_of(kernel);
    struct floors floors = estimate_floors(&estimate, &request->binding->call);
    text_printf(out,
                "  Bound: %s; at peak rates, products take %" PRId64
                " cycles, and one pass over the tensors %" PRId64 "\n",
                floors.arithmetic > floors.memory ? "arithmetic" : "memory",
                whole(floors.arithmetic), whole(floors.memory));
}

static int by_place(const void *left, const void *right) {
    const struct remark *a = *(const struct remark *const *)left,
                        *b = *(const struct remark *const *)right;
    int files = strcmp(a->place->source->path, b->place->source->path);
    if (files || a->place->offset != b->place->offset)
        return files ? files : a->place->offset < b->place->offset ? -1 : 1;
    return a < b ? -1 : 1;
}

/* A pass may have looked at a node several times, or at several copies of it. */
static void explain_notes(const struct kernel *kernel, struct text *out) {
    int count = kernel->notes->count;
    const struct remark **notes = NEW_ARRAY(out->arena, const struct remark *, count + 1);
    for (int i = 0; i < count; i++) notes[i] = &kernel->notes->items[i];
    qsort((void *)notes, (size_t)count, sizeof *notes, by_place);
    for (int i = 0; i < count; i++) {
        const struct place *place = notes[i]->place;
        bool repeated = false;
        for (int j = i - 1; j >= 0 && !repeated && notes[j]->place->offset == place->offset; j--)
            repeated = strcmp(notes[j]->text, notes[i]->text) == 0;
        if (!repeated)
            text_printf(out, "  %s:%d: %s.\n", place->source->path, place->line, notes[i]->text);
    }
}

void explain_kernel(const struct request *request, const struct tuning *tuning,
                    const struct kernel *kernel, struct text *out) {
    explain_resources(kernel, out);
    explain_floors(request, *tuning, kernel->job, out);
    explain_notes(kernel, out);
}
