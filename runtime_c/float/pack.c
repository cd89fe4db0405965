#include "float/gemm.h"

/* Four rows of a transposed matrix, turned four by four. */
static void pack_transposed(float *strip, const float *source, int32_t column_step, int32_t depth) {
  ONNC_ROLLED for (int32_t k = 0; k < depth; k += ONNC_LANES) {
    onnc_vector v[ONNC_LANES];
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) v[i] =
        onnc_load(source + i * column_step + k);
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
      onnc_store(strip + (k + i) * ONNC_LANES, (onnc_vector){v[0][i], v[1][i], v[2][i], v[3][i]});
    }
  }
}

static void pack_strip(float *strip, const float *source, const onnc_matrices *steps, int32_t depth,
                       int32_t lanes) {
  const int32_t row = steps->row, column = steps->column;
  int32_t k = 0;
  if (lanes == ONNC_LANES && column == 1) {
    ONNC_ROLLED for (; k < depth; k++)
        onnc_store(strip + k * ONNC_LANES, onnc_load(source + k * row));
  } else if (lanes == ONNC_LANES && row == 1) {
    k = depth - depth % ONNC_LANES;
    pack_transposed(strip, source, column, k);
  }
  ONNC_ROLLED for (; k < depth; k++) {
    ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) {
      strip[k * ONNC_LANES + lane] = lane < lanes ? source[k * row + lane * column] : 0;
    }
  }
}

ONNC_INTERNAL void onnc_pack(const onnc_pack_args *args, const onnc_task *task) {
  const onnc_matrices *source = &args->source;
  const int32_t strips = onnc_ceil_div(args->columns, ONNC_LANES);
  const onnc_range mine = onnc_range_of(task, args->batch[0] * args->batch[1] * strips);
  for (int32_t strip = mine.begin; strip < mine.end; strip++) {
    const int32_t matrix = strip / strips, column = strip % strips * ONNC_LANES;
    const float *from = onnc_matrix(source, args->batch, matrix) + column * source->column;
    pack_strip(args->output + strip * args->depth * ONNC_LANES, from, source, args->depth,
               onnc_min(args->columns - column, ONNC_LANES));
  }
}
