// Devices, memory, streams, events and graphs, with the statuses that cuda.h gives for misuse.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "device.h"

struct Graph;
struct Capture {
  Graph* graph;
  std::vector<Stream*> streams;
  // Each work, and those that it follows.
  std::vector<std::pair<Work, std::set<size_t>>> nodes;
  // The result of the last `cuStreamGetCaptureInfo`.
  std::vector<size_t> queried_tails;
};

// A conditional handle is the address of one. A kernel sets `value`, and its node resets it.
struct Condition {
  static constexpr unsigned kUnset = 0xcdcdcdcd;
  unsigned value = kUnset;
  Graph* owner;
  std::shared_ptr<Graph> body;
  Graph* body_address;
};

struct Graph {
  std::vector<Work> works;
  std::vector<std::shared_ptr<Condition>> conditions;
  Capture* capture = nullptr;

  void run() const { for (const Work& work : works) work(); }
  // Whether each condition has a node, whose body has been captured.
  bool is_complete() const {
    for (auto& condition : conditions) if (!condition->body || condition->body->works.empty() || !condition->body->is_complete()) return false;
    return !capture;
  }
};

// `CUgraphNodeParams`, for a conditional node.
struct NodeParams {
  int type, reserved[3];
  Condition* condition;
  int is_loop;
  unsigned body_count;
  Graph** bodies;
  int* context;
};

namespace {

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kInvalidContext = 201, kInvalidHandle = 400, kNotReady = 600, kCaptureUnjoined = 904;
constexpr int kPeerAccessUnsupported = 217, kPeerAccessAlreadyEnabled = 704, kCaptureUnsupported = 900;
constexpr int kBlockingSync = 1, kDeviceOrdinalAttribute = 9, kConditionalNode = 13;
constexpr size_t kMemoryBytes = 1ul << 30;

constexpr int kMaxDevices = 8;

struct Event { int device; unsigned flags = 0; size_t queue = 0, position = 0; std::shared_ptr<Capture> capture; std::set<size_t> tails; };
struct Queue {
  int device;
  std::deque<std::function<bool()>> gates;
  size_t finished = 0;
};

// Never destroyed, since the plugin's threads may outlive static objects.
struct State {
  std::recursive_mutex mutex;
  std::deque<Queue> queues;
  std::map<int, Stream> default_streams;
  std::set<std::pair<int, int>> peers;
  std::map<const char*, int> allocation_devices;
  size_t allocated = 0;
  std::map<const char*, size_t> allocations;
  std::map<std::string, int> calls;
  std::set<std::string> failing_calls;
}& state = *new State;
int contexts[kMaxDevices] = {0, 1, 2, 3, 4, 5, 6, 7};
thread_local int* context;

#define ENTER                        \
  std::lock_guard lock(state.mutex); \
  if (!context) return kInvalidContext

int allocate(char** address, size_t bytes) {
  ENTER;
  if (bytes == 0) return kInvalidValue;
  if (bytes > kMemoryBytes - state.allocated) return kOutOfMemory;
  *address = static_cast<char*>(memset(aligned_alloc(256, bytes), 0xcd, bytes));
  state.allocation_devices[*address] = *context;
  state.allocated += state.allocations[*address] = bytes;
  return 0;
}

int release(char* address) {
  ENTER;
  auto allocation = state.allocations.extract(address);
  if (!allocation) return kInvalidValue;
  state.allocated -= allocation.mapped();
  free(memset(address, 0xdd, allocation.mapped()));
  return 0;
}

bool is_complete(const Event& event) { return state.queues[event.queue].finished >= event.position; }

Stream create_stream() { return state.queues.push_back({*context}), Stream{*context, state.queues.size() - 1}; }

// Handles 0 and 1 name the legacy default stream of the current context.
Stream* resolve_stream(Stream* stream) {
  if (reinterpret_cast<size_t>(stream) > 1) return stream;
  if (!state.default_streams.count(*context)) state.default_streams[*context] = create_stream();
  return &state.default_streams[*context];
}

// Does a stream's next work, if it can.
bool advance(Queue& queue) {
  if (queue.gates.empty() || !queue.gates.front()()) return false;
  return queue.gates.pop_front(), ++queue.finished, true;
}

}  // namespace

int get_current_device() { return context ? *context : -1; }

void count_call(const char* name) { std::lock_guard(state.mutex), ++state.calls[name]; }

bool should_fail(const char* name) {
  std::lock_guard lock(state.mutex);
  return state.failing_calls.erase(name) || strstr(getenv("MOCK_DRIVER_FAILURES") ?: "", name);
}

void enqueue_gate(const char* name, Stream* stream, std::function<bool()> gate) {
  std::lock_guard lock(state.mutex);
  ++state.calls[name];
  state.queues[stream->queue].gates.push_back(gate);
}

int enqueue(const char* name, Stream* stream, Work work) {
  ENTER;
  stream = resolve_stream(stream);
  if (stream->device != *context) return kInvalidContext;
  if (auto capture = stream->capturing) {
    ++state.calls[name];
    capture->nodes.emplace_back(work, stream->tails);
    return stream->tails = {capture->nodes.size() - 1}, 0;
  }
  return enqueue_gate(name, stream, [work = trace_work(name, stream->device, work)] { return work(), true; }), 0;
}

bool is_allocated(const void* address, size_t bytes) {
  std::lock_guard lock(state.mutex);
  auto start = static_cast<const char*>(address);
  auto next = state.allocations.upper_bound(start);
  return next != state.allocations.begin() && start + bytes <= std::prev(next)->first + std::prev(next)->second;
}

extern "C" {

// How often a function has queued work, for tests to ask.
int get_mock_call_count(const char* name) {
  std::lock_guard lock(state.mutex);
  return state.calls[name];
}

// Makes the next call of this function fail.
void fail_next_mock_call(const char* name) { std::lock_guard(state.mutex), state.failing_calls.insert(name); }

int cuInit(unsigned flags) { return flags ? kInvalidValue : 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int status, const char** text) { return *text = status == kOutOfMemory ? "out of memory" : "misuse", 0; }
int cuDeviceGetCount(int* count) { return *count = atoi(getenv("MOCK_DRIVER_DEVICES")), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Mock"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = kMemoryBytes, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  // Multiprocessors, and the compute capability.
  int architecture = atoi(getenv("MOCK_DRIVER_ARCHITECTURE") ?: "90");
  return *value = std::map<int, int>{{16, 2}, {75, architecture / 10}, {76, architecture % 10}}.at(attribute), 0;
}
int cuDevicePrimaryCtxRetain(int** primary, int device) { return *primary = &contexts[device], 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(int* current) { return context = current, 0; }

int cuCtxEnablePeerAccess(int* peer, unsigned flags) {
  ENTER;
  if (flags || peer == context) return kInvalidValue;
  if (should_fail("cuCtxEnablePeerAccess")) return kPeerAccessUnsupported;
  return state.peers.insert({*context, *peer}).second ? 0 : kPeerAccessAlreadyEnabled;
}
int cuPointerGetAttribute(int* value, int attribute, const char* address) {
  std::lock_guard lock(state.mutex);
  if (attribute != kDeviceOrdinalAttribute || !is_allocated(address, 1)) return kInvalidValue;
  return *value = state.allocation_devices.at(std::prev(state.allocations.upper_bound(address))->first), 0;
}

int cuMemAlloc_v2(char** address, size_t bytes) { return allocate(address, bytes); }
int cuMemHostAlloc(char** address, size_t bytes, unsigned) { return count_call(__func__), allocate(address, bytes); }
int cuMemFree_v2(char* address) { return release(address); }
int cuMemHostRegister_v2(char* address, size_t bytes, unsigned) {
  ENTER;
  count_call(__func__);
  return state.allocations.emplace(address, bytes).second ? 0 : kInvalidValue;
}
int cuMemHostUnregister(char* address) {
  ENTER;
  return state.allocations.erase(address) ? 0 : kInvalidValue;
}
int cuMemFreeHost(char* address) { return release(address); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes, Stream* stream) {
  if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) return kInvalidValue;
  return enqueue("cuMemcpyAsync", stream, [=] { memcpy(to, from, bytes); });
}
int cuMemcpyPeerAsync(void* to, int* own, const void* from, int* peer, size_t bytes, Stream* stream) {
  ENTER;
  count_call(state.peers.count({*own, *peer}) ? "direct peer copy" : "staged peer copy");
  return *own == stream->device && peer != own ? cuMemcpyAsync(to, from, bytes, stream) : kInvalidContext;
}
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
  return is_allocated(to, bytes) ? enqueue("cuMemsetD8Async", stream, [=] { memset(to, value, bytes); }) : kInvalidValue;
}

int cuStreamCreate(Stream** stream, unsigned) {
  ENTER;
  return *stream = new Stream(create_stream()), 0;
}
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  ENTER;
  stream = resolve_stream(stream);
  if (event->capture) {
    if (!stream->capturing) (stream->capturing = event->capture)->streams.push_back(stream);
    return stream->tails.insert(event->tails.begin(), event->tails.end()), 0;
  }
  return enqueue_gate("cuStreamWaitEvent", stream, [event = *event] { return is_complete(event); }), 0;
}

int cuEventCreate(Event** event, unsigned flags) {
  ENTER;
  return *event = new Event{*context, flags}, 0;
}
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventRecord(Event* event, Stream* stream) {
  ENTER;
  if (should_fail("cuEventRecord")) return kInvalidHandle;
  stream = resolve_stream(stream);
  event->queue = stream->queue, event->capture = stream->capturing, event->tails = stream->tails;
  if (stream->device != event->device) return kInvalidHandle;
  const Queue& queue = state.queues[stream->queue];
  return event->position = queue.finished + queue.gates.size(), 0;
}
int cuEventQuery(Event* event) {
  ENTER;
  return is_complete(*event) ? 0 : kNotReady;
}
int cuEventSynchronize(Event* event) {
  count_call(event->flags & kBlockingSync ? "sleeping wait" : "spinning wait");
  for (;; usleep(200)) {
    ENTER;
    // Other streams advance only while this one is blocked.
    for (bool moved = true; moved;) {
      while (!is_complete(*event) && advance(state.queues[event->queue])) {}
      if (is_complete(*event)) return 0;
      moved = false;
      for (Queue& queue : state.queues) moved |= advance(queue);
    }
  }
}
int cuCtxSynchronize() {
  std::vector<Event> events;
  {
    ENTER;
    count_call("cuCtxSynchronize");
    for (size_t index = 0; index < state.queues.size(); ++index) {
      const Queue& queue = state.queues[index];
      if (queue.device == *context) events.push_back({*context, kBlockingSync, index, queue.finished + queue.gates.size()});
    }
  }
  for (Event& event : events) cuEventSynchronize(&event);
  return 0;
}

int cuStreamBeginCaptureToGraph(Stream* stream, Graph* graph, void*, void*, size_t dependency_count, int) {
  if (stream->capturing || graph->capture || dependency_count) return kInvalidValue;
  return stream->capturing.reset(graph->capture = new Capture{graph, {stream}}), 0;
}
int cuStreamBeginCapture_v2(Stream* stream, int mode) {
  return should_fail("cuStreamBeginCapture") ? kCaptureUnsupported : cuStreamBeginCaptureToGraph(stream, new Graph, nullptr, nullptr, 0, mode);
}
// A node is its index in the capture.
int cuStreamGetCaptureInfo_v3(Stream* stream, int* is_active, void*, Graph** graph, size_t** tails, void** edges, size_t* count) {
  if (!(*is_active = bool(stream->capturing))) return 0;
  auto& queried = stream->capturing->queried_tails = {stream->tails.begin(), stream->tails.end()};
  return *graph = stream->capturing->graph, *tails = queried.data(), *edges = nullptr, *count = queried.size(), 0;
}
int cuStreamUpdateCaptureDependencies_v2(Stream* stream, size_t* nodes, void*, size_t count, unsigned should_replace) {
  if (should_replace) stream->tails.clear();
  return stream->tails.insert(nodes, nodes + count), 0;
}
int cuGraphConditionalHandleCreate(Condition** condition, Graph* graph, int* owner, unsigned, unsigned flags) {
  if (owner != context || flags) return kInvalidValue;
  return *condition = graph->conditions.emplace_back(new Condition{Condition::kUnset, graph}).get(), 0;
}
int cuGraphAddNode_v2(size_t* node, Graph* graph, size_t* dependencies, void*, size_t count, NodeParams* params) {
  Condition* condition = params->condition;
  if (should_fail("cuGraphAddNode")) return kCaptureUnsupported;
  if (params->type != kConditionalNode || params->body_count != 1 || params->context != context || condition->owner != graph || condition->body)
    return kInvalidValue;
  condition->body.reset(condition->body_address = new Graph), params->bodies = &condition->body_address;
  auto run_node = [condition, is_loop = params->is_loop] {
    do {
      unsigned value = std::exchange(condition->value, Condition::kUnset);
      if (value == Condition::kUnset) fputs("a conditional node reads a condition that no kernel has set\n", stderr), abort();
      if (!value) return;
      count_call("conditional body"), condition->body->run();
    } while (is_loop);
  };
  graph->capture->nodes.push_back({run_node, {dependencies, dependencies + count}});
  return *node = graph->capture->nodes.size() - 1, 0;
}
// Later work runs as early as it may, so that a missing dependency gives a wrong value.
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  auto capture = stream->capturing;
  (*graph = capture->graph)->capture = nullptr;
  std::set<size_t> visited;
  std::function<void(const std::set<size_t>&)> visit_nodes = [&](const std::set<size_t>& nodes) {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!visited.insert(*node).second) continue;
      visit_nodes(capture->nodes[*node].second);
      (*graph)->works.push_back(capture->nodes[*node].first);
    }
  };
  visit_nodes(stream->tails);
  for (Stream* captured : capture->streams) *captured = {captured->device, captured->queue};
  return visited.size() == capture->nodes.size() ? 0 : kCaptureUnjoined;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  return graph->is_complete() ? (*executable = new Graph(*graph), 0) : kInvalidValue;
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* executable) { return count_call("cuGraphExecDestroy"), delete executable, 0; }
int cuGraphLaunch(Graph* executable, Stream* stream) {
  return enqueue("cuGraphLaunch", stream, [graph = *executable] { graph.run(); });
}
}
