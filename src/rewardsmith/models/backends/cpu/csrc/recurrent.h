/* Gated DeltaNet's convolution and scan over a tree of tokens, and their gradients. */

#pragma once

#include <omp.h>

#include "common.h"

/* Token t convolves the rows of `table` that `row` lists, from own[t] - width + 1 to own[t].
   `weight` is [width, channels]. For the gradient, `out` holds the gradient w.r.t. the output,
   and the `grad_` tensors start as zeros. */
typedef struct {
    const float *table, *weight, *bias;
    const long *row, *own;
    float *out, *grad_table, *grad_weight, *grad_bias;
    long tokens, channels, width, silu, threads;
} Convolution;

enum { STRIP = 256 }; /* channels that a thread takes at a time */

INLINE void convolve_strip(const Convolution *c, long t, long from, long size, float *restrict y) {
    memcpy(y, c->bias + from, size * sizeof(float));
    for (long j = 0; j < c->width; j++) {
        const float *x = c->table + c->row[c->own[t] - c->width + 1 + j] * c->channels + from;
        for (long i = 0; i < size; i++) y[i] += c->weight[j * c->channels + from + i] * x[i];
    }
}

void convolve(const Convolution *c) {
    long size = c->channels;
#pragma omp parallel for num_threads(c->threads)
    for (long t = 0; t < c->tokens; t++) {
        float *y = c->out + t * size;
        convolve_strip(c, t, 0, size, y);
        if (!c->silu) continue;
#pragma omp simd
        for (long i = 0; i < size; i++) y[i] /= 1 + expf(-y[i]);
    }
}

void convolve_gradient(const Convolution *c) {
#pragma omp parallel for num_threads(c->threads)
    for (long from = 0; from < c->channels; from += STRIP)
        for (long t = 0, size = MIN(STRIP, c->channels - from); t < c->tokens; t++) {
            float y[STRIP], grad_out[STRIP];
            memcpy(grad_out, c->out + t * c->channels + from, size * sizeof(float));
            if (c->silu) {
                convolve_strip(c, t, from, size, y);
#pragma omp simd
                for (long i = 0; i < size; i++) {
                    float open = 1 / (1 + expf(-y[i]));
                    grad_out[i] *= open * (1 + y[i] * (1 - open));
                }
            }
            for (long i = 0; i < size; i++) c->grad_bias[from + i] += grad_out[i];
            for (long j = 0; j < c->width; j++) {
                long x = c->row[c->own[t] - c->width + 1 + j] * c->channels + from;
                long w = j * c->channels + from;
#pragma omp simd
                for (long i = 0; i < size; i++) {
                    c->grad_table[x + i] += grad_out[i] * c->weight[w + i];
                    c->grad_weight[w + i] += grad_out[i] * c->table[x + i];
                }
            }
        }
}

/* Tokens from `start` to `stop` take the state `source` to the state `target`. */
typedef struct { long start, stop, source, target; } Segment;

/* In each head, with q and k of unit length, and q then divided by sqrt(key_size):

       S <- exp(g) S,    error = v - S'k,    S <- S + beta k error',    out = S'q

   `states` is [states, heads, key_size, value_size]. The rest are [tokens, heads, ...], but for
   `q` and `k`, which have `key_heads`. `value_size` is a multiple of LANES. */
typedef struct {
    const Segment *segments;
    const float *q, *k, *v, *g, *beta;
    float *states, *error, *out;
    long count, heads, key_heads, key_size, value_size, threads;
} DeltaRule;

enum { MARK_EVERY = 16 }; /* tokens, so that rounding in the gradient w.r.t. g does not add up */

/* `q` and `k` are for each of `heads`. `states` starts as zeros. `marks` is room for `mark_at`. */
typedef struct {
    const float *out;
    float *q, *k, *v, *g, *beta, *states, *marks;
} DeltaGradient;

INLINE float inner(const float *x, const float *y, long size) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (long i = 0; i < size; i++) sum += x[i] * y[i];
    return sum;
}

/* Copies a token's query or key at unit length, and returns the factor. */
INLINE float unit(const DeltaRule *d, const float *vectors, long t, long head, float *to) {
    const float *x = vectors + (t * d->key_heads + head * d->key_heads / d->heads) * d->key_size;
    float factor = 1 / sqrtf(inner(x, x, d->key_size) + 1e-6f);
    for (long i = 0; i < d->key_size; i++) to[i] = factor * x[i];
    return factor;
}

/* From the gradient w.r.t. `x`, of unit length, to that w.r.t. the vector that it was made from. */
INLINE void through_unit(const float *x, float factor, long size, float *grad) {
    float along = inner(x, grad, size);
    for (long i = 0; i < size; i++) grad[i] = factor * (grad[i] - along * x[i]);
}

INLINE float *state_at(const DeltaRule *d, float *states, long index, long head) {
    return states + (index * d->heads + head) * d->key_size * d->value_size;
}

static void delta_segment(const DeltaRule *d, Segment segment, long head) {
    long rows = d->key_size, size = d->value_size;
    float *from = state_at(d, d->states, segment.source, head);
    float *state = state_at(d, d->states, segment.target, head), scale = 1 / sqrtf(rows);
    for (long t = segment.start; t < segment.stop; t++, from = state) {
        long at = t * d->heads + head;
        float q[rows], k[rows], read_q[size], read_k[size], u[size], decay = expf(d->g[at]);
        unit(d, d->q, t, head, q), unit(d, d->k, t, head, k);
        for (long j = 0; j < size; j++) read_q[j] = read_k[j] = 0;
        for (long i = 0; i < rows; i++)
#pragma omp simd
            for (long j = 0; j < size; j++) {
                read_q[j] += q[i] * from[i * size + j];
                read_k[j] += k[i] * from[i * size + j];
            }
        float overlap = inner(q, k, rows);
        for (long j = 0; j < size; j++) {
            d->error[at * size + j] = d->v[at * size + j] - decay * read_k[j];
            u[j] = d->beta[at] * d->error[at * size + j];
            d->out[at * size + j] = scale * (decay * read_q[j] + overlap * u[j]);
        }
        for (long i = 0; i < rows; i++)
#pragma omp simd
            for (long j = 0; j < size; j++)
                state[i * size + j] = decay * from[i * size + j] + k[i] * u[j];
    }
}

void delta_rule(const DeltaRule *d) {
#pragma omp parallel for num_threads(d->threads)
    for (long head = 0; head < d->heads; head++)
        for (long s = 0; s < d->count; s++) delta_segment(d, d->segments[s], head);
}

/* Where this thread keeps the gradient w.r.t. the state before token t of segment s, if it does. */
INLINE float *mark_at(const DeltaRule *d, const DeltaGradient *grad, long s, long t) {
    long marks = d->segments[d->count - 1].stop / MARK_EVERY + d->count;
    long index = omp_get_thread_num() * marks + t / MARK_EVERY + s;
    if (t % MARK_EVERY && t != d->segments[s].start) return NULL;
    return grad->marks + index * d->key_size * d->value_size;
}

/* Carries the gradient w.r.t. the state back through a segment, and adds it to its source's. */
static void delta_backward(const DeltaRule *d, const DeltaGradient *grad, long s, long head) {
    Segment segment = d->segments[s];
    long rows = d->key_size, size = d->value_size, n = size / LANES;
    float *grad_state = state_at(d, grad->states, segment.target, head), scale = 1 / sqrtf(rows);
    for (long t = segment.stop - 1; t >= segment.start; t--) {
        long at = t * d->heads + head;
        const floats *grad_out = (floats *)grad->out + at * n, *error = (floats *)d->error + at * n;
        floats grad_u[n], *grad_v = (floats *)grad->v + at * n;
        float q[rows], k[rows], decay = expf(d->g[at]), beta = d->beta[at];
        unit(d, d->q, t, head, q), unit(d, d->k, t, head, k);
        memset(grad_u, 0, sizeof grad_u);
        for (long i = 0; i < rows; i++) {
            floats grad_k = {0}, *row = (floats *)grad_state + i * n;
            float query = scale * q[i], key = k[i];
            for (long j = 0; j < n; j++) {
                floats total = row[j] + query * grad_out[j];
                grad_u[j] += key * total;
                grad_k += total * error[j];
            }
            grad->k[at * rows + i] = beta * sum_of(grad_k);
        }
        for (long j = 0; j < n; j++) grad_v[j] = beta * grad_u[j];
        for (long i = 0; i < rows; i++) {
            floats *row = (floats *)grad_state + i * n;
            float query = decay * scale * q[i], key = decay * k[i];
            for (long j = 0; j < n; j++)
                row[j] = decay * row[j] + query * grad_out[j] - key * grad_v[j];
        }
        grad->beta[at] = inner((float *)grad_u, (float *)error, size);
        float *mark = mark_at(d, grad, s, t);
        if (mark) memcpy(mark, grad_state, rows * size * sizeof(float));
    }
    float *earlier = state_at(d, grad->states, segment.source, head);
    for (long i = 0; i < rows * size; i++) earlier[i] += grad_state[i], grad_state[i] = 0;
}

/* Computes a segment's states again, for the gradients w.r.t. q, k and g. That w.r.t. g is S . dS
   before its token, and from one token to the next it changes by v . dv - out . d(out). */
static void delta_again(const DeltaRule *d, const DeltaGradient *grad, long s, long head) {
    Segment segment = d->segments[s];
    long rows = d->key_size, size = d->value_size, n = size / LANES;
    float *from = state_at(d, d->states, segment.source, head), grad_g = 0;
    float *state = state_at(d, grad->states, segment.target, head), scale = 1 / sqrtf(rows);
    for (long t = segment.start; t < segment.stop; t++, from = state) {
        long at = t * d->heads + head;
        const floats *grad_out = (floats *)grad->out + at * n, *error = (floats *)d->error + at * n;
        const floats *grad_v = (floats *)grad->v + at * n;
        float q[rows], k[rows], decay = expf(d->g[at]), *mark = mark_at(d, grad, s, t);
        float q_factor = unit(d, d->q, t, head, q), k_factor = unit(d, d->k, t, head, k);
        grad->g[at] = grad_g = mark ? inner(mark, from, rows * size) : grad_g;
        grad_g += inner((float *)grad_v, d->v + at * size, size);
        grad_g -= inner((float *)grad_out, d->out + at * size, size);
        for (long i = 0; i < rows; i++) {
            floats grad_q = {0}, grad_k = {0};
            float key = d->beta[at] * k[i];
            for (long j = 0; j < n; j++) {
                floats decayed = decay * ((floats *)from)[i * n + j];
                floats updated = ((floats *)state)[i * n + j] = decayed + key * error[j];
                grad_k += decayed * grad_v[j];
                grad_q += updated * grad_out[j];
            }
            grad->q[at * rows + i] = scale * sum_of(grad_q);
            grad->k[at * rows + i] -= sum_of(grad_k);
        }
        through_unit(q, q_factor, rows, grad->q + at * rows);
        through_unit(k, k_factor, rows, grad->k + at * rows);
    }
}

void delta_rule_gradient(const DeltaRule *d, const DeltaGradient *grad) {
#pragma omp parallel for num_threads(d->threads)
    for (long head = 0; head < d->heads; head++) {
        for (long s = d->count - 1; s >= 0; s--) delta_backward(d, grad, s, head);
        for (long s = 0; s < d->count; s++) delta_again(d, grad, s, head);
    }
}
