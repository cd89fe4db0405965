#include "float/separable.h"
#include "float/gemm.h"

static void separable_expand(const onnc_depthwise_args *depthwise, float *line, int32_t image,
                             int32_t y, int32_t pixels, onnc_range channels) {
  const onnc_separable_args *args = (const onnc_separable_args *)depthwise;
  const onnc_pointwise *layer = &args->expansion;
  const int32_t *size = depthwise->layer.geometry.input, n = channels.end - channels.begin;
  const int32_t pixel = (image * size[ONNC_HEIGHT] + y) * size[ONNC_WIDTH];
  const onnc_index corner = {0, 0, pixel, channels.begin};
  /* The activation is faster on a whole line than on each register tile. */
  onnc_epilogue linear;
  linear.residual.row_stride = layer->epilogue.residual.row_stride;
  linear.low = layer->epilogue.low, linear.high = layer->epilogue.high, linear.activation = NULL;
  onnc_gemm(&(onnc_gemm_args){
      .a = (const float *)args->source.data + pixel * args->source.row_stride,
      .b = layer->weights + channels.begin * layer->channels,
      .c = {&linear, onnc_element(&layer->epilogue.bias, corner),
            onnc_element(&layer->epilogue.residual, corner), line, ONNC_DEPTHWISE_CHANNELS},
      .a_stride = args->source.row_stride,
      .m = pixels,
      .n = n,
      .k = layer->channels,
  });
  if (layer->epilogue.activation)
    layer->epilogue.activation(line, pixels, ONNC_DEPTHWISE_CHANNELS, n);
}

static void separable_project(const onnc_depthwise_args *depthwise, const float *band,
                              onnc_range pixels) {
  const onnc_separable_args *args = (const onnc_separable_args *)depthwise;
  const onnc_pointwise *layer = &args->projection;
  onnc_gemm(&(onnc_gemm_args){
      .a = band,
      .b = layer->weights,
      .c = onnc_results_at(&args->output, &layer->epilogue, (onnc_index){.row = pixels.begin}),
      .a_stride = depthwise->layer.groups,
      .m = pixels.end - pixels.begin,
      .n = layer->channels,
      .k = depthwise->layer.groups,
  });
}

ONNC_INTERNAL void onnc_separable(const onnc_separable_args *args, const onnc_task *task) {
  /* Each task expands the rows at its edges for itself, so there are no more than threads. */
  onnc_task merged = *task;
  if (ONNC_THREADS > 1 && args->expansion.weights) {
    const int32_t parts = onnc_max(task->count / onnc_thread_count(), 1);
    if (task->index % parts) return;
    merged.index /= parts, merged.count = onnc_ceil_div(task->count, parts);
  }
  onnc_depthwise_between(&args->depthwise, &args->output, &merged,
                         args->expansion.weights ? separable_expand : onnc_depthwise_copy,
                         args->projection.weights ? separable_project : NULL);
}
