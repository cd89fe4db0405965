/* G g Gt for every filter, once, at load. winograd.c explains the method. */
#include "float/kernels.h"
#include "float/vector.h"

enum { FILTER_POINTS = 6, FILTER_SIDE = 5 };

/* G g: the filter's polynomial at each point, over that point's Lagrange denominator. */
ONNC_INLINE void filters_evaluate(onnc_vector *u, const onnc_vector *g, const int side,
                                  const int points) {
  onnc_vector even_1 = g[0] + g[2], odd_1 = g[1];
  onnc_vector even_2 = g[0] + g[2] * 4, odd_2 = g[1] * 2;
  if (side > 3) odd_1 += g[3], odd_2 += g[3] * 8;
  if (side > 4) even_1 += g[4], even_2 += g[4] * 16;
  const float at_0 = points == 4 ? 1 : 1.0f / 4, at_1 = points == 4 ? 1.0f / 2 : -1.0f / 6;
  u[0] = g[0] * at_0;
  u[1] = (even_1 + odd_1) * at_1;
  u[2] = (even_1 - odd_1) * at_1;
  u[3] = (even_2 + odd_2) * (1.0f / 24);
  u[4] = (even_2 - odd_2) * (1.0f / 24);
  u[points - 1] = g[side - 1];
}

/* Four output channels. Each point's results lie `plane` after those of the point before. */
ONNC_INLINE void filters_strip(float *output, int32_t plane, const float *strip, int32_t inputs,
                               const int side, const int points) {
  const int32_t tap = inputs * ONNC_LANES;
  ONNC_ROLLED for (int32_t at = 0; at < tap; at += ONNC_LANES) {
    onnc_vector half[FILTER_POINTS][FILTER_SIDE], g[FILTER_SIDE], u[FILTER_POINTS];
    ONNC_ROLLED for (int y = 0; y < side; y++) {
      ONNC_UNROLLED for (int x = 0; x < side; x++) g[x] =
          onnc_load(strip + (y * side + x) * tap + at);
      filters_evaluate(u, g, side, points);
      ONNC_UNROLLED for (int x = 0; x < points; x++) half[x][y] = u[x];
    }
    ONNC_ROLLED for (int x = 0; x < points; x++) {
      filters_evaluate(u, half[x], side, points);
      ONNC_UNROLLED for (int y = 0; y < points; y++) {
        onnc_store(output + (x * points + y) * plane + at, u[y]);
      }
    }
  }
}

ONNC_NOINLINE void filters_any_strip(const onnc_winograd_filters_args *args, float *output,
                                     int32_t plane, const float *strip) {
  if (args->side == 5) {
    filters_strip(output, plane, strip, args->inputs, 5, 6);
  } else if (args->side == 4) {
    filters_strip(output, plane, strip, args->inputs, 4, 6);
  } else if (args->tile == 4) {
    filters_strip(output, plane, strip, args->inputs, 3, 6);
  } else {
    filters_strip(output, plane, strip, args->inputs, 3, 4);
  }
}

ONNC_INTERNAL void onnc_winograd_filters(const onnc_winograd_filters_args *args,
                                         const onnc_task *task) {
  const int32_t points = args->tile + args->side - 1, inputs = args->inputs;
  const onnc_range mine = onnc_range_of(task, args->groups * args->outputs / ONNC_LANES);
  for (int32_t strip = mine.begin; strip < mine.end; strip++) {
    const int32_t filter = strip * ONNC_LANES, column = filter % args->outputs;
    const int32_t within = column % args->block_columns;
    const int32_t width = onnc_min(args->block_columns, args->outputs - (column - within));
    float *output = args->output + ((filter - within) * points * points + within) * inputs;
    filters_any_strip(args, output, width * inputs,
                      args->filters + filter * args->side * args->side * inputs);
  }
}
