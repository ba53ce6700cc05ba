/* ggml changes its enums and its structs without changing GGML_BACKEND_API_VERSION. A back end that
 * was built for another ggml would then take one operation for another, so it must not load. */
#include "backend.h"
#include "embedded.h"

#include <string.h>
#include <strings.h>

static bool refuse(const char *what, const char *built, const char *found) {
    GGML_LOG_ERROR("tilec: this back end was built for a ggml whose %s is %s, but this program's "
                   "is %s. Build it again with -DTILEC_GGML set to this program's source.\n",
                   what, built, found ? found : "missing");
    return false;
}

static const char *op_name(int value) { return ggml_op_name(value); }
static const char *unary_op_name(int value) { return ggml_unary_op_name(value); }
static const char *glu_op_name(int value) { return ggml_glu_op_name(value); }
static const char *type_name(int value) { return ggml_type_name(value); }

static bool same_members(const char *kind, const struct member *built, const char *(*name)(int)) {
    for (; built->name; built++) {
        const char *found = name(built->value);
        if (found && strcasecmp(found, built->name) == 0) continue;
        char what[48];
        snprintf(what, sizeof what, "%s number %d", kind, built->value);
        return refuse(what, built->name, found);
    }
    return true;
}

static bool same_tensors(void) {
    static const node tensor;
    return ggml_get_name(&tensor) == tensor.name ||
           refuse("struct ggml_tensor", "one layout", "another");
}

/* The members after a table of functions move when that table grows. */
static bool same_buffers(void) {
    static _Alignas(64) char memory[64];
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, sizeof memory);
    bool same = buffer->buft == ggml_backend_buffer_get_type(buffer) && buffer->context == memory;
    ggml_backend_buffer_free(buffer);
    return same || refuse("struct ggml_backend_buffer", "one layout", "another");
}

bool host_matches_build(void) {
    const char *version = ggml_version();
    size_t length = strspn(version, "0123456789.");
    if (length != strlen(built_version) || strncmp(version, built_version, length) != 0)
        return refuse("version", built_version, version);
    return same_members("operation", built_ops, op_name) &&
           same_members("unary operation", built_unary_ops, unary_op_name) &&
           same_members("GLU operation", built_glu_ops, glu_op_name) &&
           same_members("type", built_types, type_name) && same_tensors() && same_buffers();
}
