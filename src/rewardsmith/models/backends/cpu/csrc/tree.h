/* Attention over a packed tree and its gradient, in float32.

   A thread takes one branch and one key head. It gathers the path's keys and values, then takes
   the queries QUERIES at a time, transposed, so that every softmax runs down a column of scores. */

#include <omp.h>

#include "common.h"

enum { QUERIES = 3 * LANES, BAND = 4 }; /* BAND x QUERIES sums stay in registers */

/* The indices are those of `Paths`. Queries and outputs are [queries, heads, group, size], and
   keys and values [slots, heads, size]. `grad_out` is the gradient w.r.t. the output, or null in
   the forward pass. Each thread has `room` floats of `scratch`. A size is a multiple of LANES. */
typedef struct {
    const int *query_starts, *key_starts;
    const long *slots, *first, *last;
    const float *query, *key, *value, *grad_out;
    float *output, *grad_query, *grad_key, *grad_value, *scratch;
    long branches, heads, group, size, room;
    float scale;
} Tree;

/* One thread's scratch. Those of a path are [keys, size], and `weights` are [keys, QUERIES]. */
typedef struct {
    float *key, *value, *grad_key, *grad_value, *weights, *grad_weights;
    float *query, *grad_out;                  /* [QUERIES, size] */
    float *query_t, *grad_out_t, *result_t;   /* [size, QUERIES] */
    long at[QUERIES], rows, low, high;        /* where each query is, and the keys that any sees */
    int first[QUERIES], last[QUERIES];
} Branch;

/* c = a @ b, or c += that, for `height` rows and `vectors` vectors of columns. The rows of b and c
   are `stride` apart, and a[m][k] is at a + m * down + k * across. */
INLINE void bands(const float *a, long down, long across, const float *b, float *c, long stride,
                   long height, long depth, int vectors, int adds) {
    for (long m = 0; m < height; m += BAND, a += BAND * down, c += BAND * stride) {
        floats sums[BAND][3];
        for (int s = 0; s < BAND; s++)
            for (int v = 0; v < vectors; v++)
                sums[s][v] = adds ? *(floats *)(c + s * stride + v * LANES) : (floats){0};
#pragma GCC unroll 2
        for (long k = 0; k < depth; k++)
            for (int s = 0; s < BAND; s++)
                for (int v = 0; v < vectors; v++)
                    sums[s][v] +=
                        a[s * down + k * across] * *(floats *)(b + k * stride + v * LANES);
        for (int s = 0; s < BAND; s++)
            for (int v = 0; v < vectors; v++) *(floats *)(c + s * stride + v * LANES) = sums[s][v];
    }
}

/* [keys, QUERIES] = states @ columns */
static void dot_keys(const Branch *b, long size, const float *states, const float *columns,
                     float *out) {
    bands(states + b->low * size, size, 1, columns, out, QUERIES, b->high - b->low, size, 3, 0);
}

/* The queries' rows of `out` = scale * weights.T @ states */
static void mix_keys(const Branch *b, long size, const float *states, const float *weights,
                     float scale, float *out) {
    bands(states + b->low * size, 1, size, weights, b->result_t, QUERIES, size, b->high - b->low,
          3, 0);
    for (long r = 0; r < b->rows; r++)
        for (long i = 0; i < size; i++) out[b->at[r] + i] = scale * b->result_t[i * QUERIES + r];
}

/* [keys, size] += weights @ rows */
static void mix_queries(const Branch *b, long size, const float *weights, const float *rows,
                        float *out) {
    long keys = b->high - b->low, i = 0;
    out += b->low * size;
    for (; i + 3 * LANES <= size; i += 3 * LANES)
        bands(weights, QUERIES, 1, rows + i, out + i, size, keys, b->rows, 3, 1);
    if (size - i == 2 * LANES)
        bands(weights, QUERIES, 1, rows + i, out + i, size, keys, b->rows, 2, 1);
    if (size - i == LANES) bands(weights, QUERIES, 1, rows + i, out + i, size, keys, b->rows, 1, 1);
}

static void take_rows(const Branch *b, long size, const float *from, float scale, float *rows,
                      float *columns) {
    if (b->rows < QUERIES) memset(columns, 0, size * QUERIES * sizeof(float));
    for (long r = 0; r < b->rows; r++)
        for (long i = 0; i < size; i++)
            columns[i * QUERIES + r] = rows[r * size + i] = scale * from[b->at[r] + i];
}

/* Turns each column of scores into its softmax over the keys that its query sees. */
static void softmax_columns(const Branch *b) {
    const float least = -50; /* below this exp is lost in rounding, and far below it is slow */
    float top[QUERIES], total[QUERIES], *restrict w = b->weights;
    int low = b->low, keys = b->high - low;
    for (int r = 0; r < QUERIES; r++) top[r] = -INFINITY, total[r] = 0;
    for (int t = 0; t < keys; t++)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++) {
            float score = w[t * QUERIES + r];
            score = (b->first[r] <= low + t) & (low + t <= b->last[r]) ? score : -INFINITY;
            w[t * QUERIES + r] = score, top[r] = MAX(score, top[r]);
        }
    for (int t = 0; t < keys; t++)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++)
            w[t * QUERIES + r] = MAX(least, w[t * QUERIES + r] - top[r]);
#pragma omp simd
    for (long i = 0; i < keys * QUERIES; i++) w[i] = expf(w[i]) * (w[i] != least);
    for (int t = 0; t < keys; t++)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++) total[r] += w[t * QUERIES + r];
    for (int r = 0; r < QUERIES; r++) total[r] = 1 / total[r];
    for (int t = 0; t < keys; t++)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++) w[t * QUERIES + r] *= total[r];
}

/* From the gradient w.r.t. the weights to that w.r.t. the scores: w * (g - sum(w * g)). */
static void softmax_gradient(const Branch *b) {
    float mean[QUERIES] = {0}, *restrict g = b->grad_weights;
    const float *restrict w = b->weights;
    long count = (b->high - b->low) * QUERIES;
    for (long i = 0; i < count; i += QUERIES)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++) mean[r] += w[i + r] * g[i + r];
    for (long i = 0; i < count; i += QUERIES)
#pragma omp simd
        for (int r = 0; r < QUERIES; r++) g[i + r] = w[i + r] * (g[i + r] - mean[r]);
}

/* Takes the rows from `row` on, of one key head. A row is one query head of one token. */
static void attend_tile(const Tree *t, Branch *b, long branch, long head, long row) {
    long size = t->size, start = t->key_starts[branch];
    b->rows = MIN(QUERIES, t->query_starts[branch + 1] * t->group - row);
    for (long r = 0; r < QUERIES; r++) {
        long own = row + MIN(r, b->rows - 1), token = own / t->group;
        b->at[r] = ((token * t->heads + head) * t->group + own % t->group) * size;
        b->first[r] = t->first[token] - start, b->last[r] = t->last[token] - start;
    }
    b->low = b->first[0] / BAND * BAND, b->high = (b->last[QUERIES - 1] / BAND + 1) * BAND;
    take_rows(b, size, t->query, t->scale, b->query, b->query_t);
    dot_keys(b, size, b->key, b->query_t, b->weights);
    softmax_columns(b);
    if (!t->grad_out) {
        mix_keys(b, size, b->value, b->weights, 1, t->output);
        return;
    }
    take_rows(b, size, t->grad_out, 1, b->grad_out, b->grad_out_t);
    dot_keys(b, size, b->value, b->grad_out_t, b->grad_weights);
    softmax_gradient(b);
    mix_keys(b, size, b->key, b->grad_weights, t->scale, t->grad_query);
    mix_queries(b, size, b->grad_weights, b->query, b->grad_key);
    mix_queries(b, size, b->weights, b->grad_out, b->grad_value);
}

/* Lays out the thread's scratch, with the path's keys and values filled up to whole bands. */
static Branch gather_path(const Tree *t, const long *slots, long length, long head) {
    long size = t->size, keys = (length + BAND - 1) / BAND * BAND, bytes = size * sizeof(float);
    float *path = t->scratch + t->room * omp_get_thread_num(), *scores = path + 4 * keys * size;
    float *tile = scores + 2 * keys * QUERIES;
    long states = keys * size, rows = QUERIES * size;
    Branch b = {path, path + states, path + 2 * states, path + 3 * states, scores,
                scores + keys * QUERIES, tile, tile + rows, tile + 2 * rows, tile + 3 * rows,
                tile + 4 * rows};
    for (long k = 0; k < keys; k++) {
        long from = (slots[MIN(k, length - 1)] * t->heads + head) * size;
        memcpy(b.key + k * size, t->key + from, bytes);
        memcpy(b.value + k * size, t->value + from, bytes);
    }
    if (t->grad_out) memset(b.grad_key, 0, 2 * keys * bytes);
    return b;
}

void attend_tree(const Tree *t, long threads) {
#pragma omp parallel for num_threads(threads) schedule(dynamic) ordered
    for (long item = 0; item < t->branches * t->heads; item++) {
        long branch = item / t->heads, head = item % t->heads, size = t->size;
        const long *slots = t->slots + t->key_starts[branch];
        long length = t->key_starts[branch + 1] - t->key_starts[branch];
        Branch b = gather_path(t, slots, length, head);
        long end = t->query_starts[branch + 1] * t->group;
        for (long row = t->query_starts[branch] * t->group; row < end; row += QUERIES)
            attend_tile(t, &b, branch, head, row);
        if (!t->grad_out) continue;
#pragma omp ordered /* so that a shared key's sum rounds alike in every run */
        for (long k = 0; k < length; k++) {
            long to = (slots[k] * t->heads + head) * size;
#pragma omp simd
            for (long i = 0; i < size; i++) {
                t->grad_key[to + i] += b.grad_key[k * size + i];
                t->grad_value[to + i] += b.grad_value[k * size + i];
            }
        }
    }
}
