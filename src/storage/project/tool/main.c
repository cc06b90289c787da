/* cubby-git: what projects need of libgit2, which takes milliseconds to load. Unlike git, it runs
 * no hook, filter or monitor that a repository names.
 *
 *   snapshot           makes a base's new layer (base_take())
 *   tracked FOLDER/    lists the files there that the host's repository tracks, each with a NUL
 *   has ID             answers questions about the host's repositories (host_git_ask())
 *   merged DIR A B     prints what the host has merged of a sandbox's commits (host_git_merged())
 *   git FOLDER ARG...  runs git itself, as the owner of FOLDER
 *   helper patch       writes changes as a patch (patch_write())
 *   helper merge       merges three versions of each file (merge_changes())
 */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "storage/project/tool/jobs.h"
#include "storage/project/tool/repository.h"

#define CPU_SECONDS_MAX 300

/* Fails if it cannot be found out. Where there is no repository, nothing is tracked. */
static int print_tracked(const char *folder)
{
    scoped_repository repository = { 0 };
    repository_open(&repository, folder);
    if (!repository.top || !text_starts(folder, repository.top))
        return git_repository_open_ext(NULL, folder, 0, NULL) != GIT_ENOTFOUND;
    const char *prefix = folder + strlen(repository.top);
    for (size_t i = 0; i < git_index_entrycount(repository.index); i++) {
        const char *path = git_index_get_byindex(repository.index, i)->path;
        if (text_starts(path, prefix))
            printf("%s%c", path + strlen(prefix), 0);
    }
    return fflush(stdout) != 0;
}

static bool is_at(git_repository *git, const char *name, const git_oid *wanted)
{
    git_oid found;
    return git_reference_name_to_id(&found, git, name) == 0 && git_oid_equal(&found, wanted);
}

/* `wanted` is NULL for no file. */
static bool has_fetched_file(git_repository *git, const char *id, const char *path,
                             const git_oid *wanted)
{
    scoped_free char *name = xformat("refs/heads/cubby/%s^{tree}", id);
    git_object *tree = NULL;
    git_tree_entry *entry = NULL;
    bool fetched = git_revparse_single(&tree, git, name) == 0;
    bool found = fetched && git_tree_entry_bypath(&entry, (git_tree *)tree, path) == 0;
    bool same =
        wanted ? found && git_oid_equal(git_tree_entry_id(entry), wanted) : fetched && !found;
    git_tree_entry_free(entry);
    git_object_free(tree);
    return same;
}

static bool has(git_repository *git, const char *id, const char *name, const char *object)
{
    git_oid wanted;
    git_object *found = NULL;
    bool valid = strlen(object) == GIT_OID_HEXSZ && git_oid_fromstr(&wanted, object) == 0;
    if (*name == ':')
        return has_fetched_file(git, id, name + 1, valid ? &wanted : NULL);

    const char *tag = path_beneath(name, "refs/tags");
    scoped_free char *fetched = xformat("refs/tags/cubby/%s/%s", id, tag ? tag : "");
    if (tag)
        return valid && (is_at(git, name, &wanted) || is_at(git, fetched, &wanted));
    valid = valid && git_object_lookup(&found, git, &wanted, GIT_OBJECT_ANY) == 0;
    git_object_free(found);
    return valid;
}

static int answer_questions(const char *id)
{
    scoped_buffer input = { 0 };
    git_repository *git = NULL;
    const char *opened = "";
    while (buffer_read(&input, STDIN_FILENO, MIB) > 0)
        continue;
    buffer_append(&input, "\0\0", 3);
    for (const char *folder = input.data; *folder;) {
        const char *name = folder + strlen(folder) + 1, *object = name + strlen(name) + 1;
        if (!text_equal(opened, folder)) {
            git_repository_free(take(git));
            git_repository_open_ext(&git, opened = folder, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL);
        }
        putchar(git && has(git, id, name, object) ? '1' : '0');
        folder = object + strlen(object) + 1;
    }
    git_repository_free(git);
    return fflush(stdout) != 0;
}

/* Root would leave files in a repository that its owner could not change. */
static int run_git(const char *folder, char **argv)
{
    struct stat found;
    if (stat(folder, &found) < 0)
        return perror(folder), 1;
    if (!geteuid() && found.st_uid) {
        const struct passwd *owner = getpwuid(found.st_uid);
        if (setenv("HOME", owner ? owner->pw_dir : "/", 1) < 0 || unsetenv("XDG_CONFIG_HOME") < 0 ||
            chdir("/") < 0 || setgroups(0, NULL) < 0 || setgid(found.st_gid) < 0 ||
            setuid(found.st_uid) < 0)
            return perror("cannot become the repository's owner"), 1;
        if (access(folder, R_OK) < 0)
            return perror("git runs as the repository's owner, who cannot reach it"), 1;
    }
    argv[0] = (char *)"git";
    execvp(argv[0], argv);
    return perror("cannot run git on the host"), 1;
}

int main(int argc, char **argv)
{
    if (argc > 3 && text_equal(argv[1], "git"))
        return run_git(argv[2], argv + 2);
    setrlimit(RLIMIT_CPU, &(struct rlimit){ CPU_SECONDS_MAX, CPU_SECONDS_MAX });
    if (git_libgit2_init() < 0)
        return 1;
#if LIBGIT2_VER_MAJOR > 1 || LIBGIT2_VER_MINOR >= 5
    git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0); /* Root reads a user's project. */
    /* None of these changes how an index or a settings file is read. */
    git_libgit2_opts(GIT_OPT_SET_EXTENSIONS,
                     WORDS("worktreeconfig", "partialclone", "relativeworktrees", "preciousobjects",
                           "refstorage"),
                     (size_t)5);
#endif
    helper_serve(argc, argv, HELPER_JOBS(&helper_job_patch, &helper_job_merge_files));
    if (argc == 2 && text_equal(argv[1], "snapshot"))
        return snapshot_main();
    if (argc == 5 && text_equal(argv[1], "merged"))
        return merged_main(argv[2], argv[3], argv[4]);
    if (argc == 3 && text_equal(argv[1], "has"))
        return answer_questions(argv[2]);
    return argc == 3 && text_equal(argv[1], "tracked") ? print_tracked(argv[2]) : 2;
}
