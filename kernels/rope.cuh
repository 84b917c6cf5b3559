// What follows the QKV projection: its bias, the per-head norms, RoPE and the cache write. One warp a head of a row.
#pragma once

#include "plan.cuh"

struct RopeParams {
  const bf16* qkv;
  const bf16 *bias, *query_norm, *key_norm;  // or null
  const float* frequencies;                  // null in a layer without RoPE
  const int *positions, *slots;
  const float* query_factors;
  bf16* queries;
  void* cache;
  int heads, kv_heads;
  float amplitude, eps;
};

template <int DIM> INLINE void rope(const RopeParams& p) {
  constexpr int PAIRS = DIM / 64;  // a lane rotates dimensions d and d + DIM / 2 for d = lane, lane + 32, ...
  const int row = blockIdx.y, head = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
  const int all_heads = p.heads + 2 * p.kv_heads;
  start_next();
  if (head >= all_heads) return;
  const bool is_query = head < p.heads, is_value = head >= p.heads + p.kv_heads;
  const bf16* norm = is_value ? nullptr : is_query ? p.query_norm : p.key_norm;
  const float gain = !p.frequencies ? 1.0f : is_query ? p.amplitude * p.query_factors[row] : p.amplitude;
  const int slot = p.slots[row];

  float sin[PAIRS], cos[PAIRS], weights[2 * PAIRS], bias[2 * PAIRS];
#pragma unroll
  for (int i = 0; i < PAIRS; i++) {
    const float frequency = p.frequencies ? p.frequencies[lane + 32 * i] : 0.0f;
    // The angle is an f32, as in transformers; only its reduction to one turn needs more.
    const double turns = (float(p.positions[row]) * frequency) * 0.15915494309189535;
    sincospif(2.0f * float(turns - rint(turns)), &sin[i], &cos[i]);
  }
#pragma unroll
  for (int i = 0; i < 2 * PAIRS; i++) {
    weights[i] = norm ? to_float(norm[lane + 32 * i]) : 1.0f;
    bias[i] = p.bias ? to_float(p.bias[head * DIM + lane + 32 * i]) : 0.0f;
  }
  await_previous();

  float x[2 * PAIRS], squares = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * PAIRS; i++) {
    x[i] = to_float(p.qkv[(size_t(row) * all_heads + head) * DIM + lane + 32 * i]) + bias[i];
    squares += x[i] * x[i];
  }
  if (!is_value) {
    const float scale = norm ? gain * rsqrtf(warp_reduce(squares, Sum()) / DIM + p.eps) : gain;
#pragma unroll
    for (int i = 0; i < PAIRS; i++) {
      const float low = x[i] * scale * weights[i], high = x[i + PAIRS] * scale * weights[i + PAIRS];
      x[i] = low * cos[i] - high * sin[i];
      x[i + PAIRS] = high * cos[i] + low * sin[i];
    }
  }

  const size_t page = size_t(slot / PAGE_TOKENS) * p.kv_heads + (is_query ? 0 : (head - p.heads) % p.kv_heads);
  HeadPage<DIM>& cache = static_cast<HeadPage<DIM>*>(p.cache)[page];
#pragma unroll
  for (int i = 0; i < 2 * PAIRS; i++) {
    const int dim = lane + 32 * i;
    if (is_query) p.queries[(size_t(row) * p.heads + head) * DIM + dim] = to_bf16(x[i]);
    else if (!is_value) cache.key(slot % PAGE_TOKENS, dim) = to_bf16(x[i]);
    // Attention multiplies a page's unused values by zero, so a NaN would reach the page's next owner.
    else cache.value(slot % PAGE_TOKENS, dim) = to_bf16(isfinite(x[i]) ? x[i] : 0.0f);
  }
}

KERNEL(rope64, RopeParams, 256, 1) { rope<64>(p); }
KERNEL(rope128, RopeParams, 256, 1) { rope<128>(p); }
