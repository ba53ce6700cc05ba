/* Advice for the habits of Triton, NumPy and Python. Each of these gives text that starts with "; "
 * and goes at the end of an error's message, or else "". */
#pragma once

#include "lang/parser.h"

/* For a name, dotted or not, that means nothing here; and for that of an argument. */
const char *hint_for_name(struct arena *arena, const char *name);
const char *hint_for_argument(const char *callee, const char *name);

const char *hint_for_character(char character);

/* For a parser that cannot go on at its present token. */
const char *hint_for_syntax(const struct parser *p);
