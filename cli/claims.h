/* The files that a command reads and those that it will write. No file may be both, and none is
 * written twice, by whatever names and links. Claims may come in any order, and the second of a
 * pair fails, so make them all before any long work. */
#pragma once

/* `role` ends the sentence "will not write PATH, which is ...". */
void claim_input(const char *path, const char *role);
void claim_output(const char *path, const char *role);
