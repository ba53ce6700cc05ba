/* tilec run: launches a kernel once, then saves or prints what it wrote. */
#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "claims.h"
#include "files.h"
#include "npy.h"
#include "profile.h"
#include "report.h"

static void print_line(void *user, const char *line) {
    (void)user;
    puts(line);
}

static char *result_path(const char *folder, const struct operand *operand) {
    return allocate_text("%s/%s.npy", folder, operand->name);
}

/* Comes before the launch, so that a long run is not lost to a folder that cannot be used. */
static void prepare_folder(const struct call *call, const char *folder) {
    make_folder(folder);
    for (size_t i = 0; i < call->operand_count; i++) {
        if (call->operands[i].kind == TILEC_PARAM_IN) continue;
        char *path = result_path(folder, &call->operands[i]);
        char *role = allocate_text("the result '%s'", call->operands[i].name);
        claim_output(path, role);
        free(role);
        free(path);
    }
}

static void deliver(const struct call *call, struct operand *operand, const char *folder) {
    struct array *array = &operand->array;
    array_fill_zeros(array);
    must(tilec_buffer_read(call->stream, array->view.buffer, 0, array->data, array_bytes(array)));
    if (!folder) {
        array_print(array, operand->name);
        return;
    }
    char *path = result_path(folder, operand);
    npy_write(path, array);
    free(path);
}

int command_run(const struct request *request) {
    struct call call;
    call_open(&call, request);
    call_read_arguments(&call, request, true);
    call_add_outputs(&call, true);
    tilec_stream_options options = {.size = sizeof options, .print = print_line};
    call_move_to_device(&call, request->device, &options);
    if (request->out_folder) prepare_folder(&call, request->out_folder);
    profile_claim(request);

    profile_start(request, call.device);
    call_launch(&call, request);
    must(tilec_stream_wait(call.stream));
    for (size_t i = 0; i < call.operand_count; i++)
        if (call.operands[i].kind != TILEC_PARAM_IN)
            deliver(&call, &call.operands[i], request->out_folder);
    publish_drafts();
    profile_finish(request, call.device);
    call_close(&call);
    return EXIT_SUCCESS;
}
