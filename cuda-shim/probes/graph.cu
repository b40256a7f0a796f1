// Each stage in the life of a graph, beside the same work launched into a stream.
#include "chain.cuh"

// CUDA 12 changed both calls and kept their names, so newer headers cannot describe the old ones.
#if CUDA_COMPARE_RUNTIME < 12000
extern "C" cudaError_t instantiate_before_12(cudaGraphExec_t*, cudaGraph_t, cudaGraphNode_t*, char*,
                                             size_t) asm("cudaGraphInstantiate");
extern "C" cudaError_t update_before_12(cudaGraphExec_t, cudaGraph_t, cudaGraphNode_t*,
                                        cudaGraphExecUpdateResult*) asm("cudaGraphExecUpdate");
#endif

namespace {

__global__ void empty_node() {}

// A chain of `kernels` links.
struct Line {
  explicit Line(State& state)
      : chain(make_chain(state, kSmallChain)), kernels(state.param("kernels")) {}
  void issue(cudaStream_t stream) { launch_links(chain, kernels, stream); }
  void verify(State& state) { verify_chain(state, chain, kernels); }

  Chain chain;
  int kernels;
};

// Four chains side by side, forked from one stream and joined to it.
struct ForkJoin {
  explicit ForkJoin(State& state) : branches(kWidth) {
    for (int i = 0; i < kWidth; ++i) chains.push_back(make_chain(state, kSmallChain));
  }
  void issue(cudaStream_t stream) {
    branches.run(stream, kWidth, [&](cudaStream_t branch, int i) {
      launch_links(chains[i], kernels / kWidth, branch);
    });
  }
  void verify(State& state) {
    for (const Chain& chain : chains) verify_chain(state, chain, kernels / kWidth);
  }

  static constexpr int kWidth = 4;
  Branches branches;
  std::vector<Chain> chains;
  int kernels = 20;
};

struct EmptyNodes {
  explicit EmptyNodes(State& state) : kernels(state.param("kernels")) {}
  void issue(cudaStream_t stream) {
    for (int i = 0; i < kernels; ++i) empty_node<<<1, 1, 0, stream>>>();
  }
  void verify(State&) {}

  int kernels;
};

template <class Shape>
struct Graph {
  explicit Graph(State& state) : shape(state), stream(state.stream()) {
    capture();
    instantiate();
  }

  // Records the shape's launches into a new graph, in place of the last one.
  void capture() {
    cudaGraph_t captured;
    CUDA_COMPARE_TRY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    shape.issue(stream);
    CUDA_COMPARE_TRY(cudaStreamEndCapture(stream, &captured));
    graph.reset(captured);
  }

  // Makes a new executable from the graph, through whichever form of the call the linked runtime
  // has.
  void instantiate() {
    cudaGraphExec_t made;
#if CUDA_COMPARE_RUNTIME < 12000
    CUDA_COMPARE_TRY(instantiate_before_12(&made, graph.get(), nullptr, nullptr, 0));
#else
    CUDA_COMPARE_TRY(cudaGraphInstantiate(&made, graph.get(), 0));
#endif
    executable.reset(made);
  }

  // Brings the executable in line with the graph that was captured last, through whichever form of
  // the call the linked runtime has.
  void update() {
#if CUDA_COMPARE_RUNTIME < 12000
    cudaGraphNode_t refused;
    cudaGraphExecUpdateResult result;
    CUDA_COMPARE_TRY(update_before_12(executable.get(), graph.get(), &refused, &result));
#else
    cudaGraphExecUpdateResultInfo result;
    CUDA_COMPARE_TRY(cudaGraphExecUpdate(executable.get(), graph.get(), &result));
#endif
  }

  void launch() { CUDA_COMPARE_TRY(cudaGraphLaunch(executable.get(), stream)); }

  Shape shape;
  cudaStream_t stream;
  Owned<cudaGraph_t> graph{nullptr, cudaGraphDestroy};
  Owned<cudaGraphExec_t> executable{nullptr, cudaGraphExecDestroy};
};

// Chooses the times to measure. Enqueue and device times need the stream held back while all
// launches are queued, and the queue is too short for a long chain, which gets only the round trip.
template <class Shape>
unsigned metrics_for(const Shape& shape) {
  return shape.kernels <= 100 ? kAllTimes : unsigned(cuda_compare::round_trip);
}

// Measures what capturing a graph costs the host. Destroying the last one is not timed.
template <class Shape>
void capture(State& state) {
  Graph<Shape> graph(state);
  state.reset([&] { graph.graph.reset(); });
  state.time_call([&] { graph.capture(); });
}

// Measures what instantiating a graph costs the host. Destroying the last executable is not timed.
template <class Shape>
void instantiate(State& state) {
  Graph<Shape> graph(state);
  state.reset([&] { graph.executable.reset(); });
  state.time_call([&] { graph.instantiate(); });
}

// Measures a graph's first launch, apart from later ones. So each call gets a new executable, whose
// making is not timed.
template <class Shape>
void first_launch(State& state) {
  Graph<Shape> graph(state);
  graph.shape.verify(state);
  state.reset([&] { graph.instantiate(); });
  state.time([&] { graph.launch(); }, cuda_compare::round_trip);
}

// Measures each later launch of a graph, which is what a program that reuses one pays.
template <class Shape>
void replay(State& state) {
  Graph<Shape> graph(state);
  graph.shape.verify(state);
  state.gpu_steps(graph.shape.kernels);
  state.time([&] { graph.launch(); }, metrics_for(graph.shape));
}

// Measures updating an executable from a newly captured graph, to set beside instantiating it
// again.
template <class Shape>
void update(State& state) {
  Graph<Shape> graph(state);
  state.reset([&] { graph.capture(); });
  state.time_call([&] { graph.update(); });
}

// Measures a graph's work as plain launches, which is the time that replaying the graph must beat.
template <class Shape>
void in_stream(State& state) {
  Shape shape(state);
  shape.verify(state);
  const cudaStream_t stream = state.stream();
  state.time([&] { shape.issue(stream); }, metrics_for(shape));
}

#define GRAPH_STAGE(name, stage)                                                          \
  CUDA_COMPARE_BENCHMARK("graph/" name, stage<Line>).axis("kernels", {1, 10, 100, 1000}); \
  CUDA_COMPARE_BENCHMARK("graph/" name "/fork-join", stage<ForkJoin>)

GRAPH_STAGE("capture", capture);
GRAPH_STAGE("instantiate", instantiate);
GRAPH_STAGE("first-launch", first_launch);
GRAPH_STAGE("replay", replay);
GRAPH_STAGE("update", update);
GRAPH_STAGE("stream", in_stream);
CUDA_COMPARE_BENCHMARK("graph/empty", replay<EmptyNodes>).axis("kernels", {100});

}  // namespace
