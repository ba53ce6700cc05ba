/* Finds the rows of a tuning file that look as if they were meant for a module, and that no launch
 * can take. Loading passes over them, since they may be another release's or another module's. */
#include "tune/check.h"

#include "compile/table.h"
#include "ops/core/operation.h"

#include <ctype.h>
#include <strings.h>

#define REFUSE(job, word, ...) fail(job, TILEC_INVALID_ARGUMENT, &(word).place, __VA_ARGS__)

struct readers {
    tilec_module *const *modules;
    int count;
    struct source source;
};

/* Whether they differ by no more than case, and one letter added, changed or swapped. A digit makes
 * another kernel's name. */
static bool is_near(const char *a, const char *b) {
    while (*a && strncasecmp(a, b, 1) == 0) a++, b++;
    if (isdigit((unsigned char)*a) || isdigit((unsigned char)*b)) return false;
    if (!*a || !*b) return strlen(a) + strlen(b) <= 1;
    bool swapped = a[0] == b[1] && a[1] == b[0] && strcasecmp(a + 2, b + 2) == 0;
    return swapped || strcasecmp(a + 1, b) == 0 || strcasecmp(a, b + 1) == 0 ||
           strcasecmp(a + 1, b + 1) == 0;
}

static void check_architecture(struct job *job, struct word word) {
    if (!target_is_known(word.text, strcspn(word.text, "*+"), strchr(word.text, '*')))
        REFUSE(job, word, "no architecture matches '%s'", word.text);
}

static void check_line(struct job *job, const struct readers *readers, const struct line *line) {
    const char *name = line->kernel.text, *near = NULL;
    for (int m = 0; m < readers->count; m++)
        for (int i = 0; i < readers->modules[m]->count; i++) {
            const struct signature *signature = readers->modules[m]->kernels[i].signature;
            if (near ? strcasecmp(name, signature->name) == 0 : is_near(name, signature->name))
                near = signature->name;
            if (strcmp(name, signature->name) != 0) continue;
            check_architecture(job, line->architecture);
            row_of_line(&job->scratch, line, signature);
            return;
        }
    for (int i = 0; operations[i]; i++)
        if (strcmp(name, operations[i]->name) == 0) return;
    if (near) REFUSE(job, line->kernel, "there is no kernel '%s'; is '%s' meant?", name, near);
}

static void check_sheet(struct job *job, void *data) {
    const struct readers *readers = data;
    const struct sheet *sheet = sheet_parse(job, &readers->source);
    for (int i = 0; i < sheet->lines.count; i++) check_line(job, readers, &sheet->lines.items[i]);
}

tilec_status check_rows(tilec_module *const *modules, int count, struct source source) {
    struct job job = {0};
    tilec_status status = job_run(&job, check_sheet, &(struct readers){modules, count, source});
    job_free(&job);
    return status;
}
