/* The eigenvalues and eigenvectors of a symmetric matrix, by Jacobi's method: each rotation zeroes
   one pair of elements off the diagonal, and sweeps over all pairs converge quadratically. */

#define EIG_MAX_SWEEPS 60

/* Rotates two lines of a matrix, whose elements lie `step` apart. */
static void eig_rotate(double *p, double *q, int32_t step, int32_t n, double cosine, double sine) {
  for (int32_t i = 0; i < n * step; i += step) {
    const double old_p = p[i];
    p[i] = cosine * old_p - sine * q[i];
    q[i] = sine * old_p + cosine * q[i];
  }
}

/* Returns whether the pair at (p, q) was large enough to need it. */
static bool eig_zero_pair(double *a, double *vectors, int32_t n, int32_t p, int32_t q) {
  const double off = a[p * n + q], first = a[p * n + p], second = a[q * n + q];
  if (__builtin_fabs(off) <= 0x1p-56 * (__builtin_fabs(first) + __builtin_fabs(second))) {
    return false;
  }
  /* The smaller root of t^2 + 2 t theta = 1, in the form that does not cancel. */
  const double theta = (second - first) / (2 * off);
  const double tangent = 1 / (theta + __builtin_copysign(__builtin_sqrt(theta * theta + 1), theta));
  const double cosine = 1 / __builtin_sqrt(tangent * tangent + 1), sine = tangent * cosine;
  eig_rotate(a + p, a + q, n, n, cosine, sine);
  eig_rotate(a + p * n, a + q * n, 1, n, cosine, sine);
  eig_rotate(vectors + p, vectors + q, n, n, cosine, sine);
  a[p * n + q] = a[q * n + p] = 0;
  return true;
}

/* Column i of `vectors` belongs to values[i]. They come in no particular order. */
static void eig_symmetric(double *values, double *vectors, double *work, const double *matrix,
                          int32_t n) {
  for (int32_t i = 0; i < n * n; i++) {
    work[i] = matrix[i];
    vectors[i] = i / n == i % n;
  }
  bool rotated = true;
  for (int32_t sweep = 0; rotated && sweep < EIG_MAX_SWEEPS; sweep++) {
    rotated = false;
    for (int32_t p = 0; p < n; p++) {
      for (int32_t q = p + 1; q < n; q++) rotated |= eig_zero_pair(work, vectors, n, p, q);
    }
  }
  for (int32_t i = 0; i < n; i++) values[i] = work[i * n + i];
}
