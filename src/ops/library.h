/* The text of kernels/, which the build turns into this table. */
#pragma once

#include "lang/lang.h"

extern const struct builtin_file library_files[];
extern const struct source library_table; /* tuning.txt */
