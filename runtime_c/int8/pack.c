#include "int8/gemm.h"

ONNC_NOINLINE void int8_pack_panel(const onnc_int8_pack_args *args, int16_t *panel, int32_t matrix,
                                   int32_t first) {
  const int32_t columns = onnc_min(args->columns - first, ONNC_PANEL), depth = args->depth;
  const int32_t row = args->step[1], column = args->step[2];
  const uint8_t *source = (const uint8_t *)args->source + matrix * args->step[0] + first * column;
  const int32_t *given = args->zeros + matrix * args->zero_step[0] + first * args->zero_step[2];
  const uint8_t flip = onnc_flip(args->is_signed);
  int16_t zeros[ONNC_PANEL_PAIR];
  ONNC_ROLLED for (int32_t i = 0; i < 2 * columns; i++) {
    zeros[i] = given[i / 2 * args->zero_step[2]] + flip;
  }

  int32_t k = 0;
  ONNC_ROLLED for (; column == 1 && columns == ONNC_PANEL && k + 2 <= depth; k += 2) {
    onnc_shorts pairs[ONNC_PANEL_VECTORS];
    onnc_pair_up(pairs, *(const onnc_bytes *)(source + k * row) ^ flip,
                 *(const onnc_bytes *)(source + (k + 1) * row) ^ flip);
    ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
      ((onnc_shorts *)(panel + k * ONNC_PANEL))[v] = pairs[v] - ((const onnc_shorts *)zeros)[v];
    }
  }
  ONNC_ROLLED for (; k < depth + depth % 2; k++) {
    int16_t *to = panel + k / 2 * ONNC_PANEL_PAIR + k % 2;
    ONNC_ROLLED for (int32_t c = 0; c < ONNC_PANEL; c++) {
      const bool inside = k < depth && c < columns;
      to[2 * c] = inside ? (source[k * row + c * column] ^ flip) - zeros[2 * c] : 0;
    }
  }
}

ONNC_INTERNAL void onnc_int8_pack(const onnc_int8_pack_args *args, const onnc_task *task) {
  const int32_t panels = onnc_ceil_div(args->columns, ONNC_PANEL);
  const int32_t values = onnc_ceil_div(args->depth, 2) * ONNC_PANEL_PAIR;
  const onnc_range mine = onnc_range_of(task, args->matrices * panels);
  for (int32_t panel = mine.begin; panel < mine.end; panel++) {
    int8_pack_panel(args, args->output + panel * values, panel / panels,
                    panel % panels * ONNC_PANEL);
  }
}
