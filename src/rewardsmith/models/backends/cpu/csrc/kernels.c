/* The entry points. Each starts one team of threads. */

#include "block.h"
#include "experts.h"
#include "gating.h"
#include "tree.h"
#include "recurrent.h"

void linear(const Linear *layer, const float *x, float *y, float *panels, long rows, long threads) {
#pragma omp parallel num_threads(threads)
    {
        fill_panels(x, rows, layer->width, panels);
        multiply(layer, panels, rows, y, layer->outputs);
    }
}

void pack_halves(const char *weight, long half, long outputs, long width, uint32_t *packed,
                 long threads) {
#pragma omp parallel num_threads(threads)
    pack_columns(weight, half, outputs, width, packed);
}

void half_linear(const Linear *layer, const char *x, char *y, long rows, long threads) {
#pragma omp parallel num_threads(threads)
    for (long row = 0, width = 2 * layer->width, outputs = layer->outputs; row < rows; row += 256)
        multiply_halves(layer, x + row * width, MIN(256, rows - row), y + 2 * row * outputs,
                        outputs);
}

void attend(const Pass *pass, const Attention *attention, const char *queries, char *out) {
#pragma omp parallel num_threads(pass->threads)
    attend_tokens(pass, attention, 0, pass->tokens, queries, out);
}

void block(const Block *block, const Pass *pass, const Attention *attention, const Work *work) {
#pragma omp parallel num_threads(pass->threads)
    if (!pass->half) compute_block(block, pass, attention, work, 0, 0);
    else if (block->is_narrow) compute_block(block, pass, attention, work, 1, 1);
    else compute_block(block, pass, attention, work, 1, 0);
}

void norm(const float *x, const float *gain, float *out, float epsilon, long rows, long size,
          long threads) {
#pragma omp parallel num_threads(threads)
    normalize_rows(x, gain, epsilon, rows, size, out);
}

void norm_gradient(const float *x, const float *gain, const float *grad_out, float *grad_x,
                   float *grad_gain, float epsilon, long rows, long size, long threads) {
#pragma omp parallel num_threads(threads)
    norm_gradient_rows(x, gain, epsilon, grad_out, rows, size, grad_x, grad_gain);
}

void gating_gradient(const Gating *gating, long threads) {
#pragma omp parallel num_threads(threads)
    gating_gradient_rows(gating);
}
