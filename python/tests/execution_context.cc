// An FFI handler that records what it can query about its execution. It touches no buffer, so any platform can call it.
#include <mutex>
#include <sstream>
#include <utility>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static std::mutex mutex;
static std::string records;

static ffi::Error Record(ffi::RunId run, int32_t ordinal, ffi::LogicalDeviceInfo device, ffi::Dictionary options,
                         ffi::RemainingArgs, ffi::RemainingRets) {
  std::ostringstream line;
  line << run.run_id << " " << ordinal << " " << device.replica_id << "/" << device.replica_count << " "
       << device.partition_id << "/" << device.partition_count;
  if (options.size() > 0) {
    line << " " << options.get<bool>("flag").value() << " " << options.get<int64_t>("count").value() << " "
         << options.get<float>("scale").value() << " " << options.get<std::string_view>("label").value();
    auto sizes = options.get<ffi::Span<const int64_t>>("sizes").value();
    for (int64_t size : sizes) line << " " << size;
  }
  std::lock_guard lock(mutex);
  records += line.str() + "\n";
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(record_context, Record,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::RunId>()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .Ctx<ffi::LogicalDeviceInfo>()
                                  .Ctx<ffi::CustomOptions>()
                                  .RemainingArgs()
                                  .RemainingRets());

// Returns one line for each call since the last time, valid until the next.
extern "C" const char* take_records() {
  static std::string taken;
  return (taken = std::exchange(records, "")).c_str();
}
