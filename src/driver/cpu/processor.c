/* What this machine's processor is, and what it can run. */
#include "driver/cpu/cpu.h"

#include <stdio.h>
#include <string.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

static const struct family x86 = {"TILEC_CC_X86_64", "x86_64-linux-gnu-gcc"};
static const struct family arm = {"TILEC_CC_AARCH64", "aarch64-linux-gnu-gcc"};

enum {
    SSE2 = 1 << 0,
    AVX2 = 1 << 1 | SSE2,
    AVX_VNNI = 1 << 2 | AVX2,
    AVX_512 = 1 << 3 | AVX2,
    AVX_512_VNNI = 1 << 4 | AVX_512,
    AVX_512_BF16 = 1 << 5 | AVX_512_VNNI,
    AMX = 1 << 6 | AVX_512_BF16,
    NEON = 1 << 7,
    NEON_DOT = 1 << 8 | NEON,
    NEON_BF16 = 1 << 9 | NEON_DOT,
    NEON_I8MM = 1 << 10 | NEON_BF16,
};

#define V4_FLAGS "-march=x86-64-v4 -mprefer-vector-width=512"

/* Oldest first. On x86-64 the newer instructions are written as assembly, which needs no flags. */
static const struct architecture architectures[] = {
    {"x86-64", &x86, "-march=x86-64", SSE2},
    {"x86-64-v3", &x86, "-march=x86-64-v3", AVX2},
    {"x86-64-v3+vnni", &x86, "-march=x86-64-v3", AVX_VNNI},
    {"x86-64-v4", &x86, V4_FLAGS, AVX_512},
    {"x86-64-v4+vnni", &x86, V4_FLAGS, AVX_512_VNNI},
    {"x86-64-v4+vnni+bf16", &x86, V4_FLAGS, AVX_512_BF16},
    {"x86-64-v4+vnni+bf16+amx", &x86, V4_FLAGS, AMX},
    {"aarch64", &arm, "-march=armv8-a", NEON},
    {"aarch64+dot", &arm, "-march=armv8.2-a+dotprod", NEON_DOT},
    {"aarch64+dot+bf16", &arm, "-march=armv8.2-a+dotprod+bf16", NEON_BF16},
    {"aarch64+dot+bf16+i8mm", &arm, "-march=armv8.2-a+dotprod+bf16+i8mm", NEON_I8MM},
};

const struct architecture *cpu_architecture_named(const char *name) {
    for (int i = 0; i < COUNT_OF(architectures); i++)
        if (strcmp(architectures[i].name, name) == 0) return &architectures[i];
    return NULL;
}

static bool has_all(unsigned long bits, unsigned long wanted) { return (bits & wanted) == wanted; }

/* The last before `end` that needs no more than these instructions. */
static const struct architecture *newest_within(unsigned instructions,
                                                const struct architecture *end) {
    while (end > architectures)
        if (has_all(instructions, (--end)->instructions)) return end;
    return NULL;
}

const struct architecture *cpu_architecture_before(const struct architecture *architecture) {
    return newest_within(architecture->instructions, architecture);
}

#if defined(__x86_64__)
#include <cpuid.h>

struct leaf {
    unsigned a, b, c, d;
};

/* Zeros if the processor does not have it. */
static struct leaf read_leaf(unsigned number, unsigned part) {
    struct leaf leaf = {0};
    __get_cpuid_count(number, part, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
    return leaf;
}

/* Linux gives a process room for AMX's registers only when asked, and refuses if some thread's
 * stack for signals is too small for them. */
static bool may_use_amx(void) {
#if defined(__linux__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

/* The system must also save the wider registers when it switches threads. */
static unsigned find_instructions(void) {
    enum { SAVES_AVX = 0x06, SAVES_AVX_512 = 0xe6, SAVES_AMX = 3 << 17 };
    enum { VEX_VNNI = 1 << 4, BF16 = 1 << 5, AMX_PARTS = 1 << 22 | 1 << 24 | 1 << 25 };
    struct leaf more = read_leaf(7, 0), newer = more.a ? read_leaf(7, 1) : (struct leaf){0};
    unsigned saved, high;
    if (!has_all(read_leaf(1, 0).c, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                        bit_CMPXCHG16B | bit_MOVBE | bit_FMA | bit_F16C | bit_AVX |
                                        bit_OSXSAVE) ||
        !has_all(more.b, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !has_all(read_leaf(0x80000001, 0).c, bit_LAHF_LM | bit_LZCNT))
        return SSE2;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if (!has_all(saved, SAVES_AVX)) return SSE2;

    unsigned narrow = newer.a & VEX_VNNI ? AVX_VNNI : AVX2;
    unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    if (!has_all(more.b, wide) || !has_all(saved, SAVES_AVX_512)) return narrow;
    if (!(more.c & bit_AVX512VNNI)) return narrow | AVX_512;
    if (!(newer.a & BF16)) return narrow | AVX_512_VNNI;
    return narrow | (has_all(more.d, AMX_PARTS) && has_all(saved, SAVES_AMX) && may_use_amx()
                         ? AMX
                         : AVX_512_BF16);
}

void cpu_describe(char *text, size_t capacity) {
    struct leaf parts[4] = {read_leaf(0x80000002, 0), read_leaf(0x80000003, 0),
                            read_leaf(0x80000004, 0)};
    const char *name = (const char *)parts + strspn((const char *)parts, " ");
    int length = (int)strlen(name);
    while (length && name[length - 1] == ' ') length--;
    if (length)
        snprintf(text, capacity, "%.*s", length, name);
    else
        snprintf(text, capacity, "x86-64 processor");
}

#else

#if defined(__aarch64__) && defined(__APPLE__)
static bool has_feature(const char *name) {
    int value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}
#endif

static unsigned find_instructions(void) {
#if defined(__aarch64__) && defined(__APPLE__)
    if (!has_feature("hw.optional.arm.FEAT_DotProd")) return NEON;
    if (!has_feature("hw.optional.arm.FEAT_BF16")) return NEON_DOT;
    return has_feature("hw.optional.arm.FEAT_I8MM") ? NEON_I8MM : NEON_BF16;
#elif defined(__aarch64__) && defined(__linux__)
    enum { DOT_PRODUCTS = 1 << 20, I8MM = 1 << 13, BF16 = 1 << 14 };
    if (!(getauxval(AT_HWCAP) & DOT_PRODUCTS)) return NEON;
    if (!(getauxval(AT_HWCAP2) & BF16)) return NEON_DOT;
    return getauxval(AT_HWCAP2) & I8MM ? NEON_I8MM : NEON_BF16;
#elif defined(__aarch64__)
    return NEON;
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

const struct family *cpu_family(void) {
#if defined(__x86_64__)
    return &x86;
#elif defined(__aarch64__)
    return &arm;
#else
    return NULL;
#endif
}

tilec_status cpu_find_architecture(const char *name, const struct architecture **architecture) {
    unsigned instructions = find_instructions();
    const struct architecture *best =
        newest_within(instructions, architectures + COUNT_OF(architectures));
    if (!best) return error_set(TILEC_NO_DEVICE, "tilec makes no code for this processor");
    *architecture = name ? cpu_architecture_named(name) : best;
    if (*architecture && has_all(instructions, (*architecture)->instructions)) return TILEC_OK;

    tilec_status status = *architecture ? TILEC_NO_DEVICE : TILEC_INVALID_ARGUMENT;
    error_set(status, "this processor cannot run '%s'; the choices are", name);
    for (; best; best = newest_within(instructions, best))
        error_set(status, "%s %s", tilec_error(), best->name);
    return status;
}
