/* A parameter's name gets an underscore after it, so that it is no keyword, macro or local. */
#include "header.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "call.h"
#include "report.h"
#include "values.h"

static const char notice[] = WRITTEN_BY_BUILD " Changes will be lost. */\n";

static const char *scalar_type(tilec_type type) {
    static const char *const names[] = {
        [TILEC_NO_TYPE] = "tilec_arg", [TILEC_BOOL] = "bool",    [TILEC_I8] = "int8_t",
        [TILEC_U8] = "uint8_t",        [TILEC_I16] = "int16_t",  [TILEC_U16] = "uint16_t",
        [TILEC_I32] = "int32_t",       [TILEC_U32] = "uint32_t", [TILEC_I64] = "int64_t",
        [TILEC_U64] = "uint64_t",      [TILEC_F64] = "double",
    };
    return names[type] ? names[type] : "float";
}

static void put_parameter(FILE *out, const tilec_param_info *param) {
    if (is_tensor(param->kind))
        fprintf(out, "const tilec_tensor *%s_", param->name);
    else
        fprintf(out, param->optional ? "const %s *%s_" : "%s %s_", scalar_type(param->type),
                param->name);
    if (param->optional) fputs(" /* or NULL */", out);
}

static void put_argument(FILE *out, const tilec_param_info *param) {
    const char *name = param->name, *star = param->optional ? "*" : "", *indent = "    ";
    if (is_tensor(param->kind)) {
        fprintf(out, "    args[count++] = tilec_tensor_arg(\"%s\", %s_);\n", name, name);
        return;
    }
    if (param->optional) {
        fprintf(out, "    if (%s_) {\n", name);
        indent = "        ";
    }
    if (!param->type || param->type == TILEC_U64) {
        if (param->type) fprintf(out, "%sargs[count].kind = TILEC_ARG_UNSIGNED;\n", indent);
        fprintf(out, "%sargs[count]%s = %s%s_;\n", indent,
                param->type ? ".value.unsigned_integer" : "", star, name);
        fprintf(out, "%sargs[count++].name = \"%s\";\n", indent, name);
    } else {
        fprintf(out, "%sargs[count++] = tilec_%s_arg(\"%s\", %s%s_);\n", indent,
                is_float_type(param->type) ? "real" : "integer", name, star, name);
    }
    if (param->optional) fputs("    }\n", out);
}

static void put_setting(FILE *out, const tilec_kernel *kernel, struct setting setting) {
    tilec_name_kind kind = tilec_kernel_name_kind(kernel, setting.name);
    tilec_arg arg;
    if ((kind != TILEC_NAME_TYPE && kind != TILEC_NAME_TUNE) || strchr(setting.value, ',') ||
        !parse_scalar(setting.name, setting.value, TILEC_NO_TYPE, &arg))
        return;
    if (kind == TILEC_NAME_TUNE) {
        fprintf(out, "    args[count++] = tilec_integer_arg(\"%s\", %" PRId64 ");\n", setting.name,
                arg.value.integer);
        return;
    }
    fprintf(out, "    args[count++] = tilec_type_arg(\"%s\", TILEC_", setting.name);
    for (const char *c = tilec_type_name(arg.value.type); *c; c++) fputc(toupper(*c), out);
    fputs(");\n", out);
}

static void put_launch(FILE *out, const tilec_compile_options *options) {
    if (!options->threads && !options->stages && !options->flags) {
        fputs("    return tilec_launch(stream, kernel, args, count, NULL);\n", out);
        return;
    }
    fprintf(out,
            "    tilec_compile_options options;\n"
            "    memset(&options, 0, sizeof options);\n"
            "    options.size = sizeof options;\n"
            "    options.threads = %" PRId32 ";\n"
            "    options.stages = %" PRId32 ";\n"
            "    options.flags = %" PRIu32 ";\n"
            "    return tilec_launch(stream, kernel, args, count, &options);\n",
            options->threads, options->stages, options->flags);
}

static void put_function(FILE *out, const char *prefix, const char *name,
                         const tilec_kernel *kernel, const struct request *request) {
    size_t count = tilec_kernel_param_count(kernel);
    fprintf(out, "\nstatic inline tilec_status %s_%s(\n", prefix, name);
    fputs("    tilec_stream *stream,\n    tilec_module *bundle", out);
    for (size_t i = 0; i < count; i++) {
        tilec_param_info param = param_at(kernel, i);
        fputs(",\n    ", out);
        put_parameter(out, &param);
    }
    fprintf(out,
            ") {\n"
            "    tilec_kernel *kernel = NULL;\n"
            "    tilec_status status = tilec_module_kernel(bundle, \"%s\", &kernel);\n"
            "    if (status != TILEC_OK) return status;\n"
            "    tilec_arg args[%zu];\n"
            "    size_t count = 0;\n"
            "    memset(args, 0, sizeof args);\n",
            name, count + request->setting_count + 1);
    for (size_t i = 0; i < count; i++) {
        tilec_param_info param = param_at(kernel, i);
        put_argument(out, &param);
    }
    for (size_t i = 0; i < request->setting_count; i++)
        put_setting(out, kernel, request->settings[i]);
    put_launch(out, &request->compile);
    fputs("}\n", out);
}

void write_header(FILE *out, const char *prefix, tilec_module *bundle,
                  const struct request *request) {
    fprintf(out,
            "%s#ifndef TILEC_BUNDLE_%s_H\n#define TILEC_BUNDLE_%s_H\n\n"
            "#include <stdbool.h>\n#include <string.h>\n#include <tilec.h>\n\n"
            "#ifdef __cplusplus\nextern \"C\" {\n#endif\n",
            notice, prefix, prefix);
    if (request->embed)
        fprintf(out,
                "\n/* Opens the bundle that is linked in. The caller releases it. */\n"
                "tilec_status open_%s(tilec_module **bundle);\n",
                prefix);
    const char *name;
    for (size_t i = 0; (name = tilec_module_kernel_name(bundle, i)); i++) {
        tilec_kernel *kernel;
        must(tilec_module_kernel(bundle, name, &kernel));
        put_function(out, prefix, name, kernel, request);
    }
    fputs("\n#ifdef __cplusplus\n}\n#endif\n#endif\n", out);
}

/* It does not include the header, whose file may have any name. */
void write_embedding(FILE *out, const char *prefix, const unsigned char *bytes, size_t size) {
    fprintf(out, "%s#include <tilec.h>\n\nstatic const unsigned char bytes[] = {", notice);
    for (size_t i = 0; i < size; i++) fprintf(out, "%s%d,", i % 24 ? "" : "\n", bytes[i]);
    fprintf(out,
            "\n};\n\n#ifdef __cplusplus\nextern \"C\"\n#endif\n"
            "tilec_status open_%s(tilec_module **bundle);\n\n"
            "tilec_status open_%s(tilec_module **bundle) {\n"
            "    return tilec_module_from_bundle(bytes, sizeof bytes, NULL, bundle);\n}\n",
            prefix, prefix);
}
