/* What the system tells of itself: its version, and through IOKit the GPU's cores. */
#include "standin.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* every method gets its selector */

enum { GPU_SERVICE = 7 };

/* ---- NSProcessInfo ---- */

struct version {
    long major, minor, patch;
};

static id process_info(id class, SEL selector) {
    return autorelease(create(&process_class, sizeof(struct objc_object)));
}

static bool is_at_least(id self, SEL selector, struct version wanted) {
    long major = setting("TILEC_METAL_SYSTEM", 26), minor = setting("TILEC_METAL_UPDATE", 2);
    return major != wanted.major ? major > wanted.major : minor >= wanted.minor;
}

const struct class process_metaclass = {
    "NSProcessInfo",
    .methods = (const struct method[]){METHOD("processInfo", "@", process_info), {0}},
};

const struct class process_class = {
    "NSProcessInfo",
    .methods =
        (const struct method[]){METHOD("isOperatingSystemAtLeastVersion:", "BS", is_at_least), {0}},
};

/* ---- IOKit ---- */

static long core_count(id self, SEL selector) { return setting("TILEC_METAL_CORES", 0); }

const struct class number_class = {
    "NSNumber",
    .methods = (const struct method[]){METHOD("longValue", "q", core_count), {0}},
};

id IOServiceMatching(const char *class_name) { return &new_string(class_name)->object; }

unsigned IOServiceGetMatchingService(unsigned port, id description) {
    const struct string *name = expect(description, &string_class);
    bool found = strcmp(name->text, "AGXAccelerator") == 0 && setting("TILEC_METAL_CORES", 0);
    release(description);
    return found ? GPU_SERVICE : 0;
}

id IORegistryEntryCreateCFProperty(unsigned service, id key, id allocator, unsigned options) {
    const struct string *name = expect(key, &string_class);
    if (service != GPU_SERVICE) refuse("there is no service %u", service);
    if (strcmp(name->text, "gpu-core-count") != 0) return NULL;
    return create(&number_class, sizeof(struct objc_object));
}

int IOObjectRelease(unsigned service) {
    if (service != GPU_SERVICE) refuse("there is no service %u", service);
    return 0;
}
