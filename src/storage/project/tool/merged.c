/* The answer for host_git_merged(). */
#include <git2.h>
#include <stdio.h>

#include "base/memory.h"
#include "storage/project/tool/jobs.h"

#define FILE_MAX (8 * MIB)

static git_tree *tree_of(git_repository *git, const git_oid *id)
{
    git_commit *commit = NULL;
    git_tree *tree = NULL;
    if (git_commit_lookup(&commit, git, id) == 0)
        git_commit_tree(&tree, commit);
    git_commit_free(commit);
    return tree;
}

static bool has_commit(git_repository *git, const git_oid *id)
{
    git_tree *tree = tree_of(git, id);
    bool found = tree != NULL;
    git_tree_free(tree);
    return found;
}

static int print_file(const git_diff_delta *delta, float progress, void *git)
{
    (void)progress;
    const git_diff_file *file = &delta->new_file;
    git_blob *blob = NULL;
    if (file->mode == GIT_FILEMODE_COMMIT || delta->old_file.mode == GIT_FILEMODE_COMMIT)
        return 0;
    if (file->mode && git_blob_lookup(&blob, git, &file->id) < 0)
        return -1;
    size_t size = blob ? (size_t)git_blob_rawsize(blob) : 0;
    if (size <= FILE_MAX) {
        printf("%o %zu %s%c", file->mode, size, file->path, 0);
        fwrite(blob ? git_blob_rawcontent(blob) : "", 1, size, stdout);
    }
    git_blob_free(blob);
    return 0;
}

static int print_changes(git_repository *git, const git_oid *from, const git_oid *to)
{
    git_tree *old = tree_of(git, from), *new = tree_of(git, to);
    git_diff *diff = NULL;
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = GIT_DIFF_INCLUDE_TYPECHANGE;
    printf("%s%c", git_oid_tostr_s(to), 0);
    bool done = old && new &&git_diff_tree_to_tree(&diff, git, old, new, &options) == 0 &&
                git_diff_foreach(diff, print_file, NULL, NULL, NULL, git) == 0;
    git_diff_free(diff);
    git_tree_free(old);
    git_tree_free(new);
    return !done || fflush(stdout) != 0;
}

int merged_main(const char *project, const char *since, const char *head)
{
    git_repository *git = NULL;
    git_oid old, theirs, ours, shared;
    bool newer = git_repository_open_ext(&git, project, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL) == 0 &&
                 git_oid_fromstrp(&old, since) == 0 && git_oid_fromstrp(&theirs, head) == 0 &&
                 git_reference_name_to_id(&ours, git, "HEAD") == 0 && has_commit(git, &old) &&
                 has_commit(git, &theirs) && git_merge_base(&shared, git, &ours, &theirs) == 0 &&
                 git_graph_descendant_of(git, &shared, &old) == 1;
    int result = newer ? print_changes(git, &old, &shared) : 0;
    git_repository_free(git);
    return result;
}
