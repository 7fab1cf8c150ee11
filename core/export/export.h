/* A recording as C source that stands alone: the kernels of its plan, and a function that calls them in turn.
 *
 *   export.c   the entry point, and what cannot be exported
 *   places.c   where each slot lies: in a caller's tensor, among the weights, or in the workspace
 *   code.c     the source */
#pragma once

#include "tensor/recording.h"

/* Of the weights and the workspace, and of everything within them. */
enum { EXPORT_ALIGNMENT = 64 };

typedef struct Exporter {
    Context *ctx;
    Arena *arena; /* of what is handed to Lua */
    const Recording *recording;
    Tensor **tensors; /* by binding */
    Schedule scheduled;

    const char **places; /* by slot, as C expressions */
    uint8_t *weights;
    int64_t weight_bytes, workspace_bytes;
} Exporter;

/* Fills in the places and the weights. */
void export_place(Exporter *e);
/* The place of the caller's tensor for a result. */
const char *export_result_place(const Exporter *e, int result);
/* Takes more of the workspace, and gives its place. */
const char *export_reserve(Exporter *e, int64_t bytes);
const char *export_code(Exporter *e);
