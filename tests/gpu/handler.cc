// An FFI handler for CUDA, which copies its operand to its result through scratch memory.
#include <dlfcn.h>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Copy(void* stream, ffi::ScratchAllocator scratch, ffi::AnyBuffer from, ffi::Result<ffi::AnyBuffer> to) {
  using Memcpy = int(void*, void*, size_t, void*);
  auto copy = reinterpret_cast<Memcpy*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync"));
  size_t bytes = from.size_bytes();
  auto temporary = scratch.Allocate(bytes);
  bool failed = !temporary || copy(*temporary, from.untyped_data(), bytes, stream) || copy(to->untyped_data(), *temporary, bytes, stream);
  return failed ? ffi::Error::Internal("cannot copy") : ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(copy, Copy,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void*>>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>());

// The same through the untyped API, without scratch memory. `opaque` is the number of bytes.
extern "C" void untyped_copy(void* stream, void** buffers, const char* opaque, size_t size) {
  using Memcpy = int(void*, void*, size_t, void*);
  auto copy = reinterpret_cast<Memcpy*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync"));
  copy(buffers[1], buffers[0], std::stoul(std::string(opaque, size)), stream);
}
