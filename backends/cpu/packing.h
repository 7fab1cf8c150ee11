/* Making a pack. The program runs once, and notes the source of every kernel that it uses, for every
 * baseline, in a folder that the environment names. Those are then compiled. */
#pragma once

#include "cpu/pack.h"

#define NOTES_VARIABLE "LUAGRAD_PACKING_FOLDER"

void packing_note(Context *ctx, const char *folder, const Baseline *baseline, const char *source);
/* Runs `command`, and returns the pack of its kernels for each baseline that is `wanted`. */
Bytes packing_run(Context *ctx, const char *const *command, const bool wanted[BASELINES]);
