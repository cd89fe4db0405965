#include "special/regions.h"

/* The image that a box lies in; NULL, after a fault, if there is none. */
ONNC_INLINE const float *regions_image(const onnc_regions *regions, int32_t box) {
  const int64_t image = regions->images[box];
  if (image >= 0 && image < regions->batch)
    return regions->pixels + image * regions->size[0] * regions->size[1] * regions->channels;
  onnc_fault(ONNC_INDEX_OUT_OF_RANGE);
  return NULL;
}

/* Along one side of a bin. A box far larger than any image must not stall the run. */
#define ALIGN_MAX_SAMPLES 0x1p16f

typedef struct {
  float start, bin;
  int32_t samples, extent;
} align_axis;

typedef struct {
  int32_t pixel[2];
  float weight[2];
} align_taps;

static align_axis align_along(const onnc_roi_align_args *args, const float *box, int32_t axis) {
  const float start = box[1 - axis], length = box[3 - axis] - start;
  const float bin = (length < 1 && !args->may_be_tiny ? 1 : length) / args->regions.bins[axis];
  const float samples = args->samples ? args->samples : __builtin_ceilf(bin);
  if (samples > ALIGN_MAX_SAMPLES) onnc_fault(ONNC_SIZE_OUT_OF_RANGE);
  const bool counts = samples > 0 && samples <= ALIGN_MAX_SAMPLES;
  return (align_axis){start, bin, counts ? (int32_t)samples : 0, args->regions.size[axis]};
}

/* A sample within one pixel of the edge moves to the edge. One further out has no weight. */
ONNC_INLINE bool align_sample(align_axis axis, int32_t bin, int32_t sample, align_taps *taps) {
  float place = axis.start + bin * axis.bin + (sample + 0.5f) * axis.bin / axis.samples;
  if (!(place >= -1 && place <= axis.extent)) return false;
  place = place < 0 ? 0 : place > axis.extent - 1 ? axis.extent - 1 : place;
  const int32_t pixel = onnc_min((int32_t)place, axis.extent - 1);
  const float fraction = place - pixel;
  *taps = (align_taps){{pixel, onnc_min(pixel + 1, axis.extent - 1)}, {1 - fraction, fraction}};
  return true;
}

/* As ONNX defines it, the greatest is that of the weighted pixels, not of the samples. */
static void align_bin(float *restrict output, const float *image, int32_t channels, bool greatest,
                      align_axis down, int32_t row, align_axis across, int32_t column) {
  const float count = (float)down.samples * across.samples;
  bool misses = count == 0;
  for (int32_t c = 0; c < channels; c++) output[c] = greatest ? -__builtin_inff() : 0;
  for (int32_t i = 0; i < down.samples; i++) {
    align_taps y, x;
    const bool row_inside = align_sample(down, row, i, &y);
    misses |= !row_inside;
    for (int32_t j = 0; row_inside && j < across.samples; j++) {
      const bool inside = align_sample(across, column, j, &x);
      misses |= !inside;
      for (int32_t tap = 0; inside && tap < 4; tap++) {
        const float *pixel =
            image + (y.pixel[tap / 2] * across.extent + x.pixel[tap % 2]) * channels;
        const float weight = y.weight[tap / 2] * x.weight[tap % 2];
        for (int32_t c = 0; c < channels; c++) {
          const float term = weight * pixel[c];
          output[c] = !greatest ? output[c] + term : output[c] < term ? term : output[c];
        }
      }
    }
  }
  for (int32_t c = 0; c < channels; c++) {
    if (!greatest && count > 0) output[c] /= count;
    if (greatest && misses && output[c] < 0) output[c] = 0;
  }
}

ONNC_INTERNAL void onnc_roi_align(const onnc_roi_align_args *args, const onnc_task *task) {
  const onnc_regions *regions = &args->regions;
  const int32_t columns = regions->bins[1], bins = regions->bins[0] * columns;
  const onnc_range boxes = onnc_range_of(task, regions->count);
  for (int32_t box = boxes.begin; box < boxes.end; box++) {
    const float *image = regions_image(regions, box);
    if (!image) return;
    const align_axis down = align_along(args, regions->boxes + 4 * box, 0);
    const align_axis across = align_along(args, regions->boxes + 4 * box, 1);
    for (int32_t bin = 0; bin < bins; bin++)
      align_bin(args->output + (box * bins + bin) * regions->channels, image, regions->channels,
                args->greatest, down, bin / columns, across, bin % columns);
  }
}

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
    const float *image = regions_image(regions, box);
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
