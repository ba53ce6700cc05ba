#include "ir/log.h"

#include "base/text.h"

#include <stdio.h>

static int element_count(const struct log_site *site) {
    int count = 1;
    for (int axis = 0; axis < site->rank; axis++) count *= site->extents[axis];
    return count;
}

int log_record_words(const struct plan *plan, const struct log_site *site) {
    return 1 + plan->grid_axes + element_count(site) * (elem_bytes(site->type) == 8 ? 2 : 1);
}

struct line {
    const struct plan *plan;
    const struct log_site *site;
    const uint32_t *record;
    struct text text;
};

/* Writes the part of the tile from `axis` on that starts at element *next, and moves past it. */
static void write_elements(struct line *line, int axis, int *next) {
    const struct log_site *site = line->site;
    if (axis == site->rank) {
        const uint32_t *low = line->record + 1 + line->plan->grid_axes + (*next)++;
        uint64_t high = elem_bytes(site->type) == 8 ? low[element_count(site)] : 0;
        char number[NUMBER_TEXT_BYTES];
        text_puts(&line->text, number_format(number, site->type, high << 32 | *low));
        return;
    }
    for (int i = 0; i < site->extents[axis]; i++) {
        text_puts(&line->text, i ? ", " : "[");
        write_elements(line, axis + 1, next);
    }
    text_puts(&line->text, "]");
}

static void write_record(struct job *job, void *data) {
    struct line *line = data;
    line->text = (struct text){.arena = &job->scratch};
    for (int axis = 0; axis < line->plan->grid_axes; axis++)
        text_printf(&line->text, "%s%u", axis ? ", " : "(", line->record[1 + axis]);
    text_printf(&line->text, "%s%s: ", line->plan->grid_axes ? ") " : "", line->site->text);
    write_elements(line, 0, &(int){0});
}

/* The site of the record at that word, or NULL if no whole record is there. */
static const struct log_site *site_at(const struct plan *plan, const uint32_t *words, int at) {
    if (at >= LOG_WORDS || (uint32_t)(at - LOG_HEADER) >= words[LOG_USED]) return NULL;
    if (words[at] >= (uint32_t)plan->log_sites.count) return NULL;
    const struct log_site *site = &plan->log_sites.items[words[at]];
    return site->type && log_record_words(plan, site) <= LOG_WORDS - at ? site : NULL;
}

static tilec_status print_records(const struct plan *plan, const uint32_t *words,
                                  void (*print)(void *, const char *), void *user) {
    uint32_t lost = words[LOG_PRINTS];
    const struct log_site *site;
    for (int at = LOG_HEADER; (site = site_at(plan, words, at)); lost--) {
        struct job job = {0};
        struct line line = {.plan = plan, .site = site, .record = words + at};
        tilec_status status = job_run(&job, write_record, &line);
        if (status == TILEC_OK) print(user, line.text.data);
        job_free(&job);
        TRY(status);
        at += log_record_words(plan, site);
    }
    if (lost) {
        char note[80];
        snprintf(note, sizeof note, "the log is full; lines lost: %u", lost);
        print(user, note);
    }
    return TILEC_OK;
}

tilec_status log_decode(const struct plan *plan, const uint32_t words[LOG_WORDS],
                        void (*print)(void *user, const char *line), void *user) {
    if (print) TRY(print_records(plan, words, print, user));
    uint32_t failure = words[LOG_FAILURE];
    if (!failure) return TILEC_OK;
    if (failure > (uint32_t)plan->log_sites.count)
        return error_set(TILEC_INTERNAL_ERROR, "the log of kernel '%s' is damaged", plan->name);
    const struct log_site *site = &plan->log_sites.items[failure - 1];
    return error_at(TILEC_ASSERTION_FAILED, site->place, "assertion failed: %s", site->text);
}
