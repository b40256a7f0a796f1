// One kernel for each way in which a launch can reach memory, or be made.
#include <cooperative_groups.h>
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) printf("%s: error %d\n", #call, status), exit(1)

constexpr int kCount = 1 << 20, kThreads = 256, kBlocks = kCount / kThreads;

struct Node {
  Node* next;
  float* values;
};

__constant__ float scale;
__device__ float* hidden;
__device__ unsigned visits;

__device__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void deep(Node* list) {
  for (Node* node = list; node; node = node->next) hidden[place()] += scale * node->values[place()];
  if (place() == 0) ++visits;
}

__global__ void pooled(float* x) { x[place()] += 1; }
__global__ void mapped(float* x) { x[place()] += x[kCount + place()] + 2; }
__global__ void managed(float* x) { x[place()] += 3; }
__global__ void graph_first(float* x) { x[place()] += 4; }
__global__ void graph_second(float* x) { x[place()] *= 0.5f; }
__global__ void two_shapes(float* x) { x[place()] += 5; }

__global__ void cooperative(float* x) {
  x[place()] += 6;
  cooperative_groups::this_grid().sync();
  if (place() == 0) x[0] += x[gridDim.x * blockDim.x - 1];
}

__global__ void clustered(float* x) {
  x[place()] += cooperative_groups::this_cluster().block_rank();
}

__global__ void tensor_map(const __grid_constant__ CUtensorMap map, float* x) {
  __shared__ alignas(128) float tile[kThreads];
  tile[threadIdx.x] = x[place()] + 7;
  asm volatile("fence.proxy.async;");
  __syncthreads();
  if (threadIdx.x > 0) return;
  asm volatile(
      "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];" ::"l"(&map),
      "r"(place()), "r"((unsigned)__cvta_generic_to_shared(tile)));
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}

__global__ void textured(cudaTextureObject_t texture, float* x) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 40; ++i) sum += tex1Dfetch<float>(texture, (place() + 97 * i) % kCount);
  x[place()] = sum;
}

float* filled(float* x, int count = kCount) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = i % 1000;
  CHECK(cudaMemcpy(x, values.data(), 4 * count, cudaMemcpyDefault));
  return x;
}

float* fresh() {
  float* x;
  CHECK(cudaMalloc(&x, 4 * kCount));
  return filled(x);
}

// Two mappings that make one buffer.
float* of_mappings() {
  CUdeviceptr start;
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED};
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CHECK(cuMemAddressReserve(&start, 8 * kCount, 0, 0, 0));
  for (int half = 0; half < 2; ++half) {
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemCreate(&handle, 4 * kCount, &kind, 0));
    CHECK(cuMemMap(start + half * 4 * kCount, 4 * kCount, 0, handle, 0));
  }
  const CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(cuMemSetAccess(start, 8 * kCount, &access, 1));
  return filled((float*)start, 2 * kCount);
}

int main() {
  float *x = fresh(), *secret = fresh(), *joined = of_mappings(), *pool, *shared, factor = 0.25f;
  Node* list = nullptr;
  for (int i = 0; i < 3; ++i) {
    const Node node = {list, fresh()};
    CHECK(cudaMalloc(&list, sizeof node));
    CHECK(cudaMemcpy(list, &node, sizeof node, cudaMemcpyDefault));
  }
  CHECK(cudaMemcpyToSymbol(scale, &factor, sizeof factor));
  CHECK(cudaMemcpyToSymbol(hidden, &secret, sizeof secret));
  CHECK(cudaMallocAsync(&pool, 4 * kCount, 0));
  CHECK(cudaMallocManaged(&shared, 4 * kCount));
  filled(pool), filled(shared);

  CUtensorMap map;
  const cuuint64_t length = kCount, stride = 0;
  const cuuint32_t box = kThreads, step = 1;
  CHECK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, fresh(), &length, &stride,
                               &box, &step, {}, {}, {}, {}));
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {fresh(), cudaCreateChannelDesc<float>(), 4 * kCount};
  const cudaTextureDesc reading = {};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &reading, nullptr));

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  graph_first<<<kBlocks, kThreads, 0, stream>>>(x);
  graph_second<<<kBlocks, kThreads, 0, stream>>>(x);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphDestroy(graph));

  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t in_clusters = {kBlocks, kThreads, 0, 0, &cluster, 1};
  void* arguments[] = {&x};
  for (int i = 0; i < 10; ++i) {
    deep<<<kBlocks, kThreads>>>(list);
    pooled<<<kBlocks, kThreads>>>(pool);
    mapped<<<kBlocks, kThreads>>>(joined);
    managed<<<kBlocks, kThreads>>>(shared);
    textured<<<kBlocks, kThreads>>>(texture, x);
    CHECK(cudaGraphLaunch(executable, stream));
    two_shapes<<<kBlocks, kThreads>>>(x);
    two_shapes<<<kBlocks, kThreads / 2>>>(x);
    CHECK(cudaLaunchCooperativeKernel((void*)cooperative, 32, kThreads, arguments));
    CHECK(cudaLaunchKernelEx(&in_clusters, clustered, x));
    tensor_map<<<kBlocks, kThreads>>>(map, x);
  }
  float first;
  CHECK(cudaMemcpy(&first, x, sizeof first, cudaMemcpyDefault));
  printf("%f\n", first);
}
