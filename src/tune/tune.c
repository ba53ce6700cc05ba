/* The tuner. It launches the caller's kernel or operation on a stream of its own, whose detour puts
 * a stand-in with a table of one row in the place of each kernel that the call reaches. So a
 * candidate is checked and timed as a whole call, just as it would run later, and no other launch
 * ever sees it. */
#include "base/clock.h"
#include "base/sha256.h"
#include "driver/cpu/cpu.h"
#include "tune/copies.h"
#include "tune/save.h"
#include "tune/space.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_SITES = 16, MOST_LAUNCHES = 200, FEW_ROUNDS = 3, MANY_ROUNDS = 9 };

static const double DEFAULT_SECONDS = 30;
static const double SAMPLE_SECONDS = 1e-3; /* long enough for any device's clock */
static const double SLOW_SECONDS = 20e-3;  /* a launch that is measured well in few rounds */
static const double CLEAR_WIN = 0.98, CLEAR_LOSS = 1.2;

struct stand_in {
    tilec_kernel kernel;
    struct table table;
    struct row row;
};

/* A kernel that the call launches, with one class of arguments. */
struct site {
    tilec_kernel *kernel;
    struct binding binding;
    struct row row; /* for that class */
    struct space space;
    LIST(uint64_t) codes; /* digests of those that have been tried */
    bool spills;          /* even with the first choices */

    struct stand_in stand_ins[3]; /* the first is for the choices that launches have now */
    struct stand_in *best, *running;
};

struct tuner {
    struct job job;
    tilec_stream *callers_stream;
    tilec_kernel *kernel;
    const tilec_arg *args;
    size_t count;
    tilec_tune_options options;
    tilec_compile_options compile;

    struct copies copies;
    tilec_stream *stream;
    tilec_event *start, *end;
    const struct target *target;
    struct program program; /* the last that was compiled to be looked at */
    bool timed;             /* an interpreter's times say nothing about any hardware */
    int launches;           /* in a sample */
    int site_count;
    struct site sites[MAX_SITES];
    double best_seconds;
    tilec_tune_result result;
};

static void must(struct tuner *tuner, tilec_status status) {
    if (status != TILEC_OK) job_exit(&tuner->job, status);
}

/* ---- Sites ---- */

static void set_choices(struct stand_in *stand_in, const struct site *site,
                        const struct choices *choices) {
    variants_drop_for_kernel(&stand_in->kernel);
    stand_in->row = (struct row){"*", .choices = *choices, .digest = choices_digest(choices)};
    stand_in->table = (struct table){.rows = {&stand_in->row, 1, 1}};
    stand_in->kernel = (tilec_kernel){site->kernel->functions, site->kernel->signature,
                                      .table = &stand_in->table, .module = site->kernel->module};
}

/* Compiles into tuner->program, with no falling back on other choices. */
static tilec_status look_at(struct tuner *tuner, struct site *site, const struct choices *choices,
                            struct offer offers[MAX_TUNES]) {
    struct binding binding;
    struct request request = {site->kernel->signature, &site->binding, tuner->target,
                              tuner->compile, .offers = offers};
    request = choices_applied(choices, request, &binding);
    tilec_status status = compile(&request, &tuner->program);
    space_add_offers(&site->space, offers, &site->binding);
    return status;
}

/* Many choices make no difference to a given kernel. */
static bool is_new_code(struct tuner *tuner, struct site *site) {
    const struct program *program = &tuner->program;
    if (!program->code) return true;
    uint8_t digest[SHA256_BYTES];
    struct sha256 hash = sha256_begin();
    sha256_add(&hash, &program->plan->threads, sizeof program->plan->threads);
    sha256_add(&hash, program->code, program->code_bytes);
    sha256_end(&hash, digest);
    uint64_t code = number_load(TILEC_U64, digest);
    for (int i = 0; i < site->codes.count; i++)
        if (site->codes.items[i] == code) return false;
    LIST_PUSH(&tuner->job.scratch, site->codes, code);
    return true;
}

/* Those that a launch gets now, spelled out if that gives the same code. */
static struct choices first_choices(struct tuner *tuner, struct site *site) {
    struct offer offers[MAX_TUNES] = {0};
    const struct row *row = table_find(site->kernel->table, tuner->target, &site->binding);
    struct choices open = {0};
    if (row && look_at(tuner, site, &row->choices, offers) == TILEC_OK)
        open = row->choices;
    else
        must(tuner, look_at(tuner, site, &open, offers));
    site->spills = tuner->program.kernel->lenient;
    is_new_code(tuner, site);
    if (tuner->compile.threads) open.threads = tuner->compile.threads;
    if (tuner->compile.stages) open.stages = tuner->compile.stages;

    struct choices spelled = open;
    for (int i = 0; i < MAX_TUNES; i++) spelled.tunes[i] = offers[i].taken;
    bool same = look_at(tuner, site, &spelled, offers) == TILEC_OK &&
                (!tuner->program.code || !is_new_code(tuner, site));
    site->codes.count = min_int(site->codes.count, 1);
    return same ? spelled : open;
}

static void open_site(struct job *job, void *data) {
    struct tuner *tuner = data;
    struct site *site = &tuner->sites[tuner->site_count];
    site->row = row_for_call(&job->scratch, site->kernel->signature, tuner->target, &site->binding);
    site->space.arena = &job->scratch;
    space_add_settings(&site->space, tuner->target, &tuner->compile);
    struct choices first = first_choices(tuner, site);
    site->best = site->running = site->stand_ins;
    set_choices(site->best, site, &first);
    tuner->site_count++;
}

static tilec_status detour(void *data, tilec_kernel **kernel, const struct binding *binding) {
    struct tuner *tuner = data;
    struct site *site = tuner->sites, *end = site + tuner->site_count;
    while (site < end &&
           !(site->kernel == *kernel && row_matches(&site->row, tuner->target, binding)))
        site++;
    if (site == tuner->sites + MAX_SITES) return TILEC_OK;
    if (site == end) {
        site->kernel = *kernel;
        site->binding = *binding;
        TRY(job_run(&tuner->job, open_site, tuner));
    }
    *kernel = &site->running->kernel;
    return TILEC_OK;
}

/* ---- Launches ---- */

static tilec_status launch(const struct tuner *tuner) {
    return tuner->kernel->functions->launch(tuner->stream, tuner->kernel, tuner->copies.args,
                                            tuner->copies.count, &tuner->compile);
}

static tilec_status run_once(const struct tuner *tuner) {
    TRY(copies_restore(&tuner->copies, tuner->stream));
    TRY(launch(tuner));
    return tilec_stream_wait(tuner->stream);
}

static tilec_status run_and_check(const struct tuner *tuner) {
    TRY(run_once(tuner));
    return copies_check(&tuner->copies, tuner->stream, tuner->options.tolerance);
}

/* The time of one launch. A call that reads what it writes always starts from the caller's data. */
static double sample(struct tuner *tuner) {
    double seconds = 0;
    if (tuner->copies.reread) must(tuner, copies_restore(&tuner->copies, tuner->stream));
    must(tuner, tilec_event_record(tuner->stream, tuner->start));
    for (int i = 0; i < tuner->launches; i++) must(tuner, launch(tuner));
    must(tuner, tilec_event_record(tuner->stream, tuner->end));
    must(tuner, tilec_stream_wait(tuner->stream));
    must(tuner, tilec_event_seconds(tuner->start, tuner->end, &seconds));
    return seconds / tuner->launches;
}

/* The stand-in that each site is to run. */
struct cast {
    struct stand_in *of[MAX_SITES];
};

static struct cast best_cast(const struct tuner *tuner) {
    struct cast cast = {0};
    for (int i = 0; i < tuner->site_count; i++) cast.of[i] = tuner->sites[i].best;
    return cast;
}

static void take_cast(struct tuner *tuner, struct cast cast) {
    for (int i = 0; i < tuner->site_count; i++) tuner->sites[i].running = cast.of[i];
}

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Clocks and temperatures drift, so the two take turns. Sets the best's median, and returns the
 * other's. */
static double race_with_best(struct tuner *tuner, struct cast other) {
    int rounds = tuner->best_seconds < SLOW_SECONDS ? MANY_ROUNDS : FEW_ROUNDS;
    double seconds[2][MANY_ROUNDS];
    for (int turn = 0; turn < 2 * rounds; turn++) {
        take_cast(tuner, turn % 2 ? best_cast(tuner) : other);
        seconds[turn % 2][turn / 2] = sample(tuner);
    }
    for (int i = 0; i < 2; i++) qsort(seconds[i], (size_t)rounds, sizeof(double), compare_seconds);
    tuner->best_seconds = seconds[1][rounds / 2];
    return seconds[0][rounds / 2];
}

/* ---- Candidates ---- */

static void report(struct tuner *tuner, const struct site *site, const struct choices *choices,
                   tilec_trial_outcome outcome, double seconds) {
    if (!tuner->options.progress) return;
    struct arena *arena = &tuner->job.scratch;
    const struct signature *signature = site->kernel->signature;
    tilec_trial trial = {
        .size = sizeof trial,
        .kernel = signature->name,
        .choices = choices_text(arena, signature, choices),
        .outcome = outcome,
        .reason = outcome == TILEC_TRIAL_PASSED ? NULL : arena_printf(arena, "%s", tilec_error()),
        .seconds = seconds,
        .best_seconds = tuner->best_seconds,
    };
    if (tuner->options.progress(tuner->options.progress_user, &trial))
        fail(&tuner->job, TILEC_CANCELLED, NULL, "the tuning was cancelled");
}

/* Returns the candidate's time. It must win clearly, or noise would choose. */
static double time_candidate(struct tuner *tuner, struct site *site, struct cast cast) {
    struct stand_in *candidate = site->running;
    double seconds = sample(tuner);
    if (seconds > CLEAR_LOSS * tuner->best_seconds) seconds = fmin(seconds, sample(tuner));
    if (seconds > CLEAR_LOSS * tuner->best_seconds) return seconds;
    seconds = race_with_best(tuner, cast);
    if (seconds < CLEAR_WIN * tuner->best_seconds) {
        site->best = candidate;
        tuner->best_seconds = seconds;
    }
    return seconds;
}

/* The tuning goes on after a candidate's failure if the device does. */
static void survive(struct tuner *tuner, const struct site *site, const struct choices *choices,
                    tilec_status status) {
    struct arena *arena = &tuner->job.scratch;
    const char *reason = arena_printf(arena, "%s", tilec_error());
    take_cast(tuner, best_cast(tuner));
    if (run_once(tuner) != TILEC_OK)
        fail(&tuner->job, status, NULL, "%s with %s: %s", site->kernel->signature->name,
             choices_text(arena, site->kernel->signature, choices), reason);
    error_set(status, "%s", reason);
}

static void try_choices(struct tuner *tuner, struct site *site, const struct choices *choices) {
    tilec_status status = look_at(tuner, site, choices, (struct offer[MAX_TUNES]){0});
    if (status == TILEC_OK && tuner->program.kernel->lenient && !site->spills)
        status = error_set(TILEC_TOO_LARGE, "the tiles would not fit the registers");
    if (status != TILEC_OK) {
        bool ours = status == TILEC_INTERNAL_ERROR || status == TILEC_OUT_OF_MEMORY;
        report(tuner, site, choices, ours ? TILEC_TRIAL_FAILED : TILEC_TRIAL_UNFIT, 0);
        return;
    }
    if (!is_new_code(tuner, site)) return;

    struct cast cast = best_cast(tuner);
    struct stand_in *spare = &site->stand_ins[site->best == &site->stand_ins[1] ? 2 : 1];
    set_choices(spare, site, choices);
    cast.of[site - tuner->sites] = spare;
    take_cast(tuner, cast);
    status = run_and_check(tuner);
    if (status != TILEC_OK) survive(tuner, site, choices, status);
    double seconds = status == TILEC_OK && tuner->timed ? time_candidate(tuner, site, cast) : 0;
    report(tuner, site, choices,
           status == TILEC_OK          ? TILEC_TRIAL_PASSED
           : status == TILEC_TOO_LARGE ? TILEC_TRIAL_UNFIT
                                       : TILEC_TRIAL_FAILED,
           seconds);
}

/* The sites take turns. Returns whether every combination was tried. */
static bool search(struct tuner *tuner, double deadline) {
    for (int turn = 0, finished = 0; finished < tuner->site_count; turn++) {
        struct site *site = &tuner->sites[turn % tuner->site_count];
        struct choices next;
        if (!space_next(&site->space, &site->best->row.choices, &next)) {
            finished++;
            continue;
        }
        if (seconds_now() >= deadline) return false;
        finished = 0;
        try_choices(tuner, site, &next);
    }
    return true;
}

/* ---- Results ---- */

/* Small wins can add up to none, so the last word is a race with the first choices. */
static void settle(struct tuner *tuner) {
    struct cast first = {0};
    bool changed = false;
    for (int i = 0; i < tuner->site_count; i++) {
        first.of[i] = tuner->sites[i].stand_ins;
        changed |= tuner->sites[i].best != first.of[i];
    }
    double before = changed ? race_with_best(tuner, first) : tuner->best_seconds;
    bool won = tuner->best_seconds < CLEAR_WIN * before;
    for (int i = 0; !won && i < tuner->site_count; i++) tuner->sites[i].best = first.of[i];
    tuner->result.seconds_before = before;
    tuner->result.seconds_after = won ? tuner->best_seconds : before;
}

/* Returns how many sites have choices to keep. Only integers print the same in every locale. */
static int gather_findings(struct tuner *tuner, struct finding findings[MAX_SITES]) {
    const char *device = tuner->stream->device->opened->description;
    long long after = llround(tuner->result.seconds_after * 1e7);
    long long before = llround(tuner->result.seconds_before * 1e7);
    const char *comment =
        arena_printf(&tuner->job.scratch, "%lld.%lld us, from %lld.%lld us, on %.*s", after / 10,
                     after % 10, before / 10, before % 10, (int)strcspn(device, "\r\n"), device);
    int count = 0;
    for (const struct site *site = tuner->sites; site < tuner->sites + tuner->site_count; site++) {
        findings[count] = (struct finding){site->kernel->signature, tuner->target, &site->binding,
                                           site->row, comment};
        findings[count].row.choices = site->best->row.choices;
        count += tuner->timed && (site->best->row.digest || site->best != site->stand_ins);
    }
    return count;
}

static void keep_findings(struct tuner *tuner) {
    struct job *job = &tuner->job;
    struct finding findings[MAX_SITES];
    int count = gather_findings(tuner, findings);
    if (!count) return;
    if (tuner->options.path)
        must(tuner, findings_save(tuner->options.path, findings, count, false));

    struct source table = findings_merge(job, (struct source){.path = "<tuner>"}, findings, count);
    const struct sheet *sheet = sheet_parse(job, &table);
    for (int i = 0; i < tuner->site_count; i++)
        must(tuner, kernel_add_table(tuner->sites[i].kernel, sheet));
    tuner->result.table = strdup(table.text);
    if (!tuner->result.table) must(tuner, out_of_memory());
}

/* ---- All together ---- */

static void need_compiler(struct tuner *tuner) {
    const struct device *device = tuner->callers_stream->device->opened;
    if (device->target.kind == TARGET_CPU && cpu_lacks_compiler(device))
        fail(&tuner->job, TILEC_UNSUPPORTED, NULL, "tuning on a CPU needs a C compiler");
}

static void prepare(struct tuner *tuner) {
    tilec_device *device = tuner->callers_stream->device;
    tilec_stream_options alike = {sizeof alike,
                                  .scratch_limit = tuner->callers_stream->scratch.limit};
    tuner->target = &device->opened->target;
    need_compiler(tuner);
    tuner->timed = !device->driver->runs_ir;
    must(tuner, copies_make(&tuner->copies, tuner->callers_stream, tuner->kernel, tuner->args,
                            tuner->count));
    must(tuner, tilec_event_create(device, &tuner->start));
    must(tuner, tilec_event_create(device, &tuner->end));
    must(tuner, tilec_stream_create(device, &alike, &tuner->stream));
    tuner->stream->detour = detour;
    tuner->stream->detour_data = tuner;
}

/* The first launch finds the sites, and the results that all others must give. */
static void run_first(struct tuner *tuner) {
    must(tuner, run_once(tuner));
    need_compiler(tuner); /* only a launch finds out that `cc` does not work */
    must(tuner, copies_expect(&tuner->copies, tuner->stream));
    must(tuner, run_once(tuner));
    tilec_status status = copies_check(&tuner->copies, tuner->stream, tuner->options.tolerance);
    if (status == TILEC_ASSERTION_FAILED)
        fail(&tuner->job, TILEC_INVALID_ARGUMENT, NULL,
             "%s gives other results each time, so tuning it needs a wider tolerance: %s",
             tuner->kernel->signature->name, tilec_error());
    must(tuner, status);
    if (!tuner->timed || !tuner->site_count) return;

    tuner->launches = 1;
    double once = sample(tuner);
    if (!tuner->copies.reread)
        tuner->launches = (int)fmin(1 + SAMPLE_SECONDS / once, MOST_LAUNCHES);
    tuner->best_seconds = fmin(sample(tuner), sample(tuner));
}

static void tune(struct job *job, void *data) {
    (void)job;
    struct tuner *tuner = data;
    double deadline =
        seconds_now() + (tuner->options.seconds ? tuner->options.seconds : DEFAULT_SECONDS);
    prepare(tuner);
    run_first(tuner);
    if (tuner->options.path && tuner->timed) {
        struct finding findings[MAX_SITES];
        int count = gather_findings(tuner, findings);
        must(tuner, findings_save(tuner->options.path, findings, count, true));
    }
    for (struct site *site = tuner->sites; site < tuner->sites + tuner->site_count; site++)
        report(tuner, site, &site->best->row.choices, TILEC_TRIAL_PASSED, tuner->best_seconds);
    tuner->result.complete = search(tuner, deadline);
    settle(tuner);
    keep_findings(tuner);
}

static void tuner_free(struct tuner *tuner) {
    for (struct site *site = tuner->sites; site < tuner->sites + tuner->site_count; site++)
        for (int i = 0; i < COUNT_OF(site->stand_ins); i++)
            variants_drop_for_kernel(&site->stand_ins[i].kernel);
    tilec_event_release(tuner->start);
    tilec_event_release(tuner->end);
    tilec_stream_release(tuner->stream);
    copies_free(&tuner->copies);
    job_free(&tuner->program.job);
    job_free(&tuner->job);
    free(tuner);
}

tilec_status tilec_tune(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                        size_t count, const tilec_tune_options *options,
                        tilec_tune_result *result) {
    if (result) TRY(WRITE_SIZED(tilec_tune_result, &(tilec_tune_result){0}, result));
    NEED_TO_RUN(stream);
    NEED(kernel);
    if (count) NEED(args);
    tilec_tune_options chosen;
    tilec_compile_options compile;
    TRY(READ_SIZED(tilec_tune_options, &chosen, options));
    TRY(READ_SIZED(tilec_compile_options, &compile, chosen.compile));
    if (!(chosen.seconds >= 0 && chosen.tolerance >= 0))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_tune: '%s' must be 0 or more",
                         chosen.seconds >= 0 ? "tolerance" : "seconds");

    struct tuner *tuner = calloc(1, sizeof *tuner);
    if (!tuner) return out_of_memory();
    tuner->callers_stream = stream;
    tuner->kernel = kernel;
    tuner->args = args;
    tuner->count = count;
    tuner->options = chosen;
    tuner->compile = compile;
    tuner->compile.zeroed = 0; /* the outputs are copies */
    tilec_status status = job_run(&tuner->job, tune, tuner);
    if (status == TILEC_OK && result)
        status = WRITE_SIZED(tilec_tune_result, &tuner->result, result);
    else
        free(tuner->result.table);
    tuner_free(tuner);
    return status;
}
