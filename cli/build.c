/* tilec build: a bundle of kernels for several targets, and the C to use it with. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "call.h"
#include "claims.h"
#include "files.h"
#include "header.h"
#include "report.h"
#include "values.h"

/* The parts of a text between its commas. */
struct list {
    char *text, **items;
    size_t count;
};

static struct list split(const char *what, const char *text) {
    struct list list = {allocate_text("%s", text), allocate(strlen(text) + 1, sizeof(char *)), 0};
    const char *commas = file_exists(text) ? "" : ",";
    for (char *rest = list.text; rest; list.count++) {
        list.items[list.count] = strsep(&rest, commas);
        if (!*list.items[list.count]) fail_usage("%s has an empty value in '%s'", what, text);
    }
    return list;
}

static void list_free(struct list *list) {
    free(list->text);
    free((void *)list->items);
}

/* ---- Variants ---- */

struct build {
    const struct request *request;
    tilec_bundle *bundle;
    struct list targets;
    uint64_t *machine_bytes; /* for each target */
    bool *used;              /* for each setting: some kernel has its name */
};

static void add_variant(struct build *build, tilec_kernel *kernel, const struct request *chosen) {
    struct call call = {.kernel = kernel};
    call_read_arguments(&call, chosen, false);
    for (size_t i = 0; i < build->targets.count; i++) {
        uint64_t bytes;
        must(tilec_bundle_add(build->bundle, kernel, build->targets.items[i], call.args,
                              call.arg_count, &chosen->compile, &bytes));
        build->machine_bytes[i] += bytes;
    }
    call_close(&call);
}

/* Adds each combination of the values of the kernel's settings, from number `next` on. */
static void add_variants(struct build *build, tilec_kernel *kernel, struct request chosen,
                         size_t next) {
    if (next == build->request->setting_count) {
        add_variant(build, kernel, &chosen);
        return;
    }
    struct setting setting = build->request->settings[next];
    if (tilec_kernel_name_kind(kernel, setting.name) == TILEC_NAME_UNKNOWN) {
        add_variants(build, kernel, chosen, next + 1);
        return;
    }
    build->used[next] = true;
    struct list values = split(setting.name, setting.value);
    struct setting *own = &chosen.settings[chosen.setting_count++];
    for (size_t i = 0; i < values.count; i++) {
        *own = (struct setting){setting.name, values.items[i]};
        add_variants(build, kernel, chosen, next + 1);
    }
    list_free(&values);
}

/* `emit` makes up a value for a `const`, but that variant would serve nobody. */
static void check_constants(const struct request *request, const char *name,
                            const tilec_kernel *kernel) {
    for (size_t i = 0; i < tilec_kernel_param_count(kernel); i++) {
        tilec_param_info param = param_at(kernel, i);
        bool lacking = param.kind == TILEC_PARAM_CONST && !param.optional;
        for (size_t j = 0; j < request->setting_count; j++)
            lacking &= strcmp(request->settings[j].name, param.name) != 0;
        if (lacking) fail("%s is compiled for its '%s', so give that a value", name, param.name);
    }
}

static void add_kernel(struct build *build, tilec_module *module, const char *name) {
    tilec_kernel *kernel;
    must(tilec_module_kernel(module, name, &kernel));
    check_constants(build->request, name, kernel);
    struct request chosen = *build->request;
    chosen.settings = allocate(chosen.setting_count, sizeof *chosen.settings);
    chosen.setting_count = 0;
    add_variants(build, kernel, chosen, 0);
    free(chosen.settings);
}

static void add_subject(struct build *build, const char *text) {
    struct subject subject;
    must(subject_open(&subject, text));
    load_tuning(subject.module, build->request->tuning);
    const char *name = subject.kernel_name;
    if (name)
        add_kernel(build, subject.module, name);
    else if (!tilec_module_kernel_name(subject.module, 0))
        fail("%s has no kernels", subject.path);
    for (size_t i = 0; !subject.kernel_name && (name = tilec_module_kernel_name(subject.module, i));
         i++)
        add_kernel(build, subject.module, name);
    subject_close(&subject);
}

/* ---- Files ---- */

struct output {
    char *path;
    const char *start; /* of any file that an earlier build wrote there */
    char *bytes;
    size_t size;
};

/* Tells whether it must be written. A file that would not change keeps its date, so that what
 * depends on it is not built again. */
static bool check_output(const struct output *output) {
    struct stat found;
    if (stat(output->path, &found) != 0) return true;
    if (!S_ISREG(found.st_mode)) fail("cannot write %s: it is not a regular file", output->path);
    size_t size;
    char *old = read_file(output->path, &size);
    if (size && strncmp(old, output->start, strlen(output->start)) != 0)
        fail("will not replace %s, which tilec build did not write", output->path);
    bool differs = size != output->size || memcmp(old, output->bytes, size) != 0;
    free(old);
    return differs;
}

static FILE *begin_text(struct output *output, const char *stem, const char *suffix) {
    *output = (struct output){allocate_text("%s%s", stem, suffix), .start = WRITTEN_BY_BUILD};
    FILE *out = open_memstream(&output->bytes, &output->size);
    if (!out) fail("out of memory");
    return out;
}

static void end_text(FILE *out) {
    if (ferror(out) || fclose(out) != 0) fail("out of memory");
}

/* The file's name up to its last dot, as a name in C. */
static char *prefix_of(const char *stem) {
    const char *slash = strrchr(stem, '/'), *name = slash ? slash + 1 : stem;
    char *prefix = allocate_text("%s%s", name_length(name) ? "" : "bundle_", name);
    for (char *c = prefix; *(c += name_length(c));) *c = '_';
    return prefix;
}

static size_t make_outputs(const struct build *build, struct output outputs[3]) {
    const struct request *request = build->request;
    void *bytes;
    size_t size;
    tilec_module *bundle;
    must(tilec_bundle_bytes(build->bundle, &bytes, &size));
    must(tilec_module_from_bundle(bytes, size, NULL, &bundle));
    outputs[0] = (struct output){allocate_text("%s", request->out_file), "\x89tilec",
                                 memcpy(allocate(size, 1), bytes, size), size};

    char *stem = allocate_text("%s", request->out_file), *dot = strrchr(stem, '.');
    if (dot && !strchr(dot, '/')) *dot = '\0';
    char *prefix = prefix_of(stem);
    FILE *out = begin_text(&outputs[1], stem, ".h");
    write_header(out, prefix, bundle, request);
    end_text(out);
    if (request->embed) {
        out = begin_text(&outputs[2], stem, ".c");
        write_embedding(out, prefix, bytes, size);
        end_text(out);
    }
    free(prefix);
    free(stem);
    tilec_module_release(bundle);
    tilec_free(bytes);
    return request->embed ? 3 : 2;
}

static void print_summary(const struct build *build) {
    for (size_t i = 0; i < build->targets.count; i++) {
        printf("%-10s ", build->targets.items[i]);
        if (build->machine_bytes[i])
            printf("%" PRIu64 " KiB of machine code\n", (build->machine_bytes[i] + 1023) / 1024);
        else
            puts("compiles; the device's driver will make the machine code");
    }
}

/* Nothing is written until all may be. */
static void write_outputs(const struct build *build) {
    struct output outputs[3];
    bool needed[3], any = false;
    size_t count = make_outputs(build, outputs);
    for (size_t i = 0; i < count; i++) {
        if (i && strcmp(outputs[i].path, outputs[0].path) == 0)
            fail_usage("%s is the name of the bundle's C; try NAME.bundle", outputs[i].path);
        if (i) claim_output(outputs[i].path, i == 1 ? "the header" : "the embedding");
        any |= needed[i] = check_output(&outputs[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (needed[i]) draft_file(outputs[i].path, NULL, 0, outputs[i].bytes, outputs[i].size);
        free(outputs[i].path);
        free(outputs[i].bytes);
    }
    publish_drafts();
    if (any) print_summary(build);
}

int command_build(const struct request *request) {
    if (!request->subject_count)
        fail_usage("build needs FILE.tile, FILE.tile:KERNEL or a library operation");
    if (!request->target) fail_usage("build needs --target ARCH[,ARCH...]");
    if (!request->out_file) fail_usage("build needs -o BUNDLE");

    struct build build = {request, .targets = split("--target", request->target)};
    build.machine_bytes = allocate(build.targets.count, sizeof *build.machine_bytes);
    build.used = allocate(request->setting_count, sizeof *build.used);
    char *tuning = request->tuning ? read_file(request->tuning, &(size_t){0}) : NULL;
    must(tilec_bundle_create(&(tilec_bundle_options){sizeof(tilec_bundle_options), tuning},
                             &build.bundle));
    free(tuning);

    for (size_t i = 0; i < request->subject_count; i++) add_subject(&build, request->subjects[i]);
    for (size_t i = 0; i < request->setting_count; i++)
        if (!build.used[i]) fail("no kernel has an argument '%s'", request->settings[i].name);
    write_outputs(&build);

    tilec_bundle_release(build.bundle);
    free(build.machine_bytes);
    free(build.used);
    list_free(&build.targets);
    return EXIT_SUCCESS;
}
