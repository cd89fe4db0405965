/* The tiles of outputs that Winograd's method computes, in floats and in integers alike. */
#pragma once

#include "geometry.h"
#include "partition.h"

/* The side of the largest patch of inputs under a tile. */
enum { ONNC_MAX_POINTS = 6 };

/* One axis. At a dilation, the outputs that lie a `gap` apart are a phase, and are tiled as an
   image of their own. Of its `each` tiles, those after the `full` ones have one output less; as few
   as can be are full. */
typedef struct {
  int32_t size, gap, each, full, count;
} onnc_tiled_axis;

typedef struct {
  const onnc_geometry *geometry;
  int32_t side;
  onnc_tiled_axis down, across;
} onnc_tiling;

ONNC_INLINE onnc_tiled_axis onnc_tile_axis(const onnc_geometry *g, int axis, int32_t side) {
  const int32_t size = g->output[axis], gap = g->dilation[axis];
  const int32_t length = onnc_ceil_div(size, gap), each = onnc_ceil_div(length, side);
  const int32_t full = onnc_max(length - each * (side - 1), 0);
  return (onnc_tiled_axis){size, gap, each, full, onnc_min(gap, size) * each};
}

ONNC_INLINE onnc_tiling onnc_tiling_of(const onnc_geometry *g, int32_t side) {
  return (onnc_tiling){g, side, onnc_tile_axis(g, ONNC_HEIGHT, side),
                       onnc_tile_axis(g, ONNC_WIDTH, side)};
}

/* Tasks that divide the columns each transform all inputs, so they prefer to divide tiles. */
ONNC_INLINE onnc_partition onnc_partition_tiles(const onnc_task *task, const onnc_tiling *tiling,
                                                const onnc_layer *layer, int32_t unit) {
  const int32_t tiles = layer->geometry.batch * tiling->down.count * tiling->across.count;
  if (tiles < 10 * task->count) {
    return onnc_partition_of(task, layer->groups, tiles, layer->outputs, unit);
  }
  return (onnc_partition){{0, layer->groups}, onnc_range_of(task, tiles), {0, layer->outputs}};
}

/* A tile's first output, as coordinates and as a row of the output; and its size in the image. */
typedef struct {
  int32_t image, y, x, pixel, height, width;
} onnc_tile;

/* The first output of tile `i`, and how many it has: in a short phase, the last may have none. */
ONNC_INLINE int32_t onnc_tile_start(const onnc_tiled_axis *axis, int32_t side, int32_t i,
                                    int32_t *outputs) {
  const int32_t phase = axis->gap > 1 ? i / axis->each : 0;
  i -= phase * axis->each;
  const int32_t start = phase + (i * (side - 1) + onnc_min(i, axis->full)) * axis->gap;
  const int32_t rest = axis->size - start;
  *outputs =
      onnc_min(side - (i >= axis->full), axis->gap > 1 ? onnc_ceil_div(rest, axis->gap) : rest);
  return start;
}

ONNC_INLINE onnc_tile onnc_tile_at(const onnc_tiling *tiling, int32_t index) {
  const int32_t row = index / tiling->across.count, column = index % tiling->across.count;
  onnc_tile tile = {.image = row / tiling->down.count};
  tile.y = onnc_tile_start(&tiling->down, tiling->side, row % tiling->down.count, &tile.height);
  tile.x = onnc_tile_start(&tiling->across, tiling->side, column, &tile.width);
  tile.pixel = (tile.image * tiling->down.size + tile.y) * tiling->across.size + tile.x;
  return tile;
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
  const int32_t row_gap = tiling->down.gap, gap = tiling->across.gap;
  const uint32_t height = g->input[ONNC_HEIGHT], width = g->input[ONNC_WIDTH];
  const ptrdiff_t down = (ptrdiff_t)g->input_stride[ONNC_HEIGHT] * element_bytes;
  const ptrdiff_t across = (ptrdiff_t)g->input_stride[ONNC_WIDTH] * element_bytes;
  ONNC_ROLLED for (int32_t y = top, end = top + points * row_gap; y < end; y += row_gap) {
    const uint32_t inside = (uint32_t)y < height ? width : 0;
    ONNC_UNROLLED for (int i = 0; i < ONNC_MAX_POINTS; i++) {
      if (i == points) break;
      const int32_t x = left + i * gap;
      *pixels++ = (uint32_t)x < inside ? image + (y * down + x * across) : padding;
    }
  }
}

/* `results` start at the tile's first pixel. */
ONNC_INLINE void onnc_activate_tile(onnc_results results, const onnc_tiling *tiling, onnc_tile tile,
                                    int32_t columns) {
  for (int32_t y = 0; results.epilogue->activation && y < tile.height; y++) {
    onnc_results row = onnc_results_from(results, y * tiling->down.gap * tiling->across.size, 0);
    row.row_stride *= tiling->across.gap;
    onnc_activate(row, tile.width, columns);
  }
}
