// `_Layer.plain` of wavenet.py and its gradients, for CPUs with AVX-512's bf16 products.
//
// A thread takes a tile of samples through the whole layer, so nothing between two products leaves
// its cache. Sums are in float32. wavenet_fused.py checks the sizes and owns all the memory.

#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

using Half = uint16_t;  // bf16
using Pair = uint32_t;  // Two of them: neighbours along the axis that a product sums over.
using Vector = __m512;

constexpr long LANES = 16, TILE = 256, BLOCK_ROWS = 8;
constexpr float KEPT = 0.70710678f;

struct Sizes {
    long clips, length, channels, skip_channels, mels, dilation, threads;

    long inputs() const { return 3 * channels + mels; }
    long outputs() const { return channels + skip_channels; }
    long tiles_per_clip() const { return (length + TILE - 1) / TILE; }
    long tiles() const { return clips * tiles_per_clip(); }
    long widest() const { return 6 * channels + skip_channels + mels; }
};

namespace {

struct Tile {
    long clip, start, rows, first;  // `start` counts samples of the clip, and `first` of the batch.

    Tile(const Sizes& n, long index)
        : clip(index / n.tiles_per_clip()),
          start(index % n.tiles_per_clip() * TILE),
          rows(n.length - start < TILE ? n.length - start : TILE),
          first(clip * n.length + start) {}
};

// One thread's matrices of TILE rows.
struct Scratch {
    float* sums;
    Half *wide, *narrow;
    Pair *left, *right;

    static long bytes(const Sizes& n) { return 12 * TILE * n.widest(); }

    Scratch(const Sizes& n, char* memory) {
        const long size = TILE * n.widest();
        sums = (float*)(memory + omp_get_thread_num() * bytes(n));
        wide = (Half*)(sums + size), narrow = wide + size;
        left = (Pair*)(narrow + size), right = left + size / 2;
    }
};

Vector load(const float* from) { return _mm512_loadu_ps(from); }

Vector load(const Half* from) {
    const __m256i halves = _mm256_loadu_si256((const __m256i*)from);
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

void store(float* to, Vector x) { _mm512_storeu_ps(to, x); }

void store(Half* to, Vector x) {
    _mm256_storeu_si256((__m256i*)to, (__m256i)_mm512_cvtneps_pbh(x));
}

// Within 1e-4. exp(-x) is 2^n 2^f, with a Taylor series for |f| <= 1/2.
Vector sigmoid(Vector x) {
    const Vector power = x * -1.44269504f, n = _mm512_roundscale_ps(power, 0), f = power - n;
    const Vector series = 1 + f * (0.693147f + f * (0.240227f + f * (0.055504f + f * 0.009618f)));
    return _mm512_rcp14_ps(1 + _mm512_scalef_ps(series, n));
}

// [TILE, width] -> panels [width / LANES, TILE / 2, LANES] of pairs, for sums over samples.
void to_panels(const Half* rows, long width, Pair* panels) {
    for (long column = 0; column < width; column += LANES)
        for (long row = 0; row < TILE; row += 2) {
            const Half* even = rows + row * width + column;
            const __m512i low = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)even));
            const __m512i pairs = low | (__m512i)load(even + width);
            _mm512_storeu_si512(panels + column * TILE / 2 + row / 2 * LANES, pairs);
        }
}

// BLOCK_ROWS by PANELS * LANES sums, which stay in registers. `b` is in panels. For a product
// OVER_SAMPLES, so is `a`, and the sums add to `out`.
template <bool OVER_SAMPLES, int PANELS>
inline void multiply_block(const Pair* a, const Pair* b, long depth, float* out, long width) {
    Vector sums[BLOCK_ROWS][PANELS];
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK_ROWS * PANELS; i++) {
        const float* sum = out + i / PANELS * width + i % PANELS * LANES;
        sums[i / PANELS][i % PANELS] = OVER_SAMPLES ? load(sum) : Vector{};
    }
#pragma GCC unroll 2
    for (long k = 0; k < depth; k++)
#pragma GCC unroll 16
        for (int i = 0; i < BLOCK_ROWS * PANELS; i++) {
            const int row = i / PANELS, panel = i % PANELS;
            const long at = OVER_SAMPLES ? k * LANES + row : row * depth + k;
            const __m512i x = _mm512_set1_epi32(a[at]);
            const __m512i y = _mm512_loadu_si512(b + (panel * depth + k) * LANES);
            sums[row][panel] = _mm512_dpbf16_ps(sums[row][panel], (__m512bh)x, (__m512bh)y);
        }
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK_ROWS * PANELS; i++)
        store(out + i / PANELS * width + i % PANELS * LANES, sums[i / PANELS][i % PANELS]);
}

template <bool OVER_SAMPLES>
void multiply(const Pair* a, const Pair* b, long depth, float* out, long height, long width) {
    for (long column = 0; column < width; column += 2 * LANES)
        for (long row = 0; row < height; row += BLOCK_ROWS) {
            const long lane = OVER_SAMPLES ? row % LANES : 0;
            const Pair *left = a + (row - lane) * depth + lane, *right = b + column * depth;
            float* sums = out + row * width + column;
            if (column + LANES < width)
                multiply_block<OVER_SAMPLES, 2>(left, right, depth, sums, width);
            else
                multiply_block<OVER_SAMPLES, 1>(left, right, depth, sums, width);
        }
}

// out [TILE, outputs] = rows [TILE, inputs] @ weight, which is in panels.
void project(const Half* rows, long inputs, const Pair* weight, long outputs, float* out) {
    multiply<false>((const Pair*)rows, weight, inputs / 2, out, TILE, outputs);
}

// d_weight [outputs, inputs] += d_rows [TILE, outputs]^T @ rows [TILE, inputs].
void add_weight_gradient(const Half* d_rows, long outputs, const Half* rows, long inputs,
                         float* d_weight, const Scratch& scratch) {
    to_panels(d_rows, outputs, scratch.left);
    to_panels(rows, inputs, scratch.right);
    multiply<true>(scratch.left, scratch.right, TILE / 2, d_weight, outputs, inputs);
}

template <typename Number>
void add_column_sums(const Number* rows, long width, float* totals) {
    for (long column = 0; column < width; column += LANES) {
        Vector total = {};
        for (long row = 0; row < TILE; row++) total += load(rows + row * width + column);
        store(totals + column, load(totals + column) + total);
    }
}

void zero_rows_past_the_end(Half* rows, long width, const Tile& tile) {
    memset(rows + tile.rows * width, 0, (TILE - tile.rows) * width * sizeof(Half));
}

// Three taps of `source` [clips, length, width] side by side, plus any `offset` [clips, width].
void gather_taps(const Sizes& n, const Tile& tile, const Half* source, long width,
                 const float* offset, Half* out, long out_width) {
    for (long tap = 0; tap < 3; tap++)
        for (long row = 0; row < tile.rows; row++) {
            const long sample = tile.start + row + (tap - 1) * n.dilation;
            const bool is_inside = 0 <= sample && sample < n.length;
            for (long column = 0; column < width; column += LANES) {
                Half* to = out + row * out_width + tap * width + column;
                const long from = (tile.clip * n.length + sample) * width + column;
                if (!is_inside)
                    store(to, Vector{});
                else if (offset)
                    store(to, load(source + from) + load(offset + tile.clip * width + column));
                else
                    memcpy(to, source + from, LANES * sizeof(Half));
            }
        }
    zero_rows_past_the_end(out, out_width, tile);
}

void gather_inputs(const Sizes& n, const Tile& tile, const Half* state, const float* offset,
                   const Half* mel, Half* out) {
    gather_taps(n, tile, state, n.channels, offset, out, n.inputs());
    for (long row = 0; row < tile.rows; row++)
        for (long column = 0; column < n.mels; column += LANES)
            memcpy(out + row * n.inputs() + 3 * n.channels + column,
                   mel + (tile.first + row) * n.mels + column, LANES * sizeof(Half));
}

}  // namespace

extern "C" long scratch_bytes(const Sizes* n) { return n->threads * Scratch::bytes(*n); }

// `projected` is the mel's share of the gate's input, if it is known already. `kept`, if there is
// one, receives the sigmoids and the tanhs for the gradients.
extern "C" void forward(const Sizes* sizes, char* memory, const Half* state, const Half* skips,
                        const float* offset, const Half* mel, const Half* projected,
                        const Pair* weight, const float* bias, const Pair* out_weight,
                        const float* out_bias, Half* following, Half* summed, Half* kept) {
    const Sizes n = *sizes;
    const long C = n.channels, S = n.skip_channels;
#pragma omp parallel for num_threads(n.threads) schedule(dynamic, 4)
    for (long index = 0; index < n.tiles(); index++) {
        const Tile tile(n, index);
        const Scratch scratch(n, memory);
        Half *inputs = scratch.wide, *gated = scratch.narrow;

        gather_inputs(n, tile, state, offset, mel, inputs);
        project(inputs, n.inputs(), weight, 2 * C, scratch.sums);
        for (long row = 0; row < tile.rows; row++)
            for (long c = 0; c < C; c += LANES) {
                const long here = row * 2 * C + c, at = tile.first * 2 * C + here;
                Vector gate = load(scratch.sums + here) + load(bias + c);
                Vector signal = load(scratch.sums + here + C) + load(bias + C + c);
                if (projected) gate += load(projected + at), signal += load(projected + at + C);
                gate = sigmoid(gate), signal = 2 * sigmoid(2 * signal) - 1;
                if (kept) store(kept + at, gate), store(kept + at + C, signal);
                store(gated + row * C + c, gate * signal);
            }
        zero_rows_past_the_end(gated, C, tile);

        project(gated, C, out_weight, n.outputs(), scratch.sums);
        for (long row = 0; row < tile.rows; row++) {
            const float* sums = scratch.sums + row * n.outputs();
            const auto output = [&](long c) { return load(sums + c) + load(out_bias + c); };
            for (long c = 0, at = (tile.first + row) * C; c < C; c += LANES, at += LANES)
                store(following + at, KEPT * (load(state + at) + output(c)));
            for (long c = 0, at = (tile.first + row) * S; c < S; c += LANES, at += LANES)
                store(summed + at, load(skips + at) + output(C + c));
        }
    }
}

// From the outputs back to the gate's input. Each thread adds to weight gradients of its own, from
// tiles that are fixed in advance, so that a run repeats exactly.
extern "C" void backward_to_gate(const Sizes* sizes, char* memory, const Half* state,
                                 const float* offset, const Half* mel, const Half* kept,
                                 const Half* d_following, const Half* d_skips,
                                 const Pair* from_outputs, const Pair* to_mel, Half* d_hidden,
                                 Half* d_mel, float* d_weight, float* d_bias, float* d_out_weight,
                                 float* d_out_bias) {
    const Sizes n = *sizes;
    const long C = n.channels, S = n.skip_channels;
#pragma omp parallel for num_threads(n.threads) schedule(static)
    for (long index = 0; index < n.tiles(); index++) {
        const Tile tile(n, index);
        const Scratch scratch(n, memory);
        const long thread = omp_get_thread_num();
        Half *d_outputs = scratch.wide, *gated = scratch.narrow, *d_tile = gated + TILE * C;

        for (long row = 0; row < tile.rows; row++)
            for (long c = 0, sample = tile.first + row; c < C + S; c += LANES) {
                const Vector d = c < C ? KEPT * load(d_following + sample * C + c)
                                       : load(d_skips + sample * S + c - C);
                store(d_outputs + row * n.outputs() + c, d);
            }
        zero_rows_past_the_end(d_outputs, n.outputs(), tile);

        project(d_outputs, n.outputs(), from_outputs, C, scratch.sums);
        for (long row = 0; row < tile.rows; row++)
            for (long c = 0; c < C; c += LANES) {
                const long here = row * 2 * C + c, at = tile.first * 2 * C + here;
                const Vector gate = load(kept + at), signal = load(kept + at + C);
                const Vector d = load(scratch.sums + row * C + c) * gate;
                const Vector d_gate = d * signal * (1 - gate), d_signal = d * (1 - signal * signal);
                store(gated + row * C + c, gate * signal);
                store(d_tile + here, d_gate), store(d_tile + here + C, d_signal);
            }
        zero_rows_past_the_end(gated, C, tile);
        zero_rows_past_the_end(d_tile, 2 * C, tile);
        memcpy(d_hidden + tile.first * 2 * C, d_tile, tile.rows * 2 * C * sizeof(Half));
        add_column_sums(d_outputs, n.outputs(), d_out_bias + thread * n.outputs());
        add_column_sums(d_tile, 2 * C, d_bias + thread * 2 * C);
        add_weight_gradient(d_outputs, n.outputs(), gated, C,
                            d_out_weight + thread * n.outputs() * C, scratch);

        gather_inputs(n, tile, state, offset, mel, scratch.wide);
        add_weight_gradient(d_tile, 2 * C, scratch.wide, n.inputs(),
                            d_weight + thread * 2 * C * n.inputs(), scratch);
        project(d_tile, 2 * C, to_mel, n.mels, scratch.sums);
        for (long i = 0; i < tile.rows * n.mels; i += LANES)
            store(d_mel + tile.first * n.mels + i, load(scratch.sums + i));
    }
}

// From the gate's input back to the state. These taps reach other tiles' `d_hidden`.
extern "C" void backward_to_state(const Sizes* sizes, char* memory, const Half* d_hidden,
                                  const Half* d_following, const Pair* from_taps, Half* d_state,
                                  float* d_offset) {
    const Sizes n = *sizes;
    const long C = n.channels;
#pragma omp parallel for num_threads(n.threads) schedule(static)
    for (long index = 0; index < n.tiles(); index++) {
        const Tile tile(n, index);
        const Scratch scratch(n, memory);
        gather_taps(n, tile, d_hidden, 2 * C, nullptr, scratch.wide, 6 * C);
        project(scratch.wide, 6 * C, from_taps, C, scratch.sums);
        for (long row = 0; row < tile.rows; row++)
            for (long c = 0; c < C; c += LANES) {
                const long at = (tile.first + row) * C + c;
                const Vector d = load(scratch.sums + row * C + c);
                store(d_state + at, d + KEPT * load(d_following + at));
            }
        const long thread = omp_get_thread_num();
        add_column_sums(scratch.sums, C, d_offset + (thread * n.clips + tile.clip) * C);
    }
}
