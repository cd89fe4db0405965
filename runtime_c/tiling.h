/* The tiles of outputs that Winograd's method computes, in floats and in integers alike. */
#pragma once

#include "geometry.h"
#include "partition.h"

/* The side of the largest patch of inputs under a tile. */
enum { ONNC_MAX_POINTS = 6 };

/* Along each axis, the tiles after the `full` ones have one output less. */
typedef struct {
  const onnc_geometry *geometry;
  int32_t side, down, across, full_down, full_across;
} onnc_tiling;

ONNC_INLINE onnc_tiling onnc_tiling_of(const onnc_geometry *g, int32_t side) {
  const int32_t down = onnc_ceil_div(g->output[ONNC_HEIGHT], side);
  const int32_t across = onnc_ceil_div(g->output[ONNC_WIDTH], side);
  return (onnc_tiling){g, side, down, across, down, across};
}

/* As many tiles, of which as few as can be are full. */
ONNC_INLINE onnc_tiling onnc_even_tiling_of(const onnc_geometry *g, int32_t side) {
  onnc_tiling tiling = onnc_tiling_of(g, side);
  tiling.full_down = onnc_max(g->output[ONNC_HEIGHT] - tiling.down * (side - 1), 0);
  tiling.full_across = onnc_max(g->output[ONNC_WIDTH] - tiling.across * (side - 1), 0);
  return tiling;
}

/* Tasks that divide the columns each transform all inputs, so they prefer to divide tiles. */
ONNC_INLINE onnc_partition onnc_partition_tiles(const onnc_task *task, const onnc_tiling *tiling,
                                                const onnc_layer *layer, int32_t unit) {
  const int32_t tiles = layer->geometry.batch * tiling->down * tiling->across;
  if (tiles < 10 * task->count) {
    return onnc_partition_of(task, layer->groups, tiles, layer->outputs, unit);
  }
  return (onnc_partition){{0, layer->groups}, onnc_range_of(task, tiles), {0, layer->outputs}};
}

/* A tile's first output, as coordinates and as a row of the output; and its size in the image. */
typedef struct {
  int32_t image, y, x, pixel, height, width;
} onnc_tile;

ONNC_INLINE onnc_tile onnc_tile_at(const onnc_tiling *tiling, int32_t index) {
  const int32_t *size = tiling->geometry->output, side = tiling->side;
  const int32_t row = index / tiling->across, image = row / tiling->down;
  const int32_t i = row % tiling->down, j = index % tiling->across;
  const int32_t y = i * (side - 1) + onnc_min(i, tiling->full_down);
  const int32_t x = j * (side - 1) + onnc_min(j, tiling->full_across);
  return (onnc_tile){image,
                     y,
                     x,
                     (image * size[ONNC_HEIGHT] + y) * size[ONNC_WIDTH] + x,
                     onnc_min(side - (i >= tiling->full_down), size[ONNC_HEIGHT] - y),
                     onnc_min(side - (j >= tiling->full_across), size[ONNC_WIDTH] - x)};
}

/* Points at the `points` x `points` input pixels under a tile, or at `padding` beyond the image. */
ONNC_INLINE void onnc_find_patch(const void **pixels, const onnc_tiling *tiling, int32_t index,
                                 int32_t points, const void *source, const int element_bytes,
                                 const void *padding) {
  const onnc_geometry *g = tiling->geometry;
  const onnc_tile tile = onnc_tile_at(tiling, index);
  const char *image =
      (const char *)source + (ptrdiff_t)tile.image * g->image_stride * element_bytes;
  const int32_t top = tile.y - g->pad[ONNC_HEIGHT], left = tile.x - g->pad[ONNC_WIDTH];
  const uint32_t height = g->input[ONNC_HEIGHT], width = g->input[ONNC_WIDTH];
  const ptrdiff_t down = (ptrdiff_t)g->input_stride[ONNC_HEIGHT] * element_bytes;
  const ptrdiff_t across = (ptrdiff_t)g->input_stride[ONNC_WIDTH] * element_bytes;
  ONNC_ROLLED for (int32_t y = top; y < top + points; y++) {
    const uint32_t inside = (uint32_t)y < height ? width : 0;
    ONNC_UNROLLED for (int i = 0; i < ONNC_MAX_POINTS; i++) {
      if (i == points) break;
      const int32_t x = left + i;
      *pixels++ = (uint32_t)x < inside ? image + (y * down + x * across) : padding;
    }
  }
}

/* `results` start at the tile's first pixel. */
ONNC_INLINE void onnc_activate_tile(onnc_results results, const onnc_tiling *tiling, onnc_tile tile,
                                    int32_t columns) {
  const int32_t width = tiling->geometry->output[ONNC_WIDTH];
  for (int32_t y = 0; results.epilogue->activation && y < tile.height; y++) {
    onnc_activate(onnc_results_from(results, y * width, 0), tile.width, columns);
  }
}
