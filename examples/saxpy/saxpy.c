// y = 2x + y, UNROLL elements at a time, on one core or on all.
void saxpy(const elem_t* restrict x, elem_t* restrict y, int count) {
  const int whole = count - count % UNROLL;
#if PARALLEL
#pragma omp parallel for
#endif
  for (int i = 0; i < whole; i += UNROLL)
    for (int k = 0; k < UNROLL; k++) y[i + k] += 2 * x[i + k];
  for (int i = whole; i < count; i++) y[i] += 2 * x[i];
}
