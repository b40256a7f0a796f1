// The benchmarks that a cell holds, with their types and axes spelled out.
#pragma once

#include <cuda_compare.h>

#include <deque>
#include <utility>

namespace cuda_compare {
namespace detail {

// One runnable benchmark: a function and a value for each axis.
struct Instance {
  std::string name;
  Function function;
  uint32_t process;
  std::vector<std::pair<std::string, int64_t>> params;
};

class Registration final : public Benchmark {
 public:
  std::vector<Instance> instances;

  // Makes a sweep: each benchmark so far becomes one for each value, with "/name=value" on its
  // name.
  Benchmark& axis(const char* name, std::vector<int64_t> values) override {
    std::vector<Instance> product;
    for (const Instance& instance : instances) {
      for (int64_t value : values) {
        product.push_back(instance);
        product.back().name += std::string("/") + name + "=" + std::to_string(value);
        product.back().params.emplace_back(name, value);
      }
    }
    instances.swap(product);
    return *this;
  }
  Benchmark& own_process() override { return needs(CUDA_COMPARE_OWN_PROCESS); }
  Benchmark& cold() override { return needs(CUDA_COMPARE_FIRST_USE); }

 private:
  // Asks for at least this much isolation. The constants rise with it, so the strictest request
  // wins.
  Benchmark& needs(uint32_t process) {
    for (Instance& instance : instances) {
      if (process > instance.process) instance.process = process;
    }
    return *this;
  }
};

// A function, because registration runs during static initialisation, in no fixed order.
__attribute__((visibility("hidden"))) inline std::deque<Registration>& registrations() {
  static std::deque<Registration> all;
  return all;
}

// Splits "float, pair<int, int>" at the commas between types. CUDA_COMPARE_TEMPLATE gives its types
// as one string, and each names a benchmark.
inline std::vector<std::string> split_types(const char* list) {
  std::vector<std::string> names(1);
  for (int depth = 0; *list; ++list) {
    depth += (*list == '<' || *list == '(') - (*list == '>' || *list == ')');
    if (*list == ',' && depth == 0) {
      names.emplace_back();
    } else if (*list != ' ' || !names.back().empty()) {
      names.back() += *list;
    }
  }
  return names;
}

// Registers a benchmark as its library loads; the CUDA_COMPARE_BENCHMARK and CUDA_COMPARE_TEMPLATE
// macros call this. A template has a function for each of `type_names`, which is otherwise null.
Benchmark& add(const char* name, const char* type_names, std::vector<Function> functions) {
  registrations().emplace_back();
  Registration& added = registrations().back();
  for (size_t i = 0; i < functions.size(); ++i) {
    const std::string suffix = type_names ? "/" + split_types(type_names).at(i) : "";
    added.instances.push_back(
        Instance{name + suffix, functions[i], CUDA_COMPARE_SHARED_PROCESS, {}});
  }
  return added;
}

// The benchmark with this index among all of the library's, which is how the C ABI names one, or
// null past the last.
inline const Instance* find_instance(size_t index) {
  for (const Registration& registration : registrations()) {
    if (index < registration.instances.size()) return &registration.instances[index];
    index -= registration.instances.size();
  }
  return nullptr;
}

}  // namespace detail
}  // namespace cuda_compare
