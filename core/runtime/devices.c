/* Devices' names and codes, and finding and opening them. */
#include "runtime/runtime.h"

#include <stdio.h>
#include <string.h>

enum { MOST_OF_A_KIND = MOST_DEVICES / MOST_BACKENDS };

static const Backend *backend_of(int code) {
    for (int kind = 0; backends[kind] && code >= 0 && code < MOST_DEVICES; kind++)
        if (kind == code % MOST_BACKENDS) return backends[kind];
    return NULL;
}

/* What follows the back end's name. 0 unless it is empty, or a colon and a plain number. */
static int number_in(const char *suffix) {
    if (!*suffix) return 1;
    if (suffix[0] != ':' || suffix[1] == '0') return 0;
    int number = 0;
    for (suffix++; *suffix >= '0' && *suffix <= '9' && number <= MOST_OF_A_KIND; suffix++)
        number = 10 * number + *suffix - '0';
    return *suffix || number > MOST_OF_A_KIND ? 0 : number;
}

int device_code(const char *name) {
    for (int kind = 0; backends[kind]; kind++) {
        size_t length = strlen(backends[kind]->name);
        int number = strncmp(backends[kind]->name, name, length) ? 0 : number_in(name + length);
        if (number) return kind + (number - 1) * MOST_BACKENDS;
    }
    return NONE;
}

bool device_name(int code, char name[LG_DEVICE_NAME_BYTES]) {
    const Backend *backend = backend_of(code);
    if (!backend) return false;
    if (code < MOST_BACKENDS)
        snprintf(name, LG_DEVICE_NAME_BYTES, "%s", backend->name);
    else
        snprintf(name, LG_DEVICE_NAME_BYTES, "%s:%d", backend->name, code / MOST_BACKENDS + 1);
    return true;
}

Survey device_survey(Context *ctx, int code) {
    const Backend *backend = backend_of(code);
    if (!backend) fail(ctx, "there is no device %d", code);
    if (backend->survey) return backend->survey(ctx);
    Survey survey = {0};
    PUSH(&ctx->scratch, survey.devices, backend->about);
    return survey;
}

Device *device_find(Context *ctx, int code) {
    if (code >= 0 && code < MOST_DEVICES && ctx->runtime->devices[code]) return ctx->runtime->devices[code];
    Survey survey = device_survey(ctx, code);
    Device found = {ctx, backend_of(code), .code = code, .index = code / MOST_BACKENDS};
    device_name(code, found.name);
    if (!survey.devices.count) fail(ctx, "cannot use %s: %s", found.name, survey.problem);
    if (found.index >= survey.devices.count)
        fail(ctx, "there is no %s, as %s has only %d: `luagrad devices` lists them", found.name,
             found.backend->name, survey.devices.count);
    Device *device = host_alloc(ctx, found.backend->size);
    *device = found;
    device->next = ctx->runtime->opened;
    return ctx->runtime->opened = ctx->runtime->devices[code] = device;
}

Device *device_of(Context *ctx, int code) {
    Device *device = device_find(ctx, code);
    if (!device->configured) device->backend->configure(device);
    device->configured = true;
    return device;
}

bool device_has_float64(Context *ctx, int code) {
    return device_find(ctx, code)->backend->host_memory || !device_of(ctx, code)->traits.lacks_float64;
}

void device_require_dtype(Context *ctx, int code, DType dtype) {
    if (dtype == FLOAT64 && !device_has_float64(ctx, code))
        fail(ctx, "%s has no float64: use float32, or keep the tensor on cpu", device_of(ctx, code)->name);
}
