/* The kernel search, which the `beam` setting turns on. */
#pragma once

#include "runtime/device.h"

/* For a back end that is about to lower a kernel: the choices that won a search, now or in an earlier run.
 * None where the heuristics stand. Trouble in a search only ends it, unless that is an interrupt. It uses the
 * workbench. */
Choices search_choices(Device *device, Node *kernel);

/* A list of choices, and what lowering a kernel with it shows. It lives in the call's scratch. */
typedef struct Variant {
    Choices choices;
    Choices offers; /* each leads to a neighbour */
    Digest source;
    bool fits; /* the device's limits */
} Variant;

Variant variant_of(Device *device, Node *kernel, Choices choices);
Variant variant_next(Device *device, Node *kernel, const Variant *from, Choice offer);
