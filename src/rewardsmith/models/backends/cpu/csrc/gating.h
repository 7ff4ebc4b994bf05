/* The gradient through an MLP's gating, in one pass over memory. */

#include "common.h"

/* Of gated = silu(gate) * up, whose inputs lie at `slots` of tables with rows `stride` apart, or
   for a negative slot in row ~slot of `computed_gate` and `computed_up`.
   `inout` comes with the gradient w.r.t. `gated`, and leaves with `gated` itself. */
typedef struct {
    const char *gate, *up, *computed_gate, *computed_up;
    const long *slots;
    char *inout, *grad_gate, *grad_up;
    long stride, rows, size, half;
} Gating;

INLINE void gating_gradient_row(const Gating *g, long row, int half) {
    long slot = g->slots[row], size = g->size, to = row * size;
    long from = slot < 0 ? ~slot * size : slot * g->stride;
    const char *gates = slot < 0 ? g->computed_gate : g->gate;
    const char *ups = slot < 0 ? g->computed_up : g->up;
    char *inout = g->inout, *grad_gate = g->grad_gate, *grad_up = g->grad_up;
#pragma omp simd
    for (long i = 0; i < size; i++) {
        float gate = get(gates, from + i, half), up = get(ups, from + i, half);
        float grad = get(inout, to + i, half), open = 1 / (1 + expf(-gate));
        put(inout, to + i, gate * open * up, half);
        put(grad_up, to + i, grad * gate * open, half);
        put(grad_gate, to + i, grad * up * open * (1 + gate * (1 - open)), half);
    }
}

static void gating_gradient_rows(const Gating *g) {
#pragma omp for
    for (long row = 0; row < g->rows; row++)
        g->half ? gating_gradient_row(g, row, 1) : gating_gradient_row(g, row, 0);
}
