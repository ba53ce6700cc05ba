#include "profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "claims.h"
#include "files.h"
#include "report.h"

void profile_claim(const struct request *request) {
    if (request->trace) claim_output(request->trace, "the trace");
}

void profile_start(const struct request *request, tilec_device *device) {
    if (request->profile || request->trace) must(tilec_profile_start(device));
}

void profile_finish(const struct request *request, tilec_device *device) {
    if (!request->profile && !request->trace) return;
    tilec_profile *profile;
    char *text;
    must(tilec_profile_stop(device, &profile));
    if (request->profile) {
        tilec_statistics statistics = {.size = sizeof statistics};
        must(tilec_device_statistics(device, &statistics));
        must(tilec_profile_text(profile, TILEC_PROFILE_TABLE, &text));
        fflush(stdout);
        fprintf(stderr, "%svariants: %" PRIu64 " compiled, %" PRIu64 " loaded ready\n", text,
                statistics.compilations, statistics.loads);
        tilec_free(text);
    }
    if (request->trace) {
        must(tilec_profile_text(profile, TILEC_PROFILE_TRACE, &text));
        draft_file(request->trace, NULL, 0, text, strlen(text));
        publish_drafts();
        tilec_free(text);
    }
    tilec_profile_release(profile);
}
