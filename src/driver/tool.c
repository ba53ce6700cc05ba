#include "driver/tool.h"

#include "base/file.h"
#include "driver/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <crt_externs.h>
#define environ (*_NSGetEnviron()) /* which a shared library cannot name there */
#endif

enum { MAX_LOG_BYTES = 16 << 20, MAX_OUTPUT_BYTES = 1 << 30 };

/* ---- Finding ---- */

static bool try_path(struct tool *tool, const char *folder, int length, const char *name) {
    struct stat file;
    int needed = snprintf(tool->path, sizeof tool->path, "%.*s%s%s", length, folder,
                          length ? "/" : "", name);
    if (needed >= PATH_MAX || stat(tool->path, &file) != 0 || !S_ISREG(file.st_mode) ||
        access(tool->path, X_OK) != 0)
        return false;
    tool->program_bytes = file.st_size;
    tool->installed = file_modified(&file);
    return true;
}

/* An empty entry in PATH does not stand for the working folder here. */
static bool search(struct tool *tool, const char *name) {
    if (strchr(name, '/')) return try_path(tool, "", 0, name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/usr/bin:/bin"; *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");
        if (length && try_path(tool, at, length, name)) return true;
        at += length;
    }
    return false;
}

bool tool_is_declined(const char *variable) {
    const char *name = getenv(variable);
    return name && strcmp(name, "none") == 0;
}

tilec_status tool_find(struct tool *tool, const char *variable, const char *usual) {
    const char *name = getenv(variable);
    tool->named = name && *name;
    if (!tool->named) {
        if (search(tool, usual)) return TILEC_OK;
        return error_set(
            TILEC_UNSUPPORTED,
            "this kernel needs %s, and there is no '%s' on PATH; install it, or set %s", tool->role,
            usual, variable);
    }
    if (tool_is_declined(variable))
        return error_set(TILEC_UNSUPPORTED, "this kernel needs %s, and %s is 'none'", tool->role,
                         variable);
    if (search(tool, name)) return TILEC_OK;
    return error_set(TILEC_DEVICE_ERROR, "%s is '%s', but there is no such program", variable,
                     name);
}

tilec_status find_ptx_assembler(const char *card, struct tool *tool) {
    *tool = (struct tool){"the PTX assembler", "kernel.ptx", .suffix = ".cubin"};
    snprintf(tool->flags, sizeof tool->flags, "-arch=%s", card);
    return tool_find(tool, "TILEC_PTXAS", "ptxas");
}

/* ---- Running ---- */

struct workshop {
    const struct tool *tool;
    const char *code;
    size_t code_bytes;
    struct machine_code *made;
    char input[PATH_MAX], output[PATH_MAX], log[PATH_MAX];
};

/* The host's variables with this NAME=VALUE in the place of its own. The caller frees the list. */
static char **environment_with(char *setting) {
    size_t count = 0, name = strcspn(setting, "=") + 1;
    while (environ && environ[count]) count++;
    char **list = calloc(count + 2, sizeof *list), **end = list;
    if (!list) return NULL;
    *end++ = setting;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], setting, name) != 0) *end++ = environ[i];
    return list;
}

/* Returns an errno. The child gets none of the host's standard streams or blocked signals. */
static int spawn(const char **words, char **variables, const char *log, pid_t *child) {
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
            error = posix_spawn(child, words[0], &actions, &attributes, (char **)words, variables);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static tilec_status report_failure(const struct tool *tool, int outcome, const char *log) {
    char *said = NULL;
    size_t length = 0;
    if (file_read(log, MAX_LOG_BYTES, &said, &length) != TILEC_OK) said = NULL, length = 0;
    while (length && said[length - 1] == '\n') said[--length] = '\0';

    char how[64] = "made nothing whole";
    if (WIFSIGNALED(outcome))
        snprintf(how, sizeof how, "was ended by signal %d", WTERMSIG(outcome));
    else if (WEXITSTATUS(outcome))
        snprintf(how, sizeof how, "failed with status %d", WEXITSTATUS(outcome));
    error_set(TILEC_DEVICE_ERROR, "%s '%s' %s%s%.2000s", tool->role, tool->path, how,
              length ? ":\n" : "", length ? said : "");
    free(said);
    return WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGINT ? TILEC_CANCELLED
                                                               : TILEC_DEVICE_ERROR;
}

/* A host that ignores SIGCHLD loses the outcome. A linker that was killed leaves part of its
 * output, and then only the compiler's words tell. */
static bool tells_of_an_error(const char *log) {
    char *said;
    size_t length;
    bool told = file_read(log, MAX_LOG_BYTES, &said, &length) != TILEC_OK || strstr(said, "error");
    free(said);
    return told;
}

/* The tool keeps its own temporary files in the folder too. */
static tilec_status run(const struct workshop *shop, const char *folder) {
    const struct tool *tool = shop->tool;
    char flags[sizeof tool->flags], *rest;
    const char *words[sizeof flags / 2 + 5] = {tool->path, shop->input, "-o", shop->output};
    memcpy(flags, tool->flags, sizeof flags);
    for (int i = 4; (words[i] = strtok_r(i == 4 ? flags : NULL, " ", &rest)); i++) continue;

    char setting[sizeof "TMPDIR=" + PATH_MAX];
    snprintf(setting, sizeof setting, "TMPDIR=%s", folder);
    char **variables = environment_with(setting);
    if (!variables) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    pid_t child;
    int error = spawn(words, variables, shop->log, &child);
    free((void *)variables);
    if (error)
        return error_set(TILEC_DEVICE_ERROR, "cannot run %s '%s': %s", tool->role, tool->path,
                         strerror(error));

    int outcome = 0;
    pid_t ended;
    while ((ended = waitpid(child, &outcome, 0)) < 0 && errno == EINTR) continue;
    bool failed = ended < 0 ? tells_of_an_error(shop->log) : outcome != 0;
    if (!failed && access(shop->output, F_OK) == 0) return TILEC_OK;
    return report_failure(tool, outcome, shop->log);
}

static tilec_status make_in(const char *folder, void *data) {
    struct workshop *shop = data;
    if (!path_join(shop->input, folder, shop->tool->input) ||
        !path_join(shop->output, folder, "kernel.out") || !path_join(shop->log, folder, "log"))
        return cannot_write_in(folder);
    tilec_status status = file_append(shop->input, shop->code, shop->code_bytes)
                              ? run(shop, folder)
                              : cannot_write_in(folder);
    if (status == TILEC_OK)
        status = file_read(shop->output, MAX_OUTPUT_BYTES, &shop->made->bytes, &shop->made->size);
    unlink(shop->input);
    unlink(shop->output);
    unlink(shop->log);
    return status;
}

tilec_status tool_run(const struct tool *tool, const char *code, size_t bytes,
                      struct machine_code *made) {
    return in_temporary_folder(make_in, &(struct workshop){tool, code, bytes, .made = made});
}

tilec_status tool_make(const struct tool *tool, const struct program *program,
                       struct machine_code *made) {
    struct sha256 key = sha256_begin();
    sha256_add(&key, (int64_t[]){tool->program_bytes, tool->installed}, 2 * sizeof(int64_t));
    sha256_add(&key, tool->path, strlen(tool->path) + 1);
    sha256_add(&key, tool->flags, strlen(tool->flags) + 1);
    sha256_add(&key, program->code, program->code_bytes);
    cache_locate(&made->entry, &key, tool->suffix);

    made->bytes = cache_read(&made->entry, &made->size);
    made->reused = made->cached = made->bytes;
    if (made->reused) return TILEC_OK;
    TRY(tool_run(tool, program->code, program->code_bytes, made));
    made->cached = cache_write(&made->entry, made->bytes, made->size);
    return TILEC_OK;
}
