/* The greatest pixel in each bin of each box, with the corners rounded to whole pixels. */
#include "kernels.h"

/* Halves go away from 0, as in Caffe, where the operator comes from. */
ONNC_INLINE float roi_rounded(float x) {
  return (float)__builtin_trunc((double)x + __builtin_copysign(0.5, x));
}

ONNC_INLINE int32_t roi_within(float place, int32_t extent) {
  return place > 0 ? (place < extent ? (int32_t)place : extent) : 0;
}

static onnc_range roi_pixels(const onnc_regions *regions, int32_t box, int32_t axis, int32_t bin) {
  const float start = roi_rounded(regions->boxes[4 * box + 1 - axis]);
  const float length = roi_rounded(regions->boxes[4 * box + 3 - axis]) - start + 1;
  const float step = (length < 1 ? 1 : length) / regions->bins[axis];
  return (onnc_range){roi_within(start + __builtin_floorf(bin * step), regions->size[axis]),
                      roi_within(start + __builtin_ceilf((bin + 1) * step), regions->size[axis])};
}

ONNC_INTERNAL void onnc_roi_pool(const onnc_roi_pool_args *args, const onnc_task *task) {
  const onnc_regions *regions = &args->regions;
  const int32_t channels = regions->channels, bins = regions->bins[0] * regions->bins[1];
  const onnc_range boxes = onnc_range_of(task, regions->count);
  for (int32_t box = boxes.begin; box < boxes.end; box++) {
    const float *image = onnc_image_of(regions, box);
    if (!image) return;
    for (int32_t bin = 0; bin < bins; bin++) {
      const onnc_range rows = roi_pixels(regions, box, 0, bin / regions->bins[1]);
      const onnc_range columns = roi_pixels(regions, box, 1, bin % regions->bins[1]);
      const bool empty = rows.end <= rows.begin || columns.end <= columns.begin;
      float *restrict output = args->output + (box * bins + bin) * channels;
      for (int32_t c = 0; c < channels; c++) output[c] = empty ? 0 : -__builtin_inff();
      for (int32_t y = rows.begin; y < rows.end; y++) {
        for (int32_t x = columns.begin; x < columns.end; x++) {
          const float *pixel = image + (y * regions->size[1] + x) * channels;
          for (int32_t c = 0; c < channels; c++)
            output[c] = output[c] < pixel[c] ? pixel[c] : output[c];
        }
      }
    }
  }
}
