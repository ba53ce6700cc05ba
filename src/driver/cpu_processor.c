/* What this machine's processor is, and what it can run. */
#include "driver/cpu.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

/* Each family lists its architectures oldest first, and counts how many of them are usable. */
#if defined(__x86_64__)
#include <cpuid.h>

static const struct architecture architectures[] = {
    {"x86-64", {"-march=x86-64"}},
    {"x86-64-v3", {"-march=x86-64-v3"}},
    {"x86-64-v4", {"-march=x86-64-v4", "-mprefer-vector-width=512"}},
};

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
static int count_usable(void) {
    enum { SAVES_AVX = 0x06, SAVES_AVX_512 = 0xe6 };
    unsigned more = read_leaf(7).b, saved, high;
    if (!has_all(read_leaf(1).c, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                     bit_CMPXCHG16B | bit_MOVBE | bit_FMA | bit_F16C | bit_AVX |
                                     bit_OSXSAVE) ||
        !has_all(more, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !has_all(read_leaf(0x80000001).c, bit_LAHF_LM | bit_LZCNT))
        return 1;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if (!has_all(saved, SAVES_AVX)) return 1;
    unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return has_all(more, wide) && has_all(saved, SAVES_AVX_512) ? 3 : 2;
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

static const struct architecture architectures[] = {{"aarch64", {"-march=armv8-a"}}};

static int count_usable(void) {
#if defined(__aarch64__)
    return 1;
#else
    return 0;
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

tilec_status cpu_find_architecture(const char *name, const struct architecture **architecture) {
    int usable = count_usable();
    if (!usable) return error_set(TILEC_NO_DEVICE, "tilec makes no code for this processor");
    for (int i = usable - 1; i >= 0; i--) {
        *architecture = &architectures[i];
        if (!name || strcmp(name, architectures[i].name) == 0) return TILEC_OK;
    }

    struct target target;
    bool exists = target_find(name, &target) == TILEC_OK && target.kind == TARGET_CPU;
    tilec_status status = exists ? TILEC_NO_DEVICE : TILEC_INVALID_ARGUMENT;
    error_set(status, "this processor cannot run '%s'; the choices are", name);
    for (int i = 0; i < usable; i++)
        error_set(status, "%s %s", tilec_error(), architectures[i].name);
    return status;
}

int cpu_count_cores(void) {
#if defined(CPU_COUNT)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return max_int(1, (int)sysconf(_SC_NPROCESSORS_ONLN));
}
