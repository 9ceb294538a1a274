/* A stand-in for libnvidia-ml.so.1. It checks our use of NVML, not a driver's behaviour.
 *
 * Its state is a table in a file that driver.py maps too, so a test flips a switch while the sampler runs.
 * driver.py writes switches.h. OLD_NAMES and NEW_NAMES choose which generation of symbols is exported.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "switches.h"

typedef unsigned int u32;
typedef unsigned long long u64;
enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NOT_FOUND = 6, TOO_SMALL, TIMEOUT = 10, BAD_VERSION = 25 };
enum { XID_EVENTS = 8, INSTANCES = 7 };

typedef struct { volatile int64_t value, failure, calls; } Switch;
typedef struct { int gpu, instance; } Device; /* instance 0 is the whole GPU */
static Switch (*table)[SWITCHES];             /* a row for each GPU, then one for the driver */
static Device devices[MAX_GPUS][1 + INSTANCES];
static int listed[MAX_GPUS], listed_count;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds(CLOCK_MONOTONIC); }

static int trip(Switch *one) {
    one->calls++;
    while (one->failure == HANG) usleep(5000);
    if (one->failure == CRASH) *(volatile int *)0 = 0;
    return one->failure;
}

static int check(int row, int which) {
    if (!table) return UNINITIALIZED;
    int failure = trip(&table[row][S_all]);
    return failure ? failure : trip(&table[row][which]);
}

#define TRY(row, name) do { int failure = check(row, S_##name); if (failure) return failure; } while (0)
#define VALUE(name) (table[d->gpu][S_##name].value)
#define GIVE(name) do { TRY(d->gpu, name); *out = VALUE(name); return OK; } while (0)
#define GETTER(function, type, name) int nvmlDeviceGet##function(Device *d, type *out) { GIVE(name); }
#define VERSION(type, number) (sizeof(type) | number << 24)

static int open_file(const char *name, int number, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%d", getenv("STANDIN_NVML"), name, number);
    return open(path, O_RDWR | flags);
}

int nvmlInitWithFlags(u32 flags) {
    (void)flags;
    int fd = open_file("table", 0, 0);
    if (fd < 0) return UNINITIALIZED;
    table = mmap(0, sizeof *table * (MAX_GPUS + 1), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    TRY(MAX_GPUS, init);
    listed_count = 0;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
        for (int instance = 0; instance <= INSTANCES; instance++) devices[gpu][instance] = (Device){gpu, instance};
        if (table[gpu][S_listed].value) listed[listed_count++] = gpu;
    }
    return OK;
}

int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { snprintf(out, size, "580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(u32 *out) { *out = listed_count; return table ? OK : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, Device **out) {
    if (index >= (u32)listed_count) return INVALID;
    TRY(listed[index], handle);
    *out = devices[listed[index]];
    return OK;
}

static void write_uuid(Device *d, char *out, u32 size) {
    snprintf(out, size, "%s-%08x-5a5a-4000-8000-%012x", d->instance ? "MIG" : "GPU", 0xa0000000 + d->gpu, d->instance);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device **out) {
    for (int index = 0; index < listed_count; index++) {
        char own[96];
        write_uuid(devices[listed[index]], own, sizeof own);
        if (!strcmp(own, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
    }
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Device *d, char *out, u32 size) { TRY(d->gpu, uuid); write_uuid(d, out, size); return OK; }

int nvmlDeviceGetName(Device *d, char *out, u32 size) {
    TRY(d->gpu, name);
    snprintf(out, size, VALUE(name) < 0 ? "\xf8\x95\xa0" : "Stand-in H%d", (int)VALUE(name));
    int fd = open_file("model", 0, 0);
    if (fd < 0) return OK;
    ssize_t length = read(fd, out, size - 1);
    out[length < 0 ? 0 : length] = 0;
    close(fd);
    return OK;
}

int nvmlDeviceGetVbiosVersion(Device *d, char *out, u32 size) {
    TRY(d->gpu, vbios);
    snprintf(out, size, "96.00.74.00.01");
    return OK;
}

typedef struct { char legacy[16]; u32 domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Device *d, Pci *out) {
    TRY(d->gpu, bus);
    out->bus = VALUE(bus);
    out->id = VALUE(pci_device_id) << 16 | 0x10de;
    out->subsystem = VALUE(pci_subsystem_id) << 16 | 0x10de;
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", out->bus);
    return OK;
}

int nvmlDeviceGetMigMode(Device *d, u32 *out, u32 *pending) { *pending = VALUE(mig); GIVE(mig); }
int nvmlDeviceGetMaxMigDeviceCount(Device *d, u32 *out) { *out = VALUE(mig) ? INSTANCES : 0; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, u32 index, Device **out) {
    if (index >= VALUE(mig_instances)) return NOT_FOUND;
    *out = &devices[d->gpu][1 + index];
    return OK;
}

GETTER(VirtualizationMode, u32, virtualization)
GETTER(C2cModeInfoV, u32, c2c)
GETTER(PowerUsage, u32, power_mw)
GETTER(EnforcedPowerLimit, u32, power_limit_mw)
GETTER(TotalEnergyConsumption, u64, energy_mj)
GETTER(FanSpeed, u32, fan_pct)
GETTER(CurrPcieLinkGeneration, u32, pcie_gen)
GETTER(CurrPcieLinkWidth, u32, pcie_width)
GETTER(MaxPcieLinkGeneration, u32, max_pcie_gen)
GETTER(MaxPcieLinkWidth, u32, max_pcie_width)
GETTER(PcieReplayCounter, u32, pcie_replays)
GETTER(PowerManagementDefaultLimit, u32, default_power_limit_mw)

int nvmlDeviceGetCpuAffinity(Device *d, u32 words, u64 *out) { memset(out, 0, 8 * words); GIVE(cpu_mask); }

int nvmlDeviceGetTemperatureThreshold(Device *d, int kind, u32 *out) { if (kind != 3) return UNSUPPORTED; GIVE(max_temp_c); }

int nvmlDeviceGetP2PStatus(Device *d, Device *other, int kind, u32 *out) {
    TRY(d->gpu, peer_access);
    TRY(other->gpu, peer_access);
    *out = kind == 2 && VALUE(peer_access) && table[other->gpu][S_peer_access].value ? 0 : 5;
    return OK;
}

int nvmlDeviceGetSerial(Device *d, char *out, u32 size) {
    TRY(d->gpu, serial);
    snprintf(out, size, "16549230%05d", d->gpu);
    return OK;
}

int nvmlDeviceGetRemappedRows(Device *d, u32 *out, u32 *uncorrected, u32 *pending, u32 *failed) {
    if (VALUE(mig) || VALUE(retires_pages)) return UNSUPPORTED;
    *uncorrected = VALUE(remapped_uncorrected);
    *pending = VALUE(remap_pending);
    *failed = VALUE(remap_failed);
    GIVE(remapped_corrected);
}

int nvmlDeviceGetNvLinkState(Device *d, u32 link, u32 *out) {
    TRY(d->gpu, nvlinks_down);
    if (VALUE(mig) || !VALUE(nvlinks)) return UNSUPPORTED;
    if (link >= VALUE(nvlinks)) return INVALID;
    *out = VALUE(nvlinks_down) >> link & 1 ? 0 : VALUE(nvlinks_asleep) >> link & 1 ? 2 : 1;
    return OK;
}

typedef struct { unsigned char cluster[16]; u32 status, clique; unsigned char state; } Fabric;
int nvmlDeviceGetGpuFabricInfo(Device *d, Fabric *out) {
    TRY(d->gpu, fabric_state);
    out->status = VALUE(fabric_status);
    out->state = VALUE(fabric_state);
    return OK;
}

int nvmlDeviceGetMaxClockInfo(Device *d, int clock, u32 *out) {
    if (clock != 1) return UNSUPPORTED;
    GIVE(max_sm_clock_mhz);
}

int nvmlDeviceGetClockInfo(Device *d, int clock, u32 *out) {
    if (clock == 1) GIVE(sm_clock_mhz);
    if (clock == 2) GIVE(mem_clock_mhz);
    return UNSUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(Device *d, int uncorrected, int lifetime, u64 *out) {
    if (lifetime) return UNSUPPORTED;
    if (uncorrected) GIVE(ecc_uncorrected);
    GIVE(ecc_corrected);
}

int nvmlDeviceGetUtilizationRates(Device *d, u32 out[2]) {
    if (VALUE(mig)) return UNSUPPORTED;
    out[1] = VALUE(mem_util_pct);
    GIVE(util_pct);
}

int nvmlDeviceGetMemoryInfo(Device *d, u64 out[3]) {
    TRY(d->gpu, mem_used_bytes);
    out[0] = VALUE(mem_total_bytes);
    out[2] = VALUE(mem_used_bytes) + VALUE(mem_reserved_bytes);
    out[1] = out[0] - out[2];
    return OK;
}

typedef struct { u32 pid; u64 memory; u32 gpu_instance, compute_instance; } Process;
static int list_processes(Device *d, int which, u32 *count, Process *out) {
    TRY(d->gpu, pid);
    u32 pid = table[d->gpu][which].value;
    u32 room = *count;
    *count = pid != 0;
    if (*count > room) return TOO_SMALL;
    if (*count) *out = (Process){pid, VALUE(process_mem_bytes), -1, -1};
    return OK;
}

#define LISTER(function, name) int nvmlDeviceGet##function(Device *d, u32 *count, Process *out) { return list_processes(d, S_##name, count, out); }

#ifdef OLD_NAMES
GETTER(CurrentClocksThrottleReasons, u64, reasons)
int nvmlDeviceGetTemperature(Device *d, int sensor, u32 *out) { if (sensor) return INVALID; GIVE(temp_c); }
LISTER(ComputeRunningProcesses_v2, pid)
LISTER(GraphicsRunningProcesses_v2, graphics_pid)
#endif

typedef struct { u32 id, scope; int64_t timestamp, latency; u32 type, code; u64 value; } Field;

/* A counter's switch holds its rate in bytes per second. */
static int count_bytes(Device *d, Field *field, int which) {
    int failure = check(d->gpu, which), pcie = field->id >= 197, narrow = pcie && VALUE(pcie_counter_bits) == 32;
    if (failure) return failure;
    u64 bytes = (1ULL << 40) + (u64)((long double)now() * table[d->gpu][which].value);
    field->type = narrow ? 1 : 3;
    field->value = narrow ? (u32)bytes : pcie ? bytes : bytes / 1024 / (field->scope == (u32)-1 ? 1 : 18);
    return OK;
}

static int plain_field(Device *d, Field *field, int which) {
    field->type = 3;
    field->value = table[d->gpu][which].value;
    return check(d->gpu, which);
}

static int zero_field(Field *field) { field->type = 3; field->value = 0; return OK; }

static int read_field(Device *d, Field *field) {
    int nvlink = VALUE(nvlinks) && !VALUE(mig), totals = nvlink && VALUE(nvlink_version) < 5;
    int per_link = nvlink && !totals && field->scope < VALUE(nvlinks);
    switch (field->id) {
    case 197: return count_bytes(d, field, S_pcie_tx_bytes_s);
    case 198: return count_bytes(d, field, S_pcie_rx_bytes_s);
    case 138: return nvlink ? count_bytes(d, field, S_nvlink_tx_bytes_s) : UNSUPPORTED;
    case 139: return nvlink ? count_bytes(d, field, S_nvlink_rx_bytes_s) : UNSUPPORTED;
    case 29: return VALUE(retires_pages) ? plain_field(d, field, S_retired_pages) : UNSUPPORTED;
    case 30: return VALUE(retires_pages) ? zero_field(field) : UNSUPPORTED;
    case 31: return VALUE(retires_pages) ? plain_field(d, field, S_retirement_pending) : UNSUPPORTED;
    case 38: return totals ? plain_field(d, field, S_nvlink_crc_errors) : UNSUPPORTED;
    case 45: case 59: return totals ? zero_field(field) : UNSUPPORTED;
    case 52: return totals ? plain_field(d, field, S_nvlink_errors) : UNSUPPORTED;
    case 208: return !per_link ? UNSUPPORTED : field->scope == 7 ? plain_field(d, field, S_nvlink_errors) : zero_field(field);
    case 211: case 215: return per_link ? zero_field(field) : UNSUPPORTED;
    case 91: return plain_field(d, field, S_nvlinks);
    case 82: return plain_field(d, field, S_mem_temp_c);
    case 74: return plain_field(d, field, S_power_cap_ns);
    case 269: return plain_field(d, field, S_sw_thermal_ns);
    case 270: return plain_field(d, field, S_hw_thermal_ns);
    case 271: return plain_field(d, field, S_power_brake_ns);
    case 230: return plain_field(d, field, S_recovery_action);
    default: return UNSUPPORTED;
    }
}

int nvmlDeviceGetFieldValues(Device *d, int count, Field *fields) {
    TRY(d->gpu, fields);
    if (VALUE(field_delay_us)) usleep(VALUE(field_delay_us));
    for (Field *field = fields; field < fields + count; field++) {
        double began = seconds(CLOCK_REALTIME);
        field->code = read_field(d, field);
        field->timestamp = VALUE(field_timestamps) ? began * 1e6 : 0;
        field->latency = VALUE(field_delay_us) + (seconds(CLOCK_REALTIME) - began) * 1e6;
    }
    return OK;
}

typedef struct { Device *device; int fd; } EventSet;
typedef struct { Device *device; u64 type, data; u32 gpu_instance, compute_instance; } Event;

int nvmlEventSetCreate(EventSet **out) { *out = calloc(1, sizeof **out); return OK; }

int nvmlDeviceRegisterEvents(Device *d, u64 types, EventSet *set) {
    TRY(d->gpu, events);
    if (types != XID_EVENTS || set->device) return UNSUPPORTED;
    *set = (EventSet){d, open_file("xids", d->gpu, O_NONBLOCK)};
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *out, u32 timeout_ms) {
    if (!set->device) return INVALID;
    TRY(set->device->gpu, event_wait);
    struct pollfd queue = {set->fd, POLLIN, 0};
    u64 xid;
    if (poll(&queue, 1, timeout_ms) < 1 || read(set->fd, &xid, sizeof xid) != sizeof xid) return TIMEOUT;
    *out = (Event){set->device, XID_EVENTS, xid, -1, -1};
    return OK;
}

#ifdef NEW_NAMES
GETTER(GpuMaxPcieLinkGeneration, u32, card_pcie_gen)

typedef struct { u32 version; int degrees; } Margin;
int nvmlDeviceGetMarginTemperature(Device *d, Margin *request) {
    int *out = &request->degrees;
    if (request->version != VERSION(Margin, 1)) return BAD_VERSION;
    GIVE(temp_margin_c);
}

typedef struct { u32 version; Fabric fabric; u32 health_mask; unsigned char health; } FabricV;
int nvmlDeviceGetGpuFabricInfoV(Device *d, FabricV *out) {
    if (out->version != VERSION(FabricV, 3)) return BAD_VERSION;
    out->health_mask = VALUE(fabric_health_mask);
    out->health = VALUE(fabric_health);
    return nvmlDeviceGetGpuFabricInfo(d, &out->fabric);
}

typedef struct { u32 version; u64 counts[11]; u32 exceeded; } Sram;
int nvmlDeviceGetSramEccErrorStatus(Device *d, Sram *status) {
    u32 *out = &status->exceeded;
    if (status->version != VERSION(Sram, 1)) return BAD_VERSION;
    GIVE(sram_threshold_exceeded);
}

typedef struct { u32 version, unrepairable; } Unrepairable;
int nvmlDeviceGetUnrepairableMemoryFlag_v1(Device *d, Unrepairable *status) {
    u32 *out = &status->unrepairable;
    if (status->version != VERSION(Unrepairable, 1)) return BAD_VERSION;
    GIVE(unrepairable_memory);
}

typedef struct { u32 version, channel, tpc; } Repair;
int nvmlDeviceGetRepairStatus(Device *d, Repair *status) {
    u32 *out = &status->channel;
    if (status->version != VERSION(Repair, 1)) return BAD_VERSION;
    status->tpc = VALUE(tpc_repair_pending);
    GIVE(channel_repair_pending);
}

GETTER(CurrentClocksEventReasons, u64, reasons)
LISTER(ComputeRunningProcesses_v3, pid)
LISTER(GraphicsRunningProcesses_v3, graphics_pid)

typedef struct { u32 version, sensor; int degrees; } Temperature;
int nvmlDeviceGetTemperatureV(Device *d, Temperature *request) {
    int *out = &request->degrees;
    if (request->version != VERSION(Temperature, 1)) return BAD_VERSION;
    GIVE(temp_c);
}

typedef struct { u32 version; u64 total, reserved, free, used; } Memory;
int nvmlDeviceGetMemoryInfo_v2(Device *d, Memory *out) {
    if (out->version != VERSION(Memory, 2)) return BAD_VERSION;
    TRY(d->gpu, mem_used_bytes);
    *out = (Memory){out->version, VALUE(mem_total_bytes), VALUE(mem_reserved_bytes), 0, VALUE(mem_used_bytes)};
    out->free = out->total - out->reserved - out->used;
    return OK;
}

typedef struct { Device *device; double time; } GpmSample;
typedef struct { u32 id, code; double value; char *names[3]; } Metric;
typedef struct { u32 version, count; GpmSample *first, *second; Metric metrics[]; } GpmRequest;

int nvmlGpmQueryDeviceSupport(Device *d, u32 out[2]) { out[1] = VALUE(gpm); return out[0] == 1 ? OK : BAD_VERSION; }
int nvmlGpmSampleAlloc(GpmSample **out) { *out = calloc(1, sizeof **out); return OK; }
int nvmlGpmSampleGet(Device *d, GpmSample *out) { TRY(d->gpu, gpm); *out = (GpmSample){d, now()}; return OK; }

int nvmlGpmMetricsGet(GpmRequest *request) {
    Device *d = request->first->device;
    if (request->version != 1) return BAD_VERSION;
    if (!d || d != request->second->device || request->second->time - request->first->time <= 0.1) return INVALID;
    for (Metric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        int which = metric->id == 2 ? S_sm_active_pct : metric->id == 5 ? S_tensor_active_pct : -1;
        metric->code = which < 0 ? UNSUPPORTED : check(d->gpu, which);
        if (!metric->code) metric->value = table[d->gpu][which].value;
    }
    return OK;
}
#endif
