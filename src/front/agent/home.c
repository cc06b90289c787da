#include "front/agent/home.h"

#include "base/file.h"
#include "base/program.h"
#include "policy/inspection.h"
#include "sandbox/files.h"
#include "storage/project/credentials.h"
#include "storage/project/tokens.h"

#define FILES_MAX 20000
#define FILE_MAX (16 * MIB)
#define DEPTH_MAX 20 /* Links are followed, since dotfile managers make them. */

struct furnishing {
    struct sandbox *sandbox;
    struct strings values; /* Of the sandbox's secrets. */
    const char *folder;    /* The agent's own, resolved. It may count as a credential as a whole. */
    size_t count;
};

/* Adds each word of the line that is long enough to be a token, and has a digit. */
static void add_tokens(struct bytes line, struct strings *tokens)
{
    scoped_free char *copy = xstrndup(line.data, line.size);
    scoped_strings words = { 0 };
    strings_split(&words, copy, " \t\r\n\"'`,:;=@&?()[]{}<>");
    for (size_t i = 0; i < words.count; i++)
        if (strlen(words.items[i]) >= 16 && strpbrk(words.items[i], "0123456789"))
            strings_add(tokens, words.items[i]);
}

/* False if it must be left out. */
static bool remove_tokens(const struct furnishing *self, const char *path, struct buffer *text)
{
    scoped_strings tokens = { 0 };
    scoped_buffer clean = { 0 };
    const char *name = basename(path);
    if (memchr(buffer_text(text), 0, text->length)) {
        for (size_t i = 0; i < self->values.count; i++)
            if (memmem(text->data, text->length, self->values.items[i],
                       strlen(self->values.items[i])))
                return false;
        return !tokens_find_issued(buffer_bytes(text));
    }
    strings_extend(&tokens, &self->values);
    for (const char *at = text->data; *at;) {
        struct bytes line = { at, strcspn(at, "\n") };
        if (tokens_find_issued(line) || tokens_find_assigned(name, line) ||
            (tokens_is_settings(name) && memmem(at, line.size, "Bearer ", 7)))
            add_tokens(line, &tokens);
        at += line.size + (at[line.size] != '\0');
    }
    text_redact(&clean, buffer_bytes(text), &tokens, SIZE_MAX);
    if (tokens_find_issued(buffer_bytes(&clean)))
        return false;
    if (!text_equal(buffer_text(&clean), text->data))
        caller_notice(self->sandbox->caller,
                      "what looks like a secret was taken out of the sandbox's copy of %s", path);
    text->length = 0;
    buffer_append(text, clean.data, clean.length);
    return true;
}

static int copy_file(struct furnishing *self, const char *from, const char *to, bool executable,
                     struct error *err)
{
    scoped_buffer text = { 0 };
    if (file_read(AT_FDCWD, from, FILE_MAX, &text) < 0)
        caller_notice(self->sandbox->caller, "%s was left out: %s", from, strerror(errno));
    else if (!remove_tokens(self, from, &text))
        caller_notice(self->sandbox->caller, "%s was left out, since it holds a key", from);
    else
        return files_write(self->sandbox,
                           &(struct file_to_write){ to, buffer_bytes(&text), executable }, 1, err);
    return 0;
}

static int copy(struct furnishing *self, const char *from, const char *to, unsigned depth,
                struct error *err)
{
    scoped_strings names = { 0 };
    struct stat found;
    if (stat(from, &found) < 0 || depth > DEPTH_MAX ||
        text_index(WORDS(".git", "node_modules", "__pycache__"), basename(from)) >= 0)
        return 0;
    if (++self->count > FILES_MAX)
        return fail(err, E2BIG,
                    "there are more than %d files of settings and skills; %.500s is among them",
                    FILES_MAX, from);
    scoped_free char *real = realpath(from, NULL);
    if (!real || (depth && credential_at(from)) ||
        (!path_beneath(real, self->folder) && credential_holds(real))) {
        caller_notice(self->sandbox->caller, "%s was left out, since it holds credentials", from);
        return 0;
    }
    if (S_ISREG(found.st_mode))
        return copy_file(self, from, to, found.st_mode & S_IXUSR, err);
    scoped_fd fd = open(from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    folder_list(fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_free char *inner_from = path_join(from, names.items[i]),
                         *inner_to = path_join(to, names.items[i]);
        if (copy(self, inner_from, inner_to, depth + 1, err) < 0)
            return error_result(err);
    }
    return 0;
}

int home_furnish(const struct agent *agent, struct sandbox *sandbox, struct error *err)
{
    const struct strings *secrets = &sandbox->record.network.secrets;
    scoped_free char *own = agent_host_path(agent, "."), *real = realpath(own, NULL);
    struct furnishing self = { sandbox, .folder = real ? real : own };
    int result = 0;
    for (size_t i = 0; i < secrets->count; i++) {
        scoped_free char *name = secret_name(secrets->items[i]);
        const char *value = variable_text(name);
        if (value)
            strings_add(&self.values, value);
    }
    for (size_t i = 0; i < agent->copy.count && result == 0; i++) {
        scoped_free char *from = agent_host_path(agent, agent->copy.items[i]),
                         *to = agent_guest_path(agent, agent->copy.items[i]);
        result = copy(&self, from, to, 0, err);
    }
    strings_fini(&self.values);
    return result;
}
