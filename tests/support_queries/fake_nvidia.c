/* Stands in for NVML and, with -DDRIVER, for the driver. FAKE_GPUS lists compute capabilities by bus, such as
 * "86 90"; FAKE_FAULT makes starting fail. The driver puts the newest first, as CUDA does by default. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int gpus[8], count;

static int fault_is(const char *name) { return getenv("FAKE_FAULT") && !strcmp(getenv("FAKE_FAULT"), name); }

static void start(const char *who) {
    FILE *log = fopen(getenv("FAKE_LOG"), "a");
    fprintf(log, "%s %d\n", who, getpid());
    fclose(log);
    puts("chatter");
    fputs("chatter\n", stderr);
    char *text = getenv("FAKE_GPUS");
    for (count = 0; count < 8 && (gpus[count] = (int)strtol(text, &text, 10));) count++;
}

#ifdef DRIVER
static int newer(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }
int cuInit(int flags) {
    start("driver");
    qsort(gpus, count, sizeof *gpus, newer);
    return count ? 0 : 100;
}
int cuCtxGetCurrent(void **out) { *out = NULL; return 0; }
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return ordinal < count ? 0 : 101; }
int cuDeviceGetName(char *out, int size, int gpu) { snprintf(out, size, "Model %d", gpus[gpu]); return 0; }
int cuDeviceTotalMem_v2(size_t *out, int gpu) { *out = 1 << 30; return 0; }
int cuGetErrorString(int status, const char **out) { *out = "failed"; return 0; }
int cuDeviceGetAttribute(int *out, int code, int gpu) {
    *out = code == 75 ? gpus[gpu] / 10 : code == 76 ? gpus[gpu] % 10 : 64;
    return 0;
}
#else
int nvmlInit_v2(void) {
    start("nvml");
    if (fault_is("abort")) abort();
    if (fault_is("exit")) exit(0);
    if (fault_is("hang")) pause();
    return fault_is("unloaded") ? 9 : fault_is("mismatch") ? 18 : 0;
}
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **out) {
    *out = gpus + index;
    return index == 0 && fault_is("forbidden") ? 4 : 0;
}
int nvmlDeviceGetName(int *gpu, char *out, unsigned size) { snprintf(out, size, "Model %d", *gpu); return 0; }
int nvmlDeviceGetUUID(int *gpu, char *out, unsigned size) {
    snprintf(out, size, "GPU-ab%dcdef0", (int)(gpu - gpus));
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(int *gpu, int *major, int *minor) {
    *major = *gpu / 10;
    *minor = *gpu % 10;
    return 0;
}
int nvmlDeviceGetNumGpuCores(int *gpu, unsigned *out) { *out = 16896; return 0; }
int nvmlDeviceGetMigMode(int *gpu, unsigned *now, unsigned *pending) { *now = fault_is("mig"); return 0; }
#endif
