// Weakly compressible SPH (Monaghan 1994) with the cubic spline and the artificial viscosity of Monaghan 1992: what one
// pair of particles adds, and how one particle moves. Shared by the C and CUDA kernels; physics.wgsl is its twin.
#pragma once

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define ALIGNED __align__(16)
INLINE float root(float x) { return sqrtf(x); }
INLINE double root(double x) { return sqrt(x); }
INLINE float larger(float a, float b) { return fmaxf(a, b); }
INLINE double larger(double a, double b) { return fmax(a, b); }
INLINE float smaller(float a, float b) { return fminf(a, b); }
INLINE double smaller(double a, double b) { return fmin(a, b); }
// a b + c, or zero if that is more. It is never above 1, and saturation is free, but only where it is spelled out.
INLINE float ramp(float a, float b, float c) {
  asm("fma.rn.ftz.sat.f32 %0, %1, %2, %0;" : "+f"(c) : "f"(a), "f"(b));
  return c;
}
INLINE double ramp(double a, double b, double c) { return fmax(a * b + c, 0.0); }
#else
#define INLINE static inline __attribute__((always_inline))
#define ALIGNED
INLINE elem_t root(elem_t x) { return _Generic(x, float: __builtin_sqrtf(x), double: __builtin_sqrt(x)); }
// A NaN for `a` gives `b`, as on the GPU, so a simulation that blows up still indexes within its grid.
INLINE elem_t larger(elem_t a, elem_t b) { return a > b ? a : b; }
INLINE elem_t smaller(elem_t a, elem_t b) { return a < b ? a : b; }
INLINE elem_t ramp(elem_t a, elem_t b, elem_t c) { return larger(a * b + c, 0); }
#endif

// As Fluid.packed in fluid.py lays it out. `radius` is the spline's support: twice the smoothing length.
typedef struct {
  elem_t box[3], radius, gravity[3], dt, mass, rest_density, sound_speed, viscosity, restitution, walls;
} Fluid;

typedef struct { elem_t x, y, z; } Vector;
// What the force between two particles needs of each, as two loads. `stress` is pressure over density squared.
typedef struct ALIGNED { Vector at; elem_t stress; } Place;
typedef struct ALIGNED { Vector velocity; elem_t density; } Motion;
// The constants of the inner loops.
typedef struct { elem_t per_radius, softening, damping; } Spline;

INLINE Spline spline_of(const Fluid* fluid) {
  const elem_t h = fluid->radius / 2;
  const Spline spline = {1 / fluid->radius, h * h / 100, 2 * fluid->viscosity * fluid->sound_speed * h};
  return spline;
}

INLINE Vector minus(Vector a, Vector b) {
  const Vector difference = {a.x - b.x, a.y - b.y, a.z - b.z};
  return difference;
}

// Never zero, so a particle needs no test to meet itself or another at the same place.
INLINE elem_t squared(Vector d) { return (elem_t)1e-30 + d.x * d.x + d.y * d.y + d.z * d.z; }

// The spline, up to a factor. It is zero beyond the radius.
INLINE elem_t weight(Spline spline, Vector a, Vector b) {
  const elem_t r = root(squared(minus(a, b)));
  const elem_t outer = ramp(r, -spline.per_radius, (elem_t)1), inner = ramp(r, -2 * spline.per_radius, (elem_t)1);
  return (outer + outer) * (outer * outer) - inner * inner * inner;
}

INLINE elem_t density_from(const Fluid* fluid, elem_t weights) {
  const elem_t radius = fluid->radius;
  return weights * (fluid->mass * (elem_t)(8 / 3.141592653589793) / (radius * radius * radius));
}

// Tait's equation. Pressure stops at zero, or the thin layer at a free surface would pull itself into clumps.
INLINE elem_t stress_at(const Fluid* fluid, elem_t density) {
  const elem_t ratio = density / fluid->rest_density, cubed = ratio * ratio * ratio;
  const elem_t stiffness = fluid->rest_density * fluid->sound_speed * fluid->sound_speed / 7;
  return stiffness * larger(cubed * cubed * ratio - 1, (elem_t)0) / (density * density);
}

// Adds b's push on a, up to a factor: pressure, and viscosity while they approach. a's push on b is its exact opposite.
INLINE Vector pushed(Vector sum, Spline spline, Place a, Motion of_a, Place b, Motion of_b) {
  const Vector d = minus(a.at, b.at), v = minus(of_a.velocity, of_b.velocity);
  const elem_t r2 = squared(d), r = root(r2);
  const elem_t outer = ramp(r, -spline.per_radius, (elem_t)1), inner = ramp(r, -2 * spline.per_radius, (elem_t)1);
  const elem_t approach = smaller(v.x * d.x + v.y * d.y + v.z * d.z, (elem_t)0);
  // Both terms over the viscous one's denominator, which leaves one division.
  const elem_t under = (of_a.density + of_b.density) * (r2 + spline.softening);
  const elem_t over = (a.stress + b.stress) * under - spline.damping * approach;
  const elem_t size = over * (outer * outer - inner * inner) / (under * r);
  const Vector total = {sum.x + size * d.x, sum.y + size * d.y, sum.z + size * d.z};
  return total;
}

INLINE Vector row_of(const elem_t* array, int particle) {
  const elem_t* row = array + 3 * particle;
  const Vector vector = {row[0], row[1], row[2]};
  return vector;
}

// Symplectic Euler: the new velocity moves the particle. A wall mirrors it back, and reverses its velocity.
INLINE void move_along(const Fluid* fluid, int axis, elem_t x, elem_t v, elem_t push, elem_t* position,
                       elem_t* velocity) {
  const elem_t far = fluid->box[axis];
  v += fluid->dt * (density_from(fluid, push) * 6 / fluid->radius + fluid->gravity[axis]);
  x += fluid->dt * v;
  if (fluid->walls != 0 && (x < 0 || x > far)) {
    x = x < 0 ? smaller(-x, far) : larger(far - (x - far), (elem_t)0);
    v *= -fluid->restitution;
  }
  position[axis] = x;
  velocity[axis] = v;
}

INLINE void move(const Fluid* fluid, int particle, Vector x, Vector v, Vector push, elem_t* position,
                 elem_t* velocity) {
  move_along(fluid, 0, x.x, v.x, push.x, position + 3 * particle, velocity + 3 * particle);
  move_along(fluid, 1, x.y, v.y, push.y, position + 3 * particle, velocity + 3 * particle);
  move_along(fluid, 2, x.z, v.z, push.z, position + 3 * particle, velocity + 3 * particle);
}
