// A Level Zero driver with no devices. It is enough for the loader and for PTI to start, and to trace calls.

#include <stdint.h>

static int succeed(void) { return 0; }

static int list_drivers(uint32_t* count, void** drivers) {
  static void* driver[8];
  *count = 1;
  if (drivers) drivers[0] = driver;
  return 0;
}

static int api_version(void* driver, uint32_t* version) {
  *version = 1 << 16 | 3;
  return 0;
}

static int list_nothing(void* driver, uint32_t* count, void* items) {
  *count = 0;
  return 0;
}

// The loader asks for each table of functions by name, and fails without it.
#define TABLE(name, ...)                                            \
  int name##ProcAddrTable(uint32_t version, void** table) {         \
    void* slots[] = {__VA_ARGS__};                                  \
    for (unsigned i = 0; i < sizeof slots / sizeof *slots; i++) {   \
      table[i] = slots[i];                                          \
    }                                                               \
    return 0;                                                       \
  }
#define EMPTY(name) TABLE(name, 0)

TABLE(zeGetGlobal, succeed)
// Get, GetApiVersion, GetProperties, GetIpcProperties and GetExtensionProperties.
TABLE(zeGetDriver, list_drivers, api_version, succeed, succeed, list_nothing)
TABLE(zeGetDevice, list_nothing)

EMPTY(zeGetDeviceExp) EMPTY(zeGetContext) EMPTY(zeGetCommandQueue) EMPTY(zeGetCommandList) EMPTY(zeGetImage)
EMPTY(zeGetImageExp) EMPTY(zeGetFence) EMPTY(zeGetEventPool) EMPTY(zeGetEvent) EMPTY(zeGetEventExp) EMPTY(zeGetModule)
EMPTY(zeGetModuleBuildLog) EMPTY(zeGetKernel) EMPTY(zeGetKernelExp) EMPTY(zeGetSampler) EMPTY(zeGetPhysicalMem)
EMPTY(zeGetMem) EMPTY(zeGetVirtualMem) EMPTY(zeGetFabricVertexExp) EMPTY(zeGetFabricEdgeExp) EMPTY(zesGetDriver)
EMPTY(zesGetDevice) EMPTY(zesGetScheduler) EMPTY(zesGetPerformanceFactor) EMPTY(zesGetPower) EMPTY(zesGetFrequency)
EMPTY(zesGetEngine) EMPTY(zesGetStandby) EMPTY(zesGetFirmware) EMPTY(zesGetMemory) EMPTY(zesGetFabricPort)
EMPTY(zesGetTemperature) EMPTY(zesGetPsu) EMPTY(zesGetFan) EMPTY(zesGetLed) EMPTY(zesGetRas) EMPTY(zesGetDiagnostics)
EMPTY(zetGetDevice) EMPTY(zetGetContext) EMPTY(zetGetCommandList) EMPTY(zetGetModule) EMPTY(zetGetKernel)
EMPTY(zetGetMetricGroup) EMPTY(zetGetMetricGroupExp) EMPTY(zetGetMetric) EMPTY(zetGetMetricStreamer)
EMPTY(zetGetMetricQueryPool) EMPTY(zetGetMetricQuery) EMPTY(zetGetTracerExp) EMPTY(zetGetDebug) EMPTY(zesGetGlobal)
