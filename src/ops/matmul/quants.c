/* The host's side of matmul_quant. */
#include "ops/matmul/products.h"

enum { FEW_ROWS = 3 }; /* up to here, decoding once for each row costs less than making tiles */

tilec_status matmul_quant_prepare(struct invocation *in) {
    TRY(quants_assume(in, "w", TILEC_Q4_K));
    return quants_learn(in, "w", 'K', 'R');
}

tilec_status matmul_quant_route(struct route *route) {
    bool few = route_tensor(route, "c")->extents[1] <= FEW_ROWS;
    return route_launch(route, few ? "matmul_quant_row" : "matmul_quant", NULL, 0);
}
