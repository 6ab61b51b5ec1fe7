// c = a * b for square float matrices, a tile of ROWS by COLUMNS at a time, DEPTH deep. `n` is a multiple of each.
void matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n) {
  for (int i = 0; i < n * n; i++) c[i] = 0;
  for (int k0 = 0; k0 < n; k0 += DEPTH)
    for (int j0 = 0; j0 < n; j0 += COLUMNS)
      for (int i0 = 0; i0 < n; i0 += ROWS) {
        float sums[ROWS][COLUMNS] = {{0}};
        for (int k = k0; k < k0 + DEPTH; k++)
          for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++) sums[i][j] += a[(i0 + i) * n + k] * b[k * n + j0 + j];
        for (int i = 0; i < ROWS; i++)
          for (int j = 0; j < COLUMNS; j++) c[(i0 + i) * n + j0 + j] += sums[i][j];
      }
}
