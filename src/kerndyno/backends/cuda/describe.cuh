// Describes an entry's parameters as numbers: 16 * size + 2 * kind + is_pointer. Under NVRTC it follows the source, and
// the mangled name of kerndyno_describe<...> spells them out. Every name has a prefix, as the user's macros are in force.
struct __half;
struct __nv_bfloat16;

template <class kerndyno_t, class = void> struct kerndyno_code { enum { kerndyno_is = 0 }; };
template <class kerndyno_t> struct kerndyno_code<kerndyno_t, decltype(void(sizeof(kerndyno_t)))> {
  enum { kerndyno_is = 16 * sizeof(kerndyno_t) };
};
#define KERNDYNO_CODE(kerndyno_t, kerndyno_size, kerndyno_kind) \
  template <> struct kerndyno_code<kerndyno_t> { enum { kerndyno_is = 16 * kerndyno_size + 2 * kerndyno_kind }; };
KERNDYNO_CODE(short, 2, 1) KERNDYNO_CODE(int, 4, 1) KERNDYNO_CODE(long, 8, 1) KERNDYNO_CODE(long long, 8, 1)
KERNDYNO_CODE(unsigned short, 2, 2) KERNDYNO_CODE(unsigned, 4, 2) KERNDYNO_CODE(unsigned long, 8, 2)
KERNDYNO_CODE(unsigned long long, 8, 2) KERNDYNO_CODE(__half, 2, 3) KERNDYNO_CODE(float, 4, 3)
KERNDYNO_CODE(double, 8, 3) KERNDYNO_CODE(__nv_bfloat16, 2, 4) KERNDYNO_CODE(void, 0, 0)

template <class kerndyno_t> struct kerndyno_parameter : kerndyno_code<kerndyno_t> {};
template <class kerndyno_t> struct kerndyno_parameter<kerndyno_t*> {
  enum { kerndyno_is = kerndyno_code<kerndyno_t>::kerndyno_is + 1 };
};
template <class kerndyno_t> struct kerndyno_parameter<const kerndyno_t*> : kerndyno_parameter<kerndyno_t*> {};
template <class kerndyno_t> struct kerndyno_parameter<kerndyno_t* __restrict__> : kerndyno_parameter<kerndyno_t*> {};

template <int...> struct kerndyno_codes {};
template <class> struct kerndyno_signature;
template <class... kerndyno_t> struct kerndyno_signature<void(kerndyno_t...)> {
  typedef kerndyno_codes<kerndyno_parameter<kerndyno_t>::kerndyno_is...> kerndyno_is;
};
#ifdef __CUDACC_RTC__
template <class> __device__ char kerndyno_describe;
#endif
