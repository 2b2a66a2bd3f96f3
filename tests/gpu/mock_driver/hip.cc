// HIP and hiprtc, as other names for the same driver. HIP's own header checks each signature.
#if __has_include(<hip/hip_runtime_api.h>)
#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <cstring>

namespace {

// The statuses that the plugin tells apart have the same numbers in both.
template <class... Arguments> hipError_t cuda(const char* name, Arguments... arguments) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return hipError_t(reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...));
}

void* context(int device) {
  void* primary;
  return cuda("cuDevicePrimaryCtxRetain", &primary, device) ? nullptr : primary;
}

}  // namespace

extern "C" {

const char* hipGetErrorString(hipError_t status) { return status == hipErrorOutOfMemory ? "out of memory" : "misuse"; }
hipError_t hipGetDeviceCount(int* count) { return cuda("cuDeviceGetCount", count); }
hipError_t hipSetDevice(int device) { return cuda("cuCtxSetCurrent", context(device)); }
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  strcpy(properties->name, "Mock"), strcpy(properties->gcnArchName, "gfx942"), properties->multiProcessorCount = 2;
  return cuda("cuDeviceTotalMem_v2", &properties->totalGlobalMem, device);
}

hipError_t hipMalloc(void** address, size_t bytes) { return cuda("cuMemAlloc_v2", address, bytes); }
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) { return cuda("cuMemHostAlloc", address, bytes, flags); }
hipError_t hipFree(void* address) { return cuda("cuMemFree_v2", address); }
hipError_t hipHostRegister(void* address, size_t bytes, unsigned flags) { return cuda("cuMemHostRegister_v2", address, bytes, flags); }
hipError_t hipHostUnregister(void* address) { return cuda("cuMemHostUnregister", address); }
hipError_t hipHostFree(void* address) { return cuda("cuMemFreeHost", address); }
hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) { return cuda("cuMemsetD8Async", to, value, bytes, stream); }
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return kind == hipMemcpyDefault ? cuda("cuMemcpyAsync", to, from, bytes, stream) : hipErrorInvalidValue;
}
hipError_t hipMemcpyPeerAsync(void* to, int own, const void* from, int peer, size_t bytes, hipStream_t stream) {
  return cuda("cuMemcpyPeerAsync", to, context(own), from, context(peer), bytes, stream);
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) { return cuda("cuCtxEnablePeerAccess", context(peer), flags); }
hipError_t hipGetLastError() { return hipSuccess; }
hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, hipDeviceptr_t address) {
  return attribute == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? cuda("cuPointerGetAttribute", value, 9, address) : hipErrorInvalidValue;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) { return cuda("cuStreamCreate", stream, flags); }
hipError_t hipStreamDestroy(hipStream_t stream) { return cuda("cuStreamDestroy_v2", stream); }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) { return cuda("cuStreamWaitEvent", stream, event, flags); }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) { return cuda("cuEventCreate", event, flags); }
hipError_t hipEventDestroy(hipEvent_t event) { return cuda("cuEventDestroy_v2", event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return cuda("cuEventRecord", event, stream); }
hipError_t hipEventQuery(hipEvent_t event) { return cuda("cuEventQuery", event); }
hipError_t hipEventSynchronize(hipEvent_t event) { return cuda("cuEventSynchronize", event); }
hipError_t hipDeviceSynchronize() { return cuda("cuCtxSynchronize"); }

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) { return cuda("cuStreamBeginCapture_v2", stream, mode); }
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) { return cuda("cuStreamEndCapture", stream, graph); }
hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, hipGraphNode_t*, char*, size_t) {
  return cuda("cuGraphInstantiateWithFlags", executable, graph, 0ull);
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return cuda("cuGraphDestroy", graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return cuda("cuGraphExecDestroy", executable); }
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) { return cuda("cuGraphLaunch", executable, stream); }

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) { return cuda("cuModuleLoadData", module, image); }
hipError_t hipModuleUnload(hipModule_t module) { return cuda("cuModuleUnload", module); }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return cuda("cuModuleGetFunction", function, module, name);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                                 unsigned planes, unsigned shared_bytes, hipStream_t stream, void** parameters, void** extra) {
  return cuda("cuLaunchKernel", function, x, y, z, threads, rows, planes, shared_bytes, stream, parameters, extra);
}

#define RTC(own, nvidia) int hiprtc##own(void* first, void* second, void* third) { return cuda("nvrtc" #nvidia, first, second, third); }
RTC(Version, Version) RTC(CreateProgram, CreateProgram) RTC(CompileProgram, CompileProgram) RTC(DestroyProgram, DestroyProgram)
RTC(GetProgramLogSize, GetProgramLogSize) RTC(GetProgramLog, GetProgramLog) RTC(GetCodeSize, GetCUBINSize) RTC(GetCode, GetCUBIN)
}
#endif
