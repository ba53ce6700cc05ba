/* Apple does not promise which lane holds which element of a simdgroup_matrix, so each opening of a
 * device looks: it loads a matrix of the numbers 0 to 63 in each type, and asks the lanes. */
#include "driver/metal/metal.h"
#include "emit/msl/msl.h"
#include "target/apple.h"

enum { SIDE = 8, ELEMENTS = SIDE * SIDE, LANES = 32, HELD = ELEMENTS / LANES };

static const tilec_type types[] = {TILEC_F16, TILEC_BF16, TILEC_F32};

static const char text[] =
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "\n"
    "template <typename T> void look(const device T *numbers, device float *held) {\n"
    "    simdgroup_matrix<T, 8, 8> loaded;\n"
    "    simdgroup_load(loaded, numbers, 8);\n"
    "    held[0] = float(loaded.thread_elements()[0]);\n"
    "    held[1] = float(loaded.thread_elements()[1]);\n"
    "}\n"
    "\n"
    "kernel void " MSL_ENTRY_PREFIX "probe(const device half *halves [[buffer(0)]],\n"
    "                        const device bfloat *bfloats [[buffer(1)]],\n"
    "                        const device float *floats [[buffer(2)]],\n"
    "                        device float *held [[buffer(3)]],\n"
    "                        uint lane [[thread_index_in_simdgroup]]) {\n"
    "    look(halves, held + 2 * lane);\n"
    "    look(bfloats, held + 64 + 2 * lane);\n"
    "    look(floats, held + 128 + 2 * lane);\n"
    "}\n";

/* The one buffer. */
struct sheet {
    char matrices[COUNT_OF(types)][ELEMENTS * sizeof(float)];
    float held[COUNT_OF(types)][LANES][HELD];
};

static void fill_in(struct sheet *sheet) {
    *sheet = (struct sheet){0};
    for (int t = 0; t < COUNT_OF(types); t++) {
        char *element = sheet->matrices[t];
        for (int i = 0; i < ELEMENTS; i++, element += elem_bytes(types[t]))
            number_store(types[t], element, number_from_integer(types[t], i));
    }
}

static tilec_status run(struct device *device, void *stream, object pipeline, object buffer) {
    object encoder;
    TRY(metal_begin_dispatch(device, stream, pipeline, 0, &(struct footprint){0}, &encoder));
    for (unsigned long slot = 0; slot <= COUNT_OF(types); slot++)
        SEND(api_of(device), encoder, set_buffer, buffer, slot * ELEMENTS * sizeof(float), slot);
    metal_end_dispatch(device, stream, 1, LANES);
    return metal_wait(device, stream);
}

static int number_in(struct cell cell) { return cell.row * SIDE + cell.column; }

static bool agrees(const struct fragment *fragment, float held[LANES][HELD]) {
    for (int lane = 0; lane < LANES; lane++) {
        int first = 0;
        for (int bit = 0; 1 << bit < LANES; bit++)
            if (lane >> bit & 1) first ^= number_in(fragment->threads[bit]);
        int second = first ^ number_in(fragment->registers[0]);
        if (held[lane][0] != (float)first || held[lane][1] != (float)second) return false;
    }
    return true;
}

static bool all_agree(const struct target *target, struct sheet *sheet) {
    bool all = true;
    for (const struct matrix_unit *unit = target->units; unit < target->units + target->unit_count;
         unit++) {
        for (int t = 0; t < COUNT_OF(types) && !apple_is_tensor_unit(unit); t++) {
            if (unit->input == types[t])
                all &= agrees(&unit->a, sheet->held[t]) && agrees(&unit->b, sheet->held[t]);
            if (unit->accumulator == types[t]) all &= agrees(&unit->c, sheet->held[t]);
        }
    }
    return all;
}

enum probe_outcome metal_probe(struct device *device) {
    const struct metal_api *api = api_of(device);
    struct metal_source source = {text, "probe", .threads = LANES};
    object pipeline = NULL;
    void *stream;
    if (metal_stream_create(device, NULL, &stream) != TILEC_OK) return PROBE_BROKEN;

    object buffer =
        SEND(api, metal_of(device)->gpu, new_buffer, sizeof(struct sheet), MTL_STORAGE_SHARED);
    struct sheet *sheet = SEND(api, buffer, contents);
    enum probe_outcome outcome = PROBE_BROKEN;
    if (sheet) fill_in(sheet);
    if (sheet && metal_pipeline(device, &source, &pipeline) == TILEC_OK &&
        run(device, stream, pipeline, buffer) == TILEC_OK)
        outcome = all_agree(&device->target, sheet) ? PROBE_PASSED : PROBE_FAILED;
    SEND(api, pipeline, release);
    SEND(api, buffer, release);
    metal_stream_destroy(device, stream);
    return outcome;
}
