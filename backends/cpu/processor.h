/* What tells this processor from others that share a cache folder. */
#pragma once

#include "runtime/digest.h"

/* Covers every feature that compiling for the native processor could come to rely on. */
Digest digest_processor(Digest before);
