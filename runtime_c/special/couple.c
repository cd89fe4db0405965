/* Pairwise coupling, the second method of Wu, Lin and Weng (2004). With r[i][j] the chance that i
   beats j, it minimises the sum of (r[j][i] p[i] - r[i][j] p[j])^2, which is p'Qp, over the p that
   sum to 1. At the minimum each element of Qp equals p'Qp. It stops where libsvm does, so that
   the results are those of scikit-learn. */
#include "special/couple.h"

static void couple_fill_matrix(double *q, const double *chances, int32_t n) {
  for (int32_t i = 0; i < n; i++) q[i * n + i] = 0;
  for (int32_t i = 0; i < n; i++) {
    for (int32_t j = i + 1; j < n; j++) {
      const double wins = *chances++, loses = 1 - wins;
      q[i * n + i] += loses * loses;
      q[j * n + j] += wins * wins;
      q[i * n + j] = q[j * n + i] = -wins * loses;
    }
  }
}

/* Sets qp to Qp, and returns p'Qp. */
static double couple_objective(double *qp, const double *q, const double *p, int32_t n) {
  double objective = 0;
  for (int32_t i = 0; i < n; i++) {
    qp[i] = 0;
    for (int32_t j = 0; j < n; j++) qp[i] += q[i * n + j] * p[j];
    objective += p[i] * qp[i];
  }
  return objective;
}

static void couple_solve(double *p, const double *q, double *qp, int32_t n) {
  for (int32_t i = 0; i < n; i++) p[i] = 1.0 / n;
  for (int32_t iteration = 0; iteration < onnc_max(100, n); iteration++) {
    double objective = couple_objective(qp, q, p, n);
    bool settled = true;
    for (int32_t i = 0; i < n; i++) settled &= __builtin_fabs(qp[i] - objective) < 0.005 / n;
    if (settled) return;
    /* Moves one probability at a time, and scales all back to a sum of 1. */
    for (int32_t i = 0; i < n; i++) {
      const double move = (objective - qp[i]) / q[i * n + i], sum = 1 + move;
      objective = (objective + move * (move * q[i * n + i] + 2 * qp[i])) / (sum * sum);
      p[i] += move;
      for (int32_t j = 0; j < n; j++) {
        qp[j] = (qp[j] + move * q[i * n + j]) / sum;
        p[j] /= sum;
      }
    }
  }
}

ONNC_INTERNAL void onnc_couple(const onnc_couple_args *args, const onnc_task *task) {
  const int32_t n = args->classes, pairs = n * (n - 1) / 2;
  double *q = task->scratch;
  const onnc_range range = onnc_range_of(task, args->samples);
  for (int32_t sample = range.begin; sample < range.end; sample++) {
    couple_fill_matrix(q, args->chances + sample * pairs, n);
    couple_solve(args->output + sample * n, q, q + n * n, n);
  }
}
