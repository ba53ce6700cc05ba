/* Cooperative matrices: a card's shapes, and which thread holds which of their elements.
 *
 * Vulkan leaves that to the driver, so a small kernel finds out. It loads a matrix whose elements
 * name their own rows, and another whose elements name their columns, and stores each thread's
 * share. A map is taken only if each bit of a register's or a thread's number is one bit of a row's
 * or a column's. What is found goes into the cache, so only the first opening pays for it. */
#include "driver/cache.h"
#include "driver/vulkan/vulkan.h"
#include "emit/emit.h"
#include "gpu/passes.h"
#include "ir/build.h"
#include "target/fragments.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LISTED = 256 };

/* ---- Shapes ---- */

static const struct {
    tilec_type type;
    VkComponentTypeKHR input, accumulator;
} components[] = {
    {TILEC_F16, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR},
    {TILEC_BF16, VK_COMPONENT_TYPE_BFLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR},
    {TILEC_I8, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR},
    {TILEC_U8, VK_COMPONENT_TYPE_UINT8_KHR, VK_COMPONENT_TYPE_UINT32_KHR},
    {TILEC_F8E4M3, VK_COMPONENT_TYPE_FLOAT8_E4M3_EXT, VK_COMPONENT_TYPE_FLOAT32_KHR},
    {TILEC_F8E5M2, VK_COMPONENT_TYPE_FLOAT8_E5M2_EXT, VK_COMPONENT_TYPE_FLOAT32_KHR},
};

/* The operands' type of a product that `dot` can use, or none. */
static tilec_type input_of(const VkCooperativeMatrixPropertiesKHR *listed) {
    if (listed->BType != listed->AType || listed->ResultType != listed->CType ||
        listed->saturatingAccumulation || listed->scope != VK_SCOPE_SUBGROUP_KHR)
        return TILEC_NO_TYPE;
    for (int i = 0; i < COUNT_OF(components); i++)
        if (listed->AType == components[i].input && listed->CType == components[i].accumulator)
            return components[i].type;
    return TILEC_NO_TYPE;
}

static bool is_better(struct shape x, struct shape y) {
    if (x.input != y.input) return elem_bytes(x.input) > elem_bytes(y.input);
    return x.m * x.n * x.k > y.m * y.n * y.k;
}

int vulkan_list_shapes(const struct vulkan *vulkan, struct shape *shapes, int capacity) {
    VkCooperativeMatrixPropertiesKHR listed[MAX_LISTED] = {0};
    uint32_t listed_count = MAX_LISTED;
    for (int i = 0; i < MAX_LISTED; i++)
        listed[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        vulkan->instance->vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    if (!list || list(vulkan->card->handle, &listed_count, listed) < 0) return 0;

    int count = 0;
    for (uint32_t i = 0; i < listed_count && count < capacity; i++) {
        struct shape shape = {input_of(&listed[i]), listed[i].MSize, listed[i].NSize,
                              listed[i].KSize};
        if (!shape.input) continue;
        int at = 0;
        while (at < count && !is_better(shape, shapes[at])) at++;
        memmove(&shapes[at + 1], &shapes[at], (size_t)(count++ - at) * sizeof shape);
        shapes[at] = shape;
    }
    return count;
}

static bool has_group_shape(const VkCooperativeMatrixFlexibleDimensionsPropertiesNV *listed,
                            uint32_t count, VkComponentTypeKHR input, VkComponentTypeKHR sum) {
    bool has_128 = false, has_256 = false;
    for (; count--; listed++) {
        if (listed->AType != input || listed->BType != input || listed->CType != sum ||
            listed->ResultType != sum || listed->scope != VK_SCOPE_WORKGROUP_KHR ||
            listed->MGranularity > 32 || listed->NGranularity > 32 || listed->KGranularity > 16)
            continue;
        has_128 |= listed->workgroupInvocations == 128;
        has_256 |= listed->workgroupInvocations == 256;
    }
    return has_128 && has_256;
}

bool vulkan_has_group_shapes(const struct vulkan *vulkan, const struct target *target) {
    VkCooperativeMatrixFlexibleDimensionsPropertiesNV listed[MAX_LISTED] = {0};
    uint32_t count = MAX_LISTED;
    for (int i = 0; i < MAX_LISTED; i++)
        listed[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV;
    PFN_vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV list =
        vulkan->instance->vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV;
    if (!list || list(vulkan->card->handle, &count, listed) < 0) return false;

    VkComponentTypeKHR f16 = VK_COMPONENT_TYPE_FLOAT16_KHR, f32 = VK_COMPONENT_TYPE_FLOAT32_KHR;
    return has_group_shape(listed, count, f16, f16) && has_group_shape(listed, count, f16, f32) &&
           (!target_matrix_support(target, TILEC_BF16) ||
            has_group_shape(listed, count, VK_COMPONENT_TYPE_BFLOAT16_KHR, f32));
}

/* ---- The probe ---- */

/* Each of a, b and c has a tensor with two matrices, which one group each replaces by what its
 * threads hold. */
enum { FRAGMENTS = 3, GROUPS = 2, MATRIX_BYTES = 64 * 64 * 4 };

struct operand {
    tilec_type elem;
    int rows, columns, pitch;
    int held; /* by each thread */
};

struct probe {
    struct vulkan *vulkan;
    const struct matrix_unit *unit;
    struct operand operands[FRAGMENTS];
    struct program program;
    struct call call;
    char data[FRAGMENTS][GROUPS][MATRIX_BYTES];
};

/* All that the cache keeps. */
struct maps {
    int found[FRAGMENTS];
    struct fragment fragments[FRAGMENTS];
};

static struct operand describe_operand(const struct probe *probe, tilec_type elem, int rows,
                                       int columns) {
    int pitch = round_up(columns, probe->unit->row_alignment / elem_bytes(elem));
    return (struct operand){elem, rows, columns, pitch,
                            rows * columns / probe->vulkan->base.target.subgroup};
}

/* The offset of the thread's own run of elements in its group's matrix. */
static struct node *own_run(struct builder *b, int bytes, bool in_tensor) {
    struct type i32 = scalar_type(TILEC_I32);
    struct node *at =
        ir_binary_imm(b, OP_MUL, ir_node(b, OP_THREAD, i32, NO_ATTRS, NO_ARGS), bytes);
    if (!in_tensor) return at;
    struct node *group = ir_node(b, OP_GROUP, i32, NO_ATTRS, NO_ARGS);
    at = ir_binary(b, OP_ADD, at, ir_binary_imm(b, OP_MUL, group, MATRIX_BYTES));
    return ir_cast(b, TILEC_I64, at);
}

static void build_operand(struct builder *b, const struct probe *probe, int which) {
    const struct operand *operand = &probe->operands[which];
    int bytes = elem_bytes(operand->elem), elements = operand->rows * operand->pitch;
    int copied = elements / b->kernel->target->subgroup;
    struct attrs at = {.unit = probe->unit, .axis = (uint8_t)which};
    at.count = (int16_t)operand->pitch;
    at.tensor = (uint8_t)ir_add_tensor(b->kernel, (struct tensor){.name = "matrices",
                                                                  .argument = which,
                                                                  .elem = operand->elem,
                                                                  .access = TILEC_PARAM_INOUT});
    at.array = (int16_t)ir_add_array(
        b->kernel,
        (struct array){.elem = operand->elem, .bytes = elements * bytes, .alignment = 16});

    struct node *yes = ir_bool(b, true), *zero = ir_const(b, operand->elem, 0);
    for (int i = 0; i < copied; i++) {
        struct attrs part = {.tensor = at.tensor, .array = at.array, .imm = (uint64_t)i * bytes};
        struct node *value = ir_node(b, OP_GLOBAL_LOAD, zero->type, part,
                                     ARGS(own_run(b, copied * bytes, true), yes, zero));
        ir_effect(b, OP_SHARED_STORE, part, ARGS(own_run(b, copied * bytes, false), yes, value));
    }
    ir_effect(b, OP_BARRIER, (struct attrs){.count = (int16_t)b->kernel->workers}, NO_ARGS);
    struct node *fragment = ir_node(b, OP_FRAGMENT_LOAD, vector_type(operand->elem, operand->held),
                                    at, ARGS(ir_i32(b, 0)));
    for (int i = 0; i < operand->held; i++) {
        struct attrs part = {.tensor = at.tensor, .imm = (uint64_t)i * bytes};
        ir_effect(b, OP_GLOBAL_STORE, part,
                  ARGS(own_run(b, operand->held * bytes, true), yes, ir_extract(b, fragment, i)));
    }
}

static void build_probe(struct job *job, void *data) {
    struct probe *probe = data;
    const struct target *target = &probe->vulkan->base.target;
    struct kernel *kernel = ir_new_kernel(job, target, "probe", NULL);
    kernel->level = LEVEL_THREADS;
    kernel->workers = kernel->plan->threads = target->subgroup;
    struct builder b = ir_begin_body(kernel);
    for (int which = 0; which < FRAGMENTS; which++) build_operand(&b, probe, which);
    ir_end_body(&b);
    pass_pack(kernel);
    ir_verify(kernel, "the probe");

    struct text code = {.arena = &job->kept};
    emit_spirv(kernel, &code);
    probe->program.plan = kernel->plan;
    probe->program.kernel = kernel;
    probe->program.code = code.data;
    probe->program.code_bytes = code.length;
}

/* The bits that stand for row or column 0: an ordinary number in every type, as are the next 63. */
static uint64_t first_label(tilec_type elem) {
    return UINT64_C(0x20) << 8 * (elem_bytes(elem) - 1);
}

static void label_matrices(struct probe *probe, int which, struct memory memory) {
    const struct operand *operand = &probe->operands[which];
    size_t bytes = (size_t)elem_bytes(operand->elem);
    for (int i = 0; i < operand->rows * operand->pitch; i++) {
        int labels[GROUPS] = {i / operand->pitch, i % operand->pitch};
        for (int group = 0; group < GROUPS; group++)
            number_store(operand->elem, probe->data[which][group] + i * bytes,
                         first_label(operand->elem) + labels[group]);
    }
    probe->call.arguments[which] = (struct argument){
        .view = {.type = TILEC_U8, .rank = 1, .extents = {sizeof *probe->data}, .strides = {1}},
        .memory = memory.handle,
        .address = memory.address + which * sizeof *probe->data,
    };
}

static tilec_status launch_probe(struct probe *probe, void *code, struct memory memory) {
    struct device *device = &probe->vulkan->base;
    struct stream stream = {0};
    for (int which = 0; which < FRAGMENTS; which++) label_matrices(probe, which, memory);
    for (int axis = 0; axis < MAX_GRID_AXES; axis++)
        probe->call.grid_count[axis] = axis ? 1 : GROUPS;
    TRY(vulkan_write(device, &stream, memory, 0, probe->data, sizeof probe->data));
    TRY(vulkan_launch(device, &stream, &probe->program, code, &probe->call));
    return vulkan_read(device, &stream, memory, 0, probe->data, sizeof probe->data);
}

static tilec_status run_probe(struct probe *probe) {
    struct device *device = &probe->vulkan->base;
    struct memory memory;
    void *code;
    TRY(job_run(&probe->program.job, build_probe, probe));
    TRY(vulkan_load(device, &probe->program, &code));
    tilec_status status = vulkan_allocate(device, sizeof probe->data, &memory);
    if (status == TILEC_OK) {
        status = launch_probe(probe, code, memory);
        vulkan_release(device, memory);
    }
    vulkan_unload(device, code);
    return status;
}

/* The row-major index of what came back in this place, or -1 for no element of the matrix. */
static int element_at(const struct probe *probe, int which, int place) {
    const struct operand *operand = &probe->operands[which];
    size_t offset = (size_t)place * elem_bytes(operand->elem);
    uint64_t first = first_label(operand->elem);
    uint64_t row = number_load(operand->elem, probe->data[which][0] + offset) - first;
    uint64_t column = number_load(operand->elem, probe->data[which][1] + offset) - first;
    bool inside = row < (uint64_t)operand->rows && column < (uint64_t)operand->columns;
    return inside ? (int)(row * operand->columns + column) : -1;
}

static bool read_map(const struct probe *probe, int which, struct fragment *map) {
    const struct operand *operand = &probe->operands[which];
    map->register_bits = log2_of((uint64_t)operand->held);
    if (element_at(probe, which, 0) != 0) return false;
    for (int bit = 0, seen = 0; 1 << bit < operand->rows * operand->columns; bit++) {
        int step = element_at(probe, which, 1 << bit), lane = bit - map->register_bits;
        if (step < 0 || !is_power_of_two((uint64_t)step) || (seen & step)) return false;
        seen |= step;
        for (int low = 0; low < 1 << bit; low++)
            if (element_at(probe, which, 1 << bit | low) != (step | element_at(probe, which, low)))
                return false;
        *(lane < 0 ? &map->registers[bit] : &map->threads[lane]) =
            (struct cell){(uint8_t)(step / operand->columns), (uint8_t)(step % operand->columns)};
    }
    return true;
}

/* The unit's own maps are stand-ins, but the emitter must be free to take its fragments apart. */
static tilec_status find_maps(struct vulkan *vulkan, struct matrix_unit unit, struct maps *maps) {
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe) return vulkan_out_of_memory();
    unit.opaque = unit.opaque_operands = false;
    probe->vulkan = vulkan;
    probe->unit = &unit;
    probe->operands[0] = describe_operand(probe, unit.input, unit.m, unit.k);
    probe->operands[1] = describe_operand(probe, unit.input, unit.k, unit.n);
    probe->operands[2] = describe_operand(probe, unit.accumulator, unit.m, unit.n);
    tilec_status status = run_probe(probe);
    for (int which = 0; which < FRAGMENTS && status == TILEC_OK; which++)
        maps->found[which] = read_map(probe, which, &maps->fragments[which]);
    job_free(&probe->program.job);
    free(probe);
    return status;
}

static void probe_unit(struct vulkan *vulkan, struct matrix_unit *unit) {
    struct cache_entry entry;
    struct sha256 key = vulkan_begin_key(vulkan);
    int shape[] = {(int)unit->input, unit->m, unit->n, unit->k, vulkan->base.target.subgroup};
    sha256_add(&key, shape, sizeof shape);
    cache_locate(&entry, &key, ".maps");

    struct maps maps = {0};
    size_t bytes;
    void *cached = cache_read(&entry, &bytes);
    if (bytes == sizeof maps)
        memcpy(&maps, cached, sizeof maps);
    else if (find_maps(vulkan, *unit, &maps) == TILEC_OK)
        cache_write(&entry, &maps, sizeof maps);
    free(cached);

    if (!maps.found[2]) return;
    unit->c = maps.fragments[2];
    unit->opaque = false;

    /* RDNA3 gives each element of an operand to two threads, and of an accumulator to one. */
    if (!maps.found[0] || !maps.found[1] || !vulkan->maps_operands) return;
    unit->a = maps.fragments[0];
    unit->b = maps.fragments[1];
    unit->opaque_operands = false;
}

tilec_status vulkan_probe_units(struct vulkan *vulkan) {
    struct target *target = &vulkan->base.target;
    for (int i = 0; i < target->unit_count; i++) {
        probe_unit(vulkan, &target->units[i]);
        unit_prefer_rows(&target->units[i]);
    }
    return vulkan_wait(&vulkan->base, &(struct stream){0});
}
