/* Loads Metal and the Objective-C runtime. They are never closed, since classes cannot be. */
#include "driver/metal/api.h"

#include "base/error.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct libraries {
    void *runtime, *metal;
};

const char *metal_substitute(void) {
    const char *path = getenv("TILEC_METAL_LIBRARY");
    return path && *path ? path : NULL;
}

static tilec_status open_library(const char *path, void **library) {
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *library ? TILEC_OK : error_set(TILEC_NO_DEVICE, "cannot load Metal: %s", dlerror());
}

static tilec_status open_libraries(struct libraries *libraries) {
    const char *substitute = metal_substitute();
    if (substitute) {
        TRY(open_library(substitute, &libraries->metal));
        libraries->runtime = libraries->metal;
        return TILEC_OK;
    }
#if defined(__APPLE__)
    void *graphics; /* without which there is no default device */
    TRY(open_library("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics", &graphics));
    TRY(open_library("/System/Library/Frameworks/Metal.framework/Metal", &libraries->metal));
    return open_library("/usr/lib/libobjc.A.dylib", &libraries->runtime);
#else
    return error_set(TILEC_NO_DEVICE, "no Metal: this system is not macOS");
#endif
}

static tilec_status find(void *library, const char *name, void *function) {
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol ? TILEC_OK : error_set(TILEC_NO_DEVICE, "cannot load Metal: it has no %s", name);
}

tilec_status metal_api_load(struct metal_api *api) {
    struct libraries libraries = {0};
    void (*send)(void);
    object (*find_class)(const char *name);
    struct objc_selector *(*find_selector)(const char *spelling);
    TRY(open_libraries(&libraries));
    TRY(find(libraries.runtime, "objc_msgSend", &send));
    TRY(find(libraries.runtime, "objc_getClass", &find_class));
    TRY(find(libraries.runtime, "sel_registerName", &find_selector));
    TRY(find(libraries.runtime, "objc_autoreleasePoolPush", &api->push_pool));
    TRY(find(libraries.runtime, "objc_autoreleasePoolPop", &api->pop_pool));
    TRY(find(libraries.metal, "MTLCopyAllDevices", &api->copy_all_devices));
    TRY(find(libraries.metal, "MTLCreateSystemDefaultDevice", &api->create_default_device));

#define METHOD(name, spelling, result, ...)                                                        \
    api->name.send = (result(*)(object, struct objc_selector *, ##__VA_ARGS__))send;               \
    api->name.selector = find_selector(spelling);
    METAL_METHODS(METHOD)
#undef METHOD

    api->string_class = find_class("NSString");
    api->options_class = find_class("MTLCompileOptions");
    api->process_class = find_class("NSProcessInfo");
    if (api->string_class && api->options_class) return TILEC_OK;
    return error_set(TILEC_NO_DEVICE, "cannot load Metal: its classes are missing");
}

/* Core Foundation's strings and numbers are Foundation's objects too. */
int metal_count_cores(const struct metal_api *api) {
    const char *path = metal_substitute();
    void *library;
    object (*describe)(const char *class_name);
    unsigned (*find_service)(unsigned port, object description); /* which it releases */
    object (*copy_property)(unsigned service, object key, object allocator, unsigned options);
    int (*release_service)(unsigned service);
    if (open_library(path ? path : "/System/Library/Frameworks/IOKit.framework/IOKit", &library) ||
        find(library, "IOServiceMatching", &describe) ||
        find(library, "IOServiceGetMatchingService", &find_service) ||
        find(library, "IORegistryEntryCreateCFProperty", &copy_property) ||
        find(library, "IOObjectRelease", &release_service))
        return 0;

    object key = SEND(api, api->string_class, string, "gpu-core-count");
    unsigned service = key ? find_service(0, describe("AGXAccelerator")) : 0;
    if (!service) return 0;
    object count = copy_property(service, key, NULL, 0);
    long cores = RESPONDS(api, count, long_value) ? SEND(api, count, long_value) : 0;
    SEND(api, count, release);
    release_service(service);
    return (int)cores;
}

const char *metal_error_text(const struct metal_api *api, object error) {
    const char *text = SEND(api, SEND(api, error, error_text), text);
    return text ? text : "Metal gives no reason";
}
