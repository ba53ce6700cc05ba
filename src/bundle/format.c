/* A bundle's bytes, as docs/bundles.md describes them. Every release must read what any earlier one
 * wrote, so a record never changes: add a new kind, which older readers skip. */
#include "base/text.h"
#include "bundle/bundle.h"

#include <inttypes.h>
#include <string.h>

static const char magic[8] = "\x89tilec\r\n";

enum {
    FORMAT = 1,
    MAGIC_LETTERS = 6, /* the rest shows a transfer that changed the ends of lines */
    LENGTH_AT = sizeof magic + 4,
    HEAD_BYTES = LENGTH_AT + 4,
    TAG_BYTES = 4,
};

bool looks_like_bundle(const void *bytes, size_t size) {
    return size >= MAGIC_LETTERS && memcmp(bytes, magic, MAGIC_LETTERS) == 0;
}

/* ---- Writing ---- */

static void set_number(struct text *out, size_t at, size_t number) {
    for (int i = 0; i < 4; i++) out->data[at + (size_t)i] = (char)(number >> 8 * i);
}

static void put_number(struct text *out, size_t number) {
    text_append(out, "\0\0\0", 4);
    set_number(out, out->length - 4, number);
}

static void put_bytes(struct text *out, struct binary bytes) {
    put_number(out, bytes.size);
    if (bytes.size) text_append(out, bytes.bytes, bytes.size);
}

static void put_string(struct text *out, const char *string) {
    put_bytes(out, (struct binary){string, strlen(string)});
}

/* Gives where the record's fields start, for end_record. */
static size_t begin_record(struct text *out, const char *tag) {
    text_append(out, tag, TAG_BYTES);
    put_number(out, 0);
    return out->length;
}

static void end_record(struct text *out, size_t start) {
    set_number(out, start - 4, out->length - start);
}

static void put_string_record(struct text *out, const char *tag, const char *string) {
    size_t start = begin_record(out, tag);
    put_string(out, string);
    end_record(out, start);
}

static void put_source(struct text *out, const struct builtin_file *files) {
    size_t start = begin_record(out, "SRCE"), count = 0;
    while (files[count].path) count++;
    put_number(out, count);
    for (const struct builtin_file *file = files; file->path; file++) {
        put_string(out, file->path);
        put_string(out, file->text);
        put_number(out, (size_t)file->import_count);
        for (int i = 0; i < file->import_count; i++) put_number(out, (size_t)file->imports[i]);
    }
    end_record(out, start);
}

static void put_kernels(struct text *out, const tilec_module *module) {
    LIST(const struct builtin_file *) sources = {0};
    for (int i = 0; i < module->offered.count; i++) {
        const struct signature *signature = module->offered.items[i]->signature;
        if (!signature->files) {
            put_string_record(out, "OPER", signature->name);
            continue;
        }
        int source = 0;
        while (source < sources.count && sources.items[source] != signature->files) source++;
        if (source == sources.count) {
            LIST_PUSH(out->arena, sources, signature->files);
            put_source(out, signature->files);
        }
        size_t start = begin_record(out, "KERN");
        put_number(out, (size_t)source);
        put_string(out, signature->name);
        end_record(out, start);
    }
}

static void put_code(struct text *out, const struct prebuilt *prebuilt) {
    size_t start = begin_record(out, "CODE");
    put_string(out, prebuilt->target);
    text_append(out, (const char *)prebuilt->digest, SHA256_BYTES);
    put_bytes(out, prebuilt->binary);
    end_record(out, start);
}

struct binary bundle_write(const struct bundle *bundle) {
    tilec_module *module = bundle->module;
    struct text out = {.arena = &module->job.scratch};
    text_append(&out, magic, sizeof magic);
    put_number(&out, FORMAT);
    put_number(&out, 0);
    put_string(&out, TILEC_VERSION);
    if (bundle->tuning) put_string_record(&out, "TUNE", bundle->tuning);
    put_kernels(&out, module);
    for (int i = 0; i < module->prebuilt.count; i++) put_code(&out, &module->prebuilt.items[i]);

    if (out.length + SHA256_BYTES > MAX_BUNDLE_BYTES)
        fail(&module->job, TILEC_TOO_LARGE, NULL, "the bundle has %zu bytes, and the limit is %d",
             out.length + SHA256_BYTES, MAX_BUNDLE_BYTES);
    uint8_t seal[SHA256_BYTES];
    set_number(&out, LENGTH_AT, out.length + sizeof seal);
    sha256_of(out.data, out.length, seal);
    text_append(&out, (const char *)seal, sizeof seal);
    return (struct binary){out.data, out.length};
}

/* ---- Reading ---- */

struct reader {
    struct job *job;
    const uint8_t *next;
    size_t left;
};

static _Noreturn void damaged(const struct reader *in, const char *how) {
    fail(in->job, TILEC_FILE_ERROR, NULL, "the bundle is damaged: %s", how);
}

static const uint8_t *take(struct reader *in, size_t bytes) {
    if (bytes > in->left) damaged(in, "a field passes the end of its record");
    in->left -= bytes;
    return (in->next += bytes) - bytes;
}

static uint32_t take_number(struct reader *in) {
    const uint8_t *at = take(in, 4);
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static int take_below(struct reader *in, size_t bound) {
    uint32_t number = take_number(in);
    if (number >= bound) damaged(in, "a count or an index is too large");
    return (int)number;
}

static struct binary take_bytes(struct reader *in) {
    size_t size = take_number(in);
    return (struct binary){take(in, size), size};
}

static const char *take_string(struct reader *in, struct arena *arena) {
    struct binary string = take_bytes(in);
    if (memchr(string.bytes, 0, string.size)) damaged(in, "a string has a NUL");
    return memcpy(NEW_ARRAY(arena, char, string.size + 1), string.bytes, string.size);
}

static const struct builtin_file *take_files(struct reader *in) {
    struct arena *arena = &in->job->scratch;
    int count = take_below(in, MAX_FILES + 1);
    if (!count) damaged(in, "a source has no files");
    struct builtin_file *files = NEW_ARRAY(arena, struct builtin_file, count + 1);
    for (struct builtin_file *file = files; file < files + count; file++) {
        file->path = take_string(in, arena);
        file->text = take_string(in, arena);
        file->import_count = take_below(in, in->left / 4);
        int *imports = NEW_ARRAY(arena, int, file->import_count + 1);
        for (int i = 0; i < file->import_count; i++) imports[i] = take_below(in, (size_t)count);
        file->imports = imports;
    }
    return files;
}

/* The copy is aligned, as a driver may need. */
static struct prebuilt take_code(struct reader *in) {
    struct prebuilt prebuilt = {.target = take_string(in, &in->job->kept)};
    memcpy(prebuilt.digest, take(in, SHA256_BYTES), SHA256_BYTES);
    struct binary binary = take_bytes(in);
    prebuilt.binary.bytes = arena_copy(&in->job->kept, binary.bytes, binary.size, 1);
    prebuilt.binary.size = binary.size;
    return prebuilt;
}

/* Checks all that surrounds the records, and gives those. */
static struct reader open_envelope(struct job *job, struct binary file) {
    struct reader in = {job, file.bytes, file.size};
    if (!looks_like_bundle(file.bytes, file.size))
        fail(job, TILEC_FILE_ERROR, NULL, "this is not a bundle");
    if (file.size < HEAD_BYTES + SHA256_BYTES) damaged(&in, "it is cut short");
    if (memcmp(take(&in, sizeof magic), magic, sizeof magic) != 0)
        damaged(&in, "it has been treated as text");
    uint32_t format = take_number(&in), length = take_number(&in);
    if (length != file.size)
        fail(job, TILEC_FILE_ERROR, NULL, "the bundle is %s: it has %zu bytes, not %" PRIu32,
             file.size < length ? "cut short" : "damaged", file.size, length);

    uint8_t seal[SHA256_BYTES];
    in.left -= sizeof seal;
    sha256_of(file.bytes, file.size - sizeof seal, seal);
    if (memcmp(seal, in.next + in.left, sizeof seal) != 0) damaged(&in, "its checksum is wrong");
    const char *maker = take_string(&in, &job->scratch);
    if (format != FORMAT)
        fail(job, TILEC_UNSUPPORTED, NULL,
             "the bundle has format %" PRIu32 ", from tilec %.20s, and tilec " TILEC_VERSION
             " reads up to format %d",
             format, maker, FORMAT);
    return in;
}

void bundle_read(struct bundle *bundle, struct binary file) {
    struct job *job = &bundle->module->job;
    LIST(tilec_module *) sources = {0};
    for (struct reader records = open_envelope(job, file); records.left;) {
        const uint8_t *tag = take(&records, TAG_BYTES);
        struct binary fields = take_bytes(&records);
        struct reader in = {job, fields.bytes, fields.size};
        if (memcmp(tag, "TUNE", TAG_BYTES) == 0) {
            bundle->tuning = take_string(&in, &job->scratch);
        } else if (memcmp(tag, "SRCE", TAG_BYTES) == 0) {
            LIST_PUSH(&job->scratch, sources, bundle_add_source(bundle, take_files(&in)));
        } else if (memcmp(tag, "KERN", TAG_BYTES) == 0) {
            int index = take_below(&in, (size_t)sources.count);
            tilec_kernel *kernel = NULL;
            bundle_check(bundle, module_find(sources.items[index], take_string(&in, &job->scratch),
                                             &kernel));
            bundle_offer(bundle, kernel);
        } else if (memcmp(tag, "OPER", TAG_BYTES) == 0) {
            bundle_offer(bundle, bundle_add_operation(bundle, take_string(&in, &job->scratch)));
        } else if (memcmp(tag, "CODE", TAG_BYTES) == 0) {
            LIST_PUSH(&job->kept, bundle->module->prebuilt, take_code(&in));
        }
    }
}
