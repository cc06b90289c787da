/* Finds what must be hidden in a project, each time that its sandbox starts. */
#pragma once

#include "store/record.h"

struct survey {
    struct strings hidden; /* From the top of the project. None is inside another. */
    char *foreign;         /* The first entry seen whose owner or group the sandbox lacks. */
};

void survey_fini(struct survey *survey);
#define scoped_survey scoped(survey_fini) struct survey

/* Reads names only, and follows no link. A folder that cannot be read is hidden whole, and so are
 * the `barred` host paths, which need not exist. */
int survey_project(struct survey *survey, const struct record *record, const struct strings *barred,
                   struct error *err);

/* A whiteout covers one spelling of a path's last name, and such a file system answers to all. */
bool survey_ignores_case(int dir_fd, const char *name);

/* The last survey is kept in the sandbox's folder, for front ends to report. */
void survey_save(const struct survey *survey, int dir_fd);
void survey_load(int dir_fd, struct strings *hidden, char **foreign);
