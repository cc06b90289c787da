/* What a snapshot needs to know of the host's git repositories and of the user's git settings. */
#pragma once

#include <git2.h>

#include "base/strings.h"

#define OUTSIDE_IGNORE_FILE "cubby-ignore" /* In each git folder of a base. */

/* Zero is none, where nothing is tracked. So is one that libgit2 cannot read. */
struct repository {
    git_repository *git;
    git_index *index;
    char *top; /* Of its working tree, with a slash at the end. */
};

/* The one that holds `folder`, which is absolute. */
void repository_open(struct repository *repository, const char *folder);
void repository_fini(struct repository *repository);
#define scoped_repository scoped(repository_fini) struct repository

/* Whether it tracks the absolute `path`, or anything in it. */
bool repository_tracks(const struct repository *repository, const char *path);

/* For a working tree whose ".git" is a file: its own git folder, and the one that it shares with
 * other worktrees, or NULL. False unless that folder says that it is this working tree's. */
bool repository_find_elsewhere(const char *work_tree, char **own, char **common);

/* What carries over from the user's own settings. */
struct user_settings {
    struct buffer config, ignore;
    struct strings files; /* Where they came from, or would if those existed. */
};

void user_settings_read(struct user_settings *settings, const struct repository *repository,
                        const char *project);

/* Appends a repository's settings file with no credential and nothing that would need one. With
 * `moved`, its git folder is now directly in its working tree. */
void repository_copy_config(const char *path, bool moved, struct buffer *out);
void config_append(struct buffer *out, const char *key, const char *value);
