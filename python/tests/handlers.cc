// FFI handlers that between them use each service of the host.
#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

// y = x * scale + sum(offsets) + length(label) + nested.extra, using scratch memory and the thread pool.
static ffi::Error Affine(ffi::ScratchAllocator scratch, ffi::ThreadPool pool, float scale,
                         ffi::Span<const int64_t> offsets, std::string_view label, ffi::Dictionary nested, Input x,
                         Output y) {
  if (scale < 0) return ffi::Error::InvalidArgument("the scale is negative");
  float shift = label.size() + nested.get<int32_t>("extra").value();
  for (int64_t offset : offsets) shift += offset;
  auto* staged = static_cast<float*>(scratch.Allocate(x.size_bytes(), 256).value());
  std::atomic<bool> done = false;
  pool.Schedule([&] {
    for (size_t i = 0; i < x.element_count(); ++i) staged[i] = x.typed_data()[i] * scale + shift;
    done = true;
  });
  while (!done) std::this_thread::yield();
  std::copy_n(staged, x.element_count(), y->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, Affine,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int64_t>>("offsets")
                                  .Attr<std::string_view>("label")
                                  .Attr<ffi::Dictionary>("nested")
                                  .Arg<Input>()
                                  .Ret<Input>());

// Adds to each element its linear index in memory, in place and on another thread.
static ffi::Future AddIndex(Input x, Output y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([=]() mutable {
    if (x.typed_data() != y->typed_data()) return promise.SetError(ffi::Error::Internal("not in place"));
    for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] += i;
    promise.SetAvailable();
  }).detach();
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(add_index, AddIndex, ffi::Ffi::Bind().Arg<Input>().Ret<Input>());

extern "C" {
int live_counters = 0;
}

struct Counter {
  static ffi::TypeId id;
  explicit Counter(float start) : value(start) { ++live_counters; }
  ~Counter() { --live_counters; }
  float value;
};
ffi::TypeId Counter::id = {};

extern "C" {
ffi::TypeId* counter_id = &Counter::id;
ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
}

static ffi::ErrorOr<std::unique_ptr<Counter>> StartCounter(float start) { return std::make_unique<Counter>(start); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(start_counter, StartCounter, ffi::Ffi::BindInstantiate().Attr<float>("start"));

static ffi::Error Count(Counter* counter, Output y) {
  *y->typed_data() = counter->value++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Input>());

// Reports `minor_version` if the frame is a query for metadata.
static bool AnswerMetadata(XLA_FFI_CallFrame* frame, int minor_version) {
  auto* extension = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start);
  if (extension) extension->metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, 0, minor_version};
  return extension;
}

// The arguments of XLA_FFI_State_Set and XLA_FFI_State_Get in FFI 0.2.
struct LegacyStateArgs {
  size_t struct_size;
  void *extension_start, *ctx, *type_id, *state;
};

extern "C" {

// Either stage of a counter from 7, as a handler built against FFI 0.2 implements it.
XLA_FFI_Error* legacy_count(XLA_FFI_CallFrame* frame) {
  if (AnswerMetadata(frame, 2)) return nullptr;
  LegacyStateArgs args = {sizeof args, nullptr, frame->ctx, &Counter::id, nullptr};
  if (frame->stage == XLA_FFI_ExecutionStage_INSTANTIATE) {
    args.state = new Counter(7);
    return frame->api->XLA_FFI_State_Set(reinterpret_cast<XLA_FFI_State_Set_Args*>(&args));
  }
  if (auto* error = frame->api->XLA_FFI_State_Get(reinterpret_cast<XLA_FFI_State_Get_Args*>(&args))) return error;
  *static_cast<float*>(static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0])->data) = static_cast<Counter*>(args.state)->value++;
  return nullptr;
}

// Versions 1 to 3 of the untyped API, on arrays of 6 floats. XLA's `XlaCustomCallStatus` holds only this optional.
using UntypedStatus = std::optional<std::string>;
void untyped_add(float* out, const float** in) {
  for (int i = 0; i < 6; ++i) out[i] = in[0][i] + in[1][i];
}
void untyped_swap(float** out, const float** in, UntypedStatus* status) {
  std::copy_n(in[1], 6, out[0]);
  std::copy_n(in[0], 6, out[1]);
  *status = "withdrawn";
  status->reset();
}
void untyped_fail(float*, const float**, const char* opaque, size_t size, UntypedStatus* status) { status->emplace(opaque, size); }

// The test raises this after XLA, which also checks it, has accepted the handler.
int reported_minor_version = XLA_FFI_API_MINOR;
XLA_FFI_Error* report_version(XLA_FFI_CallFrame* frame) { return AnswerMetadata(frame, reported_minor_version), nullptr; }
}
