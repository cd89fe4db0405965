#include "float/conv.h"
#include "float/gemm.h"
#include "im2col.h"

/* A first layer's runs are so short that a loop over each would cost as much as the arithmetic. */
ONNC_NOINLINE void conv_copy_runs(const onnc_layer *layer, void *target, int32_t to_stride,
                                  const void *source, int32_t from_stride, int32_t length,
                                  int32_t count) {
  enum { VECTORS = 3, LONG_RUN = 16 * ONNC_LANES };
  (void)layer;
  float *to = target;
  const float *from = source;
  if (length < ONNC_LANES || length >= LONG_RUN) {
    ONNC_ROLLED for (; count > 0; count--, to += to_stride, from += from_stride) {
      onnc_copy(to, from, length);
    }
    return;
  }
  ONNC_ROLLED for (int32_t done = 0; done < length; done += VECTORS * ONNC_LANES) {
    int32_t offsets[VECTORS];
    ONNC_UNROLLED for (int v = 0; v < VECTORS; v++) {
      offsets[v] = onnc_min(done + v * ONNC_LANES, length - ONNC_LANES);
    }
    ONNC_ROLLED for (int32_t run = 0; run < count; run++) {
      ONNC_UNROLLED for (int v = 0; v < VECTORS; v++) {
        onnc_store(to + run * to_stride + offsets[v],
                   onnc_load(from + run * from_stride + offsets[v]));
      }
    }
  }
}

static void conv_clear(void *to, int32_t count) { onnc_clear(to, count); }

ONNC_NOINLINE void conv_gather(const onnc_layer *layer, float *to, int32_t k, int32_t group,
                               int32_t pixel, int32_t count) {
  const onnc_patch_format format = {conv_copy_runs, conv_clear, sizeof(float), sizeof(float)};
  onnc_im2col(format, layer, to, k, group, (onnc_range){pixel, pixel + count});
}

ONNC_INTERNAL void onnc_conv(const onnc_conv_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t k = onnc_tap_count(g) * layer->inputs;
  const int32_t padded_n = onnc_ceil_div(layer->outputs, ONNC_LANES) * ONNC_LANES;
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_partition part =
      onnc_partition_of(task, layer->groups, pixels, layer->outputs, ONNC_GEMM_COLUMN_UNIT);
  const int32_t column = part.columns.begin;
  for (int32_t group = part.batch.begin; group < part.batch.end; group++) {
    for (int32_t row = part.rows.begin, m; row < part.rows.end; row += m) {
      m = onnc_even_block(part.rows.end - row, args->mc);
      conv_gather(layer, task->scratch, k, group, row, m);
      onnc_gemm(&(onnc_gemm_args){
          .a = task->scratch,
          .b = (const float *)layer->weights + (group * padded_n + column) * k,
          .c =
              onnc_results_at(&args->output, &layer->epilogue, (onnc_index){0, group, row, column}),
          .a_stride = k,
          .m = m,
          .n = part.columns.end - column,
          .k = k,
      });
    }
  }
}
