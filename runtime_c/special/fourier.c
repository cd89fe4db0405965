/* Stockham's FFT, with a pass for each prime factor of the length. It needs no reordering, and
   takes time in proportion to the length times the sum of those factors. */
#include "special/fourier.h"
#include "vector.h"

typedef onnc_f64x2 fourier_complex;

ONNC_INLINE fourier_complex fourier_times(fourier_complex a, fourier_complex b) {
  return a * b[0] + (fourier_complex){-a[1], a[0]} * b[1];
}

/* Turns `stride` interleaved transforms of `radix * rest` points into `radix` times as many. */
static void fourier_pass(fourier_complex *to, const fourier_complex *from,
                         const fourier_complex *roots, int32_t stride, int32_t radix,
                         int32_t rest) {
  const int32_t span = stride * rest, length = span * radix;
  for (int32_t place = 0; place < span; place += stride) {
    for (int32_t part = 0; part < radix; part++, to += stride) {
      for (int32_t lane = 0; lane < stride; lane++) {
        fourier_complex sum = from[place + lane];
        for (int32_t term = 1, power = 0; term < radix; term++) {
          power += part * span - (power < length - part * span ? 0 : length);
          sum += fourier_times(from[term * span + place + lane], roots[power]);
        }
        to[lane] = fourier_times(sum, roots[part * place]);
      }
    }
  }
}

/* Models take the phase of a spectrum, so it must not be left to rounding. This moves no bin by
   more than 2^-21 of their root mean square, and changes no magnitude that float32 could show. */
static void fourier_settle_phases(fourier_complex *bins, const fourier_complex *samples,
                                  int32_t length) {
  double energy = 0;
  for (int32_t i = 0; i < length; i++) energy += samples[i][0] * samples[i][0];
  const double trace = __builtin_sqrt(energy) * 0x1p-56;
  /* A bin that holds only the rounding of the samples gets the phase of zero, which is 0. */
  for (int32_t i = 0; i < length; i++) {
    const double power = bins[i][0] * bins[i][0] + bins[i][1] * bins[i][1];
    if (power < energy * 0x1p-44) bins[i] = (fourier_complex){__builtin_sqrt(power) + trace, 0};
  }
  /* The first bin is real, so PyTorch gives it a phase of 0 or pi. ONNX has no atan2, and what
     exporters write for it gives -pi unless the imaginary part is above zero. */
  if (trace < __builtin_inf()) bins[0][1] = trace;
}

ONNC_INTERNAL void onnc_fourier(const onnc_fourier_args *args, const onnc_task *task) {
  const int32_t length = args->length;
  int32_t radices[32], passes = 0;
  for (int32_t left = length, radix = 2; left > 1; radix++)
    for (; left % radix == 0; left /= radix) radices[passes++] = radix;

  const onnc_range rows = onnc_range_of(task, args->rows);
  for (int32_t row = rows.begin; row < rows.end; row++) {
    const fourier_complex *const source = (const fourier_complex *)args->source + row * length;
    const fourier_complex *from = source;
    fourier_complex *const output = (fourier_complex *)args->output + row * length;
    output[0] = from[0]; /* All that a length of 1 needs. */
    for (int32_t pass = 0, stride = 1; pass < passes; stride *= radices[pass++]) {
      fourier_complex *const to = (passes - pass) % 2 ? output : task->scratch;
      fourier_pass(to, from, (const fourier_complex *)args->roots, stride, radices[pass],
                   length / stride / radices[pass]);
      from = to;
    }
    if (args->settles_phases) fourier_settle_phases(output, source, length);
  }
}
