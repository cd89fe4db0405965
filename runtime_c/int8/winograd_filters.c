/* G g Gt for every filter, once, at load. winograd.c explains the method. */
#include "int8/gemm.h"

/* 24 G g, but for the last point, which is a quarter of that. No row sums to more than 12 in size,
   so after both axes a weight is at most 144 * 128. */
ONNC_INLINE void exact_filters_evaluate(onnc_shorts *u, const onnc_shorts *g) {
  const onnc_shorts even_1 = g[0] + g[2], even_2 = g[0] + g[2] * 4;
  u[0] = g[0] * 6;
  u[1] = (even_1 + g[1]) * -4;
  u[2] = (even_1 - g[1]) * -4;
  u[3] = even_2 + g[1] * 2;
  u[4] = even_2 - g[1] * 2;
  u[5] = g[2] * 6;
}

/* Each tap of the panel, and each point of the result, is `plane` values long. */
ONNC_NOINLINE void exact_filters_panel(int16_t *output, const int8_t *panel, int32_t plane) {
  ONNC_ROLLED for (int32_t at = 0; at < plane; at += 8) {
    onnc_shorts half[6][3], g[3], u[6];
    ONNC_ROLLED for (int y = 0; y < 3; y++) {
      ONNC_UNROLLED for (int x = 0; x < 3; x++) {
        g[x] = onnc_widen_signed(panel + (y * 3 + x) * plane + at);
      }
      exact_filters_evaluate(u, g);
      ONNC_UNROLLED for (int x = 0; x < 6; x++) half[x][y] = u[x];
    }
    ONNC_ROLLED for (int x = 0; x < 6; x++) {
      exact_filters_evaluate(u, half[x]);
      ONNC_UNROLLED for (int y = 0; y < 6; y++) {
        *(onnc_shorts *)(output + (x * 6 + y) * plane + at) = u[y];
      }
    }
  }
}

ONNC_INTERNAL void onnc_int8_winograd_filters(const onnc_int8_winograd_filters_args *args,
                                              const onnc_task *task) {
  const int32_t plane = args->inputs * ONNC_PANEL;
  const onnc_range mine = onnc_range_of(task, args->panels);
  for (int32_t panel = mine.begin; panel < mine.end; panel++) {
    exact_filters_panel(args->output + panel * 36 * plane, args->filters + panel * 9 * plane,
                        plane);
  }
}
