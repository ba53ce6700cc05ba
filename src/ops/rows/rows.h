/* What the table needs for the operations on elements and on rows. */
#pragma once

#include "ops/core/route.h"

tilec_status elementwise_route(struct route *route);
tilec_status softmax_route(struct route *route);
tilec_status log_softmax_route(struct route *route);
tilec_status sum_route(struct route *route);
tilec_status argmin_route(struct route *route);
tilec_status argmax_route(struct route *route);

tilec_status topk_prepare(struct invocation *in);
tilec_status topk_route(struct route *route);

tilec_status gather_rows_prepare(struct invocation *in);

tilec_status rope_prepare(struct invocation *in);
tilec_status rope_route(struct route *route);
