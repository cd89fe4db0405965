/* Gaussian elimination with partial pivoting. */
#include "special/determinant.h"

static double determinant_in_place(double *matrix, int32_t order) {
  double product = 1;
  for (int32_t column = 0; column < order; column++) {
    double *const top = matrix + column * order, *const end = matrix + order * order;
    double *pivot = top;
    for (double *row = top + order; row < end; row += order)
      if (__builtin_fabs(row[column]) > __builtin_fabs(pivot[column]) || row[column] != row[column])
        pivot = row;
    product *= pivot == top ? pivot[column] : -pivot[column];
    if (pivot[column] == 0) continue;
    for (int32_t i = column; i < order; i++) {
      const double displaced = top[i];
      top[i] = pivot[i];
      pivot[i] = displaced;
    }
    for (double *row = top + order; row < end; row += order) {
      const double factor = row[column] / top[column];
      for (int32_t i = column + 1; i < order; i++) row[i] -= factor * top[i];
    }
  }
  return product;
}

ONNC_INTERNAL void onnc_determinant(const onnc_determinant_args *args, const onnc_task *task) {
  const int32_t size = args->order * args->order;
  double *const copy = task->scratch;
  const onnc_range range = onnc_range_of(task, args->count);
  for (int32_t index = range.begin; index < range.end; index++) {
    for (int32_t i = 0; i < size; i++) copy[i] = args->matrices[index * size + i];
    args->output[index] = determinant_in_place(copy, args->order);
  }
}
