/* RMS norms and their gradient, each in one pass over memory. */

#pragma once

#include <omp.h>

#include "common.h"

INLINE float inverse_root_mean_square(const float *x, float epsilon, long size) {
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (long i = 0; i < size; i++) squares += x[i] * x[i];
    return 1 / sqrtf(squares / size + epsilon);
}

static void normalize(const float *x, const float *gain, float epsilon, long size, float *out) {
    float scale = inverse_root_mean_square(x, epsilon, size);
    for (long i = 0; i < size; i++) out[i] = gain[i] * (x[i] * scale);
}

static void normalize_rows(const float *x, const float *gain, float epsilon, long rows, long size,
                           float *out) {
#pragma omp for
    for (long r = 0; r < rows; r++) normalize(x + r * size, gain, epsilon, size, out + r * size);
}

/* `grad_gain` has a row of zeros for each thread. */
static void norm_gradient_rows(const float *x, const float *gain, float epsilon,
                               const float *grad_out, long rows, long size, float *restrict grad_x,
                               float *restrict grad_gain) {
    grad_gain += omp_get_thread_num() * size;
#pragma omp for
    for (long start = 0; start < rows * size; start += size) {
        float scale = inverse_root_mean_square(x + start, epsilon, size), along = 0;
#pragma omp simd reduction(+ : along)
        for (long i = 0; i < size; i++) along += grad_out[start + i] * gain[i] * x[start + i];
        along *= scale * scale / size;
        for (long i = 0; i < size; i++) {
            grad_x[start + i] = scale * (grad_out[start + i] * gain[i] - x[start + i] * along);
            grad_gain[i] += grad_out[start + i] * x[start + i] * scale;
        }
    }
}
