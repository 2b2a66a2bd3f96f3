// Shared declarations of the mock of NVIDIA's driver and libraries, which runs everything on the host.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <vector>

using Work = std::function<void()>;

struct Stream {
  int device;
  // The index of the queue of its work that is not captured.
  size_t queue;
  std::shared_ptr<struct Capture> capturing;
  // The captured work that its next work follows.
  std::set<size_t> tails;
};

// Work is deferred until a caller waits for it, so that a missing wait gives a wrong value. Returns a driver's status.
int enqueue(const char* name, Stream* stream, Work work);

// Blocks the stream's device until `gate` returns true.
void enqueue_gate(const char* name, Stream* stream, std::function<bool()> gate);

// Counts a call, for `get_mock_call_count`.
void count_call(const char* name);

// Whether MOCK_DRIVER_FAILURES or `fail_next_mock_call` names this function, which then returns an error.
bool should_fail(const char* name);

// Returns the device of this thread's context, or -1.
int get_current_device();

// Wraps `work` so that it emits CUPTI records while tracing is enabled.
Work trace_work(const char* name, int device, Work work);

// Whether these bytes are inside one allocation.
bool is_allocated(const void* address, size_t bytes);
