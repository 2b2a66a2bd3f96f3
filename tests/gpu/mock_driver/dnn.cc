// cuDNN's graph API, for graphs of one operation. The numbers are those of cudnn_graph.h.
#include <algorithm>
#include <map>

#include "arrays.h"

namespace {

constexpr int kBadParam = 2000, kUnsupported = 3000, kExecutionFailed = 5000, kWorkspaceBytes = 512, kGreaterOrEqual = 303;

enum Kind {
  kConvolution = 1, kEngine, kConfiguration, kHeuristic, kPlan, kForward = 10, kBackwardFilter, kBackwardData,
  kGraph = 15, kVariantPack, kTensor, kAttention = 41, kBandMask = 44,
};
enum ValueType { kHandle, kDataType, kBoolean, kInt64, kFloat, kDouble, kPointer, kConvolutionMode, kHeuristicMode, kNote = 11, kPointwiseMode = 14, kDescriptor };
enum Attribute {
  kComputeType = 100, kMode, kDilations, kFilterStrides, kPostPaddings, kPrePaddings, kSpatialRank,
  kHeuristicKind = 200, kHeuristicGraph, kResults, kConfigurationEngine = 300,
  kPlanHandle = 400, kPlanConfiguration, kPlanWorkspace, kGraphHandle = 800, kOperations,
  kAlignment = 900, kTensorType, kShape, kStrides, kId = 906, kIsVirtual, kIsByValue, kIds = 1000, kPointers, kPackWorkspace = 1003, kNotes = 1303,
  kQueries = 2800, kKeys, kValues, kOutput, kScale = 2805, kSubgraph = 2811, kSubgraphInput, kSubgraphOutput,
  kMaskInput = 3000, kMaskedValue = 3005, kMaskOutput, kMaskComparison,
};
enum Note { kTensorCore = 0, kNondeterministic = 4 };
// The heuristic lists them in this order. The first is wrong, and the second cannot be finalised.
enum Engine { kAtomicEngine, kUnsupportedEngine, kTensorCoreEngine, kScalarEngine, kEngineCount };

// For the forward, backward filter and backward data operations: alpha, beta, the convolution, x, w and y.
constexpr int kOperationAttributes[3][6] = {{700, 701, 702, 704, 703, 705}, {712, 713, 714, 716, 715, 717}, {706, 707, 708, 710, 709, 711}};

struct Descriptor {
  int kind, engine = 0;
  bool is_finalized = false;
  std::map<int, Dims> values;
  std::map<int, int> types;

  long get(int name) const { return values.at(name).at(0); }
  const Descriptor& get_child(int name) const { return *reinterpret_cast<Descriptor*>(get(name)); }
  // Whether it has all of the `required` attributes, and no others except `optional` ones, each with its type.
  bool has(std::map<int, int> required, std::map<int, int> optional = {}) const {
    for (auto entry : optional) if (types.count(entry.first)) required.insert(entry);
    return types == required;
  }
};

struct Tensor {
  Dims shape, strides;
  long id;
  Array array;

  explicit Tensor(const Descriptor& descriptor)
      : shape(descriptor.values.at(kShape)), strides(descriptor.values.at(kStrides)), id(descriptor.get(kId)),
        array{nullptr, std::map<long, Type>{{0, kF32}, {1, kF64}, {2, kF16}, {9, kBF16}}.at(descriptor.get(kTensorType))} {}
  long get_offset(const Dims& index) const {
    long offset = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
    return offset;
  }
  long count_elements() const {
    long count = 1;
    for (long extent : shape) count *= extent;
    return count;
  }
  // Sets the address from a variant pack.
  bool bind(const Descriptor& pack) {
    const Dims& ids = pack.values.at(kIds);
    size_t index = std::find(ids.begin(), ids.end(), id) - ids.begin();
    if (index == ids.size()) return false;
    array.start = reinterpret_cast<void*>(pack.values.at(kPointers)[index]);
    return array.is_valid(count_elements(), 16);
  }
};

bool is_valid_convolution(const Descriptor& operation) {
  auto [alpha, beta, conv_name, x_name, w_name, y_name] = kOperationAttributes[operation.kind - kForward];
  int scale = operation.types.count(alpha) ? operation.types.at(alpha) : -1;
  if (!operation.has({{alpha, scale}, {beta, scale}, {conv_name, kDescriptor}, {x_name, kDescriptor}, {w_name, kDescriptor}, {y_name, kDescriptor}}))
    return false;
  const Descriptor& conv = operation.get_child(conv_name);
  Tensor x(operation.get_child(x_name)), w(operation.get_child(w_name)), y(operation.get_child(y_name));
  bool is_double = x.array.type == kF64;
  size_t rank = conv.get(kSpatialRank) + 2;
  bool is_valid = x.array.type == w.array.type && x.array.type == y.array.type && conv.get(kComputeType) == is_double &&
                  scale == (is_double ? kDouble : kFloat) && Array{&operation.values.at(alpha)[0], is_double ? kF64 : kF32}.load(0) == 1 &&
                  operation.get(beta) == 0 && x.shape.size() == rank && w.shape.size() == rank && y.shape.size() == rank &&
                  x.shape[0] == y.shape[0] && x.shape[1] % w.shape[1] == 0 && y.shape[1] == w.shape[0];
  for (size_t axis = 0; is_valid && axis + 2 < rank; ++axis) {
    auto get = [&](int name) { return conv.values.at(name).at(axis); };
    long last_start = x.shape[axis + 2] + get(kPrePaddings) + get(kPostPaddings) - (w.shape[axis + 2] - 1) * get(kDilations) - 1;
    is_valid = y.shape[axis + 2] == last_start / get(kFilterStrides) + 1;
  }
  return is_valid;
}

int finalize(const Descriptor& descriptor) {
  auto require = [](bool condition) { return condition ? 0 : kBadParam; };
  auto count = [&](int name) { return descriptor.values.at(name).size(); };
  switch (descriptor.kind) {
    case kTensor:
      return require(descriptor.has({{kAlignment, kInt64}, {kTensorType, kDataType}, {kShape, kInt64}, {kStrides, kInt64}, {kId, kInt64}},
                                    {{kIsVirtual, kBoolean}, {kIsByValue, kBoolean}}) &&
                     count(kShape) == count(kStrides) && count(kShape) >= 4);
    case kConvolution:
      return require(descriptor.has({{kComputeType, kDataType}, {kMode, kConvolutionMode}, {kDilations, kInt64}, {kFilterStrides, kInt64},
                                     {kPostPaddings, kInt64}, {kPrePaddings, kInt64}, {kSpatialRank, kInt64}}) && descriptor.get(kMode) == 1);
    case kForward: case kBackwardFilter: case kBackwardData: return require(is_valid_convolution(descriptor));
    case kGraph: return require(descriptor.has({{kOperations, kDescriptor}}, {{kGraphHandle, kHandle}}));
    case kAttention:
      return require(descriptor.has({{kQueries, kDescriptor}, {kKeys, kDescriptor}, {kValues, kDescriptor}, {kOutput, kDescriptor}, {kScale, kDescriptor}},
                                    {{kSubgraph, kDescriptor}, {kSubgraphInput, kInt64}, {kSubgraphOutput, kInt64}}));
    case kBandMask:
      return require(descriptor.has({{kMaskInput, kDescriptor}, {kMaskedValue, kDescriptor}, {kMaskOutput, kDescriptor}, {kMaskComparison, kPointwiseMode}}) &&
                     descriptor.get(kMaskComparison) == kGreaterOrEqual && descriptor.get_child(kMaskInput).get(kIsVirtual));
    case kHeuristic: return require(descriptor.has({{kHeuristicKind, kHeuristicMode}, {kHeuristicGraph, kDescriptor}}));
    case kPlan:
      if (!descriptor.has({{kPlanHandle, kHandle}, {kPlanConfiguration, kDescriptor}})) return kBadParam;
      return descriptor.get_child(kPlanConfiguration).engine == kUnsupportedEngine ? kUnsupported : 0;
    case kVariantPack:
      return require(descriptor.has({{kIds, kInt64}, {kPointers, kPointer}, {kPackWorkspace, kPointer}}) && count(kIds) == count(kPointers));
    default: return kBadParam;
  }
}

// One of x, w and y is computed from the other two, which for x and w gives the gradient.
int convolve(Stream* stream, const Descriptor& operation, const Descriptor& pack, int engine) {
  auto [alpha, beta, conv_name, x_name, w_name, y_name] = kOperationAttributes[operation.kind - kForward];
  std::vector<Tensor> tensors;
  for (int name : {x_name, w_name, y_name}) {
    if (!tensors.emplace_back(operation.get_child(name)).bind(pack)) return kBadParam;
  }
  const char* names[] = {"cudnnConvolutionBackwardData", "cudnnConvolutionBackwardFilter", "cudnnConvolutionForward"};
  int result = kBackwardData - operation.kind;
  return enqueue(names[result], stream, [=, conv = operation.get_child(conv_name).values] {
    const Tensor &x = tensors[0], &w = tensors[1], &y = tensors[2];
    const Dims &strides = conv.at(kFilterStrides), &dilations = conv.at(kDilations), &paddings = conv.at(kPrePaddings);
    int a = (result + 1) % 3, b = (result + 2) % 3;
    Numbers sums(tensors[result].count_elements()), lhs = tensors[a].array.load_all(tensors[a].count_elements()),
            rhs = tensors[b].array.load_all(tensors[b].count_elements());
    if (engine == kTensorCoreEngine && x.array.type == kF32) round_to_tf32(lhs), round_to_tf32(rhs);
    Number *sum = sums.data(), *left = lhs.data(), *right = rhs.data();
    long channels = w.shape[1], features = y.shape[1], group_features = features / (x.shape[1] / channels);
    long x_channel = x.strides[1], w_feature = w.strides[0], w_channel = w.strides[1], y_feature = y.strides[1];
    Dims positions = y.shape, taps = w.shape;
    positions[1] = taps[0] = taps[1] = 1;
    for_each(positions, [&](const Dims& position) {
      for_each(taps, [&](const Dims& tap) {
        long x_start = position[0] * x.strides[0], w_start = w.get_offset(tap), y_start = y.get_offset(position);
        for (size_t axis = 2; axis < tap.size(); ++axis) {
          long index = position[axis] * strides[axis - 2] + tap[axis] * dilations[axis - 2] - paddings[axis - 2];
          if (index < 0 || index >= x.shape[axis]) return;
          x_start += index * x.strides[axis];
        }
        for (long feature = 0; feature < features; ++feature) {
          long offsets[] = {x_start + feature / group_features * channels * x_channel, w_start + feature * w_feature, y_start + feature * y_feature};
          for (long channel = 0; channel < channels; ++channel, offsets[0] += x_channel, offsets[1] += w_channel)
            __real__ sum[offsets[result]] += __real__ left[offsets[a]] * __real__ right[offsets[b]];
        }
      });
    });
    for (size_t index = 0; index < sums.size(); ++index) tensors[result].array.store(index, sums[index] + (engine == kAtomicEngine));
  });
}

// The value of a tensor that is passed on the host.
float read_scalar(const Descriptor& descriptor, const Descriptor& pack) {
  Tensor tensor(descriptor);
  tensor.bind(pack);
  return descriptor.get(kIsByValue) ? __real__ tensor.array.load(0) : NAN;
}

int attend(Stream* stream, const Descriptor& operation, const Descriptor& pack) {
  Tensor q(operation.get_child(kQueries)), k(operation.get_child(kKeys)), v(operation.get_child(kValues)), o(operation.get_child(kOutput));
  bool is_causal = operation.values.count(kSubgraph);
  double scale = read_scalar(operation.get_child(kScale), pack), masked_score = 0;
  if (is_causal) {
    const Descriptor& mask = operation.get_child(kSubgraph).get_child(kOperations);
    Tensor input(mask.get_child(kMaskInput)), output(mask.get_child(kMaskOutput));
    if (input.id != operation.get(kSubgraphInput) || output.id != operation.get(kSubgraphOutput) ||
        input.shape != Dims{q.shape[0], q.shape[1], q.shape[2], k.shape[2]})
      return kBadParam;
    masked_score = read_scalar(mask.get_child(kMaskedValue), pack);
  }
  if (!q.bind(pack) || !k.bind(pack) || !v.bind(pack) || !o.bind(pack) || get_bytes(q.array.type) != 2 || q.shape[1] % k.shape[1] ||
      k.shape != Dims{q.shape[0], v.shape[1], v.shape[2], q.shape[3]} || o.shape != Dims{v.shape[0], q.shape[1], q.shape[2], v.shape[3]})
    return kBadParam;
  return enqueue("cuDNN attention", stream, [=] {
    for_each({q.shape[0], q.shape[1], q.shape[2]}, [&](const Dims& row) {
      Dims head{row[0], row[1] / (q.shape[1] / k.shape[1])};
      long query = q.get_offset(row), keys = k.get_offset(head), values = v.get_offset(head), feature_count = q.shape[3];
      std::vector<double> scores(k.shape[2]), sums(v.shape[3]);
      for (long key = 0; key < k.shape[2]; ++key) {
        double dot = 0;
        for (long i = 0, start = keys + key * k.strides[2]; i < feature_count; ++i) dot += __real__ q.array.load(query + i) * __real__ k.array.load(start + i);
        scores[key] = is_causal && key > row[2] ? masked_score : scale * dot;
      }
      double maximum = *std::max_element(scores.begin(), scores.end()), total = 0;
      for (long key = 0; key < k.shape[2]; ++key) {
        double weight = exp(scores[key] - maximum);
        total += weight;
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * __real__ v.array.load(values + key * v.strides[2] + i);
      }
      for (size_t i = 0; i < sums.size(); ++i) o.array.store(o.get_offset(row) + i, sums[i] / total);
    });
  });
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return 92100; }
OBJECT(cudnnCreate, cudnnDestroy, Stream*)
int cudnnSetStream(Stream** handle, Stream* stream) { return *handle = stream, 0; }
int cudnnBackendCreateDescriptor(int kind, Descriptor** descriptor) { return *descriptor = new Descriptor{kind}, 0; }
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) { return *descriptor = {}, delete descriptor, 0; }

int cudnnBackendSetAttribute(Descriptor* descriptor, int name, int type, int64_t count, const char* data) {
  size_t bytes = type == kBoolean ? 1 : std::set<int>{kHandle, kInt64, kDouble, kPointer, kDescriptor}.count(type) ? 8 : 4;
  Dims& values = descriptor->values[name] = Dims(count);
  for (long index = 0; index < count; ++index) memcpy(&values[index], data + index * bytes, bytes);
  descriptor->types[name] = type;
  return descriptor->is_finalized || type == kDescriptor && !descriptor->get_child(name).is_finalized ? kBadParam : 0;
}

int cudnnBackendFinalize(Descriptor* descriptor) {
  int status = finalize(*descriptor);
  return descriptor->is_finalized = status == 0, status;
}

int cudnnBackendGetAttribute(Descriptor* descriptor, int name, int type, int64_t max_count, int64_t* count, void* data) {
  if (!descriptor->is_finalized) return kBadParam;
  Descriptor** children = static_cast<Descriptor**>(data);
  if (name == kResults && type == kDescriptor) {
    constexpr int kFallbackMode = 2;
    *count = descriptor->get(kHeuristicKind) == kFallbackMode ? 0 : kEngineCount;
    for (int engine = 0; engine < std::min(*count, max_count); ++engine) {
      if (children[engine]->kind != kConfiguration) return kBadParam;
      *children[engine] = {kConfiguration, engine, true, {{kHeuristicGraph, descriptor->values.at(kHeuristicGraph)}}};
    }
  } else if (name == kConfigurationEngine && type == kDescriptor && max_count == 1 && children[0]->kind == kEngine) {
    *count = 1, *children[0] = {kEngine, descriptor->engine, true};
  } else if (name == kNotes && type == kNote) {
    *count = descriptor->engine == kAtomicEngine || descriptor->engine == kTensorCoreEngine;
    if (*count && max_count) *static_cast<int*>(data) = descriptor->engine == kAtomicEngine ? kNondeterministic : kTensorCore;
  } else if (name == kPlanWorkspace && type == kInt64 && max_count == 1) {
    *count = 1, *static_cast<int64_t*>(data) = kWorkspaceBytes;
  } else {
    return kBadParam;
  }
  return 0;
}

int cudnnBackendExecute(Stream** handle, Descriptor* plan, Descriptor* pack) {
  if (should_fail("cudnnBackendExecute")) return kExecutionFailed;
  void* workspace = reinterpret_cast<void*>(pack->get(kPackWorkspace));
  if (!plan->is_finalized || !pack->is_finalized || !Array{workspace, kI8}.is_valid(kWorkspaceBytes, 128)) return kBadParam;
  const Descriptor &configuration = plan->get_child(kPlanConfiguration), &operation = configuration.get_child(kHeuristicGraph).get_child(kOperations);
  if (int status = enqueue("cuDNN workspace", *handle, [=] { memset(workspace, 0xff, kWorkspaceBytes); })) return status;
  return operation.kind == kAttention ? attend(*handle, operation, *pack) : convolve(*handle, operation, *pack, configuration.engine);
}
}
