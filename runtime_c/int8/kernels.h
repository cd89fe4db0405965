/* The 8-bit kernels that generated code calls. Steps count elements.

   Each takes the zero points off its operands and sums their products in 32 bits, so the sums are
   exact, and the same on every engine. */
#ifndef ONNC_INT8_KERNELS_H
#define ONNC_INT8_KERNELS_H

#include "geometry.h"

/* int8 or uint8 values. */
typedef struct {
  const void *data;
  const int32_t *zero;
  bool is_signed;
  int32_t group;
} onnc_int8_source;

typedef struct {
  void *data;
  int32_t pixel, group;
} onnc_int8_pixels;

/* Stores `clamp(round((float)(sum + bias) * multiplier) + zero, low, high)` as a byte, or, where
   `multipliers` is NULL, the sum as an int32. Both arrays have a value for each channel of each
   group, and 15 to spare. */
typedef struct {
  const int32_t *bias;
  const float *multipliers;
  int32_t zero, low, high;
  bool is_signed;
} onnc_int8_finish;

/* Rewrites `depth` x `columns` matrices, less their columns' zero points, as wide panels. */
typedef struct {
  int16_t *output;
  const void *source;
  const int32_t *zeros;
  bool is_signed;
  int32_t matrices, depth, columns;
  int32_t step[3], zero_step[3];
} onnc_int8_pack_args;
ONNC_INTERNAL void onnc_int8_pack(const onnc_int8_pack_args *args, const onnc_task *task);

/* A convolution of `groups` times `inputs` channels into as many times `outputs`. The weights are
   the panels that gemm.h describes. */
typedef struct {
  onnc_int8_source source;
  const void *weights;
  bool wide;
  onnc_geometry geometry;
  int32_t groups, inputs, outputs;
} onnc_int8_layer;

/* Any convolution or matrix product. Each group has a (tap, input) x output matrix. */
typedef struct {
  onnc_int8_pixels output;
  onnc_int8_finish finish;
  onnc_int8_layer layer;
  int32_t staged_rows;
} onnc_int8_conv_args;
ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task);

/* One channel a group. The weights are wide panels of a tap x group matrix. */
typedef struct {
  onnc_int8_pixels output;
  onnc_int8_finish finish;
  onnc_int8_layer layer;
} onnc_int8_depthwise_args;
ONNC_INTERNAL void onnc_int8_depthwise(const onnc_int8_depthwise_args *args, const onnc_task *task);

/* 3x3 at stride 1, with one group and inputs in eights. No sum may reach 2^25 in size. */
typedef struct {
  onnc_int8_pixels output;
  onnc_int8_finish finish;
  onnc_int8_layer layer;
  int32_t block_tiles;
} onnc_int8_winograd_args;
ONNC_INTERNAL void onnc_int8_winograd(const onnc_int8_winograd_args *args, const onnc_task *task);

/* Turns the narrow panels of onnc_int8_conv into the weights of onnc_int8_winograd. */
typedef struct {
  int16_t *output;
  const int8_t *filters;
  int32_t inputs, panels;
} onnc_int8_winograd_filters_args;
ONNC_INTERNAL void onnc_int8_winograd_filters(const onnc_int8_winograd_filters_args *args,
                                              const onnc_task *task);

typedef enum { ONNC_INT8_POOL_MAX, ONNC_INT8_POOL_SUM, ONNC_INT8_POOL_AVERAGE } onnc_int8_pool_kind;

/* The greatest values are stored as they are. For an average, the one multiplier is divided
   by the count of inputs that the window sees. */
typedef struct {
  onnc_int8_pixels output;
  onnc_int8_finish finish;
  onnc_int8_source source;
  onnc_geometry geometry;
  int32_t channels;
  onnc_int8_pool_kind kind;
} onnc_int8_pool_args;
ONNC_INTERNAL void onnc_int8_pool(const onnc_int8_pool_args *args, const onnc_task *task);

/* Floats times weights that stay packed: `output = left @ ((codes - zeros) * scales)`.

   All three are in the strips of float/gemm.h, an even number of them. A 32-bit word holds the
   unsigned codes of 4 or 8 rows, the first lowest. `zeros` and `scales` have a row for each `block`
   rows, which is a whole number of words. Where `zeros` is NULL, they are the middle code. */
typedef struct {
  float *output;
  const float *left, *scales;
  const uint32_t *codes;
  const uint8_t *zeros;
  int32_t output_row, left_row, rows, columns, depth, block, bits, staged_columns;
} onnc_int8_packed_matmul_args;
ONNC_INTERNAL void onnc_int8_packed_matmul(const onnc_int8_packed_matmul_args *args,
                                           const onnc_task *task);

#endif
