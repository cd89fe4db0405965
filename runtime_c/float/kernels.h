/* The float32 kernels that generated code calls. All steps count floats. */
#ifndef ONNC_FLOAT_KERNELS_H
#define ONNC_FLOAT_KERNELS_H

#include "geometry.h"

typedef void onnc_activation(float *values, int32_t rows, int32_t row_step, int32_t columns);

/* The last things done to a result: a clamp, and then the activation if there is one. */
typedef struct {
  float low, high;
  onnc_activation *activation;
} onnc_finish;

ONNC_INLINE const float *onnc_offset(const float *data, int32_t offset) {
  return data ? data + offset : NULL;
}

/* A grid of matrices. `data` is NULL for an absent one. */
typedef struct {
  float *data;
  int32_t batch[2], row, column;
} onnc_matrices;

ONNC_INLINE float *onnc_matrix(const onnc_matrices *of, const int32_t grid[2], int32_t index) {
  if (!of->data) return NULL;
  return of->data + index / grid[1] * of->batch[0] + index % grid[1] * of->batch[1];
}

/* Rewrites `depth` x `columns` matrices as the strips that gemm.h describes. */
typedef struct {
  float *output;
  onnc_matrices source;
  int32_t batch[2], depth, columns;
} onnc_pack_args;
ONNC_INTERNAL void onnc_pack(const onnc_pack_args *args, const onnc_task *task);

/* output = finish(prologue(left) @ right + bias + residual), with `right` in strips. */
typedef struct {
  onnc_matrices output, left, right, bias, residual;
  int32_t batch[2], rows, columns, depth;
  onnc_finish finish;
  struct {
    onnc_matrices scale, shift;
    float low;
  } prologue;
  int32_t staged_rows; /* If not 0, `left` passes through scratch, this many rows at a time. */
} onnc_matmul_args;
ONNC_INTERNAL void onnc_matmul(const onnc_matmul_args *args, const onnc_task *task);

/* Values for each output pixel, group and channel. `data` is NULL for absent ones. */
typedef struct {
  float *data;
  int32_t pixel, group;
} onnc_pixels;

ONNC_INLINE float *onnc_pixel(const onnc_pixels *of, int32_t pixel, int32_t group) {
  return of->data ? of->data + pixel * of->pixel + group * of->group : NULL;
}

/* A convolution of `groups` times `inputs` channels into as many times `outputs`. */
typedef struct {
  const float *source, *weights;
  int32_t source_group;
  onnc_geometry geometry;
  int32_t groups, inputs, outputs;
  onnc_pixels bias, residual;
  onnc_finish finish;
} onnc_layer;

/* Any convolution. Each group's weights are strips of a (tap, input) x output matrix. */
typedef struct {
  onnc_pixels output;
  onnc_layer layer;
  int32_t staged_rows;
} onnc_conv_args;
ONNC_INTERNAL void onnc_conv(const onnc_conv_args *args, const onnc_task *task);

/* The inner loops of the next two kernels are arguments, so a module holds only those it uses. */
struct onnc_depthwise_row;
typedef void onnc_depthwise_loop(const struct onnc_depthwise_row *row);
ONNC_INTERNAL onnc_depthwise_loop onnc_depthwise_any, onnc_depthwise_fours_by_1,
    onnc_depthwise_fours_by_2, onnc_depthwise_3_by_1, onnc_depthwise_3_by_2, onnc_depthwise_5_by_1,
    onnc_depthwise_5_by_2;

struct onnc_winograd_pixels;
typedef void onnc_winograd_transform(const struct onnc_winograd_pixels *pixels, float *planes,
                                     int32_t plane, int32_t channels);
ONNC_INTERNAL onnc_winograd_transform onnc_winograd_read_4, onnc_winograd_read_6,
    onnc_winograd_write_4_to_2, onnc_winograd_write_6_to_2, onnc_winograd_write_6_to_3,
    onnc_winograd_write_6_to_4;

/* In two dimensions, with one channel a group and weights in strips of a tap x group matrix; or
   with four channels a group and weights as for onnc_conv. The source's channels come in runs of
   `run_length`, `run_step` apart, and the runs lie `source_group` apart. */
typedef struct {
  onnc_pixels output;
  onnc_layer layer;
  onnc_depthwise_loop *compute;
  int32_t band_rows, run_length, run_step;
} onnc_depthwise_args;
ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_task *task);

/* A square kernel at stride 1, with channels in fours, by tiles of `tile` x `tile` outputs. */
typedef struct {
  onnc_pixels output;
  onnc_layer layer;
  onnc_winograd_transform *read, *write;
  int32_t tile, block_tiles, block_columns;
} onnc_winograd_args;
ONNC_INTERNAL void onnc_winograd(const onnc_winograd_args *args, const onnc_task *task);

/* Turns the weights of onnc_conv into those of onnc_winograd. */
typedef struct {
  float *output;
  const float *filters;
  int32_t side, groups, inputs, outputs, tile, block_columns;
} onnc_winograd_filters_args;
ONNC_INTERNAL void onnc_winograd_filters(const onnc_winograd_filters_args *args,
                                         const onnc_task *task);

typedef enum { ONNC_POOL_MAX, ONNC_POOL_SUM, ONNC_POOL_AVERAGE } onnc_pool_kind;

typedef struct {
  float *output;
  const float *source;
  onnc_geometry geometry;
  int32_t channels, output_pixel;
  onnc_pool_kind kind;
} onnc_pool_args;
ONNC_INTERNAL void onnc_pool(const onnc_pool_args *args, const onnc_task *task);

#endif
