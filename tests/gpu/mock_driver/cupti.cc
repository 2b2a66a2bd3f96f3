// CUPTI's activity API. It reports all queued work as kernels, and delivers its records only when it is flushed.

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <set>

#include "device.h"

namespace {

using Record = std::array<char, 128>;
constexpr uint32_t kDriverCall = 4, kKernel = 10, kCorrelation = 39;

std::mutex mutex;
std::set<uint32_t> enabled;
std::vector<Record> records;
std::vector<const char*> calls;
void (*request)(char**, size_t*, size_t*);
void (*complete)(void*, uint32_t, char*, size_t, size_t);
thread_local std::vector<std::pair<uint32_t, uint64_t>> external_ids;

// It is an hour off the system's clock, so that times which are not converted are detected.
uint64_t get_timestamp() { return (std::chrono::system_clock::now().time_since_epoch() + std::chrono::hours(1)).count(); }

// Each field is its offset in `cupti_activity.h` and its value, in rising order.
void emit(uint32_t kind, std::initializer_list<std::pair<size_t, uint64_t>> fields) {
  Record record{};
  memcpy(&record[0], &kind, sizeof kind);
  for (auto [offset, value] : fields) memcpy(&record[offset], &value, sizeof value);
  if (enabled.count(kind)) records.push_back(record);
}

}  // namespace

Work trace_work(const char* name, int device, Work work) {
  std::lock_guard lock(mutex);
  if (enabled.empty()) return work;
  uint64_t id = calls.size();
  calls.push_back(name);
  for (auto [kind, external] : external_ids) emit(kCorrelation, {{4, kind}, {8, external}, {16, id}});
  emit(kDriverCall, {{4, id}, {8, get_timestamp()}, {16, get_timestamp()}, {28, gettid()}, {32, id}});
  return [=] {
    uint64_t start = get_timestamp();
    work();
    std::lock_guard lock(mutex);
    emit(kKernel, {{16, start}, {24, get_timestamp()}, {40, device}, {48, 7}, {92, id}, {104, uint64_t(name)}});
  };
}

extern "C" {

int cuptiActivityRegisterCallbacks(decltype(request) on_request, decltype(complete) on_complete) {
  request = on_request, complete = on_complete;
  return 0;
}

int cuptiActivityEnable(uint32_t kind) { return std::lock_guard(mutex), enabled.insert(kind), 0; }
int cuptiActivityDisable(uint32_t kind) { return std::lock_guard(mutex), enabled.erase(kind), 0; }
int cuptiSetThreadIdType(uint32_t) { return should_fail("cuptiSetThreadIdType") ? 27 : 0; }
int cuptiGetTimestamp(uint64_t* time) { return *time = get_timestamp(), 0; }
int cuptiGetCallbackName(uint32_t, uint32_t id, const char** name) { return *name = calls.at(id), 0; }
int cuptiActivityGetNumDroppedRecords(void*, uint32_t, size_t* dropped) { return *dropped = 0, 0; }
int cuptiActivityPushExternalCorrelationId(uint32_t kind, uint64_t id) { return external_ids.push_back({kind, id}), 0; }
int cuptiActivityPopExternalCorrelationId(uint32_t, uint64_t*) { return external_ids.pop_back(), 0; }

int cuptiActivityGetNextRecord(char* buffer, size_t used, char** record) {
  *record = *record ? *record + sizeof(Record) : buffer;
  return *record < buffer + used ? 0 : 12;
}

int cuptiActivityFlushAll(uint32_t) {
  std::lock_guard lock(mutex);
  // The latest is first, since CUPTI guarantees no order.
  while (!records.empty()) {
    char* buffer;
    size_t size, max_records, used = 0;
    request(&buffer, &size, &max_records);
    for (; !records.empty() && used + sizeof(Record) <= size; used += sizeof(Record), records.pop_back()) {
      memcpy(buffer + used, &records.back(), sizeof(Record));
    }
    complete(nullptr, 0, buffer, size, used);
  }
  return 0;
}
}
