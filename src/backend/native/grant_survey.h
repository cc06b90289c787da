/* Finds the credentials near the top of granted folders, each time that their sandbox starts. */
#pragma once

#include "store/record.h"

struct grant_survey {
    struct strings hidden;     /* Real paths, in order. None is granted, or holds a grant. */
    struct strings unfinished; /* Grants with too many entries to search to the usual depth. */
};

void grant_survey_fini(struct grant_survey *survey);

/* Passes over `masks`, the host paths that are hidden anyway. */
int grant_survey_take(struct grant_survey *survey, const struct record *record,
                      const struct strings *masks, struct error *err);

/* The last survey is kept in the sandbox's folder, for front ends to report. */
void grant_survey_save(const struct grant_survey *survey, int dir_fd);
void grant_survey_load(int dir_fd, struct strings *hidden, struct strings *unfinished);
