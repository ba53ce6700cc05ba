/* Extensions that are newer than the registry from which api.h is made. */
#pragma once

#include "driver/vulkan/api.h"

#define MIXED_DOTS_EXTENSION_NAME "VK_VALVE_shader_mixed_float_dot_product"

enum { MIXED_DOTS_STRUCTURE_TYPE = 1000673000 };

struct mixed_dots_features {
    VkStructureType type;
    void *next;
    VkBool32 f16_into_f32, f16_into_f16, bf16, f8_into_f32;
};
