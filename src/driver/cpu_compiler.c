/* Finds the system's C compiler, and runs it with no shell. */
#include "base/file.h"
#include "driver/cpu.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <crt_externs.h>
#define environ (*_NSGetEnviron()) /* which a shared library cannot name there */
#define st_mtim st_mtimespec
#endif

enum { MAX_LOG_BYTES = 16 << 20 };

/* The code is vectorised already, and its results must not depend on what the compiler fuses. */
static const char *const common_flags[] = {
    "-std=c11",
    "-O2",
    "-fno-tree-vectorize",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fPIC",
    "-shared",
    "-pipe",
    "-w",
    "-Wno-psabi",
};

static bool try_path(struct compiler *compiler, const char *folder, int length, const char *name) {
    struct stat file;
    int needed = snprintf(compiler->path, sizeof compiler->path, "%.*s%s%s", length, folder,
                          length ? "/" : "", name);
    if (needed >= PATH_MAX || stat(compiler->path, &file) != 0 || !S_ISREG(file.st_mode) ||
        access(compiler->path, X_OK) != 0)
        return false;
    compiler->identity[0] = file.st_size;
    compiler->identity[1] = file.st_mtim.tv_sec;
    compiler->identity[2] = file.st_mtim.tv_nsec;
    return true;
}

/* An empty entry in PATH does not stand for the working folder here. */
static bool search(struct compiler *compiler, const char *name) {
    if (strchr(name, '/')) return try_path(compiler, "", 0, name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/usr/bin:/bin"; *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");
        if (length && try_path(compiler, at, length, name)) return true;
        at += length;
    }
    return false;
}

tilec_status compiler_find(const struct architecture *architecture, struct compiler *compiler) {
    *compiler = (struct compiler){0};
    const char *name = getenv("TILEC_CC");
    if (name && *name) {
        if (!search(compiler, name))
            return error_set(TILEC_DEVICE_ERROR, "TILEC_CC is '%s', but there is no such program",
                             name);
    } else if (!search(compiler, "cc")) {
        return error_set(TILEC_DEVICE_ERROR, "the device 'cpu' needs a C compiler, and there is no "
                                             "'cc' on PATH; install GCC or Clang, or set TILEC_CC");
    }
    int count = 0;
    for (; count < COUNT_OF(common_flags); count++) compiler->flags[count] = common_flags[count];
    for (const char *const *flag = architecture->flags; *flag; flag++)
        compiler->flags[count++] = *flag;
    return TILEC_OK;
}

/* Returns an errno. The child gets none of the host's standard streams or blocked signals. */
static int spawn(const char **words, const char *log, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return error;
    error = posix_spawnattr_init(&attributes);
    if (!error) {
        posix_spawnattr_setsigmask(&attributes, &none);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
        error = posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
        if (!error)
            error = posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT, 0600);
        if (!error) error = posix_spawn_file_actions_adddup2(&actions, 1, 2);
        if (!error)
            error = posix_spawn(child, words[0], &actions, &attributes, (char **)words, environ);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static tilec_status report_failure(const struct compiler *compiler, int outcome, const char *log) {
    char *said = NULL;
    size_t length = 0;
    if (file_read(log, MAX_LOG_BYTES, &said, &length) != TILEC_OK) said = NULL, length = 0;
    while (length && said[length - 1] == '\n') said[--length] = '\0';

    char how[64] = "made nothing";
    if (WIFSIGNALED(outcome))
        snprintf(how, sizeof how, "was ended by signal %d", WTERMSIG(outcome));
    else if (WEXITSTATUS(outcome))
        snprintf(how, sizeof how, "failed with status %d", WEXITSTATUS(outcome));
    error_set(TILEC_DEVICE_ERROR, "the C compiler '%s' %s%s%.2000s", compiler->path, how,
              length ? ":\n" : "", length ? said : "");
    free(said);
    return TILEC_DEVICE_ERROR;
}

tilec_status compiler_run(const struct compiler *compiler, const char *source, const char *object,
                          const char *log) {
    const char *words[COUNT_OF(compiler->flags) + 5] = {compiler->path};
    int count = 1;
    for (const char *const *flag = compiler->flags; *flag; flag++) words[count++] = *flag;
    memcpy(words + count, (const char *[]){source, "-o", object, "-lm"}, 4 * sizeof *words);

    pid_t child;
    int error = spawn(words, log, &child);
    if (error)
        return error_set(TILEC_DEVICE_ERROR, "cannot run the C compiler '%s': %s", compiler->path,
                         strerror(error));

    /* A host that ignores SIGCHLD loses the outcome, and only the object tells. */
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) continue;
    return outcome == 0 && access(object, F_OK) == 0 ? TILEC_OK
                                                     : report_failure(compiler, outcome, log);
}
