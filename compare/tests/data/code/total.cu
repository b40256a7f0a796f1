#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
struct Range {
  float lo, hi;
};
struct Widen {
  __host__ __device__ Range operator()(Range a, Range b) const {
    return {a.lo < b.lo ? a.lo : b.lo, a.hi > b.hi ? a.hi : b.hi};
  }
};
Range bounds(const Range* p, int n) {
  return thrust::reduce(thrust::device, p, p + n, Range{1e30f, -1e30f}, Widen{});
}
