// NVRTC, modules and launches. An image is the source itself, which loading compiles for the host.
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "device.h"
#include "kernel.h"

namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024, kStackBytes = 256 << 10;

struct Module {
  void* library;
  void (*run_thread)(Block*, void**);
  // For each parameter, `p` for a pointer or `i` for a 64-bit integer.
  const char* parameter_kinds;
  bool has_barriers;
  int device;
  bool waits_for_predecessor;
  // What the source needs, and what a launch may allocate.
  unsigned dynamic_shared_bytes = 0, max_dynamic_shared_bytes = 48 << 10;
};

// Threads that wait for each other are fibers, which are scheduled round-robin.
struct Barrier { unsigned live = 0, waiting = 0, generation = 0; };
struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  bool done;
  unsigned long long shuffle_value;
};

Block block;
Fiber fibers[kMaxThreads];
Barrier block_barrier, warps[kMaxThreads / kWarp];
ucontext_t scheduler;
Work body;
bool progressed;

void release_if_complete(Barrier& barrier) {
  progressed = true;
  if (barrier.waiting == barrier.live) barrier = {barrier.live, 0, barrier.generation + 1};
}

void wait_at(Barrier& barrier) {
  unsigned generation = barrier.generation;
  ++barrier.waiting;
  release_if_complete(barrier);
  while (barrier.generation == generation) swapcontext(&fibers[block.thread.x].context, &scheduler);
}

unsigned long long exchange(unsigned long long bits, unsigned lane_mask) {
  unsigned thread = block.thread.x;
  fibers[thread].shuffle_value = bits;
  wait_at(warps[thread / kWarp]);
  bits = fibers[thread ^ lane_mask].shuffle_value;
  wait_at(warps[thread / kWarp]);
  return bits;
}

void run_fiber() {
  body();
  fibers[block.thread.x].done = true;
  for (Barrier* barrier : {&block_barrier, &warps[block.thread.x / kWarp]}) {
    --barrier->live;
    release_if_complete(*barrier);
  }
}

void run_as_fibers(unsigned threads) {
  for (unsigned thread = 0; thread < threads; ++thread) {
    Fiber& fiber = fibers[thread];
    if (!fiber.stack) fiber.stack.reset(new char[kStackBytes]);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_fiber, 0);
    fiber.done = false;
    ++block_barrier.live, ++warps[thread / kWarp].live;
  }
  while (block_barrier.live > 0) {
    progressed = false;
    for (block.thread.x = 0; block.thread.x < threads; ++block.thread.x) {
      if (!fibers[block.thread.x].done) swapcontext(&scheduler, &fibers[block.thread.x].context);
    }
    if (!progressed) fputs("the threads of a block wait at different barriers\n", stderr), abort();
  }
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = -1, 0; }
int nvrtcCreateProgram(std::string** program, const char* source) { return *program = new std::string(source), 0; }
// Those of NVRTC 13.0, in part.
constexpr int kArchitectures[] = {75, 80, 90, 100, 120};
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(kArchitectures), 0; }
int nvrtcGetSupportedArchs(int* architectures) { return memcpy(architectures, kArchitectures, sizeof kArchitectures), 0; }
// The image for a virtual architecture starts with kPtxPrefix, and has no cubin.
constexpr char kPtxPrefix[] = "// PTX\n";
int nvrtcCompileProgram(std::string* program, int, const char** options) {
  count_call("nvrtcCompileProgram");
  int architecture;
  if (sscanf(options[0], "--gpu-architecture=compute_%d", &architecture) == 1) program->insert(0, kPtxPrefix);
  else if (sscanf(options[0], "--gpu-architecture=sm_%d", &architecture) != 1) return 0;
  if (should_fail("nvrtcCompileProgram")) return 6;
  return std::count(std::begin(kArchitectures), std::end(kArchitectures), architecture) ? 0 : 5;
}
int nvrtcDestroyProgram(std::string** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(std::string*, size_t* size) { return *size = 0, 0; }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize(std::string* program, size_t* size) { return *size = program->find(kPtxPrefix) == 0 ? 0 : program->size() + 1, 0; }
int nvrtcGetPTXSize(std::string* program, size_t* size) { return *size = program->size() + 1, 0; }
int nvrtcGetPTX(std::string* program, char* image) { return strcpy(image, program->c_str()), 0; }
int nvrtcGetCUBIN(std::string* program, char* image) { return strcpy(image, program->c_str()), 0; }

// Devices share what is compiled, and it stays loaded.
int cuModuleLoadData(Module** module, const char* image) {
  static std::atomic<int> count, attempt_count;
  if (should_fail("first cuModuleLoadData") && attempt_count++ == 0) return 200;
  static std::mutex mutex;
  static auto& compiled = *new std::map<std::string, Module>;
  auto copy = [&] { return *module = new Module(compiled.at(image)), (*module)->device = get_current_device(), 0; };
  if (std::lock_guard lock(mutex); compiled.count(image)) return copy();
  auto name = "ferro-kernel-" + std::to_string(getpid()) + "-" + std::to_string(count++) + ".so";
  std::string path = std::filesystem::temp_directory_path() / name;
  // A misaligned access, which the host would tolerate, stops the process.
  auto command = "g++ -x c++ -std=c++17 -w -pipe -shared -fPIC -nostdlib -ffp-contract=off -fno-strict-aliasing "
                 "-fsanitize=alignment -fsanitize-undefined-trap-on-error -DKERNEL -include '" KERNEL_HEADER "' - "
                 "-DkAreTensorCoresWrong=" + std::to_string(should_fail("tensor cores are wrong")) + " "
                 "-lgcc -o '" + path + "'";
  FILE* compiler = popen(command.c_str(), "w");
  fprintf(compiler, "%s\nLAUNCHER\n", image);
  void* library = pclose(compiler) == 0 ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  unlink(path.c_str());
  if (!library) return 200;
  auto run_thread = reinterpret_cast<void (*)(Block*, void**)>(dlsym(library, "run_thread"));
  auto parameters = reinterpret_cast<const char* (*)()>(dlsym(library, "get_parameter_kinds"))();
  std::lock_guard lock(mutex);
  compiled[image] = {library, run_thread, parameters, strstr(image, "__syncthreads") || strstr(image, "__shfl")};
  compiled[image].waits_for_predecessor = strstr(image, "griddepcontrol.wait");
  if (const char* declaration = strstr(image, "#else\n  __shared__ U8 locals[")) {
    compiled[image].dynamic_shared_bytes = atoi(strchr(declaration, '[') + 1);
  }
  return copy();
}

int cuFuncSetAttribute(Module* function, int attribute, int value) {
  constexpr int kMaxDynamicSharedSizeBytes = 8;
  if (attribute != kMaxDynamicSharedSizeBytes || value > 227 << 10) return 1;
  return function->max_dynamic_shared_bytes = value, 0;
}

int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  *function = module;
  return dlsym(module->library, name) ? 0 : 500;
}

int cuModuleUnload(Module* module) { return *module = {}, delete module, 0; }

int cuLaunchKernel(Module* module, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows, unsigned planes,
                   unsigned shared_bytes, Stream* stream, void** parameters, void** extra) {
  if (module->device != stream->device) return 400;
  std::vector<void*> arguments;
  for (int parameter = 0; module->parameter_kinds[parameter]; ++parameter) {
    arguments.push_back(*static_cast<void**>(parameters[parameter]));
    if (module->parameter_kinds[parameter] == 'p' && !is_allocated(arguments.back(), 1)) return 700;
  }
  if (!x || !y || y > 65535 || !threads || threads > kMaxThreads || z * rows * planes != 1 || extra) return 1;
  if (shared_bytes != module->dynamic_shared_bytes || shared_bytes > module->max_dynamic_shared_bytes) return 1;
  return enqueue("cuLaunchKernel", stream, [=]() mutable {
    block = {{}, {}, {x, y}, [] { wait_at(block_barrier); }, exchange};
    body = [&] { module->run_thread(&block, arguments.data()); };
    for (block.block.y = 0; block.block.y < y; ++block.block.y) {
      for (block.block.x = 0; block.block.x < x; ++block.block.x) {
        if (module->has_barriers) run_as_fibers(threads);
        else for (block.thread.x = 0; block.thread.x < threads; ++block.thread.x) body();
      }
    }
  });
}

struct LaunchAttribute { int id, padding, value; };
struct LaunchConfig { unsigned grid[3], block[3], shared_bytes; Stream* stream; LaunchAttribute* attributes; unsigned attribute_count; };
int cuLaunchKernelEx(const LaunchConfig* config, Module* module, void** parameters, void** extra) {
  constexpr int kProgrammaticStreamSerialization = 6;
  auto& [grid, threads, shared_bytes, stream, attributes, attribute_count] = *config;
  if (attribute_count != 1 || attributes->id != kProgrammaticStreamSerialization || attributes->value != 1 || !module->waits_for_predecessor)
    return 1;
  count_call(__func__);
  return cuLaunchKernel(module, grid[0], grid[1], grid[2], threads[0], threads[1], threads[2], shared_bytes, stream, parameters, extra);
}
}
