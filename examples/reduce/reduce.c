// The sum of an array, on one core and on THREADS.
#ifndef THREADS
#define THREADS 1
#endif

void serial(const int* x, int* total, int count) {
  int sum = 0;
  for (int i = 0; i < count; i++) sum += x[i];
  *total = sum;
}

void threaded(const int* x, int* total, int count) {
  int sum = 0;
#pragma omp parallel for num_threads(THREADS) reduction(+ : sum)
  for (int i = 0; i < count; i++) sum += x[i];
  *total = sum;
}
