/* Registers, memory, and the turns of a group's threads. Each runs until it must wait. */
#include "ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { JUNK = 0xcd };

void ptx_fault(struct thread *t, const struct instruction *in, const char *fault) {
    if (!t->group->fault) t->group->fault = fault, t->group->failed = in;
}

static void touch(struct thread *t, const struct instruction *in, int reg) {
    if (t->watches[reg].batch > t->retired) ptx_fault(t, in, "a wgmma is using the register");
    t->watches[reg].fences = t->fences + 1;
}

uint64_t ptx_get(struct thread *t, const struct instruction *in, int operand) {
    const struct operand *it = &in->operands[operand];
    if (t->watches) touch(t, in, it->reg);
    uint64_t bits = t->registers[it->reg] + it->constant;
    return bits << (64 - it->bits) >> (64 - it->bits);
}

void ptx_set(struct thread *t, const struct instruction *in, int operand, uint64_t bits) {
    int reg = in->operands[operand].reg;
    if (t->watches) touch(t, in, reg);
    if (reg) t->registers[reg] = bits;
}

static uint8_t *refuse(struct thread *t, const struct instruction *in) {
    ptx_fault(t, in, "the address is outside, or misaligned");
    return t->group->shared;
}

uint8_t *ptx_shared(struct thread *t, const struct instruction *in, uint64_t address,
                    size_t bytes) {
    uint64_t end = SHARED_START + t->group->launch->shared_bytes;
    if (address < SHARED_START || address + bytes > end || address % bytes) return refuse(t, in);
    return t->group->shared + address;
}

uint8_t *ptx_global(struct thread *t, const struct instruction *in, uint64_t address,
                    size_t bytes) {
    const struct program *program = t->group->program;
    bool in_table = address - (uintptr_t)program->tables < 4 * program->table_words;
    if (address % bytes || !(in_table || t->group->launch->is_allocated(address, bytes)))
        return refuse(t, in);
    return (uint8_t *)(uintptr_t)address;
}

static bool is_active(const struct thread *t, const struct instruction *in) {
    return ((t->registers[in->guard.reg] + in->guard.constant) & 1) != in->guard_negated;
}

/* Gives whether it got anywhere. A wait for a signal that fails stays where it is. */
static bool run_thread(struct thread *t, const struct program *program) {
    bool moved = false;
    for (; t->state == RUNNING && !t->group->fault; moved = true) {
        int place = t->next++;
        const struct instruction *in = &program->instructions[place];
        if (!is_active(t, in)) continue;
        if (in->for_warp)
            t->state = AT_WARP;
        else
            in->run(t, in);
        if (t->next == place) break;
    }
    return moved;
}

static bool run_warp(struct thread *warp, const struct program *program) {
    for (bool moved = false;; moved = true) {
        int met = 0;
        for (struct thread *t = warp; t < warp + LANES; t++) {
            moved |= run_thread(t, program);
            met += t->state == AT_WARP && t->next == warp->next;
        }
        if (met < LANES || warp->group->fault) return moved;
        for (struct thread *t = warp; t < warp + LANES; t++) t->state = RUNNING;
        const struct instruction *in = &program->instructions[warp->next - 1];
        in->run(warp, in);
    }
}

static void start_thread(struct thread *t, const struct program *program, unsigned group) {
    size_t count = (size_t)program->registers;
    t->registers = memset(malloc(count * sizeof *t->registers), JUNK, count * sizeof *t->registers);
    t->watches = program->has_wgmma ? calloc(count, sizeof *t->watches) : NULL;
    t->registers[0] = 0;
    t->registers[THREAD_REGISTER] = (uint64_t)t->number;
    t->registers[LANE_REGISTER] = (uint64_t)t->number % LANES;
    t->registers[GROUP_REGISTER] = group;
    t->registers[GROUPS_REGISTER] = t->group->launch->groups;
}

static bool run_group(const struct program *program, const struct launch *launch, unsigned number) {
    size_t bytes = SHARED_START + launch->shared_bytes;
    struct group group = {launch, program, .shared = memset(malloc(bytes), JUNK, bytes)};
    group.threads = calloc(launch->threads, sizeof *group.threads);
    struct thread *end = group.threads + launch->threads;
    for (struct thread *t = group.threads; t < end; t++) {
        *t = (struct thread){.group = &group, .number = (int)(t - group.threads)};
        start_thread(t, program, number);
    }
    for (bool moved = true; moved && !group.fault;) {
        moved = false;
        for (struct thread *warp = group.threads; warp < end; warp += LANES)
            moved |= run_warp(warp, program);
    }
    for (struct thread *t = group.threads; t < end; t++) {
        if (t->state != ENDED)
            ptx_fault(t, &program->instructions[t->next - (t->state != RUNNING)], "deadlock");
        free(t->registers);
        free(t->watches);
    }
    if (group.fault)
        fprintf(stderr, "instruction %td, %s: %s\n", group.failed - program->instructions,
                group.failed->name, group.fault);
    free(group.threads);
    free(group.shared);
    return !group.fault;
}

bool ptx_run(const char *code, const struct launch *launch) {
    struct program program;
    bool sound = ptx_read(code, &program);
    for (unsigned i = 0; sound && i < launch->groups; i++) sound = run_group(&program, launch, i);
    ptx_free(&program);
    return sound;
}
