/* Objects, selectors, messages and autorelease pools. */
#include "standin.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SELECTORS = 256, ZOMBIES = 4096, MAX_POOLED = 256 };

void refuse(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("The Metal stand-in refuses: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

bool is_set_to(const char *name, const char *value) {
    const char *text = getenv(name);
    return text && strcmp(text, value) == 0;
}

/* ---- Objects ---- */

static atomic_long live_objects;

/* The latest dead objects keep their memory, so that a use of one is seen. */
static _Atomic(void *) zombies[ZOMBIES];
static atomic_ulong deaths;

long standin_live_objects(void) { return live_objects; }

void *create(const struct class *class, size_t bytes) {
    id object = calloc(1, bytes);
    if (!object) refuse("it has no memory for an %s", class->name);
    object->class = class;
    object->references = 1;
    live_objects++;
    return object;
}

static id alive(id object) {
    if (object->references <= 0) refuse("an %s is used after its release", object->class->name);
    return object;
}

void *expect(void *object, const struct class *class) {
    if (!object || alive(object)->class != class)
        refuse("an %s is needed, not %s", class->name, object ? ((id)object)->class->name : "nil");
    return object;
}

void *retain(void *object) {
    if (object) alive(object)->references++;
    return object;
}

void release(void *object) {
    if (!object || --alive(object)->references) return;
    if (((id)object)->class->destroy) ((id)object)->class->destroy(object);
    live_objects--;
    free(atomic_exchange(&zombies[deaths++ % ZOMBIES], object));
}

/* ---- Pools: a stack of objects, in which each pool begins with a NULL ---- */

static _Thread_local id pooled[MAX_POOLED];
static _Thread_local int pooled_count;

static void *push(id object) {
    if (pooled_count == MAX_POOLED) refuse("autorelease pools have grown, and are never closed");
    pooled[pooled_count] = object;
    return &pooled[pooled_count++];
}

void *objc_autoreleasePoolPush(void) { return push(NULL); }

void objc_autoreleasePoolPop(void *token) {
    int start = pooled_count - 1;
    while (start >= 0 && pooled[start]) start--;
    if (start < 0 || token != &pooled[start])
        refuse("a pool is closed that is not this thread's innermost");
    while (pooled_count > start) release(pooled[--pooled_count]);
}

void *autorelease(void *object) {
    if (!pooled_count) refuse("an %s is autoreleased with no pool", ((id)object)->class->name);
    push(object);
    return object;
}

/* ---- Selectors ---- */

struct objc_selector {
    char name[96];
    atomic_long sent;
    atomic_ulong last_argument;
};

SEL sel_registerName(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct objc_selector selectors[MAX_SELECTORS];
    pthread_mutex_lock(&lock);
    SEL found = selectors;
    while (*found->name && strcmp(found->name, name) != 0) found++;
    if (found == &selectors[MAX_SELECTORS - 1] || strlen(name) >= sizeof found->name)
        refuse("it has no room for the selector %s", name);
    if (!*found->name) memcpy(found->name, name, strlen(name));
    pthread_mutex_unlock(&lock);
    return found;
}

long standin_sent(const char *selector) { return sel_registerName(selector)->sent; }

unsigned long standin_last_argument(const char *selector) {
    return sel_registerName(selector)->last_argument;
}

atomic_int standin_fail_after = -1;

bool must_fail(SEL selector) {
    if (standin_fail_after >= 0 && standin_fail_after-- == 0) return true;
    return is_set_to("TILEC_METAL_FAIL", selector->name);
}

/* ---- Classes ---- */

static const struct method *find_method(id object, SEL selector);

static id object_retain(id self, SEL selector) { return (void)selector, retain(self); }
static void object_release(id self, SEL selector) { (void)selector, release(self); }

static bool object_responds(id self, SEL selector, SEL wanted) {
    return (void)selector, find_method(self, wanted) != NULL;
}

static const struct class root_class = {
    "NSObject",
    .methods = (const struct method[]){METHOD("retain", "@", object_retain),
                                       METHOD("release", "v", object_release),
                                       METHOD("respondsToSelector:", "B:", object_responds),
                                       {0}},
};

static const struct method *find_in(const struct class *class, const char *selector) {
    for (const struct method *method = class->methods; method->selector; method++)
        if (strcmp(method->selector, selector) == 0) return method;
    return NULL;
}

static const struct method *find_method(id object, SEL selector) {
    const struct method *method = find_in(alive(object)->class, selector->name);
    if (!method) return find_in(&root_class, selector->name);
    return !method->since || method->since <= setting("TILEC_METAL_SYSTEM", 26) ? method : NULL;
}

id objc_getClass(const char *name) {
    static struct objc_object classes[] = {
        {&string_metaclass, 1}, {&options_metaclass, 1}, {&process_metaclass, 1}};
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (strcmp(classes[i].class->name, name) == 0) return &classes[i];
    return NULL;
}

void standin_check_signature(const char *selector, const char *types) {
    static const struct class *const classes[] = {
        &root_class,     &string_class,   &string_metaclass,  &array_class,       &error_class,
        &device_class,   &buffer_class,   &options_class,     &options_metaclass, &library_class,
        &function_class, &pipeline_class, &queue_class,       &commands_class,    &encoder_class,
        &number_class,   &process_class,  &process_metaclass,
    };
    bool known = false;
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++) {
        const struct method *method = find_in(classes[i], selector);
        if (method && strcmp(method->types, types) != 0)
            refuse("-[%s %s] has the types %s, not %s", classes[i]->name, selector, method->types,
                   types);
        known |= method != NULL;
    }
    if (!known) refuse("no class has the selector %s", selector);
}

/* ---- Messages ---- */

typedef void implementation(void);
implementation *standin_look_up(id receiver, SEL selector, unsigned long first_argument);

/* Returns zero in both the integer and the float register. */
implementation standin_zero;

implementation *standin_look_up(id receiver, SEL selector, unsigned long first_argument) {
    if (!receiver) return standin_zero;
    const struct method *method = find_method(receiver, selector);
    if (!method) refuse("-[%s %s]: unrecognized selector", receiver->class->name, selector->name);
    selector->sent++;
    selector->last_argument = first_argument;
    return method->function;
}

/* objc_msgSend finds the method and jumps to it, with the arguments where the caller put them. No
 * method takes a float. */
/* clang-format off */
__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl objc_msgSend\n"
        ".type objc_msgSend, %function\n"
        ".hidden standin_zero\n"
        ".globl standin_zero\n"
        "objc_msgSend:\n"
        "    push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
        "    call standin_look_up\n"
        "    pop %r11; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n"
        "    jmp *%rax\n"
        "standin_zero:\n"
        "    xor %eax, %eax; xorps %xmm0, %xmm0; ret\n"
        ".popsection\n");
/* clang-format on */
