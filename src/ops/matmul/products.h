/* What the operations on quantised weights share. */
#pragma once

#include "ops/core/route.h"
#include "ops/quants/formats.h"

tilec_status matmul_quant_prepare(struct invocation *in);
tilec_status matmul_quant_route(struct route *route);
