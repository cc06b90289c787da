/* The languages that code can be in. One row says how to run, probe and extend each. */
#pragma once

#include "sandbox/jobs.h"

struct registry {
    const char *manager; /* Its name in scripts/install.sh. */
    const char *example; /* Of a library's name. */
    const char *hosts;   /* Separated by spaces. */
    const char *mirrors; /* The variables in which an operator may name other hosts. */
    const char *symbols; /* What a name may hold beside letters and digits. */
    const char *helper;  /* A script that the install needs, or NULL. */
};

struct language {
    const char *name;
    const char *aliases; /* Separated by spaces. */
    const char *program; /* If this is on the PATH, the language is there. */
    const char *version_option;
    const char *debian_packages;
    /* With a bootstrap, `program OPTION CODE` starts the runner as an interpreter that can stay
     * alive. Without one, scripts/run.sh runs the code. */
    const char *bootstrap_option, *bootstrap;
    const char *runner, *plots; /* Scripts, or NULL. */
    const struct registry *registry;
};

extern const struct language languages[]; /* Ends at a NULL name. */

/* By any usual spelling. NULL on failure. */
const struct language *language_find(const char *name, struct error *err);

/* Turns a job's ENOPKG into an error that says how to get the language. Returns its result. */
int language_explain_missing(const struct language *language, const struct sandbox *sandbox,
                             struct error *err);

/* 1 if the sandbox has the language, with `*version` for the caller to free (or NULL); else 0. */
int language_probe(const struct language *language, struct sandbox *sandbox, char **version,
                   struct error *err);
