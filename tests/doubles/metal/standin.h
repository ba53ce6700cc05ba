/* A stand-in for Metal on x86-64 Linux: a small Objective-C runtime, and on it the classes that a
 * compute program meets. shader.h is the half that compiles and runs MSL. With TILEC_METAL_LIBRARY
 * set to its path, the real driver loads it in place of Apple's frameworks.
 *
 * Like Metal's validation layer, it meets misuse with a message and abort(). Its GPU is as late as
 * a GPU may be: committed work runs only when someone waits for it.
 *
 * These are read at each use:
 *
 *   $TILEC_METAL_FAMILY    the number of the GPU's family; 10 by default
 *   $TILEC_METAL_SYSTEM    the version of macOS, which decides what methods there are; 26
 *   $TILEC_METAL_UPDATE    the second number of that version; 2
 *   $TILEC_METAL_CORES     the cores that IOKit reports; with 0, the default, it knows no GPU
 *   $TILEC_METAL_GROUP_US  microseconds for each group; 0. A watchdog fails work of over 0.64 s.
 *   $TILEC_METAL_DEVICES   how many GPUs there are; 1. With -1 there is only a default device.
 *   $TILEC_METAL_THREADS   the most threads that a pipeline allows; 1024
 *   $TILEC_METAL_FAIL      a selector whose method gives nil; or "commit", for work that fails
 *   $TILEC_METAL_SPOIL     a kernel function, after which a bit flips in its last buffer */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* ---- For tests ---- */

EXPORTED long standin_live_objects(void);

/* This many methods from now, of those that can fail, one does. It starts at -1, for none. */
EXPORTED extern atomic_int standin_fail_after;

/* How often a selector has been sent, and the register that last held its first argument. */
EXPORTED long standin_sent(const char *selector);
EXPORTED unsigned long standin_last_argument(const char *selector);

/* Refuses a selector that no class has with these types. Returns how many of the driver's agree. */
EXPORTED void standin_check_signature(const char *selector, const char *types);
EXPORTED int standin_check_driver(void);

/* ---- What Apple's libraries export, with objc_msgSend ---- */

typedef struct objc_object *id;
typedef struct objc_selector *SEL;

EXPORTED id objc_getClass(const char *name);
EXPORTED SEL sel_registerName(const char *name);
EXPORTED void *objc_autoreleasePoolPush(void);
EXPORTED void objc_autoreleasePoolPop(void *token);
EXPORTED id MTLCopyAllDevices(void);
EXPORTED id MTLCreateSystemDefaultDevice(void);
EXPORTED id IOServiceMatching(const char *class_name);
EXPORTED unsigned IOServiceGetMatchingService(unsigned port, id description);
EXPORTED id IORegistryEntryCreateCFProperty(unsigned service, id key, id allocator,
                                            unsigned options);
EXPORTED int IOObjectRelease(unsigned service);

/* ---- The runtime ---- */

/* `types` has a letter for the result and then one for each argument: v void, @ an object, : a
 * selector, B bool, q and Q 64-bit integers with and without a sign, d double, * a C string, ^ a
 * pointer to bytes, E a place for an NSError, S an MTLSize. */
struct method {
    const char *selector, *types;
    void (*function)(void);
    int since; /* the first version of macOS to have it */
};
#define METHOD_SINCE(version, selector, types, function)                                           \
    { selector, types, (void (*)(void))(function), version }
#define METHOD(selector, types, function) METHOD_SINCE(0, selector, types, function)

struct class {
    const char *name;
    const struct method *methods; /* up to one with no selector */
    void (*destroy)(void *self);  /* releases what the object holds; may be NULL */
};

/* Every object begins with one. */
struct objc_object {
    const struct class *class;
    atomic_long references;
};

__attribute__((format(printf, 1, 2))) _Noreturn void refuse(const char *format, ...);

void *create(const struct class *class, size_t bytes); /* zeroed, with one reference */
void *retain(void *object);
void release(void *object);
void *autorelease(void *object);

/* Returns an argument, once it is known to be a live object of the class. */
void *expect(void *object, const struct class *class);

long setting(const char *name, long otherwise);
bool is_set_to(const char *name, const char *value);

/* Whether $TILEC_METAL_FAIL names the selector, or its turn has come. */
bool must_fail(SEL selector);

/* ---- Foundation ---- */

struct string {
    struct objc_object object;
    char text[];
};

extern const struct class string_class, string_metaclass, array_class, error_class;
extern const struct class number_class, process_class, process_metaclass;

/* All with one reference. The array takes over those of its items. */
struct string *new_string(const char *text);
id new_array(const id *items, size_t count);
id new_error(long code, const char *text);

/* ---- Metal ---- */

struct buffer {
    struct objc_object object;
    char *memory;
    size_t bytes;
    void *allocation; /* NULL if the memory is the caller's */
    unsigned long storage;
    bool untracked;
    int gpu;
};

struct pipeline {
    struct objc_object object;
    id library;
    const struct shader_function *function;
    unsigned long max_threads;
};

extern const struct class device_class, buffer_class, options_class, options_metaclass,
    library_class, function_class, pipeline_class, queue_class, commands_class, encoder_class;

/* A device's number, and an autoreleased device with a number. */
int gpu_of(id device);
id device_with(int gpu);

/* Methods of the device. */
id new_library(id device, SEL selector, id source, id options, id *error);
id new_pipeline(id device, SEL selector, id function, id *error);
id new_queue(id device, SEL selector);
