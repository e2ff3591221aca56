// A HIP runtime with no GPU: memory is the host's, and each launch goes to a callback instead of running.
// It is compiled against HIP's own header, so its signatures and structures are the real ones.
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

struct Launch {
    uint64_t kernel, blocks[3], threads, shared_bytes, stream, device, loaded_on;
    void** parameters;  // A pointer to each, or else
    const void* packed;
    uint64_t packed_bytes;
};

namespace {
struct Module {
    std::string file;
    const void* image;
    int device;
};
struct Function {
    int kernel, device;
};

// STAND_IN_GPUS lists their architectures.
const std::vector<std::string> gpus = [] {
    std::vector<std::string> names;
    std::istringstream list(getenv("STAND_IN_GPUS"));
    for (std::string name; list >> name;) names.push_back(name);
    return names;
}();
std::map<hipStream_t, unsigned long long> captures;
thread_local int current;
thread_local hipError_t last_error;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

hipError_t fail(hipError_t error) { return last_error = error; }
bool exists(int device) { return 0 <= device && device < int(gpus.size()); }
bool is_rdna(int device) { return gpus[device].rfind("gfx1", 0) == 0; }
}  // namespace

extern "C" {
// What tests steer and watch.
int (*stand_in_find_kernel)(const char* file, const void* image, const char* name);  // A number, or -1.
void (*stand_in_on_launch)(const Launch*);
size_t stand_in_free_bytes = size_t(16) << 30;
size_t stand_in_largest_allocation;
int stand_in_broken_captures;
void stand_in_capture(hipStream_t stream, bool on) {
    static unsigned long long count;
    if (on) captures[stream] = ++count;
    else captures.erase(stream);
}

hipError_t hipRuntimeGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
const char* hipGetErrorName(hipError_t) { return "an error of the stand-in"; }
const char* hipGetErrorString(hipError_t error) { return hipGetErrorName(error); }
hipError_t hipGetLastError() {
    hipError_t error = last_error;
    return last_error = hipSuccess, error;
}

hipError_t hipGetDeviceCount(int* count) { return *count = gpus.size(), hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = current, hipSuccess; }
hipError_t hipSetDevice(int device) {
    return exists(device) ? (current = device, hipSuccess) : fail(hipErrorInvalidDevice);
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* p, int device) {
    if (!exists(device)) return fail(hipErrorInvalidDevice);
    memset(p, 0, sizeof *p);
    strcpy(p->name, "stand-in");
    strcpy(p->gcnArchName, (gpus[device] + (is_rdna(device) ? "" : ":sramecc+:xnack-")).c_str());
    p->totalGlobalMem = size_t(16) << 30;
    p->sharedMemPerBlock = p->maxSharedMemoryPerMultiProcessor = 64 << 10;
    p->warpSize = is_rdna(device) ? 32 : 64;
    p->maxThreadsPerBlock = 1024;
    p->clockRate = 1700000;
    p->multiProcessorCount = is_rdna(device) ? 48 : 104;
    p->l2CacheSize = 8 << 20;
    return hipSuccess;
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
    hipDeviceProp_t properties;
    if (hipError_t error = hipGetDeviceProperties(&properties, device)) return error;
    bool units = attribute == hipDeviceAttributePhysicalMultiProcessorCount ||
                 attribute == hipDeviceAttributeMultiprocessorCount;
    return *value = units ? properties.multiProcessorCount : 0, hipSuccess;
}
hipError_t hipDeviceSynchronize() { return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    return std::swap(*mode, capture_mode), hipSuccess;
}
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id) {
    *status = captures.count(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    if (*status && id) *id = captures[stream];
    return hipSuccess;
}
// Every stream is non-blocking, as PyTorch's are, so asking about the default one reveals nothing.
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    return hipStreamGetCaptureInfo(stream, status, nullptr);
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
    return *free = stand_in_free_bytes, *total = size_t(16) << 30, hipSuccess;
}
hipError_t hipMalloc(void** address, size_t bytes) {
    if (!captures.empty() && capture_mode != hipStreamCaptureModeRelaxed)
        return ++stand_in_broken_captures, fail(hipErrorStreamCaptureUnsupported);
    if (bytes > stand_in_free_bytes) return fail(hipErrorOutOfMemory);
    stand_in_largest_allocation = std::max(stand_in_largest_allocation, bytes);
    return *address = aligned_alloc(256, (bytes + 255) / 256 * 256), hipSuccess;
}
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned) { return hipMalloc(address, bytes); }
hipError_t hipFree(void* address) { return free(address), hipSuccess; }
hipError_t hipMemset(void* address, int value, size_t bytes) {
    if (!captures.empty()) return ++stand_in_broken_captures, fail(hipErrorStreamCaptureImplicit);
    return memset(address, value, bytes), hipSuccess;
}
hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind) {
    return memcpy(to, from, bytes), hipSuccess;
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(to, from, bytes, kind);
}
#if HIP_VERSION_MAJOR >= 7
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, const void* from, size_t bytes) {
#else
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void* from, size_t bytes) {
#endif
    return hipMemcpy(to, from, bytes, hipMemcpyHostToDevice);
}
hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t bytes) {
    return hipMemcpy(to, from, bytes, hipMemcpyDeviceToHost);
}

hipError_t hipModuleLoad(hipModule_t* module, const char* file) {
    return *module = hipModule_t(new Module{file, nullptr, current}), hipSuccess;
}
hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    return *module = hipModule_t(new Module{"", image, current}), hipSuccess;
}
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t handle, const char* name) {
    Module* module = (Module*)handle;
    int kernel = stand_in_find_kernel ? stand_in_find_kernel(module->file.c_str(), module->image, name) : 0;
    if (kernel < 0) return fail(hipErrorNotFound);
    return *function = hipFunction_t(new Function{kernel, module->device}), hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t handle, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                                 unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
    Function* function = (Function*)handle;
    Launch launch{uint64_t(function->kernel), {x, y, z}, threads_x * threads_y * threads_z, shared_bytes,
                  uint64_t(stream), uint64_t(current), uint64_t(function->device), parameters,
                  extra ? extra[1] : nullptr, extra ? *(size_t*)extra[3] : 0};
    if (stand_in_on_launch) stand_in_on_launch(&launch);
    return hipSuccess;
}
// This one counts threads, not blocks.
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t x, uint32_t y, uint32_t z,
                                    uint32_t threads_x, uint32_t threads_y, uint32_t threads_z,
                                    size_t shared_bytes, hipStream_t stream, void** parameters, void** extra,
                                    hipEvent_t, hipEvent_t, uint32_t) {
    return hipModuleLaunchKernel(function, x / threads_x, y / threads_y, z / threads_z, threads_x, threads_y,
                                 threads_z, shared_bytes, stream, parameters, extra);
}
}
