/* Compile options, libraries, functions and pipelines. */
#include "shader.h"
#include "standin.h"

#include <stdio.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* every method gets its selector */

enum { COMPILE_FAILURE = 3, COMPILE_WARNING = 4, PIPELINE_FAILURE = 2 };

static id give_error(id *error, long code, const char *text) {
    if (error) *error = autorelease(new_error(code, text));
    return NULL;
}

/* ---- Options ---- */

struct options {
    struct objc_object object;
    struct shader_options chosen;
};

static uint32_t newest_language(void) {
    long system = setting("TILEC_METAL_SYSTEM", 26);
    return system >= 26 ? 4 << 16 : 3 << 16 | (system >= 15 ? 2 : system == 14);
}

static id new_options(id class, SEL selector) {
    if (must_fail(selector)) return NULL;
    struct options *options = create(&options_class, sizeof *options);
    options->chosen = (struct shader_options){newest_language(), .fast_math = true};
    return &options->object;
}

static void check_choice(const char *what, long choice, long last) {
    if (choice < 0 || choice > last) refuse("there is no %s %ld", what, choice);
}

static void set_language(struct options *self, SEL selector, unsigned long version) {
    if (version > newest_language())
        refuse("this system has no language version %lu.%lu", version >> 16, version & 0xffff);
    self->chosen.language_version = (uint32_t)version;
}

static void set_fast_math(struct options *self, SEL selector, bool fast) {
    self->chosen.fast_math = fast;
}

static void set_math_mode(struct options *self, SEL selector, long mode) {
    check_choice("math mode", mode, 2);
    self->chosen.fast_math = mode != 0;
}

static void set_functions(id self, SEL selector, long set) {
    check_choice("set of functions", set, 1);
}

static void set_optimization(id self, SEL selector, long level) {
    check_choice("optimization level", level, 1);
}

static void set_invariance(id self, SEL selector, bool invariant) {}

const struct class options_metaclass = {
    "MTLCompileOptions",
    .methods = (const struct method[]){METHOD("new", "@", new_options), {0}},
};

const struct class options_class = {
    "MTLCompileOptions",
    .methods =
        (const struct method[]){
            METHOD("setLanguageVersion:", "vQ", set_language),
            METHOD("setFastMathEnabled:", "vB", set_fast_math),
            METHOD("setPreserveInvariance:", "vB", set_invariance),
            METHOD_SINCE(13, "setOptimizationLevel:", "vq", set_optimization),
            METHOD_SINCE(15, "setMathMode:", "vq", set_math_mode),
            METHOD_SINCE(15, "setMathFloatingPointFunctions:", "vq", set_functions),
            {0},
        },
};

/* ---- Libraries and their functions ---- */

struct library {
    struct objc_object object;
    struct shader_library *compiled;
};

struct function {
    struct objc_object object;
    id library;
    const struct shader_function *found;
};

/* Success comes with a warning, as it may on a Mac. */
id new_library(id device, SEL selector, id source, id options, id *error) {
    struct string *text = expect(source, &string_class);
    struct options *given = expect(options, &options_class);
    if (must_fail(selector)) return give_error(error, COMPILE_FAILURE, "error: a planted failure");

    char *message;
    struct shader_library *compiled = shader_compile(text->text, given->chosen, &message);
    give_error(error, compiled ? COMPILE_WARNING : COMPILE_FAILURE,
               compiled ? "warning: this is not Apple's compiler" : message);
    if (!compiled) {
        free(message);
        return NULL;
    }
    struct library *library = create(&library_class, sizeof *library);
    library->compiled = compiled;
    return &library->object;
}

static id new_function(struct library *self, SEL selector, id name) {
    struct string *text = expect(name, &string_class);
    const struct shader_function *found = shader_find(self->compiled, text->text);
    if (!found || must_fail(selector)) return NULL;
    struct function *function = create(&function_class, sizeof *function);
    function->library = retain(self);
    function->found = found;
    return &function->object;
}

static void destroy_library(void *self) { shader_release(((struct library *)self)->compiled); }
static void destroy_function(void *self) { release(((struct function *)self)->library); }

const struct class library_class = {
    "MTLLibrary",
    (const struct method[]){METHOD("newFunctionWithName:", "@@", new_function), {0}},
    destroy_library,
};

const struct class function_class = {"MTLFunction", (const struct method[]){{0}}, destroy_function};

/* ---- Pipelines ---- */

id new_pipeline(id device, SEL selector, id function, id *error) {
    struct function *given = expect(function, &function_class);
    if (must_fail(selector)) return give_error(error, PIPELINE_FAILURE, "a planted failure");
    if (given->found->threadgroup_bytes > SHADER_MAX_THREADGROUP_BYTES) {
        char text[96];
        snprintf(text, sizeof text, "%d bytes of threadgroup memory are more than the %d allowed",
                 given->found->threadgroup_bytes, SHADER_MAX_THREADGROUP_BYTES);
        return give_error(error, PIPELINE_FAILURE, text);
    }
    struct pipeline *pipeline = create(&pipeline_class, sizeof *pipeline);
    long most = setting("TILEC_METAL_THREADS", SHADER_MAX_THREADS);
    pipeline->library = retain(given->library);
    pipeline->function = given->found;
    pipeline->max_threads =
        (unsigned long)(most < given->found->max_threads ? most : given->found->max_threads);
    return &pipeline->object;
}

static unsigned long max_threads(struct pipeline *self, SEL selector) { return self->max_threads; }
static unsigned long simd_width(id self, SEL selector) { return SHADER_SIMD_WIDTH; }
static void destroy_pipeline(void *self) { release(((struct pipeline *)self)->library); }

const struct class pipeline_class = {
    "MTLComputePipelineState",
    (const struct method[]){
        METHOD("maxTotalThreadsPerThreadgroup", "Q", max_threads),
        METHOD("threadExecutionWidth", "Q", simd_width),
        {0},
    },
    destroy_pipeline,
};
