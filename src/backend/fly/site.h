/* Where a sandbox's Machine is and how to reach it, as the record's `box` says. */
#pragma once

#include "store/store.h"

/* The texts are borrowed from the `box`. */
struct fly_site {
    const char *api, *app, *token_file, *program, *pace_file;
    uint64_t deadline_ms; /* Of whatever is being done, by clock_now_ms(). */
};

/* A new `box`, without a Machine's name or size. */
json_t *fly_site_describe(const struct settings *settings, struct error *err);

int fly_site_open(struct fly_site *site, const json_t *box, uint64_t patience_ms,
                  struct error *err);

uint64_t fly_site_time_left_ms(const struct fly_site *site);
