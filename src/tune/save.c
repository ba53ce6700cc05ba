#include "tune/save.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- A row as text ---- */

const char *choices_text(struct arena *arena, const struct signature *signature,
                         const struct choices *choices) {
    struct text text = {.arena = arena};
    for (int i = 0; i < MAX_TUNES; i++)
        if (choices->tunes[i].given)
            text_printf(&text, " %s=%" PRId64, lang_name(signature, (struct meaning){NAME_TUNE, i}),
                        choices->tunes[i].value);
    if (choices->threads) text_printf(&text, " .threads=%d", choices->threads);
    if (choices->stages) text_printf(&text, " .stages=%d", choices->stages);
    if (choices->hints.padding) text_printf(&text, " .padding=%d", choices->hints.padding);
    if (choices->hints.operands)
        text_printf(&text, " .operands=%s",
                    choices->hints.operands == OPERANDS_HELD ? "held" : "reloaded");
    return text.length ? text.data + 1 : "";
}

static void print_condition(struct text *out, const struct signature *signature,
                            const struct condition *condition) {
    const char *name = condition->name;
    if (condition->axis < 0 && signature->parameters[condition->parameter].type == TILEC_BOOL)
        text_printf(out, " %s=%s", name, condition->most ? "true" : "false");
    else if (condition->least == condition->most)
        text_printf(out, " %s=%" PRId64, name, condition->most);
    else
        text_printf(out, " %" PRId64 "<%s<=%" PRId64, condition->least - 1, name, condition->most);
}

static void print_finding(struct text *out, const struct finding *finding) {
    const struct signature *signature = finding->signature;
    const struct row *row = &finding->row;
    text_printf(out, "%s  %s ", signature->name, row->architecture);
    for (int i = 0; i < MAX_TYPE_PARAMS; i++)
        if (row->types[i])
            text_printf(out, " %s=%s", lang_name(signature, (struct meaning){NAME_TYPE, i}),
                        tilec_type_name(row->types[i]));
    for (int i = 0; i < row->conditions.count; i++)
        print_condition(out, signature, &row->conditions.items[i]);
    text_printf(out, "  ->  %s  measured  # %s", choices_text(out->arena, signature, &row->choices),
                finding->comment);
}

/* ---- Merging ---- */

static bool same_conditions(const struct row *a, const struct row *b) {
    if (strcmp(a->architecture, b->architecture) != 0 ||
        memcmp(a->types, b->types, sizeof a->types) != 0 ||
        a->conditions.count != b->conditions.count)
        return false;
    for (int i = 0; i < a->conditions.count; i++) {
        const struct condition *x = &a->conditions.items[i], *y = &b->conditions.items[i];
        if (strcmp(x->name, y->name) != 0 || x->least != y->least || x->most != y->most)
            return false;
    }
    return true;
}

static const char *newline_of(const char *text) {
    text += strcspn(text, "\r\n");
    return *text != '\r' ? "\n" : text[1] == '\n' ? "\r\n" : "\r";
}

static size_t line_start(const char *text, size_t at) {
    while (at && !strchr("\r\n", text[at - 1])) at--;
    return at;
}

/* Where a row's line starts, or the comments just above it. */
static size_t paragraph_start(const char *text, size_t row) {
    size_t start = line_start(text, row), newline = strlen(newline_of(text));
    while (start > newline) {
        size_t above = line_start(text, start - newline);
        if (text[above + strspn(text + above, " \t")] != '#') break;
        start = above;
    }
    return start;
}

/* The new row goes before the first that would hide it. If that has the same conditions it could
 * never be taken again, and stays as a comment. */
static struct source merge(struct job *job, struct source table, const struct finding *finding) {
    const struct sheet *sheet = sheet_parse(job, &table);
    const char *text = table.text, *newline = newline_of(text);
    size_t at = table.length;
    bool replaces = false;
    for (int i = 0; i < sheet->lines.count && at == table.length; i++) {
        const struct line *line = &sheet->lines.items[i];
        if (!line_is_for(line, finding->signature)) continue;
        struct row row = row_of_line(&job->scratch, line, finding->signature);
        if (!row_matches(&row, finding->target, finding->binding)) continue;
        replaces = same_conditions(&row, &finding->row);
        if (replaces && row.digest == choices_digest(&finding->row.choices)) return table;
        at = (replaces ? line_start : paragraph_start)(text, line->kernel.place.offset);
    }

    struct text out = {.arena = &job->scratch};
    text_append(&out, text, at);
    if (line_start(text, at) != at) text_puts(&out, newline);
    print_finding(&out, finding);
    text_printf(&out, "%s%s", newline, replaces ? "# was: " : "");
    text_append(&out, text + at, table.length - at);
    return (struct source){table.path, out.data, out.length};
}

struct source findings_merge(struct job *job, struct source table, const struct finding *findings,
                             int count) {
    static const char heading[] = "tilec tuning 1\n\n";
    if (!table.length) table = (struct source){table.path, heading, strlen(heading)};
    for (int i = 0; i < count; i++) table = merge(job, table, &findings[i]);
    return table;
}

/* ---- The file ---- */

struct saving {
    const char *path;
    const struct finding *findings;
    int count;
    bool rehearsal;

    char *text; /* these two are for findings_save to release */
    int folder;
};

static _Noreturn void cannot_write(struct job *job, const char *path, const char *reason) {
    fail(job, TILEC_FILE_ERROR, NULL, "cannot write '%s': %s", path, reason);
}

/* The file itself is replaced, so the lock is on its folder. Some file systems have no locks. */
static void lock_folder(struct job *job, struct saving *saving, const char *target) {
    const char *folder = dirname(arena_printf(&job->scratch, "%s", target));
    saving->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (saving->folder < 0 || access(folder, W_OK) != 0)
        cannot_write(job, saving->path,
                     errno == ENOENT ? "its folder is missing" : strerror(errno));
    while (flock(saving->folder, LOCK_EX) != 0 && errno == EINTR) continue;
}

/* `old` is NULL for a new file. Leaves the cause of a failure in errno. */
static bool write_draft(const char *path, const struct stat *old, struct source table) {
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return false;
    if (old) (void)fchmod(file, old->st_mode & 0777);
    bool written = file_extend(file, table.text, table.length) && fsync(file) == 0;
    return close(file) == 0 && written;
}

static void save(struct job *job, void *data) {
    struct saving *saving = data;
    const char *path = saving->path;
    const char *target = realpath(path, NEW_ARRAY(&job->scratch, char, PATH_MAX));
    if (!target && (errno != ENOENT || !*path)) cannot_write(job, path, strerror(errno));
    if (!target) target = path;
    lock_folder(job, saving, target);

    struct stat old;
    size_t length = 0;
    bool exists = lstat(target, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) cannot_write(job, path, "it is not a plain file");
    if (exists && access(target, W_OK) != 0) cannot_write(job, path, strerror(errno));
    tilec_status status =
        exists ? file_read(path, MAX_SHEET_BYTES, &saving->text, &length) : TILEC_OK;
    if (status != TILEC_OK) job_exit(job, status);
    struct source table = findings_merge(job, (struct source){path, saving->text, length},
                                         saving->findings, saving->count);
    if (table.length > MAX_SHEET_BYTES) cannot_write(job, path, "it would pass the limit of 1 MiB");
    if (saving->rehearsal) return;

    const char *draft = arena_printf(&job->scratch, "%s.%ld.draft", target, (long)getpid());
    if (write_draft(draft, exists ? &old : NULL, table) && rename(draft, target) == 0) return;
    int cause = errno;
    unlink(draft);
    cannot_write(job, path, strerror(cause));
}

tilec_status findings_save(const char *path, const struct finding *findings, int count,
                           bool rehearsal) {
    struct job job = {0};
    struct saving saving = {path, findings, count, rehearsal, .folder = -1};
    tilec_status status = job_run(&job, save, &saving);
    if (saving.folder >= 0) {
        flock(saving.folder, LOCK_UN); /* a forked child may have the descriptor too */
        close(saving.folder);
    }
    free(saving.text);
    job_free(&job);
    return status;
}
