/* The laws with which expand_pass ends. */
#pragma once

#include "rewrite/rewrite.h"

extern const Pass function_pass;
