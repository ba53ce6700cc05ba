/* What Vulkan does not tell about a GPU, from the vendors' specifications and Mesa's compilers. A
 * family's row has the cores of its smallest usual part, since too few cost less than too many. */
#include "driver/vulkan/vulkan.h"
#include "target/apple.h"

#include <fnmatch.h>

/* clang-format off */

/* A subgroup has 128 registers, each with a word for every thread of the narrowest subgroup. They
 * also hold what other GPUs keep in scalar registers, so Mesa's compiler spills when our count
 * passes about 84. A group's size takes none of them away. A core is an Xe core. */
#define INTEL(name, cores) {"*Intel*" name "*", "intel", cores, 84, 128 * 1024,                    \
    .narrow_subgroups = true}
#define APPLE(name, cores) {"Apple " name "*", "apple", cores, APPLE_THREAD_REGISTERS,             \
    APPLE_GROUP_REGISTERS, .widest_subgroups = true}

/* The first row that matches is taken. */
static const struct vendor vendors[] = {
    INTEL("A770", 32), INTEL("A750", 28), INTEL("A580", 24), INTEL("B580", 20), INTEL("B570", 18),
    INTEL("BMG", 16), INTEL("Arc", 8), INTEL("", 4),
    APPLE("M* Ultra", 48), APPLE("M* Max", 24), APPLE("M* Pro", 14), APPLE("", 8),
    {"*Adreno*", "adreno", 4, 192, .group_registers = 49152},
    {"*Radeon*", "amd", 0, 224, .group_registers = 65536},
    {"*AMD*",    "amd", 0, 224, .group_registers = 65536},
    {.pattern = "*"},
};

/* clang-format on */

const struct vendor *vulkan_find_vendor(const char *card_name) {
    const struct vendor *vendor = vendors;
    while (fnmatch(vendor->pattern, card_name, 0) != 0) vendor++;
    return vendor;
}
