/* The tilec command: parses the command line and hands it to a sub-command. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "claims.h"
#include "commands.h"
#include "report.h"
#include "values.h"

static const char help[] =
    "tilec compiles and runs compute kernels on GPUs and CPUs.\n"
    "\n"
    "Usage:\n"
    "  tilec devices [--json]\n"
    "  tilec run   WHAT [--device D] [--out DIR] NAME=VALUE...\n"
    "  tilec emit  WHAT --target ARCH [-o FILE] [--ir PASS] NAME=VALUE...\n"
    "  tilec explain WHAT --target ARCH [--tuning FILE] NAME=VALUE...\n"
    "  tilec bench WHAT [--device D] [--json] NAME=VALUE...\n"
    "  tilec tune  WHAT [--device D] [--tuning FILE] [--seconds S] NAME=VALUE...\n"
    "  tilec build WHAT... --target ARCH[,ARCH...] -o BUNDLE [--embed] NAME=VALUE[,VALUE...]...\n"
    "  tilec search BASE QUERIES [-k 10] [--metric l2] [--type T] [--device D] [--out DIR]\n"
    "               [--lists N [--probes 16] [--codes [--candidates N]]] [--truth FILE]\n"
    "  tilec check [FILE...] [--target ARCH] NAME=VALUE...\n"
    "  tilec selftest [OPERATION... | speed] [--device D]\n"
    "  tilec --help | --version\n"
    "\n"
    "Commands:\n"
    "  devices   list this machine's devices, best first\n"
    "  run       launch a kernel, and print or save its results\n"
    "  emit      write the code for an architecture\n"
    "  explain   say which tiles, units and copies the compiler chose, and why\n"
    "  bench     time a kernel: the median of warm launches\n"
    "  tune      search for the fastest choices, and save them in a tuning file\n"
    "  build     make a bundle of kernels and their machine code, and a C header for it\n"
    "  search    find each query's nearest vectors, in .npy, .fvecs, .fbin or .safetensors files\n"
    "  check     compile every kernel in the files, or in the library, without running\n"
    "  selftest  check the library on a device against the reference, and write a report\n"
    "\n"
    "WHAT is FILE.tile, FILE.tile:KERNEL, the same with a bundle, or a library operation.\n"
    "NAME=VALUE gives a tensor, a scalar, a const, a type or an extent. A tensor is FILE.npy or\n"
    "random:64x128, with an optional :TYPE to convert to. emit, explain, build and check need no\n"
    "tensors: give types and extents (T=f16 N=4096).\n"
    "\n"
    "Options:\n"
    "  --device D     auto, cpu, cuda[:N], metal[:N], vulkan[:N], ref or sim:ARCH; the default\n"
    "                 is $TILEC_DEVICE or auto\n"
    "  --out DIR      save each result as DIR/NAME.npy\n"
    "  -k N           how many neighbours to find for each query\n"
    "  --metric M     l2, sql2, cosine, dot, cosine_similarity or hamming\n"
    "  --type T       convert the vectors to f32, f16, bf16, i8 or u8\n"
    "  --lists N      search by an inverted file with so many lists\n"
    "  --probes N     how many of those lists each query scans\n"
    "  --codes        keep short codes in the lists, in place of the vectors\n"
    "  --candidates N how many of the best by their codes are scored exactly\n"
    "  --truth FILE   report the recall of these true neighbours\n"
    "  --target ARCH  sm_75, sm_80, sm_89, sm_90a, x86-64, x86-64-v3, x86-64-v4, aarch64,\n"
    "                 apple7 to apple10, or vulkan1.1 to vulkan1.4 with +FEATURE suffixes\n"
    "  -o FILE        write to FILE in place of standard output\n"
    "  --embed        also write the bundle as a C file, to link in\n"
    "  --ir PASS      write the IR after that pass in place of the code\n"
    "  --json         write JSON\n"
    "  --threads N    GPU threads that share a program's tiles\n"
    "  --stages N     iterations whose operands a GPU loop holds in shared memory\n"
    "  --tuning FILE  take tuned choices from FILE; tune adds to it, or else to tuning.txt\n"
    "  --seconds S    how long tune may search; the default is 30\n"
    "  --tolerance X  how far tune lets a result differ, as a share of the largest around it\n"
    "  --debug        put names and source lines in the code, for a GPU's own tools\n"
    "  --fast-math    let arithmetic be reordered or coarser, and taken to be finite\n"
    "  --tf32         let a dot of f32 keep only 11 bits of each operand, for tensor cores\n"
    "  --dropped      run reports the stores that fall outside their tensor\n"
    "  --profile      run, bench and search show the device's time in each kernel\n"
    "  --trace FILE   they save each launch's times, as JSON that Perfetto opens\n"
    "\n"
    "Example:\n"
    "  tilec run matmul a=random:2x64 b=random:64x3\n"
    "\n"
    "The exit status is 0 for success, 1 for a failure and 2 for wrong usage.\n";

enum option {
    DEVICE,
    OUT_FOLDER,
    NEIGHBOURS,
    METRIC,
    TYPE,
    LISTS,
    PROBES,
    CODES,
    CANDIDATES,
    TRUTH,
    TARGET,
    OUT_FILE,
    EMBED,
    IR,
    JSON,
    THREADS,
    STAGES,
    DEBUG,
    FAST_MATH,
    TF32,
    TUNING,
    SECONDS,
    TOLERANCE,
    DROPPED,
    PROFILE,
    TRACE,
    OPTION_COUNT
};

static const char *const option_names[OPTION_COUNT] = {
    [DROPPED] = "--dropped",
    [PROFILE] = "--profile",
    [TRACE] = "--trace",
    [DEVICE] = "--device",
    [OUT_FOLDER] = "--out",
    [TARGET] = "--target",
    [OUT_FILE] = "-o",
    [IR] = "--ir",
    [JSON] = "--json",
    [THREADS] = "--threads",
    [STAGES] = "--stages",
    [DEBUG] = "--debug",
    [TUNING] = "--tuning",
    [SECONDS] = "--seconds",
    [TOLERANCE] = "--tolerance",
    [NEIGHBOURS] = "-k",
    [METRIC] = "--metric",
    [TYPE] = "--type",
    [EMBED] = "--embed",
    [FAST_MATH] = "--fast-math",
    [TF32] = "--tf32",
    [LISTS] = "--lists",
    [PROBES] = "--probes",
    [CODES] = "--codes",
    [CANDIDATES] = "--candidates",
    [TRUTH] = "--truth",
};

enum { COMPILE_SWITCHES = 1 << DEBUG | 1 << FAST_MATH | 1 << TF32 };
enum {
    SWITCHES = COMPILE_SWITCHES | 1 << JSON | 1 << EMBED | 1 << DROPPED | 1 << PROFILE | 1 << CODES
};
enum { COMPILE_OPTIONS = COMPILE_SWITCHES | 1 << THREADS | 1 << STAGES };
enum { INDEX_OPTIONS = 1 << LISTS | 1 << PROBES | 1 << CODES | 1 << CANDIDATES };
enum { PROFILE_OPTIONS = 1 << PROFILE | 1 << TRACE };

static const struct command {
    const char *name;
    int (*run)(const struct request *);
    enum { NO_SUBJECT, ONE_SUBJECT, TWO_FILES, ANY_SUBJECTS } subjects;
    unsigned options;
} commands[] = {
    {"devices", command_devices, NO_SUBJECT, 1 << JSON},
    {"run", command_run, ONE_SUBJECT,
     1 << DEVICE | 1 << OUT_FOLDER | 1 << TUNING | 1 << DROPPED | COMPILE_OPTIONS |
         PROFILE_OPTIONS},
    {"emit", command_emit, ONE_SUBJECT,
     1 << TARGET | 1 << OUT_FILE | 1 << IR | 1 << TUNING | COMPILE_OPTIONS},
    {"explain", command_explain, ONE_SUBJECT, 1 << TARGET | 1 << TUNING | COMPILE_OPTIONS},
    {"bench", command_bench, ONE_SUBJECT,
     1 << DEVICE | 1 << JSON | 1 << TUNING | COMPILE_OPTIONS | PROFILE_OPTIONS},
    {"tune", command_tune, ONE_SUBJECT,
     1 << DEVICE | 1 << TUNING | 1 << SECONDS | 1 << TOLERANCE | COMPILE_OPTIONS},
    {"build", command_build, ANY_SUBJECTS,
     1 << TARGET | 1 << OUT_FILE | 1 << EMBED | 1 << TUNING | COMPILE_OPTIONS},
    {"search", command_search, TWO_FILES,
     1 << DEVICE | 1 << OUT_FOLDER | 1 << NEIGHBOURS | 1 << METRIC | 1 << TYPE | INDEX_OPTIONS |
         1 << TRUTH | PROFILE_OPTIONS | 1 << TUNING},
    {"check", command_check, ANY_SUBJECTS, 1 << TARGET | COMPILE_OPTIONS},
    {"selftest", command_selftest, ANY_SUBJECTS, 1 << DEVICE},
};

static const struct command *find_command(const char *name) {
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(name, commands[i].name) == 0) return &commands[i];
    fail_usage("there is no command '%s'", name);
}

static int32_t parse_count(const char *option, const char *text) {
    tilec_arg arg;
    if (!parse_scalar(option, text, TILEC_I32, &arg) || arg.kind != TILEC_ARG_INTEGER ||
        arg.value.integer < 1 || arg.value.integer > INT32_MAX)
        fail_usage("%s needs a positive integer, not '%s'", option, text);
    return (int32_t)arg.value.integer;
}

static double parse_amount(const char *option, const char *text) {
    tilec_arg arg;
    if (!parse_scalar(option, text, TILEC_F64, &arg) || arg.kind != TILEC_ARG_REAL ||
        !(arg.value.real > 0))
        fail_usage("%s needs a positive number, not '%s'", option, text);
    return arg.value.real;
}

static void set_option(struct request *request, enum option option, const char *value) {
    switch (option) {
    case DEVICE: request->device = value; break;
    case OUT_FOLDER: request->out_folder = value; break;
    case NEIGHBOURS: request->k = parse_count(option_names[option], value); break;
    case METRIC: request->metric = value; break;
    case TYPE: request->type = value; break;
    case LISTS: request->lists = parse_count(option_names[option], value); break;
    case PROBES: request->probes = parse_count(option_names[option], value); break;
    case CODES: request->codes = true; break;
    case CANDIDATES: request->candidates = parse_count(option_names[option], value); break;
    case TRUTH: request->truth = value; break;
    case TARGET: request->target = value; break;
    case OUT_FILE: request->out_file = value; break;
    case EMBED: request->embed = true; break;
    case IR: request->ir_after = value; break;
    case JSON: request->json = true; break;
    case THREADS: request->compile.threads = parse_count(option_names[option], value); break;
    case STAGES: request->compile.stages = parse_count(option_names[option], value); break;
    case DEBUG: request->compile.flags |= TILEC_DEBUG_INFO; break;
    case FAST_MATH: request->compile.flags |= TILEC_FAST_MATH; break;
    case TF32: request->compile.flags |= TILEC_TF32; break;
    case TUNING: request->tuning = value; break;
    case SECONDS: request->seconds = parse_amount(option_names[option], value); break;
    case TOLERANCE: request->tolerance = parse_amount(option_names[option], value); break;
    case DROPPED: request->compile.flags |= TILEC_REPORT_DROPPED_STORES; break;
    case PROFILE: request->profile = true; break;
    case TRACE: request->trace = value; break;
    case OPTION_COUNT: break;
    }
}

/* Takes "--name value" or "--name=value", and returns the last word that it used. */
static char **parse_option(struct request *request, const struct command *command, char **word) {
    char *name = *word, *value = strchr(name, '=');
    if (value) *value++ = '\0';
    enum option option = 0;
    while (option < OPTION_COUNT && strcmp(name, option_names[option]) != 0) option++;
    if (!(command->options >> option & 1)) fail_usage("%s has no option %s", command->name, name);

    if (SWITCHES >> option & 1) {
        if (value) fail_usage("%s takes no value", name);
    } else {
        if (!value && word[1] && strncmp(word[1], "--", 2) != 0) value = *++word;
        if (!value || !*value) fail_usage("%s needs a value", name);
    }
    set_option(request, option, value);
    return word;
}

static void parse_operand(struct request *request, const struct command *command, char *word) {
    if (command->subjects == NO_SUBJECT) fail_usage("%s does not take '%s'", command->name, word);
    if (!*word) fail_usage("an argument is empty");
    size_t length = name_length(word);
    if (command->subjects == TWO_FILES || length == 0 || word[length] != '=') {
        if (command->subjects == ONE_SUBJECT && request->subject_count == 1)
            fail_usage("expected NAME=VALUE, not '%s'", word);
        request->subjects[request->subject_count++] = word;
        return;
    }
    word[length] = '\0';
    for (size_t i = 0; i < request->setting_count; i++)
        if (strcmp(word, request->settings[i].name) == 0) fail_usage("'%s' is given twice", word);
    request->settings[request->setting_count++] = (struct setting){word, word + length + 1};
}

static int run_command(const struct command *command, char **words, size_t count) {
    struct request request = {
        .subjects = allocate(count, sizeof *request.subjects),
        .settings = allocate(count, sizeof *request.settings),
        .compile = {sizeof request.compile, .warn = report_warning},
    };
    bool options_ended = false;
    for (char **word = words; *word; word++) {
        if (options_ended || **word != '-')
            parse_operand(&request, command, *word);
        else if (strcmp(*word, "--") == 0)
            options_ended = true;
        else
            word = parse_option(&request, command, word);
    }
    if (command->subjects == ONE_SUBJECT && request.subject_count == 0)
        fail_usage("%s needs FILE.tile, FILE.tile:KERNEL or a library operation", command->name);
    if (command->subjects == TWO_FILES && request.subject_count != 2)
        fail_usage("%s needs two files, BASE and QUERIES", command->name);

    if (request.tuning && command->run != command_tune)
        claim_input(request.tuning, "the tuning file");
    if (request.out_file) claim_output(request.out_file, "the output");

    int status = command->run(&request);
    free(request.subjects);
    free(request.settings);
    return status;
}

static bool asks_for_help(char **words) {
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) return true;
    return false;
}

int main(int argc, char **argv) {
    /* A closed pipe or a limit on file size then fails the write, which is reported. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    if (argc < 2) {
        fputs(help, stderr);
        return EXIT_USAGE;
    }
    int status = EXIT_SUCCESS;
    if (asks_for_help(argv + 1))
        fputs(help, stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("tilec %s\n", tilec_version());
    else
        status = run_command(find_command(argv[1]), argv + 2, (size_t)argc - 2);

    /* An earlier write may have failed too, but its errno is gone by now. */
    if (fflush(stdout) != 0) fail("cannot write to standard output: %s", strerror(errno));
    if (ferror(stdout)) fail("cannot write to standard output");
    return status;
}
