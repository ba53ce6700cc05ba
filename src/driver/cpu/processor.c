/* What this machine's processor is, and what it can run. */
#include "driver/cpu/cpu.h"

#include <stdio.h>
#include <string.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

static const struct family x86 = {"TILEC_CC_X86_64", "x86_64-linux-gnu-gcc"};
static const struct family arm = {"TILEC_CC_AARCH64", "aarch64-linux-gnu-gcc"};

/* Each family's, oldest first. */
static const struct architecture architectures[] = {
    {"x86-64", &x86, "-march=x86-64"},
    {"x86-64-v3", &x86, "-march=x86-64-v3"},
    {"x86-64-v4", &x86, "-march=x86-64-v4 -mprefer-vector-width=512"},
    {"aarch64", &arm, "-march=armv8-a"},
};

const struct architecture *cpu_architecture_named(const char *name) {
    for (int i = 0; i < COUNT_OF(architectures); i++)
        if (strcmp(architectures[i].name, name) == 0) return &architectures[i];
    return NULL;
}

const struct architecture *cpu_architecture_before(const struct architecture *architecture) {
    bool first = architecture == architectures || architecture[-1].family != architecture->family;
    return first ? NULL : architecture - 1;
}

#if defined(__x86_64__)
#include <cpuid.h>

struct leaf {
    unsigned a, b, c, d;
};

/* Zeros if the processor does not have it. */
static struct leaf read_leaf(unsigned number) {
    struct leaf leaf = {0};
    __get_cpuid_count(number, 0, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
    return leaf;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* The system must also save the wider registers when it switches threads. */
static const char *best_architecture(void) {
    enum { SAVES_AVX = 0x06, SAVES_AVX_512 = 0xe6 };
    unsigned more = read_leaf(7).b, saved, high;
    if (!has_all(read_leaf(1).c, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                     bit_CMPXCHG16B | bit_MOVBE | bit_FMA | bit_F16C | bit_AVX |
                                     bit_OSXSAVE) ||
        !has_all(more, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !has_all(read_leaf(0x80000001).c, bit_LAHF_LM | bit_LZCNT))
        return "x86-64";
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if (!has_all(saved, SAVES_AVX)) return "x86-64";
    unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return has_all(more, wide) && has_all(saved, SAVES_AVX_512) ? "x86-64-v4" : "x86-64-v3";
}

void cpu_describe(char *text, size_t capacity) {
    struct leaf parts[4] = {read_leaf(0x80000002), read_leaf(0x80000003), read_leaf(0x80000004)};
    const char *name = (const char *)parts + strspn((const char *)parts, " ");
    int length = (int)strlen(name);
    while (length && name[length - 1] == ' ') length--;
    if (length)
        snprintf(text, capacity, "%.*s", length, name);
    else
        snprintf(text, capacity, "x86-64 processor");
}

#else

static const char *best_architecture(void) {
#if defined(__aarch64__)
    return "aarch64";
#else
    return "";
#endif
}

void cpu_describe(char *text, size_t capacity) {
#if defined(__APPLE__)
    size_t length = capacity;
    if (sysctlbyname("machdep.cpu.brand_string", text, &length, NULL, 0) == 0) return;
#endif
    snprintf(text, capacity, "Arm processor");
}

#endif

const struct family *cpu_family(void) {
    const struct architecture *best = cpu_architecture_named(best_architecture());
    return best ? best->family : NULL;
}

tilec_status cpu_find_architecture(const char *name, const struct architecture **architecture) {
    const struct architecture *best = cpu_architecture_named(best_architecture());
    if (!best) return error_set(TILEC_NO_DEVICE, "tilec makes no code for this processor");
    for (*architecture = best; *architecture;
         *architecture = cpu_architecture_before(*architecture))
        if (!name || strcmp(name, (*architecture)->name) == 0) return TILEC_OK;

    tilec_status status = cpu_architecture_named(name) ? TILEC_NO_DEVICE : TILEC_INVALID_ARGUMENT;
    error_set(status, "this processor cannot run '%s'; the choices are", name);
    for (; best; best = cpu_architecture_before(best))
        error_set(status, "%s %s", tilec_error(), best->name);
    return status;
}
