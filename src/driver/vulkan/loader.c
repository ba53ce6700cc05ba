/* Finds Vulkan's loader and its cards. The instance is made once and kept, since that takes tens of
 * milliseconds and some drivers cannot be started many times in one process. */
#include "driver/vulkan/vulkan.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tilec_status vulkan_status(const char *call, VkResult result) {
    static const struct {
        const char *name, *meaning;
        VkResult result;
        tilec_status status;
    } results[] = {
#define RESULT(name, status, meaning) {#name, meaning, name, TILEC_##status}
        RESULT(VK_ERROR_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY, "the host is out of memory"),
        RESULT(VK_ERROR_OUT_OF_DEVICE_MEMORY, OUT_OF_MEMORY, "the device is out of memory"),
        RESULT(VK_ERROR_TOO_MANY_OBJECTS, OUT_OF_MEMORY, "the device has too many allocations"),
        RESULT(VK_ERROR_DEVICE_LOST, DEVICE_ERROR,
               "the device is lost, to a fault, a reset or a watchdog, and must be opened again"),
        RESULT(VK_ERROR_INCOMPATIBLE_DRIVER, DEVICE_ERROR, "no driver is installed"),
        RESULT(VK_ERROR_INITIALIZATION_FAILED, DEVICE_ERROR, "the driver gives no reason"),
        RESULT(VK_ERROR_UNKNOWN, DEVICE_ERROR, "the driver gives no reason"),
        RESULT(VK_ERROR_LAYER_NOT_PRESENT, DEVICE_ERROR, "a layer is missing"),
        RESULT(VK_ERROR_EXTENSION_NOT_PRESENT, DEVICE_ERROR, "an extension is missing"),
        RESULT(VK_ERROR_FEATURE_NOT_PRESENT, DEVICE_ERROR, "a feature is missing"),
#undef RESULT
    };
    if (result >= VK_SUCCESS) return TILEC_OK; /* which includes a list that was cut short */
    int length = (int)strcspn(call, "(");
    for (int i = 0; i < COUNT_OF(results); i++)
        if (results[i].result == result)
            return error_set(results[i].status, "%.*s failed with %s: %s", length, call,
                             results[i].name, results[i].meaning);
    return error_set(TILEC_DEVICE_ERROR, "%.*s failed with Vulkan error %d", length, call, result);
}

tilec_status vulkan_created(const char *call, VkResult result, void *handle) {
    if (result < 0) memset(handle, 0, sizeof(void *));
    return vulkan_status(call, result);
}

#define CALL(instance, call) vulkan_status(#call, (instance)->call)

/* ---- The instance ---- */

/* NULL, with a message, if there is none. MoltenVK can stand in for one. It is never closed. */
static PFN_vkGetInstanceProcAddr open_loader(void) {
    static const char *const names[] = {
#ifdef __APPLE__
        "libvulkan.1.dylib",
        "/usr/local/lib/libvulkan.1.dylib",
        "/opt/homebrew/lib/libvulkan.1.dylib",
        "libMoltenVK.dylib",
#else
        "libvulkan.so.1",
        "libvulkan.so",
#endif
    };
    void *library = NULL;
    for (int i = 0; i < COUNT_OF(names) && !library; i++) {
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (!library && i == 0) error_set(TILEC_NO_DEVICE, "no Vulkan loader: %s", dlerror());
    }
    if (!library) return NULL;
    void *symbol = dlsym(library, "vkGetInstanceProcAddr");
    if (!symbol) error_set(TILEC_NO_DEVICE, "no Vulkan loader: %s", dlerror());
    PFN_vkGetInstanceProcAddr find;
    memcpy(&find, &symbol, sizeof symbol);
    return find;
}

/* A loader lists drivers that fall short of the standard only for those who ask. */
static bool can_ask_for_portability(const struct instance *instance) {
    VkExtensionProperties extensions[128];
    uint32_t count = COUNT_OF(extensions);
    if (instance->vkEnumerateInstanceExtensionProperties(NULL, &count, extensions) < 0) count = 0;
    while (count--)
        if (!strcmp(extensions[count].extensionName, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME))
            return true;
    return false;
}

#define FIND_IN_INSTANCE(name) instance->name = (PFN_##name)find(instance->handle, #name);

static tilec_status create_instance(struct instance *instance, PFN_vkGetInstanceProcAddr find) {
    VULKAN_LOADER_FUNCTIONS(FIND_IN_INSTANCE)
    if (!instance->vkEnumerateInstanceVersion)
        return error_set(TILEC_NO_DEVICE, "the loader is for Vulkan 1.0, but tilec needs 1.1");

    bool portable = can_ask_for_portability(instance);
    VkInstanceCreateInfo info = {
        VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portable ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo =
            &(VkApplicationInfo){VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "tilec",
                                 .apiVersion = 1 << 22 | NEWEST_MINOR << 12},
        .enabledExtensionCount = portable,
        .ppEnabledExtensionNames = (const char *[]){VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME},
    };
    TRY(CALL(instance, vkCreateInstance(&info, NULL, &instance->handle)));
    VULKAN_INSTANCE_FUNCTIONS(FIND_IN_INSTANCE)
    return TILEC_OK;
}

static int rank_of(const struct card *card) {
    switch (card->properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 0;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 1;
    default: return card_is_software(card) ? 3 : 2;
    }
}

/* Cards of one rank stay in the loader's order. */
static tilec_status list_cards(struct instance *instance) {
    VkPhysicalDevice handles[MAX_CARDS];
    uint32_t count = MAX_CARDS;
    TRY(CALL(instance, vkEnumeratePhysicalDevices(instance->handle, &count, handles)));
    for (uint32_t i = 0; i < count; i++) {
        struct card card = {.handle = handles[i]}, *at = &instance->cards[i];
        instance->vkGetPhysicalDeviceProperties(card.handle, &card.properties);
        for (; at > instance->cards && rank_of(at - 1) > rank_of(&card); at--) *at = at[-1];
        *at = card;
    }
    instance->card_count = (int)count;
    return count ? TILEC_OK : error_set(TILEC_NO_DEVICE, "the drivers find none");
}

static tilec_status start(struct instance *instance) {
    PFN_vkGetInstanceProcAddr find = open_loader();
    if (!find) return TILEC_NO_DEVICE;
    instance->handle = NULL;
    instance->starter = getpid();
    tilec_status status = create_instance(instance, find);
    if (status == TILEC_OK) {
        status = list_cards(instance);
        if (status == TILEC_OK) return TILEC_OK;
        instance->vkDestroyInstance(instance->handle, NULL);
    }
    return error_set(TILEC_NO_DEVICE, "no Vulkan device: %s", tilec_error());
}

tilec_status vulkan_instance(const struct instance **instance) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct instance only;
    pthread_mutex_lock(&lock);
    tilec_status status = only.card_count ? TILEC_OK : start(&only);
    pthread_mutex_unlock(&lock);
    *instance = &only;
    return status;
}

tilec_status vulkan_adopt_instance(const tilec_vulkan_device *theirs, struct instance *instance) {
    PFN_vkGetInstanceProcAddr find = open_loader();
    if (!find) return TILEC_NO_DEVICE;
    instance->handle = theirs->instance;
    VULKAN_INSTANCE_FUNCTIONS(FIND_IN_INSTANCE)
    struct card *card = &instance->cards[instance->card_count++];
    card->handle = theirs->physical_device;
    instance->vkGetPhysicalDeviceProperties(card->handle, &card->properties);
    if (theirs->api_version < 1 << 22)
        return error_set(TILEC_INVALID_ARGUMENT, "a tilec_vulkan_device needs its api_version");
    if (theirs->api_version < card->properties.apiVersion)
        card->properties.apiVersion = theirs->api_version;
    return TILEC_OK;
}

/* ---- A device's functions ---- */

/* Those that came with Vulkan 1.2 have the names of their extensions before it. A driver may then
 * answer to the newer name too, but with a function that must not be called. */
static PFN_vkVoidFunction find_function(const struct vulkan *vulkan, const char *name,
                                        const char **missing) {
    PFN_vkGetDeviceProcAddr find = vulkan->instance->vkGetDeviceProcAddr;
    char older[64];
    snprintf(older, sizeof older, "%sKHR", name);
    PFN_vkVoidFunction function = card_minor(vulkan->card) < 2 ? find(vulkan->handle, older) : NULL;
    if (!function) function = find(vulkan->handle, name);
    if (!function) *missing = name;
    return function;
}

tilec_status vulkan_find_functions(struct vulkan *vulkan) {
    const char *missing = NULL;
#define FIND(name) vulkan->api.name = (PFN_##name)find_function(vulkan, #name, &missing);
    VULKAN_DEVICE_FUNCTIONS(FIND)
#undef FIND
    if (!missing) return TILEC_OK;
    return error_set(TILEC_NO_DEVICE, "the driver of %s has no %s", vulkan->base.description,
                     missing);
}
