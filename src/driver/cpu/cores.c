/* How many threads this process can keep busy.
 *
 * A container often sees all of the machine's cores, and has a cgroup quota worth a few. More
 * threads than that use the quota up early in each period, and then all of them are throttled. */
#include "base/file.h"
#include "driver/cpu/cpu.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LIST_BYTES = 16 << 20, MAX_NUMBER_BYTES = 64, UNLIMITED = INT_MAX };

/* ---- One cgroup ---- */

/* The caller frees the text. NULL if it cannot be read. */
static char *read_text(const char *folder, const char *name, size_t limit) {
    char path[PATH_MAX], *text = NULL;
    if (path_join(path, folder, name)) file_read(path, limit, &text, &(size_t){0});
    return text;
}

/* The number in the file's index-th word. It is 0 for "max", and if there is no such file. */
static long long read_number(const char *folder, const char *name, int index) {
    char *text = read_text(folder, name, MAX_NUMBER_BYTES), *at = text;
    long long number = 0;
    for (int i = 0; text && i <= index; i++) number = strtoll(at, &at, 10);
    free(text);
    return number;
}

/* In cores, rounded up. */
static int quota_of(const char *group, bool v2) {
    long long quota = read_number(group, v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0) return UNLIMITED;
    long long period = read_number(group, v2 ? "cpu.max" : "cpu.cfs_period_us", v2);
    return period > 0 && quota / period < UNLIMITED ? (int)((quota - 1) / period) + 1 : UNLIMITED;
}

/* ---- Finding the process's cgroups ---- */

static bool lists_cpu(const char *controllers) {
    for (const char *at = controllers; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (length == strlen("cpu") && strncmp(at, "cpu", length) == 0) return true;
        at += length;
    }
    return false;
}

/* The path within the hierarchy that has the cpu controller, from lines of ID:CONTROLLERS:PATH. The
 * line of cgroup v2 names no controllers, and has those that v1 does not. */
static const char *find_group(char *lines, bool *v2) {
    const char *unified = NULL;
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line) continue;
        *v2 = !lists_cpu(controllers);
        if (!*v2) return line;
        if (!*controllers) unified = line;
    }
    return unified;
}

/* mountinfo writes a blank or a backslash in a path as a backslash and three octal digits. */
static const char *unescape(char *path) {
    char *to = path;
    for (const char *at = path; *at; at++) {
        bool escaped = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        *to++ = (char)(escaped ? strtol((char[]){at[1], at[2], at[3], '\0'}, NULL, 8) : *at);
        if (escaped) at += 3;
    }
    *to = '\0';
    return path;
}

/* The least quota of the group and of its ancestors in this mount, if that shows the group. The
 * line is: ID PARENT DEVICE ROOT MOUNT-POINT ... - TYPE SOURCE OPTIONS */
static int quota_in_mount(char *line, const char *group, bool v2) {
    char *end = strstr(line, v2 ? " - cgroup2 " : " - cgroup ");
    if (!end || !(v2 || lists_cpu(strrchr(end, ' ') + 1))) return UNLIMITED;
    char *fields[5], folder[PATH_MAX];
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (!(fields[i] = strsep(&line, " "))) return UNLIMITED;
    const char *root = unescape(fields[3]), *mount = unescape(fields[4]);

    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/') ||
        !path_join(folder, mount, group + hidden))
        return UNLIMITED;
    int least = quota_of(folder, v2);
    for (char *slash; (slash = strrchr(folder + strlen(mount) + 1, '/'));) {
        *slash = '\0';
        least = min_int(least, quota_of(folder, v2));
    }
    return least;
}

static int cgroup_quota(void) {
    char *groups = read_text("/proc/self", "cgroup", MAX_LIST_BYTES);
    bool v2 = true;
    const char *group = find_group(groups, &v2);
    char *mounts = group ? read_text("/proc/self", "mountinfo", MAX_LIST_BYTES) : NULL;
    int least = UNLIMITED;
    for (char *lines = mounts, *line; (line = strsep(&lines, "\n"));)
        least = min_int(least, quota_in_mount(line, group, v2));
    free(mounts);
    free(groups);
    return least;
}

/* ---- The count ---- */

static int allowed_cores(void) {
#if defined(CPU_COUNT)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return max_int(1, (int)sysconf(_SC_NPROCESSORS_ONLN));
}

int cpu_count_cores(void) { return min_int(allowed_cores(), cgroup_quota()); }

tilec_status cpu_choose_threads(int64_t asked, int *threads) {
    if (asked < 0 || asked > MAX_CPU_THREADS)
        return error_set(TILEC_INVALID_ARGUMENT, "a CPU's threads must be from 1 to %d, not %lld",
                         MAX_CPU_THREADS, (long long)asked);
    const char *text = getenv("TILEC_THREADS");
    if (!asked && text) {
        char *end;
        asked = strtoll(text, &end, 10);
        if (*end || asked < 0 || asked > MAX_CPU_THREADS)
            return error_set(TILEC_INVALID_ARGUMENT,
                             "TILEC_THREADS is '%s', but must be a number from 1 to %d", text,
                             MAX_CPU_THREADS);
    }
    *threads = asked ? (int)asked : cpu_count_cores();
    return TILEC_OK;
}
